"""How much of a mask its centerlines account for."""

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels.arrays import Bools, Floats


def share_covered(voxels_mm: Floats, spheres: Floats, diagonal_mm: float) -> float:
    """The share of voxel centres inside the spheres (x, y, z, radius), each grown by one voxel diagonal."""
    return float(within_spheres(voxels_mm, spheres, diagonal_mm).mean()) if len(spheres) else 0.0


def within_spheres(points_mm: Floats, spheres: Floats, growth_mm: float) -> Bools:
    # With this fourth coordinate, being inside any sphere is being within `largest` of the nearest one.
    reach = spheres[:, 3] + growth_mm
    largest = reach.max()
    lifted = KDTree(np.column_stack([spheres[:, :3], np.sqrt((largest - reach) * (largest + reach))]))
    distances = lifted.query(np.pad(points_mm, [(0, 0), (0, 1)]), distance_upper_bound=largest)[0]
    return np.isfinite(distances)
