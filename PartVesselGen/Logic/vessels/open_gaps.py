"""Opens a tree's bridged gaps again, so that a solid or a picture made from it has no lumen where none was seen."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import BRIDGED, RADIUS, XYZ
from PartVesselGen.Logic.vessels.graph import Network, component_labels, network_of, rooted_trees
from PartVesselGen.Logic.vessels.rewiring import point_names, tree_from_network
from PartVesselGen.Logic.vessels.tree import Tree


def lumen_pieces(tree: Tree, grid_mm: float) -> list[Tree]:
    """Split a tree at its bridged gaps, into pieces that stay apart on a grid with the resolution `grid_mm`."""
    if not tree.has_gaps:
        return [tree]
    lumen = _without_bridges(network_of(with_widened_gaps(tree, grid_mm)))
    upstream_first = -np.arange(len(lumen.rows))
    return [replace(tree, branches=piece.branches) for piece in rooted_trees(lumen, upstream_first)]


def with_widened_gaps(tree: Tree, grid_mm: float = 0.0) -> Tree:
    """Flag more points as bridged, until the walls across each gap are `grid_mm` plus the median radius apart.

    A tube ends in a hemisphere, so otherwise the two ends would close a short gap, which would look like a stenosis.
    """
    if not tree.has_gaps:
        return tree
    network = network_of(tree)
    points_mm = network.rows[:, XYZ]
    radii_mm = network.rows[:, RADIUS]
    clearance_mm = grid_mm + curves.median(radii_mm)
    reach_mm = 2 * radii_mm.max() + clearance_mm
    search = KDTree(points_mm)
    lumen = _without_bridges(network)
    pieces = component_labels(lumen.edges[:, 0], lumen.edges[:, 1], len(points_mm))
    is_lumen = lumen.degrees > 0

    def is_clear_of_other_pieces(point: int) -> bool:
        near = np.array(search.query_ball_point(points_mm[point], reach_mm))
        others = near[is_lumen[near] & (pieces[near] != pieces[point])]
        between_walls_mm = curves.norm(points_mm[others] - points_mm[point]) - radii_mm[others] - radii_mm[point]
        return bool((between_walls_mm >= clearance_mm).all())

    ends_at_gaps = [path for path in lumen.terminal_paths if network.degrees[path[0]] > 1]
    for path in reversed(ends_at_gaps):  # The downstream side of a gap gives way first.
        for point in path[:-1]:
            if is_clear_of_other_pieces(point):
                break
            is_lumen[point] = False
    network.rows[~is_lumen, BRIDGED] = 1
    return tree_from_network(tree, network, point_names(tree))


def _without_bridges(network: Network) -> Network:
    """Return the graph without the edges that touch a bridged point."""
    is_bridged = network.rows[:, BRIDGED] > 0
    return Network(network.rows, network.edges[~is_bridged[network.edges].any(axis=1)])
