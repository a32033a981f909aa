"""The vascular beds of a brain at rest, which draw the published flow of each territory through healthy arteries.

The published shares of the modelled territories add up to 86%, as the rest goes to arteries that the model lacks. So
each draws 16% more than its published share. A case without one of those arteries draws less in all.
"""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.brain.arteries import INLETS, PUBLISHED_FLOW_SHARES, TERRITORY_SHARES, without_side
from PartVesselGen.Logic.flow.flow_split import flow_shares
from PartVesselGen.Logic.flow.network import MIN_RESISTANCE, FlowNetwork
from PartVesselGen.Logic.flow.solver import Boundary, solve
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Floats

BRAIN_FLOW_ML_S = 12.0
"""The total cerebral blood flow of adults is 717 mL/min (Zarrinkoob et al. 2015)."""
ARTERIAL_MMHG = 90.0
VENOUS_MMHG = 10.0
"""Both are assumed: a usual mean arterial pressure, and a usual intracranial one."""
LEAST_BED_MMHG = 20.0
"""A bed keeps at least this much of the pressure. An artery that would need more is too thin for its usual flow."""


def brain_beds(case: Case, network: FlowNetwork) -> Floats:
    """Return the conductance of the bed at each node, in mL/s per mmHg. A lesion does not change it."""
    trees = [tree for tree in network.branches if tree not in case.connections]
    inlets = list(network.inlets.values())
    if not len(network.outlets):
        raise InputError("it has no outlet. Check its `labels`.")
    _, shares = flow_shares(trees, network.points_mm[inlets], network.points_mm[network.outlets])
    outflows_ml_s = np.zeros(len(network.points_mm))
    outflows_ml_s[network.outlets] = shares * BRAIN_FLOW_ML_S * _share_of_territories(network)

    pressures_mmhg = np.full(len(outflows_ml_s), np.nan)
    pressures_mmhg[inlets] = ARTERIAL_MMHG
    demand = Boundary(pressures_mmhg, -outflows_ml_s, np.zeros(len(outflows_ml_s)), VENOUS_MMHG)
    at_beds_mmhg = solve(healthy_network(network), demand).pressures_mmhg
    return outflows_ml_s / np.maximum(at_beds_mmhg - VENOUS_MMHG, LEAST_BED_MMHG)


def healthy_network(network: FlowNetwork) -> FlowNetwork:
    """Return the network with every vessel open, and at its healthy diameter."""
    resistances = network.resistances_with(lambda lumen: np.maximum(lumen.diameters_mm, lumen.healthy_mm))
    return replace(network, resistances=resistances.clip(MIN_RESISTANCE), expansions=np.zeros(len(resistances)))


def _share_of_territories(network: FlowNetwork) -> float:
    """Return the share of a brain's flow that the case's arteries carry. Without their names, its inlets decide."""
    names = {branch.name for tree in network.branches for branch in tree.branches}
    present = sum(share for artery, share in TERRITORY_SHARES.items() if artery in names)
    if present:
        return present / sum(TERRITORY_SHARES.values())
    inlet_shares = {kind: PUBLISHED_FLOW_SHARES[without_side(vessel)] for vessel, kind in INLETS.items()}
    return sum(inlet_shares[kind] for kind in {tree.kind for tree in network.inlets}) / sum(inlet_shares.values())
