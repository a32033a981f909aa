"""`segment`: scans to label volumes, with an nnU-Net model."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.chunked_volume import ZARR, ChunkedVolume, open_chunked, stat_digest, voxel_size
from PartVesselGen.Logic.formats.images import is_simulated, write_image
from PartVesselGen.Logic.formats.ome_zarr import create_store
from PartVesselGen.Logic.formats.scans import on_grid_of, read_scan
from PartVesselGen.Logic.runtime.cluster import cluster, clustered
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.segmentation.nnunet import require_nnunet
from PartVesselGen.Logic.verbs.cohort import Report
from PartVesselGen.Logic.verbs.inputs import Inputs, Node, Source, paths_of, scene_for
from PartVesselGen.Logic.verbs.owned import check_replaceable, replacing
from PartVesselGen.Logic.verbs.scans import by_case, find_volumes, without_results
from PartVesselGen.Logic.verbs.stores import put_in_place, unfinished

if TYPE_CHECKING:
    from PartVesselGen.Logic.segmentation.blockwise import SegmentationJob

log = logging.getLogger(__name__)

MIN_VOXELS = 20
PROBABILITIES = "probabilities"


@clustered
def segment(
    inputs: Inputs,
    model: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    folds: str | Sequence[str | int] = (),
    least_voxels: int = MIN_VOXELS,
    probabilities: bool = False,
    mirror: bool = False,
    voxel_mm: float | Sequence[float] | None = None,
    device: str | None = None,
    scene: Any = None,
    progress: Progress = silent,
) -> Report:
    """Write `out/<case>.nii.gz` on each scan's grid. With a `scene`, or nodes as inputs, add segmentation nodes."""
    scans = without_results(find_volumes(inputs, "scan"), out)
    scene = scene_for(scene, scans)
    if out is None and scene is None:
        raise InputError("there is nowhere to put the results. Give a folder, a scene, or nodes as inputs.")
    if least_voxels < 0:
        raise InputError(f"--min-voxels is {least_voxels}. Give 0 or more.")
    require_nnunet()

    from PartVesselGen.Logic.runtime.devices import choose_device
    from PartVesselGen.Logic.segmentation.blockwise import SegmentationJob
    from PartVesselGen.Logic.segmentation.model_folder import open_folder
    from PartVesselGen.Logic.segmentation.predict import predict_on_grid, without_small_pieces

    chosen = [str(fold).strip() for fold in (folds.split(",") if isinstance(folds, str) else folds)]
    opened, where, report = open_folder(Path(model), chosen), choose_device(device), Report()
    cases = by_case(scans, opened.channels)
    stored = {name for name, own in cases.items() if all(s.is_chunked for s in own)}
    if stored and (out is None or scene is not None):
        raise InputError(f"{min(stored)}: a stored volume is segmented into a folder. Give one, and no scene.")
    files = {name: [f"{name}{ZARR if name in stored else '.nii.gz'}"] for name in cases}
    files = {name: [file, *[f"{PROBABILITIES}/{file}"] * probabilities] for name, (file,) in files.items()}
    if out is not None:
        protect(paths_of(scans), (Path(out, file) for own in files.values() for file in own))
        for name, own in files.items():
            check_replaceable(Path(out), own, cases[name][0].content)
            if not probabilities and (old := Path(out, PROBABILITIES, own[0])).exists():
                log.warning("%s is from an earlier run, and is not made again.", old)
    log.info("Device: %s. Folds: %d.", where, len(opened.folds))
    if opened.simulated:
        log.info("The model learned from simulated scans alone.")
    made, labels = [], label_names(opened.dataset)
    for number, (name, channels) in enumerate(cases.items(), 1):

        def advance(label: str, done: float, total: float, number: int = number) -> None:
            progress(label, number - 1 + done / total, len(cases))

        try:
            with about(next(iter(paths_of(channels)), name)):
                if name in stored and out is not None:
                    job = SegmentationJob(
                        Path(model).resolve(), tuple(chosen), stat_digest(Path(model)), device, mirror
                    )
                    volumes = [open_chunked(path, voxel_size(voxel_mm)) for path in paths_of(channels)]
                    count = _in_blocks(job, volumes, Path(out), files[name], least_voxels)
                else:
                    images = [_scan(channel) for channel in channels]
                    found, chances = predict_on_grid(opened, images, where, mirror, advance)
                    kept = without_small_pieces(sitk.GetArrayViewFromImage(found), least_voxels)
                    found, count = on_grid_of(found, kept), int(np.count_nonzero(kept))
                    origin = "simulated" * is_simulated(images[0])
                    if out is not None:
                        with replacing(Path(out), files[name], channels[0].content) as paths:
                            for image, path in zip((found, chances), paths.values(), strict=False):
                                write_image(image, path, origin)
                    made += [(name, found, bool(origin))] * (scene is not None)
        except InputError as error:
            report.failed[name] = str(error)
            if len(report.failed) == len(cases):
                raise
            log.error("%s", error)
            continue
        report.files += [Path(out, file) for file in files[name]] if out is not None else []
        report.cases.append(
            {"case": name, "vessel_voxels": count, "model_simulated": opened.simulated, "labels": labels}
        )
        if not count:
            log.warning("%s: no vessel was found.", name)
    if scene is not None:
        from PartVesselGen.Logic.scene.builders import all_or_nothing
        from PartVesselGen.Logic.scene.scans import add_result

        with all_or_nothing(scene):
            report.nodes = [add_result(scene, *each, labels, opened.simulated) for each in made]
    return report


def label_names(dataset: dict[str, Any]) -> dict[str, int]:
    """The value that each of a model's labels has in its results. Regions are painted in an order of their own."""
    labels = {name: value for name, value in dataset["labels"].items() if name not in ("background", "ignore")}
    regions = any(np.size(value) > 1 for value in labels.values())
    values = dataset["regions_class_order"] if regions else labels.values()
    return {name: int(np.ravel(value)[0]) for name, value in zip(labels, values, strict=False)}


def _scan(source: Source) -> sitk.Image:
    if isinstance(source.content, Path):
        return read_scan(source.content)
    if isinstance(source.content, Node):
        from PartVesselGen.Logic.scene.scans import scan_in

        return scan_in(source.content)
    raise InputError(f"{source.name}: it is not a scan. Give a file or a volume node.")


def _in_blocks(
    job: "SegmentationJob", scans: list[ChunkedVolume], out: Path, names: list[str], least_voxels: int
) -> int:
    """Fill the stores of these names, and count the vessel's voxels."""
    from PartVesselGen.Logic.segmentation.blockwise import MAX_PIECE_VOXELS, clean_blocks, open_job, segment_blocks
    from PartVesselGen.Logic.segmentation.predict import check_grid

    check_grid(open_job(job), scans[0].spacing_mm)
    if least_voxels > MAX_PIECE_VOXELS:
        raise InputError(f"block by block, --min-voxels is at most {MAX_PIECE_VOXELS}. Lower it.")
    if not all(scans[0].shares_grid(scan) for scan in scans):
        raise InputError("its channels are on different grids. Resample them to one.")
    with unfinished(out / names[0], job, scans, names, least_voxels) as work, cluster() as workers:
        kinds = {"raw": "uint8", "labels": "uint8"} | ({"chances": "float32"} if len(names) > 1 else {})
        grid = scans[0].grid()
        raw, *stores = (
            create_store(work / f"{name}{ZARR}", scans[0].shape, kind, grid) for name, kind in kinds.items()
        )
        segment_blocks(job, scans, raw, stores[1] if len(stores) > 1 else None, workers.map)
        count = clean_blocks(open_chunked(raw.path), least_voxels, stores[0], workers.map)
        put_in_place(out, dict(zip(names, stores, strict=True)), scans[0].path)
    return count
