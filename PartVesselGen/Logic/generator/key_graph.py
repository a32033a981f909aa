"""Decomposes a vessel tree into a binary key graph and one segment for each edge (Chen et al., section 3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Floats, Ints, Kind, Tree, curves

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
            side = 0 if children[parent, 0] < 0 else 1
            children[parent, side] = node
        return children

    @cached_property
    def depths(self) -> Ints:
        depths = np.zeros(len(self.parents), dtype=int)
        for node, parent in enumerate(self.parents[1:], 1):
            depths[node] = depths[parent] + 1
        return depths

    @property
    def chords_mm(self) -> Floats:
        """The vector from each segment's start to its end. The root's is zero."""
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
        """The length that each segment is divided by, to give it a chord of 1."""
        return np.maximum(curves.norm(self.chords_mm), MIN_CHORD_MM)


def decompose(tree: Tree) -> tuple[KeyGraph, list[Floats]]:
    """Return a tree's key graph, and each node's segment as rows of normalised x, y, z and radius in mm.

    A segment runs from (0, 0, 0) to (1, 0, 0) and bulges towards +y. The left child has the longer subtree.
    """
    subtree_lengths = tree.subtree_sums(np.array([branch.length_mm for branch in tree.branches]))
    parents = [-1]
    # The root's segment has zero length: the tree's first point, twice.
    lines = [tree.branches[0].rows[[0, 0], XYZR]]
    names = [""]
    # Each entry is a node, and the branches that leave it and are to become one child of it.
    stack = [(0, tree.children[-1])]
    while stack:
        parent, branches = stack.pop()
        if len(branches) == 1:
            line, last = _unbranched_segment(tree, branches[0])
            name = tree.branches[last].name
            branches = tree.children[last]
        else:  # A connector, which forks again where it starts.
            line = lines[parent][[-1, -1]]
            name = names[parent]
        node = len(lines)
        parents.append(parent)
        lines.append(line)
        names.append(name)
        if branches:
            *longer, shortest = sorted(branches, key=lambda index: -subtree_lengths[index])
            stack.append((node, [shortest]))
            stack.append((node, longer))
    graph = KeyGraph(
        parents=np.array(parents),
        positions_mm=np.array([line[-1, XYZ] for line in lines]),
        directions=np.array([_bulge_direction(line[:, XYZ]) for line in lines]),
        lengths_mm=np.array([curves.arc_lengths(line)[-1] for line in lines]),
        kind=tree.kind,
        names=tuple(names),
    )
    segments = []
    for line, frame, scale in zip(lines, graph.frames, graph.scales_mm, strict=True):
        local_points = (line[:, XYZ] - line[0, XYZ]) @ frame.T / scale
        segments.append(np.column_stack([local_points, line[:, RADIUS]]))
    return graph, segments


def _unbranched_segment(tree: Tree, first: int) -> tuple[Floats, int]:
    """Join a branch and its continuations up to the next fork or tip. Return the rows and the last branch's index."""
    parts = [tree.branches[first].rows[:, XYZR]]
    last = first
    while len(tree.children[last]) == 1:
        (last,) = tree.children[last]
        parts.append(tree.branches[last].rows[1:, XYZR])
    return np.concatenate(parts), last


def _bulge_direction(points: Floats) -> Floats:
    """Return the unit vector from the first point to the point that is farthest from the chord."""
    offsets = points[1:] - points[0]
    along = curves.unit(offsets[-1])
    distances_from_chord = curves.norm(offsets - np.outer(offsets @ along, along))
    return curves.unit(offsets[distances_from_chord.argmax()])


def place_points(points: Floats, starts: Floats, frames: Floats, scales: Floats) -> Floats:
    """Scale, rotate and translate points from a segment's local frame to the tree's. Works on batches too."""
    return starts[..., None, :] + np.asarray(scales)[..., None, None] * points @ frames
