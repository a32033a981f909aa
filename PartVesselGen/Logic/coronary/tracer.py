"""Follows an artery through the forks of a coronary tree that is in the heart's usual pose."""

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Tree, curves

LOOK_AHEAD_MM = 20.0
"""The length of centerline over which a branch's direction and radius are measured."""
MIN_VESSEL_MM = 8.0
"""A shorter branch is a stub, and gets no name of its own."""
GROOVE_DIRECTIONS = {"LAD": np.array([0.6, 0.8, 0.0]), "LCx": np.array([0.6, -0.8, 0.0])}
"""For an artery, the RAS direction that favours it over its side branches, which tend to leave towards the left."""


class ArteryTracer:
    """Measures the branches of one tree, given by their indices, and picks an artery's continuation at each fork."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.subtree_volumes_mm3 = tree.subtree_sums(np.array([branch.volume_mm3 for branch in tree.branches]))
        self.subtree_lengths_mm = tree.subtree_sums(np.array([branch.length_mm for branch in tree.branches]))

    def largest(self, indices: list[int]) -> int:
        """Return the branch whose subtree has the largest volume."""
        return max(indices, key=lambda index: self.subtree_volumes_mm3[index])

    def heading(self, index: int) -> Floats:
        """Return the unit direction in which the vessel runs from the start of this branch."""
        rows = self._centerline_ahead(index)
        return curves.unit(rows[-1, XYZ] - rows[0, XYZ])

    def radius_mm(self, index: int) -> float:
        """Return the vessel's median radius, leaving out the samples nearest to its fork."""
        return float(np.median(self._centerline_ahead(index)[2:, RADIUS]))

    def is_long(self, index: int) -> bool:
        """Return whether a branch, with all that it feeds, is long enough to be named."""
        return bool(self.subtree_lengths_mm[index] > MIN_VESSEL_MM)

    def follow(self, index: int, name: str = "") -> list[int]:
        """Return the indices of the branches that continue an artery from branch `index` (excluded) to its tip.

        At each fork the child is chosen by subtree volume, radius and, for the LAD or LCx, direction. An `index` of -1
        starts at the root.
        """
        groove_direction = GROOVE_DIRECTIONS.get(name, np.zeros(3))

        def score(child: int) -> float:
            alignment = self.heading(child) @ groove_direction
            return float(0.5 * np.log(self.subtree_volumes_mm3[child]) + np.log(self.radius_mm(child)) + alignment)

        path = []
        while self.tree.children[index]:
            index = max(self.tree.children[index], key=score)
            path.append(index)
        return path

    def _centerline_ahead(self, index: int) -> Floats:
        """Sample the next `LOOK_AHEAD_MM` of centerline from this branch, taking the largest subtree at forks."""
        rows = self.tree.branches[index].rows
        while curves.arc_lengths(rows)[-1] < LOOK_AHEAD_MM and self.tree.children[index]:
            index = self.largest(self.tree.children[index])
            rows = np.concatenate([rows, self.tree.branches[index].rows[1:]])
        length_mm = min(LOOK_AHEAD_MM, curves.arc_lengths(rows)[-1])
        return curves.at(rows, np.linspace(0, length_mm, 10))
