"""Represents a mask as a sparse graph of its foreground voxels, so that cost scales with vessel volume."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.shortest_paths import Edges, connected_components, shortest_paths
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, LabelVolume, curves
from PartVesselGen.Logic.vessels.volume import USE_ZARR_ADVICE, foreground_indices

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
    flat_indices: Ints
    """Each node's place in the flattened mask. They rise."""
    points_mm: Floats
    edges: Edges
    """Between the 26-connected voxels."""
    depths_mm: Floats
    """The distance transform: each voxel's distance to the wall, which on the centerline is the vessel's radius."""
    components: Ints
    """The label of each voxel's connected component."""

    @cached_property
    def search(self) -> KDTree:
        return KDTree(self.points_mm, leafsize=64, balanced_tree=False, compact_nodes=False)

    @cached_property
    def adjacency(self) -> csr_array:
        """The edges as a matrix of their lengths."""
        starts, targets, steps, step_lengths_mm = self.edges
        return csr_array((step_lengths_mm[steps], targets, starts), shape=(len(starts) - 1,) * 2)

    @cached_property
    def edge_sources(self) -> Ints:
        """The source voxel of each edge stored in `adjacency`. The target voxels are `adjacency.indices`."""
        return np.repeat(np.arange(len(self.components), dtype=np.int32), np.diff(self.edges.starts))


def build_voxel_graph(volume: LabelVolume) -> VoxelGraph:
    """Build the graph of a mask, which must be a binary uint8 array with a background border."""
    nodes, on_coarse_grid = _choose_nodes(volume)
    _check_count(len(nodes), MAX_NODES, "would have to be traced")
    _, rows, columns = volume.labels.shape
    offsets = NEIGHBOUR_STEPS @ [rows * columns, columns, 1]
    lengths_mm = curves.norm(NEIGHBOUR_STEPS @ volume.axes_mm)
    starts, targets, steps, to_background_mm = _find_edges(
        volume.labels.ravel(), nodes, on_coarse_grid, offsets, lengths_mm
    )
    edges = Edges(starts, targets, steps, np.append(lengths_mm, 2 * lengths_mm))

    at_wall = np.flatnonzero(np.isfinite(to_background_mm))
    # The wall lies half a voxel before the centre of the nearest background voxel.
    depths_mm = shortest_paths(edges, at_wall, to_background_mm[at_wall]).lengths_mm - volume.spacing_mm.min() / 2
    points_mm = volume.to_mm(np.column_stack(np.unravel_index(nodes, volume.labels.shape)).astype(float))
    return VoxelGraph(volume, nodes, points_mm, edges, depths_mm, connected_components(edges))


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


def _choose_nodes(volume: LabelVolume) -> tuple[Ints, Bools]:
    """Return the sorted flat indices of the voxels that become nodes, and which of them lie on the coarse grid.

    The coarse grid is the voxels whose three indices are all even. A large mask keeps only those, and the voxels near
    the wall. A small mask keeps every voxel, and has no coarse grid.
    """
    inside = volume.labels.ravel().view(bool)
    voxels = foreground_indices(inside)
    _check_count(len(voxels), MAX_VESSEL_VOXELS, "are labelled")
    if len(voxels) <= DENSE_NODES:
        return voxels, np.zeros(len(voxels), bool)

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


@kernel
def _find_edges(
    mask: Ints, nodes: Ints, on_coarse_grid: Bools, offsets: Ints, lengths_mm: Floats
) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the first three arrays of `Edges`, and each node's distance to any adjacent background voxel.

    Where subsampling has removed a neighbour, a node on the coarse grid is linked to the next node in that direction
    instead, two voxels away. That is always a node, as the removed voxel is deep inside.
    """
    starts = np.zeros(len(nodes) + 1, np.int32)
    targets = np.empty(len(offsets) * len(nodes), np.int32)
    steps = np.empty(len(targets), np.uint8)
    to_background_mm = np.full(len(nodes), np.inf)
    # The nodes are sorted, so the search for the neighbour at each single and double step only ever moves forwards.
    cursors = np.zeros(2 * len(offsets), np.int64)
    count = 0
    for node in range(len(nodes)):
        for direction in range(len(offsets)):
            voxel = nodes[node] + offsets[direction]
            if not mask[voxel]:
                to_background_mm[node] = min(to_background_mm[node], lengths_mm[direction])
                continue
            for step in direction, direction + len(offsets):
                target = cursors[step]
                while nodes[target] < voxel and target < len(nodes) - 1:
                    target += 1
                cursors[step] = target
                if nodes[target] == voxel:
                    targets[count], steps[count] = target, step
                    count += 1
                if nodes[target] == voxel or not on_coarse_grid[node]:
                    break
                voxel += offsets[direction]
        starts[node + 1] = count
    return starts, targets[:count], steps[:count], to_background_mm
