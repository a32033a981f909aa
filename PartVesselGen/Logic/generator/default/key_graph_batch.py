"""Many key graphs in one set of arrays, with what each node knows about the vessels beyond it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.generator.key_graph import KeyGraph, take_apart
from PartVesselGen.Logic.generator.paper.stage3_assembly import placed
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.case import Tree

STEPS = 64
"""Every segment is this many equal steps."""
TANGENT_REACH = 2.5
"""A segment's direction at an end is taken over this many units."""
MIN_SPREAD = 1.0
FILLET_RADII = 2.5
"""A child turns from its parent's direction and radius to its own over this many of the fork's radii."""
CONNECTOR = 0.7
"""The length given to the connector of a trifurcation."""
NAMES = "", "LM", "LAD", "LCx", "RCA", "RI", "R-PDA", "L-PDA"
"""The vessels that are learned by name."""
_FAR = 1e5

Chance = Callable[[Ints, int, int], Floats]
"""For each of these ascending nodes, so many uniform and then Gaussian numbers from its own case's generator."""


@dataclass(eq=False)
class Forest:
    """Lengths are in units of the `Space`.

    A tree of n tips has 2n nodes: its root, and then the others in preorder with the child of more tips on the
    left. So a node's place follows from the counts of tips alone. Each node but a root is also a segment.
    """

    trees: Ints
    roots: Ints
    """For each tree."""
    slots: Ints
    """For each tree."""
    normals: Floats
    """For each tree, the direction in which its territory is thinnest."""
    parents: Ints
    """A root is its own."""
    depths: Ints
    tips: Ints
    names: Ints
    """Places in `NAMES`."""
    centres: Floats
    """Of the tips beyond the node."""
    spreads: Floats
    """The log of those tips' standard deviation along each axis; 0 for fewer than three."""
    ends: Floats
    calibres: Floats
    """The log of the segment's mean radius."""
    leaving: Floats
    arriving: Floats
    lengths: Floats

    @classmethod
    def blank(cls, tips: Ints, slots: Ints, normals: Floats) -> "Forest":
        """Trees of which only the roots and first segments have their place."""
        count, roots = 2 * tips.sum(), 2 * (np.cumsum(tips) - tips)
        trees = np.repeat(np.arange(len(tips)), 2 * tips)
        forest = cls(
            trees, roots, slots, normals[slots], roots[trees], np.zeros(count, int), tips[trees], np.zeros(count, int),
            *(np.zeros(shape) for shape in ((count, 3), (count, 3), (count, 3), count, (count, 3), (count, 3), count)),
        )  # fmt: skip
        forest.depths[roots + 1] = 1
        return forest

    def children(self, forks: Ints) -> tuple[Ints, Ints]:
        return forks + 1, forks + 2 * self.tips[forks + 1]

    def split(self, forks: Ints, right_tips: Ints) -> None:
        self.tips[forks + 1] = self.tips[forks] - right_tips
        left, right = self.children(forks)
        self.tips[right] = right_tips
        for child in (left, right):
            self.parents[child], self.depths[child] = forks, self.depths[forks] + 1

    def siblings(self, nodes: Ints) -> Ints:
        """A tree's first segment has none, and gives the root."""
        parents = self.parents[nodes]
        left, right = self.children(parents)
        return np.where(self.depths[nodes] > 1, left + right - nodes, parents)

    def neighbours(self, nodes: Ints, count: int) -> Floats:
        """The centres of the nearest other subtrees of each node's tree, as they stand at that node's level."""
        result = np.empty((len(nodes), count, 3))
        for depth in np.unique(self.depths[nodes]):
            own = self.depths[nodes] == depth
            level = np.flatnonzero(
                (self.depths == depth) | ((self.depths > 0) & (self.depths < depth) & (self.tips == 1))
            )
            # A fourth coordinate keeps the trees apart, and one far point stands in for missing neighbours.
            keys, asked = (np.column_stack([self.centres[n], _FAR * self.trees[n]]) for n in (level, nodes[own]))
            found = KDTree(keys).query(asked, range(2, count + 2), distance_upper_bound=_FAR / 2)[1]
            result[own] = np.vstack([self.centres[level], np.full(3, _FAR)])[found]
        return result

    def starts(self, nodes: Ints) -> Floats:
        return self.ends[self.parents[nodes]]

    def chords(self, nodes: Ints) -> Floats:
        return self.ends[nodes] - self.starts(nodes)

    def frames(self, nodes: Ints, axes: Floats) -> Floats:
        return curves.frames(axes, self.normals[self.trees[nodes]])

    @cached_property
    def segments(self) -> Ints:
        return np.setdiff1d(np.arange(len(self.trees)), self.roots)


def forest_of(trees: Sequence[tuple[int, Tree]], normals: Floats) -> tuple[Forest, Floats]:
    """The forest of real trees, already in its units, and each node's segment as rows of x, y, z and radius."""
    parts = [_ordered(*take_apart(tree)) for _, tree in trees]
    slots, counts = np.array([slot for slot, _ in trees]), np.array([len(tips) // 2 for tips, _, _ in parts])
    forest, lines = Forest.blank(counts, slots, normals), np.concatenate([lines for _, _, lines in parts])
    tips, nodes = np.concatenate([tips for tips, _, _ in parts]), forest.roots + 1
    while len(nodes := nodes[forest.tips[nodes] > 1]):
        forest.split(nodes, tips[nodes] - tips[nodes + 1])
        nodes = np.concatenate(forest.children(nodes))
    forest.names[:] = np.concatenate([names for _, names, _ in parts])
    forest.names[forest.roots] = 0
    forest.ends[:] = lines[:, -1, :3]

    # In preorder a subtree is a run of nodes, so its sums are differences of running sums.
    is_tip = (forest.tips == 1) & (forest.depths > 0)
    sums = np.cumsum(np.pad(np.hstack([forest.ends, forest.ends**2]) * is_tip[:, None], [(1, 0), (0, 0)]), axis=0)
    nodes = np.arange(len(tips))
    means = (sums[nodes + 2 * tips - (forest.depths > 0)] - sums[nodes]) / tips[:, None]
    forest.centres[:] = means[:, :3]
    forest.spreads[:] = np.log(np.abs(means[:, 3:] - means[:, :3] ** 2) + MIN_SPREAD**2) / 2 * (tips > 2)[:, None]

    steps = np.diff(lines[..., :3], axis=1)
    forest.lengths[:] = curves.norm(steps).sum(axis=1)
    weights = reach_weights(forest.lengths)
    forest.leaving[:] = curves.unit(np.einsum("ns,nsi->ni", weights, steps))
    forest.arriving[:] = curves.unit(np.einsum("ns,nsi->ni", weights[:, ::-1], steps))
    # Just after a fork the radius is still the parent's. Assembly puts that back, so it is not learned.
    fillets = np.minimum(FILLET_RADII * lines[:, 0, 3] / np.maximum(forest.lengths, curves.TINY), 0.5) * (
        forest.depths > 1
    )
    places = np.maximum(np.arange(STEPS + 1), np.rint(STEPS * fillets).astype(int)[:, None])
    lines[..., 3] = np.take_along_axis(lines[..., 3], places, axis=1)
    forest.calibres[:] = np.log(lines[..., 3].mean(axis=1))
    forest.calibres[forest.roots] = forest.calibres[forest.roots + 1]
    return forest, lines


def reach_weights(lengths: Floats) -> Floats:
    """How much each step of a segment counts towards the direction in which it leaves."""
    reach = STEPS * np.minimum(TANGENT_REACH / np.maximum(lengths, curves.TINY), 0.45)
    weights = np.clip(reach[:, None] - np.arange(STEPS), 0, 1)
    return weights / weights.sum(axis=1, keepdims=True)


def _ordered(graph: KeyGraph, segments: list[Floats]) -> tuple[Ints, Ints, Floats]:
    """Each node's tips, name and segment, in the forest's order."""
    tips = (graph.children[:, 0] < 0).astype(int)
    sums = graph.positions_mm * tips[:, None]
    for node in range(len(tips) - 1, 0, -1):
        tips[graph.parents[node]] += tips[node]
        sums[graph.parents[node]] += sums[node]
    centres, positions = sums / tips[:, None], graph.positions_mm.copy()
    for node in np.flatnonzero(graph.lengths_mm == 0)[1:]:
        start = positions[graph.parents[node]]
        positions[node] = start + CONNECTOR * curves.frames(centres[node] - start, np.ones(3))[0]
        segments[node] = segments[node] + [[0, 0, 0, 0], [1, 0, 0, 0]]
    graph = replace(graph, positions_mm=positions)
    order, waiting = [0], [graph.children[0, 0]]
    while waiting:
        order.append(node := waiting.pop())
        children = graph.children[node][graph.children[node] >= 0]
        waiting += sorted(children, key=lambda child: (tips[child], curves.norm(centres[child] - positions[node])))
    lines = np.array([_averaged(segment) for segment in segments])
    starts = positions[np.maximum(graph.parents, 0)]
    lines[..., :3] = placed(lines[..., :3], starts, graph.frames, graph.scales_mm)
    names = np.array([NAMES.index(name) if name in NAMES else 0 for name in graph.names])
    return tips[order], names[order], lines[order]


def _averaged(segment: Floats) -> Floats:
    """Radii are averaged over each step, as they are noisy where positions are not."""
    fine = curves.resample(segment, 4 * STEPS + 1)
    fine[:, 3] = np.convolve(np.pad(fine[:, 3], 2, mode="edge"), np.full(5, 0.2), "valid")
    return fine[::4]
