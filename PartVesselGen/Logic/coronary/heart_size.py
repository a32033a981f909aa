"""Tells a child's heart from an adult's, so that lengths and diameters can be judged for its size."""

from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Tree, curves
from PartVesselGen.Logic.vessels.kinds import GRAFT_AND_VEIN

ADULT_REACH_MM = 64.0
"""In the mean adult heart, nearly all of the arteries lie within this distance of their centroid."""
ADULT_RADIUS_MM = 1.45
"""The upper quartile of the radius along the arteries of the mean adult heart."""
MAX_CHILD_SIZE = 0.78
"""No adult's heart is this small, relative to the mean one. It is the size at about ten years."""


def heart_size(pieces: Sequence[Tree]) -> float:
    """Return 1 for an adult's heart, and for a child's its size relative to an adult's.

    A child's arteries are both short and thin. A mask that is cut off is only short, and diffuse disease only thin.
    """
    arteries = [piece for piece in pieces if piece.kind not in GRAFT_AND_VEIN] or pieces
    rows = np.concatenate([branch.rows[1:] for piece in arteries for branch in piece.branches])
    steps_mm = np.concatenate([np.diff(branch.arcs_mm) for piece in arteries for branch in piece.branches])
    centroid_mm = np.average(rows[:, XYZ], axis=0, weights=steps_mm + curves.TINY)
    reach_mm = curves.weighted_quantile(curves.norm(rows[:, XYZ] - centroid_mm), steps_mm, 0.95)
    radius_mm = curves.weighted_quantile(rows[:, RADIUS], steps_mm, 0.75)
    size = max(reach_mm / ADULT_REACH_MM, radius_mm / ADULT_RADIUS_MM)
    return size if size < MAX_CHILD_SIZE else 1.0
