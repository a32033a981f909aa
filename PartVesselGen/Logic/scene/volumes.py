"""Label volumes from and to VTK's images."""

from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from PartVesselGen.Logic.formats.images import as_labels
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.scene.builders import all_or_nothing, new_node
from PartVesselGen.Logic.scene.world import array_of
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.volume import MAX_VOXELS, LabelVolume


def volume_in(image: vtkImageData | None, to_ras: vtkMatrix4x4) -> LabelVolume:
    """May share its voxels with the image."""
    if image is None or not image.GetNumberOfPoints() or image.GetPointData().GetScalars() is None:
        raise InputError("the mask is empty: it has no voxels. Check the segmentation.")
    return placed(as_labels(voxels_of(image)), image, to_ras)


def voxels_of(image: vtkImageData) -> Floats:
    if image.GetNumberOfPoints() > MAX_VOXELS:
        raise InputError(f"it has {image.GetNumberOfPoints():,} voxels, and the limit is {MAX_VOXELS:,}. Crop it.")
    values = vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:])


def placed(labels: Ints, image: vtkImageData, to_ras: vtkMatrix4x4) -> LabelVolume:
    """On the image's grid, whose indices need not start at 0."""
    matrix = array_of(to_ras)
    return LabelVolume(labels, matrix[:3, :3].T[::-1], matrix[:3] @ [*image.GetExtent()[::2], 1])


def label_map_node(scene: Any, name: str, volume: LabelVolume) -> Any:
    image, matrix, to_ras = vtkImageData(), np.eye(4), vtkMatrix4x4()
    image.SetDimensions(volume.labels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(volume.labels.ravel(), deep=True))
    matrix[:3] = np.column_stack([*volume.axes_mm[::-1], volume.origin_mm])
    to_ras.DeepCopy(matrix.ravel().tolist())
    with all_or_nothing(scene):
        node = new_node(scene, "vtkMRMLLabelMapVolumeNode", name)
        node.SetIJKToRASMatrix(to_ras)
        node.SetAndObserveImageData(image)
    return node
