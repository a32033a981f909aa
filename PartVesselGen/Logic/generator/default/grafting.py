"""Continues the ends of a patient's trees with the matching parts of generated ones."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.default.key_graph_batch import STEPS
from PartVesselGen.Logic.generator.default.point_forest import SPACING, Segments
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Floats, Ints, Tree, curves

CUT_REACH = 0.7
"""An end may be a cut if it is at least this share as far from its root as the tree's farthest."""
PLACE_SCALE, REACH_SCALE, RADIUS_SCALE, OTHER_NAME_COST = 12.0, 5.0, 0.7, 4.0
"""The differences in position and in distance from the root (normalised units), and in log radius, that cost 1."""
UNUSED_COST = 6.0
"""What it costs that an end stays as it is, and, by their share of the tips, that a donor's subtrees go unused."""
RADIUS_FADE = 20.0
"""A graft starts with its end's radius, and has its own after about this many normalised units."""


def tree_segments(slot: int, tree: Tree) -> Segments:
    """A normalised tree as given segments: its root, and then its branches in their order."""
    lines = [curves.resample(branch.rows[:, XYZR], STEPS + 1) for branch in tree.branches]
    names = [VESSEL_NAMES.index(b.name) if b.name in VESSEL_NAMES else 0 for b in tree.branches]
    parents, count = [0, *(branch.parent + 1 for branch in tree.branches)], len(lines) + 1
    root = np.tile(lines[0][0], (STEPS + 1, 1))
    arrays = map(np.array, (parents, [root, *lines], [slot] * count, [0, *names], [True] * count))
    return Segments(*arrays)


def grafted(given: Sequence[Segments], donors: Sequence[Segments]) -> Segments:
    """Join the patient's trees into one case, each followed by what it takes from the donor that fits it best."""
    trees = []
    for number, own in enumerate(given):
        match = min((_Match.of(own, _tree_of(donor, number)) for donor in donors), key=lambda each: each.cost)
        trees.append(match.joined())
    starts = np.cumsum([0, *(len(tree.parents) for tree in trees)])
    parents = np.concatenate([tree.parents + start for tree, start in zip(trees, starts, strict=False)])
    return Segments(parents, *(np.concatenate([getattr(t, f.name) for t in trees]) for f in fields(Segments)[1:]))


def _tree_of(case: Segments, number: int) -> Segments:
    start, stop = np.append(np.flatnonzero(case.given), len(case.parents))[number : number + 2]
    return Segments(case.parents[start:stop] - start, *(getattr(case, f.name)[start:stop] for f in fields(case)[1:]))


@dataclass(frozen=True)
class _Match:
    given: Segments
    donor: Segments
    grafts: list[tuple[int, int]]
    """Pairs of a given end's node and the donor's point at which it goes on. No point is upstream of another."""
    cost: float

    @classmethod
    def of(cls, given: Segments, donor: Segments) -> "_Match":
        ends = np.setdiff1d(np.arange(len(given.parents)), given.parents)
        reaches = curves.norm(given.lines[ends, -1, XYZ] - given.lines[0, 0, XYZ])
        ends = ends[reaches >= CUT_REACH * reaches.max()]
        costs, feeds = _costs(given, ends, donor), _feeds(donor.parents)
        is_tip = feeds.sum(axis=1) == 1
        shares, is_free = feeds[:, is_tip].mean(axis=1)[donor.nodes], donor.fractions < 1
        grafts, total = [], UNUSED_COST * (len(ends) + 1.0)
        # Good fits go first, and a second end can then take only what is neither above nor below the first's.
        while (open_costs := np.where(is_free, costs, np.inf)).min() < UNUSED_COST:
            end, point = np.unravel_index(open_costs.argmin(), costs.shape)
            total += costs[end, point] - UNUSED_COST * (1 + shares[point])
            grafts.append((int(ends[end]), int(point)))
            costs[end], node = np.inf, donor.nodes[point]
            is_free &= ~(feeds[node] | feeds[:, node])[donor.nodes]
        return cls(given, donor, grafts, total / (len(ends) + 1))

    def joined(self) -> Segments:
        given, donor, feeds = self.given, self.donor, _feeds(self.donor.parents)
        parents, lines, names = given.parents.tolist(), list(given.lines), given.names.tolist()
        for end, point in self.grafts:
            first, start = donor.nodes[point], given.lines[end, -1]
            rest = curves.resample(
                donor.lines[first, min(round(donor.fractions[point] * STEPS), STEPS - 1) :], STEPS + 1
            )
            numbers = {donor.parents[first]: end}
            for node in np.flatnonzero(feeds[first]):
                line = (rest if node == first else donor.lines[node]) + np.append(start[XYZ] - rest[0, XYZ], 0)
                ratio, fade = start[RADIUS] / rest[0, RADIUS], curves.norm(line[:, XYZ] - start[XYZ]) / RADIUS_FADE
                line[:, RADIUS] *= ratio ** (np.exp(-fade) if ratio > 1 else 1)
                numbers[node] = len(parents)
                parents.append(numbers[donor.parents[node]])
                lines.append(line)
                names.append(donor.names[node])
        count = len(parents)
        slots, is_given = np.full(count, given.slots[0]), np.arange(count) < len(given.parents)
        return Segments(np.array(parents), np.array(lines), slots, np.array(names), is_given)


def _costs(given: Segments, ends: Ints, donor: Segments) -> Floats:
    """How unlike each end is each of the donor's points, in place, reach, heading, radius and name."""
    rows, headings = given.lines[ends, -1], np.array([curves.end_direction(given.lines[e], 2 * SPACING) for e in ends])
    own, others = rows[:, XYZ] - given.lines[0, 0, XYZ], donor.rows[:, XYZ] - donor.rows[0, XYZ]
    directions = curves.unit(others - others[donor.point_parents[donor.point_parents]])
    costs = (curves.norm(own[:, None] - others) / PLACE_SCALE) ** 2 + 1 - headings @ directions.T
    costs += ((curves.norm(own)[:, None] - curves.norm(others)) / REACH_SCALE) ** 2
    costs += np.minimum((np.log(rows[:, RADIUS, None] / donor.rows[:, RADIUS]) / RADIUS_SCALE) ** 2, 1)
    names = given.names[ends, None]
    return costs + OTHER_NAME_COST * ((names != donor.names[donor.nodes]) & (given.names.any() & donor.names.any()))


def _feeds(parents: Ints) -> Floats:
    """A matrix of which node is, or lies upstream of, which."""
    feeds = np.eye(len(parents), dtype=bool)
    for node in range(len(parents) - 1, 0, -1):
        feeds[parents[node]] |= feeds[node]
    return feeds
