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


@dataclass(frozen=True, eq=False)
class Patch:
    name: str
    is_wall: bool
    triangles: Bools
    diameter_mm: float
    """That of the narrowest lumen which its cells must resolve."""
    velocity: str = "type noSlip;"
    pressure: str = "type zeroGradient;"


def surface_patches(flow: Haemodynamics, pieces: list[Tree], surface: FlowSurface) -> list[Patch]:
    """The caps, and then the wall around each node. A bed that no cap leads to draws its flow through that wall."""
    network, (points, diameters, nodes) = flow.network, _lumen_samples(flow, pieces)
    centres, patches = surface.mesh.points_mm[surface.mesh.triangles].mean(axis=1), []
    nearest, unused = KDTree(points).query(centres)[1], set(nodes.tolist())
    for face, cap in enumerate(surface.caps, INLET):
        ends = [
            node for node in (network.inlets.values() if cap.kind == "inlet" else network.outlets) if node in unused
        ]
        own, conditions = surface.faces == face, tuple[str, ...]()
        if ends:
            unused.remove(node := min(ends, key=lambda node: np.linalg.norm(network.points_mm[node] - cap.centre_mm)))
            conditions = _conditions(flow, node)
        patches.append(Patch(cap.name, not conditions, own, float(diameters[nearest[own]].min()), *conditions))
    for node in np.unique(nodes[nearest[surface.faces == WALL]]).tolist():
        own = (surface.faces == WALL) & (nodes[nearest] == node)
        conditions = _conditions(flow, node) if node in unused and flow.boundary.conductances[node] else ()
        patches.append(Patch(f"wall_{node}", True, own, float(diameters[nearest[own]].min()), *conditions))
    return patches


def _lumen_samples(flow: Haemodynamics, pieces: list[Tree]) -> tuple[Floats, Floats, Ints]:
    """Points along the centerlines, with the diameter that the cells there must resolve, and the nearest node."""
    parts = []
    for branch in (branch for tree in pieces for branch in flow.network.branches[tree]):
        lumen, ends = branch.lumen, flow.network.ends[branch.elements]
        ranks = np.searchsorted((branch.cuts_mm[1:] + branch.cuts_mm[:-1]) / 2, lumen.distances_mm)
        widening = JET_WIDENING * lumen.distances_mm
        diameters = np.minimum.accumulate(lumen.diameters_mm - widening) + widening
        parts.append((lumen.points_mm, diameters, np.append(ends[0, 0], ends[:, 1])[ranks]))
    points, diameters, nodes = map(np.concatenate, zip(*parts, strict=True))
    return points, diameters, nodes


def _conditions(flow: Haemodynamics, node: int) -> tuple[str, ...]:
    """A node's boundary condition, as the entries for the velocity and, if it needs one, for the pressure."""
    boundary, zero = flow.boundary, "value uniform (0 0 0);"
    if np.isfinite(pressure := boundary.pressures_mmhg[node] * KINEMATIC_PER_MMHG):
        # An inflow at a fixed pressure is stable only if its profile is fixed too.
        kind = "pressureInletUniformVelocity" if node in flow.network.inlets.values() else "pressureInletOutletVelocity"
        return f"type {kind}; {zero}", f"type fixedValue; value uniform {pressure:.9g};"
    if inflow := boundary.inflows_ml_s[node]:
        return (f"type flowRateInletVelocity; volumetricFlowRate {inflow * 1e-6:.9g}; {zero}",)
    if not (conductance := 1e-6 * boundary.conductances[node] / KINEMATIC_PER_MMHG):
        return ()
    venous, inlet = boundary.venous_mmhg * KINEMATIC_PER_MMHG, np.nanmax(boundary.pressures_mmhg) * KINEMATIC_PER_MMHG
    # The first iterations' pressures are far off, so they are kept between those of the veins and the inlet.
    driving = f"min(max(sum(p*area())/sum(area()) - ({venous:.9g}), 0), {1.05 * (inlet - venous):.9g})"
    target = f"face()/area()*{driving}*{conductance:.9g}/sum(area())"
    return (f'type exprFixedValue; valueExpr "{1 - RELAXATION:g}*U + {RELAXATION:g}*{target}"; {zero}',)
