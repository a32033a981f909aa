"""Measures of branches and trees. docs/measures.md defines each."""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import BRIDGED, RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Branch, Tree
from PartVesselGen.Logic.vessels.roots import cap_length

SAMPLES = 256
FORK_REACH_RADII = 4
"""Directions and calibres at a fork are taken over this many of its radii."""
EXPONENTS = 1.0, 6.0


def measure_branches(tree: Tree) -> list[dict[str, Any]]:
    orders, results = strahler_orders(tree), []
    for index, branch in enumerate(tree.branches):
        steps, gaps = np.diff(curves.arc_lengths(branch.rows)), branch.bridged[1:] | branch.bridged[:-1]
        length = float(steps[~gaps].sum())
        distances, diameters = (own := own_diameters(tree, index)).T
        chord = float(curves.norm(np.diff(branch.points_mm, axis=0)[~gaps].sum(axis=0)))
        measured = len(distances) > 1 and np.ptp(distances) > 0
        results.append(
            {
                "branch": index,
                "parent": branch.parent,
                "vessel": branch.name,
                "length_mm": length,
                "bridged_mm": float(steps[gaps].sum()),
                "mean_diameter_mm": float(diameters.mean()) if measured else math.nan,
                "least_diameter_mm": _least_diameter(branch, own) if measured else math.nan,
                "taper_mm_per_mm": float(-np.polyfit(distances, diameters, 1)[0]) if measured else math.nan,
                "tortuosity": length / chord if chord > 0 else math.nan,
                "curvature_per_mm": _curvature(branch),
                "fork_angle_deg": _fork_angle(tree, index),
                "strahler_order": orders[index],
            }
        )
    return results


def measure_tree(tree: Tree) -> dict[str, Any]:
    steps = np.concatenate([np.stack([b.rows[:-1], b.rows[1:]], axis=1) for b in tree.branches])
    lengths, real = curves.norm(steps[:, 1, :3] - steps[:, 0, :3]), ~steps[..., BRIDGED].any(axis=1)
    near, far = steps[real, :, RADIUS].T
    return {
        "branches": len(tree.branches),
        "forks": len(tree.forks_mm),
        "tips": len(tree.tips_mm),
        "length_mm": float(lengths[real].sum()),
        "bridged_mm": float(lengths[~real].sum()),
        "volume_mm3": float(np.pi * lengths[real] @ (near**2 + near * far + far**2) / 3),
        "mean_diameter_mm": float(np.average(near + far, weights=lengths[real])) if lengths[real].any() else math.nan,
        "strahler_order": _merged_order([strahler_orders(tree)[first] for first in tree.children[-1]]),
        "fork_exponent": fork_exponent(tree),
    }


def own_diameters(tree: Tree, index: int) -> Floats:
    """Evenly spaced distances along a branch and its diameters there, without gaps, end walls or its parent's lumen."""
    branch = tree.branches[index]
    start = (
        branch.radii_mm[0] if len(tree.children[branch.parent]) > 1 else (branch.parent < 0) * cap_length(branch.rows)
    )
    stop = 0 if tree.children[index] else cap_length(branch.rows[::-1])
    distances = np.linspace(
        min(start, branch.length_mm / 2), branch.length_mm - min(stop, branch.length_mm / 4), SAMPLES
    )
    rows = curves.at(branch.rows, distances)
    return np.column_stack([distances, 2 * rows[:, RADIUS]])[rows[:, BRIDGED] == 0]


def strahler_orders(tree: Tree) -> list[int]:
    orders = [1] * len(tree.branches)
    for index in reversed(range(len(orders))):
        orders[index] = _merged_order([orders[child] for child in tree.children[index]])
    return orders


def fork_diameters(tree: Tree) -> list[list[float]]:
    """For each fork with no gap beside it, the diameter of the parent and then of each child."""
    forks = []
    for index, branch in enumerate(tree.branches):
        if len(children := tree.children[index]) > 1:
            sides = own_diameters(tree, index)[::-1], *(own_diameters(tree, child) for child in children)
            forks.append([_calibre(side, FORK_REACH_RADII * branch.radii_mm[-1]) for side in sides])
    return [fork for fork in forks if np.isfinite(fork).all()]


def fork_exponent(tree: Tree) -> float:
    """The k for which the children's diameters to the power k best add up to the parent's, over all forks."""
    ratios = [np.divide(children, parent) for parent, *children in fork_diameters(tree)]
    if not ratios:
        return math.nan
    forks, flat = np.repeat(np.arange(len(ratios)), [len(fork) for fork in ratios]), np.concatenate(ratios)
    best = minimize_scalar(lambda k: np.abs(np.log(np.bincount(forks, flat**k)) / k).sum(), bounds=EXPONENTS).x
    return float(best) if EXPONENTS[0] + 0.01 < best < EXPONENTS[1] - 0.01 else math.nan


def _calibre(diameters: Floats, reach_mm: float) -> float:
    if not len(diameters):
        return math.nan
    return float(np.median(diameters[np.abs(diameters[:, 0] - diameters[0, 0]) <= reach_mm, 1]))


def _merged_order(orders: list[int]) -> int:
    return max(orders, default=1) + (orders.count(max(orders, default=1)) > 1)


def _least_diameter(branch: Branch, diameters: Floats) -> float:
    arcs = curves.arc_lengths(branch.rows)
    own = (arcs >= diameters[0, 0]) & (arcs <= diameters[-1, 0]) & ~branch.bridged
    return float(2 * branch.radii_mm[own].min(initial=diameters[:, 1].min() / 2))


def _curvature(branch: Branch) -> float:
    """Turning per length after smoothing over one radius, as bends tighter than that are noise."""
    count = int(np.clip(2 * branch.length_mm / np.median(branch.radii_mm), 5, 10_000))
    rows = curves.smooth(curves.resample(branch.rows, count), 2.0)
    steps = np.diff(rows[:, :3], axis=0)
    weights = (curves.norm(steps[1:]) + curves.norm(steps[:-1])) / 2
    real = (rows[1:-1, BRIDGED] < 0.01) & (weights > 0)
    turns = np.radians(curves.angle_deg(steps[1:], steps[:-1]))
    return float(turns[real].sum() / weights[real].sum()) if real.any() else math.nan


def _fork_angle(tree: Tree, index: int) -> float:
    """Between the two thickest children."""
    reach = FORK_REACH_RADII * tree.branches[index].radii_mm[-1]
    children = [tree.branches[child] for child in tree.children[index]]
    pair = sorted(children, key=lambda child: (round(curves.median(child.radii_mm), 6), round(child.length_mm, 6)))[-2:]
    if len(pair) < 2 or any(child.bridged[curves.arc_lengths(child.rows) <= reach].any() for child in pair):
        return math.nan
    return float(curves.angle_deg(*(curves.start_direction(child.rows, reach) for child in pair)))
