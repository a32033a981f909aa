"""Settings for a process that runs nothing but this package. Those of Slicer or of a user's program stay theirs."""

import atexit
import gc

OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""At Python's 700, searching the libraries' objects for cycles takes a tenth of the time to import and to work."""


def collect_garbage_seldom() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Or the exit searches them all again.
