"""Distances along a forest, for many pairs at once."""

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Floats, Ints


class Ancestry:
    def __init__(self, parents: Ints, lengths: Floats) -> None:
        """A root is its own parent, and `lengths` run from each node to its parent."""
        self._jumps = [parents]
        self._levels = (parents != np.arange(len(parents))).astype(int)
        self.heights = lengths * self._levels
        """Each node's distance from its root."""
        while ((jump := self._jumps[-1]) != jump[jump]).any():
            self.heights, self._levels = self.heights + self.heights[jump], self._levels + self._levels[jump]
            self._jumps.append(jump[jump])

    @property
    def roots(self) -> Ints:
        return self._jumps[-1]

    def meeting(self, first: Ints, second: Ints) -> Ints:
        """The lowest common ancestor of each pair, which must share a root."""
        deep, high = np.where(self._levels[first] > self._levels[second], [first, second], [second, first])
        climb = self._levels[deep] - self._levels[high]
        for power, jump in enumerate(self._jumps):
            deep = np.where(climb >> power & 1, jump[deep], deep)
        for jump in reversed(self._jumps):
            deep, high = np.where(jump[deep] != jump[high], [jump[deep], jump[high]], [deep, high])
        return np.where(deep == high, deep, self._jumps[0][deep])

    def distances(self, first: Ints, second: Ints) -> Floats:
        return self.heights[first] + self.heights[second] - 2 * self.heights[self.meeting(first, second)]
