"""Measures lumen cross-sections with sub-voxel accuracy, by casting rays to the 0.5 level of the interpolated mask."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from PartVesselGen.Logic.extraction.planar_sections import caliper_widths
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, LabelVolume, curves

RAY_COUNT = 16
"""The number of rays in each cross-section."""
WALL_LEVEL = 0.5
"""The value of the interpolated mask at the wall."""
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
_CIRCLE_RIDGE = np.diag([1e-6, 0.3, 0.3])
"""The ridge penalties on r, a and b."""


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
    rays_per_start = directions.shape[1]
    origins = np.repeat(mask.to_indices(starts), rays_per_start, axis=0).T
    indices_per_mm = (directions.reshape(-1, 3) @ np.linalg.inv(mask.axes_mm)).T
    reaches = np.repeat(reaches, rays_per_start)
    step_mm = RAY_STEP_VOXELS * mask.voxel_mm

    def levels_at(rays: Ints, distances: Floats) -> Floats:
        indices = origins[:, rays] + indices_per_mm[:, rays] * distances
        return map_coordinates(mask.labels, indices, np.float32, order=1)

    # Each ray brackets the wall between an inner and an outer distance, and has the mask's level at both.
    inner = np.zeros(len(reaches))
    outer = np.repeat(np.maximum(FIRST_STEP_RADII * radii, step_mm), rays_per_start)
    start_levels = levels_at(np.arange(len(starts)) * rays_per_start, np.zeros(len(starts)))
    inner_levels = np.repeat(start_levels, rays_per_start)
    outer_levels = np.ones(len(reaches))

    # Step outwards until the outer end is outside the mask.
    rays = np.flatnonzero(inner_levels > WALL_LEVEL)
    while len(rays):
        outer_levels[rays] = levels_at(rays, outer[rays])
        rays = rays[(outer_levels[rays] > WALL_LEVEL) & (outer[rays] < reaches[rays])]
        inner[rays] = outer[rays]
        inner_levels[rays] = outer_levels[rays]
        outer[rays] += step_mm

    # Bisect until the bracket is so short that the level falls linearly within it.
    hits = np.flatnonzero(outer_levels <= WALL_LEVEL)
    rays = hits
    while len(rays):
        middles = (inner[rays] + outer[rays]) / 2
        levels = levels_at(rays, middles)
        is_inside = levels > WALL_LEVEL
        inside_rays = rays[is_inside]
        inner[inside_rays] = middles[is_inside]
        inner_levels[inside_rays] = levels[is_inside]
        outside_rays = rays[~is_inside]
        outer[outside_rays] = middles[~is_inside]
        outer_levels[outside_rays] = levels[~is_inside]
        rays = rays[outer[rays] - inner[rays] > step_mm]

    level_drops = (inner_levels - outer_levels)[hits]
    distances = np.full(len(reaches), np.nan)
    distances[hits] = inner[hits] + (outer - inner)[hits] * (inner_levels[hits] - WALL_LEVEL) / level_drops
    return distances.reshape(-1, rays_per_start)


def planes_across(tangents: Floats) -> Floats:
    """Return two perpendicular unit vectors in the plane of each cross-section."""
    # The hint is arbitrary: it only sets how the two vectors are rotated within the plane.
    return curves.frames(tangents, np.array([0.3, 0.5, 0.8]))[:, 1:]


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


def _fit_circles(lengths: Floats, is_hit: Bools, voxel_mm: float) -> Floats:
    """Robustly fit a circle to each section's ray lengths. Return rows of (radius, 2D offset of the centre).

    Rays that overshoot the circle have entered a side branch, so they lose weight.
    """
    outer_products = np.einsum("ri,rj->rij", _CIRCLE_BASIS, _CIRCLE_BASIS).reshape(RAY_COUNT, 9)
    weights = is_hit.astype(float)
    for _ in range(FIT_ITERATIONS):
        normal_matrices = (weights @ outer_products).reshape(-1, 3, 3)
        moments = ((weights * lengths) @ _CIRCLE_BASIS)[..., None]
        circles = np.linalg.solve(normal_matrices + _CIRCLE_RIDGE, moments)[..., 0]
        tolerances_mm = 0.15 * circles[:, :1] + 0.3 * voxel_mm
        overshoots = np.maximum(lengths - circles @ _CIRCLE_BASIS.T, 0) / tolerances_mm
        weights = np.where(is_hit, 1 / (1 + overshoots**4), 0.0)
    return circles


def _inscribed_radii(outlines: Floats, voxel_mm: float) -> Floats:
    """Estimate the inscribed radius of each centred outline from its three smallest diameters."""
    to_wall = curves.norm(outlines)
    # Rays i and i + RAY_COUNT / 2 are opposite, so together they span a diameter.
    diameters = np.sort(to_wall[:, : RAY_COUNT // 2] + to_wall[:, RAY_COUNT // 2 :], axis=1)
    smallest = diameters[:, :3].mean(axis=1) + ROUGHNESS_VOXELS * voxel_mm
    return np.minimum(smallest, diameters.mean(axis=1)) / 2
