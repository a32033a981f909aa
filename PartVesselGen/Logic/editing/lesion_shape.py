"""Narrows or widens part of a centerline with a raised-cosine profile, and blends the change into side branches."""

from collections.abc import Callable, Sequence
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

STEPS = 40
"""The number of centerline segments along a lesion, enough to follow the cosine to 0.2% of its amplitude."""
SIDE_REACH_RADII = 4
"""A side branch returns to its own width over this many radii. At full width it would fill a stenosis at its fork."""


@dataclass(frozen=True, eq=False)
class LesionShape:
    path: Sequence[int]
    """The branch indices from the root to a tip, along which distances are measured."""
    centre_mm: float
    length_mm: float
    radius_mm: Callable[[Floats], Floats]
    """Maps distance along the path to the target radius, which is reached fully only at the lesion's centre."""
    axis_shift: Floats
    """The displacement of the centerline per mm of change in radius. It is zero for a concentric lesion."""


def apply_lesion_shape(tree: Tree, shape: LesionShape) -> Tree:
    """Return the tree with the lesion applied along its path and blended into nearby side branches."""
    span = shape.centre_mm - shape.length_mm / 2, shape.centre_mm + shape.length_mm / 2
    return _deformed_along(tree, shape.path, span, partial(_deform_main, shape=shape), widens_sides=False)


def scale_lumen(tree: Tree, path: Sequence[int], distances_mm: Floats, factors: Floats, restores: bool = False) -> Tree:
    """Scale the lumen by these factors, at evenly spaced distances from the root along a path.

    If it `restores` a stretch, its gaps are closed, and the side branches that start narrow in it are widened too.
    """

    def deform(rows: Floats, start_mm: float) -> Floats:
        rows, arcs = _with_points_at(rows, distances_mm - start_mm)
        rows *= scale_factors(np.interp(start_mm + arcs, distances_mm, factors, 1, 1)[:, None])
        rows[restores & (start_mm + arcs >= distances_mm[0]) & (start_mm + arcs <= distances_mm[-1]), BRIDGED] = 0
        return rows

    return _deformed_along(tree, path, (distances_mm[0], distances_mm[-1]), deform, restores)


def _deformed_along(
    tree: Tree,
    path: Sequence[int],
    span_mm: tuple[float, float],
    deform: Callable[[Floats, float], Floats],
    widens_sides: bool,
) -> Tree:
    """`deform` gets the rows of each of the path's branches in the span, and the distance at which they start."""
    branches, start = list(tree.branches), 0.0
    for index in path:
        old = tree.branches[index]
        if start < span_mm[1] and start + old.length_mm > span_mm[0]:
            rows = deform(old.rows, start)
            if old.parent >= 0:  # Keep the branch attached: a step in radius at a fork shifts its two sides unequally.
                rows[0, XYZ] = branches[old.parent].points_mm[-1]
            branches[index] = replace(old, rows=rows)
        start += old.length_mm
    # Per branch: the row of its fork before and after the change, and the distance from there to the branch's end.
    forks = {index: (tree.branches[index].rows[-1], branches[index].rows[-1], 0.0) for index in path}
    for index, branch in enumerate(tree.branches):
        if index in forks or branch.parent not in forks:
            continue
        before, after, travelled = forks[branch.parent]
        reach = SIDE_REACH_RADII * max(before[RADIUS], after[RADIUS] * widens_sides)
        if travelled < reach and not np.array_equal(before[XYZR], after[XYZR]):
            rows = _deform_side(branch.rows, travelled, reach, before, after, widens_sides)
            rows[0, XYZ] = branches[branch.parent].points_mm[-1]
            branches[index], forks[index] = replace(branch, rows=rows), (before, after, travelled + branch.length_mm)
    return replace(tree, branches=tuple(branches))


def _deform_main(rows: Floats, start_mm: float, shape: LesionShape) -> Floats:
    rows, arcs = _with_points_at(rows, shape.centre_mm - start_mm + shape.length_mm * np.linspace(-0.5, 0.5, STEPS + 1))
    weights = _raised_cosine(2 * (start_mm + arcs - shape.centre_mm) / shape.length_mm)
    target = shape.radius_mm(start_mm + arcs)
    # The inscribed and the area-equivalent radius share one target, so the lumen is circular at the lesion's centre.
    change = weights * (target - rows[:, RADIUS])
    rows[:, RADIUS] += change
    rows[:, XYZ] += change[:, None] * shape.axis_shift
    measured = (rows[:, AREA] > 0) & (weights > 0)
    area_radii = (1 - weights) * np.sqrt(np.abs(rows[:, AREA]) / np.pi) + weights * target
    rows[measured, AREA] = np.pi * area_radii[measured] ** 2
    for column in LEAST_WIDTH, GREATEST_WIDTH:
        rows[:, column] += weights * (2 * target - rows[:, column])
    return rows


def _deform_side(
    rows: Floats, travelled_mm: float, reach: float, before: Floats, after: Floats, widens: bool
) -> Floats:
    rows, arcs = _with_points_at(rows, np.linspace(0, reach, STEPS // 2 + 1) - travelled_mm)
    weights, radii = _raised_cosine((travelled_mm + arcs) / reach), rows[:, RADIUS]
    limits = radii[arcs < 2 * reach].max() / radii if widens else 1
    scales = np.minimum(1 + weights * (after[RADIUS] / before[RADIUS] - 1), np.maximum(limits, 1))
    rows[:, XYZ] += weights[:, None] * (after[XYZ] - before[XYZ])
    return rows * scale_factors(scales[:, None])


def _raised_cosine(x: Floats) -> Floats:
    """Evaluate a raised cosine that is 1 at 0 and is 0 outside (-1, 1)."""
    return (1 + np.cos(np.pi * np.clip(x, -1, 1))) / 2


def _with_points_at(rows: Floats, distances: Floats) -> tuple[Floats, Floats]:
    """Insert points at the evenly spaced `distances`, unless one is close already. Return the rows and arc lengths."""
    arcs = curves.arc_lengths(rows)
    apart = np.abs(distances[:, None] - arcs).min(axis=1) > 0.2 * (distances[1] - distances[0])
    added = distances[apart & (distances > 0) & (distances < arcs[-1])]
    indices = np.searchsorted(arcs, added)
    return np.insert(rows, indices, curves.at(rows, added), axis=0), np.insert(arcs, indices, added)
