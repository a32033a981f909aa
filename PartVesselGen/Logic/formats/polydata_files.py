"""Reads lines and surfaces from VTP, VTK, STL, PLY and OBJ files, and refuses damaged ones before VTK crashes."""

import codecs
import re
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkPolyData, vtkUnstructuredGrid
from vtkmodules.vtkFiltersCore import vtkTriangleFilter
from vtkmodules.vtkFiltersGeometry import vtkGeometryFilter
from vtkmodules.vtkIOGeometry import vtkOBJReader, vtkSTLReader
from vtkmodules.vtkIOLegacy import vtkDataSetReader
from vtkmodules.vtkIOPLY import vtkPLYReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.json_values import MAX_MAGNITUDE
from PartVesselGen.Logic.formats.polydata import (
    ORIGIN_FIELD,
    add_text,
    get_text,
    raising_vtk_errors,
    to_mesh,
    to_polydata,
)
from PartVesselGen.Logic.formats.truncation import STL_HEADER_BYTES, is_truncated, is_truncated_obj
from PartVesselGen.Logic.formats.volume_file import noted_origin
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.subprocess_worker import Worker, WorkerLost
from PartVesselGen.Logic.vessels import Floats, Mesh, Origin

HEADER_BYTES = 2048
"""This much of a file's start is searched for its counts and its coordinate system."""
POLYDATA_READERS = {
    ".vtp": vtkXMLPolyDataReader,
    ".vtk": vtkDataSetReader,
    ".stl": vtkSTLReader,
    ".ply": vtkPLYReader,
    ".obj": vtkOBJReader,
}


def read_polydata(path: Path, suffix: str) -> tuple[vtkPolyData, Floats]:
    """Read lines or a surface; return them and the axis signs that convert them to RAS. Unmarked files are LPS."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    cause = f"it is cut off, damaged or not {suffix[1:].upper()} lines or triangles. Copy or export it again."
    if is_truncated(suffix, header, path):
        raise InputError(cause)
    # The pattern below matches a UTF-8 byte order mark, or a text STL file in capitals.
    if suffix == ".ply":
        data = _read_ply(path, cause)
    elif suffix in (".stl", ".obj") and re.match(rb"\xef\xbb\xbf|\s*SOLID[^\0]*$", header):
        data = _read_normalised_text(path, suffix, cause)
    else:
        data = _read_checked(path, suffix, cause)
    if suffix == ".obj" and is_truncated_obj(path.read_bytes(), data):
        raise InputError(cause)
    if not data.GetNumberOfCells() or not (np.abs(vtk_to_numpy(data.GetPoints().GetData())) < MAX_MAGNITUDE).all():
        raise InputError("some of its points are not numbers, or are absurdly large. Export it again.")
    if suffix == ".stl":
        add_text(data, ORIGIN_FIELD, header_origin(path))
    to_ras = np.ones(3) if _is_ras(data, header) else LPS_RAS
    return data, to_ras


def _is_ras(data: vtkPolyData, header: bytes) -> bool:
    """Return whether the file is marked as RAS, in its field data or else in its header."""
    space = get_text(data, "SPACE")
    if space:
        return space == "RAS"
    return b"SPACE=RAS" in header


def _read_checked(path: Path, suffix: str, cause: str) -> vtkPolyData:
    """Read a file with VTK, and refuse it unless it has valid cells. `cause` is the message for a damaged file."""
    reader = POLYDATA_READERS[suffix](file_name=str(path))
    if suffix == ".vtk":
        reader.ReadAllScalarsOn()
    with raising_vtk_errors(cause):
        reader.Update()
    data = reader.GetOutput()
    if data is None:
        raise InputError(cause)
    if not isinstance(data, vtkPolyData | vtkUnstructuredGrid):
        raise InputError("it is a structured or rectilinear grid. Save it as an image, a surface or centerlines.")
    if data.GetNumberOfPoints() and not data.GetNumberOfCells():
        raise InputError(
            "it has points but no lines or triangles: it is a point cloud, or is cut off. Export it again."
        )
    if not data.GetNumberOfCells() or not _has_valid_cells(data):
        raise InputError(cause)
    if isinstance(data, vtkPolyData):
        return data
    return vtkGeometryFilter(merging=False)(data)


def _read_normalised_text(path: Path, suffix: str, cause: str) -> vtkPolyData:
    """Read a lower-case copy of a text file, as VTK accepts neither a byte order mark nor capital keywords."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_bytes(path.read_bytes().removeprefix(codecs.BOM_UTF8).lower())
        return _read_checked(copy, suffix, cause)


def _read_ply(path: Path, cause: str) -> vtkPolyData:
    """Read a PLY file in a child process, as VTK's PLY reader crashes on a damaged file."""
    with closing(Worker()) as worker:
        try:
            return to_polydata(worker.call(_ply_mesh, path, cause))
        except WorkerLost:
            raise InputError(cause) from None


def _ply_mesh(path: Path, cause: str) -> Mesh:
    return to_mesh(vtkTriangleFilter()(_read_checked(path, ".ply", cause)))


def header_origin(path: Path) -> Origin:
    """Return the case origin that `write_stl` records at the start of a file."""
    with path.open("rb") as file:
        return noted_origin(file.read(STL_HEADER_BYTES).decode(errors="replace"))


def _has_valid_cells(data: Any) -> bool:
    """Return whether all cells refer to points that exist. VTK loads a cell with a bad index, and crashes later."""
    if isinstance(data, vtkPolyData):
        cell_arrays = [data.GetVerts(), data.GetLines(), data.GetPolys(), data.GetStrips()]
    else:
        cell_arrays = [data.GetCells()]
    for cells in cell_arrays:
        ids = vtk_to_numpy(cells.GetConnectivityArray())
        if not cells.IsValid():
            return False
        if len(ids) and not 0 <= ids.min() <= ids.max() < data.GetNumberOfPoints():
            return False
    return True
