"""Writes OME-Zarr stores. A store is filled in a hidden folder, over as many runs as it takes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume, is_chunked, open_chunked
from PartVesselGen.Logic.formats.dicom_series import open_dicom_series
from PartVesselGen.Logic.formats.ome_zarr import ZarrWriter, create_store, slab_depth
from PartVesselGen.Logic.formats.volume_file import VolumeFile
from PartVesselGen.Logic.formats.volumes import is_dicom_scan, open_volume
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.output_folder import Staging
from PartVesselGen.Logic.pipeline.sources import digest
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.runtime.executor import Executor


@contextmanager
def unfinished(result: Path, *job: object) -> Iterator[Path]:
    """Yield a hidden working folder for `result`, and delete it when the block succeeds.

    `job` is any values that identify the work. After an interruption, a run with the same values finds the folder as it
    was left and can resume. A run with other values starts with an empty folder.
    """
    work = result.resolve().with_name(f".unfinished-{result.name}")
    marker = work / digest(ascii(job))
    with about(work):
        if not marker.exists():
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir(parents=True)
            marker.touch()
    yield work
    shutil.rmtree(work)


def stage_store(store: ZarrWriter, name: str, staging: Staging) -> None:
    """Move a finished store from its working folder to staging."""
    with staging.file(name) as path:
        store.path.rename(path)


def copy_to_zarr(
    path: Path, name: str, staging: Staging, options: ReadOptions, series: str | None, executor: Executor
) -> None:
    """Stage a voxel-for-voxel copy of a scan or mask."""
    is_store = is_chunked(path)
    has_wrong_option = options.units not in (None, "mm") if is_store else bool(options.voxel_mm)
    if has_wrong_option:
        raise InputError("`units` is for files, and `voxel_mm`, in mm, for stores and slices. Swap them.")
    if is_store:
        _copy_chunked(open_chunked(path, options.voxel_mm), name, staging, executor)
    elif is_dicom_scan(path):
        _copy_file(open_dicom_series(path, series), name, staging, executor)
    else:
        _copy_file(open_volume(path, options.nifti_form, options.units, needs_unit=True), name, staging, executor)


def _copy_chunked(volume: ChunkedVolume, name: str, staging: Staging, executor: Executor) -> None:
    """Copy a store or a stack of slices slab by slab, in parallel. A stopped copy resumes."""
    depth = slab_depth(volume.shape, volume.dtype)
    with unfinished(staging.folder / name, volume) as work:
        store = create_store(work / name, volume.shape, volume.dtype, volume.grid(), depth)
        calls = [(volume, start, depth, store) for start in range(0, volume.shape[0], depth)]
        list(executor.map(_copy_slab, calls, "Converting"))
        stage_store(store, name, staging)


def _copy_file(file: VolumeFile, name: str, staging: Staging, executor: Executor) -> None:
    """Copy a file slab by slab. It can be read only from its start, so a stopped copy does not resume."""
    if len(file.shape) > 3:
        raise InputError("it has several values or layers in each voxel. Give a volume with one.")
    depth = slab_depth(file.shape, file.dtype.name)
    with staging.file(name) as staged:
        store = create_store(staged, file.shape, file.dtype.name, file.grid, depth)
    for start, slab in zip(range(0, file.shape[0], depth), file.slabs(depth), strict=True):
        store.write((start, 0, 0), slab)
        executor.progress("Converting", start + len(slab), file.shape[0])


def _copy_slab(volume: ChunkedVolume, start: int, depth: int, store: ZarrWriter) -> None:
    store.write((start, 0, 0), volume[np.s_[start : start + depth, :, :]])
