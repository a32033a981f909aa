"""Reads any supported vessel file as a case, a label volume or a surface mesh."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats import polydata
from PartVesselGen.Logic.formats.foreign_centerlines import case_from_polylines, read_curves, read_gxl, with_radii
from PartVesselGen.Logic.formats.frames import MM_PER_UNIT
from PartVesselGen.Logic.formats.images import IMAGE_READERS, cropped_labels, read_image
from PartVesselGen.Logic.formats.segmentations import is_segmentation, segment_labels
from PartVesselGen.Logic.formats.swc import read_swc
from PartVesselGen.Logic.formats.vtp import case_from_polydata, has_case_record
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, LabelVolume, Mesh

SUFFIXES = (".vtp", ".swc", ".vtk", ".mrk.json", ".gxl", ".xml", *IMAGE_READERS, ".stl")
"""The readable suffixes in order of preference: earlier formats preserve more of a case."""
MAX_BYTES = 500_000_000
"""Size limit for centerline and surface files. Volumes are limited by their voxel count instead."""


@dataclass(frozen=True)
class Reading:
    """Options that supply what a file may not record, such as its length unit or which segments are vessels."""

    units: str | None = None
    segments: tuple[str, ...] = ()
    all_segments: bool = False
    radius_mm: float | None = None
    voxel_width: float | None = None


def suffix_of(path: Path) -> str | None:
    """Return the path's suffix in lower case if it is one of SUFFIXES, or else None."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def fidelity(path: Path) -> int:
    """Rank a file by how much of a case its format keeps. VTP ranks highest."""
    return -(*SUFFIXES, None).index(suffix_of(path))


def read_file(path: Path, reading: Reading) -> Case | LabelVolume | Mesh:
    """Read centerlines as a Case, a mask as a LabelVolume or a surface as a Mesh, all in RAS millimetres."""
    suffix, size, scale = suffix_of(path), path.stat().st_size, MM_PER_UNIT[reading.units or "mm"]
    if path.is_dir() or suffix is None:
        raise InputError(f"this is not a file that can be read. Give one of {', '.join(SUFFIXES)}.")
    if not size:
        raise InputError("the file is empty. Copy or export it again.")
    if suffix in IMAGE_READERS:
        return _read_volume(path, suffix, reading, scale)
    if size > MAX_BYTES:
        raise InputError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}. Decimate or split it.")
    if suffix in polydata.POLYDATA_READERS:
        data, to_ras = polydata.read_polydata(path, suffix)
        if has_case_record(data):
            return case_from_polydata(data, to_ras)
        if polydata.is_surface(data):
            return polydata.surface_in(data, to_ras * scale)
        if polydata.is_simvascular(data) and reading.units is None:
            raise InputError("SimVascular does not record its unit, which is often cm. Give `units` as cm or mm.")
        case = case_from_polylines(*polydata.centerlines_in(data, to_ras))
    elif suffix == ".mrk.json":
        case = case_from_polylines(read_curves(path))
    elif suffix == ".swc":
        case = read_swc(path)
    else:
        case = read_gxl(path, reading.voxel_width)
    if not case.trees:
        raise InputError("it holds no vessel of any length. Check the file.")
    return with_radii(case.transformed(scale * np.eye(3)), reading.radius_mm)


def _read_volume(path: Path, suffix: str, reading: Reading, scale: float) -> LabelVolume:
    image = read_image(path, suffix)
    if is_segmentation(image):
        labels, simulated = segment_labels(image, reading.segments, reading.all_segments)
        volume = replace(cropped_labels(image, labels), simulated=simulated)
    elif reading.segments:
        raise InputError("it has no named segments. Leave out `segments`, or choose values with `labels`.")
    else:
        volume = cropped_labels(image, sitk.GetArrayViewFromImage(image))
    if image.HasMetaDataKey("xyzt_units") and int(image.GetMetaData("xyzt_units")) % 8 in (1, 3):
        return volume  # A NIfTI header says metres or micrometres, which ITK has already turned into mm.
    return replace(volume, axes_mm=volume.axes_mm * scale, origin_mm=volume.origin_mm * scale)
