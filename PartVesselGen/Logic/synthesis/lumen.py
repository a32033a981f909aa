"""Voxelizes tube segments as a signed distance field, from which labels and partial volumes follow."""

import math

import numpy as np

from PartVesselGen.Logic.synthesis.tubes import MIN_RADIUS_VOXELS, SIDE, THICKNESS, WIDTH
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, curves

SLIT_CURVATURE = 0.15
"""How much a slit bows across its width, as it does under uneven tissue pressure."""
MAX_WALL_RADII = 0.5
"""Thickest wall that can be rendered, in radii. Distances are computed this far outside, plus two voxels."""


class VoxelizedLumen:
    """The signed distance to the vessel wall on a grid whose first voxel is at 0 and whose axes are R, A and S."""

    def __init__(self, shape: tuple[int, ...], spacing_mm: Floats) -> None:
        self.shape, self.spacing_mm = shape, spacing_mm
        self.distance_mm = np.full(shape, 1e3 * spacing_mm.max(), np.float32)
        """Distance to the nearest wall, negative inside the lumen."""
        self.radius_mm = np.zeros(shape, np.float32)
        """Radius of the nearest vessel."""
        self.contrast = np.ones(shape, np.float32)
        """Relative contrast of the nearest vessel, reduced where a sub-voxel vessel was widened."""

    @property
    def voxel_mm(self) -> float:
        return float(self.spacing_mm.min())

    @property
    def inside(self) -> Bools:
        return self.distance_mm <= 0

    def within(self, segments: Floats) -> Floats:
        """Return the segments that reach into the grid."""
        low, high = self._boxes(segments)
        return segments[(low < high).all(axis=1)]

    def add(self, segments: Floats, contrast: float) -> None:
        """Merge tube segments with this relative contrast into the distance field."""
        lows, highs = self._boxes(segments)
        radii = segments[..., RADIUS].mean(axis=1)
        # Coordinates are scaled down along axes where a vessel is under MIN_RADIUS_VOXELS, which widens it to that.
        squeezes = np.minimum(1, radii[:, None] / (MIN_RADIUS_VOXELS * self.spacing_mm))
        for segment, radius, squeeze, low, high in zip(segments, radii, squeezes, lows, highs, strict=True):
            box = tuple(map(slice, low, high))
            lines = [
                ((np.arange(low[axis], high[axis]) * self.spacing_mm[axis] - segment[0, axis]) * squeeze[axis])
                for axis in range(3)
            ]
            distances = _distances(segment, (segment[1, XYZ] - segment[0, XYZ]) * squeeze, lines) / float(squeeze.max())
            nearer, new_contrast = distances < self.distance_mm[box], contrast * squeeze.min() * squeeze.max()
            # Where lumens overlap, the higher contrast is kept, to avoid a seam.
            shared = np.maximum(distances, self.distance_mm[box]) < self.voxel_mm / 2
            self.contrast[box][np.where(shared, self.contrast[box] < new_contrast, nearer)] = new_contrast
            np.copyto(self.distance_mm[box], distances, where=nearer)
            self.radius_mm[box][nearer] = radius

    def partial_volume(self, margin_mm: Floats | float = 0.0) -> Floats:
        """Return the fraction of each voxel that lies in the lumen, after dilating the lumen by `margin_mm`."""
        depth: Floats | float = self.voxel_mm
        if np.ptp(self.spacing_mm):  # An anisotropic voxel's depth depends on the direction of the wall's normal.
            steps = np.sqrt(sum(np.square(np.gradient(self.distance_mm, axis=axis)) for axis in range(3)))
            depth = np.clip(steps, self.voxel_mm, float(self.spacing_mm.max()))
        return np.clip(0.5 - (self.distance_mm - margin_mm) / depth, 0, 1)

    def _boxes(self, segments: Floats) -> tuple[Floats, Floats]:
        reach = segments[..., THICKNESS] + segments[..., WIDTH] + MAX_WALL_RADII * segments[..., RADIUS]
        reach = reach[..., None] + 2.5 * self.spacing_mm
        low = np.ceil((segments[..., XYZ] - reach).min(axis=1) / self.spacing_mm)
        high = np.floor((segments[..., XYZ] + reach).max(axis=1) / self.spacing_mm) + 1
        return np.clip(low, 0, self.shape).astype(int), np.clip(high, 0, self.shape).astype(int)


def _distances(segment: Floats, span: Floats, lines: list[Floats]) -> Floats:
    """Return the signed distance to one segment. `lines` are grid coordinates from its start; `span` is its axis."""
    x, y, z = (line.astype(np.float32) for line in np.ix_(*lines))
    length = max(math.hypot(*span), curves.TINY)

    def project(direction: Floats) -> Floats:
        return x * float(direction[0]) + y * float(direction[1]) + z * float(direction[2])

    def interpolate(column: int) -> Floats:
        return float(segment[0, column]) + fraction * float(segment[1, column] - segment[0, column])

    along = project(span / length)
    fraction = np.clip(along / length, 0, 1)
    squared = x * x + y * y + z * z - (2 * along - fraction * length) * fraction * length
    if segment[:, WIDTH].any():
        _, sideways, upwards = curves.frames(span, segment[:, SIDE].sum(axis=0))
        side = np.abs(project(sideways))
        across = np.minimum(side, interpolate(WIDTH))
        lift = SLIT_CURVATURE * across * across / interpolate(RADIUS)
        squared -= (2 * side - across) * across + (2 * project(upwards) - lift) * lift
    return np.sqrt(np.abs(squared)) - interpolate(THICKNESS)
