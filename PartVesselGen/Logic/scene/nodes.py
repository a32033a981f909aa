"""A case as MRML nodes, in a subject hierarchy folder of its own."""

from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkFiltersCore import vtkPolyDataNormals

from PartVesselGen.Logic.formats.polydata import points_of, to_polydata
from PartVesselGen.Logic.surfaces.surface import tree_surface
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Branch, Case
from PartVesselGen.Logic.vessels.mesh import Mesh

_LANDMARK_COLOURS = {"roots": (0.2, 0.8, 0.3), "forks": (1.0, 0.85, 0.2), "tips": (0.3, 0.7, 1.0)}


def add_case(scene: Any, case: Case, visible: bool = True) -> int:
    """Add a model for each tree, a curve for each branch and the landmarks; return the folder's item.

    Curves start hidden, as the models cover them.
    """
    meshes = [tree_surface(tree) for tree in case.pieces]
    hierarchy = scene.GetSubjectHierarchyNode()
    folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), f"{case.name} ({case.origin})")
    hierarchy.SetItemAttribute(folder, "PartVesselGen.Origin", str(case.origin))

    def place(node: Any, parent: int, colour: tuple[float, ...], shown: bool) -> None:
        display = node.GetDisplayNode()
        display.SetColor(*colour)
        display.SetSelectedColor(*colour)
        display.SetVisibility(shown)
        hierarchy.CreateItem(parent, node)

    for tree, mesh in zip(case.pieces, meshes, strict=True):
        place(_model(scene, f"{case.name} {tree.name}", mesh), folder, tree.kind.colour, visible)
        curves = hierarchy.CreateFolderItem(folder, f"{tree.name} centerlines")
        hierarchy.SetItemExpanded(curves, False)
        for number, branch in enumerate(tree.branches):
            name = f"{case.name} {tree.name} {number} {branch.name}".strip()
            place(_curve(scene, name, branch), curves, tree.kind.colour, False)
    landmarks = {
        "roots": np.array([tree.root_mm for tree in case.trees]),
        "forks": np.concatenate([tree.forks_mm for tree in case.pieces]),
        "tips": np.concatenate([tree.tips_mm for tree in case.pieces]),
    }
    for name, points in landmarks.items():
        node = _markups(scene, "vtkMRMLMarkupsFiducialNode", f"{case.name} {name}", points)
        place(node, folder, _LANDMARK_COLOURS[name], visible and name == "roots")
    return int(folder)


def _new(scene: Any, kind: str, name: str) -> Any:
    node = scene.AddNewNodeByClass(kind, scene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    return node


def _model(scene: Any, name: str, mesh: Mesh) -> Any:
    normals = vtkPolyDataNormals(splitting=False, consistency=False)
    normals.SetInputData(to_polydata(Mesh(mesh.points_mm.astype(np.float32), mesh.triangles)))
    normals.Update()
    node = _new(scene, "vtkMRMLModelNode", name)
    node.SetAndObservePolyData(normals.GetOutput())
    node.GetDisplayNode().SetVisibility2D(True)
    return node


def _markups(scene: Any, kind: str, name: str, points_mm: Floats) -> Any:
    node = _new(scene, kind, name)
    if node.IsA("vtkMRMLMarkupsCurveNode"):
        node.SetCurveTypeToLinear()
        node.SetNumberOfPointsPerInterpolatingSegment(1)
    node.SetControlPointLabelFormat("%d")
    node.SetControlPointPositionsWorld(points_of(points_mm))
    node.SetLocked(True)
    node.GetDisplayNode().SetPointLabelsVisibility(False)
    node.GetDisplayNode().SetPropertiesLabelVisibility(False)
    node.GetDisplayNode().SetGlyphScale(1.0)
    return node


def _curve(scene: Any, name: str, branch: Branch) -> Any:
    node = _markups(scene, "vtkMRMLMarkupsCurveNode", name, branch.points_mm)
    radius = slicer.vtkMRMLStaticMeasurement()
    radius.SetName("Radius")
    radius.SetUnits("mm")
    radius.SetPrintFormat("")
    radius.SetControlPointValues(numpy_to_vtk(np.ascontiguousarray(branch.radii_mm), deep=True))
    node.AddMeasurement(radius)
    return node
