"""Polylines. Each function takes rows that begin with x, y, z and carries further columns along."""

import math

import numpy as np
from scipy.ndimage import correlate1d

from PartVesselGen.Logic.vessels.arrays import Floats

TINY = 1e-9


def norm(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def median(values: Floats) -> float:
    """Many times quicker than NumPy's on the few values of one branch."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def unit(vectors: Floats) -> Floats:
    """Vectors of length one; zero stays zero."""
    return vectors / np.maximum(norm(vectors), TINY)[..., None]


def angle_deg(first: Floats, second: Floats) -> Floats:
    return np.degrees(np.arccos(np.clip((unit(first) * unit(second)).sum(-1), -1, 1)))


def arc_lengths(rows: Floats) -> Floats:
    """The distance along the line from its start to each row."""
    arcs = np.zeros(len(rows))
    norm(rows[1:, :3] - rows[:-1, :3]).cumsum(out=arcs[1:])
    return arcs


def at(rows: Floats, distances: Floats) -> Floats:
    """The rows at these distances from the start, held at the ends."""
    return _between(rows, arc_lengths(rows), distances)


def resample(rows: Floats, count: int) -> Floats:
    """`count` evenly spaced rows with the same ends."""
    return _evenly(rows, arc_lengths(rows), count)


def resample_by_step(rows: Floats, step: float) -> Floats:
    """Evenly spaced rows, at most `step` apart."""
    arcs = arc_lengths(rows)
    return _evenly(rows, arcs, max(2, math.ceil(arcs[-1] / step - 1e-6) + 1))


def _evenly(rows: Floats, arcs: Floats, count: int) -> Floats:
    result = _between(rows, arcs, np.arange(count) * (arcs[-1] / (count - 1)))
    result[0], result[-1] = rows[0], rows[-1]
    return result


def _between(rows: Floats, arcs: Floats, distances: Floats) -> Floats:
    place = np.interp(distances, arcs, np.arange(len(rows)))
    lower = place.astype(int)
    return rows[lower] + (place - lower)[:, None] * (rows[np.ceil(place).astype(int)] - rows[lower])


def smooth(rows: Floats, sigma_rows: float) -> Floats:
    """Gaussian smoothing of evenly spaced rows that keeps both ends, and leaves a straight line as it is."""
    pad, last = int(4 * sigma_rows + 0.5), len(rows) - 1
    kernel = np.exp(-0.5 * (np.arange(-pad, pad + 1) / sigma_rows) ** 2)
    # Past each end the line goes on as its own image through that end.
    turns, place = np.divmod(np.arange(-pad, last + pad + 1), last)
    odd = (turns % 2)[:, None]
    padded = np.where(odd, 2 * rows[-1] - rows[last - place], rows[place]) + (turns[:, None] - odd) * (
        rows[-1] - rows[0]
    )
    result = correlate1d(padded, kernel / kernel.sum(), axis=0)[pad : pad + len(rows)]
    result[0], result[-1] = rows[0], rows[-1]
    return result


def start_direction(rows: Floats, reach: float) -> Floats:
    """The unit vector from the start to the point `reach` along the line."""
    return unit(at(rows, np.array([reach]))[0, :3] - rows[0, :3])


def end_direction(rows: Floats, reach: float) -> Floats:
    """The unit vector in which the last `reach` of the line runs."""
    return -start_direction(rows[::-1], reach)


def frames(axes: Floats, hints: Floats) -> Floats:
    """Rotations whose rows are the axis, the part of the hint square to it, and their cross product."""
    first = unit(axes)
    first = np.where(norm(first)[..., None] < 0.5, [1.0, 0.0, 0.0], first)
    second = hints - (hints * first).sum(-1, keepdims=True) * first
    spare = np.cross(first, np.eye(3)[np.abs(first).argmin(-1)])
    second = unit(np.where(norm(second)[..., None] < 1e-6, spare, second))
    return np.stack([first, second, np.cross(first, second)], axis=-2)
