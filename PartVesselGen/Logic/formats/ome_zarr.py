"""Writes single-resolution OME-Zarr 0.4 stores, block by block."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ATTRIBUTES_KEY
from PartVesselGen.Logic.runtime import about
from PartVesselGen.Logic.runtime.dask_cluster import require_extra
from PartVesselGen.Logic.vessels import Floats, Ints, LabelVolume

CHUNK = 128
"""Side of a stored chunk, in voxels."""
SLAB_BYTES = 400_000_000
"""The most memory that the slices converted at once may take."""


@dataclass(frozen=True)
class ZarrWriter:
    """A handle for writing blocks into a store. Two processes must never write to the same chunk."""

    path: Path
    token: str
    """A unique ID of the store, so that a resumed run skips only the blocks that were written to this very store."""

    def write(self, first: Sequence[int] | Ints, values: Floats) -> None:
        """Write `values` at the index `first`, which must be a chunk's corner. All-zero chunks are skipped."""
        import zarr

        with about(self.path):
            array = zarr.open_array(self.path / "0", mode="r+")
            for box in blocks.tiles(blocks.whole(values.shape), CHUNK):
                part = values[blocks.slices(box)]
                if part.any():
                    array[blocks.slices(box + first)] = part


def slab_depth(shape: Sequence[int], dtype: str) -> int:
    """Return how many slices to convert at once: the largest power of two, up to CHUNK, that fits in SLAB_BYTES."""
    slice_bytes = shape[1] * shape[2] * np.dtype(dtype).itemsize
    exponent = np.floor(np.log2(SLAB_BYTES / slice_bytes))
    return int(2 ** np.clip(exponent, 0, np.log2(CHUNK)))


def create_store(path: Path, shape: Sequence[int], dtype: str, grid: LabelVolume, depth: int = CHUNK) -> ZarrWriter:
    """Create an empty store with the geometry of `grid`, or reopen the one that an interrupted run left at `path`."""
    require_extra()
    import zarr
    from numcodecs import Blosc

    group = zarr.open_group(path, mode="a", zarr_format=2)
    if ATTRIBUTES_KEY not in group.attrs:
        group.create_array(
            "0",
            shape=tuple(shape),
            dtype=dtype,
            chunks=(depth, CHUNK, CHUNK),
            compressors=Blosc("zstd", 1),
            fill_value=0,
            chunk_key_encoding={"name": "v2", "separator": "/"},
            overwrite=True,
        )
        group.attrs.update(_store_attributes(grid))
    return ZarrWriter(path, group.attrs[ATTRIBUTES_KEY]["token"])


def _store_attributes(grid: LabelVolume) -> dict[str, Any]:
    """Return the OME-Zarr metadata of a new store, and this package's own entry."""
    directions = grid.axes_mm / grid.spacing_mm[:, None]
    transforms = [
        {"type": "scale", "scale": grid.spacing_mm.tolist()},
        {"type": "translation", "translation": np.linalg.solve(directions.T, grid.origin_mm).tolist()},
    ]
    axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    image = {"version": "0.4", "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": transforms}]}
    own_attributes = {
        "directions_ras": directions.tolist(),
        "simulated": grid.simulated,
        "origin": grid.case_origin,
        "token": uuid.uuid4().hex,
    }
    return {"multiscales": [image], ATTRIBUTES_KEY: own_attributes}
