"""Reads scans and uncropped masks as SimpleITK images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.images import IMAGE_READERS, as_labels, read_image
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.segmentations import is_segmentation, segment_labels
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import Floats


def read_volume(path: Path) -> sitk.Image:
    with about(path):
        if (suffix := suffix_of(path)) not in IMAGE_READERS:
            raise InputError(f"it is not a volume. Give one of {', '.join(IMAGE_READERS)}.")
        if not path.stat().st_size:
            raise InputError("the file is empty. Copy or export it again.")
        return read_image(path, suffix)


def read_scan(path: Path) -> sitk.Image:
    image = read_volume(path)
    with about(path):
        return checked_scan(image)


def checked_scan(image: sitk.Image) -> sitk.Image:
    """Return the image, after checking that it is scalar, finite and not constant."""
    values = sitk.GetArrayViewFromImage(image)
    if values.ndim != 3:
        raise InputError("it has several values in each voxel, like a colour image. Give a grey-value scan.")
    if not np.isfinite([values.min(), values.max()]).all():
        raise InputError("some of its voxels are not numbers. Fill them, and try again.")
    if values.min() == values.max():
        raise InputError("all of its voxels have one value. Check the scan.")
    return image


def read_mask(path: Path, segments: Sequence[str] = ()) -> sitk.Image:
    """Read a label map, or the named segments of a segmentation, on its full grid. The mask may be empty."""
    image = read_volume(path)
    with about(path):
        values = sitk.GetArrayViewFromImage(image)
        if is_segmentation(image):
            values = segment_labels(image, segments, False)[0]
        return on_grid_of(image, as_labels(values, may_be_empty=True))


def on_grid_of(image: sitk.Image, values: Floats) -> sitk.Image:
    """Return `values` as an image with the origin, spacing and direction of `image`."""
    result = sitk.GetImageFromArray(values)
    result.CopyInformation(image)
    return result


def same_grid(one: sitk.Image, other: sitk.Image) -> bool:
    """Return whether two images have the same size and geometry, to within a tenth of a voxel."""
    corners = [(0, 0, 0), *np.diag(one.GetSize()).tolist()]
    points = np.array([[image.TransformIndexToPhysicalPoint(corner) for corner in corners] for image in (one, other)])
    return bool(one.GetSize() == other.GetSize() and np.ptp(points, axis=0).max() < 0.1 * min(one.GetSpacing()))
