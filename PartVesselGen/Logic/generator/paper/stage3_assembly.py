"""Stage 3: segments are scaled, turned and moved into place along the key graph."""

from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.generator.key_graph import KeyGraph
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Branch, Tree, make_rows


def assemble(graph: KeyGraph, segments: Sequence[Floats]) -> Tree:
    """The inverse of `take_apart`, depth first. Connectors vanish, so their forks become one again.

    A node's frame is the paper's two rotations in one: the first lays the segment's chord on the key
    graph's edge, and the second rolls the segment about it until its bulge faces the node's direction.
    """
    frames, scales = graph.frames, graph.scales_mm
    branches: list[Branch] = []
    waiting = [(graph.children[0, 0], -1)]
    while waiting:
        node, parent = waiting.pop()
        children = [child for child in graph.children[node] if child >= 0]
        if graph.lengths_mm[node] > 0 or not children:
            start, segment = graph.positions_mm[graph.parents[node]], segments[node]
            points = placed(segment[:, :3], start, frames[node], scales[node])
            points[0], points[-1] = start, graph.positions_mm[node]
            branches.append(Branch(make_rows(points, segment[:, 3]), parent))
            parent = len(branches) - 1
        waiting += [(child, parent) for child in reversed(children)]
    return Tree(tuple(branches), graph.kind)


def placed(points: Floats, starts: Floats, frames: Floats, scales: Floats) -> Floats:
    """Scaled, turned and moved: the points of one segment, or of many at once."""
    return starts[..., None, :] + np.asarray(scales)[..., None, None] * points @ frames


def pin_ends(segment: Floats) -> Floats:
    """A decoded segment, sheared so that it runs exactly from (0, 0, 0) to (1, 0, 0)."""
    share = np.linspace(0, 1, len(segment))[:, None]
    pinned = segment.copy()
    pinned[:, :3] -= (1 - share) * segment[0, :3] + share * (segment[-1, :3] - [1, 0, 0])
    return pinned
