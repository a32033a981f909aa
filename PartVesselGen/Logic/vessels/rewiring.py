"""Changes a tree's topology by rerooting, pruning or joining, while keeping its points and vessel names."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import BRIDGED, JUNCTION, MARK, SECTION, XYZ, Floats
from PartVesselGen.Logic.vessels.graph import Network, disjoint_union, network_of, rooted_trees
from PartVesselGen.Logic.vessels.tree import Branch, Tree

TreePoint = tuple[int, Floats]
"""The index of a tree in a list, and a position on that tree in mm."""


def point_names(tree: Tree) -> list[str]:
    """Return the vessel name of each point of `network_of(tree)`. The root's name is empty."""
    return ["", *(branch.name for branch in tree.branches for _ in branch.rows[1:])]


def tree_from_network(like: Tree, network: Network, names: Sequence[str], root: int = 0) -> Tree:
    """Build one tree as `named_trees` does, with the kind and name of `like`."""
    (tree,) = named_trees(network, names, 1.0 * (np.arange(len(network.rows)) == root))
    return replace(like, branches=tree.branches)


def named_trees(forest: Network, names: Sequence[str], root_preference: Floats) -> list[Tree]:
    """Build trees as `rooted_trees` does, from a graph with a vessel name for each point.

    A new branch also starts wherever the name changes. An edge is named after its higher-numbered point.
    """
    numbered = Network(np.column_stack([forest.rows, np.arange(len(forest.rows))]), forest.edges)
    labels, trees = np.array(names), []
    for unnamed in rooted_trees(numbered, root_preference):
        branches, last = [], {-1: -1}
        for index, branch in enumerate(unnamed.branches):
            numbers = branch.rows[:, -1].astype(int)
            edge_names, parent = labels[np.maximum(numbers[:-1], numbers[1:])], last[branch.parent]
            changes = np.flatnonzero(edge_names[1:] != edge_names[:-1]) + 1
            for start, stop in pairwise([0, *changes, len(edge_names)]):
                branches.append(Branch(branch.rows[start : stop + 1, :-1], parent, str(edge_names[start])))
                parent = len(branches) - 1
            last[index] = parent
        trees.append(Tree(tuple(branches)))
    return trees


def rerooted(tree: Tree, point_mm: Floats) -> Tree:
    """Return the tree rooted at its centerline point nearest to `point_mm`."""
    network = network_of(tree)
    return tree_from_network(tree, network, point_names(tree), network.nearest(point_mm))


def pruned(tree: Tree, branch: int) -> Tree | None:
    """Return the tree without the given branch and its descendants, or None if nothing remains."""
    removed = [False] * len(tree.branches)
    for index, each in enumerate(tree.branches):
        removed[index] = index == branch or (each.parent >= 0 and removed[each.parent])
    if all(removed):
        return None
    network = network_of(tree)
    kept = ~np.repeat(removed, [len(each.rows) - 1 for each in tree.branches])
    return tree_from_network(tree, Network(network.rows, network.edges[kept]), point_names(tree))


def bridged(pieces: Sequence[Tree], links: Sequence[tuple[TreePoint, TreePoint]]) -> Tree:
    """Join trees with straight links, whose points are flagged as bridged. The result has the first tree's root."""
    networks = [network_of(piece) for piece in pieces]
    whole, offsets = disjoint_union(networks)
    searches = [KDTree(network.rows[:, XYZ]) for network in networks]
    rows, edges, names = [whole.rows], [whole.edges], [name for piece in pieces for name in point_names(piece)]
    step = sum(piece.length_mm for piece in pieces) / offsets[-1]
    for link in links:
        (one, start), (other, end) = ((piece, int(searches[piece].query(point)[1])) for piece, point in link)
        ends = np.array([networks[one].rows[start], networks[other].rows[end]])
        gap = curves.resample(ends, int(np.clip(curves.arc_lengths(ends)[-1] / step, 1, 1000)) + 2)[1:-1]
        gap[:, SECTION], gap[:, BRIDGED], gap[:, MARK] = np.nan, 1, 0
        path = [offsets[one] + start, *range(len(names), len(names) + len(gap)), offsets[other] + end]
        rows.append(gap)
        edges.append(np.array(list(pairwise(path))))
        names += [names[offsets[other] + max(end, 1)]] * len(gap)
    return tree_from_network(pieces[0], Network(np.concatenate(rows), np.concatenate(edges)), names)


def free_ends(tree: Tree) -> list[Floats]:
    """Return the centerline of each terminal branch, endpoint first. The root counts as an end unless it is a fork."""
    ends = [tree.branches[index].rows[::-1] for index in tree.tips]
    is_free = len(tree.children[-1]) == 1 and tree.branches[0].rows[0, MARK] != JUNCTION
    return [tree.branches[0].rows, *ends] if is_free else ends
