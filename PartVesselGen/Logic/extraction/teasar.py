"""Skeletonises a mask with TEASAR (Sato et al.): Dijkstra shortest paths that are penalised for nearing the wall.

Paths run from the farthest uncovered voxel towards the deepest one, the seed, until their spheres cover the mask.
Unlike thinning, this cannot erase a vessel of even width, and a hole in the lumen makes no false branch.
"""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import median_filter

from PartVesselGen.Logic.extraction.cross_sections import half_widths
from PartVesselGen.Logic.extraction.shortest_paths import shortest_paths
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, curves
from PartVesselGen.Logic.vessels.triples import length, minus, row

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
SPECK_DIAGONALS = 2.5
"""Connected components smaller than this many voxel diagonals are dropped as specks."""


def trace_skeleton(voxels: VoxelGraph) -> tuple[dict[int, int], int]:
    """Trace a tree of centred voxel paths through each connected component of the mask, and count the specks.

    Each skeleton voxel is mapped to its parent, in the order of tracing. A component's seed is its own parent.
    """
    seeds = _deepest_voxels(voxels)
    penalties = (voxels.depths_mm.max() / voxels.depths_mm) ** CENTRING_POWER
    to_seed_mm, towards_seed, _ = shortest_paths(voxels.edges, seeds, penalties=penalties)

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


def _component_extents(voxels: VoxelGraph) -> Floats:
    """Return the length of the bounding-box diagonal of each connected component."""
    lows, highs = np.full((2, 3, voxels.components.max() + 1), [[[np.inf]], [[-np.inf]]])
    for low, high, coordinates in zip(lows, highs, np.ascontiguousarray(voxels.points_mm.T), strict=True):
        np.minimum.at(low, voxels.components, coordinates)
        np.maximum.at(high, voxels.components, coordinates)
    return curves.norm((highs - lows).T)


def _uncovered(order: Ints, is_covered: Bools) -> Iterator[int]:
    """Yield voxels in the given order, skipping any that the caller has marked as covered in the meantime."""
    # Most voxels are covered before their turn, and NumPy skips those a chunk at a time.
    for chunk in np.array_split(order, len(order) // 256 + 1):
        for voxel in chunk[~is_covered[chunk]].tolist():
            if not is_covered[voxel]:
                yield voxel


@kernel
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
    spheres, reaches_mm = _covering_spheres(voxels, voxels.points_mm[path], voxels.depths_mm[path], cap_count)
    volume = voxels.volume
    half_boxes = (reaches_mm[:, None] * curves.norm(volume.inverse_axes.T) + 1e-6).astype(int)
    nodes = voxels.flat_indices, voxels.points_mm, voxels.depths_mm, voxels.components
    is_on_axis = spheres >= cap_count
    _cover_spheres(nodes, volume.labels.shape, path[spheres], reaches_mm, half_boxes, is_on_axis, is_covered, joins_at)
    is_covered[path] = True


@kernel
def _cover_spheres(
    nodes: tuple[Ints, Floats, Floats, Ints],
    shape: tuple[int, ...],
    centres: Ints,
    reaches_mm: Floats,
    half_boxes: Ints,
    is_on_axis: Bools,
    is_covered: Bools,
    joins_at: Ints,
) -> None:
    """Visit the voxels of each sphere's own component, one row of its box at a time."""
    flat_indices, points_mm, depths_mm, components = nodes
    slices, rows, columns = shape
    for sphere in range(len(centres) - 1, -1, -1):  # A voxel in several cores joins the one that is nearest the seed.
        centre = centres[sphere]
        own_row, column = divmod(flat_indices[centre], columns)
        i, j = divmod(own_row, rows)
        half_i, half_j, half_k = half_boxes[sphere, 0], half_boxes[sphere, 1], half_boxes[sphere, 2]
        core_mm = JOIN_RADII * depths_mm[centre] if is_on_axis[sphere] else 0.0
        for near_i in range(max(i - half_i, 0), min(i + half_i + 1, slices)):
            for near_j in range(max(j - half_j, 0), min(j + half_j + 1, rows)):
                row_start = (near_i * rows + near_j) * columns
                last = row_start + min(column + half_k, columns - 1)
                voxel = _first_at_least(flat_indices, row_start + max(column - half_k, 0))
                while voxel < len(flat_indices) and flat_indices[voxel] <= last:
                    distance_mm = length(minus(row(points_mm, voxel), row(points_mm, centre)))
                    if distance_mm <= reaches_mm[sphere] and components[voxel] == components[centre]:
                        is_covered[voxel] = True
                        is_core = distance_mm < core_mm and depths_mm[voxel] > depths_mm[centre] - core_mm
                        if is_core and joins_at[voxel] < 0:
                            joins_at[voxel] = centre
                    voxel += 1


@subroutine
def _first_at_least(rising: Ints, value: int) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rising[middle] < value else (low, middle)
    return low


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
