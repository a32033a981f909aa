"""Decomposes a vessel tree into a binary key graph and one segment for each edge (Chen et al., section 3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Ints, Kind, Tree, curves

MIN_CHORD_MM = 1e-6
"""Lower bound on the chord that a segment is normalised by, so that a closed loop does not divide by zero."""


@dataclass(frozen=True, eq=False)
class KeyGraph:
    """A binary tree of a vessel tree's root (node 0), forks and tips. Each node describes the segment that ends at it.

    Parents come before their children. The root has one child and a fork two. A fork with more branches becomes several
    forks at one position, joined by zero-length segments called connectors.
    """

    parents: Ints
    positions_mm: Floats
    directions: Floats
    """The unit vector from each segment's start to its point farthest from the chord."""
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
        """The paper's geometric descriptor C of each segment: length, chord, curvature (1 - chord / length), depth."""
        chords = curves.norm(self.chords_mm)
        curvatures = (self.lengths_mm - chords) / np.maximum(self.lengths_mm, curves.TINY)
        return np.column_stack([self.lengths_mm, chords, curvatures, self.depths])

    @property
    def frames(self) -> Floats:
        """Each segment's orthonormal frame: x along its chord, and y towards its point farthest from the chord."""
        return curves.frames(self.chords_mm, self.directions)

    @property
    def scales_mm(self) -> Floats:
        return np.maximum(curves.norm(self.chords_mm), MIN_CHORD_MM)


def decompose(tree: Tree) -> tuple[KeyGraph, list[Floats]]:
    """Return a tree's key graph, and each node's segment as rows of normalised x, y, z and radius in mm.

    A segment runs from (0, 0, 0) to (1, 0, 0) and bulges towards +y. The left child has the longer subtree.
    """
    subtree_lengths = tree.subtree_sums(np.array([branch.length_mm for branch in tree.branches]))
    parents, lines = [-1], [tree.branches[0].rows[[0, 0], :4]]
    stack, names = [(0, tree.children[-1])], [""]
    while stack:
        parent, siblings = stack.pop()
        line, name = lines[parent][[-1, -1]], names[parent]
        if len(siblings) == 1:
            line = line[:0]
        while len(siblings) == 1:
            line = np.concatenate([line, tree.branches[siblings[0]].rows[int(len(line) > 0) :, :4]])
            name, siblings = tree.branches[siblings[0]].name, tree.children[siblings[0]]
        if siblings:
            *larger, smallest = sorted(siblings, key=lambda index: -subtree_lengths[index])
            stack += [(len(lines), [smallest]), (len(lines), larger)]
        parents.append(parent)
        lines.append(line)
        names.append(name)
    graph = KeyGraph(
        np.array(parents),
        np.array([line[-1, XYZ] for line in lines]),
        np.array([_bulge_direction(line[:, XYZ]) for line in lines]),
        np.array([curves.arc_lengths(line)[-1] for line in lines]),
        tree.kind,
        tuple(names),
    )
    return graph, [
        np.column_stack([(line[:, XYZ] - line[0, XYZ]) @ frame.T / scale, line[:, RADIUS]])
        for line, frame, scale in zip(lines, graph.frames, graph.scales_mm, strict=True)
    ]


def _bulge_direction(points: Floats) -> Floats:
    offsets = points[1:] - points[0]
    along = curves.unit(offsets[-1])
    return curves.unit(offsets[curves.norm(offsets - np.outer(offsets @ along, along)).argmax()])


def place_points(points: Floats, starts: Floats, frames: Floats, scales: Floats) -> Floats:
    """Scale, rotate and translate points from a segment's local frame to the tree's. Works on batches too."""
    return starts[..., None, :] + np.asarray(scales)[..., None, None] * points @ frames
