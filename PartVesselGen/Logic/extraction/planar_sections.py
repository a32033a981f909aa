"""Measures cross-sections of any shape, such as flat or crescent ones, on images of the mask in their planes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, LabelVolume

WINDOWS = ((4, 16), (8, 24), (16, 32), (32, 48), (64, 64))
"""The square windows that are tried until one holds the whole section, as (half side in radii, half side in pixels)."""
CALIPER_COUNT = 24
"""The number of directions in which a section's width is measured."""

_CALIPER_ANGLES = np.pi * np.arange(CALIPER_COUNT) / CALIPER_COUNT
_CALIPER_DIRECTIONS = np.array([np.cos(_CALIPER_ANGLES), np.sin(_CALIPER_ANGLES)])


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
        """The fraction of the area within the section's outline that is holes."""
        return float(1 - self.inside.sum() / ndimage.binary_fill_holes(self.inside).sum())


def sample_plane(mask: LabelVolume, centre_mm: Floats, steps_mm: Floats, half_pixels: int) -> Floats:
    """Interpolate the mask on a square of side 2 * `half_pixels` + 1, whose pixel steps are the rows of `steps_mm`."""
    row_step, column_step = steps_mm @ np.linalg.inv(mask.axes_mm)
    ticks = np.arange(-half_pixels, half_pixels + 1.0)
    indices = mask.to_indices(centre_mm) + ticks[:, None, None] * row_step + ticks[:, None] * column_step
    return ndimage.map_coordinates(mask.labels, np.moveaxis(indices, -1, 0), np.float32, order=1)


def planar_sections(mask: LabelVolume, rows: Floats, planes: Floats) -> Iterator[PlanarSection | None]:
    """Yield the connected lumen around each row (x, y, z, radius) in its plane.

    A section is None if its point is outside the mask, or if even the largest window does not hold the lumen.
    """
    for row, plane in zip(rows, planes, strict=True):
        yield _planar_section(mask, row, plane)


def _planar_section(mask: LabelVolume, row: Floats, plane: Floats) -> PlanarSection | None:
    """Return the connected lumen around one centerline point, in the smallest window that holds it, or None."""
    for half_radii, half_pixels in WINDOWS:
        pixel_mm = half_radii * max(row[RADIUS], mask.voxel_mm) / half_pixels
        regions, _ = ndimage.label(sample_plane(mask, row[XYZ], pixel_mm * plane, half_pixels) > 0.5)
        central_region = regions[half_pixels, half_pixels]
        if not central_region:
            return None
        inside = regions == central_region
        touches_edge = inside[[0, -1]].any() or inside[:, [0, -1]].any()
        if not touches_edge:
            return PlanarSection(inside, pixel_mm)
    return None


def caliper_widths(outlines: Floats) -> Floats:
    """Return the least and the greatest caliper (Feret) width of each set of points in a plane."""
    widths = np.ptp(outlines @ _CALIPER_DIRECTIONS, axis=-2)
    return np.stack([widths.min(axis=-1), widths.max(axis=-1)], axis=-1)


def middle_chord(offsets_mm: Floats, pixel_mm: float) -> tuple[Floats, float]:
    """Return the midpoint and the length of the chord that crosses a flat section halfway along it.

    Unlike the centroid, that point also lies inside a crescent.
    """
    centred_mm = offsets_mm - offsets_mm.mean(axis=0)
    _, principal_axes = np.linalg.eigh(centred_mm.T @ centred_mm)
    along_major_axis_mm = centred_mm @ principal_axes[:, 1]
    # A triangular window selects a band around the chord, with an effective width of two pixels.
    # The tiny lower bound keeps the average defined if the band is empty.
    weights = np.clip(1 - np.abs(along_major_axis_mm) / (2 * pixel_mm), 1e-9, 1)
    midpoint_mm = np.average(offsets_mm, axis=0, weights=weights)
    return midpoint_mm, float(weights.sum() * pixel_mm / 2)
