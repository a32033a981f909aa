"""Points joined by edges, with no root yet, and the way from there to trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csgraph

from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats, Ints
from PartVesselGen.Logic.vessels.case import Branch, Tree


@dataclass(frozen=True, eq=False)
class Network:
    rows: Floats
    """As in a branch, one for each point."""
    edges: Ints

    def matrix(self, weights: Floats | None = None) -> coo_array:
        values = np.ones(len(self.edges)) if weights is None else weights
        return coo_array((values, tuple(self.edges.T.astype(np.int32))), shape=(len(self.rows),) * 2)

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(self.edges.ravel(), minlength=len(self.rows))

    @cached_property
    def twigs(self) -> list[Ints]:
        """For each free end, the points from it to the first fork or other end."""
        # Where a point has two neighbours, their sum less one of them is the other.
        sums = np.bincount(self.edges.ravel(), self.edges[:, ::-1].ravel(), len(self.rows)).astype(int).tolist()
        degrees, twigs = self.degrees.tolist(), []
        for end in np.flatnonzero(self.degrees == 1).tolist():
            twig = [end, sums[end]]
            while degrees[twig[-1]] == 2:
                twig.append(sums[twig[-1]] - twig[-2])
            twigs.append(np.array(twig))
        return twigs


def cut_loops(network: Network, widths: Floats | None = None) -> tuple[Network, int]:
    """The maximum spanning forest by width, which cuts each loop where it is thinnest, and the cuts made.

    An edge is as wide as the mean radius of its ends, unless `widths` says otherwise.
    """
    if widths is None:
        widths = network.rows[network.edges, RADIUS].mean(axis=1)
    edges, first = np.unique(np.sort(network.edges, axis=1), axis=0, return_index=True)
    real = edges[:, 0] != edges[:, 1]
    simple = Network(network.rows, edges[real])
    forest = csgraph.minimum_spanning_tree(simple.matrix(1 / (widths[first][real] + 1e-9))).tocoo()
    return Network(network.rows, np.column_stack([forest.row, forest.col])), int(real.sum()) - forest.nnz


def rooted_trees(forest: Network, root_preference: Floats) -> list[Tree]:
    """A tree for each piece with an edge, rooted at its point of highest preference, in the points' order."""
    neighbours: list[list[int]] = [[] for _ in forest.rows]
    for first, second in forest.edges.tolist():
        neighbours[first].append(second)
        neighbours[second].append(first)
    _, pieces = csgraph.connected_components(forest.matrix(), directed=False)
    by_preference = np.argsort(-root_preference, kind="stable")
    roots = by_preference[np.unique(pieces[by_preference], return_index=True)[1]]
    return [_grow(forest.rows, neighbours, root) for root in roots.tolist() if neighbours[root]]


def _grow(rows: Floats, neighbours: list[list[int]], root: int) -> Tree:
    branches: list[Branch] = []
    waiting = [([root, first], -1) for first in reversed(neighbours[root])]
    while waiting:
        path, parent = waiting.pop()
        while len(onward := [point for point in neighbours[path[-1]] if point != path[-2]]) == 1:
            path.append(onward[0])
        waiting += [([path[-1], point], len(branches)) for point in reversed(onward)]
        branches.append(Branch(rows[path], parent))
    return Tree(tuple(branches))


def network_of(tree: Tree) -> Network:
    """The tree's points, each once, root first. Edge i runs from the parent of point i + 1 to that point."""
    rows, parents, ends, count = [tree.branches[0].rows[:1]], [], {-1: 0}, 1
    for index, branch in enumerate(tree.branches):
        added = len(branch.rows) - 1
        rows.append(branch.rows[1:])
        parents += [ends[branch.parent], *range(count, count + added - 1)]
        count += added
        ends[index] = count - 1
    return Network(np.concatenate(rows), np.column_stack([parents, np.arange(1, count)]))


def disjoint_union(networks: Sequence[Network]) -> tuple[Network, Ints]:
    """The networks as one, and the number of each one's first point followed by the count of all points."""
    firsts = np.cumsum([0, *(len(network.rows) for network in networks)])
    edges = [network.edges + first for network, first in zip(networks, firsts, strict=False)]
    return Network(np.concatenate([network.rows for network in networks]), np.concatenate(edges)), firsts
