"""Reads lines and surfaces from VTP, VTK, STL, PLY and OBJ files, and refuses damaged ones before VTK crashes."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkPolyData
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
from PartVesselGen.Logic.formats.volume_file import noted_origin
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.subprocess_worker import Worker, WorkerLost
from PartVesselGen.Logic.vessels import Floats, Mesh, Origin

HEADER_BYTES = 2048
_PLY_BYTES = {"char": 1, "int8": 1, "short": 2, "int16": 2, "double": 8, "float64": 8}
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
    if _is_truncated(suffix, header, path):
        raise InputError(cause)
    data = _read_ply(path, cause) if suffix == ".ply" else _read_checked(path, suffix, cause)
    if not data.GetNumberOfCells() or not (np.abs(vtk_to_numpy(data.GetPoints().GetData())) < MAX_MAGNITUDE).all():
        raise InputError("some of its points are not numbers, or are absurdly large. Export it again.")
    if suffix == ".stl":
        add_text(data, ORIGIN_FIELD, header_origin(path))
    is_ras = space == "RAS" if (space := get_text(data, "SPACE")) else b"SPACE=RAS" in header
    return data, np.ones(3) if is_ras else LPS_RAS


def _read_checked(path: Path, suffix: str, cause: str) -> vtkPolyData:
    reader = POLYDATA_READERS[suffix](file_name=str(path))
    if suffix == ".vtk":
        reader.ReadAllScalarsOn()
    with raising_vtk_errors(cause):
        reader.Update()
    if (data := reader.GetOutput()) is None or not data.GetNumberOfCells() or not _has_valid_cells(data):
        raise InputError(cause)
    return data if isinstance(data, vtkPolyData) else vtkGeometryFilter(merging=False)(data)


def _read_ply(path: Path, cause: str) -> vtkPolyData:
    """In a child process, as VTK's PLY reader crashes on a damaged file."""
    with closing(Worker()) as worker:
        try:
            return to_polydata(worker.call(_ply_mesh, path, cause))
        except WorkerLost:
            raise InputError(cause) from None


def _ply_mesh(path: Path, cause: str) -> Mesh:
    return to_mesh(vtkTriangleFilter()(_read_checked(path, ".ply", cause)))


def header_origin(path: Path) -> Origin:
    """The origin that `write_stl` notes at the start of a file."""
    with path.open("rb") as file:
        return noted_origin(file.read(80).decode(errors="replace"))


def _has_valid_cells(data: Any) -> bool:
    """VTK reads a cell that names a point which is not there, and then crashes on it."""
    getters = ("GetVerts", "GetLines", "GetPolys", "GetStrips") if isinstance(data, vtkPolyData) else ("GetCells",)
    for cells in (getattr(data, name)() for name in getters if hasattr(data, name)):
        ids = vtk_to_numpy(cells.GetConnectivityArray())
        if not cells.IsValid() or (len(ids) and not 0 <= ids.min() <= ids.max() < data.GetNumberOfPoints()):
            return False
    return True


def _is_truncated(suffix: str, header: bytes, path: Path) -> bool:
    """Whether a header counts more than the file holds. VTK does not check, and the hole would pass for an outlet."""
    if suffix == ".ply":
        return _is_truncated_ply(header.partition(b"end_header")[0].decode(errors="replace"), path)
    size = path.stat().st_size
    is_text = re.match(rb"\s*solid[^\0]*$", header[:256], re.IGNORECASE)
    return suffix == ".stl" and not is_text and size < 84 + 50 * int.from_bytes(header[80:84], "little")


def _is_truncated_ply(header: str, path: Path) -> bool:
    """A text file has a line for each element. A binary one has its properties' bytes, with at least 3 in a list."""
    elements = re.findall(r"(?s)\nelement \w+ (\d{1,18})(.*?)(?=\nelement|\Z)", header)
    if "format ascii" in header:
        return path.read_bytes().rstrip().count(b"\n") < header.count("\n") + sum(int(n) for n, _ in elements)
    needed = len(header)
    for count, properties in elements:
        for length, kind in re.findall(r"property (?:list (\w+) )?(\w+)", properties):
            size = _PLY_BYTES.get(kind.removeprefix("u"), 4)
            needed += int(count) * (_PLY_BYTES.get(length.removeprefix("u"), 4) + 3 * size if length else size)
    return path.stat().st_size < needed
