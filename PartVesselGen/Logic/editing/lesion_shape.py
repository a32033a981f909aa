"""Narrows or widens part of a centerline with a raised-cosine profile, and blends the change into side branches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.vessels import AREA, GREATEST_WIDTH, LEAST_WIDTH, RADIUS, XYZ, XYZR, Floats, Tree, curves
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
    branches, start = list(tree.branches), 0.0
    first, last = shape.centre_mm - shape.length_mm / 2, shape.centre_mm + shape.length_mm / 2
    for index in shape.path:
        old = tree.branches[index]
        if start < last and start + old.length_mm > first:
            rows = _deform_main(old.rows, start, shape)
            if old.parent >= 0:  # Keep the branch attached: a step in radius at a fork shifts its two sides unequally.
                rows[0, XYZ] = branches[old.parent].points_mm[-1]
            branches[index] = replace(old, rows=rows)
        start += old.length_mm
    # Per branch: the row of its fork before and after the change, and the distance from there to the branch's end.
    forks = {index: (tree.branches[index].rows[-1], branches[index].rows[-1], 0.0) for index in shape.path}
    for index, branch in enumerate(tree.branches):
        if index in forks or branch.parent not in forks:
            continue
        before, after, travelled = forks[branch.parent]
        if travelled < SIDE_REACH_RADII * before[RADIUS] and not np.array_equal(before[XYZR], after[XYZR]):
            rows = _deform_side(branch.rows, travelled, before, after)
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


def _deform_side(rows: Floats, travelled_mm: float, before: Floats, after: Floats) -> Floats:
    reach = SIDE_REACH_RADII * before[RADIUS]
    rows, arcs = _with_points_at(rows, np.linspace(0, reach, STEPS // 2 + 1) - travelled_mm)
    weights = _raised_cosine((travelled_mm + arcs) / reach)
    scales = 1 + weights * min(after[RADIUS] / before[RADIUS] - 1, 0)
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
