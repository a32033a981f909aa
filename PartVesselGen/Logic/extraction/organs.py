"""Refuses organs and bones by their shape: a mask that has no tube, or a label map that has solid labels."""

from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.extraction.empty_slices import fill_empty_slices
from PartVesselGen.Logic.extraction.plausibility import check_mask
from PartVesselGen.Logic.extraction.tubes import Wall, has_two_necks, sample_voxels, sample_wall, slenderness
from PartVesselGen.Logic.formats.label_values import present_values
from PartVesselGen.Logic.formats.segmentations import READ_ON_PURPOSE
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, LabelVolume

MIN_ORGAN_ML = 25.0
"""A smaller solid may be a cerebral aneurysm's sac, or the stub of a vessel that the scan cuts off."""
MAX_ORGAN_INTRICACY = 800.0
"""The `Wall.intricacy` of an organ or a vertebra is up to 500, and that of a capillary network 1,000 or more."""
MAX_FACES_PER_VOXEL = 2.0
"""A mask with more wall than this is about two voxels thick, which is too thin to show its sections' shape."""
MAX_HEART_MM = 250.0
"""The solid labels of a coronary mask are the heart's chambers and wall only if they span less than this."""


@dataclass(frozen=True)
class _TubeTest:
    """How much tube a mask must have."""

    least_slenderness: float
    """A point of the wall counts as 0 unless its `slenderness` is at least this."""
    least_mean: float
    """The mean over the wall must reach this. So a little long vessel is enough, as is more of a short one."""


_OF_ORGAN_SIZE = _TubeTest(least_slenderness=0.7, least_mean=0.04)
"""Hearts, lungs and vertebrae reach a mean of 0.03, and a 9 cm aneurysm with 3 cm of aorta at each end 0.06."""
_OF_OTHER_SIZE = _TubeTest(least_slenderness=0.4, least_mean=0.03)
"""Balls and plates reach a mean of 0, and roughly drawn capillaries at least 0.07."""


def check_has_tubes(volume: LabelVolume) -> None:
    """Raise `InputError` if the foreground is a blob or a plate. The volume must have a background border."""
    mask = _mask_of(volume, volume.labels > 0)
    if _has_tubes(mask):
        return
    # Noise, a hollow wall and missing slices leave no tube either, and each has a message of its own.
    check_mask(mask)
    if fill_empty_slices(mask, None) and _has_tubes(mask):
        return
    raise InputError(
        "it is no vessel: it has the shape of a blob or a plate, as an organ or a bone has, and not of a tube. "
        f"Check the segmentation. {READ_ON_PURPOSE}"
    )


def check_labels_are_vessels(volume: LabelVolume, may_hold_heart: bool) -> None:
    """Raise `InputError` if one of several labels is an organ. The volume must have a background border.

    With `may_hold_heart`, organs that together are no larger than a heart are accepted.
    """
    voxels, sample_ml = sample_voxels(volume)
    values, counts = np.unique(volume.labels.take(voxels), return_counts=True)
    if len(values) < 2:
        return
    organ_points_mm = np.zeros((0, 3))
    for count, value in sorted(zip(counts.tolist(), values.tolist(), strict=True), reverse=True):
        if count * sample_ml < MIN_ORGAN_ML:
            return
        wall = _organ_wall(volume, value)
        if wall is None:
            continue
        organ_points_mm = np.vstack([organ_points_mm, wall.points_mm])
        if not may_hold_heart or np.ptp(organ_points_mm, axis=0).max() > MAX_HEART_MM:
            listing = ", ".join(map(str, present_values(volume.labels)))
            raise InputError(
                f"its labels are not all vessels: label {value} is a solid of {wall.volume_ml:,.0f} mL, like an organ "
                f"or a bone. Its labels are {listing}. Choose the vessels by number with `segments`, or name them "
                "with `labels`."
            )


def _organ_wall(volume: LabelVolume, value: int) -> Wall | None:
    """Return a label's wall if it is an organ: neither a tube, nor a short part of one that other labels continue."""
    mask = _mask_of(volume, volume.labels == value)
    wall = sample_wall(mask)
    if wall.intricacy > MAX_ORGAN_INTRICACY or _passes(_OF_ORGAN_SIZE, mask, wall.points_mm) or has_two_necks(mask):
        return None
    np.greater(volume.labels, 0, out=mask.labels.view(bool))
    return None if _passes(_OF_ORGAN_SIZE, mask, wall.points_mm) else wall


def _has_tubes(mask: LabelVolume) -> bool:
    wall = sample_wall(mask)
    if wall.faces_per_voxel > MAX_FACES_PER_VOXEL:
        return True
    is_of_organ_size = wall.volume_ml >= MIN_ORGAN_ML and wall.intricacy <= MAX_ORGAN_INTRICACY
    test = _OF_ORGAN_SIZE if is_of_organ_size else _OF_OTHER_SIZE
    return _passes(test, mask, wall.points_mm) or has_two_necks(mask)


def _passes(test: _TubeTest, mask: LabelVolume, points_mm: Floats) -> bool:
    """Return whether the mask passes a test at these points. For most vessels, the first few points settle it."""
    total = 0.0
    for point_mm in points_mm:
        value = slenderness(mask, point_mm)
        if value >= test.least_slenderness:
            total += value
        if total >= test.least_mean * len(points_mm):
            return True
    return False


def _mask_of(volume: LabelVolume, is_inside: Bools) -> LabelVolume:
    return replace(volume, labels=np.ascontiguousarray(is_inside).view(np.uint8))
