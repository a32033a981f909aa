"""Triangle meshes, their edge connectivity, and the labelled surfaces that are exported for flow simulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints
from PartVesselGen.Logic.vessels.origin import Origin

TRIANGLES_AT_ONCE = 8192
"""Volumes are summed over chunks of this many triangles, which fit in the processor's cache."""
WALL = 1
"""The face id of a `FlowSurface`'s wall."""
INLET = 2
"""The face id of a `FlowSurface`'s first inlet. Further inlets, and then the outlets, are numbered from 3."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh in RAS and millimetres."""

    points_mm: Floats
    triangles: Ints
    """Vertex indices, anticlockwise when seen from outside."""
    case_origin: Origin = Origin.EXTRACTED
    """The `Origin` (real, simulated and so on) to give a case that is extracted from this mesh."""

    @property
    def area_vectors(self) -> Floats:
        """Each triangle's normal, scaled to the triangle's area."""
        first, second, third = (self.points_mm[corner] for corner in self.triangles.T)
        return np.cross(second - first, third - first) / 2

    @property
    def volume_mm3(self) -> float:
        """The signed enclosed volume, which is negative if the normals point inwards."""
        coordinates = np.ascontiguousarray((self.points_mm - self.points_mm.mean(axis=0)).T)
        chunk_count = len(self.triangles) // TRIANGLES_AT_ONCE + 1
        triple_products = 0.0
        for chunk in np.array_split(self.triangles, chunk_count):
            # a . (b x c) is six times the volume of the tetrahedron between a triangle and the centre.
            (ax, bx, cx), (ay, by, cy), (az, bz, cz) = coordinates.take(chunk.T, axis=1)
            triple_products += (ax * (by * cz - bz * cy) + ay * (bz * cx - bx * cz) + az * (bx * cy - by * cx)).sum()
        return float(triple_products / 6)

    def part(self, kept: Bools) -> "Mesh":
        """Return the submesh of the vertices marked in `kept` and the triangles that use only those."""
        if kept.all():
            return Mesh(self.points_mm, self.triangles)
        is_whole = kept[self.triangles[:, 0]] & kept[self.triangles[:, 1]] & kept[self.triangles[:, 2]]
        new_indices = np.cumsum(kept) - 1
        triangles = new_indices.take(self.triangles.compress(is_whole, axis=0))
        return Mesh(self.points_mm.compress(kept, axis=0), triangles)


def merged(meshes: Sequence[Mesh]) -> Mesh:
    """Concatenate meshes into one. Coincident vertices stay separate."""
    offsets = np.cumsum([0, *(len(mesh.points_mm) for mesh in meshes[:-1])])
    triangles = np.concatenate([mesh.triangles for mesh in meshes], dtype=np.int64)
    stops = np.cumsum([len(mesh.triangles) for mesh in meshes])
    for own, offset in zip(np.split(triangles, stops[:-1]), offsets, strict=True):
        own += offset
    return Mesh(np.concatenate([mesh.points_mm for mesh in meshes]), triangles)


def boundary_half_edges(mesh: Mesh) -> Ints:
    """Return the half-edges that have no twin. Half-edge 3t + c starts at corner c of triangle t."""
    edges = mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    keys = np.sort(edges, axis=1) @ [len(mesh.points_mm), 1]  # One integer per edge, the same for both twins.
    _, first, uses = np.unique(keys, return_index=True, return_counts=True)
    return first[uses == 1]


def sum_by_label(labels: Ints, vectors: Floats) -> Floats:
    """Sum the vectors that share a label. Row i of the result is the sum for label i."""
    return np.column_stack([np.bincount(labels, axis) for axis in vectors.T])


@dataclass(frozen=True)
class CapCondition:
    """The boundary condition of a cap, with the flow and the pressure that the reduced-order model has there."""

    kind: Literal["pressure", "flow", "resistance", "closed"]
    """Which of its values a solver is to be given."""
    flow_ml_s: float
    pressure_mmhg: float
    distal_mmhg: float | None = None
    """The pressure beyond a resistance."""

    @property
    def resistance(self) -> float | None:
        """In mmHg s/mL."""
        return None if self.distal_mmhg is None else (self.pressure_mmhg - self.distal_mmhg) / self.flow_ml_s


@dataclass(frozen=True, eq=False)
class Cap:
    """A flat face that closes an inlet or an outlet of a `FlowSurface`. Its normal points out of the lumen."""

    name: str
    kind: str
    """`inlet` or `outlet`."""
    vessel: str
    centre_mm: Floats
    normal: Floats
    area_mm2: float
    flow_share: float
    end_mm: Floats
    """The end of the centerline before it was trimmed or extended."""
    condition: CapCondition | None = None


@dataclass(frozen=True, eq=False)
class FlowSurface:
    """A closed mesh for CFD, with a face id for each triangle and the caps in order of face id, inlets first."""

    mesh: Mesh
    faces: Ints
    caps: tuple[Cap, ...]
    warnings: tuple[str, ...] = ()


def next_half_edge(half_edges: Ints) -> Ints:
    """Return the next half-edge in the same triangle."""
    is_last_corner = half_edges % 3 == 2
    return half_edges + np.where(is_last_corner, np.int8(-2), np.int8(1))


def edge_table(triangles: Ints) -> tuple[Ints, Ints, Ints]:
    """For each edge of a closed mesh, return its two half-edges, its two vertices and its two opposite vertices."""
    starts = triangles.ravel()
    ends = triangles[:, [1, 2, 0]].ravel()
    opposites = triangles[:, [2, 0, 1]].ravel()
    # Twins have the same key, so sorting puts them side by side.
    keys = (np.minimum(starts, ends) << 32) + np.maximum(starts, ends)
    half_edges = np.argsort(keys).reshape(-1, 2)
    return half_edges, starts[half_edges], opposites[half_edges]
