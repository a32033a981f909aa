"""Where vessels touch or pass through each other, other than where they fork."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.ancestry import Ancestry
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats, Ints
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.graph import disjoint_union, network_of

FORK_DETOUR = 8.0
"""Two stretches that overlap are part of one fork or bend unless the way between them along the vessels is this
many times their summed radii. That allows forks as narrow as 15 degrees. Roots count as joined to each other."""


@dataclass(frozen=True)
class Gaps:
    """Between pairs of steps. A step runs from a point's parent to that point, and has its number."""

    pairs: Ints
    widths: Floats
    """From wall to wall; negative where they overlap."""
    directions: Floats
    """From the second to the first."""


class ContactFinder:
    """For a forest of points whose parents and spacing stay much the same while the points move."""

    def __init__(self, rows: Floats, parents: Ints) -> None:
        self.parents = parents
        self._runs = np.cumsum(parents != np.arange(len(parents)) - 1)
        self._ancestry = Ancestry(parents, curves.norm(rows[:, :3] - rows[parents, :3]))

    def near(self, rows: Floats, margin: float, detour: float = FORK_DETOUR) -> Gaps:
        """All pairs of steps whose walls are closer than the margin."""
        starts, ends, heights = rows[self.parents], rows, self._ancestry.heights
        middles, radii = (starts[:, :3] + ends[:, :3]) / 2, (starts[:, RADIUS] + ends[:, RADIUS]) / 2
        reaches = radii + (curves.norm(ends[:, :3] - starts[:, :3]) + margin) / 2
        first, second = near_pairs(middles, reaches)
        roots, steps = self._ancestry.roots, heights - heights[self.parents]
        allowances = detour * radii + steps
        # Most pairs are neighbours in one run of points, and need no search for their common ancestor.
        rises = np.abs(heights[first] - heights[second])
        kept = (self._runs[first] != self._runs[second]) | (rises > allowances[first] + allowances[second])
        first, second = first[kept], second[kept]
        kept = curves.norm(middles.take(first, 0) - middles.take(second, 0)) < reaches[first] + reaches[second]
        first, second = first[kept], second[kept]
        ways = np.where(
            roots[first] == roots[second], self._ancestry.distances(first, second), heights[first] + heights[second]
        )
        distant = ways > allowances[first] + allowances[second]
        gaps = self.between(rows, np.column_stack([first, second])[distant])
        close = gaps.widths < margin
        return Gaps(gaps.pairs[close], gaps.widths[close], gaps.directions[close])

    def between(self, rows: Floats, pairs: Ints) -> Gaps:
        starts = rows[self.parents[pairs], :4]
        spans = rows[pairs, :4] - starts
        one, other, offset = spans[:, 0, :3], spans[:, 1, :3], starts[:, 0, :3] - starts[:, 1, :3]
        a, b, c, d, e = (
            np.einsum("ni,ni->n", *pair)
            for pair in ((one, one), (one, other), (other, other), (one, offset), (other, offset))
        )
        tiny = 1e-30
        along = np.clip((b * e - c * d) / (a * c - b * b + tiny), 0, 1)
        across = np.clip((b * along + e) / (c + tiny), 0, 1)
        along = np.clip((b * across - d) / (a + tiny), 0, 1)
        nearest = starts + np.column_stack([along, across])[..., None] * spans
        offset = nearest[:, 0, :3] - nearest[:, 1, :3]
        return Gaps(pairs, curves.norm(offset) - nearest[..., RADIUS].sum(axis=1), curves.unit(offset))


def near_pairs(centres: Floats, radii: Floats) -> tuple[Ints, Ints]:
    """All spheres that overlap, and some more. One search as wide as the few largest would find far too many."""
    usual = float(np.quantile(radii, 0.98))
    search, large = KDTree(centres, balanced_tree=False, compact_nodes=False), np.flatnonzero(radii > usual)
    first, second = search.query_pairs(2 * usual, output_type="ndarray").T
    if len(large):
        found = search.query_ball_point(centres[large], 2 * radii[large], return_sorted=False)
        first = np.append(first, np.repeat(large, [len(near) for near in found]))
        second = np.append(second, np.fromiter(chain.from_iterable(found), int))
    return first, second


def touching_branches(trees: Sequence[Tree], clearance_mm: float = 0.0) -> Ints:
    """Pairs of branches that touch, numbered through all the trees."""
    whole, _ = disjoint_union([network_of(tree) for tree in trees])
    parents = np.arange(len(whole.rows))
    parents[whole.edges[:, 1]] = whole.edges[:, 0]
    counts = [len(b.rows) - (index > 0) for tree in trees for index, b in enumerate(tree.branches)]
    pairs = ContactFinder(whole.rows, parents).near(whole.rows, clearance_mm).pairs
    return np.unique(np.sort(np.repeat(np.arange(len(counts)), counts)[pairs], axis=1), axis=0)
