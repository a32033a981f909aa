"""A graded vessel as rows of the vessels and lesions tables. docs/findings.md defines the columns."""

from typing import Any

import numpy as np

from PartVesselGen.Logic.measures.grading import MIN_LESION, PROXIMAL_MM, GradedVessel, Span, grade_vessel
from PartVesselGen.Logic.measures.paths import named_path
from PartVesselGen.Logic.vessels import Tree

BANDS = {70: "70-99", 50: "50-69", 25: "25-49", 0: "1-24"}
"""The bands of CAD-RADS, in percent of the diameter, by their lower limit."""
NOT_ASSESSABLE = "not assessable"
BREAK = "the mask breaks at the throat, so it may be tighter or occluded"
LESION_COLUMNS = (
    "vessel", "segment", "assessable", "band", "stenosis_percent", "area_stenosis_percent", "length_mm",
    "least_area_mm2", "least_diameter_mm", "reference_diameter_mm", "at_mm", "from_mm", "to_mm", "r_mm", "a_mm", "s_mm",
    "branch", "reason",
)  # fmt: skip


def band_of(percent: float) -> str:
    return next(band for low, band in BANDS.items() if round(percent, 1) >= low)


def percent_text(percent: float) -> str:
    """A percent to the nearest whole number that lies in its own band."""
    return f"{min(round(percent), int(band_of(percent).partition('-')[2]))}%"


def measure_vessel(tree: Tree, name: str) -> dict[str, Any]:
    """Return the row of a named vessel whose centerline is taken as exact."""
    return vessel_row(grade_vessel(named_path(tree, name)))


def vessel_row(vessel: GradedVessel) -> dict[str, Any]:
    """Return a vessel's length, burden of narrowing, least lumen and worst stenosis."""
    profile, weights, is_graded = vessel.path.profile, vessel.weights_mm, np.isfinite(vessel.percents) & vessel.is_own
    gaps = float(weights @ profile.bridged)
    row: dict[str, Any] = {"vessel": vessel.name, "length_mm": float(weights.sum()) - gaps, "bridged_mm": gaps}
    row["measured_mm"] = float(weights @ is_graded)
    if is_graded.any():
        least, narrowed = profile.diameters_mm[is_graded].min(), weights * (vessel.percents >= 100 * MIN_LESION)
        row |= {
            "least_area_mm2": float(np.pi * least**2 / 4),
            "least_diameter_mm": float(least),
            "lesions": len(vessel.lesions),
            "narrowed_mm": float(narrowed.sum()),
            "proximal_narrowed_mm": float(narrowed @ (vessel.distances_mm < PROXIMAL_MM)),
        }
    if (worst := vessel.worst(vessel.is_own)) is not None:
        row |= {
            "stenosis_percent": float(vessel.percents[worst]),
            "stenosis_diameter_mm": float(profile.diameters_mm[worst]),
            "reference_diameter_mm": float(vessel.reference_mm[worst]),
            "stenosis_at_mm": float(vessel.distances_mm[worst]),
            **{f"stenosis_{axis}_mm": float(x) for axis, x in zip("ras", profile.points_mm[worst], strict=True)},
        }
    return row


def lesion_rows(vessel: GradedVessel) -> list[dict[str, Any]]:
    """Return a row for each lesion and each stretch that is not assessable, in their order along the vessel."""
    spans = sorted(vessel.lesions + vessel.unassessable, key=lambda span: span.throat)
    return [dict.fromkeys(LESION_COLUMNS) | _place(vessel, span) | _grade(vessel, span) for span in spans]


def _place(vessel: GradedVessel, span: Span) -> dict[str, Any]:
    at, start, stop = vessel.distances_mm[[span.throat, span.first, span.last]].tolist()
    row = {"vessel": vessel.name, "length_mm": stop - start, "at_mm": at, "from_mm": start, "to_mm": stop}
    row |= dict(zip(("r_mm", "a_mm", "s_mm"), vessel.path.profile.points_mm[span.throat].tolist(), strict=True))
    return row | {"branch": vessel.path.branch_at(vessel.path.start_mm + at)}


def _grade(vessel: GradedVessel, span: Span) -> dict[str, Any]:
    if span.reason:
        return {"assessable": False, "band": NOT_ASSESSABLE, "reason": span.reason}
    profile, percent = vessel.path.profile, float(vessel.percents[span.throat])
    least, reference = float(profile.diameters_mm[span.throat]), float(vessel.reference_mm[span.throat])
    notes = {
        BREAK: profile.bridged[span.first : span.last + 1].any(),
        "its reference was moved": reference != profile.reference_mm[span.throat],
    }
    return {
        "assessable": True,
        "band": band_of(percent),
        "stenosis_percent": percent,
        "area_stenosis_percent": 100 * (1 - (least / reference) ** 2),
        "least_area_mm2": np.pi * least**2 / 4,
        "least_diameter_mm": least,
        "reference_diameter_mm": reference,
        "reason": "; ".join(note for note, holds in notes.items() if holds),
    }
