"""Label volumes in NIfTI, NRRD and MetaImage files."""

import glob
import gzip
import math
import os
import re
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.runtime import InputError, about, native_errors_hidden
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, Ints, LabelVolume
from PartVesselGen.Logic.vessels.volume import USE_ZARR_ADVICE

IMAGE_READERS = {
    ".nii.gz": "NiftiImageIO",
    ".nii": "NiftiImageIO",
    ".seg.nrrd": "NrrdImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
SIGNATURE, _NOTES = "PartVesselGen vessels", ("descrip", "ITK_FileNotes")
DAMAGED = "it is cut off, damaged or not the format that its name says. Copy or export it again."
_GREY = "it holds grey values, not labels. Segment or threshold it first."

HEADER_BYTES = 1 << 20
ROUGHEST_LABELS = 0.5
"""In a label volume most neighbouring voxels agree. Past this share of differing pairs it is a scan."""


@native_errors_hidden()
def read_image(path: Path, suffix: str) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(IMAGE_READERS[suffix])
    try:
        if IMAGE_READERS[suffix] == "NiftiImageIO":
            image = _read_nifti(reader, path)
        else:
            _check_header(reader, path)
            image = reader.Execute()
    except (RuntimeError, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(DAMAGED) from None
    return image if image.GetDimension() == 3 else image[(slice(None),) * 3 + (0,) * (image.GetDimension() - 3)]


def _check_header(reader: sitk.ImageFileReader, path: Path) -> None:
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size = reader.GetSize()
    if math.prod(size) * reader.GetNumberOfComponents() > MAX_VOXELS:
        raise InputError(
            f"it has {math.prod(size):,} voxels, and the limit in memory is {MAX_VOXELS:,}. {USE_ZARR_ADVICE}"
        )
    if len(size) < 3 or math.prod(size[3:]) > 1:
        raise InputError(f"it has {len(size)} dimensions. Give one 3D label volume.")


def open_nifti(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def nifti_start(source: Any, folder: Path) -> Path:
    """A plain copy of enough of it for ITK to read the header."""
    # Scanners round their direction cosines, and ITK would otherwise reject such files.
    os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "1")
    (plain := folder / "image.nii").write_bytes(source.read(HEADER_BYTES))
    return plain


def _read_nifti(reader: sitk.ImageFileReader, path: Path) -> sitk.Image:
    """From a plain copy: ITK pads a cut-off file with zeros, and takes the voxels of a.nii.gz from any a.nii."""
    with open_nifti(path) as source, tempfile.TemporaryDirectory() as folder:
        plain = nifti_start(source, Path(folder))
        _check_header(reader, plain)
        with plain.open("ab") as target:
            shutil.copyfileobj(source, target)
        voxel_bytes = math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
        if plain.stat().st_size < float(reader.GetMetaData("vox_offset")) + voxel_bytes:
            raise EOFError
        return reader.Execute()


def cropped_labels(image: sitk.Image, values: Floats) -> LabelVolume:
    """The labelled part of an array on the image's grid."""
    return volume_on_grid(image, as_labels(values)).tidied()


def volume_on_grid(image: sitk.Image | sitk.ImageFileReader, values: Floats) -> LabelVolume:
    axes = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1] * LPS_RAS
    return LabelVolume(values, axes, np.array(image.GetOrigin()) * LPS_RAS, is_simulated(image))


def is_simulated(image: sitk.Image) -> bool:
    notes = [image.GetMetaData(key) for key in _NOTES if image.HasMetaDataKey(key)]
    return any(note.startswith(SIGNATURE) and "simulated" in note for note in notes)


def as_labels(values: Floats, may_be_empty: bool = False) -> Ints:
    if values.ndim != 3:
        raise InputError("it has several values in each voxel, like a colour image. Give a label volume.")
    if values.dtype.kind == "f":
        exact = np.nan_to_num(values, posinf=-1)
        values = np.rint(exact)
        if np.abs(exact - values).max() > 0.01:
            raise InputError(_GREY)
    if values.min() < 0:
        raise InputError(_GREY)
    largest = int(values.max())
    if largest == 0 and not may_be_empty:
        raise InputError("the mask is empty: every voxel is 0. Check the segmentation.")
    if largest > 1:
        planes = values[:: max(1, len(values) // 16)]
        both = (planes[..., 1:] > 0) & (planes[..., :-1] > 0)
        if both.sum() > 1000 and (planes[..., 1:][both] != planes[..., :-1][both]).mean() > ROUGHEST_LABELS:
            raise InputError(_GREY)
    return values.astype(np.min_scalar_type(largest), copy=False)


def write_label_volume(volume: LabelVolume, path: Path, origin: str = "") -> None:
    write_image(to_image(volume), path, origin or "simulated" * volume.simulated)


def to_image(volume: LabelVolume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.labels)
    image.SetSpacing(volume.spacing_mm[::-1].tolist())
    image.SetDirection((volume.axes_mm / volume.spacing_mm[:, None] * LPS_RAS)[::-1].T.ravel().tolist())
    image.SetOrigin((volume.origin_mm * LPS_RAS).tolist())
    return image


def write_image(image: sitk.Image, path: Path, origin: str = "") -> None:
    """Write a gzipped NIfTI or NRRD file, and read it back: on a full disk ITK cuts it off and reports nothing."""
    for key in _NOTES if origin else ():
        image.SetMetaData(key, f"{SIGNATURE}, {origin}")
    try:
        with native_errors_hidden():
            sitk.WriteImage(image, str(path), useCompression=True)
        if path.suffix.lower() in (".gz", ".nrrd"):
            with path.open("rb") as file:
                file.seek(len(text_header(file)) if path.suffix.lower() == ".nrrd" else 0)
                if gzip.GzipFile(fileobj=file).seek(0, os.SEEK_END) < sitk.GetArrayViewFromImage(image).nbytes:
                    raise EOFError
    except (RuntimeError, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("it could not be written. Check the free space.") from None


def text_header(file: BinaryIO) -> bytes:
    """The header at the start of a NRRD or MetaImage file."""
    found = re.match(rb"(?s).*?(ElementDataFile[^\n]*\n|\n\r?\n|\Z)", file.read(HEADER_BYTES))
    return found[0] if found else b""


def data_files(path: Path) -> list[Path]:
    """The voxel files of a detached `.mhd` or `.nhdr` header, which may name one, list several or number them."""
    if path.suffix.lower() not in (".mhd", ".nhdr") or not path.is_file():
        return []
    with about(path), path.open("rb") as file:
        text = os.fsdecode(file.read(HEADER_BYTES))
    found = re.search(r"(?ims)^(?:ElementDataFile *=|data ?file:) *([^\r\n]*)(.*)", text)
    if not found or (name := found[1].strip()).upper() == "LOCAL":
        return []
    if re.match(r"LIST\b", name):
        return [path.parent / line.strip() for line in found[2].splitlines() if line.strip()]
    if numbered := re.fullmatch(r"(.*)%\d*d(\S*)( +-?\d+)*", name):
        return sorted(map(Path, glob.glob(f"{glob.escape(str(path.parent / numbered[1]))}*{glob.escape(numbered[2])}")))  # noqa: PTH207
    return [path.parent / name]
