"""Changes a tree's topology by rerooting, pruning or joining, while keeping its points and vessel names."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, BRIDGED, XYZ, Floats
from PartVesselGen.Logic.vessels.case import Branch, Tree
from PartVesselGen.Logic.vessels.graph import Network, disjoint_union, network_of, rooted_trees

TreePoint = tuple[int, Floats]
"""The index of a tree in a list, and a position on that tree in mm."""


def point_names(tree: Tree) -> list[str]:
    """Return the vessel name of each point of `network_of(tree)`. The root's name is empty."""
    return ["", *(branch.name for branch in tree.branches for _ in branch.rows[1:])]


def tree_from_network(like: Tree, network: Network, names: Sequence[str], root: int = 0) -> Tree:
    """Build a tree from a graph and per-point vessel names, with the kind and name of `like`.

    A new branch starts at each fork and wherever the name changes. An edge is named after its higher-numbered point.
    """
    count = len(network.rows)
    numbered = Network(np.column_stack([network.rows, np.arange(count)]), network.edges)
    (unnamed,) = rooted_trees(numbered, 1.0 * (np.arange(count) == root))
    labels, branches, last = np.array(names), [], {-1: -1}
    for index, branch in enumerate(unnamed.branches):
        numbers = branch.rows[:, -1].astype(int)
        edge_names = labels[np.maximum(numbers[:-1], numbers[1:])]
        parent = last[branch.parent]
        for start, stop in pairwise([0, *(np.flatnonzero(edge_names[1:] != edge_names[:-1]) + 1), len(edge_names)]):
            branches.append(Branch(branch.rows[start : stop + 1, :-1], parent, str(edge_names[start])))
            parent = len(branches) - 1
        last[index] = parent
    return replace(like, branches=tuple(branches))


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
        gap[:, AREA], gap[:, BRIDGED] = np.nan, 1
        path = [offsets[one] + start, *range(len(names), len(names) + len(gap)), offsets[other] + end]
        rows.append(gap)
        edges.append(np.array(list(pairwise(path))))
        names += [names[offsets[other] + max(end, 1)]] * len(gap)
    return tree_from_network(pieces[0], Network(np.concatenate(rows), np.concatenate(edges)), names)


def free_ends(tree: Tree) -> list[Floats]:
    """Return the centerline of each terminal branch, endpoint first. The root counts as an end unless it is a fork."""
    ends = [branch.rows[::-1] for index, branch in enumerate(tree.branches) if not tree.children[index]]
    return [tree.branches[0].rows, *ends] if len(tree.children[-1]) == 1 else ends
