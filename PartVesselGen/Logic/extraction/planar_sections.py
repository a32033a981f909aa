"""Measures cross-sections of any shape, such as flat or crescent ones, on images of the mask in their planes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.extraction.interpolation import WALL_LEVEL, MaskGrid, grid_of, index_of, index_step, level_at
from PartVesselGen.Logic.runtime.compiled import kernel, subroutine, vectorised_kernel
from PartVesselGen.Logic.vessels import XYZR, Floats, LabelVolume
from PartVesselGen.Logic.vessels.triples import Triple, plus, times

WINDOWS = ((4, 16), (8, 24), (16, 32), (32, 48), (64, 64))
"""The square windows that are tried until one holds the whole section, as (half side in radii, half side in pixels)."""
CALIPER_COUNT = 24
"""The number of directions in which a section's width is measured."""

_FOUR_NEIGHBOURS = ndimage.generate_binary_structure(2, 1)
_CALIPER_ANGLES = np.pi * np.arange(CALIPER_COUNT) / CALIPER_COUNT
_CALIPER_DIRECTIONS = np.array([np.cos(_CALIPER_ANGLES), np.sin(_CALIPER_ANGLES)])


@dataclass(frozen=True, eq=False)
class PlanarSection:
    offsets_mm: Floats
    """The position in the plane of each pixel of the lumen, from the centerline point."""
    pixel_mm: float

    @property
    def hollow_fraction(self) -> float:
        """The fraction of the area within the section's outline that is holes."""
        pixels = np.rint((self.offsets_mm - self.offsets_mm.min(axis=0)) / self.pixel_mm).astype(int)
        is_outside = np.ones(pixels.max(axis=0) + 3, bool)
        is_outside[tuple(pixels.T + 1)] = False
        regions, _ = ndimage.label(is_outside, _FOUR_NEIGHBOURS)
        return float(1 - len(pixels) / (regions != regions[0, 0]).sum())


def sample_plane(mask: LabelVolume, centre_mm: Floats, steps_mm: Floats, half_pixels: int) -> Floats:
    """Interpolate the mask on a square of side 2 * `half_pixels` + 1, whose pixel steps are the rows of `steps_mm`."""
    return _sample_plane(grid_of(mask), tuple(centre_mm), tuple(steps_mm[0]), tuple(steps_mm[1]), half_pixels)


@kernel
def _sample_plane(grid: MaskGrid, centre_mm: Triple, row_mm: Triple, column_mm: Triple, half: int) -> Floats:
    centre, row_step, column_step = index_of(grid, centre_mm), index_step(grid, row_mm), index_step(grid, column_mm)
    image = np.empty((2 * half + 1, 2 * half + 1), np.float32)
    for i in range(len(image)):
        for j in range(len(image)):
            index = plus(plus(centre, times(row_step, i - half)), times(column_step, j - half))
            image[i, j] = level_at(grid.labels, index)
    return image


def planar_sections(mask: LabelVolume, rows: Floats, planes: Floats) -> Iterator[PlanarSection | None]:
    """Yield the connected lumen around each row (x, y, z, radius) in its plane.

    A section is None if its point is outside the mask, or if even the largest window does not hold the lumen.
    """
    grid = grid_of(mask)
    for (*centre_mm, radius_mm), (first, second) in zip(rows[:, XYZR].tolist(), planes.tolist(), strict=True):
        offsets_mm, pixel_mm = _lumen_pixels(grid, tuple(centre_mm), radius_mm, tuple(first), tuple(second))
        yield PlanarSection(offsets_mm, pixel_mm) if len(offsets_mm) else None


@subroutine
def lumen_pixels(grid: MaskGrid, centre_mm: Any, radius_mm: float, first: Any, second: Any) -> tuple[Floats, float]:
    """Flood the lumen from a point, in the smallest window that holds it. Return its offsets and the pixel size.

    The point and the two axes of the plane are triples.
    """
    labels = grid.labels
    centre = index_of(grid, centre_mm)
    if level_at(labels, centre) <= WALL_LEVEL:
        return np.empty((0, 2)), 0.0
    for half_radii, half in WINDOWS:
        pixel_mm = half_radii * max(radius_mm, grid.voxel_mm) / half
        row_step, column_step = index_step(grid, times(first, pixel_mm)), index_step(grid, times(second, pixel_mm))
        is_seen = np.zeros((2 * half + 1, 2 * half + 1), np.bool_)
        is_seen[half, half] = True
        pixels = np.empty((is_seen.size, 2), np.int32)
        pixels[0, 0] = pixels[0, 1] = 0
        count = 1
        done = 0
        while done < count and max(abs(pixels[done, 0]), abs(pixels[done, 1])) < half:
            for down, right in (0, 1), (1, 0), (0, -1), (-1, 0):
                i, j = pixels[done, 0] + down, pixels[done, 1] + right
                if not is_seen[half + i, half + j]:
                    is_seen[half + i, half + j] = True
                    if level_at(labels, plus(plus(centre, times(row_step, i)), times(column_step, j))) > WALL_LEVEL:
                        pixels[count, 0], pixels[count, 1] = i, j
                        count += 1
            done += 1
        if done == count:  # It has not reached the window's edge.
            offsets_mm = np.empty((count, 2))
            for pixel in range(count):
                offsets_mm[pixel, 0], offsets_mm[pixel, 1] = pixels[pixel, 0] * pixel_mm, pixels[pixel, 1] * pixel_mm
            return offsets_mm, pixel_mm
    return np.empty((0, 2)), 0.0


_lumen_pixels = kernel(lumen_pixels)


def caliper_widths(outlines: Floats) -> Floats:
    """Return the least and the greatest caliper (Feret) width of each set of points in a plane."""
    batch = np.ascontiguousarray(outlines, float).reshape(-1, *outlines.shape[-2:])
    return _caliper_widths(batch).reshape(*outlines.shape[:-2], 2)


@vectorised_kernel
def _caliper_widths(outlines: Floats) -> Floats:
    widths = np.empty((len(outlines), 2))
    lows, highs = np.empty(CALIPER_COUNT), np.empty(CALIPER_COUNT)
    for number in range(len(outlines)):
        lows[:], highs[:] = 1e30, -1e30
        for point in range(outlines.shape[1]):
            x, y = outlines[number, point, 0], outlines[number, point, 1]
            for direction in range(CALIPER_COUNT):
                along = x * _CALIPER_DIRECTIONS[0, direction] + y * _CALIPER_DIRECTIONS[1, direction]
                lows[direction], highs[direction] = min(lows[direction], along), max(highs[direction], along)
        widths[number, 0], widths[number, 1] = 1e30, 0.0
        for direction in range(CALIPER_COUNT):
            widths[number, 0] = min(widths[number, 0], highs[direction] - lows[direction])
            widths[number, 1] = max(widths[number, 1], highs[direction] - lows[direction])
    return widths


def middle_chord(offsets_mm: Floats, pixel_mm: float) -> tuple[Floats, float]:
    """Return the midpoint and the length of the chord that crosses a flat section halfway along it.

    Unlike the centroid, that point also lies inside a crescent.
    """
    centred_mm = offsets_mm - np.full(len(offsets_mm), 1 / len(offsets_mm)) @ offsets_mm
    (xx, xy), (_, yy) = (centred_mm.T @ centred_mm).tolist()
    major_angle = math.atan2(2 * xy, xx - yy) / 2
    along_major_axis_mm = centred_mm @ (math.cos(major_angle), math.sin(major_angle))
    # A triangular window selects a band around the chord, with an effective width of two pixels.
    # The tiny lower bound keeps the average defined if the band is empty.
    weights = np.maximum(1 - np.abs(along_major_axis_mm) / (2 * pixel_mm), 1e-9)
    total = float(weights.sum())
    return weights @ offsets_mm / total, total * pixel_mm / 2
