"""A surface's radius against its centerline's, by rays."""

import numpy as np
from scipy.spatial import KDTree
from vtkmodules.vtkCommonCore import reference
from vtkmodules.vtkCommonDataModel import vtkStaticCellLocator

from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.vessels import AREA, RADIUS, Floats, Mesh, Tree, curves

RAYS, STEP_MM, AWAY_RADII = 12, 3.0, 4.0


def radius_errors(tree: Tree, mesh: Mesh) -> Floats:
    """Relative, for the circle of each section's area, at sections four parent radii or more from forks and ends."""
    locator = vtkStaticCellLocator()
    locator.SetDataSet(to_polydata(mesh))
    locator.BuildLocator()
    ends = np.array([branch.rows[end] for branch in tree.branches for end in (0, -1)])
    search, turns, errors = KDTree(ends[:, :3]), 2 * np.pi * np.arange(RAYS) / RAYS, []
    for branch in tree.branches:
        places = np.arange(STEP_MM, branch.length_mm, STEP_MM)
        rows, behind, ahead = (curves.at(branch.rows, places + step) for step in (0, -0.3, 0.3))
        distances, nearest = search.query(rows[:, :3])
        away = distances > AWAY_RADII * ends[nearest, RADIUS]
        for row, frame in zip(rows[away], curves.frames((ahead - behind)[away, :3], np.ones(3)), strict=True):
            radius, lengths = float(np.fmax(row[RADIUS], np.sqrt(row[AREA] / np.pi))), []
            for way in np.column_stack([np.cos(turns), np.sin(turns)]) @ frame[1:]:
                share, stop = reference(0.0), row[:3] + 2 * radius * way
                hit = locator.IntersectWithLine(row[:3], stop, 0.0, share, [0.0] * 3, [0.0] * 3, reference(0))
                lengths.append(2 * float(share) if hit else 2.0)
            errors.append(np.sqrt(np.mean(np.square(lengths))) - 1)
    return np.array(errors)
