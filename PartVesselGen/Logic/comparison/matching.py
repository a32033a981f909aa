"""The generated cases that are closest to a patient, after a rigid alignment. Distances are between centerlines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.depth import reach_mm, within_reach
from PartVesselGen.Logic.coronary.pose import best_rotations
from PartVesselGen.Logic.evaluation.paper_metrics import EDGE_POINTS, rows_along, transport_cost
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Case

ROUGH_POINTS, ROUGH_ROUNDS, FINE_POINTS, FINE_ROUNDS = 150, 5, 1500, 12
UNLIKE = 0.2, 0.3, 0.4
"""Of a case's root mean square size, for one tree, for two, and where stated. Whole coronary trees are within 0.17 of
a generated case. Single brain arteries and aortas are over 0.21 away, and pairs over 0.35."""
KINDS_APART = 1e6
"""In a fourth coordinate, so that a point's nearest is always on a tree of its own kind."""


@dataclass(frozen=True, eq=False)
class Match:
    case: Case
    """Moved onto the patient, and cut to the patient's trees and reach."""
    chamfer_mm: float
    hausdorff_mm: float
    gwd_mm: float


def closest_cases(patient: Case, candidates: Sequence[Case], count: int) -> list[Match]:
    """By Chamfer distance. All are aligned roughly, and the best of them again with more points."""
    kinds = {tree.kind for tree in patient.trees}
    reaches = {kind: max(reach_mm(tree) for tree in patient.trees if tree.kind is kind) for kind in kinds}
    alike = (
        replace(case, trees=tuple(within_reach(tree, reaches[tree.kind]) for tree in case.trees if tree.kind in kinds))
        for case in candidates
        if kinds <= {tree.kind for tree in case.trees}
    )
    rough, fine = KDTree(_points(patient, ROUGH_POINTS)), KDTree(_points(patient, FINE_POINTS))
    marks = _landmarks(patient)
    fits = [_fit(rough, case, ROUGH_POINTS, ROUGH_ROUNDS, *_rigid(_landmarks(case), marks)) for case in alike]
    fits.sort(key=lambda fit: fit[0])
    fits = [_fit(fine, case, FINE_POINTS, FINE_ROUNDS, turn, shift) for _, _, case, turn, shift in fits[: count + 2]]
    matches, edges = [], rows_along(patient.trees, EDGE_POINTS)[0][:, :3]
    for chamfer, hausdorff, case, turn, shift in sorted(fits, key=lambda fit: fit[0])[:count]:
        moved = case.transformed(turn, shift)
        cost = transport_cost(edges, rows_along(moved.trees, EDGE_POINTS)[0][:, :3])
        matches.append(Match(moved, chamfer, hausdorff, max(cost, 0) ** 0.5))
    return matches


def check_plausible(patient: Case, matches: Sequence[Match], stated: bool) -> None:
    """A mask does not say what anatomy it holds, and any tree can be rooted as a coronary. Its shape tells.

    Where the user has `stated` the anatomy, only what is far off is refused.
    """
    if not matches:
        raise InputError("no generated case has all of its trees. Raise `count`, or use a model of this anatomy.")
    size_mm = float(np.sqrt(rows_along(patient.trees, ROUGH_POINTS)[0][:, :3].var(axis=0).sum()))
    if (
        patient.anatomy == "coronary"
        and matches[0].chamfer_mm > UNLIKE[2 if stated else len(patient.trees) > 1] * size_mm
    ):
        raise InputError(
            f"it does not look like coronary arteries: the closest generated case is {matches[0].chamfer_mm:.1f} mm "
            f"away on average, {matches[0].chamfer_mm / size_mm:.0%} of its size. Use a model of its anatomy. If it "
            "is part of a coronary tree, name its vessels or give `anatomy=coronary`."
        )


def _points(case: Case, count: int) -> Floats:
    total = sum(tree.length_mm for tree in case.trees)
    parts = [rows_along([tree], int(count * tree.length_mm / total) + 2)[0] for tree in case.trees]
    for tree, rows in zip(case.trees, parts, strict=True):
        rows[:, 3] = KINDS_APART * tree.kind
    return np.concatenate(parts)


def _landmarks(case: Case) -> Floats:
    """Each kind's root, and the middles of its nearer half and of all of it. Alignment starts from these."""
    marks = []
    for kind in sorted({tree.kind for tree in case.trees}):
        tree = max((tree for tree in case.trees if tree.kind is kind), key=lambda tree: tree.length_mm)
        parts = within_reach(tree, reach_mm(tree) / 2), tree
        marks += [tree.root_mm, *(rows_along([part], 50)[0][:, :3].mean(axis=0) for part in parts)]
    return np.array(marks)


def _rigid(points: Floats, targets: Floats) -> tuple[Floats, Floats]:
    middle, goal = points.mean(axis=0), targets.mean(axis=0)
    turn = best_rotations((targets - goal).T @ (points - middle))
    return turn, goal - turn @ middle


def _fit(
    patient: KDTree, case: Case, count: int, rounds: int, turn: Floats, shift: Floats
) -> tuple[float, float, Case, Floats, Floats]:
    """Iterated closest points, both ways. Gives the Chamfer and Hausdorff distances first."""
    own = KDTree(_points(case, count))
    for left in reversed(range(rounds + 1)):
        there, ahead = patient.query(np.column_stack([own.data[:, :3] @ turn.T + shift, own.data[:, 3]]))
        back, behind = own.query(np.column_stack([(patient.data[:, :3] - shift) @ turn, patient.data[:, 3]]))
        if left:
            pairs = np.vstack([own.data, own.data[behind]]), np.vstack([patient.data[ahead], patient.data])
            turn, shift = _rigid(pairs[0][:, :3], pairs[1][:, :3])
    return float(there.mean() + back.mean()) / 2, float(max(there.max(), back.max())), case, turn, shift
