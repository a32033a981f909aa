"""A mask as kernels read it: interpolated between its voxels, with the wall where that gives one half."""

from typing import NamedTuple

import numpy as np

from PartVesselGen.Logic.runtime.compiled import subroutine
from PartVesselGen.Logic.vessels import Floats, Ints, LabelVolume
from PartVesselGen.Logic.vessels.triples import Triple, minus, plus, row, times

WALL_LEVEL = 0.5


class MaskGrid(NamedTuple):
    labels: Ints
    """A contiguous uint8 array of zeros and ones."""
    inverse_axes: Floats
    origin_mm: Triple
    voxel_mm: float


def grid_of(mask: LabelVolume) -> MaskGrid:
    x, y, z = map(float, mask.origin_mm)
    return MaskGrid(np.ascontiguousarray(mask.labels, np.uint8), mask.inverse_axes, (x, y, z), mask.voxel_mm)


@subroutine
def index_step(grid: MaskGrid, step_mm: Triple) -> Triple:
    matrix = grid.inverse_axes
    return plus(
        plus(times(row(matrix, 0), step_mm[0]), times(row(matrix, 1), step_mm[1])), times(row(matrix, 2), step_mm[2])
    )


@subroutine
def index_of(grid: MaskGrid, point_mm: Triple) -> Triple:
    return index_step(grid, minus(point_mm, grid.origin_mm))


@subroutine
def level_at(labels: Ints, index: Triple) -> float:
    """Interpolate the mask linearly. It is 0 outside the array."""
    x, y, z = index
    slices, rows, columns = labels.shape
    if not (0 <= x <= slices - 1 and 0 <= y <= rows - 1 and 0 <= z <= columns - 1):
        return 0.0
    i, j, k = int(x), int(y), int(z)
    next_i, next_j, next_k = min(i + 1, slices - 1), min(j + 1, rows - 1), min(k + 1, columns - 1)
    near = _mix(
        _mix(labels[i, j, k], labels[i, j, next_k], z - k),
        _mix(labels[i, next_j, k], labels[i, next_j, next_k], z - k),
        y - j,
    )
    far = _mix(
        _mix(labels[next_i, j, k], labels[next_i, j, next_k], z - k),
        _mix(labels[next_i, next_j, k], labels[next_i, next_j, next_k], z - k),
        y - j,
    )
    # Single precision keeps rounding errors from deciding for a point that lies exactly on the wall.
    return np.float64(np.float32(_mix(near, far, x - i)))


@subroutine
def _mix(first: float, second: float, share: float) -> float:
    return first * (1 - share) + second * share
