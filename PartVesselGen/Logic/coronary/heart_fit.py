"""Fits a heart's named arteries to their mean courses, which tells where its aortic root is.

The fit is a robust similarity transform: an anomalous start lies far from the mean course, and has little weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.heart_shape import mean_course
from PartVesselGen.Logic.coronary.pose import MIRROR, HeartPose
from PartVesselGen.Logic.vessels import Floats, Tree, curves
from PartVesselGen.Logic.vessels.arrays import mean_scale

FITTED_ARTERIES = ("LAD", "LCx", "RCA")
SAMPLE_STEP_MM = 2.0
LOSS_SCALES_MM = np.geomspace(25.0, 8.0, 20)
"""For each iteration, the distance from the mean course at which a point keeps a quarter of its weight."""
POSE_WEIGHT_MM2 = 100.0
"""Keeps the rotation near that of the pose where the arteries are too short to fix it."""
SCALE_LIMITS = (0.8, 1.6)
"""The range of the factor from a heart to the mean one, once a child's has been brought to an adult's size."""
MAX_RESIDUAL_MM = 9.0
"""A fit is refused if half of the points lie further from their mean course. In masks, half lie within 2 to 5 mm."""
CERTAIN_RESIDUAL_MM = 6.0
MIRRORED_RESIDUAL_RATIO = 0.6
"""A heart is mirrored only if that leaves this share of the residual or less. A part of a heart can fit both ways."""


@dataclass(frozen=True, eq=False)
class HeartFit:
    """The map from one heart to the mean adult heart of `heart_shape.py`."""

    matrix: Floats
    shift_mm: Floats
    residual_mm: float
    """The median distance of its arteries from their mean courses."""
    is_certain: bool
    """Whether all three arteries lie so near their mean courses that no other pose could suit them."""

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix) < 0)

    @property
    def size(self) -> float:
        """The heart's size, relative to the mean heart."""
        return 1 / mean_scale(self.matrix)

    def to_mean_heart(self, points_mm: Floats) -> Floats:
        return points_mm @ self.matrix.T + self.shift_mm


def fit_heart(pieces: Sequence[Tree], pose: HeartPose) -> HeartFit | None:
    """Fit a heart, starting from `pose`. Return None unless two of its arteries are named and run as a heart's do."""
    names = {branch.name for piece in pieces for branch in piece.branches}
    if len(names.intersection(FITTED_ARTERIES)) < 2:
        return None
    fit = _fit_from(pieces, pose.rotation / pose.size)
    if pose.is_mirrored:
        unmirrored = _fit_from(pieces, pose.rotation @ MIRROR / pose.size)
        if fit.residual_mm > MIRRORED_RESIDUAL_RATIO * unmirrored.residual_mm:
            fit = unmirrored
    return fit if fit.residual_mm <= MAX_RESIDUAL_MM else None


def _fit_from(pieces: Sequence[Tree], to_pose: Floats) -> HeartFit:
    """Match each artery with its own mean course by iterative closest point (ICP), starting from this matrix."""
    arteries = _artery_points(pieces, to_pose)
    courses = {name: KDTree(mean_course(name)) for name in arteries}
    points = np.vstack(list(arteries.values()))

    matrix = np.eye(3)
    shift_mm = np.mean([courses[name].data.mean(axis=0) - own.mean(axis=0) for name, own in arteries.items()], axis=0)
    for scale_mm in LOSS_SCALES_MM:
        targets = np.vstack([_nearest(courses[name], own @ matrix.T + shift_mm) for name, own in arteries.items()])
        residuals_mm = curves.norm(points @ matrix.T + shift_mm - targets)
        weights = 1 / (1 + (residuals_mm / scale_mm) ** 2) ** 2  # Those of the Geman-McClure loss.
        matrix, shift_mm = _similarity_transform(points, targets, weights / weights.sum())
    by_artery = np.split(residuals_mm, np.cumsum([len(own) for own in arteries.values()])[:-1])
    is_certain = len(arteries) == len(FITTED_ARTERIES) and max(map(curves.median, by_artery)) < CERTAIN_RESIDUAL_MM
    return HeartFit(matrix @ to_pose, shift_mm, curves.median(residuals_mm), is_certain)


def _similarity_transform(points: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the scaled rotation and the shift that bring points nearest to their targets. The weights add up to 1."""
    centroid = weights @ points
    target_centroid = weights @ targets
    offsets = points - centroid
    target_offsets = targets - target_centroid
    rotation = curves.best_rotations((weights[:, None] * target_offsets).T @ offsets + POSE_WEIGHT_MM2 * np.eye(3))
    scale = np.sqrt((weights @ curves.norm(target_offsets) ** 2) / (weights @ curves.norm(offsets) ** 2))
    matrix = np.clip(scale, *SCALE_LIMITS) * rotation
    return matrix, target_centroid - matrix @ centroid


def _artery_points(pieces: Sequence[Tree], matrix: Floats) -> dict[str, Floats]:
    """Return evenly spaced points of each of the `FITTED_ARTERIES` that is found, transformed by `matrix`."""
    arteries = {}
    for name in FITTED_ARTERIES:
        lines = [branch.points_mm @ matrix.T for tree in pieces for branch in tree.branches if branch.name == name]
        if lines:
            arteries[name] = np.vstack([curves.resample_by_step(line, SAMPLE_STEP_MM) for line in lines])
    return arteries


def _nearest(course: KDTree, points_mm: Floats) -> Floats:
    return course.data[course.query(points_mm)[1]]
