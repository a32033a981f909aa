"""Divides a flow surface into OpenFOAM's patches, each with its boundary condition and the cell size that it needs."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.losses import DENSITY_KG_M3, PA_PER_MMHG
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, Tree
from PartVesselGen.Logic.vessels.mesh import INLET, WALL, FlowSurface

KINEMATIC_PER_MMHG = PA_PER_MMHG / DENSITY_KG_M3
"""simpleFoam's pressure is divided by the density."""
JET_WIDENING = 0.125
"""A jet runs on past its throat. The cells are sized as if it widened by this much for each mm."""
RELAXATION = 0.04
"""The share of the way that a bed's flow moves, in each iteration, towards that which its pressure drives."""
MAX_DRIVING_FACTOR = 1.05
"""The first iterations' pressures are far off, so a bed is driven by at most this times the inlet's pressure."""
_AT_REST = "value uniform (0 0 0);"


@dataclass(frozen=True)
class PatchCondition:
    """A patch's entries in OpenFOAM's files for the velocity and the pressure."""

    velocity: str
    pressure: str = "type zeroGradient;"


NO_SLIP = PatchCondition("type noSlip;")


@dataclass(frozen=True, eq=False)
class Patch:
    name: str
    is_wall: bool
    triangles: Bools
    diameter_mm: float
    """The diameter of the narrowest lumen that the cells must resolve."""
    condition: PatchCondition


@dataclass(frozen=True, eq=False)
class _LumenSamples:
    """Points along the centerlines, with the diameter that the cells there must resolve, and the nearest node."""

    points_mm: Floats
    diameters_mm: Floats
    nodes: Ints


def surface_patches(flow: Haemodynamics, pieces: list[Tree], surface: FlowSurface) -> list[Patch]:
    """Return a patch for each cap, and then one for the wall around each network node.

    A node that has a vascular bed but no cap draws the bed's flow through its wall patch.
    """
    network = flow.network
    samples = _lumen_samples(flow, pieces)
    triangle_centres = surface.mesh.points_mm[surface.mesh.triangles].mean(axis=1)
    nearest_samples = KDTree(samples.points_mm).query(triangle_centres)[1]
    triangle_diameters = samples.diameters_mm[nearest_samples]
    triangle_nodes = samples.nodes[nearest_samples]
    uncapped_nodes = set(samples.nodes.tolist())
    patches = []
    for face, cap in enumerate(surface.caps, INLET):
        end_nodes = network.inlets.values() if cap.kind == "inlet" else network.outlets
        candidates = [node for node in end_nodes if node in uncapped_nodes]
        condition = NO_SLIP
        if candidates:
            node = candidates[int(np.linalg.norm(network.points_mm[candidates] - cap.centre_mm, axis=1).argmin())]
            uncapped_nodes.remove(node)
            condition = _node_condition(flow, node)
        triangles = surface.faces == face
        diameter_mm = float(triangle_diameters[triangles].min())
        patches.append(Patch(cap.name, condition is NO_SLIP, triangles, diameter_mm, condition))
    is_wall = surface.faces == WALL
    for node in np.unique(triangle_nodes[is_wall]).tolist():
        is_drained = node in uncapped_nodes and flow.boundary.conductances[node] > 0
        condition = _node_condition(flow, node) if is_drained else NO_SLIP
        triangles = is_wall & (triangle_nodes == node)
        patches.append(Patch(f"wall_{node}", True, triangles, float(triangle_diameters[triangles].min()), condition))
    return patches


def _lumen_samples(flow: Haemodynamics, pieces: list[Tree]) -> _LumenSamples:
    points = []
    diameters = []
    nodes = []
    for tree in pieces:
        for branch in flow.network.branches[tree]:
            lumen = branch.lumen
            points.append(lumen.points_mm)
            widening = JET_WIDENING * lumen.distances_mm
            # The lumen's diameter, or that of the jet from a throat upstream if the jet is narrower.
            diameters.append(np.minimum.accumulate(lumen.diameters_mm - widening) + widening)
            ends = flow.network.ends[branch.elements]
            branch_nodes = np.append(ends[0, 0], ends[:, 1])
            middles_mm = (branch.nodes_mm[1:] + branch.nodes_mm[:-1]) / 2
            nodes.append(branch_nodes[np.searchsorted(middles_mm, lumen.distances_mm)])
    return _LumenSamples(np.concatenate(points), np.concatenate(diameters), np.concatenate(nodes))


def _node_condition(flow: Haemodynamics, node: int) -> PatchCondition:
    """Return the OpenFOAM condition for a node's fixed pressure, inflow or vascular bed. With none, it is a wall."""
    boundary = flow.boundary
    pressure = boundary.pressures_mmhg[node] * KINEMATIC_PER_MMHG
    if np.isfinite(pressure):
        # An inflow at a fixed pressure is stable only if its profile is fixed too.
        kind = "pressureInletUniformVelocity" if node in flow.network.inlets.values() else "pressureInletOutletVelocity"
        return PatchCondition(f"type {kind}; {_AT_REST}", f"type fixedValue; value uniform {pressure:.9g};")
    if boundary.inflows_ml_s[node]:
        inflow_m3_s = boundary.inflows_ml_s[node] * 1e-6
        return PatchCondition(f"type flowRateInletVelocity; volumetricFlowRate {inflow_m3_s:.9g}; {_AT_REST}")
    if not boundary.conductances[node]:
        return NO_SLIP
    # A bed is a resistance: its outflow is its conductance times the patch's mean pressure above the venous one.
    # The expression moves the velocity towards that outflow, spread evenly over the patch.
    conductance = 1e-6 * boundary.conductances[node] / KINEMATIC_PER_MMHG
    venous = boundary.venous_mmhg * KINEMATIC_PER_MMHG
    greatest_driving = MAX_DRIVING_FACTOR * (np.nanmax(boundary.pressures_mmhg) * KINEMATIC_PER_MMHG - venous)
    driving = f"min(max(sum(p*area())/sum(area()) - ({venous:.9g}), 0), {greatest_driving:.9g})"
    target = f"face()/area()*{driving}*{conductance:.9g}/sum(area())"
    expression = f"{1 - RELAXATION:g}*U + {RELAXATION:g}*{target}"
    return PatchCondition(
        f'type uniformFixedValue; uniformValue {{type expression; expression "{expression}";}} {_AT_REST}'
    )
