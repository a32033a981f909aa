"""Extracts watertight surface meshes of vessels as isosurfaces of their signed distance fields."""

from collections.abc import Sequence
from functools import reduce
from heapq import merge
from itertools import groupby

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.checks import check_topology
from PartVesselGen.Logic.surfaces.distance_field import BLEND_RADII, FieldBlocks, field_blocks
from PartVesselGen.Logic.surfaces.isosurface import contour, largest_component
from PartVesselGen.Logic.surfaces.scan_lumen import with_scan_areas
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case, Floats, Ints, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.collisions import near_pairs
from PartVesselGen.Logic.vessels.half_edges import vertex_components
from PartVesselGen.Logic.vessels.mesh import merged
from PartVesselGen.Logic.vessels.open_gaps import lumen_pieces

CELLS_PER_RADIUS = 1.6
"""The number of grid cells per radius of the tree's thin vessels."""
MAX_WALL_CELLS = 4_000_000
"""The grid is coarsened to keep within this, so that one very thin or thick branch cannot exhaust memory or time."""
MAX_LUMEN_CELLS = 200_000_000
"""The grid is coarsened until the boxes around the branches hold no more cells than this."""
MAX_LENGTH_CELLS = 600_000
"""A tree whose total length is more cells than this is refused."""


def tree_surface(tree: Tree) -> Mesh:
    """Build a watertight triangle mesh of a tree's lumen from its centerlines and radii.

    Vessels thinner than one cell of the meshing grid are widened to it, so that the mesh stays connected.

    Args:
        tree: The tree to mesh, such as `case.trees[0]`.

    Returns:
        A mesh with `points_mm` in RAS coordinates and outward-facing `triangles`.

    Example:
        >>> mesh = api.tree_surface(api.simulate(1)[0].trees[0])
        >>> mesh.volume_mm3 > 0
        True
    """
    cell_mm = grid_spacing_mm(tree)
    blocks = field_blocks(tree, cell_mm * np.eye(3), tree.root_mm, for_meshing=True)
    return largest_component(contour(blocks, cell_mm, tree.root_mm))


def case_surface(case: Case) -> Mesh:
    """Mesh every piece of a case, as `lumen_surface` does."""
    return lumen_surface(with_scan_areas(case).pieces)


def lumen_surface(trees: Sequence[Tree]) -> Mesh:
    """Mesh trees with their bridged gaps left open, and check the topology.

    Trees that touch are united, to avoid intersecting surfaces.
    """
    pieces = [piece for tree in trees for piece in lumen_pieces(tree, grid_spacing_mm(tree))]
    if not pieces:
        raise InputError(f"all of {trees[0].name} bridges a gap, so it has no lumen. Remove it.")
    bodies = []
    for group in _touching_groups(pieces):
        group_bodies = _union_meshes(group) if len(group) > 1 else [tree_surface(group[0])]
        for body in group_bodies:
            try:
                check_topology(body)
            except InputError as error:
                raise InputError(f"{group[0].name}: {error}") from None
            bodies.append(body)
    return merged(bodies)


def wall_area_mm2(tree: Tree) -> float:
    """Estimate the area of a tree's wall, taking each branch for a cylinder with a rounded end."""
    areas = [
        2 * np.pi * branch.radii_mm.mean() * (branch.length_mm + branch.radii_mm.max()) for branch in tree.branches
    ]
    return float(sum(areas))


def grid_spacing_mm(tree: Tree) -> float:
    """Choose a grid spacing that resolves the tree's thin vessels and its tightest stenosis."""
    radii = tree.rows[:, RADIUS]
    thin_radius_mm = np.percentile(radii, 5)
    # Give the tightest throat a radius of one cell, but refine the grid at most threefold for it.
    resolved_radius_mm = np.clip(radii.min() * CELLS_PER_RADIUS, thin_radius_mm / 3, thin_radius_mm)
    boxes_mm3 = sum(
        4 * branch.radii_mm.max() ** 2 * (branch.length_mm + 2 * branch.radii_mm.max()) for branch in tree.branches
    )
    cell_mm = max(
        resolved_radius_mm / CELLS_PER_RADIUS,
        (wall_area_mm2(tree) / MAX_WALL_CELLS) ** 0.5,
        (boxes_mm3 / MAX_LUMEN_CELLS) ** (1 / 3),
    )
    if tree.length_mm > MAX_LENGTH_CELLS * cell_mm:
        raise InputError(f"{tree.name} is too long for its radii to be given a surface. Check the radii, or prune it.")
    return float(cell_mm)


def _touching_groups(trees: Sequence[Tree]) -> list[list[Tree]]:
    """Group the trees whose surfaces may touch each other."""
    spheres_by_tree = [_covering_spheres(tree) for tree in trees]
    spheres = np.concatenate(spheres_by_tree)
    tree_numbers = np.repeat(np.arange(len(trees)), [len(each) for each in spheres_by_tree])
    first, second = near_pairs(spheres[:, XYZ], spheres[:, RADIUS])
    in_different_trees = tree_numbers[first] != tree_numbers[second]
    first = first[in_different_trees]
    second = second[in_different_trees]
    touch = curves.norm(spheres[first, XYZ] - spheres[second, XYZ]) < spheres[first, RADIUS] + spheres[second, RADIUS]
    touching_trees = set(zip(tree_numbers[first[touch]].tolist(), tree_numbers[second[touch]].tolist(), strict=True))
    groups = DisjointSet(range(len(trees)))
    for one, other in touching_trees:
        groups.merge(one, other)
    return [[trees[number] for number in sorted(group)] for group in groups.subsets()]


def _covering_spheres(tree: Tree) -> Floats:
    """Return spheres (XYZR) along a tree that are wide enough to cover its meshed surface, with its fillets."""
    cell_mm = grid_spacing_mm(tree)
    lines = [
        curves.resample_by_step(branch.rows[:, XYZR], max(branch.radii_mm.min(), cell_mm)) for branch in tree.branches
    ]
    spheres = np.concatenate(lines)
    spheres[:, RADIUS] = np.maximum(spheres[:, RADIUS], cell_mm) * (1.15 + BLEND_RADII / 4)
    return spheres


def _union_meshes(trees: Sequence[Tree]) -> list[Mesh]:
    """Mesh the union of several trees on one grid, and return each of its separate bodies."""
    cell_mm = min(grid_spacing_mm(tree) for tree in trees)
    origin_mm = trees[0].root_mm
    mesh = contour(_union_blocks(trees, cell_mm, origin_mm), cell_mm, origin_mm)
    components = vertex_components(mesh)
    # Keep the component at the top of each tree. The others are cavities enclosed between vessels.
    outer_components = set()
    for tree in trees:
        top_row = tree.rows[(tree.rows[:, 2] + np.maximum(tree.rows[:, RADIUS], cell_mm)).argmax()]
        top_vertex = curves.norm(mesh.points_mm - top_row[XYZ] - [0, 0, top_row[RADIUS]]).argmin()
        outer_components.add(components[top_vertex])
    return [mesh.part(components == component) for component in sorted(outer_components)]


def _union_blocks(trees: Sequence[Tree], cell_mm: float, origin_mm: Floats) -> FieldBlocks:
    """Yield the minimum of the trees' distance fields, block by block."""
    streams = [field_blocks(tree, cell_mm * np.eye(3), origin_mm, for_meshing=True) for tree in trees]
    for _, same_block in groupby(merge(*streams, key=_block_index), _block_index):
        firsts, fields = zip(*same_block, strict=True)
        yield firsts[0], reduce(np.minimum, fields)


def _block_index(block: tuple[Ints, Floats]) -> list[int]:
    """Return a block's first grid index as a list, by which blocks can be sorted and grouped."""
    first, _ = block
    return list(first.tolist())
