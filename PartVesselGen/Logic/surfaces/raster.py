"""Rasterises the trees of a case into a label volume."""

import numpy as np

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.distance_field import field_blocks
from PartVesselGen.Logic.vessels import MAX_VOXELS, RADIUS, XYZ, Case, Floats, LabelVolume


def rasterise(case: Case, spacing_mm: float | tuple[float, float, float] | None = None) -> LabelVolume:
    """Label each voxel whose centre is in a lumen with its tree's number, from 1. `spacing_mm` is along R, A and S.

    The default spacing is the 5th percentile of the radii, which keeps thin vessels connected.
    """
    rows = np.concatenate([tree.rows for tree in case.pieces])
    low, high = (rows[:, XYZ] - rows[:, [RADIUS]]).min(axis=0), (rows[:, XYZ] + rows[:, [RADIUS]]).max(axis=0)
    if spacing_mm is None:
        fitting = (4 * np.prod(high - low) / MAX_VOXELS) ** (1 / 3)
        spacing_mm = float(f"{max(np.percentile(rows[:, RADIUS], 5), fitting):.2g}")
    spacing: Floats = np.broadcast_to(spacing_mm, 3)
    counts = np.ceil((high - low) / spacing)[::-1] + 5
    if counts.prod() > MAX_VOXELS:
        raise InputError(f"that spacing needs {counts.prod():.2g} voxels, over {MAX_VOXELS:,}. Raise `spacing_mm`.")
    labels = np.zeros(counts.astype(int), np.min_scalar_type(len(case.pieces)))
    volume = LabelVolume(labels, np.diag(spacing)[::-1], low - 2 * spacing, case.origin)
    for number, tree in enumerate(case.pieces, 1):
        for first, field in field_blocks(tree, volume.axes_mm, volume.origin_mm, False):
            inside = np.argwhere(field <= 0) + first
            labels[tuple(inside[((inside >= 0) & (inside < counts)).all(axis=1)].T)] = number
    if not labels.any():
        raise InputError("at that spacing no voxel lies inside a vessel. Lower `spacing_mm`.")
    return volume
