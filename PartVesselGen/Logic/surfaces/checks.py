"""Checks that a mesh is watertight, manifold, connected, oriented outwards and free of self-intersections."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, Mesh, curves
from PartVesselGen.Logic.vessels.mesh import next_half_edge

FOLD_COSINE = -0.98
"""Adjacent triangles count as folded onto each other if the cosine between their normals is below this."""
BATCH_SPHERES = 100_000
"""The most bounding spheres in one search tree."""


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
    starts = mesh.triangles.ravel().astype(np.int32)
    ends = np.roll(starts.reshape(-1, 3), -1, axis=1).ravel()
    half_edge_count = len(starts)
    numbers = np.arange(half_edge_count + 1, dtype=np.int32)

    # Entry (start, end) is the number of that half-edge, counted from 1. In a closed manifold this matrix has the
    # pattern of its transpose, which holds their twins.
    forward = csr_array((numbers[1:], (starts, ends)), shape=(vertex_count, vertex_count))
    if forward.nnz < half_edge_count:
        has_repeated_edge = np.diff(forward.indptr) < np.bincount(starts, minlength=vertex_count)
        raise SurfaceError("is not manifold", mesh.points_mm[has_repeated_edge][0])
    backward = forward.T.tocsr()
    if not (np.array_equal(forward.indptr, backward.indptr) and np.array_equal(forward.indices, backward.indices)):
        boundary_vertices, _ = ((forward > 0) != (backward > 0)).nonzero()
        raise SurfaceError("is not closed", mesh.points_mm[boundary_vertices[0]])
    twins = np.empty(half_edge_count, np.int32)
    twins[forward.data - 1] = backward.data - 1

    # Going from a half-edge to the one after its twin circles a vertex. A manifold has one such cycle per vertex.
    around_vertices = csr_array(
        (np.ones(half_edge_count), next_half_edge(twins), numbers), shape=(half_edge_count, half_edge_count)
    )
    if _component_count(around_vertices) != vertex_count:
        raise SurfaceError("is not manifold, as sheets of it meet in a point")
    bodies = _component_count(forward)
    if bodies > 1:
        raise SurfaceError(f"is in {bodies} bodies")
    if not mesh.volume_mm3 > 0:
        raise SurfaceError("faces inwards")
    # V - E + F, where a closed triangle mesh has E = 3F / 2.
    euler_characteristic = vertex_count - len(mesh.triangles) // 2
    return (2 - euler_characteristic) // 2, twins


def _component_count(graph: csr_array) -> int:
    """Count the connected components of a directed graph in which every edge lies on a cycle.

    In such a graph they are the strong components, which are quicker to find.
    """
    return int(csgraph.connected_components(graph, connection="strong", return_labels=False))


def intersecting_vertices(mesh: Mesh, twins: Ints) -> Bools:
    """Mark the vertices that belong to self-intersections, folded edges or zero-area triangles."""
    points = mesh.points_mm
    triangles = mesh.triangles
    # The factor 1e6 keeps the area vectors of tiny triangles above the length that `unit` takes for zero.
    normals = curves.unit(mesh.area_vectors * 1e6)
    # One half-edge of each pair of twins. Half-edge h belongs to triangle h // 3.
    half_edges = np.flatnonzero(np.arange(len(twins)) < twins)
    edges = triangles.ravel()[np.column_stack([half_edges, twins[half_edges]])]

    marked = np.zeros(len(points), bool)
    cosines = (normals[half_edges // 3] * normals[twins[half_edges] // 3]).sum(axis=1)
    marked[edges[cosines < FOLD_COSINE]] = True
    has_no_area = curves.norm(normals) < 0.5
    marked[triangles[has_no_area]] = True

    # An edge can pierce a triangle only if their bounding spheres overlap.
    centroids = points[triangles].mean(axis=1)
    triangle_radii = curves.norm(points[triangles] - centroids[:, None]).max(axis=1)
    edge_vectors = points[edges[:, 1]] - points[edges[:, 0]]
    midpoints = points[edges[:, 0]] + edge_vectors / 2
    for edge, triangle in _overlapping_spheres(midpoints, curves.norm(edge_vectors) / 2, centroids, triangle_radii):
        shares_no_vertex = (edges[edge, :, None] != triangles[triangle, None]).all(axis=(1, 2))
        edge = edge[shares_no_vertex]
        triangle = triangle[shares_no_vertex]

        # An edge crosses a triangle's plane if its two ends lie on opposite sides, by more than rounding error.
        heights = np.einsum("nei,ni->ne", points[edges[edge]] - centroids[triangle, None], normals[triangle])
        crosses_plane = heights[:, 0] * heights[:, 1] < -((1e-7 * triangle_radii[triangle]) ** 2)
        edge = edge[crosses_plane]
        triangle = triangle[crosses_plane]

        # The edge passes through the triangle if all three sides wind around it in the same direction.
        corners = points[triangles[triangle]] - points[edges[edge, 0], None]
        windings = np.einsum("nci,ni->nc", np.cross(corners, np.roll(corners, 1, axis=1)), edge_vectors[edge])
        pierces = (windings >= 0).all(axis=1) | (windings <= 0).all(axis=1)
        marked[edges[edge[pierces]]] = True
        marked[triangles[triangle[pierces]]] = True
    return marked


def _overlapping_spheres(
    centres: Floats, radii: Floats, other_centres: Floats, other_radii: Floats
) -> Iterator[tuple[Ints, Ints]]:
    """Yield index pairs of overlapping spheres from two sets. They are binned by size, as sizes vary widely."""
    other_bins = list(_size_bins(other_centres, other_radii))
    for members, search in _size_bins(centres, radii):
        for other_members, other_search in other_bins:
            max_distance = radii[members].max() + other_radii[other_members].max()
            pairs = search.sparse_distance_matrix(other_search, max_distance, output_type="ndarray")
            first = members[pairs["i"]]
            second = other_members[pairs["j"]]
            overlaps = pairs["v"] <= radii[first] + other_radii[second]
            yield first[overlaps], second[overlaps]


def _size_bins(centres: Floats, radii: Floats) -> Iterator[tuple[Ints, KDTree]]:
    """Yield the indices of each batch of spheres of similar radius, and a search tree of their centres."""
    # Each bin spans a factor of sqrt(2) in radius. The smallest 2% of the spheres share a bin.
    bins = np.floor(2 * np.log2(np.maximum(radii, np.percentile(radii, 2)) + curves.TINY))
    for size_bin in np.unique(bins):
        members = np.flatnonzero(bins == size_bin)
        for batch in np.array_split(members, len(members) // BATCH_SPHERES + 1):
            yield batch, KDTree(centres[batch], balanced_tree=False)
