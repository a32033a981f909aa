"""A tree as a hollow tube with open ends, for printing."""

import logging

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.surfaces.checks import SurfaceFault, check_topology
from PartVesselGen.Logic.surfaces.ends import opened
from PartVesselGen.Logic.surfaces.isosurface import contour, largest_body
from PartVesselGen.Logic.surfaces.lumen import Lumen
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.mesh import Mesh

log = logging.getLogger(__name__)

CELLS_PER_RADIUS, CELLS_PER_WALL = 1.6, 2.5
MAX_CELLS = 60_000_000


def phantom(case: Case, tree: Tree, wall_mm: float) -> Mesh:
    """The wall as one checked solid, cut square at the root and the tips."""
    radii = tree.rows[:, RADIUS]
    thin = np.clip(radii.min() * CELLS_PER_RADIUS, np.percentile(radii, 5) / 2, np.percentile(radii, 5))
    cell = float(min(thin / CELLS_PER_RADIUS, wall_mm / CELLS_PER_WALL))
    if sum(np.pi * (b.radii_mm.mean() + wall_mm) ** 2 * b.length_mm for b in tree.branches) / cell**3 > MAX_CELLS:
        raise InputError(
            f"{tree.name}: a wall of {wall_mm:g} mm is out of scale with its vessels. Choose another `wall_mm`."
        )
    try:
        shaped, ends, warnings = opened(tree, margin_mm=wall_mm)
        lumen, mouths = Lumen(case, shaped), KDTree([end.centre_mm for end in ends])
        normals, reaches = (
            np.array([end.normal for end in ends]),
            np.array([1.6 * end.radius_mm + 2 * cell for end in ends]),
        )

        inner = largest_body(contour(lumen.blocks(cell), cell, shaped.root_mm))
        wall = KDTree(inner.points_mm)
        # The rounded end of the lumen lies beyond its mouth, and so does the wall around it.
        mouth = mouths.query(inner.points_mm)[1]
        offsets = inner.points_mm - mouths.data[mouth]
        near_mouth = (curves.norm(offsets) < reaches[mouth]) & ((offsets * normals[mouth]).sum(axis=1) > -2 * cell)

        def solid(points: Floats) -> Floats:
            inside = lumen.at(points, cell)[0]
            distances, nearest = wall.query(points, distance_upper_bound=wall_mm + 3 * cell)
            nearest = np.minimum(nearest, wall.n - 1)
            beyond = ((points - mouths.data[mouth[nearest]]) * normals[mouth[nearest]]).sum(axis=1)
            outside = np.where(inside > 0, np.minimum(distances - wall_mm, cell), -wall_mm)
            return np.maximum(np.maximum(-inside, outside), np.where(near_mouth[nearest], beyond, -wall_mm))

        mesh = largest_body(contour(lumen.sampled(solid, cell, wall_mm), cell, shaped.root_mm))
        if check_topology(mesh)[0] < len(ends) - 1:
            raise SurfaceFault("has an end that is not open")
    except InputError as error:
        raise InputError(f"{tree.name}: {error}") from None
    for warning in warnings:
        log.warning("%s: %s", case.name, warning)
    return mesh
