"""A node as what it holds: a case, a label volume or a surface, in world coordinates. The node is never changed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from PartVesselGen.Logic.formats import geometry
from PartVesselGen.Logic.formats.atomic import atomic, protect
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.formats.foreign_centerlines import case_from_polylines, with_radii
from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.formats.reading import is_surface
from PartVesselGen.Logic.formats.vtp import case_from_polydata, has_case_record, write_polydata, write_vtp
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.scene.case_nodes import case_name_of, case_of, is_case_node
from PartVesselGen.Logic.scene.segments import segments_in
from PartVesselGen.Logic.scene.volumes import volume_in
from PartVesselGen.Logic.scene.world import case_in_world, mesh_in_world, volume_in_world
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Case, make_rows
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.volume import LabelVolume


def content_of(
    node: Any, segments: str | Sequence[str] = (), *, all_segments: bool = False, radius_mm: float | None = None
) -> Case | LabelVolume | Mesh:
    """`segments` are names or IDs, and only a segmentation has any. `radius_mm` is for centerlines without radii."""
    if is_case_node(node):
        return case_of(node)
    with about(node.GetName()):
        content = _own_content(node, (segments,) if isinstance(segments, str) else segments, all_segments)
        if isinstance(content, LabelVolume):
            return volume_in_world(content, node).tidied()
        if isinstance(content, Mesh):
            return mesh_in_world(content, node)
        return replace(case_in_world(with_radii(content, radius_mm), node), name=name_of(node))


def save_input(node: Any, folder: Path, segments: str | Sequence[str] = ()) -> Path:
    """Write a file, named after the node, that any command reads to the same result with no further option."""
    content = content_of(node, segments)
    path = Path(folder, file_stem(name_of(node)) + (".nrrd" if isinstance(content, LabelVolume) else ".vtp"))
    protect(files_of(node), [path])
    with atomic(path) as scratch:
        if isinstance(content, LabelVolume):
            write_label_volume(content, scratch)
        elif isinstance(content, Mesh):
            write_polydata(to_polydata(Mesh(content.points_mm * LPS_RAS, content.triangles)), scratch)
        else:
            write_vtp(content, scratch)
    return path


def name_of(node: Any) -> str:
    return case_name_of(node) if is_case_node(node) else str(node.GetName() or "case")


def files_of(node: Any) -> list[Path]:
    """The file that the node was loaded from or last saved to, if any."""
    storage = node.GetStorageNode() if node.IsA("vtkMRMLStorableNode") else None
    return [Path(storage.GetFullNameFromFileName())] if storage and storage.GetFileName() else []


def points_in(node: Any) -> Floats:
    """The placed points of a point list, in world coordinates."""
    if not node.IsA("vtkMRMLMarkupsNode"):
        raise InputError(f"{node.GetName()}: it is not a point list. Give one, or R,A,S in mm.", named=True)
    return np.array([node.GetNthControlPointPositionWorld(index) for index in _placed(node)]).reshape(-1, 3)


def _own_content(node: Any, segments: Sequence[str], all_segments: bool) -> Case | LabelVolume | Mesh:
    if node.IsA("vtkMRMLSegmentationNode"):
        return segments_in(node.GetSegmentation(), segments, all_segments)
    if node.IsA("vtkMRMLVolumeNode"):
        if segments:
            raise InputError("it has no named segments. Leave out `segments`, or choose values with `labels`.")
        matrix = vtkMatrix4x4()
        node.GetIJKToRASMatrix(matrix)
        return volume_in(node.GetImageData(), matrix)
    if node.IsA("vtkMRMLModelNode"):
        return _model_content(node)
    if node.IsA("vtkMRMLMarkupsCurveNode") or node.IsA("vtkMRMLMarkupsLineNode"):
        return case_from_polylines([_curve_rows(node)])
    raise InputError("this kind of node holds no vessels. Give a segmentation, label map, model or curve.")


def _model_content(node: Any) -> Case | Mesh:
    if not isinstance(node.GetMesh(), vtkPolyData) or not node.GetMesh().GetNumberOfCells():
        raise InputError("it has neither lines nor triangles. Give centerlines or a surface.")
    data = vtkPolyData()
    data.ShallowCopy(node.GetMesh())  # Reading a surface drops its point arrays.
    if not np.isfinite(vtk_to_numpy(data.GetPoints().GetData())).all():
        raise InputError("some of its points are not numbers. Make the model again.")
    if has_case_record(data):
        return case_from_polydata(data, np.ones(3))
    if is_surface(data):
        return geometry.surface_in(data, np.ones(3))
    return case_from_polylines(*geometry.centerlines_in(data, np.ones(3)))


def _curve_rows(node: Any) -> Floats:
    """The curve as it is drawn, which for a spline is more than its control points."""
    placed = _placed(node)
    if len(placed) < 2:
        raise InputError("it holds no curve of any length. Place at least two points.")
    controls = np.array([node.GetNthControlPointPosition(index) for index in placed])
    values = node.GetMeasurement("Radius") and node.GetMeasurement("Radius").GetControlPointValues()
    known = values is not None and values.GetNumberOfValues() == node.GetNumberOfControlPoints()
    rows = make_rows(controls, vtk_to_numpy(values)[placed] if known else 0.0)
    if not node.IsA("vtkMRMLMarkupsCurveNode") or node.GetCurveTypeAsString(node.GetCurveType()) == "linear":
        return rows
    drawn = vtk_to_numpy(node.GetCurvePoints().GetData()).astype(float)
    marks = [np.linalg.norm(drawn - control, axis=1).argmin() for control in controls]
    arcs = curves.arc_lengths(drawn)
    return make_rows(drawn, np.interp(arcs, np.maximum.accumulate(arcs[marks]), rows[:, 3]))


def _placed(node: Any) -> list[int]:
    numbers = range(node.GetNumberOfControlPoints())
    return [index for index in numbers if node.GetNthControlPointPositionStatus(index) == node.PositionDefined]
