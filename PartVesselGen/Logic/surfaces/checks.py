"""Checks that a mesh is watertight, manifold, connected, oriented outwards and free of self-intersections."""

import numpy as np

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, Mesh
from PartVesselGen.Logic.vessels.box_tree import MAX_DEPTH, BoxTree, box_tree
from PartVesselGen.Logic.vessels.half_edges import (
    NO_TWIN,
    SEVERAL_TWINS,
    corners_of,
    count_fans,
    find_twins,
    following,
    vertex_components,
)
from PartVesselGen.Logic.vessels.triples import Triple, cross, dot, length, minus, normal, row, unit

FOLD_COSINE = -0.98
"""Adjacent triangles count as folded onto each other if the cosine between their normals is below this."""
MIN_AREA_MM2 = 1e-15


class SurfaceError(InputError):
    """A mesh is not valid. The message names the fault and, if it is known, its place."""

    def __init__(self, fault: str, near_mm: Floats | None = None) -> None:
        place = ""
        if near_mm is not None:
            place = " near R,A,S = " + ",".join(f"{coordinate:.1f}" for coordinate in near_mm)
        super().__init__(f"its surface {fault}{place}. Prune or correct the vessels there.")


def check_surface(mesh: Mesh) -> int:
    """Return the genus of a valid mesh. Raise `SurfaceError` if any check fails."""
    genus, twins = check_topology(mesh)
    intersecting = intersecting_vertices(mesh, twins)
    if intersecting.any():
        raise SurfaceError("intersects itself", mesh.points_mm[intersecting][0])
    return genus


def check_topology(mesh: Mesh) -> tuple[int, Ints]:
    """Run all checks except self-intersection. Return the genus and the twin of each half-edge."""
    vertex_count = len(mesh.points_mm)
    corners = corners_of(mesh)
    twins = find_twins(corners, vertex_count)
    if twins.min() < 0:
        fault, flag = ("is not manifold", SEVERAL_TWINS) if SEVERAL_TWINS in twins else ("is not closed", NO_TWIN)
        raise SurfaceError(fault, mesh.points_mm[corners[twins == flag].min()])
    if count_fans(twins) != vertex_count:
        raise SurfaceError("is not manifold, as sheets of it meet in a point")
    bodies = vertex_components(mesh).max() + 1
    if bodies > 1:
        raise SurfaceError(f"is in {bodies} bodies")
    if not mesh.volume_mm3 > 0:
        raise SurfaceError("faces inwards")
    # V - E + F, where a closed triangle mesh has E = 3F / 2.
    euler_characteristic = vertex_count - len(mesh.triangles) // 2
    return (2 - euler_characteristic) // 2, twins


def intersecting_vertices(mesh: Mesh, twins: Ints) -> Bools:
    """Mark the vertices that belong to self-intersections, folded edges or zero-area triangles."""
    points = np.ascontiguousarray(mesh.points_mm, float)
    by_corner = points[mesh.triangles.T]
    return _intersecting(points, corners_of(mesh), twins, box_tree(by_corner.min(axis=0), by_corner.max(axis=0)))


@kernel
def _intersecting(points: Floats, corners: Ints, twins: Ints, triangles: BoxTree) -> Bools:
    marked = np.zeros(len(points), np.bool_)
    for half_edge in range(len(corners)):
        own = _normal_at(points, corners, half_edge)
        is_folded = dot(unit(own), unit(_normal_at(points, corners, twins[half_edge]))) < FOLD_COSINE
        if is_folded or length(own) < MIN_AREA_MM2:
            marked[corners[half_edge]] = True
            marked[corners[following(half_edge)]] = True

    # Descend through the pairs of nodes whose boxes overlap, starting with the root and itself.
    lows, highs, items = triangles
    stack = np.ones((3 * MAX_DEPTH, 2), np.int64)
    size = 1
    while size:
        size -= 1
        one, other = stack[size, 0], stack[size, 1]
        if one >= len(items):
            first, second = 3 * items[one - len(items)], 3 * items[other - len(items)]
            _mark_piercing(points, corners, first, second, marked)
            _mark_piercing(points, corners, second, first, marked)
            continue
        for child in range(2 * one, 2 * one + 2):
            for other_child in range(max(2 * other, child), 2 * other + 2):
                if _overlap(lows, highs, child, other_child):
                    stack[size, 0], stack[size, 1] = child, other_child
                    size += 1
    return marked


@subroutine
def _normal_at(points: Floats, corners: Ints, half_edge: int) -> Triple:
    first = half_edge - half_edge % 3
    return normal(row(points, corners[first]), row(points, corners[first + 1]), row(points, corners[first + 2]))


@subroutine
def _overlap(lows: Floats, highs: Floats, one: int, other: int) -> bool:
    overlaps = True
    for axis in range(3):
        overlaps &= (lows[one, axis] <= highs[other, axis]) & (lows[other, axis] <= highs[one, axis])
    return overlaps


@subroutine
def _mark_piercing(points: Floats, corners: Ints, first_edge: int, first_corner: int, marked: Bools) -> None:
    """Mark each edge of one triangle that passes through another triangle, and that triangle's corners."""
    a, b, c = corners[first_corner], corners[first_corner + 1], corners[first_corner + 2]
    for half_edge in range(first_edge, first_edge + 3):
        start, stop = corners[half_edge], corners[following(half_edge)]
        if start in (a, b, c) or stop in (a, b, c):
            continue
        origin = row(points, start)
        edge = minus(row(points, stop), origin)
        to_a, to_b, to_c = minus(row(points, a), origin), minus(row(points, b), origin), minus(row(points, c), origin)
        # It crosses the triangle's plane if its two ends lie on opposite sides, by more than rounding error.
        up = unit(normal(to_a, to_b, to_c))
        if dot(to_a, up) * dot(minus(to_a, edge), up) >= -1e-14 * dot(edge, edge):
            continue
        # It passes through the triangle if all three sides wind around it in the same direction.
        windings = dot(cross(to_a, to_b), edge), dot(cross(to_b, to_c), edge), dot(cross(to_c, to_a), edge)
        if min(windings) >= 0 or max(windings) <= 0:
            for vertex in start, stop, a, b, c:
                marked[vertex] = True
