"""The values, colours and labels that the report and the scene put on a patient's vessels."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.arteries import INTERRUPTED
from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.measures.grading import GradedVessel
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH
from PartVesselGen.Logic.measures.vessel_rows import percent_text
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, Tree, curves

CLOSEST_COLOUR = 0.72, 0.72, 0.75
NEAR_TO_FAR = (0.16, 0.03, 0.58), (0.5, 0.02, 0.66), (0.78, 0.26, 0.49), (0.95, 0.52, 0.3), (0.99, 0.82, 0.15)
UNGRADED = -25
"""The narrowing that stands for a place which is not assessable, or lies on no named vessel."""
BAND_COLOURS = {
    UNGRADED: (0.7, 0.7, 0.7), 0: (0.25, 0.55, 0.8), 25: (1.0, 0.85, 0.2), 50: (1.0, 0.45, 0.05), 70: (0.75, 0.0, 0.1),
}  # fmt: skip
"""The colour of each band of narrowing, by its lower limit."""
NO_FFR = -0.1
FFR_COLOURS = dict(
    zip((NO_FFR, 0.0, 0.705, 0.805, 0.905), (BAND_COLOURS[low] for low in (UNGRADED, 70, 50, 25, 0)), strict=True)
)
"""The colour of each band of FFR, by its lower limit. To two digits, 0.80 is in the band below 0.81."""


def distances_to_wall(points_mm: Floats, case: Case) -> Floats:
    """Each point's distance to the case's wall, or 0 inside its lumen."""
    lines = (curves.resample_by_step(b.rows, curves.median(b.radii_mm) / 2) for t in case.trees for b in t.branches)
    rows = np.concatenate(list(lines))
    distances, nearest = KDTree(rows[:, XYZ]).query(points_mm)
    return np.maximum(distances - rows[nearest, RADIUS], 0)


def narrowing_at(findings: Findings, points_mm: Floats) -> Floats:
    """The percent stenosis at the centerline nearest to each point, or `UNGRADED`. A whole lesion has its worst."""
    return _values_at(findings, points_mm, _by_lesion, UNGRADED)


def ffr_at(flow: Haemodynamics, points_mm: Floats) -> Floats:
    """The FFR at the centerline nearest to each point, or `NO_FFR`."""

    def along(vessel: GradedVessel) -> Floats:
        is_reached = vessel in flow.vessels
        return flow.pressures_along(vessel)[0] / flow.aortic_mmhg if is_reached else np.full(len(vessel.is_own), np.nan)

    return _values_at(flow.findings, points_mm, along, NO_FFR)


def ffr_labels(flow: Haemodynamics, trees: Sequence[Tree]) -> list[tuple[str, Floats]]:
    """Each vessel's FFR with the RAS point at which it is read, the lowest first."""
    ends = [
        (vessel, flow.last_point(vessel))
        for vessel in flow.vessels
        if vessel.path.tree in trees and not flow.obstacle(vessel)
    ]
    found = [(flow.pressures_along(vessel)[0, last] / flow.aortic_mmhg, vessel, last) for vessel, last in ends]
    found.sort(key=lambda each: each[0])
    return [(f"{title_of(vessel)} {ffr:.2f}", vessel.path.profile.points_mm[last]) for ffr, vessel, last in found]


def _values_at(
    findings: Findings, points_mm: Floats, along: Callable[[GradedVessel], Floats], missing: float
) -> Floats:
    graded = {
        (each.path.tree, i)
        for each in findings.graded
        for i in each.path.branch_ids
        if each.name == MAIN_PATH or each.name.partition(" branch ")[0] == each.path.tree.branches[i].name
    }
    rest = [
        b.points_mm[1:] for tree in findings.case.pieces for i, b in enumerate(tree.branches) if (tree, i) not in graded
    ]
    places = np.concatenate([*(each.path.profile.points_mm[each.is_own] for each in findings.graded), *rest])
    values = np.concatenate([along(each)[each.is_own] for each in findings.graded])
    values = np.append(np.nan_to_num(values, nan=missing), np.full(len(places) - len(values), missing))
    return values[KDTree(places).query(points_mm)[1]]


def _by_lesion(vessel: GradedVessel) -> Floats:
    percents = vessel.percents.copy()
    for lesion in vessel.all_lesions:
        percents[lesion.first : lesion.last + 1] = vessel.percents[lesion.throat]
    return percents


def point_labels(findings: Findings, trees: Sequence[Tree], with_names: bool) -> list[tuple[str, Floats]]:
    """Labels with RAS points, by importance: main vessels, lesions and side branches. Interruptions always show."""
    names, sides, lesions = list[tuple[str, Floats]](), list[tuple[str, Floats]](), []
    for vessel, row in zip(findings.graded, findings.vessels, strict=False):
        if vessel.path.tree in trees:
            points, title, is_main = vessel.path.profile.points_mm, title_of(vessel), vessel in findings.main_vessels
            lesions += [(vessel.percents[each.throat], title, points[each.throat]) for each in vessel.lesions]
            if is_main and row["state"] == INTERRUPTED:
                gaps = np.flatnonzero(vessel.is_own & vessel.path.profile.bridged)
                names.append(
                    (f"{title} {INTERRUPTED}", points[gaps[0] if len(gaps) else np.flatnonzero(vessel.is_own)[-1]])
                )
            elif with_names:
                (names if is_main else sides).append((title, points[vessel.is_own][vessel.is_own.sum() * 3 // 5]))
    lesions.sort(key=lambda lesion: -lesion[0])
    return [*names, *((f"{title} {percent_text(percent)}", point) for percent, title, point in lesions), *sides]
