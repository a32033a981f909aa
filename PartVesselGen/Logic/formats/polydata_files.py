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
    has_last_line,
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
    if suffix in (".stl", ".obj") and re.match(rb"\xef\xbb\xbf|\s*SOLID[^\0]*$", header):
        with tempfile.TemporaryDirectory() as folder:  # VTK reads neither a byte order mark nor capital keywords.
            Path(folder, path.name).write_bytes(path.read_bytes().removeprefix(codecs.BOM_UTF8).lower())
            data = _read_checked(Path(folder, path.name), suffix, cause)
    else:
        data = _read_ply(path, cause) if suffix == ".ply" else _read_checked(path, suffix, cause)
    if suffix == ".obj" and _is_truncated_obj(path.read_bytes(), data):
        raise InputError(cause)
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
    if (data := reader.GetOutput()) is not None and not isinstance(data, vtkPolyData | vtkUnstructuredGrid):
        raise InputError("it is a structured or rectilinear grid. Save it as an image, a surface or centerlines.")
    if data is not None and data.GetNumberOfPoints() and not data.GetNumberOfCells():
        raise InputError(
            "it has points but no lines or triangles: it is a point cloud, or is cut off. Export it again."
        )
    if data is None or not data.GetNumberOfCells() or not _has_valid_cells(data):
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
    for cells in (getattr(data, name)() for name in getters):
        ids = vtk_to_numpy(cells.GetConnectivityArray())
        if not cells.IsValid() or (len(ids) and not 0 <= ids.min() <= ids.max() < data.GetNumberOfPoints()):
            return False
    return True


def _is_truncated(suffix: str, header: bytes, path: Path) -> bool:
    """Whether a header counts more than the file holds. VTK does not check, and the hole would pass for an outlet."""
    if suffix == ".ply":
        return _is_truncated_ply(header.partition(b"end_header")[0].decode(errors="replace"), path)
    if suffix == ".vtp":
        return not has_last_line(path)
    if suffix != ".stl":
        return False
    if re.match(rb"(\xef\xbb\xbf)?\s*solid[^\0]*$", header[:256], re.IGNORECASE):
        return not has_last_line(path, b"endsolid")
    return path.stat().st_size < 84 + 50 * int.from_bytes(header[80:84], "little")


def _is_truncated_obj(text: bytes, data: vtkPolyData) -> bool:
    """OBJ counts nothing, but a cut one ends within a line and leaves vertices that no face uses."""
    if text.endswith(b"\n") or not data.GetNumberOfPolys():
        return False
    used = vtk_to_numpy(data.GetPoints().GetData())[vtk_to_numpy(data.GetPolys().GetConnectivityArray())]
    return len(np.unique(used, axis=0)) < 0.999 * len(set(re.findall(rb"(?m)^v\s+(\S+)\s+(\S+)\s+(\S+)", text)))


def _is_truncated_ply(header: str, path: Path) -> bool:
    """A text file has a line for each element. A binary one has its properties' bytes, with 3 corners or more."""
    elements = re.findall(r"(?s)\nelement \w+ (\d{1,18})(.*?)(?=\nelement|\Z)", header)
    if "format ascii" in header:
        return path.read_bytes().rstrip().count(b"\n") < header.count("\n") + sum(int(n) for n, _ in elements)
    needed = len(header)
    for count, properties in elements:
        for length, kind, name in re.findall(r"property (?:list (\w+) )?(\w+) (\w+)", properties):
            size = _PLY_BYTES.get(kind.removeprefix("u"), 4)
            if length:
                size = _PLY_BYTES.get(length.removeprefix("u"), 4) + 3 * size * name.startswith("vertex_ind")
            needed += int(count) * size
    return path.stat().st_size < needed
