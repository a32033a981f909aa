"""Distances between the two surfaces: NSD, ASSD and HD95 as MONAI defines them, and equations 13 and 15."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, Voxels
from PartVesselGen.Logic.scoring.overlap import ratio
from PartVesselGen.Logic.scoring.survey import Survey
from PartVesselGen.Logic.vessels.arrays import Floats, Ints


@dataclass(frozen=True)
class Histogram:
    """How often each distance occurs. On a grid few of them do, however large the surface."""

    distances_mm: Floats
    counts: Ints

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    @property
    def sum_mm(self) -> float:
        return math.fsum(self.distances_mm * self.counts)

    def percentile(self, percent: float) -> float:
        rank = (self.size - 1) * percent / 100
        low, high = self.distances_mm[np.searchsorted(self.counts.cumsum(), [int(rank), math.ceil(rank)], "right")]
        return float(low + (high - low) * (rank % 1))


def surface_scores(
    predicted: Voxels,
    reference: Voxels,
    seen: Survey,
    spacing_mm: Floats,
    tolerances_mm: Mapping[str, float],
    run: BlockMap,
) -> dict[str, float]:
    names = "assd_mm", "hd95_mm", "assd_mean_of_directions_mm", "hd95_from_reference_mm", "hd95_from_predicted_mm"
    guessed, true = seen.predicted.surface, seen.reference.surface
    if not guessed or not true:
        alike = not guessed and not true
        return dict.fromkeys(names, 0.0 if alike else math.nan) | dict.fromkeys(tolerances_mm, float(alike))
    out = _histogram(predicted, guessed, reference, true, spacing_mm, run, "Distances to the reference")
    back = _histogram(reference, true, predicted, guessed, spacing_mm, run, "Distances to the prediction")
    size, steps = out.size + back.size, _steps_per_mm(spacing_mm)
    scores = (
        (out.sum_mm + back.sum_mm) / size,
        max(out.percentile(95), back.percentile(95)),
        (out.sum_mm / out.size + back.sum_mm / back.size) / 2,
        back.percentile(95),
        out.percentile(95),
    )
    # Rounded as the distances are, so that a tolerance of one voxel takes in a distance of one voxel.
    limits = {name: np.rint(mm * steps) / steps for name, mm in tolerances_mm.items()}
    within = {n: sum(int(h.counts[h.distances_mm <= mm].sum()) for h in (out, back)) for n, mm in limits.items()}
    return dict(zip(names, scores, strict=True)) | {name: ratio(count, size) for name, count in within.items()}


def _steps_per_mm(spacing_mm: Floats) -> float:
    """Distances are kept to 0.00001 mm, and to a ten-thousandth of a voxel where that is finer."""
    return 10.0 ** max(5, 4 - math.floor(math.log10(spacing_mm.min())))


def _histogram(
    source: Voxels,
    boxes: Sequence[Box],
    target: Voxels,
    others: Sequence[Box],
    spacing: Floats,
    run: BlockMap,
    label: str,
) -> Histogram:
    calls = [
        (source, box, target, near, spacing)
        for box, near in zip(boxes, _candidates(boxes, others, spacing), strict=True)
    ]
    merged: Counter[int] = Counter()
    for steps, counts in run(distances_in_block, calls, label):
        merged.update(dict(zip(steps.tolist(), counts.tolist(), strict=True)))
    steps, counts = np.array(sorted(merged.items())).T
    return Histogram(steps / _steps_per_mm(spacing), counts)


def _candidates(boxes: Sequence[Box], others: Sequence[Box], spacing: Floats) -> list[Ints]:
    """For each box, the others that may hold the nearest point to one of its own, nearest first."""
    targets = np.array(others)
    tree = KDTree(targets.mean(axis=1) * spacing)
    widest = np.linalg.norm((targets[:, 1] - targets[:, 0]) * spacing, axis=1).max() / 2
    result = []
    for box in boxes:
        centre, half = box.mean(axis=0) * spacing, np.linalg.norm((box[1] - box[0]) * spacing) / 2
        closest = targets[tree.query(centre)[1]]
        reach = np.linalg.norm(np.maximum(closest[1] - box[0], box[1] - closest[0]) * spacing)
        near = targets[sorted(tree.query_ball_point(centre, reach + half + widest))]
        gaps = np.linalg.norm(np.maximum(near[:, 0] - box[1], box[0] - near[:, 1]).clip(-1) * spacing + spacing, axis=1)
        order = np.lexsort((np.linalg.norm(near.mean(axis=1) * spacing - centre, axis=1), gaps))
        result.append(near[order[gaps[order] <= reach]])
    return result


def distances_in_block(source: Voxels, box: Box, target: Voxels, others: Ints, spacing: Floats) -> tuple[Ints, Ints]:
    """Exact. Another box is read only for the points that it could bring nearer, and only as far as they reach."""
    points = _surface_in(source, box)
    best = np.full(len(points), np.inf)
    unsettled = np.arange(len(points))
    for other in others:
        own = points[unsettled]
        gaps = np.linalg.norm((own - own.clip(other[0], other[1] - 1)) * spacing, axis=1)
        if not len(asking := unsettled[gaps < best[unsettled]]):
            continue
        own, reach = points[asking], np.ceil(best[asking, None] / spacing)
        part = blocks.common(other, np.array([(own - reach).min(axis=0), (own + reach).max(axis=0) + 1])).astype(int)
        if (part[1] > part[0]).all() and len(found := _surface_in(target, part)):
            nearest = found[KDTree(found * spacing, balanced_tree=False).query(own * spacing)[1]]
            # From whole steps, so that rounding does not depend on where in the volume the pair lies.
            best[asking] = np.minimum(best[asking], np.linalg.norm((nearest - own) * spacing, axis=1))
            unsettled = np.flatnonzero(best)
    return np.unique(np.rint(best * _steps_per_mm(spacing)).astype(np.int64), return_counts=True)


def _surface_in(voxels: Voxels, box: Box) -> Ints:
    return blocks.indices(blocks.surface(blocks.read_mask(voxels, blocks.grown(box, 1)))) + box[0]
