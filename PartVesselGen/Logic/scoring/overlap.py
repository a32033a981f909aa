"""Voxel-wise metrics: Dice, sensitivity, specificity, precision, volume difference, Rand index, MI and AUC.

They are equations 1 to 4, 8, 9, 11 and 12 of the HiP-CT kidney paper.
"""

import math
from dataclasses import astuple, dataclass, field

import numpy as np

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, VoxelArray
from PartVesselGen.Logic.vessels import Bools, Floats, Ints

_CORE = np.s_[1:-1, 1:-1, 1:-1]
"""A block without its one-voxel halo."""
_DROPPED_BITS = 14
"""Low float32 mantissa bits (of 23) dropped to bin a probability, leaving 512 bins per octave towards 0 and 1."""
PROBABILITY_BINS = 2 * (int(np.float32(0.5).view(np.int32)) >> _DROPPED_BITS) + 1
"""The number of probability bins: those from 0 to 0.5, and their mirror images from 0.5 to 1."""


@dataclass(frozen=True)
class ConfusionCounts:
    """Numbers of true-positive, false-negative, false-positive and true-negative voxels."""

    tp: int
    fn: int
    fp: int
    tn: int


def ratio(part: float, total: float, otherwise: float = math.nan) -> float:
    """Return `part / total`, or `otherwise` if the total is 0."""
    return part / total if total else otherwise


def overlap_scores(counts: ConfusionCounts, voxel_mm3: float) -> dict[str, float]:
    """Return, by name, the metrics that follow from the confusion matrix."""
    n_predicted = counts.tp + counts.fp
    n_reference = counts.tp + counts.fn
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


def _adjusted_rand_index(counts: ConfusionCounts) -> float:
    """Return the adjusted Rand index, using Python integers because products of pair counts overflow 64 bits."""
    tp, fn, fp, tn = astuple(counts)
    all_pairs = math.comb(tp + fn + fp + tn, 2)
    # The pairs of voxels that have the same label in the prediction, in the reference, and in each of the two.
    predicted_pairs = math.comb(tp + fp, 2) + math.comb(fn + tn, 2)
    reference_pairs = math.comb(tp + fn, 2) + math.comb(fp + tn, 2)
    shared_pairs = sum(math.comb(count, 2) for count in (tp, fn, fp, tn))
    chance = predicted_pairs * reference_pairs
    numerator = 2 * (shared_pairs * all_pairs - chance)
    denominator = (predicted_pairs + reference_pairs) * all_pairs - 2 * chance
    return ratio(numerator, denominator, 1.0)


def _mutual_information(counts: ConfusionCounts) -> float:
    """Return the mutual information of the two masks, in nats."""
    tp, fn, fp, tn = astuple(counts)
    total = tp + fn + fp + tn
    # Each cell of the confusion matrix, with the sums of its row and of its column.
    cells = [(tp, tp + fn, tp + fp), (fn, tp + fn, fn + tn), (fp, fp + tn, tp + fp), (tn, fp + tn, fn + tn)]
    terms = [count / total * math.log(count * total / (row * column)) for count, row, column in cells if count]
    return max(0.0, sum(terms))


def _probability_histogram(probabilities: Floats, truth: Bools) -> tuple[Ints, Ints]:
    """Return the occupied bins and their counts. Bins of reference vessel voxels are offset by PROBABILITY_BINS.

    Bins get finer towards 0 and 1, where a network's outputs cluster and uniform bins would tie most voxels.
    """
    if not probabilities.any():
        n_reference = np.count_nonzero(truth)
        return np.array([0, PROBABILITY_BINS]), np.array([truth.size - n_reference, n_reference])
    distances_to_0_or_1 = np.abs(np.minimum(probabilities, 1 - probabilities).clip(0), dtype=np.float32)
    # Read as an integer, a positive float32 grows roughly as its logarithm.
    bins_from_end = distances_to_0_or_1.view(np.int32) >> _DROPPED_BITS
    bins = np.where(probabilities > 0.5, PROBABILITY_BINS - 1 - bins_from_end, bins_from_end)
    bins[truth] += PROBABILITY_BINS
    counts = np.bincount(bins.ravel())
    return np.flatnonzero(counts), counts[counts > 0]


def area_under_curve(histogram: Ints | None) -> float:
    """Return the area under the ROC curve from background and vessel probability histograms. Ties count half."""
    if histogram is None:
        return math.nan
    background, vessel = histogram.astype(float)
    background_below = background.cumsum() - background / 2
    return float(ratio(vessel @ background_below, vessel.sum() * background.sum()))


@dataclass(frozen=True)
class ForegroundBoxes:
    """The boxes in which one mask has foreground, so that later passes can skip the empty blocks."""

    touched: list[Box] = field(default_factory=list)
    """The blocks with foreground in them or in their one-voxel halo."""
    vessel: list[Box] = field(default_factory=list)
    """The bounding box of each block's foreground."""
    surface: list[Box] = field(default_factory=list)
    """The bounding box of each block's surface voxels."""

    def add(self, other: "ForegroundBoxes") -> None:
        self.touched.extend(other.touched)
        self.vessel.extend(other.vessel)
        self.surface.extend(other.surface)


@dataclass(frozen=True)
class OverlapSummary:
    """The confusion counts, foreground boxes and probability histograms from one pass over both volumes."""

    counts: ConfusionCounts
    predicted: ForegroundBoxes
    reference: ForegroundBoxes
    histogram: Ints | None
    """Probability histograms of the background (row 0) and vessel (row 1) voxels; None for a binary prediction."""


@dataclass(frozen=True)
class _BlockOverlap:
    """One block's part of an `OverlapSummary`."""

    counts: ConfusionCounts
    predicted: ForegroundBoxes
    reference: ForegroundBoxes
    histogram: tuple[Ints, Ints] | None
    """The occupied probability bins and their counts; None for a binary prediction."""


def measure_overlap(predicted: VoxelArray, reference: VoxelArray, edge: int, run: BlockMap) -> OverlapSummary:
    """Read every block once, to count the confusion matrix and find where each mask has foreground."""
    calls = [(predicted, reference, box) for box in blocks.tiles(blocks.whole(reference.shape), edge)]
    counts = np.zeros(4, np.int64)
    predicted_boxes = ForegroundBoxes()
    reference_boxes = ForegroundBoxes()
    histogram = None
    for block in run(_overlap_in_block, calls, "Overlap"):
        counts += astuple(block.counts)
        predicted_boxes.add(block.predicted)
        reference_boxes.add(block.reference)
        if block.histogram is not None:
            if histogram is None:
                histogram = np.zeros((2, PROBABILITY_BINS), np.int64)
            bins, bin_counts = block.histogram
            # The bins of vessel voxels are offset by PROBABILITY_BINS, which puts them in row 1.
            np.add.at(histogram.reshape(-1), bins, bin_counts)
    return OverlapSummary(ConfusionCounts(*counts.tolist()), predicted_boxes, reference_boxes, histogram)


def _overlap_in_block(predicted: VoxelArray, reference: VoxelArray, box: Box) -> _BlockOverlap:
    """Return one block's confusion counts, foreground boxes and, for a probability map, its histogram."""
    with_halo = blocks.grown(box, 1)
    values = blocks.read(predicted, with_halo)
    predicted_mask = blocks.is_vessel(values)
    reference_mask = blocks.read_mask(reference, with_halo)
    predicted_boxes = _foreground_boxes(predicted_mask, box)
    reference_boxes = _foreground_boxes(reference_mask, box)

    prediction = predicted_mask[_CORE]
    truth = reference_mask[_CORE]
    n_predicted = int(np.count_nonzero(prediction)) if predicted_boxes.vessel else 0
    n_reference = int(np.count_nonzero(truth)) if reference_boxes.vessel else 0
    tp = int(np.count_nonzero(prediction & truth)) if n_predicted and n_reference else 0
    tn = truth.size - n_reference - n_predicted + tp
    counts = ConfusionCounts(tp=tp, fn=n_reference - tp, fp=n_predicted - tp, tn=tn)
    histogram = _probability_histogram(values[_CORE], truth) if values.dtype.kind == "f" else None
    return _BlockOverlap(counts, predicted_boxes, reference_boxes, histogram)


def _foreground_boxes(mask: Bools, box: Box) -> ForegroundBoxes:
    """Return where the block at `box` has foreground. `mask` holds that block and its one-voxel halo."""
    if not mask.any():
        return ForegroundBoxes()
    vessel = blocks.bounding_box(mask[_CORE])
    if vessel is None:
        return ForegroundBoxes(touched=[box])
    # `vessel` is relative to the core, which starts at index 1 of `mask`.
    vessel_with_halo = mask[blocks.slices(blocks.grown(vessel, 1) + 1)]
    surface = blocks.bounding_box(blocks.surface_voxels(vessel_with_halo))
    surface_boxes = [] if surface is None else [surface + vessel[0] + box[0]]
    return ForegroundBoxes(touched=[box], vessel=[vessel + box[0]], surface=surface_boxes)
