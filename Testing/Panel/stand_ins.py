"""PySide6 stand-ins for Slicer's and CTK's widgets.

Their public names are all properties, slots, signals or invokable methods of the real classes, as Python in Slicer
reaches nothing else. Each is a plain QWidget, like the real one, so that it offers no more than that.
"""

from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtCore import Property, Qt, Signal
from vtkmodules.util.misc import calldata_type
from vtkmodules.vtkCommonCore import VTK_OBJECT


def _stored(kind, name, default):
    return Property(kind, lambda self: getattr(self, name, default), lambda self, value: setattr(self, name, value))


def _holding(widget, *children):
    layout = QtWidgets.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class ctkCollapsibleButton(QtWidgets.QWidget):
    _HEIGHT = 26

    def __init__(self, parent=None):
        super().__init__(parent)
        self.setContentsMargins(0, self._HEIGHT, 0, 0)
        self.setSizePolicy(QtWidgets.QSizePolicy.Minimum, QtWidgets.QSizePolicy.Preferred)

    def _collapse(self, collapsed):
        self.setMaximumHeight(self._HEIGHT if collapsed else 2**24 - 1)

    text = _stored(str, "_text", "")
    collapsed = Property(bool, lambda self: self.maximumHeight() == self._HEIGHT, _collapse)

    def paintEvent(self, _):
        painter, bar = QtGui.QPainter(self), QtCore.QRect(0, 0, self.width(), self._HEIGHT)
        painter.fillRect(bar, self.palette().midlight())
        painter.drawText(bar, Qt.AlignVCenter, f"  {'▸' if self.collapsed else '▾'}  {self.text}")


class ctkCollapsibleGroupBox(QtWidgets.QGroupBox):
    def _collapse(self, collapsed):
        self.setFlat(collapsed)
        self.setTitle(f"{'▸' if collapsed else '▾'} {self.title().lstrip('▸▾ ')}")
        self.setMaximumHeight(22 if collapsed else 2**24 - 1)

    collapsed = Property(bool, QtWidgets.QGroupBox.isFlat, _collapse)


class ctkPathLineEdit(QtWidgets.QWidget):
    currentPathChanged = Signal(str)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._line = QtWidgets.QLineEdit()
        self._line.textChanged.connect(self.currentPathChanged)
        _holding(self, self._line, QtWidgets.QToolButton(text="..."))

    def setCurrentPath(self, path):
        self._line.setText(path)

    currentPath = Property(str, lambda self: self._line.text(), setCurrentPath)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeIDChanged = Signal(str)
    nodeAddedByUser = Signal(object)
    nodeAboutToBeRemoved = Signal(object)
    nodeTypes = _stored("QStringList", "_types", ())
    noneDisplay = _stored(str, "_none", "None")
    showChildNodeTypes = _stored(bool, "_subclasses", True)
    baseName = _stored(str, "_base", "")

    def __init__(self, parent=None):
        super().__init__(parent)
        self._box, self._wanted, self._id = QtWidgets.QComboBox(), {}, ""
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToContents)  # It grows with the longest name.
        self._box.activated.connect(lambda: self.setCurrentNodeID(self._box.currentData()))
        _holding(self, self._box)

    def setMRMLScene(self, scene):
        self._scene = scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            scene.AddObserver(event, lambda *_: scene.IsBatchProcessing() or self.setCurrentNodeID(self._id))

        @calldata_type(VTK_OBJECT)
        def removing(_, event, node):
            """The real widget announces it, and then moves on to a neighbour unless a slot has chosen otherwise."""
            if self._accepts(node) and not scene.IsBatchProcessing():
                listed = list(filter(self._accepts, scene.GetNodes()))
                self.nodeAboutToBeRemoved.emit(node)
                if node.GetID() == self._id and len(listed) > 1:
                    place = listed.index(node)
                    self.setCurrentNodeID(listed[place + 1 if place + 1 < len(listed) else place - 1].GetID())

        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, removing)
        self.setCurrentNodeID("")

    def addAttribute(self, kind, name, value):
        self._wanted[kind] = name, value

    def addNode(self):
        node = self._scene.AddNewNodeByClass(self._types[0], self.baseName)
        for name, value in self._wanted.values():
            node.SetAttribute(name, value)
        self.setCurrentNodeID(node.GetID())
        self.nodeAddedByUser.emit(node)
        return node

    def setCurrentNodeID(self, wanted):
        self._box.clear()
        self._box.addItem(self.noneDisplay, "")
        for node in filter(self._accepts, self._scene.GetNodes()):
            self._box.addItem(node.GetName(), node.GetID())
        self._box.setCurrentIndex(max(self._box.findData(wanted), 0))
        if self._box.currentData() != self._id:
            self._id = self._box.currentData()
            self.currentNodeIDChanged.emit(self._id)

    currentNodeID = Property(str, lambda self: self._id, setCurrentNodeID)

    def _accepts(self, node):
        marked = all(node.GetAttribute(name) == value for kind, (name, value) in self._wanted.items() if node.IsA(kind))
        is_listed = any(map(node.IsA, self._types)) if self.showChildNodeTypes else node.GetClassName() in self._types
        return marked and is_listed and not node.GetHideFromEditors()


class qMRMLSegmentSelectorWidget(QtWidgets.QWidget):
    segmentSelectionChanged = Signal(list)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._line, self._node, self._ticked = QtWidgets.QLineEdit(readOnly=True), None, []
        _holding(self, QtWidgets.QLabel("Segment:"), self._line)

    def setMRMLScene(self, scene):
        self._scene = scene

    def currentNode(self):
        return self._node

    def setCurrentNode(self, node):
        self._node = node
        self.setSelectedSegmentIDs(self._ticked)

    def selectedSegmentIDs(self):
        return tuple(self._ticked)

    def setSelectedSegmentIDs(self, wanted):
        if self._node:
            segments, before = self._node.GetSegmentation(), self._ticked
            self._ticked = [key for key in wanted if segments.GetSegment(key)]
            self._line.setText(", ".join(segments.GetSegment(key).GetName() for key in self._ticked))
            if self._ticked != before:
                self.segmentSelectionChanged.emit(self._ticked)


class qSlicerMarkupsPlaceWidget(QtWidgets.QWidget):
    def __init__(self, parent=None):
        super().__init__(parent)
        self._button = QtWidgets.QToolButton(text="Place", checkable=True)
        _holding(self, self._button)
        self.setMaximumWidth(60)

    def setMRMLScene(self, scene):
        self._scene = scene

    def setCurrentNode(self, node):
        self._button.setEnabled(node is not None)

    def setPlaceModePersistency(self, is_persistent):
        self.is_persistent = is_persistent

    def setPlaceModeEnabled(self, enabled):
        self._button.setChecked(enabled and self._button.isEnabled())

    placeModeEnabled = Property(bool, lambda self: self._button.isChecked(), setPlaceModeEnabled)


ALL = (
    ctkCollapsibleButton,
    ctkCollapsibleGroupBox,
    ctkPathLineEdit,
    qMRMLNodeComboBox,
    qMRMLSegmentSelectorWidget,
    qSlicerMarkupsPlaceWidget,
)
