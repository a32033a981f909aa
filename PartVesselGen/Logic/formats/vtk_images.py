"""Reads VTK's image formats, `.vti` and legacy `.vtk`. Like VTK surfaces, they are taken as LPS."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import get_numpy_array_type, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline
from vtkmodules.vtkIOLegacy import vtkStructuredPointsReader
from vtkmodules.vtkIOXML import vtkXMLImageDataReader

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.polydata import has_last_line, raising_vtk_errors
from PartVesselGen.Logic.formats.volume_file import DAMAGED, MAX_ARRAY_BYTES, VolumeFile, array_slabs, grid_of
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats


def is_vtk_image(path: Path) -> bool:
    """Return whether a legacy `.vtk` file holds an image, and not lines or a surface."""
    return bool(vtkStructuredPointsReader(file_name=str(path)).IsFileStructuredPoints())


def open_vtk_image(path: Path) -> VolumeFile:
    """Load a VTK image whole. Its voxels are its point data or, if it has none, its cell data."""
    image = _read_image(path)
    first_index = np.array(image.GetExtent()[::2], float)
    shape = image.GetDimensions()[::-1]
    if image.GetPointData().GetNumberOfArrays():
        values = _voxel_array(image.GetPointData())
    else:
        # Cells lie between points, so there is one fewer along each axis, and their centres are half a step on.
        values = _voxel_array(image.GetCellData())
        shape = [size - 1 for size in shape]
        first_index += 0.5
    shape = tuple(max(size, 1) for size in shape) + values.shape[1:]
    if values.size != math.prod(shape):
        raise InputError(DAMAGED)
    affine = np.reshape(image.GetIndexToPhysicalMatrix().GetData(), (4, 4))[:3] * LPS_RAS[:, None]
    affine[:, 3] += affine[:, :3] @ first_index
    return VolumeFile(shape, values.dtype, grid_of(affine), partial(array_slabs, values.reshape(shape)))


def _read_image(path: Path) -> vtkImageData:
    """Read the image, after checking in its header that it is not too large."""
    is_xml = path.suffix.lower() == ".vti"
    if is_xml and not has_last_line(path):
        raise InputError(DAMAGED)
    reader_class = vtkXMLImageDataReader if is_xml else vtkStructuredPointsReader
    reader = reader_class(file_name=str(path))
    with raising_vtk_errors(DAMAGED):
        reader.UpdateInformation()
    information = reader.GetOutputInformation(0)
    extent = information.Get(vtkStreamingDemandDrivenPipeline.WHOLE_EXTENT()) or ()
    voxels = math.prod(high - low + 1 for low, high in zip(extent[::2], extent[1::2], strict=True))
    dtype = np.dtype(get_numpy_array_type(vtkImageData.GetScalarType(information)))
    if voxels * dtype.itemsize > MAX_ARRAY_BYTES:
        raise InputError(f"it has {voxels:,} voxels, past the limit for this format. Save it as NIfTI or NRRD.")
    with raising_vtk_errors(DAMAGED):
        reader.Update()
    return reader.GetOutput()


def _voxel_array(attributes: Any) -> Floats:
    """Return the active scalars of the point or cell data, or else its only array."""
    array = attributes.GetScalars()
    if array is None and attributes.GetNumberOfArrays() == 1:
        array = attributes.GetArray(0)
    if array is None:
        raise InputError("it has no array of voxels, or several and none is active. Save it with one.")
    return vtk_to_numpy(array)
