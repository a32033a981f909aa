"""A surface as a label volume, so that one route serves both. Open ends are capped first."""

import numpy as np
from scipy.sparse import coo_array, csgraph
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkImagingStencil import vtkImageStencilToImage, vtkPolyDataToImageStencil

from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.volume import MAX_VOXELS, LabelVolume

VOXELS_PER_RADIUS = 8, 3
"""Across the mean radius: as many as the first, falling to the second to stay near `VESSEL_VOXELS`."""
VESSEL_VOXELS = 400_000
_FLAT = "the surface encloses no volume. Give the lumen's wall."


def voxelize(surface: Mesh) -> LabelVolume:
    mesh = capped(surface)
    volume, area = abs(mesh.volume_mm3), curves.norm(mesh.area_vectors).sum()
    if volume < 1e-5 * area**1.5:
        raise InputError(_FLAT)
    fine, coarse = 2 * volume / area / np.array(VOXELS_PER_RADIUS)
    low, size = mesh.points_mm.min(axis=0), np.ptp(mesh.points_mm, axis=0)
    voxel = max(np.clip((volume / VESSEL_VOXELS) ** (1 / 3), fine, coarse), (2 * size.prod() / MAX_VOXELS) ** (1 / 3))
    counts = np.ceil(size / voxel).astype(int) + 1
    stencil = vtkPolyDataToImageStencil(tolerance=0.0)
    stencil.SetInputData(to_polydata(Mesh((mesh.points_mm - low) / voxel - 0.37, mesh.triangles)))
    stencil.SetOutputWholeExtent(*(bound for count in counts for bound in (0, count - 1)))
    image = vtkImageStencilToImage(inside_value=1, outside_value=0)
    image.SetInputConnection(stencil.GetOutputPort())
    image.Update()
    labels = vtk_to_numpy(image.GetOutput().GetPointData().GetScalars()).reshape(counts[::-1])
    if not labels.any():
        raise InputError(_FLAT)
    return LabelVolume(labels, voxel * np.eye(3)[::-1], low + 0.37 * voxel).tidied()


def capped(mesh: Mesh) -> Mesh:
    """Each opening is closed by a fan of triangles around its middle."""
    count = len(mesh.points_mm)
    sides = mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    _, first, uses = np.unique(np.sort(sides, axis=1) @ [count, 1], return_index=True, return_counts=True)
    rim = sides[first[uses == 1]]
    if not len(rim):
        return mesh
    groups = csgraph.connected_components(coo_array((np.ones(len(rim)), tuple(rim.T)), (count, count)))[1]
    _, openings, sizes = np.unique(groups[rim[:, 0]], return_inverse=True, return_counts=True)
    middles = np.column_stack([np.bincount(openings, axis) for axis in mesh.points_mm[rim[:, 0]].T]) / sizes[:, None]
    fans = np.column_stack([rim[:, ::-1], count + openings])
    return Mesh(np.concatenate([mesh.points_mm, middles]), np.concatenate([mesh.triangles, fans]))
