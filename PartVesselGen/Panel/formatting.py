"""Formats results as the text of the panel's labels and tables."""

import math
from collections.abc import Mapping
from typing import Any

from PartVesselGen.Logic.vessels import Case, Lesion, Tree

BRANCH_HEADINGS = "Tree", "Branch", "Vessel", "Length", "Diameter"
MEASURE_HEADINGS = "Measure", "Patient", "Percentile", "5th to 95th", "Note"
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


def comparison_text(report: Mapping[str, Any]) -> str:
    patient, cohort, closest = report["patient"], report["cohort"], report["closest"][0]
    lines = [
        f"Patient: {patient['name']}, {patient['origin']}.",
        f"Cohort: {cohort['text']}",
        f"Closest generated case: {closest['case']}. Chamfer {number(closest['chamfer_mm'])} mm, "
        f"Hausdorff {number(closest['hausdorff_mm'])} mm, graph Wasserstein {number(closest['gwd_mm'])} mm.",
    ]
    narrowings = [
        f"{row['vessel']} {row['stenosis_percent']:.0f}% at {row['stenosis_at_mm']:.0f} mm"
        + (f" ({row['doubt']})" if row["doubt"] else "")
        for row in report["vessels"]
        if row.get("stenosis_percent") is not None
    ]
    if narrowings:
        lines.append(f"Greatest narrowing of the diameter: {', '.join(narrowings)}.")
        lines.append("A segmentation that fades or breaks also reads as a narrowing. Check each against the scan.")
    return "\n".join([*lines, *patient["warnings"]])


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
