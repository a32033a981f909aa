"""Voxel-wise metrics: Dice, sensitivity, specificity, precision, volume difference, Rand index, MI and AUC.

They are equations 1 to 4, 8, 9, 11 and 12 of the HiP-CT kidney paper.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, VoxelArray
from PartVesselGen.Logic.vessels import Bools, Floats, Ints

_CORE = (slice(1, -1),) * 3
_DROPPED_BITS = 14
"""Low float32 mantissa bits (of 23) dropped to bin a probability, leaving 512 bins per octave towards 0 and 1."""
PROBABILITY_BINS = 2 * (int(np.float32(0.5).view(np.int32)) >> _DROPPED_BITS) + 1


@dataclass(frozen=True)
class ConfusionCounts:
    """Numbers of true-positive, false-negative, false-positive and true-negative voxels."""

    tp: int
    fn: int
    fp: int
    tn: int


def ratio(part: float, total: float, otherwise: float = math.nan) -> float:
    return part / total if total else otherwise


def overlap_scores(counts: ConfusionCounts, voxel_mm3: float) -> dict[str, float]:
    n_predicted, n_reference = counts.tp + counts.fp, counts.tp + counts.fn
    return {
        "dice": ratio(2 * counts.tp, n_predicted + n_reference, 1.0),
        "sensitivity": ratio(counts.tp, n_reference),
        "specificity": ratio(counts.tn, counts.tn + counts.fp),
        "precision": ratio(counts.tp, n_predicted),
        "volume_difference": ratio(abs(n_predicted - n_reference), n_reference, math.nan if n_predicted else 0.0),
        "volume_difference_mm3": abs(n_predicted - n_reference) * voxel_mm3,
        "predicted_mm3": n_predicted * voxel_mm3,
        "reference_mm3": n_reference * voxel_mm3,
        "adjusted_rand_index": _adjusted_rand_index(counts),
        "mutual_information": _mutual_information(counts),
    }


def _adjusted_rand_index(c: ConfusionCounts) -> float:
    """Return the adjusted Rand index, using Python integers because products of pair counts overflow 64 bits."""
    both = sum(math.comb(n, 2) for n in (c.tp, c.fn, c.fp, c.tn))
    predicted = math.comb(c.tp + c.fp, 2) + math.comb(c.fn + c.tn, 2)
    reference = math.comb(c.tp + c.fn, 2) + math.comb(c.fp + c.tn, 2)
    pairs = math.comb(c.tp + c.fn + c.fp + c.tn, 2)
    product = predicted * reference
    return ratio(2 * (both * pairs - product), (predicted + reference) * pairs - 2 * product, 1.0)


def _mutual_information(c: ConfusionCounts) -> float:
    """Return the mutual information of the two masks, in nats."""
    table = (c.tp, c.fn), (c.fp, c.tn)
    total = sum(map(sum, table))
    cells = ((n, sum(row), table[0][at] + table[1][at]) for row in table for at, n in enumerate(row) if n)
    return max(0.0, sum(n / total * math.log(n * total / (row * column)) for n, row, column in cells))


def _probability_histogram(probabilities: Floats, truth: Bools) -> tuple[Ints, Ints]:
    """Return the occupied bins and their counts. Bins of reference vessel voxels are offset by PROBABILITY_BINS.

    Bins get finer towards 0 and 1, where a network's outputs cluster and uniform bins would tie most voxels.
    """
    if not probabilities.any():
        n_reference = np.count_nonzero(truth)
        return np.array([0, PROBABILITY_BINS]), np.array([truth.size - n_reference, n_reference])
    margin = np.abs(np.minimum(probabilities, 1 - probabilities).clip(0), dtype=np.float32)
    offset = margin.view(np.int32) >> _DROPPED_BITS
    bins = np.where(probabilities > 0.5, PROBABILITY_BINS - 1 - offset, offset)
    counts = np.bincount((bins + PROBABILITY_BINS * truth).ravel())
    return np.flatnonzero(counts), counts[counts > 0]


def area_under_curve(histogram: Ints | None) -> float:
    """Return the area under the ROC curve from background and vessel probability histograms. Ties count half."""
    if histogram is None:
        return math.nan
    background, vessel = histogram.astype(float)
    return float(ratio(vessel @ (background.cumsum() - background / 2), vessel.sum() * background.sum()))


@dataclass(frozen=True)
class ForegroundBoxes:
    """The boxes in which one mask has foreground, so that later passes can skip the empty blocks."""

    touched: list[Box] = field(default_factory=list)
    """The blocks with foreground in them or in their one-voxel halo."""
    vessel: list[Box] = field(default_factory=list)
    """The bounding box of each block's foreground. `surface` has the same for its surface voxels."""
    surface: list[Box] = field(default_factory=list)

    def add(self, other: "ForegroundBoxes") -> None:
        self.touched.extend(other.touched)
        self.vessel.extend(other.vessel)
        self.surface.extend(other.surface)


@dataclass(frozen=True)
class OverlapSummary:
    counts: ConfusionCounts
    predicted: ForegroundBoxes
    reference: ForegroundBoxes
    histogram: Ints | None
    """Probability histograms of the background (row 0) and vessel (row 1) voxels; None for a binary prediction."""


def measure_overlap(predicted: VoxelArray, reference: VoxelArray, edge: int, run: BlockMap) -> OverlapSummary:
    """Read every block once, to count the confusion matrix and find where each mask has foreground."""
    calls = [(predicted, reference, box) for box in blocks.tiles(blocks.whole(reference.shape), edge)]
    counts, boxes, histogram = np.zeros(4, np.int64), (ForegroundBoxes(), ForegroundBoxes()), None
    for block_counts, block_boxes, block_histogram in run(_overlap_in_block, calls, "Overlap"):
        counts += block_counts
        for merged, added in zip(boxes, block_boxes, strict=True):
            merged.add(added)
        if block_histogram is not None:
            histogram = np.zeros((2, PROBABILITY_BINS), np.int64) if histogram is None else histogram
            np.add.at(histogram.reshape(-1), *block_histogram)
    return OverlapSummary(ConfusionCounts(*counts.tolist()), *boxes, histogram)


def _overlap_in_block(
    predicted: VoxelArray, reference: VoxelArray, box: Box
) -> tuple[tuple[int, ...], list[ForegroundBoxes], tuple[Ints, Ints] | None]:
    values = blocks.read(predicted, blocks.grown(box, 1))
    masks = blocks.is_vessel(values), blocks.read_mask(reference, blocks.grown(box, 1))
    boxes, (prediction, truth) = [_foreground_boxes(mask, box) for mask in masks], (mask[_CORE] for mask in masks)
    n_predicted = np.count_nonzero(prediction) if boxes[0].vessel else 0
    n_reference = np.count_nonzero(truth) if boxes[1].vessel else 0
    tp = np.count_nonzero(prediction & truth) if n_predicted and n_reference else 0
    counts = tp, n_reference - tp, n_predicted - tp, truth.size - n_reference - n_predicted + tp
    histogram = _probability_histogram(values[_CORE], truth) if values.dtype.kind == "f" else None
    return tuple(map(int, counts)), boxes, histogram


def _foreground_boxes(mask: Bools, box: Box) -> ForegroundBoxes:
    if not mask.any():
        return ForegroundBoxes()
    if (vessel := blocks.bounding_box(mask[_CORE])) is None:
        return ForegroundBoxes([box])
    surface = blocks.bounding_box(blocks.surface_voxels(mask[blocks.slices(blocks.grown(vessel, 1) + 1)]))
    return ForegroundBoxes([box], [vessel + box[0]], [] if surface is None else [surface + vessel[0] + box[0]])
