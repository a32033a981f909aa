"""The zero level of a field that comes in blocks."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array, csgraph
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from PartVesselGen.Logic.formats.polydata import to_mesh
from PartVesselGen.Logic.surfaces.distance_field import BLOCK
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.mesh import Mesh, merged


def contour(blocks: Iterable[tuple[Ints, Floats]], cell_mm: float, origin_mm: Floats, clear: float = 0.01) -> Mesh:
    """Vertices stay about `clear` cells from the grid's points, where several of them would coincide."""
    image = vtkImageData()
    image.SetDimensions((BLOCK + 1,) * 3)
    edges = vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    edges.SetInputData(image)
    edges.SetValue(0, 0.0)
    parts = []
    for first, field in blocks:
        field[np.abs(field) < clear * cell_mm] = -clear * cell_mm
        if field.min() < 0 < field.max():
            image.GetPointData().SetScalars(numpy_to_vtk(field.ravel()))
            edges.Update()
            part = to_mesh(edges.GetOutput())
            parts.append(Mesh(part.points_mm[:, ::-1] + first, part.triangles))
    mesh = _stitched(merged(parts))
    return Mesh(mesh.points_mm * cell_mm + origin_mm, mesh.triangles)


def _stitched(mesh: Mesh) -> Mesh:
    """Blocks make the very same vertices on the faces that they share."""
    seam = np.flatnonzero((mesh.points_mm % BLOCK == 0).any(axis=1))
    seam = seam[np.lexsort(mesh.points_mm[seam].T)]
    new = np.append(True, curves.norm(np.diff(mesh.points_mm[seam], axis=0)) > 0)[: len(seam)]
    same = np.arange(len(mesh.points_mm))
    same[seam] = seam[new][np.cumsum(new) - 1]
    return Mesh(mesh.points_mm, same[mesh.triangles])


def bodies_of(mesh: Mesh) -> Ints:
    """For each point."""
    sides = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    links = coo_array((np.ones(len(sides[0]), bool), sides), shape=(len(mesh.points_mm),) * 2)
    return csgraph.connected_components(links, directed=False)[1]


def largest_body(mesh: Mesh) -> Mesh:
    """Drops the tiny voids that are left where branches meet at a narrow angle."""
    bodies = bodies_of(mesh)
    return mesh.part(bodies == np.bincount(bodies).argmax())
