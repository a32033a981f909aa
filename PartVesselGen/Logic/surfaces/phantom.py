"""Builds a flow phantom for 3D printing: a hollow model of a tree, with open ends."""

import logging

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.caps import CapPlane, place_caps
from PartVesselGen.Logic.surfaces.checks import SurfaceError, check_topology
from PartVesselGen.Logic.surfaces.isosurface import contour, largest_component
from PartVesselGen.Logic.surfaces.lumen_field import LumenField
from PartVesselGen.Logic.surfaces.scan_lumen import tree_with_scan_areas
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.connections import merged_with_connected

log = logging.getLogger(__name__)

CELLS_PER_RADIUS = 1.6
"""The fewest grid cells per radius of the tree's thin vessels."""
CELLS_PER_WALL = 2.5
"""The fewest grid cells across the thickness of the wall."""
MAX_VOLUME_CELLS = 60_000_000
"""The most grid cells in the lumen and the wall together."""
MAX_SURFACE_CELLS = 3_500_000
"""The most grid cells on the wall's inner and outer surfaces together."""


def phantom(case: Case, tree: Tree, wall_mm: float) -> Mesh:
    """Return a watertight mesh of a vessel wall `wall_mm` thick, cut open at the inlet and at each outlet.

    It includes the trees that are connected to this one.
    """
    _, tree = merged_with_connected(case, tree)
    tree = tree_with_scan_areas(case, tree)
    cell_mm = _grid_spacing_mm(tree, wall_mm)
    try:
        trimmed, ends, warnings = place_caps(tree, margin_mm=wall_mm)
        mesh = _hollow_mesh(LumenField(case, trimmed), ends, wall_mm, cell_mm)
        genus, _ = check_topology(mesh)
        # A hollow tree with n open ends has a genus of at least n - 1.
        if genus < len(ends) - 1:
            raise SurfaceError("has an end that is not open")
    except InputError as error:
        raise InputError(f"{tree.name}: {error}") from None
    for warning in warnings:
        log.warning("%s: %s", case.name, warning)
    return mesh


def _grid_spacing_mm(tree: Tree, wall_mm: float) -> float:
    """Choose a spacing that resolves the thin vessels and the wall, and refuse it if it needs too many cells."""
    radii = tree.rows[:, RADIUS]
    thin_radius_mm = np.percentile(radii, 5)
    resolved_radius_mm = np.clip(radii.min() * CELLS_PER_RADIUS, thin_radius_mm / 2, thin_radius_mm)
    cell_mm = float(min(resolved_radius_mm / CELLS_PER_RADIUS, wall_mm / CELLS_PER_WALL))

    mean_radii = np.array([branch.radii_mm.mean() for branch in tree.branches])
    lengths = np.array([branch.length_mm for branch in tree.branches])
    volume = np.pi * (mean_radii + wall_mm) ** 2 @ lengths
    area = 2 * np.pi * (2 * mean_radii + wall_mm) @ lengths
    if volume / cell_mm**3 > MAX_VOLUME_CELLS or area / cell_mm**2 > MAX_SURFACE_CELLS:
        raise InputError(
            f"{tree.name}: a wall of {wall_mm:g} mm is out of scale with its vessels. Change `wall_mm`, or prune it."
        )
    return cell_mm


def _hollow_mesh(lumen: LumenField, ends: list[CapPlane], wall_mm: float, cell_mm: float) -> Mesh:
    """Mesh the solid that lies outside the lumen and within `wall_mm` of it, without the parts beyond the `ends`."""
    origin_mm = lumen.tree.root_mm
    inner_points = largest_component(contour(lumen.blocks(cell_mm), cell_mm, origin_mm)).points_mm
    inner_search = KDTree(inner_points)

    # Near each opening, everything beyond its plane is cut away: the lumen's rounded end and the wall around it.
    centres = np.array([end.centre_mm for end in ends])
    normals = np.array([end.normal for end in ends])
    reaches = np.array([1.6 * end.radius_mm + 2 * cell_mm for end in ends])
    _, nearest_end = KDTree(centres).query(inner_points)
    offsets = inner_points - centres[nearest_end]
    heights = (offsets * normals[nearest_end]).sum(axis=1)
    is_at_opening = (curves.norm(offsets) < reaches[nearest_end]) & (heights > -2 * cell_mm)

    def distance_to_solid(points: Floats) -> Floats:
        """Return a field that is negative in the printed wall: outside the lumen, near it, and not cut away."""
        to_lumen, _ = lumen.at(points, cell_mm)
        to_vertex, vertex = inner_search.query(points, distance_upper_bound=wall_mm + 3 * cell_mm)
        vertex = np.minimum(vertex, len(inner_points) - 1)  # A search that finds nothing gives an index past the end.
        to_outer_surface = np.where(to_lumen > 0, np.minimum(to_vertex - wall_mm, cell_mm), -wall_mm)
        end = nearest_end[vertex]
        beyond_plane = ((points - centres[end]) * normals[end]).sum(axis=1)
        to_cut = np.where(is_at_opening[vertex], beyond_plane, -wall_mm)
        return np.maximum(np.maximum(-to_lumen, to_outer_surface), to_cut)

    return largest_component(contour(lumen.sampled(distance_to_solid, cell_mm, wall_mm), cell_mm, origin_mm))
