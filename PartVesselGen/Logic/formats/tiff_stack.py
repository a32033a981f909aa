"""Finds, orders and reads the files of a folder of TIFF slices."""

import re
import struct
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import Floats


def tiff_files(folder: Path) -> list[Path]:
    """Return the folder's TIFF files, except hidden ones, in no particular order."""
    visible = [file for file in folder.iterdir() if not file.name.startswith(".")]
    return [file for file in visible if file.suffix.lower() in (".tif", ".tiff")]


@lru_cache(8)
def ordered_slices(folder: Path, stamp: str) -> list[Path]:
    """Return the TIFF files sorted by the slice number in their names, refusing gaps and repeats.

    `stamp` is only part of the cache key, so that a folder that has changed is listed again.
    """
    files = tiff_files(folder)
    numbers = _slice_numbers(files)
    ordered = sorted(numbers)
    steps = np.diff(ordered)
    if steps.min() != steps.max() or steps.min() == 0:
        last = ordered[(steps != np.median(steps)).argmax()]
        raise InputError(f"its slices skip or repeat a number after {last}. Copy them again.")
    return [files[index] for index in np.argsort(numbers)]


def _slice_numbers(files: list[Path]) -> tuple[int, ...]:
    """Return each file's slice number: the one number in which the file names differ. Refuse any other naming."""
    numbers = [_numbers_in(file.stem) for file in files]
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    pattern_counts = Counter(_name_pattern(file) for file in files)
    if len(pattern_counts) > 1 or len(varying) != 1:
        stray = min(files, key=lambda file: pattern_counts[_name_pattern(file)]).name
        raise InputError(f"its TIFF files, such as {stray}, are not one numbered stack. Keep one stack in a folder.")
    return varying[0]


def _numbers_in(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def _name_pattern(file: Path) -> str:
    """Return the file's stem with every number replaced by 0."""
    return re.sub(r"\d+", "0", file.stem)


def slice_shape_and_dtype(file: Path) -> tuple[tuple[int, ...], str]:
    """Return the shape and the type name of a TIFF slice, refusing one that is not a 2D grey image."""
    import tifffile

    try:
        with tifffile.TiffFile(file) as tiff:
            shape = tiff.series[0].shape
            dtype = tiff.series[0].dtype.name
    except (IndexError, ValueError, struct.error):
        raise InputError(f"{file.name} is cut off or damaged. Copy it again.") from None
    if len(shape) != 2:
        raise InputError("its files are not single grey slices. Give one 2D image without colours in each.")
    return shape, dtype


def read_slice(file: Path, region: tuple[slice, ...], shape: tuple[int, ...], dtype: str) -> Floats:
    """Return a region of a TIFF slice, refusing a slice that does not have the stack's `shape` and `dtype`."""
    import tifffile

    with about(file):
        try:
            with tifffile.TiffFile(file) as tiff:
                if tiff.series[0].shape != shape or tiff.series[0].dtype.name != dtype:
                    raise InputError("its size or type is not that of the first slice. Keep one stack in a folder.")
                pixels = tiff.asarray(out="memmap" if tiff.pages.first.is_memmappable else None)
                return np.array(pixels[region])
        except (InputError, OSError):
            raise
        except Exception:  # Each TIFF codec raises its own exception types.
            raise InputError("it is cut off or damaged. Copy it again.") from None
