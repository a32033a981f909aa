"""A tree taken apart into a binary key graph and its segments (Chen et al., section 3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.kinds import Kind

SHORTEST_CHORD_MM = 1e-6
"""Segments are scaled by at least this, so that one which returns to its start survives too."""


@dataclass(frozen=True, eq=False)
class KeyGraph:
    """Node 0 is the root; every other node is a fork or tip, and describes the segment that ends there.

    Parents come first. The root has one child and a fork two. A fork of more branches becomes several
    forks at one place, joined by connectors: segments of no length.
    """

    parents: Ints
    positions_mm: Floats
    directions: Floats
    """From the segment's start towards its point farthest from the chord."""
    lengths_mm: Floats
    kind: Kind = Kind.UNKNOWN
    names: tuple[str, ...] = ()

    @cached_property
    def children(self) -> Ints:
        """Each node's left and right child; -1 where there is none."""
        children = np.full((len(self.parents), 2), -1)
        for node, parent in enumerate(self.parents[1:], 1):
            children[parent, int(children[parent, 0] >= 0)] = node
        return children

    @cached_property
    def depths(self) -> Ints:
        depths = np.zeros(len(self.parents), dtype=int)
        for node, parent in enumerate(self.parents[1:], 1):
            depths[node] = depths[parent] + 1
        return depths

    @property
    def chords_mm(self) -> Floats:
        return self.positions_mm - self.positions_mm[np.maximum(self.parents, 0)]

    @property
    def descriptors(self) -> Floats:
        """The paper's C: length, chord length, curvature (1 - chord / length) and depth."""
        chords = curves.norm(self.chords_mm)
        curvatures = (self.lengths_mm - chords) / np.maximum(self.lengths_mm, curves.TINY)
        return np.column_stack([self.lengths_mm, chords, curvatures, self.depths])

    @property
    def frames(self) -> Floats:
        """Each segment's own axes: along its chord, towards its bulge, and square to both."""
        return curves.frames(self.chords_mm, self.directions)

    @property
    def scales_mm(self) -> Floats:
        return np.maximum(curves.norm(self.chords_mm), SHORTEST_CHORD_MM)


def take_apart(tree: Tree) -> tuple[KeyGraph, list[Floats]]:
    """The key graph, and for each node its segment: rows of x, y, z and radius in mm.

    A segment runs from (0, 0, 0) to (1, 0, 0) and bulges towards +y. The left child is the one with more
    vessel beyond it.
    """
    beyond = tree.subtree_sums(np.array([branch.length_mm for branch in tree.branches]))
    parents, lines = [-1], [tree.branches[0].rows[[0, 0], :4]]
    waiting, names = [(0, tree.children[-1])], [""]
    while waiting:
        parent, siblings = waiting.pop()
        line, name = lines[parent][[-1, -1]], names[parent]
        if len(siblings) == 1:
            line = line[:0]
        while len(siblings) == 1:
            line = np.concatenate([line, tree.branches[siblings[0]].rows[int(len(line) > 0) :, :4]])
            name, siblings = tree.branches[siblings[0]].name, tree.children[siblings[0]]
        if siblings:
            *larger, smallest = sorted(siblings, key=lambda index: -beyond[index])
            waiting += [(len(lines), [smallest]), (len(lines), larger)]
        parents.append(parent)
        lines.append(line)
        names.append(name)
    graph = KeyGraph(
        np.array(parents),
        np.array([line[-1, :3] for line in lines]),
        np.array([_bulge_direction(line[:, :3]) for line in lines]),
        np.array([curves.arc_lengths(line)[-1] for line in lines]),
        tree.kind,
        tuple(names),
    )
    return graph, [
        np.column_stack([(line[:, :3] - line[0, :3]) @ frame.T / scale, line[:, 3]])
        for line, frame, scale in zip(lines, graph.frames, graph.scales_mm, strict=True)
    ]


def _bulge_direction(points: Floats) -> Floats:
    offsets = points[1:] - points[0]
    along = curves.unit(offsets[-1])
    return curves.unit(offsets[curves.norm(offsets - np.outer(offsets @ along, along)).argmax()])
