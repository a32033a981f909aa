"""The result of a comparison, and the rows and curves that its report shows."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.comparison.reformats import Reformat
from PartVesselGen.Logic.comparison.wording import finding_lines, flow_lines, twin_lines
from PartVesselGen.Logic.coronary.arteries import naming_warnings
from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions
from PartVesselGen.Logic.flow.flow_rows import FlowRows
from PartVesselGen.Logic.flow.haemodynamics import NOTICE
from PartVesselGen.Logic.flow.stents import StentSpec
from PartVesselGen.Logic.vessels import Case, Mesh, curves

REPORT_VERSION = 2
FAR_SHARE = 0.1
"""The colour scale ends at about this share of the patient's span."""


@dataclass(eq=False)
class Comparison:
    """What `compare` found.

    Args:
        report: The contents of report.json.
        patient: The patient's case.
        closest: The closest generated case, aligned with the patient and cut to the patient's reach. None
            without a model.
        patient_meshes: A surface for each of the patient's pieces.
        closest_meshes: The same for the closest case.
        files: The files that were written, with report.html first.
        nodes: What was added to the scene, by the keys of docs/scene.md.
        other: The case that was chosen with `against`, aligned with the patient.
        other_meshes: Its surfaces.
        reformats: With a `scan`, each main vessel straightened, and then each lesion's cross-section.
        twin: The patient without narrowings, as the model reconstructs it. None without a model.
        twin_meshes: Its surfaces.
        stented: With `stents`, the patient with those in place.
        stented_meshes: Its surfaces.

    Example:
        >>> api.compare(api.simulate(1)[0], count=8).closest.anatomy
        'coronary'
    """

    report: dict[str, Any]
    patient: Case
    closest: Case | None
    patient_meshes: list[Mesh]
    closest_meshes: list[Mesh]
    files: list[Path] = field(default_factory=list)
    nodes: dict[str, Any] = field(default_factory=dict)
    other: Case | None = None
    other_meshes: list[Mesh] = field(default_factory=list)
    reformats: list[Reformat] = field(default_factory=list)
    twin: Case | None = None
    twin_meshes: list[Mesh] = field(default_factory=list)
    stented: Case | None = None
    stented_meshes: list[Mesh] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [
            *finding_lines(self.report),
            *flow_lines(self.report),
            self.report["cohort"]["text"],
            *twin_lines(self.report),
        ]
        for row in self.report["closest"][:1]:
            lines.append(f"Closest generated case: {row['case']}, {row['chamfer_mm']:.1f} mm away")
        return "\n  ".join([f"Comparison of {self.patient.name}", *lines])

    @cached_property
    def findings(self) -> Findings:
        return Findings(self.patient)

    @cached_property
    def flow(self) -> FlowRows:
        """The flow of a heart, with the report's stents."""
        stents = [
            StentSpec(each["vessel"], None, (each["from_mm"], each["to_mm"])) for each in self.report["flow"]["stents"]
        ]
        return FlowRows(self.findings, FlowOptions(), stents)

    @property
    def far_mm(self) -> float:
        """The distance at which the colour scale ends."""
        return float(f"{FAR_SHARE * max(tree.span_mm for tree in self.patient.trees):.1g}")


def findings_record(findings: Findings) -> dict[str, Any]:
    """The findings as the report holds them. A vessel's `branch` is the one with its worst lesion."""
    rows = dict(zip(findings.graded, findings.vessels, strict=False))
    main = [
        rows[each] | {"branch": each.path.branch_at(each.path.start_mm + rows[each].get("stenosis_at_mm", curves.TINY))}
        for each in findings.main_vessels
    ]
    main += [row | {"branch": None} for row in findings.vessels[len(rows) :]]
    vessels, lesions = ([row | {"vessel": title_of(row)} for row in each] for each in (main, findings.lesions))
    return {"vessels": vessels, "lesions": lesions, "segments": findings.segments, "dominance": findings.dominance}


def flow_record(flow: FlowRows) -> dict[str, Any]:
    vessels, lesions = ([row | {"vessel": title_of(row)} for row in each] for each in (flow.vessels, flow.lesions))
    return {"notice": NOTICE, "vessels": vessels, "lesions": lesions, "stents": flow.stents}


def upgraded_report(report: dict[str, Any]) -> dict[str, Any]:
    """Give a report of format 1 the keys that later ones have. Its vessels have no state, and it lists no lesions."""
    return {
        "lesions": [],
        "segments": [],
        "dominance": None,
        "scan": None,
        "other": None,
        "twin": None,
        "flow": None,
    } | report


def patient_record(case: Case) -> dict[str, Any]:
    warnings = list(case.quality.warnings)
    if case.loose:
        loose_mm = sum(tree.length_mm for tree in case.loose)
        warnings.append(f"{loose_mm:.0f} mm of vessel is not joined to a tree, and is not compared.")
    warnings += naming_warnings(case)
    trees = [tree.name for tree in case.trees]
    return {"name": case.name, "origin": str(case.origin), "trees": trees, **asdict(case.quality), "warnings": warnings}
