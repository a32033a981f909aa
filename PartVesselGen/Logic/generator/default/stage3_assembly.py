"""Stage 3 of the default recipe: joins segments smoothly at forks, and resolves collisions between them."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.default.key_graph_batch import CONNECTOR_LENGTH, FILLET_RADII, STEPS, KeyGraphBatch
from PartVesselGen.Logic.generator.default.point_forest import Segments
from PartVesselGen.Logic.generator.recipe import GeneratedTrees
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Branch, Floats, Ints, Kind, Tree, curves, make_rows
from PartVesselGen.Logic.vessels.collisions import FORK_DETOUR, ContactFinder, touching_branches

REDRAWS = 2
SPACING = 0.7
"""Distance between centerline points, in normalised units."""
FILLET_POINTS = np.array([0.04, 0.25, 0.6])
"""Positions of extra points in the fillet that blends a child into its parent, as fractions of its length."""
CLEARANCE_RADII = 0.3
PUSH_ROUNDS, PUSHES, SMOOTHING_STEPS = 5, 12, 8
PUSH_DETOUR = 0.9 * FORK_DETOUR
"""A stricter `FORK_DETOUR` for pushing, which lengthens vessels and could make overlap at a fork count as contact."""


def assemble(
    batch: KeyGraphBatch,
    node_cases: Ints,
    kinds: Sequence[Sequence[Kind]],
    unit_mm: float,
    sample_segments: Callable[[Ints, int], Floats],
) -> list[GeneratedTrees]:
    """Build the trees of each case. Colliding segments are resampled, and any that still collide are pushed apart.

    `sample_segments(nodes, redraws)` is stage 2. `node_cases` is each node's case, and `kinds` each case's tree kinds.
    """
    spans = list(pairwise(np.searchsorted(node_cases, np.arange(len(kinds) + 1))))
    lines, redrawn = np.zeros((len(node_cases), STEPS + 1, 4)), np.zeros(len(node_cases), dtype=bool)
    lines[batch.segments] = sample_segments(batch.segments, 0)
    lines[batch.roots] = lines[batch.roots + 1, :1]
    resolvers = [CollisionResolver(batch.parents[a:b] - a, lines[a:b], unit_mm) for a, b in spans]
    for redraws in range(1, REDRAWS + 1):
        pairs = np.concatenate([resolver.collisions() + a for resolver, (a, _) in zip(resolvers, spans, strict=True)])
        # Of two colliding segments, redraw the one with more excess length: it has more room to go another way.
        excess = batch.lengths[pairs] - np.linalg.norm(batch.chords(pairs), axis=2)
        nodes = np.unique(pairs[np.arange(len(pairs)), excess.argmax(axis=1)])
        if len(nodes := nodes[batch.depths[nodes] > 0]):
            redrawn[nodes], new = True, sample_segments(nodes, redraws)
            for case in np.unique(node_cases[nodes]):
                own = node_cases[nodes] == case
                resolvers[case].replace_segments(nodes[own] - spans[case][0], new[own])
    results: list[GeneratedTrees] = []
    names = batch.vessel_names()
    for resolver, case_kinds, (first, stop) in zip(resolvers, kinds, spans, strict=True):
        rate = float(redrawn[first:stop].sum() / (stop - first - len(case_kinds)))
        notes = {"redraw_rate": rate, "touching": not resolver.push_apart()}
        results.append((resolver.trees(case_kinds, names[first:stop]), notes))
    return results


def assemble_refined(
    case: Segments, lines_mm: Floats, kinds: Sequence[Kind], unit_mm: float, straight: bool
) -> GeneratedTrees:
    """Build the trees of a refined case. Its few collisions are small, and are only pushed apart."""
    resolver = CollisionResolver(case.parents, lines_mm, unit_mm, straight)
    is_clear, trees = resolver.push_apart(), resolver.trees(kinds, [VESSEL_NAMES[name] for name in case.names])
    return trees, {"redraw_rate": 0.0, "touching": not is_clear or len(touching_branches(trees)) > 0}


class CollisionResolver:
    """Holds one case's segments as a forest of points in mm, and finds and removes overlaps between them."""

    def __init__(self, parents: Ints, lines: Floats, unit_mm: float, straight: bool = False) -> None:
        """`straight` segments stay straight: they get no bend at their fork, and only their ends are pushed."""
        self.node_parents, self.lines, self._straight = parents, lines, straight
        lengths = curves.norm(np.diff(lines[..., XYZ], axis=1)).sum(axis=1) + curves.TINY
        self._lengths, self._connector = lengths, 2 * CONNECTOR_LENGTH * unit_mm * (not straight)
        is_root = parents == np.arange(len(parents))
        self._fillets = np.minimum(FILLET_RADII * lines[parents, -1, RADIUS], lengths / 2)
        extra = len(FILLET_POINTS)
        steps = np.clip((lengths - self._fillets) / (SPACING * unit_mm), 2, STEPS).astype(int)
        counts = np.where(is_root, 1, steps + extra + 1)
        self.last = np.cumsum(counts) - 1
        self.owners = np.repeat(np.arange(len(parents)), counts)
        rank = np.arange(len(self.owners)) - (self.last - counts + 1)[self.owners]
        self._in_fillet = np.where(rank < extra, FILLET_POINTS[np.minimum(rank, extra - 1)], 1)
        beyond = np.maximum(rank - extra, 0) / np.maximum(counts - extra - 1, 1)[self.owners]
        filleted = (self._fillets / lengths)[self.owners]
        self._fractions = filleted * self._in_fillet + (1 - filleted) * beyond
        self.parents = np.where(rank > 0, np.arange(len(rank)) - 1, self.last[parents][self.owners])
        self.rows = self._interpolated_rows()
        self._finder = ContactFinder(self.rows, self.parents)
        self._clearance = CLEARANCE_RADII * curves.median(self.rows[:, RADIUS])

    def replace_segments(self, nodes: Ints, lines: Floats) -> None:
        self.lines[nodes] = lines
        self.rows = self._interpolated_rows()

    def _interpolated_rows(self) -> Floats:
        place = self._fractions * STEPS
        lower, flat = np.minimum(place.astype(int), STEPS - 1), self.lines.reshape(-1, 4)
        first = self.owners * (STEPS + 1) + lower
        rows = flat[first] + (place - lower)[:, None] * (flat[first + 1] - flat[first])
        # Within a fillet, blend from the parent's direction and radius with cubic Hermite weights.
        starts_at_fork = self.node_parents[self.node_parents] != self.node_parents
        inside = np.flatnonzero((self._in_fillet < 1) & starts_at_fork[self.owners])
        nodes, t = self.owners[inside], self._in_fillet[inside, None]
        forks = self.last[self.node_parents[nodes]]
        before = curves.unit(rows[forks, XYZ] - rows[forks - 1, XYZ])
        own = curves.unit(self.lines[nodes, 1, XYZ] - self.lines[nodes, 0, XYZ])
        rows[inside, XYZ] += self._fillets[nodes, None] * t * (1 - t) ** 2 * (before - own) * (not self._straight)
        rows[inside, RADIUS] += ((1 - t) ** 2 * (1 + 2 * t))[:, 0] * (rows[forks, RADIUS] - rows[inside, RADIUS])
        return rows

    def collisions(self) -> Ints:
        """Return the pairs of key graph nodes whose segments overlap."""
        return self.owners[self._finder.near(self.rows, 0).pairs]

    def push_apart(self, fixed: Bools | None = None) -> bool:
        """Move touching vessels apart, except the `fixed` nodes' segments. Returns whether all contacts are gone."""
        count = len(self.rows)
        points, ones = np.arange(count), np.ones(3 * count)
        links = csr_array((ones, (np.r_[points, points, self.parents], np.r_[points, self.parents, points])))
        links = links / links.sum(axis=1)[:, None]
        # The points of a fillet move with their fork, which keeps its direction.
        carriers = np.where(self._in_fillet < 1, self.last[self.node_parents[self.owners]], points)
        is_free = np.ones(count, bool) if fixed is None else ~fixed[self.owners[carriers]]
        for _ in range(PUSH_ROUNDS):
            near = self._finder.near(self.rows, 3 * self._clearance, PUSH_DETOUR)
            if (near.widths > self._clearance / 4)[
                is_loose := (is_free & is_free[self.parents])[near.pairs].any(axis=1)
            ].all():
                return True
            for _ in range(PUSHES):
                gaps = self._finder.between(self.rows, near.pairs[is_loose])
                if gaps.widths.min() > self._clearance / 2:
                    break
                depths = np.maximum(self._clearance - gaps.widths, 0)[:, None]
                pushes = np.zeros((count, 4))
                for side, sign in ((0, 1), (1, -1)):
                    weighted = depths * np.hstack([sign * depths * gaps.directions, np.ones_like(depths)])
                    for ends in (gaps.pairs[:, side], self.parents[gaps.pairs[:, side]]):
                        np.add.at(pushes, ends, weighted)
                if self._straight:
                    self.rows[:, XYZ] += self._at_ends(pushes, is_free)
                    continue
                for _ in range(SMOOTHING_STEPS):
                    pushes = links @ pushes
                self.rows[:, XYZ] += (self._shifts(pushes) * is_free[:, None])[carriers]
        return False

    def _shifts(self, pushes: Floats) -> Floats:
        return 0.8 * pushes[:, :3] / (pushes[:, 3:] + 0.3 * self._clearance)

    def _at_ends(self, pushes: Floats, is_free: Bools) -> Floats:
        """Return the points' shifts if each push is shared between its segment's two ends."""
        shares, ends = np.r_[self._fractions, 1 - self._fractions], np.r_[self.owners, self.node_parents[self.owners]]
        blend = csr_array((shares, (np.tile(np.arange(len(pushes)), 2), ends)))
        return blend @ (self._shifts(blend.T @ pushes) * is_free[self.last, None])

    def trees(self, kinds: Sequence[Kind], names: Sequence[str]) -> list[Tree]:
        rows = make_rows(self.rows[:, XYZ], self.rows[:, RADIUS])
        last, parents = self.last.tolist(), self.node_parents.tolist()
        roots = [node for node, parent in enumerate(parents) if parent == node]

        def tree(root: int, stop: int, kind: Kind) -> Tree:
            branches: list[Branch] = []
            leads = {root: (-1, [last[root]])}
            for node in range(root + 1, stop):
                parent, lead = leads[parents[node]]
                points = [*lead, *range(last[node - 1] + 1, last[node] + 1)]
                is_fork = node + 1 < stop and parents[node + 1] == node
                # Two forks closer than a radius are merged into a trifurcation.
                if is_fork and parent >= 0 and self._lengths[node] < min(rows[lead[0], RADIUS], self._connector):
                    leads[node] = parent, points
                else:
                    leads[node] = len(branches), points[-1:]
                    branches.append(Branch(rows[points], parent, names[node]))
            return Tree(tuple(branches), kind)

        return [tree(*span, kind) for kind, span in zip(kinds, pairwise([*roots, len(parents)]), strict=True)]
