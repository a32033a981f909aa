"""Closed, outward-facing meshes of round vessels."""

from collections.abc import Iterator, Sequence
from functools import reduce
from heapq import merge
from itertools import groupby

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.surfaces.checks import check_topology
from PartVesselGen.Logic.surfaces.distance_field import BLEND_RADII, field_blocks
from PartVesselGen.Logic.surfaces.isosurface import bodies_of, contour, largest_body
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats, Ints
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.collisions import near_pairs
from PartVesselGen.Logic.vessels.mesh import Mesh, merged

CELLS_PER_RADIUS = 1.6
"""In the tree's thin vessels; its thick ones get more."""
MAX_WALL_CELLS = 4_000_000
"""Past this the grid is made coarser, so that a hair-thin twig on a large tree cannot fill the memory."""


def tree_surface(tree: Tree) -> Mesh:
    """Vessels thinner than one cell are widened to it, so that the tree stays one body."""
    cell = cell_mm(tree)
    return largest_body(contour(field_blocks(tree, cell * np.eye(3), tree.root_mm, True), cell, tree.root_mm))


def case_surface(case: Case) -> Mesh:
    """One checked body for each piece. Pieces that touch become one, since their surfaces would cross."""
    bodies = []
    for group in _touching(case.pieces):
        for body in _union(group) if len(group) > 1 else [tree_surface(group[0])]:
            try:
                check_topology(body)
            except InputError as error:
                raise InputError(f"{group[0].name}: {error}") from None
            bodies.append(body)
    return merged(bodies)


def cell_mm(tree: Tree) -> float:
    """Small enough for the thin vessels, and for the throat of a stenosis."""
    wall_mm2 = sum(2 * np.pi * b.radii_mm.mean() * (b.length_mm + b.radii_mm.max()) for b in tree.branches)
    thin = np.percentile(tree.rows[:, RADIUS], 5)
    thin = np.clip(tree.rows[:, RADIUS].min() * CELLS_PER_RADIUS, thin / 3, thin)
    return max(float(thin) / CELLS_PER_RADIUS, (wall_mm2 / MAX_WALL_CELLS) ** 0.5)


def _touching(pieces: Sequence[Tree]) -> list[list[Tree]]:
    spheres = []
    for tree in pieces:
        cell = cell_mm(tree)
        rows = np.concatenate(
            [curves.resample_by_step(b.rows[:, :4], max(b.radii_mm.min(), cell)) for b in tree.branches]
        )
        rows[:, RADIUS] = np.maximum(rows[:, RADIUS], cell) * (1.15 + BLEND_RADII / 4)
        spheres.append(rows)
    rows, owners = np.concatenate(spheres), np.repeat(np.arange(len(pieces)), [len(each) for each in spheres])
    first, second = near_pairs(rows[:, :3], rows[:, RADIUS])
    first, second = (each[owners[first] != owners[second]] for each in (first, second))
    met = curves.norm(rows[first, :3] - rows[second, :3]) < rows[first, RADIUS] + rows[second, RADIUS]
    groups = DisjointSet(range(len(pieces)))
    for one, other in set(zip(owners[first[met]].tolist(), owners[second[met]].tolist(), strict=True)):
        groups.merge(one, other)
    return [[pieces[number] for number in sorted(group)] for group in groups.subsets()]


def _union(trees: Sequence[Tree]) -> Iterator[Mesh]:
    cell, origin = min(map(cell_mm, trees)), trees[0].root_mm
    streams = (field_blocks(tree, cell * np.eye(3), origin, True) for tree in trees)

    def blocks() -> Iterator[tuple[Ints, Floats]]:
        for _, alike in groupby(merge(*streams, key=_place), _place):
            firsts, fields = zip(*alike, strict=True)
            yield firsts[0], reduce(np.minimum, fields)

    mesh = contour(blocks(), cell, origin)
    bodies = bodies_of(mesh)
    # What is not the outside of a piece is a void between vessels.
    tops = [tree.rows[(tree.rows[:, 2] + np.maximum(tree.rows[:, RADIUS], cell)).argmax()] for tree in trees]
    outer = {bodies[curves.norm(mesh.points_mm - top[:3] - [0, 0, top[RADIUS]]).argmin()] for top in tops}
    return (mesh.part(bodies == body) for body in sorted(outer))


def _place(block: tuple[Ints, Floats]) -> list[int]:
    return list(block[0].tolist())
