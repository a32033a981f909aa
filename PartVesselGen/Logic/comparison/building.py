"""Puts the parts of a comparison together, in one step."""

from dataclasses import replace
from typing import TYPE_CHECKING

from PartVesselGen.Logic.brain.radii import radii_notes
from PartVesselGen.Logic.comparison.bypasses import bypassed_lengths_mm
from PartVesselGen.Logic.comparison.cad_rads import suggested_category
from PartVesselGen.Logic.comparison.graded_case import GradedCase
from PartVesselGen.Logic.comparison.pairing import PairedCase
from PartVesselGen.Logic.comparison.records import PatientSummary, ReportContents
from PartVesselGen.Logic.comparison.reference_cohort import ReferenceCohort, no_cohort
from PartVesselGen.Logic.comparison.reformats import ScanViews
from PartVesselGen.Logic.comparison.result import Comparison, stented_name
from PartVesselGen.Logic.comparison.review_summary import review_summary
from PartVesselGen.Logic.comparison.twin_losses import with_losses
from PartVesselGen.Logic.findings.reading import Findings
from PartVesselGen.Logic.findings.records import VesselFinding
from PartVesselGen.Logic.flow.study import FlowStudy
from PartVesselGen.Logic.surfaces.display import display_meshes
from PartVesselGen.Logic.vessels import Case, Kind, Mesh

if TYPE_CHECKING:  # It needs torch, which a comparison without a model does not.
    from PartVesselGen.Logic.comparison.generated_anatomy import GeneratedAnatomy


def build_comparison(
    findings: Findings,
    cohort: ReferenceCohort,
    generated: "GeneratedAnatomy | None",
    flow: FlowStudy | None,
    other: PairedCase | None,
    scan: ScanViews | None,
) -> Comparison:
    """Return the comparison of a patient with a cohort, with each optional part that is not None."""
    contents = replace(
        findings_contents(findings, flow),
        patient=_patient_summary(findings, flow, scan),
        scan=scan.summary if scan else None,
        other=other.summary if other else None,
        twin=with_losses(generated.twin_summary, generated.twin, findings, flow) if generated else None,
        cohort=cohort.summary,
        measures=tuple(cohort.percentiles_of(findings)),
        generated=generated.searched if generated else None,
        closest=generated.ranking if generated else (),
    )
    stented = _graded_stented(flow)
    closest = generated.closest if generated else None
    twin = generated.twin if generated else None
    other_case = other.aligned if other else None
    return Comparison(
        contents=contents,
        graded_patient=GradedCase.from_flow(flow.unstented) if flow else GradedCase.from_findings(findings),
        patient_meshes=_meshes_of(findings.case),
        graded_stented=stented,
        stented_meshes=_meshes_of(stented.case if stented else None),
        closest=closest,
        closest_meshes=_meshes_of(closest),
        twin=twin,
        twin_meshes=_meshes_of(twin),
        other=other_case,
        other_meshes=_meshes_of(other_case),
        reformats=scan.reformats if scan else [],
        rotated=scan.rotated if scan else [],
    )


def findings_contents(findings: Findings, flow: FlowStudy | None) -> ReportContents:
    """Return the contents of a report on the patient alone, who is compared with nothing."""
    contents = ReportContents(
        patient=_patient_summary(findings, flow, None),
        variants=findings.variants,
        vessels=_main_vessels(findings),
        lesions=tuple(findings.lesions),
        aneurysms=tuple(findings.aneurysms),
        segments=tuple(findings.segments),
        dominance=findings.dominance,
        bypassed_mm=bypassed_lengths_mm(findings),
        scan=None,
        other=None,
        twin=None,
        flow=flow.findings if flow else None,
        cohort=no_cohort().summary,
        measures=(),
        generated=None,
        closest=(),
    )
    return _with_review(contents, findings)


def with_new_reading(contents: ReportContents, findings: Findings, flow: FlowStudy | None) -> ReportContents:
    """Return a report's contents with the findings and the flow after a reader's step.

    The losses against the twin are left out, as they were those of the earlier lesions. The rest stays as it was.
    """
    twin = replace(contents.twin, arteries=()) if contents.twin else None
    contents = replace(_with_findings(contents, findings), flow=flow.findings if flow else None, twin=twin)
    return _with_review(contents, findings)


def _with_findings(contents: ReportContents, findings: Findings) -> ReportContents:
    return replace(
        contents, vessels=_main_vessels(findings), lesions=tuple(findings.lesions), segments=tuple(findings.segments)
    )


def _with_review(contents: ReportContents, findings: Findings) -> ReportContents:
    if not findings.case.review:
        return replace(contents, review=None)
    machine_category = suggested_category(_with_findings(contents, findings.machine))
    return replace(contents, review=review_summary(findings, machine_category))


def _main_vessels(findings: Findings) -> tuple[VesselFinding, ...]:
    vessels = [*(vessel.id for vessel in findings.main_vessels), *findings.missing_vessels]
    return tuple(findings.vessels[vessel] for vessel in vessels)


def _patient_summary(findings: Findings, flow: FlowStudy | None, scan: ScanViews | None) -> PatientSummary:
    case = findings.case
    warnings = findings.warnings + radii_notes(case)
    loose_mm = sum(tree.length_mm for tree in case.loose if tree.kind is not Kind.CARDIAC_VEIN)
    if loose_mm:
        warnings.append(f"{loose_mm:.0f} mm of vessel is not joined to a tree, and is not compared.")
    if flow:
        warnings += flow.warnings
    if scan:
        warnings += scan.warnings
    trees = tuple(tree.name for tree in case.trees)
    return PatientSummary(case.name, case.origin, trees, replace(case.quality, warnings=tuple(warnings)))


def _graded_stented(flow: FlowStudy | None) -> GradedCase | None:
    """Return the patient with the stents in place, or None if no stent was placed."""
    if flow is None or flow.stented is None or not flow.stents:
        return None
    graded = GradedCase.from_flow(flow.stented)
    return replace(graded, case=replace(graded.case, name=stented_name(graded.case.name)))


def _meshes_of(case: Case | None) -> list[Mesh]:
    return display_meshes(case) if case else []
