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
from PartVesselGen.Logic.formats.volume_file import SIGNATURE
from PartVesselGen.Logic.runtime import InputError, native_errors_hidden
from PartVesselGen.Logic.vessels import AREA, Floats, Ints, Mesh, Origin, make_rows

RADIUS_ARRAY = "MaximumInscribedSphereRadius"
ORIGIN_FIELD = "Origin"


@contextmanager
def raising_vtk_errors(cause: str) -> Iterator[None]:
    """Capture the errors that VTK would only print, and raise InputError(cause) after the block if there were any."""
    previous, messages = vtkOutputWindow.GetInstance(), vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(messages)
    try:
        with native_errors_hidden():
            yield
    finally:
        vtkOutputWindow.SetInstance(previous)
    if re.search("ERROR|Error reading", str(messages.GetOutput())):  # Legacy readers only warn of a cut-off file.
        raise InputError(cause)


def has_last_line(path: Path, keyword: bytes = b"</vtkfile>") -> bool:
    """Whether a file ends as its format does. VTK can miss a cut, and fill the rest with stray memory."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4096, 0))
        return keyword in file.read().lower().replace(b" ", b"")


def points_of(array: Floats) -> vtkPoints:
    points = vtkPoints()
    points.SetData(numpy_to_vtk(np.ascontiguousarray(array), deep=True))
    return points


def cells_of(connectivity: Ints, sizes: Ints | Sequence[int]) -> vtkCellArray:
    cells = vtkCellArray()
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    cells.SetData(*(numpy_to_vtk(ids.astype(np.int64).ravel(), deep=True) for ids in (offsets, connectivity)))
    return cells


def add_array(attributes: Any, name: str, values: Floats) -> None:
    array = numpy_to_vtk(np.ascontiguousarray(values), deep=True)
    array.SetName(name)
    attributes.AddArray(array)


def add_text(data: vtkPolyData, name: str, text: str) -> None:
    array = vtkStringArray()
    array.SetName(name)
    array.InsertNextValue(text)
    data.GetFieldData().AddArray(array)


def get_text(data: vtkPolyData, name: str) -> str:
    array = data.GetFieldData().GetAbstractArray(name)
    return str(array.GetValue(0)) if isinstance(array, vtkStringArray) and array.GetNumberOfValues() else ""


def get_array(attributes: Any, *names: str) -> Floats | None:
    """Return the first of the named arrays that exists in the point, cell or field data, or None."""
    found = (attributes.GetArray(name) for name in names)
    return next((vtk_to_numpy(array) for array in found if array is not None), None)


def lines_of(data: vtkPolyData) -> list[Ints]:
    """Return the point indices of each polyline."""
    lines = data.GetLines()
    return np.split(vtk_to_numpy(lines.GetConnectivityArray()), vtk_to_numpy(lines.GetOffsetsArray())[1:-1])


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
    return bool(data.GetNumberOfLines() <= data.GetNumberOfPolys() + data.GetNumberOfStrips())


def is_simvascular(data: vtkPolyData) -> bool:
    return all(data.GetPointData().HasArray(name) for name in ("CenterlineSectionArea", "GlobalNodeId"))


def centerlines_in(data: vtkPolyData, to_ras: Floats) -> tuple[list[Floats], Floats | None]:
    """Return each polyline as centerline rows (radius 0 if absent), and the inlet points if the data marks any."""
    points = vtk_to_numpy(data.GetPoints().GetData()) * to_ras
    radii = get_array(data.GetPointData(), RADIUS_ARRAY, "Radius", "radius")
    rows = make_rows(points, 0.0 if radii is None else radii)
    inlets = None
    if is_simvascular(data):
        rows[:, AREA], inlets = get_array(data.GetPointData(), "CenterlineSectionArea"), points[:1]
    if (marks := get_array(data.GetPointData(), "start_points")) is not None and marks.ndim == 1:
        inlets = points[marks != 0]
    if (listed := get_array(data.GetFieldData(), "start_points")) is not None:
        inlets = listed.reshape(-1, 3) * to_ras if listed.dtype.kind == "f" else points[listed.ravel()]
    return [rows[line] for line in lines_of(data)], inlets


def write_stl(mesh: Mesh, origin: Origin, path: Path) -> None:
    writer = vtkSTLWriter()
    writer.SetHeader(f"{SIGNATURE}, {origin}. SPACE=LPS")
    writer.SetFileTypeToBinary()
    write_polydata(to_lps_polydata(mesh), path, writer)
