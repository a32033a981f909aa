"""The three operations of remeshing that change which vertices are joined: edge split, collapse and flip.

An edge runs from a to b. Its two triangles are (a, b, c) and (b, a, d). A rim is where a cap meets the wall. Two of its
vertices are never joined except along it, as a wall's triangle between them would lie in the cap's plane.
"""

from typing import NamedTuple

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels import Bools, Floats, Ints
from PartVesselGen.Logic.vessels.half_edges import following, preceding, turned
from PartVesselGen.Logic.vessels.triples import Triple, dot, length, minus, normal, plus, row, set_row, times, unit

SPLIT_RATIO = 1.4
"""An edge is split if it is longer than this multiple of its target length."""
COLLAPSE_RATIO = 0.72
"""An edge is collapsed if it is shorter than this multiple of its target length."""
MIN_COLLAPSE_COSINE = 0.3
"""A collapse may tip a triangle only this far."""
MIN_FLIP_COSINE = 0.8
"""Both triangles of a flipped edge must face much the same way as the old pair."""
REMOVED = -1


class EditableMesh(NamedTuple):
    points: Floats
    targets: Floats
    """The edge length that is wanted at each vertex."""
    is_on_rim: Bools
    corners: Ints
    """The vertex at which each half-edge starts."""
    twins: Ints
    faces: Ints
    """The face id of each triangle."""


def split_long_edges(mesh: EditableMesh) -> tuple[EditableMesh, int]:
    """Split long edges at their midpoints. Return the new mesh, and how many."""
    edges = _edges_to_split(mesh)
    if not len(edges):
        return mesh, 0
    added_rows = 1, 1, 1, 6, 6, 2
    grown = EditableMesh(*(_with_room(array, rows * len(edges)) for array, rows in zip(mesh, added_rows, strict=True)))
    _split(grown, edges)
    return grown, len(edges)


def collapse_short_edges(mesh: EditableMesh) -> tuple[EditableMesh, int]:
    """Collapse short edges into single vertices. Return the new mesh, and how many."""
    count = _collapse(mesh)
    if not count:
        return mesh, 0
    vertex_count, triangle_count = len(mesh.points) - count, len(mesh.faces) - 2 * count
    _close_up(mesh)
    sizes = vertex_count, vertex_count, vertex_count, 3 * triangle_count, 3 * triangle_count, triangle_count
    return EditableMesh(*(array[:size] for array, size in zip(mesh, sizes, strict=True))), count


def flip_edges(mesh: EditableMesh) -> tuple[EditableMesh, int]:
    """Flip the edges for which that improves the valences or the angles. Return the mesh, and how many."""
    return mesh, _flip(mesh, np.bincount(mesh.corners))


def _with_room(array: Floats, rows: int) -> Floats:
    return np.concatenate([array, np.empty((rows, *array.shape[1:]), array.dtype)])


@subroutine
def is_rim_edge(faces: Ints, twins: Ints, edge: int) -> bool:
    return faces[edge // 3] != faces[twins[edge] // 3]


@subroutine
def _length_ratio(points: Floats, targets: Floats, a: int, b: int) -> float:
    return 2 * length(minus(row(points, a), row(points, b))) / (targets[a] + targets[b])


@subroutine
def _pair(twins: Ints, one: int, other: int) -> None:
    twins[one] = other
    twins[other] = one


@subroutine
def _are_joined(corners: Ints, twins: Ints, spoke: int, vertex: int) -> bool:
    """Return whether an edge joins the start of the half-edge `spoke` to the vertex."""
    first = spoke
    while corners[following(spoke)] != vertex:
        spoke = turned(twins, spoke)
        if spoke == first:
            return False
    return True


@kernel
def _edges_to_split(mesh: EditableMesh) -> Ints:
    """Return the edges that are too long or cut across a rim, but in each triangle only the first or a longer one."""
    points, targets, is_on_rim, corners, twins, faces = mesh
    urgencies = np.zeros(len(corners))
    for edge in range(len(corners)):
        a, b = corners[edge], corners[following(edge)]
        urgencies[edge] = _length_ratio(points, targets, a, b)
        if is_on_rim[a] and is_on_rim[b] and not is_rim_edge(faces, twins, edge):
            urgencies[edge] += SPLIT_RATIO
    is_taken = np.zeros(len(faces), np.bool_)
    chosen = np.empty(len(faces), np.int64)
    count = 0
    for edge in range(len(corners)):
        twin = twins[edge]
        is_longest = urgencies[edge] >= max(urgencies[following(edge)], urgencies[preceding(edge)])
        if urgencies[edge] > SPLIT_RATIO and is_longest and not (is_taken[edge // 3] or is_taken[twin // 3]):
            is_taken[edge // 3] = is_taken[twin // 3] = True
            chosen[count] = edge
            count += 1
    return chosen[:count]


@kernel
def _split(mesh: EditableMesh, edges: Ints) -> None:
    """Split edges that share no triangle. The mesh's arrays end with room for the new vertices and triangles."""
    points, targets, is_on_rim, corners, twins, faces = mesh
    middle = len(points) - len(edges)
    added = len(corners) - 6 * len(edges)
    for edge in edges:
        twin = twins[edge]
        a, b = corners[edge], corners[twin]
        set_row(points, middle, times(plus(row(points, a), row(points, b)), 0.5))
        targets[middle] = (targets[a] + targets[b]) / 2
        is_on_rim[middle] = is_rim_edge(faces, twins, edge)
        for own, other in (edge, twin), (twin, edge):
            # (a, b, c) becomes (a, middle, c), and (middle, b, c) is added.
            outer = following(own)
            corners[added], corners[added + 1], corners[added + 2] = middle, corners[outer], corners[preceding(own)]
            corners[outer] = middle
            faces[added // 3] = faces[own // 3]
            _pair(twins, added + 1, twins[outer])
            _pair(twins, added + 2, outer)
            _pair(twins, added, other)
            added += 3
        middle += 1


@kernel
def _collapse(mesh: EditableMesh) -> int:
    """Merge b into a for each short edge, and mark the two triangles between them as `REMOVED`."""
    points, targets, is_on_rim, corners, twins, faces = mesh
    has_moved = np.zeros(len(points), np.bool_)  # Once in a pass, or one vertex would swallow all around it.
    count = 0
    for edge in range(len(corners)):
        a, b = corners[edge], corners[following(edge)]
        if a == REMOVED or has_moved[a] or has_moved[b] or _length_ratio(points, targets, a, b) >= COLLAPSE_RATIO:
            continue
        # An edge collapses to its midpoint or, if just one end is on a rim, to that end.
        if is_on_rim[b] and not is_rim_edge(faces, twins, edge):
            continue
        place = row(points, a)
        if is_on_rim[a] == is_on_rim[b]:
            place = times(plus(place, row(points, b)), 0.5)
        twin = twins[edge]
        if not (_may_move(mesh, edge, place) and _may_move(mesh, twin, place)):
            continue

        set_row(points, a, place)
        has_moved[a] = True
        spoke = turned(twins, twin)
        while spoke != twin:
            corners[spoke] = a
            spoke = turned(twins, spoke)
        for lost in edge, twin:
            _pair(twins, twins[following(lost)], twins[preceding(lost)])
            corners[lost] = corners[following(lost)] = corners[preceding(lost)] = REMOVED
        count += 1
    return count


@subroutine
def _may_move(mesh: EditableMesh, edge: int, place: Triple) -> bool:
    """Return whether the start of an edge can merge with its end at this place, and leave its triangles sound."""
    points, targets, is_on_rim, corners, twins, _ = mesh
    twin = twins[edge]
    a, b = corners[edge], corners[twin]
    last = following(twin)
    spoke = turned(twins, edge)
    if spoke == last:
        return False
    while spoke != last:
        near, far = corners[following(spoke)], corners[preceding(spoke)]
        if turned(twins, spoke) != last:
            # The link condition: a third neighbour of both ends would pinch the surface.
            cuts_across_rim = is_on_rim[far] and is_on_rim[b] and not is_on_rim[a]
            if cuts_across_rim or _are_joined(corners, twins, twin, far):
                return False
        before = normal(row(points, a), row(points, near), row(points, far))
        after = normal(place, row(points, near), row(points, far))
        longest = max(length(minus(place, row(points, near))), length(minus(place, row(points, far))))
        is_stretched = longest > 1.1 * SPLIT_RATIO * (targets[a] + targets[near] + targets[far]) / 3
        if is_stretched or dot(before, after) <= MIN_COLLAPSE_COSINE * length(before) * length(after):
            return False
        spoke = turned(twins, spoke)
    return True


@kernel
def _close_up(mesh: EditableMesh) -> None:
    """Move the remaining vertices and triangles to the starts of their arrays, in their order."""
    points, targets, is_on_rim, corners, twins, faces = mesh
    new_vertices = np.full(len(points), REMOVED)
    new_edges = np.empty(len(corners), np.int64)
    count = 0
    for edge in range(len(corners)):
        new_edges[edge] = count
        if corners[edge] != REMOVED:
            new_vertices[corners[edge]] = 0
            count += 1
    count = 0
    for vertex in range(len(points)):
        if new_vertices[vertex] != REMOVED:
            new_vertices[vertex] = count
            set_row(points, count, row(points, vertex))
            targets[count] = targets[vertex]
            is_on_rim[count] = is_on_rim[vertex]
            count += 1
    for edge in range(len(corners)):
        if corners[edge] != REMOVED:
            faces[new_edges[edge] // 3] = faces[edge // 3]
            twins[new_edges[edge]] = new_edges[twins[edge]]
            corners[new_edges[edge]] = new_vertices[corners[edge]]


@kernel
def _flip(mesh: EditableMesh, valences: Ints) -> int:
    points, _, is_on_rim, corners, twins, faces = mesh
    count = 0
    for edge in range(len(corners)):
        twin = twins[edge]
        if twin < edge or is_rim_edge(faces, twins, edge):
            continue
        a, b, c, d = corners[edge], corners[twin], corners[preceding(edge)], corners[preceding(twin)]
        if min(valences[a], valences[b]) <= 3 or (is_on_rim[c] and is_on_rim[d]):
            continue
        at_a, at_b, at_c, at_d = row(points, a), row(points, b), row(points, c), row(points, d)
        # A rim vertex has about three triangles on each side, so its ideal valence is also 6.
        valence_gain = valences[a] + valences[b] - valences[c] - valences[d] - 2
        # This is positive if the two angles opposite the edge add up to over 180 degrees (the Delaunay criterion).
        obtuseness = -_cosine_at(at_c, at_a, at_b) - _cosine_at(at_d, at_a, at_b)
        if valence_gain + 6 * (obtuseness if obtuseness > 0 else min(obtuseness + 0.4, 0.0)) <= 0.5:
            continue
        facing = unit(plus(normal(at_a, at_b, at_c), normal(at_b, at_a, at_d)))
        cosine = min(dot(unit(normal(at_c, at_a, at_d)), facing), dot(unit(normal(at_d, at_b, at_c)), facing))
        if cosine <= MIN_FLIP_COSINE or _are_joined(corners, twins, preceding(edge), d):
            continue

        # (a, b, c) becomes (a, d, c), and (b, a, d) becomes (b, c, d).
        beyond_bc, beyond_ad = twins[following(edge)], twins[following(twin)]
        corners[following(edge)], corners[following(twin)] = d, c
        _pair(twins, edge, beyond_ad)
        _pair(twins, twin, beyond_bc)
        _pair(twins, following(edge), following(twin))
        for vertex, change in (a, -1), (b, -1), (c, 1), (d, 1):
            valences[vertex] += change
        count += 1
    return count


@subroutine
def _cosine_at(corner: Triple, one: Triple, other: Triple) -> float:
    to_one, to_other = minus(one, corner), minus(other, corner)
    return dot(to_one, to_other) / np.sqrt(dot(to_one, to_one) * dot(to_other, to_other) + 1e-300)
