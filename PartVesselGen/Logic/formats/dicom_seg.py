"""Reads DICOM SEG files with highdicom."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.volume_file import Segment, VolumeFile, array_slabs, check_array_bytes, grid_of
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Ints

_SOP_CLASSES = b"1.2.840.10008.5.1.4.1.1.66.4", b"1.2.840.10008.5.1.4.1.1.66.7"
"""Segmentation Storage and Label Map Segmentation Storage, as the file meta information names them."""
SLICES_AT_ONCE = 64
SPACING_TOLERANCE = 0.05
"""Scanners round the positions of slices, so that their steps differ by up to this fraction."""


def is_dicom_seg(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(512)
    return any(uid in start for uid in _SOP_CLASSES)


def open_dicom_seg(path: Path) -> VolumeFile:
    if not is_dicom_seg(path):
        raise InputError("it is not a DICOM SEG. Load scans and RT structure sets in Slicer, and save them as NRRD.")
    if not find_spec("highdicom"):
        raise InputError("DICOM SEG needs highdicom. Install this package's `dicom` extra.")
    check_array_bytes(path.stat().st_size)
    import highdicom

    with _as_refusal():
        dataset = highdicom.seg.segread(path)
        if (geometry := dataset.get_volume_geometry(rtol=SPACING_TOLERANCE)) is None:
            raise InputError(
                "its frames are tilted, or not at its stated spacing. Load it in Slicer, and save as NRRD."
            )
        labels = {int(each.SegmentNumber): str(each.SegmentLabel) for each in dataset.SegmentSequence}
        segments = [Segment(str(number), labels[number], 0, int(number)) for number in dataset.segment_numbers]
    shape, dtype = tuple(geometry.spatial_shape), np.min_scalar_type(max(labels))

    def paint(chosen: Sequence[Segment]) -> Ints:
        painted = np.zeros(shape, dtype)
        for start in range(0, shape[0], SLICES_AT_ONCE):
            slices = {"slice_start": start, "slice_end": min(start + SLICES_AT_ONCE, shape[0]), "as_indices": True}
            for segment in chosen:
                with _as_refusal():
                    part = dataset.get_volume(segment_numbers=[segment.value], rtol=SPACING_TOLERANCE, **slices).array[
                        ..., 0
                    ]
                painted[start : start + SLICES_AT_ONCE][part >= 0.5] = segment.value
        return painted

    grid = grid_of(geometry.affine[:3, [2, 1, 0, 3]] * LPS_RAS[:, None])
    return VolumeFile(shape, dtype, grid, lambda depth: array_slabs(paint(segments), depth), "mm", segments, paint)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about names and dates, and would quote them.
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom and its codecs raise many types.
        raise InputError(
            f"it is cut off, or not a valid DICOM SEG ({type(error).__name__}). Export it again."
        ) from None
