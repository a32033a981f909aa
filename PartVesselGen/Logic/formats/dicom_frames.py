"""Reads the 2D images of DICOM files: where each lies and what it belongs to from the header, its pixels on demand."""

import logging
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.runtime import InputError, native_errors_hidden
from PartVesselGen.Logic.vessels import Floats

log = logging.getLogger(__name__)

_NOT_SCANS = ("SEG", "RTDOSE")
"""Modalities whose images have positions in the patient, but are no scan."""
_UNCOMPRESSED = ("1.2.840.10008.1.2", "1.2.840.10008.1.2.1")
"""The transfer syntaxes Implicit and Explicit VR Little Endian."""
_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "CardiacSynchronizationSequence",
    "FrameContentSequence",
)
"""The sequences in which an enhanced multi-frame file keeps what a classic slice has at its top level."""
_PHASES = {
    "NominalPercentageOfCardiacPhase": "{:g}%",
    "TemporalPositionIndex": "time{:g}",
    "TemporalPositionIdentifier": "time{:g}",
}
"""Attributes that are the same throughout one phase, and how each is written."""
_PHASE_HINTS = {
    "NominalCardiacTriggerDelayTime": "{:g}ms",
    "TriggerTime": "{:g}ms",
    "AcquisitionNumber": "acquisition{:g}",
}
"""Attributes that may tell phases apart, but may also change from one heartbeat's slab to the next."""


@dataclass(frozen=True)
class Rescale:
    """The linear map from stored pixel values to Hounsfield units, or to another modality's own."""

    slope: float
    intercept: float


@dataclass(frozen=True)
class DicomFile:
    """What the frames of one file have in common."""

    path: Path
    study_uid: str
    series_uid: str
    instance_uid: str
    series_number: str
    description: str
    """The series description, without the patient's name and ID."""
    shape: tuple[int, int]
    """Rows and columns."""
    stored_range: tuple[int, int]
    is_localiser: bool
    is_uncompressed: bool
    is_part: bool
    """Whether it is one part of a multi-frame image that was split over several files."""
    first_rescale: Rescale


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2D image: a classic slice, or one frame of an enhanced multi-frame file."""

    file: DicomFile
    index: int
    """Its place among the frames of its file."""
    instance_number: int
    position_mm: Floats
    """The centre of its first pixel, in RAS."""
    axes_mm: Floats
    """The RAS steps to the next row and to the next column, as (2, 3)."""
    rescale: Rescale
    phase: str
    """Such as `75%`, or empty if the header states none."""
    phase_hints: tuple[str, ...]
    """The percentage in its comment, its trigger delays and its acquisition number, each empty if absent."""


def is_dicom(path: Path) -> bool:
    """Return whether a file starts as DICOM does, whatever its name. Old files lack the preamble and its `DICM`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start.startswith((b"\x02\x00", b"\x08\x00"))


def frames_under(path: Path) -> Iterator[Frame]:
    """Yield the frames of a file, or of all files in a folder and its subfolders. Damaged files get a warning."""
    damaged_count = 0
    for file in filter(is_dicom, _files_under(path)):
        try:
            with dicom_errors():
                frames = _frames_of(file)
        except InputError:
            damaged_count += 1
        else:
            yield from frames
    if damaged_count:
        log.warning("DICOM files that are left out, as they are cut off or damaged: %d.", damaged_count)


def _files_under(path: Path) -> Iterator[Path]:
    """Yield the path if it is a file, or else the files at any depth in it, sorted and without hidden ones."""
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _frames_of(path: Path) -> list[Frame]:
    """Return a file's frames. Reports, screenshots, segmentations and a DICOMDIR have none."""
    import pydicom

    dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    sop_class = dataset.file_meta.get("MediaStorageSOPClassUID")
    is_image = "Rows" in dataset or (sop_class and "Image" in sop_class.name)
    if not is_image or dataset.get("Modality") in _NOT_SCANS or dataset.get("SamplesPerPixel", 1) != 1:
        return []
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or [pydicom.Dataset()]
    headers = [_FrameHeader(dataset, [own, *shared]) for own in per_frame]
    bits = int(dataset.BitsStored)
    lowest = -(2 ** (bits - 1)) if dataset.PixelRepresentation else 0
    file = DicomFile(
        path=path,
        study_uid=str(dataset.get("StudyInstanceUID", "")),
        series_uid=str(dataset.get("SeriesInstanceUID", "")),
        instance_uid=str(dataset.get("SOPInstanceUID", "")),
        series_number=str(int(dataset.get("SeriesNumber") or 0)),
        description=_anonymous_description(dataset),
        shape=(int(dataset.Rows), int(dataset.Columns)),
        stored_range=(lowest, lowest + 2**bits - 1),
        is_localiser="LOCALIZER" in (dataset.get("ImageType") or ()),
        is_uncompressed=dataset.file_meta.get("TransferSyntaxUID") in _UNCOMPRESSED,
        is_part="ConcatenationUID" in dataset,
        first_rescale=headers[0].rescale(),
    )
    return [header.frame(file, index) for index, header in enumerate(headers) if header.is_placed()]


class _FrameHeader:
    """The attributes of one frame, looked up in its own functional groups, then the shared ones, then the file."""

    def __init__(self, dataset: Any, groups: Sequence[Any]) -> None:
        self._places = [item for group in groups for name in _FUNCTIONAL_GROUPS for item in group.get(name) or ()]
        self._places.append(dataset)

    def get(self, keyword: str, default: Any = None) -> Any:
        values = (place.get(keyword) for place in self._places)
        return next((value for value in values if value not in (None, "")), default)

    def is_placed(self) -> bool:
        """Return whether the frame has a position in the patient."""
        return all(map(self.get, ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")))

    def rescale(self) -> Rescale:
        return Rescale(float(self.get("RescaleSlope") or 1), float(self.get("RescaleIntercept", 0)))

    def frame(self, file: DicomFile, index: int) -> Frame:
        # The orientation starts with the direction to the next column, and the spacing with the distance between rows.
        directions = np.array(self.get("ImageOrientationPatient"), float).reshape(2, 3)[::-1]
        axes_mm = directions * np.array(self.get("PixelSpacing"), float).reshape(2, 1) * LPS_RAS
        position_mm = np.array(self.get("ImagePositionPatient"), float).reshape(3) * LPS_RAS
        if not (np.isfinite([*axes_mm, position_mm]).all() and np.cross(*axes_mm).any()):
            raise ValueError
        phase = next(filter(None, self._written(_PHASES)), "")
        number = int(self.get("InstanceNumber", 0)) + index
        commented = re.search(r"([\d.]+) ?%", str(self.get("ImageComments", "")))
        hints = (f"{commented[1]}%" if commented else "", *self._written(_PHASE_HINTS))
        return Frame(file, index, number, position_mm, axes_mm, self.rescale(), phase, hints)

    def _written(self, templates: dict[str, str]) -> tuple[str, ...]:
        """Return each attribute's number in its template, or empty text for an attribute that is absent."""
        texts = []
        for keyword, template in templates.items():
            value = self.get(keyword)
            texts.append("" if value is None else template.format(float(value)))
        return tuple(texts)


def _anonymous_description(dataset: Any) -> str:
    """Return the series description with the patient's name and ID blanked, as operators may type them into it."""
    description = str(dataset.get("SeriesDescription") or "")
    name_parts = re.findall(r"[^\W\d_]{2,}", str(dataset.get("PatientName") or ""))
    for word in filter(None, [str(dataset.get("PatientID") or ""), *name_parts]):
        # A short word is blanked only where it stands alone, so that "Li" leaves "Lung Linear" readable.
        pattern = re.escape(word) if len(word) > 3 else rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        description = re.sub(pattern, "*", description, flags=re.IGNORECASE)
    return " ".join(description.split())


def pixels_of(frames: Sequence[Frame]) -> Iterator[Floats]:
    """Yield each frame's rescaled pixels. Consecutive frames of one file are read together."""
    for file, group in groupby(frames, key=lambda frame: frame.file):
        in_file = list(group)
        stored = _stored_pixels(file, [frame.index for frame in in_file])
        for frame in in_file:
            with dicom_errors():
                values = next(stored).reshape(file.shape)
            yield values * frame.rescale.slope + frame.rescale.intercept


def _stored_pixels(file: DicomFile, indices: list[int]) -> Iterator[Floats]:
    """Yield frames of a file as they are stored, before any rescale.

    pydicom reads single frames out of a file of any size. Its decoder for lossless JPEG, the usual compression in a
    PACS, is under the GPL, so ITK decodes compressed files. ITK applies the first frame's rescale to all frames.
    """
    if file.is_uncompressed:
        from pydicom.pixels import iter_pixels

        yield from iter_pixels(file.path, indices=indices)
        return
    with native_errors_hidden():
        image = sitk.ReadImage(str(file.path), imageIO="GDCMImageIO")
    for index in indices:
        values = sitk.GetArrayViewFromImage(image)[index].astype(float)
        yield np.rint((values - file.first_rescale.intercept) / file.first_rescale.slope)


@contextmanager
def dicom_errors() -> Iterator[None]:
    """Turn any error of the DICOM libraries into an InputError, and hide their warnings."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about names and dates, and would quote them.
            yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:  # pydicom and its codecs raise many types.
        raise InputError(f"a DICOM file is cut off or damaged ({type(error).__name__}). Export it again.") from None
