"""A volume file that is too large for memory, read from start to end in slabs of slices."""

import gzip
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats import images
from PartVesselGen.Logic.runtime import InputError, native_errors_hidden
from PartVesselGen.Logic.vessels import Floats, LabelVolume

_NIFTI_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4"}
_UNREAD = "its voxels are stored in a way that cannot be streamed. Save it as NIfTI, or as raw or gzip NRRD."


@dataclass(frozen=True, eq=False)
class Slabs:
    path: Path
    shape: tuple[int, ...]
    dtype: str
    grid: LabelVolume
    header: sitk.ImageFileReader

    def read(self, depth: int) -> Iterator[Floats]:
        with ExitStack() as stack:
            try:
                stream, stored, slope, shift = self._voxels(stack)
                for start in range(0, self.shape[0], depth):
                    slab = np.empty((min(depth, self.shape[0] - start), *self.shape[1:]), stored)
                    if any(stream.readinto(plane.reshape(-1).view(np.uint8)) < plane.nbytes for plane in slab):
                        raise EOFError
                    yield (
                        slab.astype(self.dtype, copy=False)
                        if (slope, shift) == (1, 0)
                        else (slab * slope + shift).astype(self.dtype)
                    )
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise InputError(images.DAMAGED) from None

    def _voxels(self, stack: ExitStack) -> tuple[Any, str, float, float]:
        """A stream at the first voxel, the voxels' type in it, and their scaling."""
        if self.header.GetImageIO() == "NiftiImageIO":
            stream: Any = stack.enter_context(images.open_nifti(self.path))
            order = "<" if stream.read(4) in (b"\x5c\x01\0\0", b"\x1c\x02\0\0") else ">"
            keys = "vox_offset", "datatype", "scl_slope", "scl_inter"
            offset, code, slope, shift = np.nan_to_num([float(self.header.GetMetaData(key)) for key in keys])
            if code not in _NIFTI_TYPES:
                raise InputError(_UNREAD)
            stream.seek(max(int(offset), 352))
            return stream, order + _NIFTI_TYPES[code], slope or 1, shift if slope else 0
        file = stack.enter_context(self.path.open("rb"))
        text = images.text_header(file)
        pairs = re.findall(r"(?m)^([\w ]+?) *[:=] +(.*?)\s*$", text.decode(errors="replace"))
        fields = {key.lower().replace(" ", ""): value for key, value in pairs}
        packed = fields.get("encoding", "raw") in ("gzip", "gz")
        skips = any(fields.get(key, "0") != "0" for key in ("byteskip", "lineskip", "headersize"))
        if skips or fields.get("compresseddata") == "True" or not (packed or fields.get("encoding", "raw") == "raw"):
            raise InputError(_UNREAD)
        file.seek(len(text))
        if (name := fields.get("datafile") or fields.get("elementdatafile", "LOCAL")) != "LOCAL":
            file = stack.enter_context((self.path.parent / name).open("rb"))
        big = fields.get("endian") == "big" or "True" in (
            fields.get("binarydatabyteordermsb"),
            fields.get("elementbyteordermsb"),
        )
        return (
            gzip.GzipFile(fileobj=file) if packed else file,
            np.dtype(self.dtype).newbyteorder(">" if big else "<").str,
            1,
            0,
        )


@native_errors_hidden()
def open_slabs(path: Path, suffix: str) -> Slabs:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(images.IMAGE_READERS[suffix])
    try:
        with tempfile.TemporaryDirectory() as folder:
            reader.SetFileName(str(path))
            if images.IMAGE_READERS[suffix] == "NiftiImageIO":
                with images.open_nifti(path) as source:
                    reader.SetFileName(str(images.nifti_start(source, Path(folder))))
            reader.ReadImageInformation()
    except (RuntimeError, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(images.DAMAGED) from None
    if reader.GetDimension() != 3 or reader.GetNumberOfComponents() > 1:
        raise InputError("it is not a 3D volume with one value in each voxel. Give one.")
    grid = images.volume_on_grid(reader, np.zeros((0, 0, 0)))
    dtype = sitk.GetArrayFromImage(sitk.Image(1, 1, reader.GetPixelID())).dtype.name
    return Slabs(path, reader.GetSize()[::-1], dtype, grid, reader)
