"""Checks the values that a file's JSON gives."""

from typing import Any

from PartVesselGen.Logic.runtime import InputError

MAX_MAGNITUDE = 1e12
"""No position, length or count is this large, and sums and squares of smaller ones cannot overflow."""


def are_all(values: Any, *types: type) -> bool:
    """Whether it is a list or tuple of these types alone, whose numbers are finite and of a sane size."""
    is_plain = isinstance(values, list | tuple) and all(type(value) in types for value in values)
    return is_plain and all(abs(value) < MAX_MAGNITUDE for value in values if not isinstance(value, str))


def check_format_version(version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"it has format version {version}, from a later release. Upgrade PartVesselGen.")
