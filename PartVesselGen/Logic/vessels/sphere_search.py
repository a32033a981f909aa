"""Finds the sphere (x, y, z, radius) that a point is deepest in, by the power distance d² - r²."""

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.vessels.arrays import RADIUS, XYZ, XYZR, Bools, Floats, Ints
from PartVesselGen.Logic.vessels.box_tree import MAX_DEPTH, BoxTree, box_tree, squared_distance_to_box
from PartVesselGen.Logic.vessels.triples import dot, minus, row


class SphereSearch:
    """It is fastest if consecutive points lie close together."""

    def __init__(self, spheres: Floats) -> None:
        self._spheres = np.array(spheres[:, XYZR], float, order="C")
        self._tree = box_tree(self._spheres, self._spheres)

    def deepest(self, points_mm: Floats) -> Ints:
        return _search(np.ascontiguousarray(points_mm, float), self._spheres, self._tree, False)

    def contains(self, points_mm: Floats) -> Bools:
        return _search(np.ascontiguousarray(points_mm, float), self._spheres, self._tree, True) >= 0


def within_spheres(points_mm: Floats, spheres: Floats, growth_mm: float) -> Bools:
    """Return which points lie inside any of the spheres, once those have grown by `growth_mm`."""
    return SphereSearch(np.column_stack([spheres[:, XYZ], spheres[:, RADIUS] + growth_mm])).contains(points_mm)


@kernel
def _search(points: Floats, spheres: Floats, tree: BoxTree, only_containing: bool) -> Ints:
    """Return each point's deepest sphere or, with `only_containing`, any that it lies in or else -1."""
    lows, highs, items = tree
    found = np.empty(len(points), np.int64)
    stack = np.empty(MAX_DEPTH, np.int64)
    best = 0
    for number in range(len(points)):
        point = row(points, number)
        offset = minus(point, row(spheres, best))
        least = dot(offset, offset) - spheres[best, RADIUS] ** 2
        if only_containing:
            least = min(least, 0.0)
        stack[0] = 1
        size = 1
        while size and not (only_containing and least < 0):
            size -= 1
            node = stack[size]
            # At a leaf, whose box is its sphere's centre, this bound is the power distance itself.
            power = squared_distance_to_box(lows, highs, node, point) - max(highs[node, RADIUS], 0.0) ** 2
            if power < least and node < len(items):
                stack[size], stack[size + 1] = 2 * node, 2 * node + 1
                size += 2
            elif power < least:
                best, least = items[node - len(items)], power
        found[number] = -1 if only_containing and least == 0 else best
    return found
