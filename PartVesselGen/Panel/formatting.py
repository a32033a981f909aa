"""Formats results as the text of the panel's labels and tables."""

import math
from collections.abc import Mapping
from typing import Any

from PartVesselGen.Logic.comparison.wording import (
    finding_lines,
    flow_lines,
    pair_lines,
    place_text,
    ranged_text,
    side_text,
    twin_lines,
)
from PartVesselGen.Logic.measures.grading import GAP, GradedVessel
from PartVesselGen.Logic.measures.vessel_rows import percent_text
from PartVesselGen.Logic.vessels import Case, Lesion, Tree

BRANCH_HEADINGS = "Tree", "Branch", "Vessel", "Length", "Diameter"
MEASURE_HEADINGS = "Measure", "Patient", "Percentile", "5th to 95th", "Note"
LESION_HEADINGS = "In", "Stenosis", "At", "FFR lost", "Lumen"
PAIR_HEADINGS = "Segment", "Patient", "Other"
SCORE_HEADINGS = "Score", "Value"
_SCORES = {
    "dice": "Dice",
    "cldice": "clDice",
    "nsd_1_voxel": "NSD within 1 voxel",
    "assd_mm": "ASSD",
    "hd95_mm": "HD95",
    "sensitivity": "Sensitivity",
    "precision": "Precision",
    "specificity": "Specificity",
}
_UNITS = {"count": "", "ratio": "", "degrees": "°", "mm3": " mm³"}


def number(value: float | None, unit: str = "") -> str:
    if value is None or not math.isfinite(value):
        return ""
    return f"{value:.0f}" if abs(value) >= 99.95 or unit == "count" else f"{value:#.3g}"


def quality_text(case: Case) -> str:
    quality = case.quality
    lines = [f"{case.name}, {case.origin}. Trees: {len(case.trees)}. Loose pieces: {len(case.loose)}."]
    lines[0] += f" Connections: {len(case.connections)}." * bool(case.connections)
    if quality.mask_covered is not None:
        lines.append(
            f"Mask covered at extraction: {quality.mask_covered:.0%}. Gaps bridged: {quality.pieces_bridged}. "
            f"Specks dropped: {quality.pieces_dropped}. Loops cut: {quality.loops_cut}."
        )
    return "\n".join([*lines, *map(lesion_text, case.lesions), *quality.warnings])


def lesion_text(lesion: Lesion) -> str:
    return (
        f"Inserted {lesion.kind}: {lesion.severity_percent:.0f}% at {lesion.at_mm:.0f} mm along "
        f"{lesion.vessel or lesion.tree}, {lesion.diameter_mm:.2f} mm against {lesion.reference_diameter_mm:.2f} mm."
    )


def branch_row(tree: Tree, index: int) -> list[str]:
    branch = tree.branches[index]
    return [tree.name, str(index), branch.name, f"{branch.length_mm:.1f} mm", f"{2 * branch.radii_mm.mean():.1f} mm"]


def findings_text(report: Mapping[str, Any]) -> str:
    patient = report["patient"]
    return "\n".join(
        [f"{patient['name']}, {patient['origin']}.", *finding_lines(report), *patient["warnings"], *flow_lines(report)]
    )


def comparison_text(report: Mapping[str, Any]) -> str:
    lines = [f"Cohort: {report['cohort']['text']}", *twin_lines(report)]
    for closest in report["closest"][:1]:
        lines.append(
            f"Closest generated case: {closest['case']}. Chamfer {number(closest['chamfer_mm'])} mm, "
            f"Hausdorff {number(closest['hausdorff_mm'])} mm, graph Wasserstein {number(closest['gwd_mm'])} mm."
        )
    return "\n".join([*pair_lines(report)[:1], *lines])


def listed_lesions(report: Mapping[str, Any]) -> list[Any]:
    """The lesions, worst first, and then the stretches of the main vessels that are not assessable."""
    main = {row["vessel"] for row in report["vessels"]}
    rows = (row for row in report["lesions"] if row["assessable"] or row["vessel"] in main)
    drops = {(row["vessel"], row["at_mm"]): row for row in (report["flow"] or {}).get("lesions", ())}
    rows = (drops.get((row["vessel"], row["at_mm"]), {}) | row for row in rows)
    return sorted(rows, key=lambda row: -(row["stenosis_percent"] or 0))


def lesion_row(row: Mapping[str, Any]) -> list[str]:
    grade = percent_text(row["stenosis_percent"]) if row["assessable"] else row["band"]
    note = row["reason"] or f"{row['least_diameter_mm']:.1f} of {row['reference_diameter_mm']:.1f} mm"
    return [place_text(row), grade, f"{row['at_mm']:.0f} mm", ranged_text(row, "ffr_drop") * ("ffr_drop" in row), note]


def pair_row(row: Mapping[str, Any]) -> list[str]:
    return [row["name"], side_text(row, "patient"), side_text(row, "other")]


def place_on_vessel(vessel: GradedVessel, at_mm: float) -> str:
    index = int(abs(vessel.distances_mm - at_mm).argmin())
    profile, percent = vessel.path.profile, vessel.percents[index]
    if at_mm > vessel.distances_mm[-1] + vessel.reference_mm[-1] / 4:
        return f"At {at_mm:.1f} mm: beyond the end of the segmentation."
    if not math.isfinite(percent):
        return f"At {at_mm:.1f} mm: not assessable, as {vessel.reasons[index] or GAP}."
    sizes = f"{profile.diameters_mm[index]:.2f} mm wide, against {vessel.reference_mm[index]:.2f} mm"
    return f"At {at_mm:.1f} mm: {sizes} ({percent_text(percent)})."


def score_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    """The main ones. The table in the scene has all."""

    def shown(value: float | None, is_length: bool = False) -> str:
        return "not defined" if value is None else f"{value:.3g} mm" if is_length else f"{value:.4f}"

    rows = [[title, shown(scores[key], key.endswith("_mm"))] for key, title in _SCORES.items()]
    for kind in ("pieces", "loops"):
        rows.append([kind.capitalize(), f"{scores[f'{kind}_predicted']} against {scores[f'{kind}_reference']}"])
    bins = scores["recall_by_radius"]
    return rows + [[f"Recall, radius {b['from_mm']:.2g} to {b['to_mm']:.2g} mm", shown(b["recall"])] for b in bins]


def measure_row(row: Mapping[str, Any]) -> list[str]:
    value, low, high = (number(row[key], row["unit"]) for key in ("value", "low", "high"))
    percentile = "" if row["percentile"] is None else f"{row['percentile']:.0f}"
    span = f"{low} to {high}" if low and high else ""
    unit = _UNITS.get(row["unit"], f" {row['unit']}")
    return [row["measure"], value and value + unit, percentile, span, row["note"] or ""]
