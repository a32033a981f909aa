"""The scores that follow from counts of voxels: equations 1 to 4, 8, 9, 11 and 12 of the HiP-CT paper."""

import math
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

_DROPPED_BITS = 14
"""Of a float32's 23, which leaves 512 levels for each halving of a probability's distance from 0 or 1."""
LEVELS = 2 * (int(np.float32(0.5).view(np.int32)) >> _DROPPED_BITS) + 1


@dataclass(frozen=True)
class Counts:
    found: int
    missed: int
    extra: int
    background: int


def ratio(part: float, total: float, otherwise: float = math.nan) -> float:
    return part / total if total else otherwise


def overlap_scores(counts: Counts, voxel_mm3: float) -> dict[str, float]:
    guessed, true = counts.found + counts.extra, counts.found + counts.missed
    return {
        "dice": ratio(2 * counts.found, guessed + true, 1.0),
        "sensitivity": ratio(counts.found, true),
        "specificity": ratio(counts.background, counts.background + counts.extra),
        "precision": ratio(counts.found, guessed),
        "volume_difference": ratio(abs(guessed - true), true, math.nan if guessed else 0.0),
        "volume_difference_mm3": abs(guessed - true) * voxel_mm3,
        "predicted_mm3": guessed * voxel_mm3,
        "reference_mm3": true * voxel_mm3,
        "adjusted_rand_index": _adjusted_rand_index(counts),
        "mutual_information": _mutual_information(counts),
    }


def _adjusted_rand_index(c: Counts) -> float:
    """In Python's integers, as products of numbers of pairs pass 64 bits on any scan."""
    both = sum(math.comb(n, 2) for n in (c.found, c.missed, c.extra, c.background))
    guessed = math.comb(c.found + c.extra, 2) + math.comb(c.missed + c.background, 2)
    true = math.comb(c.found + c.missed, 2) + math.comb(c.extra + c.background, 2)
    pairs = math.comb(c.found + c.missed + c.extra + c.background, 2)
    return ratio(2 * (both * pairs - guessed * true), (guessed + true) * pairs - 2 * guessed * true, 1.0)


def _mutual_information(c: Counts) -> float:
    """In nats."""
    table = (c.found, c.missed), (c.extra, c.background)
    total = sum(map(sum, table))
    cells = ((n, sum(row), table[0][at] + table[1][at]) for row in table for at, n in enumerate(row) if n)
    return max(0.0, sum(n / total * math.log(n * total / (row * column)) for n, row, column in cells))


def levels_of(chances: Floats, truth: Bools) -> tuple[Ints, Ints]:
    """A sparse histogram, with the vessel's levels after the background's.

    Levels crowd towards 0 and 1 as a network's probabilities do, where even steps would make ties of most voxels.
    """
    if not chances.any():
        true = np.count_nonzero(truth)
        return np.array([0, LEVELS]), np.array([truth.size - true, true])
    from_end = np.abs(np.minimum(chances, 1 - chances).clip(0), dtype=np.float32).view(np.int32) >> _DROPPED_BITS
    counts = np.bincount((np.where(chances > 0.5, LEVELS - 1 - from_end, from_end) + LEVELS * truth).ravel())
    return np.flatnonzero(counts), counts[counts > 0]


def area_under_curve(levels: Ints | None) -> float:
    """The chance that a vessel voxel outranks a background voxel. A tie counts half."""
    if levels is None:
        return math.nan
    background, vessel = levels.astype(float)
    return float(ratio(vessel @ (background.cumsum() - background / 2), vessel.sum() * background.sum()))
