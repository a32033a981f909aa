"""Finds the grid on which vessels were segmented, from a mask that was resampled finer or from a surface.

Neither holds more detail than that grid did. Measured on a finer one, the corners of the scan's voxels would count as
anatomy, and vessels that the scan cannot resolve would be graded.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import rfft, rfftfreq

from PartVesselGen.Logic.vessels import Floats, Ints, LabelVolume, Mesh, curves
from PartVesselGen.Logic.vessels.mesh import sum_by_label
from PartVesselGen.Logic.vessels.volume import foreground_indices

MIN_SCAN_SLICES = 20
"""A rhythm of repeated slices is believed only if it lasts for this many slices of the scan."""
MIN_REPEATS = 3
"""It must also repeat a slice this many times."""
SPARSE_FRACTION = 0.25
"""Where a slice changes by less than this fraction of the median, two of the scan's own slices may well be alike."""
MAX_BORDER_ERROR_SLICES = 0.65
"""Resampling moves the border between two slices by up to half a new slice. The rest allows for the fit's error."""

SCAN_SPACINGS_MM = 0.2, 1.25
"""The range of voxel sizes of a coronary CT angiogram, in which the grid of a surface is looked for."""
MIN_COHERENCE = 0.08
"""Vertices lie on evenly spaced planes if the mean of their phases, as unit vectors, is this long. With 1 they all lie
on the planes, and smoothing leaves 0.15 or more."""
MIN_PROMINENCE = 6.0
"""The coherence at the planes' spacing is also this many times its median at all spacings, which chance gives."""
MIN_PEAK_SHARE = 0.4
"""And it is this share of the highest coherence."""
HISTOGRAM_BIN_MM = 0.02
SPECTRUM_PADDING = 32
"""The histogram of the vertices is padded to this many times its length, so that the spacing found holds throughout."""


@dataclass(frozen=True)
class Planes:
    """Evenly spaced planes along one axis, on which the centres of voxels lie."""

    spacing: float
    position: float
    """Where one of them is."""


def on_scan_grid(volume: LabelVolume) -> LabelVolume:
    """Undo a nearest-neighbour resampling to a finer grid, by dropping the slices that it repeated.

    The volume must have a background border. One that was not resampled in that way is returned as it is.
    """
    scan = volume
    for axis, changes in enumerate(_changes_by_slice(volume.labels)):
        borders = np.flatnonzero(changes)
        numbers = _scan_slice_numbers(borders, changes[borders])
        if numbers is not None:
            scan = _without_repeats(scan, axis, borders, numbers)
    return volume if scan is volume else scan.cropped_and_reoriented()


def _changes_by_slice(labels: Ints) -> list[Ints]:
    """Return, for each axis, the number of voxels by which each slice's foreground differs from the one before."""
    flat = labels.ravel()
    voxels = foreground_indices(flat)
    _, rows, columns = labels.shape
    changes = []
    strides = rows * columns, columns, 1
    for slices, stride, size in zip(np.unravel_index(voxels, labels.shape), strides, labels.shape, strict=True):
        starts = slices[flat.take(voxels - stride, mode="clip") == 0]
        stops = slices[flat.take(voxels + stride, mode="clip") == 0] + 1
        changes.append(np.bincount(np.append(starts, stops), minlength=size + 1))
    return changes


def _scan_slice_numbers(borders: Ints, changes: Ints) -> Ints | None:
    """Return the number of the scan's slice that starts at each border, or None if the borders fit no coarser grid.

    `borders` are the indices of the slices that differ from the one before, and `changes` says by how many voxels.
    """
    if len(borders) < MIN_SCAN_SLICES:
        return None
    # Resampling keeps each slice's thickness to within one new slice. A thicker run spans several, as between pieces.
    thicknesses = np.diff(borders)
    usual = thicknesses[thicknesses <= 2 * np.median(thicknesses) + 1].mean()
    is_sparse = np.maximum(changes[:-1], changes[1:]) < SPARSE_FRACTION * np.median(changes)
    may_span_several = thicknesses > usual + np.where(is_sparse, 0, 2 * MAX_BORDER_ERROR_SLICES)
    stretches = np.split(borders, np.flatnonzero(may_span_several) + 1)
    longest = max(stretches, key=len)
    repeats = np.ptp(longest) + 1 - len(longest)
    if len(longest) < MIN_SCAN_SLICES or repeats < MIN_REPEATS:
        return None
    spacing, start = np.polyfit(np.arange(len(longest)), longest, 1)
    errors = longest - start - spacing * np.arange(len(longest))
    if np.abs(errors).max() > MAX_BORDER_ERROR_SLICES:
        return None
    numbers = []
    for stretch in stretches:
        counted = np.arange(len(stretch))
        numbers.append(counted + round(np.mean((stretch - start) / spacing - counted)))
    return np.concatenate(numbers) - numbers[0][0]


def _without_repeats(volume: LabelVolume, axis: int, borders: Ints, numbers: Ints) -> LabelVolume:
    """Keep one slice for each of the scan's along an axis. `numbers` are those that start at `borders`."""
    spacing, first_border = np.polyfit(numbers, borders, 1)
    # A border lies half a slice before the centre of the slice that it starts, on both grids.
    first_centre = first_border - 0.5 + spacing / 2
    kept = borders[np.searchsorted(numbers, np.arange(numbers[-1]), side="right") - 1]

    axes_mm = volume.axes_mm.copy()
    axes_mm[axis] *= spacing
    image_corners = volume.image_box.copy()
    image_corners[:, axis] = np.rint((image_corners[:, axis] - first_centre) / spacing)
    return replace(
        volume,
        labels=volume.labels.take(kept, axis),
        axes_mm=axes_mm,
        origin_mm=volume.origin_mm + first_centre * volume.axes_mm[axis],
        image_corners=image_corners,
    )


def scan_planes(surface: Mesh) -> list[Planes] | None:
    """Return the planes of voxel centres along R, A and S, in mm, if a surface was made from a CT scan's mask.

    Marching cubes puts each vertex on an edge between two voxel centres, and smoothing moves it only a little. A
    surface that was remeshed, turned or drawn shows no such planes, and gets None.
    """
    corners = surface.triangles.ravel()
    normals = curves.unit(sum_by_label(corners, np.repeat(surface.area_vectors, 3, axis=0)))
    points_mm = surface.points_mm[: len(normals)]
    found = []
    for axis in range(3):
        # Where the wall faces along the axis, its vertices lie between two planes.
        weights = (1 - normals[:, axis] ** 2) ** 16
        planes = _planes_through(points_mm[:, axis], weights)
        if planes is None:
            return None
        found.append(planes)
    return found


def _planes_through(positions_mm: Floats, weights: Floats) -> Planes | None:
    """Return the evenly spaced planes on which weighted positions gather, from the spectrum of their histogram."""
    finest_mm, coarsest_mm = SCAN_SPACINGS_MM
    histogram = np.bincount(((positions_mm - positions_mm.min()) / HISTOGRAM_BIN_MM).astype(int), weights)
    length = SPECTRUM_PADDING * len(histogram)
    frequencies = rfftfreq(length, HISTOGRAM_BIN_MM)
    coherences = np.abs(rfft(histogram, length)) / max(weights.sum(), curves.TINY)
    is_in_range = (frequencies > 1 / coarsest_mm) & (frequencies < 1 / finest_mm)
    is_peak = is_in_range & (coherences > max(MIN_COHERENCE, MIN_PROMINENCE * np.median(coherences[is_in_range])))
    if not is_peak.any():
        return None
    # The first strong peak is the spacing's own. Later ones are its harmonics, and weak ones the vessels' shape.
    is_peak &= coherences > MIN_PEAK_SHARE * coherences[is_peak].max()
    is_peak &= frequencies < 1.1 * frequencies[is_peak][0]
    frequency = frequencies[np.where(is_peak, coherences, 0).argmax()]
    phase = np.angle(weights @ np.exp(2j * np.pi * frequency * positions_mm))
    return Planes(spacing=float(1 / frequency), position=float(phase / (2 * np.pi * frequency)))
