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

MAX_TRIANGLES = 6_000_000
WELD_EDGES = 0.02
"""Corners on open edges are one point if closer than this fraction of a typical triangle's shortest edge."""
NEAREST_CORNERS = 12


def surface_in(data: vtkPolyData, to_ras: Floats) -> Mesh:
    """Return the surface as a RAS triangle mesh, with duplicate points merged and consistent winding."""
    if (count := data.GetNumberOfPolys()) > MAX_TRIANGLES:
        raise InputError(f"it has {count:,} triangles, and the limit is {MAX_TRIANGLES:,}. Decimate it.")
    origin = origin_in(get_text(data, ORIGIN_FIELD))
    data.GetPointData().Initialize()
    triangles = vtkTriangleFilter(pass_lines=False, pass_verts=False)(vtkCleanPolyData()(data))
    if not triangles.GetNumberOfPolys():
        raise InputError("it has neither lines nor triangles. Give centerlines or a surface.")
    mesh = to_mesh(vtkPolyDataNormals(splitting=False, consistency=True)(to_polydata(_welded(to_mesh(triangles)))))
    return Mesh(mesh.points_mm * to_ras, mesh.triangles, origin)


def _welded(mesh: Mesh) -> Mesh:
    """Close the cracks that an exporter leaves by rounding each triangle's corners on their own."""
    if not len(corners := np.unique(mesh.triangles.ravel()[boundary_half_edges(mesh)])):
        return mesh
    points, edges = mesh.points_mm[corners], np.diff(mesh.points_mm[mesh.triangles[:, [0, 1, 2, 0]]], axis=1)
    tolerance = WELD_EDGES * float(np.median(curves.norm(edges).min(axis=1)))
    near = KDTree(points).query(points, NEAREST_CORNERS, distance_upper_bound=tolerance)[1]
    found, ranks = np.nonzero(near < len(corners))
    groups = component_labels(found, near[found, ranks], len(corners))
    same = np.arange(len(mesh.points_mm))
    same[corners] = corners[np.unique(groups, return_index=True)[1]][groups]
    triangles = same[mesh.triangles]
    triangles = triangles[(triangles != triangles[:, [1, 2, 0]]).all(axis=1)]
    return Mesh(mesh.points_mm, triangles).part(same == np.arange(len(same))) if len(triangles) else mesh
