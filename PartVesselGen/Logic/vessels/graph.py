"""Centerlines as undirected graphs, their conversion to and from rooted trees, and the graph algorithms for both."""

from collections import defaultdict
from collections.abc import Callable, Sequence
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
        """Return the adjacency matrix, with each edge in one direction only. By default every weight is 1."""
        values = np.ones(len(self.edges)) if weights is None else weights
        first, second = self.edges.T.astype(np.int32)
        return coo_array((values, (first, second)), shape=(len(self.rows), len(self.rows)))

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(self.edges.ravel(), minlength=len(self.rows))

    @cached_property
    def terminal_paths(self) -> list[Ints]:
        """For each endpoint (degree 1), the indices of the points from it to the first fork or other endpoint."""
        is_end = self.degrees == 1
        paths = []
        for path in self.paths(starts=is_end):
            paths.append(path)
            if is_end[path[-1]]:
                paths.append(path[::-1])
        return sorted(paths, key=lambda path: path[0])

    def paths(self, stops: Sequence[int] = (), starts: Bools | None = None) -> list[Ints]:
        """Split the edges into paths between forks, endpoints and `stops`, and return each path's point indices.

        A ring that has no such point is left out. If the boolean mask `starts` is given, only the paths that have an
        end among its points are returned.
        """
        is_inner = self.degrees == 2
        is_inner[list(stops)] = False
        if starts is None:
            starts = ~is_inner
        reversed_edges = self.edges[:, ::-1]
        directed_edges = np.vstack([self.edges, reversed_edges])
        first_edges = directed_edges[starts[directed_edges[:, 0]]]
        walk = _path_walker(self, is_inner)

        paths = []
        walked_backwards = set()
        for path in first_edges.tolist():
            if tuple(path) in walked_backwards:
                continue
            walk(path)
            walked_backwards.add((path[-1], path[-2]))
            paths.append(np.array(path))
        return paths

    def without(self, paths: Sequence[Ints]) -> "Network":
        """Return the graph without the edges of these paths. Its points keep their numbers."""
        path_edges = [np.column_stack([path[:-1], path[1:]]) for path in paths]
        removed = np.vstack([self.edges[:0], *path_edges])
        is_removed = np.isin(self._edge_keys(self.edges), self._edge_keys(removed))
        return Network(self.rows, self.edges[~is_removed])

    def nearest(self, point_mm: Floats) -> int:
        """Return the index of the point that is nearest to a position."""
        return int(curves.norm(self.rows[:, XYZ] - point_mm).argmin())

    def _edge_keys(self, edges: Ints) -> Ints:
        """Encode each edge as one integer, which is the same in both directions."""
        return np.sort(edges) @ [len(self.rows), 1]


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
    edges, first_uses = np.unique(np.sort(network.edges, axis=1), axis=0, return_index=True)
    is_self_loop = edges[:, 0] == edges[:, 1]
    simple = Network(network.rows, edges[~is_self_loop])
    # SciPy only finds minimum spanning trees, so the widest edges get the lowest costs.
    costs = 1 / (widths[first_uses][~is_self_loop] + curves.TINY)
    forest = csgraph.minimum_spanning_tree(simple.matrix(costs)).tocoo()
    cut_count = len(simple.edges) - forest.nnz
    return Network(network.rows, np.column_stack([forest.row, forest.col])), cut_count


def rooted_trees(forest: Network, root_preference: Floats) -> list[Tree]:
    """Convert each connected component that has an edge to a tree, rooted where `root_preference` is highest.

    A branch ends at each fork and at each point that is marked as a junction.
    """
    _, components = csgraph.connected_components(forest.matrix(), directed=False)
    by_preference = np.argsort(-root_preference, kind="stable")
    _, first_of_component = np.unique(components[by_preference], return_index=True)
    roots = by_preference[first_of_component]
    return trees_from_roots(forest, roots[forest.degrees[roots] > 0].tolist())


def trees_from_roots(forest: Network, roots: Sequence[int]) -> list[Tree]:
    """Build the tree that is reached from each root, depth first. A branch ends at a fork, a tip or a junction."""
    is_inner = (forest.degrees == 2) & (forest.rows[:, MARK] != JUNCTION)
    is_inner[list(roots)] = False
    starts, ends = forest.edges.ravel(), forest.edges[:, ::-1].ravel()
    neighbours: dict[int, list[int]] = defaultdict(list)
    is_from_node = ~is_inner[starts]
    for start, end in zip(starts[is_from_node].tolist(), ends[is_from_node].tolist(), strict=True):
        neighbours[start].append(end)
    walk = _path_walker(forest, is_inner)

    trees = []
    for root in roots:
        branches: list[Branch] = []
        # Each entry is the first two points of a branch, and the index of its parent.
        stack = [([root, first], -1) for first in reversed(neighbours[root])]
        while stack:
            first_edge, parent = stack.pop()
            path = walk(first_edge)
            onward = [point for point in neighbours[path[-1]] if point != path[-2]]
            stack += [([path[-1], point], len(branches)) for point in reversed(onward)]
            branches.append(Branch(forest.rows.take(path, 0), parent))
        trees.append(Tree(tuple(branches)))
    return trees


def _path_walker(network: Network, is_inner: Bools) -> Callable[[list[int]], list[int]]:
    """Return what extends a path, in place, for as long as it ends at an inner point, which has two neighbours."""
    # The sum of such a point's neighbours' indices, minus one of them, is the other.
    sums = np.bincount(network.edges.ravel(), network.edges[:, ::-1].ravel(), len(network.rows)).astype(int).tolist()
    continues = is_inner.tolist()  # Lists are faster than arrays for single elements.

    def walk(path: list[int]) -> list[int]:
        previous, point = path[-2:]
        while continues[point]:
            previous, point = point, sums[point] - previous
            path.append(point)
        return path

    return walk


def network_of(tree: Tree) -> Network:
    """Convert a tree to a graph whose point 0 is the root. Edge i joins point i + 1 to its parent point."""
    rows = [tree.branches[0].rows[:1]]
    parents: list[int] = []
    last_points = {-1: 0}  # The graph index of each branch's last point, and under -1 that of the root.
    point_count = 1
    for index, branch in enumerate(tree.branches):
        new_point_count = len(branch.rows) - 1  # Its first row is its parent's last.
        rows.append(branch.rows[1:])
        parents.append(last_points[branch.parent])
        parents += range(point_count, point_count + new_point_count - 1)
        point_count += new_point_count
        last_points[index] = point_count - 1
    return Network(np.concatenate(rows), np.column_stack([parents, np.arange(1, point_count)]))


def disjoint_union(networks: Sequence[Network]) -> tuple[Network, Ints]:
    """Concatenate graphs. Also return the index of each one's first point, followed by the total point count."""
    offsets = np.cumsum([0, *(len(network.rows) for network in networks)])
    edges = [network.edges + offset for network, offset in zip(networks, offsets, strict=False)]
    return Network(np.concatenate([network.rows for network in networks]), np.concatenate(edges)), offsets


class RootedForest:
    """Finds lowest common ancestors and path lengths for many node pairs of a forest at once, by binary lifting."""

    def __init__(self, parents: Ints, lengths: Floats) -> None:
        """`parents[i]` is node i's parent (itself for a root), and `lengths[i]` is the length of that edge."""
        is_root = parents == np.arange(len(parents))
        self._depths = np.where(is_root, 0, 1)
        self.to_root = np.where(is_root, 0, lengths).astype(float)
        """The length of the path from each node to its root."""
        self._ancestors = [parents]
        """Element k holds each node's ancestor 2**k generations up, or its root if that is nearer."""
        while True:
            ancestors = self._ancestors[-1]
            twice_as_far = ancestors[ancestors]
            if (twice_as_far == ancestors).all():
                break
            self.to_root = self.to_root + self.to_root[ancestors]
            self._depths = self._depths + self._depths[ancestors]
            self._ancestors.append(twice_as_far)

    @property
    def roots(self) -> Ints:
        """The root of each node."""
        return self._ancestors[-1]

    def common_ancestor(self, first: Ints, second: Ints) -> Ints:
        """Return the lowest common ancestor of each pair of nodes. Both nodes of a pair must be in the same tree."""
        deep, shallow = np.where(self._depths[first] > self._depths[second], [first, second], [second, first])
        # Lift the deeper node to the other's depth, one bit of the difference at a time.
        difference = self._depths[deep] - self._depths[shallow]
        for bit, ancestors in enumerate(self._ancestors):
            deep = np.where((difference >> bit) & 1, ancestors[deep], deep)
        # Lift both as far as they stay apart. Their parent is then the common ancestor.
        for ancestors in reversed(self._ancestors):
            stay_apart = ancestors[deep] != ancestors[shallow]
            deep, shallow = np.where(stay_apart, [ancestors[deep], ancestors[shallow]], [deep, shallow])
        parents = self._ancestors[0]
        return np.where(deep == shallow, deep, parents[deep])

    def path_lengths(self, first: Ints, second: Ints) -> Floats:
        """Return the length of the path between each pair of nodes, which must be in the same tree."""
        return self.to_root[first] + self.to_root[second] - 2 * self.to_root[self.common_ancestor(first, second)]
