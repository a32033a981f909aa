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
BATCH_SIZE = 100_000


class SurfaceError(InputError):
    def __init__(self, fault: str, near_mm: Floats | None = None) -> None:
        place = "" if near_mm is None else f" near R,A,S = {','.join(f'{x:.1f}' for x in near_mm)}"
        super().__init__(f"its surface {fault}{place}. Prune or correct the vessels there.")


def check_surface(mesh: Mesh) -> int:
    """Return the genus of a valid mesh. Raise `SurfaceError` if any check fails."""
    genus, twins = check_topology(mesh)
    if (crossed := intersecting_vertices(mesh, twins)).any():
        raise SurfaceError("intersects itself", mesh.points_mm[crossed][0])
    return genus


def check_topology(mesh: Mesh) -> tuple[int, Ints]:
    """Run all checks except self-intersection. Return the genus and the twin of each half-edge."""
    count, starts = len(mesh.points_mm), mesh.triangles.ravel().astype(np.int32)
    ends, numbers = np.roll(starts.reshape(-1, 3), -1, axis=1).ravel(), np.arange(len(starts) + 1, dtype=np.int32)
    # In a closed manifold this matrix of half-edges has the pattern of its transpose, which holds their twins.
    forward = csr_array((numbers[1:], (starts, ends)), shape=(count, count))
    if forward.nnz < len(starts):
        repeated = np.flatnonzero(np.diff(forward.indptr) < np.bincount(starts, minlength=count))
        raise SurfaceError("is not manifold", mesh.points_mm[repeated[0]])
    backward = forward.T.tocsr()
    if not (np.array_equal(forward.indptr, backward.indptr) and np.array_equal(forward.indices, backward.indices)):
        raise SurfaceError("is not closed", mesh.points_mm[((forward > 0) != (backward > 0)).nonzero()[0][0]])
    twins = np.empty(len(starts), np.int32)
    twins[forward.data - 1] = backward.data - 1
    around_vertices = csr_array((np.ones(len(twins)), next_half_edge(twins), numbers), shape=(len(twins),) * 2)
    if _component_count(around_vertices) != count:
        raise SurfaceError("is not manifold, as sheets of it meet in a point")
    if (bodies := _component_count(forward)) > 1:
        raise SurfaceError(f"is in {bodies} bodies")
    if not mesh.volume_mm3 > 0:
        raise SurfaceError("faces inwards")
    return (2 - count + len(mesh.triangles) // 2) // 2, twins


def _component_count(graph: csr_array) -> int:
    """Every edge here lies on a cycle, so the strong components are the components, and are found sooner."""
    return int(csgraph.connected_components(graph, connection="strong", return_labels=False))


def intersecting_vertices(mesh: Mesh, twins: Ints) -> Bools:
    """Mark the vertices that belong to self-intersections, folded edges or zero-area triangles."""
    points, triangles, crossed = mesh.points_mm, mesh.triangles, np.zeros(len(mesh.points_mm), bool)
    normals, half_edges = curves.unit(mesh.area_vectors * 1e6), np.flatnonzero(np.arange(len(twins)) < twins)
    edges = triangles.ravel()[np.column_stack([half_edges, twins[half_edges]])]
    crossed[edges[(normals[half_edges // 3] * normals[twins[half_edges] // 3]).sum(axis=1) < FOLD_COSINE]] = True
    crossed[triangles[curves.norm(normals) < 0.5]] = True
    centroids = points[triangles].mean(axis=1)
    reaches = curves.norm(points[triangles] - centroids[:, None]).max(axis=1)
    spans = points[edges[:, 1]] - points[edges[:, 0]]
    for edge, triangle in _sphere_pairs(points[edges[:, 0]] + spans / 2, curves.norm(spans) / 2, centroids, reaches):
        apart = (edges[edge, :, None] != triangles[triangle, None]).all(axis=(1, 2))
        edge, triangle = edge[apart], triangle[apart]
        heights = np.einsum("nei,ni->ne", points[edges[edge]] - centroids[triangle, None], normals[triangle])
        through = heights[:, 0] * heights[:, 1] < -((1e-7 * reaches[triangle]) ** 2)
        edge, triangle = edge[through], triangle[through]
        corners = points[triangles[triangle]] - points[edges[edge, 0], None]
        windings = np.einsum("nci,ni->nc", np.cross(corners, np.roll(corners, 1, axis=1)), spans[edge])
        inside = (windings >= 0).all(axis=1) | (windings <= 0).all(axis=1)
        crossed[edges[edge[inside]]] = crossed[triangles[triangle[inside]]] = True
    return crossed


def _sphere_pairs(centres: Floats, radii: Floats, others: Floats, reaches: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Yield index pairs of overlapping spheres from two sets. They are binned by size, as sizes vary widely."""

    def by_size(points: Floats, sizes: Floats) -> Iterator[tuple[Ints, KDTree]]:
        classes = np.floor(2 * np.log2(np.maximum(sizes, np.percentile(sizes, 2)) + curves.TINY))
        for members in (np.flatnonzero(classes == each) for each in np.unique(classes)):
            for part in np.array_split(members, len(members) // BATCH_SIZE + 1):
                yield part, KDTree(points[part], balanced_tree=False)

    searches = list(by_size(others, reaches))
    for ours, search in by_size(centres, radii):
        for theirs, other in searches:
            limit = radii[ours].max() + reaches[theirs].max()
            found = search.sparse_distance_matrix(other, limit, output_type="ndarray")
            first, second = ours[found["i"]], theirs[found["j"]]
            near = found["v"] <= radii[first] + reaches[second]
            yield first[near], second[near]
