"""Centres and measures the stretches of a centerline where the lumen is too flat for rays from one point."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.cross_sections import FLAT_RATIO, planes_across
from PartVesselGen.Logic.extraction.planar_sections import caliper_widths, middle_chord, planar_sections
from PartVesselGen.Logic.vessels import (
    AREA,
    GREATEST_WIDTH,
    LEAST_WIDTH,
    RADIUS,
    XYZ,
    Bools,
    Floats,
    Ints,
    LabelVolume,
    curves,
)

MIN_STRETCH_RADII = 6
"""A lumen is flat only if it is so for this long. The mouth of a side branch is shorter."""
_MEASURED = [0, 1, 2, RADIUS, AREA, LEAST_WIDTH, GREATEST_WIDTH]


def measure_flat_stretches(
    mask: LabelVolume, before: Floats, rows: Floats, tangents: Floats, elongated: Bools, counts: Sequence[int]
) -> Bools:
    """Correct `rows`, which rays from the points `before` gave, wherever the lumen is flat, and return where that is.

    The rows are those of several lines of `counts` evenly spaced points. Lumen that is nearer to another line's wall
    is left to that line.
    """
    lines, flat, search = np.repeat(np.arange(len(counts)), counts), np.zeros(len(rows), bool), None
    for stretch in _stretches(elongated, lines):
        radius, length = curves.median(before[stretch, RADIUS]), curves.arc_lengths(before[stretch])[-1]
        if length < MIN_STRETCH_RADII * radius:
            continue
        if search is None:  # With a fourth coordinate, the nearest point is that of the nearest sphere.
            lifts = np.sqrt(before[:, RADIUS].max() ** 2 - before[:, RADIUS] ** 2)
            search = KDTree(np.column_stack([before[:, XYZ], lifts]))
        samples = stretch[np.unique(np.linspace(0, len(stretch) - 1, int(length / radius) + 1).astype(int))]
        planes, found = planes_across(tangents[samples]), {}
        for index, plane, section in zip(samples, planes, planar_sections(mask, before[samples], planes), strict=True):
            if section:
                points = np.pad(before[index, XYZ] + (offsets := section.offsets_mm) @ plane, [(0, 0), (0, 1)])
                if len(own := offsets[lines[search.query(points)[1]] == lines[index]]) > 2:
                    found[index] = _measured(before[index, XYZ], plane, own, section.pixel_mm)
        values = np.reshape(list(found.values()), (-1, len(_MEASURED)))
        if len(found) > 1 and curves.median(values[:, -1] / np.minimum(values[:, -2], 2 * values[:, 3])) > FLAT_RATIO:
            values[:, XYZ] -= before[list(found), XYZ]
            rows[np.ix_(stretch, _MEASURED)] = np.array([np.interp(stretch, list(found), each) for each in values.T]).T
            rows[stretch, XYZ] += before[stretch, XYZ]
            flat[stretch] = True
    return flat


def _stretches(marked: Bools, lines: Ints) -> list[Ints]:
    """Return the runs of marked points within each line. A run may skip two points."""
    indices = np.flatnonzero(marked)
    runs = np.split(indices, np.flatnonzero((np.diff(indices) > 3) | (np.diff(lines[indices]) > 0)) + 1)
    return [np.arange(run[0], run[-1] + 1) for run in runs if len(run) > 3]


def _measured(point_mm: Floats, plane: Floats, offsets_mm: Floats, pixel_mm: float) -> Floats:
    middle, thickness = middle_chord(offsets_mm, pixel_mm)
    # The outermost pixel centres lie a little inside the wall.
    least, greatest = caliper_widths(offsets_mm) + pixel_mm / 2
    return np.array([*point_mm + middle @ plane, thickness / 2, len(offsets_mm) * pixel_mm**2, least, greatest])


def without_corner(rows: Floats, flat: Bools) -> Floats:
    """Cut off a line's end if the lumen is flat there, since a path to the farthest voxel veers into a corner."""
    if not flat.any():
        return rows
    arcs, width = curves.arc_lengths(rows), curves.median(rows[flat, GREATEST_WIDTH])
    if not flat[arcs > arcs[-1] - 2 * width].any():
        return rows
    return rows[: max(2, np.searchsorted(arcs, max(arcs[-1] - width, 0.7 * arcs[-1])))]
