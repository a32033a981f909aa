"""Making room in the 3D view, where a result would be covered by its input or by an earlier result."""

from typing import Any

from PartVesselGen.Logic.scene.case_nodes import PART, TREE, clear_highlight, is_case_node
from PartVesselGen.Panel.state import State

GENERATED = "Generate.shown"
COMPARED = {
    key: f"Compare.{key}" for key in ("case", "narrowing", "surface", "closest", "other", "twin", "ffr", "narrowest")
}
"""The parameter node's roles for the last results."""


def make_room(state: State, scene: Any, source: Any) -> None:
    clear_highlight(scene)
    for node in (source, *map(state.node, (GENERATED, *COMPARED.values()))):
        put_away(node)


def put_away(node: Any) -> None:
    """A segmentation stays in the slice views."""
    if node is None or node.GetScene() is None:
        return
    if node.IsA("vtkMRMLSegmentationNode"):
        if node.GetDisplayNode():
            node.GetDisplayNode().SetVisibility3D(False)
    elif not node.IsA("vtkMRMLVolumeNode"):
        for each in _parts(node) if is_case_node(node) else [node]:
            each.SetDisplayVisibility(False)


def bring_back(case: Any) -> None:
    for part in _parts(case):
        if part.GetAttribute(TREE):
            part.SetDisplayVisibility(True)


def _parts(case: Any) -> list[Any]:
    parts = (case.GetNthNodeReference(PART, index) for index in range(case.GetNumberOfNodeReferences(PART)))
    return [part for part in parts if part is not None]
