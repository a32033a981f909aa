"""Adaptive isotropic remeshing (Botsch and Kobbelt) of a closed surface with flat caps.

Each iteration splits long edges, collapses short ones, flips edges towards valence 6 and relaxes the vertices. For
speed, each operation is applied at once to an independent set of edges.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from PartVesselGen.Logic.vessels import Bools, Floats, Ints, Mesh, curves
from PartVesselGen.Logic.vessels.mesh import WALL, edge_table, next_half_edge, sum_by_label

Field = Callable[[Floats], tuple[Floats, Floats]]
"""Maps points to their signed distances from the wall and the target edge lengths there."""

SPLIT_RATIO, COLLAPSE_RATIO = 1.4, 0.72
GRADING = 0.3
"""The largest change in target edge length per unit of distance."""
FAR_STEPS, MIN_SLOPE = 0.5, 0.3
"""A vertex this many steps outside the wall moves only if the distance rises this fast along its normal."""
STOP_FRACTION = 0.01
"""An operation is repeated until the number of edges that it changes is below this fraction of the vertex count."""


class Remesher:
    def __init__(self, mesh: Mesh, faces: Ints, planes: Floats, field: Field) -> None:
        """`faces` has each triangle's face id. `planes[id]` is that cap's normal and offset, or zeros for the wall."""
        self.points, self.triangles, self.faces = mesh.points_mm.copy(), mesh.triangles.astype(np.int64), faces.copy()
        self.planes, self.field = planes, field
        self.sizes = field(self.points)[1]
        self.is_narrowing = False
        """Whether parts of the mesh start far outside the wall."""
        self._random = np.random.default_rng(0)

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.points, self.triangles)

    def improve(self) -> None:
        for step, limit in ((self._split, 6), (self._collapse, 12), (self._flip, 3)):
            for _ in range(limit):
                if step() < STOP_FRACTION * len(self.points):
                    break
        self.relax()
        self.project()

    def relax(self, region: Bools | None = None) -> None:
        """Apply tangential Laplacian smoothing. Given a `region`, move only its vertices, along the normal as well."""
        halves, ends, _ = edge_table(self.triangles)
        rims = self.faces[halves[:, 0] // 3] != self.faces[halves[:, 1] // 3]
        on_rim = np.zeros(len(self.points), bool)
        on_rim[ends[rims]] = True
        starts, stops = ends.ravel(), ends[:, ::-1].ravel()
        weights = (np.repeat(rims, 2) | ~on_rim[starts]) / self.sizes[stops]
        pulls = csr_array((weights, (starts, stops)), shape=(len(self.points),) * 2)
        for _ in range(2):
            moves, normals = pulls @ self.points / pulls.sum(axis=1)[:, None] - self.points, self._normals()
            if region is None:
                self.points += 0.8 * (moves - normals * (moves * normals).sum(axis=1, keepdims=True))
            else:
                self.points += 0.6 * moves * region[:, None]
            self._snap_to_caps()

    def project(self) -> None:
        """Move the vertices along their normals onto the wall, and update the target edge lengths."""
        distances, self.sizes = self.field(self.points)
        limit = 0.3 * self._mean_edge_lengths()
        normals = self._normals()
        is_folded = self._folded(normals, distances, limit) if self.is_narrowing else np.zeros(len(limit), bool)
        self.points -= normals * (np.clip(distances, -limit, limit) * ~is_folded)[:, None]
        if is_folded.any():
            self.relax(self.dilated(is_folded))
        self._snap_to_caps()
        _, ends, _ = edge_table(self.triangles)
        starts, stops = ends.ravel(), ends[:, ::-1].ravel()
        rises = GRADING * curves.norm(self.points[starts] - self.points[stops])
        for _ in range(4):
            np.minimum.at(self.sizes, starts, self.sizes[stops] + rises)

    def _folded(self, normals: Floats, distances: Floats, steps: Floats) -> Bools:
        """Mark the vertices outside the wall that face the wrong way. Projection would blow them up into a bubble."""
        far = np.flatnonzero((distances > FAR_STEPS * steps) & (self._vertex_faces() == WALL))
        rises = self.field(self.points[far] + 0.1 * steps[far, None] * normals[far])[0] - distances[far]
        return np.isin(np.arange(len(steps)), far[rises < MIN_SLOPE * 0.1 * steps[far]])

    def dilated(self, points: Bools) -> Bools:
        wider = points.copy()
        wider[self.triangles[points[self.triangles].any(axis=1)]] = True
        return wider

    def _mean_edge_lengths(self) -> Floats:
        corners = self.triangles.ravel()
        lengths = curves.norm(self.points[corners] - self.points[self.triangles[:, [1, 2, 0]].ravel()])
        return np.bincount(corners, lengths) / np.bincount(corners)

    def _vertex_faces(self) -> Ints:
        """Return the face id of the cap that each vertex lies on, or `WALL`."""
        caps, flat = np.full(len(self.points), WALL), self.faces != WALL
        caps[self.triangles[flat]] = self.faces[flat, None]
        return caps

    def _snap_to_caps(self) -> None:
        planes = self.planes[self._vertex_faces()]
        self.points -= planes[:, :3] * ((self.points * planes[:, :3]).sum(axis=1) - planes[:, 3])[:, None]

    def _normals(self) -> Floats:
        """Return the wall's vertex normals. On a cap's rim they lie in its plane, and inside a cap they are zero."""
        vectors = np.repeat(self.mesh.area_vectors * (self.faces == WALL)[:, None], 3, axis=0)
        sums = sum_by_label(self.triangles.ravel(), vectors)
        planes = self.planes[self._vertex_faces(), :3]
        return curves.unit((sums - planes * (sums * planes).sum(axis=1, keepdims=True)) / self.sizes[:, None] ** 2)

    def _length_ratios(self, ends: Ints) -> Floats:
        return 2 * curves.norm(self.points[ends[:, 0]] - self.points[ends[:, 1]]) / self.sizes[ends].sum(axis=1)

    def _split(self) -> int:
        halves, ends, _ = edge_table(self.triangles)
        ratios = self._length_ratios(ends)
        long = np.flatnonzero(ratios > SPLIT_RATIO)
        long = long[np.argsort(-ratios[long])]
        chosen = long[_independent(halves[long] // 3, len(self.triangles))]
        self.triangles, self.faces = split_edges(self.triangles, self.faces, halves[chosen], len(self.points))
        self.points = np.vstack([self.points, self.points[ends[chosen]].mean(axis=1)])
        self.sizes = np.append(self.sizes, self.sizes[ends[chosen]].mean(axis=1))
        return len(chosen)

    def _collapse(self) -> int:
        halves, ends, _ = edge_table(self.triangles)
        count, ratios = len(self.points), self._length_ratios(ends)
        short = np.flatnonzero(ratios < COLLAPSE_RATIO)
        rims = self.faces[halves[:, 0] // 3] != self.faces[halves[:, 1] // 3]
        rim_edges = np.bincount(ends[rims].ravel(), minlength=count)
        short = short[(rim_edges[ends[short]] == 0).any(axis=1) | rims[short]]
        short = short[np.argsort(ratios[short] + 0.2 * self._random.random(len(short)))]
        links = csr_array((np.ones(ends.size, np.int8), (ends.ravel(), ends[:, ::-1].ravel())), shape=(count, count))
        short = short[_independent(ends[short], count, links)]
        pairs = ends[short]
        # Link condition: collapsing an edge whose ends share a third neighbour would pinch the surface.
        valid = (links[pairs[:, 0]].multiply(links[pairs[:, 1]])).sum(axis=1) == 2
        weights = 1e-9 + (rim_edges[pairs] > 0)
        targets = (self.points[pairs] * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
        owners, moved = np.full(count, -1), self.points.copy()
        owners[pairs], moved[pairs] = np.arange(len(pairs))[:, None], targets[:, None]
        around = self.triangles[(owners[self.triangles] >= 0).sum(axis=1) == 1]
        before, after = (Mesh(points, around).area_vectors for points in (self.points, moved))
        agreed = (before * after).sum(axis=1) > 0.3 * curves.norm(before) * curves.norm(after)
        widest = curves.norm(moved[around] - moved[around[:, [1, 2, 0]]]).max(axis=1)
        too_long = widest > 1.1 * SPLIT_RATIO * self.sizes[around].mean(axis=1)
        valid[owners[around[~agreed | too_long]].max(axis=1)] = False
        pairs, same, kept = pairs[valid], np.arange(count), np.ones(count, bool)
        self.points[pairs[:, 0]], same[pairs[:, 1]], kept[pairs[:, 1]] = targets[valid], pairs[:, 0], False
        whole = np.ones(len(self.triangles), bool)
        whole[halves[short[valid]] // 3] = False
        self.triangles, self.faces = (np.cumsum(kept) - 1)[same][self.triangles[whole]], self.faces[whole]
        self.points, self.sizes = self.points[kept], self.sizes[kept]
        return len(pairs)

    def _flip(self) -> int:
        halves, ends, opposite = edge_table(self.triangles)
        count, degrees = len(self.points), np.bincount(self.triangles.ravel())
        # A rim vertex has about three triangles on each side, so its ideal valence is also 6.
        gains = degrees[ends].sum(axis=1) - degrees[opposite].sum(axis=1) - 2.0
        arms = curves.unit(self.points[ends][:, None] - self.points[opposite][:, :, None])
        obtuse = -(arms[:, :, 0] * arms[:, :, 1]).sum(axis=(1, 2))
        gains += 6 * np.where(obtuse > 0, obtuse, np.minimum(obtuse + 0.4, 0))
        one_face = self.faces[halves[:, 0] // 3] == self.faces[halves[:, 1] // 3]
        good = np.flatnonzero((gains > 0.5) & one_face & (degrees[ends] > 3).all(axis=1))
        keys, wanted = ((e.min(axis=1) << 32) + e.max(axis=1) for e in (ends, opposite[good]))
        good = good[keys[np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)] != wanted]
        (a, b), (c, d) = ends[good].T, opposite[good].T
        new = np.stack([np.column_stack([c, a, d]), np.column_stack([d, b, c])], axis=1)
        normals = curves.unit(1e6 * Mesh(self.points, new.reshape(-1, 3)).area_vectors).reshape(-1, 2, 3)
        old = curves.unit(1e6 * self.mesh.area_vectors[halves[good] // 3].sum(axis=1))
        valid = np.flatnonzero((np.einsum("nti,ni->nt", normals, old) > 0.8).all(axis=1))
        valid = valid[np.argsort(-gains[good[valid]])]
        valid = valid[_independent(np.column_stack([a, b, c, d])[valid], count)]
        self.triangles[halves[good[valid]] // 3] = new[valid]
        return len(valid)


def split_edges(triangles: Ints, faces: Ints, halves: Ints, first_new: int) -> tuple[Ints, Ints]:
    """Split each edge at a new vertex, numbered from `first_new`. No two of the edges may share a triangle."""
    middles, halves = np.repeat(first_new + np.arange(len(halves)), 2), halves.ravel()
    corners = triangles.ravel().copy()
    added = np.column_stack([middles, corners[next_half_edge(halves)], corners[next_half_edge(next_half_edge(halves))]])
    corners[next_half_edge(halves)] = middles
    return np.vstack([corners.reshape(-1, 3), added]), np.append(faces, faces[halves // 3])


def _independent(claims: Ints, count: int, links: csr_array | None = None) -> Ints:
    """Greedily choose rows of `claims`, in order, so that no two share an item or have items adjacent in `links`."""
    left, chosen = np.arange(len(claims)), [np.zeros(0, int)]
    for _ in range(3):
        best = np.full(count, len(claims))
        np.minimum.at(best, claims[left].ravel(), np.repeat(left, claims.shape[1]))
        if links is not None:
            best = np.minimum(best, np.minimum.reduceat(best[links.indices], links.indptr[:-1]))
        chosen.append(left[(best[claims[left]] == left[:, None]).all(axis=1)])
        taken = np.zeros(count, np.int8)
        taken[claims[chosen[-1]]] = 1
        left = left[~(taken if links is None else links @ taken)[claims[left]].any(axis=1)]
    return np.concatenate(chosen)
