"""Can generated trees be told from real ones, and are they copies?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import ks_2samp, rankdata
from sklearn.ensemble import ExtraTreesClassifier

from PartVesselGen.Logic.evaluation.features import BRANCH_MEASURES, Description, describe
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.collisions import touching_branches
from PartVesselGen.Logic.vessels.subjects import subject_of

FOLDS, REPEATS, FOREST, RESAMPLES = 6, 3, 200, 1000
COPY_SHARE = 0.3
"""A tree is a copy if it is nearer to a training tree than this share of the distance usual for unseen real ones."""


@dataclass(frozen=True, eq=False)
class CaseFeatures:
    """A case with its trees described."""

    case: Case
    trees: list[Description]

    @classmethod
    def of(cls, case: Case, scale: float, random: np.random.Generator) -> "CaseFeatures":
        return cls(case, [describe(tree, case.centre_mm, scale, random) for tree in case.trees])

    @cached_property
    def touching(self) -> int:
        """How many of its trees touch themselves or another."""
        owners = np.repeat(np.arange(len(self.trees)), [len(tree.branches) for tree in self.case.trees])
        return len(np.unique(owners[touching_branches(self.case.trees)]))


def pooled(cohort: Sequence[CaseFeatures], measure: str) -> Floats:
    return np.concatenate([tree.branches[measure] for case in cohort for tree in case.trees])


def ks_distances(one: Sequence[CaseFeatures], other: Sequence[CaseFeatures]) -> dict[str, float]:
    """Where only one cohort has forks, their angles are as far apart as can be."""
    pairs = {measure: (pooled(one, measure), pooled(other, measure)) for measure in BRANCH_MEASURES}
    return {
        measure: float(ks_2samp(a, b, method="asymp").statistic if len(a) and len(b) else len(a) + len(b) > 0)
        for measure, (a, b) in pairs.items()
    }


def touching_share(cohort: Sequence[CaseFeatures]) -> float:
    return sum(case.touching for case in cohort) / sum(len(case.trees) for case in cohort)


def auc(
    suspects: Sequence[CaseFeatures], real: Sequence[CaseFeatures], random: np.random.Generator
) -> tuple[float, float, float]:
    """How well extra trees tell the two apart, with folds that never split a subject; and a 95% interval."""
    cases = [(side, case) for side, cohort in enumerate((real, suspects)) for case in cohort]
    names = [f"{side} {subject_of(case.case)}" for side, case in cases for _ in case.trees]
    subjects = np.unique(names, return_inverse=True)[1]
    sides = np.array([side for side, case in cases for _ in case.trees])
    kinds = np.array([tree.kind for _, case in cases for tree in case.case.trees])
    features = np.array([tree.features for _, case in cases for tree in case.trees])
    for kind in np.unique(kinds):
        rows = features[kinds == kind]
        features[kinds == kind] = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-6)
    members = [np.unique(subjects[sides == side]) for side in (0, 1)]
    if (folds := min(FOLDS, *map(len, members))) < 2:
        return np.nan, np.nan, np.nan
    runs = np.zeros((REPEATS, len(sides)))
    for scores in runs:
        fold_of = np.concatenate([random.permutation(len(side)) % folds for side in members])[subjects]
        for fold in range(folds):
            forest = ExtraTreesClassifier(FOREST, class_weight="balanced", random_state=random.integers(2**31))
            forest.fit(features[fold_of != fold], sides[fold_of != fold])
            scores[fold_of == fold] = forest.predict_proba(features[fold_of == fold])[:, 1]
    rooted_trees = [np.flatnonzero(subjects == subject) for subject in range(subjects.max() + 1)]
    drawn = (
        np.concatenate([rooted_trees[subject] for side in members for subject in random.choice(side, len(side))])
        for _ in range(RESAMPLES)
    )
    low, high = np.percentile([_area(runs[:, rows], sides[rows]) for rows in drawn], [2.5, 97.5])
    return _area(runs, sides), float(low), float(high)


def _area(runs: Floats, sides: Ints) -> float:
    positives = sides.sum()
    above = rankdata(runs, axis=1)[:, sides == 1].sum(axis=1).mean() - positives * (positives + 1) / 2
    return float(above / (positives * (len(sides) - positives)))


def chamfer_mm(one: KDTree, other: KDTree) -> float:
    """The mean of the two directed mean distances."""
    return float(one.query(other.data)[0].mean() + other.query(one.data)[0].mean()) / 2


def nearest_distances(cohort: Sequence[CaseFeatures], training: Sequence[CaseFeatures]) -> Floats:
    """For each tree, the Chamfer distance to the nearest training tree of its kind, if there is one."""
    known = [(t.kind, KDTree(d.points_mm)) for c in training for t, d in zip(c.case.trees, c.trees, strict=True)]
    trees = [(t.kind, d.points_mm) for c in cohort for t, d in zip(c.case.trees, c.trees, strict=True)]
    distances = []
    for kind, points in trees:
        own, sparse = KDTree(points), points[:: len(points) // 40 + 1]
        # A few points are enough to tell which trees are worth a full comparison.
        alike = sorted((tree for k, tree in known if k == kind), key=lambda tree: tree.query(sparse)[0].mean())
        distances += [min(chamfer_mm(own, tree) for tree in alike[:12])] if alike else []
    return np.array(distances)
