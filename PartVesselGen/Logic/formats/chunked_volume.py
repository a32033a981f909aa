"""Reads volumes that stay on disk, one block at a time: OME-Zarr stores and folders of TIFF slices."""

import hashlib
import logging
import os
import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS, mm_per
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.volume_file import NO_VOXELS
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.runtime.dask_cluster import require_extra
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, LabelVolume, Origin
from PartVesselGen.Logic.vessels.origin import origin_in

log = logging.getLogger(__name__)

ZARR = ".ome.zarr"
ATTRIBUTES_KEY = "PartVesselGen"
"""Key of this package's entry in a store's attributes. It holds the axis directions, which OME-Zarr lacks."""
MAX_STORED_VOXELS = 20 * 10**12
_R, _A, _S = np.eye(3)
_TOWARDS = {
    "right": [_R], "left": [-_R], "anterior": [_A], "posterior": [-_A], "superior": [_S], "inferior": [-_S],
    "cranial": [_S, _A], "rostral": [_S, _A], "caudal": [-_S, -_A], "dorsal": [-_A, _S], "ventral": [_A, -_S],
}  # fmt: skip
"""The RAS direction of each term of OME-Zarr's RFC 4. A quadruped's have two: for the trunk and the brain."""
_NO_SPACING = "it does not say how large its voxels are. Give `voxel_mm` in mm."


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
                    files = _ordered_slices(self.path, self.stamp)[box[0]]
                    return np.array([self._slice(file, box[1:]) for file in files])
                array = _zarr_array(self.path / self.array, self.stamp)
                return np.asarray(array[(0,) * (array.ndim - 3) + box])
            except InputError:
                raise
            except (RuntimeError, ValueError):
                raise InputError("part of it is cut off or damaged. Copy it again.") from None

    def _slice(self, file: Path, box: tuple[slice, ...]) -> Floats:
        import tifffile

        with about(file):
            try:
                with tifffile.TiffFile(file) as tiff:
                    if (tiff.series[0].shape, tiff.series[0].dtype.name) != (self.shape[1:], self.dtype):
                        raise InputError("its size or type is not that of the first slice. Keep one stack in a folder.")
                    return np.array(tiff.asarray(out="memmap" if tiff.pages.first.is_memmappable else None)[box])
            except (InputError, OSError):
                raise
            except Exception:  # Each TIFF codec raises its own exception types.
                raise InputError("it is cut off or damaged. Copy it again.") from None

    def grid(self, values: Floats = NO_VOXELS, first: Sequence[int] = (0, 0, 0)) -> LabelVolume:
        """Return `values` as a LabelVolume with this volume's geometry, starting at the voxel index `first`."""
        corners = np.array([(0, 0, 0), np.subtract(self.shape, 1)]) - first
        return LabelVolume(
            values, self.axes_mm, np.dot(first, self.axes_mm) + self.origin_mm, self.case_origin, corners
        )

    @property
    def spacing_mm(self) -> Floats:
        return np.linalg.norm(self.axes_mm, axis=1)

    def shares_grid(self, other: "ChunkedVolume") -> bool:
        """Return whether both volumes have the same shape and geometry, to within a tenth of a voxel."""
        drift = np.abs(self.origin_mm - other.origin_mm) + np.dot(self.shape, np.abs(self.axes_mm - other.axes_mm))
        return self.shape == other.shape and bool(drift.max() < 0.1 * self.spacing_mm.min())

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
    slices, entries = len(_tiffs(path)), [entry for entry in path.iterdir() if entry.name[0] != "."]
    return slices > max(1, len(entries) / 2) and not any(suffix_of(e) not in (None, ".xml") for e in entries)


def _is_zarr(folder: Path) -> bool:
    return folder.suffix.lower() == ".zarr" or any((folder / name).exists() for name in (".zgroup", "zarr.json"))


def open_chunked(path: Path, voxel_mm: Sequence[float] | None = None) -> ChunkedVolume:
    """Open an OME-Zarr store or a TIFF stack. `voxel_mm` is the (x, y, z) spacing to use if it records none."""
    with about(path):
        require_extra()
        path, stamp = path.resolve(), stat_digest(path)
        volume = _open_zarr(path, stamp) if _is_zarr(path) else _open_tiffs(path, stamp)
        given = None if voxel_mm is None else np.array(voxel_mm)[np.abs(volume.axes_mm).argmax(axis=1)]
        if np.isnan(volume.origin_mm).any():
            if given is None:
                raise InputError(_NO_SPACING)
            volume = replace(volume, axes_mm=volume.axes_mm * (given / volume.spacing_mm)[:, None])
        elif given is not None and not np.allclose(given, volume.spacing_mm, rtol=1e-3, atol=0):
            log.warning("%s: it gives its own voxel size, so `voxel_mm` is not used for it.", path)
        if np.prod(volume.shape, dtype=float) > MAX_STORED_VOXELS:
            raise InputError(f"it has over {MAX_STORED_VOXELS:,} voxels. Crop it, or use a coarser level.")
        return replace(volume, origin_mm=np.nan_to_num(volume.origin_mm))


def stat_digest(path: Path) -> str:
    """Hash the names, sizes and modification times of a folder's files, whose contents may be too large to read."""
    digest = hashlib.sha256()
    for file in sorted(_tiffs(path)) if is_chunked(path) and not _is_zarr(path) else _files_under(path):
        status = file.stat()
        digest.update(ascii((file.relative_to(path), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:24]


def _files_under(path: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(path, followlinks=True):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        yield from (file for name in sorted(files) if (file := Path(folder, name)).exists())


def _tiffs(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix.lower() in (".tif", ".tiff") and file.name[0] != "."]


@lru_cache(8)
def _ordered_slices(folder: Path, stamp: str) -> list[Path]:
    """Return the TIFF files sorted by the slice number in their names, refusing gaps and repeats."""
    files = _tiffs(folder)
    numbers = [[int(digits) for digits in re.findall(r"\d+", file.stem)] for file in files]
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    patterns = Counter(re.sub(r"\d+", "0", file.stem) for file in files)
    if len(patterns) > 1 or len(varying) != 1:
        stray = min(files, key=lambda file: patterns[re.sub(r"\d+", "0", file.stem)]).name
        raise InputError(f"its TIFF files, such as {stray}, are not one numbered stack. Keep one stack in a folder.")
    steps = np.diff(ordered := sorted(varying[0]))
    if steps.min() != steps.max() or not steps.min():
        last = ordered[(steps != np.median(steps)).argmax()]
        raise InputError(f"its slices skip or repeat a number after {last}. Copy them again.")
    return [files[number] for number in np.argsort(varying[0])]


def _open_tiffs(path: Path, stamp: str) -> ChunkedVolume:
    import tifffile

    files = _ordered_slices(path, stamp)
    try:
        with tifffile.TiffFile(files[0]) as tiff:
            shape, dtype = tiff.series[0].shape, tiff.series[0].dtype.name
    except (IndexError, ValueError, struct.error):
        raise InputError(f"{files[0].name} is cut off or damaged. Copy it again.") from None
    if len(shape) != 2:
        raise InputError("its files are not single grey slices. Give one 2D image without colours in each.")
    axes, unknown_origin = np.eye(3)[::-1] * LPS_RAS, np.full(3, np.nan)
    return ChunkedVolume(path, None, (len(files), *shape), dtype, axes, unknown_origin, Origin.EXTRACTED, stamp)


@lru_cache(8)
def _zarr_array(path: Path, stamp: str) -> Any:
    import zarr

    return zarr.open_array(path, mode="r")


def _open_zarr(path: Path, stamp: str) -> ChunkedVolume:
    """Open an OME-Zarr 0.4 or 0.5 image. A NaN origin marks one whose axes have no length unit."""
    import zarr

    try:
        attributes: Any = zarr.open_group(path, mode="r").attrs.asdict()
        series = "0" if "bioformats2raw.layout" in attributes.get("ome", attributes) else ""
        attributes = zarr.open_group(path / series, mode="r").attrs.asdict()
        image = attributes.get("ome", attributes)["multiscales"][0]
        level, axes = image["datasets"][0], image["axes"][-3:]
        array = _zarr_array(path / (location := str(Path(series, level["path"]))), stamp)
        scale, shift = np.ones(3), np.zeros(3)
        for step in (*level["coordinateTransformations"], *image.get("coordinateTransformations", ())):
            factor = np.array(step.get("scale", [1.0] * 3)[-3:])
            scale, shift = scale * factor, shift * factor + step.get("translation", [0.0] * 3)[-3:]
        units = np.array([mm_per(axis.get("unit") or "") or np.nan for axis in axes])
        extras = attributes.get(ATTRIBUTES_KEY, {})
        directions = np.array(extras.get("directions_ras") or _directions(axes))
        origin = origin_in(extras.get("origin", "simulated" * bool(extras.get("simulated"))))
        grid = directions * (scale * np.nan_to_num(units, nan=1.0))[:, None], (shift * units) @ directions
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
    return ChunkedVolume(path, location, array.shape[-3:], array.dtype.name, *grid, origin, stamp)


def _directions(axes: Sequence[dict[str, Any]]) -> Floats:
    """The RAS direction of each axis, from its `orientation`. By default, x, y and z are L, P and S."""
    choices = []
    for axis in axes:
        towards = (axis.get("orientation") or {}).get("value", "").rpartition("-to-")[2]
        usual = np.roll(np.diag(LPS_RAS), -"xyz".index(axis["name"].lower()), axis=0)
        choices.append(_TOWARDS.get(towards) or list(usual))
    if not (fitting := next((each for each in product(*choices) if np.linalg.det(each)), None)):
        raise InputError("two of its axes have the same or opposite `orientation`. Correct its `multiscales`.")
    return np.array(fitting)
