"""One case's segments as a single forest of points, made continuous through forks and pushed clear of each other."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from PartVesselGen.Logic.generator.default.key_graph_batch import CONNECTOR, FILLET_RADII, STEPS
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.case import Branch, Tree, make_rows
from PartVesselGen.Logic.vessels.collisions import FORK_DETOUR, ContactFinder
from PartVesselGen.Logic.vessels.kinds import Kind

SPACING = 0.7
"""Between points, in the forest's units."""
FILLET_POINTS = np.array([0.04, 0.25, 0.6])
"""Extra points, as shares of a fillet's length."""
CLEARANCE_RADII = 0.3
PUSH_ROUNDS, PUSHES, DIFFUSIONS = 5, 12, 8
WARY_DETOUR = 0.9 * FORK_DETOUR
"""Pushing lengthens vessels a little, which must not turn part of a fork into a contact."""


class Draft:
    """In mm. A root is one point; every other node has the points of its segment after the start."""

    def __init__(self, parents: Ints, lines: Floats, unit_mm: float) -> None:
        self.nodes, self.lines = parents, lines
        lengths = curves.norm(np.diff(lines[..., :3], axis=1)).sum(axis=1) + curves.TINY
        self._lengths, self._connector = lengths, 2 * CONNECTOR * unit_mm
        is_root = parents == np.arange(len(parents))
        self._fillets = np.minimum(FILLET_RADII * lines[parents, -1, 3], lengths / 2)
        extra = len(FILLET_POINTS)
        counts = np.where(
            is_root, 1, np.clip((lengths - self._fillets) / (SPACING * unit_mm), 2, STEPS).astype(int) + extra + 1
        )
        self.last = np.cumsum(counts) - 1
        self.owners = np.repeat(np.arange(len(parents)), counts)
        rank = np.arange(len(self.owners)) - (self.last - counts + 1)[self.owners]
        self._in_fillet = np.where(rank < extra, FILLET_POINTS[np.minimum(rank, extra - 1)], 1)
        beyond = np.maximum(rank - extra, 0) / np.maximum(counts - extra - 1, 1)[self.owners]
        filleted = (self._fillets / lengths)[self.owners]
        self._shares = filleted * self._in_fillet + (1 - filleted) * beyond
        self.parents = np.where(rank > 0, np.arange(len(rank)) - 1, self.last[parents][self.owners])
        self.rows = self._sampled()
        self._finder = ContactFinder(self.rows, self.parents)
        self._clearance = CLEARANCE_RADII * curves.median(self.rows[:, 3])

    def redraw(self, nodes: Ints, lines: Floats) -> None:
        self.lines[nodes] = lines
        self.rows = self._sampled()

    def _sampled(self) -> Floats:
        place = self._shares * STEPS
        lower, flat = np.minimum(place.astype(int), STEPS - 1), self.lines.reshape(-1, 4)
        first = self.owners * (STEPS + 1) + lower
        rows = flat[first] + (place - lower)[:, None] * (flat[first + 1] - flat[first])

        inside = np.flatnonzero((self._in_fillet < 1) & (self.nodes[self.nodes] != self.nodes)[self.owners])
        nodes, share = self.owners[inside], self._in_fillet[inside, None]
        forks = self.last[self.nodes[nodes]]
        before = curves.unit(rows[forks, :3] - rows[forks - 1, :3])
        own = curves.unit(self.lines[nodes, 1, :3] - self.lines[nodes, 0, :3])
        rows[inside, :3] += self._fillets[nodes, None] * share * (1 - share) ** 2 * (before - own)
        rows[inside, 3] += ((1 - share) ** 2 * (1 + 2 * share))[:, 0] * (rows[forks, 3] - rows[inside, 3])
        return rows

    def collisions(self) -> Ints:
        """Pairs of nodes whose segments overlap."""
        return self.owners[self._finder.near(self.rows, 0).pairs]

    def push_apart(self) -> bool:
        """Bend what still touches out of the way, and say whether everything is then clear."""
        count = len(self.rows)
        points, ones = np.arange(count), np.ones(3 * count)
        links = csr_array((ones, (np.r_[points, points, self.parents], np.r_[points, self.parents, points])))
        links = links / links.sum(axis=1)[:, None]
        # The points of a fillet move with their fork, which keeps its direction.
        carriers = np.where(self._in_fillet < 1, self.last[self.nodes[self.owners]], points)
        for _ in range(PUSH_ROUNDS):
            near = self._finder.near(self.rows, 3 * self._clearance, WARY_DETOUR)
            if not len(near.pairs) or near.widths.min() > self._clearance / 4:
                return True
            for _ in range(PUSHES):
                gaps = self._finder.between(self.rows, near.pairs)
                if gaps.widths.min() > self._clearance / 2:
                    break
                depths = np.maximum(self._clearance - gaps.widths, 0)[:, None]
                pushes = np.zeros((count, 4))
                for side, way in ((0, 1), (1, -1)):
                    for ends in (gaps.pairs[:, side], self.parents[gaps.pairs[:, side]]):
                        np.add.at(
                            pushes, ends, depths * np.hstack([way * depths * gaps.directions, np.ones_like(depths)])
                        )
                for _ in range(DIFFUSIONS):
                    pushes = links @ pushes
                self.rows[:, :3] += (0.8 * pushes[:, :3] / (pushes[:, 3:] + 0.3 * self._clearance))[carriers]
        return False

    def trees(self, kinds: Sequence[Kind], names: Sequence[str]) -> list[Tree]:
        rows, last, parents = make_rows(self.rows[:, :3], self.rows[:, 3]), self.last.tolist(), self.nodes.tolist()
        roots = [node for node, parent in enumerate(parents) if parent == node]

        def tree(root: int, stop: int, kind: Kind) -> Tree:
            branches: list[Branch] = []
            leads = {root: (-1, [last[root]])}
            for node in range(root + 1, stop):
                parent, lead = leads[parents[node]]
                points = [*lead, *range(last[node - 1] + 1, last[node] + 1)]
                is_fork = node + 1 < stop and parents[node + 1] == node
                # Two forks closer than a radius are one, from which three branches leave.
                if is_fork and parent >= 0 and self._lengths[node] < min(rows[lead[0], 3], self._connector):
                    leads[node] = parent, points
                else:
                    leads[node] = len(branches), points[-1:]
                    branches.append(Branch(rows[points], parent, names[node]))
            return Tree(tuple(branches), kind)

        return [tree(*span, kind) for kind, span in zip(kinds, pairwise([*roots, len(parents)]), strict=True)]
