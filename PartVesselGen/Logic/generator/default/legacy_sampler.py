"""How a model without a refinement samples, which is how every model of format 1 (release 0.2.0) does.

Stages 1 and 2 draw several candidates for a value and keep one, at random but weighted by a spatial prior, and stage 3
redraws colliding segments. The weights come from two tensors of the model file, `SpatialPrior.maps` and
`KeyGraphVae.tilts`. Training leaves both at zero, which makes all candidates equally likely; files of releases up to
0.3.0 can hold fitted values. Any change here changes the cases that those files give.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.generator.default.node_attributes import ChildOffset, ForkPosition, StartTangent
from PartVesselGen.Logic.generator.default.segment_dct import coarse_points
from PartVesselGen.Logic.generator.default.stage3_assembly import CaseAssembler
from PartVesselGen.Logic.generator.layers import to_array
from PartVesselGen.Logic.generator.recipe import GeneratedTrees
from PartVesselGen.Logic.vessels import Floats, Ints, Kind, curves

CENTERLINE_MIXTURE = 0
"""The index of the mixture that models centerline points."""
MIXTURE_MIN_TIPS = 1, 2, 5
"""Mixtures 1 to 3 model the tip centroids of subtrees with at least this many tips."""
MIXTURE_COMPONENTS = 24
MAX_STATISTICS = 6
"""The largest number of statistics that any attribute's candidates are tilted along."""
MIN_LOG_DENSITY = -2
"""The floor of a log density along which candidates are tilted."""

CENTROID_PENALTY = 2.5
"""The weight of the penalty for a subtree's tip centroid that lies outside the spatial prior's territory."""
FORK_PENALTY = 1.2
"""The weight of the penalty for a fork that lies outside the spatial prior's territory."""
SEGMENT_PENALTY = 4.0
"""The weight of the penalty for a segment's points that lie outside the spatial prior's territory."""
SEGMENT_DENSITY_WEIGHT = 0.2
"""The weight of the log density itself at a segment's points."""
SEGMENT_CANDIDATES = 8
CROWDING_NEIGHBOURS = 6
"""The number of nearby subtrees by which the crowding of a new one is measured."""
CROWDING_RADIUS_UNITS = 9.0
REDRAW_ROUNDS = 2

_FAR_UNITS = 1e5
_PRODUCT_AXES = np.triu_indices(3)


class SpatialPrior(nn.Module):
    """Gaussian mixtures of where each kind of tree lies. They keep trees that are sampled node by node in the organ.

    The territory is the region where the log density is positive. It held 85% of the training points.
    """

    maps: Tensor  # The coefficients of the components' log densities, by slot, mixture, quadratic term and component.

    def __init__(self, families: Ints) -> None:
        super().__init__()
        self.families = families
        self.register_buffer("maps", torch.zeros(len(families), 1 + len(MIXTURE_MIN_TIPS), 10, MIXTURE_COMPONENTS))

    def log_density(self, points: Floats, slots: Ints, mixtures: Ints | int) -> Floats:
        """Return the log density at each row's points, given each row's slot and mixture."""
        products = points[..., _PRODUCT_AXES[0]] * points[..., _PRODUCT_AXES[1]]
        terms = np.concatenate([products, points, np.ones_like(points[..., :1])], axis=-1)
        logs = terms @ to_array(self.maps)[self.families[slots], mixtures]
        largest = logs.max(axis=-1)
        return largest + np.log(np.exp(logs - largest[..., None]).sum(axis=-1))


def _outside_penalty(log_densities: Floats) -> Floats:
    """Return a log weight that is 0 inside the territory and falls with the log density outside it."""
    return np.minimum(log_densities, 0)


def _gumbel_argmax(log_weights: Floats, uniform: Floats) -> Ints:
    """Sample one column of each row in proportion to its weight, by the Gumbel-max trick."""
    return (log_weights - np.log(-np.log(uniform))).argmax(axis=1)


@dataclass(frozen=True)
class CandidateScores:
    """The scores of a node attribute's candidates, by node and candidate."""

    log_weights: Floats
    """From the spatial prior, which alone favours small, crowded trees."""
    statistics: Floats
    """The statistics, along a last axis, by which the weights are tilted to undo the spatial prior's bias."""

    def choose(self, tilts: Floats, uniform: Floats) -> Ints:
        """Return the candidate that each node keeps, given its row of tilts and a uniform number for each candidate."""
        tilted = tilts[:, None, : self.statistics.shape[2]] * self.statistics
        return _gumbel_argmax(self.log_weights + tilted.sum(axis=2), uniform)


def _score_child_offsets(batch: KeyGraphBatch, forks: Ints, candidates: Floats, prior: SpatialPrior) -> CandidateScores:
    """Score each candidate by whether its two tip centroids lie in the territory, their distance and crowding."""
    left_centroids, right_centroids = ChildOffset().child_centroids(batch, forks, candidates)
    neighbours = _nearest_subtrees(batch, forks)
    log_densities = []
    crowding = np.zeros(candidates.shape[:2])
    for children, centroids in zip(batch.children(forks), (left_centroids, right_centroids), strict=True):
        mixtures = np.searchsorted(MIXTURE_MIN_TIPS, batch.tips[children], side="right")
        log_densities.append(prior.log_density(centroids, batch.slots_of(forks), mixtures))
        distances = curves.norm(centroids[:, :, None] - neighbours[:, None])
        crowding += np.exp(-((distances / CROWDING_RADIUS_UNITS) ** 2)).sum(axis=2)
    separations = curves.norm(left_centroids - right_centroids)
    ends_in_tips = batch.tips[forks, None] == 2
    statistics = [
        np.log(separations + 1),
        np.where(ends_in_tips, separations, 0),
        np.where(ends_in_tips, 0, separations),
        crowding,
        *np.maximum(log_densities, MIN_LOG_DENSITY),
    ]
    penalties = _outside_penalty(np.array(log_densities)).sum(axis=0)
    return CandidateScores(CENTROID_PENALTY * penalties, np.dstack(statistics))


def _nearest_subtrees(batch: KeyGraphBatch, nodes: Ints) -> Floats:
    """Return the tip centroids of the `CROWDING_NEIGHBOURS` subtrees nearest to each node's own.

    The subtrees searched are those of the same tree that start at the node's depth, and the tips at lesser depths.
    """
    nearest = np.empty((len(nodes), CROWDING_NEIGHBOURS, 3))
    # A fourth coordinate keeps the trees apart, and one far point stands in for missing neighbours.
    keys = np.column_stack([batch.centroids, _FAR_UNITS * batch.trees])
    ranks = range(2, CROWDING_NEIGHBOURS + 2)  # The nearest subtree is the node's own.
    for depth in np.unique(batch.depths[nodes]):
        at_depth = batch.depths[nodes] == depth
        is_earlier_tip = (batch.depths > 0) & (batch.depths < depth) & (batch.tips == 1)
        subtrees = np.flatnonzero((batch.depths == depth) | is_earlier_tip)
        _, indices = KDTree(keys[subtrees]).query(keys[nodes[at_depth]], ranks, distance_upper_bound=_FAR_UNITS / 2)
        nearest[at_depth] = np.vstack([batch.centroids[subtrees], np.full(3, _FAR_UNITS)])[indices]
    return nearest


def _score_fork_positions(
    batch: KeyGraphBatch, forks: Ints, candidates: Floats, prior: SpatialPrior
) -> CandidateScores:
    """Score each candidate fork by whether it lies in the territory, and by its distances to start and children."""
    chords = ForkPosition().chords(batch, forks, candidates)
    positions = batch.starts(forks)[:, None] + chords
    lengths = curves.norm(chords)
    log_densities = prior.log_density(positions, batch.slots_of(forks), CENTERLINE_MIXTURE)
    to_children = sum(curves.norm(batch.centroids[child, None] - positions) for child in batch.children(forks))
    statistics = [lengths, np.log(lengths + 1), to_children, np.maximum(log_densities, MIN_LOG_DENSITY)]
    return CandidateScores(FORK_PENALTY * _outside_penalty(log_densities), np.dstack(statistics))


def _score_start_tangents(batch: KeyGraphBatch, nodes: Ints, candidates: Floats, _: SpatialPrior) -> CandidateScores:
    """Score each candidate tangent by its cosines with the left sibling's start tangent and the parent's end one."""
    tangents = StartTangent().tangents(batch, nodes, candidates)
    with_sibling = (tangents * batch.start_tangents[batch.siblings(nodes), None]).sum(axis=2)
    with_parent = (tangents * batch.end_tangents[batch.parents[nodes], None]).sum(axis=2)
    cos_fork = np.where(batch.is_right_child(nodes)[:, None], with_sibling, 0)
    cos_turn = np.where(batch.depths[nodes, None] > 1, with_parent, 0)
    return CandidateScores(np.zeros(candidates.shape[:2]), np.dstack([cos_fork, cos_fork**2, cos_turn]))


def _score_excess_lengths(batch: KeyGraphBatch, nodes: Ints, candidates: Floats, _: SpatialPrior) -> CandidateScores:
    return CandidateScores(np.zeros(candidates.shape[:2]), np.dstack([candidates, np.log1p(np.exp(candidates))]))


@dataclass(frozen=True)
class CandidateRule:
    """How many candidates are drawn for a node attribute, and how they are scored."""

    count: int
    score: Callable[[KeyGraphBatch, Ints, Floats, SpatialPrior], CandidateScores]


CANDIDATE_RULES = {
    "parting": CandidateRule(20, _score_child_offsets),
    "fork": CandidateRule(10, _score_fork_positions),
    "departure": CandidateRule(6, _score_start_tangents),
    "slack": CandidateRule(6, _score_excess_lengths),
}
"""The rule for each attribute that has candidates, by its key in `NODE_ATTRIBUTES`. Other attributes are drawn once."""


def choose_segments(batch: KeyGraphBatch, nodes: Ints, low_modes: Floats, prior: SpatialPrior, uniform: Floats) -> Ints:
    """Return the index of the candidate segment that each node keeps, favouring those inside the territory.

    `low_modes` holds the low-frequency DCT coefficients of the tangent, by node and candidate.
    """
    points = coarse_points(batch, nodes, low_modes)
    log_densities = prior.log_density(points.reshape(len(nodes), -1, 3), batch.slots_of(nodes), CENTERLINE_MIXTURE)
    log_weights = SEGMENT_PENALTY * _outside_penalty(log_densities) + SEGMENT_DENSITY_WEIGHT * log_densities
    return _gumbel_argmax(log_weights.reshape(points.shape[:3]).mean(axis=2), uniform)


def assemble_with_redraws(
    batch: KeyGraphBatch,
    node_cases: Ints,
    kinds: Sequence[Sequence[Kind]],
    unit_mm: float,
    sample_segments: Callable[[Ints, int], Floats],
) -> list[GeneratedTrees]:
    """Build the trees of each case. Colliding segments are redrawn, and any that still collide are pushed apart.

    `node_cases` is each node's case, and `kinds` each case's tree kinds. `sample_segments(nodes, redraws)` is stage 2,
    and returns centerlines in mm.
    """
    case_starts = np.searchsorted(node_cases, np.arange(len(kinds) + 1))
    spans = [slice(start, stop) for start, stop in pairwise(case_starts)]
    lines_mm = batch.with_root_lines(sample_segments(batch.segments, 0))
    assemblers = [CaseAssembler(batch.parents[span] - span.start, lines_mm[span], unit_mm) for span in spans]

    is_redrawn = np.zeros(len(node_cases), dtype=bool)
    for redraws in range(1, REDRAW_ROUNDS + 1):
        pairs = [assembler.collisions() + span.start for assembler, span in zip(assemblers, spans, strict=True)]
        nodes = _segments_to_redraw(batch, np.concatenate(pairs))
        if not len(nodes):
            break
        is_redrawn[nodes] = True
        new_lines_mm = sample_segments(nodes, redraws)
        for case in np.unique(node_cases[nodes]):
            in_case = node_cases[nodes] == case
            assemblers[case].replace_segments(nodes[in_case] - case_starts[case], new_lines_mm[in_case])

    results: list[GeneratedTrees] = []
    names = batch.vessel_names()
    for assembler, case_kinds, span in zip(assemblers, kinds, spans, strict=True):
        segment_count = span.stop - span.start - len(case_kinds)
        is_clear = assembler.push_apart()
        notes = {"redraw_rate": float(is_redrawn[span].sum() / segment_count), "touching": not is_clear}
        results.append((assembler.trees(case_kinds, names[span]), notes))
    return results


def _segments_to_redraw(batch: KeyGraphBatch, pairs: Ints) -> Ints:
    """Of two colliding segments, return the one with more excess length: it has more room to go another way."""
    excess_lengths = batch.lengths[pairs] - np.linalg.norm(batch.chords(pairs), axis=2)
    nodes = np.unique(pairs[np.arange(len(pairs)), excess_lengths.argmax(axis=1)])
    return nodes[batch.depths[nodes] > 0]
