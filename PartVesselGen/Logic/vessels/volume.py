"""A label array that never travels without its place in the patient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Floats, Ints

MOST_VOXELS = 1_000_000_000
"""The largest volume that is read or written."""


@dataclass(frozen=True, eq=False)
class LabelVolume:
    labels: Ints
    """0 is background."""
    axes_mm: Floats
    """Row i is one step along the array's axis i, in RAS."""
    origin_mm: Floats

    @cached_property
    def spacing_mm(self) -> Floats:
        return np.linalg.norm(self.axes_mm, axis=1)

    @property
    def voxel_mm(self) -> float:
        """The side of a cube as large as a voxel."""
        return float(self.spacing_mm.prod() ** (1 / 3))

    @property
    def diagonal_mm(self) -> float:
        return float(np.linalg.norm(self.spacing_mm))

    def to_mm(self, indices: Floats) -> Floats:
        return indices @ self.axes_mm + self.origin_mm

    def to_indices(self, points_mm: Floats) -> Floats:
        return (points_mm - self.origin_mm) @ np.linalg.inv(self.axes_mm)

    def labels_at(self, points_mm: Floats) -> Ints:
        """The label of the voxel that holds each point; 0 outside the array."""
        indices = np.rint(self.to_indices(points_mm)).astype(int)
        held = np.clip(indices, 0, np.array(self.labels.shape) - 1)
        return self.labels[tuple(held.T)] * (held == indices).all(axis=1)

    def tidied(self, margin: int = 2) -> "LabelVolume":
        """Cropped to the labels and a margin, with axes nearest to S, A and R whatever the file's order."""
        spans = [np.flatnonzero(self.labels.max(axis=(1, 2)))]
        plan = self.labels[spans[0][0] : spans[0][-1] + 1].max(axis=0)
        spans += [np.flatnonzero(plan.max(axis=1)), np.flatnonzero(plan.max(axis=0))]
        nearest = np.abs(self.axes_mm).argmax(axis=1)
        signs = np.sign(self.axes_mm[range(3), nearest]).astype(int)
        order = np.argsort(-nearest, kind="stable")
        box = self.labels[tuple(slice(span[0], span[-1] + 1) for span in spans)]
        box = np.flip(box, tuple(np.flatnonzero(signs < 0))).transpose(order)
        labels = np.zeros(np.add(box.shape, 2 * margin), box.dtype)
        labels[margin:-margin, margin:-margin, margin:-margin] = box
        corner = np.where(signs > 0, [span[0] for span in spans], [span[-1] for span in spans]) - margin * signs
        return LabelVolume(labels, (self.axes_mm * signs[:, None])[order], self.to_mm(corner))
