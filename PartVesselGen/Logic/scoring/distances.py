"""Surface distance metrics: NSD, ASSD and HD95 as in MONAI, and the HiP-CT kidney paper's equations 13 and 15."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, VoxelArray
from PartVesselGen.Logic.scoring.overlap import ratio
from PartVesselGen.Logic.vessels import Floats, Ints

Surface = tuple[VoxelArray, Sequence[Box]]
"""A mask, and the boxes that contain its surface voxels."""


@dataclass(frozen=True)
class DistanceHistogram:
    """The distinct distances and their counts. On a voxel grid this is far smaller than one value per voxel."""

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
    predicted: Surface, reference: Surface, spacing_mm: Floats, tolerances_mm: Mapping[str, float], run: BlockMap
) -> dict[str, float]:
    """Return ASSD, HD95 and the NSD at each named tolerance. If just one mask is empty, the distances are NaN."""
    names = "assd_mm", "hd95_mm", "assd_mean_of_directions_mm", "hd95_from_reference_mm", "hd95_from_predicted_mm"
    (_, predicted_boxes), (_, reference_boxes) = predicted, reference
    if not predicted_boxes or not reference_boxes:
        both_empty = not predicted_boxes and not reference_boxes
        return dict.fromkeys(names, 0.0 if both_empty else math.nan) | dict.fromkeys(tolerances_mm, float(both_empty))
    forward = _directed_distances(predicted, reference, spacing_mm, run, "Distances to the reference")
    backward = _directed_distances(reference, predicted, spacing_mm, run, "Distances to the prediction")
    size, steps = forward.size + backward.size, _steps_per_mm(spacing_mm)
    scores = (
        (forward.sum_mm + backward.sum_mm) / size,
        max(forward.percentile(95), backward.percentile(95)),
        (forward.sum_mm / forward.size + backward.sum_mm / backward.size) / 2,
        backward.percentile(95),
        forward.percentile(95),
    )
    # Rounded as the distances are, so that a tolerance of one voxel includes a distance of one voxel.
    limits = {name: np.rint(mm * steps) / steps for name, mm in tolerances_mm.items()}
    within = {
        n: sum(int(h.counts[h.distances_mm <= mm].sum()) for h in (forward, backward)) for n, mm in limits.items()
    }
    return dict(zip(names, scores, strict=True)) | {name: ratio(count, size) for name, count in within.items()}


def _steps_per_mm(spacing_mm: Floats) -> float:
    """Return the rounding factor for distances, which are kept to 0.00001 mm or 0.0001 voxel, whichever is finer."""
    return 10.0 ** max(5, 4 - math.floor(math.log10(spacing_mm.min())))


def _directed_distances(start: Surface, end: Surface, spacing: Floats, run: BlockMap, label: str) -> DistanceHistogram:
    """Return the distances from each voxel of the surface `start` to the nearest voxel of the surface `end`."""
    (source, boxes), (target, others) = start, end
    candidates = _candidate_boxes(boxes, others, spacing)
    calls = [(source, box, target, near, spacing) for box, near in zip(boxes, candidates, strict=True)]
    merged: Counter[int] = Counter()
    for steps, counts in run(_distances_in_block, calls, label):
        merged.update(dict(zip(steps.tolist(), counts.tolist(), strict=True)))
    steps, counts = np.array(sorted(merged.items())).T
    return DistanceHistogram(steps / _steps_per_mm(spacing), counts)


def _candidate_boxes(boxes: Sequence[Box], others: Sequence[Box], spacing: Floats) -> list[Ints]:
    """For each box, list the `others` that could contain the nearest neighbour of one of its points, nearest first."""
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


def _distances_in_block(
    source: VoxelArray, box: Box, target: VoxelArray, others: Ints, spacing: Floats
) -> tuple[Ints, Ints]:
    """Return the exact distances from one block's surface voxels to the target surface, as rounded values and counts.

    Only those parts of the candidate boxes `others` that could hold a nearer point are read.
    """
    points = _surface_in(source, box)
    best = np.full(len(points), np.inf)
    unsettled = np.arange(len(points))
    for other in others:
        queries = points[unsettled]
        gaps = np.linalg.norm((queries - queries.clip(other[0], other[1] - 1)) * spacing, axis=1)
        if not len(improvable := unsettled[gaps < best[unsettled]]):
            continue
        queries, reach = points[improvable], np.ceil(best[improvable, None] / spacing)
        search_box = np.array([(queries - reach).min(axis=0), (queries + reach).max(axis=0) + 1])
        part = blocks.common(other, search_box).astype(int)
        if (part[1] > part[0]).all() and len(found := _surface_in(target, part)):
            nearest = found[KDTree(found * spacing, balanced_tree=False).query(queries * spacing)[1]]
            # Computed from integer offsets, so that rounding does not depend on where in the volume the pair lies.
            best[improvable] = np.minimum(best[improvable], np.linalg.norm((nearest - queries) * spacing, axis=1))
            unsettled = np.flatnonzero(best)
    return np.unique(np.rint(best * _steps_per_mm(spacing)).astype(np.int64), return_counts=True)


def _surface_in(voxels: VoxelArray, box: Box) -> Ints:
    return blocks.indices(blocks.surface_voxels(blocks.read_mask(voxels, blocks.grown(box, 1)))) + box[0]
