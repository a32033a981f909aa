"""Merges the centerlines of overlapping blocks of a volume into one graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, curves
from PartVesselGen.Logic.vessels.graph import Network, RootedForest, cut_loops, disjoint_union

MERGE_VOXELS = 1.5
"""Points of different blocks are duplicates if they are within this many voxels plus `MERGE_RADII` of each other."""
MERGE_RADII = 0.5
"""The part of the merge tolerance that grows with the vessel, in radii."""
MIN_LOOP_TOLERANCES = 10
"""A loop that is shorter than this many merge tolerances is an artefact of the stitching."""


@dataclass(frozen=True, eq=False)
class BlockNetwork:
    """The centerlines of one block, which reach a little way into its neighbours."""

    network: Network
    components: Ints
    """For each centerline point, its connected component of the mask in the block and its halo."""
    is_shared: Bools
    """For each point, whether it is near enough to the block's boundary that a neighbouring block may also have it."""


def merge_tolerances(rows: Floats, voxel_mm: float) -> Floats:
    """Return for each point the distance within which another block's point may be its duplicate."""
    return MERGE_VOXELS * voxel_mm + MERGE_RADII * rows[:, RADIUS]


def stitch(parts: Sequence[BlockNetwork], voxel_mm: float) -> Network:
    """Merge the blocks' centerline graphs into one, replacing duplicate points with the earlier block's."""
    whole, offsets = disjoint_union([part.network for part in parts])
    rows = whole.rows
    block_of_point = np.repeat(np.arange(len(parts)), np.diff(offsets))
    shared = np.flatnonzero(np.concatenate([part.is_shared for part in parts]))
    merged_to = np.arange(len(rows))
    if len(shared):
        merged_to[shared] = shared[_find_duplicates(rows[shared], block_of_point[shared], voxel_mm)]
    while (merged_to != merged_to[merged_to]).any():  # A point's duplicate may have been replaced in turn.
        merged_to = merged_to[merged_to]
    edges = merged_to[whole.edges]

    # Edges at replaced points duplicate the earlier block's, so they get low weight and loops are cut there first.
    replaced_ends = (edges != whole.edges).sum(axis=1)
    weights = rows[edges, RADIUS].mean(axis=1) / 1e3**replaced_ends
    order = np.argsort(-weights, kind="stable")
    edges = edges[order]
    forest, _ = cut_loops(Network(rows, edges), weights[order])

    # The block's number goes into the high bits, so that no two blocks share a component's label.
    components = np.concatenate([part.components for part in parts]) + (block_of_point << 32)
    return _with_true_loops(_reconnected(forest, merged_to, components), edges, voxel_mm)


def _pairs_within(points_mm: Floats, reaches_mm: Floats, return_sorted: bool) -> tuple[Ints, Ints]:
    """Return the index pairs of each point and every point within its reach, including itself."""
    neighbour_lists = KDTree(points_mm).query_ball_point(points_mm, reaches_mm, return_sorted=return_sorted)
    points = np.repeat(np.arange(len(points_mm)), [len(near) for near in neighbour_lists])
    return points, np.concatenate(neighbour_lists).astype(int)


def _find_duplicates(rows: Floats, block_of_point: Ints, voxel_mm: float) -> Ints:
    """For each point, return the index of its nearest duplicate in an earlier block, or else its own index."""
    tolerances_mm = merge_tolerances(rows, voxel_mm)
    points, others = _pairs_within(rows[:, XYZ], tolerances_mm, return_sorted=False)
    distances_mm = curves.norm(rows[points, XYZ] - rows[others, XYZ])
    is_in_earlier_block = block_of_point[others] < block_of_point[points]
    # Duplicates must also lie in the same lumen, so that thin vessels passing each other are not merged.
    is_in_same_lumen = distances_mm < np.maximum(rows[points, RADIUS], 0.9 * voxel_mm)
    pairs = np.flatnonzero(is_in_earlier_block & is_in_same_lumen & (distances_mm < tolerances_mm[others]))

    nearest_last = pairs[np.argsort(-distances_mm[pairs])]  # Of several assignments to one point, the last stays.
    duplicates = np.arange(len(rows))
    duplicates[points[nearest_last]] = others[nearest_last]
    return duplicates


def _reconnected(forest: Network, merged_to: Ints, components: Ints) -> Network:
    """Reconnect trees that were connected within a block. They separate if two blocks cut one loop differently."""
    tree_count, tree_of_point = csgraph.connected_components(forest.matrix(), directed=False)
    groups = DisjointSet(range(tree_count))
    edges = [forest.edges]
    order = np.argsort(components, kind="stable")
    component_starts = np.flatnonzero(np.diff(components[order])) + 1
    for members in np.split(merged_to[order], component_starts):
        if np.ptp(tree_of_point[members]) == 0:
            continue
        trees, tree_of_member = np.unique(tree_of_point[members], return_inverse=True)
        # Join the smallest group of the component's points to the rest, until only one group is left.
        while True:
            group_of_member = np.array([groups[tree] for tree in trees])[tree_of_member]
            present_groups, sizes = np.unique(group_of_member, return_counts=True)
            if len(present_groups) == 1:
                break
            is_in_smallest = group_of_member == present_groups[sizes.argmin()]
            one, other = _closest_pair(forest.rows, members[is_in_smallest], members[~is_in_smallest])
            edges.append(np.array([[one, other]]))
            groups.merge(tree_of_point[one], tree_of_point[other])
    return Network(forest.rows, np.concatenate(edges))


def _closest_pair(rows: Floats, first: Ints, second: Ints) -> tuple[int, int]:
    """Return the point of `first` and the point of `second` that are closest to each other."""
    distances_mm, nearest = KDTree(rows[second, XYZ]).query(rows[first, XYZ])
    best = distances_mm.argmin()
    return first[best], second[nearest[best]]


def _with_true_loops(forest: Network, edges: Ints, voxel_mm: float) -> Network:
    """Add back to the forest the `edges` that close a real loop of the mask, one edge for each loop.

    Edges that only close a short cycle between two blocks' copies of one vessel stay out.
    """
    rows = forest.rows
    to_key = [len(rows), 1]  # Encodes a sorted pair of point indices as one integer.
    cut_edges = edges[~np.isin(np.sort(edges) @ to_key, np.sort(forest.edges) @ to_key)]
    along_forest_mm = _rooted(forest).path_lengths
    min_loops_mm = MIN_LOOP_TOLERANCES * merge_tolerances(rows[cut_edges[:, 0]], voxel_mm)
    is_loop = along_forest_mm(*cut_edges.T) > min_loops_mm
    if not is_loop.any():
        return forest
    closing = cut_edges[is_loop]
    min_loops_mm = min_loops_mm[is_loop]

    # Where two copies overlap, several edges close the same loop. Any two of those form a short cycle together.
    later, earlier = _pairs_within(rows[closing[:, 0], XYZ], min_loops_mm, return_sorted=True)
    later_starts, later_stops = closing[later].T
    earlier_starts, earlier_stops = closing[earlier].T
    parallel_mm = along_forest_mm(later_starts, earlier_starts) + along_forest_mm(later_stops, earlier_stops)
    crossed_mm = along_forest_mm(later_starts, earlier_stops) + along_forest_mm(later_stops, earlier_starts)
    is_repeat = (earlier < later) & (np.minimum(parallel_mm, crossed_mm) < min_loops_mm[later])
    return Network(rows, np.vstack([forest.edges, np.delete(closing, later[is_repeat], axis=0)]))


def _rooted(forest: Network) -> RootedForest:
    """Root each tree of a forest at its first point."""
    graph = forest.matrix().tocsr()
    _, trees = csgraph.connected_components(graph, directed=False)
    _, roots = np.unique(trees, return_index=True)
    _, parents, _ = csgraph.dijkstra(graph, directed=False, indices=roots, min_only=True, return_predecessors=True)
    parents[roots] = roots
    return RootedForest(parents, curves.norm(forest.rows[:, XYZ] - forest.rows[parents, XYZ]))
