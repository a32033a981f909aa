"""Writes vtkPolyData, and converts it to and from arrays, meshes and centerlines."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkPoints, vtkStringArray, vtkStringOutputWindow
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkIOGeometry import vtkSTLWriter
from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.invented import FLAGS_NAME, set_point_flags
from PartVesselGen.Logic.formats.volume_file import SIGNATURE
from PartVesselGen.Logic.runtime import InputError, native_errors_hidden
from PartVesselGen.Logic.vessels import AREA, Floats, Ints, Mesh, Origin, make_rows

RADIUS_ARRAY = "MaximumInscribedSphereRadius"
"""VMTK's name for the point array of centerline radii."""
ORIGIN_FIELD = "Origin"
"""The name of the field data that holds the case origin."""
_TAIL_BYTES = 4096


@contextmanager
def raising_vtk_errors(cause: str) -> Iterator[None]:
    """Capture the errors that VTK would only print, and raise InputError(cause) after the block if there were any."""
    previous = vtkOutputWindow.GetInstance()
    messages = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(messages)
    try:
        with native_errors_hidden():
            yield
    finally:
        vtkOutputWindow.SetInstance(previous)
    if re.search("ERROR|Error reading", str(messages.GetOutput())):  # Legacy readers only warn of a cut-off file.
        raise InputError(cause)


def has_last_line(path: Path, keyword: bytes = b"</vtkfile>") -> bool:
    """Return whether a file ends with its closing keyword. VTK can read a truncated file as uninitialised memory."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return keyword in file.read().lower().replace(b" ", b"")


def points_of(array: Floats) -> vtkPoints:
    points = vtkPoints()
    points.SetData(numpy_to_vtk(np.ascontiguousarray(array), deep=True))
    return points


def cells_of(connectivity: Ints, sizes: Ints | Sequence[int]) -> vtkCellArray:
    """Return VTK cells from the point indices of all cells in turn, and the number of points in each cell."""
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    cells = vtkCellArray()
    cells.SetData(_id_array(offsets), _id_array(connectivity))
    return cells


def _id_array(ids: Ints) -> Any:
    return numpy_to_vtk(ids.astype(np.int64).ravel(), deep=True)


def add_array(attributes: Any, name: str, values: Floats) -> None:
    """Add a copy of `values` to the point, cell or field data."""
    array = numpy_to_vtk(np.ascontiguousarray(values), deep=True)
    array.SetName(name)
    attributes.AddArray(array)


def add_text(data: vtkPolyData, name: str, text: str) -> None:
    """Store a string in the field data."""
    array = vtkStringArray()
    array.SetName(name)
    array.InsertNextValue(text)
    data.GetFieldData().AddArray(array)


def get_text(data: vtkPolyData, name: str) -> str:
    """Return a string from the field data, or "" if it has none of that name."""
    array = data.GetFieldData().GetAbstractArray(name)
    if isinstance(array, vtkStringArray) and array.GetNumberOfValues():
        return str(array.GetValue(0))
    return ""


def get_array(attributes: Any, *names: str) -> Floats | None:
    """Return the first of the named arrays that exists in the point, cell or field data, or None."""
    for name in names:
        array = attributes.GetArray(name)
        if array is not None:
            return vtk_to_numpy(array)
    return None


def lines_of(data: vtkPolyData) -> list[Ints]:
    """Return the point indices of each polyline."""
    lines = data.GetLines()
    offsets = vtk_to_numpy(lines.GetOffsetsArray())
    return np.split(vtk_to_numpy(lines.GetConnectivityArray()), offsets[1:-1])


def to_polydata(mesh: Mesh) -> vtkPolyData:
    data = vtkPolyData()
    data.SetPoints(points_of(mesh.points_mm))
    data.SetPolys(cells_of(mesh.triangles, np.full(len(mesh.triangles), 3)))
    return data


def to_lps_polydata(mesh: Mesh) -> vtkPolyData:
    return to_polydata(Mesh(mesh.points_mm * LPS_RAS, mesh.triangles))


def to_mesh(triangulated: vtkPolyData) -> Mesh:
    triangles = vtk_to_numpy(triangulated.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return Mesh(vtk_to_numpy(triangulated.GetPoints().GetData()).astype(float), triangles.astype(np.int64))


def write_polydata(data: vtkPolyData, path: Path, writer: Any = None) -> None:
    """Write a VTP file, or the format of the given VTK `writer`."""
    writer = writer or vtkXMLPolyDataWriter()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    with raising_vtk_errors("it could not be written. Check the free space."):
        writer.Write()


def is_surface(data: vtkPolyData) -> bool:
    """Return whether the data is a surface rather than centerlines: it has at least as many faces as lines."""
    return bool(data.GetNumberOfLines() <= data.GetNumberOfPolys() + data.GetNumberOfStrips())


def is_simvascular(data: vtkPolyData) -> bool:
    """Return whether the data has the point arrays of SimVascular's centerlines."""
    return all(data.GetPointData().HasArray(name) for name in ("CenterlineSectionArea", "GlobalNodeId"))


def centerlines_in(data: vtkPolyData, to_ras: Floats) -> tuple[list[Floats], Floats | None]:
    """Return each polyline as centerline rows (radius 0 if absent), and the inlet points if the data marks any."""
    points = vtk_to_numpy(data.GetPoints().GetData()) * to_ras
    radii = get_array(data.GetPointData(), RADIUS_ARRAY, "Radius", "radius")
    rows = make_rows(points, 0.0 if radii is None else radii)
    flags = get_array(data.GetPointData(), FLAGS_NAME)
    if flags is not None and flags.ndim == 1:
        set_point_flags(rows, flags)
    if is_simvascular(data):
        rows[:, AREA] = get_array(data.GetPointData(), "CenterlineSectionArea")
    inlets = _marked_inlets(data, points, to_ras)
    return [rows[line] for line in lines_of(data)], inlets


def _marked_inlets(data: vtkPolyData, points_ras: Floats, to_ras: Floats) -> Floats | None:
    """Return the inlets that the data marks, in RAS, or None.

    `start_points` may be field data with positions or point indices, or else a flag for each point. SimVascular's
    inlet is its first point.
    """
    listed = get_array(data.GetFieldData(), "start_points")
    if listed is not None:
        if listed.dtype.kind == "f":
            return listed.reshape(-1, 3) * to_ras
        return points_ras[listed.ravel()]
    flags = get_array(data.GetPointData(), "start_points")
    if flags is not None and flags.ndim == 1:
        return points_ras[flags != 0]
    if is_simvascular(data):
        return points_ras[:1]
    return None


def write_stl(mesh: Mesh, origin: Origin, path: Path) -> None:
    """Write a binary STL file in LPS, with the case origin and the coordinate system in its header."""
    writer = vtkSTLWriter()
    writer.SetHeader(f"{SIGNATURE}, {origin}. SPACE=LPS")
    writer.SetFileTypeToBinary()
    write_polydata(to_lps_polydata(mesh), path, writer)
