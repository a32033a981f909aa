"""Skeleton-based metrics: clDice (equations 5 to 7 of the HiP-CT kidney paper) and recall by vessel radius."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, VoxelArray
from PartVesselGen.Logic.scoring.overlap import OverlapSummary, ratio
from PartVesselGen.Logic.vessels import Bools, Floats, Ints

HALO = 24
"""Block halo in voxels. A cut distorts a skeleton for about one radius, so thinner vessels are not affected."""
RadiusBins = dict[int, tuple[int, int]]
"""Maps k to the (true-positive, total) counts of reference voxels whose radius is from 2**k to 2**(k + 1) mm."""


def centerline_scores(
    predicted: VoxelArray, reference: VoxelArray, overlap: OverlapSummary, spacing_mm: Floats, edge: int, run: BlockMap
) -> tuple[float, list[dict[str, float]]]:
    """Return clDice, and the recall of the reference voxels in each bin of vessel radius."""
    if not (boxes := overlap.predicted.vessel + overlap.reference.vessel):
        return 1.0, []
    calls = [(predicted, reference, box, spacing_mm) for box in _tiles_over(boxes, edge)]
    hits, found, total = np.zeros((2, 2), np.int64), Counter[int](), Counter[int]()
    for block_hits, bins in run(_centerlines_in_block, calls, "Centerlines"):
        hits += block_hits
        for key, (block_found, block_total) in bins.items():
            found[key] += block_found
            total[key] += block_total
    # An object much wider than the halo may have no skeleton in any block. Voxel precision or recall is used then.
    counts = overlap.counts
    precision = ratio(int(hits[0, 0]), int(hits[0, 1]), ratio(counts.tp, counts.tp + counts.fp, 0.0))
    recall = ratio(int(hits[1, 0]), int(hits[1, 1]), ratio(counts.tp, counts.tp + counts.fn, 0.0))
    rows = [
        {"from_mm": 2.0**key, "to_mm": 2.0 ** (key + 1), "voxels": total[key], "recall": found[key] / total[key]}
        for key in sorted(total)
    ]
    return ratio(2 * precision * recall, precision + recall, 0.0), rows


def _tiles_over(boxes: Sequence[Box], edge: int) -> list[Box]:
    """Return blocks that cover `boxes`, aligned to their bounding box so that cropping does not change the score."""
    extent = blocks.enclosing(boxes)
    spans = ((np.array(boxes) - extent[0] - [[0], [1]]) // edge).transpose(0, 2, 1).tolist()
    places = sorted({place for span in spans for place in product(*(range(low, high + 1) for low, high in span))})
    return [blocks.common(extent, extent[0] + edge * (np.array(place) + np.c_[0:2])) for place in places]


def _centerlines_in_block(
    predicted: VoxelArray, reference: VoxelArray, box: Box, spacing_mm: Floats
) -> tuple[Ints, RadiusBins]:
    """Return each mask's (inside the other mask, total) skeleton voxel counts, and the radius bins, for one block."""
    window = blocks.grown(box, HALO)
    core, masks = box - window[0], [blocks.read_mask(voxels, window) for voxels in (predicted, reference)]
    hits, skeletons = np.zeros((2, 2), int), [_skeleton(mask, core) for mask in masks]
    for row, skeleton, other in zip(hits, skeletons, masks[::-1], strict=True):
        in_core = skeleton[((skeleton >= core[0]) & (skeleton < core[1])).all(axis=1)]
        row[:] = other[tuple(in_core.T)].sum(), len(in_core)
    if not len(voxels := blocks.indices(masks[1][blocks.slices(core)]) + core[0]):
        return hits, {}
    keys = np.floor(np.log2(_radii_mm(voxels, masks[1], skeletons[1], spacing_mm)) + 1e-6).astype(int)
    found = masks[0][tuple(voxels.T)]
    return hits, {int(key): (int(found[keys == key].sum()), int((keys == key).sum())) for key in np.unique(keys)}


def _skeleton(mask: Bools, core: Box) -> Ints:
    """Return the skeleton voxel indices of the connected components that reach into the box `core`.

    Thinning breaks the tie in a vessel of even width towards one side. So each component is thinned from opposite
    corners, and a voxel that is in both skeletons is listed twice.
    """
    skeletons = [np.zeros((0, 3), int)]
    if not mask[blocks.slices(core)].any() or (bbox := blocks.bounding_box(mask)) is None:
        return skeletons[0]
    labels = ndimage.label(mask[blocks.slices(bbox)], np.ones((3, 3, 3)))[0]
    objects = ndimage.find_objects(labels)
    inner = labels[blocks.slices((core - bbox[0]).clip(0))]
    for number in np.unique(inner[inner > 0]):
        component = labels[objects[number - 1]] == number
        corner = bbox[0] + [part.start for part in objects[number - 1]]
        skeletons += [corner + _thinned(component), corner + component.shape - 1 - _thinned(np.flip(component))]
    return np.concatenate(skeletons)


def _thinned(component: Bools) -> Ints:
    """Return a component's skeleton or, if its width is even and nothing is left, each section's deepest voxel."""
    from skimage.morphology import skeletonize

    if len(skeleton := blocks.indices(skeletonize(np.ascontiguousarray(component)))):
        return skeleton
    voxels = blocks.indices(component)
    depths = ndimage.distance_transform_cdt(np.pad(component, 1), "taxicab")[tuple(voxels.T + 1)]
    voxels = voxels[np.argsort(-depths, kind="stable")]
    return voxels[np.unique(voxels[:, np.argmax(component.shape)], return_index=True)[1]]


def _radii_mm(voxels: Ints, mask: Bools, skeleton: Ints, spacing: Floats) -> Floats:
    """Return each voxel's vessel radius: that of the inscribed ball that is nearest to it by power distance.

    Using the nearest skeleton point instead would assign a thick vessel's wall to its thin side branches.
    """
    boundary = blocks.indices(blocks.surface_voxels(np.pad(~mask, 1, constant_values=True)))
    if not len(boundary):
        return np.full(len(voxels), HALO * spacing.min())
    depths = KDTree(boundary * spacing, balanced_tree=False).query(skeleton * spacing)[0]
    # A fourth coordinate turns power distance into Euclidean distance. The 1e-6 breaks ties towards the larger ball.
    lifted = np.column_stack([skeleton * spacing, np.sqrt(depths.max() ** 2 - depths**2) * (1 + 1e-6)])
    owners = KDTree(lifted).query(np.column_stack([voxels * spacing, np.zeros(len(voxels))]))[1]
    return depths[owners] - spacing.min() / 2  # The wall lies half a voxel short of the background's centres.
