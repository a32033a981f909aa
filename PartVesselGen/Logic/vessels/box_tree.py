"""A bounding volume hierarchy for kernels to search. Node 1 is the root, and node n has the children 2n and 2n + 1."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.compiled import subroutine
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.triples import Triple

MAX_DEPTH = 64
"""A search never has more nodes on its stack."""


class BoxTree(NamedTuple):
    lows: Floats
    """For each node, the least x, y and z of its items, and the least of any further columns."""
    highs: Floats
    items: Ints
    """The item at each leaf, which is node `len(items)` plus its number. An empty leaf has an inverted box."""


def box_tree(lows: Floats, highs: Floats) -> BoxTree:
    """Return the hierarchy of items with these boxes."""
    count = len(lows)
    leaf_count = 1 << (count - 1).bit_length()
    # A KD-tree halves the items again and again, and so does spreading them evenly over the leaves.
    order = KDTree(lows[:, :3] + highs[:, :3], leafsize=2, compact_nodes=False).indices
    leaves = np.arange(count) * leaf_count // count
    tree = BoxTree(
        np.full((2 * leaf_count, lows.shape[1]), np.inf),
        np.full((2 * leaf_count, lows.shape[1]), -np.inf),
        np.zeros(leaf_count, np.int64),
    )
    tree.items[leaves] = order
    for boxes, own, extreme in (tree.lows, lows, np.minimum), (tree.highs, highs, np.maximum):
        boxes[leaf_count + leaves] = own[order]
        first = leaf_count
        while first > 1:
            boxes[first // 2 : first] = extreme(boxes[first : 2 * first : 2], boxes[first + 1 : 2 * first : 2])
            first //= 2
    return tree


@subroutine
def squared_distance_to_box(lows: Floats, highs: Floats, node: int, point: Triple) -> float:
    total = 0.0
    for axis in range(3):
        total += max(lows[node, axis] - point[axis], point[axis] - highs[node, axis], 0.0) ** 2
    return total
