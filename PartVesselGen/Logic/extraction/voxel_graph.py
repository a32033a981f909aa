"""A mask as a graph of its vessel voxels, so that work follows the vessel and not its bounding box."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.volume import USE_ZARR_ADVICE, LabelVolume

MAX_VESSEL_VOXELS = 10_000_000

STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])


@dataclass(frozen=True, eq=False)
class Voxels:
    volume: LabelVolume
    points_mm: Floats
    steps_mm: csr_array
    """The distance between each pair that shares a face, edge or corner."""
    depths_mm: Floats
    """The distance to the wall."""
    pieces: Ints

    @cached_property
    def search(self) -> KDTree:
        return KDTree(self.points_mm, leafsize=32, balanced_tree=False)

    @cached_property
    def step_starts(self) -> Ints:
        """For each stored step the voxel that it leaves; `steps_mm.indices` has the one that it reaches."""
        return np.repeat(np.arange(len(self.pieces), dtype=np.int32), np.diff(self.steps_mm.indptr))


def check_size(count: int) -> None:
    if count > MAX_VESSEL_VOXELS:
        raise InputError(
            f"{count:,} voxels are labelled, and the limit is {MAX_VESSEL_VOXELS:,}. "
            f"Check that the vessels alone are labelled. {USE_ZARR_ADVICE}"
        )


def voxels_of(volume: LabelVolume) -> Voxels:
    """The volume must be bytes of 0 and 1, with background on all its faces."""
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
    steps = csr_array((weights, indices, offsets), shape=(count, count))

    # One more node stands for the background, so that a single search gives every depth.
    wall = np.flatnonzero(np.isfinite(to_background)).astype(np.int32)
    last = np.int32(offsets[-1] + len(wall))
    parts = np.append(weights, to_background[wall]), np.append(indices, wall), np.append(offsets, last)
    depths = csgraph.dijkstra(csr_array(parts, shape=(count + 1, count + 1)), indices=count)[:count]
    points = volume.to_mm(np.column_stack(np.unravel_index(flat, shape)))
    pieces = csgraph.connected_components(steps, connection="strong")[1]
    return Voxels(volume, points, steps, depths - volume.spacing_mm.min() / 2, pieces)
