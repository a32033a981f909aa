"""A batch of key graphs as flat arrays, with summary statistics of the subtree below each node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.key_graph import KeyGraph, decompose, place_points
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, Tree, curves

STEPS = 64
"""Number of equal steps that every segment is resampled to."""
TANGENT_LENGTH = 2.5
"""Arc length, in normalised units, over which the tangent at each end of a segment is averaged."""
MIN_TIP_STD = 1.0
FILLET_RADII = 2.5
"""Length, in fork radii, of the fillet over which a child blends from its parent's direction and radius to its own."""
CONNECTOR_LENGTH = 0.7
"""Length, in normalised units, given to the zero-length segment between the two forks of a trifurcation."""
_FAR = 1e5


@dataclass(eq=False)
class KeyGraphBatch:
    """Key graphs in normalised units. Arrays have one row for each node, unless stated otherwise.

    A tree of n tips has 2n nodes in preorder, with the child of more tips on the left, so a node's index follows from
    the tip counts alone. Every node but a root also stands for the segment that ends at it.
    """

    trees: Ints
    roots: Ints
    """For each tree, the index of its root node."""
    slots: Ints
    """For each tree, its slot (see `Layouts`)."""
    normals: Floats
    """For each tree, the axis along which the training trees of its slot vary least."""
    parents: Ints
    """The index of the node's parent. A root is its own parent."""
    depths: Ints
    tips: Ints
    """The number of tips in the node's subtree."""
    names: Ints
    """The index of the segment's name in `VESSEL_NAMES`."""
    centroids: Floats
    """The mean position of the tips in the node's subtree."""
    log_stds: Floats
    """The log standard deviation of the subtree's tips along each axis; 0 if it has fewer than three."""
    ends: Floats
    log_radii: Floats
    """The log of the segment's mean radius."""
    start_tangents: Floats
    end_tangents: Floats
    lengths: Floats

    @classmethod
    def empty(cls, tips: Ints, slots: Ints, normals: Floats) -> "KeyGraphBatch":
        """Allocate trees with these tip counts. Only the roots and their first segments are linked so far."""
        count, roots = 2 * tips.sum(), 2 * (np.cumsum(tips) - tips)
        trees = np.repeat(np.arange(len(tips)), 2 * tips)
        batch = cls(
            trees, roots, slots, normals[slots], roots[trees], np.zeros(count, int), tips[trees], np.zeros(count, int),
            *(np.zeros(shape) for shape in ((count, 3), (count, 3), (count, 3), count, (count, 3), (count, 3), count)),
        )  # fmt: skip
        batch.depths[roots + 1] = 1
        return batch

    def children(self, forks: Ints) -> tuple[Ints, Ints]:
        return forks + 1, forks + 2 * self.tips[forks + 1]

    def split(self, forks: Ints, right_tips: Ints) -> None:
        """Create each fork's two children. The right one gets `right_tips` of the tips, and the left the rest."""
        self.tips[forks + 1] = self.tips[forks] - right_tips
        left, right = self.children(forks)
        self.tips[right] = right_tips
        for child in (left, right):
            self.parents[child], self.depths[child] = forks, self.depths[forks] + 1

    def siblings(self, nodes: Ints) -> Ints:
        """Return each node's sibling. A tree's first segment has none, so its root is returned instead."""
        parents = self.parents[nodes]
        left, right = self.children(parents)
        return np.where(self.depths[nodes] > 1, left + right - nodes, parents)

    def neighbours(self, nodes: Ints, count: int) -> Floats:
        """Return the tip centroids of the `count` nearest subtrees in the same tree, cut off at each node's depth."""
        result = np.empty((len(nodes), count, 3))
        for depth in np.unique(self.depths[nodes]):
            own = self.depths[nodes] == depth
            earlier_tips = (self.depths > 0) & (self.depths < depth) & (self.tips == 1)
            level = np.flatnonzero((self.depths == depth) | earlier_tips)
            # A fourth coordinate keeps the trees apart, and one far point stands in for missing neighbours.
            keys, asked = (np.column_stack([self.centroids[n], _FAR * self.trees[n]]) for n in (level, nodes[own]))
            found = KDTree(keys).query(asked, range(2, count + 2), distance_upper_bound=_FAR / 2)[1]
            result[own] = np.vstack([self.centroids[level], np.full(3, _FAR)])[found]
        return result

    def starts(self, nodes: Ints) -> Floats:
        return self.ends[self.parents[nodes]]

    def chords(self, nodes: Ints) -> Floats:
        return self.ends[nodes] - self.starts(nodes)

    def frames(self, nodes: Ints, axes: Floats) -> Floats:
        return curves.frames(axes, self.normals[self.trees[nodes]])

    def chord_lengths(self, nodes: Ints) -> Floats:
        return curves.norm(self.chords(nodes))

    def chord_frames(self, nodes: Ints) -> Floats:
        return self.frames(nodes, self.chords(nodes))

    def slots_of(self, nodes: Ints) -> Ints:
        return self.slots[self.trees[nodes]]

    def vessel_names(self) -> list[str]:
        return [VESSEL_NAMES[index] for index in self.names]

    @property
    def is_fork(self) -> Bools:
        return (self.depths > 0) & (self.tips > 1)

    @cached_property
    def segments(self) -> Ints:
        """The indices of all nodes other than roots."""
        return np.setdiff1d(np.arange(len(self.trees)), self.roots)


def batch_from_trees(trees: Sequence[tuple[int, Tree]], normals: Floats) -> tuple[KeyGraphBatch, Floats]:
    """Convert normalised (slot, tree) pairs to a batch. Also returns each segment as rows of x, y, z and radius."""
    parts = [_preorder_arrays(*decompose(tree)) for _, tree in trees]
    slots, counts = np.array([slot for slot, _ in trees]), np.array([len(tips) // 2 for tips, _, _ in parts])
    batch, lines = KeyGraphBatch.empty(counts, slots, normals), np.concatenate([lines for _, _, lines in parts])
    tips, nodes = np.concatenate([tips for tips, _, _ in parts]), batch.roots + 1
    while len(nodes := nodes[batch.tips[nodes] > 1]):
        batch.split(nodes, tips[nodes] - tips[nodes + 1])
        nodes = np.concatenate(batch.children(nodes))
    batch.names[:] = np.concatenate([names for _, names, _ in parts])
    batch.names[batch.roots] = 0
    batch.ends[:] = lines[:, -1, XYZ]

    # In preorder a subtree is a contiguous range of nodes, so its sums are differences of cumulative sums.
    is_tip = (batch.tips == 1) & (batch.depths > 0)
    sums = np.cumsum(np.pad(np.hstack([batch.ends, batch.ends**2]) * is_tip[:, None], [(1, 0), (0, 0)]), axis=0)
    nodes = np.arange(len(tips))
    means = (sums[nodes + 2 * tips - (batch.depths > 0)] - sums[nodes]) / tips[:, None]
    batch.centroids[:] = means[:, :3]
    batch.log_stds[:] = np.log(np.abs(means[:, 3:] - means[:, :3] ** 2) + MIN_TIP_STD**2) / 2 * (tips > 2)[:, None]

    steps = np.diff(lines[..., XYZ], axis=1)
    batch.lengths[:] = curves.norm(steps).sum(axis=1)
    weights = tangent_weights(batch.lengths)
    batch.start_tangents[:] = curves.unit(np.einsum("ns,nsi->ni", weights, steps))
    batch.end_tangents[:] = curves.unit(np.einsum("ns,nsi->ni", weights[:, ::-1], steps))
    # Just after a fork the radius is still the parent's. That part is not learned, as stage 3 adds it back.
    fillets = np.minimum(FILLET_RADII * lines[:, 0, RADIUS] / np.maximum(batch.lengths, curves.TINY), 0.5)
    fillets *= batch.depths > 1
    indices = np.maximum(np.arange(STEPS + 1), np.rint(STEPS * fillets).astype(int)[:, None])
    lines[..., RADIUS] = np.take_along_axis(lines[..., RADIUS], indices, axis=1)
    batch.log_radii[:] = np.log(lines[..., RADIUS].mean(axis=1))
    batch.log_radii[batch.roots] = batch.log_radii[batch.roots + 1]
    return batch, lines


def tangent_weights(lengths: Floats) -> Floats:
    """Return the weights that average a segment's steps into its start tangent. Reverse them for the end tangent."""
    reach = STEPS * np.minimum(TANGENT_LENGTH / np.maximum(lengths, curves.TINY), 0.45)
    weights = np.clip(reach[:, None] - np.arange(STEPS), 0, 1)
    return weights / weights.sum(axis=1, keepdims=True)


def _preorder_arrays(graph: KeyGraph, segments: list[Floats]) -> tuple[Ints, Ints, Floats]:
    """Return each node's tip count, name index and centerline, in the node order of `KeyGraphBatch`."""
    tips = (graph.children[:, 0] < 0).astype(int)
    sums = graph.positions_mm * tips[:, None]
    for node in range(len(tips) - 1, 0, -1):
        tips[graph.parents[node]] += tips[node]
        sums[graph.parents[node]] += sums[node]
    centroids, positions = sums / tips[:, None], graph.positions_mm.copy()
    for node in np.flatnonzero(graph.lengths_mm == 0)[1:]:
        start = positions[graph.parents[node]]
        positions[node] = start + CONNECTOR_LENGTH * curves.frames(centroids[node] - start, np.ones(3))[0]
        segments[node] = segments[node] + [[0, 0, 0, 0], [1, 0, 0, 0]]
    graph = replace(graph, positions_mm=positions)
    order, stack = [0], [graph.children[0, 0]]
    while stack:
        order.append(node := stack.pop())
        children = graph.children[node][graph.children[node] >= 0]
        stack += sorted(children, key=lambda child: (tips[child], curves.norm(centroids[child] - positions[node])))
    lines = np.array([_resampled(segment) for segment in segments])
    starts = positions[np.maximum(graph.parents, 0)]
    lines[..., XYZ] = place_points(lines[..., XYZ], starts, graph.frames, graph.scales_mm)
    names = np.array([VESSEL_NAMES.index(name) if name in VESSEL_NAMES else 0 for name in graph.names])
    return tips[order], names[order], lines[order]


def _resampled(segment: Floats) -> Floats:
    """Resample a segment to `STEPS` steps, smoothing the radii, which are noisier than the positions."""
    fine = curves.resample(segment, 4 * STEPS + 1)
    fine[:, RADIUS] = np.convolve(np.pad(fine[:, RADIUS], 2, mode="edge"), np.full(5, 0.2), "valid")
    return fine[::4]
