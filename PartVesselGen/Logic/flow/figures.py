"""Reads the figures of vessels, lesions, pullbacks and branches off a solved flow."""

import math
from collections.abc import Iterable

import numpy as np

from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reasons import Cause
from PartVesselGen.Logic.findings.records import LesionFinding, VesselId
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.records import BranchFlow, Estimate, FlowFigures, LesionFlow, PullbackPoint, VesselFlow
from PartVesselGen.Logic.vessels import Floats

BEYOND_LESION_MM = 20.0
"""A lesion's FFR is read this far beyond its end."""
PULLBACK_STEP_MM = 2.0


def flow_figures(flow: Haemodynamics, lesions: Iterable[LesionFinding]) -> FlowFigures:
    """Return the figures of every vessel, and those at the `lesions`, which stents may have removed since."""
    reached = [lesion for lesion in lesions if lesion.assessable and lesion.vessel in flow.vessels]
    return FlowFigures(vessel_flows(flow), {lesion: _lesion_flow(flow, lesion) for lesion in reached})


def vessel_flows(flow: Haemodynamics) -> dict[VesselId, VesselFlow]:
    """Return the figures of each vessel that blood reaches, and then a reason for each main one that it does not."""
    figures = {vessel.id: _vessel_flow(flow, vessel) for vessel in flow.vessels.values()}
    for vessel in flow.findings.main_vessels:
        figures.setdefault(vessel.id, VesselFlow(reason=(Cause.NOT_JOINED,)))
    for missing in flow.findings.missing_vessels:
        figures[missing] = VesselFlow(reason=(Cause.NOT_FOUND,))
    return figures


def _vessel_flow(flow: Haemodynamics, vessel: GradedVessel) -> VesselFlow:
    reasons = flow.why_no_figure(vessel)
    if reasons:
        return VesselFlow(reason=tuple(reasons))
    reading_point = flow.findings.anatomy.reading_point(vessel)
    pressures = flow.pressures_along(vessel)
    start = pressures[:, vessel.is_own.argmax()]
    end = pressures[:, reading_point]
    first_branch = vessel.path.branch_at(vessel.path.start_mm + 1e-6)
    return VesselFlow(
        ffr=_estimate(flow.as_ffr(end)),
        pressure_mmhg=_estimate(end),
        drop_mmhg=_estimate(start - end),
        flow_ml_s=_estimate(flow.inflows(vessel.path.tree, first_branch)),
        read_at_mm=float(vessel.distances_mm[reading_point]),
    )


def _lesion_flow(flow: Haemodynamics, lesion: LesionFinding) -> LesionFlow:
    vessel = flow.vessels[lesion.vessel]
    has_pressure = np.isfinite(flow.pressures_along(vessel)[0])
    last_mm = float(vessel.distances_mm[np.flatnonzero(has_pressure).max(initial=0)])
    if last_mm <= lesion.at_mm:
        return LesionFlow()
    places_mm = np.array([lesion.from_mm, min(lesion.to_mm, last_mm), min(lesion.to_mm + BEYOND_LESION_MM, last_mm)])
    before, after, beyond = _pressures_at(flow, vessel, places_mm).T
    return LesionFlow(
        ffr=_estimate(flow.as_ffr(beyond)),
        ffr_drop=_estimate(flow.as_ffr(before - after)),
        drop_mmhg=_estimate(before - after),
    )


def pullback_distances(flow: Haemodynamics, vessel: GradedVessel) -> Floats:
    """Return even steps from a vessel's start to the place where it is read."""
    return np.arange(0, vessel.distances_mm[flow.findings.anatomy.reading_point(vessel)], PULLBACK_STEP_MM)


def pullback(flow: Haemodynamics, vessel: VesselId, distances_mm: Floats) -> list[PullbackPoint]:
    """Return the pressure at each of these distances along a vessel."""
    points = []
    for pressures in _pressures_at(flow, flow.vessels[vessel], distances_mm).T:
        pressure_mmhg = float(pressures[0]) if math.isfinite(pressures[0]) else None
        points.append(PullbackPoint(_estimate(flow.as_ffr(pressures)), pressure_mmhg))
    return points


def branch_flows(flow: Haemodynamics) -> dict[str, list[BranchFlow]]:
    """For each piece that blood reaches, by name, return the figures of each of its branches."""
    figures: dict[str, list[BranchFlow]] = {}
    for tree, branches in flow.branch_pressures.items():
        figures[tree.name] = []
        for index, pressures in enumerate(branches):
            end = _estimate(pressures[:, -1])
            # The flow is known only if the whole branch is.
            inflow = None if end is None else _estimate(flow.inflows(tree, index))
            figures[tree.name].append(BranchFlow(inflow, _estimate(pressures[:, 0]), end))
    return figures


def _pressures_at(flow: Haemodynamics, vessel: GradedVessel, distances_mm: Floats) -> Floats:
    return np.array([np.interp(distances_mm, vessel.distances_mm, row) for row in flow.pressures_along(vessel)])


def _estimate(values: Floats) -> Estimate | None:
    """Return the estimate from a figure's value at each of the `FLOW_FACTORS`, or None if those are NaN."""
    numbers = values.tolist()
    return Estimate(numbers[0], min(numbers), max(numbers)) if math.isfinite(numbers[0]) else None
