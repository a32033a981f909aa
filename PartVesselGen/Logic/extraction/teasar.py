"""The skeleton: cheapest paths through the middle of the lumen, from each far corner to the thickest voxel.

Paths are added, farthest first, until their spheres cover the mask (after Sato et al.'s TEASAR). Unlike
thinning, this cannot erase a vessel of even width, and a hole in the lumen makes no false branch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.ndimage import median_filter
from scipy.sparse import csgraph, csr_array

from PartVesselGen.Logic.extraction.cross_sections import half_widths
from PartVesselGen.Logic.extraction.voxel_graph import Voxels
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.ancestry import Ancestry
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

CENTRING_POWER = 4
"""A step costs its length over this power of its depth."""
COVER_RADII = 1.15
"""A path accounts for voxels within this many radii and one voxel diagonal."""
OVAL_SPHERES = 7
"""It also accounts for a lumen that stays wider than that over this many spheres, as no branch's mouth does."""
CORE_RADII = 0.5
"""A new path ends on an older one as soon as it is this near, so that no two run side by side."""
CAP_SLOPE = 0.55
"""Where depth grows faster than this along a path, it is still climbing out of the vessel's end wall."""
SPECK_DIAGONALS = 2.5
"""A piece shorter than this has no direction to follow."""


@dataclass(frozen=True, eq=False)
class Skeleton:
    parents: dict[int, int]
    """For each voxel on it, path by path. The first voxel of a piece is its own parent."""
    inward: Ints
    """For every voxel, the next one on its way to the skeleton; itself once it is there."""
    specks: int


def trace_skeleton(voxels: Voxels) -> Skeleton:
    depths, diagonal = voxels.depths_mm, voxels.volume.diagonal_mm
    deepest = np.zeros(voxels.pieces.max() + 1)
    np.maximum.at(deepest, voxels.pieces, depths)
    seeds = np.flatnonzero(depths == deepest[voxels.pieces])
    seeds = seeds[np.unique(voxels.pieces[seeds], return_index=True)[1]]
    steps = voxels.steps_mm
    price = (depths / depths.max()) ** -CENTRING_POWER
    costs = steps.data * (np.repeat(price, np.diff(steps.indptr)) + price.take(steps.indices))
    priced = csr_array((costs, steps.indices, steps.indptr), shape=steps.shape)
    towards_seed = csgraph.dijkstra(priced, indices=seeds, min_only=True, return_predecessors=True)[1]
    towards_seed[seeds] = seeds
    distances = Ancestry(towards_seed, curves.norm(voxels.points_mm - voxels.points_mm[towards_seed])).heights

    specks = _extents(voxels) < SPECK_DIAGONALS * diagonal
    covered, core_of = specks[voxels.pieces], np.full(len(depths), -1)
    parents = {seed: seed for seed in seeds[~specks].tolist()}
    core_of[seeds] = seeds
    started = np.zeros(len(seeds), dtype=bool)
    for far in _uncovered(np.argsort(-distances), covered):
        walk = [far]
        while core_of[walk[-1]] < 0:
            walk.append(towards_seed[walk[-1]])
        if core_of[walk[-1]] != walk[-1]:
            walk.append(core_of[walk[-1]])
        whole = np.array(walk)
        cap = _cap_length(voxels.points_mm[whole], depths[whole])
        if not started[voxels.pieces[far]]:
            cap = max(0, min(cap, len(whole) - 2))
            started[voxels.pieces[far]] = True
        path = whole[cap:]
        parents.update(zip(path[-2::-1].tolist(), path[:0:-1].tolist(), strict=True))
        core_of[path] = path
        _cover(voxels, whole, cap, covered, core_of)
    return Skeleton(parents, np.where(core_of >= 0, core_of, towards_seed), int(specks.sum()))


def _extents(voxels: Voxels) -> Floats:
    """The diagonal of each piece's bounding box."""
    order, counts = np.argsort(voxels.pieces, kind="stable"), np.bincount(voxels.pieces)
    points, firsts = voxels.points_mm[order], np.cumsum(counts) - counts
    return curves.norm(np.maximum.reduceat(points, firsts) - np.minimum.reduceat(points, firsts))


def _uncovered(order: Ints, covered: Bools) -> Iterator[int]:
    """The voxels that are still uncovered when their turn comes."""
    for chunk in np.array_split(order, len(order) // 256 + 1):
        yield from (voxel for voxel in chunk[~covered[chunk]].tolist() if not covered[voxel])


def _cap_length(points: Floats, depths: Floats) -> int:
    """How many of a path's first voxels lie in the end wall, not on the axis."""
    reach = np.searchsorted(curves.arc_lengths(points), 4 * depths.max()) + 2
    points, depths = points[:reach], depths[:reach]
    climbing = depths[None] - depths[:, None] > CAP_SLOPE * curves.norm(points[None] - points[:, None])
    return int(np.triu(climbing).any(axis=1).argmin())


def _cover(voxels: Voxels, path: Ints, cap: int, covered: Bools, core_of: Ints) -> None:
    points, depths, diagonal = voxels.points_mm[path], voxels.depths_mm[path], voxels.volume.diagonal_mm
    # Spheres about half a radius apart cover as well as one at every voxel.
    strides = (np.cumsum(curves.norm(points[1:] - points[:-1]) / (depths[1:] + diagonal)) / 0.5).astype(int)
    chosen = np.array(sorted({0, cap, len(path) - 1, *(np.flatnonzero(strides[1:] != strides[:-1]) + 2).tolist()}))
    reaches = COVER_RADII * depths[chosen]
    if len(chosen) > OVAL_SPHERES:
        widths = half_widths(voxels.volume, points[chosen], np.gradient(points[chosen], axis=0), depths[chosen])
        reaches = np.maximum(reaches, median_filter(widths, OVAL_SPHERES, mode="mirror"))
    found = voxels.search.query_ball_point(points[chosen], reaches + diagonal, return_sorted=False)
    centres = np.repeat(chosen, [len(members) for members in found])
    members = np.fromiter(chain.from_iterable(found), int, len(centres))
    own = voxels.pieces[members] == voxels.pieces[path[0]]
    centres, members = centres[own], members[own]
    covered[members] = True
    covered[path] = True
    # A voxel near the axis is deep, which rules most out before any distance is taken.
    deep = (voxels.depths_mm[members] > (1 - CORE_RADII) * depths[centres]) & (centres >= cap) & (core_of[members] < 0)
    centres, members = centres[deep], members[deep]
    near = curves.norm(voxels.points_mm[members] - points[centres]) < CORE_RADII * depths[centres]
    core_of[members[near]] = path[centres[near]]
