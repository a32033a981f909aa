"""Converts a surface mesh to a binary mask, so that meshes can use the same centerline extraction as masks."""

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkImagingStencil import vtkImageStencilToImage, vtkPolyDataToImageStencil

from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import MAX_VOXELS, LabelVolume, Mesh, curves
from PartVesselGen.Logic.vessels.graph import component_labels
from PartVesselGen.Logic.vessels.mesh import boundary_edges, sum_by_label

VOXELS_PER_RADIUS = 8, 3
"""The finest and the coarsest resolution, in voxels per mean radius. Between them, the mask gets `TARGET_VOXELS`."""
TARGET_VOXELS = 400_000
_NO_VOLUME = "the surface encloses no volume. Give the lumen's wall."


def voxelize(surface: Mesh) -> LabelVolume:
    """Cap a surface's open ends and rasterise its interior, at a voxel size chosen from its mean radius."""
    mesh = _close_openings(surface)
    volume, area = abs(mesh.volume_mm3), curves.norm(mesh.area_vectors).sum()
    if volume < 1e-5 * area**1.5:
        raise InputError(_NO_VOLUME)
    fine, coarse = 2 * volume / area / np.array(VOXELS_PER_RADIUS)
    low, size = mesh.points_mm.min(axis=0), np.ptp(mesh.points_mm, axis=0)
    voxel = max(np.clip((volume / TARGET_VOXELS) ** (1 / 3), fine, coarse), (2 * size.prod() / MAX_VOXELS) ** (1 / 3))
    counts = np.ceil(size / voxel).astype(int) + 1
    stencil = vtkPolyDataToImageStencil(tolerance=0.0)
    stencil.SetInputData(to_polydata(Mesh((mesh.points_mm - low) / voxel - 0.37, mesh.triangles)))
    stencil.SetOutputWholeExtent(*(bound for count in counts for bound in (0, count - 1)))
    image = vtkImageStencilToImage(inside_value=1, outside_value=0)
    image.SetInputConnection(stencil.GetOutputPort())
    image.Update()
    labels = vtk_to_numpy(image.GetOutput().GetPointData().GetScalars()).reshape(counts[::-1])
    if not labels.any():
        raise InputError(_NO_VOLUME)
    return LabelVolume(labels, voxel * np.eye(3)[::-1], low + 0.37 * voxel, surface.case_origin).tidied()


def _close_openings(mesh: Mesh) -> Mesh:
    """Close each boundary loop of a mesh with a fan of triangles around the loop's centroid."""
    count, boundary = len(mesh.points_mm), boundary_edges(mesh)
    if not len(boundary):
        return mesh
    loops = component_labels(boundary[:, 0], boundary[:, 1], count)
    _, openings, sizes = np.unique(loops[boundary[:, 0]], return_inverse=True, return_counts=True)
    centroids = sum_by_label(openings, mesh.points_mm[boundary[:, 0]]) / sizes[:, None]
    fans = np.column_stack([boundary[:, ::-1], count + openings])
    return Mesh(np.concatenate([mesh.points_mm, centroids]), np.concatenate([mesh.triangles, fans]))
