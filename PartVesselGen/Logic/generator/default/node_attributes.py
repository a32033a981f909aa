"""The attributes that stage 1 samples at each node: subtree position and extent, fork position, radius and shape."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from PartVesselGen.Logic.generator.default import node_features as features
from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.generator.default.spatial_prior import CENTERLINE_MIXTURE, SpatialPrior, outside_penalty
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, curves

CENTROID_PENALTY, FORK_PENALTY = 2.5, 1.2
"""Weights of the penalty for placing a subtree's tip centroid, or a fork, outside the spatial prior's territory."""
NEIGHBOURS, CROWDING_RADIUS = 6, 9.0
EXCESS_EPSILON = 0.003
"""Added to length / chord - 1 before taking its log, so that a straight segment has a finite value."""

_Scores = tuple[Floats, Floats]


class NodeAttribute(ABC):
    """One sampled attribute of a node. `read` extracts its `size` values from a batch, and `write` is the inverse."""

    size: int
    candidates, statistic_count = 1, 0
    """Number of candidates sampled at each node (one is kept), and number of statistics that `score` returns."""

    def applies(self, batch: KeyGraphBatch) -> Bools:
        """Return a mask of the nodes that have this attribute."""
        return batch.depths > 0

    @abstractmethod
    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        """Return the features that this attribute's distribution is conditioned on, one row for each node."""

    @abstractmethod
    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats: ...

    @abstractmethod
    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None: ...

    def score(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats, prior: SpatialPrior) -> _Scores:
        """Return each candidate's log weight under the spatial prior, and its statistics for moment matching.

        The prior alone favours small, crowded trees. So sampling also tilts the weights along these statistics.
        """
        return np.zeros(candidates.shape[:2]), np.zeros((*candidates.shape[:2], 0))


class ChildOffset(NodeAttribute):
    """The vector from the right child's tip centroid to the left child's. Their weighted mean is the parent's."""

    size, candidates, statistic_count = 3, 20, 6

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return batch.is_fork

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return features.children_context(batch, nodes)

    def _frames_and_scales(self, batch: KeyGraphBatch, nodes: Ints) -> tuple[Floats, Floats]:
        frames, distances = features.subtree_frames(batch, nodes)
        size = curves.norm(np.exp(batch.log_stds[nodes]))[:, None]
        return frames, np.where(batch.tips[nodes, None] > 2, size, np.sqrt(5 * distances))

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        (frames, size), (left, right) = self._frames_and_scales(batch, nodes), batch.children(nodes)
        return features.to_local(frames, batch.centroids[left] - batch.centroids[right]) / size

    def _child_centroids(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats) -> Iterator[tuple[Ints, Floats]]:
        (frames, size), (left, right) = self._frames_and_scales(batch, nodes), batch.children(nodes)
        offsets, fraction = features.to_world(frames, candidates * size[:, None]), batch.tips[right] / batch.tips[nodes]
        for child, step in ((left, fraction), (right, fraction - 1)):
            yield child, batch.centroids[nodes, None] + step[:, None, None] * offsets

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        for child, centroids in self._child_centroids(batch, nodes, values[:, None]):
            batch.centroids[child] = centroids[:, 0]

    def score(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats, prior: SpatialPrior) -> _Scores:
        slots, children = batch.slots_of(nodes), list(self._child_centroids(batch, nodes, candidates))
        densities = np.array([prior.log_density(at, slots, prior.mixture_index(batch.tips[c])) for c, at in children])
        neighbours = batch.neighbours(nodes, NEIGHBOURS)
        crowding = sum(
            np.exp(-((curves.norm(at[:, :, None] - neighbours[:, None]) / CROWDING_RADIUS) ** 2)).sum(axis=2)
            for _, at in children
        )
        sizes, is_last = curves.norm(children[0][1] - children[1][1]), batch.tips[nodes, None] == 2
        statistics = np.log(sizes + 1), sizes * is_last, sizes * ~is_last, crowding, *np.maximum(densities, -2)
        return CENTROID_PENALTY * outside_penalty(densities).sum(axis=0), np.dstack(statistics)


class TipStd(NodeAttribute):
    """The log standard deviation of a child's tip positions, relative to the within-child variance of its parent."""

    size = 3

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return (batch.depths > 1) & (batch.tips > 2)

    def _residual_log_std(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        parents, siblings = batch.parents[nodes], batch.siblings(nodes)
        fraction = (batch.tips[nodes] / batch.tips[parents])[:, None]
        between = fraction * (1 - fraction) * (batch.centroids[nodes] - batch.centroids[siblings]) ** 2
        total = np.exp(2 * batch.log_stds[parents])
        return np.log(np.maximum(total - between, 0.05 * total)) / 2

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        parents, residual = batch.parents[nodes], self._residual_log_std(batch, nodes)
        counts = np.log(np.column_stack([batch.tips[nodes], batch.tips[batch.siblings(nodes)]]))
        geometry = batch.centroids[nodes], residual - batch.log_stds[parents]
        flags = counts[:, 1] == 0, batch.names[nodes] > 0
        return np.column_stack([features.node_context(batch, parents), *geometry, counts, *flags])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return batch.log_stds[nodes] - self._residual_log_std(batch, nodes)

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.log_stds[nodes] = values + self._residual_log_std(batch, nodes)


class ForkPosition(NodeAttribute):
    """The position of the fork at a segment's end, as a distance and direction from the segment's start."""

    size, candidates, statistic_count = 3, 10, 4

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return batch.is_fork

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        (frames, distances), starts = features.subtree_frames(batch, nodes), batch.starts(nodes)
        children = [features.log_polar(frames, batch.centroids[child] - starts) for child in batch.children(nodes)]
        nearer = [child[:, 3:] - np.log(distances) for child in children]
        offset = features.log_polar(frames, np.subtract(*(batch.centroids[child] for child in batch.children(nodes))))
        return np.column_stack([features.children_context(batch, nodes), *children, *nearer, offset])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        (frames, distances), chords = features.subtree_frames(batch, nodes), batch.chords(nodes)
        # A square root spreads out the many short lengths, without the long tail that a log would give them.
        return np.column_stack([np.sqrt(curves.norm(chords)[:, None] / distances), features.to_angles(frames, chords)])

    def _chords(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats) -> Floats:
        frames, distances = features.subtree_frames(batch, nodes)
        lengths = np.maximum(candidates[..., :1] ** 2 * distances[:, None], features.MIN_CHORD)
        return lengths * features.from_angles(frames, candidates[..., 1:])

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.ends[nodes] = batch.starts(nodes) + self._chords(batch, nodes, values[:, None])[:, 0]

    def score(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats, prior: SpatialPrior) -> _Scores:
        chords = self._chords(batch, nodes, candidates)
        ends, lengths = batch.starts(nodes)[:, None] + chords, curves.norm(chords)
        log_densities = prior.log_density(ends, batch.slots_of(nodes), CENTERLINE_MIXTURE)
        onward = sum(curves.norm(batch.centroids[child, None] - ends) for child in batch.children(nodes))
        statistics = lengths, np.log(lengths + 1), onward, np.maximum(log_densities, -2)
        return FORK_PENALTY * outside_penalty(log_densities), np.dstack(statistics)


class RadiusRatio(NodeAttribute):
    """The log of the ratio of a segment's mean radius to its parent's."""

    size = 1

    def applies(self, batch: KeyGraphBatch) -> Bools:
        return batch.depths > 1

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        parents = batch.parents[nodes]
        chords = np.log(batch.chord_lengths(np.column_stack([nodes, parents])) + features.MIN_CHORD)
        tip_fractions = batch.tips[nodes] / batch.tips[parents]
        return np.column_stack([features.node_context(batch, nodes), chords, np.log(tip_fractions)])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return (batch.log_radii[nodes] - batch.log_radii[batch.parents[nodes]])[:, None]

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.log_radii[nodes] = batch.log_radii[batch.parents[nodes]] + values[:, 0]


class EndTangent(NodeAttribute):
    """The direction in which a segment reaches its end, conditioned on the chords of its children."""

    size = 2

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames, forked = batch.chord_frames(nodes), batch.tips[nodes] > 1
        children = np.where(forked, batch.children(np.where(forked, nodes, 0)), nodes)
        onward = [features.log_polar(frames, batch.chords(child) * forked[:, None]) for child in children]
        parent = features.log_polar(frames, batch.chords(batch.parents[nodes]))
        return np.column_stack([features.segment_context(batch, nodes, frames), *onward, parent])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return features.to_angles(batch.chord_frames(nodes), batch.end_tangents[nodes])

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.end_tangents[nodes] = features.from_angles(batch.chord_frames(nodes), values)


class StartTangent(NodeAttribute):
    """The direction in which a segment leaves its fork. The right child's is conditioned on the left child's."""

    size, candidates, statistic_count = 2, 6, 3

    def _frames(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        parent_tangents, normals = batch.end_tangents[batch.parents[nodes]], batch.normals[batch.trees[nodes]]
        return curves.frames(batch.chords(nodes), np.where(batch.depths[nodes, None] > 1, parent_tangents, normals))

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames, parents, siblings = self._frames(batch, nodes), batch.parents[nodes], batch.siblings(nodes)
        is_right = (nodes > parents + 1)[:, None]
        parent, sibling = batch.end_tangents[parents], batch.start_tangents[siblings] * is_right
        tangents = [features.to_local(frames, tangent) for tangent in (parent, sibling, batch.end_tangents[nodes])]
        angles = features.to_angles(frames, parent)[:, :1], features.to_angles(frames, sibling)
        beside = features.log_polar(frames, batch.chords(siblings))
        return np.column_stack([features.segment_context(batch, nodes, frames), is_right, *tangents, *angles, beside])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        return features.to_angles(self._frames(batch, nodes), batch.start_tangents[nodes])

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        batch.start_tangents[nodes] = features.from_angles(self._frames(batch, nodes), values)

    def score(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats, prior: SpatialPrior) -> _Scores:
        tangents = features.from_angles(self._frames(batch, nodes), candidates)
        parents, siblings = batch.parents[nodes], batch.siblings(nodes)
        cos_fork = (tangents * batch.start_tangents[siblings, None]).sum(axis=2) * (nodes > parents + 1)[:, None]
        cos_turn = (tangents * batch.end_tangents[parents, None]).sum(axis=2) * (batch.depths[nodes, None] > 1)
        return np.zeros(cos_turn.shape), np.dstack([cos_fork, cos_fork**2, cos_turn])


class ExcessLength(NodeAttribute):
    """How much longer a segment is than its chord, as log(length / chord - 1)."""

    size, candidates, statistic_count = 1, 6, 2

    def context(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        frames = batch.chord_frames(nodes)
        ends = [features.to_local(frames, tangents[nodes]) for tangents in (batch.start_tangents, batch.end_tangents)]
        bent = np.log(2 - ends[0][:, 0] - ends[1][:, 0] + EXCESS_EPSILON)
        return np.column_stack([features.segment_context(batch, nodes, frames), *ends, bent, batch.log_radii[nodes]])

    def read(self, batch: KeyGraphBatch, nodes: Ints) -> Floats:
        ratios = batch.lengths[nodes] / np.maximum(batch.chord_lengths(nodes), features.MIN_CHORD)
        return np.log(np.maximum(ratios - 1, 0) + EXCESS_EPSILON)[:, None]

    def write(self, batch: KeyGraphBatch, nodes: Ints, values: Floats) -> None:
        ratios = 1 + np.maximum(np.exp(values[:, 0]) - EXCESS_EPSILON, 0)
        batch.lengths[nodes] = ratios * batch.chord_lengths(nodes)

    def score(self, batch: KeyGraphBatch, nodes: Ints, candidates: Floats, prior: SpatialPrior) -> _Scores:
        return np.zeros(candidates.shape[:2]), np.dstack([candidates, np.log1p(np.exp(candidates))])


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
