"""Masks and surfaces of solids that are given by a signed distance, on grids of any pose."""

import numpy as np
from scipy.spatial.transform import Rotation
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from PartVesselGen.Logic.formats.polydata import to_mesh
from PartVesselGen.Logic.vessels import LabelVolume, Mesh, curves


def tubes(*parts):
    """The union of round-ended tubes, each (start, stop, radius). One of no length is a ball."""

    def distance(points, start, stop, radius):
        span, offsets = np.subtract(stop, start, dtype=np.float32), (points - start).astype(np.float32)
        along = np.clip(offsets @ span / max(span @ span, 1e-12), 0, 1)
        return curves.norm(offsets - along[..., None] * span) - radius

    return lambda points: np.minimum.reduce([distance(points, *part) for part in parts])


def prism(section, length):
    """A solid along S, from 0 to `length`, whose section is where `section(r, a)` is negative."""
    return lambda p: np.maximum(section(p[..., 0], p[..., 1]), np.abs(p[..., 2] - length / 2) - length / 2)


def sampled(solid, low, high, voxel=0.4, seed=None):
    """The solid's field on a grid that fills the box or, with a seed, on a turned grid around the box."""
    low, high, spacing = np.array(low, float), np.array(high, float), np.broadcast_to(voxel, 3)
    turn = np.eye(3) if seed is None else Rotation.random(rng=seed).as_matrix()
    shape = np.rint(np.abs(turn) @ (high - low) / spacing).astype(int) + 1
    axes = turn * spacing[:, None]
    grid = LabelVolume(np.zeros(0), axes, (low + high) / 2 - (shape - 1.13) / 2 @ axes)
    return LabelVolume(solid(grid.to_mm(np.moveaxis(np.indices(shape), 0, -1))), axes, grid.origin_mm)


def mask(solid, *box, **options):
    """A solid that leaves the box leaves the image."""
    field = sampled(solid, *box, **options)
    return LabelVolume((field.labels < 0).astype(np.uint8), field.axes_mm, field.origin_mm).cropped_and_reoriented()


def surface(solid, *box, **options):
    """It is open wherever the solid leaves the box."""
    field = sampled(solid, *box, **options)
    image = vtkImageData(dimensions=field.labels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(field.labels.ravel()))
    contour = vtkFlyingEdges3D()
    contour.SetValue(0, 0.0)
    mesh = to_mesh(contour(image))
    return Mesh(field.to_mm(mesh.points_mm[:, ::-1]), mesh.triangles)
