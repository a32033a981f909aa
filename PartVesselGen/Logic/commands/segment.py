"""`segment`: scans to label volumes, with an nnU-Net model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ClusterCommand, count_cases
from PartVesselGen.Logic.formats.chunked_volume import ZARR, open_chunked, stat_digest
from PartVesselGen.Logic.formats.images import is_simulated, write_image
from PartVesselGen.Logic.formats.ome_zarr import create_store
from PartVesselGen.Logic.formats.scans import on_grid_of, read_scan
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import by_case, find_sources
from PartVesselGen.Logic.pipeline.options import NiftiFormOption, SeriesOption, VoxelSizeOption
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder, Staging
from PartVesselGen.Logic.pipeline.recorded_options import options_digest, recorded_options
from PartVesselGen.Logic.pipeline.records import Records
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.sources import Inputs, Node, Source, path_digest, scene_for
from PartVesselGen.Logic.pipeline.stores import stage_store, unfinished
from PartVesselGen.Logic.runtime import FilePath, InputError, about, option
from PartVesselGen.Logic.runtime.options import words
from PartVesselGen.Logic.segmentation.nnunet import require_nnunet
from PartVesselGen.Logic.vessels import Origin

if TYPE_CHECKING:
    from PartVesselGen.Logic.segmentation.model_folder import ModelFolder

log = logging.getLogger(__name__)

PROBABILITIES = "probabilities"
"""The subfolder for probability maps."""


@dataclass(frozen=True)
class _Prediction:
    """The labels that were found in one scan."""

    case: str
    labels: sitk.Image
    scan_is_simulated: bool


@dataclass(frozen=True, eq=False)
class Segment(SeriesOption, NiftiFormOption, VoxelSizeOption, ClusterCommand[Report]):
    """Find the vessels in scans, with an nnU-Net model.

    Returns:
        A `Report`. With a scene, its `nodes` are segmentations.

    Example:
        >>> _ = api.synthesize("coronary", out="scans", size=32)
        >>> _ = api.train_segmenter("scans/imagesTr", "scans/labelsTr", "segmenter", minutes=0.01)
        >>> api.segment("scans/imagesTr", "segmenter", "found").files[0].name
        '0000.nii.gz'
    """

    name = "segment"

    inputs: Inputs = options.inputs_option(
        "Scans, folders of scans, DICOM folders, OME-Zarr stores or folders of TIFF slices."
    )
    model: FilePath = option("A model folder from train-segmenter, or from nnU-Net itself.", metavar="FOLDER")
    out: FilePath | None = options.out_option("The folder for the label volumes.")
    _: KW_ONLY
    folds: Sequence[Any] = option("The folds to average, such as 0,1. By default, all.", (), metavar="F,F", parse=words)
    least_voxels: int = option("Smaller pieces are removed.", 20, flag="--min-voxels", within=(0, math.inf))
    probabilities: bool = option(f"Also write the probability of vessel, to the subfolder {PROBABILITIES}.", False)
    mirror: bool = option("Also average over mirror images: often a little better, and 8 times as slow.", False)
    device: str | None = options.device_option()
    scene: Any = options.scene_option()

    def summary(self, result: Report) -> str:
        return f"Cases: {count_cases(result)}. See {self.out}."

    def _execute(self, run: Run) -> Report:
        own_results = set() if self.out is None else Records(Path(self.out)).paths(self.name)
        scans = find_sources(self.inputs, "scan", own_results)
        scene = scene_for(self.scene, *scans)
        if scene is None and self.out is None:
            raise InputError("there is nowhere to put the results. Give a folder, a scene, or nodes as inputs.")
        require_nnunet()
        from PartVesselGen.Logic.runtime.devices import choose_device
        from PartVesselGen.Logic.segmentation.model_folder import open_folder

        model = open_folder(Path(self.model), list(self.folds))
        device = choose_device(self.device)
        # Each case is represented by the source of its first channel, renamed to the case's name.
        scans_by_case = by_case(scans, model.channels)
        channels_of = {channels[0].renamed(name): channels for name, channels in scans_by_case.items()}
        chunked_cases = {case for case, channels in channels_of.items() if all(each.is_chunked for each in channels)}
        if chunked_cases and scene is not None:
            raise InputError("a store is segmented into a folder. Give one, and no scene.")
        files_of = {case: self._file_names(case, is_store=case in chunked_cases) for case in channels_of}
        labels = label_names(model.dataset)
        folder = None
        if self.out is not None:
            folder = run.open_folder(self.out, scans)
            self._claim(folder, files_of)
        log.info("Device: %s. Folds: %d.", device, len(model.folds))
        if model.simulated:
            log.info("The model learned from simulated scans alone.")

        report = Report(failed=run.failed)
        for_scene: list[_Prediction] = []

        def segment_case(case: Source) -> Row:
            with about(case.title):
                if folder and case in chunked_cases:
                    vessel_voxels = self._segment_blocks(run, channels_of[case], files_of[case], folder.staging)
                else:
                    predicted, simulated = self._segment_whole(run, model, channels_of[case], files_of[case], folder)
                    vessel_voxels = int(np.count_nonzero(sitk.GetArrayViewFromImage(predicted)))
                    if scene is not None:
                        for_scene.append(_Prediction(case.name, predicted, simulated))
            if folder:
                report.files += folder.publish(files_of[case])
            if not vessel_voxels:
                log.warning("%s: no vessel was found.", case.name)
            return {
                "case": case.name,
                "vessel_voxels": vessel_voxels,
                "model_simulated": model.simulated,
                "labels": labels,
            }

        report.cases = run.for_each("Scans", channels_of, segment_case, here=True)
        if scene is not None:
            report.nodes = _segmentation_nodes(scene, for_scene, labels, model.simulated)
        return report

    def _file_names(self, case: Source, is_store: bool) -> list[str]:
        """Return the file names of a case's label volume and, if it is wanted, its probability map."""
        name = case.name + (ZARR if is_store else ".nii.gz")
        return [name, f"{PROBABILITIES}/{name}"] if self.probabilities else [name]

    def _claim(self, folder: OutputFolder, files_of: dict[Source, list[str]]) -> None:
        """Claim each case's files, and warn of probability maps that will no longer match their labels."""
        model_identity = [path_digest(Path(self.model)), stat_digest(Path(self.model))]
        planned = []
        for case, names in files_of.items():
            subject = [case.identity, model_identity, *self.series_identity]
            planned += [folder.plan(name, subject, case) for name in names]
        folder.claim(planned)
        folder.set_aside_outdated(files_of.keys())
        if not self.probabilities:
            for (name,) in files_of.values():
                old_map = folder.path / PROBABILITIES / name
                if old_map.exists():
                    log.warning("%s is from an earlier run, and is not made again.", old_map)

    def _segment_whole(
        self, run: Run, model: "ModelFolder", channels: list[Source], names: list[str], folder: OutputFolder | None
    ) -> tuple[sitk.Image, bool]:
        """Segment a scan in memory and stage its files. Return the labels, and whether the scan is simulated."""
        from PartVesselGen.Logic.runtime.devices import choose_device
        from PartVesselGen.Logic.segmentation.predict import predict_on_grid, without_small_pieces

        images = [_read_scan(channel, self.nifti_form, self.series) for channel in channels]
        labels, probabilities = predict_on_grid(model, images, choose_device(self.device), self.mirror, run.progress)
        labels = on_grid_of(labels, without_small_pieces(sitk.GetArrayViewFromImage(labels), self.least_voxels))
        simulated = is_simulated(images[0])
        if folder:
            # `names` has a second entry only if the probability map is wanted.
            for image, name in zip((labels, probabilities), names, strict=False):
                with folder.staging.file(name) as path:
                    write_image(image, path, Origin.SIMULATED if simulated else None)
        return labels, simulated

    def _segment_blocks(self, run: Run, channels: list[Source], names: list[str], staging: Staging) -> int:
        """Segment stores block by block and stage the results. Return the number of vessel voxels."""
        from PartVesselGen.Logic.segmentation import blockwise
        from PartVesselGen.Logic.segmentation.predict import checked_spacing_ratios

        model = Path(self.model).resolve()
        job = blockwise.SegmentationJob(model, tuple(self.folds), stat_digest(model), self.device, self.mirror)
        scans = [open_chunked(channel.files[0], self.voxel_mm) for channel in channels]
        checked_spacing_ratios(blockwise.open_job(job), scans[0].spacing_mm)
        if self.least_voxels > blockwise.MAX_PIECE_VOXELS:
            raise InputError(f"block by block, `least_voxels` is at most {blockwise.MAX_PIECE_VOXELS}. Lower it.")
        if not all(scans[0].shares_grid(scan) for scan in scans):
            raise InputError("its channels are on different grids. Resample them to one.")
        settings = options_digest(recorded_options(self) | {"model": job.stamp})
        with unfinished(staging.folder / names[0], settings, scans) as work:
            shape = scans[0].shape
            grid = scans[0].grid()
            raw = create_store(work / f"raw{ZARR}", shape, "uint8", grid)
            labels = create_store(work / f"labels{ZARR}", shape, "uint8", grid)
            probabilities = None
            if self.probabilities:
                probabilities = create_store(work / f"{PROBABILITIES}{ZARR}", shape, "float32", grid)
            blockwise.segment_blocks(job, scans, raw, probabilities, run.executor.map)
            count = blockwise.clean_blocks(open_chunked(raw.path), self.least_voxels, labels, run.executor.map)
            stage_store(labels, names[0], staging)
            if probabilities is not None:
                stage_store(probabilities, names[1], staging)
        return count


def label_names(dataset: dict[str, Any]) -> dict[str, int]:
    """Return each foreground label's voxel value, by name, from the contents of nnU-Net's dataset.json.

    In region-based training a label is a set of values, and `regions_class_order` gives the one that is predicted.
    """
    labels = {name: value for name, value in dataset["labels"].items() if name not in ("background", "ignore")}
    has_regions = any(np.size(value) > 1 for value in labels.values())
    values = dataset["regions_class_order"] if has_regions else labels.values()
    return {name: int(np.ravel(value)[0]) for name, value in zip(labels, values, strict=False)}


def _segmentation_nodes(
    scene: Any, predictions: list[_Prediction], labels: dict[str, int], model_is_simulated: bool
) -> list[Any]:
    """Add and return a segmentation node for each prediction."""
    from PartVesselGen.Logic.scene.builders import all_or_nothing
    from PartVesselGen.Logic.scene.scans import add_result

    with all_or_nothing(scene):
        return [
            add_result(scene, each.case, each.labels, each.scan_is_simulated, labels, model_is_simulated)
            for each in predictions
        ]


def _read_scan(source: Source, nifti_form: str | None, series: str | None) -> sitk.Image:
    if isinstance(source.content, Path):
        return read_scan(source.content, nifti_form, series)
    if isinstance(source.content, Node):
        from PartVesselGen.Logic.scene.scans import scan_in

        return scan_in(source.content)
    raise InputError("it is not a scan. Give a file or a volume node.")
