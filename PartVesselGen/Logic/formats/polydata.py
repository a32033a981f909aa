"""Between VTK's poly data and arrays, and VTK's errors as refusals."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkPoints, vtkStringArray, vtkStringOutputWindow
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.quiet import native_errors_hidden
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.mesh import Mesh


@contextmanager
def raising_vtk_errors(cause: str) -> Iterator[None]:
    """VTK prints its errors and carries on. Inside this block they are silent, and raise at its end."""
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
    """The first of these arrays that is there."""
    found = (attributes.GetArray(name) for name in names)
    return next((vtk_to_numpy(array) for array in found if array is not None), None)


def lines_of(data: vtkPolyData) -> list[Ints]:
    """The point numbers of each polyline."""
    lines = data.GetLines()
    return np.split(vtk_to_numpy(lines.GetConnectivityArray()), vtk_to_numpy(lines.GetOffsetsArray())[1:-1])


def to_polydata(mesh: Mesh) -> vtkPolyData:
    data = vtkPolyData()
    data.SetPoints(points_of(mesh.points_mm))
    data.SetPolys(cells_of(mesh.triangles, np.full(len(mesh.triangles), 3)))
    return data


def to_mesh(triangulated: vtkPolyData) -> Mesh:
    triangles = vtk_to_numpy(triangulated.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return Mesh(vtk_to_numpy(triangulated.GetPoints().GetData()).astype(float), triangles.astype(np.int64))
