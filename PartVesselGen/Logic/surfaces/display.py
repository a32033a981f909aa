"""The meshes that show a case in a scene: its watertight surfaces or, where those would be too heavy, swept tubes."""

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkTriangleFilter, vtkTubeFilter

from PartVesselGen.Logic.formats.polydata import add_array, cells_of, points_of, to_mesh
from PartVesselGen.Logic.surfaces.surface import grid_spacing_mm, tree_surface, wall_area_mm2
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.chains import chains_of

MAX_WALL_CELLS = 250_000
"""A wall cell makes about three triangles, which take 75 bytes of a saved scene."""
SIDES, STEP_RADII = 10, 0.7


def is_shown_as_tubes(case: Case) -> bool:
    return sum(wall_area_mm2(tree) / grid_spacing_mm(tree) ** 2 for tree in case.pieces) > MAX_WALL_CELLS


def display_meshes(case: Case) -> list[Mesh]:
    """Return a mesh for each of the case's pieces."""
    return list(map(tree_tubes if is_shown_as_tubes(case) else tree_surface, case.pieces))


def tree_tubes(tree: Tree) -> Mesh:
    """Sweep a capped tube along each chain of a tree. The tubes overlap at forks, so they are for display only."""
    lines = []
    for rows in (chain.rows[:, XYZR] for chain in chains_of(tree)):
        # Of points that are closer together than a tube needs, the narrowest is kept, and with it a stenosis's throat.
        stretches = (curves.arc_lengths(rows) // (STEP_RADII * curves.median(rows[:, RADIUS]))).astype(int)
        by_radius = np.argsort(rows[:, RADIUS], kind="stable")
        lines.append(
            rows[np.union1d(by_radius[np.unique(stretches[by_radius], return_index=True)[1]], [0, len(rows) - 1])]
        )
    rows, data = np.concatenate(lines), vtkPolyData()
    data.SetPoints(points_of(rows[:, XYZ]))
    data.SetLines(cells_of(np.arange(len(rows)), np.array([len(line) for line in lines])))
    add_array(data.GetPointData(), "Radius", rows[:, RADIUS])
    data.GetPointData().SetActiveScalars("Radius")
    tubes = vtkTubeFilter(number_of_sides=SIDES, capping=True)
    tubes.SetVaryRadiusToVaryRadiusByAbsoluteScalar()
    return to_mesh(vtkTriangleFilter()(tubes(data)))
