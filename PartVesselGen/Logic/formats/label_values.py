"""Turns stored voxel values into labels. They must be whole numbers from 0, or else just two values of any kind."""

from collections.abc import Iterable, Sequence

import numpy as np

from PartVesselGen.Logic.formats.blocks import is_vessel
from PartVesselGen.Logic.formats.volume_file import NO_VOXELS, VolumeFile, array_slabs
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, LabelVolume

ROUNDING = 0.01
"""Labels that were stored as floats may be this far from whole numbers."""
ROUGHEST_LABELS, SMOOTHEST_SCAN = 0.5, 0.1
"""The `roughness` of labels is below the first, and that of scans above the second."""
_GREY = "it holds grey values, or labels that are not whole numbers from 0. Segment or threshold it first."


def as_labels(values: Floats, may_be_empty: bool = False) -> Ints:
    grid = LabelVolume(NO_VOXELS, np.eye(3), np.zeros(3))
    return _converted(VolumeFile(values.shape, values.dtype, grid, lambda n: array_slabs(values, n)), may_be_empty)


def read_labels_of(file: VolumeFile, may_be_empty: bool = False) -> Ints:
    """Convert a volume slab by slab, so that it takes a byte a voxel however it is stored."""
    file.check_voxel_count()
    return _converted(file, may_be_empty)


def _converted(file: VolumeFile, may_be_empty: bool) -> Ints:
    if len(file.shape) != 3:
        raise InputError("it has several values in each voxel, like a colour image. Give a label volume.")
    labels, low, high = _whole_numbers(file)
    if low != high and (labels is None or low > ROUNDING or high <= ROUNDING):
        two_valued = _two_valued_mask(file)
        labels = labels if two_valued is None else two_valued
    elif labels is None:  # It has one value throughout.
        labels = np.full(file.shape, high > 0, np.uint8)
    if labels is None or (high > 1 and roughness(labels) > ROUGHEST_LABELS):
        raise InputError(_GREY)
    if not may_be_empty and low == high <= 0:
        raise InputError(f"the mask is empty: every voxel is {high:g}. Check the segmentation.")
    return labels


def check_blockwise(values: Floats) -> None:
    """Refuse a block that is not labels, or whose background could be told only from the whole volume."""
    if ((as_labels(values, may_be_empty=True) > 0) != is_vessel(values)).any():
        raise InputError("block by block, background must be at most 0 and vessel at least 0.5. Save it with 0 and 1.")


def roughness(values: Floats) -> float:
    """The share of neighbouring non-zero voxels that differ, on some slices. NaN if there are too few to tell."""
    planes = values[:: max(1, len(values) // 16)]
    both = (planes[..., 1:] != 0) & (planes[..., :-1] != 0)
    return float((planes[..., 1:][both] != planes[..., :-1][both]).mean()) if both.sum() > 1000 else np.nan


def check_is_scan(values: Floats) -> None:
    """Refuse a mask that is given in place of a scan."""
    low, high = values.min(), values.max()
    has_two_values = low < high and all(((part == low) | (part == high)).all() for part in array_slabs(values, 16))
    is_label_map = values.dtype.kind in "iu" and low == 0 < high < 256 and roughness(values) < SMOOTHEST_SCAN
    if has_two_values or (is_label_map and 2 * np.count_nonzero(values) < values.size):
        raise InputError("it is a mask, not a scan: it holds labels and no grey values. Give the scan itself.")


def _whole_numbers(file: VolumeFile) -> tuple[Ints | None, float, float]:
    """The labels, or None unless all values are whole numbers from 0; and the least and greatest value that was met."""
    labels: Ints | None = np.zeros(file.shape, np.uint8)
    low, high = np.inf, -np.inf
    for slices, slab in _without_nan(file):
        least, most = float(slab.min()), float(slab.max())
        low, high = min(low, least), max(high, most)
        if most == least == 0:
            continue
        whole = np.rint(slab) if slab.dtype.kind == "f" else slab
        if not -ROUNDING <= least <= most < 2**32 or (whole is not slab and np.abs(slab - whole).max() > ROUNDING):
            labels = None
        if labels is not None:
            labels = labels.astype(np.promote_types(labels.dtype, np.min_scalar_type(round(most))), copy=False)
            labels[slices] = whole
        elif low < high:
            break
    return labels, low, high


def _two_valued_mask(file: VolumeFile) -> Ints | None:
    """The mask of a volume with two values, or None."""
    mask, pair = np.zeros(file.shape, bool), list[float]()
    for slices, slab in _without_nan(file):
        pair = pair or [slab.flat[0]]
        if len(others := slab[is_other := slab != pair[0]]):
            pair += [others[0]] * (len(pair) == 1)
            if (others != pair[1]).any():
                return None
            mask[slices] = is_other
    if _second_is_background(pair, mask):
        np.logical_not(mask, out=mask)
    return mask.view(np.uint8)


def _second_is_background(pair: Sequence[float], is_second: Bools) -> bool:
    """Beside a positive value, it is the one that is not. Else it is the one in most corners, or the commoner."""
    if min(pair) <= 0 < max(pair):
        return bool(pair[1] <= 0)
    corners = int(is_second[np.ix_(*[[0, -1]] * 3)].sum())
    return corners > 4 if corners != 4 else bool(2 * np.count_nonzero(is_second) > is_second.size)


def _without_nan(file: VolumeFile) -> Iterable[tuple[slice, Floats]]:
    """NaN marks background in some programs."""
    for slices, slab in file.parts():
        yield slices, np.where(np.isnan(slab), 0, slab) if slab.dtype.kind == "f" and np.isnan(slab.min()) else slab
