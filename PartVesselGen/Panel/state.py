"""The module's parameter node, which holds every setting and chosen node, and is saved with the scene."""

import json
from collections.abc import Callable, Iterable
from typing import Any

MODULE = "PartVesselGen"
_NODE_CLASS = "vtkMRMLScriptedModuleNode"
_FIRST_PRIORITY = 100.0
_LAST_PRIORITY = -100.0
"""The panel resumes after other observers, as node selectors must catch up with the scene before they are set."""


class State:
    """Reads and writes the parameter node, and updates the panel when it or a node that it references changes."""

    def __init__(self, scene: Any, changed: Callable[[], None], closing: Callable[[], None]) -> None:
        """`changed` is called to update the panel, and `closing` when the scene starts to close."""
        self._scene = scene
        self._changed = changed
        self.paused = False
        """True while a scene closes or loads, or widgets are being set. Their signals are then not the user's."""
        self._scene_observers = [
            scene.AddObserver(scene.StartCloseEvent, lambda *_: closing()),
            scene.AddObserver(scene.StartBatchProcessEvent, self._pause, _FIRST_PRIORITY),
            scene.AddObserver(scene.EndBatchProcessEvent, self._resume, _LAST_PRIORITY),
        ]
        self._observed_nodes: list[Any] = []
        self._node_observers: list[tuple[Any, int]] = []

    def get(self, key: str, default: Any = None) -> Any:
        """Return a parameter's value, or `default` if it has not been set."""
        parameters = self._parameter_node()
        text = parameters.GetParameter(key) if parameters else ""
        return json.loads(text) if text else default

    def set(self, key: str, value: Any) -> None:
        """Store a value as JSON, and update the panel."""
        self._ensure_parameter_node().SetParameter(key, json.dumps(value))
        self.update_panel()

    def node(self, role: str) -> Any:
        """Return the node that is referenced in this role, or None."""
        parameters = self._parameter_node()
        return parameters.GetNodeReference(role) if parameters else None

    def set_node(self, role: str, node: Any) -> None:
        """Reference a node, or None, in this role, and update the panel."""
        self._ensure_parameter_node().SetNodeReferenceID(role, node.GetID() if node else None)
        self.update_panel()

    def nodes(self, role: str) -> list[Any]:
        """Return all nodes that are referenced in this role, except those that have been removed."""
        parameters = self._parameter_node()
        count = parameters.GetNumberOfNodeReferences(role) if parameters else 0
        nodes = [parameters.GetNthNodeReference(role, index) for index in range(count)]
        return [node for node in nodes if node]

    def set_nodes(self, role: str, nodes: Iterable[Any]) -> None:
        """Reference these nodes, and no others, in this role."""
        parameters = self._ensure_parameter_node()
        parameters.RemoveNodeReferenceIDs(role)
        for node in nodes:
            parameters.AddNodeReferenceID(role, node.GetID())

    def update_panel(self, *_: Any) -> None:
        """Update the panel, unless updates are paused."""
        if self.paused:
            return
        self.paused = True
        try:
            self._observe_nodes()
            self._changed()
        finally:
            self.paused = False

    def close(self) -> None:
        """Stop observing the scene and its nodes."""
        self.paused = True
        self._remove_node_observers()
        for tag in self._scene_observers:
            self._scene.RemoveObserver(tag)
        self._scene_observers = []
        self._observed_nodes = []

    def _pause(self, *_: Any) -> None:
        self.paused = True

    def _resume(self, *_: Any) -> None:
        self.paused = False
        self.update_panel()

    def _parameter_node(self) -> Any:
        """Return the parameter node, or None if the scene has none yet."""
        return self._scene.GetSingletonNode(MODULE, _NODE_CLASS)

    def _ensure_parameter_node(self) -> Any:
        """Return the parameter node, first creating it as ScriptedLoadableModuleLogic would if there is none."""
        if not self._parameter_node():
            node = self._scene.CreateNodeByClass(_NODE_CLASS)
            node.UnRegister(None)
            node.SetSingletonTag(MODULE)
            node.SetName(MODULE)
            node.SetAttribute("ModuleName", MODULE)
            self._scene.AddNode(node)
        return self._parameter_node()

    def _nodes_in_use(self) -> list[Any]:
        """Return the parameter node and the nodes that it references."""
        parameters = self._parameter_node()
        if not parameters:
            return []
        nodes = [parameters]
        for index in range(parameters.GetNumberOfNodeReferenceRoles()):
            node = self.node(parameters.GetNthNodeReferenceRole(index))
            if node:
                nodes.append(node)
        return nodes

    def _observe_nodes(self) -> None:
        """Observe the nodes in use, in place of those that were observed before."""
        nodes = self._nodes_in_use()
        if nodes == self._observed_nodes:
            return
        self._remove_node_observers()
        self._observed_nodes = nodes
        for node in nodes:
            for event in _events(node):
                self._node_observers.append((node, node.AddObserver(event, self.update_panel)))

    def _remove_node_observers(self) -> None:
        for node, tag in self._node_observers:
            node.RemoveObserver(tag)
        self._node_observers = []


def _events(node: Any) -> list[Any]:
    """Return the MRML events that require the panel to update."""
    if node.IsA("vtkMRMLSegmentationNode"):
        segmentation = node.GetSegmentation()
        return [segmentation.SegmentAdded, segmentation.SegmentRemoved, segmentation.SegmentModified]
    if node.IsA("vtkMRMLMarkupsNode"):
        return [node.PointPositionDefinedEvent, node.PointPositionUndefinedEvent, node.PointRemovedEvent]
    return ["ModifiedEvent", node.ReferenceRemovedEvent]
