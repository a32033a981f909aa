"""Reads the foreground of a Zarr store through a cache of its chunks, for work that makes several passes over it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import VoxelArray
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume
from PartVesselGen.Logic.vessels import Bools, Ints

CACHED_VOXELS = 1_500_000_000
"""How much of one store each process keeps. A voxel takes one bit, and an empty chunk nothing."""


def with_cached_foreground(store: ChunkedVolume) -> VoxelArray:
    """Return a label store's foreground. A probability map or a TIFF stack is returned as it is."""
    if store.chunk_shape is None or np.dtype(store.dtype).kind == "f":
        return store
    return _ChunkedMask(store, store.chunk_shape)


@dataclass(frozen=True, eq=False)
class _ChunkedMask:
    store: ChunkedVolume
    chunk_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.store.shape

    def __eq__(self, other: object) -> bool:
        """Each block's job brings its own copy of this handle, and the copies share one cache."""
        return isinstance(other, _ChunkedMask) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.store.path, self.store.stamp

    def __getitem__(self, index: tuple[slice, ...]) -> Bools:
        box = blocks.box_of(index, self.shape)
        mask = np.zeros((box[1] - box[0]).clip(0), bool)
        first_chunk = box[0] // self.chunk_shape
        for offset in np.ndindex(*(-(-box[1] // self.chunk_shape) - first_chunk).clip(0)):
            corner = (first_chunk + offset) * self.chunk_shape
            packed = _chunk_reader(self)(*corner.tolist())
            if packed is not None:
                part = blocks.common(box, np.array([corner, corner + self.chunk_shape]))
                planes, rows, columns = blocks.slices(part - corner)
                mask[blocks.slices(part - box[0])] = np.unpackbits(packed[planes, rows], axis=2)[..., columns].view(
                    bool
                )
        return mask


@lru_cache(2)
def _chunk_reader(mask: _ChunkedMask) -> Callable[..., Ints | None]:
    return lru_cache(CACHED_VOXELS // int(np.prod(mask.chunk_shape)))(partial(_packed_chunk, mask))


def _packed_chunk(mask: _ChunkedMask, *corner: int) -> Ints | None:
    """Return the foreground of the chunk that starts at `corner`, as bits along its last axis, or None if empty."""
    chunk = blocks.is_vessel(mask.store[blocks.slices(np.array([corner, np.add(corner, mask.chunk_shape)]))])
    return np.packbits(chunk, axis=2) if chunk.any() else None
