"""Reads NIfTI-1 and NIfTI-2, and writes NIfTI-1. nibabel is used because ITK cannot hold a sheared sform."""

import gzip
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.gzip_stream import GZIP_MAGIC, gunzipped
from PartVesselGen.Logic.formats.volume_file import DAMAGED, VolumeFile, grid_of, spatial_shape, stream_slabs
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, LabelVolume

FORMS = "qform", "sform"
SCANNER_CODE = 1
MAX_HEADER_BYTES = 1 << 28
SIZE_TOLERANCE = 0.01
"""Two forms agree on the voxel size within this fraction. Headers round it, but by far less."""
_UNITS = {1: "m", 2: "mm", 3: "um"}


def open_nifti(path: Path, form: str | None = None) -> VolumeFile:
    """`form` chooses the qform or the sform, where the file has both."""
    import nibabel

    with _opened(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    try:
        kind = next(kind for kind in (nibabel.Nifti2Header, nibabel.Nifti1Header) if kind.may_contain_header(start))
        header: Any = kind(start[: kind.sizeof_hdr], check=False)
        signs = np.where(header["pixdim"][1:4] < 0, -1, 1)
        _mend(header)
        shape, stored = spatial_shape(header.get_data_shape()), header.get_data_dtype()
        (slope, shift), offset = header.get_slope_inter(), max(header.get_data_offset(), header.single_vox_offset)
        affine = _affine(header, form)
        affine[:, :3] *= 1 if header["sform_code"] else signs  # As in ITK, a negative pixdim reverses its axis.
    except InputError:
        raise
    except (StopIteration, KeyError, OverflowError, ValueError, nibabel.spatialimages.HeaderDataError):
        raise InputError(DAMAGED) from None
    if offset > MAX_HEADER_BYTES:
        raise InputError(DAMAGED)
    if stored.kind not in "iuf":
        raise InputError("it has several values in each voxel, like a colour image. Give one with a single value.")
    is_scaled = (slope, shift) not in ((None, None), (1, 0))

    def slabs(depth: int) -> Iterator[Floats]:
        with _opened(path) as file:
            file.read(offset)
            for slab in stream_slabs(file, shape, stored, depth):
                yield slab.astype(np.float32) * np.float32(slope) + np.float32(shift) if is_scaled else slab

    grid = grid_of(affine, header["descrip"].item().decode(errors="replace"))
    dtype = np.dtype(np.float32) if is_scaled else stored.newbyteorder("=")
    return VolumeFile(shape, dtype, grid, slabs, _UNITS.get(int(header["xyzt_units"]) % 8, ""))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The first bytes tell whether it is compressed, as they do for ITK. Users often rename .nii to .nii.gz."""
    try:
        with path.open("rb") as file:
            yield gunzipped(file) if file.peek(2).startswith(GZIP_MAGIC) else file
    except EOFError:
        raise InputError(DAMAGED) from None


def _mend(header: Any) -> None:
    """Correct the slips of other programs that ITK overlooks, and nibabel would refuse or discard."""
    header["dim"][4:] = np.maximum(header["dim"][4:], 1)
    header["scl_inter"] = np.nan_to_num(header["scl_inter"], posinf=0, neginf=0)
    for name in FORMS:
        header[f"{name}_code"] = np.clip(header[f"{name}_code"], 0, SCANNER_CODE + 1)
    quaternion = np.array([header[f"quatern_{part}"] for part in "bcd"], float)
    for part, value in zip("bcd", quaternion / max(np.linalg.norm(quaternion), 1), strict=True):
        header[f"quatern_{part}"] = value
    header.check_fix(logging.Logger("unheard", logging.CRITICAL), error_level=logging.CRITICAL)


def _affine(header: Any, form: str | None) -> Floats:
    """Choose between the two forms. Where Slicer reads the file right, the choice is the same as its own."""
    found = {}
    for name in FORMS:
        with suppress(ValueError):
            affine, code = getattr(header, f"get_{name}")(coded=True)
            if code and np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3:
                found[name] = affine
    if not found:
        if header["qform_code"] or header["sform_code"]:
            raise InputError("neither its qform nor its sform gives its voxels a size. Export it again.")
        return np.diag([*header["pixdim"][1:4] * LPS_RAS, 1])  # As in Slicer, the axes are then L, P and S.
    if form in found or len(found) == 1:
        return found.get(form or "", next(iter(found.values())))
    if difference := _disagreement(found["qform"][:3, :3], found["sform"][:3, :3]):
        raise InputError(f"its qform and its sform {difference}. Set `nifti_form` to the right one: qform or sform.")
    return found["sform" if header["sform_code"] == SCANNER_CODE or grid_of(found["sform"]).is_sheared else "qform"]


def _disagreement(qform: Floats, sform: Floats) -> str:
    """How the forms differ, other than by a rigid motion or by a gantry tilt, which a qform cannot express."""
    if np.linalg.det(qform) * np.linalg.det(sform) < 0:
        return "are mirror images of each other"
    ours, theirs = np.linalg.norm(qform, axis=0), np.linalg.norm(sform, axis=0)
    between_planes = 1 / np.linalg.norm(np.linalg.inv(sform), axis=1)
    if (np.isclose(ours, theirs, SIZE_TOLERANCE, 0) | np.isclose(ours, between_planes, SIZE_TOLERANCE, 0)).all():
        return ""
    return "give voxels of {} and of {}".format(*(" x ".join(f"{x:.3g}" for x in each) for each in (ours, theirs)))


def write_nifti(volume: LabelVolume, path: Path, note: str) -> None:
    import nibabel

    kind = nibabel.Nifti1Image if max(volume.labels.shape) < 2**15 else nibabel.Nifti2Image
    image: Any = kind(volume.labels.T, volume.affine, dtype=volume.labels.dtype)
    image.set_sform(volume.affine, SCANNER_CODE)
    image.set_qform(volume.affine, 0 if volume.is_sheared else SCANNER_CODE, update_affine=False)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = note
    with path.open("wb") as file:
        if path.suffix.lower() != ".gz":
            return image.to_stream(file)
        with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
            image.to_stream(packed)
