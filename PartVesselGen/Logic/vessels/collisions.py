"""Detects vessels that touch or intersect, ignoring the overlap that is natural at forks and bends."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, XYZ, XYZR, Floats, Ints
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
        # A run is a series of consecutive points, each the child of the one before.
        self._runs = np.cumsum(parents != np.arange(len(parents)) - 1)
        self._forest = RootedForest(parents, curves.norm(rows[:, XYZ] - rows[parents, XYZ]))

    def near(self, rows: Floats, margin: float, detour: float = FORK_DETOUR) -> SegmentGaps:
        """Return all pairs of segments whose walls are closer than `margin`, except neighbours along the tree.

        Segments are neighbours if the path between them is within about `detour` times their summed radii.
        """
        starts = rows[self.parents]
        midpoints = (starts[:, XYZ] + rows[:, XYZ]) / 2
        radii = (starts[:, RADIUS] + rows[:, RADIUS]) / 2
        bounding_radii = radii + (curves.norm(rows[:, XYZ] - starts[:, XYZ]) + margin) / 2
        first, second = near_pairs(midpoints, bounding_radii)

        # Two segments are neighbours if the path between them is no longer than the sum of their allowances.
        to_root = self._forest.to_root
        allowances = detour * radii + (to_root - to_root[self.parents])

        # Most pairs are neighbours on one unbranched run, and need no lowest common ancestor search.
        along_run = np.abs(to_root[first] - to_root[second])
        kept = (self._runs[first] != self._runs[second]) | (along_run > allowances[first] + allowances[second])
        first, second = first[kept], second[kept]

        distances = curves.norm(midpoints.take(first, 0) - midpoints.take(second, 0))
        kept = distances < bounding_radii[first] + bounding_radii[second]
        first, second = first[kept], second[kept]

        is_same_tree = self._forest.roots[first] == self._forest.roots[second]
        via_roots = to_root[first] + to_root[second]
        path_lengths = np.where(is_same_tree, self._forest.path_lengths(first, second), via_roots)
        kept = path_lengths > allowances[first] + allowances[second]

        gaps = self.between(rows, np.column_stack([first, second])[kept])
        is_close = gaps.widths < margin
        return SegmentGaps(gaps.pairs[is_close], gaps.widths[is_close], gaps.directions[is_close])

    def between(self, rows: Floats, pairs: Ints) -> SegmentGaps:
        """Return the gap at the closest approach of each given pair of segments."""
        # The axes of these arrays are: pair, first or second segment, and (x, y, z, radius).
        starts = rows[self.parents[pairs], XYZR]
        spans = rows[pairs, XYZR] - starts
        fractions = _closest_fractions(spans[:, 0, XYZ], spans[:, 1, XYZ], starts[:, 0, XYZ] - starts[:, 1, XYZ])
        nearest = starts + fractions[..., None] * spans
        offsets = nearest[:, 0, XYZ] - nearest[:, 1, XYZ]
        widths = curves.norm(offsets) - nearest[..., RADIUS].sum(axis=1)
        return SegmentGaps(pairs, widths, curves.unit(offsets))


def _closest_fractions(u: Floats, v: Floats, w: Floats) -> Floats:
    """Return the s and t in [0, 1] that minimise |w + s u - t v|, as two columns.

    `u` and `v` are the vectors along two segments, and `w` leads from the start of the second to that of the first.
    """
    uu = _dot(u, u)
    uv = _dot(u, v)
    vv = _dot(v, v)
    uw = _dot(u, w)
    vw = _dot(v, w)
    tiny = 1e-30  # Avoids division by zero for parallel or zero-length segments.
    # Solve for infinite lines and clamp. Then find the best t for that s, and the best s for that t.
    s = np.clip((uv * vw - vv * uw) / (uu * vv - uv * uv + tiny), 0, 1)
    t = np.clip((uv * s + vw) / (vv + tiny), 0, 1)
    s = np.clip((uv * t - uw) / (uu + tiny), 0, 1)
    return np.column_stack([s, t])


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ni,ni->n", first, second)


def near_pairs(centres: Floats, radii: Floats) -> tuple[Ints, Ints]:
    """Return two index arrays that include every pair of overlapping spheres.

    They may also hold pairs that do not overlap, repeats, and a sphere paired with itself. The largest 2% of the
    spheres are searched separately, so that the search radius for the rest stays small.
    """
    cutoff = float(np.quantile(radii, 0.98))
    search = KDTree(centres, balanced_tree=False, compact_nodes=False)
    first, second = search.query_pairs(2 * cutoff, output_type="ndarray").T
    large = np.flatnonzero(radii > cutoff)
    if len(large):
        neighbours = search.query_ball_point(centres[large], 2 * radii[large], return_sorted=False)
        first = np.append(first, np.repeat(large, [len(indices) for indices in neighbours]))
        second = np.append(second, np.fromiter(chain.from_iterable(neighbours), int))
    return first, second


def touching_branches(trees: Sequence[Tree], clearance_mm: float = 0.0) -> Ints:
    """Return the index pairs of branches that touch. Branches are numbered consecutively across the trees."""
    whole, _ = disjoint_union([network_of(tree) for tree in trees])
    parents = np.arange(len(whole.rows))
    parents[whole.edges[:, 1]] = whole.edges[:, 0]
    point_counts = []
    for tree in trees:
        # In the graph, only a tree's first branch has its own start point.
        point_counts.append(len(tree.branches[0].rows))
        point_counts += [len(branch.rows) - 1 for branch in tree.branches[1:]]
    branch_of_point = np.repeat(np.arange(len(point_counts)), point_counts)
    point_pairs = ContactFinder(whole.rows, parents).near(whole.rows, clearance_mm).pairs
    return np.unique(np.sort(branch_of_point[point_pairs], axis=1), axis=0)
