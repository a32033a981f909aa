"""The peer: the default steps of SlicerVMTK's ExtractCenterline, outside Slicer, on every piece of a mask.

Slicer's Decimation module is a program of its own. `pyfqmr` wraps the same fast quadric method that it runs.
"""

from typing import Any

import numpy as np
import pyfqmr
from scipy.spatial import KDTree
from vmtk import vtkvmtk
from vtkmodules import vtkFiltersCore as core
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkIdList
from vtkmodules.vtkCommonDataModel import vtkImageData, vtkPolyData

from benchmarks.common import timed
from PartVesselGen.Logic.formats.polydata import lines_of, points_of, to_mesh, to_polydata
from PartVesselGen.Logic.runtime import native_errors_hidden
from PartVesselGen.Logic.runtime.subprocess_worker import Worker, WorkerLost
from PartVesselGen.Logic.vessels import Floats, LabelVolume, Mesh

TARGET_POINTS, AGGRESSIVENESS, PASS_BAND, LIMIT_S = 5000, 4.0, 0.01, 60.0

STOCK_ROUTES = {"stock": True, "stock, not decimated": False}
"""Whether each decimates its surface. That is the default, and is what loses thin vessels."""

worker = Worker()


def stock_route(volume: LabelVolume, decimates: bool = True) -> tuple[list[Floats], float | None]:
    """Lines of x, y, z and radius, and the seconds taken; nothing and None if VMTK crashed or hung."""
    try:
        return worker.call(timed, _centerlines, volume, decimates, limit_s=LIMIT_S)
    except WorkerLost:
        return [], None


def _apply(step: Any, data: Any) -> vtkPolyData:
    step.SetInputData(data)
    step.Update()
    return step.GetOutput()


def _centerlines(volume: LabelVolume, decimates: bool) -> list[Floats]:
    image = vtkImageData(dimensions=volume.labels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk((volume.labels > 0).view(np.uint8).ravel(), deep=True))
    contour = core.vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    contour.SetValue(0, 0.5)
    smoothing = core.vtkWindowedSincPolyDataFilter(pass_band=PASS_BAND, normalize_coordinates=True)
    surface = _apply(smoothing, _apply(contour, image))
    surface.SetPoints(points_of(volume.to_mm(vtk_to_numpy(surface.GetPoints().GetData())[:, ::-1])))
    surface = _decimated(surface) if decimates else surface
    pieces = core.vtkPolyDataConnectivityFilter()
    pieces.SetExtractionModeToAllRegions()
    _apply(pieces, surface)
    count, lines = pieces.GetNumberOfExtractedRegions(), []
    pieces.SetExtractionModeToSpecifiedRegions()
    for region in range(count):
        pieces.InitializeSpecifiedRegionList()
        pieces.AddSpecifiedRegion(region)
        piece = _apply(core.vtkTriangleFilter(), _apply(core.vtkCleanPolyData(), _apply(pieces, surface)))
        if piece.GetNumberOfPoints() >= 20:
            with native_errors_hidden():
                lines += _trace(_apply(core.vtkPolyDataNormals(splitting=False, auto_orient_normals=True), piece))
    return lines


def _decimated(surface: vtkPolyData) -> vtkPolyData:
    """With this aggressiveness, the method stops far short of its target rather than spoil thin vessels."""
    if (count := surface.GetNumberOfPoints()) <= TARGET_POINTS:
        return surface
    mesh, simplifier = to_mesh(surface), pyfqmr.Simplify()
    simplifier.setMesh(mesh.points_mm, mesh.triangles)
    target = round(len(mesh.triangles) * TARGET_POINTS / count)
    simplifier.simplify_mesh(target, aggressiveness=AGGRESSIVENESS, preserve_border=False, verbose=False)
    return to_polydata(Mesh(*simplifier.getMesh()[:2]))


def _trace(piece: vtkPolyData) -> list[Floats]:
    points = vtk_to_numpy(piece.GetPoints().GetData())
    search, opened, cells = KDTree(points), vtkPolyData(), vtkIdList()
    opened.DeepCopy(piece)
    opened.BuildLinks()
    opened.GetPointCells(int(search.query(points.min(axis=0))[1]), cells)
    opened.DeleteCell(cells.GetId(0))
    opened.RemoveDeletedCells()
    finder = vtkvmtk.vtkvmtkPolyDataNetworkExtraction()
    finder.SetAdvancementRatio(1.05)
    for name in ("Radius", "Topology", "Marks"):
        getattr(finder, f"Set{name}ArrayName")(name)
    network = _lines(_apply(core.vtkCleanPolyData(), _apply(finder, opened)))
    ends = np.array([line[end] for line in network for end in (0, -1)]).reshape(-1, 4)
    _, first, uses = np.unique(ends[:, :3], axis=0, return_index=True, return_counts=True)
    free = ends[first[uses == 1]]
    if len(free) < 2:
        return []
    source, targets = vtkIdList(), vtkIdList()
    for order, seed in enumerate(search.query(free[np.argsort(-free[:, 3]), :3])[1]):
        (targets if order else source).InsertNextId(int(seed))
    tracer = vtkvmtk.vtkvmtkPolyDataCenterlines()
    tracer.SetSourceSeedIds(source)
    tracer.SetTargetSeedIds(targets)
    tracer.SetRadiusArrayName("Radius")
    tracer.SetCostFunction("1/R")
    return _lines(_apply(tracer, piece))


def _lines(data: vtkPolyData) -> list[Floats]:
    if not data.GetNumberOfLines() or data.GetPointData().GetArray("Radius") is None:
        return []
    arrays = data.GetPoints().GetData(), data.GetPointData().GetArray("Radius")
    rows = np.column_stack([vtk_to_numpy(array) for array in arrays]).astype(float)
    return [rows[line] for line in lines_of(data) if len(line) > 1]
