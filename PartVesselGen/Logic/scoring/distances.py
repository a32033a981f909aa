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
_DISTANCE_METRICS = (
    "assd_mm",
    "hd95_mm",
    "assd_mean_of_directions_mm",
    "hd95_from_reference_mm",
    "hd95_from_predicted_mm",
)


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

    def count_within(self, limit_mm: float) -> int:
        return int(self.counts[self.distances_mm <= limit_mm].sum())

    def percentile(self, percent: float) -> float:
        """Return a percentile of the distances, interpolated linearly as in `np.percentile`."""
        rank = (self.size - 1) * percent / 100
        bins = np.searchsorted(self.counts.cumsum(), [int(rank), math.ceil(rank)], "right")
        low, high = self.distances_mm[bins]
        return float(low + (high - low) * (rank % 1))


def surface_scores(
    predicted: Surface, reference: Surface, spacing_mm: Floats, tolerances_mm: Mapping[str, float], run: BlockMap
) -> dict[str, float]:
    """Return ASSD, HD95 and the NSD at each named tolerance. If just one mask is empty, the distances are NaN."""
    _, predicted_boxes = predicted
    _, reference_boxes = reference
    if not predicted_boxes and not reference_boxes:
        return dict.fromkeys(_DISTANCE_METRICS, 0.0) | dict.fromkeys(tolerances_mm, 1.0)
    if not predicted_boxes or not reference_boxes:
        return dict.fromkeys(_DISTANCE_METRICS, math.nan) | dict.fromkeys(tolerances_mm, 0.0)

    forward = _directed_distances(predicted, reference, spacing_mm, run, "Distances to the reference")
    backward = _directed_distances(reference, predicted, spacing_mm, run, "Distances to the prediction")
    surface_voxels = forward.size + backward.size
    scores = {
        "assd_mm": (forward.sum_mm + backward.sum_mm) / surface_voxels,
        "hd95_mm": max(forward.percentile(95), backward.percentile(95)),
        "assd_mean_of_directions_mm": (forward.sum_mm / forward.size + backward.sum_mm / backward.size) / 2,
        "hd95_from_reference_mm": backward.percentile(95),
        "hd95_from_predicted_mm": forward.percentile(95),
    }
    steps_per_mm = _steps_per_mm(spacing_mm)
    for name, tolerance_mm in tolerances_mm.items():
        # Rounded as the distances are, so that a tolerance of one voxel includes a distance of one voxel.
        limit_mm = np.rint(tolerance_mm * steps_per_mm) / steps_per_mm
        scores[name] = ratio(forward.count_within(limit_mm) + backward.count_within(limit_mm), surface_voxels)
    return scores


def _steps_per_mm(spacing_mm: Floats) -> float:
    """Return the rounding factor for distances, which are kept to 0.00001 mm or 0.0001 voxel, whichever is finer."""
    return 10.0 ** max(5, 4 - math.floor(math.log10(spacing_mm.min())))


def _directed_distances(start: Surface, end: Surface, spacing: Floats, run: BlockMap, label: str) -> DistanceHistogram:
    """Return the distances from each voxel of the surface `start` to the nearest voxel of the surface `end`."""
    source, source_boxes = start
    target, target_boxes = end
    candidates = _candidate_boxes(source_boxes, target_boxes, spacing)
    calls = [(source, box, target, near, spacing) for box, near in zip(source_boxes, candidates, strict=True)]
    histogram: Counter[int] = Counter()
    # Distances are counted as whole numbers of rounding steps, so that equal ones share a bin.
    for steps, counts in run(_distances_in_block, calls, label):
        histogram.update(dict(zip(steps.tolist(), counts.tolist(), strict=True)))
    steps, counts = np.array(sorted(histogram.items())).T
    return DistanceHistogram(steps / _steps_per_mm(spacing), counts)


def _candidate_boxes(source_boxes: Sequence[Box], target_boxes: Sequence[Box], spacing: Floats) -> list[Ints]:
    """For each source box, list the target boxes that could hold a nearest neighbour of its points, nearest first."""
    targets = np.array(target_boxes)
    search = KDTree(targets.mean(axis=1) * spacing)
    max_target_radius = np.linalg.norm((targets[:, 1] - targets[:, 0]) * spacing, axis=1).max() / 2
    candidates = []
    for box in source_boxes:
        centre = box.mean(axis=0) * spacing
        radius = np.linalg.norm((box[1] - box[0]) * spacing) / 2
        # No nearest neighbour is further away than the far corner of the closest target box.
        closest = targets[search.query(centre)[1]]
        max_distance = np.linalg.norm(np.maximum(closest[1] - box[0], box[1] - closest[0]) * spacing)
        near = targets[sorted(search.query_ball_point(centre, max_distance + radius + max_target_radius))]

        # The gap between two boxes is a lower bound on the distance between their voxels. -1 means that they overlap.
        voxels_between = np.maximum(near[:, 0] - box[1], box[0] - near[:, 1]).clip(-1)
        min_distances = np.linalg.norm(voxels_between * spacing + spacing, axis=1)
        centre_distances = np.linalg.norm(near.mean(axis=1) * spacing - centre, axis=1)
        order = np.lexsort((centre_distances, min_distances))
        candidates.append(near[order[min_distances[order] <= max_distance]])
    return candidates


def _distances_in_block(
    source: VoxelArray, box: Box, target: VoxelArray, target_boxes: Ints, spacing: Floats
) -> tuple[Ints, Ints]:
    """Return the exact distances from one block's surface voxels to the target surface, as rounded values and counts.

    Only those parts of the `target_boxes` that could hold a nearer point are read.
    """
    points = _surface_in(source, box)
    best_mm = np.full(len(points), np.inf)
    unresolved = np.arange(len(points))  # The points that a further box may hold something nearer to.
    for target_box in target_boxes:
        queries = points[unresolved]
        to_box_mm = np.linalg.norm((queries - queries.clip(target_box[0], target_box[1] - 1)) * spacing, axis=1)
        improvable = unresolved[to_box_mm < best_mm[unresolved]]
        if not len(improvable):
            continue

        queries = points[improvable]
        reach_voxels = np.ceil(best_mm[improvable, None] / spacing)
        search_box = np.array([(queries - reach_voxels).min(axis=0), (queries + reach_voxels).max(axis=0) + 1])
        search_box = blocks.common(target_box, search_box).astype(int)
        if (search_box[1] <= search_box[0]).any():
            continue
        target_points = _surface_in(target, search_box)
        if not len(target_points):
            continue

        _, nearest = KDTree(target_points * spacing, balanced_tree=False).query(queries * spacing)
        # Computed from integer offsets, so that rounding does not depend on where in the volume the pair lies.
        distances_mm = np.linalg.norm((target_points[nearest] - queries) * spacing, axis=1)
        best_mm[improvable] = np.minimum(best_mm[improvable], distances_mm)
        # The boxes do not overlap, so a point is done if all that is nearer than its best lies within this one.
        queries = points[unresolved]
        to_outside_mm = np.minimum(queries - target_box[0] + 1, target_box[1] - queries) * spacing
        unresolved = unresolved[(to_outside_mm < best_mm[unresolved, None]).any(axis=1)]
    return np.unique(np.rint(best_mm * _steps_per_mm(spacing)).astype(np.int64), return_counts=True)


def _surface_in(voxels: VoxelArray, box: Box) -> Ints:
    """Return the indices, in the whole volume, of a mask's surface voxels within a box."""
    mask = blocks.read_mask(voxels, blocks.grown(box, 1))
    return blocks.indices(blocks.surface_voxels(mask)) + box[0]
