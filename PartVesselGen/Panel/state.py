"""The module's parameter node, which holds every setting and chosen node, and is saved with the scene."""

import json
from collections.abc import Callable
from typing import Any

MODULE = "PartVesselGen"
_CLASS = "vtkMRMLScriptedModuleNode"
_LAST = -100.0
"""An observer's priority: node selectors must catch up with the scene before they are set."""


class State:
    def __init__(self, scene: Any, changed: Callable[[], None], closing: Callable[[], None]) -> None:
        self._scene, self._changed = scene, changed
        self.paused = False
        """While a scene closes or loads, or widgets are being set, their signals are not the user's choices."""
        self._batches = [
            scene.AddObserver(scene.StartCloseEvent, lambda *_: closing()),
            scene.AddObserver(scene.StartBatchProcessEvent, self._pause, -_LAST),
            scene.AddObserver(scene.EndBatchProcessEvent, self._resume, _LAST),
        ]
        self._watched: list[Any] = []
        self._observers: list[tuple[Any, int]] = []

    def get(self, key: str, default: Any = None) -> Any:
        text = node.GetParameter(key) if (node := self._found()) else ""
        return json.loads(text) if text else default

    def set(self, key: str, value: Any) -> None:
        self._made().SetParameter(key, json.dumps(value))
        self.announce()

    def node(self, role: str) -> Any:
        return node.GetNodeReference(role) if (node := self._found()) else None

    def set_node(self, role: str, node: Any) -> None:
        self._made().SetNodeReferenceID(role, node.GetID() if node else None)
        self.announce()

    def announce(self, *_: Any) -> None:
        if not self.paused:
            self.paused = True
            try:
                self._watch()
                self._changed()
            finally:
                self.paused = False

    def close(self) -> None:
        self.paused = True
        for subject, tag in [*self._observers, *((self._scene, tag) for tag in self._batches)]:
            subject.RemoveObserver(tag)
        self._batches, self._watched, self._observers = [], [], []

    def _pause(self, *_: Any) -> None:
        self.paused = True

    def _resume(self, *_: Any) -> None:
        self.paused = False
        self.announce()

    def _found(self) -> Any:
        return self._scene.GetSingletonNode(MODULE, _CLASS)

    def _made(self) -> Any:
        """The node that ScriptedLoadableModuleLogic would make."""
        if not self._found():
            node = self._scene.CreateNodeByClass(_CLASS)
            node.UnRegister(None)
            node.SetSingletonTag(MODULE)
            node.SetName(MODULE)
            node.SetAttribute("ModuleName", MODULE)
            self._scene.AddNode(node)
        return self._found()

    def _watch(self) -> None:
        own = self._found()
        roles = map(own.GetNthNodeReferenceRole, range(own.GetNumberOfNodeReferenceRoles())) if own else ()
        nodes = [node for node in (own, *map(self.node, roles)) if node]
        if nodes != self._watched:
            for subject, tag in self._observers:
                subject.RemoveObserver(tag)
            self._watched = nodes
            self._observers = [(n, n.AddObserver(event, self.announce)) for n in nodes for event in _events(n)]


def _events(node: Any) -> list[Any]:
    """Those that can change what the panel shows or allows."""
    if node.IsA("vtkMRMLSegmentationNode"):
        segments = node.GetSegmentation()
        return [segments.SegmentAdded, segments.SegmentRemoved, segments.SegmentModified]
    if node.IsA("vtkMRMLMarkupsNode"):
        return [node.PointPositionDefinedEvent, node.PointPositionUndefinedEvent, node.PointRemovedEvent]
    return ["ModifiedEvent", node.ReferenceRemovedEvent]
