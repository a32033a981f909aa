"""Detects vessels that touch or intersect, ignoring the overlap that is natural at forks and bends."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, XYZ, XYZR, Bools, Floats, Ints
from PartVesselGen.Logic.vessels.graph import RootedForest, disjoint_union, network_of
from PartVesselGen.Logic.vessels.tree import Tree

FORK_DETOUR = 8.0
"""Overlapping segments collide only if the path between them along the tree exceeds this multiple of their summed
radii. This permits forks as narrow as 15 degrees. The roots of different trees count as connected."""


@dataclass(frozen=True)
class SegmentGaps:
    """Wall-to-wall gaps between pairs of centerline segments. Segment i joins point i to its parent point."""

    pairs: Ints
    widths: Floats
    """The distance from wall to wall, negative where the segments overlap."""
    directions: Floats
    """Unit vectors from the second segment of each pair to the first."""


class ContactFinder:
    """Finds colliding centerline segments. It can be reused as points move, if their spacing changes little."""

    def __init__(self, rows: Floats, parents: Ints) -> None:
        self.parents = parents
        self._runs = np.cumsum(parents != np.arange(len(parents)) - 1)
        self._forest = RootedForest(parents, curves.norm(rows[:, XYZ] - rows[parents, XYZ]))

    def near(self, rows: Floats, margin: float, detour: float = FORK_DETOUR) -> SegmentGaps:
        """Return all pairs of segments whose walls are closer than `margin`, except neighbours along the tree."""
        starts, ends, to_root = rows[self.parents], rows, self._forest.to_root
        middles, radii = (starts[:, XYZ] + ends[:, XYZ]) / 2, (starts[:, RADIUS] + ends[:, RADIUS]) / 2
        reaches = radii + (curves.norm(ends[:, XYZ] - starts[:, XYZ]) + margin) / 2
        first, second = near_pairs(middles, reaches)
        roots, lengths = self._forest.roots, to_root - to_root[self.parents]
        allowances = detour * radii + lengths
        # Most pairs are neighbours on one unbranched run, and need no lowest common ancestor search.
        separations = np.abs(to_root[first] - to_root[second])
        kept = (self._runs[first] != self._runs[second]) | (separations > allowances[first] + allowances[second])
        first, second = first[kept], second[kept]
        kept = curves.norm(middles.take(first, 0) - middles.take(second, 0)) < reaches[first] + reaches[second]
        first, second = first[kept], second[kept]
        via_roots = to_root[first] + to_root[second]
        path_lengths = np.where(roots[first] == roots[second], self._forest.path_lengths(first, second), via_roots)
        distant = path_lengths > allowances[first] + allowances[second]
        gaps = self.between(rows, np.column_stack([first, second])[distant])
        close = gaps.widths < margin
        return SegmentGaps(gaps.pairs[close], gaps.widths[close], gaps.directions[close])

    def between(self, rows: Floats, pairs: Ints) -> SegmentGaps:
        """Return the gap at the closest approach of each given pair of segments."""
        starts = rows[self.parents[pairs], XYZR]
        spans = rows[pairs, XYZR] - starts
        one, other, offset = spans[:, 0, XYZ], spans[:, 1, XYZ], starts[:, 0, XYZ] - starts[:, 1, XYZ]
        factors = (one, one), (one, other), (other, other), (one, offset), (other, offset)
        a, b, c, d, e = (np.einsum("ni,ni->n", *pair) for pair in factors)
        tiny = 1e-30
        along = np.clip((b * e - c * d) / (a * c - b * b + tiny), 0, 1)
        across = np.clip((b * along + e) / (c + tiny), 0, 1)
        along = np.clip((b * across - d) / (a + tiny), 0, 1)
        nearest = starts + np.column_stack([along, across])[..., None] * spans
        offset = nearest[:, 0, XYZ] - nearest[:, 1, XYZ]
        return SegmentGaps(pairs, curves.norm(offset) - nearest[..., RADIUS].sum(axis=1), curves.unit(offset))


def near_pairs(centres: Floats, radii: Floats) -> tuple[Ints, Ints]:
    """Return candidate pairs of overlapping spheres. The largest 2% are searched separately, for speed."""
    cutoff = float(np.quantile(radii, 0.98))
    search, large = KDTree(centres, balanced_tree=False, compact_nodes=False), np.flatnonzero(radii > cutoff)
    first, second = search.query_pairs(2 * cutoff, output_type="ndarray").T
    if len(large):
        found = search.query_ball_point(centres[large], 2 * radii[large], return_sorted=False)
        first = np.append(first, np.repeat(large, [len(near) for near in found]))
        second = np.append(second, np.fromiter(chain.from_iterable(found), int))
    return first, second


def touching_branches(trees: Sequence[Tree], clearance_mm: float = 0.0) -> Ints:
    """Return the index pairs of branches that touch. Branches are numbered consecutively across the trees."""
    whole, _ = disjoint_union([network_of(tree) for tree in trees])
    parents = np.arange(len(whole.rows))
    parents[whole.edges[:, 1]] = whole.edges[:, 0]
    counts = [len(b.rows) - (index > 0) for tree in trees for index, b in enumerate(tree.branches)]
    pairs = ContactFinder(whole.rows, parents).near(whole.rows, clearance_mm).pairs
    return np.unique(np.sort(np.repeat(np.arange(len(counts)), counts)[pairs], axis=1), axis=0)


def within_spheres(points_mm: Floats, spheres: Floats, growth_mm: float) -> Bools:
    """Which points lie inside any of the spheres (x, y, z, radius), once those have grown by this much."""
    grown = np.column_stack([spheres[:, XYZ], spheres[:, RADIUS] + growth_mm])
    distances = lifted(grown).query(np.pad(points_mm, [(0, 0), (0, 1)]), distance_upper_bound=grown[:, RADIUS].max())[0]
    return np.isfinite(distances)


def lifted(spheres: Floats) -> KDTree:
    """A search tree of spheres (x, y, z, radius) whose nearest to (x, y, z, 0) is the one that the point is deepest in.

    A fourth coordinate turns the power distance, which is negative inside a sphere, into a Euclidean distance.
    """
    radii, largest = spheres[:, RADIUS], spheres[:, RADIUS].max()
    return KDTree(np.column_stack([spheres[:, XYZ], np.sqrt((largest - radii) * (largest + radii))]))
