"""`segment`: scans to label volumes, with an nnU-Net model."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.images import is_simulated, write_image
from PartVesselGen.Logic.formats.scans import on_grid_of, read_scan, same_grid
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.segmentation.nnunet import require_nnunet
from PartVesselGen.Logic.verbs.cohort import Report
from PartVesselGen.Logic.verbs.inputs import Inputs, Node, Source, paths_of, scene_for
from PartVesselGen.Logic.verbs.owned import check_replaceable, replacing
from PartVesselGen.Logic.verbs.scans import by_case, find_volumes

if TYPE_CHECKING:
    from PartVesselGen.Logic.segmentation.folder import ModelFolder

log = logging.getLogger(__name__)

LEAST_VOXELS = 20
PROBABILITIES = "probabilities"


def segment(
    inputs: Inputs,
    model: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    folds: str | Sequence[str | int] = (),
    least_voxels: int = LEAST_VOXELS,
    probabilities: bool = False,
    mirror: bool = False,
    device: str | None = None,
    scene: Any = None,
    progress: Progress = silent,
) -> Report:
    """Write `out/<case>.nii.gz` on each scan's grid. With a `scene`, or nodes as inputs, add segmentation nodes."""
    scans = find_volumes(inputs, "scan")
    scene = scene_for(scene, scans)
    if out is None and scene is None:
        raise InputError("there is nowhere to put the results. Give a folder, a scene, or nodes as inputs.")
    if least_voxels < 0:
        raise InputError(f"--min-voxels is {least_voxels}. Give 0 or more.")
    require_nnunet()

    from PartVesselGen.Logic.generator.tensors import choose_device
    from PartVesselGen.Logic.segmentation.folder import open_folder

    chosen = [str(fold).strip() for fold in (folds.split(",") if isinstance(folds, str) else folds)]
    opened, where, report = open_folder(Path(model), chosen), choose_device(device), Report()
    cases = by_case(scans, opened.channels)
    files = {name: [f"{name}.nii.gz", *[f"{PROBABILITIES}/{name}.nii.gz"] * probabilities] for name in cases}
    if out is not None:
        protect(paths_of(scans), (Path(out, file) for own in files.values() for file in own))
        check_replaceable(Path(out), [file for own in files.values() for file in own])
    log.info(
        "Device: %s. Folds: %d.%s",
        where,
        len(opened.folds),
        " The model learned from simulated scans alone." * opened.simulated,
    )
    made, labels = [], label_names(opened.dataset)
    for number, (name, channels) in enumerate(cases.items(), 1):

        def advance(label: str, done: float, total: float, number: int = number) -> None:
            progress(label, number - 1 + done / total, len(cases))

        try:
            images = [_scan(channel) for channel in channels]
            with about(channels[0].content if isinstance(channels[0].content, Path) else name):
                results = _segmented(opened, images, where, mirror, least_voxels, advance)
        except InputError as error:
            report.failed[name] = str(error)
            if len(report.failed) == len(cases):
                raise
            log.error("%s", error)
            continue
        origin = "simulated" * is_simulated(images[0])
        if out is not None:
            with replacing(Path(out), files[name]) as paths:
                for image, path in zip(results, paths.values(), strict=False):
                    write_image(image, path, origin)
            report.files += [Path(out, file) for file in files[name]]
        if scene is not None:
            made.append((name, results[0], bool(origin)))
        count = int(np.count_nonzero(sitk.GetArrayViewFromImage(results[0])))
        report.cases.append(
            {"case": name, "vessel_voxels": count, "model_simulated": opened.simulated, "labels": labels}
        )
        if not count:
            log.warning("%s: no vessel was found.", name)
    if scene is not None:
        from PartVesselGen.Logic.scene.building import all_or_nothing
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


def _segmented(
    model: "ModelFolder", images: list[sitk.Image], device: Any, mirror: bool, least_voxels: int, progress: Progress
) -> list[sitk.Image]:
    """The labels and the probabilities."""
    from PartVesselGen.Logic.segmentation.predict import predict, without_small_pieces

    if not all(same_grid(images[0], image) for image in images):
        raise InputError("its channels are on different grids. Resample them to one.")
    own = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(images[0].GetDirection())
    turned = [sitk.DICOMOrient(image, "RAS") for image in images] if model.reorients else images
    values = np.stack([sitk.GetArrayViewFromImage(image) for image in turned])
    labels, chances = predict(model, values, turned[0].GetSpacing()[::-1], device, mirror, progress)
    results = [on_grid_of(turned[0], each) for each in (without_small_pieces(labels, least_voxels), chances)]
    results = [sitk.DICOMOrient(image, own) for image in results] if model.reorients else results
    for image in results:
        image.CopyInformation(images[0])
    return results
