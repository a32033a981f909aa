"""Refuses masks that are not vessels, and would give plausible-looking centerlines of nothing."""

import numpy as np

from PartVesselGen.Logic.extraction.cross_sections import planes_across
from PartVesselGen.Logic.extraction.planar_sections import planar_sections
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, LabelVolume

HOLLOW = "it is a hollow wall, not a lumen. Give the lumen: fill the wall, or keep only its inner surface."
MAX_NOISE_CORRELATION, MIN_NOISE_VOXELS, MIN_NOISE_DENSITY, MAX_NOISE_DENSITY = 0.2, 200, 0.02, 0.95
MAX_SLICE_ASPECT = 3.0
"""A mask that lies in one slice is a 2D image if it is this many times as wide as the slice is thick."""
HOLLOW_SAMPLES, MIN_BORE_FRACTION = 12, 0.15
_PLANES = planes_across(np.array([np.roll([0, sign, 1.618], axis) for axis in range(3) for sign in (1, -1)]))
"""Six planes that are evenly spread, as the faces of a dodecahedron are."""


def check_mask(mask: LabelVolume) -> None:
    """Refuse noise, one slice and a hollow wall. The mask must be bytes of 0 and 1 with a background border."""
    cells, shape = mask.labels.ravel().view(bool), mask.labels.shape
    flat = np.flatnonzero(cells)
    indices = np.unravel_index(flat, shape)
    # For each axis and voxel, whether the next voxel is vessel too.
    runs_on = np.array([cells[flat + stride] for stride in (shape[1] * shape[2], shape[2], 1)])
    sides = np.array([np.ptp(each) + 1.0 for each in indices])
    density, continuing = len(flat) / sides.prod(), (runs_on.mean(axis=1) * sides / np.maximum(sides - 1, 1)).max()
    is_random = continuing - density < (
        MAX_NOISE_CORRELATION * (1 - density) if density > MIN_NOISE_DENSITY else density
    )
    if (
        len(flat) > MIN_NOISE_VOXELS
        and is_random
        and density < MAX_NOISE_DENSITY
        and (density > MIN_NOISE_DENSITY or continuing > 0)
    ):
        raise InputError("its voxels are scattered at random, like noise. Check the segmentation or its threshold.")
    for axis, slices in enumerate(indices):
        across = [other for other in range(3) if other != axis]
        # Twice the area over the outline of a slice is a band's width, and a disc's radius.
        width_mm = len(flat) / sum((~runs_on[other]).sum() / mask.spacing_mm[other] for other in across)
        is_flat = not np.ptp(slices) and width_mm > MAX_SLICE_ASPECT * mask.spacing_mm[axis]
        if is_flat or not np.ptp(mask.image_box[:, axis]):
            raise InputError("its vessels lie in a single slice, so their depth is unknown. Give a 3D mask.")
    # Volume over area is half of a tube's radius, and half of a wall's thickness.
    radius_mm = len(flat) / (2 * (~runs_on).sum(axis=1) / mask.spacing_mm).sum()
    samples = np.linspace(0, len(flat) - 1, HOLLOW_SAMPLES + 2)[1:-1].astype(int)
    _check_not_hollow(mask, mask.to_mm(np.column_stack([each[samples] for each in indices])), 1.5 * radius_mm)


def _check_not_hollow(mask: LabelVolume, points_mm: Floats, radius_mm: float) -> None:
    """Refuse a mask whose sections are rings in planes of any direction. Those of a loop are so in one plane."""
    rows = np.column_stack([points_mm, np.full(len(points_mm), radius_mm)])
    sections = planar_sections(mask, rows, np.resize(_PLANES, (len(rows), 2, 3)))
    if sum(section.hollow_fraction > MIN_BORE_FRACTION for section in sections if section) >= len(rows) / 4:
        raise InputError(HOLLOW)
