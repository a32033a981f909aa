"""Reads a scan from a folder of DICOM slices."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.images import volume_on_grid
from PartVesselGen.Logic.formats.volume_file import check_array_bytes
from PartVesselGen.Logic.runtime import InputError, native_errors_hidden
from PartVesselGen.Logic.vessels import LabelVolume, curves

MIN_SLICES = 8
"""A shorter series is a localiser or a dose report, and is passed over."""
MAX_UNEVENNESS = 0.1
"""How far a slice may lie from its place on an even grid, as a share of the spacing."""
_POSITION = "0020|0032"


def read_dicom_series(folder: Path) -> LabelVolume:
    """Read the one scan in a folder or its subfolders. The slices' own positions give the grid, so a tilt is kept."""
    reader = sitk.ImageSeriesReader()
    try:
        with native_errors_hidden():
            reader.SetFileNames(files := _only_series(folder))
            (header := sitk.ImageFileReader()).SetFileName(files[0])
            header.ReadImageInformation()
            check_array_bytes(2 * len(files) * math.prod(header.GetSize()))
            reader.MetaDataDictionaryArrayUpdateOn()
            image = reader.Execute()
        positions = np.array([reader.GetMetaData(n, _POSITION).split("\\") for n in range(len(files))], float) * LPS_RAS
    except InputError:
        raise
    except (RuntimeError, ValueError):
        raise InputError("its slices are damaged, or are not those of one volume. Export the series again.") from None
    volume, step = (
        volume_on_grid(image, sitk.GetArrayFromImage(image)),
        (positions[-1] - positions[0]) / (len(files) - 1),
    )
    if curves.norm(positions - positions[0] - np.outer(range(len(files)), step)).max() >= MAX_UNEVENNESS * curves.norm(
        step
    ):
        cause = "its slices are unevenly spaced, so some are missing or it holds several cardiac phases"
        raise InputError(f"{cause}. Export one whole phase to a folder of its own.")
    return replace(volume, axes_mm=np.vstack([step, volume.axes_mm[1:]]), origin_mm=positions[0])


def _only_series(folder: Path) -> tuple[str, ...]:
    folders = [str(each) for each in (folder, *sorted(folder.rglob("*"))) if each.is_dir()]
    ids = ((each, uid) for each in folders for uid in sitk.ImageSeriesReader.GetGDCMSeriesIDs(each))
    found = [files for each in ids if len(files := sitk.ImageSeriesReader.GetGDCMSeriesFileNames(*each)) >= MIN_SLICES]
    if not found:
        raise InputError("the folder has no series of DICOM slices. Give the scan's own folder, or a volume file.")
    if len(found) > 1:
        sizes = ", ".join(str(len(files)) for files in found[:8])
        raise InputError(f"the folder has {len(found)} series, of {sizes} slices. Give a folder with the one to use.")
    return tuple(found[0])
