"""The views of Slicer's main window: real slice logics and displayable managers, as the layout node arranges them.

They build all that Slicer would draw, but draw nothing, so they need no OpenGL. `pictures.py` draws them.
"""

from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import slicer
import vtkmodules.vtkRenderingOpenGL2
from PySide6 import QtCore
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkCollection
from vtkmodules.vtkRenderingCore import vtkRenderer
from vtkmodules.vtkRenderingUI import vtkGenericRenderWindowInteractor

from PartVesselGen.Logic.scene.builders import nodes_of_class
from PartVesselGen.Logic.scene.world import matrix_to_array

PANEL_WIDTH_PX = 500
VIEWS_SIZE_PX = 900, 860
SLICES = "Red", "Green", "Yellow"


@dataclass(frozen=True)
class Cell:
    """A view node and its rectangle in the window, in pixels from the top left corner of the views."""

    node: object
    left: int
    top: int
    width: int
    height: int


def window_without_context():
    """Return a render window that leaves its OpenGL context to the caller, and draws nothing until it has one."""
    window = vtkmodules.vtkRenderingOpenGL2.vtkGenericOpenGLRenderWindow()
    window.SetReadyForRendering(False)
    return window


class View:
    """A renderer that the displayable managers of one view node fill."""

    MANAGERS = ()

    def __init__(self, node, application, window):
        self.node = node
        self.scene = node.GetScene()
        self.window = window
        self.renderer = vtkRenderer()
        window.AddRenderer(self.renderer)
        self._interactor = vtkGenericRenderWindowInteractor()
        self._interactor.EnableRenderOff()
        self._interactor.SetRenderWindow(window)
        self._group = slicer.vtkMRMLDisplayableManagerGroup()
        self._group.SetRenderer(self.renderer)
        self.managers = {name: getattr(slicer, f"vtkMRML{name}")() for name in self.MANAGERS}
        for manager in self.managers.values():
            manager.SetMRMLApplicationLogic(application)
            self._group.AddDisplayableManager(manager)
        self._group.SetMRMLDisplayableNode(node)

    def close(self):
        self._group.SetMRMLDisplayableNode(None)

    def resize(self, width, height):
        self.window.SetSize(width, height)

    def legends(self):
        """Return the actors of the colour legends that the view draws."""
        manager = self.managers["ColorLegendDisplayableManager"]
        actors = map(manager.GetColorLegendActor, nodes_of_class(self.scene, "vtkMRMLColorLegendDisplayNode"))
        return [actor for actor in actors if actor and actor.GetVisibility()]


class ThreeDView(View):
    MANAGERS = (
        "CameraDisplayableManager",
        "ViewDisplayableManager",
        "OrientationMarkerDisplayableManager",
        "ModelDisplayableManager",
        "SegmentationsDisplayableManager3D",
        "MarkupsDisplayableManager",
        "ColorLegendDisplayableManager",
    )

    def models(self):
        """Return the model nodes that have a visible actor."""
        manager = self.managers["ModelDisplayableManager"]
        shown = []
        for node in nodes_of_class(self.scene, "vtkMRMLModelNode"):
            actor = manager.GetActorByID(node.GetDisplayNodeID()) if node.GetDisplayNodeID() else None
            if actor and actor.GetVisibility():
                shown.append(node)
        return shown

    def share_filled_by(self, model):
        """Return how far a model reaches from the middle of the view, where 1 is the view's edge."""
        width, height = self.window.GetSize()
        matrix = self.renderer.GetActiveCamera().GetCompositeProjectionTransformMatrix(width / height, -1, 1)
        points = vtk_to_numpy(model.GetPolyData().GetPoints().GetData())
        projected = np.column_stack([points, np.ones(len(points))]) @ matrix_to_array(matrix).T
        return np.abs(projected[:, :2] / projected[:, 3:]).max()


class SliceView(View):
    MANAGERS = (
        "ModelSliceDisplayableManager",
        "SegmentationsDisplayableManager2D",
        "MarkupsDisplayableManager",
        "ColorLegendDisplayableManager",
    )

    def __init__(self, node, application, window):
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application)
        self.logic.SetMRMLScene(node.GetScene())
        self.logic.SetSliceNode(node)
        application.GetSliceLogics().AddItem(self.logic)
        super().__init__(node, application, window)

    def close(self):
        super().close()
        self.logic.SetMRMLScene(None)

    def resize(self, width, height):
        super().resize(width, height)
        self.logic.ResizeSliceNode(width, height)

    @property
    def volume(self):
        return self.logic.GetBackgroundLayer().GetVolumeNode()

    @property
    def label_map(self):
        return self.logic.GetLabelLayer().GetVolumeNode()

    @property
    def to_ras(self):
        """The matrix whose columns are the view's right, up and normal directions, and its centre."""
        return matrix_to_array(self.node.GetSliceToRAS())

    def value_at_centre(self, layer="Background"):
        """Return the value that the slice logic has resliced for the middle of the view, in one of its layers."""
        reslice = getattr(self.logic, f"Get{layer}Layer")().GetReslice()
        reslice.Update()
        width, height, _ = reslice.GetOutput().GetDimensions()
        return reslice.GetOutput().GetScalarComponentAsDouble(width // 2, height // 2, 0, 0)

    def overlays(self):
        """Return the models and segmentations that are drawn on the slice wherever it cuts them."""
        nodes = nodes_of_class(self.scene, "vtkMRMLModelNode") + nodes_of_class(self.scene, "vtkMRMLSegmentationNode")
        displays = [node.GetDisplayNode() for node in nodes if node.GetDisplayNode()]
        return [
            display.GetDisplayableNode()
            for display in displays
            if display.GetVisibility(self.node.GetID()) and display.GetVisibility2D()
        ]


class Window:
    """All views of a standalone scene. It starts in the Four-Up layout."""

    def __init__(self, standalone, new_render_window=window_without_context):
        self.scene = standalone.scene
        self._application = standalone.logics["Markups"].GetMRMLApplicationLogic()
        self._application.SetSliceLogics(vtkCollection())
        self._new_render_window = new_render_window
        self._cameras = slicer.vtkSlicerCamerasModuleLogic()
        self._cameras.SetMRMLScene(self.scene)
        self._application.SetModuleLogic("Cameras", self._cameras)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene)
        self._layouts = slicer.vtkMRMLLayoutLogic()
        self._layouts.SetMRMLScene(self.scene)
        self.layout = self._layouts.GetLayoutNode()
        self.views = {}
        """The slice and 3D views by their layout names. That of the first 3D view is "1"."""
        self.drawn = []
        """The models that the 3D view showed when it was last drawn."""
        self._is_hidden = False
        self._unhide_timer = QtCore.QTimer(singleShot=True)
        self._unhide_timer.timeout.connect(lambda: setattr(self, "_is_hidden", False))
        self.layout.SetViewArrangement(self.layout.SlicerLayoutFourUpView)
        self._arrange()
        self._observers = [
            (self.layout, self.layout.AddObserver("ModifiedEvent", self._arrange, -1.0)),
            (self.scene, self.scene.AddObserver(self.scene.EndBatchProcessEvent, self._hide_briefly, 1.0)),
        ]

    def close(self):
        for subject, tag in self._observers:
            subject.RemoveObserver(tag)
        for view in self.views.values():
            view.close()
        self._layouts.SetMRMLScene(None)

    @property
    def three_d(self):
        return self.views["1"]

    @property
    def slices(self):
        return [self.views[name] for name in SLICES]

    def cells(self):
        """Return the views of the present layout with their rectangles. Each row or column is divided evenly."""
        description = self.layout.GetLayoutDescription(self.layout.GetViewArrangement())
        return list(self._cells(ElementTree.fromstring(description), 0, 0, *VIEWS_SIZE_PX)) if description else []

    def view_node(self, kind):
        """Return the layout's first view node of an MRML class, or None if the layout has no such view."""
        return next((cell.node for cell in self.cells() if cell.node.IsA(kind)), None)

    def render(self):
        """Note what the 3D view would now draw. As in Slicer, nothing is drawn just after a batch of changes."""
        if not self._is_hidden and not self.scene.IsBatchProcessing():
            self.drawn = self.three_d.models()

    def _hide_briefly(self, *_):
        self._is_hidden = True
        self._unhide_timer.start(0)

    def _cells(self, element, left, top, width, height):
        if element.tag == "view":
            node = self.scene.GetSingletonNode(element.get("singletontag"), element.get("class"))
            if node:
                yield Cell(node, left, top, width, height)
            return
        for index, child in enumerate(element):
            if element.get("type") == "horizontal":
                share = width // len(element)
                yield from self._cells(child, left + index * share, top, share, height)
            else:
                share = height // len(element)
                yield from self._cells(child, left, top + index * share, width, share)

    def _arrange(self, *_):
        for cell in self.cells():
            view_class = {"vtkMRMLSliceNode": SliceView, "vtkMRMLViewNode": ThreeDView}.get(cell.node.GetClassName())
            if view_class:
                name = cell.node.GetLayoutName()
                if name not in self.views:
                    self.views[name] = view_class(cell.node, self._application, self._new_render_window())
                self.views[name].resize(cell.width, cell.height)
