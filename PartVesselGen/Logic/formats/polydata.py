"""Reads and writes vtkPolyData, and converts it to and from arrays, meshes and centerlines."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkPoints, vtkStringArray, vtkStringOutputWindow
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkCleanPolyData, vtkPolyDataNormals, vtkTriangleFilter
from vtkmodules.vtkIOGeometry import vtkSTLReader, vtkSTLWriter
from vtkmodules.vtkIOLegacy import vtkPolyDataReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLPolyDataWriter

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.runtime import InputError, native_errors_hidden
from PartVesselGen.Logic.vessels import AREA, Floats, Ints, Mesh, Origin, make_rows

RADIUS_ARRAY = "MaximumInscribedSphereRadius"
POLYDATA_READERS = {".vtp": vtkXMLPolyDataReader, ".vtk": vtkPolyDataReader, ".stl": vtkSTLReader}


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
    if "ERROR" in str(messages.GetOutput()):
        raise InputError(cause)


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


def read_polydata(path: Path, suffix: str) -> tuple[vtkPolyData, Floats]:
    """Read a VTP, VTK or STL file; return it and the axis signs that convert it to RAS. Unmarked files are LPS."""
    reader = POLYDATA_READERS[suffix](file_name=str(path))
    if suffix == ".vtk":
        reader.ReadAllScalarsOn()
    cause = f"it is cut off, damaged or not {suffix[1:].upper()} lines or triangles. Copy or export it again."
    with raising_vtk_errors(cause):
        reader.Update()
    data = reader.GetOutput()
    with path.open("rb") as file:
        header = file.read(256)
    if not data.GetNumberOfCells() or (suffix == ".stl" and _is_truncated_stl(header, path.stat().st_size)):
        raise InputError(cause)
    if not np.isfinite(vtk_to_numpy(data.GetPoints().GetData())).all():
        raise InputError("some of its points are not numbers. Export it again.")
    space = data.GetFieldData().GetAbstractArray("SPACE")
    is_ras = space.GetValue(0) == "RAS" if space is not None else b"SPACE=RAS" in header
    return data, np.ones(3) if is_ras else LPS_RAS


def _is_truncated_stl(header: bytes, size: int) -> bool:
    """Detect a truncated binary STL. VTK reads one without complaint, and its hole would be capped as an outlet."""
    is_text = re.match(rb"\s*solid[^\0]*$", header, re.IGNORECASE)
    return not is_text and size < 84 + 50 * int.from_bytes(header[80:84], "little")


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


def surface_in(data: vtkPolyData, to_ras: Floats) -> Mesh:
    """Return the surface as a RAS triangle mesh, with duplicate points merged and consistent winding."""
    for step in (
        vtkCleanPolyData(),
        vtkTriangleFilter(pass_lines=False, pass_verts=False),
        vtkPolyDataNormals(splitting=False, consistency=True),
    ):
        data.GetPointData().Initialize()
        step.SetInputData(data)
        step.Update()
        data = step.GetOutput()
    if not data.GetNumberOfPolys():
        raise InputError("it has neither lines nor triangles. Give centerlines or a surface.")
    mesh = to_mesh(data)
    return Mesh(mesh.points_mm * to_ras, mesh.triangles)


def write_stl(mesh: Mesh, origin: Origin, path: Path) -> None:
    writer = vtkSTLWriter()
    writer.SetHeader(f"PartVesselGen vessels, {origin}. SPACE=LPS")
    writer.SetFileTypeToBinary()
    write_polydata(to_lps_polydata(mesh), path, writer)
