"""Narrows or widens part of a centerline with a raised-cosine profile, and blends the change into side branches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from PartVesselGen.Logic.vessels import (
    AREA,
    BRIDGED,
    GREATEST_WIDTH,
    LEAST_WIDTH,
    RADIUS,
    XYZ,
    XYZR,
    Floats,
    Tree,
    curves,
)
from PartVesselGen.Logic.vessels.tree import scale_factors

LESION_STEPS = 40
"""The number of centerline segments along a lesion, enough to follow the cosine to 0.2% of its amplitude."""
STEPS_PER_SHOULDER = 12
THROAT_SHOULDERS = 1.5
"""The throat of a diffuse lesion reaches this many shoulders' lengths to each side."""
SIDE_BRANCH_RECOVERY_RADII = 4
"""A side branch returns to its own width over this many radii. At full width it would fill a stenosis at its fork."""


@dataclass(frozen=True)
class LesionProfile:
    """How much of a lesion's change of radius each point gets: all at the centre, and none at the two ends."""

    before_mm: float
    after_mm: float
    plateau: float = 0.0
    """The share of the change that holds all along, between the shoulders. Without one, each side is a cosine."""
    shoulder_mm: float = 1.0
    is_shut: bool = False
    """Whether there is no lumen between the shoulders."""

    @property
    def offsets_mm(self) -> Floats:
        """Distances from the centre over the whole lesion, dense enough to follow it. The middle one is 0."""
        steps = LESION_STEPS // 2
        if self.plateau:
            steps = max(steps, math.ceil(STEPS_PER_SHOULDER * max(self.before_mm, self.after_mm) / self.shoulder_mm))
        shares = np.linspace(0, 1, steps + 1)
        return np.append(-self.before_mm * shares[:0:-1], self.after_mm * shares)

    def weights(self, offsets_mm: Floats) -> Floats:
        halves_mm = np.where(offsets_mm < 0, self.before_mm, self.after_mm)
        if not self.plateau:
            return _raised_cosine(offsets_mm / halves_mm)
        throat = _raised_cosine(offsets_mm / np.minimum(THROAT_SHOULDERS * self.shoulder_mm, halves_mm))
        return self.plateau * _raised_cosine(self.into_shoulder(offsets_mm)) + (1 - self.plateau) * throat

    def into_shoulder(self, offsets_mm: Floats) -> Floats:
        """Return 0 on the plateau, and then how far along a shoulder each point lies, up to 1 at the lesion's end."""
        halves_mm = np.where(offsets_mm < 0, self.before_mm, self.after_mm)
        return np.maximum(1 - (halves_mm - np.abs(offsets_mm)) / np.minimum(self.shoulder_mm, halves_mm), 0)


@dataclass(frozen=True, eq=False)
class LesionShape:
    """The place of a lesion in a tree, and the radius and shift that it gives the centerline."""

    path: Sequence[int]
    """The branch indices from the root to a tip, along which distances are measured."""
    centre_mm: float
    profile: LesionProfile
    radius_mm: Callable[[Floats], Floats]
    """Maps distance along the path to the target radius, which is reached fully only at the lesion's centre."""
    axis_shift: Floats
    """The displacement of the centerline per mm of change in radius. It is zero for a concentric lesion."""


@dataclass(frozen=True, eq=False)
class _ChangedFork:
    """The centerline row of a fork on the deformed path, before and after the change."""

    before: Floats
    after: Floats
    distance_mm: float = 0.0
    """How far downstream of that fork a side branch starts."""
    reach_mm: float = np.inf
    """How far downstream of that fork the change may go."""


def apply_lesion_shape(tree: Tree, shape: LesionShape) -> Tree:
    """Return the tree with the lesion applied along its path and blended into nearby side branches."""
    span_mm = (shape.centre_mm - shape.profile.before_mm, shape.centre_mm + shape.profile.after_mm)
    deformed = _deform_path(tree, shape.path, span_mm, partial(_with_lesion_profile, shape=shape))
    return _blend_side_branches(tree, deformed, shape.path, may_widen=False, side_reaches_mm={})


def scale_lumen(
    tree: Tree,
    path: Sequence[int],
    distances_mm: Floats,
    factors: Floats,
    restores: bool = False,
    side_reaches_mm: Mapping[int, float] | None = None,
) -> Tree:
    """Return the tree with its lumen scaled by `factors`, given at evenly spaced distances from the root along a path.

    With `restores`, points in that stretch are no longer flagged as bridged gaps, and the side branches that start
    narrow in it are widened too. A side branch whose index is in `side_reaches_mm` changes over at most that length.
    """
    first_mm, last_mm = distances_mm[0], distances_mm[-1]

    def scale(rows: Floats, start_mm: float) -> Floats:
        rows, arcs_mm = _with_points_at(rows, distances_mm - start_mm)
        from_root_mm = start_mm + arcs_mm
        rows *= scale_factors(np.interp(from_root_mm, distances_mm, factors, left=1, right=1)[:, None])
        if restores:
            rows[(from_root_mm >= first_mm) & (from_root_mm <= last_mm), BRIDGED] = 0
        return rows

    deformed = _deform_path(tree, path, (first_mm, last_mm), scale)
    return _blend_side_branches(tree, deformed, path, may_widen=restores, side_reaches_mm=side_reaches_mm or {})


def _deform_path(
    tree: Tree, path: Sequence[int], span_mm: tuple[float, float], deform: Callable[[Floats, float], Floats]
) -> Tree:
    """Deform the path's branches that overlap the span. `deform` gets a branch's rows and the distance to its start."""
    branches = list(tree.branches)
    start_mm = 0.0
    for index in path:
        old = tree.branches[index]
        if start_mm < span_mm[1] and start_mm + old.length_mm > span_mm[0]:
            rows = deform(old.rows, start_mm)
            if old.parent >= 0:  # Keep the branch attached: a step in radius at a fork shifts its two sides unequally.
                rows[0, XYZ] = branches[old.parent].points_mm[-1]
            branches[index] = replace(old, rows=rows)
        start_mm += old.length_mm
    return replace(tree, branches=tuple(branches))


def _blend_side_branches(
    original: Tree, deformed: Tree, path: Sequence[int], may_widen: bool, side_reaches_mm: Mapping[int, float]
) -> Tree:
    """Carry the change at each fork of the path into the start of its side branches, and their children if short."""
    branches = list(deformed.branches)
    # For each branch whose children may need blending, the fork that they follow.
    forks = {index: _ChangedFork(original.branches[index].rows[-1], branches[index].rows[-1]) for index in path}
    for index, branch in enumerate(original.branches):
        if index in forks or branch.parent not in forks:
            continue
        fork = forks[branch.parent]
        radius_mm = max(fork.before[RADIUS], fork.after[RADIUS]) if may_widen else fork.before[RADIUS]
        reach_mm = min(SIDE_BRANCH_RECOVERY_RADII * radius_mm, fork.reach_mm, side_reaches_mm.get(index, np.inf))
        if fork.distance_mm < reach_mm and fork.before[XYZR].tolist() != fork.after[XYZR].tolist():
            rows = _blended_with_fork(branch.rows, fork, reach_mm, may_widen)
            rows[0, XYZ] = branches[branch.parent].points_mm[-1]
            if not fork.distance_mm and fork.before[BRIDGED] != fork.after[BRIDGED]:
                rows[0, BRIDGED] = fork.after[BRIDGED]  # Its mouth is shut, or opened, with the fork.
            branches[index] = replace(branch, rows=rows)
            forks[index] = replace(fork, distance_mm=fork.distance_mm + branch.length_mm, reach_mm=reach_mm)
    return replace(deformed, branches=tuple(branches))


def _with_lesion_profile(rows: Floats, start_mm: float, shape: LesionShape) -> Floats:
    """Apply a lesion to the rows of a branch that starts `start_mm` along the lesion's path."""
    rows, arcs_mm = _with_points_at(rows, shape.centre_mm - start_mm + shape.profile.offsets_mm)
    from_root_mm = start_mm + arcs_mm
    weights = shape.profile.weights(from_root_mm - shape.centre_mm)
    if shape.profile.is_shut:
        rows[shape.profile.into_shoulder(from_root_mm - shape.centre_mm) == 0, BRIDGED] = 1
    target_radii_mm = shape.radius_mm(from_root_mm)

    # The inscribed and the area-equivalent radius share one target, so the lumen is circular at the lesion's centre.
    changes_mm = weights * (target_radii_mm - rows[:, RADIUS])
    rows[:, RADIUS] += changes_mm
    rows[:, XYZ] += changes_mm[:, None] * shape.axis_shift
    has_area = (rows[:, AREA] > 0) & (weights > 0)
    area_radii_mm = (1 - weights) * np.sqrt(np.abs(rows[:, AREA]) / np.pi) + weights * target_radii_mm
    rows[has_area, AREA] = np.pi * area_radii_mm[has_area] ** 2
    for column in LEAST_WIDTH, GREATEST_WIDTH:
        rows[:, column] += weights * (2 * target_radii_mm - rows[:, column])
    return rows


def _blended_with_fork(rows: Floats, fork: _ChangedFork, reach_mm: float, may_widen: bool) -> Floats:
    """Shift and scale a side branch as its fork was, fading out over `reach_mm`.

    It grows only if it `may_widen`, and then no wider than it already is nearby.
    """
    rows, arcs_mm = _with_points_at(rows, np.linspace(0, reach_mm, LESION_STEPS // 2 + 1) - fork.distance_mm)
    weights = _raised_cosine((fork.distance_mm + arcs_mm) / reach_mm)
    scales = 1 + weights * (fork.after[RADIUS] / fork.before[RADIUS] - 1)
    if may_widen:
        widest_nearby_mm = rows[arcs_mm < 2 * reach_mm, RADIUS].max()
        scales = np.minimum(scales, np.maximum(widest_nearby_mm / rows[:, RADIUS], 1))
    else:
        scales = np.minimum(scales, 1)
    rows[:, XYZ] += weights[:, None] * (fork.after[XYZ] - fork.before[XYZ])
    return rows * scale_factors(scales[:, None])


def _raised_cosine(x: Floats) -> Floats:
    """Evaluate a raised cosine that is 1 at 0 and is 0 outside (-1, 1)."""
    return (1 + np.cos(np.pi * np.clip(x, -1, 1))) / 2


def _with_points_at(rows: Floats, distances_mm: Floats) -> tuple[Floats, Floats]:
    """Insert points at these rising distances, unless one is close already. Return the rows and arc lengths."""
    arcs_mm = curves.arc_lengths(rows)
    step_mm = np.diff(distances_mm).min()
    to_nearest_mm = np.abs(distances_mm[:, None] - arcs_mm).min(axis=1)
    is_within = (distances_mm > 0) & (distances_mm < arcs_mm[-1])
    added_mm = distances_mm[is_within & (to_nearest_mm > 0.2 * step_mm)]
    all_arcs_mm = np.concatenate([arcs_mm, added_mm])
    order = all_arcs_mm.argsort(kind="stable")
    return np.concatenate([rows, curves.interpolated(rows, arcs_mm, added_mm)])[order], all_arcs_mm[order]
