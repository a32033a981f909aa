"""Fills in a vessel's course between its points, by drawing the middle of each step and then the middle of each half.

A middle is drawn given the nodes on both sides of it, so its error cannot add up along the vessel. Lengths are in point
spacings.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from torch import Tensor, nn

from PartVesselGen.Logic.generator.default.case_segments import DIFFUSION_SPACING_UNITS, CaseSegments
from PartVesselGen.Logic.generator.default.course_steps import SLIGHT_BEND
from PartVesselGen.Logic.generator.default.mixture_density import MixtureDensity
from PartVesselGen.Logic.generator.default.node_features import to_local, to_world
from PartVesselGen.Logic.generator.layers import StandardScaler, to_array, to_tensor
from PartVesselGen.Logic.generator.recipe import Examples
from PartVesselGen.Logic.vessels import XYZ, Floats, Ints, curves

NODES_PER_STEP = 4
TEMPERATURES = {2: 0.9, 1: 0.3}
"""By the number of nodes from a middle to its ends. A mixture is a little broader than its data, which would show as
jitter between close nodes."""
MIN_STEP_SPACINGS = 0.05
"""A shorter step stays straight."""
SHARPENING = 1 / 6
"""The share of its second difference that is taken from each node. It restores what the spline through the nodes, and
then the centerline's own points, cut from a bend."""

_PASSES = list(product(TEMPERATURES, (False, True)))
"""Every other middle is drawn first, so that those between them can see both their neighbours."""
_FEATURES = 7 * 4 + 7


@dataclass(frozen=True, eq=False)
class _Middles:
    """The nodes of one pass, and how their offsets from the middles of their chords are expressed."""

    nodes: Ints
    centres: Floats
    frames: Floats
    scales: Floats
    features: Floats


def node_count(case: CaseSegments) -> int:
    return NODES_PER_STEP * case.point_count + len(case.parents)


class Nodes:
    """The nodes of a case's segments, from each one's start to its end, one segment after another."""

    def __init__(self, case: CaseSegments, points: Floats) -> None:
        """Start them on the straight lines between the case's `points`."""
        self._case = case
        self._spans = NODES_PER_STEP * case.point_counts
        self._starts = np.cumsum(self._spans + 1) - self._spans - 1
        self._segments = np.repeat(np.arange(len(self._spans)), self._spans + 1)
        self._ranks = np.arange(len(self._segments)) - self._starts[self._segments]
        self._steps = case.lengths / DIFFUSION_SPACING_UNITS / case.point_counts
        chords = points - points[case.point_parents]
        self._arrivals = chords[case.last_points[case.parents]]
        """For each segment, the last step of its parent."""

        step_ranks = np.minimum(self._ranks // NODES_PER_STEP, case.point_counts[self._segments] - 1)
        ends = (case.last_points - case.point_counts + 1)[self._segments] + step_ranks
        self.positions = points[ends] - (step_ranks + 1 - self._ranks / NODES_PER_STEP)[:, None] * chords[ends]

    @classmethod
    def on_lines(cls, case: CaseSegments) -> "Nodes":
        """Return the nodes where the case's own centerlines have them."""
        nodes = cls(case, case.point_rows[:, XYZ] / DIFFUSION_SPACING_UNITS)
        rows = case.rows_at(nodes._segments, nodes._ranks / nodes._spans[nodes._segments])
        nodes.positions = rows[:, XYZ] / DIFFUSION_SPACING_UNITS
        return nodes

    def middles(self, reach: int, sees_neighbours: bool) -> _Middles:
        """Describe the nodes of one pass, whose chords end `reach` nodes to each side."""
        is_chosen = self._ranks % (4 * reach) == (3 * reach if sees_neighbours else reach)
        nodes = np.flatnonzero(is_chosen & (self._steps[self._segments] > MIN_STEP_SPACINGS))
        segments = self._segments[nodes]
        ranks = self._ranks[nodes]
        first = self._starts[segments]
        last = first + self._spans[segments]
        half_arcs = (self._steps[segments] * reach / NODES_PER_STEP)[:, None]

        def direction(start: int, stop: int) -> Floats:
            """Return the chord between two nodes, counted in reaches, over its arc. It is 0 past the segment's end."""
            before, after = nodes + start * reach, nodes + stop * reach
            chords = self.positions[after.clip(first, last)] - self.positions[before.clip(first, last)]
            return np.where(((before >= first) & (after <= last))[:, None], chords / ((stop - start) * half_arcs), 0)

        chords = direction(-1, 1)
        around = [direction(-3, -1), direction(1, 3), direction(-5, -3), direction(3, 5)]
        beside = [direction(-2, -1), direction(1, 2)] if sees_neighbours else [np.zeros_like(chords)] * 2
        is_in_first_step = ranks < NODES_PER_STEP
        vectors = np.stack([*around, *beside, np.where(is_in_first_step[:, None], self._arrivals[segments], 0)], axis=1)
        frames = curves.frames(chords + curves.TINY, around[0] - around[1] + SLIGHT_BEND)
        straightness = curves.norm(chords)
        columns = [
            (vectors @ frames.swapaxes(1, 2)).reshape(len(nodes), 3 * vectors.shape[1]),
            curves.norm(vectors),
            straightness,
            np.sqrt(np.maximum(1 - straightness**2, 0)),  # How far from its chord the middle can lie.
            np.log(half_arcs),
            np.full((len(nodes), 2), [reach, sees_neighbours]),
            is_in_first_step,
            is_in_first_step & np.isin(self._case.parents[segments], self._case.roots),
        ]
        centres = (self.positions[nodes - reach] + self.positions[nodes + reach]) / 2
        return _Middles(nodes, centres, frames, half_arcs / 2, np.column_stack(columns))

    def examples(self) -> dict[str, Floats]:
        passes = [self.middles(*each) for each in _PASSES]
        offsets = [to_local(each.frames, self.positions[each.nodes] - each.centres) / each.scales for each in passes]
        return {"middle_features": np.vstack([each.features for each in passes]), "middle_offsets": np.vstack(offsets)}

    def splines(self, steps: int) -> Floats:
        """Return each segment as `steps` + 1 positions on a Catmull-Rom spline through its nodes."""
        is_inner = ((self._ranks > 0) & (self._ranks < self._spans[self._segments]))[:, None]

        def second_differences(values: Floats) -> Floats:
            return np.where(is_inner, np.roll(values, 1, axis=0) - 2 * values + np.roll(values, -1, axis=0), 0)

        positions = self.positions - SHARPENING * second_differences(self.positions)
        bends = second_differences(positions)
        # All segments with the same number of nodes share one matrix of weights.
        splines = np.empty((len(self._spans), steps + 1, 3))
        for span in np.unique(self._spans).tolist():
            segments = np.flatnonzero(self._spans == span)
            nodes = self._starts[segments, None] + np.arange(span + 1)
            splines[segments] = _spline_weights(span, steps) @ np.hstack([positions[nodes], bends[nodes]])
        return splines


@lru_cache(maxsize=64)
def _spline_weights(span: int, steps: int) -> Floats:
    """Return the weights of a segment's `span` + 1 nodes, and then of their second differences, at each step."""
    nearness = np.maximum(1 - np.abs(np.linspace(0, span, steps + 1)[:, None] - np.arange(span + 1)), 0)
    return np.hstack([nearness, -(nearness**2) * (1 - nearness) / 2])


class SubdivisionNetwork(nn.Module):
    """The distribution of a node's offset from the middle of its chord."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scaler = StandardScaler(_FEATURES)
        self.mixture = MixtureDensity(_FEATURES, width)

    def calibrate(self, examples: Examples) -> None:
        self.scaler.fit(examples["middle_features"])
        self.scaler.spread.clamp_(min=0.02)

    def loss(self, features: Tensor, offsets: Tensor) -> Tensor:
        return self.mixture.loss(self.scaler(features).clamp(-8, 8), offsets)

    def subdivide(self, nodes: Nodes, noise: Floats) -> None:
        """Move the nodes between the points to new positions. `noise` is the mixture's, with a row for each node."""
        for reach, sees_neighbours in _PASSES:
            middles = nodes.middles(reach, sees_neighbours)
            features = self.scaler(to_tensor(middles.features, self)).clamp(-8, 8)
            offsets = self.mixture.sample(features, to_tensor(noise[middles.nodes], self), TEMPERATURES[reach])
            in_place = to_world(middles.frames, to_array(offsets).astype(float).clip(-2, 2))
            nodes.positions[middles.nodes] = middles.centres + middles.scales * in_place
