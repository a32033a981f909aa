"""Fills closed triangle meshes on a voxel grid by their winding number, which counts the solids around each voxel."""

import numpy as np

from PartVesselGen.Logic.vessels import Floats, Ints

CROSSINGS_AT_ONCE = 2_000_000


def winding_numbers(corners: Floats, shape: tuple[int, ...]) -> Ints:
    """Count the solids around each voxel centre, given the array indices of outward triangles' corners.

    A line along the last axis enters a solid at each triangle that faces it, and leaves one at each other. On a line
    where these do not cancel, the mesh is wound wrongly, and the number of crossings decides instead.
    """
    boxes = (np.ptp(corners[..., :2], axis=1) + 1).prod(axis=1)
    bounds = np.searchsorted(np.cumsum(boxes), np.arange(CROSSINGS_AT_ONCE, boxes.sum(), CROSSINGS_AT_ONCE))
    parts = [_crossings(part) for part in np.split(corners, np.unique(bounds))]
    planes, rows, columns, signs = np.concatenate(parts, axis=1)
    lines = planes * shape[1] + rows
    order = np.lexsort([columns, lines])
    lines, columns, signs = lines[order], columns[order], signs[order]
    is_wrong, is_odd = np.bincount(lines, signs)[lines] != 0, np.bincount(lines)[lines] % 2 == 1
    alternating = 1 - 2 * ((np.arange(len(lines)) - np.searchsorted(lines, lines)) % 2)
    steps = np.zeros((shape[0] * shape[1], shape[2]), np.int8)
    np.add.at(steps, (lines, columns), (np.where(is_wrong, alternating, signs) * ~is_odd).astype(np.int8))
    return steps.cumsum(axis=1, out=steps).reshape(shape)


def _crossings(corners: Floats) -> Ints:
    """Return rows of the three indices of the first voxel past each crossing, and a row of 1 for in or -1 for out."""
    facing = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, 2]
    corners = np.take_along_axis(corners, corners[..., :1].argsort(axis=1), axis=1)
    triangles, planes = _whole_numbers_between(corners[:, 0, 0], corners[:, 2, 0])
    low, middle, high = np.moveaxis(corners[triangles], 1, 0)

    def cut(start: Floats, stop: Floats) -> Floats:  # Both triangles of an edge get the very same point.
        return start + (stop - start) * ((planes - start[:, 0]) / (stop[:, 0] - start[:, 0]))[:, None]

    is_below = (planes < middle[:, 0])[:, None]
    one, other = cut(low, high), cut(np.where(is_below, low, middle), np.where(is_below, middle, high))
    spans, rows = _whole_numbers_between(np.minimum(one, other)[:, 1], np.maximum(one, other)[:, 1])
    one, other = one[spans], other[spans]
    columns = np.ceil(one[:, 2] + (other[:, 2] - one[:, 2]) * (rows - one[:, 1]) / (other[:, 1] - one[:, 1]))
    return np.array([planes[spans], rows, columns, np.where(facing[triangles[spans]] < 0, 1, -1)], np.int64)


def _whole_numbers_between(lows: Floats, highs: Floats) -> tuple[Ints, Ints]:
    """Return, for each integer with low <= integer < high, the index of its interval and itself."""
    counts = (np.ceil(highs) - np.ceil(lows)).astype(int)
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.ceil(lows).astype(int)[owners] + np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
