"""Recomputes the diameter, stenosis and FFR curves for a report of release 0.3.0 or earlier, which stored none."""

from dataclasses import replace

from PartVesselGen.Logic.comparison.graded_case import GradedCase
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.flow.figures import vessel_flows
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.records import FlowFigures, FlowFindings
from PartVesselGen.Logic.vessels import Case

MAX_FFR_DIFFERENCE = 0.01
"""A report gives an FFR to two decimals."""


def regrade(patient: Case, stented: Case | None, stored: FlowFindings | None) -> tuple[GradedCase, GradedCase | None]:
    """Grade the patient and any stented copy again, and solve their flow if the report has one."""
    findings = read_findings(patient)
    if stored is None:
        return GradedCase.from_findings(findings), None
    flow = Haemodynamics(findings)
    graded_patient = _with_agreeing_curves(flow, stored.unstented)
    if stented is None or stored.stented is None:
        return graded_patient, None
    stented_flow = Haemodynamics(read_findings(stented), boundary=flow.boundary)
    return graded_patient, _with_agreeing_curves(stented_flow, stored.stented)


def _with_agreeing_curves(flow: Haemodynamics, stored: FlowFigures) -> GradedCase:
    """Return the graded case without any FFR curve that would contradict the value in the report's table."""
    graded = GradedCase.from_flow(flow)
    curves = dict(graded.ffr)
    for vessel, recomputed in vessel_flows(flow).items():
        stored_ffr = stored.vessels[vessel].ffr if vessel in stored.vessels else None
        if stored_ffr and recomputed.ffr and abs(recomputed.ffr.value - stored_ffr.value) > MAX_FFR_DIFFERENCE:
            del curves[vessel]
    return replace(graded, ffr=curves)
