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
from PartVesselGen.Logic.vessels import Floats, LabelVolume, curves

MIN_SLICES = 8
"""A shorter series is a localiser or a dose report, and is ignored."""
MAX_UNEVENNESS = 0.1
"""How far a slice may lie from its place on an even grid, as a fraction of the slice spacing."""
_ASSUMED_BYTES_PER_VOXEL = 2
_IMAGE_POSITION_TAG = "0020|0032"


def read_dicom_series(folder: Path) -> LabelVolume:
    """Read the one scan in a folder or its subfolders. The slices' own positions give the grid, so a tilt is kept."""
    try:
        image, positions_mm = _read_slices(folder)
    except InputError:
        raise
    except (RuntimeError, ValueError):
        raise InputError("its slices are damaged, or are not those of one volume. Export the series again.") from None
    volume = volume_on_grid(image, sitk.GetArrayFromImage(image))
    count = len(positions_mm)
    step_mm = (positions_mm[-1] - positions_mm[0]) / (count - 1)
    deviations_mm = curves.norm(positions_mm - positions_mm[0] - np.outer(range(count), step_mm))
    if deviations_mm.max() >= MAX_UNEVENNESS * curves.norm(step_mm):
        cause = "its slices are unevenly spaced, so some are missing or it holds several cardiac phases"
        raise InputError(f"{cause}. Export one whole phase to a folder of its own.")
    return replace(volume, axes_mm=np.vstack([step_mm, volume.axes_mm[1:]]), origin_mm=positions_mm[0])


def _read_slices(folder: Path) -> tuple[sitk.Image, Floats]:
    """Return the folder's series as an image, and the RAS position of each slice."""
    reader = sitk.ImageSeriesReader()
    with native_errors_hidden():
        files = _only_series(folder)
        reader.SetFileNames(files)
        header = sitk.ImageFileReader()
        header.SetFileName(files[0])
        header.ReadImageInformation()
        check_array_bytes(_ASSUMED_BYTES_PER_VOXEL * len(files) * math.prod(header.GetSize()))
        reader.MetaDataDictionaryArrayUpdateOn()
        image = reader.Execute()
    positions_lps = [reader.GetMetaData(index, _IMAGE_POSITION_TAG).split("\\") for index in range(len(files))]
    return image, np.array(positions_lps, float) * LPS_RAS


def _only_series(folder: Path) -> tuple[str, ...]:
    """Return the files of the only series in a folder and its subfolders, refusing none or several."""
    folders = [str(each) for each in (folder, *sorted(folder.rglob("*"))) if each.is_dir()]
    series = []
    for each in folders:
        for uid in sitk.ImageSeriesReader.GetGDCMSeriesIDs(each):
            files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(each, uid)
            if len(files) >= MIN_SLICES:
                series.append(files)
    if not series:
        raise InputError("the folder has no series of DICOM slices. Give the scan's own folder, or a volume file.")
    if len(series) > 1:
        sizes = ", ".join(str(len(files)) for files in series[:8])
        raise InputError(f"the folder has {len(series)} series, of {sizes} slices. Give a folder with the one to use.")
    return tuple(series[0])
