"""Shows a case as MRML nodes in its own subject hierarchy folder, and reads it back.

The *case node* is a model node that stores the whole case. It references its *parts*: the surface models, curves
and point lists that only display the case.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk

from PartVesselGen.Logic.formats.polydata import RADIUS_ARRAY, to_mesh
from PartVesselGen.Logic.formats.vtp import case_from_polydata, case_to_polydata, has_case_record
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.scene import builders
from PartVesselGen.Logic.scene.world import case_in_world, mesh_in_world
from PartVesselGen.Logic.surfaces.display import display_meshes, is_shown_as_tubes
from PartVesselGen.Logic.surfaces.surface import tree_surface
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Branch, Case, Floats, Mesh, Origin, Tree, curves

CASE, NAME, ORIGIN, TREE, PART, HIGHLIGHT = (
    f"PartVesselGen.{key}" for key in ("Case", "Name", "Origin", "Tree", "Part", "Highlight")
)
HIGHLIGHT_WIDTH = 1.25
"""Radius of the highlight relative to its branch, so that the tree's surface does not hide it."""
_HIGHLIGHT_COLOUR = (0.2, 1.0, 0.9)
_LESION_COLOUR = (1.0, 0.4, 0.9)
_LANDMARK_COLOURS = {
    "roots": (0.2, 0.8, 0.3),
    "forks": (1.0, 0.85, 0.2),
    "tips": (0.3, 0.7, 1.0),
    "grown from": (1.0, 1.0, 1.0),
}


def add_case(scene: Any, case: Case, visible: bool = True, meshes: Sequence[Mesh] | None = None) -> int:
    """Add the case node, a model per tree, a curve per branch and the landmarks; return their folder's item ID.

    `meshes` may give a precomputed surface for each of `case.pieces`. Curves start hidden, as the models cover them.
    """
    hierarchy = scene.GetSubjectHierarchyNode()
    with builders.all_or_nothing(scene):
        folder = int(hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), _title(case)))
        node = builders.new_node(scene, "vtkMRMLModelNode", _title(case))
        builders.save_as(node, "vtp")
        hierarchy.CreateItem(folder, node)
        _store_case(node, folder, case, [part for part, _ in _add_parts(scene, folder, case, visible, meshes)], visible)
    return folder


def case_node(scene: Any, folder: int) -> Any:
    """Return the case node in a subject hierarchy folder that `add_case` made."""
    hierarchy = scene.GetSubjectHierarchyNode()
    for item in builders.items_under(hierarchy, folder):
        if is_case_node(node := hierarchy.GetItemDataNode(item)):
            return node
    raise InputError("the folder has no case node. Extract or generate the case again.")


def is_case_node(node: Any) -> bool:
    return node is not None and node.GetAttribute(CASE) == "1"


def case_of(node: Any) -> Case:
    """Return the case that a case node stores, in world coordinates."""
    with about(node.GetName()):
        if not (is_case_node(node) and node.GetPolyData() is not None and has_case_record(node.GetPolyData())):
            raise InputError("it holds no case. Extract it first.")
        case = case_from_polydata(node.GetPolyData(), np.ones(3))
        return replace(case_in_world(case, node), name=case_name_of(node))


def case_name_of(node: Any) -> str:
    """Return the node's current name without a suffix such as " (generated)", so that a user's renaming is kept."""
    given, shown = str(node.GetAttribute(NAME) or ""), str(node.GetName() or "case")
    bare = re.sub(rf" \(({'|'.join(Origin)})\)(_\d+)?$", "", shown)
    return given if bare == builders.node_name(given) else bare


def surfaces_of(node: Any) -> dict[str, Mesh]:
    """Return the case's surface meshes by tree name, in world coordinates, except deleted or separately moved ones."""
    models = (part for part in _parts(node) if part.GetAttribute(TREE) and part.GetPolyData() is not None)
    return {
        model.GetAttribute(TREE): mesh_in_world(to_mesh(model.GetPolyData()), model)
        for model in models
        if model.GetTransformNodeID() == node.GetTransformNodeID()
    }


def replace_case(node: Any, case: Case, meshes: Sequence[Mesh] | None = None) -> Any:
    """Store another case in a case node and rebuild its parts. The node's parent transform is cleared."""
    old, stale, scene = case_of(node), _parts(node), scene_holding(node)
    hierarchy = scene.GetSubjectHierarchyNode()
    if meshes is None and not (case.is_large or old.is_large or is_shown_as_tubes(case) or is_shown_as_tubes(old)):
        known = surfaces_of(node)
        kept = {tree.rows.tobytes(): known[tree.name] for tree in old.pieces if tree.name in known}
        meshes = [kept.get(tree.rows.tobytes()) or tree_surface(tree) for tree in case.pieces]
    models = [part for part in stale if part.GetAttribute(TREE)]
    visible = not models or any(model.GetDisplayVisibility() for model in models)
    with builders.all_or_nothing(scene):
        folder = _case_folder(node) or int(hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), _title(case)))
        groups = [item for item in builders.items_under(hierarchy, folder) if hierarchy.HasItemAttribute(item, TREE)]
        parts = _add_parts(scene, folder, case, visible, meshes)
        _store_case(node, folder, case, [part for part, _ in parts], visible)
        node.SetAndObserveTransformNodeID(None)
        hierarchy.CreateItem(folder, node)
        clear_highlight(scene)
        for part in stale:
            builders.remove_node(part)
        for group in groups:
            hierarchy.RemoveItem(group, True, False)
        for part, name in parts:  # The old parts held these names until now.
            if part.GetName() != name and scene.GetFirstNodeByName(name) is None:
                part.SetName(name)
        if _title(case) != _title(old):
            node.SetName(builders.unique_name(scene, _title(case)))
            hierarchy.SetItemName(folder, _title(case))
    return node


def show_branch(node: Any, tree_name: str, branch_index: int) -> Floats:
    """Highlight one branch in the 3D and slice views, in place of the last; return its midpoint in world RAS."""
    case, scene = case_of(node), scene_holding(node)
    tree = next((tree for tree in case.pieces if tree.name == tree_name), None)
    if tree is None or not 0 <= branch_index < len(tree.branches):
        raise InputError(f"{case.name} has no branch {branch_index} in {tree_name!r}. Measure it again.")
    branch = tree.branches[branch_index]
    rows = branch.rows.copy()
    rows[:, RADIUS] *= HIGHLIGHT_WIDTH
    clear_highlight(scene)
    highlight = builders.model_node(scene, "Selected branch", tree_surface(Tree((Branch(rows),))))
    highlight.SetAttribute(HIGHLIGHT, "1")
    highlight.SetHideFromEditors(True)
    highlight.GetDisplayNode().SetColor(*_HIGHLIGHT_COLOUR)
    highlight.GetDisplayNode().SetSliceIntersectionThickness(3)
    for each in (highlight, highlight.GetDisplayNode()):
        each.SetSaveWithScene(False)
    return curves.at(branch.rows, np.array([branch.length_mm / 2]))[0, XYZ]


def clear_highlight(scene: Any) -> None:
    for node in [node for node in scene.GetNodes() if node.GetAttribute(HIGHLIGHT)]:
        builders.remove_node(node)


def _title(case: Case) -> str:
    return f"{case.name} ({case.origin})"


def scene_holding(node: Any) -> Any:
    if node.GetScene() is None:
        raise InputError(f"{node.GetName()}: it is no longer in a scene. Choose another case.")
    return node.GetScene()


def _case_folder(node: Any) -> int:
    """Return the item ID of the case's own folder, or 0 if the user moved the node out or another case into it."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    folder = item and hierarchy.GetItemParent(item)
    if not folder or not hierarchy.HasItemAttribute(folder, ORIGIN):
        return 0
    cases = sum(is_case_node(hierarchy.GetItemDataNode(each)) for each in builders.items_under(hierarchy, folder))
    return int(folder) if cases == 1 else 0


def _parts(node: Any) -> list[Any]:
    parts = (node.GetNthNodeReference(PART, index) for index in range(node.GetNumberOfNodeReferences(PART)))
    return [part for part in parts if part is not None]


def _store_case(node: Any, folder: int, case: Case, parts: Sequence[Any], visible: bool) -> None:
    node.SetAndObservePolyData(case_to_polydata(case, np.ones(3)))
    display = node.GetDisplayNode()
    display.SetVisibility(visible and case.is_large)
    if case.is_large:
        display.SetActiveScalar(RADIUS_ARRAY, 0)
        display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeRainbow")
        display.SetScalarVisibility(True)
        display.SetLighting(False)
    node.SetAttribute(NAME, case.name)
    node.SetAttribute(CASE, "1")
    node.RemoveNodeReferenceIDs(PART)
    for part in parts:
        node.AddNodeReferenceID(PART, part.GetID())
    node.GetScene().GetSubjectHierarchyNode().SetItemAttribute(folder, ORIGIN, str(case.origin))


def _add_parts(
    scene: Any, folder: int, case: Case, visible: bool, meshes: Sequence[Mesh] | None
) -> list[tuple[Any, str]]:
    """Add the nodes that display a case, and return each with its preferred name. A large network gets none."""
    if case.is_large:
        return []
    if meshes is not None and len(meshes) != len(case.pieces):
        raise InputError(f"{case.name} has {len(case.pieces)} pieces and {len(meshes)} surfaces. Give one for each.")
    hierarchy, parts, is_heavy = scene.GetSubjectHierarchyNode(), [], is_shown_as_tubes(case)

    def place(node: Any, name: str, parent: int, colour: tuple[float, ...], shown: bool) -> None:
        display = node.GetDisplayNode()
        display.SetColor(*colour)
        display.SetSelectedColor(*colour)
        display.SetVisibility(shown)
        hierarchy.CreateItem(parent, node)
        parts.append((node, builders.node_name(name)))

    for tree, mesh in zip(case.pieces, display_meshes(case) if meshes is None else meshes, strict=True):
        name = f"{case.name} {tree.name}"
        model = builders.model_node(scene, name, mesh)
        model.SetAttribute(TREE, tree.name)
        if is_heavy:  # Unlike Slicer's default format, this is compressed.
            builders.save_as(model, "vtp")
        place(model, name, folder, tree.kind.colour, visible)
        group = hierarchy.CreateFolderItem(folder, f"{tree.name} centerlines")
        hierarchy.SetItemAttribute(group, TREE, tree.name)
        hierarchy.SetItemExpanded(group, False)
        for number, branch in enumerate(tree.branches):
            name = f"{case.name} {tree.name} {number} {branch.name}".strip()
            place(_curve(scene, name, branch), name, group, tree.kind.colour, False)
    landmarks = {
        "roots": np.array([tree.root_mm for tree in case.trees]),
        "forks": np.concatenate([tree.forks_mm for tree in case.pieces]),
        "tips": np.concatenate([tree.tips_mm for tree in case.pieces]),
    }
    if cuts := [b.points_mm[0] for tree in case.pieces for b in tree.branches if b.grown[-1] and not b.grown[0]]:
        landmarks["grown from"] = np.array(cuts)
    for kind, points in landmarks.items():
        name = f"{case.name} {kind}"
        node = builders.markups_node(scene, "vtkMRMLMarkupsFiducialNode", name, points)
        place(node, name, folder, _LANDMARK_COLOURS[kind], visible and kind in ("roots", "grown from"))
    if case.lesions:
        name = f"{case.name} lesions"
        place(_lesion_points(scene, name, case), name, folder, _LESION_COLOUR, visible)
    return parts


def _lesion_points(scene: Any, name: str, case: Case) -> Any:
    node = builders.markups_node(
        scene, "vtkMRMLMarkupsFiducialNode", name, np.array([each.centre_mm for each in case.lesions])
    )
    for index, lesion in enumerate(case.lesions):
        node.SetNthControlPointLabel(index, f"inserted {lesion.kind} {lesion.severity_percent:.0f}%")
    node.GetDisplayNode().SetPointLabelsVisibility(True)
    node.GetDisplayNode().SetOccludedVisibility(True)  # The points are inside the lumen.
    return node


def _curve(scene: Any, name: str, branch: Branch) -> Any:
    node = builders.markups_node(scene, "vtkMRMLMarkupsCurveNode", name, branch.points_mm)
    radius = slicer.vtkMRMLStaticMeasurement()
    radius.SetName("Radius")
    radius.SetUnits("mm")
    radius.SetPrintFormat("")
    radius.SetControlPointValues(numpy_to_vtk(np.ascontiguousarray(branch.radii_mm), deep=True))
    node.AddMeasurement(radius)
    return node
