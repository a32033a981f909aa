"""Single nodes added to a scene and taken out of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from vtkmodules.vtkCommonCore import vtkIdList
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkPolyDataNormals

from PartVesselGen.Logic.formats.polydata import points_of, to_polydata
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.mesh import Mesh


@contextmanager
def all_or_nothing(scene: Any) -> Iterator[None]:
    """The views update once, at the end. If the block fails, the nodes and folders that it added are removed."""
    hierarchy = scene.GetSubjectHierarchyNode()
    nodes, items = set(scene.GetNodes()), set(items_under(hierarchy, hierarchy.GetSceneItemID()))
    scene.StartState(scene.BatchProcessState)
    try:
        yield
    except BaseException:
        for node in [node for node in scene.GetNodes() if node not in nodes and not node.GetSingletonTag()]:
            remove_node(node)
        for item in reversed(items_under(hierarchy, hierarchy.GetSceneItemID())):
            if item not in items:
                hierarchy.RemoveItem(item, False, False)
        raise
    finally:
        scene.EndState(scene.BatchProcessState)


def items_under(hierarchy: Any, folder: int) -> list[int]:
    """At any depth, parents first."""
    found = vtkIdList()
    hierarchy.GetItemChildren(folder, found, True)
    return [found.GetId(index) for index in range(found.GetNumberOfIds())]


def node_name(text: str) -> str:
    """Slicer names files after nodes and does not escape an ampersand in them, which leaves a scene unreadable."""
    return text.replace("&", "\N{FULLWIDTH AMPERSAND}")


def unique_name(scene: Any, name: str) -> str:
    """Slicer's own numbering goes on counting after a node is removed, so a free name is taken as it is."""
    name = node_name(name)
    return name if scene.GetFirstNodeByName(name) is None else str(scene.GenerateUniqueName(name))


def new_node(scene: Any, kind: str, name: str) -> Any:
    node = scene.AddNewNodeByClass(kind, unique_name(scene, name))
    if node.IsA("vtkMRMLDisplayableNode"):
        node.CreateDefaultDisplayNodes()
    return node


def shaded(mesh: Mesh) -> vtkPolyData:
    normals = vtkPolyDataNormals(splitting=False, consistency=False)
    normals.SetInputData(to_polydata(Mesh(mesh.points_mm.astype(np.float32), mesh.triangles)))
    normals.Update()
    return normals.GetOutput()


def model_node(scene: Any, name: str, mesh: Mesh) -> Any:
    node = new_node(scene, "vtkMRMLModelNode", name)
    node.SetAndObservePolyData(shaded(mesh))
    node.GetDisplayNode().SetVisibility2D(True)
    return node


def markups_node(scene: Any, kind: str, name: str, points_mm: Floats) -> Any:
    node = new_node(scene, kind, name)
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


def remove_node(node: Any) -> None:
    """With its display nodes, storage nodes and hierarchy item, which only desktop Slicer removes by itself."""
    if (scene := node.GetScene()) is None:
        return
    helpers = []
    if node.IsA("vtkMRMLDisplayableNode"):
        helpers += [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
    if node.IsA("vtkMRMLStorableNode"):
        helpers += [node.GetNthStorageNode(index) for index in range(node.GetNumberOfStorageNodes())]
    hierarchy = scene.GetSubjectHierarchyNode()
    if item := hierarchy.GetItemByDataNode(node):
        hierarchy.RemoveItem(item, False, False)
    for each in (node, *helpers):
        if each is not None and each.GetScene() is not None:
            scene.RemoveNode(each)
