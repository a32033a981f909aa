"""Even triangles of a size that varies from place to place, on a closed surface with flat faces.

After Botsch and Kobbelt: split long edges, collapse short ones, flip towards six neighbours, and relax. Each step
changes many edges at once, chosen so that no two changes meet.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from PartVesselGen.Logic.surfaces.half_edges import edges_of, following
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints
from PartVesselGen.Logic.vessels.mesh import WALL, Mesh

Field = Callable[[Floats], tuple[Floats, Floats]]
"""For points: the signed distance to the wall, and the edge length wanted there."""

LONG, SHORT = 1.4, 0.72
GRADING = 0.3
"""The edge length changes by at most this much for each unit of distance."""
FEW = 0.01
"""A step is repeated until it changes less than this share of the points."""


class Remesher:
    def __init__(self, mesh: Mesh, faces: Ints, planes: Floats, field: Field) -> None:
        """Row f of `planes` is face f's normal and its distance from the origin. The wall's row is zero."""
        self.points, self.triangles, self.faces = mesh.points_mm.copy(), mesh.triangles.astype(np.int64), faces.copy()
        self.planes, self.field = planes, field
        self.sizes = field(self.points)[1]
        self._random = np.random.default_rng(0)

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.points, self.triangles)

    def improve(self) -> None:
        for step, most in ((self._split, 6), (self._collapse, 12), (self._flip, 3)):
            for _ in range(most):
                if step() < FEW * len(self.points):
                    break
        self.relax()
        self.project()

    def relax(self, rough: Bools | None = None) -> None:
        """Along the surface, towards the neighbours. `rough` points alone move instead, and also across it."""
        halves, ends, _ = edges_of(self.triangles)
        rims = self.faces[halves[:, 0] // 3] != self.faces[halves[:, 1] // 3]
        on_rim = np.zeros(len(self.points), bool)
        on_rim[ends[rims]] = True
        starts, stops = ends.ravel(), ends[:, ::-1].ravel()
        weights = (np.repeat(rims, 2) | ~on_rim[starts]) / self.sizes[stops]
        pulls = csr_array((weights, (starts, stops)), shape=(len(self.points),) * 2)
        for _ in range(2):
            moves, normals = pulls @ self.points / pulls.sum(axis=1)[:, None] - self.points, self._normals()
            if rough is None:
                self.points += 0.8 * (moves - normals * (moves * normals).sum(axis=1, keepdims=True))
            else:
                self.points += 0.6 * moves * rough[:, None]
            self._flatten()

    def project(self) -> None:
        distances, self.sizes = self.field(self.points)
        most = 0.3 * self._spacings()
        self.points -= self._normals() * np.clip(distances, -most, most)[:, None]
        self._flatten()
        _, ends, _ = edges_of(self.triangles)
        starts, stops = ends.ravel(), ends[:, ::-1].ravel()
        rises = GRADING * curves.norm(self.points[starts] - self.points[stops])
        for _ in range(4):
            np.minimum.at(self.sizes, starts, self.sizes[stops] + rises)

    def widened(self, points: Bools) -> Bools:
        wider = points.copy()
        wider[self.triangles[points[self.triangles].any(axis=1)]] = True
        return wider

    def _spacings(self) -> Floats:
        corners = self.triangles.ravel()
        lengths = curves.norm(self.points[corners] - self.points[self.triangles[:, [1, 2, 0]].ravel()])
        return np.bincount(corners, lengths) / np.bincount(corners)

    def _caps(self) -> Ints:
        """For each point the cap that it is part of, or else the wall."""
        caps, flat = np.full(len(self.points), WALL), self.faces != WALL
        caps[self.triangles[flat]] = self.faces[flat, None]
        return caps

    def _flatten(self) -> None:
        planes = self.planes[self._caps()]
        self.points -= planes[:, :3] * ((self.points * planes[:, :3]).sum(axis=1) - planes[:, 3])[:, None]

    def _normals(self) -> Floats:
        """Of the wall, and on a rim within its cap's plane. Points inside a cap have none."""
        vectors = np.repeat(self.mesh.area_vectors * (self.faces == WALL)[:, None], 3, axis=0)
        sums = np.column_stack([np.bincount(self.triangles.ravel(), axis) for axis in vectors.T])
        planes = self.planes[self._caps(), :3]
        return curves.unit((sums - planes * (sums * planes).sum(axis=1, keepdims=True)) / self.sizes[:, None] ** 2)

    def _stretches(self, ends: Ints) -> Floats:
        return 2 * curves.norm(self.points[ends[:, 0]] - self.points[ends[:, 1]]) / self.sizes[ends].sum(axis=1)

    def _split(self) -> int:
        halves, ends, _ = edges_of(self.triangles)
        stretches = self._stretches(ends)
        long = np.flatnonzero(stretches > LONG)
        long = long[np.argsort(-stretches[long])]
        chosen = long[_apart(halves[long] // 3, len(self.triangles))]
        self.triangles, self.faces = split_edges(self.triangles, self.faces, halves[chosen], len(self.points))
        self.points = np.vstack([self.points, self.points[ends[chosen]].mean(axis=1)])
        self.sizes = np.append(self.sizes, self.sizes[ends[chosen]].mean(axis=1))
        return len(chosen)

    def _collapse(self) -> int:
        halves, ends, _ = edges_of(self.triangles)
        count, stretches = len(self.points), self._stretches(ends)
        short = np.flatnonzero(stretches < SHORT)
        rims = self.faces[halves[:, 0] // 3] != self.faces[halves[:, 1] // 3]
        rim_edges = np.bincount(ends[rims].ravel(), minlength=count)
        short = short[(rim_edges[ends[short]] == 0).any(axis=1) | rims[short]]
        short = short[np.argsort(stretches[short] + 0.2 * self._random.random(len(short)))]
        links = csr_array((np.ones(ends.size, np.int8), (ends.ravel(), ends[:, ::-1].ravel())), shape=(count, count))
        short = short[_apart(ends[short], count, links)]
        pairs = ends[short]
        # Ends with a third neighbour in common close a ring around the vessel or a cap, which would be pinched off.
        sound = (links[pairs[:, 0]].multiply(links[pairs[:, 1]])).sum(axis=1) == 2
        holds = 1e-9 + (rim_edges[pairs] > 0)
        targets = (self.points[pairs] * holds[..., None]).sum(axis=1) / holds.sum(axis=1, keepdims=True)
        owners, moved = np.full(count, -1), self.points.copy()
        owners[pairs], moved[pairs] = np.arange(len(pairs))[:, None], targets[:, None]
        around = self.triangles[(owners[self.triangles] >= 0).sum(axis=1) == 1]
        before, after = (Mesh(points, around).area_vectors for points in (self.points, moved))
        agreed = (before * after).sum(axis=1) > 0.3 * curves.norm(before) * curves.norm(after)
        widest = curves.norm(moved[around] - moved[around[:, [1, 2, 0]]]).max(axis=1)
        sound[owners[around[~agreed | (widest > 1.1 * LONG * self.sizes[around].mean(axis=1))]].max(axis=1)] = False
        pairs, same, kept = pairs[sound], np.arange(count), np.ones(count, bool)
        self.points[pairs[:, 0]], same[pairs[:, 1]], kept[pairs[:, 1]] = targets[sound], pairs[:, 0], False
        whole = np.ones(len(self.triangles), bool)
        whole[halves[short[sound]] // 3] = False
        self.triangles, self.faces = (np.cumsum(kept) - 1)[same][self.triangles[whole]], self.faces[whole]
        self.points, self.sizes = self.points[kept], self.sizes[kept]
        return len(pairs)

    def _flip(self) -> int:
        halves, ends, across = edges_of(self.triangles)
        count, degrees = len(self.points), np.bincount(self.triangles.ravel())
        # A rim's point has about three triangles on each side, which also makes six.
        gains = degrees[ends].sum(axis=1) - degrees[across].sum(axis=1) - 2.0
        arms = curves.unit(self.points[ends][:, None] - self.points[across][:, :, None])
        obtuse = -(arms[:, :, 0] * arms[:, :, 1]).sum(axis=(1, 2))
        gains += 6 * np.where(obtuse > 0, obtuse, np.minimum(obtuse + 0.4, 0))
        one_face = self.faces[halves[:, 0] // 3] == self.faces[halves[:, 1] // 3]
        good = np.flatnonzero((gains > 0.5) & one_face & (degrees[ends] > 3).all(axis=1))
        keys, wanted = ((e.min(axis=1) << 32) + e.max(axis=1) for e in (ends, across[good]))
        good = good[keys[np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)] != wanted]
        (a, b), (c, d) = ends[good].T, across[good].T
        new = np.stack([np.column_stack([c, a, d]), np.column_stack([d, b, c])], axis=1)
        normals = curves.unit(1e6 * Mesh(self.points, new.reshape(-1, 3)).area_vectors).reshape(-1, 2, 3)
        old = curves.unit(1e6 * self.mesh.area_vectors[halves[good] // 3].sum(axis=1))
        sound = np.flatnonzero((np.einsum("nti,ni->nt", normals, old) > 0.8).all(axis=1))
        sound = sound[np.argsort(-gains[good[sound]])]
        sound = sound[_apart(np.column_stack([a, b, c, d])[sound], count)]
        self.triangles[halves[good[sound]] // 3] = new[sound]
        return len(sound)


def split_edges(triangles: Ints, faces: Ints, halves: Ints, first_new: int) -> tuple[Ints, Ints]:
    """Put a new point, numbered from `first_new`, in each edge. No two of the edges may share a triangle."""
    middles, halves = np.repeat(first_new + np.arange(len(halves)), 2), halves.ravel()
    corners = triangles.ravel().copy()
    added = np.column_stack([middles, corners[following(halves)], corners[following(following(halves))]])
    corners[following(halves)] = middles
    return np.vstack([corners.reshape(-1, 3), added]), np.append(faces, faces[halves // 3])


def _apart(claims: Ints, count: int, links: csr_array | None = None) -> Ints:
    """Rows, the earliest first, of which no two claim the same item or, with `links`, linked items."""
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
