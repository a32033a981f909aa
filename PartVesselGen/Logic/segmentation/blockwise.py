"""Segments a scan of any size. Blocks overlap, and are all normalised by the whole scan's intensities."""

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
from PartVesselGen.Logic.formats.ome_zarr import CHUNK, ZarrWriter
from PartVesselGen.Logic.runtime.devices import choose_device
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.segmentation.model_folder import ModelFolder, open_folder
from PartVesselGen.Logic.segmentation.predict import predict_on_grid, without_small_pieces
from PartVesselGen.Logic.vessels.arrays import Floats

EDGE = 2 * CHUNK
HALO_PATCHES = 0.25
MAX_PIECE_VOXELS = 128
"""A piece is judged within a block and an overlap of this many voxels."""


@dataclass(frozen=True)
class SegmentationJob:
    model: Path
    folds: tuple[str, ...]
    stamp: str
    device: str | None
    mirror: bool


def segment_blocks(
    job: SegmentationJob,
    channels: Sequence[ChunkedVolume],
    labels: ZarrWriter,
    chances: ZarrWriter | None,
    run: blocks.BlockMap,
) -> None:
    model, scan = open_job(job), channels[0]
    stretch = np.mean(model.configuration.spacing) / scan.spacing_mm.mean()
    boxes = blocks.tiles(blocks.whole(scan.shape), EDGE if stretch > 0.8 else EDGE // 2)
    scalings = [_scaling(model, number, channel, boxes, run) for number, channel in enumerate(channels)]
    reach_mm = HALO_PATCHES * np.min(np.multiply(model.configuration.patch_size, model.configuration.spacing))
    halo = np.ceil(reach_mm / scan.spacing_mm).astype(int)
    for _ in run(
        _segment, [(job, channels, scalings, box, halo, labels, chances) for box in boxes], "Segmenting blocks"
    ):
        pass


def clean_blocks(labels: ChunkedVolume, least_voxels: int, target: ZarrWriter, run: blocks.BlockMap) -> int:
    """Copy without the small pieces, and count the voxels that are left."""
    calls = [(labels, box, least_voxels, target) for box in blocks.tiles(blocks.whole(labels.shape), EDGE)]
    return sum(run(_clean, calls, "Removing small pieces"))


@lru_cache(1)
def open_job(job: SegmentationJob) -> ModelFolder:
    return open_folder(job.model, list(job.folds))


def _scaling(
    model: ModelFolder, number: int, scan: ChunkedVolume, boxes: list[blocks.Box], run: blocks.BlockMap
) -> tuple[float, float] | None:
    """What to subtract and divide by, where nnU-Net would take that from the scan itself."""
    scheme = model.configuration.normalization_schemes[number]
    if not scheme.startswith(("ZScore", "Rescale")):
        return None
    calls = [(scan, box, model.configuration.use_mask_for_norm[number]) for box in boxes]
    counts, means, variances, lows, highs = np.array(list(run(_moments, calls, "Reading intensities"))).T
    if not np.isfinite(means).all() or lows.min() >= highs.max():
        raise InputError("its voxels all have one value, or some are not numbers. Check the scan.")
    mean = np.average(means, weights=counts)
    if scheme.startswith("Rescale"):
        return float(lows.min()), float(highs.max() - lows.min())
    return float(mean), float(np.average(variances + (means - mean) ** 2, weights=counts) ** 0.5)


def _moments(scan: ChunkedVolume, box: blocks.Box, masked: bool) -> tuple[float, ...]:
    values = blocks.read(scan, box)
    values = values[values != 0] if masked else values
    if not values.size:
        return 0, 0, 0, np.inf, -np.inf
    return values.size, values.mean(dtype=float), values.var(dtype=float), float(values.min()), float(values.max())


def _segment(
    job: SegmentationJob,
    channels: Sequence[ChunkedVolume],
    scalings: list[tuple[float, float] | None],
    core: blocks.Box,
    halo: Floats,
    labels: ZarrWriter,
    chances: ZarrWriter | None,
) -> None:
    model, box = open_job(job), blocks.common(blocks.grown(core, halo), blocks.whole(channels[0].shape))
    plan, images = copy.deepcopy(model.configuration.configuration), []
    for number, (channel, scaling) in enumerate(zip(channels, scalings, strict=True)):
        values = blocks.read(channel, box).astype(np.float32)
        if not number and values.min() == values.max():  # Outside the organ's container.
            return
        if scaling:
            outside = (values == 0) & plan["use_mask_for_norm"][number]
            values, plan["normalization_schemes"][number] = (
                (values - scaling[0]) / scaling[1] * ~outside,
                "NoNormalization",
            )
        images.append(to_image(channel.grid(values, box[0])))
    own = replace(model, configuration=ConfigurationManager(plan))
    results = predict_on_grid(own, images, choose_device(job.device), job.mirror)
    for target, image in zip((labels, chances), results, strict=True):
        if target:
            target.write(core[0], sitk.GetArrayViewFromImage(image)[blocks.cut(core - box[0])])


def _clean(labels: ChunkedVolume, core: blocks.Box, least_voxels: int, target: ZarrWriter) -> int:
    """A piece that reaches the overlap's far side has at least that many voxels, so the result is exact."""
    if not blocks.read(labels, core).any():
        return 0
    box = blocks.grown(core, least_voxels)
    kept = without_small_pieces(blocks.read(labels, box), least_voxels)[blocks.cut(core - box[0])]
    target.write(core[0], kept)
    return int(np.count_nonzero(kept))
