"""The attributes that stage 1 samples at each node: subtree position and extent, fork position, radius and shape."""

from abc import ABC, abstractmethod

import numpy as np

from PartVesselGen.Logic.generator.default import node_features as features
from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, curves

EXCESS_EPSILON = 0.003
"""Added to length / chord - 1 before taking its log, so that a straight segment has a finite value."""


class NodeAttribute(ABC):
    """One sampled attribute of a node, which has `size` values."""

    size: int

    def applies(self, batch: KeyGraphBatch) -> Bools:
        """Return a mask of the nodes that have this attribute."""
        return batch.depths > 0

    @abstractmethod
    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        """Return the features that this attribute's distribution is conditioned on, one row for each node."""

    @abstractmethod
    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        """Return the attribute's values, one row for each node."""

    @abstractmethod
    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        """Change the batch so that `read` gives these values."""


class ChildOffset(NodeAttribute):
    """The vector from the right child's tip centroid to the left child's. Their weighted mean is the parent's."""

    size = 3

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return batch.is_fork

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return features.children_context(batch, nodes)

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames, scales = self._frames_and_scales(batch, nodes)
        left, right = batch.children(nodes)
        return features.to_local(frames, batch.centroids[left] - batch.centroids[right]) / scales

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        left, right = batch.children(nodes)
        left_centroids, right_centroids = self.child_centroids(batch, nodes, values[:, None])
        batch.centroids[left] = left_centroids[:, 0]
        batch.centroids[right] = right_centroids[:, 0]

    def child_centroids(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats) -> tuple[Floats, Floats]:
        """Return the left and the right child's tip centroid, for each node and each of its candidate values."""
        frames, scales = self._frames_and_scales(batch, nodes)
        offsets = features.to_world(frames, candidates * scales[:, None])
        _, right = batch.children(nodes)
        right_shares = (batch.tips[right] / batch.tips[nodes])[:, None, None]
        centroids = batch.centroids[nodes, None]
        return centroids + right_shares * offsets, centroids + (right_shares - 1) * offsets

    def _frames_and_scales(self, batch: KeyGraphBatch, nodes: Ints) -> tuple[Floats, Floats]:
        """Return the local frame and the length scale in which each fork's offset is expressed.

        The scale is the std of the subtree's tips. No std is stored for two tips, so their scale grows with the
        distance from the segment's start to their centroid instead.
        """
        frames, distances = features.subtree_frames(batch, nodes)
        stds = curves.norm(np.exp(batch.log_stds[nodes]))[:, None]
        return frames, np.where(batch.tips[nodes, None] > 2, stds, np.sqrt(5 * distances))


class TipStd(NodeAttribute):
    """The log standard deviation of a child's tip positions, relative to the within-child variance of its parent."""

    size = 3

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return (batch.depths > 1) & (batch.tips > 2)

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        parents = batch.parents[nodes]
        sibling_tips = batch.tips[batch.siblings(nodes)]
        geometry = [batch.centroids[nodes], self._within_child_log_std(batch, nodes) - batch.log_stds[parents]]
        counts = [np.log(batch.tips[nodes]), np.log(sibling_tips)]
        flags = [sibling_tips == 1, batch.names[nodes] > 0]
        return np.column_stack([features.node_context(batch, parents), *geometry, *counts, *flags])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return batch.log_stds[nodes] - self._within_child_log_std(batch, nodes)

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.log_stds[nodes] = values + self._within_child_log_std(batch, nodes)

    def _within_child_log_std(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        """Return the log of the pooled std of the tips within each node and its sibling, along each axis.

        By the law of total variance, the pooled variance is the parent's minus that between the two children. It is
        floored at 5% of the parent's, as sampled centroids may lie too far apart.
        """
        parents = batch.parents[nodes]
        shares = (batch.tips[nodes] / batch.tips[parents])[:, None]
        between = shares * (1 - shares) * (batch.centroids[nodes] - batch.centroids[batch.siblings(nodes)]) ** 2
        total = np.exp(2 * batch.log_stds[parents])
        return np.log(np.maximum(total - between, 0.05 * total)) / 2


class ForkPosition(NodeAttribute):
    """The position of the fork at a segment's end, as a distance and direction from the segment's start."""

    size = 3

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return batch.is_fork

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames, distances = features.subtree_frames(batch, nodes)
        left, right = batch.children(nodes)
        starts = batch.starts(nodes)
        to_children = [features.log_polar(frames, batch.centroids[child] - starts) for child in (left, right)]
        log_distance_ratios = [to_child[:, 3:] - np.log(distances) for to_child in to_children]
        offsets = features.log_polar(frames, batch.centroids[left] - batch.centroids[right])
        return np.column_stack([features.children_context(batch, nodes), *to_children, *log_distance_ratios, offsets])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames, distances = features.subtree_frames(batch, nodes)
        chords = batch.chords(nodes)
        # A square root spreads out the many short lengths, without the long tail that a log would give them.
        return np.column_stack([np.sqrt(curves.norm(chords)[:, None] / distances), features.to_angles(frames, chords)])

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.ends[nodes] = batch.starts(nodes) + self.chords(batch, nodes, values[:, None])[:, 0]

    def chords(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats) -> Floats:
        """Return the vector from the segment's start to the fork, for each node and each of its candidate values."""
        frames, distances = features.subtree_frames(batch, nodes)
        lengths = np.maximum(candidates[..., :1] ** 2 * distances[:, None], features.MIN_CHORD_UNITS)
        return lengths * features.from_angles(frames, candidates[..., 1:])


class RadiusRatio(NodeAttribute):
    """The log of the ratio of a segment's mean radius to its parent's."""

    size = 1

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return batch.depths > 1

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        parents = batch.parents[nodes]
        log_chords = np.log(batch.chord_lengths(np.column_stack([nodes, parents])) + features.MIN_CHORD_UNITS)
        tip_shares = batch.tips[nodes] / batch.tips[parents]
        return np.column_stack([features.node_context(batch, nodes), log_chords, np.log(tip_shares)])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return (batch.log_radii[nodes] - batch.log_radii[batch.parents[nodes]])[:, None]

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.log_radii[nodes] = batch.log_radii[batch.parents[nodes]] + values[:, 0]


class EndTangent(NodeAttribute):
    """The direction in which a segment reaches its end, conditioned on the chords of its children."""

    size = 2

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames = batch.chord_frames(nodes)
        is_fork = batch.tips[nodes] > 1
        children = []
        for child in batch.children(nodes[is_fork]):
            chords = np.zeros((len(nodes), 3))  # A tip has no children.
            chords[is_fork] = batch.chords(child)
            children.append(features.log_polar(frames, chords))
        parent = features.log_polar(frames, batch.chords(batch.parents[nodes]))
        return np.column_stack([features.segment_context(batch, nodes, frames), *children, parent])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return features.to_angles(batch.chord_frames(nodes), batch.end_tangents[nodes])

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.end_tangents[nodes] = features.from_angles(batch.chord_frames(nodes), values)


class StartTangent(NodeAttribute):
    """The direction in which a segment leaves its fork. The right child's is conditioned on the left child's."""

    size = 2

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames = self._frames(batch, nodes)
        siblings = batch.siblings(nodes)
        is_right = batch.is_right_child(nodes)[:, None]
        parent_tangents = batch.end_tangents[batch.parents[nodes]]
        sibling_tangents = np.where(is_right, batch.start_tangents[siblings], 0)
        columns = [
            features.segment_context(batch, nodes, frames),
            is_right,
            features.to_local(frames, parent_tangents),
            features.to_local(frames, sibling_tangents),
            features.to_local(frames, batch.end_tangents[nodes]),
            features.to_angles(frames, parent_tangents)[:, :1],
            features.to_angles(frames, sibling_tangents),
            features.log_polar(frames, batch.chords(siblings)),
        ]
        return np.column_stack(columns)

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return features.to_angles(self._frames(batch, nodes), batch.start_tangents[nodes])

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.start_tangents[nodes] = self.tangents(batch, nodes, values)

    def tangents(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> Floats:
        """Convert values to unit vectors. There may be several candidate values for each node."""
        return features.from_angles(self._frames(batch, nodes), values)

    def _frames(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        """Return frames with x along the chord, and y towards the parent's end tangent, or at a root the normal."""
        parent_tangents = batch.end_tangents[batch.parents[nodes]]
        normals = batch.normals[batch.trees[nodes]]
        return curves.frames(batch.chords(nodes), np.where(batch.depths[nodes, None] > 1, parent_tangents, normals))


class ExcessLength(NodeAttribute):
    """How much longer a segment is than its chord, as log(length / chord - 1)."""

    size = 1

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames = batch.chord_frames(nodes)
        start_tangents = features.to_local(frames, batch.start_tangents[nodes])
        end_tangents = features.to_local(frames, batch.end_tangents[nodes])
        # One minus the cosine between the tangent and the chord, summed over the two ends.
        log_bend = np.log(2 - start_tangents[:, 0] - end_tangents[:, 0] + EXCESS_EPSILON)
        shape = [start_tangents, end_tangents, log_bend, batch.log_radii[nodes]]
        return np.column_stack([features.segment_context(batch, nodes, frames), *shape])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        ratios = batch.lengths[nodes] / np.maximum(batch.chord_lengths(nodes), features.MIN_CHORD_UNITS)
        return np.log(np.maximum(ratios - 1, 0) + EXCESS_EPSILON)[:, None]

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        ratios = 1 + np.maximum(np.exp(values[:, 0]) - EXCESS_EPSILON, 0)
        batch.lengths[nodes] = ratios * batch.chord_lengths(nodes)


NODE_ATTRIBUTES: dict[str, NodeAttribute] = {
    "parting": ChildOffset(),
    "spread": TipStd(),
    "fork": ForkPosition(),
    "calibre": RadiusRatio(),
    "arrival": EndTangent(),
    "departure": StartTangent(),
    "slack": ExcessLength(),
}
"""The sampled attributes. Model files depend on these keys and on their order."""
