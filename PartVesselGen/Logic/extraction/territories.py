"""Assigns each voxel to its nearest skeleton point, and finds the mask's loops from where these territories touch."""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.extraction.shortest_paths import Edges, shortest_paths
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.vessels import Floats, Ints, curves
from PartVesselGen.Logic.vessels.graph import RootedForest, component_labels

LOOP_DETOUR_RATIO = 3.0
"""Adjacent voxels close a loop if the path between them along the skeleton is this many times the direct distance."""
NEARBY_NODES = 6
"""Nodes at most this many steps apart on one path have touching territories anyway, so their border is ignored."""


@dataclass(frozen=True, eq=False)
class TerritoryBorders:
    """Pairs of adjacent voxels that lie in the territories of different paths, or of distant nodes of one path."""

    voxel_pairs: Ints
    node_pairs: Ints
    """The nodes that own the two voxels of each pair. The one that was traced earlier comes first."""
    distances_mm: Floats
    """The sum of the two voxels' distances to their nodes."""
    depths_mm: Floats
    """The smaller of the two voxels' distances to the wall."""


class Territories:
    """The geodesic Voronoi partition of a mask by its skeleton points, which are called nodes here.

    Nodes are numbered path by path, in the order of tracing.

    Attributes:
        node_voxels: The voxel of each node.
        parents: The parent node of each node. A seed is its own parent.
        forest: The nodes as rooted trees, for distances along the skeleton.
        path_of_node: The number of each node's path.
        first_nodes: The first node of each path.
        last_nodes: The last node of each path, which is its tip.
        fork_nodes: The node from which each path branches off.
        towards_skeleton: The next voxel on each voxel's way to its node. It is negative at a node.
    """

    def __init__(self, voxels: VoxelGraph, parent_voxels: dict[int, int]) -> None:
        self.voxels = voxels
        self.node_voxels = np.array(list(parent_voxels))
        self.points_mm = voxels.points_mm[self.node_voxels]
        self.radii_mm = voxels.depths_mm[self.node_voxels]

        nodes = np.arange(len(self.node_voxels))
        node_of_voxel = np.zeros(len(voxels.points_mm), dtype=np.int32)
        node_of_voxel[self.node_voxels] = nodes
        self.parents = node_of_voxel[list(parent_voxels.values())]
        self.forest = RootedForest(self.parents, curves.norm(self.points_mm - self.points_mm[self.parents]))

        starts_path = self.parents != nodes - 1
        self.path_of_node = np.cumsum(starts_path) - 1
        self.first_nodes = np.flatnonzero(starts_path)
        self.last_nodes = np.append(self.first_nodes[1:], len(nodes)) - 1
        self.fork_nodes = self.parents[self.first_nodes]

        distances_mm, self.towards_skeleton, owners = shortest_paths(voxels.edges, self.node_voxels)
        self.borders = self._find_borders(owners, distances_mm)

    def _find_borders(self, owners: Ints, distances_mm: Floats) -> TerritoryBorders:
        """Return the borders between territories, given each voxel's node and its distance to that node."""
        # Ranks jump between paths, so that one comparison rules out the pairs whose nodes are close on one path.
        node_ranks = np.arange(len(self.node_voxels)) + (NEARBY_NODES + 2) * self.path_of_node
        pairs = _rising_edges(self.voxels.edges, node_ranks.astype(np.int32)[owners], NEARBY_NODES)
        first, second = pairs.T
        return TerritoryBorders(
            voxel_pairs=pairs,
            node_pairs=owners[pairs],
            distances_mm=distances_mm[first] + distances_mm[second],
            depths_mm=np.minimum(self.voxels.depths_mm[first], self.voxels.depths_mm[second]),
        )

    def nodes_of(self, path: int) -> Ints:
        return np.arange(self.first_nodes[path], self.last_nodes[path] + 1)

    def spheres(self, nodes: Ints) -> Floats:
        """Return a row (x, y, z, radius) for each of these nodes."""
        return np.column_stack([self.points_mm[nodes], self.radii_mm[nodes]])

    def loop_closing_paths(self) -> list[list[int]]:
        """Return voxel paths that close the mask's loops, which the tree-shaped TEASAR skeleton leaves open."""
        borders = self.borders
        direct_mm = borders.distances_mm + self.radii_mm[borders.node_pairs].sum(axis=1)
        direct_mm += self.voxels.volume.diagonal_mm
        # Many pairs of voxels share one pair of nodes.
        keys, key_numbers = np.unique(borders.node_pairs @ [len(self.parents), 1], return_inverse=True)
        along_skeleton_mm = self.forest.path_lengths(*np.divmod(keys, len(self.parents)))[key_numbers]
        closing = np.flatnonzero(along_skeleton_mm > LOOP_DETOUR_RATIO * direct_mm)

        # Each region of contact gets one path, through its widest point.
        regions = self._contact_regions(borders.node_pairs[closing])
        widest_first = np.argsort(-borders.depths_mm[closing], kind="stable")
        _, first_of_region = np.unique(regions[widest_first], return_index=True)
        crossings = borders.voxel_pairs[closing[widest_first[first_of_region]]]
        return [self._path_to_node(one)[::-1] + self._path_to_node(other) for one, other in crossings.tolist()]

    def _contact_regions(self, node_pairs: Ints) -> Ints:
        """Return a region label for each pair of nodes whose territories touch.

        Pairs whose nodes follow each other on the skeleton belong to one region of contact.
        """
        count = len(self.node_voxels)
        first, second = node_pairs.T
        is_involved = np.zeros(count, dtype=bool)
        is_involved[node_pairs] = True
        is_involved[self.parents[is_involved]] = True
        children = np.flatnonzero(is_involved & is_involved[self.parents])
        labels = component_labels(np.append(first, children), np.append(second, self.parents[children]), count)
        return labels[first]

    def _path_to_node(self, voxel: int) -> list[int]:
        """Return the voxels on the shortest path from a voxel to the skeleton."""
        path = [voxel]
        while self.towards_skeleton[path[-1]] >= 0:
            path.append(int(self.towards_skeleton[path[-1]]))
        return path


@kernel
def _rising_edges(edges: Edges, ranks: Ints, margin: int) -> Ints:
    """Return the pairs of adjacent voxels in which the second's rank is higher by more than the margin."""
    starts, targets, _, _ = edges
    pairs = np.empty((len(targets) // 2, 2), np.int32)
    count = 0
    for voxel in range(len(ranks)):
        for edge in range(starts[voxel], starts[voxel + 1]):
            if ranks[targets[edge]] > ranks[voxel] + margin:
                pairs[count, 0], pairs[count, 1] = voxel, targets[edge]
                count += 1
    return pairs[:count].copy()
