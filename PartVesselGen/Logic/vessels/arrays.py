"""Array type aliases, and the column names of centerline arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# NumPy's own annotations lose the element type in most operations, so these only tell the reader.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]

# The columns of a centerline array, such as `Branch.rows`. The code calls it `rows`: it has one row per point.
XYZ = slice(0, 3)
"""The RAS position in mm."""
RADIUS = 3
"""The radius of the largest inscribed sphere, in mm."""
XYZR = slice(0, 4)
AREA = 4
"""The area of the lumen's cross-section, in mm²."""
BRIDGED = 5
"""1 where the centerline was interpolated across a gap in the mask, and otherwise 0."""
LEAST_WIDTH = 6
"""The cross-section's least caliper width, in mm."""
GREATEST_WIDTH = 7
"""The cross-section's greatest caliper width, in mm."""
MARK = 8
"""At the end of a branch, `OPENING`, `DOME`, `JUNCTION` or 0. Between the ends, this column means nothing."""
GROWN = 9
"""1 where a model added the point to a patient's case, and otherwise 0."""
COLUMNS = 10
SECTION = [AREA, LEAST_WIDTH, GREATEST_WIDTH]
"""The columns that are NaN where the cross-section was not measured."""

# The values of the column `MARK`.
OPENING = 1
"""The vessel leaves through an opening of the surface, or through the image's border."""
DOME = -1
"""The closed end of an aneurysm's sac."""
JUNCTION = 2
"""A connection (an anastomosis, which closes a loop or links two trees) attaches here. A plain fork is not marked."""


def is_invented(rows: Floats) -> Bools:
    """Return which centerline points have no observed lumen, because they bridge a gap or a model grew them."""
    return (rows[:, BRIDGED] > 0) | (rows[:, GROWN] > 0)


def mean_scale(matrix: Floats) -> float:
    """Return the geometric mean of the factors by which a 3 x 3 matrix scales lengths."""
    return float(abs(np.linalg.det(matrix)) ** (1 / 3))
