"""Puts a report's findings into the words that the page, the panel and the command line share."""

from collections.abc import Mapping
from typing import Any

from PartVesselGen.Logic.coronary.arteries import INTERRUPTED
from PartVesselGen.Logic.coronary.segments import SEGMENT_NAMES
from PartVesselGen.Logic.measures.grading import NARROWINGS
from PartVesselGen.Logic.measures.vessel_rows import percent_text

Report = Mapping[str, Any]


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
