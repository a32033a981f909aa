"""Follows an artery through the forks of a coronary tree that is in the heart's usual pose."""

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Tree, curves

LOOK_AHEAD_MM = 20.0
MIN_VESSEL_MM = 8.0
"""A shorter branch is a stub, and gets no name of its own."""
GROOVE_DIRECTIONS = {"LAD": np.array([0.6, 0.8, 0.0]), "LCx": np.array([0.6, -0.8, 0.0])}
"""For an artery, the RAS direction that favours it over its side branches, which tend to leave towards the left."""


class ArteryTracer:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.volumes = tree.subtree_sums(np.array([branch.volume_mm3 for branch in tree.branches]))
        self.lengths = tree.subtree_sums(np.array([branch.length_mm for branch in tree.branches]))

    def ahead(self, index: int) -> Floats:
        """Sample the next `LOOK_AHEAD_MM` of centerline from this branch, taking the largest subtree at forks."""
        rows = self.tree.branches[index].rows
        while curves.arc_lengths(rows)[-1] < LOOK_AHEAD_MM and self.tree.children[index]:
            index = max(self.tree.children[index], key=lambda child: self.volumes[child])
            rows = np.concatenate([rows, self.tree.branches[index].rows[1:]])
        return curves.at(rows, np.linspace(0, min(LOOK_AHEAD_MM, curves.arc_lengths(rows)[-1]), 10))

    def heading(self, index: int) -> Floats:
        rows = self.ahead(index)
        return curves.unit(rows[-1, XYZ] - rows[0, XYZ])

    def radius_mm(self, index: int) -> float:
        return float(np.median(self.ahead(index)[2:, RADIUS]))

    def is_long(self, *branches: int) -> bool:
        return bool(self.lengths[list(branches)].min() > MIN_VESSEL_MM)

    def follow(self, index: int, name: str = "") -> list[int]:
        """Trace an artery downstream of a branch, choosing children by subtree volume, radius and direction."""

        def score(child: int) -> float:
            alignment = self.heading(child) @ GROOVE_DIRECTIONS.get(name, np.zeros(3))
            return float(0.5 * np.log(self.volumes[child]) + np.log(self.radius_mm(child)) + alignment)

        path = []
        while self.tree.children[index]:
            path.append(index := max(self.tree.children[index], key=score))
        return path
