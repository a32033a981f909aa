"""`generate --complete` on unseen subjects that are cut short."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic import api
from PartVesselGen.Logic.vessels import GROWN, XYZ, Floats, curves

REACH_MM = 50.0


def cut(case: api.Case) -> api.Case:
    """End every vessel where it first is `REACH_MM` from its tree's root, in a straight line."""

    def flagged(branch: api.Branch, root_mm: Floats) -> api.Branch:
        rows = branch.rows.copy()
        rows[curves.norm(branch.points_mm - root_mm) > REACH_MM, GROWN] = 1
        return replace(branch, rows=rows)

    trees = (replace(tree, branches=tuple(flagged(b, tree.root_mm) for b in tree.branches)) for tree in case.trees)
    return replace(case, trees=tuple(trees)).without_grown()


def distances(model: Path, subjects: Sequence[api.Case]) -> dict[str, float]:
    """The mean distance from the hidden vessels to the cut case, to its completion and to a free sample."""
    found = []
    for number, whole in enumerate(subjects):
        given, (free,) = cut(whole), api.generate(model, seed=number)
        (completed,), points = api.generate(model, complete=given), _points(whole)
        hidden = points[KDTree(_points(given)).query(points)[0] > 1]
        cases = given, completed, free.transformed(np.eye(3), whole.centre_mm)
        near = [KDTree(_points(case)).query(hidden)[0].mean() for case in cases]
        lengths = [sum(tree.length_mm for tree in case.trees) for case in (completed, whole)]
        found.append([*near, lengths[0] / lengths[1], completed.provenance["touching"]])
    names = "cut, mm", "completed, mm", "free sample, mm", "length over the true one", "touching"
    return dict(zip(names, np.mean(found, axis=0), strict=True))


def _points(case: api.Case) -> Floats:
    return np.concatenate([curves.resample_by_step(b.rows[:, XYZ], 1.0) for t in case.trees for b in t.branches])
