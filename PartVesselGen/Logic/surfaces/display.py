"""The meshes that show a case in a scene: its watertight surfaces or, where those would be too heavy, swept tubes."""

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkTriangleFilter, vtkTubeFilter

from PartVesselGen.Logic.formats.polydata import add_array, cells_of, points_of, to_mesh
from PartVesselGen.Logic.surfaces.surface import grid_spacing_mm, tree_surface, wall_area_mm2
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case, Floats, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.chains import chains_of

MAX_DISPLAY_WALL_CELLS = 250_000
"""A wall cell makes about three triangles, which take 75 bytes of a saved scene."""
TUBE_SIDES = 10
TUBE_STEP_RADII = 0.7
"""A tube keeps one centerline point in each stretch of this many median radii."""


def is_shown_as_tubes(case: Case) -> bool:
    """Return whether the case's watertight surfaces would be too heavy for a scene."""
    wall_cells = sum(wall_area_mm2(tree) / grid_spacing_mm(tree) ** 2 for tree in case.pieces)
    return wall_cells > MAX_DISPLAY_WALL_CELLS


def display_meshes(case: Case) -> list[Mesh]:
    """Return a mesh for each of the case's pieces."""
    mesh_of = tree_tubes if is_shown_as_tubes(case) else tree_surface
    return [mesh_of(tree) for tree in case.pieces]


def tree_tubes(tree: Tree) -> Mesh:
    """Sweep a capped tube along each chain of a tree. The tubes overlap at forks, so they are for display only."""
    lines = [_decimated(chain.rows[:, XYZR]) for chain in chains_of(tree)]
    rows = np.concatenate(lines)
    data = vtkPolyData()
    data.SetPoints(points_of(rows[:, XYZ]))
    data.SetLines(cells_of(np.arange(len(rows)), np.array([len(line) for line in lines])))
    add_array(data.GetPointData(), "Radius", rows[:, RADIUS])
    data.GetPointData().SetActiveScalars("Radius")
    tubes = vtkTubeFilter(number_of_sides=TUBE_SIDES, capping=True)
    tubes.SetVaryRadiusToVaryRadiusByAbsoluteScalar()
    return to_mesh(vtkTriangleFilter()(tubes(data)))


def _decimated(rows: Floats) -> Floats:
    """Keep a centerline's two ends and the narrowest point of each stretch, which preserves a stenosis's throat."""
    step_mm = TUBE_STEP_RADII * curves.median(rows[:, RADIUS])
    stretches = (curves.arc_lengths(rows) // step_mm).astype(int)
    # With the points sorted by radius, the first of each stretch is its narrowest.
    by_radius = np.argsort(rows[:, RADIUS], kind="stable")
    _, first_of_stretch = np.unique(stretches[by_radius], return_index=True)
    return rows[np.union1d(by_radius[first_of_stretch], [0, len(rows) - 1])]
