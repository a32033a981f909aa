"""Narrows or widens a stretch of a tree's centerline, and carries the side branches along."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Tree

STEPS = 40
"""Along a lesion. Straight pieces then follow the cosine to 0.2% of its depth."""
SIDE_REACH_RADII = 4
"""A side branch is itself again this far from its fork. At its full width it would fill a stenosis there."""


@dataclass(frozen=True, eq=False)
class Shape:
    path: Sequence[int]
    """Branches from the root to a tip. Distances are along them."""
    centre_mm: float
    length_mm: float
    radius_mm: Callable[[Floats], Floats]
    """By distance: what the radius would be if the lesion were at its full depth there."""
    lean: Floats
    """The axis moves by this vector for each mm that the radius changes."""


def reshaped(tree: Tree, shape: Shape) -> Tree:
    branches, start = list(tree.branches), 0.0
    for index in shape.path:
        old = tree.branches[index]
        if (
            start < shape.centre_mm + shape.length_mm / 2
            and start + old.length_mm > shape.centre_mm - shape.length_mm / 2
        ):
            rows = _along(old.rows, start, shape)
            if old.parent >= 0:  # Where the radius steps at a fork, the two ends would lean by different amounts.
                rows[0, :3] = branches[old.parent].points_mm[-1]
            branches[index] = replace(old, rows=rows)
        start += old.length_mm
    # For each side branch: the fork's row before and after, and the distance from that fork to the branch's end.
    forks = {index: (tree.branches[index].rows[-1], branches[index].rows[-1], 0.0) for index in shape.path}
    for index, branch in enumerate(tree.branches):
        if index in forks or branch.parent not in forks:
            continue
        before, after, travelled = forks[branch.parent]
        if travelled < SIDE_REACH_RADII * before[RADIUS] and not np.array_equal(before[:4], after[:4]):
            rows = _beside(branch.rows, travelled, before, after)
            rows[0, :3] = branches[branch.parent].points_mm[-1]
            branches[index], forks[index] = replace(branch, rows=rows), (before, after, travelled + branch.length_mm)
    return replace(tree, branches=tuple(branches))


def _along(rows: Floats, start_mm: float, shape: Shape) -> Floats:
    rows, arcs = _refined(rows, shape.centre_mm - start_mm + shape.length_mm * np.linspace(-0.5, 0.5, STEPS + 1))
    depths = _bell(2 * (start_mm + arcs - shape.centre_mm) / shape.length_mm)
    wanted = shape.radius_mm(start_mm + arcs)
    # The inscribed and the area's radius end at the same value: the lumen is round where the lesion is deepest.
    change = depths * (wanted - rows[:, RADIUS])
    rows[:, RADIUS] += change
    rows[:, :3] += change[:, None] * shape.lean
    measured = (rows[:, AREA] > 0) & (depths > 0)
    rows[measured, AREA] = (
        np.pi * ((1 - depths) * np.sqrt(np.abs(rows[:, AREA]) / np.pi) + depths * wanted)[measured] ** 2
    )
    return rows


def _beside(rows: Floats, travelled_mm: float, before: Floats, after: Floats) -> Floats:
    reach = SIDE_REACH_RADII * before[RADIUS]
    rows, arcs = _refined(rows, np.linspace(0, reach, STEPS // 2 + 1) - travelled_mm)
    depths = _bell((travelled_mm + arcs) / reach)
    scales = 1 + depths * min(after[RADIUS] / before[RADIUS] - 1, 0)
    rows[:, :3] += depths[:, None] * (after[:3] - before[:3])
    rows[:, RADIUS] *= scales
    rows[:, AREA] *= scales**2
    return rows


def _bell(places: Floats) -> Floats:
    """1 at 0, and 0 from -1 and 1 outwards."""
    return (1 + np.cos(np.pi * np.clip(places, -1, 1))) / 2


def _refined(rows: Floats, distances: Floats) -> tuple[Floats, Floats]:
    """With more rows at these even distances, unless one is there already; and each row's distance."""
    arcs = curves.arc_lengths(rows)
    apart = np.abs(distances[:, None] - arcs).min(axis=1) > 0.2 * (distances[1] - distances[0])
    added = distances[apart & (distances > 0) & (distances < arcs[-1])]
    places = np.searchsorted(arcs, added)
    return np.insert(rows, places, curves.at(rows, added), axis=0), np.insert(arcs, places, added)
