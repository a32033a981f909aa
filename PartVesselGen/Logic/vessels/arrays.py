"""Array type aliases, and the column names of centerline arrays."""

from typing import Any

from numpy.typing import NDArray

# NumPy's own annotations lose the element type in most operations, so these only tell the reader.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]

XYZ, XYZR, RADIUS, AREA, BRIDGED = slice(0, 3), slice(0, 4), 3, 4, 5
"""Columns of `Branch.rows`: RAS position (mm), radius (mm), lumen area (mm²), and 1 where a gap is bridged."""
LEAST_WIDTH, GREATEST_WIDTH, MARK = 6, 7, 8
"""Further columns: the cross-section's least and greatest caliper width (mm), and one of the marks below, or 0."""
COLUMNS = 9
SECTION = [AREA, LEAST_WIDTH, GREATEST_WIDTH]
"""The columns that are NaN where the cross-section was not measured."""

GROWN = 2
"""The value of `BRIDGED` at a point that a model added to a patient's case."""

OPENING, DOME, JUNCTION = 1, -1, 2
"""Marks of the points at which a branch ends: an opening of the surface or image, the closed end of an aneurysm's sac,
and a point at which a connection joins. Between such points, the column means nothing."""
