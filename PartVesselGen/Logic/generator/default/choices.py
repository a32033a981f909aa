"""The choices that make a node: what each one sees, and how its values are read from and put into a forest.

Values are relative to the node, in frames and on log scales where the same numbers suit large and small vessels.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from PartVesselGen.Logic.generator.default.forest import NAMES, Forest
from PartVesselGen.Logic.generator.default.territory import LINES, Territory, wall
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

SHORT = 0.05
STRICTNESS, FORK_STRICTNESS = 2.5, 1.2
"""How steeply the weight of a subtree's centre, and of a fork, falls outside the territory."""
NEIGHBOURS, CROWDING_REACH = 6, 9.0
STRAIGHT = 0.003
"""Added to length / chord - 1 before its log is taken, so that straight segments have one."""


class Choice(ABC):
    size: int
    candidates, traits = 1, 0
    """How many values are drawn, of which one is taken according to `weigh`."""

    def applies(self, forest: Forest) -> Bools:
        return forest.depths > 0

    @abstractmethod
    def context(self, forest: Forest, nodes: Ints) -> Floats: ...

    @abstractmethod
    def read(self, forest: Forest, nodes: Ints) -> Floats: ...

    @abstractmethod
    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None: ...

    def weigh(self, forest: Forest, nodes: Ints, candidates: Floats, territory: Territory) -> tuple[Floats, Floats]:
        """Each candidate's log weight for keeping to the territory, and its `traits`.

        Keeping inside favours small and crowded choices. So the weights are also tilted along each trait, until
        grown trees have the same mean traits as real ones.
        """
        return np.zeros(candidates.shape[:2]), np.zeros((*candidates.shape[:2], 0))


def surroundings(forest: Forest, nodes: Ints) -> Floats:
    """What is known of a node before any of its own choices: its subtree, its start and its tree's size."""
    roots, tips = forest.roots[forest.trees[nodes]], forest.tips[nodes]
    return np.column_stack(
        [
            *(np.log(tips), tips == 1, tips == 2, np.log(forest.depths[nodes]), forest.depths[nodes] == 1),
            *(forest.starts(nodes), forest.centres[nodes], forest.spreads[nodes]),
            *(np.log(forest.tips[forest.siblings(nodes)]), forest.calibres[forest.parents[nodes]]),
            *(np.log(forest.tips[roots]), forest.names[nodes, None] == np.arange(1, len(NAMES))),
        ]
    )


def seen_in(frames: Floats, vectors: Floats) -> Floats:
    """Directions in these frames, and log lengths."""
    return np.column_stack([_into(frames, curves.unit(vectors)), np.log(curves.norm(vectors) + 1)])


def _into(frames: Floats, vectors: Floats) -> Floats:
    return np.einsum("nij,nj->ni", frames, vectors)


def _out_of(frames: Floats, vectors: Floats) -> Floats:
    return np.einsum("nij,n...i->n...j", frames, vectors)


def _to_angles(frames: Floats, vectors: Floats) -> Floats:
    """A direction as two numbers: its angle from the frame's first axis, times the way in which it leans."""
    local = _into(frames, curves.unit(vectors))
    return np.arccos(np.clip(local[:, :1], -1, 1)) * curves.unit(local[:, 1:])


def _from_angles(frames: Floats, angles: Floats) -> Floats:
    angle = curves.norm(angles)[..., None]
    return _out_of(frames, np.concatenate([np.cos(angle), np.sin(angle) * curves.unit(angles)], axis=-1))


def _aim(forest: Forest, nodes: Ints) -> tuple[Floats, Floats]:
    """The frame that points from a segment's start to its tips, and the distance to them."""
    ahead = forest.centres[nodes] - forest.starts(nodes)
    return forest.frames(nodes, ahead), curves.norm(ahead)[:, None] + 1


def approach(forest: Forest, nodes: Ints) -> Floats:
    """The surroundings, and how the vessel comes to them."""
    frames, distances = _aim(forest, nodes)
    aside = forest.centres[forest.siblings(nodes)] - forest.centres[nodes]
    behind = forest.chords(forest.parents[nodes])
    variances = np.einsum("nij,nj->ni", frames**2, np.exp(2 * forest.spreads[nodes]))
    return np.column_stack(
        [
            *(surroundings(forest, nodes), frames[:, :2].reshape(-1, 6), np.log(distances), np.log(variances)),
            *(seen_in(frames, aside), seen_in(frames, behind)),
        ]
    )


def sharing(forest: Forest, forks: Ints) -> Floats:
    left, right = (forest.tips[child] for child in forest.children(forks))
    return np.column_stack([np.log(left), np.log(right), right == 1, right / (left + right)])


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
        frames, distances = _aim(forest, nodes)
        size = curves.norm(np.exp(forest.spreads[nodes]))[:, None]
        return frames, np.where(forest.tips[nodes, None] > 2, size, np.sqrt(5 * distances))

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        (frames, size), (left, right) = self._measure(forest, nodes), forest.children(nodes)
        return _into(frames, forest.centres[left] - forest.centres[right]) / size

    def _centres(self, forest: Forest, nodes: Ints, candidates: Floats) -> Iterator[tuple[Ints, Floats]]:
        (frames, size), (left, right) = self._measure(forest, nodes), forest.children(nodes)
        partings, share = _out_of(frames, candidates * size[:, None]), forest.tips[right] / forest.tips[nodes]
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
        (frames, distances), starts = _aim(forest, nodes), forest.starts(nodes)
        children = [seen_in(frames, forest.centres[child] - starts) for child in forest.children(nodes)]
        nearer = [child[:, 3:] - np.log(distances) for child in children]
        parting = seen_in(frames, np.subtract(*(forest.centres[child] for child in forest.children(nodes))))
        return np.column_stack([approach(forest, nodes), _children(forest, nodes), *children, *nearer, parting])

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        (frames, distances), chords = _aim(forest, nodes), forest.chords(nodes)
        # The square root keeps the many short segments apart without a long tail of very short ones.
        return np.column_stack([np.sqrt(curves.norm(chords)[:, None] / distances), _to_angles(frames, chords)])

    def _chords(self, forest: Forest, nodes: Ints, candidates: Floats) -> Floats:
        frames, distances = _aim(forest, nodes)
        return np.maximum(candidates[..., :1] ** 2 * distances[:, None], SHORT) * _from_angles(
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


def course(forest: Forest, nodes: Ints, frames: Floats) -> Floats:
    """The surroundings and the segment's own chord, once every fork has its place."""
    chords = np.log(curves.norm(forest.chords(nodes)) + SHORT)
    return np.column_stack([surroundings(forest, nodes), forest.ends[nodes], chords, frames[:, :2].reshape(-1, 6)])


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
        return _to_angles(forest.frames(nodes, forest.chords(nodes)), forest.arriving[nodes])

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        forest.arriving[nodes] = _from_angles(forest.frames(nodes, forest.chords(nodes)), values)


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
                *(course(forest, nodes, frames), is_right, *(_into(frames, direction) for direction in directions)),
                *(
                    _to_angles(frames, directions[0])[:, :1],
                    _to_angles(frames, directions[1]),
                    seen_in(frames, forest.chords(siblings)),
                ),
            ]
        )

    def read(self, forest: Forest, nodes: Ints) -> Floats:
        return _to_angles(self._frames(forest, nodes), forest.leaving[nodes])

    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None:
        forest.leaving[nodes] = _from_angles(self._frames(forest, nodes), values)

    def weigh(self, forest: Forest, nodes: Ints, candidates: Floats, territory: Territory) -> tuple[Floats, Floats]:
        leaving = _from_angles(self._frames(forest, nodes), candidates)
        parents, siblings = forest.parents[nodes], forest.siblings(nodes)
        forks = (leaving * forest.leaving[siblings, None]).sum(axis=2) * (nodes > parents + 1)[:, None]
        turns = (leaving * forest.arriving[parents, None]).sum(axis=2) * (forest.depths[nodes, None] > 1)
        return np.zeros(turns.shape), np.dstack([forks, forks**2, turns])


class Slack(Choice):
    """How much longer than its chord a segment is."""

    size, candidates, traits = 1, 6, 2

    def context(self, forest: Forest, nodes: Ints) -> Floats:
        frames = forest.frames(nodes, forest.chords(nodes))
        ends = [_into(frames, direction[nodes]) for direction in (forest.leaving, forest.arriving)]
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


CHOICES: dict[str, Choice] = {
    "parting": Parting(),
    "spread": Spread(),
    "fork": ForkPlace(),
    "calibre": Calibre(),
    "arrival": Arrival(),
    "departure": Departure(),
    "slack": Slack(),
}
