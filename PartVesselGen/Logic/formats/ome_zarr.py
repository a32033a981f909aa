"""Writes OME-Zarr 0.4, with one level."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import RECORD
from PartVesselGen.Logic.runtime.cluster import require_extra
from PartVesselGen.Logic.runtime.errors import about
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.volume import LabelVolume

CHUNK = 128
SLAB_BYTES = 400_000_000


@dataclass(frozen=True)
class ZarrWriter:
    """A store that is being filled. No two processes may write to one chunk."""

    path: Path
    token: str
    """Differs for each store that is made here, so that a block is taken as written only to this very one."""

    def write(self, first: Sequence[int] | Ints, values: Floats) -> None:
        """From the corner of a chunk. Empty chunks need no file, and most of a mask's are empty."""
        import zarr

        with about(self.path):
            array = zarr.open_array(self.path / "0", mode="r+")
            for box in blocks.tiles(blocks.whole(values.shape), CHUNK):
                if (part := values[blocks.cut(box)]).any():
                    array[blocks.cut(box + first)] = part


def slab_depth(shape: Sequence[int], dtype: str) -> int:
    """As many whole slices as may be held at once, which then also is the depth of a chunk."""
    fitting = SLAB_BYTES / (shape[1] * shape[2] * np.dtype(dtype).itemsize)
    return int(2 ** np.clip(np.floor(np.log2(fitting)), 0, np.log2(CHUNK)))


def create_store(path: Path, shape: Sequence[int], dtype: str, grid: LabelVolume, depth: int = CHUNK) -> ZarrWriter:
    """An empty store on the grid of `grid`, or the one that a stopped run began here."""
    require_extra()
    import zarr
    from numcodecs import Blosc

    group = zarr.open_group(path, mode="a", zarr_format=2)
    if RECORD not in group.attrs:
        ways, packing = grid.axes_mm / grid.spacing_mm[:, None], Blosc("zstd", 1)
        keys = {"name": "v2", "separator": "/"}
        group.create_array(
            "0",
            shape=tuple(shape),
            dtype=dtype,
            chunks=(depth, CHUNK, CHUNK),
            compressors=packing,
            fill_value=0,
            chunk_key_encoding=keys,
            overwrite=True,
        )
        steps = [
            {"type": "scale", "scale": grid.spacing_mm.tolist()},
            {"type": "translation", "translation": np.linalg.solve(ways.T, grid.origin_mm).tolist()},
        ]
        axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
        image = {"version": "0.4", "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
        own = {"directions_ras": ways.tolist(), "simulated": grid.simulated, "token": uuid.uuid4().hex}
        group.attrs.update({"multiscales": [image], RECORD: own})
    return ZarrWriter(path, group.attrs[RECORD]["token"])
