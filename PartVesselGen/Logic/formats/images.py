"""Converts volumes to and from SimpleITK images, and writes them as NIfTI, NRRD or MetaImage."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.gzip_stream import gunzipped
from PartVesselGen.Logic.formats.nifti import write_nifti
from PartVesselGen.Logic.formats.nrrd_metaimage import NOTE_KEY, text_header
from PartVesselGen.Logic.formats.volume_file import SIGNATURE, noted_origin
from PartVesselGen.Logic.runtime import InputError, native_errors_hidden
from PartVesselGen.Logic.vessels import Floats, LabelVolume, Origin


def to_image(volume: LabelVolume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.labels)
    image.SetSpacing(volume.spacing_mm[::-1].tolist())
    image.SetDirection((volume.axes_mm / volume.spacing_mm[:, None] * LPS_RAS)[::-1].T.ravel().tolist())
    image.SetOrigin((volume.origin_mm * LPS_RAS).tolist())
    if note := _note(volume):
        image.SetMetaData(NOTE_KEY, note)
    return image


def volume_on_grid(image: sitk.Image, values: Floats) -> LabelVolume:
    axes = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1] * LPS_RAS
    return LabelVolume(values, axes, np.array(image.GetOrigin()) * LPS_RAS, _origin(image))


def is_simulated(image: sitk.Image) -> bool:
    return "simulated" in _origin(image)


def write_image(image: sitk.Image, path: Path, origin: Origin | None = None) -> None:
    volume = volume_on_grid(image, sitk.GetArrayViewFromImage(image))
    write_label_volume(replace(volume, case_origin=origin or volume.case_origin), path)


def write_label_volume(volume: LabelVolume, path: Path) -> None:
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return write_nifti(volume, path, _note(volume))
    try:
        with native_errors_hidden():
            sitk.WriteImage(to_image(volume), str(path), useCompression=True)
        if path.suffix.lower() == ".nrrd":  # On a full disk ITK cuts the file off, and reports nothing.
            with path.open("rb") as file:
                file.seek(len(text_header(file)))
                if sum(map(len, iter(partial(gunzipped(file).read, 1 << 20), b""))) < volume.labels.nbytes:
                    raise EOFError
    except (RuntimeError, EOFError, InputError):
        raise InputError("it could not be written. Check the free space.") from None


def _note(volume: LabelVolume) -> str:
    return "" if volume.case_origin is Origin.EXTRACTED else f"{SIGNATURE}, {volume.case_origin}"


def _origin(image: sitk.Image) -> Origin:
    return noted_origin(image.GetMetaData(NOTE_KEY) if image.HasMetaDataKey(NOTE_KEY) else "")
