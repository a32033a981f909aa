"""Reads volumes that stay on disk, one block at a time: OME-Zarr stores and folders of TIFF slices."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS, mm_per
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.tiff_stack import ordered_slices, read_slice, slice_shape_and_dtype, tiff_files
from PartVesselGen.Logic.formats.volume_file import NO_VOXELS, SAME_GRID_VOXELS
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.runtime.dask_cluster import require_extra
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, LabelVolume, Origin
from PartVesselGen.Logic.vessels.origin import origin_in

log = logging.getLogger(__name__)

ZARR = ".ome.zarr"
ATTRIBUTES_KEY = "PartVesselGen"
"""Key of this package's entry in a store's attributes. It holds the axis directions, which OME-Zarr lacks."""
MAX_STORED_VOXELS = 20 * 10**12
_RIGHT = np.array([1.0, 0.0, 0.0])
_ANTERIOR = np.array([0.0, 1.0, 0.0])
_SUPERIOR = np.array([0.0, 0.0, 1.0])
_RAS_DIRECTIONS = {
    "right": [_RIGHT],
    "left": [-_RIGHT],
    "anterior": [_ANTERIOR],
    "posterior": [-_ANTERIOR],
    "superior": [_SUPERIOR],
    "inferior": [-_SUPERIOR],
    "cranial": [_SUPERIOR, _ANTERIOR],
    "rostral": [_SUPERIOR, _ANTERIOR],
    "caudal": [-_SUPERIOR, -_ANTERIOR],
    "dorsal": [-_ANTERIOR, _SUPERIOR],
    "ventral": [_ANTERIOR, -_SUPERIOR],
}
"""The RAS directions that each orientation term of OME-Zarr's RFC 4 can mean.

A term for quadrupeds has two: its meaning in the trunk, and its meaning in the brain.
"""


@dataclass(frozen=True, eq=False)
class ChunkedVolume:
    """A sliceable handle to a volume on disk. It holds only metadata, so it is cheap to send to workers."""

    path: Path
    array: str | None
    """Path of the full-resolution array inside a Zarr store, or None for TIFF slices."""
    shape: tuple[int, ...]
    dtype: str
    axes_mm: Floats
    origin_mm: Floats
    case_origin: Origin
    stamp: str
    """A digest that changes when any of the volume's files does, which invalidates cached reads."""

    def __getitem__(self, box: tuple[slice, ...]) -> Floats:
        with about(self.path):
            try:
                if self.array is None:
                    files = ordered_slices(self.path, self.stamp)[box[0]]
                    return np.array([read_slice(file, box[1:], self.shape[1:], self.dtype) for file in files])
                array = _zarr_array(self.path / self.array, self.stamp)
                time_and_channel = (0,) * (array.ndim - 3)
                return np.asarray(array[time_and_channel + box])
            except InputError:
                raise
            except (RuntimeError, ValueError):
                raise InputError("part of it is cut off or damaged. Copy it again.") from None

    @property
    def chunk_shape(self) -> tuple[int, ...] | None:
        """The shape of the parts in which a Zarr store is compressed, or None for TIFF slices."""
        return None if self.array is None else _zarr_array(self.path / self.array, self.stamp).chunks[-3:]

    def grid(self, values: Floats = NO_VOXELS, first: Sequence[int] = (0, 0, 0)) -> LabelVolume:
        """Return `values` as a LabelVolume with this volume's geometry, starting at the voxel index `first`."""
        corners = np.array([(0, 0, 0), np.subtract(self.shape, 1)]) - first
        origin_mm = np.dot(first, self.axes_mm) + self.origin_mm
        return LabelVolume(values, self.axes_mm, origin_mm, self.case_origin, corners)

    @property
    def spacing_mm(self) -> Floats:
        return np.linalg.norm(self.axes_mm, axis=1)

    def shares_grid(self, other: "ChunkedVolume") -> bool:
        """Return whether both volumes have the same shape and geometry, to within a tenth of a voxel."""
        drift_mm = np.abs(self.origin_mm - other.origin_mm) + np.dot(self.shape, np.abs(self.axes_mm - other.axes_mm))
        return self.shape == other.shape and bool(drift_mm.max() < SAME_GRID_VOXELS * self.spacing_mm.min())

    def whole(self, need: str) -> LabelVolume:
        """Load the whole volume into memory. `need` names the operation in the error raised if it is too large."""
        if np.prod(self.shape, dtype=float) > MAX_VOXELS:
            raise InputError(
                f"{need} needs it in memory, and it has over {MAX_VOXELS:,} voxels. Do without, or crop it."
            )
        return self.grid(self[np.s_[:, :, :]])


def is_chunked(path: Path) -> bool:
    """Return whether `path` is a Zarr store or a folder that consists mostly of TIFF slices.

    A folder with other readable vessel files is not a stack. XML is allowed, as scanners save their settings in it.
    """
    if not path.is_dir():
        return False
    if _is_zarr(path):
        return True
    slice_count = len(tiff_files(path))
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
    if slice_count <= max(1, len(entries) / 2):
        return False
    return all(suffix_of(entry) in (None, ".xml") for entry in entries)


def _is_zarr(folder: Path) -> bool:
    return folder.suffix.lower() == ".zarr" or any((folder / name).exists() for name in (".zgroup", "zarr.json"))


def open_chunked(path: Path, voxel_mm: Sequence[float] | None = None) -> ChunkedVolume:
    """Open an OME-Zarr store or a TIFF stack. `voxel_mm` is the (x, y, z) spacing to use if it records none."""
    with about(path):
        require_extra()
        resolved = path.resolve()
        stamp = stat_digest(path)
        volume = _open_zarr(resolved, stamp) if _is_zarr(resolved) else _open_tiffs(resolved, stamp)
        volume = _with_voxel_size(volume, voxel_mm)
        if np.prod(volume.shape, dtype=float) > MAX_STORED_VOXELS:
            raise InputError(f"it has over {MAX_STORED_VOXELS:,} voxels. Crop it, or use a coarser level.")
        return replace(volume, origin_mm=np.nan_to_num(volume.origin_mm))


def _with_voxel_size(volume: ChunkedVolume, voxel_mm: Sequence[float] | None) -> ChunkedVolume:
    """Return the volume with the user's (x, y, z) spacing, if its files record none. A NaN origin marks that case."""
    lacks_spacing = np.isnan(volume.origin_mm).any()
    if voxel_mm is None:
        if lacks_spacing:
            raise InputError("it does not say how large its voxels are. Give `voxel_mm` in mm.")
        return volume
    nearest_world_axes = np.abs(volume.axes_mm).argmax(axis=1)
    spacing_mm = np.array(voxel_mm)[nearest_world_axes]
    if lacks_spacing:
        return replace(volume, axes_mm=volume.axes_mm * (spacing_mm / volume.spacing_mm)[:, None])
    if not np.allclose(spacing_mm, volume.spacing_mm, rtol=1e-3, atol=0):
        log.warning("%s: it gives its own voxel size, so `voxel_mm` is not used for it.", volume.path)
    return volume


def stat_digest(path: Path) -> str:
    """Hash the names, sizes and modification times of a folder's files, whose contents may be too large to read."""
    is_tiff_stack = is_chunked(path) and not _is_zarr(path)
    files = sorted(tiff_files(path)) if is_tiff_stack else _files_under(path)
    digest = hashlib.sha256()
    for file in files:
        status = file.stat()
        digest.update(ascii((file.relative_to(path), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:24]


def _files_under(path: Path) -> Iterator[Path]:
    """Yield the files at any depth in a fixed order, skipping hidden folders and broken symbolic links."""
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            file = Path(folder, name)
            if file.exists():
                yield file


def _open_tiffs(path: Path, stamp: str) -> ChunkedVolume:
    """Open a TIFF stack, whose x, y and z are taken as L, P and S. Its origin is NaN, as its spacing is unknown."""
    files = ordered_slices(path, stamp)
    slice_shape, dtype = slice_shape_and_dtype(files[0])
    return ChunkedVolume(
        path=path,
        array=None,
        shape=(len(files), *slice_shape),
        dtype=dtype,
        axes_mm=np.eye(3)[::-1] * LPS_RAS,
        origin_mm=np.full(3, np.nan),
        case_origin=Origin.EXTRACTED,
        stamp=stamp,
    )


@lru_cache(8)
def _zarr_array(path: Path, stamp: str) -> Any:
    """Open a Zarr array. `stamp` is only part of the cache key, so that a store that has changed is opened again."""
    import zarr

    return zarr.open_array(path, mode="r")


def _open_zarr(path: Path, stamp: str) -> ChunkedVolume:
    """Open an OME-Zarr 0.4 or 0.5 image. A NaN origin marks one whose axes have no length unit."""
    try:
        group, attributes = _image_group(path)
        image = attributes.get("ome", attributes)["multiscales"][0]
        finest_level = image["datasets"][0]
        axes = image["axes"][-3:]
        array_path = str(Path(group, finest_level["path"]))
        array = _zarr_array(path / array_path, stamp)
        transforms = [*finest_level["coordinateTransformations"], *image.get("coordinateTransformations", ())]
        scale, translation = _scale_and_translation(transforms)
        mm_per_unit = np.array([mm_per(axis.get("unit") or "") or np.nan for axis in axes])
        own_attributes = attributes.get(ATTRIBUTES_KEY, {})
        directions = np.array(own_attributes.get("directions_ras") or _directions(axes))
        # "origin" in our own attributes is the case's `Origin`, not a position.
        default_origin = "simulated" if own_attributes.get("simulated") else ""
        case_origin = origin_in(own_attributes.get("origin", default_origin))
        axes_mm = directions * (scale * np.nan_to_num(mm_per_unit, nan=1.0))[:, None]
        origin_mm = (translation * mm_per_unit) @ directions
    except InputError:
        raise
    except (AttributeError, FileNotFoundError, IndexError, KeyError, TypeError, ValueError):
        raise InputError(
            "it is not a 3D OME-Zarr image of version 0.4 or 0.5. Give the folder that has `multiscales`."
        ) from None
    if not ((scale > 0) & (scale < np.inf)).all():
        raise InputError("its scale is not three lengths above 0. Correct its `multiscales`.")
    if np.prod(array.shape[:-3]) > 1:
        raise InputError("it has several channels or times. Give a store with one.")
    return ChunkedVolume(path, array_path, array.shape[-3:], array.dtype.name, axes_mm, origin_mm, case_origin, stamp)


def _image_group(store: Path) -> tuple[str, Any]:
    """Return the path within a store of the group that holds its image, and that group's attributes."""
    import zarr

    root: Any = zarr.open_group(store, mode="r").attrs.asdict()
    group = "0" if "bioformats2raw.layout" in root.get("ome", root) else ""
    return group, zarr.open_group(store / group, mode="r").attrs.asdict()


def _scale_and_translation(transforms: Sequence[dict[str, Any]]) -> tuple[Floats, Floats]:
    """Compose OME-Zarr coordinate transformations into one scale and one translation of the three spatial axes."""
    scale = np.ones(3)
    translation = np.zeros(3)
    for transform in transforms:
        factor = np.array(transform.get("scale", [1.0, 1.0, 1.0])[-3:])
        scale = scale * factor
        translation = translation * factor + transform.get("translation", [0.0, 0.0, 0.0])[-3:]
    return scale, translation


def _directions(axes: Sequence[dict[str, Any]]) -> Floats:
    """Return the RAS direction of each axis, from its `orientation`. By default, x, y and z are L, P and S.

    Where an axis has several candidate directions, the first combination with independent axes is taken.
    """
    candidates = []
    for axis in axes:
        orientation = (axis.get("orientation") or {}).get("value", "")
        towards = orientation.rpartition("-to-")[2]
        # An axis without an orientation may take any of L, P and S, starting with the default for its name.
        default_directions = np.roll(np.diag(LPS_RAS), -"xyz".index(axis["name"].lower()), axis=0)
        candidates.append(_RAS_DIRECTIONS.get(towards) or list(default_directions))
    for directions in product(*candidates):
        if np.linalg.det(directions) != 0:
            return np.array(directions)
    raise InputError("two of its axes have the same or opposite `orientation`. Correct its `multiscales`.")
