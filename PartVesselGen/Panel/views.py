"""Hides nodes in the 3D view, where a result would otherwise be covered by its input or by an earlier result."""

from typing import Any

from PartVesselGen.Logic.scene.case_nodes import TREE, clear_highlight, is_case_node, parts_of
from PartVesselGen.Panel.state import State

GENERATED = "Generate.shown"
"""The parameter node's role for the generated case that was shown last."""
COMPARED = {
    key: f"Compare.{key}" for key in ("case", "narrowing", "surface", "closest", "other", "twin", "ffr", "narrowest")
}
"""The parameter node's roles for the nodes of the last comparison."""


def hide_earlier_results(state: State, scene: Any, source: Any) -> None:
    """Hide a new result's input, `source`, and the earlier results, and remove the highlight of a branch."""
    clear_highlight(scene)
    earlier_results = [state.node(role) for role in (GENERATED, *COMPARED.values())]
    for node in (source, *earlier_results):
        hide_node(node)


def hide_node(node: Any) -> None:
    """Hide a node, or all parts of a case. A segmentation stays in the slice views, and a volume is left alone."""
    if node is None or node.GetScene() is None or node.IsA("vtkMRMLVolumeNode"):
        return
    if node.IsA("vtkMRMLSegmentationNode"):
        if node.GetDisplayNode():
            node.GetDisplayNode().SetVisibility3D(False)
    elif is_case_node(node):
        for part in parts_of(node):
            part.SetDisplayVisibility(False)
    else:
        node.SetDisplayVisibility(False)


def show_surfaces(case_node: Any) -> None:
    """Show the surface models of a case again."""
    for part in parts_of(case_node):
        if part.GetAttribute(TREE):
            part.SetDisplayVisibility(True)
