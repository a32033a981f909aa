"""Brings a prediction and its reference onto one voxel grid, and builds the overlay of their errors."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import affine_transform

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import Box
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, LabelVolume

# The labels of the overlay.
TRUE_POSITIVE = 1
FALSE_NEGATIVE = 2
FALSE_POSITIVE = 3

ATOL_VOXELS = 0.1
"""Grids that differ by less than this many voxels count as the same, because headers round their geometry."""


def on_one_grid(predicted: LabelVolume, reference: LabelVolume) -> tuple[LabelVolume, LabelVolume, str]:
    """Return both volumes on the reference's grid, padded to fit the prediction, and a note on what was changed."""
    axes_differ = not np.allclose(predicted.axes_mm, reference.axes_mm, atol=ATOL_VOXELS * reference.spacing_mm.min())
    predicted = reoriented(predicted)
    reference = reoriented(reference)
    reference_box = blocks.whole(reference.labels.shape)
    shared_box = blocks.common(reference_box, _covering_box(blocks.whole(predicted.labels.shape), predicted, reference))
    if (shared_box[1] <= shared_box[0]).any():
        raise InputError("the two grids do not overlap. Check that both are of the same scan, in the same units.")

    note = ""
    predicted_box = aligned_box(predicted, reference)
    if predicted_box is not None:
        box = blocks.enclosing([reference_box, predicted_box])
        predicted = crop_or_pad(predicted, box - predicted_box[0])
        if axes_differ or (predicted_box != reference_box).any():
            note = "The prediction was put on the reference's grid, voxel for voxel."
    else:
        box = reference_box
        vessel_box = blocks.bounding_box(blocks.is_vessel(predicted.labels))
        if vessel_box is not None:
            box = blocks.enclosing([reference_box, _covering_box(vessel_box, predicted, reference)])
        is_probability_map = predicted.labels.dtype.kind == "f"
        predicted = replace(predicted, labels=_resampled(predicted, reference, box, linear=is_probability_map))
        method = "linear" if is_probability_map else "nearest neighbour"
        note = f"The prediction was resampled to the reference's grid ({method})."
    if (box != reference_box).any():
        note += " That grid was widened with background to hold it."
    reference = crop_or_pad(reference, box)
    return replace(predicted, axes_mm=reference.axes_mm, origin_mm=reference.origin_mm), reference, note


def _resampled(volume: LabelVolume, grid: LabelVolume, box: Box, linear: bool) -> Floats:
    """Return the volume's values at the voxels in a box of `grid`, by linear or nearest-neighbour interpolation."""
    _check_size(box)
    matrix = (grid.axes_mm @ np.linalg.inv(volume.axes_mm)).T
    offset = volume.to_indices(grid.to_mm(box[0]))
    shape = tuple((box[1] - box[0]).tolist())
    return affine_transform(volume.labels, matrix, offset, shape, order=1 if linear else 0, mode="grid-constant")


class ReorientedVolume:
    """A lazy view of a volume in (S, P, L) axis order, so that its skeleton does not depend on the file's order."""

    def __init__(self, voxels: blocks.VoxelArray, axes_mm: Floats) -> None:
        self.voxels = voxels
        nearest_ras_axes = np.abs(axes_mm).argmax(axis=1)
        self.order = np.argsort(-nearest_ras_axes, kind="stable")
        """The stored axis behind each axis of the view."""
        lps_signs = np.array([-1, -1, 1])
        self.flipped = axes_mm[range(3), nearest_ras_axes] * lps_signs[nearest_ras_axes] < 0
        """Whether each stored axis is reversed in the view."""
        self.shape = tuple(voxels.shape[axis] for axis in self.order)
        self.axes_mm = np.where(self.flipped[:, None], -axes_mm, axes_mm)[self.order]

    def __getitem__(self, index: tuple[slice, ...]) -> Floats:
        # Map the requested box to the stored array, read it there, and turn the values to the view's order.
        view_box = blocks.box_of(index, self.shape)
        unflipped_box = view_box[:, np.argsort(self.order)]
        stored_box = np.where(self.flipped, self.voxels.shape - unflipped_box[::-1], unflipped_box)
        values = np.flip(self.voxels[blocks.slices(stored_box)], tuple(np.flatnonzero(self.flipped)))
        return np.ascontiguousarray(values.transpose(self.order))


def reoriented(volume: LabelVolume) -> LabelVolume:
    """Return the same volume with its array axes permuted and flipped into (S, P, L) order."""
    view = ReorientedVolume(volume.labels, volume.axes_mm)
    first_voxel = np.where(view.flipped, np.array(volume.labels.shape) - 1, 0)
    return LabelVolume(view[:, :, :], view.axes_mm, volume.to_mm(first_voxel), volume.case_origin)


def aligned_box(volume: LabelVolume, grid: LabelVolume) -> Box | None:
    """Return the volume's box in the indices of `grid`, or None if their voxels do not coincide."""
    box = blocks.whole(volume.labels.shape)
    corner_voxels = _corners(np.array([box[0], box[1] - 1]))
    shifts = grid.to_indices(volume.to_mm(corner_voxels)) - corner_voxels
    shift = np.rint(shifts[0]).astype(int)
    if np.abs(shifts - shift).max() < ATOL_VOXELS:
        return box + shift
    return None


def crop_or_pad(volume: LabelVolume, box: Box) -> LabelVolume:
    """Return the part of the volume in a box, with background where the box reaches beyond it."""
    _check_size(box)
    return replace(volume, labels=blocks.read(volume.labels, box), origin_mm=volume.to_mm(box[0]))


def overlay_of(predicted: LabelVolume, reference: LabelVolume) -> LabelVolume:
    """Label the true positives, false negatives and false positives, cropped to the vessels plus one voxel."""
    prediction = blocks.is_vessel(predicted.labels)
    truth = blocks.is_vessel(reference.labels)
    vessel_box = blocks.bounding_box(prediction | truth)
    if vessel_box is None:
        vessel_box = blocks.whole((1, 1, 1))
    box = blocks.grown(vessel_box, 1)
    prediction = blocks.read(prediction, box)
    truth = blocks.read(truth, box)
    labels = np.zeros(truth.shape, np.uint8)
    labels[truth] = FALSE_NEGATIVE
    labels[prediction] = FALSE_POSITIVE
    labels[prediction & truth] = TRUE_POSITIVE
    case_origin = predicted.case_origin if predicted.simulated else reference.case_origin
    return LabelVolume(labels, reference.axes_mm, reference.to_mm(box[0]), case_origin)


def _check_size(box: Box) -> None:
    if np.prod(box[1] - box[0], dtype=float) > MAX_VOXELS:
        raise InputError(f"together they span more than {MAX_VOXELS:,} of the reference's voxels. Crop them.")


def _covering_box(box: Box, volume: LabelVolume, grid: LabelVolume) -> Box:
    """Return the box of `grid` voxels whose centres may lie inside the given box of `volume`."""
    # Voxel edges lie half a voxel before their indices. The 1e-3 leaves out centres that are exactly on an edge.
    corners = grid.to_indices(volume.to_mm(_corners(box - 0.5)))
    start = np.ceil(corners.min(axis=0) + 1e-3)
    stop = np.floor(corners.max(axis=0) - 1e-3) + 1
    return np.array([start, stop]).astype(int)


def _corners(box: Floats) -> Floats:
    """Return the eight corners of a box."""
    return np.array(list(product(*box.T)))
