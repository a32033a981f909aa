"""Measures cross-sections of any shape, such as flat or crescent ones, on images of the mask in their planes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.vessels import Bools, Floats, LabelVolume

WINDOWS = (4, 16), (8, 24), (16, 32), (32, 48), (64, 64)
"""The windows that are tried until one holds the whole section: half their side in radii, and the same in pixels."""
_ANGLES = np.pi * np.arange(24) / 24
_CALIPERS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True, eq=False)
class PlanarSection:
    inside: Bools
    """A square image of the lumen around the centerline point, which lies in its middle."""
    pixel_mm: float

    @property
    def offsets_mm(self) -> Floats:
        """The position in the plane of each pixel of the lumen, in the order of `inside.nonzero()`."""
        return (np.argwhere(self.inside) - len(self.inside) // 2) * self.pixel_mm

    @property
    def hollow_fraction(self) -> float:
        return float(1 - self.inside.sum() / ndimage.binary_fill_holes(self.inside).sum())


def sample_plane(mask: LabelVolume, centre_mm: Floats, steps_mm: Floats, half: int) -> Floats:
    """Interpolate the mask on a square of 2 * `half` + 1 pixels, whose two pixel steps are the rows of `steps_mm`."""
    steps, ticks = steps_mm @ np.linalg.inv(mask.axes_mm), np.arange(-half, half + 1.0)
    coords = mask.to_indices(centre_mm) + ticks[:, None, None] * steps[0] + ticks[:, None] * steps[1]
    return ndimage.map_coordinates(mask.labels, np.moveaxis(coords, -1, 0), np.float32, order=1)


def planar_sections(mask: LabelVolume, rows: Floats, planes: Floats) -> Iterator[PlanarSection | None]:
    """Yield the connected lumen around each (x, y, z, radius) in its plane, or None if it is outside or has no end."""
    for row, plane in zip(rows, planes, strict=True):
        section = None
        for radii, half in WINDOWS:
            pixel = radii * max(row[3], mask.voxel_mm) / half
            regions = ndimage.label(sample_plane(mask, row[:3], pixel * plane, half) > 0.5)[0]
            if not regions[half, half]:
                break
            inside = regions == regions[half, half]
            if not (inside[[0, -1]].any() or inside[:, [0, -1]].any()):
                section = PlanarSection(inside, pixel)
                break
        yield section


def caliper_widths(outlines: Floats) -> Floats:
    """Return the least and the greatest caliper (Feret) width of each set of points in a plane."""
    widths = np.ptp(outlines @ _CALIPERS, axis=-2)
    return np.stack([widths.min(axis=-1), widths.max(axis=-1)], axis=-1)


def middle_chord(offsets_mm: Floats, pixel_mm: float) -> tuple[Floats, float]:
    """Return the midpoint and the length of the chord that crosses a flat section halfway along it.

    Unlike the centroid, that point also lies inside a crescent.
    """
    centred = offsets_mm - offsets_mm.mean(axis=0)
    weights = np.clip(1 - np.abs(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 1]) / (2 * pixel_mm), 1e-9, 1)
    return np.average(offsets_mm, 0, weights), float(weights.sum() * pixel_mm / 2)
