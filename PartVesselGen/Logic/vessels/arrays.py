"""Names for the kinds of array in use."""

from typing import Any

from numpy.typing import NDArray

# NumPy's own annotations lose the element type in most operations, so these only tell the reader.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]
