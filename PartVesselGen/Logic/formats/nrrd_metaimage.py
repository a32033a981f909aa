"""Reads NRRD and MetaImage volumes with ITK. A large one is streamed instead, as ITK can only load it whole."""

import glob
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.gzip_stream import gunzipped
from PartVesselGen.Logic.formats.volume_file import (
    DAMAGED,
    MAX_ARRAY_BYTES,
    Segment,
    VolumeFile,
    array_slabs,
    grid_of,
    spatial_shape,
    stream_slabs,
)
from PartVesselGen.Logic.runtime import InputError, about, native_errors_hidden
from PartVesselGen.Logic.vessels import Floats

HEADER_BYTES = 1 << 20
STREAMED_BYTES = 200_000_000
NOTE_KEY = "descrip"


def open_with_itk(path: Path, image_io: str) -> VolumeFile:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    if missing := next((file for file in data_files(path) if not file.exists()), None):
        raise InputError(f"its voxels are in {missing.name}, which is missing. Put that beside it.")
    try:
        with native_errors_hidden():
            reader.ReadImageInformation()
    except RuntimeError:
        raise InputError(DAMAGED) from None
    components, dimensions = reader.GetNumberOfComponents(), reader.GetDimension()
    shape = spatial_shape(reader.GetSize()) + (components,) * (components > 1)
    dtype = sitk.GetArrayFromImage(sitk.Image(1, 1, reader.GetPixelID())).dtype
    with path.open("rb") as file:
        header = text_header(file)
    pairs = re.findall(r"(?m)^([\w ]+?) *(?:: |= ?) *(.*?)\s*$", header.decode(errors="replace"))
    fields = {key.lower().replace(" ", ""): value for key, value in pairs}

    if fields.get("encoding") in ("bz2", "bzip2"):
        raise InputError("it is compressed with bzip2, which ITK cannot read. Save it with gzip.")

    def slabs(depth: int) -> Iterator[Floats]:
        size = math.prod(shape) * dtype.itemsize
        try:
            with ExitStack() as stack:
                if size > STREAMED_BYTES and _can_stream(path, fields, components):
                    stream, stored = _voxel_stream(path, len(header), fields, dtype, stack)
                    yield from stream_slabs(stream, shape, stored, depth)
                    return
            if size > MAX_ARRAY_BYTES:
                raise InputError("it is past the limit in memory, and cannot be streamed. Save it as NIfTI or NRRD.")
            with native_errors_hidden():
                image = reader.Execute()
            yield from map(np.array, array_slabs(sitk.GetArrayViewFromImage(image).reshape(shape), depth))
        except (EOFError, RuntimeError):
            raise InputError(DAMAGED) from None

    axes = np.reshape(reader.GetDirection(), (dimensions, dimensions))[:3, :3] * reader.GetSpacing()[:3]
    notes = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    grid = grid_of(np.column_stack([axes, reader.GetOrigin()[:3]]) * LPS_RAS[:, None], notes.get(NOTE_KEY, ""))
    return VolumeFile(shape, dtype, grid, slabs, _unit(fields), _segments(notes, components))


def _unit(fields: dict[str, str]) -> str:
    """The unit of the spatial axes, which ITK ignores. Several are listed, so that they are refused as one."""
    words = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    words = words[:3] if "spaceunits" in fields else words
    return ", ".join(sorted({*words, fields.get("distanceunits", "")} - {"", "?", "???", "s", "ms"}))


def _segments(notes: dict[str, str], layers: int) -> list[Segment]:
    """The segments of a Slicer `.seg.nrrd`. Older files give each a layer of its own, and no label value."""
    segments: list[Segment] = []
    while f"{(key := f'Segment{len(segments)}')}_Name" in notes:
        layer, value = notes.get(f"{key}_Layer", str(len(segments))), notes.get(f"{key}_LabelValue", "1")
        if not (layer.isdecimal() and value.isdecimal() and int(layer) < layers and int(value) < 2**32):
            raise InputError(DAMAGED)
        segments.append(Segment(notes.get(f"{key}_ID", ""), notes[f"{key}_Name"], int(layer), int(value)))
    return segments


def _can_stream(path: Path, fields: dict[str, str], components: int) -> bool:
    is_interleaved = components == 1 or re.match(r"list|vector", fields.get("kinds", "list"))
    skips = any(fields.get(key, "0") != "0" for key in ("byteskip", "lineskip", "headersize"))
    is_plain = fields.get("encoding", "raw") in ("raw", "gzip", "gz") and fields.get("binarydata") != "False"
    is_zlib = fields.get("compresseddata", "").lower() == "true"
    return bool(is_interleaved and is_plain and not skips and not is_zlib and len(data_files(path)) < 2)


def _voxel_stream(
    path: Path, start: int, fields: dict[str, str], dtype: np.dtype[Any], stack: ExitStack
) -> tuple[Any, np.dtype[Any]]:
    """A stream at the first voxel, and the voxels' type in it."""
    detached = data_files(path)
    file = stack.enter_context((detached or [path])[0].open("rb"))
    file.seek(0 if detached else start)
    orders = (fields.get(key, "").lower() for key in ("endian", "binarydatabyteordermsb", "elementbyteordermsb"))
    stored = dtype.newbyteorder(">" if {"big", "true"} & set(orders) else "<")
    return file if fields.get("encoding", "raw") == "raw" else gunzipped(file), stored


def text_header(file: BinaryIO) -> bytes:
    """The header at the start of a NRRD or MetaImage file."""
    found = re.match(rb"(?s).*?(ElementDataFile[^\n]*\n|\n\r?\n|\Z)", file.read(HEADER_BYTES))
    return found[0] if found else b""


def data_files(path: Path) -> list[Path]:
    """The voxel files of a detached `.mhd` or `.nhdr` header, which may name one, list several or number them."""
    if path.suffix.lower() not in (".mhd", ".nhdr") or not path.is_file():
        return []
    with about(path), path.open("rb") as file:
        text = os.fsdecode(file.read(HEADER_BYTES))
    found = re.search(r"(?ims)^(?:ElementDataFile *=|data ?file:) *([^\r\n]*)(.*)", text)
    if not found or (name := found[1].strip()).upper() == "LOCAL":
        return []
    if re.match(r"LIST\b", name):
        return [path.parent / line.strip() for line in found[2].splitlines() if line.strip()]
    if numbered := re.fullmatch(r"(.*)%\d*d(\S*)( +-?\d+)*", name):
        return sorted(map(Path, glob.glob(f"{glob.escape(str(path.parent / numbered[1]))}*{glob.escape(numbered[2])}")))  # noqa: PTH207
    return [path.parent / name]
