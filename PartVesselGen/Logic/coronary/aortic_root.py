"""Joins a generated heart's arteries to an aortic root, for its surfaces, meshes and masks.

The outflow tract, the sinuses and the ascending aorta are round tubes of an assumed size. A small branch that runs
against them may be joined to them or stay closed, with a warning.
"""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.variants import aorta_of
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Branch, Case, Tree, curves, make_rows

AORTA = "aorta"
SINUS_RATIO = 0.92
"""The sinuses are a little narrower than the ostia are apart, so that an artery which runs along them stays clear."""
MAX_SINUS_RADIUS_MM = 18.0
ANNULUS_RATIO = 0.72
"""The outflow tract is this wide relative to the sinuses."""
ANNULUS_DEPTH_RADII = 0.85
"""The inlet lies this many of the sinuses' radii below the ostia."""
INFLOW_POINTS = 8


def with_aortic_root(case: Case) -> Case:
    """Return a heart that asks for it as one tree from the aortic valve, of which its arteries are side branches.

    The lumen is then right for a solid, but the tree cannot be graded. Any other case is returned as it is.
    """
    if not case.patient.aortic_root:
        return case
    ascending = aorta_of(case).rows.copy()
    sinuses = ascending[0]
    ascending[:, RADIUS] *= min(SINUS_RATIO, MAX_SINUS_RADIUS_MM / sinuses[RADIUS])
    upwards = curves.start_direction(ascending, sinuses[RADIUS] / 2)
    depths_mm = np.linspace(ANNULUS_DEPTH_RADII * sinuses[RADIUS], 0, INFLOW_POINTS)
    # The sphere at the ostia bulges beyond the tube below it, as the sinuses do.
    radii_mm = np.maximum(ANNULUS_RATIO * sinuses[RADIUS], sinuses[RADIUS] - depths_mm / 2)
    branches = [Branch(make_rows(sinuses[XYZ] - depths_mm[:, None] * upwards, radii_mm), -1, AORTA)]
    branches.append(Branch(ascending, 0, AORTA))
    for tree in case.trees:
        first = tree.branches[0]
        link = np.array([first.rows[0], first.rows[0]])
        link[0, XYZ] = sinuses[XYZ]
        branches.append(Branch(curves.resample_by_step(link, 1.0), 0, first.name))
        offset = len(branches)
        branches += [replace(branch, parent=branch.parent + offset) for branch in tree.branches]
    return replace(case, trees=(Tree(tuple(branches), case.trees[0].kind, "heart"),))
