"""One closed, outward-facing mesh for a tree."""

import numpy as np
from scipy.sparse import coo_array, csgraph
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from PartVesselGen.Logic.formats.polydata import to_mesh
from PartVesselGen.Logic.surfaces.field import BLOCK, field_blocks
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.case import RADIUS, Tree
from PartVesselGen.Logic.vessels.mesh import Mesh, merged

CELLS_PER_RADIUS = 1.6
"""In the tree's thin vessels; its thick ones get more."""
MOST_WALL_CELLS = 4_000_000
"""Past this the grid is made coarser, so that a hair-thin twig on a large tree cannot fill the memory."""


def tree_surface(tree: Tree) -> Mesh:
    """Vessels thinner than one cell are widened to it, so that the tree stays one body."""
    wall_mm2 = sum(2 * np.pi * b.radii_mm.mean() * (b.length_mm + b.radii_mm.max()) for b in tree.branches)
    thin = np.percentile(tree.rows[:, RADIUS], 5)
    cell = max(float(thin) / CELLS_PER_RADIUS, (wall_mm2 / MOST_WALL_CELLS) ** 0.5)
    image = vtkImageData()
    image.SetDimensions((BLOCK + 1,) * 3)
    contour = vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    contour.SetInputData(image)
    contour.SetValue(0, 0.0)
    parts = []
    for first, field in field_blocks(tree, cell * np.eye(3), tree.root_mm, cell):
        # A value of nearly zero would put several vertices on one grid point.
        field[np.abs(field) < 0.01 * cell] = -0.01 * cell
        if field.min() < 0 < field.max():
            image.GetPointData().SetScalars(numpy_to_vtk(field.ravel()))
            contour.Update()
            part = to_mesh(contour.GetOutput())
            parts.append(Mesh(part.points_mm[:, ::-1] + first, part.triangles))
    mesh = _largest_body(_stitched(merged(parts)))
    return Mesh(mesh.points_mm * cell + tree.root_mm, mesh.triangles)


def _stitched(mesh: Mesh) -> Mesh:
    """Blocks make the very same vertices on the faces that they share."""
    seam = np.flatnonzero((mesh.points_mm % BLOCK == 0).any(axis=1))
    seam = seam[np.lexsort(mesh.points_mm[seam].T)]
    new = np.append(True, curves.norm(np.diff(mesh.points_mm[seam], axis=0)) > 0)[: len(seam)]
    same = np.arange(len(mesh.points_mm))
    same[seam] = seam[new][np.cumsum(new) - 1]
    return Mesh(mesh.points_mm, same[mesh.triangles])


def _largest_body(mesh: Mesh) -> Mesh:
    """Drops the tiny voids that are left where branches meet at a narrow angle."""
    sides = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    links = coo_array((np.ones(len(sides[0]), bool), sides), shape=(len(mesh.points_mm),) * 2)
    bodies = csgraph.connected_components(links, directed=False)[1]
    kept = bodies == np.bincount(bodies).argmax()
    return Mesh(mesh.points_mm[kept], (np.cumsum(kept) - 1)[mesh.triangles[kept[mesh.triangles[:, 0]]]])
