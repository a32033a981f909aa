"""Skeleton-based metrics: clDice (equations 5 to 7 of the HiP-CT kidney paper) and recall by vessel radius."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, VoxelArray
from PartVesselGen.Logic.scoring.overlap import OverlapSummary, ratio
from PartVesselGen.Logic.scoring.runs import Runs
from PartVesselGen.Logic.scoring.thinning import thinned
from PartVesselGen.Logic.vessels import Bools, Floats, Ints

SKELETON_HALO_VOXELS = 24
"""The halo around a block. A cut distorts a skeleton for about one radius, so thinner vessels are not affected."""


@dataclass
class CenterlineCounts:
    """The voxel counts behind clDice and the recall by radius, for one block or summed over blocks."""

    predicted_skeleton: int = 0
    predicted_skeleton_in_reference: int = 0
    reference_skeleton: int = 0
    reference_skeleton_in_prediction: int = 0
    reference_by_radius: Counter[int] = field(default_factory=Counter)
    """Maps k to the number of reference voxels whose vessel radius is from 2**k to 2**(k + 1) mm."""
    found_by_radius: Counter[int] = field(default_factory=Counter)
    """Maps k to the number of true-positive voxels whose vessel radius is from 2**k to 2**(k + 1) mm."""

    def add(self, other: "CenterlineCounts") -> None:
        self.predicted_skeleton += other.predicted_skeleton
        self.predicted_skeleton_in_reference += other.predicted_skeleton_in_reference
        self.reference_skeleton += other.reference_skeleton
        self.reference_skeleton_in_prediction += other.reference_skeleton_in_prediction
        self.reference_by_radius.update(other.reference_by_radius)
        self.found_by_radius.update(other.found_by_radius)


def centerline_scores(
    predicted: VoxelArray, reference: VoxelArray, overlap: OverlapSummary, spacing_mm: Floats, edge: int, run: BlockMap
) -> tuple[float, list[dict[str, float]]]:
    """Return clDice, and the recall of the reference voxels in each bin of vessel radius."""
    vessel_boxes = overlap.predicted.vessel + overlap.reference.vessel
    if not vessel_boxes:
        return 1.0, []
    calls = [(predicted, reference, box, spacing_mm) for box in _tiles_over(vessel_boxes, edge)]
    counts = CenterlineCounts()
    for block_counts in run(_count_in_block, calls, "Centerlines"):
        counts.add(block_counts)

    # An object much wider than the halo may have no skeleton in any block. Voxel precision or recall is used then.
    confusion = overlap.counts
    voxel_precision = ratio(confusion.tp, confusion.tp + confusion.fp, 0.0)
    voxel_recall = ratio(confusion.tp, confusion.tp + confusion.fn, 0.0)
    precision = ratio(counts.predicted_skeleton_in_reference, counts.predicted_skeleton, voxel_precision)
    recall = ratio(counts.reference_skeleton_in_prediction, counts.reference_skeleton, voxel_recall)
    cldice = ratio(2 * precision * recall, precision + recall, 0.0)

    rows = []
    for power, voxels in sorted(counts.reference_by_radius.items()):
        recalled = counts.found_by_radius[power]
        rows.append({"from_mm": 2.0**power, "to_mm": 2.0 ** (power + 1), "voxels": voxels, "recall": recalled / voxels})
    return cldice, rows


def _tiles_over(boxes: Sequence[Box], edge: int) -> list[Box]:
    """Return blocks that cover `boxes`, aligned to their bounding box so that cropping does not change the score."""
    extent = blocks.enclosing(boxes)
    positions: set[tuple[int, ...]] = set()
    for start, stop in boxes:
        first_block = ((start - extent[0]) // edge).tolist()
        last_block = ((stop - 1 - extent[0]) // edge).tolist()
        ranges = [range(first, last + 1) for first, last in zip(first_block, last_block, strict=True)]
        positions.update(product(*ranges))
    tiles = []
    for position in sorted(positions):
        corner = extent[0] + edge * np.array(position)
        tiles.append(blocks.common(extent, np.array([corner, corner + edge])))
    return tiles


def _count_in_block(predicted: VoxelArray, reference: VoxelArray, box: Box, spacing_mm: Floats) -> CenterlineCounts:
    """Return one block's skeleton and radius-bin counts. The halo is skeletonised with it, but is not counted."""
    window = blocks.grown(box, SKELETON_HALO_VOXELS)
    core = box - window[0]
    predicted_mask = blocks.read_mask(predicted, window)
    reference_mask = blocks.read_mask(reference, window)
    reference_skeleton = _skeleton(reference_mask, core)
    predicted_in_core = _voxels_within(_skeleton(predicted_mask, core), core)
    reference_in_core = _voxels_within(reference_skeleton, core)
    counts = CenterlineCounts(
        predicted_skeleton=len(predicted_in_core),
        predicted_skeleton_in_reference=int(reference_mask[tuple(predicted_in_core.T)].sum()),
        reference_skeleton=len(reference_in_core),
        reference_skeleton_in_prediction=int(predicted_mask[tuple(reference_in_core.T)].sum()),
    )

    voxels = blocks.indices(reference_mask[blocks.slices(core)]) + core[0]
    if len(voxels):
        radii_mm = _radii_mm(voxels, reference_mask, reference_skeleton, spacing_mm)
        powers = np.floor(np.log2(radii_mm) + 1e-6).astype(int)  # An exact power of 2 must not round down.
        is_found = predicted_mask[tuple(voxels.T)]
        for power in np.unique(powers).tolist():
            in_bin = powers == power
            counts.reference_by_radius[power] = int(in_bin.sum())
            counts.found_by_radius[power] = int(is_found[in_bin].sum())
    return counts


def _voxels_within(voxels: Ints, box: Box) -> Ints:
    return voxels[_is_within(voxels, box)]


def _is_within(voxels: Ints, box: Box) -> Bools:
    return ((voxels >= box[0]) & (voxels < box[1])).all(axis=1)


def _skeleton(mask: Bools, core: Box) -> Ints:
    """Return the skeleton voxel indices of the connected components that reach into the box `core`.

    Thinning breaks the tie in a vessel of even width towards one side. So each component is thinned from opposite
    corners, and a voxel that is in both skeletons is listed twice.
    """
    if not mask[blocks.slices(core)].any():
        return np.zeros((0, 3), int)
    voxels, components = Runs.of(mask, diagonals_connect=True).voxels()
    by_component = np.split(voxels[np.argsort(components, kind="stable")], np.bincount(components).cumsum()[:-1])
    skeletons = []
    for number in np.unique(components[_is_within(voxels, core)]):
        component = by_component[number]
        skeletons.append(_thinned(component))
        skeletons.append(-_thinned(-component[::-1]))
    return np.concatenate(skeletons)


def _thinned(voxels: Ints) -> Ints:
    """Return the voxel indices of a component's skeleton.

    Thinning can erase a component of even width. The deepest voxel of each slice along its longest axis is used then.
    """
    skeleton = thinned(voxels)
    if len(skeleton):
        return skeleton
    inside = voxels - voxels.min(axis=0) + 1
    component = np.zeros(inside.max(axis=0) + 2, bool)
    component[tuple(inside.T)] = True
    depths = ndimage.distance_transform_cdt(component, "taxicab")[tuple(inside.T)]
    deepest_first = voxels[np.argsort(-depths, kind="stable")]
    longest_axis = np.argmax(component.shape)
    _, first_of_section = np.unique(deepest_first[:, longest_axis], return_index=True)
    return deepest_first[first_of_section]


def _radii_mm(voxels: Ints, mask: Bools, skeleton: Ints, spacing: Floats) -> Floats:
    """Return each voxel's vessel radius: the radius of the nearest inscribed ball centred on the skeleton.

    Nearness is the power distance, which is the squared distance to the centre minus the squared radius. The plain
    distance would assign a thick vessel's wall to its thin side branches.
    """
    background_surface = blocks.indices(blocks.surface_voxels(np.pad(~mask, 1, constant_values=True)))
    if not len(background_surface):
        return np.full(len(voxels), SKELETON_HALO_VOXELS * spacing.min())
    ball_radii, _ = KDTree(background_surface * spacing, balanced_tree=False).query(skeleton * spacing)
    # A fourth coordinate turns power distance into Euclidean distance. The 1e-6 breaks ties towards the larger ball.
    fourth_coordinates = np.sqrt(ball_radii.max() ** 2 - ball_radii**2) * (1 + 1e-6)
    ball_search = KDTree(np.column_stack([skeleton * spacing, fourth_coordinates]))
    _, nearest_balls = ball_search.query(np.column_stack([voxels * spacing, np.zeros(len(voxels))]))
    # The wall lies half a voxel short of the background's centres.
    return ball_radii[nearest_balls] - spacing.min() / 2
