"""Frames that are square to a vessel and do not twist along it, for reformats and slice views."""

import numpy as np

from PartVesselGen.Logic.measures.paths import VesselPath
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, curves

RUN_ON_RADII = 8.0
"""The frames go on this far past the vessel's end, so that a reader sees whether it really ends there."""
POINT_SIGMA_RADII, TANGENT_SIGMA_RADII = 0.3, 1.2
"""Smoothing that keeps the axis in the lumen, and more of it that keeps neighbouring sections from crossing."""


def vessel_frames(path: VesselPath, step_mm: float) -> tuple[Floats, Floats, Floats]:
    """Return even distances from the vessel's start, their points, and frames whose first row is the tangent.

    They begin at the tree's root, where the distance is negative for a vessel that another one feeds.
    """
    radius, rows = curves.median(path.rows[:, RADIUS]), path.rows[:, XYZ]
    run_on = RUN_ON_RADII * radius
    rows = np.vstack([rows, rows[-1] + (run_on + step_mm) * curves.end_direction(rows, 3 * radius)])
    distances = np.arange(0, path.stop_mm + run_on, step_mm)
    points = curves.at(rows, distances)
    fine, coarse = (
        curves.smooth(points, radii * radius / step_mm) for radii in (POINT_SIGMA_RADII, TANGENT_SIGMA_RADII)
    )
    tangents = curves.unit(np.gradient(coarse, axis=0))
    return distances - path.start_mm, fine, curves.frames(tangents, curves.parallel_transport(tangents))
