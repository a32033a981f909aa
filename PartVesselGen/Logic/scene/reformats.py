"""Adds a scan's reformats to a scene, and aligns the slice views with a vessel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from PartVesselGen.Logic.comparison.records import ScanSummary
from PartVesselGen.Logic.comparison.reformats import IN_LUMEN, Reformat
from PartVesselGen.Logic.scene.volumes import volume_node
from PartVesselGen.Logic.vessels import Floats

LUMEN = "PartVesselGen.Lumen"
"""The role by which a reformat's volume refers to the label map of its lumen."""
FIELD_OF_VIEW_DIAMETERS = 10
"""The shorter side of a slice view, in vessel diameters."""
# The rows of a vessel's local frame: its tangent, and two unit vectors in its cross-section.
_ALONG = 0
_FIRST_ACROSS = 1
_SECOND_ACROSS = 2


def add_reformat(scene: Any, patient: str, reformat: Reformat, scan: ScanSummary) -> Any:
    """Add a reformat as a volume that refers to a label map of its lumen."""
    name = f"{patient} {reformat.title} {'section' if reformat.is_section else 'straightened'}"
    scan_name = f"{name} (simulated)" if scan.simulated else name
    node = volume_node(scene, scan_name, reformat.scan, "vtkMRMLScalarVolumeNode")
    node.GetDisplayNode().SetAutoWindowLevel(False)
    node.GetDisplayNode().SetWindowLevelMinMax(*scan.window)
    lumen = replace(reformat.lumen, labels=(reformat.lumen.labels > IN_LUMEN / 2).view(np.uint8))
    node.SetNodeReferenceID(LUMEN, volume_node(scene, f"{name} lumen", lumen).GetID())
    return node


def show_in_slices(scene: Any, volume: Any) -> None:
    """Show a volume in all slice views. A reformat is shown with the outline of its lumen."""
    lumen_id = volume.GetNodeReferenceID(LUMEN)
    for composite in scene.GetNodesByClass("vtkMRMLSliceCompositeNode"):
        composite.SetBackgroundVolumeID(volume.GetID())
        composite.SetLabelVolumeID(lumen_id)
    if lumen_id:
        for view in scene.GetNodesByClass("vtkMRMLSliceNode"):
            view.SetUseLabelOutline(True)


def look_along(scene: Any, point_mm: Sequence[float] | Floats, frame: Floats, diameter_mm: float) -> None:
    """Centre the slice views on a point of a vessel: Red as a cross-section, Green and Yellow as long-axis cuts."""
    right_and_up = {
        "Red": (frame[_SECOND_ACROSS], frame[_FIRST_ACROSS]),
        "Green": (frame[_SECOND_ACROSS], -frame[_ALONG]),
        "Yellow": (frame[_FIRST_ACROSS], -frame[_ALONG]),
    }
    for view in scene.GetNodesByClass("vtkMRMLSliceNode"):
        if view.GetLayoutName() not in right_and_up:
            continue
        right, up = right_and_up[view.GetLayoutName()]
        matrix = np.vstack([np.column_stack([right, up, np.cross(right, up), point_mm]), [0, 0, 0, 1]])
        view.GetSliceToRAS().DeepCopy(matrix.ravel().tolist())
        width, height, depth = view.GetFieldOfView()
        scale = FIELD_OF_VIEW_DIAMETERS * diameter_mm / min(width, height)
        view.SetXYZOrigin(0, 0, 0)
        view.SetFieldOfView(width * scale, height * scale, depth)
        view.UpdateMatrices()
