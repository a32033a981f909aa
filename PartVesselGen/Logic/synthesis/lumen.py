"""The signed distance to the wall in a box whose first voxel is at 0. Arrays are indexed along R, A and S."""

import math

import numpy as np

from PartVesselGen.Logic.synthesis.tubes import SIDE, THICKNESS, THINNEST_VOXELS, WIDTH
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Bools, Floats

THICKEST_WALL_RADII = 0.5
"""The distance is known this far outside the lumen, and two voxels more."""
BOW = 0.15
"""A slit curves a little across its width, as tissue presses on it unevenly."""


class Lumen:
    def __init__(self, shape: tuple[int, ...], spacing_mm: Floats) -> None:
        self.shape, self.spacing_mm = shape, spacing_mm
        self.distance_mm = np.full(shape, 1e3 * spacing_mm.max(), np.float32)
        """Negative inside."""
        self.radius_mm = np.zeros(shape, np.float32)
        """Of the nearest vessel."""
        self.contrast = np.ones(shape, np.float32)
        """Of the nearest vessel. One that was drawn wider than it is has less."""

    @property
    def voxel_mm(self) -> float:
        return float(self.spacing_mm.min())

    @property
    def inside(self) -> Bools:
        return self.distance_mm <= 0

    def within(self, pieces: Floats) -> Floats:
        low, high = self._boxes(pieces)
        return pieces[(low < high).all(axis=1)]

    def add(self, pieces: Floats, contrast: float) -> None:
        lows, highs = self._boxes(pieces)
        radii = pieces[..., RADIUS].mean(axis=1)
        # Along an axis where a vessel is too thin for its label, the grid is squeezed to widen it.
        squeezes = np.minimum(1, radii[:, None] / (THINNEST_VOXELS * self.spacing_mm))
        for piece, radius, squeeze, low, high in zip(pieces, radii, squeezes, lows, highs, strict=True):
            box = tuple(map(slice, low, high))
            lines = [
                ((np.arange(low[axis], high[axis]) * self.spacing_mm[axis] - piece[0, axis]) * squeeze[axis])
                for axis in range(3)
            ]
            distances = _distances(piece, (piece[1, :3] - piece[0, :3]) * squeeze, lines) / float(squeeze.max())
            nearer, own = distances < self.distance_mm[box], contrast * squeeze.min() * squeeze.max()
            # Where lumens cross, the stronger shows, or there would be a seam.
            shared = np.maximum(distances, self.distance_mm[box]) < self.voxel_mm / 2
            self.contrast[box][np.where(shared, self.contrast[box] < own, nearer)] = own
            np.copyto(self.distance_mm[box], distances, where=nearer)
            self.radius_mm[box][nearer] = radius

    def share(self, margin_mm: Floats | float = 0.0) -> Floats:
        """Partial volume: how much of each voxel lies in the lumen, or in the lumen grown by a margin."""
        depth: Floats | float = self.voxel_mm
        if np.ptp(self.spacing_mm):  # A voxel's depth then depends on which way the wall faces.
            steps = np.sqrt(sum(np.square(np.gradient(self.distance_mm, axis=axis)) for axis in range(3)))
            depth = np.clip(steps, self.voxel_mm, float(self.spacing_mm.max()))
        return np.clip(0.5 - (self.distance_mm - margin_mm) / depth, 0, 1)

    def _boxes(self, pieces: Floats) -> tuple[Floats, Floats]:
        reach = pieces[..., THICKNESS] + pieces[..., WIDTH] + THICKEST_WALL_RADII * pieces[..., RADIUS]
        reach = reach[..., None] + 2.5 * self.spacing_mm
        low = np.ceil((pieces[..., :3] - reach).min(axis=1) / self.spacing_mm)
        high = np.floor((pieces[..., :3] + reach).max(axis=1) / self.spacing_mm) + 1
        return np.clip(low, 0, self.shape).astype(int), np.clip(high, 0, self.shape).astype(int)


def _distances(piece: Floats, span: Floats, lines: list[Floats]) -> Floats:
    """`lines` are the grid's coordinates from the piece's start, and `span` leads to its end."""
    x, y, z = (line.astype(np.float32) for line in np.ix_(*lines))
    length = max(math.hypot(*span), curves.TINY)

    def towards(direction: Floats) -> Floats:
        return x * float(direction[0]) + y * float(direction[1]) + z * float(direction[2])

    def between(column: int) -> Floats:
        return float(piece[0, column]) + way * float(piece[1, column] - piece[0, column])

    along = towards(span / length)
    way = np.clip(along / length, 0, 1)
    squared = x * x + y * y + z * z - (2 * along - way * length) * way * length
    if piece[:, WIDTH].any():
        _, sideways, upwards = curves.frames(span, piece[:, SIDE].sum(axis=0))
        side = np.abs(towards(sideways))
        taken = np.minimum(side, between(WIDTH))
        lift = BOW * taken * taken / between(RADIUS)
        squared -= (2 * side - taken) * taken + (2 * towards(upwards) - lift) * lift
    return np.sqrt(np.abs(squared)) - between(THICKNESS)
