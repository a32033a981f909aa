"""Reads volume nodes as scans to segment, and adds the predicted labels as segmentation nodes."""

import colorsys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.images import SIGNATURE, is_simulated, to_image, volume_on_grid
from PartVesselGen.Logic.formats.scans import checked_scan
from PartVesselGen.Logic.formats.segmentations import named_simulated
from PartVesselGen.Logic.runtime import InputError, about, native_errors_hidden
from PartVesselGen.Logic.scene.builders import new_node
from PartVesselGen.Logic.scene.inputs import files_of
from PartVesselGen.Logic.scene.segmentation import add_label_segments
from PartVesselGen.Logic.scene.volumes import volume_of_node
from PartVesselGen.Logic.scene.world import volume_in_world


def scan_in(node: Any) -> sitk.Image:
    """Return a copy of a scalar volume node as a SimpleITK image, in world coordinates."""
    with about(node.GetName()):
        if not node.IsA("vtkMRMLScalarVolumeNode") or node.IsA("vtkMRMLLabelMapVolumeNode"):
            raise InputError("it is not a scan. Give a scalar volume of grey values.")
        if (volume := volume_of_node(node)) is None:
            raise InputError("it has no voxels. Load it again.")
        volume = volume_in_world(volume, node)
        if not np.isfinite(volume.axes_mm).all() or np.linalg.matrix_rank(volume.axes_mm) < 3:
            raise InputError("its voxels have no size. Correct its spacing in the Volumes module.")
        image = checked_scan(to_image(volume))
    if _is_simulated(node):
        image.SetMetaData("descrip", f"{SIGNATURE}, simulated")
    return image


def add_result(
    scene: Any, name: str, image: sitk.Image, simulated: bool, labels: Mapping[str, int], model_simulated: bool
) -> Any:
    """Add a predicted label image as a segmentation node, with a named segment for each label that occurs in it."""
    note = " (model trained on simulated scans)" * model_simulated
    node = new_node(scene, "vtkMRMLSegmentationNode", f"{name} vessels{note}")
    values = sitk.GetArrayViewFromImage(image)
    found = set(np.unique(values[values > 0]).tolist())
    styles = [  # Hues start at red and step by the golden angle.
        (value, label + " (simulated)" * simulated, colorsys.hsv_to_rgb((value - 1) * 0.382 % 1, 0.7, 0.9))
        for label, value in labels.items()
        if value in found
    ]
    add_label_segments(node.GetSegmentation(), volume_on_grid(image, values), styles, names_as_ids=False)
    return node


@native_errors_hidden()
def _is_simulated(node: Any) -> bool:
    """Return whether the node's name or file header marks it as simulated. Slicer drops the header's note on load."""
    for path in files_of(node):
        with suppress(RuntimeError, TypeError):
            reader: Any = sitk.ImageFileReader()
            reader.SetFileName(str(path))
            reader.ReadImageInformation()
            if is_simulated(reader):
                return True
    return named_simulated([node.GetName() or ""])
