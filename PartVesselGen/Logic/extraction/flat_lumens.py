"""Centres and measures the stretches of a centerline where the lumen is too flat for rays from one point."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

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
from PartVesselGen.Logic.vessels.collisions import lifted

MIN_STRETCH_RADII = 6
"""A lumen is flat only if it is so for this long. The mouth of a side branch is shorter."""
MIN_STEP_VOXELS = 4
"""Sections are taken a radius apart, or else this far."""
ROUND_RADII = 5
"""A line that leaves a flat lumen and keeps its radius for this long is a branch, not a way into a corner."""
ASKEW_LOG_RATIO, MIN_KEPT = 0.08, 0.62
_MEASURED = [0, 1, 2, RADIUS, AREA, LEAST_WIDTH, GREATEST_WIDTH]


def measure_flat_stretches(
    mask: LabelVolume, before: Floats, rows: Floats, tangents: Floats, elongated: Bools, counts: Sequence[int]
) -> Bools:
    """Correct `rows`, which rays from the points `before` gave, wherever the lumen is flat, and return where that is.

    The rows are those of several lines of `counts` evenly spaced points. Where two run side by side, the lumen
    is divided between them.
    """
    lines, flat, search = np.repeat(np.arange(len(counts)), counts), np.zeros(len(rows), bool), None
    for stretch in _stretches(elongated, lines):
        radius, length = curves.median(before[stretch, RADIUS]), curves.arc_lengths(before[stretch])[-1]
        if length < MIN_STRETCH_RADII * max(radius, 2 * mask.voxel_mm):
            continue
        search = search or lifted(before)
        count = int(length / max(radius, MIN_STEP_VOXELS * mask.voxel_mm)) + 2
        samples = stretch[np.unique(np.linspace(0, len(stretch) - 1, count).astype(int))]
        planes, found, met = planes_across(tangents[samples]), {}, {}
        for index, plane, section in zip(samples, planes, planar_sections(mask, before[samples], planes), strict=True):
            if section:
                points = np.pad(before[index, XYZ] + (offsets := section.offsets_mm) @ plane, [(0, 0), (0, 1)])
                if len(own := offsets[lines[search.query(points)[1]] == lines[index]]) > 2:
                    found[index] = _measured(before[index, XYZ], plane, own, section.pixel_mm)
                if 2 < len(own) < len(offsets):
                    met[index] = _measured(before[index, XYZ], plane, offsets, section.pixel_mm)
        if len(met) < 0.6 * len(found):
            found = _without_mouths(found, met)
        values = np.reshape(list(found.values()), (-1, len(_MEASURED)))
        if len(found) > 1 and curves.median(values[:, -1] / np.minimum(values[:, -2], 2 * values[:, 3])) > FLAT_RATIO:
            values[:, XYZ] -= before[list(found), XYZ]
            rows[np.ix_(stretch, _MEASURED)] = np.array([np.interp(stretch, list(found), each) for each in values.T]).T
            rows[stretch, XYZ] += before[stretch, XYZ]
            flat[stretch] = True
    return flat


def _without_mouths(found: dict[int, Floats], met: dict[int, Floats]) -> dict[int, Floats]:
    """Drop the sections that have `met` a side branch, unless even with that they are smaller than those around."""
    alone = [index for index in found if index not in met]
    usual = np.interp(list(met), alone, [found[index][AREA] for index in alone])
    narrow = {index: whole for (index, whole), area in zip(met.items(), usual, strict=True) if whole[AREA] < area}
    return {index: narrow.get(index, values) for index, values in found.items() if index in narrow or index not in met}


def _stretches(marked: Bools, lines: Ints) -> list[Ints]:
    """Return the runs of marked points within each line. A run may skip two points."""
    indices = np.flatnonzero(marked)
    runs = np.split(indices, np.flatnonzero((np.diff(indices) > 3) | (np.diff(lines[indices]) > 0)) + 1)
    return [np.arange(run[0], run[-1] + 1) for run in runs if len(run) > 3]


def _measured(point_mm: Floats, plane: Floats, offsets_mm: Floats, pixel_mm: float) -> Floats:
    middle, thickness = middle_chord(offsets_mm, pixel_mm)
    # The outermost pixel centres lie inside the wall: hardly along a flat side, and more at the sharp edges.
    least, greatest = caliper_widths(offsets_mm) + pixel_mm * np.array([0.15, 0.7])
    return np.array([*point_mm + middle @ plane, thickness / 2, len(offsets_mm) * pixel_mm**2, least, greatest])


def _is_even(radii: Floats) -> bool:
    """Whether a line keeps its radius, as a round vessel does and a path into a corner does not."""
    return bool(np.percentile(radii, 15) > 0.7 * curves.median(radii))


def without_corner(rows: Floats, flat: Bools) -> tuple[Floats, float]:
    """Cut off a line's end if the lumen is flat there, since a path to the farthest voxel veers into a corner.

    Return the rest, and the length that was cut off.
    """
    if not flat.any():
        return rows, 0.0
    arcs, width = curves.arc_lengths(rows), curves.median(rows[flat, GREATEST_WIDTH])
    beyond = rows[flat.nonzero()[0][-1] + 1 :]
    is_branch = len(beyond) > 1 and np.ptp(arcs[-len(beyond) :]) > ROUND_RADII * curves.median(beyond[:, RADIUS])
    if not flat[arcs > arcs[-1] - 2 * width].any() or (is_branch and _is_even(beyond[:, RADIUS])):
        return rows, 0.0
    # Sections that are cut askew are too large or too small.
    usual = np.interp(arcs[-1] - 1.5 * width, arcs, median_filter(rows[:, AREA], len(rows) // 4 + 1, mode="mirror"))
    is_askew = (arcs > arcs[-1] - 1.5 * width) & (np.abs(np.log(rows[:, AREA] / usual)) > ASKEW_LOG_RATIO)
    stop = max(arcs[is_askew].min(initial=arcs[-1] - width / 2) - width / 4, MIN_KEPT * arcs[-1])
    count = max(2, int(np.searchsorted(arcs, stop)))
    return rows[:count], float(arcs[-1] - arcs[count - 1])
