"""A closed surface whose triangles belong to numbered faces, as flow solvers want it."""

from dataclasses import dataclass

from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.mesh import Mesh

WALL, INLET = 1, 2
"""Outlets follow."""


@dataclass(frozen=True, eq=False)
class Cap:
    name: str
    vessel: str
    centre_mm: Floats
    normal: Floats
    """Out of the lumen."""
    area_mm2: float
    flow_share: float


@dataclass(frozen=True, eq=False)
class FlowSurface:
    mesh: Mesh
    faces: Ints
    caps: tuple[Cap, ...]
    """In the order of their faces, from the inlet's."""
    warnings: tuple[str, ...] = ()
