"""Turns a voxel skeleton into trees and the connections that close their loops, without spurs."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from PartVesselGen.Logic.extraction.false_branches import false_branch_voxels
from PartVesselGen.Logic.extraction.teasar import trace_skeleton
from PartVesselGen.Logic.extraction.territories import Territories
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.vessels import MARK, RADIUS, XYZ, Floats, Ints, Quality, Tree, curves, make_rows
from PartVesselGen.Logic.vessels.connections import split_loops
from PartVesselGen.Logic.vessels.graph import Network, rooted_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores

SPUR_RADII = 1.2
"""A terminal branch is a spur if it protrudes from its parent by less than this many of its own radii."""
SPUR_DIAGONALS = 1.2
"""A terminal branch is also a spur if it protrudes from its parent by less than this many voxel diagonals."""


def skeleton_trees(
    voxels: VoxelGraph, is_connection: Callable[[Floats], bool]
) -> tuple[list[Tree], list[Floats], Quality]:
    """Skeletonise the mask into one tree per connected component.

    `is_connection` gets the centerline array of each loop's thinnest vessel. If it returns True, that vessel is kept
    as a connection (an anastomosis). Otherwise the loop is cut there.

    Returns:
        The trees, the centerline array of each connection, and the counts of specks dropped and loops cut.
    """
    parents, speck_count = trace_skeleton(voxels)
    has_only_seeds = all(parent == child for child, parent in parents.items())
    if has_only_seeds:
        return [], [], Quality()
    diagonal_mm = voxels.volume.diagonal_mm
    network = _without_spurs(_skeleton_network(voxels, parents), diagonal_mm)
    forest, connections, cut_count = split_loops(network, is_connection)
    if cut_count:
        forest = _without_spurs(forest, diagonal_mm)
    trees = rooted_trees(forest, inlet_scores(forest))
    quality = Quality(pieces_dropped=speck_count, loops_cut=cut_count)
    return trees, [network.rows[path] for path in connections], quality


def _skeleton_network(voxels: VoxelGraph, parents: dict[int, int]) -> Network:
    """Return the skeleton as a graph, without its false branches and with the mask's loops closed."""
    while True:
        territories = Territories(voxels, parents)
        dropped = false_branch_voxels(territories)
        if not dropped:
            break
        parents = {child: parent for child, parent in parents.items() if child not in dropped}

    voxel_edges = [(parent, child) for child, parent in parents.items() if parent != child]
    for path in territories.loop_closing_paths():
        voxel_edges.extend(pairwise(path))
    skeleton_voxels, renumbered = np.unique(voxel_edges, return_inverse=True)
    rows = make_rows(voxels.points_mm[skeleton_voxels], voxels.depths_mm[skeleton_voxels])
    edges = np.unique(np.sort(renumbered.reshape(-1, 2)), axis=0)
    return Network(rows, edges)


def _without_spurs(network: Network, diagonal_mm: float) -> Network:
    """Prune spurs until none is left."""
    while True:
        pruned = _without_shortest_spurs(network, diagonal_mm)
        if len(pruned.edges) == len(network.edges):
            return network
        network = pruned


def _without_shortest_spurs(network: Network, diagonal_mm: float) -> Network:
    """Remove the shortest spur at each fork. Only one is removed, because its sibling may be the vessel's real end."""
    spur_at_fork: dict[int, Ints] = {}
    protrusion_at_fork: dict[int, float] = {}
    for from_tip in network.terminal_paths:
        fork = from_tip[-1]
        if network.degrees[fork] <= 2:
            continue
        path = from_tip[::-1]
        rows = network.rows[path]
        protrusion_mm = (curves.norm(rows[:, XYZ] - rows[0, XYZ]) + rows[:, RADIUS]).max() - rows[0, RADIUS]
        needed_mm = max(SPUR_RADII * curves.median(rows[:, RADIUS]), SPUR_DIAGONALS * diagonal_mm)
        is_spur = protrusion_mm < needed_mm and not rows[1:, MARK].any()
        if is_spur and protrusion_mm < protrusion_at_fork.get(fork, np.inf):
            spur_at_fork[fork] = path[1:]
            protrusion_at_fork[fork] = protrusion_mm

    is_pruned = np.zeros(len(network.rows), dtype=bool)
    for spur in spur_at_fork.values():
        is_pruned[spur] = True
    return Network(network.rows, network.edges[~is_pruned[network.edges].any(axis=1)])
