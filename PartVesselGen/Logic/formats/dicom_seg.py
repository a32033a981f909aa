"""Reads DICOM SEG files with highdicom."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.dicom_frames import dicom_errors, is_dicom
from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.segmentations import EMPTY
from PartVesselGen.Logic.formats.volume_file import StoredSegment, VolumeFile, array_slabs, check_array_bytes, grid_of
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Ints

_SOP_CLASSES = b"1.2.840.10008.5.1.4.1.1.66.4", b"1.2.840.10008.5.1.4.1.1.66.7"
"""Segmentation Storage and Label Map Segmentation Storage, as the file meta information names them."""
_BACKGROUND = ("DCM", "125040")
"""The scheme and value of the code for background."""
SLICES_AT_ONCE = 64
SPACING_TOLERANCE = 0.05
"""Scanners round the positions of slices, so that their steps differ by up to this fraction."""


def is_dicom_seg(path: Path) -> bool:
    """Return whether the start of the file names a segmentation SOP class."""
    if not is_dicom(path):
        return False
    with path.open("rb") as file:
        start = file.read(512)
    return any(uid in start for uid in _SOP_CLASSES)


def open_dicom_seg(path: Path) -> VolumeFile:
    """Read the geometry and the segment list of a DICOM SEG. Its frames are decoded on demand."""
    if not is_dicom_seg(path):
        raise InputError("it is not a DICOM SEG. Segment a scan first, or save RT structures as NRRD in Slicer.")
    if not find_spec("highdicom"):
        raise InputError("DICOM SEG needs highdicom. Install this package's `dicom` extra.")
    check_array_bytes(path.stat().st_size)
    import highdicom

    with dicom_errors():
        dataset = highdicom.seg.segread(path)
        geometry = dataset.get_volume_geometry(rtol=SPACING_TOLERANCE)
        if geometry is None:
            raise InputError(
                "its frames are tilted, or not at its stated spacing. Load it in Slicer, and save as NRRD."
            )
        segments = _segments(dataset)
    if not segments:
        raise InputError(EMPTY)
    shape = tuple(geometry.spatial_shape)
    dtype = np.min_scalar_type(max(segment.value for segment in segments))

    def read_segments(chosen: Sequence[StoredSegment]) -> Ints:
        labels = np.zeros(shape, dtype)
        for start in range(0, shape[0], SLICES_AT_ONCE):
            stop = min(start + SLICES_AT_ONCE, shape[0])
            for segment in chosen:
                labels[start:stop][_segment_mask(dataset, segment, start, stop)] = segment.value
        return labels

    def slabs(depth: int) -> Iterator[Ints]:
        return array_slabs(read_segments(segments), depth)

    # highdicom's matrix takes (slice, row, column, 1) to LPS.
    grid = grid_of(geometry.affine[:3, [2, 1, 0, 3]] * LPS_RAS[:, None])
    return VolumeFile(shape, dtype, grid, slabs, "mm", segments, read_segments)


def _segments(dataset: Any) -> list[StoredSegment]:
    """Return the segments, without the background that a label map lists among them."""
    segments = []
    for description in dataset.SegmentSequence:
        number = int(description.SegmentNumber)
        code: tuple[str, ...] = ()
        for item in description.get("SegmentedPropertyTypeCodeSequence", ()):
            code = tuple(str(item.get(name, "")) for name in ("CodingSchemeDesignator", "CodeValue", "CodeMeaning"))
        if number not in (0, dataset.get("PixelPaddingValue")) and code[:2] != _BACKGROUND:
            segments.append(StoredSegment(str(number), str(description.SegmentLabel), 0, number, code))
    return segments


def _segment_mask(dataset: Any, segment: StoredSegment, start: int, stop: int) -> Bools:
    """Decode one segment in the slices from `start` up to `stop`. A fractional segment is thresholded at 0.5."""
    with dicom_errors():
        volume = dataset.get_volume(
            segment_numbers=[segment.value],
            rtol=SPACING_TOLERANCE,
            slice_start=start,
            slice_end=stop,
            as_indices=True,
        )
        values = volume.array[..., 0]
    return values >= 0.5
