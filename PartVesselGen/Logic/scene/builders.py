"""Helpers that add model, markups and table nodes to a scene, and remove nodes from it."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkIdList, vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkPolyData, vtkTable
from vtkmodules.vtkFiltersCore import vtkPolyDataNormals

from PartVesselGen.Logic.formats.polydata import points_of, to_polydata
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.vessels import Floats, Mesh

RESULT = "PartVesselGen.Result"
"""The attribute that marks the models and points of a comparison, which are hidden when another result is shown."""


@contextmanager
def all_or_nothing(scene: Any) -> Iterator[None]:
    """Batch the changes to a scene. If the block raises, the nodes and folders that it added are removed."""
    hierarchy = scene.GetSubjectHierarchyNode()
    old_nodes = set(scene.GetNodes())
    old_items = set(items_under(hierarchy, hierarchy.GetSceneItemID()))
    scene.StartState(scene.BatchProcessState)
    try:
        yield
    except BaseException:
        added = [node for node in scene.GetNodes() if node not in old_nodes and not node.GetSingletonTag()]
        for node in added:
            remove_node(node)
        for item in reversed(items_under(hierarchy, hierarchy.GetSceneItemID())):
            if item not in old_items:
                hierarchy.RemoveItem(item, False, False)
        raise
    finally:
        scene.EndState(scene.BatchProcessState)


def nodes_of_class(scene: Any, kind: str) -> list[Any]:
    """Return the scene's nodes of an MRML class. From Python, `GetNodesByClass` would leak its collection."""
    return [scene.GetNthNodeByClass(index, kind) for index in range(scene.GetNumberOfNodesByClass(kind))]


def items_under(hierarchy: Any, folder: int) -> list[int]:
    """Return all subject hierarchy items below `folder`, at any depth, with parents before their children."""
    item_ids = vtkIdList()
    hierarchy.GetItemChildren(folder, item_ids, True)
    return [item_ids.GetId(index) for index in range(item_ids.GetNumberOfIds())]


def node_name(text: str) -> str:
    """Replace ampersands, which Slicer does not escape in file names and which make a saved scene unreadable."""
    return text.replace("&", "\N{FULLWIDTH AMPERSAND}")


def unique_name(scene: Any, name: str) -> str:
    """Return `name` if no node has it, or else a numbered variant. Slicer alone would also number a freed name."""
    name = node_name(name)
    return name if scene.GetFirstNodeByName(name) is None else str(scene.GenerateUniqueName(name))


def new_node(scene: Any, kind: str, name: str, hidden: bool = False) -> Any:
    """Add a node of the MRML class `kind`, with a unique name and its default display nodes.

    If `hidden`, no selector lists it. Selectors decide that as a node is added, so it cannot be set afterwards.
    """
    node = scene.CreateNodeByClass(kind)
    node.UnRegister(None)  # Python holds the only reference until the scene takes one.
    node.SetName(unique_name(scene, name))
    if hidden:
        node.SetHideFromEditors(True)
    scene.AddNode(node)
    if node.IsA("vtkMRMLDisplayableNode"):
        node.CreateDefaultDisplayNodes()
    return node


def save_as(node: Any, extension: str) -> None:
    """Choose the file format that the node gets when the scene is saved."""
    node.AddDefaultStorageNode()
    node.GetStorageNode().SetDefaultWriteFileExtension(extension)


def polydata_with_normals(mesh: Mesh) -> vtkPolyData:
    """Convert a mesh to float32 polydata with point normals, keeping its vertices and triangle winding."""
    normals = vtkPolyDataNormals(splitting=False, consistency=False)
    normals.SetInputData(to_polydata(Mesh(mesh.points_mm.astype(np.float32), mesh.triangles)))
    normals.Update()
    return normals.GetOutput()


def model_node(scene: Any, name: str, mesh: Mesh) -> Any:
    """Add a surface model that also shows in the slice views."""
    node = new_node(scene, "vtkMRMLModelNode", name)
    node.SetAndObservePolyData(polydata_with_normals(mesh))
    node.GetDisplayNode().SetVisibility2D(True)
    return node


def markups_node(scene: Any, kind: str, name: str, points_mm: Floats) -> Any:
    """Add a locked, unlabelled markups node of the MRML class `kind`, with control points in world coordinates."""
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
    """Remove a node with its display nodes, storage nodes and subject hierarchy item.

    Desktop Slicer removes these along with the node, but a standalone scene does not.
    """
    scene = node.GetScene()
    if scene is None:
        return
    helpers = []
    if node.IsA("vtkMRMLDisplayableNode"):
        helpers += [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
    if node.IsA("vtkMRMLStorableNode"):
        helpers += [node.GetNthStorageNode(index) for index in range(node.GetNumberOfStorageNodes())]
    hierarchy = scene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    if item:
        hierarchy.RemoveItem(item, False, False)
    for each in (node, *helpers):
        if each is not None and each.GetScene() is not None:
            scene.RemoveNode(each)


def remove_nodes(nodes: Sequence[Any], successors: Sequence[Any] = ()) -> None:
    """Remove nodes, and the folders that this empties.

    A node among `successors` that was numbered because a removed one had its name gets that name.
    """
    if not nodes:
        return
    hierarchy = nodes[0].GetScene().GetSubjectHierarchyNode()
    folders = set()
    for node in nodes:
        item = hierarchy.GetItemByDataNode(node)
        while item and hierarchy.GetItemParent(item) != hierarchy.GetSceneItemID():
            item = hierarchy.GetItemParent(item)
            if hierarchy.IsItemLevel(item, "Folder"):
                folders.add(item)
    freed_names = {node.GetName() for node in nodes}
    for node in nodes:
        remove_node(node)
    for item in reversed(items_under(hierarchy, hierarchy.GetSceneItemID())):
        if item in folders and not hierarchy.GetNumberOfItemChildren(item):
            hierarchy.RemoveItem(item, True, False)
    for node in successors:
        plain_name = re.sub(r"_\d+$", "", node.GetName() or "")
        if plain_name in freed_names and node.GetScene().GetFirstNodeByName(plain_name) is None:
            node.SetName(plain_name)


def table_node(scene: Any, name: str, rows: Sequence[Row]) -> Any:
    """Add a locked table node. Missing values become NaN or blank text, and booleans become "yes" or "no"."""
    table = vtkTable()
    column_names = dict.fromkeys(key for row in rows for key in row)
    for key in column_names:
        column = _column([row.get(key) for row in rows])
        column.SetName(key)
        table.AddColumn(column)
    node = new_node(scene, "vtkMRMLTableNode", name)
    node.SetAndObserveTable(table)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
    # In Slicer's default, tab-separated files, a row that starts with a blank comes back shifted.
    save_as(node, "csv")
    return node


def _column(values: list[Any]) -> Any:
    """Return a VTK array of integers, floats or text, whichever is the first that can hold all of the values."""
    non_missing = [value for value in values if value is not None]
    if non_missing and all(isinstance(value, Real) and not isinstance(value, bool) for value in non_missing):
        if all(isinstance(value, Integral) and abs(int(value)) < 2**31 for value in values):
            return numpy_to_vtk(np.array(values, np.int32), deep=True)
        return numpy_to_vtk(np.array(values, float), deep=True)
    column = vtkStringArray()
    for value in values:
        column.InsertNextValue(_text(value))
    return column


def _text(value: Any) -> str:
    """Return a value as the text of a table cell."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    # Slicer's table reader ends a row at any line break, and drops the text before a double quote.
    return " ".join(str(value).replace("\t", " ").replace('"', "'").splitlines())
