"""Label volumes and run-length encoded masks, each stored with its voxel-to-RAS transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints, mean_scale
from PartVesselGen.Logic.vessels.origin import Origin

MAX_VOXELS = 1_000_000_000
"""The largest number of voxels in a volume that is loaded into memory."""
USE_ZARR_ADVICE = "Run export on it with `formats=zarr`, and give the .ome.zarr that this makes instead."


@dataclass(frozen=True)
class SegmentName:
    """What a segmentation says of the segment whose voxels have `value`."""

    value: int
    label: str
    code: Sequence[str]
    """The coding scheme, code value and meaning of the segment's type, or empty."""
    is_chosen: bool
    """Whether the user picked this segment as a vessel."""
    is_own: bool = False
    """Whether this package wrote it, so that it is one vessel, and its label is that vessel's name."""


@dataclass(frozen=True, eq=False)
class LabelVolume:
    """A 3D label image with its position in RAS and millimetres."""

    labels: Ints
    """The 3D array of labels, in which 0 is background."""
    axes_mm: Floats
    """Row i is the RAS displacement of one voxel step along array axis i."""
    origin_mm: Floats
    case_origin: Origin = Origin.EXTRACTED
    """The `Origin` (real, simulated and so on) to give a case that is extracted from this volume."""
    image_corners: Ints | None = None
    """For a cropped or padded volume, the array indices of two opposite corners of the original image."""
    segment_names: Sequence[SegmentName] = ()
    """For a volume that was read from a segmentation, its segments."""
    left_out_names: Sequence[str] = ()
    """The names of that segmentation's other segments, which were not read."""

    @property
    def image_box(self) -> Ints:
        """The lowest and highest array indices of the original image, before any cropping or padding, as (2, 3)."""
        corners = self.image_corners
        if corners is None:
            corners = np.array([(0, 0, 0), np.subtract(self.labels.shape, 1)])
        return np.sort(corners, axis=0)

    @property
    def simulated(self) -> bool:
        return "simulated" in self.case_origin

    @property
    def affine(self) -> Floats:
        """The 4 x 4 matrix from (column, row, slice, 1) to RAS."""
        return np.vstack([np.column_stack([*self.axes_mm[::-1], self.origin_mm]), [0, 0, 0, 1]])

    @property
    def is_left_handed(self) -> bool:
        return bool(np.linalg.det(self.affine) < 0)

    @property
    def is_sheared(self) -> bool:
        """Whether its axes are further from perpendicular than a header's rounding explains."""
        directions = self.axes_mm / self.spacing_mm[:, None]
        return not np.allclose(directions @ directions.T, np.eye(3), atol=1e-4)

    @cached_property
    def spacing_mm(self) -> Floats:
        return np.linalg.norm(self.axes_mm, axis=1)

    @cached_property
    def inverse_axes(self) -> Floats:
        """The matrix that turns a displacement in mm, as a row, into one in indices."""
        return np.linalg.inv(self.axes_mm)

    @cached_property
    def voxel_mm(self) -> float:
        """The geometric mean of the voxel spacing."""
        return float(self.spacing_mm.prod() ** (1 / 3))

    @cached_property
    def diagonal_mm(self) -> float:
        """The length of a voxel's diagonal."""
        return float(np.linalg.norm(self.spacing_mm))

    def to_mm(self, indices: Floats) -> Floats:
        return indices @ self.axes_mm + self.origin_mm

    def to_indices(self, points_mm: Floats) -> Floats:
        return (points_mm - self.origin_mm) @ self.inverse_axes

    def labels_at(self, points_mm: Floats) -> Ints:
        """Return the label of the voxel that contains each point, or 0 for points outside the array."""
        indices = np.rint(self.to_indices(points_mm)).astype(int)
        clipped = np.clip(indices, 0, np.array(self.labels.shape) - 1)
        labels = self.labels[tuple(clipped.T)]
        labels[(clipped != indices).any(axis=1)] = 0
        return labels

    def in_canonical_frame(self) -> tuple["LabelVolume", Floats, Floats]:
        """Return the volume in a canonical orientation, with the matrix and translation that map it back to RAS.

        The axes are ordered and flipped by the mask's moments, so ties break the same way in any patient orientation.
        """
        foreground = np.unravel_index(foreground_indices(self.labels), self.labels.shape)
        centred = np.array(foreground, float)
        centred -= centred.mean(axis=1, keepdims=True)
        variances_mm2 = (centred**2).mean(axis=1) * self.spacing_mm**2
        # The rounding and the threshold keep floating-point noise from deciding for a symmetric mask.
        order = np.argsort(np.log(variances_mm2 + 1e-30).round(3), kind="stable")
        third_moments = (centred**2 * centred).mean(axis=1)
        is_flipped = third_moments < -1e-6

        # Only the foreground is copied, through a view of the new array that has the old orientation.
        labels = np.zeros(np.take(self.labels.shape, order), self.labels.dtype)
        old_orientation = np.flip(labels.transpose(np.argsort(order)), tuple(np.flatnonzero(is_flipped)))
        old_orientation[foreground] = self.labels[foreground]

        axes_mm = np.where(is_flipped[:, None], -self.axes_mm, self.axes_mm)[order]
        # Quantise the axes, because image headers round them differently in different orientations.
        quantum_mm = 2.0 ** (np.rint(np.log2(self.voxel_mm)) - 14)
        # The Cholesky factor has the axes' lengths and angles, without their rotation.
        canonical_axes_mm = np.rint(np.linalg.cholesky(axes_mm @ axes_mm.T) / quantum_mm) * quantum_mm
        last_indices = np.subtract(self.labels.shape, 1)
        image_corners = np.where(is_flipped, last_indices - self.image_box, self.image_box)[:, order]
        volume = LabelVolume(labels, canonical_axes_mm, np.zeros(3), self.case_origin, image_corners)

        matrix = np.linalg.solve(canonical_axes_mm, axes_mm).T
        translation_mm = self.to_mm(np.where(is_flipped, last_indices, 0))
        return volume, matrix, translation_mm

    def cropped_and_reoriented(self, margin: int = 2) -> "LabelVolume":
        """Crop to the foreground plus a margin of background, and reorient the array axes to be closest to S, A, R."""
        first, last = self._foreground_box()
        nearest_ras_axes = np.abs(self.axes_mm).argmax(axis=1)
        signs = np.sign(self.axes_mm[range(3), nearest_ras_axes]).astype(int)
        order = np.argsort(-nearest_ras_axes, kind="stable")

        cropped = self.labels[first[0] : last[0] + 1, first[1] : last[1] + 1, first[2] : last[2] + 1]
        reoriented = np.flip(cropped, tuple(np.flatnonzero(signs < 0))).transpose(order)
        labels = np.zeros(np.add(reoriented.shape, 2 * margin), reoriented.dtype)
        labels[margin:-margin, margin:-margin, margin:-margin] = reoriented

        origin_indices = np.where(signs > 0, first, last) - margin * signs
        axes_mm = (self.axes_mm * signs[:, None])[order]
        image_corners = ((self.image_box - origin_indices) * signs)[:, order]
        origin_mm = self.to_mm(origin_indices)
        return replace(self, labels=labels, axes_mm=axes_mm, origin_mm=origin_mm, image_corners=image_corners)

    def _foreground_box(self) -> tuple[list[int], list[int]]:
        """Return the first and the last index of the foreground along each axis."""
        slices = np.flatnonzero(self.labels.max(axis=(1, 2)))
        projection = self.labels[slices[0] : slices[-1] + 1].max(axis=0)
        rows = np.flatnonzero(projection.max(axis=1))
        columns = np.flatnonzero(projection.max(axis=0))
        return [slices[0], rows[0], columns[0]], [slices[-1], rows[-1], columns[-1]]


@dataclass(frozen=True, eq=False)
class RunLengthMask:
    """A run-length encoded binary mask. `edges` alternates the flat start and stop indices of foreground runs."""

    edges: Ints
    shape: tuple[int, ...]
    axes_mm: Floats
    origin_mm: Floats

    @classmethod
    def of(cls, volume: LabelVolume) -> "RunLengthMask":
        """Encode the foreground of a volume."""
        edges = _run_edges(foreground_indices(volume.labels))
        return cls(edges, volume.labels.shape, volume.axes_mm, volume.origin_mm)

    @property
    def voxel_mm(self) -> float:
        """The side of a cube with the volume of one voxel."""
        return mean_scale(self.axes_mm)

    def indices(self) -> Ints:
        """Return the (n, 3) indices of the foreground voxels."""
        starts = self.edges[::2]
        lengths = self.edges[1::2] - starts
        voxels_before = np.cumsum(lengths) - lengths
        # Foreground voxel k has the flat index: its run's start + (k - the voxels in earlier runs).
        flat = np.repeat(starts - voxels_before, lengths) + np.arange(lengths.sum())
        return np.column_stack(np.unravel_index(flat, self.shape))

    def part(self, kept: Bools) -> "RunLengthMask | None":
        """Return a cropped mask of the voxels that `kept` selects from `indices()`, or None if it selects none."""
        indices = self.indices()[kept]
        if len(indices) == 0:
            return None
        low = indices.min(axis=0)
        shape = tuple((indices.max(axis=0) - low + 1).tolist())
        edges = _run_edges(np.ravel_multi_index(tuple((indices - low).T), shape))
        return RunLengthMask(edges, shape, self.axes_mm, low @ self.axes_mm + self.origin_mm)

    def transformed(self, matrix: Floats, shift_mm: Floats | float) -> "RunLengthMask":
        return replace(self, axes_mm=self.axes_mm @ matrix.T, origin_mm=self.origin_mm @ matrix.T + shift_mm)

    def around(self, points_mm: Floats, margin_mm: float) -> LabelVolume:
        """Decode the part of the mask that lies in the points' bounding box, enlarged by `margin_mm`."""
        grid = LabelVolume(np.zeros((0, 0, 0)), self.axes_mm, self.origin_mm)
        point_indices = grid.to_indices(points_mm)
        margin = margin_mm / grid.spacing_mm
        low = np.floor(point_indices.min(axis=0) - margin).astype(int)
        high = np.ceil(point_indices.max(axis=0) + margin).astype(int)
        indices = self.indices()
        is_in_box = ((indices >= low) & (indices <= high)).all(axis=1)
        labels = np.zeros(high - low + 1, np.uint8)
        labels[tuple((indices[is_in_box] - low).T)] = 1
        return LabelVolume(labels, self.axes_mm, grid.to_mm(low))


def foreground_indices(labels: Ints) -> Ints:
    """Return `np.flatnonzero(labels > 0)`. Vessels are sparse, so it first skips the background 8 bytes at a time."""
    flat = labels.ravel()
    per_word = max(8 // flat.itemsize, 1)
    whole = len(flat) // per_word * per_word
    words = np.flatnonzero(flat[:whole].view(np.uint64) != 0)
    in_words = np.flatnonzero(flat[:whole].reshape(-1, per_word).take(words, 0) > 0)
    found = words[in_words // per_word] * per_word + in_words % per_word
    return np.append(found, whole + np.flatnonzero(flat[whole:] > 0))


def _run_edges(flat: Ints) -> Ints:
    """Return the alternating starts and stops of the runs of consecutive numbers in a sorted array."""
    starts_run = np.diff(flat, prepend=-2) > 1  # With -2 before it, even a first number of 0 starts a run.
    ends_run = np.roll(starts_run, -1)
    return np.column_stack([flat[starts_run], flat[ends_run] + 1]).ravel()
