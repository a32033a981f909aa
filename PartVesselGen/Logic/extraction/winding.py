"""Fills closed triangle meshes on a voxel grid by their winding number, which counts the solids around each voxel."""

import numpy as np

from PartVesselGen.Logic.vessels import Floats, Ints

CROSSINGS_PER_BATCH = 2_000_000
"""Triangles are taken in batches that cross at most about this many scan lines, which bounds the temporary arrays."""


def winding_numbers(corners: Floats, shape: tuple[int, ...]) -> Ints:
    """Count the solids around each voxel centre, for a closed mesh whose triangles face outwards.

    `corners` has the shape (triangles, 3 corners, 3 axes), in fractional voxel indices.

    A scan line along the last axis enters a solid at each triangle that faces it, and leaves one at each triangle
    that faces away. On a line where these do not cancel, the mesh is wound wrongly, and the even-odd rule decides
    instead. A line with an odd number of crossings stays empty.
    """
    crossings = [_crossings(batch) for batch in _batches(corners)]
    planes, rows, columns, signs = np.concatenate(crossings, axis=1)
    lines = planes * shape[1] + rows
    order = np.lexsort([columns, lines])
    lines = lines[order]
    columns = columns[order]
    signs = signs[order]

    is_unbalanced = np.bincount(lines, signs)[lines] != 0
    positions_in_line = np.arange(len(lines)) - np.searchsorted(lines, lines)
    alternating_signs = np.where(positions_in_line % 2 == 0, 1, -1)
    signs = np.where(is_unbalanced, alternating_signs, signs)
    signs[np.bincount(lines)[lines] % 2 == 1] = 0

    # A running sum of the signs along each line gives the counts. It is taken in place, to save memory.
    changes = np.zeros((shape[0] * shape[1], shape[2]), np.int8)
    np.add.at(changes, (lines, columns), signs.astype(np.int8))
    return changes.cumsum(axis=1, out=changes).reshape(shape)


def _batches(corners: Floats) -> list[Floats]:
    """Split the triangles into batches, by the numbers of scan lines that their bounding boxes hold."""
    line_counts = (np.ptp(corners[..., :2], axis=1) + 1).prod(axis=1)
    limits = np.arange(CROSSINGS_PER_BATCH, line_counts.sum(), CROSSINGS_PER_BATCH)
    return np.split(corners, np.unique(np.searchsorted(np.cumsum(line_counts), limits)))


def _crossings(corners: Floats) -> Ints:
    """Return where the scan lines cross the triangles, as an array of shape (4, crossings).

    Its rows are the plane, row and column of the first voxel past each crossing, and a sign: 1 where the line enters a
    solid and -1 where it leaves.
    """
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    signs = np.where(normals[:, 2] < 0, 1, -1)

    # Each plane of the first axis cuts a triangle in a segment, from its tallest edge to one of the other two.
    corners = np.take_along_axis(corners, corners[..., :1].argsort(axis=1), axis=1)
    triangles, planes = _integers_between(corners[:, 0, 0], corners[:, 2, 0])
    low, middle, high = np.moveaxis(corners[triangles], 1, 0)
    is_below_middle = (planes < middle[:, 0])[:, None]
    starts = _cut_edges(low, high, planes)
    stops = _cut_edges(np.where(is_below_middle, low, middle), np.where(is_below_middle, middle, high), planes)

    # Each scan line in that plane crosses the segment in a point.
    segments, rows = _integers_between(np.minimum(starts[:, 1], stops[:, 1]), np.maximum(starts[:, 1], stops[:, 1]))
    starts = starts[segments]
    spans = stops[segments] - starts
    columns = np.ceil(starts[:, 2] + spans[:, 2] * (rows - starts[:, 1]) / spans[:, 1])
    return np.array([planes[segments], rows, columns, signs[triangles[segments]]], np.int64)


def _cut_edges(lows: Floats, highs: Floats, planes: Ints) -> Floats:
    """Return the point at which each edge meets its plane of the first axis.

    Edges always run from low to high, so both triangles of an edge get the very same point.
    """
    fractions = (planes - lows[:, 0]) / (highs[:, 0] - lows[:, 0])
    return lows + (highs - lows) * fractions[:, None]


def _integers_between(lows: Floats, highs: Floats) -> tuple[Ints, Ints]:
    """List the integers in each interval [low, high). Return each one's interval index, and the integers."""
    counts = (np.ceil(highs) - np.ceil(lows)).astype(int)
    intervals = np.repeat(np.arange(len(counts)), counts)
    positions_in_interval = np.arange(len(intervals)) - (np.cumsum(counts) - counts)[intervals]
    return intervals, np.ceil(lows).astype(int)[intervals] + positions_in_interval
