"""Label volumes and run-length encoded masks, each stored with its voxel-to-RAS transform."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints
from PartVesselGen.Logic.vessels.origin import Origin

MAX_VOXELS = 1_000_000_000
"""The largest number of voxels in a volume that is loaded into memory."""
USE_ZARR_ADVICE = "Run export on it with `formats=zarr`, and give the .ome.zarr that this makes instead."


@dataclass(frozen=True, eq=False)
class LabelVolume:
    labels: Ints
    """The 3D array of labels, in which 0 is background."""
    axes_mm: Floats
    """Row i is the RAS displacement of one voxel step along array axis i."""
    origin_mm: Floats
    case_origin: Origin = Origin.EXTRACTED
    """The origin of a case that is extracted from it."""
    image_corners: Ints | None = None
    """If it is cropped or padded, the array indices of two opposite corners of the image that it came from."""

    @property
    def image_box(self) -> Ints:
        """The lowest and the highest indices of the image that it came from, outside which nothing is known."""
        whole = (0, 0, 0), np.subtract(self.labels.shape, 1)
        return np.sort(np.array(whole) if self.image_corners is None else self.image_corners, axis=0)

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

    @property
    def voxel_mm(self) -> float:
        """The geometric mean of the voxel spacing."""
        return float(self.spacing_mm.prod() ** (1 / 3))

    @property
    def diagonal_mm(self) -> float:
        return float(np.linalg.norm(self.spacing_mm))

    def to_mm(self, indices: Floats) -> Floats:
        return indices @ self.axes_mm + self.origin_mm

    def to_indices(self, points_mm: Floats) -> Floats:
        return (points_mm - self.origin_mm) @ np.linalg.inv(self.axes_mm)

    def labels_at(self, points_mm: Floats) -> Ints:
        """Return the label of the voxel that contains each point, or 0 for points outside the array."""
        indices = np.rint(self.to_indices(points_mm)).astype(int)
        clipped = np.clip(indices, 0, np.array(self.labels.shape) - 1)
        return self.labels[tuple(clipped.T)] * (clipped == indices).all(axis=1)

    def in_canonical_frame(self) -> tuple["LabelVolume", Floats, Floats]:
        """Return the volume in a canonical orientation, with the matrix and translation that map it back to RAS.

        The axes are ordered and flipped by the mask's moments, so ties break the same way in any patient orientation.
        """
        indices = np.unravel_index(np.flatnonzero(self.labels > 0), self.labels.shape)
        coords = np.array(indices, float)
        coords -= coords.mean(axis=1, keepdims=True)
        order = np.argsort(np.log((coords**2).mean(axis=1) * self.spacing_mm**2 + 1e-30).round(3), kind="stable")
        flipped = (coords**2 * coords).mean(axis=1) < -1e-6
        labels = np.zeros(np.take(self.labels.shape, order), self.labels.dtype)
        np.flip(labels.transpose(np.argsort(order)), tuple(np.flatnonzero(flipped)))[indices] = self.labels[indices]
        axes = (self.axes_mm * np.where(flipped, -1, 1)[:, None])[order]
        # Quantise the axes, because image headers round them differently in different orientations.
        quantum = 2.0 ** (np.rint(np.log2(self.voxel_mm)) - 14)
        canonical = np.rint(np.linalg.cholesky(axes @ axes.T) / quantum) * quantum
        corner = self.to_mm(flipped * (np.array(self.labels.shape) - 1))
        corners = np.where(flipped, np.subtract(self.labels.shape, 1) - self.image_box, self.image_box)[:, order]
        volume = LabelVolume(labels, canonical, np.zeros(3), self.case_origin, corners)
        return volume, np.linalg.solve(canonical, axes).T, corner

    def tidied(self, margin: int = 2) -> "LabelVolume":
        """Crop to the foreground plus a margin of background, and reorient the array axes to be closest to S, A, R."""
        spans = [np.flatnonzero(self.labels.max(axis=(1, 2)))]
        projection = self.labels[spans[0][0] : spans[0][-1] + 1].max(axis=0)
        spans += [np.flatnonzero(projection.max(axis=1)), np.flatnonzero(projection.max(axis=0))]
        nearest = np.abs(self.axes_mm).argmax(axis=1)
        signs = np.sign(self.axes_mm[range(3), nearest]).astype(int)
        order = np.argsort(-nearest, kind="stable")
        box = self.labels[tuple(slice(span[0], span[-1] + 1) for span in spans)]
        box = np.flip(box, tuple(np.flatnonzero(signs < 0))).transpose(order)
        labels = np.zeros(np.add(box.shape, 2 * margin), box.dtype)
        labels[margin:-margin, margin:-margin, margin:-margin] = box
        corner = np.where(signs > 0, [span[0] for span in spans], [span[-1] for span in spans]) - margin * signs
        axes = (self.axes_mm * signs[:, None])[order]
        return LabelVolume(
            labels, axes, self.to_mm(corner), self.case_origin, ((self.image_box - corner) * signs)[:, order]
        )


@dataclass(frozen=True, eq=False)
class RunLengthMask:
    """A run-length encoded binary mask. `edges` alternates the flat start and stop indices of foreground runs."""

    edges: Ints
    shape: tuple[int, ...]
    axes_mm: Floats
    origin_mm: Floats

    @classmethod
    def of(cls, volume: LabelVolume) -> "RunLengthMask":
        return cls(_run_edges(np.flatnonzero(volume.labels > 0)), volume.labels.shape, volume.axes_mm, volume.origin_mm)

    @property
    def voxel_mm(self) -> float:
        return float(abs(np.linalg.det(self.axes_mm)) ** (1 / 3))

    def indices(self) -> Ints:
        """Return the (n, 3) indices of the foreground voxels."""
        starts, lengths = self.edges[::2], np.diff(self.edges)[::2]
        flat = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        return np.column_stack(np.unravel_index(flat, self.shape))

    def part(self, kept: Bools) -> "RunLengthMask | None":
        """Return the voxels marked in `kept`, in the order of `indices`, on a grid that is cropped to them."""
        if not len(indices := self.indices()[kept]):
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
        coords, margin = grid.to_indices(points_mm), margin_mm / grid.spacing_mm
        low, high = np.floor(coords.min(axis=0) - margin).astype(int), np.ceil(coords.max(axis=0) + margin).astype(int)
        indices, labels = self.indices(), np.zeros(high - low + 1, np.uint8)
        labels[tuple((indices[((indices >= low) & (indices <= high)).all(axis=1)] - low).T)] = 1
        return LabelVolume(labels, self.axes_mm, grid.to_mm(low))


def _run_edges(flat: Ints) -> Ints:
    first = np.diff(flat, prepend=-2) > 1
    return np.column_stack([flat[first], flat[np.roll(first, -1)] + 1]).ravel()
