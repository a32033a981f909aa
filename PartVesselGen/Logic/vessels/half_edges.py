"""The connectivity of a triangle mesh. Half-edge 3t + c starts at corner c of triangle t, and its twin runs back."""

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels.arrays import Ints
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.union_find import number_sets, unite

NO_TWIN = -1
SEVERAL_TWINS = -2


def corners_of(mesh: Mesh) -> Ints:
    """Return the vertex at which each half-edge starts."""
    return np.ascontiguousarray(mesh.triangles, np.int64).ravel()


def vertex_components(mesh: Mesh) -> Ints:
    """Return the connected component of each vertex. They are numbered in the order of their first vertices."""
    return _components(corners_of(mesh), len(mesh.points_mm))


@subroutine
def following(half_edge: int) -> int:
    return half_edge - 2 if half_edge % 3 == 2 else half_edge + 1


@subroutine
def preceding(half_edge: int) -> int:
    return half_edge + 2 if half_edge % 3 == 0 else half_edge - 1


@subroutine
def turned(twins: Ints, half_edge: int) -> int:
    """Return the next of the half-edges that start at the same vertex."""
    return twins[preceding(half_edge)]


@kernel
def find_twins(corners: Ints, vertex_count: int) -> Ints:
    """Return the twin of each half-edge, `NO_TWIN` or `SEVERAL_TWINS`."""
    firsts = np.zeros(vertex_count + 2, np.int32)
    for vertex in corners:
        firsts[vertex + 2] += 1
    for vertex in range(vertex_count):
        firsts[vertex + 2] += firsts[vertex + 1]
    # A counting sort by start vertex. It moves `firsts` on by one vertex, to where each one's half-edges begin.
    by_start = np.empty(len(corners), np.int32)
    ends = np.empty(len(corners), np.int32)
    for half_edge in range(len(corners)):
        place = firsts[corners[half_edge] + 1]
        firsts[corners[half_edge] + 1] += 1
        by_start[place] = half_edge
        ends[place] = corners[following(half_edge)]

    twins = np.empty(len(corners), np.int64)
    for half_edge in range(len(corners)):
        end = corners[following(half_edge)]
        twin = NO_TWIN
        for place in range(firsts[end], firsts[end + 1]):
            if ends[place] == corners[half_edge]:
                twin = by_start[place] if twin == NO_TWIN else SEVERAL_TWINS
        twins[half_edge] = twin
    return twins


@kernel
def count_fans(twins: Ints) -> int:
    """Count the fans of triangles around the vertices of a closed mesh. A manifold has one for each vertex."""
    is_seen = np.zeros(len(twins), np.bool_)
    count = 0
    for half_edge in range(len(twins)):
        if not is_seen[half_edge]:
            count += 1
        while not is_seen[half_edge]:
            is_seen[half_edge] = True
            half_edge = turned(twins, half_edge)
    return count


@kernel
def _components(corners: Ints, vertex_count: int) -> Ints:
    parents = np.arange(vertex_count)
    for first in range(0, len(corners), 3):
        for other in first + 1, first + 2:
            unite(parents, corners[first], corners[other])
    return number_sets(parents)
