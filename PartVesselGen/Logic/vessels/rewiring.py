"""Changes a tree's topology by rerooting, pruning or joining, while keeping its points and vessel names."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import BRIDGED, GROWN, JUNCTION, MARK, SECTION, XYZ, Floats
from PartVesselGen.Logic.vessels.graph import Network, disjoint_union, network_of, rooted_trees, trees_from_roots
from PartVesselGen.Logic.vessels.tree import Branch, Tree

TreePoint = tuple[int, Floats]
"""The index of a tree in a list, and a position on that tree in mm."""
MAX_BRIDGE_POINTS = 1000


def point_names(tree: Tree) -> list[str]:
    """Return the vessel name of each point of `network_of(tree)`. The root's name is empty."""
    names = [""]
    for branch in tree.branches:
        names += [branch.name] * (len(branch.rows) - 1)
    return names


def tree_from_network(like: Tree, network: Network, names: Sequence[str], root: int = 0) -> Tree:
    """Convert a connected, loop-free graph to a tree that starts at point `root`, with the kind and name of `like`.

    `names` holds the vessel name of each point of the graph.
    """
    (tree,) = trees_from_roots(_numbered(network), [int(root)])
    return replace(like, branches=_split_at_name_changes(tree, np.array(names)).branches)


def named_trees(forest: Network, names: Sequence[str], root_preference: Floats) -> list[Tree]:
    """Convert each component of a forest to a tree with named branches, rooted where `root_preference` is highest.

    `names` holds the vessel name of each point, and an edge is named after its higher-numbered point. A new branch
    starts at each fork and junction, and wherever the name changes.
    """
    name_array = np.array(names)
    return [_split_at_name_changes(tree, name_array) for tree in rooted_trees(_numbered(forest), root_preference)]


def _numbered(network: Network) -> Network:
    """Add a last column that carries each point's number into the trees."""
    return Network(np.column_stack([network.rows, np.arange(len(network.rows))]), network.edges)


def _split_at_name_changes(numbered_tree: Tree, names: NDArray[np.str_]) -> Tree:
    """Split and name a tree's branches by their points' `names`. Its last column, the point numbers, is dropped."""
    branches: list[Branch] = []
    last_parts = {-1: -1}  # For each old branch, the index of the last new branch that it was split into.
    for index, branch in enumerate(numbered_tree.branches):
        numbers = branch.rows[:, -1].astype(int)
        edge_names = names[np.maximum(numbers[:-1], numbers[1:])]
        changes = np.flatnonzero(edge_names[1:] != edge_names[:-1]) + 1
        parent = last_parts[branch.parent]
        for start, stop in pairwise([0, *changes, len(edge_names)]):
            branches.append(Branch(branch.rows[start : stop + 1, :-1], parent, str(edge_names[start])))
            parent = len(branches) - 1
        last_parts[index] = parent
    return Tree(tuple(branches))


def rerooted(tree: Tree, point_mm: Floats) -> Tree:
    """Return the tree rooted at its centerline point nearest to `point_mm`."""
    network = network_of(tree)
    return tree_from_network(tree, network, point_names(tree), network.nearest(point_mm))


def pruned(tree: Tree, branch: int) -> Tree | None:
    """Return the tree without the given branch and its descendants, or None if nothing remains."""
    is_removed = [False] * len(tree.branches)
    for index, candidate in enumerate(tree.branches):
        is_descendant = candidate.parent >= 0 and is_removed[candidate.parent]
        is_removed[index] = index == branch or is_descendant
    if all(is_removed):
        return None
    network = network_of(tree)
    edge_counts = [len(each.rows) - 1 for each in tree.branches]
    is_edge_removed = np.repeat(is_removed, edge_counts)
    return tree_from_network(tree, Network(network.rows, network.edges[~is_edge_removed]), point_names(tree))


def bridged(pieces: Sequence[Tree], bridges: Sequence[tuple[TreePoint, TreePoint]]) -> Tree:
    """Join trees with straight bridges, whose points are flagged as bridged. The result has the first tree's root.

    A bridge takes the vessel name at its second end.
    """
    networks = [network_of(piece) for piece in pieces]
    whole, offsets = disjoint_union(networks)
    searches = [KDTree(network.rows[:, XYZ]) for network in networks]
    mean_step_mm = sum(piece.length_mm for piece in pieces) / len(whole.rows)
    rows = [whole.rows]
    edges = [whole.edges]
    names = [name for piece in pieces for name in point_names(piece)]
    for (start_piece, start_mm), (stop_piece, stop_mm) in bridges:
        start = offsets[start_piece] + searches[start_piece].query(start_mm)[1]
        stop = offsets[stop_piece] + searches[stop_piece].query(stop_mm)[1]
        gap_rows = _rows_between(whole.rows[[start, stop]], mean_step_mm)
        gap_points = range(len(names), len(names) + len(gap_rows))
        rows.append(gap_rows)
        edges.append(np.array(list(pairwise([start, *gap_points, stop]))))
        named_point = max(stop, offsets[stop_piece] + 1)  # A root has no name of its own.
        names += [names[named_point]] * len(gap_rows)
    return tree_from_network(pieces[0], Network(np.concatenate(rows), np.concatenate(edges)), names)


def _rows_between(ends: Floats, step_mm: float) -> Floats:
    """Interpolate at least one bridged point between two centerline rows, about `step_mm` apart."""
    count = int(np.clip(curves.arc_lengths(ends)[-1] / step_mm, 1, MAX_BRIDGE_POINTS))
    rows = curves.resample(ends, count + 2)[1:-1]
    rows[:, SECTION] = np.nan
    rows[:, BRIDGED] = 1
    rows[:, GROWN] = 0
    rows[:, MARK] = 0
    return rows


def free_ends(tree: Tree) -> list[Floats]:
    """Return the centerline of each terminal branch, endpoint first. The root counts as an end unless it is a fork."""
    ends = [tree.branches[index].rows[::-1] for index in tree.tips]
    is_root_free = len(tree.children[-1]) == 1 and tree.branches[0].rows[0, MARK] != JUNCTION
    return [tree.branches[0].rows, *ends] if is_root_free else ends
