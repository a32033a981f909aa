"""Two volumes brought to one grid, and the overlay of their differences."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import affine_transform

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import Box
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.volume import MAX_VOXELS, LabelVolume

FOUND, MISSED, EXTRA = 1, 2, 3
SLACK = 0.1
"""In voxels. Headers round, so voxels that lie this near each other are the same."""


def on_one_grid(predicted: LabelVolume, reference: LabelVolume) -> tuple[LabelVolume, LabelVolume, str]:
    """On the reference's grid, widened so that no predicted vessel is lost; and a sentence on what that took."""
    turned = not np.allclose(predicted.axes_mm, reference.axes_mm, atol=SLACK * reference.spacing_mm.min())
    predicted, reference = upright(predicted), upright(reference)
    own, theirs = blocks.whole(reference.labels.shape), blocks.whole(predicted.labels.shape)
    if (np.diff(blocks.common(own, _covering(theirs, predicted, reference)), axis=0) <= 0).any():
        raise InputError("the two grids do not overlap. Check that both are of the same scan, in the same units.")
    if (place := place_on(predicted, reference)) is not None:
        box = blocks.around([own, place])
        moved = turned or (place != own).any()
        note = "The prediction was put on the reference's grid, voxel for voxel." * bool(moved)
        predicted = reboxed(predicted, box - place[0])
    else:
        vessel = blocks.bounds(blocks.is_vessel(predicted.labels))
        box = own if vessel is None else blocks.around([own, _covering(vessel, predicted, reference)])
        order = int(predicted.labels.dtype.kind == "f")
        note = f"The prediction was resampled to the reference's grid ({('nearest neighbour', 'linear')[order]})."
        steps = (reference.axes_mm @ np.linalg.inv(predicted.axes_mm)).T
        start = predicted.to_indices(reference.to_mm(box[0]))
        values = affine_transform(predicted.labels, steps, start, _shape(box), order=order, mode="grid-constant")
        predicted = replace(predicted, labels=values)
    note += " That grid was widened with background to hold it." * bool((box != own).any())
    reference = reboxed(reference, box)
    return replace(predicted, axes_mm=reference.axes_mm, origin_mm=reference.origin_mm), reference, note


class ReorientedVolume:
    """Voxels seen with axes nearest to S, P and L, as most files have them. Thinning depends on their order."""

    def __init__(self, voxels: blocks.Voxels, axes_mm: Floats) -> None:
        nearest = np.abs(axes_mm).argmax(axis=1)
        self.voxels, self.order = voxels, np.argsort(-nearest, kind="stable")
        self.flipped = axes_mm[range(3), nearest] * np.array([-1, -1, 1])[nearest] < 0
        self.shape = tuple(voxels.shape[axis] for axis in self.order)
        self.axes_mm = (axes_mm * np.where(self.flipped, -1, 1)[:, None])[self.order]

    def __getitem__(self, index: tuple[slice, ...]) -> Floats:
        box = np.array([part.indices(size)[:2] for part, size in zip(index, self.shape, strict=True)]).T
        box = box[:, np.argsort(self.order)]
        box = np.where(self.flipped, self.voxels.shape - box[::-1], box)
        values = np.flip(self.voxels[blocks.cut(box)], tuple(np.flatnonzero(self.flipped)))
        return np.ascontiguousarray(values.transpose(self.order))


def upright(volume: LabelVolume) -> LabelVolume:
    view = ReorientedVolume(volume.labels, volume.axes_mm)
    corner = volume.to_mm(view.flipped * (np.array(volume.labels.shape) - 1))
    return LabelVolume(view[np.s_[:, :, :]], view.axes_mm, corner, volume.simulated)


def place_on(volume: LabelVolume, grid: LabelVolume) -> Box | None:
    """The volume's box in the grid's indices, if its voxels are the grid's own."""
    corners = _corners(blocks.whole(volume.labels.shape) - [[0], [1]])
    shifts = grid.to_indices(volume.to_mm(corners)) - corners
    shift = np.rint(shifts[0]).astype(int)
    return blocks.whole(volume.labels.shape) + shift if np.abs(shifts - shift).max() < SLACK else None


def reboxed(volume: LabelVolume, box: Box) -> LabelVolume:
    _shape(box)
    return replace(volume, labels=blocks.read(volume.labels, box), origin_mm=volume.to_mm(box[0]))


def overlay_of(predicted: LabelVolume, reference: LabelVolume) -> LabelVolume:
    """Cropped to the vessels, with a margin that lets their surfaces close."""
    guess, truth = blocks.is_vessel(predicted.labels), blocks.is_vessel(reference.labels)
    tight = blocks.bounds(guess | truth)
    box = blocks.grown(blocks.whole((1, 1, 1)) if tight is None else tight, 1)
    kinds = blocks.read(guess, box) * np.uint8(2) + blocks.read(truth, box)
    labels = np.array([0, MISSED, EXTRA, FOUND], np.uint8)[kinds]
    return LabelVolume(labels, reference.axes_mm, reference.to_mm(box[0]), predicted.simulated or reference.simulated)


def _shape(box: Box) -> tuple[int, ...]:
    if np.prod(box[1] - box[0], dtype=float) > MAX_VOXELS:
        raise InputError(f"together they span more than {MAX_VOXELS:,} of the reference's voxels. Crop them.")
    return tuple((box[1] - box[0]).tolist())


def _covering(box: Box, volume: LabelVolume, grid: LabelVolume) -> Box:
    """The grid's voxels whose centres may lie in a box of the volume."""
    corners = grid.to_indices(volume.to_mm(_corners(box - 0.5)))
    return np.array([np.ceil(corners.min(axis=0) + 1e-3), np.floor(corners.max(axis=0) - 1e-3) + 1]).astype(int)


def _corners(box: Floats) -> Floats:
    return np.array(list(product(*box.T)))
