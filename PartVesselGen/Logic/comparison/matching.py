"""Finds the generated cases whose centerlines are closest to a patient's, after rigid registration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.depth import reach_mm, within_reach
from PartVesselGen.Logic.coronary.pose import best_rotations
from PartVesselGen.Logic.evaluation.paper_metrics import EDGE_POINTS, sample_rows, transport_cost
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import XYZ, Case, Floats

COARSE_POINTS, COARSE_ITERATIONS, FINE_POINTS, FINE_ITERATIONS = 150, 5, 1500, 12
MAX_RELATIVE_CHAMFER = 0.2, 0.3, 0.4
"""Limits on Chamfer distance / RMS size for a coronary case: with one tree, with two, and with stated anatomy. Whole
coronary trees score under 0.17, single brain arteries and aortas over 0.21, and pairs of those over 0.35."""
KIND_SEPARATION = 1e6
"""Scale of a fourth coordinate that holds the tree's kind, so that nearest neighbours are always of the same kind."""


@dataclass(frozen=True, eq=False)
class Match:
    case: Case
    """The generated case, registered to the patient and cropped to the patient's tree kinds and reach."""
    chamfer_mm: float
    hausdorff_mm: float
    gwd_mm: float
    pose: tuple[Floats, Floats]
    """The rotation and the translation that registered it."""

    @property
    def distances(self) -> dict[str, float]:
        return {"chamfer_mm": self.chamfer_mm, "hausdorff_mm": self.hausdorff_mm, "gwd_mm": self.gwd_mm}


def closest_cases(patient: Case, candidates: Sequence[Case], count: int) -> list[Match]:
    """Return the `count` best matches by Chamfer distance. All are registered coarsely, and the best again finely."""
    kinds = {tree.kind for tree in patient.trees}
    reaches = {kind: max(reach_mm(tree) for tree in patient.trees if tree.kind is kind) for kind in kinds}
    cropped = (
        replace(case, trees=tuple(within_reach(tree, reaches[tree.kind]) for tree in case.trees if tree.kind in kinds))
        for case in candidates
        if kinds <= {tree.kind for tree in case.trees}
    )
    coarse, fine = KDTree(_points(patient, COARSE_POINTS)), KDTree(_points(patient, FINE_POINTS))
    landmarks = _landmarks(patient)
    starts = ((case, _rigid_transform(_landmarks(case), landmarks)) for case in cropped)
    fits = [_icp(coarse, case, COARSE_POINTS, COARSE_ITERATIONS, *pose) for case, pose in starts]
    fits.sort(key=lambda fit: fit[0])
    fits = [_icp(fine, case, FINE_POINTS, FINE_ITERATIONS, *pose) for _, _, case, *pose in fits[: count + 2]]
    matches, edges = [], sample_rows(patient.trees, EDGE_POINTS)[0][:, XYZ]
    for chamfer, hausdorff, case, rotation, translation in sorted(fits, key=lambda fit: fit[0])[:count]:
        moved = case.transformed(rotation, translation)
        cost = transport_cost(edges, sample_rows(moved.trees, EDGE_POINTS)[0][:, XYZ])
        matches.append(Match(moved, chamfer, hausdorff, max(cost, 0) ** 0.5, (rotation, translation)))
    return matches


def aligned_case(patient: Case, other: Case) -> Match:
    """Register a chosen case to the patient by the trees that both have. The match holds the whole of it."""
    if not (kinds := {tree.kind for tree in patient.trees} & {tree.kind for tree in other.trees}):
        raise InputError("it has none of the patient's trees. Choose a case of the same arteries.")
    shared = replace(patient, trees=tuple(tree for tree in patient.trees if tree.kind in kinds))
    (match,) = closest_cases(shared, [other], 1)
    return replace(match, case=other.transformed(*match.pose))


def distances_in_place(patient: Case, other: Case) -> dict[str, float]:
    """The Chamfer and Hausdorff distances to a case that is in the patient's coordinates already."""
    chamfer, hausdorff, *_ = _icp(KDTree(_points(patient, FINE_POINTS)), other, FINE_POINTS, 0, np.eye(3), np.zeros(3))
    return {"chamfer_mm": chamfer, "hausdorff_mm": hausdorff}


def check_plausible(patient: Case, matches: Sequence[Match], stated: bool) -> None:
    """Raise `InputError` if there is no match, or if a supposedly coronary case is far from every generated one.

    Any mask can be read as coronary, so only its shape can tell. The limit is looser if the user `stated` the anatomy.
    """
    if not matches:
        raise InputError("no generated case has all of its trees. Raise `count`, or use a model of this anatomy.")
    size_mm = float(np.sqrt(sample_rows(patient.trees, COARSE_POINTS)[0][:, XYZ].var(axis=0).sum()))
    limit_mm = MAX_RELATIVE_CHAMFER[2 if stated else len(patient.trees) > 1] * size_mm
    if patient.anatomy == "coronary" and matches[0].chamfer_mm > limit_mm:
        raise InputError(
            f"it does not look like coronary arteries: the closest generated case is {matches[0].chamfer_mm:.1f} mm "
            f"away on average, {matches[0].chamfer_mm / size_mm:.0%} of its size. Use a model of its anatomy, or "
            "`model=none`. If it is part of a coronary tree, name its vessels or give `anatomy=coronary`."
        )


def _points(case: Case, count: int) -> Floats:
    total = sum(tree.length_mm for tree in case.trees)
    parts = [sample_rows([tree], int(count * tree.length_mm / total) + 2)[0] for tree in case.trees]
    for tree, rows in zip(case.trees, parts, strict=True):
        rows[:, 3] = KIND_SEPARATION * tree.kind
    return np.concatenate(parts)


def _landmarks(case: Case) -> Floats:
    """Return points that initialise registration: each kind's root, proximal-half centroid and overall centroid."""
    landmarks = []
    for kind in sorted({tree.kind for tree in case.trees}):
        tree = max((tree for tree in case.trees if tree.kind is kind), key=lambda tree: tree.length_mm)
        parts = within_reach(tree, reach_mm(tree) / 2), tree
        landmarks += [tree.root_mm, *(sample_rows([part], 50)[0][:, XYZ].mean(axis=0) for part in parts)]
    return np.array(landmarks)


def _rigid_transform(points: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the least-squares rotation and translation from points to their targets (Kabsch algorithm)."""
    centroid, target_centroid = points.mean(axis=0), targets.mean(axis=0)
    rotation = best_rotations((targets - target_centroid).T @ (points - centroid))
    return rotation, target_centroid - rotation @ centroid


def _icp(
    patient: KDTree, case: Case, count: int, iterations: int, rotation: Floats, translation: Floats
) -> tuple[float, float, Case, Floats, Floats]:
    """Register a case to the patient by symmetric ICP. Returns Chamfer, Hausdorff, case, rotation and translation."""
    own = KDTree(_points(case, count))
    for remaining in reversed(range(iterations + 1)):
        moved, moved_back = own.data[:, XYZ] @ rotation.T + translation, (patient.data[:, XYZ] - translation) @ rotation
        forward, in_patient = patient.query(np.column_stack([moved, own.data[:, 3]]))
        backward, in_case = own.query(np.column_stack([moved_back, patient.data[:, 3]]))
        if remaining:
            pairs = np.vstack([own.data, own.data[in_case]]), np.vstack([patient.data[in_patient], patient.data])
            rotation, translation = _rigid_transform(pairs[0][:, XYZ], pairs[1][:, XYZ])
    chamfer, hausdorff = float(forward.mean() + backward.mean()) / 2, float(max(forward.max(), backward.max()))
    return chamfer, hausdorff, case, rotation, translation
