"""How a heart is turned, from its coronary arteries alone. Roots and names are then found in the usual pose."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats, Ints
from PartVesselGen.Logic.vessels.case import Tree

_COURSES = (
    [(-7, -14, 8, 3), (-18, -13, 7, 2.5), (-30, 0, 3, 1.7), (-40, 14, -6, 1), (-49, 34, -23, 0.6), (-55, 45, -51, 0)],
    [(-18, -13, 7, 2.0), (-29, -23, -2, 1.5), (-36, -35, -15, 1), (-39, -39, -39, 0.4), (-14, -30, -63, 0.1)],
    [(8, 14, -8, 2.2), (21, 23, -14, 2.2), (31, 27, -30, 2), (34, 19, -56, 2), (22, 0, -70, 1.5), (12, -18, -75, 0.1)],
    [(-33, 3, 1, 0.3), (-52, 6, -7, 0.3), (-66, 8, -28, 0.1)],
    [(-33, -28, -7, 0.3), (-52, -26, -22, 0.3), (-62, -16, -42, 0.1)],
    [(16, -6, -72, 0.4), (-2, 10, -78, 0.3), (-22, 26, -72, 0.1)],
)  # fmt: skip
"""The simulator's mean LAD, LCx and RCA, and a diagonal, a marginal and the PDA: R, A and S, and lumen per mm."""
STEP_MM, POINTS = 6.0, 120
SEARCH = ((24.0, 3, 30), (16.0, 4, 12), (10.0, 8, 12))
"""For each stage: how far a heart's vessels may lie from the mean courses in mm, the rounds, and the poses kept."""
ASTRAY = 1e-3
"""The likelihood of a point that lies on no course, against one that lies on the thickest."""
USUAL_TURN_DEG, DOUBT = 40.0, 0.6
"""A fit that turns the heart further must beat the scanner's frame by this log-likelihood, as one artery in pieces
can mimic two."""
NEAR_MM, FOLLOWED = 15.0, 0.5
"""A fit holds if this share of each side's main courses has a vessel this near. One artery alone fits anywhere."""


def heart_turn(pieces: Sequence[Tree]) -> Floats:
    """The rotation that brings these vessels into the usual pose; none where they do not show it."""
    points, owners = _sampled(pieces)
    courses = [curves.resample_by_step(np.array(course, float), STEP_MM) for course in _COURSES]
    atlas = np.concatenate(courses)
    turns = Rotation.create_group("I").as_matrix() @ _own_axes(points)
    shifts = np.tile(np.average(atlas[:, :3], 0, atlas[:, 3]), (len(turns), 1))
    sides = np.concatenate(courses[:2]), courses[2]
    for spread, rounds, kept in SEARCH:
        for _ in range(rounds):
            turns, shifts, scores = _improved(points, atlas, turns, shifts, spread)
        best = np.argsort(-scores)[:kept]
        turns, shifts, score = turns[best], shifts[best], scores.max()
    turn, shift = turns[:1], shifts[:1]
    for _ in range(300):
        turn, shift, _ = _improved(points, atlas, before := turn, shift, spread)
        if np.abs(turn - before).max() < 1e-7:
            break
    if np.degrees(Rotation.from_matrix(turn[0]).magnitude()) > USUAL_TURN_DEG:
        unturned = np.tile(np.eye(3), (2, 1, 1))
        shifts = np.array([np.average(side[:, :3], 0, side[:, 3]) for side in sides])
        for _ in range(10):
            _, shifts, scores = _improved(points, atlas, unturned, shifts, spread, turning=False)
        if scores.max() > score - DOUBT:
            return np.eye(3)
    return turn[0] if _followed(points @ turn[0].T + shift, owners, sides) > FOLLOWED else np.eye(3)


def _followed(points: Floats, owners: Ints, sides: Sequence[Floats]) -> float:
    """The lesser share of a side's courses that has a vessel near. A piece counts for one side only."""
    left, right = (KDTree(side[:, :3]).query(points)[0] for side in sides)
    is_left = np.bincount(owners, right - left)[owners] > 0
    shares = (
        np.average(KDTree(points[own]).query(side[:, :3])[0] < NEAR_MM, weights=side[:, 3])
        for side, own in zip(sides, (is_left, ~is_left), strict=True)
    )
    return float(min(shares))


def _sampled(pieces: Sequence[Tree]) -> tuple[Floats, Ints]:
    """Centred points that each stand for the same volume of lumen, and their pieces."""
    steps = np.concatenate([np.stack([b.rows[:-1, :4], b.rows[1:, :4]], axis=1) for t in pieces for b in t.branches])
    owners = np.repeat(np.arange(len(pieces)), [len(tree.rows) - len(tree.branches) for tree in pieces])
    middles = steps.mean(axis=1)
    totals = np.cumsum(curves.norm(steps[:, 1, :3] - steps[:, 0, :3]) * middles[:, RADIUS] ** 2)
    chosen = np.searchsorted(totals, (np.arange(POINTS) + 0.5) / POINTS * totals[-1])
    return middles[chosen, :3] - middles[chosen, :3].mean(axis=0), owners[chosen]


def _own_axes(points: Floats) -> Floats:
    axes = np.linalg.eigh(points.T @ points)[1].T
    axes *= np.where(((points @ axes.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]
    return np.array([np.cross(axes[1], axes[2]), axes[1], axes[2]])


def _improved(
    points: Floats, atlas: Floats, turns: Floats, shifts: Floats, spread: float, turning: bool = True
) -> tuple[Floats, Floats, Floats]:
    """One round of expectation maximisation from each pose, and the log-likelihood before it."""
    moved, places = points @ turns.transpose(0, 2, 1) + shifts[:, None], atlas[:, :3]
    squares = (moved**2).sum(axis=2)[..., None] + (places**2).sum(axis=1) - 2 * moved @ places.T
    near = np.exp(squares / (-2 * spread**2)) * (atlas[:, 3] / atlas[:, 3].max())
    likelihoods = near.sum(axis=2) + ASTRAY
    shares = near / likelihoods[..., None]
    shares /= shares.sum(axis=(1, 2), keepdims=True) + 1e-300
    ours, theirs = shares.sum(axis=2) @ points, shares.sum(axis=1) @ places
    if turning:
        turns = best_rotations((shares @ places).transpose(0, 2, 1) @ points - theirs[..., None] * ours[:, None])
    return turns, theirs - (turns @ ours[..., None])[..., 0], np.log(likelihoods).mean(axis=1)


def best_rotations(covariances: Floats) -> Floats:
    """Kabsch's rotations, from the covariances of where points should be with where they are."""
    left, _, right = np.linalg.svd(covariances)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right
