"""Widens a vessel's narrowings to its reference diameter, as in health or under a stent."""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.editing.lesion_shape import scale_lumen
from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reading import Findings, grade_path, paths_to_grade
from PartVesselGen.Logic.findings.reasons import MAY_HIDE_LESION, NotAssessable
from PartVesselGen.Logic.vessels import Case, Floats, Origin, curves

SHOULDER_DIAMETERS = 1.0
"""A lesion ends where it is still 10% narrow, so a change fades out over this length beyond each end."""
STEPS_PER_DIAMETER = 12
RESTORED_REASONS = (*MAY_HIDE_LESION, NotAssessable.MASK_STARTS)
"""A stretch that is not assessable for one of these reasons is too narrow for a healthy vessel."""


def without_narrowings(findings: Findings) -> Case:
    """Return the case with its trees' stenoses, and their ungradable gaps and narrowings, widened to the reference."""
    case = findings.case
    paths = None
    for vessel in findings.graded.values():
        if vessel.path.tree not in findings.case.trees:
            continue
        if vessel.path.tree not in case.trees:
            # Widening another vessel of its tree has changed this one's lumen near their fork, and so its reference.
            paths = paths or paths_to_grade(case)
            vessel = grade_path(case, vessel.id, paths[vessel.id], findings.profiles)
        stretches_mm = [vessel.extent_mm(lesion) for lesion in vessel.lesions]
        stretches_mm += [vessel.extent_mm(each) for each in vessel.unassessable if each.reason in RESTORED_REASONS]
        if stretches_mm:
            case = restored(case, vessel, stretches_mm)
            paths = None
    # The reference diameters that the user placed belong to lesions that are now gone.
    return replace(case, references=())


def restored(case: Case, vessel: GradedVessel, stretches_mm: list[tuple[float, float]]) -> Case:
    """Widen these stretches of one of the case's vessels to its reference. Distances are from the vessel's start."""
    profile = vessel.profile
    distances, weights = stretch_weights(vessel, stretches_mm)
    ratios = np.interp(distances, profile.distances_mm, profile.diameters_mm / vessel.reference_mm)
    factors = 1 + weights * np.maximum(1 / ratios - 1, 0)
    widened = scale_lumen(vessel.path.tree, vessel.path.branch_ids, distances, factors, restores=True)

    is_restored = np.interp(profile.distances_mm, distances, weights, left=0, right=0) == 1
    restored_points = profile.points_mm[is_restored]
    remaining_lesions = []
    for lesion in case.lesions:
        if not (curves.norm(restored_points - lesion.centre_mm) < lesion.diameter_mm).any():
            remaining_lesions.append(lesion)
    is_patient = case.origin in (Origin.EXTRACTED, Origin.IMPORTED)
    return replace(
        case.with_piece_replaced(vessel.path.tree, widened).without_mask(),
        origin=Origin.DERIVED if is_patient else case.origin,
        lesions=tuple(remaining_lesions),
    )


def stretch_weights(vessel: GradedVessel, stretches_mm: list[tuple[float, float]]) -> tuple[Floats, Floats]:
    """Return evenly spaced distances from the root, and a blending weight at each.

    The weight is 1 in the stretches, and falls to 0 over `SHOULDER_DIAMETERS` beyond their ends.
    """
    from_root = np.array(stretches_mm) + vessel.path.start_mm
    diameter = float(np.interp(from_root.mean(), vessel.profile.distances_mm, vessel.reference_mm))
    shoulder = SHOULDER_DIAMETERS * diameter
    distances = np.arange(from_root.min() - shoulder, from_root.max() + 1.1 * shoulder, diameter / STEPS_PER_DIAMETER)
    # The distance to the nearest stretch, negative inside one. The rows of `from_root` are (start, stop).
    outside_mm = np.maximum(from_root[:, :1] - distances, distances - from_root[:, 1:]).min(axis=0)
    return distances, (1 + np.cos(np.pi * np.clip(outside_mm / shoulder, 0, 1))) / 2
