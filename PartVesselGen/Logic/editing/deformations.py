"""Smooth changes of a vessel's calibre or course, which all that it feeds follows. An `amount` of 0 changes nothing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Tree, curves
from PartVesselGen.Logic.vessels.tree import scale_factors

DISTAL_SHARE, FADE_MM, ORIGIN_MM = 0.6, 30.0, 3.0
"""Vessels beyond a wide one are wide too: this share of a widening lasts. A shift fades in `FADE_MM`."""


def widened(tree: Tree, first: int, stretch_mm: tuple[float, float], amount: float) -> Tree:
    """Multiply the diameter by exp(amount) over a stretch of the vessel that starts with branch `first`."""
    start, stop = stretch_mm
    at_root = tree.branches[first].parent < 0 and start < FADE_MM / 2
    knots, weights = [0, max(start, ORIGIN_MM), max(stop, ORIGIN_MM), stop + FADE_MM], [at_root, 1, 1, DISTAL_SHARE]
    return _changed(
        tree, first, lambda rows, arcs: rows * scale_factors(np.exp(amount * np.interp(arcs, knots, weights))[:, None])
    )


def lengthened(tree: Tree, first: int, rows: Floats, amount: float) -> Tree:
    """Multiply the length of the vessel with these rows by exp(amount)."""
    length = curves.arc_lengths(rows)[-1]

    def shifts(arcs: Floats) -> Floats:
        fading = np.exp(-((np.maximum(arcs - length, 0) / FADE_MM) ** 2))
        return np.expm1(amount) * (curves.at(rows, arcs)[:, XYZ] - rows[0, XYZ]) * fading[:, None]

    return _shifted(tree, first, shifts)


def enlarged(tree: Tree, amount: float) -> Tree:
    """Multiply every length in the tree by exp(amount), about its root, and keep its radii."""
    return _changed(tree, 0, lambda rows, _: _moved(rows, np.expm1(amount) * (rows[:, XYZ] - tree.root_mm)))


def curved(tree: Tree, first: int, rows: Floats, length_mm: float, amount: float) -> Tree:
    """Multiply by about exp(amount) how far the first `length_mm` of a vessel strays from its chord."""
    grid = np.linspace(0, 1.5 * length_mm, 61)
    points = curves.at(rows, grid[:41])[:, XYZ]
    strays = curves.smooth(np.vstack([points - np.linspace(points[0], points[-1], 41), np.zeros((20, 3))]), 2.0)
    return _shifted(
        tree, first, lambda arcs: np.expm1(amount) * np.column_stack([np.interp(arcs, grid, x) for x in strays.T])
    )


def parted(tree: Tree, first: int, second: int, directions: Floats, reach_mm: float, amount: float) -> Tree:
    """Open the angle between two vessels' start `directions` by `amount` radians."""
    tree = _turned(tree, first, directions[0], directions[1], reach_mm, amount / 2)
    return _turned(tree, second, directions[1], directions[0], reach_mm, amount / 2)


def _turned(tree: Tree, first: int, direction: Floats, other: Floats, reach_mm: float, amount: float) -> Tree:
    """Turn a vessel's start `direction`, taken over `reach_mm`, away from another by `amount` radians."""
    away = curves.unit((direction @ other) * direction - other)
    change = (np.cos(amount) - 1) * direction + np.sin(amount) * away
    return _shifted(tree, first, lambda arcs: curves.start_bend(arcs, change, reach_mm))


def forks_opened(tree: Tree, amount: float) -> Tree:
    """Turn every side branch away from its widest sibling, by `amount` radians."""
    for parent, children in tree.children.items():
        reach = 4 * tree.branches[max(parent, 0)].rows[-1, RADIUS]
        ordered = sorted(children, key=lambda child: -curves.median(tree.branches[child].radii_mm))
        for side in ordered[1:]:
            own, main = (curves.start_direction(tree.branches[child].rows, reach) for child in (side, ordered[0]))
            tree = _turned(tree, side, own, main, reach, amount)
    return tree


def _shifted(tree: Tree, first: int, shifts: Callable[[Floats], Floats]) -> Tree:
    return _changed(tree, first, lambda rows, arcs: _moved(rows, shifts(arcs)))


def _moved(rows: Floats, shifts: Floats) -> Floats:
    return np.column_stack([rows[:, XYZ] + shifts, rows[:, 3:]])


def _changed(tree: Tree, first: int, change: Callable[[Floats, Floats], Floats]) -> Tree:
    """Change the rows of a branch and of all that it feeds, given their path lengths from its start."""
    branches, ends = list(tree.branches), dict[int, float]()
    for index, branch in enumerate(tree.branches):
        if index == first or branch.parent in ends:
            arcs = ends.get(branch.parent, 0.0) + curves.arc_lengths(branch.rows)
            branches[index], ends[index] = replace(branch, rows=change(branch.rows, arcs)), arcs[-1]
    return replace(tree, branches=tuple(branches))
