"""The choices that give a placed segment its calibre, end directions and length."""

import numpy as np

from PartVesselGen.Logic.generator.default.choice import Choice
from PartVesselGen.Logic.generator.default.contexts import (
    SHORT,
    course,
    from_angles,
    into_frames,
    seen_in,
    surroundings,
    to_angles,
)
from PartVesselGen.Logic.generator.default.key_graph_batch import Forest
from PartVesselGen.Logic.generator.default.spatial_prior import Territory
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

STRAIGHT = 0.003
"""Added to length / chord - 1 before its log is taken, so that straight segments have one."""


class Calibre(Choice):
    size = 1

    def applies(self, forest: Forest) -> Bools:
        return forest.depths > 1

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        parents = forest.parents[nodes]
        chords = np.log(curves.norm(np.stack([forest.chords(nodes), forest.chords(parents)], axis=1)) + SHORT)
        return np.column_stack([surroundings(forest, nodes), chords, np.log(forest.tips[nodes] / forest.tips[parents])])

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        return (forest.calibres[nodes] - forest.calibres[forest.parents[nodes]])[:, None]

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        forest.calibres[nodes] = forest.calibres[forest.parents[nodes]] + values[:, 0]


class Arrival(Choice):
    """The direction in which a segment reaches its end, given where its children go."""

    size = 2

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        frames, forked = forest.frames(nodes, forest.chords(nodes)), forest.tips[nodes] > 1
        children = np.where(forked, forest.children(np.where(forked, nodes, 0)), nodes)
        onward = [seen_in(frames, forest.chords(child) * forked[:, None]) for child in children]
        return np.column_stack(
            [course(forest, nodes, frames), *onward, seen_in(frames, forest.chords(forest.parents[nodes]))]
        )

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        return to_angles(forest.frames(nodes, forest.chords(nodes)), forest.arriving[nodes])

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        forest.arriving[nodes] = from_angles(forest.frames(nodes, forest.chords(nodes)), values)


class Departure(Choice):
    """The direction in which a segment leaves its fork. The right child chooses after the left, and sees it."""

    size, candidates, traits = 2, 6, 3

    def _frames(self, forest: Forest, nodes: Ints) -> Floats:
        before = np.where(
            forest.depths[nodes, None] > 1, forest.arriving[forest.parents[nodes]], forest.normals[forest.trees[nodes]]
        )
        return curves.frames(forest.chords(nodes), before)

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        frames, parents, siblings = self._frames(forest, nodes), forest.parents[nodes], forest.siblings(nodes)
        is_right = (nodes > parents + 1)[:, None]
        directions = forest.arriving[parents], forest.leaving[siblings] * is_right, forest.arriving[nodes]
        return np.column_stack(
            [
                *(
                    course(forest, nodes, frames),
                    is_right,
                    *(into_frames(frames, direction) for direction in directions),
                ),
                *(
                    to_angles(frames, directions[0])[:, :1],
                    to_angles(frames, directions[1]),
                    seen_in(frames, forest.chords(siblings)),
                ),
            ]
        )

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        return to_angles(self._frames(forest, nodes), forest.leaving[nodes])

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        forest.leaving[nodes] = from_angles(self._frames(forest, nodes), values)

    def weigh(self, forest: Forest, nodes: Ints, candidates: Floats, territory: Territory) -> tuple[Floats, Floats]:
        leaving = from_angles(self._frames(forest, nodes), candidates)
        parents, siblings = forest.parents[nodes], forest.siblings(nodes)
        forks = (leaving * forest.leaving[siblings, None]).sum(axis=2) * (nodes > parents + 1)[:, None]
        turns = (leaving * forest.arriving[parents, None]).sum(axis=2) * (forest.depths[nodes, None] > 1)
        return np.zeros(turns.shape), np.dstack([forks, forks**2, turns])


class Slack(Choice):
    """How much longer than its chord a segment is."""

    size, candidates, traits = 1, 6, 2

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        frames = forest.frames(nodes, forest.chords(nodes))
        ends = [into_frames(frames, direction[nodes]) for direction in (forest.leaving, forest.arriving)]
        bent = np.log(2 - ends[0][:, 0] - ends[1][:, 0] + STRAIGHT)
        return np.column_stack([course(forest, nodes, frames), *ends, bent, forest.calibres[nodes]])

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        ratios = forest.lengths[nodes] / np.maximum(curves.norm(forest.chords(nodes)), SHORT)
        return np.log(np.maximum(ratios - 1, 0) + STRAIGHT)[:, None]

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        ratios = 1 + np.maximum(np.exp(values[:, 0]) - STRAIGHT, 0)
        forest.lengths[nodes] = ratios * curves.norm(forest.chords(nodes))

    def weigh(self, forest: Forest, nodes: Ints, candidates: Floats, territory: Territory) -> tuple[Floats, Floats]:
        return np.zeros(candidates.shape[:2]), np.dstack([candidates, np.log1p(np.exp(candidates))])
