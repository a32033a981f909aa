"""Builds a flow phantom for 3D printing: a hollow model of a tree, with open ends."""

import logging

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.caps import place_caps
from PartVesselGen.Logic.surfaces.checks import SurfaceError, check_topology
from PartVesselGen.Logic.surfaces.lumen_field import LumenField
from PartVesselGen.Logic.surfaces.surface import contour, largest_component
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.connections import linked_to

log = logging.getLogger(__name__)

CELLS_PER_RADIUS, CELLS_PER_WALL = 1.6, 2.5
MAX_CELLS, MAX_WALL_CELLS = 60_000_000, 3_500_000


def phantom(case: Case, tree: Tree, wall_mm: float) -> Mesh:
    """Return a watertight mesh of a vessel wall `wall_mm` thick, cut open at the inlet and at each outlet.

    It includes the trees that connections link this one to.
    """
    tree = linked_to(case, tree)[1]
    radii = tree.rows[:, RADIUS]
    thin = np.clip(radii.min() * CELLS_PER_RADIUS, np.percentile(radii, 5) / 2, np.percentile(radii, 5))
    cell = float(min(thin / CELLS_PER_RADIUS, wall_mm / CELLS_PER_WALL))
    inner_mm, lengths = np.array([(branch.radii_mm.mean(), branch.length_mm) for branch in tree.branches]).T
    volume, area = np.pi * (inner_mm + wall_mm) ** 2 @ lengths, 2 * np.pi * (2 * inner_mm + wall_mm) @ lengths
    if volume / cell**3 > MAX_CELLS or area / cell**2 > MAX_WALL_CELLS:
        raise InputError(
            f"{tree.name}: a wall of {wall_mm:g} mm is out of scale with its vessels. Change `wall_mm`, or prune it."
        )
    try:
        trimmed, ends, warnings = place_caps(tree, margin_mm=wall_mm)
        lumen, openings = LumenField(case, trimmed), KDTree([end.centre_mm for end in ends])
        normals = np.array([end.normal for end in ends])
        reaches = np.array([1.6 * end.radius_mm + 2 * cell for end in ends])

        inner = largest_component(contour(lumen.blocks(cell), cell, trimmed.root_mm))
        wall = KDTree(inner.points_mm)
        # Near each opening, everything beyond its plane is cut away: the lumen's rounded end and the wall around it.
        opening = openings.query(inner.points_mm)[1]
        offsets = inner.points_mm - openings.data[opening]
        heights = (offsets * normals[opening]).sum(axis=1)
        near_opening = (curves.norm(offsets) < reaches[opening]) & (heights > -2 * cell)

        def solid(points: Floats) -> Floats:
            inside = lumen.at(points, cell)[0]
            distances, nearest = wall.query(points, distance_upper_bound=wall_mm + 3 * cell)
            nearest = np.minimum(nearest, wall.n - 1)
            beyond = ((points - openings.data[opening[nearest]]) * normals[opening[nearest]]).sum(axis=1)
            outside = np.where(inside > 0, np.minimum(distances - wall_mm, cell), -wall_mm)
            return np.maximum(np.maximum(-inside, outside), np.where(near_opening[nearest], beyond, -wall_mm))

        mesh = largest_component(contour(lumen.sampled(solid, cell, wall_mm), cell, trimmed.root_mm))
        if check_topology(mesh)[0] < len(ends) - 1:
            raise SurfaceError("has an end that is not open")
    except InputError as error:
        raise InputError(f"{tree.name}: {error}") from None
    for warning in warnings:
        log.warning("%s: %s", case.name, warning)
    return mesh
