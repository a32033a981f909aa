"""Volumes that stay on disk and are read block by block: OME-Zarr, and folders of TIFF slices."""

import hashlib
import logging
import os
import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.runtime.cluster import require_extra
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.volume import MAX_VOXELS, LabelVolume

log = logging.getLogger(__name__)

ZARR = ".ome.zarr"
RECORD = "PartVesselGen"
"""In a store's attributes. OME-Zarr itself has no axis directions."""
MAX_STORED_VOXELS = 20 * 10**12
_MM = {"meter": 1e3, "centimeter": 10.0, "millimeter": 1.0, "micrometer": 1e-3, "micron": 1e-3, "nanometer": 1e-6}
_NO_VOXELS = np.zeros((0, 0, 0))
_UNSIZED = "it does not say how large its voxels are. Give `voxel_mm` in mm."


@dataclass(frozen=True, eq=False)
class ChunkedVolume:
    """Small enough to send to a worker with every call."""

    path: Path
    array: str | None
    """The finest level's place in a Zarr store; None for TIFF slices."""
    shape: tuple[int, ...]
    dtype: str
    axes_mm: Floats
    origin_mm: Floats
    simulated: bool
    stamp: str
    """Changes when any of its files does."""

    def __getitem__(self, box: tuple[slice, ...]) -> Floats:
        with about(self.path):
            try:
                if self.array is None:
                    return np.array([self._slice(file, box[1:]) for file in _slices(self.path, self.stamp)[box[0]]])
                array = zarr_array(self.path / self.array, self.stamp)
                return np.asarray(array[(0,) * (array.ndim - 3) + box])
            except (RuntimeError, ValueError) as error:
                raise (
                    error
                    if isinstance(error, InputError)
                    else InputError("part of it is cut off or damaged. Copy it again.")
                ) from None

    def _slice(self, file: Path, box: tuple[slice, ...]) -> Floats:
        import tifffile

        with about(file):
            try:
                with tifffile.TiffFile(file) as tiff:
                    if (tiff.series[0].shape, tiff.series[0].dtype.name) != (self.shape[1:], self.dtype):
                        raise InputError("its size or type is not that of the first slice. Keep one stack in a folder.")
                    return np.array(tiff.asarray(out="memmap" if tiff.pages.first.is_memmappable else None)[box])
            except Exception as error:  # Each of TIFF's codecs has errors of its own.
                raise (
                    error
                    if isinstance(error, InputError | OSError)
                    else InputError("it is cut off or damaged. Copy it again.")
                ) from None

    def grid(self, values: Floats = _NO_VOXELS, first: Sequence[int] = (0, 0, 0)) -> LabelVolume:
        """These values in their place, from the index `first`."""
        return LabelVolume(values, self.axes_mm, np.dot(first, self.axes_mm) + self.origin_mm, self.simulated)

    @property
    def spacing_mm(self) -> Floats:
        return np.linalg.norm(self.axes_mm, axis=1)

    def shares_grid(self, other: "ChunkedVolume") -> bool:
        """To a tenth of a voxel."""
        drift = np.abs(self.origin_mm - other.origin_mm) + np.dot(self.shape, np.abs(self.axes_mm - other.axes_mm))
        return self.shape == other.shape and bool(drift.max() < 0.1 * self.spacing_mm.min())

    def whole(self, need: str) -> LabelVolume:
        if np.prod(self.shape, dtype=float) > MAX_VOXELS:
            raise InputError(
                f"{need} needs it in memory, and it has over {MAX_VOXELS:,} voxels. Do without, or crop it."
            )
        return self.grid(self[np.s_[:, :, :]])


def is_chunked(path: Path) -> bool:
    """A folder of masks or of patients is not a stack just because it holds some screenshots.

    Scanners leave their settings beside the slices as XML.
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
    """`voxel_mm` is along x, y and z, for a volume that does not give its own."""
    with about(path):
        require_extra()
        path, stamp = path.resolve(), stat_digest(path)
        found = _open_zarr(path, stamp) if _is_zarr(path) else _open_tiffs(path, stamp)
        given = None if voxel_mm is None else np.array(voxel_mm)[np.abs(found.axes_mm).argmax(axis=1)]
        if np.isnan(found.origin_mm).any():
            if given is None:
                raise InputError(_UNSIZED)
            found = replace(found, axes_mm=found.axes_mm * (given / found.spacing_mm)[:, None])
        elif given is not None and not np.allclose(given, found.spacing_mm, rtol=1e-3, atol=0):
            log.warning("%s: it gives its own voxel size, so `voxel_mm` is not used for it.", path)
        if np.prod(found.shape, dtype=float) > MAX_STORED_VOXELS:
            raise InputError(f"it has over {MAX_STORED_VOXELS:,} voxels. Crop it, or use a coarser level.")
        return replace(found, origin_mm=np.nan_to_num(found.origin_mm))


def voxel_size(given: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if given is not None and (np.size(given) not in (1, 3) or not all(0 < side < np.inf for side in np.ravel(given))):
        raise InputError("`voxel_mm` is not one or three lengths above 0. Give MM, or X,Y,Z in mm.")
    return None if given is None else tuple(np.broadcast_to(given, 3).tolist())


def stat_digest(path: Path) -> str:
    """From names, sizes and times, as reading a terabyte for a digest would take as long as the job."""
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
def _slices(folder: Path, stamp: str) -> list[Path]:
    """In the order of the one number in which their names differ, which must leave none out."""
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

    files = _slices(path, stamp)
    try:
        with tifffile.TiffFile(files[0]) as tiff:
            shape, dtype = tiff.series[0].shape, tiff.series[0].dtype.name
    except (IndexError, ValueError, struct.error):
        raise InputError(f"{files[0].name} is cut off or damaged. Copy it again.") from None
    if len(shape) != 2:
        raise InputError("its files are not single grey slices. Give one 2D image without colours in each.")
    return ChunkedVolume(
        path, None, (len(files), *shape), dtype, np.eye(3)[::-1] * LPS_RAS, np.full(3, np.nan), False, stamp
    )


@lru_cache(8)
def zarr_array(path: Path, stamp: str) -> Any:
    import zarr

    return zarr.open_array(path, mode="r")


def _open_zarr(path: Path, stamp: str) -> ChunkedVolume:
    """Versions 0.4 and 0.5. With no unit, the origin is NaN."""
    import zarr

    try:
        attributes: Any = zarr.open_group(path, mode="r").attrs.asdict()
        series = "0" if "bioformats2raw.layout" in attributes.get("ome", attributes) else ""
        attributes = zarr.open_group(path / series, mode="r").attrs.asdict()
        image = attributes.get("ome", attributes)["multiscales"][0]
        level, axes = image["datasets"][0], image["axes"][-3:]
        array = zarr_array(path / (place := str(Path(series, level["path"]))), stamp)
        scale, shift = np.ones(3), np.zeros(3)
        for step in (*level["coordinateTransformations"], *image.get("coordinateTransformations", ())):
            factor = np.array(step.get("scale", [1.0] * 3)[-3:])
            scale, shift = scale * factor, shift * factor + step.get("translation", [0.0] * 3)[-3:]
        ways = np.eye(3)[["xyz".index(axis["name"].lower()) for axis in axes]] * LPS_RAS
        units = np.array([_MM.get(axis.get("unit"), np.nan) for axis in axes])
        own = attributes.get(RECORD, {})
        ways = np.array(own.get("directions_ras", ways))
        grid = ways * (scale * np.nan_to_num(units, nan=1.0))[:, None], (shift * units) @ ways
    except (AttributeError, FileNotFoundError, IndexError, KeyError, TypeError, ValueError):
        raise InputError(
            "it is not a 3D OME-Zarr image of version 0.4 or 0.5. Give the folder that has `multiscales`."
        ) from None
    if not ((scale > 0) & (scale < np.inf)).all():
        raise InputError("its scale is not three lengths above 0. Correct its `multiscales`.")
    if np.prod(array.shape[:-3]) > 1:
        raise InputError("it has several channels or times. Give a store with one.")
    return ChunkedVolume(path, place, array.shape[-3:], array.dtype.name, *grid, bool(own.get("simulated")), stamp)
