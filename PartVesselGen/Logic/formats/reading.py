"""Opens any supported file as what it holds: a case, a label volume or a surface."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from vtkmodules.vtkCommonDataModel import vtkPolyData

from PartVesselGen.Logic.formats import geometry
from PartVesselGen.Logic.formats.foreign_centerlines import case_from_polylines, with_radii
from PartVesselGen.Logic.formats.frames import MM_PER_UNIT
from PartVesselGen.Logic.formats.gxl import SAMPLE_VOXEL_WIDTH, read_gxl
from PartVesselGen.Logic.formats.images import IMAGE_READERS, cropped_labels, read_image
from PartVesselGen.Logic.formats.markups import read_curves
from PartVesselGen.Logic.formats.segmentations import chosen_segments, is_segmentation
from PartVesselGen.Logic.formats.swc import read_swc
from PartVesselGen.Logic.formats.vtp import case_from_polydata, has_case_record
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.volume import LabelVolume

SUFFIXES = (".vtp", ".swc", ".vtk", ".mrk.json", ".gxl", ".xml", *IMAGE_READERS, ".stl")
"""In order of how much of a case they keep."""
MAX_BYTES = 500_000_000
"""For centerlines and surfaces. Volumes are limited by their voxels."""


@dataclass(frozen=True)
class Reading:
    """What a file may leave unsaid."""

    units: str | None = None
    segments: tuple[str, ...] = ()
    all_segments: bool = False
    radius_mm: float | None = None
    voxel_width: float | None = None


def suffix_of(path: Path) -> str | None:
    """The file's format, in lower case, if it is one that can be read."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def read_file(path: Path, reading: Reading) -> Case | LabelVolume | Mesh:
    suffix, size, scale = suffix_of(path), path.stat().st_size, MM_PER_UNIT[reading.units or "mm"]
    if path.is_dir() or suffix is None:
        raise InputError(f"this is not a file that can be read. Give one of {', '.join(SUFFIXES)}.")
    if not size:
        raise InputError("the file is empty. Copy or export it again.")
    if suffix in IMAGE_READERS:
        return _read_volume(path, suffix, reading, scale)
    if size > MAX_BYTES:
        raise InputError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}. Decimate or split it.")
    if suffix in geometry.GEOMETRY_READERS:
        data, to_ras = geometry.read_geometry(path, suffix)
        if has_case_record(data):
            return case_from_polydata(data, to_ras)
        if is_surface(data):
            return geometry.surface_in(data, to_ras * scale)
        if geometry.is_simvascular(data) and reading.units is None:
            raise InputError("SimVascular does not record its unit, which is often cm. Give `units` as cm or mm.")
        case = case_from_polylines(*geometry.centerlines_in(data, to_ras))
    elif suffix == ".mrk.json":
        case = case_from_polylines(read_curves(path))
    elif suffix == ".swc":
        case = read_swc(path)
    else:
        case = read_gxl(path, reading.voxel_width or SAMPLE_VOXEL_WIDTH)
        if reading.voxel_width is None:
            case = case.warned(f"GXL omits the voxel width; {SAMPLE_VOXEL_WIDTH} was used. Check `voxel_width`.")
    if not case.trees:
        raise InputError("it holds no vessel of any length. Check the file.")
    return with_radii(case.transformed(scale * np.eye(3)), reading.radius_mm)


def is_surface(data: vtkPolyData) -> bool:
    return bool(data.GetNumberOfLines() <= data.GetNumberOfPolys() + data.GetNumberOfStrips())


def _read_volume(path: Path, suffix: str, reading: Reading, scale: float) -> LabelVolume:
    image = read_image(path, suffix)
    if is_segmentation(image):
        volume = chosen_segments(image, reading.segments, reading.all_segments)
    elif reading.segments:
        raise InputError("it has no named segments. Leave out `segments`, or choose values with `labels`.")
    else:
        volume = cropped_labels(image, sitk.GetArrayViewFromImage(image))
    if image.HasMetaDataKey("xyzt_units") and int(image.GetMetaData("xyzt_units")) % 8 in (1, 3):
        return volume  # A NIfTI header says metres or micrometres, which ITK has already turned into mm.
    return replace(volume, axes_mm=volume.axes_mm * scale, origin_mm=volume.origin_mm * scale)
