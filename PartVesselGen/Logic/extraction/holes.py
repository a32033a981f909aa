"""Fills pinholes and small voids in the lumen, which would otherwise read as narrowings."""

import numpy as np

from PartVesselGen.Logic.extraction.voxel_graph import STEPS
from PartVesselGen.Logic.vessels.arrays import Ints

WIDEST_VOXELS = 4
ENCLOSING_LINES = 12
"""Of the 13 lines through a voxel, a void has vessel at both ends of all and a pinhole of all but one. The gap
between two vessels leaves at least four open."""


def fill_holes(mask: Ints) -> None:
    """In place, in a contiguous array of 0 and 1 with background on its faces."""
    cells, (_, rows, columns) = mask.reshape(-1), mask.shape
    flat = np.flatnonzero(cells.view(bool))
    offsets = STEPS[13:] @ [rows * columns, columns, 1]
    reach = np.arange(1, WIDEST_VOXELS + 1)
    # A hole lies in a short gap along the rows or the columns, and few other voxels do.
    beside = np.concatenate([flat[cells[flat + step] == 0, None] + step * reach for step in (1, columns)])
    ahead = cells.take(np.column_stack([beside, 2 * beside[:, -1] - beside[:, -2]]), mode="clip")
    candidates = np.unique(beside[ahead.any(axis=1)])
    candidates = candidates[cells.take(candidates, mode="clip") == 0]
    forward, backward = (
        cells.take(candidates[:, None, None] + way * offsets[:, None] * reach, mode="clip").any(axis=2)
        for way in (1, -1)
    )
    holes = candidates[(forward & backward).sum(axis=1) >= ENCLOSING_LINES]
    places = np.column_stack(np.unravel_index(holes, mask.shape))
    cells[holes[((places > 0) & (places < np.array(mask.shape) - 1)).all(axis=1)]] = 1
