"""Skeletonises a mask with TEASAR (Sato et al.): Dijkstra shortest paths that are penalised for nearing the wall.

Paths run from the farthest uncovered voxel towards the deepest one, the seed, until their spheres cover the mask.
Unlike thinning, this cannot erase a vessel of even width, and a hole in the lumen makes no false branch.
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
SPHERE_SPACING_RADII = 0.5
"""Spheres that are about this far apart cover as well as one at every voxel."""
WIDTH_FILTER_SPHERES = 7
"""The window of a median filter on lumen width, which lets a path cover an oval lumen but not a side branch's mouth."""
JOIN_RADII = 0.5
"""A new path joins an existing one when it comes within this many radii, so that paths never run side by side."""
CAP_DEPTH_SLOPE = 0.55
"""While the distance to the wall grows faster than this along a path, the path is still in the vessel's end cap."""
MAX_CAP_RADII = 4
"""The end of a cap is looked for within this many of the path's largest radii."""
EDGES_PER_BATCH = 1_000_000
"""Edge costs are computed in batches of this size, which bounds the temporary arrays."""
SPECK_DIAGONALS = 2.5
"""Connected components smaller than this many voxel diagonals are dropped as specks."""


def trace_skeleton(voxels: VoxelGraph) -> tuple[dict[int, int], int]:
    """Trace a tree of centred voxel paths through each connected component of the mask, and count the specks.

    Each skeleton voxel is mapped to its parent, in the order of tracing. A component's seed is its own parent.
    """
    seeds = _deepest_voxels(voxels)
    towards_seed = _centred_paths_to(seeds, voxels)
    steps_mm = curves.norm(voxels.points_mm - voxels.points_mm[towards_seed])
    to_seed_mm = RootedForest(towards_seed, steps_mm).to_root

    is_speck = _component_extents(voxels) < SPECK_DIAGONALS * voxels.volume.diagonal_mm
    is_covered = is_speck[voxels.components]
    parents = {seed: seed for seed in seeds[~is_speck].tolist()}
    # For each voxel in the core around a path, the skeleton voxel at which a new path joins. Elsewhere -1.
    joins_at = np.full(len(voxels.points_mm), -1)
    joins_at[seeds] = seeds
    has_path = np.zeros(len(seeds), dtype=bool)

    for start in _uncovered(np.argsort(-to_seed_mm), is_covered):
        path_with_cap = _walk_to_skeleton(start, towards_seed, joins_at)
        cap_count = _count_cap_voxels(voxels.points_mm[path_with_cap], voxels.depths_mm[path_with_cap])
        component = voxels.components[start]
        if not has_path[component]:  # The first path keeps an edge, or the component would have no centerline.
            cap_count = max(0, min(cap_count, len(path_with_cap) - 2))
            has_path[component] = True
        path = path_with_cap[cap_count:]
        outwards = path[::-1].tolist()
        parents.update(zip(outwards[1:], outwards[:-1], strict=True))
        joins_at[path] = path
        _cover(voxels, path_with_cap, cap_count, is_covered, joins_at)
    return parents, int(is_speck.sum())


def _deepest_voxels(voxels: VoxelGraph) -> Ints:
    """Return for each connected component the first of its voxels that are farthest from the wall."""
    greatest_depths = np.zeros(voxels.components.max() + 1)
    np.maximum.at(greatest_depths, voxels.components, voxels.depths_mm)
    deepest = np.flatnonzero(voxels.depths_mm == greatest_depths[voxels.components])
    _, firsts = np.unique(voxels.components[deepest], return_index=True)
    return deepest[firsts]


def _centred_paths_to(seeds: Ints, voxels: VoxelGraph) -> Ints:
    """Return for each voxel the next one on its cheapest path to a seed. A seed points to itself."""
    adjacency = voxels.adjacency
    penalties = (voxels.depths_mm / voxels.depths_mm.max()) ** -CENTRING_POWER
    # Each edge costs its length times the sum of the penalties of its two voxels.
    costs = np.repeat(penalties, np.diff(adjacency.indptr))
    for first in range(0, len(costs), EDGES_PER_BATCH):
        batch = slice(first, first + EDGES_PER_BATCH)
        costs[batch] += penalties.take(adjacency.indices[batch])
    costs *= adjacency.data
    weighted = csr_array((costs, adjacency.indices, adjacency.indptr), shape=adjacency.shape)
    _, towards_seed, _ = csgraph.dijkstra(weighted, indices=seeds, min_only=True, return_predecessors=True)
    towards_seed[seeds] = seeds
    return towards_seed


def _component_extents(voxels: VoxelGraph) -> Floats:
    """Return the length of the bounding-box diagonal of each connected component."""
    points = voxels.points_mm[np.argsort(voxels.components, kind="stable")]
    counts = np.bincount(voxels.components)
    firsts = np.cumsum(counts) - counts
    return curves.norm(np.maximum.reduceat(points, firsts) - np.minimum.reduceat(points, firsts))


def _uncovered(order: Ints, is_covered: Bools) -> Iterator[int]:
    """Yield voxels in the given order, skipping any that the caller has marked as covered in the meantime."""
    # Most voxels are covered before their turn, and NumPy skips those a chunk at a time.
    for chunk in np.array_split(order, len(order) // 256 + 1):
        for voxel in chunk[~is_covered[chunk]].tolist():
            if not is_covered[voxel]:
                yield voxel


def _walk_to_skeleton(start: int, towards_seed: Ints, joins_at: Ints) -> Ints:
    """Return the voxels from `start` towards the seed, up to the skeleton voxel at which the path joins."""
    path = [start]
    while joins_at[path[-1]] < 0:
        path.append(towards_seed[path[-1]])
    if joins_at[path[-1]] != path[-1]:
        path.append(joins_at[path[-1]])
    return np.array(path)


def _count_cap_voxels(points_mm: Floats, depths_mm: Floats) -> int:
    """Count the voxels at the start of a path that lie in the vessel's end cap, before the path reaches the axis."""
    count = np.searchsorted(curves.arc_lengths(points_mm), MAX_CAP_RADII * depths_mm.max()) + 2
    points_mm = points_mm[:count]
    depths_mm = depths_mm[:count]
    # Element (i, j) compares voxel i with voxel j, so the upper triangle looks ahead.
    gains_mm = depths_mm[None] - depths_mm[:, None]
    is_steep = gains_mm > CAP_DEPTH_SLOPE * curves.norm(points_mm[None] - points_mm[:, None])
    is_in_cap = np.triu(is_steep).any(axis=1)
    return int(is_in_cap.argmin())


def _cover(voxels: VoxelGraph, path: Ints, cap_count: int, is_covered: Bools, joins_at: Ints) -> None:
    """Mark the voxels around a new path in `is_covered`, and map those near its axis to the path in `joins_at`."""
    points_mm = voxels.points_mm[path]
    depths_mm = voxels.depths_mm[path]
    spheres, reaches_mm = _covering_spheres(voxels, points_mm, depths_mm, cap_count)
    voxels_by_sphere = voxels.search.query_ball_point(points_mm[spheres], reaches_mm, return_sorted=False)
    # One entry for each voxel in each sphere: the sphere's position along the path, and the voxel.
    centres = np.repeat(spheres, [len(inside) for inside in voxels_by_sphere])
    members = np.fromiter(chain.from_iterable(voxels_by_sphere), int, len(centres))
    is_connected = voxels.components[members] == voxels.components[path[0]]
    centres = centres[is_connected]
    members = members[is_connected]
    is_covered[members] = True
    is_covered[path] = True

    # Voxels near the axis are far from the wall, which rules out most of them before distances are computed.
    is_deep = voxels.depths_mm[members] > (1 - JOIN_RADII) * depths_mm[centres]
    is_candidate = is_deep & (centres >= cap_count) & (joins_at[members] < 0)
    centres = centres[is_candidate]
    members = members[is_candidate]
    is_core = curves.norm(voxels.points_mm[members] - points_mm[centres]) < JOIN_RADII * depths_mm[centres]
    joins_at[members[is_core]] = path[centres[is_core]]


def _covering_spheres(voxels: VoxelGraph, points_mm: Floats, depths_mm: Floats, cap_count: int) -> tuple[Ints, Floats]:
    """Return the indices along a path at which spheres cover its lumen, and the radii of those spheres."""
    diagonal_mm = voxels.volume.diagonal_mm
    steps_radii = curves.norm(points_mm[1:] - points_mm[:-1]) / (depths_mm[1:] + diagonal_mm)
    intervals = (np.cumsum(steps_radii) / SPHERE_SPACING_RADII).astype(int)
    # Place a sphere wherever the path enters a new interval. The + 2 undoes the two differences taken along it.
    interval_starts = np.flatnonzero(intervals[1:] != intervals[:-1]) + 2
    spheres = np.array(sorted({0, cap_count, len(points_mm) - 1, *interval_starts.tolist()}))

    reaches_mm = COVER_RADII * depths_mm[spheres]
    if len(spheres) > WIDTH_FILTER_SPHERES:
        tangents = np.gradient(points_mm[spheres], axis=0)
        half_widths_mm = half_widths(voxels.volume, points_mm[spheres], tangents, depths_mm[spheres])
        reaches_mm = np.maximum(reaches_mm, median_filter(half_widths_mm, WIDTH_FILTER_SPHERES, mode="mirror"))
    return spheres, reaches_mm + diagonal_mm
