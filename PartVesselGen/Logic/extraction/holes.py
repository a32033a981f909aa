"""Fills pinholes and small cavities in a mask, which would be measured as stenoses."""

import numpy as np

from PartVesselGen.Logic.extraction.voxel_graph import NEIGHBOUR_STEPS
from PartVesselGen.Logic.vessels import Bools, Ints
from PartVesselGen.Logic.vessels.volume import foreground_indices

MAX_HOLE_VOXELS = 4
"""The greatest width of a hole that is filled."""
ENCLOSING_LINES = 12
"""A background voxel is a hole if this many of the 13 grid lines through it meet foreground on both sides. A cavity has
13, a pinhole 12, and the gap between two vessels at most 9."""

_LINE_STEPS = NEIGHBOUR_STEPS[len(NEIGHBOUR_STEPS) // 2 :]
"""One step along each of the 13 grid lines through a voxel."""


def fill_holes(mask: Ints) -> None:
    """Fill the holes of a binary mask in place. It must be a contiguous uint8 array with a background border."""
    flat_mask = mask.reshape(-1)
    _, rows, columns = mask.shape
    candidates = _voxels_in_short_gaps(flat_mask, columns)
    line_offsets = _LINE_STEPS @ [rows * columns, columns, 1]
    ahead = _meets_foreground(flat_mask, candidates, line_offsets)
    behind = _meets_foreground(flat_mask, candidates, -line_offsets)
    holes = candidates[(ahead & behind).sum(axis=1) >= ENCLOSING_LINES]

    indices = np.column_stack(np.unravel_index(holes, mask.shape))
    is_off_border = ((indices > 0) & (indices < np.array(mask.shape) - 1)).all(axis=1)
    flat_mask[holes[is_off_border]] = 1


def _voxels_in_short_gaps(flat_mask: Ints, columns: int) -> Ints:
    """Return the flat indices of the background voxels in short gaps along the last two axes.

    Every hole lies in such a gap, so testing only these voxels saves time.
    """
    foreground = foreground_indices(flat_mask)
    in_gaps = []
    for stride in (1, columns):
        run_ends = foreground[flat_mask[foreground + stride] == 0]
        following = run_ends[:, None] + stride * np.arange(1, MAX_HOLE_VOXELS + 2)
        is_short_gap = flat_mask.take(following, mode="clip").any(axis=1)
        in_gaps.append(following[is_short_gap, :MAX_HOLE_VOXELS])
    voxels = np.unique(np.concatenate(in_gaps))
    return voxels[flat_mask.take(voxels, mode="clip") == 0]


def _meets_foreground(flat_mask: Ints, voxels: Ints, offsets: Ints) -> Bools:
    """Return whether foreground lies within `MAX_HOLE_VOXELS` steps of each voxel in each direction.

    `voxels` are flat indices, and `offsets` are the flat index changes of one step in each direction.
    """
    reached = voxels[:, None, None] + offsets[:, None] * np.arange(1, MAX_HOLE_VOXELS + 1)
    return flat_mask.take(reached, mode="clip").any(axis=2)
