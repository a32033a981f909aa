"""What each outlet of a heart draws at hyperaemia. Blood leaves by the outlets alone, as it does in a 3D solver.

At rest, a healthy artery of diameter d in metres carries 1.43 d^2.55 m³/s (van der Giessen et al. 2011, J Biomech). The
diameter is the reference, so a stenosis does not lower the demand. Hyperaemia multiplies each bed's resistance by 0.24
(Wilson et al. 1990). Neither constant has been checked against its paper's full text. A graft feeds no muscle of its
own, so the demand is that of the native arteries.
"""

from itertools import chain

import numpy as np
from scipy.sparse import csc_array, eye_array
from scipy.sparse.linalg import splu

from PartVesselGen.Logic.editing.diffuse_disease import before_narrowing_mm
from PartVesselGen.Logic.findings.anatomy import Perfusion
from PartVesselGen.Logic.flow.network import FlowNetwork
from PartVesselGen.Logic.vessels import Case, Floats, Ints

MAX_HEALTHY_LOSS = 0.17
"""The share of the pressure that a healthy artery may lose on the way to its tip. A healthy LAD loses 0.10 to 0.13."""
MIN_SIDE_FLOW_ML_S = 0.4
"""An assumed side branch takes at least the flow of a vessel of about 1.5 mm."""
MIN_SITE_RATIO = 0.9
"""It leaves its artery where that has at least this much of its healthy diameter."""
LIMITING_STEPS = 8
LIMITING_DAMPING = 0.7


def hyperaemic_outflows(
    case: Case, network: FlowNetwork, perfusion: Perfusion, assumes_branches: bool = True
) -> Floats:
    """Return the flow that leaves each node into its vascular bed at hyperaemia, in mL/s.

    A tree takes in the demand of its root. Each fork splits the flow by the demands of its branches, and not by those
    of the tips, which fade in a segmentation. So the outlets also stand for the side branches that are not segmented,
    as far as they can carry that flow. With `assumes_branches`, the rest leaves by assumed side branches.
    """
    # A connection or a graft has no healthy diameter, and feeds no muscle of its own.
    elements = np.flatnonzero(network.healthy_mm)
    demands_ml_s = _demands_ml_s(case, network, perfusion)
    node_count = len(network.points_mm)
    starts, stops = network.ends.T
    is_outlet = np.isin(np.arange(node_count), network.outlets)

    drained_ml_s = np.zeros(node_count)  # The demand of those of a node's elements that lead to an outlet.
    for element in elements[::-1]:
        if is_outlet[stops[element]] or drained_ml_s[stops[element]]:
            drained_ml_s[starts[element]] += demands_ml_s[element]
    flows_ml_s = np.bincount(starts, demands_ml_s, node_count)  # Only the roots keep this.
    for element in elements:
        start = starts[element]
        share = demands_ml_s[element] / drained_ml_s[start] if drained_ml_s[start] else 0.0
        flows_ml_s[stops[element]] = share * flows_ml_s[start]

    outflows_ml_s = np.zeros(node_count)
    outlets = np.intersect1d(network.outlets, stops[elements])
    own_ml_s = np.bincount(stops, demands_ml_s, node_count)[outlets]
    outflows_ml_s[outlets] = _limited(case, network, outlets, flows_ml_s[outlets], own_ml_s, perfusion)
    if assumes_branches:
        outflows_ml_s += _assumed_branches_ml_s(network, demands_ml_s, outflows_ml_s)
    for stump, rest in network.stumps:  # The muscle that the rest of an artery feeds must not count twice.
        root = network.ends[network.branches[rest][0].elements.start, 0]
        outflows_ml_s[stump] = max(outflows_ml_s[stump] - flows_ml_s[root], 0)
    return outflows_ml_s


def _assumed_branches_ml_s(network: FlowNetwork, demands_ml_s: Floats, outflows_ml_s: Floats) -> Floats:
    """Return a side branch's flow at each node where the outlets beyond take much less than the artery's demand."""
    is_site = np.zeros(len(outflows_ml_s), bool)
    for branch in chain(*network.branches.values()):
        lumen = branch.lumen
        ratios = np.where(lumen.may_hide_lesion, 0, lumen.diameters_mm / lumen.healthy_mm)
        inner_nodes = network.ends[branch.elements][1:, 0]
        is_site[inner_nodes] = np.interp(branch.nodes_mm[1:-1], lumen.distances_mm, ratios) >= MIN_SITE_RATIO
    sides_ml_s = np.zeros(len(outflows_ml_s))
    through_ml_s = outflows_ml_s.copy()
    for element in np.flatnonzero(network.healthy_mm)[::-1]:
        start, stop = network.ends[element]
        missing_ml_s = demands_ml_s[element] - through_ml_s[stop]
        if is_site[stop] and missing_ml_s >= MIN_SIDE_FLOW_ML_S:
            sides_ml_s[stop] = missing_ml_s
        through_ml_s[start] += through_ml_s[stop] + sides_ml_s[stop]
    return sides_ml_s


def _limited(
    case: Case, network: FlowNetwork, outlets: Ints, flows_ml_s: Floats, own_ml_s: Floats, perfusion: Perfusion
) -> Floats:
    """Lower each outlet's flow, but not below its own demand, until the healthy vessels can deliver it.

    Otherwise the flow of many unseen side branches could crowd through one thin tip, and make it read as ischaemic.
    """
    resistances = network.resistances_with(lambda lumen: before_narrowing_mm(case, lumen.healthy_mm))
    elements = np.flatnonzero(network.healthy_mm)
    starts, stops = network.ends[elements].T
    # Solving with this matrix sums over what lies downstream of each node, and with its transpose over the way there.
    count = len(network.points_mm)
    tree = splu(
        csc_array(eye_array(count) - csc_array((np.ones(len(elements)), (starts, stops)), shape=(count, count)))
    )
    for _ in range(LIMITING_STEPS):
        through_ml_s = tree.solve(np.bincount(outlets, flows_ml_s, count))
        steps_mmhg = np.bincount(stops, resistances[elements] * through_ml_s[stops], count)
        losses = tree.solve(steps_mmhg, "T")[outlets] / perfusion.arterial_mmhg
        flows_ml_s = np.maximum(flows_ml_s / np.maximum(losses / MAX_HEALTHY_LOSS, 1) ** LIMITING_DAMPING, own_ml_s)
    return flows_ml_s


def _demands_ml_s(case: Case, network: FlowNetwork, perfusion: Perfusion) -> Floats:
    """Return the flow that suits each element's healthy diameter.

    It is at least that of the elements which it feeds, so a narrow left main does not limit them.
    """
    diameters_m = before_narrowing_mm(case, network.healthy_mm) / 1000
    # 1e6 turns m³/s into mL/s.
    resting_ml_s = 1e6 * perfusion.resting_flow_coefficient * diameters_m**perfusion.resting_flow_exponent
    demands_ml_s = resting_ml_s / perfusion.hyperaemic_resistance
    carried_on_ml_s = np.zeros(len(network.points_mm))
    for element in np.flatnonzero(network.healthy_mm)[::-1]:
        start, stop = network.ends[element]
        demands_ml_s[element] = max(demands_ml_s[element], carried_on_ml_s[stop])
        carried_on_ml_s[start] += demands_ml_s[element]
    return demands_ml_s
