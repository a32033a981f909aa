"""Geometry of polylines, given as one row per point: x, y, z, then any other values, which are interpolated too."""

import math

import numpy as np
from scipy.ndimage import correlate1d

from PartVesselGen.Logic.vessels.arrays import XYZ, Floats

TINY = 1e-9
"""A length that counts as zero, and that guards divisions."""
_NEXT = np.array([1, 2, 0])
_PREVIOUS = np.array([2, 0, 1])


def norm(vectors: Floats) -> Floats:
    """Return the length of each vector along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def median(values: Floats) -> float:
    """Return the median. On the few values of one branch this is many times faster than `np.median`."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def percentile(values: Floats, percent: float) -> float:
    """Return what `np.percentile` does, many times faster on the few values of one branch."""
    return float(np.interp(percent / 100 * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def weighted_quantile(values: Floats, weights: Floats, quantile: float) -> float:
    """Return the least of the values up to which the weights add up to this share of their sum."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, quantile * cumulative[-1])]])


def unit(vectors: Floats) -> Floats:
    """Normalise vectors to unit length. A zero vector stays zero."""
    return vectors / np.maximum(norm(vectors), TINY)[..., None]


def angle_deg(first: Floats, second: Floats) -> Floats:
    """Return the angle between vectors, from 0 to 180 degrees."""
    cosines = (unit(first) * unit(second)).sum(-1)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def arc_lengths(rows: Floats) -> Floats:
    """Return the cumulative arc length from the start of the polyline to each point."""
    arcs = np.zeros(len(rows))
    norm(rows[1:, XYZ] - rows[:-1, XYZ]).cumsum(out=arcs[1:])
    return arcs


def at(rows: Floats, distances: Floats) -> Floats:
    """Interpolate the polyline at the given arc lengths, which are clamped to its ends."""
    return interpolated(rows, arc_lengths(rows), distances)


def resample(rows: Floats, count: int) -> Floats:
    """Resample the polyline to `count` evenly spaced points, keeping both endpoints."""
    return _resample_evenly(rows, arc_lengths(rows), count)


def resample_by_step(rows: Floats, step: float) -> Floats:
    """Resample the polyline to evenly spaced points at most `step` apart, keeping both endpoints."""
    arcs = arc_lengths(rows)
    step_count = math.ceil(arcs[-1] / step - 1e-6)  # A rounding error must not add a step.
    return _resample_evenly(rows, arcs, max(2, step_count + 1))


def _resample_evenly(rows: Floats, arcs: Floats, count: int) -> Floats:
    result = interpolated(rows, arcs, np.arange(count) * (arcs[-1] / (count - 1)))
    result[0] = rows[0]
    result[-1] = rows[-1]
    return result


def interpolated(rows: Floats, arcs: Floats, distances: Floats) -> Floats:
    """Interpolate every column linearly at the arc lengths `distances`. `arcs` holds the arc length of each row."""
    fractional_index = np.interp(distances, arcs, np.arange(len(rows)))
    lower = fractional_index.astype(int)
    upper = np.ceil(fractional_index).astype(int)
    before = rows.take(lower, 0)
    return before + (fractional_index - lower)[:, None] * (rows.take(upper, 0) - before)


def smooth(rows: Floats, sigma_rows: float) -> Floats:
    """Smooth an evenly sampled polyline with a Gaussian. Endpoints stay fixed, and straight lines are unchanged."""
    pad = int(4 * sigma_rows + 0.5)  # The kernel is truncated at 4 sigma, as in SciPy.
    last = len(rows) - 1
    kernel = np.exp(-0.5 * (np.arange(-pad, pad + 1) / sigma_rows) ** 2)
    # Pad by point reflection through each endpoint, repeated if the kernel is longer than the line.
    reflections, index = np.divmod(np.arange(-pad, last + pad + 1), last)
    odd = (reflections % 2)[:, None]
    padded = np.where(odd, 2 * rows[-1] - rows[last - index], rows[index])
    # Every two reflections translate the line by twice the vector from its start to its end.
    padded = padded + (reflections[:, None] - odd) * (rows[-1] - rows[0])
    result = correlate1d(padded, kernel / kernel.sum(), axis=0)[pad : pad + len(rows)]
    result[0] = rows[0]
    result[-1] = rows[-1]
    return result


def start_direction(rows: Floats, reach: float) -> Floats:
    """Return the unit vector from the first point to the point at arc length `reach`."""
    arcs = arc_lengths(rows)
    after = min(int(arcs.searchsorted(reach, "right")), len(rows) - 1)
    before = max(after - 1, 0)
    share = min(max((reach - arcs[before]) / max(arcs[after] - arcs[before], TINY), 0), 1)
    offset = (1 - share) * rows[before, XYZ] + share * rows[after, XYZ] - rows[0, XYZ]
    return offset / max(math.hypot(*offset), TINY)


def end_direction(rows: Floats, reach: float) -> Floats:
    """Return the unit direction of the polyline over its last `reach` of arc length."""
    return -start_direction(rows[::-1], reach)


def start_bend(distances: Floats, change: Floats, reach: float) -> Floats:
    """Return the displacements that bend the start of a polyline, for its points at the arc lengths `distances`.

    The point at `reach` moves by `change * reach`, so `change` is added to the direction over that length. The first
    point stays, and further along the displacement fades like a Gaussian.
    """
    fade = np.exp((reach**2 - distances**2) / (2.5 * reach) ** 2)  # It is 1 at `reach`.
    return change * (distances * fade)[:, None]


def frames(axes: Floats, hints: Floats) -> Floats:
    """Build orthonormal frames with rows: the axis, the hint made perpendicular to it, and their cross product.

    A zero axis is replaced by the x axis, and a hint that is parallel to its axis by some perpendicular direction.
    """
    first = unit(axes)
    is_zero = norm(first)[..., None] < 0.5  # After `unit`, a length is 1, or about 0.
    first = np.where(is_zero, [1.0, 0.0, 0.0], first)
    second = hints - (hints * first).sum(-1, keepdims=True) * first
    is_parallel = norm(second)[..., None] < 1e-6
    if is_parallel.any():
        second = np.where(is_parallel, cross(first, np.eye(3)[np.abs(first).argmin(-1)]), second)
    second = unit(second)
    return np.stack([first, second, cross(first, second)], axis=-2)


def cross(first: Floats, second: Floats) -> Floats:
    """Return what `np.cross` does, several times faster on a few vectors."""
    return first.take(_NEXT, -1) * second.take(_PREVIOUS, -1) - first.take(_PREVIOUS, -1) * second.take(_NEXT, -1)


def best_rotations(covariances: Floats) -> Floats:
    """Return the least-squares rotations (Kabsch algorithm) for cross-covariances of target and source points."""
    left, _, right = np.linalg.svd(covariances)
    # Where the best orthogonal fit is a reflection, flip its weakest axis to make it a rotation.
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def spread_directions(count: int) -> Floats:
    """Return unit vectors that cover the sphere evenly, as a Fibonacci lattice from +x to -x."""
    heights = np.linspace(1, -1, count)
    turns = np.arange(count) * np.pi * (3 - np.sqrt(5))
    widths = np.sqrt(1 - heights**2)
    return np.column_stack([heights, widths * np.cos(turns), widths * np.sin(turns)])


def parallel_transport(tangents: Floats) -> Floats:
    """Return a unit normal for each tangent, carried along the curve so that it does not twist."""
    _, normal, _ = frames(tangents[0], np.array([0.0, 0.0, 1.0]))
    normals = []
    for tangent in tangents:
        normal = unit(normal - (normal @ tangent) * tangent)
        normals.append(normal)
    return np.array(normals)
