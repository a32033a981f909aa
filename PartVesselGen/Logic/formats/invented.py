"""How files record invented vessel: points that bridge a gap in the mask, and points that a model grew.

Centerline formats flag each point. A mask or a surface cannot, so its whole file is marked by its origin.
Release 0.3.0 and earlier flagged points only in VTP and in the case node. Its other files of a completed patient say
"derived from a patient", and reading such an SWC file gives a warning.
"""

from collections.abc import Iterable

import numpy as np

from PartVesselGen.Logic.vessels import BRIDGED, GROWN, Floats, Origin, Tree, is_invented

FLAGS_NAME = "Bridged"
"""The name of the VTK point array, and of the markups measurement, that holds the flags."""
_GROWN_FLAG = 2


def point_flags(rows: Floats) -> Floats:
    """Return a flag for each point of a centerline array: 0 if it was observed, 1 if bridged and 2 if grown."""
    return np.where(rows[:, GROWN] > 0, _GROWN_FLAG, rows[:, BRIDGED])


def set_point_flags(rows: Floats, flags: Floats) -> None:
    """Write flags, as `point_flags` gives them, into a centerline array."""
    # The threshold is halfway between bridged (1) and grown, as an interpolated point can have a value between them.
    is_grown = flags > (1 + _GROWN_FLAG) / 2
    rows[:, GROWN] = is_grown
    rows[:, BRIDGED] = np.where(is_grown, 0, flags)


def origin_of_solid(origin: Origin, pieces: Iterable[Tree]) -> Origin:
    """Return the origin to record in a mask or a surface that holds every point of these pieces as lumen."""
    if any(is_invented(piece.rows).any() for piece in pieces):
        return origin.partly_invented
    return origin
