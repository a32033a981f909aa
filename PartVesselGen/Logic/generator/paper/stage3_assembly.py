"""Stage 3 of the paper: scales, rotates and translates each segment onto its edge of the key graph."""

from collections.abc import Sequence

from PartVesselGen.Logic.generator.key_graph import KeyGraph, place_points
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Branch, Floats, Tree, make_rows


def assemble(graph: KeyGraph, segments: Sequence[Floats]) -> Tree:
    """Build a tree from a key graph and its segments, depth first. The inverse of `decompose`; connectors are dropped.

    A node's frame combines the paper's two rotations: one aligns the segment's chord with the key graph's edge, and the
    other rolls the segment about that edge until its bulge faces the node's direction.
    """
    frames = graph.frames
    scales = graph.scales_mm
    branches: list[Branch] = []
    # Each entry is a node, and the index of the branch that its segment continues.
    stack = [(graph.children[0, 0], -1)]
    while stack:
        node, parent = stack.pop()
        children = [child for child in graph.children[node] if child >= 0]
        is_connector = graph.lengths_mm[node] == 0 and len(children) > 0
        if not is_connector:
            start = graph.positions_mm[graph.parents[node]]
            segment = segments[node]
            points = place_points(segment[:, XYZ], start, frames[node], scales[node])
            points[0] = start
            points[-1] = graph.positions_mm[node]
            branches.append(Branch(make_rows(points, segment[:, RADIUS]), parent))
            parent = len(branches) - 1
        stack += [(child, parent) for child in reversed(children)]
    return Tree(tuple(branches), graph.kind)
