"""Refuses masks that are not vessels, and would give plausible-looking centerlines of nothing."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from PartVesselGen.Logic.extraction.cross_sections import planes_across
from PartVesselGen.Logic.extraction.planar_sections import planar_sections
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import XYZ, Bools, LabelVolume, Tree, curves

HOLLOW = "it is a hollow wall, not a lumen. Give the lumen: fill the wall, or keep only its inner surface."
MAX_NOISE_CORRELATION, MIN_NOISE_VOXELS, MIN_NOISE_DENSITY = 0.2, 200, 0.02
MAX_SLICE_ASPECT = 3.0
"""A mask that lies in one slice is a 2D image if it is this many times as wide as the slice is thick."""
MIN_GAPS, MIN_RUN_WIDTHS = 3, 2.0
"""Slices are missing if this many runs of empty ones cut the vessels into pieces shorter than this many widths."""
HOLLOW_SAMPLES, MIN_BORE_FRACTION = 12, 0.15


def check_mask(mask: LabelVolume) -> None:
    """Refuse noise, a single slice and missing slices. The mask must be bytes of 0 and 1 with a background border."""
    cells, shape = mask.labels.ravel().view(bool), mask.labels.shape
    flat = np.flatnonzero(cells)
    indices = np.unravel_index(flat, shape)
    # For each axis and voxel, whether the next voxel is vessel too.
    runs_on = np.array([cells[flat + stride] for stride in (shape[1] * shape[2], shape[2], 1)])
    density, continuing = (
        len(flat) / np.prod([np.ptp(each) + 1 for each in indices], dtype=float),
        runs_on.mean(axis=1).max(),
    )
    is_random = continuing - density < (
        MAX_NOISE_CORRELATION * (1 - density) if density > MIN_NOISE_DENSITY else density
    )
    if len(flat) > MIN_NOISE_VOXELS and is_random and density < 0.8 and (density > MIN_NOISE_DENSITY or continuing > 0):
        raise InputError("its voxels are scattered at random, like noise. Check the segmentation or its threshold.")
    for axis, slices in enumerate(indices):
        across = [other for other in range(3) if other != axis]
        # Twice the area over the outline of a slice is a band's width, and a disc's radius.
        width_mm = len(flat) / sum((~runs_on[other]).sum() / mask.spacing_mm[other] for other in across)
        is_flat = not np.ptp(slices) and width_mm > MAX_SLICE_ASPECT * mask.spacing_mm[axis]
        if is_flat or not np.ptp(mask.image_box[:, axis]):
            raise InputError("its vessels lie in a single slice, so their depth is unknown. Give a 3D mask.")
        _check_slices(mask, axis, np.bincount(slices) > 0, 2 * width_mm)


def _check_slices(mask: LabelVolume, axis: int, is_full: Bools, width_mm: float) -> None:
    full, slices = np.flatnonzero(is_full), np.moveaxis(mask.labels, axis, 0)
    gaps = [
        (before, after)
        for before, after in np.column_stack([full[:-1], full[1:]])[np.diff(full) > 1]
        if (slices[before] & slices[after]).sum() > 0.3 * max(slices[before].sum(), slices[after].sum(), 10)
    ]
    if len(gaps) >= MIN_GAPS:
        runs = [is_full[after : before + 1].sum() for (_, after), (before, _) in pairwise(gaps)]
        if np.median(runs) * mask.spacing_mm[axis] < MIN_RUN_WIDTHS * width_mm:
            raise InputError(
                f"it has {sum(after - before - 1 for before, after in gaps)} empty slices between full ones. Segment "
                "them too, or interpolate them with the Segment Editor's Fill between slices."
            )


def check_not_hollow(mask: LabelVolume, trees: Sequence[Tree]) -> None:
    """Refuse a mask whose cross-sections are rings."""
    starts, stops = (np.concatenate([b.rows[part] for tree in trees for b in tree.branches]) for part in np.s_[:-1, 1:])
    chosen = np.linspace(0, len(starts) - 1, HOLLOW_SAMPLES + 2)[1:-1].astype(int)
    sections = planar_sections(mask, starts[chosen], planes_across(curves.unit((stops - starts)[chosen, XYZ])))
    if sum(each.hollow_fraction > MIN_BORE_FRACTION for each in sections if each) >= HOLLOW_SAMPLES / 3:
        raise InputError(HOLLOW)
