"""Morphometry of branches and trees: length, diameter, tortuosity and so on, as defined in docs/measures.md."""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from PartVesselGen.Logic.vessels import (
    AREA,
    BRIDGED,
    GREATEST_WIDTH,
    JUNCTION,
    LEAST_WIDTH,
    MARK,
    RADIUS,
    XYZ,
    Branch,
    Floats,
    Tree,
    curves,
)
from PartVesselGen.Logic.vessels.roots import cap_length

DIAMETER_SAMPLES = 256
FORK_REACH_RADII = 4
"""Directions and diameters at a fork are measured over this many fork radii of each branch."""
EXPONENT_RANGE = 1.0, 6.0


def measure_branches(tree: Tree) -> list[dict[str, Any]]:
    orders, results = strahler_orders(tree), []
    for index, branch in enumerate(tree.branches):
        steps, gaps = np.diff(curves.arc_lengths(branch.rows)), branch.bridged[1:] | branch.bridged[:-1]
        length = float(steps[~gaps].sum())
        distances, diameters = (profile := branch_diameters(tree, index)).T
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
                "least_diameter_mm": _min_diameter(branch, profile) if measured else math.nan,
                **_widths(branch, distances),
                "taper_mm_per_mm": float(-np.polyfit(distances, diameters, 1)[0]) if measured else math.nan,
                "tortuosity": length / chord if chord > 0 else math.nan,
                "curvature_per_mm": _curvature(branch),
                "fork_angle_deg": _fork_angle(tree, index),
                "strahler_order": orders[index],
            }
        )
    return results


def measure_tree(tree: Tree) -> dict[str, Any]:
    segments = np.concatenate([np.stack([b.rows[:-1], b.rows[1:]], axis=1) for b in tree.branches])
    lengths, unbridged = curves.norm(segments[:, 1, XYZ] - segments[:, 0, XYZ]), ~segments[..., BRIDGED].any(axis=1)
    (near, far), weights = segments[unbridged, :, RADIUS].T, lengths[unbridged]
    # A lumen that is not round holds more than its inscribed spheres.
    first, last = np.fmax(np.sqrt(segments[unbridged, :, AREA] / np.pi), segments[unbridged, :, RADIUS]).T
    return {
        "branches": len(tree.branches),
        "forks": len(tree.forks_mm),
        "tips": len(tree.tips),
        "length_mm": float(weights.sum()),
        "bridged_mm": float(lengths[~unbridged].sum()),
        "volume_mm3": float(np.pi * weights @ (first**2 + first * last + last**2) / 3),
        "mean_diameter_mm": float(np.average(near + far, weights=weights)) if weights.any() else math.nan,
        "strahler_order": _parent_order([strahler_orders(tree)[first] for first in tree.children[-1]]),
        "fork_exponent": fork_exponent(tree),
    }


def branch_diameters(tree: Tree, index: int) -> Floats:
    """Sample (arc length, diameter) along a branch, skipping bridged gaps, end caps and the parent's lumen."""
    branch = tree.branches[index]
    after_fork = len(tree.children[branch.parent]) > 1 or branch.rows[0, MARK] == JUNCTION
    start = branch.radii_mm[0] if after_fork else (branch.parent < 0) * cap_length(branch.rows)
    stop = 0 if tree.children[index] else cap_length(branch.rows[::-1])
    length = branch.length_mm
    stop = branch.radii_mm[-1] if branch.rows[-1, MARK] == JUNCTION else stop
    distances = np.linspace(min(start, length / 2), length - min(stop, length / 4), DIAMETER_SAMPLES)
    rows = curves.at(branch.rows, distances)
    return np.column_stack([distances, 2 * rows[:, RADIUS]])[rows[:, BRIDGED] == 0]


def strahler_orders(tree: Tree) -> list[int]:
    orders = [1] * len(tree.branches)
    for index in reversed(range(len(orders))):
        orders[index] = _parent_order([orders[child] for child in tree.children[index]])
    return orders


def fork_diameters(tree: Tree) -> list[list[float]]:
    """Return [parent diameter, *child diameters] for each fork at which all of them can be measured."""
    forks = []
    for index, branch in enumerate(tree.branches):
        if len(children := tree.children[index]) > 1:
            sides = branch_diameters(tree, index)[::-1], *(branch_diameters(tree, child) for child in children)
            forks.append([_diameter_near_fork(side, FORK_REACH_RADII * branch.radii_mm[-1]) for side in sides])
    return [fork for fork in forks if np.isfinite(fork).all()]


def fork_exponent(tree: Tree) -> float:
    """Fit k in Murray's law, parent diameter^k = sum of child diameters^k, over all forks. NaN if no k fits."""
    ratios = [np.divide(children, parent) for parent, *children in fork_diameters(tree)]
    if not ratios:
        return math.nan
    forks, flat = np.repeat(np.arange(len(ratios)), [len(fork) for fork in ratios]), np.concatenate(ratios)
    best = minimize_scalar(lambda k: np.abs(np.log(np.bincount(forks, flat**k)) / k).sum(), bounds=EXPONENT_RANGE).x
    return float(best) if EXPONENT_RANGE[0] + 0.01 < best < EXPONENT_RANGE[1] - 0.01 else math.nan


def _diameter_near_fork(diameters: Floats, reach_mm: float) -> float:
    if not len(diameters):
        return math.nan
    return float(np.median(diameters[np.abs(diameters[:, 0] - diameters[0, 0]) <= reach_mm, 1]))


def _parent_order(orders: list[int]) -> int:
    return max(orders, default=1) + (orders.count(max(orders, default=1)) > 1)


def _min_diameter(branch: Branch, diameters: Floats) -> float:
    arcs = curves.arc_lengths(branch.rows)
    sampled = (arcs >= diameters[0, 0]) & (arcs <= diameters[-1, 0]) & ~branch.bridged
    return float(2 * branch.radii_mm[sampled].min(initial=diameters[:, 1].min() / 2))


def _widths(branch: Branch, distances: Floats) -> dict[str, float]:
    """The medians along a branch of its sections' least and greatest widths."""
    widths = curves.at(branch.rows, distances[::8])[:, [LEAST_WIDTH, GREATEST_WIDTH]]
    widths = widths[np.isfinite(widths).all(axis=1)]
    least, greatest = map(curves.median, widths.T) if len(widths) else (math.nan, math.nan)
    return {"least_width_mm": least, "greatest_width_mm": greatest}


def _curvature(branch: Branch) -> float:
    """Return the mean curvature in radians per mm, after smoothing over one radius to suppress noise."""
    count = int(np.clip(2 * branch.length_mm / np.median(branch.radii_mm), 5, 10_000))
    rows = curves.smooth(curves.resample(branch.rows, count), 2.0)
    steps = np.diff(rows[:, XYZ], axis=0)
    weights = (curves.norm(steps[1:]) + curves.norm(steps[:-1])) / 2
    unbridged = (rows[1:-1, BRIDGED] < 0.01) & (weights > 0)
    angles = np.radians(curves.angle_deg(steps[1:], steps[:-1]))
    return float(angles[unbridged].sum() / weights[unbridged].sum()) if unbridged.any() else math.nan


def _fork_angle(tree: Tree, index: int) -> float:
    """Return the angle in degrees between the branch's two thickest children, or NaN if it is not measurable."""
    reach = FORK_REACH_RADII * tree.branches[index].radii_mm[-1]
    children = [tree.branches[child] for child in tree.children[index]]
    pair = sorted(children, key=lambda child: (round(curves.median(child.radii_mm), 6), round(child.length_mm, 6)))[-2:]
    if len(pair) < 2 or any(child.bridged[curves.arc_lengths(child.rows) <= reach].any() for child in pair):
        return math.nan
    return float(curves.angle_deg(*(curves.start_direction(child.rows, reach) for child in pair)))
