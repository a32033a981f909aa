"""Bounding-box arithmetic and block reads, for processing volumes of any size one block at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, Protocol

import numpy as np

from PartVesselGen.Logic.runtime import Progress, silent
from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.vessels import Bools, Floats, Ints
from PartVesselGen.Logic.vessels.volume import foreground_indices

EDGE = 128
"""Default side of a block, in voxels. With its halo and working arrays a block takes a few hundred MB at most."""
VESSEL_PROBABILITY = 0.5
"""In a probability map, a voxel is vessel from this value up."""

Box = Ints
"""A bounding box as a (2, 3) array of voxel indices: the start, and the exclusive stop."""
BlockMap = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]], str], Iterable[Any]]
"""A serial or parallel starmap: `run(function, argument_tuples, progress_label)` yields the results in order."""


class VoxelArray(Protocol):
    """A sliceable 3D array, in memory or on disk. Integer values are labels, and floats are probabilities."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


def serial_map(progress: Progress = silent) -> BlockMap:
    """Return a `BlockMap` that makes the calls one after another in this process."""

    def run(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], label: str) -> Iterator[Any]:
        for done, arguments in enumerate(calls, 1):
            result = function(*arguments)
            progress(label, done, len(calls))
            yield result

    return run


def tiles(box: Box, edge: int) -> list[Box]:
    """Split a box into blocks of at most `edge` voxels a side."""
    starts = product(*(range(low, high, edge) for low, high in box.T))
    return [np.array([start, np.minimum(np.add(start, edge), box[1])]) for start in starts]


def whole(shape: Sequence[int]) -> Box:
    """Return the box that covers a whole volume of this shape."""
    return np.array([(0, 0, 0), shape])


def grown(box: Box, margin: int | Ints) -> Box:
    """Return the box with `margin` voxels added on every side."""
    return np.array([box[0] - margin, box[1] + margin])


def common(one: Box, other: Box) -> Box:
    """Return the intersection of two boxes."""
    return np.array([np.maximum(one[0], other[0]), np.minimum(one[1], other[1])])


def enclosing(boxes: Sequence[Box]) -> Box:
    """Return the smallest box that contains all of the boxes."""
    return np.array([np.min(boxes, axis=0)[0], np.max(boxes, axis=0)[1]])


def slices(box: Box) -> tuple[slice, ...]:
    """Return the slices that index the box in an array."""
    return tuple(slice(low, high) for low, high in box.T.tolist())


def box_of(index: Sequence[slice], shape: Sequence[int]) -> Box:
    """Return the box that these slices select in an array of this shape."""
    return np.array([part.indices(size)[:2] for part, size in zip(index, shape, strict=True)]).T


def read(voxels: VoxelArray, box: Box) -> Floats:
    """Return the voxels in a box, zero-padded where the box extends beyond the volume."""
    clipped = common(box, whole(voxels.shape))
    values = np.asarray(voxels[slices(clipped)])
    if (clipped == box).all():
        return values
    return np.pad(values, np.abs(clipped - box).T)


def is_vessel(values: Floats) -> Bools:
    """Return the foreground of a probability map (floats) or of a label map (integers)."""
    if values.dtype.kind == "f":
        return values >= VESSEL_PROBABILITY
    return values.copy() if values.dtype == bool else values > 0  # NumPy compares booleans with 0 slowly.


def read_mask(voxels: VoxelArray, box: Box) -> Bools:
    """Return the foreground in a box. Voxels beyond the volume are background."""
    return is_vessel(read(voxels, box))


def bounding_box(mask: Bools) -> Box | None:
    """Return the smallest box around the true voxels, or None if there are none."""
    planes = np.flatnonzero(mask.any(axis=(1, 2)))
    if not len(planes):
        return None
    projection = mask[planes[0] : planes[-1] + 1].any(axis=0)
    rows = np.flatnonzero(projection.any(axis=1))
    columns = np.flatnonzero(projection.any(axis=0))
    return np.array([[planes[0], rows[0], columns[0]], [planes[-1] + 1, rows[-1] + 1, columns[-1] + 1]])


def indices(mask: Bools | Ints) -> Ints:
    """Return the (n, 3) indices of the voxels above 0, like `np.argwhere` but much faster on a sparse mask."""
    return np.column_stack(np.unravel_index(foreground_indices(mask), mask.shape))


def surface_voxels(mask: Bools) -> Bools:
    """Return the foreground voxels with a background face neighbour. The result omits the mask's one-voxel halo."""
    return _surface_voxels(np.ascontiguousarray(mask))


@kernel
def _surface_voxels(mask: Bools) -> Bools:
    planes, rows, columns = mask.shape
    surface = np.empty((planes - 2, rows - 2, columns - 2), np.bool_)
    for plane in range(planes - 2):
        for row in range(rows - 2):
            line = mask[plane + 1, row + 1]
            above, below = mask[plane, row + 1], mask[plane + 2, row + 1]
            before, after = mask[plane + 1, row], mask[plane + 1, row + 2]
            for x in range(columns - 2):
                is_covered = line[x] & line[x + 2] & above[x + 1] & below[x + 1] & before[x + 1] & after[x + 1]
                surface[plane, row, x] = line[x + 1] & ~is_covered
    return surface
