"""Turns a surface as other programs save it into one welded, consistently wound triangle mesh."""

import numpy as np
from scipy.spatial import KDTree
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkCleanPolyData, vtkPolyDataNormals, vtkTriangleFilter

from PartVesselGen.Logic.formats.polydata import ORIGIN_FIELD, get_text, to_mesh, to_polydata
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, Mesh, curves
from PartVesselGen.Logic.vessels.graph import component_labels
from PartVesselGen.Logic.vessels.mesh import boundary_half_edges
from PartVesselGen.Logic.vessels.origin import origin_in

MAX_INPUT_TRIANGLES = 6_000_000
WELD_EDGES = 0.02
"""Vertices on boundary edges are merged if closer than this fraction of a typical triangle's shortest edge."""
NEAREST_CORNERS = 12
"""Each boundary vertex is compared with this many of its nearest neighbours."""


def surface_in(data: vtkPolyData, to_ras: Floats) -> Mesh:
    """Return the surface as a RAS triangle mesh, with duplicate points merged and consistent winding."""
    count = data.GetNumberOfPolys()
    if count > MAX_INPUT_TRIANGLES:
        raise InputError(f"it has {count:,} triangles, and the limit is {MAX_INPUT_TRIANGLES:,}. Decimate it.")
    origin = origin_in(get_text(data, ORIGIN_FIELD))
    data.GetPointData().Initialize()
    cleaned = vtkCleanPolyData()(data)
    triangles = vtkTriangleFilter(pass_lines=False, pass_verts=False)(cleaned)
    if not triangles.GetNumberOfPolys():
        raise InputError("it has neither lines nor triangles. Give centerlines or a surface.")
    welded = _welded(to_mesh(triangles))
    wound = vtkPolyDataNormals(splitting=False, consistency=True)(to_polydata(welded))
    mesh = to_mesh(wound)
    return Mesh(mesh.points_mm * to_ras, mesh.triangles, origin)


def _welded(mesh: Mesh) -> Mesh:
    """Return the mesh with nearly coincident boundary vertices merged, and the triangles that collapse removed.

    This closes the cracks that an exporter leaves when it rounds each triangle's corners separately.
    """
    corners = np.unique(mesh.triangles.ravel()[boundary_half_edges(mesh)])
    if not len(corners):
        return mesh
    edges = np.diff(mesh.points_mm[mesh.triangles[:, [0, 1, 2, 0]]], axis=1)
    tolerance_mm = WELD_EDGES * float(np.median(curves.norm(edges).min(axis=1)))
    points = mesh.points_mm[corners]
    _, neighbours = KDTree(points).query(points, NEAREST_CORNERS, distance_upper_bound=tolerance_mm)
    rows, columns = np.nonzero(neighbours < len(corners))  # KDTree pads with len(corners).
    groups = component_labels(rows, neighbours[rows, columns], len(corners))

    # The first corner of each group replaces the others.
    _, first_of_group = np.unique(groups, return_index=True)
    replacement = np.arange(len(mesh.points_mm))
    replacement[corners] = corners[first_of_group][groups]
    triangles = replacement[mesh.triangles]
    has_three_corners = (triangles != triangles[:, [1, 2, 0]]).all(axis=1)
    if not has_three_corners.any():
        return mesh
    is_point_kept = replacement == np.arange(len(replacement))
    return Mesh(mesh.points_mm, triangles[has_three_corners]).part(is_point_kept)
