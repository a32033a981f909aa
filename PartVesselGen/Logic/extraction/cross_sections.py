"""Measures lumen cross-sections with sub-voxel accuracy, by casting rays to the 0.5 level of the interpolated mask."""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.extraction.interpolation import WALL_LEVEL, MaskGrid, grid_of, index_of, index_step, level_at
from PartVesselGen.Logic.extraction.planar_sections import caliper_widths
from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels import Bools, Floats, LabelVolume, curves
from PartVesselGen.Logic.vessels.triples import Triple, cross, dot, length, minus, plus, row, set_row, times, unit

RAY_COUNT = 16
"""The number of rays in each cross-section."""
FIRST_STEP_RADII = 0.8
"""The length of a ray's first step, in vessel radii. It is long for speed, but short enough to stay in the lumen."""
RAY_STEP_VOXELS = 0.9
"""The length of each later step of a ray. Being under one voxel, it does not skip the gap between two vessels."""
REACH_RADII = 2.5
"""A ray that hits no wall within this many radii plus one voxel is assumed to have entered a side branch."""
FIT_ITERATIONS = 3
"""The number of rounds of iteratively reweighted least squares that fit a circle to a section."""
ROUGHNESS_VOXELS = 0.25
"""Voxelisation makes a round lumen's smallest diameters this much less than its mean diameter. This bias is added back
to them."""
FLAT_RATIO = 1.9
"""A section is flat if its greatest width is this many times its least."""

_RAY_ANGLES = 2 * np.pi * (np.arange(RAY_COUNT) + 0.25) / RAY_COUNT
_RAY_DIRECTIONS = np.column_stack([np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)])
_CIRCLE_BASIS = np.column_stack([np.ones(RAY_COUNT), _RAY_DIRECTIONS])
"""To first order, the rays to a circle of radius r with its centre at (a, b) have the lengths r + a cos + b sin."""
_RADIUS_RIDGE = 1e-6
_OFFSET_RIDGE = 0.3
"""The ridge penalty on a and b."""


@dataclass(frozen=True, eq=False)
class CrossSections:
    """The measurements of the lumen's cross-section at each of several centerline points."""

    centres_mm: Floats
    radii_mm: Floats
    """The radii of the inscribed circles."""
    areas_mm2: Floats
    widths_mm: Floats
    """The least and the greatest caliper width."""
    is_elongated: Bools
    """True where the lumen extends too far in one direction for rays to measure it, as when flat or at a fork."""


def wall_distances(mask: LabelVolume, starts: Floats, directions: Floats, radii: Floats, reaches: Floats) -> Floats:
    """Return the distance along each ray to the mask's wall, or NaN if it starts outside or hits no wall in reach.

    Each of the n `starts` has one radius, one reach and k `directions`. The result has the shape (n, k).
    """
    arrays = (np.ascontiguousarray(array, float) for array in (starts, directions, radii, reaches))
    return _cast_rays(grid_of(mask), *arrays)


@kernel
def _cast_rays(grid: MaskGrid, starts: Floats, directions: Floats, radii: Floats, reaches: Floats) -> Floats:
    labels = grid.labels
    step_mm = RAY_STEP_VOXELS * grid.voxel_mm
    distances = np.full(directions.shape[:2], np.nan)
    for start in range(len(starts)):
        origin = index_of(grid, row(starts, start))
        start_level = level_at(labels, origin)
        if start_level <= WALL_LEVEL:
            continue
        for ray in range(directions.shape[1]):
            per_mm = index_step(grid, (directions[start, ray, 0], directions[start, ray, 1], directions[start, ray, 2]))
            # Step outwards until an inner and an outer distance bracket the wall.
            inner, inner_level = 0.0, start_level
            outer = max(FIRST_STEP_RADII * radii[start], step_mm)
            outer_level = level_at(labels, plus(origin, times(per_mm, outer)))
            while outer_level > WALL_LEVEL and outer < reaches[start]:
                inner, inner_level = outer, outer_level
                outer += step_mm
                outer_level = level_at(labels, plus(origin, times(per_mm, outer)))
            # Bisect until the bracket is so short that the level falls linearly within it.
            while outer_level <= WALL_LEVEL:
                middle = (inner + outer) / 2
                level = level_at(labels, plus(origin, times(per_mm, middle)))
                if level > WALL_LEVEL:
                    inner, inner_level = middle, level
                else:
                    outer, outer_level = middle, level
                if outer - inner <= step_mm:
                    share = (inner_level - WALL_LEVEL) / (inner_level - outer_level)
                    distances[start, ray] = inner + (outer - inner) * share
                    break
    return distances


def planes_across(tangents: Floats) -> Floats:
    """Return two perpendicular unit vectors in the plane of each cross-section."""
    return _planes(np.ascontiguousarray(tangents, float))


@kernel
def _planes(tangents: Floats) -> Floats:
    planes = np.empty((len(tangents), 2, 3))
    for number in range(len(tangents)):
        first, second = plane_across(row(tangents, number))
        set_row(planes[number], 0, first)
        set_row(planes[number], 1, second)
    return planes


@subroutine
def plane_across(tangent: Triple) -> tuple[Triple, Triple]:
    axis = unit(tangent) if length(tangent) > curves.TINY else (1.0, 0.0, 0.0)
    hint = (0.3, 0.5, 0.8)  # It is arbitrary, and only sets how the two vectors are rotated within the plane.
    if length(cross(axis, hint)) < 1e-6:
        hint = (1.0, 0.0, 0.0)
    first = unit(minus(hint, times(axis, dot(hint, axis))))
    return first, cross(axis, first)


def _ray_lengths(mask: LabelVolume, points: Floats, planes: Floats, radii: Floats) -> Floats:
    """Return the length of each ray from each point to the wall within its plane, or NaN if it hits none."""
    return wall_distances(mask, points, _RAY_DIRECTIONS @ planes, radii, REACH_RADII * radii + mask.voxel_mm)


def half_widths(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> Floats:
    """Return the longest ray to the wall in each cross-section, which is the semi-major axis of an oval lumen."""
    lengths = _ray_lengths(mask, points, planes_across(tangents), radii)
    return np.fmax(np.fmax.reduce(lengths, axis=1), radii)


def measure_sections(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> CrossSections:
    """Measure the cross-sections perpendicular to the tangents. Where too few rays hit a wall, keep the inputs."""
    planes = planes_across(tangents)
    lengths = _ray_lengths(mask, points, planes, radii)
    is_hit = np.isfinite(lengths)
    hit_counts = is_hit.sum(axis=1)
    is_measured = hit_counts >= RAY_COUNT // 2
    lengths = np.where(is_hit & is_measured[:, None], lengths, radii[:, None])

    # Each circle is (radius, 2D offset of its centre). A ray that hit no wall gets its length from the circle.
    circles = _fit_circles(lengths, is_hit, mask.voxel_mm)
    shifts = np.where(is_measured[:, None], circles[:, 1:], 0.0)
    lengths = np.where(is_hit, lengths, np.maximum(circles @ _CIRCLE_BASIS.T, 0))
    outlines = lengths[..., None] * _RAY_DIRECTIONS - shifts[:, None]

    # Interpolation blurs the mask and so shrinks a circular lumen. Add the loss back to the squared radius.
    # The variance of the linear interpolation kernel is a sixth of a voxel squared.
    blur_mm2 = mask.voxel_mm**2 / 6
    inscribed_radii = np.sqrt(_inscribed_radii(outlines, mask.voxel_mm) ** 2 + blur_mm2)
    mean_squared_radii = (lengths**2).mean(axis=1) + blur_mm2
    # The outline is a polygon, which is a little narrower than the circle through its corners.
    polygon_scale = np.cos(np.pi / RAY_COUNT) ** 0.5
    widths = np.sqrt(caliper_widths(outlines / polygon_scale) ** 2 + 4 * blur_mm2)

    is_flat = widths[:, 1] > FLAT_RATIO * widths[:, 0]
    has_several_misses = hit_counts < RAY_COUNT - 1
    return CrossSections(
        centres_mm=points + np.einsum("ni,nij->nj", shifts, planes),
        radii_mm=np.where(is_measured, inscribed_radii, radii),
        areas_mm2=np.pi * np.where(is_measured, mean_squared_radii, radii**2),
        widths_mm=widths,
        is_elongated=(hit_counts > 0) & (has_several_misses | is_flat),
    )


@kernel
def _fit_circles(lengths: Floats, is_hit: Bools, voxel_mm: float) -> Floats:
    """Robustly fit a circle to each section's ray lengths. Return rows of (radius, 2D offset of the centre).

    Rays that overshoot the circle have entered a side branch, so they lose weight.
    """
    circles = np.empty((len(lengths), 3))
    weights = np.empty(RAY_COUNT)
    for section in range(len(lengths)):
        for ray in range(RAY_COUNT):
            weights[ray] = is_hit[section, ray]
        for _ in range(FIT_ITERATIONS):
            # The rows of the normal equations, and their right side.
            for_r, for_a, for_b = (_RADIUS_RIDGE, 0.0, 0.0), (0.0, _OFFSET_RIDGE, 0.0), (0.0, 0.0, _OFFSET_RIDGE)
            moments = (0.0, 0.0, 0.0)
            for ray in range(RAY_COUNT):
                weighted = times(row(_CIRCLE_BASIS, ray), weights[ray])
                for_r = plus(for_r, weighted)
                for_a = plus(for_a, times(weighted, _CIRCLE_BASIS[ray, 1]))
                for_b = plus(for_b, times(weighted, _CIRCLE_BASIS[ray, 2]))
                moments = plus(moments, times(weighted, lengths[section, ray]))
            minors = cross(for_a, for_b), cross(for_b, for_r), cross(for_r, for_a)  # For Cramer's rule.
            circle = dot(minors[0], moments), dot(minors[1], moments), dot(minors[2], moments)
            circle = times(circle, 1 / dot(minors[0], for_r))
            set_row(circles, section, circle)
            tolerance_mm = 0.15 * circle[0] + 0.3 * voxel_mm
            for ray in range(RAY_COUNT):
                overshoot = max(lengths[section, ray] - dot(circle, row(_CIRCLE_BASIS, ray)), 0.0) / tolerance_mm
                weights[ray] = 1 / (1 + overshoot**4) if is_hit[section, ray] else 0.0
    return circles


def _inscribed_radii(outlines: Floats, voxel_mm: float) -> Floats:
    """Estimate the inscribed radius of each centred outline from its three smallest diameters."""
    to_wall = curves.norm(outlines)
    # Rays i and i + RAY_COUNT / 2 are opposite, so together they span a diameter.
    diameters = np.sort(to_wall[:, : RAY_COUNT // 2] + to_wall[:, RAY_COUNT // 2 :], axis=1)
    smallest = diameters[:, :3].mean(axis=1) + ROUGHNESS_VOXELS * voxel_mm
    return np.minimum(smallest, diameters.mean(axis=1)) / 2
