"""Conversion factors between the LPS and RAS coordinate systems, and between length units."""

import re

import numpy as np

from PartVesselGen.Logic.runtime import InputError

LPS_RAS = np.array([-1.0, -1.0, 1.0])
"""Multiply a point by this to convert it from LPS to RAS, or from RAS to LPS."""
MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001}
_MM_PER_SPELLING = MM_PER_UNIT | {
    "micron": 0.001,
    "\N{GREEK SMALL LETTER MU}m": 0.001,
    "\N{REPLACEMENT CHARACTER}m": 0.001,  # A Latin-1 micro sign, read as UTF-8.
    "nm": 1e-6,
}
_MM_PER_PREFIX = {"": 1000.0, "deci": 100.0, "centi": 10.0, "milli": 1.0, "micro": 0.001, "nano": 1e-6}


def mm_per(unit: str) -> float | None:
    """Return the length in mm of a unit such as `um` or `micrometres`, or None if it is not a unit of length."""
    word = unit.strip().casefold().removesuffix("s")
    spelled_out = re.fullmatch(r"(?P<prefix>.*)met(er|re)", word)
    if spelled_out:
        return _MM_PER_PREFIX.get(spelled_out["prefix"])
    return _MM_PER_SPELLING.get(word)


def scale_to_mm(stated: str, units: str | None = None) -> float:
    """Return the factor from a file's lengths to mm. The user's `units` overrules the unit that the file states."""
    scale = mm_per(units or stated or "mm")
    if scale is None:
        raise InputError(f"its unit is {stated!r}, which is not one known length. Set `units`.")
    return scale
