"""Smooth changes of a vessel's calibre or course, which carry on into its downstream branches.

A vessel is given by `first`, the index of its first branch. An `amount` of 0 changes nothing.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Tree, curves
from PartVesselGen.Logic.vessels.tree import scale_factors

DISTAL_SHARE = 0.6
"""Vessels beyond a wide one are wide too, so this share of a widening persists downstream."""
FADE_MM = 30.0
"""The length over which a change fades beyond the stretch that it applies to."""
ORIGIN_MM = 3.0
"""A widening builds up over at least this length, so that a vessel still fits its fork."""


def widened(tree: Tree, first: int, stretch_mm: tuple[float, float], amount: float) -> Tree:
    """Multiply the diameter by exp(amount) over a stretch of the vessel that starts with branch `first`."""
    start_mm, stop_mm = stretch_mm
    widens_root = tree.branches[first].parent < 0 and start_mm < FADE_MM / 2
    knots_mm = [0, max(start_mm, ORIGIN_MM), max(stop_mm, ORIGIN_MM), stop_mm + FADE_MM]
    weights = [1 if widens_root else 0, 1, 1, DISTAL_SHARE]

    def widen(rows: Floats, arcs_mm: Floats) -> Floats:
        scales = np.exp(amount * np.interp(arcs_mm, knots_mm, weights))
        return rows * scale_factors(scales[:, None])

    return _map_subtree(tree, first, widen)


def lengthened(tree: Tree, first: int, rows: Floats, amount: float) -> Tree:
    """Multiply by exp(amount) the length of the vessel that starts at branch `first` and has the centerline `rows`."""
    length_mm = curves.arc_lengths(rows)[-1]

    def shifts(arcs_mm: Floats) -> Floats:
        beyond_end_mm = np.maximum(arcs_mm - length_mm, 0)
        fade = np.exp(-((beyond_end_mm / FADE_MM) ** 2))
        from_start_mm = curves.at(rows, arcs_mm)[:, XYZ] - rows[0, XYZ]
        return np.expm1(amount) * from_start_mm * fade[:, None]

    return _shift_subtree(tree, first, shifts)


def enlarged(tree: Tree, amount: float) -> Tree:
    """Multiply every length in the tree by exp(amount), about its root, and keep its radii."""

    def enlarge(rows: Floats, _arcs_mm: Floats) -> Floats:
        return _shifted_rows(rows, np.expm1(amount) * (rows[:, XYZ] - tree.root_mm))

    return _map_subtree(tree, 0, enlarge)


def curved(tree: Tree, first: int, rows: Floats, length_mm: float, amount: float) -> Tree:
    """Multiply by about exp(amount) how far the first `length_mm` of a vessel deviates from its chord."""
    # The grid runs on for half the length again with no deviation, so that the smoothed change ends gently.
    inner_count = 41
    outer_count = 20
    grid_mm = np.linspace(0, 1.5 * length_mm, inner_count + outer_count)
    points_mm = curves.at(rows, grid_mm[:inner_count])[:, XYZ]
    chord_mm = np.linspace(points_mm[0], points_mm[-1], inner_count)
    deviations_mm = curves.smooth(np.vstack([points_mm - chord_mm, np.zeros((outer_count, 3))]), 2.0)

    def shifts(arcs_mm: Floats) -> Floats:
        return np.expm1(amount) * np.column_stack([np.interp(arcs_mm, grid_mm, axis) for axis in deviations_mm.T])

    return _shift_subtree(tree, first, shifts)


def fork_angle_opened(tree: Tree, first: int, second: int, directions: Floats, reach_mm: float, amount: float) -> Tree:
    """Open the angle between two vessels' start `directions` by `amount` radians."""
    tree = _turned_away(tree, first, directions[0], directions[1], reach_mm, amount / 2)
    return _turned_away(tree, second, directions[1], directions[0], reach_mm, amount / 2)


def forks_opened(tree: Tree, amount: float) -> Tree:
    """Turn every side branch away from its widest sibling, by `amount` radians."""
    for parent, children in tree.children.items():
        if len(children) < 2:
            continue
        reach_mm = 4 * tree.branches[max(parent, 0)].rows[-1, RADIUS]
        widest, *sides = sorted(children, key=lambda child: -curves.median(tree.branches[child].radii_mm))
        for side in sides:
            side_direction = curves.start_direction(tree.branches[side].rows, reach_mm)
            main_direction = curves.start_direction(tree.branches[widest].rows, reach_mm)
            tree = _turned_away(tree, side, side_direction, main_direction, reach_mm, amount)
    return tree


def _turned_away(tree: Tree, first: int, direction: Floats, other: Floats, reach_mm: float, amount: float) -> Tree:
    """Turn a vessel's start `direction`, taken over `reach_mm`, away from another by `amount` radians."""
    # The unit vector that is perpendicular to `direction` and points away from `other`.
    away = curves.unit((direction @ other) * direction - other)
    change = (np.cos(amount) - 1) * direction + np.sin(amount) * away
    return _shift_subtree(tree, first, lambda arcs_mm: curves.start_bend(arcs_mm, change, reach_mm))


def _shift_subtree(tree: Tree, first: int, shifts: Callable[[Floats], Floats]) -> Tree:
    """Move the points of a branch and its descendants by a function of their path length from its start."""
    return _map_subtree(tree, first, lambda rows, arcs_mm: _shifted_rows(rows, shifts(arcs_mm)))


def _shifted_rows(rows: Floats, shifts_mm: Floats) -> Floats:
    shifted = rows.astype(float)
    shifted[:, XYZ] += shifts_mm
    return shifted


def _map_subtree(tree: Tree, first: int, change: Callable[[Floats, Floats], Floats]) -> Tree:
    """Return the tree with `change` applied to branch `first` and its descendants.

    `change` gets a branch's centerline rows and their path lengths from the start of `first`, and returns new rows.
    """
    branches = list(tree.branches)
    end_arcs_mm: dict[int, float] = {}
    for index, branch in enumerate(tree.branches):
        if index == first or branch.parent in end_arcs_mm:
            arcs_mm = end_arcs_mm.get(branch.parent, 0.0) + branch.arcs_mm
            branches[index] = replace(branch, rows=change(branch.rows, arcs_mm))
            end_arcs_mm[index] = arcs_mm[-1]
    return replace(tree, branches=tuple(branches))
