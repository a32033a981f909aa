"""Reads the FFR, pressures and flows of vessels, lesions, pullbacks and branches off a solved flow."""

import math
from collections.abc import Iterable

import numpy as np

from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reasons import Cause
from PartVesselGen.Logic.findings.records import LesionFinding, VesselId
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.records import (
    BranchFlow,
    Estimate,
    FlowFigures,
    LesionFlow,
    PullbackPoint,
    VesselFlow,
    spans_ischaemia,
)
from PartVesselGen.Logic.measures.tree_paths import MAIN_PATH
from PartVesselGen.Logic.vessels import Floats

BEYOND_LESION_MM = 20.0
"""A lesion's FFR is read this far beyond its end, in an adult."""
PULLBACK_STEP_MM = 2.0


def flow_figures(flow: Haemodynamics, lesions: Iterable[LesionFinding]) -> FlowFigures:
    """Return the flow results of every vessel, and those at the `lesions`, even if stents have since removed them."""
    reached = [lesion for lesion in lesions if lesion.assessable and lesion.vessel in flow.vessels]
    return FlowFigures(vessel_flows(flow), {lesion: _lesion_flow(flow, lesion) for lesion in reached})


def vessel_flows(flow: Haemodynamics) -> dict[VesselId, VesselFlow]:
    """Return the results of each vessel that blood reaches, then a reason for each main vessel that has none."""
    results = {vessel.id: _vessel_flow(flow, vessel) for vessel in flow.vessels.values()}
    for vessel in flow.findings.main_vessels:
        results.setdefault(vessel.id, VesselFlow(reason=(Cause.NOT_JOINED,)))
    for missing in flow.findings.missing_vessels:
        results[missing] = VesselFlow(reason=(flow.findings.anatomy.why_not_found(missing.name),))
    return results


def _vessel_flow(flow: Haemodynamics, vessel: GradedVessel) -> VesselFlow:
    """Return a vessel's FFR, distal pressure, pressure drop and inflow, or else why they cannot be estimated.

    The FFR and the pressure are those at the anatomy's reading point, and the drop is from the vessel's start to there.
    """
    reasons = flow.why_no_figure(vessel)
    if reasons:
        return VesselFlow(reason=tuple(reasons))
    reading_point = flow.reading_point(vessel)
    first_point = vessel.is_own.argmax()  # The profile starts at the tree's root, upstream of the vessel.
    pressures_mmhg = flow.pressures_along(vessel)  # Axes: flow factor, profile point.
    start_mmhg = pressures_mmhg[:, first_point]
    distal_mmhg = pressures_mmhg[:, reading_point]
    ffr = _estimate(flow.as_ffr(distal_mmhg))
    return VesselFlow(
        ffr=ffr,
        pressure_mmhg=_estimate(distal_mmhg),
        drop_mmhg=_estimate(start_mmhg - distal_mmhg),
        flow_ml_s=_estimate(flow.inflows(vessel.path.tree, _first_branches(vessel))),
        read_at_mm=float(vessel.distances_mm[reading_point]),
        reason=tuple(flow.notes_on_figure(vessel)),
        source=vessel.source_at(None),
        to_check=spans_ischaemia(ffr),
    )


def _first_branches(vessel: GradedVessel) -> list[int]:
    """Return the branches through which blood enters a vessel, beginning with the one on its path.

    The flow of a vessel includes that of its side branches, and so of those with its name that leave the root itself.
    """
    tree = vessel.path.tree
    # Exactly at the fork, `branch_at` would give the parent's branch, so look just past it.
    first = vessel.path.branch_at(vessel.path.start_mm + 1e-6)
    if tree.branches[first].parent >= 0:
        return [first]
    others = [index for index in tree.children[-1] if index != first]
    return [first, *(index for index in others if vessel.id.name in (tree.branches[index].name, MAIN_PATH))]


def _lesion_flow(flow: Haemodynamics, lesion: LesionFinding) -> LesionFlow:
    """Return the FFR beyond a lesion and the drop across it. Without a pressure past its throat, say why.

    If a graft drives the blood backwards through the lesion, "beyond" is towards the vessel's start.
    """
    vessel = flow.vessels[lesion.vessel]
    has_pressure = np.isfinite(flow.pressures_along(vessel)[0])
    throat = vessel.index_at(lesion.at_mm)
    unknown = np.flatnonzero(~has_pressure)
    first = unknown[unknown < throat].max(initial=-1) + 1
    last = unknown[unknown >= throat].min(initial=len(has_pressure)) - 1
    is_at_anastomosis = last == throat == len(has_pressure) - 1
    if last <= throat and not is_at_anastomosis:
        return LesionFlow(reason=(flow.why_pressure_is_unknown(vessel.path.tree),))
    beyond_mm = flow.findings.anatomy.size * BEYOND_LESION_MM
    places_mm = np.array([lesion.from_mm - beyond_mm, lesion.from_mm, lesion.to_mm, lesion.to_mm + beyond_mm])
    pressures = _pressures_at(flow, vessel, places_mm.clip(*vessel.distances_mm[[first, last]])).T
    runs_backwards = pressures[2, 0] > pressures[1, 0]
    _, before, after, beyond = pressures[::-1] if runs_backwards else pressures
    ffr = _estimate(flow.as_ffr(beyond))
    return LesionFlow(
        ffr=ffr,
        ffr_drop=_estimate(flow.as_ffr(before - after)),
        drop_mmhg=_estimate(before - after),
        source=lesion.source,
        to_check=spans_ischaemia(ffr),
    )


def pullback_distances(flow: Haemodynamics, vessel: GradedVessel) -> Floats:
    """Return evenly spaced distances in mm, from a vessel's start to the point at which its pressure is read."""
    step_mm = flow.findings.anatomy.size * PULLBACK_STEP_MM
    return np.arange(0, vessel.distances_mm[flow.reading_point(vessel)], step_mm)


def pullback(flow: Haemodynamics, vessel: VesselId, distances_mm: Floats) -> list[PullbackPoint]:
    """Return the pressure at each of these distances along a vessel."""
    pressures_mmhg = _pressures_at(flow, flow.vessels[vessel], distances_mm)
    points = []
    for ffrs, pressure_mmhg in zip(flow.as_ffr(pressures_mmhg).T, pressures_mmhg[0].tolist(), strict=True):
        points.append(PullbackPoint(_estimate(ffrs), pressure_mmhg if math.isfinite(pressure_mmhg) else None))
    return points


def branch_flows(flow: Haemodynamics) -> dict[str, list[BranchFlow]]:
    """Return the inflow and the end pressures of each branch, by the name of each piece that blood reaches."""
    results: dict[str, list[BranchFlow]] = {}
    for tree, branches in flow.branch_pressures.items():
        results[tree.name] = []
        for index, pressures in enumerate(branches):
            end = _estimate(pressures[:, -1])
            # The flow is known only if the whole branch is.
            inflow = None if end is None else _estimate(flow.inflows(tree, [index]))
            reason = (flow.why_pressure_is_unknown(tree),) if end is None else ()
            results[tree.name].append(BranchFlow(inflow, _estimate(pressures[:, 0]), end, reason))
    return results


def _pressures_at(flow: Haemodynamics, vessel: GradedVessel, distances_mm: Floats) -> Floats:
    """Return the pressures at these distances along a vessel, with a row for each of the `FLOW_FACTORS`."""
    return np.array([np.interp(distances_mm, vessel.distances_mm, row) for row in flow.pressures_along(vessel)])


def _estimate(values: Floats) -> Estimate | None:
    """Return the nominal value and the range of a quantity given at each of the `FLOW_FACTORS`, or None if NaN."""
    numbers = values.tolist()
    return Estimate(numbers[0], min(numbers), max(numbers)) if math.isfinite(numbers[0]) else None
