"""Reads any supported vessel file as a case, a label volume or a surface mesh."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats import polydata
from PartVesselGen.Logic.formats.foreign_centerlines import (
    case_from_polylines,
    check_steps,
    with_radii,
    without_empty_ends,
)
from PartVesselGen.Logic.formats.frames import scale_to_mm
from PartVesselGen.Logic.formats.gxl import read_gxl
from PartVesselGen.Logic.formats.label_values import read_labels_of
from PartVesselGen.Logic.formats.markups import read_curves
from PartVesselGen.Logic.formats.polydata_files import POLYDATA_READERS, read_polydata
from PartVesselGen.Logic.formats.segmentations import EMPTY, segment_labels
from PartVesselGen.Logic.formats.surface_repair import surface_in
from PartVesselGen.Logic.formats.swc import read_swc
from PartVesselGen.Logic.formats.volumes import VOLUME_SUFFIXES, is_volume, open_volume
from PartVesselGen.Logic.formats.vtp import case_from_polydata, has_case_record
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, LabelVolume, Mesh

SUFFIXES: tuple[str, ...] = (
    ".vtp",
    ".swc",
    ".vtk",
    ".mrk.json",
    ".gxl",
    ".xml",
    *VOLUME_SUFFIXES,
    ".stl",
    ".ply",
    ".obj",
)
"""The readable suffixes in order of preference: earlier formats preserve more of a case."""
MAX_BYTES, MAX_TEXT_BYTES = 500_000_000, 150_000_000
"""Size limits for VTK's formats and for SWC, JSON and GXL. Volumes are limited by their voxel count instead."""


@dataclass(frozen=True)
class Reading:
    """Options that supply what a file may not record, such as its length unit or which segments are vessels."""

    units: str | None = None
    segments: tuple[str, ...] = ()
    all_segments: bool = False
    radius_mm: float | None = None
    voxel_width: float | None = None
    nifti_form: str | None = None


def suffix_of(path: Path) -> str | None:
    """Return the path's suffix in lower case if it is one of SUFFIXES, or else None."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def fidelity(path: Path) -> int:
    """Rank a file by how much of a case its format keeps. VTP ranks highest."""
    return -(*SUFFIXES, None).index(suffix_of(path))


def read_file(path: Path, reading: Reading) -> Case | LabelVolume | Mesh:
    """Read centerlines as a Case, a mask as a LabelVolume or a surface as a Mesh, all in RAS millimetres."""
    suffix, size = suffix_of(path), path.stat().st_size
    if path.is_dir() or suffix is None:
        raise InputError(f"this is not a file that can be read. Give one of {', '.join(SUFFIXES)}.")
    if not size:
        raise InputError("the file is empty. Copy or export it again.")
    if suffix in VOLUME_SUFFIXES or is_volume(path):
        return _read_volume(path, reading)
    if size > (limit := MAX_BYTES if suffix in POLYDATA_READERS else MAX_TEXT_BYTES):
        raise InputError(f"it has {size:,} bytes, and the limit is {limit:,}. Decimate or split it.")
    scale = scale_to_mm("", reading.units)
    if suffix in POLYDATA_READERS:
        data, to_ras = read_polydata(path, suffix)
        if has_case_record(data):
            check_steps(case := case_from_polydata(data, to_ras))
            return case
        if polydata.is_surface(data):
            return surface_in(data, to_ras * scale)
        if polydata.is_simvascular(data) and reading.units is None:
            raise InputError("SimVascular does not record its unit, which is often cm. Give `units` as cm or mm.")
        case = case_from_polylines(*polydata.centerlines_in(data, to_ras))
    elif suffix == ".mrk.json":
        case, scale = case_from_polylines(read_curves(path, reading.units, reading.radius_mm is not None)), 1
    elif suffix == ".swc":
        case = read_swc(path)
    else:
        case = read_gxl(path, reading.voxel_width)
    case = with_radii(without_empty_ends(case.transformed(scale * np.eye(3))), reading.radius_mm)
    check_steps(case)
    return case


def _read_volume(path: Path, reading: Reading) -> LabelVolume:
    if (file := open_volume(path, reading.nifti_form, reading.units, needs_unit=True)).segments:
        volume = segment_labels(file, reading.segments, reading.all_segments)
        if not volume.labels.any():
            raise InputError(EMPTY)
        return volume.tidied()
    if reading.segments:
        raise InputError("it has no named segments. Leave out `segments`, or choose values with `labels`.")
    return replace(file.grid, labels=read_labels_of(file)).tidied()
