"""Puts a report's findings into the words that the page, the panel and the command line share."""

from collections.abc import Sequence

from PartVesselGen.Logic.comparison.records import OtherCaseSummary, PartMeasures, ReportContents
from PartVesselGen.Logic.coronary.segments import SEGMENT_NAMES
from PartVesselGen.Logic.findings.reasons import UNGRADED_NARROWINGS
from PartVesselGen.Logic.findings.records import LesionFinding, VesselFinding, VesselId, VesselState
from PartVesselGen.Logic.findings.wording import Statement, percent_text, reasons_text


def finding_lines(contents: ReportContents) -> list[str]:
    return [str(statement) for statement in finding_statements(contents)]


def finding_statements(contents: ReportContents) -> list[Statement]:
    """Return a statement for each main vessel and for each other vessel that narrows, and then the dominance."""
    vessels: dict[VesselId, VesselFinding | None] = {finding.vessel: finding for finding in contents.vessels}
    for lesion in contents.lesions:
        if lesion.assessable or _is_ungraded_narrowing(lesion):
            vessels.setdefault(lesion.vessel, None)
    statements = []
    for vessel, finding in vessels.items():
        lesions = [lesion for lesion in contents.lesions if lesion.vessel == vessel]
        statements.append(Statement(vessel.title, _vessel_text(finding, lesions)))
    if contents.dominance:
        statements.append(Statement("Dominance", f"{contents.dominance}."))
    return statements


def _vessel_text(finding: VesselFinding | None, lesions: Sequence[LesionFinding]) -> str:
    """Describe a vessel's lesions and, for a main vessel, its state. Only a complete one is said to have no lesion."""
    parts = []
    if finding and finding.state:
        parts.append(f"{finding.state} ({reasons_text(finding.reason)})" if finding.reason else str(finding.state))

    graded = [
        f"{percent_text(lesion.stenosis_percent)} at {lesion.at_mm:.0f} mm"
        for lesion in lesions
        if lesion.stenosis_percent is not None
    ]
    if graded:
        parts.append(f"{'lesion' if len(graded) == 1 else 'lesions'} of {', '.join(graded)}")
    elif finding and finding.stenosis_percent is not None:
        if finding.state is VesselState.COMPLETE:
            parts.append(f"no lesion (at most {percent_text(finding.stenosis_percent)} narrower)")
        elif finding.state is None:
            parts.append(f"{finding.stenosis_percent:.0f}% narrower")

    unassessable_mm = sum(lesion.length_mm for lesion in lesions if not lesion.assessable)
    if unassessable_mm:
        parts.append(f"{max(unassessable_mm, 1):.0f} mm not assessable")
    places = [f"{lesion.at_mm:.0f}" for lesion in lesions if _is_ungraded_narrowing(lesion)]
    if places:
        parts.append(f"it narrows by half or more at {', '.join(places)} mm, where it cannot be graded")
    return "; ".join(parts or ["not assessable"]) + "."


def _is_ungraded_narrowing(lesion: LesionFinding) -> bool:
    return any(reason in UNGRADED_NARROWINGS for reason in lesion.reason)


def place_text(lesion: LesionFinding) -> str:
    """Name the segment that a lesion lies in or, without one, its vessel."""
    return f"{SEGMENT_NAMES[lesion.segment]} ({lesion.segment})" if lesion.segment else lesion.vessel.title


def stenosis_text(percent: float | None) -> str:
    return "not assessable" if percent is None else percent_text(percent)


def twin_lines(contents: ReportContents) -> list[str]:
    if contents.twin is None:
        return []
    return [f"Healthy twin: {contents.twin.chamfer_mm:.1f} mm from the patient's centerlines on average."]


def pair_heading(other: OtherCaseSummary) -> str:
    return f"Against {other.name} ({other.origin}), {other.distances.chamfer_mm:.1f} mm away on average:"


def pair_lines(other: OtherCaseSummary) -> list[str]:
    """Return the comparison with a chosen case as a heading, and a line for each segment."""
    parts = [f"  {part.name}: {part_text(part.patient)}, against {part_text(part.other)}" for part in other.parts]
    return [pair_heading(other), *parts]


def part_text(part: PartMeasures) -> str:
    if part.length_mm is None:
        return "not found"
    stenosis = stenosis_text(part.stenosis_percent)
    return f"{part.mean_diameter_mm:.1f} mm wide, {stenosis}" if part.mean_diameter_mm else stenosis
