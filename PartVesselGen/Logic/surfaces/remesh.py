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

SPLIT_RATIO = 1.4
"""An edge is split if it is longer than this multiple of its target length."""
COLLAPSE_RATIO = 0.72
"""An edge is collapsed if it is shorter than this multiple of its target length."""
GRADING = 0.3
"""The largest change in target edge length per unit of distance."""
MAX_STEP_EDGES = 0.3
"""One projection moves a vertex by at most this fraction of the mean length of its edges."""
FAR_STEPS = 0.5
"""A vertex this many projection steps outside the wall is tested for being folded over."""
MIN_SLOPE = 0.3
"""A vertex that may be folded over is projected only if the distance to the wall rises this fast along its normal."""
STOP_FRACTION = 0.01
"""An operation is repeated until the number of edges that it changes is below this fraction of the vertex count."""


class Remesher:
    """A mesh that is being fitted to the wall and to the edge lengths that a `Field` gives."""

    def __init__(self, mesh: Mesh, faces: Ints, planes: Floats, field: Field) -> None:
        """`faces` has each triangle's face id. `planes[id]` is that cap's normal and offset, or zeros for the wall."""
        self.points = mesh.points_mm.copy()
        self.triangles = mesh.triangles.astype(np.int64)
        self.faces = faces.copy()
        self.planes = planes
        self.field = field
        _, self.target_lengths = field(self.points)
        self.is_narrowing = False
        """Whether parts of the mesh start far outside the wall."""
        self._random = np.random.default_rng(0)

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.points, self.triangles)

    def improve(self) -> None:
        """Run one iteration of remeshing."""
        self._repeat(self._split, max_passes=6)
        self._repeat(self._collapse, max_passes=12)
        self._repeat(self._flip, max_passes=3)
        self.relax()
        self.project()

    def relax(self, region: Bools | None = None) -> None:
        """Apply tangential Laplacian smoothing. Given a `region`, move only its vertices, along the normal as well."""
        count = len(self.points)
        half_edges, edges, _ = edge_table(self.triangles)
        is_rim_edge = self._is_rim_edge(half_edges)
        is_rim_vertex = np.zeros(count, bool)
        is_rim_vertex[edges[is_rim_edge]] = True
        vertices, neighbours = _both_directions(edges)
        # A vertex on a cap's rim is pulled only by its neighbours along that rim.
        is_pulled = np.repeat(is_rim_edge, 2) | ~is_rim_vertex[vertices]
        pulls = np.where(is_pulled, 1 / self.target_lengths[neighbours], 0.0)
        weights = csr_array((pulls, (vertices, neighbours)), shape=(count, count))
        for _ in range(2):
            moves = weights @ self.points / weights.sum(axis=1)[:, None] - self.points
            if region is None:
                normals = self._normals()
                self.points += 0.8 * (moves - normals * (moves * normals).sum(axis=1, keepdims=True))
            else:
                self.points[region] += 0.6 * moves[region]
            self._snap_to_caps()

    def project(self) -> None:
        """Move the vertices along their normals onto the wall, and update the target edge lengths."""
        distances, self.target_lengths = self.field(self.points)
        max_steps = MAX_STEP_EDGES * self._mean_edge_lengths()
        normals = self._normals()
        is_folded = np.zeros(len(self.points), bool)
        if self.is_narrowing:
            is_folded = self._folded_vertices(normals, distances, max_steps)
        steps = np.where(is_folded, 0.0, np.clip(distances, -max_steps, max_steps))
        self.points -= normals * steps[:, None]
        if is_folded.any():
            self.relax(self.dilated(is_folded))
        self._snap_to_caps()
        self._limit_grading()

    def dilated(self, region: Bools) -> Bools:
        """Return a boolean selection of vertices, grown by one ring of neighbours."""
        grown = region.copy()
        grown[self.triangles[region[self.triangles].any(axis=1)]] = True
        return grown

    def _repeat(self, operation: Callable[[], int], max_passes: int) -> None:
        """Repeat an operation, which returns the number of edges that it changed, until that number is small."""
        for _ in range(max_passes):
            changed = operation()
            if changed < STOP_FRACTION * len(self.points):
                break

    def _limit_grading(self) -> None:
        """Lower the target edge lengths that exceed a neighbour's by more than `GRADING` allows."""
        _, edges, _ = edge_table(self.triangles)
        vertices, neighbours = _both_directions(edges)
        allowed_rises = GRADING * curves.norm(self.points[vertices] - self.points[neighbours])
        for _ in range(4):
            np.minimum.at(self.target_lengths, vertices, self.target_lengths[neighbours] + allowed_rises)

    def _folded_vertices(self, normals: Floats, distances: Floats, steps: Floats) -> Bools:
        """Mark the vertices outside the wall that face the wrong way. Projection would blow them up into a bubble."""
        far = np.flatnonzero((distances > FAR_STEPS * steps) & (self._vertex_faces() == WALL))
        probe_steps = 0.1
        probed_distances, _ = self.field(self.points[far] + probe_steps * steps[far, None] * normals[far])
        is_folded = np.zeros(len(self.points), bool)
        is_folded[far] = probed_distances - distances[far] < MIN_SLOPE * probe_steps * steps[far]
        return is_folded

    def _mean_edge_lengths(self) -> Floats:
        """Return the mean length of the edges at each vertex."""
        corners = self.triangles.ravel()
        next_corners = self.triangles[:, [1, 2, 0]].ravel()
        lengths = curves.norm(self.points[corners] - self.points[next_corners])
        return np.bincount(corners, lengths) / np.bincount(corners)

    def _is_rim_edge(self, half_edges: Ints) -> Bools:
        """Mark the edges, given as pairs of half-edges, at which a cap meets the wall."""
        # Half-edge h belongs to triangle h // 3.
        return self.faces[half_edges[:, 0] // 3] != self.faces[half_edges[:, 1] // 3]

    def _vertex_faces(self) -> Ints:
        """Return the face id of the cap that each vertex lies on, or `WALL`."""
        vertex_faces = np.full(len(self.points), WALL)
        is_on_cap = self.faces != WALL
        vertex_faces[self.triangles[is_on_cap]] = self.faces[is_on_cap, None]
        return vertex_faces

    def _snap_to_caps(self) -> None:
        """Move the vertices of each cap back into its plane."""
        planes = self.planes[self._vertex_faces()]
        heights = (self.points * planes[:, :3]).sum(axis=1) - planes[:, 3]
        self.points -= planes[:, :3] * heights[:, None]

    def _normals(self) -> Floats:
        """Return the wall's vertex normals. On a cap's rim they lie in its plane, and inside a cap they are zero."""
        wall_vectors = np.where((self.faces == WALL)[:, None], self.mesh.area_vectors, 0.0)
        sums = sum_by_label(self.triangles.ravel(), np.repeat(wall_vectors, 3, axis=0))
        cap_normals = self.planes[self._vertex_faces(), :3]
        in_plane = sums - cap_normals * (sums * cap_normals).sum(axis=1, keepdims=True)
        # Dividing by the target area keeps the vectors of tiny triangles above the length that `unit` takes for zero.
        return curves.unit(in_plane / self.target_lengths[:, None] ** 2)

    def _length_ratios(self, edges: Ints) -> Floats:
        """Return each edge's length over its target length."""
        lengths = curves.norm(self.points[edges[:, 0]] - self.points[edges[:, 1]])
        return 2 * lengths / self.target_lengths[edges].sum(axis=1)

    def _split(self) -> int:
        """Split long edges at their midpoints, and return how many."""
        half_edges, edges, _ = edge_table(self.triangles)
        ratios = self._length_ratios(edges)
        long = np.flatnonzero(ratios > SPLIT_RATIO)
        long = long[np.argsort(-ratios[long])]
        chosen = long[_independent_rows(half_edges[long] // 3, len(self.triangles))]
        self.triangles, self.faces = _split_edges(self.triangles, self.faces, half_edges[chosen], len(self.points))
        self.points = np.vstack([self.points, self.points[edges[chosen]].mean(axis=1)])
        self.target_lengths = np.append(self.target_lengths, self.target_lengths[edges[chosen]].mean(axis=1))
        return len(chosen)

    def _collapse(self) -> int:
        """Collapse short edges into single vertices, and return how many."""
        count = len(self.points)
        half_edges, edges, _ = edge_table(self.triangles)
        is_rim_edge = self._is_rim_edge(half_edges)
        is_rim_vertex = np.zeros(count, bool)
        is_rim_vertex[edges[is_rim_edge]] = True
        adjacency = csr_array((np.ones(edges.size, np.int8), _both_directions(edges)), shape=(count, count))

        ratios = self._length_ratios(edges)
        short = np.flatnonzero(ratios < COLLAPSE_RATIO)
        # Two vertices of a rim may merge only along that rim.
        short = short[~is_rim_vertex[edges[short]].all(axis=1) | is_rim_edge[short]]
        # Shortest first. The jitter breaks up runs of similar edges, so that more are independent in one pass.
        short = short[np.argsort(ratios[short] + 0.2 * self._random.random(len(short)))]
        short = short[_independent_rows(edges[short], count, adjacency)]
        pairs = edges[short]

        # An edge collapses to its midpoint or, if just one end is on a rim, to that end.
        weights = np.where(is_rim_vertex[pairs], 1 + 1e-9, 1e-9)
        targets = (self.points[pairs] * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
        # Link condition: collapsing an edge whose ends share a third neighbour would pinch the surface.
        is_valid = adjacency[pairs[:, 0]].multiply(adjacency[pairs[:, 1]]).sum(axis=1) == 2
        is_valid[self._distorting_collapses(pairs, targets)] = False

        self._merge_vertices(pairs[is_valid], targets[is_valid], half_edges[short[is_valid]] // 3)
        return int(is_valid.sum())

    def _distorting_collapses(self, pairs: Ints, targets: Floats) -> Ints:
        """Return the indices of the vertex pairs whose move to their target would tip or overstretch a triangle."""
        vertex_pairs = np.full(len(self.points), -1)
        vertex_pairs[pairs] = np.arange(len(pairs))[:, None]
        moved = self.points.copy()
        moved[pairs] = targets[:, None]
        affected = self.triangles[(vertex_pairs[self.triangles] >= 0).sum(axis=1) == 1]
        before = Mesh(self.points, affected).area_vectors
        after = Mesh(moved, affected).area_vectors
        keeps_facing = (before * after).sum(axis=1) > 0.3 * curves.norm(before) * curves.norm(after)
        longest_sides = curves.norm(moved[affected] - moved[affected[:, [1, 2, 0]]]).max(axis=1)
        is_stretched = longest_sides > 1.1 * SPLIT_RATIO * self.target_lengths[affected].mean(axis=1)
        return vertex_pairs[affected[~keeps_facing | is_stretched]].max(axis=1)

    def _merge_vertices(self, pairs: Ints, targets: Floats, lost_triangles: Ints) -> None:
        """Replace each pair of vertices with one at its target, and drop the triangles that lay between them."""
        survivors, removed = pairs.T
        self.points[survivors] = targets
        keeps_vertex = np.ones(len(self.points), bool)
        keeps_vertex[removed] = False
        new_numbers = np.cumsum(keeps_vertex) - 1
        new_numbers[removed] = new_numbers[survivors]
        keeps_triangle = np.ones(len(self.triangles), bool)
        keeps_triangle[lost_triangles] = False
        self.triangles = new_numbers[self.triangles[keeps_triangle]]
        self.faces = self.faces[keeps_triangle]
        self.points = self.points[keeps_vertex]
        self.target_lengths = self.target_lengths[keeps_vertex]

    def _flip(self) -> int:
        """Flip the edges for which that improves the valences or the angles, and return how many."""
        half_edges, edges, opposite = edge_table(self.triangles)
        valences = np.bincount(self.triangles.ravel())
        gains = self._flip_gains(edges, opposite, valences)
        candidates = np.flatnonzero((gains > 0.5) & ~self._is_rim_edge(half_edges) & (valences[edges] > 3).all(axis=1))

        # A flip must not create an edge that exists already. The edge table is sorted by these keys.
        existing_keys = _edge_keys(edges)
        new_keys = _edge_keys(opposite[candidates])
        positions = np.minimum(np.searchsorted(existing_keys, new_keys), len(existing_keys) - 1)
        candidates = candidates[existing_keys[positions] != new_keys]

        # Edge ab becomes cd, if both new triangles face much the same way as the old pair.
        a, b = edges[candidates].T
        c, d = opposite[candidates].T
        new_triangles = np.stack([np.column_stack([c, a, d]), np.column_stack([d, b, c])], axis=1)
        new_vectors = Mesh(self.points, new_triangles.reshape(-1, 3)).area_vectors
        # The factor 1e6 keeps the area vectors of tiny triangles above the length that `unit` takes for zero.
        new_normals = curves.unit(1e6 * new_vectors).reshape(-1, 2, 3)
        old_normals = curves.unit(1e6 * self.mesh.area_vectors[half_edges[candidates] // 3].sum(axis=1))
        chosen = np.flatnonzero((np.einsum("nti,ni->nt", new_normals, old_normals) > 0.8).all(axis=1))

        chosen = chosen[np.argsort(-gains[candidates[chosen]])]
        chosen = chosen[_independent_rows(np.column_stack([a, b, c, d])[chosen], len(self.points))]
        self.triangles[half_edges[candidates[chosen]] // 3] = new_triangles[chosen]
        return len(chosen)

    def _flip_gains(self, edges: Ints, opposite: Ints, valences: Ints) -> Floats:
        """Score how much flipping each edge would even out the valences and remove obtuse angles."""
        # A rim vertex has about three triangles on each side, so its ideal valence is also 6.
        valence_gains = valences[edges].sum(axis=1) - valences[opposite].sum(axis=1) - 2.0
        sides = curves.unit(self.points[edges][:, None] - self.points[opposite][:, :, None])
        # This is positive if the two angles opposite the edge add up to over 180 degrees (the Delaunay criterion).
        obtuseness = -(sides[:, :, 0] * sides[:, :, 1]).sum(axis=(1, 2))
        return valence_gains + 6 * np.where(obtuseness > 0, obtuseness, np.minimum(obtuseness + 0.4, 0))


def _both_directions(edges: Ints) -> tuple[Ints, Ints]:
    """Return the start and end vertices of the edges, with each edge listed once in each direction."""
    return edges.ravel(), edges[:, ::-1].ravel()


def _edge_keys(edges: Ints) -> Ints:
    """Return one integer for each pair of vertices, whatever their order."""
    return (edges.min(axis=1) << 32) + edges.max(axis=1)


def _split_edges(triangles: Ints, faces: Ints, half_edges: Ints, first_new: int) -> tuple[Ints, Ints]:
    """Split each edge at a new vertex, numbered from `first_new`. Return the new triangles and their face ids.

    `half_edges` has the two half-edges of each edge. No two of the edges may share a triangle.
    """
    midpoints = np.repeat(first_new + np.arange(len(half_edges)), 2)
    half_edges = half_edges.ravel()
    following = next_half_edge(half_edges)
    corners = triangles.ravel().copy()
    added = np.column_stack([midpoints, corners[following], corners[next_half_edge(following)]])
    corners[following] = midpoints
    return np.vstack([corners.reshape(-1, 3), added]), np.append(faces, faces[half_edges // 3])


def _independent_rows(rows: Ints, item_count: int, adjacency: csr_array | None = None) -> Ints:
    """Return the indices of a greedy independent set of `rows`, preferring earlier rows.

    A row lists the vertices or triangles (items) that one operation touches. No two chosen rows share an item or, given
    `adjacency`, have adjacent items. Only three rounds are run, so the set may not be maximal.
    """
    remaining = np.arange(len(rows))
    chosen = []
    for _ in range(3):
        # A row is chosen if it is the first of those remaining to use each of its items, or any neighbour of them.
        first_user = np.full(item_count, len(rows))
        np.minimum.at(first_user, rows[remaining].ravel(), np.repeat(remaining, rows.shape[1]))
        if adjacency is not None:
            first_at_neighbours = np.minimum.reduceat(first_user[adjacency.indices], adjacency.indptr[:-1])
            first_user = np.minimum(first_user, first_at_neighbours)
        winners = remaining[(first_user[rows[remaining]] == remaining[:, None]).all(axis=1)]
        chosen.append(winners)

        blocked = np.zeros(item_count, np.int8)
        blocked[rows[winners]] = 1
        if adjacency is not None:
            blocked = adjacency @ blocked
        remaining = remaining[~blocked[rows[remaining]].any(axis=1)]
    return np.concatenate(chosen)
