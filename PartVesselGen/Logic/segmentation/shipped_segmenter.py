"""Segments bright vessels with the shipped network, in a window and at scales that it chooses from the scan.

There are two networks of 0.3 million weights: one for CT and MR, and one for microscopy. They find a vessel from about
a quarter of the window's contrast to one and a half times it. What is far brighter is taken for bone, as is the
undiluted contrast in the vein of the injection. The scales cover vessels from one voxel wide to an aorta.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import SimpleITK as sitk
from scipy.optimize import linear_sum_assignment

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume
from PartVesselGen.Logic.formats.images import volume_on_grid
from PartVesselGen.Logic.formats.label_values import check_is_scan
from PartVesselGen.Logic.formats.ome_zarr import ZarrWriter
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.runtime import InputError, Progress, silent
from PartVesselGen.Logic.runtime.devices import choose_device
from PartVesselGen.Logic.segmentation.coronaries import find_coronaries
from PartVesselGen.Logic.segmentation.following import Cores, core_voxels
from PartVesselGen.Logic.segmentation.lumen_level import fitted_to_lumens
from PartVesselGen.Logic.segmentation.resizing import resized
from PartVesselGen.Logic.segmentation.scan_kinds import (
    ScanKind,
    Window,
    first_window,
    kind_of,
    sample_of,
    scale_spacings_mm,
)
from PartVesselGen.Logic.segmentation.segmenter import CAVEAT, CORONARY_LABELS, Segmentation
from PartVesselGen.Logic.segmentation.small_pieces import BLOCK_SIDE
from PartVesselGen.Logic.segmentation.vessel_maps import FULL, map_vessels, scale_pyramid
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, LabelVolume

ORGAN_MARGIN_VOXELS = 16
"""The network sees this much around an organ."""
MAX_WORKING_VOXELS = 600_000_000
"""A scan in memory takes about 10 bytes for each voxel of its finest scale."""
BLOCK_HALO_VOXELS = 32
MAX_SAMPLED_BOXES = 48
SAMPLED_BOX_SIDE = 48


@dataclass(frozen=True, eq=False)
class ShippedSegmenter:
    """A `Segmenter`. A `kind` or a `window` that is None is chosen for each scan."""

    device: str | None = None
    kind: ScanKind | None = None
    window: Window | None = None
    roots_mm: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    is_coronary: bool = False
    wants_probabilities: bool = False

    channels = 1
    is_simulated = True
    stamp = "shipped"

    @property
    def labels(self) -> dict[str, int]:
        return CORONARY_LABELS if self.is_coronary else {"vessel": 1}

    @property
    def description(self) -> str:
        return f"Device: {choose_device(self.device)}. {CAVEAT}"

    def segment(self, images: Sequence[sitk.Image], organ: Bools | None, progress: Progress) -> Segmentation:
        return self.segment_volume(volume_on_grid(images[0], sitk.GetArrayViewFromImage(images[0])), organ, progress)

    def segment_volume(
        self, scan: LabelVolume, organ: Bools | None = None, progress: Progress = silent
    ) -> Segmentation:
        self._check_roots(scan)
        sample = sample_of(_upright(scan).labels)
        kind = self.kind or kind_of_scan(scan)
        if self.is_coronary and kind is not ScanKind.CT:
            raise InputError("it has no fat or air in HU, so it is no CT. Leave out `anatomy`, or give `kind=ct`.")
        box = blocks.whole(scan.labels.shape)
        if organ is not None:
            sample = scan.labels[organ]
            box = blocks.common(blocks.grown(_bounding_box(organ), ORGAN_MARGIN_VOXELS), box)
        cropped = _upright(replace(scan, labels=scan.labels[blocks.slices(box)], origin_mm=scan.to_mm(box[0])))
        spacings_mm = scale_spacings_mm(kind, cropped.spacing_mm, cropped.labels.shape)
        if np.prod(cropped.labels.shape * cropped.spacing_mm / spacings_mm[0]) > MAX_WORKING_VOXELS:
            raise InputError("it is too large to segment in memory. Crop it, or give it as an OME-Zarr store.")
        pyramid = scale_pyramid(cropped, spacings_mm)
        device = choose_device(self.device)
        window = self.window or first_window(kind, sample, is_one_organ=organ is not None)
        if self.window is None and organ is None and not kind.is_fluorescent:
            window = fitted_to_lumens(window, pyramid, kind, device)
        maps = map_vessels(pyramid, kind, window, device, progress)

        details: Row = {
            "kind": str(kind),
            "window": [round(window.tissue, 3), round(window.lumen, 3)],
            "scales_mm": [float(f"{spacing_mm.min():.3g}") for spacing_mm in spacings_mm],
        }
        warnings: list[str] = []
        vessel = maps.vessel
        if self.is_coronary:
            coronaries = find_coronaries(maps, window, self.roots_mm)
            vessel = coronaries.vessel
            warnings = coronaries.warnings
            details["ostia_mm"] = coronaries.ostia_mm.round(1).tolist()
        elif len(self.roots_mm):
            cores = Cores(maps, window, core_voxels(maps))
            vessel = cores.lumen_of(cores.follow(cores.pieces_at(self.roots_mm)))

        shares = np.zeros(scan.labels.shape, np.uint8)
        target = _upright(replace(scan, labels=shares[blocks.slices(box)])).labels
        target[:] = resized(vessel, target.shape, np.uint8)
        if organ is not None:
            shares *= organ
        probabilities = np.divide(shares, FULL, dtype=np.float32) if self.wants_probabilities else None
        return Segmentation(
            (shares > FULL * blocks.VESSEL_PROBABILITY).view(np.uint8), probabilities, details, warnings
        )

    def segment_blocks(
        self,
        channels: Sequence[ChunkedVolume],
        labels: ZarrWriter,
        probabilities: ZarrWriter | None,
        run: blocks.BlockMap,
    ) -> None:
        """Every block gets the same window, which is chosen from small boxes all over the scan."""
        (scan,) = channels
        whole = blocks.whole(scan.shape)
        boxes = blocks.tiles(whole, SAMPLED_BOX_SIDE)
        chosen = np.random.default_rng(0).permutation(len(boxes))[:MAX_SAMPLED_BOXES]
        sample = np.concatenate([blocks.read(scan, boxes[number]).ravel() for number in chosen])
        check_is_scan(sample)
        kind = self.kind or kind_of(sample, scan.spacing_mm)
        window = self.window or first_window(kind, sample, is_one_organ=False)
        fixed = replace(self, kind=kind, window=window, wants_probabilities=probabilities is not None)
        calls = [(fixed, scan, box, labels, probabilities) for box in blocks.tiles(whole, BLOCK_SIDE)]
        list(run(_segment_block, calls, "Segmenting blocks"))

    def _check_roots(self, scan: LabelVolume) -> None:
        indices = scan.to_indices(self.roots_mm)
        is_outside = ((indices < -0.5) | (indices > np.subtract(scan.labels.shape, 0.5))).any(axis=1)
        if is_outside.any():
            point = ",".join(f"{mm:g}" for mm in self.roots_mm[is_outside.argmax()])
            raise InputError(f"the root {point} lies outside it. Give R,A,S in mm, as Slicer shows them.")


def kind_of_scan(scan: LabelVolume) -> ScanKind:
    return kind_of(sample_of(_upright(scan).labels), scan.spacing_mm)


def _segment_block(
    segmenter: ShippedSegmenter,
    scan: ChunkedVolume,
    core: blocks.Box,
    labels: ZarrWriter,
    probabilities: ZarrWriter | None,
) -> None:
    box = blocks.common(blocks.grown(core, BLOCK_HALO_VOXELS), blocks.whole(scan.shape))
    values = blocks.read(scan, box)
    if not np.isfinite(values).all():
        raise InputError("some of its voxels are not numbers. Check the scan.")
    found = segmenter.segment_volume(scan.grid(values, box[0]))
    own = blocks.slices(core - box[0])
    labels.write(core[0], found.labels[own])
    if probabilities is not None and found.probabilities is not None:
        probabilities.write(core[0], found.probabilities[own])


def _upright(volume: LabelVolume) -> LabelVolume:
    """Return a view whose axes run nearest to S, A and R, so that the order of a file's axes changes nothing.

    An axis with far thicker slices than the others comes first, as the slices of a microscope's stack do.
    """
    directions = volume.axes_mm / volume.spacing_mm[:, None]
    _, order = linear_sum_assignment(np.abs(directions[:, ::-1]).T, maximize=True)
    is_thick = volume.spacing_mm[order] > 2 * np.median(volume.spacing_mm)
    is_flipped = directions[order, [2, 1, 0]] < 0
    order, is_flipped = (each[np.argsort(~is_thick, kind="stable")] for each in (order, is_flipped))
    first_voxel = np.zeros(3)
    first_voxel[order[is_flipped]] = np.take(volume.labels.shape, order[is_flipped]) - 1
    return replace(
        volume,
        labels=np.flip(volume.labels.transpose(order), tuple(np.flatnonzero(is_flipped))),
        axes_mm=np.where(is_flipped[:, None], -1, 1) * volume.axes_mm[order],
        origin_mm=volume.to_mm(first_voxel),
    )


def _bounding_box(organ: Bools) -> Ints:
    box = blocks.bounding_box(organ)
    assert box is not None
    return box
