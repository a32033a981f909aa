"""Provides an MRML scene outside the Slicer application, and saves and loads `.mrb` scene files."""

import re
import tempfile
import zipfile
from pathlib import Path

import slicer

from PartVesselGen.Logic.formats.polydata import raising_vtk_errors
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.case_nodes import add_case
from PartVesselGen.Logic.vessels import Case

_LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Models": "vtkSlicerModelsLogic",
    "Plots": "vtkSlicerPlotsLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "Volumes": "vtkSlicerVolumesLogic",
}
_COLOUR_FILES = ".txt", ".ctbl"
_FOLDER_IN_HEADING = re.compile(rb"\A(# Color \w+ file )[^\n]*[/\\]")
"""MRML starts a colour file with a comment that holds its full path, in a temporary folder that may name the user."""


def has_logics() -> bool:
    """Return whether `slicer` has the module logic classes that a scene needs. Slicer's PythonSlicer lacks them."""
    return all(hasattr(slicer, kind) for kind in _LOGICS.values())


class StandaloneScene:
    """An MRML scene with its module logics. Keep this object alive for as long as its `scene` is in use."""

    def __init__(self) -> None:
        self.scene = slicer.vtkMRMLScene()
        self._cache = tempfile.TemporaryDirectory()
        self._files = slicer.vtkMRMLRemoteIOLogic()
        self._files.GetCacheManager().SetRemoteCacheDirectory(self._cache.name)
        self._files.SetMRMLScene(self.scene)
        self._files.AddDataIOToScene()
        self._application = slicer.vtkSlicerApplicationLogic()
        # The colour logic looks here for optional colour tables, and logs an error if there is no such folder.
        Path(self._cache.name, "share", "ColorFiles").mkdir(parents=True)
        self._application.SetHomeDirectory(self._cache.name)
        self._application.SetShareDirectory("share")
        self._application.SetMRMLScene(self.scene)
        self.logics = {name: getattr(slicer, kind)() for name, kind in _LOGICS.items()}
        for name, logic in self.logics.items():
            logic.SetMRMLApplicationLogic(self._application)
            self._application.SetModuleLogic(name, logic)
            logic.SetMRMLScene(self.scene)

    def save(self, path: str | Path) -> None:
        """Save the scene as an `.mrb` file that holds no path of this computer."""
        cause = "the scene could not be saved. Check the free space."
        with tempfile.TemporaryDirectory() as folder:
            bundle = Path(folder, Path(path).name)
            with raising_vtk_errors(cause):
                if not self.scene.WriteToMRB(str(bundle)):
                    raise InputError(cause)
            try:
                _copy_without_paths(bundle, Path(path))
            except zipfile.BadZipFile:
                raise InputError(cause) from None

    def load(self, path: str | Path) -> None:
        if not self.scene.ReadFromMRB(str(Path(path).resolve()), True):
            raise InputError(f"{path}: it is not a Slicer scene, or is cut off. Copy it again.")


def _copy_without_paths(bundle: Path, path: Path) -> None:
    with zipfile.ZipFile(bundle) as original, zipfile.ZipFile(path, "w") as copy:
        for entry in original.infolist():
            content = original.read(entry)
            if entry.filename.endswith(_COLOUR_FILES):
                content = _FOLDER_IN_HEADING.sub(rb"\1", content)
            copy.writestr(entry, content)


def write_scene(case: Case, path: Path) -> None:
    """Save a case as an `.mrb` scene that Slicer can open."""
    standalone = StandaloneScene()
    add_case(standalone.scene, case)
    standalone.save(path)
