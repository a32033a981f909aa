"""Volumes that stay on disk and are read block by block: OME-Zarr, and folders of TIFF slices."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.runtime.cluster import require_extra
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.volume import MOST_VOXELS, LabelVolume

ZARR = ".ome.zarr"
RECORD = "PartVesselGen"
"""In a store's attributes. OME-Zarr itself has no axis directions."""
MOST_STORED_VOXELS = 20 * 10**12
_MM = {"meter": 1e3, "centimeter": 10.0, "millimeter": 1.0, "micrometer": 1e-3, "micron": 1e-3, "nanometer": 1e-6}
_UNSIZED = "it does not say how large its voxels are. Give --voxel-size in mm."


@dataclass(frozen=True, eq=False)
class Stored:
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

    def grid(self, values: Floats, first: Sequence[int] = (0, 0, 0)) -> LabelVolume:
        """These values in their place, from the index `first`."""
        return LabelVolume(values, self.axes_mm, np.dot(first, self.axes_mm) + self.origin_mm, self.simulated)

    @property
    def spacing_mm(self) -> Floats:
        return np.linalg.norm(self.axes_mm, axis=1)

    def shares_grid(self, other: "Stored") -> bool:
        """To a tenth of a voxel."""
        drift = np.abs(self.origin_mm - other.origin_mm) + np.dot(self.shape, np.abs(self.axes_mm - other.axes_mm))
        return self.shape == other.shape and bool(drift.max() < 0.1 * self.spacing_mm.min())

    def whole(self, need: str) -> LabelVolume:
        if np.prod(self.shape, dtype=float) > MOST_VOXELS:
            raise InputError(
                f"{need} needs it in memory, and it has over {MOST_VOXELS:,} voxels. Do without, or crop it."
            )
        return self.grid(self[np.s_[:, :, :]])


def is_stored(path: Path) -> bool:
    if not path.is_dir():
        return False
    return (
        path.suffix.lower() == ".zarr"
        or any((path / name).exists() for name in (".zgroup", "zarr.json"))
        or len(_tiffs(path)) > 1
    )


def open_stored(path: Path, voxel_mm: Sequence[float] | None = None) -> Stored:
    """`voxel_mm` is along x, y and z, and replaces what the files say."""
    with about(path):
        require_extra()
        path, stamp = path.resolve(), stamp_of(path)
        found = _open_zarr(path, stamp) if len(_tiffs(path)) < 2 else _open_tiffs(path, stamp)
        if voxel_mm is not None:
            found = replace(found, axes_mm=found.axes_mm * (np.array(voxel_mm)[::-1] / found.spacing_mm)[:, None])
        elif np.isnan(found.origin_mm).any():
            raise InputError(_UNSIZED)
        if np.prod(found.shape, dtype=float) > MOST_STORED_VOXELS:
            raise InputError(f"it has over {MOST_STORED_VOXELS:,} voxels. Crop it, or use a coarser level.")
        return replace(found, origin_mm=np.nan_to_num(found.origin_mm))


def voxel_size(given: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if given is not None and (np.size(given) not in (1, 3) or not all(0 < side < np.inf for side in np.ravel(given))):
        raise InputError("--voxel-size is not one or three lengths above 0. Give MM, or X,Y,Z in mm.")
    return None if given is None else tuple(np.broadcast_to(given, 3).tolist())


def stamp_of(path: Path) -> str:
    """From names, sizes and times, as reading a terabyte for a digest would take as long as the job."""
    digest = hashlib.sha256()
    for folder, folders, files in os.walk(path):
        folders.sort()
        for file in sorted(files):
            status = Path(folder, file).stat()
            digest.update(ascii((folder[len(str(path)) :], file, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:24]


def _tiffs(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix.lower() in (".tif", ".tiff") and file.name[0] != "."]


@lru_cache(8)
def _slices(folder: Path, stamp: str) -> list[Path]:
    """In the order of the one number in which their names differ, which must leave none out."""
    files = _tiffs(folder)
    numbers = [[int(digits) for digits in re.findall(r"\d+", file.stem)] for file in files]
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    if len({re.sub(r"\d+", "0", file.stem) for file in files}) > 1 or len(varying) != 1:
        raise InputError("its TIFF files are not one numbered stack. Keep one stack, and nothing else, in a folder.")
    steps = np.diff(ordered := sorted(varying[0]))
    if steps.min() != steps.max() or not steps.min():
        last = ordered[(steps != np.median(steps)).argmax()]
        raise InputError(f"its slices skip or repeat a number after {last}. Copy them again.")
    return [files[number] for number in np.argsort(varying[0])]


def _open_tiffs(path: Path, stamp: str) -> Stored:
    import tifffile

    files = _slices(path, stamp)
    try:
        with tifffile.TiffFile(files[0]) as tiff:
            shape, dtype = tiff.series[0].shape, tiff.series[0].dtype.name
    except (IndexError, ValueError):
        raise InputError(f"{files[0].name} is cut off or damaged. Copy it again.") from None
    if len(shape) != 2:
        raise InputError("its files are not single grey slices. Give one 2D image without colours in each.")
    return Stored(path, None, (len(files), *shape), dtype, np.eye(3)[::-1] * LPS_RAS, np.full(3, np.nan), False, stamp)


@lru_cache(8)
def zarr_array(path: Path, stamp: str) -> Any:
    import zarr

    return zarr.open_array(path, mode="r")


def _open_zarr(path: Path, stamp: str) -> Stored:
    """Versions 0.4 and 0.5. With no unit, the origin is NaN."""
    import zarr

    try:
        attributes: Any = zarr.open_group(path, mode="r").attrs.asdict()
        image = attributes.get("ome", attributes)["multiscales"][0]
        level, axes = image["datasets"][0], image["axes"][-3:]
        array = zarr_array(path / level["path"], stamp)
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
    if np.prod(array.shape[:-3]) > 1:
        raise InputError("it has several channels or times. Give a store with one.")
    return Stored(path, level["path"], array.shape[-3:], array.dtype.name, *grid, bool(own.get("simulated")), stamp)
