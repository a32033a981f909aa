"""Rasterises the trees of a case into a label volume."""

import numpy as np

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.distance_field import field_blocks
from PartVesselGen.Logic.vessels import MAX_VOXELS, RADIUS, XYZ, Case, Floats, LabelVolume

MARGIN_VOXELS = 2
"""The background on each side of the vessels."""


def rasterise(case: Case, spacing_mm: float | tuple[float, float, float] | None = None) -> LabelVolume:
    """Label each voxel whose centre is in a lumen with its tree's number, from 1. `spacing_mm` is along R, A and S.

    The default spacing is the 5th percentile of the radii, which keeps thin vessels connected.
    """
    rows = np.concatenate([tree.rows for tree in case.pieces])
    low = (rows[:, XYZ] - rows[:, [RADIUS]]).min(axis=0)
    high = (rows[:, XYZ] + rows[:, [RADIUS]]).max(axis=0)
    if spacing_mm is None:
        # At this spacing the bounding box takes a quarter of MAX_VOXELS, which leaves room for margins and rounding.
        finest_that_fits_mm = (4 * np.prod(high - low) / MAX_VOXELS) ** (1 / 3)
        unrounded_mm = max(np.percentile(rows[:, RADIUS], 5), finest_that_fits_mm)
        spacing_mm = float(f"{unrounded_mm:.2g}")
    spacing: Floats = np.broadcast_to(spacing_mm, 3)
    # The array's axes are S, A and R, hence the reversals.
    shape = np.ceil((high - low) / spacing)[::-1] + 2 * MARGIN_VOXELS + 1
    if shape.prod() > MAX_VOXELS:
        raise InputError(f"that spacing needs {shape.prod():.2g} voxels, over {MAX_VOXELS:,}. Raise `spacing_mm`.")

    labels = np.zeros(shape.astype(int), np.min_scalar_type(len(case.pieces)))
    volume = LabelVolume(labels, np.diag(spacing)[::-1], low - MARGIN_VOXELS * spacing, case.origin)
    for number, tree in enumerate(case.pieces, 1):
        for first, field in field_blocks(tree, volume.axes_mm, volume.origin_mm, for_meshing=False):
            voxels = np.argwhere(field <= 0) + first
            in_volume = ((voxels >= 0) & (voxels < shape)).all(axis=1)
            labels[tuple(voxels[in_volume].T)] = number
    if not labels.any():
        raise InputError("at that spacing no voxel lies inside a vessel. Lower `spacing_mm`.")
    return volume
