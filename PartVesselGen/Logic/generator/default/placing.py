"""The choices that put forks and tips in their places."""

from collections.abc import Iterator

import numpy as np

from PartVesselGen.Logic.generator.default.choice import Choice
from PartVesselGen.Logic.generator.default.contexts import (
    SHORT,
    aim,
    approach,
    from_angles,
    into_frames,
    out_of_frames,
    seen_in,
    sharing,
    surroundings,
    to_angles,
)
from PartVesselGen.Logic.generator.default.key_graph_batch import NAMES, Forest
from PartVesselGen.Logic.generator.default.spatial_prior import LINES, Territory, wall
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

STRICTNESS, FORK_STRICTNESS = 2.5, 1.2
"""How steeply the weight of a subtree's centre, and of a fork, falls outside the territory."""
NEIGHBOURS, CROWDING_REACH = 6, 9.0


def _children(forest: Forest, forks: Ints) -> Floats:
    """Their counts of tips, and whether each has a name and carries on its parent's."""
    names = forest.names[np.column_stack(forest.children(forks))]
    return np.column_stack(
        [sharing(forest, forks), names > 0, names == forest.names[forks, None], names == NAMES.index("LCx")]
    )


class Parting(Choice):
    """From the centre of the right child's tips to that of the left's. Their joint centre is already known."""

    size, candidates, traits = 3, 20, 6

    def applies(self, forest: Forest) -> Bools:
        return (forest.depths > 0) & (forest.tips > 1)

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        return np.column_stack([approach(forest, nodes), _children(forest, nodes)])

    def _measure(self, forest: Forest, nodes: Ints) -> tuple[Floats, Floats]:
        frames, distances = aim(forest, nodes)
        size = curves.norm(np.exp(forest.spreads[nodes]))[:, None]
        return frames, np.where(forest.tips[nodes, None] > 2, size, np.sqrt(5 * distances))

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        (frames, size), (left, right) = self._measure(forest, nodes), forest.children(nodes)
        return into_frames(frames, forest.centres[left] - forest.centres[right]) / size

    def _centres(self, forest: Forest, nodes: Ints, candidates: Floats) -> Iterator[tuple[Ints, Floats]]:
        (frames, size), (left, right) = self._measure(forest, nodes), forest.children(nodes)
        partings, share = out_of_frames(frames, candidates * size[:, None]), forest.tips[right] / forest.tips[nodes]
        for child, step in ((left, share), (right, share - 1)):
            yield child, forest.centres[nodes, None] + step[:, None, None] * partings

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        for child, centres in self._centres(forest, nodes, values[:, None]):
            forest.centres[child] = centres[:, 0]

    def weigh(self, forest: Forest, nodes: Ints, candidates: Floats, territory: Territory) -> tuple[Floats, Floats]:
        slots, children = forest.slots[forest.trees[nodes]], list(self._centres(forest, nodes, candidates))
        densities = np.array(
            [territory.density(at, slots, territory.classes(forest.tips[child])) for child, at in children]
        )
        neighbours = forest.neighbours(nodes, NEIGHBOURS)
        crowding = sum(
            np.exp(-((curves.norm(at[:, :, None] - neighbours[:, None]) / CROWDING_REACH) ** 2)).sum(axis=2)
            for _, at in children
        )
        sizes, is_last = curves.norm(children[0][1] - children[1][1]), forest.tips[nodes, None] == 2
        traits = np.log(sizes + 1), sizes * is_last, sizes * ~is_last, crowding, *np.maximum(densities, -2)
        return STRICTNESS * wall(densities).sum(axis=0), np.dstack(traits)


class Spread(Choice):
    """How widely a child's tips lie, against what the parting has left of its parent's variance."""

    size = 3

    def applies(self, forest: Forest) -> Bools:
        return (forest.depths > 1) & (forest.tips > 2)

    def _left_over(self, forest: Forest, nodes: Ints) -> Floats:
        parents, siblings = forest.parents[nodes], forest.siblings(nodes)
        share = (forest.tips[nodes] / forest.tips[parents])[:, None]
        between = share * (1 - share) * (forest.centres[nodes] - forest.centres[siblings]) ** 2
        whole = np.exp(2 * forest.spreads[parents])
        return np.log(np.maximum(whole - between, 0.05 * whole)) / 2

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        parents, left_over = forest.parents[nodes], self._left_over(forest, nodes)
        counts = np.log(np.column_stack([forest.tips[nodes], forest.tips[forest.siblings(nodes)]]))
        known = (
            forest.centres[nodes],
            left_over - forest.spreads[parents],
            counts,
            counts[:, 1] == 0,
            forest.names[nodes] > 0,
        )
        return np.column_stack([surroundings(forest, parents), *known])

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        return forest.spreads[nodes] - self._left_over(forest, nodes)

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        forest.spreads[nodes] = values + self._left_over(forest, nodes)


class ForkPlace(Choice):
    """How far a segment runs before it forks, and in which direction."""

    size, candidates, traits = 3, 10, 4

    def applies(self, forest: Forest) -> Bools:
        return (forest.depths > 0) & (forest.tips > 1)

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        (frames, distances), starts = aim(forest, nodes), forest.starts(nodes)
        children = [seen_in(frames, forest.centres[child] - starts) for child in forest.children(nodes)]
        nearer = [child[:, 3:] - np.log(distances) for child in children]
        parting = seen_in(frames, np.subtract(*(forest.centres[child] for child in forest.children(nodes))))
        return np.column_stack([approach(forest, nodes), _children(forest, nodes), *children, *nearer, parting])

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        (frames, distances), chords = aim(forest, nodes), forest.chords(nodes)
        # The square root keeps the many short segments apart without a long tail of very short ones.
        return np.column_stack([np.sqrt(curves.norm(chords)[:, None] / distances), to_angles(frames, chords)])

    def _chords(self, forest: Forest, nodes: Ints, candidates: Floats) -> Floats:
        frames, distances = aim(forest, nodes)
        return np.maximum(candidates[..., :1] ** 2 * distances[:, None], SHORT) * from_angles(
            frames, candidates[..., 1:]
        )

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        forest.ends[nodes] = forest.starts(nodes) + self._chords(forest, nodes, values[:, None])[:, 0]

    def weigh(self, forest: Forest, nodes: Ints, candidates: Floats, territory: Territory) -> tuple[Floats, Floats]:
        chords = self._chords(forest, nodes, candidates)
        ends, lengths = forest.starts(nodes)[:, None] + chords, curves.norm(chords)
        densities = territory.density(ends, forest.slots[forest.trees[nodes]], LINES)
        onward = sum(curves.norm(forest.centres[child, None] - ends) for child in forest.children(nodes))
        return FORK_STRICTNESS * wall(densities), np.dstack(
            [lengths, np.log(lengths + 1), onward, np.maximum(densities, -2)]
        )
