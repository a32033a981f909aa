"""Measures lumen cross-sections with sub-voxel accuracy, by casting rays to the 0.5 level of the interpolated mask."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from PartVesselGen.Logic.extraction.planar_sections import caliper_widths
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, LabelVolume, curves

RAYS, FIRST_STEP_RADII, STEP_VOXELS = 16, 0.8, 0.9
REACH_RADII = 2.5
"""A ray that hits no wall within this many radii plus one voxel is assumed to have entered a side branch."""
ROUGHNESS_VOXELS = 0.25
"""Voxelisation alone makes a circular lumen's smallest diameters this much less than its mean, so it is added back."""
FLAT_RATIO = 1.9
"""A section is flat if its greatest width is this many times its least."""

_ANGLES = 2 * np.pi * (np.arange(RAYS) + 0.25) / RAYS
_RAY_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_BASIS = np.column_stack([np.ones(RAYS), _RAY_DIRECTIONS])


@dataclass(frozen=True, eq=False)
class CrossSections:
    centres_mm: Floats
    radii_mm: Floats
    """The radii of the inscribed circles."""
    areas_mm2: Floats
    widths_mm: Floats
    """The least and the greatest caliper width."""
    elongated: Bools
    """Where the lumen reaches too far one way for the rays to measure it, as when it is flat or at a fork."""


def wall_distances(mask: LabelVolume, starts: Floats, directions: Floats, radii: Floats, reaches: Floats) -> Floats:
    """Return the distance along each ray to the mask's wall, or NaN if it starts outside or hits no wall in reach.

    The first step stays within the start's radius. The others are too short to jump a gap between two vessels.
    """
    count = directions.shape[1]
    origins = np.repeat(mask.to_indices(starts), count, axis=0).T
    strides, reaches = (directions.reshape(-1, 3) @ np.linalg.inv(mask.axes_mm)).T, np.repeat(reaches, count)
    step = STEP_VOXELS * mask.voxel_mm

    def level(rays: Ints, distances: Floats) -> Floats:
        return map_coordinates(mask.labels, origins[:, rays] + strides[:, rays] * distances, np.float32, order=1)

    # Each ray's last distance inside the wall and its next, and the mask's level at both.
    near, far = np.zeros(len(reaches)), np.repeat(np.maximum(FIRST_STEP_RADII * radii, step), count)
    high, low = np.repeat(level(np.arange(len(starts)) * count, near[::count]), count), np.ones(len(reaches))
    rays = np.flatnonzero(high > 0.5)
    while len(rays):
        low[rays] = level(rays, far[rays])
        rays = rays[(low[rays] > 0.5) & (far[rays] < reaches[rays])]
        near[rays], far[rays], high[rays] = far[rays], far[rays] + step, low[rays]
    rays = hits = np.flatnonzero(low <= 0.5)
    while len(rays):  # Bisect until the level falls linearly between the two.
        is_inside = (levels := level(rays, middles := (near[rays] + far[rays]) / 2)) > 0.5
        inner, outer = rays[is_inside], rays[~is_inside]
        near[inner], high[inner] = middles[is_inside], levels[is_inside]
        far[outer], low[outer] = middles[~is_inside], levels[~is_inside]
        rays = rays[far[rays] - near[rays] > step]
    distances = np.full(len(reaches), np.nan)
    distances[hits] = near[hits] + (far - near)[hits] * (high[hits] - 0.5) / (high - low)[hits]
    return distances.reshape(-1, count)


def half_widths(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> Floats:
    """Return the longest ray to the wall in each cross-section, which is the semi-major axis of an oval lumen."""
    return np.fmax(np.fmax.reduce(_cast_rays(mask, points, tangents, radii)[1], axis=1), radii)


def planes_across(tangents: Floats) -> Floats:
    """Return two perpendicular unit vectors in the plane of each cross-section."""
    return curves.frames(tangents, np.array([0.3, 0.5, 0.8]))[:, 1:]


def _cast_rays(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> tuple[Floats, Floats]:
    planes = planes_across(tangents)
    return planes, wall_distances(mask, points, _RAY_DIRECTIONS @ planes, radii, REACH_RADII * radii + mask.voxel_mm)


def measure_sections(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> CrossSections:
    """Measure the cross-sections perpendicular to the tangents. Where too few rays hit a wall, keep the inputs."""
    planes, lengths = _cast_rays(mask, points, tangents, radii)
    hit = np.isfinite(lengths)
    measured = hit.sum(axis=1) >= RAYS // 2
    lengths = np.where(hit & measured[:, None], lengths, radii[:, None])

    # Robustly fit an off-centre circle, r + a cos + b sin. Rays that overshoot it have entered a side branch.
    weights = hit * 1.0
    for _ in range(3):
        normal = (weights @ np.einsum("ri,rj->rij", _BASIS, _BASIS).reshape(RAYS, 9)).reshape(-1, 3, 3)
        moments = ((weights * lengths) @ _BASIS)[..., None]
        fit = np.linalg.solve(normal + np.diag([1e-6, 0.3, 0.3]), moments)[..., 0]
        overshoot = np.maximum(lengths - fit @ _BASIS.T, 0) / (0.15 * fit[:, :1] + 0.3 * mask.voxel_mm)
        weights = hit / (1 + overshoot**4)
    shifts = fit[:, 1:] * measured[:, None]

    lengths = np.where(hit, lengths, np.maximum(fit @ _BASIS.T, 0))
    centred = curves.norm(outlines := lengths[..., None] * _RAY_DIRECTIONS - shifts[:, None])
    widths = np.sort(centred[:, : RAYS // 2] + centred[:, RAYS // 2 :], axis=1)
    narrow = np.minimum(widths[:, :3].mean(axis=1) + ROUGHNESS_VOXELS * mask.voxel_mm, widths.mean(axis=1)) / 2
    # Interpolation blurs the mask and so shrinks a circular lumen. Add the loss back to the squared radius.
    blur = mask.voxel_mm**2 / 6
    calipers = np.sqrt(caliper_widths(outlines / np.cos(np.pi / RAYS) ** 0.5) ** 2 + 4 * blur)
    return CrossSections(
        points + np.einsum("ni,nij->nj", shifts, planes),
        np.where(measured, np.sqrt(narrow**2 + blur), radii),
        np.pi * np.where(measured, (lengths**2).mean(axis=1) + blur, radii**2),
        calipers,
        hit.any(axis=1) & ((hit.sum(axis=1) < RAYS - 1) | (calipers[:, 1] > FLAT_RATIO * calipers[:, 0])),
    )
