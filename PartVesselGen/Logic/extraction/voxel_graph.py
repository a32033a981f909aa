"""Represents a mask as a sparse graph of its foreground voxels, so that cost scales with vessel volume."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, LabelVolume, curves
from PartVesselGen.Logic.vessels.volume import USE_ZARR_ADVICE

MAX_VESSEL_VOXELS = 12_000_000
"""The largest number of foreground voxels in a mask that is traced in memory."""
MAX_NODES = 2_000_000
"""The largest number of nodes. A node takes up to 1 kB while the skeleton is traced."""
DENSE_NODES = 500_000
"""In a mask with more voxels than this, only every second voxel along each axis is a node, except near the wall."""
SHELL_VOXELS = 2
"""In a subsampled mask, every voxel within this distance of the wall is still a node."""

NEIGHBOUR_STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
"""The index offsets of a voxel's 26 neighbours. Steps i and -1 - i are opposite, and the last 13 lead forwards."""


@dataclass(frozen=True, eq=False)
class VoxelGraph:
    """A mask's foreground voxels as graph nodes. In a large mask, the interior is subsampled (see `DENSE_NODES`)."""

    volume: LabelVolume
    points_mm: Floats
    adjacency: csr_array
    """The adjacency matrix of the 26-connected voxels, weighted by the distance between their centres."""
    depths_mm: Floats
    """The distance transform: each voxel's distance to the wall, which on the centerline is the vessel's radius."""
    components: Ints
    """The label of each voxel's connected component."""

    @cached_property
    def search(self) -> KDTree:
        return KDTree(self.points_mm, leafsize=32, balanced_tree=False)

    @cached_property
    def edge_sources(self) -> Ints:
        """The source voxel of each edge stored in `adjacency`. The target voxels are `adjacency.indices`."""
        return np.repeat(np.arange(len(self.components), dtype=np.int32), np.diff(self.adjacency.indptr))


def build_voxel_graph(volume: LabelVolume) -> VoxelGraph:
    """Build the graph of a mask, which must be a binary uint8 array with a background border."""
    check_vessel_voxels(volume)
    nodes, on_coarse_grid = _choose_nodes(volume)
    count = len(nodes)
    _check_count(count, MAX_NODES, "would have to be traced")
    neighbours, is_double_step, to_background_mm = _find_neighbours(volume, nodes, on_coarse_grid)

    # Convert the table of neighbours to the three arrays of the CSR format.
    has_edge = neighbours.T >= 0
    targets = neighbours.T[has_edge]
    lengths_mm = np.broadcast_to(_step_lengths(volume), has_edge.shape)[has_edge]
    if on_coarse_grid is not None:
        lengths_mm[is_double_step.T[has_edge]] *= 2
    row_starts = np.concatenate([[0], np.cumsum(has_edge.sum(axis=1))]).astype(np.int32)
    edge_count = len(targets)
    del neighbours, is_double_step, has_edge  # These tables are large, and the next step copies the edges.

    # An extra node stands for the background, so that one run of Dijkstra gives the whole distance transform.
    wall_nodes = np.flatnonzero(np.isfinite(to_background_mm)).astype(np.int32)
    lengths_mm = np.append(lengths_mm, to_background_mm[wall_nodes])
    targets = np.append(targets, wall_nodes)
    all_row_starts = np.append(row_starts, np.int32(len(targets)))
    with_background = csr_array((lengths_mm, targets, all_row_starts), shape=(count + 1, count + 1))
    # The wall lies half a voxel before the centre of the nearest background voxel.
    depths_mm = csgraph.dijkstra(with_background, indices=count)[:count] - volume.spacing_mm.min() / 2

    adjacency = csr_array((lengths_mm[:edge_count], targets[:edge_count], row_starts), shape=(count, count))
    points_mm = volume.to_mm(np.column_stack(np.unravel_index(nodes, volume.labels.shape)))
    _, components = csgraph.connected_components(adjacency, connection="strong")
    return VoxelGraph(volume, points_mm, adjacency, depths_mm, components)


def check_vessel_voxels(volume: LabelVolume, may_hold_heart: bool = False) -> None:
    """Refuse a mask with too many foreground voxels.

    A coronary mask may be twice as large, as its aorta and chambers are removed before it is traced.
    """
    limit = 2 * MAX_VESSEL_VOXELS if may_hold_heart else MAX_VESSEL_VOXELS
    _check_count(int(np.count_nonzero(volume.labels)), limit, "are labelled")


def _check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        advice = f"Check that the vessels alone are labelled. {USE_ZARR_ADVICE}"
        raise InputError(f"{count:,} of its voxels {what}, and the limit is {limit:,}. {advice}")


def _step_lengths(volume: LabelVolume) -> Floats:
    return curves.norm(NEIGHBOUR_STEPS @ volume.axes_mm)


def _choose_nodes(volume: LabelVolume) -> tuple[Ints, Bools | None]:
    """Return the sorted flat indices of the voxels that become nodes, and which of them lie on the coarse grid.

    The coarse grid is the voxels whose three indices are all even. A large mask keeps only those, and the voxels near
    the wall. A small mask keeps every voxel, and the second result is None.
    """
    inside = volume.labels.ravel().view(bool)
    voxels = np.flatnonzero(inside)
    if len(voxels) <= DENSE_NODES:
        return voxels, None

    # Erode along one axis after another, visiting only the voxels that are left.
    _, rows, columns = volume.labels.shape
    is_interior = inside.copy()
    remaining = voxels
    for _ in range(SHELL_VOXELS):
        for stride in (1, columns, rows * columns):
            stays = is_interior[remaining - stride] & is_interior[remaining + stride]
            is_interior[remaining[~stays]] = False
            remaining = remaining[stays]

    on_coarse_grid = np.ones(len(voxels), bool)
    for indices in np.unravel_index(voxels, volume.labels.shape):
        on_coarse_grid &= indices % 2 == 0
    is_node = on_coarse_grid | ~is_interior[voxels]
    return voxels[is_node], on_coarse_grid[is_node]


def _find_neighbours(volume: LabelVolume, nodes: Ints, on_coarse_grid: Bools | None) -> tuple[Ints, Bools, Floats]:
    """Return each node's 26-connected neighbours, and its distance to the adjacent background.

    `nodes` and `on_coarse_grid` come from `_choose_nodes`. Where subsampling has removed a neighbour, a node on the
    coarse grid is linked to the next node in that direction instead, two voxels away.

    Returns:
        neighbours: Shape (26, nodes). The index of the node in each direction of `NEIGHBOUR_STEPS`, or -1.
        is_double_step: Shape (26, nodes). Whether that node is two voxels away.
        to_background_mm: Each node's distance to its nearest adjacent background voxel, or infinity if it has none.
    """
    inside = volume.labels.ravel().view(bool)
    _, rows, columns = volume.labels.shape
    step_lengths_mm = _step_lengths(volume)
    neighbours = np.full((len(NEIGHBOUR_STEPS), len(nodes)), -1, np.int32)
    is_double_step = np.zeros(neighbours.shape, bool)
    to_background_mm = np.full(len(nodes), np.inf)
    for step, offset in enumerate(NEIGHBOUR_STEPS @ [rows * columns, columns, 1]):
        leads_inside = inside[nodes + offset]
        np.minimum(to_background_mm, step_lengths_mm[step], out=to_background_mm, where=~leads_inside)
        if offset < 0:  # Each edge is found from its first node, and entered in both directions.
            continue
        opposite_step = -1 - step
        sources = np.flatnonzero(leads_inside)
        # `nodes` is sorted, so a binary search turns a flat voxel index into a node index.
        targets = np.searchsorted(nodes, nodes[sources] + offset)
        if on_coarse_grid is not None:
            # A voxel that subsampling removed is deep inside, so the coarse grid voxel beyond it is always a node.
            has_target = nodes[targets] == nodes[sources] + offset
            jumps = np.flatnonzero(~has_target & on_coarse_grid[sources])
            targets[jumps] = np.searchsorted(nodes, nodes[sources[jumps]] + 2 * offset)
            has_target[jumps] = True
            is_double_step[step, sources[jumps]] = True
            is_double_step[opposite_step, targets[jumps]] = True
            sources = sources[has_target]
            targets = targets[has_target]
        neighbours[step, sources] = targets
        neighbours[opposite_step, targets] = sources
    return neighbours, is_double_step, to_background_mm
