"""Represents a mask as a sparse graph of its foreground voxels, so that cost scales with vessel volume."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, Ints, LabelVolume, curves
from PartVesselGen.Logic.vessels.volume import USE_ZARR_ADVICE

MAX_VESSEL_VOXELS = 10_000_000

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
    """Fill a mask's small holes in place and build its graph. It must be bytes of 0 and 1 with a background border."""
    if (count := int(np.count_nonzero(volume.labels))) > MAX_VESSEL_VOXELS:
        raise InputError(
            f"{count:,} voxels are labelled, and the limit is {MAX_VESSEL_VOXELS:,}. "
            f"Check that the vessels alone are labelled. {USE_ZARR_ADVICE}"
        )
    _fill_holes(volume.labels)
    inside = volume.labels.ravel().view(bool)
    flat = np.flatnonzero(inside)
    shape, count = volume.labels.shape, len(flat)
    lengths = curves.norm(STEPS @ volume.axes_mm)
    neighbours = np.full((len(STEPS), count), -1, np.int32)
    to_background = np.full(count, np.inf)
    for step, offset in enumerate(STEPS @ [shape[1] * shape[2], shape[2], 1]):
        present = inside[flat + offset]
        np.minimum(to_background, lengths[step], out=to_background, where=~present)
        if offset > 0:
            found = np.searchsorted(flat, flat[present] + offset)
            neighbours[step, present] = found
            neighbours[-1 - step, found] = np.flatnonzero(present)
    linked = neighbours.T >= 0
    indices, weights = neighbours.T[linked], np.broadcast_to(lengths, linked.shape)[linked]
    offsets = np.concatenate([[0], np.cumsum(linked.sum(axis=1))]).astype(np.int32)
    adjacency = csr_array((weights, indices, offsets), shape=(count, count))

    # An extra node stands for the background, so that one run of Dijkstra gives the whole distance transform.
    wall = np.flatnonzero(np.isfinite(to_background)).astype(np.int32)
    last = np.int32(offsets[-1] + len(wall))
    parts = np.append(weights, to_background[wall]), np.append(indices, wall), np.append(offsets, last)
    depths = csgraph.dijkstra(csr_array(parts, shape=(count + 1, count + 1)), indices=count)[:count]
    points = volume.to_mm(np.column_stack(np.unravel_index(flat, shape)))
    components = csgraph.connected_components(adjacency, connection="strong")[1]
    return VoxelGraph(volume, points, adjacency, depths - volume.spacing_mm.min() / 2, components)


def _fill_holes(mask: Ints) -> None:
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
