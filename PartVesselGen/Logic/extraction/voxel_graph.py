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

MAX_VESSEL_VOXELS, MAX_NODES = 12_000_000, 2_000_000
"""A node takes up to 1 kB while the skeleton is traced."""
DENSE_NODES, SHELL_VOXELS = 500_000, 2
"""In a mask with more voxels than this, only every second voxel along each axis is a node, except near the wall."""

STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
MAX_HOLE_VOXELS = 4
ENCLOSING_LINES = 12
"""A background voxel is a hole if this many of the 13 grid lines through it meet foreground on both sides. A cavity has
13, a pinhole 12, and the gap between two vessels at most 9."""


@dataclass(frozen=True, eq=False)
class VoxelGraph:
    volume: LabelVolume
    points_mm: Floats
    adjacency: csr_array
    """The adjacency matrix of the 26-connected voxels, weighted by the distance between their centres."""
    depths_mm: Floats
    """The distance transform: each voxel's distance to the wall, which on the centerline is the vessel's radius."""
    components: Ints

    @cached_property
    def search(self) -> KDTree:
        return KDTree(self.points_mm, leafsize=32, balanced_tree=False)

    @cached_property
    def edge_sources(self) -> Ints:
        """The source voxel of each edge stored in `adjacency`. The target voxels are `adjacency.indices`."""
        return np.repeat(np.arange(len(self.components), dtype=np.int32), np.diff(self.adjacency.indptr))


def build_voxel_graph(volume: LabelVolume) -> VoxelGraph:
    """Build the graph of a mask, which must be bytes of 0 and 1 with a background border."""
    check_vessel_voxels(volume)
    inside, shape = volume.labels.ravel().view(bool), volume.labels.shape
    flat, on_lattice = _nodes(inside, shape)
    _check_count(count := len(flat), MAX_NODES, "would have to be traced")
    lengths = curves.norm(STEPS @ volume.axes_mm)
    neighbours, strides = np.full((len(STEPS), count), -1, np.int32), np.ones((len(STEPS), count), np.uint8)
    to_background = np.full(count, np.inf)
    for step, offset in enumerate(STEPS @ [shape[1] * shape[2], shape[2], 1]):
        present = inside[flat + offset]
        np.minimum(to_background, lengths[step], out=to_background, where=~present)
        if offset > 0:
            starts = np.flatnonzero(present)
            found = np.searchsorted(flat, flat[starts] + offset)
            if on_lattice is not None:  # Where a neighbour is no node, the lattice steps over it.
                is_left_out = flat[found] != flat[starts] + offset
                jumps = np.flatnonzero(is_left_out & on_lattice[starts])
                found[jumps], is_left_out[jumps] = np.searchsorted(flat, flat[starts[jumps]] + 2 * offset), False
                strides[step, starts[jumps]] = strides[-1 - step, found[jumps]] = 2
                starts, found = starts[~is_left_out], found[~is_left_out]
            neighbours[step, starts], neighbours[-1 - step, found] = found, starts
    linked = neighbours.T >= 0
    indices, weights = neighbours.T[linked], np.broadcast_to(lengths, linked.shape)[linked]
    if on_lattice is not None:
        weights *= strides.T[linked]
    offsets = np.concatenate([[0], np.cumsum(linked.sum(axis=1))]).astype(np.int32)
    del neighbours, strides, linked
    # An extra node stands for the background, so that one run of Dijkstra gives the whole distance transform.
    wall = np.flatnonzero(np.isfinite(to_background)).astype(np.int32)
    last = np.int32(offsets[-1] + len(wall))
    weights, indices = np.append(weights, to_background[wall]), np.append(indices, wall)
    with_background = csr_array((weights, indices, np.append(offsets, last)), shape=(count + 1, count + 1))
    depths = csgraph.dijkstra(with_background, indices=count)[:count]
    adjacency = csr_array((weights[: offsets[-1]], indices[: offsets[-1]], offsets), shape=(count, count))
    points = volume.to_mm(np.column_stack(np.unravel_index(flat, shape)))
    components = csgraph.connected_components(adjacency, connection="strong")[1]
    return VoxelGraph(volume, points, adjacency, depths - volume.spacing_mm.min() / 2, components)


def check_vessel_voxels(volume: LabelVolume, may_hold_heart: bool = False) -> None:
    """A coronary mask may be twice as large, as its aorta and chambers are removed before it is traced."""
    _check_count(int(np.count_nonzero(volume.labels)), MAX_VESSEL_VOXELS * (1 + may_hold_heart), "are labelled")


def _check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        advice = f"Check that the vessels alone are labelled. {USE_ZARR_ADVICE}"
        raise InputError(f"{count:,} of its voxels {what}, and the limit is {limit:,}. {advice}")


def _nodes(inside: Bools, shape: tuple[int, ...]) -> tuple[Ints, Bools | None]:
    """Return the nodes' flat indices and, if the interior is thinned to a lattice, which nodes lie on that."""
    flat = deep = np.flatnonzero(inside)
    if len(flat) <= DENSE_NODES:
        return flat, None
    eroded = inside.copy()
    for stride in [1, shape[2], shape[1] * shape[2]] * SHELL_VOXELS:
        stays = eroded[deep - stride] & eroded[deep + stride]
        eroded[deep[~stays]], deep = False, deep[stays]
    on_lattice = ((flat // (shape[1] * shape[2]) | flat // shape[2] % shape[1] | flat % shape[2]) & 1) == 0
    kept = on_lattice | ~eroded[flat]
    return flat[kept], on_lattice[kept]


def fill_holes(mask: Ints) -> None:
    """Fill pinholes and small cavities in place, as they would be measured as stenoses. The mask must be contiguous."""
    cells, (_, rows, columns) = mask.reshape(-1), mask.shape
    flat = np.flatnonzero(cells.view(bool))
    offsets = STEPS[13:] @ [rows * columns, columns, 1]
    reach = np.arange(1, MAX_HOLE_VOXELS + 1)
    # For speed, test only the voxels in short gaps along the last two axes. Every hole lies in one.
    beside = np.concatenate([flat[cells[flat + step] == 0, None] + step * reach for step in (1, columns)])
    ahead = cells.take(np.column_stack([beside, 2 * beside[:, -1] - beside[:, -2]]), mode="clip")
    candidates = np.unique(beside[ahead.any(axis=1)])
    candidates = candidates[cells.take(candidates, mode="clip") == 0]
    forward, backward = (
        cells.take(candidates[:, None, None] + sign * offsets[:, None] * reach, mode="clip").any(axis=2)
        for sign in (1, -1)
    )
    holes = candidates[(forward & backward).sum(axis=1) >= ENCLOSING_LINES]
    coords = np.column_stack(np.unravel_index(holes, mask.shape))
    cells[holes[((coords > 0) & (coords < np.array(mask.shape) - 1)).all(axis=1)]] = 1
