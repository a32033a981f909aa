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
from PartVesselGen.Logic.vessels.sphere_search import SphereSearch

MIN_STRETCH_RADII = 6
"""A lumen is flat only if it is so for this long. The mouth of a side branch is shorter."""
MIN_STEP_VOXELS = 4
"""Sections are taken a radius apart, but no closer than this."""
MAX_MOUTH_FRACTION = 0.6
"""If less than this fraction of a stretch's sections also hold another centerline's lumen, they are taken for the
mouths of side branches. Otherwise two vessels run side by side."""
WALL_MARGINS_PIXELS = np.array([0.15, 0.7])
"""What is added to the least and the greatest width, because the outermost pixel centres lie inside the wall: hardly
along a flat side, and more at the sharp edges."""
MIN_BRANCH_RADII = 5
"""A line that leaves a flat lumen and keeps its radius for this long is a branch, not a way into a corner."""
OBLIQUE_LOG_RATIO = 0.08
"""A section near an end is cut obliquely if the logarithm of its area differs from the usual one by more than this."""
MIN_KEPT_FRACTION = 0.62
"""Cutting off an end leaves at least this fraction of a line's length."""

_MEASURED_COLUMNS = [0, 1, 2, RADIUS, AREA, LEAST_WIDTH, GREATEST_WIDTH]
"""The columns of a row that a section gives, in the order of `_measure_section`."""


def measure_flat_stretches(
    mask: LabelVolume, original: Floats, rows: Floats, tangents: Floats, is_elongated: Bools, counts: Sequence[int]
) -> Bools:
    """Re-measure `rows` in place wherever the lumen is flat, and return for each point whether it is flat.

    `original` holds several evenly sampled centerlines, concatenated, with `counts` points each. `rows` holds the same
    points after centring and measuring by rays. Where two centerlines run side by side, the lumen is divided between
    them.
    """
    line_of_point = np.repeat(np.arange(len(counts)), counts)
    is_flat = np.zeros(len(rows), bool)
    sphere_search = None
    for stretch in _stretches(is_elongated, line_of_point):
        radius_mm = curves.median(original[stretch, RADIUS])
        length_mm = curves.arc_lengths(original[stretch])[-1]
        if length_mm < MIN_STRETCH_RADII * max(radius_mm, 2 * mask.voxel_mm):
            continue
        if sphere_search is None:  # Most masks have no such stretch, and never need it.
            sphere_search = SphereSearch(original)
        sample_count = int(length_mm / max(radius_mm, MIN_STEP_VOXELS * mask.voxel_mm)) + 2
        samples = stretch[np.unique(np.linspace(0, len(stretch) - 1, sample_count).astype(int))]
        sections = _measure_samples(mask, original, tangents, samples, line_of_point, sphere_search)
        if _are_flat(sections):
            rows[np.ix_(stretch, _MEASURED_COLUMNS)] = _interpolated(sections, stretch, original)
            is_flat[stretch] = True
    return is_flat


def _stretches(is_marked: Bools, line_of_point: Ints) -> list[Ints]:
    """Return the runs of more than three marked points within each line. A run may skip two points."""
    marked = np.flatnonzero(is_marked)
    ends_run = (np.diff(marked) > 3) | (np.diff(line_of_point[marked]) > 0)
    runs = np.split(marked, np.flatnonzero(ends_run) + 1)
    return [np.arange(run[0], run[-1] + 1) for run in runs if len(run) > 3]


def _measure_samples(
    mask: LabelVolume, rows: Floats, tangents: Floats, samples: Ints, line_of_point: Ints, sphere_search: SphereSearch
) -> dict[int, Floats]:
    """Map each point index in `samples` to its section's `_MEASURED_COLUMNS`, omitting unmeasurable sections."""
    planes = planes_across(tangents[samples])
    own_parts = {}
    shared_wholes = {}
    for index, plane, section in zip(samples, planes, planar_sections(mask, rows[samples], planes), strict=True):
        if section is None:
            continue
        centre_mm = rows[index, XYZ]
        offsets_mm = section.offsets_mm
        # A pixel belongs to the line of the sphere that it is deepest in.
        owners = sphere_search.deepest(centre_mm + offsets_mm @ plane)
        own_offsets_mm = offsets_mm[line_of_point[owners] == line_of_point[index]]
        if len(own_offsets_mm) <= 2:
            continue
        own_parts[index] = _measure_section(centre_mm, plane, own_offsets_mm, section.pixel_mm)
        if len(own_offsets_mm) < len(offsets_mm):
            shared_wholes[index] = _measure_section(centre_mm, plane, offsets_mm, section.pixel_mm)
    if len(shared_wholes) < MAX_MOUTH_FRACTION * len(own_parts):
        return _without_branch_mouths(own_parts, shared_wholes)
    return own_parts


def _measure_section(point_mm: Floats, plane: Floats, offsets_mm: Floats, pixel_mm: float) -> Floats:
    """Return the centre, radius, area, least width and greatest width of the section that has these pixels."""
    middle_mm, thickness_mm = middle_chord(offsets_mm, pixel_mm)
    centre_mm = point_mm + middle_mm @ plane
    area_mm2 = len(offsets_mm) * pixel_mm**2
    least_mm, greatest_mm = caliper_widths(offsets_mm) + pixel_mm * WALL_MARGINS_PIXELS
    return np.array([*centre_mm, thickness_mm / 2, area_mm2, least_mm, greatest_mm])


def _without_branch_mouths(own_parts: dict[int, Floats], shared_wholes: dict[int, Floats]) -> dict[int, Floats]:
    """Drop the sections that include a side branch's mouth, unless they are narrowings.

    By point index, `own_parts` measures the part of each section that belongs to this centerline, and `shared_wholes`
    the whole of each shared section. A shared section is kept, whole, if its area is still less than that interpolated
    from the unshared ones.
    """
    unshared = [index for index in own_parts if index not in shared_wholes]
    unshared_areas = [own_parts[index][AREA] for index in unshared]
    kept = {}
    for index, own_part in own_parts.items():
        if index not in shared_wholes:
            kept[index] = own_part
        elif shared_wholes[index][AREA] < np.interp(index, unshared, unshared_areas):
            kept[index] = shared_wholes[index]
    return kept


def _are_flat(sections: dict[int, Floats]) -> bool:
    """Return whether there are several sections, and the median one is flat."""
    if len(sections) < 2:
        return False
    *_, radii, _, least_widths, greatest_widths = np.array(list(sections.values())).T
    return curves.median(greatest_widths / np.minimum(least_widths, 2 * radii)) > FLAT_RATIO


def _interpolated(sections: dict[int, Floats], stretch: Ints, original: Floats) -> Floats:
    """Interpolate the sections at every point of a stretch. Positions are interpolated as shifts from `original`."""
    samples = list(sections)
    values = np.array(list(sections.values()))
    values[:, XYZ] -= original[samples, XYZ]
    result = np.column_stack([np.interp(stretch, samples, column) for column in values.T])
    result[:, XYZ] += original[stretch, XYZ]
    return result


def without_corner(rows: Floats, is_flat: Bools) -> tuple[Floats, float]:
    """Cut off a line's end if the lumen is flat there, since a path to the farthest voxel veers into a corner.

    Return the rest, and the length that was cut off.
    """
    if not is_flat.any():
        return rows, 0.0
    arcs_mm = curves.arc_lengths(rows)
    length_mm = arcs_mm[-1]
    width_mm = curves.median(rows[is_flat, GREATEST_WIDTH])
    ends_flat = is_flat[arcs_mm > length_mm - 2 * width_mm].any()
    past_flat = np.flatnonzero(is_flat)[-1] + 1
    if not ends_flat or _is_round_branch(arcs_mm[past_flat:], rows[past_flat:, RADIUS]):
        return rows, 0.0

    # Sections that are cut obliquely are too large or too small.
    end_zone_mm = length_mm - 1.5 * width_mm
    filtered_areas = median_filter(rows[:, AREA], len(rows) // 4 + 1, mode="mirror")
    usual_area = np.interp(end_zone_mm, arcs_mm, filtered_areas)
    is_oblique = (arcs_mm > end_zone_mm) & (np.abs(np.log(rows[:, AREA] / usual_area)) > OBLIQUE_LOG_RATIO)
    corner_start_mm = arcs_mm[is_oblique].min(initial=length_mm - width_mm / 2)
    stop_mm = max(corner_start_mm - width_mm / 4, MIN_KEPT_FRACTION * length_mm)
    count = max(2, int(np.searchsorted(arcs_mm, stop_mm)))
    return rows[:count], float(length_mm - arcs_mm[count - 1])


def _is_round_branch(arcs_mm: Floats, radii_mm: Floats) -> bool:
    """Return whether a line is long and keeps its radius, as a round vessel does and a path into a corner does not."""
    if len(radii_mm) < 2:
        return False
    radius_mm = curves.median(radii_mm)
    return bool(np.ptp(arcs_mm) > MIN_BRANCH_RADII * radius_mm and np.percentile(radii_mm, 15) > 0.7 * radius_mm)
