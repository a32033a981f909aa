"""What an exported surface must be: closed, manifold, one outward-facing body, and clear of itself."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.surfaces.half_edges import following
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints
from PartVesselGen.Logic.vessels.mesh import Mesh

FOLDED = -0.98
"""The cosine between the normals of two neighbours that lie back on each other."""
EDGES_AT_A_TIME = 100_000


class SurfaceFault(InputError):
    def __init__(self, fault: str, near_mm: Floats | None = None) -> None:
        place = "" if near_mm is None else f" near R,A,S = {','.join(f'{x:.1f}' for x in near_mm)}"
        super().__init__(f"its surface {fault}{place}. Prune or correct the vessels there.")


def check_surface(mesh: Mesh) -> int:
    """Refuse a faulty surface, and give the genus of a sound one."""
    genus, twins = check_topology(mesh)
    if (crossed := crossed_points(mesh, twins)).any():
        raise SurfaceFault("intersects itself", mesh.points_mm[crossed][0])
    return genus


def check_topology(mesh: Mesh) -> tuple[int, Ints]:
    """All but self-intersection, which a contour cannot have. Gives the genus, and each half-edge's twin."""
    count, starts = len(mesh.points_mm), mesh.triangles.ravel()
    ends = mesh.triangles[:, [1, 2, 0]].ravel()
    keys = 2 * (np.minimum(starts, ends).astype(np.int64) * count + np.maximum(starts, ends)) + (starts < ends)
    keys = keys[order := np.argsort(keys)]
    if len(again := np.flatnonzero(keys[1:] == keys[:-1])):
        raise SurfaceFault("is not manifold", mesh.points_mm[starts[order[again[0]]]])
    if len(lone := np.flatnonzero(keys[::2] + 1 != np.append(keys, -1)[1::2][: len(keys[::2])])):
        raise SurfaceFault("is not closed", mesh.points_mm[starts[order[2 * lone[0]]]])
    twins = np.empty(len(order), np.int32)
    twins[order[::2]], twins[order[1::2]] = order[1::2], order[::2]
    if _groups(np.arange(len(twins)), following(twins), len(twins)) != count:
        raise SurfaceFault("is not manifold, as sheets of it meet in a point")
    if (bodies := _groups(starts[order[::2]], ends[order[::2]], count)) > 1:
        raise SurfaceFault(f"is in {bodies} bodies")
    if not mesh.volume_mm3 > 0:
        raise SurfaceFault("faces inwards")
    return (2 - count + len(mesh.triangles) // 2) // 2, twins


def _groups(first: Ints, second: Ints, count: int) -> int:
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return int(csgraph.connected_components(links, directed=False, return_labels=False))


def crossed_points(mesh: Mesh, twins: Ints) -> Bools:
    """The points of edges that pass through a triangle or fold one back, and of triangles with no area."""
    points, triangles, crossed = mesh.points_mm, mesh.triangles, np.zeros(len(mesh.points_mm), bool)
    normals, halves = curves.unit(mesh.area_vectors * 1e6), np.flatnonzero(np.arange(len(twins)) < twins)
    edges = triangles.ravel()[np.column_stack([halves, twins[halves]])]
    crossed[edges[(normals[halves // 3] * normals[twins[halves] // 3]).sum(axis=1) < FOLDED]] = True
    crossed[triangles[curves.norm(normals) < 0.5]] = True
    middles = points[triangles].mean(axis=1)
    reaches = curves.norm(points[triangles] - middles[:, None]).max(axis=1)
    spans = points[edges[:, 1]] - points[edges[:, 0]]
    for edge, triangle in _overlaps(points[edges[:, 0]] + spans / 2, curves.norm(spans) / 2, middles, reaches):
        apart = (edges[edge, :, None] != triangles[triangle, None]).all(axis=(1, 2))
        edge, triangle = edge[apart], triangle[apart]
        heights = np.einsum("nei,ni->ne", points[edges[edge]] - middles[triangle, None], normals[triangle])
        through = heights[:, 0] * heights[:, 1] < -((1e-7 * reaches[triangle]) ** 2)
        edge, triangle = edge[through], triangle[through]
        corners = points[triangles[triangle]] - points[edges[edge, 0], None]
        turns = np.einsum("nci,ni->nc", np.cross(corners, np.roll(corners, 1, axis=1)), spans[edge])
        inside = (turns >= 0).all(axis=1) | (turns <= 0).all(axis=1)
        crossed[edges[edge[inside]]] = crossed[triangles[triangle[inside]]] = True
    return crossed


def _overlaps(centres: Floats, radii: Floats, others: Floats, reaches: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Pairs of spheres, searched size by size, since sizes follow the vessels' and differ manyfold."""

    def by_size(places: Floats, sizes: Floats) -> Iterator[tuple[Ints, KDTree]]:
        classes = np.floor(2 * np.log2(np.maximum(sizes, np.percentile(sizes, 2)) + curves.TINY))
        for members in (np.flatnonzero(classes == each) for each in np.unique(classes)):
            for part in np.array_split(members, len(members) // EDGES_AT_A_TIME + 1):
                yield part, KDTree(places[part], balanced_tree=False)

    searches = list(by_size(others, reaches))
    for ours, search in by_size(centres, radii):
        for theirs, other in searches:
            found = search.sparse_distance_matrix(
                other, radii[ours].max() + reaches[theirs].max(), output_type="ndarray"
            )
            first, second = ours[found["i"]], theirs[found["j"]]
            near = found["v"] <= radii[first] + reaches[second]
            yield first[near], second[near]
