"""Centerlines as undirected graphs, their conversion to and from rooted trees, and the graph algorithms for both."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csgraph

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import JUNCTION, MARK, RADIUS, XYZ, Bools, Floats, Ints
from PartVesselGen.Logic.vessels.tree import Branch, Tree


@dataclass(frozen=True, eq=False)
class Network:
    """An undirected graph of centerline points. `rows` has one row per point, with the columns of `Branch.rows`."""

    rows: Floats
    edges: Ints

    def matrix(self, weights: Floats | None = None) -> coo_array:
        values = np.ones(len(self.edges)) if weights is None else weights
        return coo_array((values, tuple(self.edges.T.astype(np.int32))), shape=(len(self.rows),) * 2)

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(self.edges.ravel(), minlength=len(self.rows))

    @cached_property
    def terminal_paths(self) -> list[Ints]:
        """For each endpoint (degree 1), the indices of the points from it to the first fork or other endpoint."""
        is_end = self.degrees == 1
        paths = [path for both in self.paths(starts=is_end) for path in (both, both[::-1]) if is_end[path[0]]]
        return sorted(paths, key=lambda path: path[0])

    def paths(self, stops: Sequence[int] = (), starts: Bools | None = None) -> list[Ints]:
        """Split the edges into paths between forks, endpoints and `stops`. A ring that has none of these is left out.

        If `starts` marks some points, only the paths that have an end among those are returned.
        """
        # For a point of degree 2, the sum of its neighbours' indices minus one of them is the other.
        sums = np.bincount(self.edges.ravel(), self.edges[:, ::-1].ravel(), len(self.rows)).astype(int).tolist()
        inner = self.degrees == 2
        inner[list(stops)] = False
        directed, is_inner = np.vstack([self.edges, self.edges[:, ::-1]]), inner.tolist()
        paths, done = [], set()
        for path in directed[(~inner if starts is None else starts)[directed[:, 0]]].tolist():
            if tuple(path) not in done:
                while is_inner[path[-1]]:
                    path.append(sums[path[-1]] - path[-2])
                done.add((path[-1], path[-2]))
                paths.append(np.array(path))
        return paths

    def without(self, paths: Sequence[Ints]) -> "Network":
        """Return the graph without the edges of these paths. Its points keep their numbers."""
        pairs = [np.column_stack([path[:-1], path[1:]]) for path in paths]
        keys, gone = (
            np.sort(edges) @ [len(self.rows), 1] for edges in (self.edges, np.vstack([self.edges[:0], *pairs]))
        )
        return Network(self.rows, self.edges[~np.isin(keys, gone)])

    def nearest(self, point_mm: Floats) -> int:
        return int(curves.norm(self.rows[:, XYZ] - point_mm).argmin())


def component_labels(first: Ints, second: Ints, count: int) -> Ints:
    """Label the connected components of the undirected graph with `count` nodes and edges `first[i]`-`second[i]`."""
    adjacency = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return csgraph.connected_components(adjacency, directed=False)[1]


def cut_loops(network: Network, widths: Floats | None = None) -> tuple[Network, int]:
    """Cut each cycle at its thinnest edge, and return the resulting maximum spanning forest and the number of cuts.

    By default an edge's width is the mean radius of its two points.
    """
    if widths is None:
        widths = network.rows[network.edges, RADIUS].mean(axis=1)
    edges, first = np.unique(np.sort(network.edges, axis=1), axis=0, return_index=True)
    proper = edges[:, 0] != edges[:, 1]
    simple = Network(network.rows, edges[proper])
    forest = csgraph.minimum_spanning_tree(simple.matrix(1 / (widths[first][proper] + 1e-9))).tocoo()
    return Network(network.rows, np.column_stack([forest.row, forest.col])), int(proper.sum()) - forest.nnz


def rooted_trees(forest: Network, root_preference: Floats) -> list[Tree]:
    """Convert each connected component that has an edge to a tree, rooted where `root_preference` is highest.

    A branch ends at each fork and at each point that is marked as a junction.
    """
    neighbours: list[list[int]] = [[] for _ in forest.rows]
    for first, second in forest.edges.tolist():
        neighbours[first].append(second)
        neighbours[second].append(first)
    _, components = csgraph.connected_components(forest.matrix(), directed=False)
    by_preference = np.argsort(-root_preference, kind="stable")
    roots = by_preference[np.unique(components[by_preference], return_index=True)[1]]
    junctions = set(np.flatnonzero(forest.rows[:, MARK] == JUNCTION).tolist())
    return [_tree_from_root(forest.rows, neighbours, junctions, root) for root in roots.tolist() if neighbours[root]]


def _tree_from_root(rows: Floats, neighbours: list[list[int]], junctions: set[int], root: int) -> Tree:
    branches: list[Branch] = []
    stack = [([root, first], -1) for first in reversed(neighbours[root])]
    while stack:
        path, parent = stack.pop()
        while len(onward := [point for point in neighbours[path[-1]] if point != path[-2]]) == 1:
            if path[-1] in junctions:
                break
            path.append(onward[0])
        stack += [([path[-1], point], len(branches)) for point in reversed(onward)]
        branches.append(Branch(rows[path], parent))
    return Tree(tuple(branches))


def network_of(tree: Tree) -> Network:
    """Convert a tree to a graph whose point 0 is the root. Edge i joins point i + 1 to its parent point."""
    rows, parents, ends, count = [tree.branches[0].rows[:1]], [], {-1: 0}, 1
    for index, branch in enumerate(tree.branches):
        added = len(branch.rows) - 1
        rows.append(branch.rows[1:])
        parents += [ends[branch.parent], *range(count, count + added - 1)]
        count += added
        ends[index] = count - 1
    return Network(np.concatenate(rows), np.column_stack([parents, np.arange(1, count)]))


def disjoint_union(networks: Sequence[Network]) -> tuple[Network, Ints]:
    """Concatenate graphs. Also return the index of each one's first point, followed by the total point count."""
    offsets = np.cumsum([0, *(len(network.rows) for network in networks)])
    edges = [network.edges + offset for network, offset in zip(networks, offsets, strict=False)]
    return Network(np.concatenate([network.rows for network in networks]), np.concatenate(edges)), offsets


class RootedForest:
    """Finds lowest common ancestors and path lengths for many node pairs of a forest at once, by binary lifting."""

    def __init__(self, parents: Ints, lengths: Floats) -> None:
        """`parents[i]` is node i's parent (itself for a root), and `lengths[i]` is the length of that edge."""
        self._jumps = [parents]
        self._levels = (parents != np.arange(len(parents))).astype(int)
        self.to_root = lengths * self._levels
        while ((jump := self._jumps[-1]) != jump[jump]).any():
            self.to_root, self._levels = self.to_root + self.to_root[jump], self._levels + self._levels[jump]
            self._jumps.append(jump[jump])

    @property
    def roots(self) -> Ints:
        return self._jumps[-1]

    def common_ancestor(self, first: Ints, second: Ints) -> Ints:
        """Return the lowest common ancestor of each pair of nodes. Both nodes of a pair must be in the same tree."""
        deep, shallow = np.where(self._levels[first] > self._levels[second], [first, second], [second, first])
        climb = self._levels[deep] - self._levels[shallow]
        for power, jump in enumerate(self._jumps):
            deep = np.where(climb >> power & 1, jump[deep], deep)
        for jump in reversed(self._jumps):
            deep, shallow = np.where(jump[deep] != jump[shallow], [jump[deep], jump[shallow]], [deep, shallow])
        return np.where(deep == shallow, deep, self._jumps[0][deep])

    def path_lengths(self, first: Ints, second: Ints) -> Floats:
        return self.to_root[first] + self.to_root[second] - 2 * self.to_root[self.common_ancestor(first, second)]
