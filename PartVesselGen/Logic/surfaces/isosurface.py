"""Meshes the zero level set of a field that is given in blocks, with VTK's flying edges."""

from collections.abc import Iterable

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from PartVesselGen.Logic.runtime.compiled import kernel, vectorised_kernel
from PartVesselGen.Logic.surfaces.distance_field import BLOCK_CELLS
from PartVesselGen.Logic.vessels import Floats, Ints, Mesh
from PartVesselGen.Logic.vessels.half_edges import vertex_components


def contour(
    blocks: Iterable[tuple[Ints, Floats]], cell_mm: float, origin_mm: Floats, clearance_cells: float = 0.01
) -> Mesh:
    """Mesh the zero level set of a blockwise field.

    Vertices stay `clearance_cells` away from the grid points, to avoid sliver triangles.
    """
    values = np.zeros((BLOCK_CELLS + 1) ** 3, np.float32)
    image = vtkImageData()
    image.SetDimensions((BLOCK_CELLS + 1,) * 3)
    image.GetPointData().SetScalars(numpy_to_vtk(values))
    flying_edges = vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    flying_edges.SetInputData(image)
    flying_edges.SetValue(0, 0.0)
    firsts, points, corners = [], [], []
    for first, field in blocks:
        inside_count = _copy_off_zero(field.ravel(), values, np.float32(clearance_cells * cell_mm))
        if 0 < inside_count < len(values):
            image.Modified()
            flying_edges.Update()
            output = flying_edges.GetOutput()
            firsts.append(first)
            points.append(np.array(memoryview(output.GetPoints().GetData())))
            corners.append(np.array(memoryview(output.GetPolys().GetConnectivityArray()), np.int32))
    sizes = np.array([list(map(len, points)), list(map(len, corners))]).T
    all_corners = np.concatenate(corners, dtype=np.int64)
    grid_points = _join_blocks(np.concatenate(points, dtype=np.float32), all_corners, np.array(firsts), sizes.copy())
    grid_points *= cell_mm
    grid_points += origin_mm
    return Mesh(grid_points, all_corners.reshape(-1, 3))


def largest_component(mesh: Mesh) -> Mesh:
    """Keep the largest connected component, which drops the tiny cavities left where branches meet at a sharp angle."""
    components = vertex_components(mesh)
    return mesh.part(components == np.bincount(components).argmax())


@vectorised_kernel
def _copy_off_zero(field: Floats, copy: Floats, clearance: np.float32) -> int:
    """Copy a field, with the values near zero moved inside. Return how many are inside."""
    inside_count = 0
    for index in range(len(field)):
        copy[index] = -clearance if abs(field[index]) < clearance else field[index]
        inside_count += field[index] < clearance
    return inside_count


@kernel
def _join_blocks(points: Floats, corners: Ints, firsts: Ints, sizes: Ints) -> Floats:
    """Return the points in grid units, and renumber the corners in place to match.

    `sizes` has each block's number of points and of corners. A vertex on a face that blocks share is kept once.
    """
    joined = np.empty((len(points), 3))
    numbers = np.empty(len(points), np.int64)
    on_faces = {(0.0, 0.0, 0.0): 0}
    on_faces.clear()
    count = first_point = first_corner = 0
    for block in range(len(firsts)):
        for point in range(first_point, first_point + sizes[block, 0]):
            is_on_face = False
            for axis in range(3):
                own = points[point, 2 - axis]  # VTK's x is the array's last axis.
                joined[count, axis] = np.float64(own) + firsts[block, axis]
                is_on_face |= (own == 0) | (own == BLOCK_CELLS)
            numbers[point] = count
            if is_on_face:
                numbers[point] = on_faces.setdefault((joined[count, 0], joined[count, 1], joined[count, 2]), count)
            if numbers[point] == count:
                count += 1
        for corner in range(first_corner, first_corner + sizes[block, 1]):
            corners[corner] = numbers[first_point + corners[corner]]
        first_point += sizes[block, 0]
        first_corner += sizes[block, 1]
    return joined[:count]
