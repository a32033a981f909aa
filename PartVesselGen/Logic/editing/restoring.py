"""Widens a vessel's narrowings to its reference diameter, as in health or under a stent."""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.findings import Findings
from PartVesselGen.Logic.editing.lesion_shape import scale_lumen
from PartVesselGen.Logic.measures.grading import START, SUSPECT, GradedVessel
from PartVesselGen.Logic.vessels import Case, Floats, Origin

SHOULDER_DIAMETERS, STEPS_PER_DIAMETER = 1.0, 12
"""A lesion's span ends where it is still 10% narrow, so a change fades out over this length beyond each end."""


def without_narrowings(case: Case) -> Case:
    """The case with every lesion of its graded vessels restored, and every gap, waist or pinched start of its mask."""
    for number in range(len((findings := Findings(case)).graded)):
        vessel, distances = findings.graded[number], findings.graded[number].distances_mm
        spans = vessel.lesions + [span for span in vessel.unassessable if span.reason in (*SUSPECT, START)]
        if spans and vessel.path.tree in case.trees:
            case = restored(case, vessel, [(distances[span.first], distances[span.last]) for span in spans])
            findings = Findings(case)
    return case


def restored(case: Case, vessel: GradedVessel, stretches_mm: list[tuple[float, float]]) -> Case:
    """Widen these stretches of one of the case's vessels to its reference. Distances are from the vessel's start."""
    profile, path = vessel.path.profile, vessel.path
    distances, weights = stretch_weights(vessel, stretches_mm)
    ratios = np.interp(distances, profile.distances_mm, profile.diameters_mm / vessel.reference_mm)
    factors = 1 + weights * np.maximum(1 / ratios - 1, 0)
    tree = scale_lumen(path.tree, path.branch_ids, distances, factors, restores=True)
    changed = case.with_pieces([tree if each is path.tree else each for each in case.pieces])
    # The mask goes, as surfaces would follow it. So do the references that were set for lesions that may be gone.
    origin = Origin.DERIVED if case.origin in (Origin.EXTRACTED, Origin.IMPORTED) else case.origin
    places = profile.points_mm[np.interp(profile.distances_mm, distances, weights, 0, 0) == 1]
    lesions = (x for x in case.lesions if not (np.linalg.norm(places - x.centre_mm, axis=1) < x.diameter_mm).any())
    return replace(changed.without_mask(), references=(), origin=origin, lesions=tuple(lesions))


def stretch_weights(vessel: GradedVessel, stretches_mm: list[tuple[float, float]]) -> tuple[Floats, Floats]:
    """Even distances from the root, and a weight for each: 1 in the stretches, falling to 0 over their shoulders."""
    spans = np.array(stretches_mm) + vessel.path.start_mm
    diameter = float(np.interp(spans.mean(), vessel.path.profile.distances_mm, vessel.reference_mm))
    shoulder = SHOULDER_DIAMETERS * diameter
    distances = np.arange(spans.min() - shoulder, spans.max() + 1.1 * shoulder, diameter / STEPS_PER_DIAMETER)
    beyond = np.maximum(spans[:, :1] - distances, distances - spans[:, 1:]).min(axis=0)
    return distances, (1 + np.cos(np.pi * np.clip(beyond / shoulder, 0, 1))) / 2
