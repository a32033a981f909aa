"""Tests whether generated trees can be told from real ones, and whether they are copies of training trees."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import ks_2samp

from PartVesselGen.Logic.evaluation import extra_trees
from PartVesselGen.Logic.evaluation.features import BRANCH_MEASURES, TreeFeatures, tree_features
from PartVesselGen.Logic.vessels import Case, Floats, Ints
from PartVesselGen.Logic.vessels.collisions import touching_branches
from PartVesselGen.Logic.vessels.subjects import subject_of

REAL_LABEL = 0
"""The class label of a real tree."""
GENERATED_LABEL = 1
"""The class label of a generated tree."""
FOLDS = 6
REPEATS = 3
"""How often the cross-validation of the extra-trees classifier is repeated, each time with new folds."""
BOOTSTRAP_SAMPLES = 1000
SHORTLISTED_TREES = 12
"""The exact Chamfer distance is computed for only this many training trees: the nearest by an approximation."""
SHORTLIST_POINTS = 40
"""The approximate Chamfer distance uses at most this many points of a tree."""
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
        tree_of_branch = np.repeat(np.arange(len(self.trees)), [len(tree.branches) for tree in self.case.trees])
        return len(np.unique(tree_of_branch[touching_branches(self.case.trees)]))


def pooled_values(cohort: Sequence[CaseFeatures], measure: str) -> Floats:
    """Return the values of one of `BRANCH_MEASURES` over all trees of a cohort."""
    return np.concatenate([tree.branches[measure] for case in cohort for tree in case.trees])


def ks_distances(one: Sequence[CaseFeatures], other: Sequence[CaseFeatures]) -> dict[str, float]:
    """Return the Kolmogorov-Smirnov statistic of each branch measure; 1 if only one cohort has any values of it."""
    distances = {}
    for measure in BRANCH_MEASURES:
        first = pooled_values(one, measure)
        second = pooled_values(other, measure)
        if len(first) and len(second):
            distances[measure] = float(ks_2samp(first, second, method="asymp").statistic)
        elif len(first) or len(second):
            distances[measure] = 1.0
        else:
            distances[measure] = 0.0
    return distances


def touching_fraction(cohort: Sequence[CaseFeatures]) -> float:
    """Return the fraction of a cohort's trees that intersect themselves or another tree."""
    return sum(case.touching for case in cohort) / sum(len(case.trees) for case in cohort)


def auc(
    generated: Sequence[CaseFeatures], real: Sequence[CaseFeatures], random: np.random.Generator
) -> tuple[float, float, float]:
    """Return the AUC of an extra-trees real-or-generated classifier, cross-validated by subject, and its 95% CI."""
    trees = [tree for case in (*real, *generated) for tree in case.trees]
    kinds = np.array([tree.kind for tree in trees])
    features = np.array([tree.features for tree in trees])
    for kind in np.unique(kinds):  # Standardise within each kind of tree. The 1e-6 allows a constant feature.
        rows = features[kinds == kind]
        features[kinds == kind] = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-6)

    def held_out_scores(tree_folds: Ints, labels: Ints) -> Floats:
        scores = np.empty(len(labels))
        for fold in np.unique(tree_folds):
            is_held_out = tree_folds == fold
            is_generated = labels[~is_held_out] == GENERATED_LABEL
            seed = int(random.integers(2**31))
            scores[is_held_out] = extra_trees.probabilities(
                features[~is_held_out], is_generated, features[is_held_out], seed
            )
        return scores

    return subject_auc(generated, real, held_out_scores, REPEATS, random)


def subject_auc(
    generated: Sequence[CaseFeatures],
    real: Sequence[CaseFeatures],
    held_out_scores: Callable[[Ints, Ints], Floats],
    repeats: int,
    random: np.random.Generator,
) -> tuple[float, float, float]:
    """Cross-validate a classifier over folds that never split a subject, and return its AUC with a 95% interval.

    A subject is a patient, who may have several cases. `held_out_scores` is given each tree's fold and class label,
    with the real trees first. It returns each tree's score from a classifier that was trained on the other folds.
    The result is NaN if a cohort has fewer than two subjects.
    """
    labels, subjects = _labels_and_subjects(generated, real)
    subjects_by_class = [np.unique(subjects[labels == label]) for label in (REAL_LABEL, GENERATED_LABEL)]
    folds = min(FOLDS, *map(len, subjects_by_class))
    if folds < 2:
        return np.nan, np.nan, np.nan
    scores = np.zeros((repeats, len(labels)))
    for repeat in range(repeats):
        subject_folds = np.concatenate([random.permutation(len(members)) % folds for members in subjects_by_class])
        scores[repeat] = held_out_scores(subject_folds[subjects], labels)
    return _auc_with_interval(scores, labels, subjects, random)


def _auc_with_interval(
    scores: Floats, labels: Ints, subjects: Ints, random: np.random.Generator
) -> tuple[float, float, float]:
    """Return the mean AUC of the rows of `scores`, and its 95% interval from a bootstrap over each class's subjects.

    The AUC is the share of pairs of a generated and a real tree in which the generated one scores higher.
    """
    wins = np.zeros((np.count_nonzero(labels == GENERATED_LABEL), np.count_nonzero(labels == REAL_LABEL)))
    for row in scores:
        differences = np.subtract.outer(row[labels == GENERATED_LABEL], row[labels == REAL_LABEL])
        wins += np.heaviside(differences, 0.5) / len(scores)
    generated_shares = _bootstrap_shares(subjects[labels == GENERATED_LABEL], random)
    real_shares = _bootstrap_shares(subjects[labels == REAL_LABEL], random)
    low, high = np.percentile((generated_shares @ wins * real_shares).sum(axis=1), [2.5, 97.5]).clip(0, 1)
    return float(wins.mean()), float(low), float(high)


def _bootstrap_shares(subjects: Ints, random: np.random.Generator) -> Floats:
    """Resample the subjects with replacement, and return each tree's share of each resample as (resample, tree)."""
    names, subject_of_tree = np.unique(subjects, return_inverse=True)
    draws = random.multinomial(len(names), np.full(len(names), 1 / len(names)), BOOTSTRAP_SAMPLES)[:, subject_of_tree]
    return draws / draws.sum(axis=1, keepdims=True)


def _labels_and_subjects(generated: Sequence[CaseFeatures], real: Sequence[CaseFeatures]) -> tuple[Ints, Ints]:
    """Return each tree's class label and subject number. The real trees come first, and have the lower numbers."""
    labels = []
    subject_names = []
    for label, cohort in ((REAL_LABEL, real), (GENERATED_LABEL, generated)):
        for case in cohort:
            for _ in case.trees:
                labels.append(label)
                subject_names.append(f"{label} {subject_of(case.case)}")
    _, subjects = np.unique(subject_names, return_inverse=True)
    return np.array(labels), subjects


def chamfer_mm(one: KDTree, other: KDTree) -> float:
    """Return the Chamfer distance between two point sets: the mean of the two directed mean distances."""
    return float(one.query(other.data)[0].mean() + other.query(one.data)[0].mean()) / 2


def nearest_distances(cohort: Sequence[CaseFeatures], training: Sequence[CaseFeatures]) -> Floats:
    """Return each tree's Chamfer distance to the nearest training tree of its kind, skipping trees that have none."""
    training_clouds = defaultdict(list)
    for case in training:
        for tree in case.trees:
            training_clouds[tree.kind].append(KDTree(tree.points_mm))
    distances = []
    for case in cohort:
        for tree in case.trees:
            if tree.kind in training_clouds:
                distances.append(_nearest_chamfer_mm(tree.points_mm, training_clouds[tree.kind]))
    return np.array(distances)


def _nearest_chamfer_mm(points_mm: Floats, candidates: list[KDTree]) -> float:
    """Return the Chamfer distance to the nearest candidate, among a shortlist made with a few of the points."""
    few_points = points_mm[:: len(points_mm) // SHORTLIST_POINTS + 1]
    shortlist = sorted(candidates, key=lambda candidate: candidate.query(few_points)[0].mean())[:SHORTLISTED_TREES]
    cloud = KDTree(points_mm)
    return min(chamfer_mm(cloud, candidate) for candidate in shortlist)
