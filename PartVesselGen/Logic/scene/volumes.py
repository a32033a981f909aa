"""Converts between LabelVolume and VTK images or volume nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.builders import all_or_nothing, new_node
from PartVesselGen.Logic.scene.world import matrix_to_array
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, Ints, LabelVolume


def volume_of_node(node: Any, convert: Callable[[Floats], Floats] = np.asarray) -> LabelVolume | None:
    """Return a volume node as a LabelVolume, or None if it is empty. `convert` gets a view of its voxel array."""
    image = node.GetImageData()
    if not has_voxels(image):
        return None
    ijk_to_ras = vtkMatrix4x4()
    node.GetIJKToRASMatrix(ijk_to_ras)
    return on_vtk_grid(convert(voxels_of(image)), image, ijk_to_ras)


def has_voxels(image: vtkImageData | None) -> bool:
    return bool(image is not None and image.GetNumberOfPoints() and image.GetPointData().GetScalars() is not None)


def voxels_of(image: vtkImageData) -> Floats:
    """Return a view of a VTK image's scalars as an array indexed by (k, j, i)."""
    if image.GetNumberOfPoints() > MAX_VOXELS:
        raise InputError(f"it has {image.GetNumberOfPoints():,} voxels, and the limit is {MAX_VOXELS:,}. Crop it.")
    values = vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:])


def on_vtk_grid(labels: Ints, image: vtkImageData, ijk_to_ras: vtkMatrix4x4) -> LabelVolume:
    """Return `labels` with the geometry of a VTK image, whose extent need not start at index 0."""
    matrix = matrix_to_array(ijk_to_ras)
    first_index = image.GetExtent()[::2]
    return LabelVolume(labels, axes_mm=matrix[:3, :3].T[::-1], origin_mm=matrix[:3] @ [*first_index, 1])


def fill_vtk_image(image: vtkImageData, volume: LabelVolume) -> vtkMatrix4x4:
    """Copy a volume's voxels into `image`, and return the volume's IJK-to-RAS matrix."""
    image.SetDimensions(volume.labels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(volume.labels.ravel(), deep=True))
    ijk_to_ras = vtkMatrix4x4()
    ijk_to_ras.DeepCopy(volume.affine.ravel().tolist())
    return ijk_to_ras


def volume_node(
    scene: Any, name: str, volume: LabelVolume, kind: str = "vtkMRMLLabelMapVolumeNode", hidden: bool = False
) -> Any:
    """Add a copy of a volume as a node of the MRML class `kind`. If `hidden`, no selector lists it."""
    image = vtkImageData()
    ijk_to_ras = fill_vtk_image(image, volume)
    with all_or_nothing(scene):
        node = new_node(scene, kind, name, hidden)
        node.SetIJKToRASMatrix(ijk_to_ras)
        node.SetAndObserveImageData(image)
    return node
