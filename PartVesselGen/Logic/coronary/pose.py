"""Estimates the heart's orientation by rigidly registering its coronary arteries to a small atlas of centerlines."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Floats, Ints, Tree, curves

_ATLAS = (
    [(-7, -14, 8, 3), (-18, -13, 7, 2.5), (-30, 0, 3, 1.7), (-40, 14, -6, 1), (-49, 34, -23, 0.6), (-55, 45, -51, 0)],
    [(-18, -13, 7, 2.0), (-29, -23, -2, 1.5), (-36, -35, -15, 1), (-39, -39, -39, 0.4), (-14, -30, -63, 0.1)],
    [(8, 14, -8, 2.2), (21, 23, -14, 2.2), (31, 27, -30, 2), (34, 19, -56, 2), (22, 0, -70, 1.5), (12, -18, -75, 0.1)],
    [(-33, 3, 1, 0.3), (-52, 6, -7, 0.3), (-66, 8, -28, 0.1)],
    [(-33, -28, -7, 0.3), (-52, -26, -22, 0.3), (-62, -16, -42, 0.1)],
    [(16, -6, -72, 0.4), (-2, 10, -78, 0.3), (-22, 26, -72, 0.1)],
)  # fmt: skip
"""The atlas: a typical LAD, LCx, RCA, diagonal, marginal and PDA, as (R, A, S, lumen volume per mm)."""
_WEIGHT = 3
STEP_MM, SAMPLE_COUNT = 6.0, 120
STAGES = ((24.0, 3, 30), (16.0, 4, 12), (10.0, 8, 12))
"""The coarse-to-fine stages, each as (Gaussian standard deviation in mm, EM iterations, number of poses kept)."""
OUTLIER_LIKELIHOOD = 1e-3
"""The likelihood of an outlier point, relative to a point on the thickest part of the atlas."""
MAX_USUAL_ROTATION_DEG, LIKELIHOOD_MARGIN = 40.0, 0.6
"""A larger rotation must beat the identity by this log-likelihood, because one fragmented artery can mimic two."""
NEAR_MM, MIN_COVERAGE = 15.0, 0.5
"""A fit is accepted if, on both sides, this fraction of the atlas's main arteries has a vessel within this distance."""


def heart_rotation(pieces: Sequence[Tree]) -> Floats:
    """Return the rotation that aligns the vessels with the atlas, or the identity if the fit is unreliable."""
    points, owners = _sample_points(pieces)
    lines = [curves.resample_by_step(np.array(line, float), STEP_MM) for line in _ATLAS]
    atlas = np.concatenate(lines)
    rotations = Rotation.create_group("I").as_matrix() @ _principal_axes(points)
    shifts = np.tile(np.average(atlas[:, XYZ], 0, atlas[:, _WEIGHT]), (len(rotations), 1))
    sides = np.concatenate(lines[:2]), lines[2]
    for std, iterations, kept in STAGES:
        for _ in range(iterations):
            rotations, shifts, scores = _em_step(points, atlas, rotations, shifts, std)
        best = np.argsort(-scores)[:kept]
        rotations, shifts, score = rotations[best], shifts[best], scores.max()
    rotation, shift = rotations[:1], shifts[:1]
    for _ in range(300):
        rotation, shift, _ = _em_step(points, atlas, before := rotation, shift, std)
        if np.abs(rotation - before).max() < 1e-7:
            break
    if np.degrees(Rotation.from_matrix(rotation[0]).magnitude()) > MAX_USUAL_ROTATION_DEG:
        identity = np.tile(np.eye(3), (2, 1, 1))
        shifts = np.array([np.average(side[:, XYZ], 0, side[:, _WEIGHT]) for side in sides])
        for _ in range(10):
            _, shifts, scores = _em_step(points, atlas, identity, shifts, std, rotate=False)
        if scores.max() > score - LIKELIHOOD_MARGIN:
            return np.eye(3)
    return rotation[0] if _atlas_coverage(points @ rotation[0].T + shift, owners, sides) > MIN_COVERAGE else np.eye(3)


def _atlas_coverage(points: Floats, owners: Ints, sides: Sequence[Floats]) -> float:
    """Return the smaller of the left and right atlas fractions near a vessel. Each tree counts for one side only."""
    left, right = (KDTree(side[:, XYZ]).query(points)[0] for side in sides)
    is_left = np.bincount(owners, right - left)[owners] > 0
    fractions = (
        np.average(KDTree(points[own]).query(side[:, XYZ])[0] < NEAR_MM, weights=side[:, _WEIGHT])
        for side, own in zip(sides, (is_left, ~is_left), strict=True)
    )
    return float(min(fractions))


def _sample_points(pieces: Sequence[Tree]) -> tuple[Floats, Ints]:
    """Sample points uniformly by lumen volume. Return them with zero mean, and the index of each one's tree."""
    lines = [branch.rows[:, XYZR] for tree in pieces for branch in tree.branches]
    steps = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    owners = np.repeat(np.arange(len(pieces)), [len(tree.rows) - len(tree.branches) for tree in pieces])
    middles = steps.mean(axis=1)
    totals = np.cumsum(curves.norm(steps[:, 1, XYZ] - steps[:, 0, XYZ]) * middles[:, RADIUS] ** 2)
    chosen = np.searchsorted(totals, (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT * totals[-1])
    return middles[chosen, XYZ] - middles[chosen, XYZ].mean(axis=0), owners[chosen]


def _principal_axes(points: Floats) -> Floats:
    axes = np.linalg.eigh(points.T @ points)[1].T
    axes *= np.where(((points @ axes.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]
    return np.array([np.cross(axes[1], axes[2]), axes[1], axes[2]])


def _em_step(
    points: Floats, atlas: Floats, rotations: Floats, shifts: Floats, std: float, rotate: bool = True
) -> tuple[Floats, Floats, Floats]:
    """Run one EM iteration of rigid registration from each pose. Return the new poses and the old log-likelihoods."""
    moved, centres = points @ rotations.transpose(0, 2, 1) + shifts[:, None], atlas[:, XYZ]
    squares = (moved**2).sum(axis=2)[..., None] + (centres**2).sum(axis=1) - 2 * moved @ centres.T
    kernel = np.exp(squares / (-2 * std**2)) * (atlas[:, _WEIGHT] / atlas[:, _WEIGHT].max())
    likelihoods = kernel.sum(axis=2) + OUTLIER_LIKELIHOOD
    posteriors = kernel / likelihoods[..., None]
    posteriors /= posteriors.sum(axis=(1, 2), keepdims=True) + 1e-300
    source, target = posteriors.sum(axis=2) @ points, posteriors.sum(axis=1) @ centres
    if rotate:
        moments = (posteriors @ centres).transpose(0, 2, 1) @ points
        rotations = best_rotations(moments - target[..., None] * source[:, None])
    return rotations, target - (rotations @ source[..., None])[..., 0], np.log(likelihoods).mean(axis=1)


def best_rotations(covariances: Floats) -> Floats:
    """Return the least-squares rotations (Kabsch algorithm) for cross-covariances of target and source points."""
    left, _, right = np.linalg.svd(covariances)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right
