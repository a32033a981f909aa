"""The boundary conditions of a network: those of a heart at hyperaemia, or the user's. docs/flow.md has the sources."""

from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.flow.flow_split import MURRAY_EXPONENT, flow_shares, radius_beyond
from PartVesselGen.Logic.flow.network import FlowNetwork
from PartVesselGen.Logic.flow.solver import Boundary, solve
from PartVesselGen.Logic.runtime import InputError, option
from PartVesselGen.Logic.runtime.options import POSITIVE, Options, numbers
from PartVesselGen.Logic.vessels import Case, Floats

AORTIC_MMHG, VENOUS_MMHG, MIN_AORTIC_MMHG = 93.0, 5.0, 30.0
RESTING_FLOW_M3_S, FLOW_EXPONENT = 1.43, 2.55
"""A healthy coronary artery of diameter d, in m, carries 1.43 d^2.55 at rest (van der Giessen et al. 2011)."""
HYPERAEMIC_RESISTANCE = 0.24
"""Adenosine leaves this share of the resting resistance (Wilson et al. 1990)."""
MAX_FITS, FIT_TOLERANCE = 60, 1e-6
_PRESSURES = 0, 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class FlowOptions(Options):
    """What drives the flow. A heart needs none of them."""

    heading = "boundary conditions"

    inflow_ml_s: tuple[float, ...] = option(
        "The flow into the case in mL/s: in all, or into each tree in turn. For a heart, give that at hyperaemia.",
        (), flag="--inflow", metavar="ML_S[,ML_S...]", parse=numbers(), within=POSITIVE,
    )  # fmt: skip
    inlet_mmhg: float | None = option(
        f"The pressure at the inlets. For a heart it is {AORTIC_MMHG:g}.",
        None, flag="--inlet-pressure", metavar="MMHG", within=_PRESSURES,
    )  # fmt: skip
    outlet_mmhg: float | None = option(
        f"The pressure at the outlets, or beyond their beds. By default 0, and {VENOUS_MMHG:g} for a heart.",
        None, flag="--outlet-pressure", metavar="MMHG", within=_PRESSURES,
    )  # fmt: skip


def boundary_conditions(case: Case, network: FlowNetwork, options: FlowOptions) -> Boundary:
    is_heart, inlets, inflows = case.anatomy == "coronary", list(network.inlets.values()), np.array(options.inflow_ml_s)
    inlet = AORTIC_MMHG if is_heart and options.inlet_mmhg is None else options.inlet_mmhg
    outlet = VENOUS_MMHG * is_heart if options.outlet_mmhg is None else options.outlet_mmhg
    if inlet is None and not len(inflows):
        raise InputError("the flow is known only for a heart. Give `inflow_ml_s`, `inlet_mmhg` or `anatomy=coronary`.")
    if inlet is not None and inlet <= outlet:
        raise InputError(f"the inlet has {inlet:g} mmHg and the outlets {outlet:g}. Raise `inlet_mmhg`.")
    if is_heart and inlet is not None and inlet < MIN_AORTIC_MMHG:
        raise InputError(f"{inlet:g} is too low for a mean aortic pressure. Give `inlet_mmhg` in mmHg, not kPa.")
    if len(inflows) not in (0, 1, len(inlets)):
        raise InputError(f"it has {len(inlets)} inlets. Give `inflow_ml_s` one number, or one for each tree.")
    pressures, sources, beds = np.full(len(network.points_mm), np.nan), *np.zeros((2, len(network.points_mm)))
    pressures[inlets] = np.nan if inlet is None else inlet
    if is_heart:
        beds = hyperaemic_outflows(network) / (AORTIC_MMHG - VENOUS_MMHG)
    elif inlet is not None and len(inflows):
        trees, ends = [tree for tree in network.branches if tree not in case.connections], network.points_mm
        beds[network.outlets] = (
            flow_shares(trees, ends[inlets], ends[network.outlets])[1] * inflows.sum() / (inlet - outlet)
        )
    else:
        weights = np.array([radius_beyond(tree, 0) for tree in network.inlets]) ** MURRAY_EXPONENT
        pressures[network.outlets] = outlet
        sources[inlets] = inflows if len(inflows) > 1 else inflows.sum() * weights / weights.sum()
    boundary = Boundary(pressures, sources, beds, outlet)
    return _drawing(inflows, network, boundary, case) if beds.any() and len(inflows) else boundary


def hyperaemic_outflows(network: FlowNetwork) -> Floats:
    """The flow that leaves a heart's node: what its healthy calibre carries, less what the next elements do.

    So branches that are not segmented take their share, and a tip that fades starves nothing. An element carries at
    least what it feeds, so a narrow left main does not either.
    """
    flows = (1e6 * RESTING_FLOW_M3_S * (network.healthy_mm / 1000) ** FLOW_EXPONENT).tolist()
    onward, outflows = [0.0] * len(network.points_mm), np.zeros(len(network.points_mm))
    for flow, (start, stop) in reversed(list(zip(flows, network.ends.tolist(), strict=True))):
        if flow:
            outflows[stop] = max(flow - onward[stop], 0)
            onward[start] += max(flow, onward[stop])
    return outflows / HYPERAEMIC_RESISTANCE


def _drawing(inflows: Floats, network: FlowNetwork, boundary: Boundary, case: Case) -> Boundary:
    """Scale the beds, as a whole or tree by tree, until they draw these inflows."""
    owners = np.zeros(len(network.points_mm), int)
    if len(inflows) > 1 and case.connections:
        raise InputError(
            "its trees are linked, so at one inlet pressure their shares are not free. Give one `inflow_ml_s`."
        )
    for number, tree in enumerate(network.inlets if len(inflows) > 1 else ()):
        owners[network.ends[network.elements_of([tree])]] = number
    driving, solution = np.nanmax(boundary.pressures_mmhg) - boundary.venous_mmhg, None
    for _ in range(MAX_FITS):
        solution = solve(network, boundary, solution)
        drawn = np.bincount(owners, boundary.conductances * (solution.pressures_mmhg - boundary.venous_mmhg))
        if np.abs(drawn / inflows - 1).max() < FIT_TOLERANCE:
            return boundary
        # The vessels and the beds are in series, so the beds' resistance takes up the whole change.
        beds = np.bincount(owners, boundary.conductances)
        factors = 1 / np.maximum(1 + 0.7 * beds * driving * (1 / inflows - 1 / drawn), 0.5)
        boundary = replace(boundary, conductances=boundary.conductances * factors[owners])
    raise InputError(f"{driving:g} mmHg drives at most about {drawn.sum():.3g} mL/s through it. Lower `inflow_ml_s`.")
