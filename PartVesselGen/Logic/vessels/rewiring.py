"""Changes to how a tree hangs together. Every stretch keeps its points, flags and name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, BRIDGED, Floats
from PartVesselGen.Logic.vessels.case import Branch, Tree
from PartVesselGen.Logic.vessels.graph import Network, disjoint_union, network_of, rooted_trees

Place = tuple[int, Floats]
"""A piece's number, and a point of it."""


def point_names(tree: Tree) -> list[str]:
    """For each point of `network_of`, the name of the stretch that leads to it."""
    return ["", *(branch.name for branch in tree.branches for _ in branch.rows[1:])]


def rebuilt(like: Tree, network: Network, names: Sequence[str], root: int = 0) -> Tree:
    """Branches also end where the name changes. An edge has the name of its later point in the network."""
    count = len(network.rows)
    (plain,) = rooted_trees(
        Network(np.column_stack([network.rows, np.arange(count)]), network.edges), 1.0 * (np.arange(count) == root)
    )
    labels, branches, last = np.array(names), [], {-1: -1}
    for index, branch in enumerate(plain.branches):
        numbers = branch.rows[:, -1].astype(int)
        steps = labels[np.maximum(numbers[:-1], numbers[1:])]
        parent = last[branch.parent]
        for start, stop in pairwise([0, *(np.flatnonzero(steps[1:] != steps[:-1]) + 1), len(steps)]):
            branches.append(Branch(branch.rows[start : stop + 1, :-1], parent, str(steps[start])))
            parent = len(branches) - 1
        last[index] = parent
    return replace(like, branches=tuple(branches))


def rerooted(tree: Tree, point_mm: Floats) -> Tree:
    """Rooted at its point nearest to this one."""
    network = network_of(tree)
    return rebuilt(tree, network, point_names(tree), int(curves.norm(network.rows[:, :3] - point_mm).argmin()))


def pruned(tree: Tree, branch: int) -> Tree | None:
    """Without the branch and all that it feeds; None if nothing is left."""
    gone = [False] * len(tree.branches)
    for index, each in enumerate(tree.branches):
        gone[index] = index == branch or (each.parent >= 0 and gone[each.parent])
    if all(gone):
        return None
    network = network_of(tree)
    kept = ~np.repeat(gone, [len(each.rows) - 1 for each in tree.branches])
    return rebuilt(tree, Network(network.rows, network.edges[kept]), point_names(tree))


def bridged(pieces: Sequence[Tree], links: Sequence[tuple[Place, Place]]) -> Tree:
    """One tree with the first piece's root. Flagged points are drawn straight across each link."""
    networks = [network_of(piece) for piece in pieces]
    whole, firsts = disjoint_union(networks)
    searches = [KDTree(network.rows[:, :3]) for network in networks]
    rows, edges, names = [whole.rows], [whole.edges], [name for piece in pieces for name in point_names(piece)]
    step = sum(piece.length_mm for piece in pieces) / firsts[-1]
    for link in links:
        (one, start), (other, end) = ((piece, int(searches[piece].query(point)[1])) for piece, point in link)
        ends = np.array([networks[one].rows[start], networks[other].rows[end]])
        gap = curves.resample(ends, int(np.clip(curves.arc_lengths(ends)[-1] / step, 1, 1000)) + 2)[1:-1]
        gap[:, AREA], gap[:, BRIDGED] = np.nan, 1
        path = [firsts[one] + start, *range(len(names), len(names) + len(gap)), firsts[other] + end]
        rows.append(gap)
        edges.append(np.array(list(pairwise(path))))
        names += [names[firsts[other] + max(end, 1)]] * len(gap)
    return rebuilt(pieces[0], Network(np.concatenate(rows), np.concatenate(edges)), names)


def free_ends(tree: Tree) -> list[Floats]:
    """For each tip, and the root unless it forks, the rows of its branch from that end inwards."""
    ends = [branch.rows[::-1] for index, branch in enumerate(tree.branches) if not tree.children[index]]
    return [tree.branches[0].rows, *ends] if len(tree.children[-1]) == 1 else ends
