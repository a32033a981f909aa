"""What needs skeletons: clDice (equations 5 to 7), and recall by vessel radius."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, Voxels
from PartVesselGen.Logic.scoring.overlap import ratio
from PartVesselGen.Logic.scoring.survey import Survey
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

HALO = 24
"""In voxels. A cut end disturbs a skeleton for about one radius, so vessels up to this radius do not see the blocks."""
Bins = dict[int, tuple[int, int]]
"""The found and all reference voxels with a radius from 2**key mm to twice that."""


def centerline_scores(
    predicted: Voxels, reference: Voxels, seen: Survey, spacing_mm: Floats, edge: int, run: BlockMap
) -> tuple[float, list[dict[str, float]]]:
    """clDice, and a row for each bin of radii."""
    if not (boxes := seen.predicted.vessel + seen.reference.vessel):
        return 1.0, []
    calls = [(predicted, reference, box, spacing_mm) for box in _tiles_over(boxes, edge)]
    hits, found, total = np.zeros((2, 2), np.int64), Counter[int](), Counter[int]()
    for own_hits, bins in run(centerlines_in_block, calls, "Centerlines"):
        hits += own_hits
        for key, (own_found, own_total) in bins.items():
            found[key] += own_found
            total[key] += own_total
    # A solid that is far wider than the halo may have no skeleton in any block. Its voxels then stand in.
    both, wrongs = seen.counts.found, (seen.counts.extra, seen.counts.missed)
    shares = zip(hits.tolist(), wrongs, strict=True)
    precision, recall = (ratio(held, length, ratio(both, both + wrong, 0.0)) for (held, length), wrong in shares)
    rows = [
        {"from_mm": 2.0**key, "to_mm": 2.0 ** (key + 1), "voxels": total[key], "recall": found[key] / total[key]}
        for key in sorted(total)
    ]
    return ratio(2 * precision * recall, precision + recall, 0.0), rows


def _tiles_over(boxes: Sequence[Box], edge: int) -> list[Box]:
    """Counted from the vessels' own corner, so that cropping the volume changes no skeleton."""
    extent = blocks.around(boxes)
    spans = ((np.array(boxes) - extent[0] - [[0], [1]]) // edge).transpose(0, 2, 1).tolist()
    places = sorted({place for span in spans for place in product(*(range(low, high + 1) for low, high in span))})
    return [blocks.common(extent, extent[0] + edge * (np.array(place) + np.c_[0:2])) for place in places]


def centerlines_in_block(predicted: Voxels, reference: Voxels, box: Box, spacing_mm: Floats) -> tuple[Ints, Bins]:
    """For each mask, its skeleton's voxels in the other mask and in all; and the block's share of the bins."""
    window = blocks.grown(box, HALO)
    core, masks = box - window[0], [blocks.read_mask(voxels, window) for voxels in (predicted, reference)]
    hits, lines = np.zeros((2, 2), int), [_skeleton(mask, core) for mask in masks]
    for row, line, other in zip(hits, lines, masks[::-1], strict=True):
        own = line[((line >= core[0]) & (line < core[1])).all(axis=1)]
        row[:] = other[tuple(own.T)].sum(), len(own)
    if not len(voxels := blocks.indices(masks[1][blocks.cut(core)]) + core[0]):
        return hits, {}
    keys = np.floor(np.log2(_radii_mm(voxels, masks[1], lines[1], spacing_mm)) + 1e-6).astype(int)
    found = masks[0][tuple(voxels.T)]
    return hits, {int(key): (int(found[keys == key].sum()), int((keys == key).sum())) for key in np.unique(keys)}


def _skeleton(mask: Bools, core: Box) -> Ints:
    """Of the pieces that reach the core."""
    from skimage.morphology import skeletonize

    lines = [np.zeros((0, 3), int)]
    if not mask[blocks.cut(core)].any() or (tight := blocks.bounds(mask)) is None:
        return lines[0]
    labels = ndimage.label(mask[blocks.cut(tight)], np.ones((3, 3, 3)))[0]
    places = ndimage.find_objects(labels)
    inner = labels[blocks.cut((core - tight[0]).clip(0))]
    for number in np.unique(inner[inner > 0]):
        piece = labels[places[number - 1]] == number
        line = blocks.indices(skeletonize(piece))
        lines.append((line if len(line) else _spine(piece)) + tight[0] + [part.start for part in places[number - 1]])
    return np.concatenate(lines)


def _spine(piece: Bools) -> Ints:
    """The deepest voxel of each cross-section, for the pieces of even width that scikit-image thins to nothing."""
    voxels = blocks.indices(piece)
    depths = ndimage.distance_transform_cdt(np.pad(piece, 1), "taxicab")[tuple(voxels.T + 1)]
    voxels = voxels[np.argsort(-depths, kind="stable")]
    return voxels[np.unique(voxels[:, np.argmax(piece.shape)], return_index=True)[1]]


def _radii_mm(voxels: Ints, mask: Bools, line: Ints, spacing: Floats) -> Floats:
    """Each voxel takes the radius of the skeleton's ball that it lies deepest in, by the power distance.

    The nearest skeleton point would give the wall of a thick vessel to the twigs that leave it.
    """
    shore = blocks.indices(blocks.surface(np.pad(~mask, 1, constant_values=True)))
    if not len(shore):
        return np.full(len(voxels), HALO * spacing.min())
    depths = KDTree(shore * spacing, balanced_tree=False).query(line * spacing)[0]
    # A grid is full of ties. They go to the larger ball, and not to the one that the search meets first.
    lifted = np.column_stack([line * spacing, np.sqrt(depths.max() ** 2 - depths**2) * (1 + 1e-6)])
    owners = KDTree(lifted).query(np.column_stack([voxels * spacing, np.zeros(len(voxels))]))[1]
    return depths[owners] - spacing.min() / 2  # The wall lies half a voxel short of the background's centres.
