"""The 18 coronary segments of the Society of Cardiovascular Computed Tomography (SCCT)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from PartVesselGen.Logic.coronary.arteries import missing_origin_mm
from PartVesselGen.Logic.measures.grading import GradedVessel
from PartVesselGen.Logic.measures.paths import named_path
from PartVesselGen.Logic.measures.stenosis import vessel_names
from PartVesselGen.Logic.vessels import XYZ, Bools, Case, Floats, Ints, curves

VESSEL_SEGMENTS = {
    "RCA": (1, 2, 3), "R-PDA": (4,), "LM": (5,), "LAD": (6, 7, 8), "D1": (9,), "D2": (10,), "LCx": (11, 13),
    "OM1": (12,), "OM2": (14,), "L-PDA": (15,), "R-PLB": (16,), "RI": (17,), "L-PLB": (18,),
}  # fmt: skip
_PARTS = {1: ("",), 2: ("proximal ", "mid and distal "), 3: ("proximal ", "mid ", "distal ")}
SEGMENT_NAMES = {
    number: part + vessel
    for vessel, numbers in VESSEL_SEGMENTS.items()
    for part, number in zip(_PARTS[len(numbers)], numbers, strict=True)
}

ACUTE_MARGIN_MM, TURN_BASE_MM, MIN_TURN_DEG = (60.0, 76.0, 90.0), 12.0, 30.0
"""The acute margin is the RCA's sharpest turn in this range or, if the mask shows none there, the middle value."""
PROXIMAL_RCA_SHARE = 0.4
LANDMARKS_MM = {"D1": (10.0, 22.0, 35.0), "D2": (40.0, 50.0, 65.0), "OM1": (8.0, 25.0, 40.0)}
"""Where a side branch may leave to end a segment. A mask often lacks it, and then the middle value stands in."""
MIN_SEGMENT_MM = 2.0
COLUMNS = (
    "segment", "name", "vessel", "dominance", "from_mm", "to_mm", "length_mm", "bridged_mm", "measured_mm",
    "mean_diameter_mm", "least_diameter_mm", "stenosis_percent", "lesions", "middle_r_mm", "middle_a_mm", "middle_s_mm",
)  # fmt: skip


def segment_masks(case: Case, vessel: GradedVessel, others: Mapping[str, GradedVessel]) -> dict[int, Bools]:
    """For each of a vessel's segments, which points of its profile lie in it. `others` are the case's vessels."""
    numbers, labelled = VESSEL_SEGMENTS.get(vessel.name, ()), case.segment_starts_mm
    if vessel.name in labelled:
        starts = labelled[vessel.name]
    elif vessel.name == "RCA":
        missing = missing_origin_mm(case, vessel.path.tree)
        margin = _acute_margin_mm(vessel, missing)
        starts = [PROXIMAL_RCA_SHARE * margin - missing, margin - missing]
    else:
        landmarks = {"LAD": ("D1", "D2"), "LCx": ("OM1",)}.get(vessel.name, ())
        starts = [_takeoff_mm(vessel, others.get(name), *LANDMARKS_MM[name]) for name in landmarks]
    # A sliver at either end of the vessel belongs to the segment beside it.
    last = vessel.path.stop_mm - vessel.path.start_mm - MIN_SEGMENT_MM
    starts = [-np.inf if start < MIN_SEGMENT_MM else np.inf if start > last else start for start in starts]
    parts = np.searchsorted(starts, vessel.distances_mm)
    return {number: mask for part, number in enumerate(numbers) if (mask := vessel.is_own & (parts == part)).any()}


def labelled_starts(case: Case, segment_at: Callable[[Floats], Ints]) -> dict[str, list[float]]:
    """For each artery of several segments, the distances that best part its points by their labelled segments."""
    found = {}
    for tree, name in ((each, name) for each in case.trees for name in vessel_names(each)):
        if len(numbers := VESSEL_SEGMENTS.get(name, ())) > 1:
            path = named_path(tree, name)
            distances = np.linspace(0, path.stop_mm - path.start_mm, 500)
            labels = segment_at(curves.at(path.rows, path.start_mm + distances)[:, XYZ])
            votes = (1 * np.isin(labels, numbers[:n]) - np.isin(labels, numbers[n:]) for n in range(1, len(numbers)))
            found[name] = sorted(float(distances[np.cumsum(each).argmax()]) for each in votes)
    return found


def _takeoff_mm(vessel: GradedVessel, branch: GradedVessel | None, low: float, usual: float, high: float) -> float:
    distance = branch.path.start_mm - vessel.path.start_mm if branch and branch.path.tree is vessel.path.tree else 0
    return distance if low <= distance <= high else usual


def _acute_margin_mm(rca: GradedVessel, missing_mm: float) -> float:
    low, usual, high = ACUTE_MARGIN_MM
    places = np.arange(low, min(high, rca.path.stop_mm + missing_mm - TURN_BASE_MM))
    steps = (-TURN_BASE_MM, 0, TURN_BASE_MM)
    before, here, after = (curves.at(rca.path.rows, places - missing_mm + step)[:, XYZ] for step in steps)
    turns = curves.angle_deg(here - before, after - here)
    return float(places[turns.argmax()]) if turns.max(initial=0) > MIN_TURN_DEG else usual


def segment_row(vessel: GradedVessel, number: int, within: Bools) -> dict[str, Any]:
    """Return a segment's row. Its middle is halfway along its lumen, so it never lies in a gap."""
    profile, weights = vessel.path.profile, vessel.weights_mm * within
    lumen, is_graded = weights * ~profile.bridged, within & np.isfinite(vessel.percents)
    totals = np.cumsum(lumen if lumen.any() else weights)
    middle = profile.points_mm[np.searchsorted(totals, totals[-1] / 2)]
    worst, (start, stop) = vessel.worst(within), vessel.distances_mm[within][[0, -1]].tolist()
    return dict.fromkeys(COLUMNS) | {
        "segment": number,
        "name": SEGMENT_NAMES[number],
        "vessel": vessel.name,
        "from_mm": start,
        "to_mm": stop,
        "length_mm": float(lumen.sum()),
        "bridged_mm": float(weights.sum() - lumen.sum()),
        "measured_mm": float(weights @ is_graded),
        "mean_diameter_mm": float(np.average(profile.own_diameters_mm, weights=lumen)) if lumen.any() else None,
        "least_diameter_mm": float(profile.diameters_mm[is_graded].min()) if is_graded.any() else None,
        "stenosis_percent": None if worst is None else float(vessel.percents[worst]),
        "lesions": sum(bool(within[lesion.throat]) for lesion in vessel.lesions),
        **{f"middle_{axis}_mm": float(x) for axis, x in zip("ras", middle, strict=True)},
    }
