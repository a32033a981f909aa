"""Measures lumen cross-sections with sub-voxel accuracy, by casting rays to the 0.5 level of the interpolated mask."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from PartVesselGen.Logic.vessels import Floats, LabelVolume, curves

RAYS, STEPS_PER_RAY = 16, 6
REACH_RADII = 2.5
"""A ray that hits no wall within this many radii plus one voxel is assumed to have entered a side branch."""
ROUGHNESS_VOXELS = 0.25
"""Voxelisation alone makes a circular lumen's smallest diameters this much less than its mean, so it is added back."""

_ANGLES = 2 * np.pi * (np.arange(RAYS) + 0.25) / RAYS
_RAY_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_BASIS = np.column_stack([np.ones(RAYS), _RAY_DIRECTIONS])


@dataclass(frozen=True, eq=False)
class CrossSections:
    centres_mm: Floats
    radii_mm: Floats
    """The radii of the inscribed circles."""
    areas_mm2: Floats


def wall_distances(mask: LabelVolume, starts: Floats, directions: Floats, reaches: Floats) -> Floats:
    """Return the distance along each ray to the mask's wall, or NaN if it starts outside or hits no wall in reach."""
    count = directions.shape[1]
    origins = np.repeat(mask.to_indices(starts), count, axis=0).T
    strides = (directions * reaches[:, None, None] / STEPS_PER_RAY).reshape(-1, 3) @ np.linalg.inv(mask.axes_mm)

    def level(rays: Floats, steps: float) -> Floats:
        return map_coordinates(mask.labels, origins[:, rays] + strides[rays].T * steps, np.float32, order=1)

    crossings = np.full(len(strides), np.nan)
    inner = np.repeat(level(np.arange(len(starts)) * count, 0), count)
    rays = np.flatnonzero(inner > 0.5)
    inner = inner[rays]
    for step in range(1, STEPS_PER_RAY + 1):
        outer = level(rays, step)
        hit = outer <= 0.5
        middle = level(rays[hit], step - 0.5)
        early = middle <= 0.5
        high, low = np.where(early, inner[hit], middle), np.where(early, middle, outer[hit])
        crossings[rays[hit]] = step - 0.5 - 0.5 * early + 0.5 * (high - 0.5) / (high - low)
        rays, inner = rays[~hit], outer[~hit]
    return crossings.reshape(-1, count) * reaches[:, None] / STEPS_PER_RAY


def half_widths(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> Floats:
    """Return the longest ray to the wall in each cross-section, which is the semi-major axis of an oval lumen."""
    return np.fmax(np.fmax.reduce(_cast_rays(mask, points, tangents, radii)[1], axis=1), radii)


def _cast_rays(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> tuple[Floats, Floats]:
    planes = curves.frames(tangents, np.array([0.3, 0.5, 0.8]))[:, 1:]
    return planes, wall_distances(mask, points, _RAY_DIRECTIONS @ planes, REACH_RADII * radii + mask.voxel_mm)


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
    centred = curves.norm(lengths[..., None] * _RAY_DIRECTIONS - shifts[:, None])
    widths = np.sort(centred[:, : RAYS // 2] + centred[:, RAYS // 2 :], axis=1)
    narrow = np.minimum(widths[:, :3].mean(axis=1) + ROUGHNESS_VOXELS * mask.voxel_mm, widths.mean(axis=1)) / 2
    # Interpolation blurs the mask and so shrinks a circular lumen. Add the loss back to the squared radius.
    blur = mask.voxel_mm**2 / 6
    return CrossSections(
        points + np.einsum("ni,nij->nj", shifts, planes),
        np.where(measured, np.sqrt(narrow**2 + blur), radii),
        np.pi * np.where(measured, (lengths**2).mean(axis=1) + blur, radii**2),
    )
