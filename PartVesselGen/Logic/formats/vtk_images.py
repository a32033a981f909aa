"""Reads VTK's image formats, `.vti` and legacy `.vtk`. Like VTK surfaces, they are taken as LPS."""

import math
from functools import partial
from pathlib import Path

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


def is_vtk_image(path: Path) -> bool:
    """Whether a legacy `.vtk` file holds an image, and not lines or a surface."""
    return bool(vtkStructuredPointsReader(file_name=str(path)).IsFileStructuredPoints())


def open_vtk_image(path: Path) -> VolumeFile:
    if path.suffix.lower() == ".vti" and not has_last_line(path):
        raise InputError(DAMAGED)
    reader = (vtkXMLImageDataReader if path.suffix.lower() == ".vti" else vtkStructuredPointsReader)(
        file_name=str(path)
    )
    with raising_vtk_errors(DAMAGED):
        reader.UpdateInformation()
    information = reader.GetOutputInformation(0)
    extent = information.Get(vtkStreamingDemandDrivenPipeline.WHOLE_EXTENT()) or ()
    voxels = math.prod(high - low + 1 for low, high in zip(extent[::2], extent[1::2], strict=True))
    if voxels * np.dtype(get_numpy_array_type(vtkImageData.GetScalarType(information))).itemsize > MAX_ARRAY_BYTES:
        raise InputError(f"it has {voxels:,} voxels, past the limit for this format. Save it as NIfTI or NRRD.")
    with raising_vtk_errors(DAMAGED):
        reader.Update()
    image = reader.GetOutput()
    in_cells = not image.GetPointData().GetNumberOfArrays()
    arrays = image.GetCellData() if in_cells else image.GetPointData()
    if arrays.GetScalars() is None and (arrays.GetNumberOfArrays() != 1 or arrays.GetArray(0) is None):
        raise InputError("it has no array of voxels, or several and none is active. Save it with one.")
    values = vtk_to_numpy(arrays.GetArray(0) if arrays.GetScalars() is None else arrays.GetScalars())
    shape = tuple(max(size - in_cells, 1) for size in image.GetDimensions()[::-1]) + values.shape[1:]
    if values.size != math.prod(shape):
        raise InputError(DAMAGED)
    affine = np.reshape(image.GetIndexToPhysicalMatrix().GetData(), (4, 4))[:3] * LPS_RAS[:, None]
    affine[:, 3] += affine[:, :3] @ np.add(image.GetExtent()[::2], in_cells / 2)
    return VolumeFile(shape, values.dtype, grid_of(affine), partial(array_slabs, values.reshape(shape)))
