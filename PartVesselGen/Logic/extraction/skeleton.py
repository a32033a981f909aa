"""The skeleton: cheapest paths through the middle of the lumen, from each far corner to the thickest voxel.

Paths are added, farthest first, until their spheres cover the mask (after Sato et al.'s TEASAR). Unlike
thinning, this cannot erase a vessel of even width, and a hole in the lumen makes no false branch.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csgraph, csr_array

from PartVesselGen.Logic.extraction.voxels import Voxels
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

CENTRING_POWER = 4
"""A step costs its length over this power of its depth."""
COVER_RADII = 1.15
"""A path accounts for voxels within this many radii and one voxel diagonal."""
CORE_RADII = 0.5
"""A new path ends on an older one as soon as it is this near, so that no two run side by side."""
CAP_SLOPE = 0.55
"""Where depth grows faster than this along a path, it is still climbing out of the vessel's end wall."""
SPECK_DIAGONALS = 2.5
"""A piece shorter than this has no direction to follow."""


def trace_skeleton(voxels: Voxels) -> tuple[dict[int, int], int]:
    """Each skeleton voxel's parent, parents first and -1 for the first of a piece; and the specks dropped."""
    depths, diagonal = voxels.depths_mm, voxels.volume.diagonal_mm
    by_depth = np.argsort(-depths, kind="stable")
    seeds = by_depth[np.unique(voxels.pieces[by_depth], return_index=True)[1]]
    steps = voxels.steps_mm
    price = (depths / depths.max()) ** -CENTRING_POWER
    costs = steps.data * (price[voxels.step_starts] + price[steps.indices])
    priced = csr_array((costs, steps.indices, steps.indptr), shape=steps.shape)
    towards_seed = csgraph.dijkstra(priced, indices=seeds, min_only=True, return_predecessors=True)[1]
    distances = csgraph.dijkstra(steps, indices=seeds, min_only=True)

    specks = _extents(voxels) < SPECK_DIAGONALS * diagonal
    covered, core_of = specks[voxels.pieces], np.full(len(depths), -1)
    parents = dict.fromkeys(seeds[~specks].tolist(), -1)
    core_of[seeds] = seeds
    started = np.zeros(len(seeds), dtype=bool)
    for far in _uncovered(np.argsort(-distances, kind="stable"), covered):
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
    return parents, int(specks.sum())


def _extents(voxels: Voxels) -> Floats:
    """The diagonal of each piece's bounding box."""
    order = np.argsort(voxels.pieces, kind="stable")
    points, firsts = voxels.points_mm[order], np.unique(voxels.pieces[order], return_index=True)[1]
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
    strides = np.cumsum(np.diff(curves.arc_lengths(points), prepend=0) / (depths + diagonal))
    chosen = np.union1d(np.unique(np.floor(strides / 0.45), return_index=True)[1], [cap, len(path) - 1])
    found = voxels.search.query_ball_point(points[chosen], COVER_RADII * depths[chosen] + diagonal, return_sorted=False)
    centres = np.repeat(chosen, [len(members) for members in found])
    members = np.concatenate(found)
    own = voxels.pieces[members] == voxels.pieces[path[0]]
    centres, members = centres[own], members[own]
    covered[members] = True
    covered[path] = True
    near = curves.norm(voxels.points_mm[members] - points[centres]) < CORE_RADII * depths[centres]
    near &= (centres >= cap) & (core_of[members] < 0)
    core_of[members[near]] = path[centres[near]]
