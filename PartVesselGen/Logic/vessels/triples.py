"""Vectors of three numbers for compiled kernels, as tuples, which unlike arrays cost no allocation."""

import math

from PartVesselGen.Logic.runtime.compiled import subroutine
from PartVesselGen.Logic.vessels.arrays import Floats

Triple = tuple[float, float, float]


@subroutine
def row(array: Floats, index: int) -> Triple:
    return array[index, 0], array[index, 1], array[index, 2]


@subroutine
def set_row(array: Floats, index: int, value: Triple) -> None:
    array[index, 0], array[index, 1], array[index, 2] = value


@subroutine
def plus(a: Triple, b: Triple) -> Triple:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@subroutine
def minus(a: Triple, b: Triple) -> Triple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@subroutine
def times(a: Triple, factor: float) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@subroutine
def dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@subroutine
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@subroutine
def length(a: Triple) -> float:
    return math.sqrt(dot(a, a))


@subroutine
def unit(a: Triple) -> Triple:
    """A zero vector stays zero."""
    return times(a, 1 / max(length(a), 1e-150))


@subroutine
def normal(a: Triple, b: Triple, c: Triple) -> Triple:
    """Return the normal of a triangle, with twice its area as its length."""
    return cross(minus(b, a), minus(c, a))
