"""The voxels that a case was extracted from, kept small enough to travel with it."""

from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.volume import LabelVolume


@dataclass(frozen=True, eq=False)
class Mask:
    edges: Ints
    """The places in the flattened array at which runs of vessel start and stop, in turn."""
    shape: tuple[int, ...]
    axes_mm: Floats
    origin_mm: Floats

    @classmethod
    def of(cls, volume: LabelVolume) -> "Mask":
        flat = np.flatnonzero(volume.labels)
        first = np.diff(flat, prepend=-2) > 1
        edges = np.column_stack([flat[first], flat[np.roll(first, -1)] + 1]).ravel()
        return cls(edges, volume.labels.shape, volume.axes_mm, volume.origin_mm)

    def transformed(self, matrix: Floats, shift_mm: Floats | float) -> "Mask":
        return replace(self, axes_mm=self.axes_mm @ matrix.T, origin_mm=self.origin_mm @ matrix.T + shift_mm)

    def around(self, points_mm: Floats, margin_mm: float) -> LabelVolume:
        """A box of 0 and 1 that holds these points and the margin."""
        grid = LabelVolume(np.zeros((0, 0, 0)), self.axes_mm, self.origin_mm)
        places, margin = grid.to_indices(points_mm), margin_mm / grid.spacing_mm
        low, high = np.floor(places.min(axis=0) - margin).astype(int), np.ceil(places.max(axis=0) + margin).astype(int)
        starts, lengths = self.edges[::2], np.diff(self.edges)[::2]
        flat = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        indices = np.column_stack(np.unravel_index(flat, self.shape))
        labels = np.zeros(high - low + 1, np.uint8)
        labels[tuple((indices[((indices >= low) & (indices <= high)).all(axis=1)] - low).T)] = 1
        return LabelVolume(labels, self.axes_mm, grid.to_mm(low))
