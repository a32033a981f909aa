"""Tests whether generated trees can be told from real ones, and whether they are copies of training trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import ks_2samp, rankdata
from sklearn.ensemble import ExtraTreesClassifier

from PartVesselGen.Logic.evaluation.features import BRANCH_MEASURES, TreeFeatures, tree_features
from PartVesselGen.Logic.vessels import Bools, Case, Floats, Ints
from PartVesselGen.Logic.vessels.collisions import touching_branches
from PartVesselGen.Logic.vessels.subjects import subject_of

FOLDS, REPEATS, N_ESTIMATORS, BOOTSTRAP_SAMPLES = 6, 3, 200, 1000
COPY_THRESHOLD = 0.3
"""A tree is a copy if its distance to the training set is under this fraction of the median for unseen real trees."""


@dataclass(frozen=True, eq=False)
class CaseFeatures:
    """A case, with the morphometric features of each of its trees."""

    case: Case
    trees: list[TreeFeatures]

    @classmethod
    def of(cls, case: Case, scale: float, random: np.random.Generator) -> "CaseFeatures":
        return cls(case, [tree_features(tree, case.centre_mm, scale, random) for tree in case.trees])

    @cached_property
    def touching(self) -> int:
        """The number of the case's trees that intersect themselves or another tree."""
        owners = np.repeat(np.arange(len(self.trees)), [len(tree.branches) for tree in self.case.trees])
        return len(np.unique(owners[touching_branches(self.case.trees)]))


def pooled_values(cohort: Sequence[CaseFeatures], measure: str) -> Floats:
    return np.concatenate([tree.branches[measure] for case in cohort for tree in case.trees])


def ks_distances(one: Sequence[CaseFeatures], other: Sequence[CaseFeatures]) -> dict[str, float]:
    """Return the Kolmogorov-Smirnov statistic of each branch measure; 1 if only one cohort has any values of it."""
    pairs = {measure: (pooled_values(one, measure), pooled_values(other, measure)) for measure in BRANCH_MEASURES}
    return {
        measure: float(ks_2samp(a, b, method="asymp").statistic if len(a) and len(b) else len(a) + len(b) > 0)
        for measure, (a, b) in pairs.items()
    }


def touching_fraction(cohort: Sequence[CaseFeatures]) -> float:
    return sum(case.touching for case in cohort) / sum(len(case.trees) for case in cohort)


def auc(
    generated: Sequence[CaseFeatures], real: Sequence[CaseFeatures], random: np.random.Generator
) -> tuple[float, float, float]:
    """Return the AUC of an extra-trees real-or-generated classifier, cross-validated by subject, and its 95% CI."""
    trees = [tree for case in (*real, *generated) for tree in case.trees]
    kinds, features = np.array([tree.kind for tree in trees]), np.array([tree.features for tree in trees])
    for kind in np.unique(kinds):
        rows = features[kinds == kind]
        features[kinds == kind] = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-6)

    def verdicts(is_training: Bools, labels: Ints) -> Floats:
        model = ExtraTreesClassifier(N_ESTIMATORS, class_weight="balanced", random_state=random.integers(2**31))
        return model.fit(features[is_training], labels[is_training]).predict_proba(features[~is_training])[:, 1]

    return subject_auc(generated, real, verdicts, REPEATS, random)


def subject_auc(
    generated: Sequence[CaseFeatures],
    real: Sequence[CaseFeatures],
    verdicts: Callable[[Bools, Ints], Floats],
    repeat_count: int,
    random: np.random.Generator,
) -> tuple[float, float, float]:
    """Cross-validate a judge over folds that never split a subject, and return its AUC with a 95% interval.

    `verdicts` gets which trees to learn from and every tree's label, the real ones first. It scores the other trees.
    """
    cases = [(label, case) for label, cohort in enumerate((real, generated)) for case in cohort]
    names = [f"{label} {subject_of(case.case)}" for label, case in cases for _ in case.trees]
    subjects = np.unique(names, return_inverse=True)[1]
    labels = np.array([label for label, case in cases for _ in case.trees])
    members = [np.unique(subjects[labels == label]) for label in (0, 1)]
    if (folds := min(FOLDS, *map(len, members))) < 2:
        return np.nan, np.nan, np.nan
    repeats = np.zeros((repeat_count, len(labels)))
    for scores in repeats:
        fold_of = np.concatenate([random.permutation(len(label)) % folds for label in members])[subjects]
        for fold in range(folds):
            scores[fold_of == fold] = verdicts(fold_of != fold, labels)
    subject_rows = [np.flatnonzero(subjects == subject) for subject in range(subjects.max() + 1)]
    resamples = (
        np.concatenate([subject_rows[subject] for label in members for subject in random.choice(label, len(label))])
        for _ in range(BOOTSTRAP_SAMPLES)
    )
    low, high = np.percentile([_mean_auc(repeats[:, rows], labels[rows]) for rows in resamples], [2.5, 97.5])
    return _mean_auc(repeats, labels), float(low), float(high)


def _mean_auc(repeats: Floats, labels: Ints) -> float:
    positives = labels.sum()
    above = rankdata(repeats, axis=1)[:, labels == 1].sum(axis=1).mean() - positives * (positives + 1) / 2
    return float(above / (positives * (len(labels) - positives)))


def chamfer_mm(one: KDTree, other: KDTree) -> float:
    """Return the Chamfer distance between two point sets: the mean of the two directed mean distances."""
    return float(one.query(other.data)[0].mean() + other.query(one.data)[0].mean()) / 2


def nearest_distances(cohort: Sequence[CaseFeatures], training: Sequence[CaseFeatures]) -> Floats:
    """Return each tree's Chamfer distance to the nearest training tree of its kind, skipping trees that have none."""
    known, distances = [(tree.kind, KDTree(tree.points_mm)) for case in training for tree in case.trees], []
    for kind, points in ((tree.kind, tree.points_mm) for case in cohort for tree in case.trees):
        own, sparse = KDTree(points), points[:: len(points) // 40 + 1]
        # Shortlist the training trees with a few points, and compute the full distance only for the shortlist.
        candidates = sorted((tree for k, tree in known if k == kind), key=lambda tree: tree.query(sparse)[0].mean())
        distances += [min(chamfer_mm(own, tree) for tree in candidates[:12])] if candidates else []
    return np.array(distances)
