"""Turns centerlines into the labeller's input: a graph with a node every few mm, which has no roots and no names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from PartVesselGen.Logic.vessels import BRIDGED, RADIUS, XYZ, Bools, Floats, Ints, curves
from PartVesselGen.Logic.vessels.graph import Network, component_labels

STEP_MM = 7.0
"""The usual distance between two nodes."""
MAX_PATHS = 200
"""The labeller compares every pair of nodes, so it sees no more than this many paths between forks."""
NOT_SAMPLED = -1
POSITION_SCALE_MM = 40.0
FAR_MM = 200.0
"""Longer distances along the vessels all count as this, as does that between two separate pieces."""


@dataclass(frozen=True, eq=False)
class SampledVessels:
    """Nodes at the forks, the ends and both sides of each gap, and about `STEP_MM` apart between those."""

    points_mm: Floats
    radii_mm: Floats
    is_bridged: Bools
    edges: Ints
    along_mm: Floats
    """The distance along the vessels between each two nodes. It is infinite between separate pieces."""
    point_indices: Ints
    """For each node, the centerline point at which it lies."""

    def transformed(self, matrix: Floats) -> "SampledVessels":
        """Return a copy that is rotated or mirrored."""
        return replace(self, points_mm=self.points_mm @ matrix.T)


@dataclass(frozen=True, eq=False)
class Features:
    """What the labeller reads. The arrays may have a leading axis for a batch, and are torch's in training."""

    nodes: Floats
    """A row of features for each node."""
    pairs: Floats
    """A (node, node) matrix for each feature of a pair."""
    positions: Floats


def sample_vessels(network: Network, step_mm: float = STEP_MM) -> tuple[SampledVessels, Ints]:
    """Sample a graph of centerlines. Also return the node that stands for each point, or `NOT_SAMPLED`."""
    is_bridged = network.rows[:, BRIDGED] > 0
    gap_borders = network.edges[is_bridged[network.edges].sum(axis=1) == 1]
    components = component_labels(network.edges[:, 0], network.edges[:, 1], len(network.rows))
    _, first_points = np.unique(components, return_index=True)
    is_ring = np.bincount(components, network.degrees != 2) == 0  # It has no fork or end at which to start.
    paths = _main_paths(network, [*gap_borders[~is_bridged[gap_borders]], *first_points[is_ring]])

    points = np.concatenate(paths)
    path_of = np.repeat(np.arange(len(paths)), [len(path) for path in paths])
    arcs_mm = np.concatenate([curves.arc_lengths(network.rows[path]) for path in paths])
    is_node, nearest_nodes = _nodes_along(path_of, arcs_mm, step_mm)
    representatives = np.full(len(network.rows), NOT_SAMPLED)
    representatives[points] = points[nearest_nodes]
    chosen = np.flatnonzero(is_node)
    links = np.column_stack([chosen[:-1], chosen[1:]])[np.diff(path_of[chosen]) == 0]
    lengths_mm = arcs_mm[links[:, 1]] - arcs_mm[links[:, 0]]

    point_indices, edges = np.unique(points[links], return_inverse=True)
    is_sampled = representatives != NOT_SAMPLED
    nodes = np.where(is_sampled, np.searchsorted(point_indices, representatives), NOT_SAMPLED)
    radii_mm = np.bincount(nodes[is_sampled], network.rows[is_sampled, RADIUS]) / np.bincount(nodes[is_sampled])
    graph = Network(network.rows[point_indices], edges.reshape(-1, 2))
    along_mm = csgraph.dijkstra(graph.matrix(lengths_mm + curves.TINY).tocsr(), directed=False)
    sampled = SampledVessels(
        points_mm=graph.rows[:, XYZ],
        radii_mm=radii_mm,
        is_bridged=is_bridged[point_indices],
        edges=graph.edges,
        along_mm=along_mm.astype(np.float32),
        point_indices=point_indices,
    )
    return sampled, nodes


def _nodes_along(path_of: Ints, arcs_mm: Floats, step_mm: float) -> tuple[Bools, Ints]:
    """Choose the nodes among the points of paths that are listed one after another, given each one's arc length.

    Also return the index of the node that stands for each point.
    """
    firsts = np.flatnonzero(np.diff(path_of, prepend=-1))
    lasts = np.append(firsts[1:], len(path_of)) - 1
    lengths_mm = arcs_mm[lasts]
    is_node = np.zeros(len(path_of), bool)
    nearest_nodes = np.where(arcs_mm < lengths_mm[path_of] / 2, firsts[path_of], lasts[path_of])
    # A fork belongs to several vessels, so only a path's inner nodes stand for its inner points.
    inner = np.flatnonzero((arcs_mm > curves.TINY) & (arcs_mm < lengths_mm[path_of] - curves.TINY))
    if len(inner):
        # The paths are laid along one line, so far apart that a point's nearest is always of its own path.
        offsets_mm = 2 * lengths_mm.max() * np.arange(len(firsts))
        places_mm = arcs_mm + offsets_mm[path_of]
        split = np.unique(path_of[inner])
        steps = np.maximum(np.rint(lengths_mm[split] / step_mm), 2).astype(int)
        fractions = np.concatenate([np.arange(1, count) / count for count in steps])
        owners = np.repeat(split, steps - 1)
        chosen = inner[np.unique(_nearest(places_mm[inner], offsets_mm[owners] + fractions * lengths_mm[owners]))]
        is_node[chosen] = True
        nearest_nodes[inner] = chosen[_nearest(places_mm[chosen], places_mm[inner])]
    for ends in (firsts, lasts):
        is_node[ends] = True
        nearest_nodes[ends] = ends
    return is_node, nearest_nodes


def _nearest(rising: Floats, values: Floats) -> Ints:
    """Return the index of the nearest element to each value. A tie, whatever its rounding, goes to the earlier."""
    return np.searchsorted((rising[:-1] + rising[1:]) / 2 + curves.TINY, values)


def _main_paths(network: Network, stops: list[int]) -> list[Ints]:
    """Split a graph into at most `MAX_PATHS` paths. To get there, its smallest terminal branches are left out."""
    paths = network.paths(stops)
    while len(paths) > MAX_PATHS:
        terminal = [path for path in paths if network.degrees[path[[0, -1]]].min() == 1] or paths
        terminal.sort(key=lambda path: (network.rows[path, RADIUS] ** 2).sum())
        network = network.without(terminal[: len(terminal) // 3 + 1])
        paths = network.paths(stops)
    return paths


def padded_batch(hearts: Sequence[Features]) -> tuple[Features, Floats]:
    """Stack the features of several hearts. Also return an array that is 1 at each node, and 0 at padding."""
    shape = len(hearts), max(len(heart.nodes) for heart in hearts)
    batch = Features(
        nodes=np.zeros((*shape, hearts[0].nodes.shape[1]), np.float32),
        pairs=np.zeros((shape[0], len(hearts[0].pairs), shape[1], shape[1]), np.float32),
        positions=np.zeros((*shape, 3), np.float32),
    )
    is_node = np.zeros(shape, np.float32)
    for row, heart in enumerate(hearts):
        own = slice(len(heart.nodes))
        batch.nodes[row, own] = heart.nodes
        batch.pairs[row, :, own, own] = heart.pairs
        batch.positions[row, own] = heart.positions
        is_node[row, own] = 1
    return batch, is_node


def features_of(vessels: SampledVessels) -> Features:
    """Describe each node and each pair of nodes, on scales at which the numbers are about 1.

    The labeller was trained on these features, so any change here needs new weights.
    """
    count = len(vessels.points_mm)
    positions = (vessels.points_mm - vessels.points_mm.mean(axis=0)) / POSITION_SCALE_MM
    starts, stops = np.vstack([vessels.edges, vessels.edges[:, ::-1]]).T
    degrees = np.bincount(starts, minlength=count)
    averaging = (starts == np.arange(count)[:, None]) / degrees[:, None]  # From each node's edges to the node.
    directions = curves.unit(positions[stops] - positions[starts])
    inward = averaging @ directions  # At an end it points into the vessel, and elsewhere into the bend.
    tangents = averaging @ (directions[:, [0, 1, 2, 0, 0, 1]] * directions[:, [0, 1, 2, 1, 2, 2]])

    log_radii = np.log(np.maximum(vessels.radii_mm, 0.1))
    is_same_piece = np.isfinite(vessels.along_mm)
    piece_sizes = is_same_piece.sum(axis=1)
    along_mm = np.minimum(vessels.along_mm, FAR_MM)
    nearness = np.exp(-along_mm / 15) * is_same_piece
    nearness /= nearness.sum(axis=1, keepdims=True)
    calibres = np.clip(vessels.radii_mm, 0.1, 2.5) ** 3
    nodes = np.column_stack(
        [
            positions,
            positions - calibres @ positions / calibres.sum(),
            positions - is_same_piece @ positions / piece_sizes[:, None],
            4 * (nearness @ positions - positions),
            inward,
            2 * tangents,
            2 * log_radii,
            2 * (nearness @ log_radii - np.median(log_radii)),
            4 * (log_radii - nearness @ log_radii),
            np.eye(3)[np.minimum(degrees, 3) - 1],
            vessels.is_bridged,
            np.log(piece_sizes) / 2 - 1,
            (along_mm * is_same_piece).sum(axis=1) / piece_sizes / 50,
        ]
    )

    distances_mm = POSITION_SCALE_MM * cdist(positions, positions)
    # The cosine between the direction in which each node's vessel would go on, and that to each other node.
    ahead_mm = POSITION_SCALE_MM * ((inward * positions).sum(axis=1)[:, None] - inward @ positions.T)
    ahead = ahead_mm / (distances_mm + 1)
    pairs = [distances_mm / 40, np.exp(-distances_mm / 10), along_mm / 50, np.exp(-along_mm / 12), ahead, ahead.T]
    return Features(nodes.astype(np.float32), np.array(pairs, np.float32), positions.astype(np.float32))
