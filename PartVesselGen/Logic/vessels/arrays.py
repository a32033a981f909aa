"""Array type aliases, and the column names of centerline arrays."""

from typing import Any

from numpy.typing import NDArray

# NumPy's own annotations lose the element type in most operations, so these only tell the reader.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]

XYZ, XYZR, RADIUS, AREA, BRIDGED = slice(0, 3), slice(0, 4), 3, 4, 5
"""Columns of `Branch.rows`: RAS position (mm), radius (mm), lumen area (mm²), and 1 where a gap is bridged."""
