"""Connected components of a mask, found on its runs: stretches of true voxels along the last axis.

Vessels and their background both have few runs for their volume, so this is far faster than labelling each voxel.
"""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.vessels import Bools, Ints
from PartVesselGen.Logic.vessels.union_find import number_sets, unite


@dataclass(frozen=True)
class Runs:
    """A mask's runs in raster order, each with its component. Components are numbered from 0 in that order."""

    shape: tuple[int, ...]
    planes: Ints
    rows: Ints
    starts: Ints
    stops: Ints
    components: Ints

    @classmethod
    def of(cls, mask: Bools, diagonals_connect: bool) -> "Runs":
        """Find the 26-connected components, or without `diagonals_connect` the 6-connected ones."""
        # A false row after each plane, and a false voxel before each row, keep runs apart in the flattened array.
        shape = mask.shape[0] + 1, mask.shape[1] + 1, mask.shape[2] + 1
        padded = np.zeros(shape, bool)
        padded[:-1, :-1, 1:] = mask
        flat = padded.ravel()
        starts, stops = np.flatnonzero(flat[1:] != flat[:-1]).reshape(-1, 2).T.copy()
        row = shape[2]
        plane = shape[1] * row
        if diagonals_connect:
            components = _components(starts, stops, np.array([row, plane - row, plane, plane + row]), 1)
        else:
            components = _components(starts, stops, np.array([row, plane]), 0)
        planes, rows, columns = np.unravel_index(starts, shape)
        return cls(mask.shape, planes, rows, columns, columns + stops - starts, components)

    @property
    def component_count(self) -> int:
        return int(self.components.max(initial=-1)) + 1

    def voxels(self) -> tuple[Ints, Ints]:
        """Return the (n, 3) indices of the mask's voxels in raster order, and the component of each."""
        return self._voxels_of(np.arange(len(self.starts)))

    def labels_in_slice(self, axis: int, index: int) -> Ints:
        """Return one slice of the mask, with 0 for background and each component's number plus 1."""
        labels = np.zeros(np.delete(self.shape, axis), int)
        if axis == 2:
            crossing = (self.starts <= index) & (index < self.stops)
            labels[self.planes[crossing], self.rows[crossing]] = self.components[crossing] + 1
        else:
            voxels, components = self._voxels_of(np.flatnonzero((self.rows if axis == 1 else self.planes) == index))
            labels[voxels[:, 1 - axis], voxels[:, 2]] = components + 1
        return labels

    def _voxels_of(self, runs: Ints) -> tuple[Ints, Ints]:
        lengths = self.stops[runs] - self.starts[runs]
        owners = np.repeat(runs, lengths)
        columns = self.stops[owners] + np.arange(len(owners)) - np.repeat(lengths.cumsum(), lengths)
        return np.column_stack([self.planes[owners], self.rows[owners], columns]), self.components[owners]


@kernel
def _components(starts: Ints, stops: Ints, offsets: Ints, reach: int) -> Ints:
    """Return each run's component. Runs join those that lie an offset earlier, or within `reach`."""
    parents = np.arange(len(starts))
    for offset in offsets:
        first = 0
        for run in range(len(starts)):
            while stops[first] + reach <= starts[run] - offset:
                first += 1
            other = first
            while other < run and starts[other] - reach < stops[run] - offset:
                unite(parents, run, other)
                other += 1
    return number_sets(parents)
