"""Volume nodes as scans, in world coordinates, and a segmenter's results as nodes."""

import colorsys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.images import SIGNATURE, is_simulated, to_image
from PartVesselGen.Logic.formats.scans import checked_scan
from PartVesselGen.Logic.formats.segmentations import named_simulated
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.quiet import native_errors_hidden
from PartVesselGen.Logic.scene.builders import new_node
from PartVesselGen.Logic.scene.inputs import files_of
from PartVesselGen.Logic.scene.segments import LABEL_MAP
from PartVesselGen.Logic.scene.volumes import placed, voxels_of
from PartVesselGen.Logic.scene.world import volume_in_world
from PartVesselGen.Logic.vessels.volume import LabelVolume

_GEOMETRY = "Reference image geometry"


def scan_in(node: Any) -> sitk.Image:
    """A copy of a scalar volume."""
    with about(node.GetName()):
        if not node.IsA("vtkMRMLScalarVolumeNode") or node.IsA("vtkMRMLLabelMapVolumeNode"):
            raise InputError("it is not a scan. Give a scalar volume of grey values.")
        image = checked_scan(_image(volume_in_world(_voxels(node), node)))
    if _is_simulated(node):
        image.SetMetaData("descrip", f"{SIGNATURE}, simulated")
    return image


def add_result(
    scene: Any, name: str, image: sitk.Image, simulated: bool, labels: Mapping[str, int], model_simulated: bool
) -> Any:
    """A segmentation node with a segment for each label that was found, and the scan's grid as its geometry."""
    note = " (model trained on simulated scans)" * model_simulated
    node = new_node(scene, "vtkMRMLSegmentationNode", f"{name} vessels{note}")
    segmentation, voxels = node.GetSegmentation(), _oriented(image)
    segmentation.SetConversionParameter(_GEOMETRY, slicer.vtkSegmentationConverter.SerializeImageGeometry(voxels))
    values = sitk.GetArrayViewFromImage(image)
    found = set(np.unique(values[values > 0]).tolist())
    for label, value in labels.items():
        if value in found:
            segment = slicer.vtkSegment()
            segment.SetName(label + " (simulated)" * simulated)
            segment.SetColor(*colorsys.hsv_to_rgb((value - 1) * 0.382 % 1, 0.7, 0.9))  # The golden angle, from red.
            segment.SetLabelValue(value)
            segment.AddRepresentation(LABEL_MAP, voxels)
            segmentation.AddSegment(segment)
    return node


def _voxels(node: Any) -> LabelVolume:
    """They are the node's own, not a copy."""
    image, matrix = node.GetImageData(), vtkMatrix4x4()
    if image is None or not image.GetNumberOfPoints() or image.GetPointData().GetScalars() is None:
        raise InputError("it has no voxels. Load it again.")
    node.GetIJKToRASMatrix(matrix)
    return placed(voxels_of(image), image, matrix)


def _image(volume: LabelVolume) -> sitk.Image:
    if not np.isfinite(volume.axes_mm).all() or np.linalg.matrix_rank(volume.axes_mm) < 3:
        raise InputError("its voxels have no size. Correct its spacing in the Volumes module.")
    return to_image(volume)


@native_errors_hidden()
def _is_simulated(node: Any) -> bool:
    """Slicer drops the note in a file's header, so that is read again."""
    for path in files_of(node):
        with suppress(RuntimeError, TypeError):
            reader: Any = sitk.ImageFileReader()
            reader.SetFileName(str(path))
            reader.ReadImageInformation()
            if is_simulated(reader):
                return True
    return named_simulated([node.GetName() or ""])


def _oriented(image: sitk.Image) -> Any:
    voxels, matrix, to_ras = slicer.vtkOrientedImageData(), np.eye(4), vtkMatrix4x4()
    axes = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3] = np.column_stack([axes, image.GetOrigin()]) * np.reshape(LPS_RAS, (3, 1))
    to_ras.DeepCopy(matrix.ravel().tolist())
    voxels.SetDimensions(image.GetSize())
    voxels.GetPointData().SetScalars(numpy_to_vtk(sitk.GetArrayViewFromImage(image).ravel(), deep=True))
    voxels.SetImageToWorldMatrix(to_ras)
    return voxels
