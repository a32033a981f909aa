"""Brings a prediction and its reference onto one voxel grid, and builds the overlay of their errors."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import affine_transform

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import Box
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, LabelVolume

TRUE_POSITIVE, FALSE_NEGATIVE, FALSE_POSITIVE = 1, 2, 3
ATOL_VOXELS = 0.1
"""Grids that differ by less than this many voxels count as the same, because headers round their geometry."""


def on_one_grid(predicted: LabelVolume, reference: LabelVolume) -> tuple[LabelVolume, LabelVolume, str]:
    """Return both volumes on the reference's grid, padded to fit the prediction, and a note on what was changed."""
    axes_differ = not np.allclose(predicted.axes_mm, reference.axes_mm, atol=ATOL_VOXELS * reference.spacing_mm.min())
    predicted, reference = reoriented(predicted), reoriented(reference)
    extent, predicted_box = blocks.whole(reference.labels.shape), blocks.whole(predicted.labels.shape)
    if (np.diff(blocks.common(extent, _covering(predicted_box, predicted, reference)), axis=0) <= 0).any():
        raise InputError("the two grids do not overlap. Check that both are of the same scan, in the same units.")
    if (place := aligned_box(predicted, reference)) is not None:
        box = blocks.enclosing([extent, place])
        moved = axes_differ or (place != extent).any()
        note = "The prediction was put on the reference's grid, voxel for voxel." * bool(moved)
        predicted = crop_or_pad(predicted, box - place[0])
    else:
        vessel = blocks.bounding_box(blocks.is_vessel(predicted.labels))
        box = extent if vessel is None else blocks.enclosing([extent, _covering(vessel, predicted, reference)])
        order = int(predicted.labels.dtype.kind == "f")
        note = f"The prediction was resampled to the reference's grid ({('nearest neighbour', 'linear')[order]})."
        steps = (reference.axes_mm @ np.linalg.inv(predicted.axes_mm)).T
        start, shape = predicted.to_indices(reference.to_mm(box[0])), _checked_shape(box)
        values = affine_transform(predicted.labels, steps, start, shape, order=order, mode="grid-constant")
        predicted = replace(predicted, labels=values)
    note += " That grid was widened with background to hold it." * bool((box != extent).any())
    reference = crop_or_pad(reference, box)
    return replace(predicted, axes_mm=reference.axes_mm, origin_mm=reference.origin_mm), reference, note


class ReorientedVolume:
    """A lazy view of a volume in (S, P, L) axis order, so that its skeleton does not depend on the file's order."""

    def __init__(self, voxels: blocks.VoxelArray, axes_mm: Floats) -> None:
        nearest = np.abs(axes_mm).argmax(axis=1)
        self.voxels, self.order = voxels, np.argsort(-nearest, kind="stable")
        self.flipped = axes_mm[range(3), nearest] * np.array([-1, -1, 1])[nearest] < 0
        self.shape = tuple(voxels.shape[axis] for axis in self.order)
        self.axes_mm = (axes_mm * np.where(self.flipped, -1, 1)[:, None])[self.order]

    def __getitem__(self, index: tuple[slice, ...]) -> Floats:
        box = np.array([part.indices(size)[:2] for part, size in zip(index, self.shape, strict=True)]).T
        box = box[:, np.argsort(self.order)]
        box = np.where(self.flipped, self.voxels.shape - box[::-1], box)
        values = np.flip(self.voxels[blocks.slices(box)], tuple(np.flatnonzero(self.flipped)))
        return np.ascontiguousarray(values.transpose(self.order))


def reoriented(volume: LabelVolume) -> LabelVolume:
    """Return the same volume with its array axes permuted and flipped into (S, P, L) order."""
    view = ReorientedVolume(volume.labels, volume.axes_mm)
    corner = volume.to_mm(view.flipped * (np.array(volume.labels.shape) - 1))
    return LabelVolume(view[np.s_[:, :, :]], view.axes_mm, corner, volume.case_origin)


def aligned_box(volume: LabelVolume, grid: LabelVolume) -> Box | None:
    """Return the volume's box in the indices of `grid`, or None if their voxels do not coincide."""
    corners = _corners(blocks.whole(volume.labels.shape) - [[0], [1]])
    shifts = grid.to_indices(volume.to_mm(corners)) - corners
    shift = np.rint(shifts[0]).astype(int)
    return blocks.whole(volume.labels.shape) + shift if np.abs(shifts - shift).max() < ATOL_VOXELS else None


def crop_or_pad(volume: LabelVolume, box: Box) -> LabelVolume:
    _checked_shape(box)
    return replace(volume, labels=blocks.read(volume.labels, box), origin_mm=volume.to_mm(box[0]))


def overlay_of(predicted: LabelVolume, reference: LabelVolume) -> LabelVolume:
    """Label the true positives, false negatives and false positives, cropped to the vessels plus one voxel."""
    prediction, truth = blocks.is_vessel(predicted.labels), blocks.is_vessel(reference.labels)
    tight = blocks.bounding_box(prediction | truth)
    box = blocks.grown(blocks.whole((1, 1, 1)) if tight is None else tight, 1)
    kinds = blocks.read(prediction, box) * np.uint8(2) + blocks.read(truth, box)
    labels = np.array([0, FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_POSITIVE], np.uint8)[kinds]
    origin = (predicted if predicted.simulated else reference).case_origin
    return LabelVolume(labels, reference.axes_mm, reference.to_mm(box[0]), origin)


def _checked_shape(box: Box) -> tuple[int, ...]:
    if np.prod(box[1] - box[0], dtype=float) > MAX_VOXELS:
        raise InputError(f"together they span more than {MAX_VOXELS:,} of the reference's voxels. Crop them.")
    return tuple((box[1] - box[0]).tolist())


def _covering(box: Box, volume: LabelVolume, grid: LabelVolume) -> Box:
    """Return the box of `grid` voxels whose centres may lie inside the given box of `volume`."""
    corners = grid.to_indices(volume.to_mm(_corners(box - 0.5)))
    return np.array([np.ceil(corners.min(axis=0) + 1e-3), np.floor(corners.max(axis=0) - 1e-3) + 1]).astype(int)


def _corners(box: Floats) -> Floats:
    return np.array(list(product(*box.T)))
