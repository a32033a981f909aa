"""Polylines. Each function takes rows that begin with x, y, z and carries further columns along."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from PartVesselGen.Logic.vessels.arrays import Floats

TINY = 1e-9


def norm(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def unit(vectors: Floats) -> Floats:
    """Vectors of length one; zero stays zero."""
    return vectors / np.maximum(norm(vectors), TINY)[..., None]


def angle_deg(first: Floats, second: Floats) -> Floats:
    return np.degrees(np.arccos(np.clip((unit(first) * unit(second)).sum(-1), -1, 1)))


def arc_lengths(rows: Floats) -> Floats:
    """The distance along the line from its start to each row."""
    return np.concatenate([[0.0], np.cumsum(norm(rows[1:, :3] - rows[:-1, :3]))])


def at(rows: Floats, distances: Floats) -> Floats:
    """The rows at these distances from the start, held at the ends."""
    place = np.interp(distances, arc_lengths(rows), np.arange(len(rows)))
    lower = np.minimum(place.astype(int), len(rows) - 2)
    share = (place - lower)[:, None]
    return rows[lower] * (1 - share) + rows[lower + 1] * share


def resample(rows: Floats, count: int) -> Floats:
    """`count` evenly spaced rows with the same ends."""
    result = at(rows, np.linspace(0, arc_lengths(rows)[-1], count))
    result[0], result[-1] = rows[0], rows[-1]
    return result


def resample_by_step(rows: Floats, step: float) -> Floats:
    """Evenly spaced rows, at most `step` apart."""
    return resample(rows, max(2, int(np.ceil(arc_lengths(rows)[-1] / step - 1e-6)) + 1))


def smooth(rows: Floats, sigma_rows: float) -> Floats:
    """Gaussian smoothing of evenly spaced rows that keeps both ends, and leaves a straight line as it is."""
    pad = int(4 * sigma_rows + 0.5)
    padded = np.pad(rows, [(pad, pad), (0, 0)], mode="reflect", reflect_type="odd")
    result = gaussian_filter1d(padded, sigma_rows, axis=0)[pad : pad + len(rows)]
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
