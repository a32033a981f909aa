"""A real MRML scene without the Slicer program, and scene files."""

import tempfile
from pathlib import Path

import slicer

from PartVesselGen.Logic.formats.polydata import refusing
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.scene.nodes import add_case
from PartVesselGen.Logic.vessels.case import Case


class StandaloneScene:
    """Keep this object for as long as its `scene` is used: it owns the logics that serve it."""

    def __init__(self) -> None:
        self.scene = slicer.vtkMRMLScene()
        self._cache = tempfile.TemporaryDirectory()
        self._files = slicer.vtkMRMLRemoteIOLogic()
        self._files.GetCacheManager().SetRemoteCacheDirectory(self._cache.name)
        self._files.SetMRMLScene(self.scene)
        self._files.AddDataIOToScene()
        self._application = slicer.vtkSlicerApplicationLogic()
        # The colour logic looks for optional files in these, and logs an error if they are not set.
        self._application.SetHomeDirectory(self._cache.name)
        self._application.SetShareDirectory("share")
        self._application.SetMRMLScene(self.scene)
        self.logics = {
            "Colors": slicer.vtkSlicerColorLogic(),
            "Markups": slicer.vtkSlicerMarkupsLogic(),
            "Models": slicer.vtkSlicerModelsLogic(),
            "Plots": slicer.vtkSlicerPlotsLogic(),
            "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
            "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic(),
            "Tables": slicer.vtkSlicerTablesLogic(),
            "Transforms": slicer.vtkSlicerTransformLogic(),
            "Volumes": slicer.vtkSlicerVolumesLogic(),
        }
        for name, logic in self.logics.items():
            logic.SetMRMLApplicationLogic(self._application)
            self._application.SetModuleLogic(name, logic)
            logic.SetMRMLScene(self.scene)

    def save(self, path: Path) -> None:
        cause = "the scene could not be saved. Check the free space."
        with refusing(cause):
            if not self.scene.WriteToMRB(str(path.resolve())):
                raise InputError(cause)

    def load(self, path: Path) -> None:
        if not self.scene.ReadFromMRB(str(path.resolve()), True):
            raise InputError(f"{path}: it is not a Slicer scene, or is cut off. Copy it again.")


def write_scene(case: Case, path: Path) -> None:
    standalone = StandaloneScene()
    add_case(standalone.scene, case)
    standalone.save(path)
