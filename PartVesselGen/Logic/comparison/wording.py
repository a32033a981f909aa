"""Puts a report's findings into the words that the page, the panel and the command line share."""

from collections.abc import Mapping
from typing import Any

from PartVesselGen.Logic.coronary.arteries import INTERRUPTED, MAIN_ARTERIES
from PartVesselGen.Logic.coronary.segments import SEGMENT_NAMES
from PartVesselGen.Logic.measures.grading import NARROWINGS
from PartVesselGen.Logic.measures.vessel_rows import percent_text

Report = Mapping[str, Any]
ISCHAEMIC_FFR, MAX_FLOW_LINES = 0.8, 12


def finding_lines(report: Report) -> list[str]:
    """One line for each main vessel and for each other vessel that narrows, and then the dominance."""
    rows = {row["vessel"]: row for row in report["vessels"]}
    notable = (row for row in report["lesions"] if row["assessable"] or row["reason"] in NARROWINGS)
    rows = rows | {row["vessel"]: {} for row in notable if row["vessel"] not in rows}
    lines = [
        f"{name}: {vessel_text(row, [r for r in report['lesions'] if r['vessel'] == name])}"
        for name, row in rows.items()
    ]
    return lines + [f"Dominance: {report['dominance']}."] * bool(report["dominance"])


def vessel_text(vessel: Report, lesions: list[Report]) -> str:
    """A vessel's state and its lesions. Only a complete one is ever said to have none."""
    state, reason = vessel.get("state", ""), vessel.get("reason")
    parts = [f"{state} ({reason})" if reason else state] * bool(state)
    if found := [
        f"{percent_text(row['stenosis_percent'])} at {row['at_mm']:.0f} mm" for row in lesions if row["assessable"]
    ]:
        parts.append(f"{'lesion' if len(found) == 1 else 'lesions'} of {', '.join(found)}")
    elif vessel.get("stenosis_percent") is not None and state != INTERRUPTED:
        percent = vessel["stenosis_percent"]
        parts.append(f"no lesion (at most {percent_text(percent)} narrower)" if state else f"{percent:.0f}% narrower")
    if blind := sum(row["length_mm"] for row in lesions if not row["assessable"]):
        parts.append(f"{max(blind, 1):.0f} mm not assessable")
    if places := [f"{row['at_mm']:.0f}" for row in lesions if row["reason"] in NARROWINGS]:
        parts.append(f"it narrows by half or more at {', '.join(places)} mm, where it cannot be graded")
    return "; ".join(parts or ["not assessable"]) + "."


def place_text(lesion: Report) -> str:
    return f"{SEGMENT_NAMES[lesion['segment']]} ({lesion['segment']})" if lesion["segment"] else str(lesion["vessel"])


def flow_lines(report: Report) -> list[str]:
    """A line for each main artery and each other that limits the flow, or else for each vessel, and for each stent."""
    if not (flow := report["flow"]):
        return []
    rows = flow["vessels"]
    notable = [row for row in rows if row["vessel"] in MAIN_ARTERIES or (row["ffr_low"] or 1) <= ISCHAEMIC_FFR]
    notable.sort(key=lambda row: (*MAIN_ARTERIES, row["vessel"]).index(row["vessel"]))
    lines = []
    for row in notable if any(row["vessel"] in MAIN_ARTERIES for row in rows) else rows[:MAX_FLOW_LINES]:
        before, after = (_flow_text(row, prefix) for prefix in ("", "stented_" * ("stented_ffr" in row)))
        lines.append(f"{row['vessel']}: {before}{f'; stented, {after}' * (after != before)}.")
    stents = [
        f"Stent: {each['vessel']}, from {each['from_mm']:.0f} to {each['to_mm']:.0f} mm." for each in flow["stents"]
    ]
    return [*lines, *stents, f"{flow['notice']} The ranges are for 25% less and more flow."]


def _flow_text(row: Report, prefix: str) -> str:
    if row[f"{prefix}ffr"] is not None:
        return f"FFR {ranged_text(row, prefix + 'ffr')}"
    if row[f"{prefix}flow_ml_s"] is None:
        return f"no figure ({row[f'{prefix}reason'] or row['reason']})"
    flow, drop = (ranged_text(row, prefix + key, ".3g") for key in ("flow_ml_s", "drop_mmhg"))
    return f"{flow} mL/s, losing {drop} mmHg"


def ranged_text(row: Report, key: str, form: str = ".2f") -> str:
    if row.get(key) is None:
        return "not assessable"
    return f"{row[key]:{form}} ({row[f'{key}_low']:{form}} to {row[f'{key}_high']:{form}})"


def twin_lines(report: Report) -> list[str]:
    twin = report["twin"]
    return [f"Healthy twin: {twin['chamfer_mm']:.1f} mm from the patient's centerlines on average."] if twin else []


def pair_lines(report: Report) -> list[str]:
    """The comparison with a chosen case as a heading, and a line for each segment."""
    if not (other := report["other"]):
        return []
    lines = [f"Against {other['name']} ({other['origin']}), {other['chamfer_mm']:.1f} mm away on average:"]
    for row in other["segments"]:
        own, theirs = (side_text(row, side) for side in ("patient", "other"))
        lines.append(f"  {row['name']}: {own}, against {theirs}")
    return lines


def side_text(pair: Report, side: str) -> str:
    if pair[f"{side}_length_mm"] is None:
        return "not found"
    diameter, percent = pair[f"{side}_mean_diameter_mm"], pair[f"{side}_stenosis_percent"]
    narrowing = "not assessable" if percent is None else percent_text(percent)
    return f"{diameter:.1f} mm wide, {narrowing}" if diameter else narrowing
