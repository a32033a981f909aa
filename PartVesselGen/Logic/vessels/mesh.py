"""A triangle surface."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Mesh:
    points_mm: Floats
    triangles: Ints
    """Anticlockwise when seen from outside."""

    @property
    def area_vectors(self) -> Floats:
        """Each triangle's normal, as long as its area."""
        first, second, third = (self.points_mm[corner] for corner in self.triangles.T)
        return np.cross(second - first, third - first) / 2

    @property
    def volume_mm3(self) -> float:
        """Negative if the surface faces inwards."""
        corners = self.points_mm[self.triangles[:, 0]] - self.points_mm.mean(axis=0)
        return float((corners * self.area_vectors).sum() / 3)

    def part(self, kept: Bools) -> "Mesh":
        """These points, and the triangles among them."""
        return Mesh(self.points_mm[kept], (np.cumsum(kept) - 1)[self.triangles[kept[self.triangles].all(axis=1)]])


def merged(meshes: Sequence[Mesh]) -> Mesh:
    firsts = np.cumsum([0, *(len(mesh.points_mm) for mesh in meshes[:-1])])
    return Mesh(
        np.concatenate([mesh.points_mm for mesh in meshes]),
        np.concatenate([mesh.triangles + first for mesh, first in zip(meshes, firsts, strict=True)]),
    )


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
