"""Cross-sections of the lumen, measured with rays to the half-way level of the mask."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.volume import LabelVolume

RAYS, SAMPLES = 16, 6
REACH_RADII = 2.5
"""A ray that meets no wall within this many radii and a voxel has gone down another branch."""
ROUGHNESS_VOXELS = 0.25
"""The voxel grid alone makes the narrowest widths of a round lumen this much less than its mean width."""

_ANGLES = 2 * np.pi * (np.arange(RAYS) + 0.25) / RAYS
_SPOKES = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_CIRCLE = np.column_stack([np.ones(RAYS), _SPOKES])


@dataclass(frozen=True, eq=False)
class Sections:
    centres_mm: Floats
    radii_mm: Floats
    """Of the circle that fits inside."""
    areas_mm2: Floats


def wall_distances(mask: LabelVolume, starts: Floats, directions: Floats, reaches: Floats) -> Floats:
    """How far each start's rays run in a mask of 0 and 1; NaN from outside it, or if no wall is in reach."""
    count = directions.shape[1]
    origins = np.repeat(mask.to_indices(starts), count, axis=0).T
    strides = (directions * reaches[:, None, None] / SAMPLES).reshape(-1, 3) @ np.linalg.inv(mask.axes_mm)

    def level(rays: Floats, steps: float) -> Floats:
        return map_coordinates(mask.labels, origins[:, rays] + strides[rays].T * steps, np.float32, order=1)

    crossings = np.full(len(strides), np.nan)
    inner = np.repeat(level(np.arange(len(starts)) * count, 0), count)
    rays = np.flatnonzero(inner > 0.5)
    inner = inner[rays]
    for step in range(1, SAMPLES + 1):
        outer = level(rays, step)
        hit = outer <= 0.5
        middle = level(rays[hit], step - 0.5)
        early = middle <= 0.5
        high, low = np.where(early, inner[hit], middle), np.where(early, middle, outer[hit])
        crossings[rays[hit]] = step - 0.5 - 0.5 * early + 0.5 * (high - 0.5) / (high - low)
        rays, inner = rays[~hit], outer[~hit]
    return crossings.reshape(-1, count) * reaches[:, None] / SAMPLES


def half_widths(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> Floats:
    """The longest ray that meets a wall, which in an oval lumen is well over the radius."""
    return np.fmax(np.fmax.reduce(_rays(mask, points, tangents, radii)[1], axis=1), radii)


def _rays(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> tuple[Floats, Floats]:
    planes = curves.frames(tangents, np.array([0.3, 0.5, 0.8]))[:, 1:]
    return planes, wall_distances(mask, points, _SPOKES @ planes, REACH_RADII * radii + mask.voxel_mm)


def measure_sections(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> Sections:
    """The sections square to the tangents. Where too few rays meet a wall, the given values stay."""
    planes, lengths = _rays(mask, points, tangents, radii)
    met = np.isfinite(lengths)
    measured = met.sum(axis=1) >= RAYS // 2
    lengths = np.where(met & measured[:, None], lengths, radii[:, None])

    # A circle a little off centre is r + a cos + b sin. Rays that overshoot it have entered a side branch.
    weights = met * 1.0
    for _ in range(3):
        normal = (weights @ np.einsum("ri,rj->rij", _CIRCLE, _CIRCLE).reshape(RAYS, 9)).reshape(-1, 3, 3)
        moments = ((weights * lengths) @ _CIRCLE)[..., None]
        fit = np.linalg.solve(normal + np.diag([1e-6, 0.3, 0.3]), moments)[..., 0]
        overshoot = np.maximum(lengths - fit @ _CIRCLE.T, 0) / (0.15 * fit[:, :1] + 0.3 * mask.voxel_mm)
        weights = met / (1 + overshoot**4)
    shifts = fit[:, 1:] * measured[:, None]

    lengths = np.where(met, lengths, np.maximum(fit @ _CIRCLE.T, 0))
    centred = curves.norm(lengths[..., None] * _SPOKES - shifts[:, None])
    widths = np.sort(centred[:, : RAYS // 2] + centred[:, RAYS // 2 :], axis=1)
    narrow = np.minimum(widths[:, :3].mean(axis=1) + ROUGHNESS_VOXELS * mask.voxel_mm, widths.mean(axis=1)) / 2
    # Interpolation blurs the mask, which draws a round wall inwards: by this much in the squared radius.
    blur = mask.voxel_mm**2 / 6
    return Sections(
        points + np.einsum("ni,nij->nj", shifts, planes),
        np.where(measured, np.sqrt(narrow**2 + blur), radii),
        np.pi * np.where(measured, (lengths**2).mean(axis=1) + blur, radii**2),
    )
