"""Files that VTK reads: centerlines or surfaces in VTP, legacy VTK and STL. LPS, unless they say RAS."""

import re
from pathlib import Path

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkCleanPolyData, vtkPolyDataNormals, vtkTriangleFilter
from vtkmodules.vtkIOGeometry import vtkSTLReader
from vtkmodules.vtkIOLegacy import vtkPolyDataReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.polydata import get_array, lines_of, raising_vtk_errors, to_mesh
from PartVesselGen.Logic.formats.vtp import RADIUS_ARRAY
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import AREA, Floats
from PartVesselGen.Logic.vessels.case import make_rows
from PartVesselGen.Logic.vessels.mesh import Mesh

GEOMETRY_READERS = {".vtp": vtkXMLPolyDataReader, ".vtk": vtkPolyDataReader, ".stl": vtkSTLReader}


def read_geometry(path: Path, suffix: str) -> tuple[vtkPolyData, Floats]:
    """The data, and the factors that turn its points into RAS."""
    reader = GEOMETRY_READERS[suffix](file_name=str(path))
    if suffix == ".vtk":
        reader.ReadAllScalarsOn()
    cause = f"it is cut off, damaged or not {suffix[1:].upper()} lines or triangles. Copy or export it again."
    with raising_vtk_errors(cause):
        reader.Update()
    data = reader.GetOutput()
    with path.open("rb") as file:
        header = file.read(256)
    if not data.GetNumberOfCells() or (suffix == ".stl" and _is_short_stl(header, path.stat().st_size)):
        raise InputError(cause)
    if not np.isfinite(vtk_to_numpy(data.GetPoints().GetData())).all():
        raise InputError("some of its points are not numbers. Export it again.")
    space = data.GetFieldData().GetAbstractArray("SPACE")
    is_ras = space.GetValue(0) == "RAS" if space is not None else b"SPACE=RAS" in header
    return data, np.ones(3) if is_ras else LPS_RAS


def _is_short_stl(header: bytes, size: int) -> bool:
    """VTK reads what there is of a cut-off binary STL, and its open end would be capped like an outlet."""
    is_text = re.match(rb"\s*solid[^\0]*$", header, re.IGNORECASE)
    return not is_text and size < 84 + 50 * int.from_bytes(header[80:84], "little")


def is_simvascular(data: vtkPolyData) -> bool:
    return all(data.GetPointData().HasArray(name) for name in ("CenterlineSectionArea", "GlobalNodeId"))


def centerlines_in(data: vtkPolyData, to_ras: Floats) -> tuple[list[Floats], Floats | None]:
    """Branch rows for each polyline, with radius 0 if there is none; and the inlets, if the file marks them."""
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
    """Triangles that share their corners and agree on a side."""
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
