"""Extracts watertight surface meshes of vessels as isosurfaces of their signed distance fields."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from heapq import merge
from itertools import groupby

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from PartVesselGen.Logic.formats.polydata import to_mesh
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.checks import check_topology
from PartVesselGen.Logic.surfaces.distance_field import BLEND_RADII, BLOCK, field_blocks
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case, Floats, Ints, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.collisions import near_pairs
from PartVesselGen.Logic.vessels.mesh import merged, vertex_components

CELLS_PER_RADIUS = 1.6
"""The number of grid cells per radius of the tree's thin vessels."""
MAX_WALL_CELLS, MAX_LUMEN_CELLS = 4_000_000, 200_000_000
"""The grid is coarsened to keep within these, so that one very thin or thick branch cannot exhaust memory or time."""
MAX_LENGTH_CELLS = 600_000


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
    cell = grid_spacing_mm(tree)
    return largest_component(contour(field_blocks(tree, cell * np.eye(3), tree.root_mm, True), cell, tree.root_mm))


def case_surface(case: Case) -> Mesh:
    """Mesh every tree of a case and check the topology. Trees that touch are united, to avoid intersecting surfaces."""
    bodies = []
    for group in _touching_groups(case.pieces):
        for body in _union_meshes(group) if len(group) > 1 else [tree_surface(group[0])]:
            try:
                check_topology(body)
            except InputError as error:
                raise InputError(f"{group[0].name}: {error}") from None
            bodies.append(body)
    return merged(bodies)


def wall_area_mm2(tree: Tree) -> float:
    return float(sum(2 * np.pi * b.radii_mm.mean() * (b.length_mm + b.radii_mm.max()) for b in tree.branches))


def grid_spacing_mm(tree: Tree) -> float:
    """Choose a grid spacing that resolves the tree's thin vessels and its tightest stenosis."""
    wall_mm2 = wall_area_mm2(tree)
    thin = np.percentile(tree.rows[:, RADIUS], 5)
    thin = np.clip(tree.rows[:, RADIUS].min() * CELLS_PER_RADIUS, thin / 3, thin)
    boxes_mm3 = sum(4 * b.radii_mm.max() ** 2 * (b.length_mm + 2 * b.radii_mm.max()) for b in tree.branches)
    cell = max(thin / CELLS_PER_RADIUS, (wall_mm2 / MAX_WALL_CELLS) ** 0.5, (boxes_mm3 / MAX_LUMEN_CELLS) ** (1 / 3))
    if tree.length_mm > MAX_LENGTH_CELLS * cell:
        raise InputError(f"{tree.name} is too long for its radii to be given a surface. Check the radii, or prune it.")
    return float(cell)


def _touching_groups(pieces: Sequence[Tree]) -> list[list[Tree]]:
    spheres = []
    for tree in pieces:
        cell = grid_spacing_mm(tree)
        lines = [curves.resample_by_step(b.rows[:, XYZR], max(b.radii_mm.min(), cell)) for b in tree.branches]
        rows = np.concatenate(lines)
        rows[:, RADIUS] = np.maximum(rows[:, RADIUS], cell) * (1.15 + BLEND_RADII / 4)
        spheres.append(rows)
    rows, owners = np.concatenate(spheres), np.repeat(np.arange(len(pieces)), [len(each) for each in spheres])
    first, second = near_pairs(rows[:, XYZ], rows[:, RADIUS])
    first, second = (each[owners[first] != owners[second]] for each in (first, second))
    touching = curves.norm(rows[first, XYZ] - rows[second, XYZ]) < rows[first, RADIUS] + rows[second, RADIUS]
    groups = DisjointSet(range(len(pieces)))
    for one, other in set(zip(owners[first[touching]].tolist(), owners[second[touching]].tolist(), strict=True)):
        groups.merge(one, other)
    return [[pieces[number] for number in sorted(group)] for group in groups.subsets()]


def _union_meshes(trees: Sequence[Tree]) -> Iterator[Mesh]:
    cell, origin = min(map(grid_spacing_mm, trees)), trees[0].root_mm
    streams = (field_blocks(tree, cell * np.eye(3), origin, True) for tree in trees)

    def blocks() -> Iterator[tuple[Ints, Floats]]:
        for _, same_block in groupby(merge(*streams, key=_block_index), _block_index):
            firsts, fields = zip(*same_block, strict=True)
            yield firsts[0], reduce(np.minimum, fields)

    mesh = contour(blocks(), cell, origin)
    bodies = vertex_components(mesh)
    # Keep the component at the top of each tree. The others are cavities enclosed between vessels.
    tops = [tree.rows[(tree.rows[:, 2] + np.maximum(tree.rows[:, RADIUS], cell)).argmax()] for tree in trees]
    outer = {bodies[curves.norm(mesh.points_mm - top[XYZ] - [0, 0, top[RADIUS]]).argmin()] for top in tops}
    return (mesh.part(bodies == body) for body in sorted(outer))


def _block_index(block: tuple[Ints, Floats]) -> list[int]:
    return list(block[0].tolist())


def contour(blocks: Iterable[tuple[Ints, Floats]], cell_mm: float, origin_mm: Floats, clear: float = 0.01) -> Mesh:
    """Mesh the zero level set of a blockwise field. Vertices stay `clear` cells from grid points, to avoid slivers."""
    image = vtkImageData()
    image.SetDimensions((BLOCK + 1,) * 3)
    edges = vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    edges.SetInputData(image)
    edges.SetValue(0, 0.0)
    parts = []
    for first, field in blocks:
        field[np.abs(field) < clear * cell_mm] = -clear * cell_mm
        if field.min() < 0 < field.max():
            image.GetPointData().SetScalars(numpy_to_vtk(field.ravel()))
            edges.Update()
            part = to_mesh(edges.GetOutput())
            parts.append(Mesh(part.points_mm[:, ::-1] + first, part.triangles))
    mesh = _stitched(merged(parts))
    return Mesh(mesh.points_mm * cell_mm + origin_mm, mesh.triangles)


def _stitched(mesh: Mesh) -> Mesh:
    """Merge the duplicate vertices that adjacent blocks create on their shared faces."""
    seam = np.flatnonzero((mesh.points_mm % BLOCK == 0).any(axis=1))
    seam = seam[np.lexsort(mesh.points_mm[seam].T)]
    new = np.append(True, curves.norm(np.diff(mesh.points_mm[seam], axis=0)) > 0)[: len(seam)]
    same = np.arange(len(mesh.points_mm))
    same[seam] = seam[new][np.cumsum(new) - 1]
    return Mesh(mesh.points_mm, same[mesh.triangles])


def largest_component(mesh: Mesh) -> Mesh:
    """Keep the largest connected component, which drops the tiny cavities left where branches meet at a sharp angle."""
    bodies = vertex_components(mesh)
    return mesh.part(bodies == np.bincount(bodies).argmax())
