"""Skeletonises a mask with TEASAR (Sato et al.): Dijkstra shortest paths that are penalised for nearing the wall.

Paths run from the farthest uncovered voxel towards the deepest one, until their spheres cover the mask. Unlike
thinning, this cannot erase a vessel of even width, and a hole in the lumen makes no false branch.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy.ndimage import median_filter
from scipy.sparse import csgraph, csr_array

from PartVesselGen.Logic.extraction.cross_sections import half_widths
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, curves
from PartVesselGen.Logic.vessels.graph import RootedForest

CENTRING_POWER = 4
"""An edge costs its length divided by this power of its distance to the wall, which keeps paths near the axis."""
COVER_RADII = 1.15
"""A path covers the voxels within this many radii plus one voxel diagonal, and no new path starts from those."""
OVAL_SPHERES = 7
"""The window of a median filter on lumen width, which lets a path cover an oval lumen but not a side branch's mouth."""
CORE_RADII = 0.5
"""A new path joins an existing one when it comes within this many radii, so that paths never run side by side."""
CAP_SLOPE = 0.55
"""While the distance to the wall grows faster than this along a path, the path is still in the vessel's end cap."""
EDGES_AT_ONCE = 1_000_000
SPECK_DIAGONALS = 2.5
"""Connected components smaller than this many voxel diagonals are dropped as specks."""


def trace_skeleton(voxels: VoxelGraph) -> tuple[dict[int, int], int]:
    """Trace a tree of centred voxel paths through each connected component of the mask, and count the specks.

    Each skeleton voxel is mapped to its parent, in the order of tracing. A component's seed is its own parent.
    """
    depths, diagonal = voxels.depths_mm, voxels.volume.diagonal_mm
    deepest = np.zeros(voxels.components.max() + 1)
    np.maximum.at(deepest, voxels.components, depths)
    seeds = np.flatnonzero(depths == deepest[voxels.components])
    seeds = seeds[np.unique(voxels.components[seeds], return_index=True)[1]]
    adjacency = voxels.adjacency
    penalty = (depths / depths.max()) ** -CENTRING_POWER
    costs = np.repeat(penalty, np.diff(adjacency.indptr))
    for part in range(0, len(costs), EDGES_AT_ONCE):
        costs[part : part + EDGES_AT_ONCE] += penalty.take(adjacency.indices[part : part + EDGES_AT_ONCE])
    costs *= adjacency.data
    weighted = csr_array((costs, adjacency.indices, adjacency.indptr), shape=adjacency.shape)
    towards_seed = csgraph.dijkstra(weighted, indices=seeds, min_only=True, return_predecessors=True)[1]
    towards_seed[seeds] = seeds
    del costs, weighted
    distances = RootedForest(towards_seed, curves.norm(voxels.points_mm - voxels.points_mm[towards_seed])).to_root

    specks = _extents(voxels) < SPECK_DIAGONALS * diagonal
    covered, core_of = specks[voxels.components], np.full(len(depths), -1)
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
        if not started[voxels.components[far]]:
            cap = max(0, min(cap, len(whole) - 2))
            started[voxels.components[far]] = True
        path = whole[cap:]
        parents.update(zip(path[-2::-1].tolist(), path[:0:-1].tolist(), strict=True))
        core_of[path] = path
        _cover(voxels, whole, cap, covered, core_of)
    return parents, int(specks.sum())


def _extents(voxels: VoxelGraph) -> Floats:
    """Return the length of the bounding-box diagonal of each connected component."""
    order, counts = np.argsort(voxels.components, kind="stable"), np.bincount(voxels.components)
    points, firsts = voxels.points_mm[order], np.cumsum(counts) - counts
    return curves.norm(np.maximum.reduceat(points, firsts) - np.minimum.reduceat(points, firsts))


def _uncovered(order: Ints, covered: Bools) -> Iterator[int]:
    """Yield voxels in the given order, skipping any that the caller has marked as covered in the meantime."""
    for chunk in np.array_split(order, len(order) // 256 + 1):
        yield from (voxel for voxel in chunk[~covered[chunk]].tolist() if not covered[voxel])


def _cap_length(points: Floats, depths: Floats) -> int:
    """Count the voxels at the start of a path that lie in the vessel's end cap, before the path reaches the axis."""
    reach = np.searchsorted(curves.arc_lengths(points), 4 * depths.max()) + 2
    points, depths = points[:reach], depths[:reach]
    climbing = depths[None] - depths[:, None] > CAP_SLOPE * curves.norm(points[None] - points[:, None])
    return int(np.triu(climbing).any(axis=1).argmin())


def _cover(voxels: VoxelGraph, path: Ints, cap: int, covered: Bools, core_of: Ints) -> None:
    """Mark the voxels around a new path in `covered`, and map those near its axis to the path in `core_of`."""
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
    connected = voxels.components[members] == voxels.components[path[0]]
    centres, members = centres[connected], members[connected]
    covered[members] = True
    covered[path] = True
    # Voxels near the axis are far from the wall, which rules out most of them before distances are computed.
    deep = (voxels.depths_mm[members] > (1 - CORE_RADII) * depths[centres]) & (centres >= cap) & (core_of[members] < 0)
    centres, members = centres[deep], members[deep]
    near = curves.norm(voxels.points_mm[members] - points[centres]) < CORE_RADII * depths[centres]
    core_of[members[near]] = path[centres[near]]
