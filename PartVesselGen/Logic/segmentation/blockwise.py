"""Segments a scan too large for memory in overlapping blocks, normalised with whole-scan intensity statistics."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume
from PartVesselGen.Logic.formats.images import to_image
from PartVesselGen.Logic.formats.label_values import check_is_scan
from PartVesselGen.Logic.formats.ome_zarr import CHUNK, ZarrWriter
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.devices import choose_device
from PartVesselGen.Logic.segmentation.model_folder import ModelFolder, open_folder
from PartVesselGen.Logic.segmentation.predict import predict_on_grid, without_small_pieces
from PartVesselGen.Logic.vessels import Floats

BLOCK_SIDE = 2 * CHUNK
HALO_PATCHES = 0.25
"""Width of the halo that is read around each block, as a fraction of the network's patch."""
MAX_PIECE_VOXELS = 128
"""Upper limit on the minimum component size in `clean_blocks`, whose halo is as wide as that size."""


@dataclass(frozen=True)
class SegmentationJob:
    """The picklable settings from which each worker loads and runs the model. `stamp` is a digest of its files."""

    model: Path
    folds: tuple[str, ...]
    stamp: str
    device: str | None
    mirror: bool


def segment_blocks(
    job: SegmentationJob,
    channels: Sequence[ChunkedVolume],
    labels: ZarrWriter,
    probabilities: ZarrWriter | None,
    run: blocks.BlockMap,
) -> None:
    """Segment the scan block by block, writing the labels and, optionally, the vessel probabilities to Zarr stores."""
    model, scan = open_job(job), channels[0]
    spacing_ratio = np.mean(model.configuration.spacing) / scan.spacing_mm.mean()
    boxes = blocks.tiles(blocks.whole(scan.shape), BLOCK_SIDE if spacing_ratio > 0.8 else BLOCK_SIDE // 2)
    check_is_scan(blocks.read(scan, boxes[len(boxes) // 2]))
    normalisations = [_normalisation(model, number, channel, boxes, run) for number, channel in enumerate(channels)]
    halo_mm = HALO_PATCHES * np.min(np.multiply(model.configuration.patch_size, model.configuration.spacing))
    halo = np.ceil(halo_mm / scan.spacing_mm).astype(int)
    calls = [(job, channels, normalisations, box, halo, labels, probabilities) for box in boxes]
    list(run(_segment_block, calls, "Segmenting blocks"))


def clean_blocks(labels: ChunkedVolume, least_voxels: int, target: ZarrWriter, run: blocks.BlockMap) -> int:
    """Copy `labels` to `target` without connected components under `least_voxels`; return the foreground count."""
    calls = [(labels, box, least_voxels, target) for box in blocks.tiles(blocks.whole(labels.shape), BLOCK_SIDE)]
    return sum(run(_clean_block, calls, "Removing small pieces"))


@lru_cache(1)
def open_job(job: SegmentationJob) -> ModelFolder:
    """Load the job's model, once per process."""
    return open_folder(job.model, list(job.folds))


def _normalisation(
    model: ModelFolder, number: int, scan: ChunkedVolume, boxes: list[blocks.Box], run: blocks.BlockMap
) -> tuple[float, float] | None:
    """Return a channel's whole-scan offset and scale, or None if nnU-Net's scheme needs no per-scan statistics."""
    scheme = model.configuration.normalization_schemes[number]
    if not scheme.startswith(("ZScore", "Rescale")):
        return None
    calls = [(scan, box, model.configuration.use_mask_for_norm[number]) for box in boxes]
    counts, means, variances, lows, highs = np.array(list(run(_intensity_statistics, calls, "Reading intensities"))).T
    if not np.isfinite(means).all() or lows.min() >= highs.max():
        raise InputError("its voxels all have one value, or some are not numbers. Check the scan.")
    mean = np.average(means, weights=counts)
    if scheme.startswith("Rescale"):
        return float(lows.min()), float(highs.max() - lows.min())
    return float(mean), float(np.average(variances + (means - mean) ** 2, weights=counts) ** 0.5)


def _intensity_statistics(scan: ChunkedVolume, box: blocks.Box, masked: bool) -> tuple[float, ...]:
    """Return a block's voxel count, mean, variance, minimum and maximum. `masked` leaves out the zeros."""
    values = blocks.read(scan, box)
    values = values[values != 0] if masked else values
    if not values.size:
        return 0, 0, 0, np.inf, -np.inf
    return values.size, values.mean(dtype=float), values.var(dtype=float), float(values.min()), float(values.max())


def _segment_block(
    job: SegmentationJob,
    channels: Sequence[ChunkedVolume],
    normalisations: list[tuple[float, float] | None],
    core: blocks.Box,
    halo: Floats,
    labels: ZarrWriter,
    probabilities: ZarrWriter | None,
) -> None:
    model, box = open_job(job), blocks.common(blocks.grown(core, halo), blocks.whole(channels[0].shape))
    plan, images = copy.deepcopy(model.configuration.configuration), []
    for number, (channel, normalisation) in enumerate(zip(channels, normalisations, strict=True)):
        values = blocks.read(channel, box).astype(np.float32)
        if not number and values.min() == values.max():  # A constant block lies outside the specimen.
            return
        if normalisation:
            outside = (values == 0) & plan["use_mask_for_norm"][number]
            values = (values - normalisation[0]) / normalisation[1] * ~outside
            plan["normalization_schemes"][number] = "NoNormalization"
        images.append(to_image(channel.grid(values, box[0])))
    block_model = replace(model, configuration=ConfigurationManager(plan))
    results = predict_on_grid(block_model, images, choose_device(job.device), job.mirror)
    for target, image in zip((labels, probabilities), results, strict=True):
        if target:
            target.write(core[0], sitk.GetArrayViewFromImage(image)[blocks.slices(core - box[0])])


def _clean_block(labels: ChunkedVolume, core: blocks.Box, least_voxels: int, target: ZarrWriter) -> int:
    """Remove one block's small components. This is exact: a component that crosses the halo cannot be small."""
    if not blocks.read(labels, core).any():
        return 0
    box = blocks.grown(core, least_voxels)
    kept = without_small_pieces(blocks.read(labels, box), least_voxels)[blocks.slices(core - box[0])]
    target.write(core[0], kept)
    return int(np.count_nonzero(kept))
