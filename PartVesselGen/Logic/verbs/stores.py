"""OME-Zarr stores as results: filled under a hidden name over as many runs as it takes, then put in place."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.chunked_volume import ZARR, ChunkedVolume, is_chunked, open_chunked
from PartVesselGen.Logic.formats.frames import MM_PER_UNIT
from PartVesselGen.Logic.formats.images import IMAGE_READERS
from PartVesselGen.Logic.formats.ome_zarr import ZarrWriter, create_store, slab_depth
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.streaming import open_slabs
from PartVesselGen.Logic.runtime.cluster import cluster
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.verbs.cohort import Report
from PartVesselGen.Logic.verbs.inputs import Inputs, paths_of
from PartVesselGen.Logic.verbs.owned import check_replaceable, replacing
from PartVesselGen.Logic.verbs.scans import find_volumes, without_results

log = logging.getLogger(__name__)


@contextmanager
def unfinished(result: Path, *job: object) -> Iterator[Path]:
    """A hidden folder for a result's making. It outlives a stop or a lost cluster, and another job starts it afresh."""
    work, digest = (
        result.resolve().with_name(f".unfinished-{result.name}"),
        hashlib.sha256(ascii(job).encode()).hexdigest(),
    )
    with about(work):
        if not (work / digest).exists():
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir(parents=True)
            (work / digest).touch()
    yield work
    shutil.rmtree(work)


def put_in_place(folder: Path, stores: dict[str, ZarrWriter], source: Path) -> None:
    with replacing(folder, list(stores), source) as paths:
        for name, store in stores.items():
            store.path.rename(paths[name])


def to_zarr(
    inputs: Inputs, out: str | os.PathLike[str], voxel_mm: Sequence[float] | None, units: str | None, progress: Progress
) -> Report:
    """Each scan or mask as it is, voxel for voxel."""
    sources, report = without_results(find_volumes(inputs, "any"), out), Report()
    names = [f"{source.name}{ZARR}" for source in sources]
    protect(paths_of(sources), (Path(out, name) for name in names))
    for source, name in zip(sources, names, strict=True):
        check_replaceable(Path(out), [name], source.content)
    for source, name in zip(sources, names, strict=True):
        try:
            if not isinstance(path := source.content, Path):
                raise InputError(f"{source.name}: only files and folders are converted to zarr. Save it first.")
            with about(path):
                if units not in (None, "mm") if is_chunked(path) else voxel_mm:
                    raise InputError("--units is for files, and --voxel-size, in mm, for stores and slices. Swap them.")
                if is_chunked(path):
                    _from_stored(open_chunked(path, voxel_mm), Path(out), name)
                else:
                    _from_file(path, Path(out), name, units, progress)
        except InputError as error:
            report.failed[source.name] = str(error)
            if len(report.failed) == len(sources):
                raise
            log.error("%s", error)
        else:
            report.cases.append({"case": source.name, "status": "done"})
            report.files.append(Path(out, name))
    return report


def _from_stored(volume: ChunkedVolume, out: Path, name: str) -> None:
    depth = slab_depth(volume.shape, volume.dtype)
    with unfinished(out / name, volume) as work, cluster() as workers:
        target = create_store(work / name, volume.shape, volume.dtype, volume.grid(), depth)
        for _ in workers.map(
            _copy, [(volume, start, depth, target) for start in range(0, volume.shape[0], depth)], "Converting"
        ):
            pass
        put_in_place(out, {name: target}, volume.path)


def _copy(volume: ChunkedVolume, start: int, depth: int, target: ZarrWriter) -> None:
    target.write((start, 0, 0), volume[np.s_[start : start + depth, :, :]])


def _from_file(path: Path, out: Path, name: str, units: str | None, progress: Progress) -> None:
    """A file can be read only from its start, so this does not resume."""
    if (suffix := suffix_of(path)) not in IMAGE_READERS:
        raise InputError(f"it is not a volume that can be read. Give one of {', '.join(IMAGE_READERS)}, or slices.")
    slabs, scale = open_slabs(path, suffix), MM_PER_UNIT[units or "mm"]
    depth, grid = slab_depth(slabs.shape, slabs.dtype), slabs.grid
    with replacing(out, [name], path) as paths:
        target = create_store(
            paths[name],
            slabs.shape,
            slabs.dtype,
            replace(grid, axes_mm=scale * grid.axes_mm, origin_mm=scale * grid.origin_mm),
            depth,
        )
        for start, slab in zip(range(0, slabs.shape[0], depth), slabs.read(depth), strict=True):
            target.write((start, 0, 0), slab)
            progress("Converting", start + len(slab), slabs.shape[0])
