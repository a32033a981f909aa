"""How much of a mask its centerlines account for."""

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels.arrays import Floats


def share_covered(voxels_mm: Floats, spheres: Floats, diagonal_mm: float) -> float:
    """The share of voxel centres inside the spheres (x, y, z, radius), each grown by one voxel diagonal."""
    if not len(spheres):
        return 0.0
    # With this fourth coordinate, being inside any sphere is being within `largest` of the nearest one.
    reach = spheres[:, 3] + diagonal_mm
    largest = reach.max()
    lifted = KDTree(np.column_stack([spheres[:, :3], np.sqrt((largest - reach) * (largest + reach))]))
    distances = lifted.query(np.pad(voxels_mm, [(0, 0), (0, 1)]), distance_upper_bound=largest)[0]
    return float(np.isfinite(distances).mean())
