"""Morphometric features of trees and branches, used to compare cohorts. docs/evaluation.md lists them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case, Floats, Ints, Kind, Tree, curves

SMOOTHING_MM = 2.0
"""The std of the Gaussian that smooths each branch."""
STEP_MM = 0.5
"""The spacing at which each branch is resampled."""
MAX_BRANCH_STEPS = 2000
"""A branch that would have more steps than this is resampled more coarsely."""
RADIUS_NOISE_MM = 0.1
"""The std of the noise that is added to each branch's radius, in real and generated trees alike."""
CELL_MM = 8.0
"""The side of the grid cells that are counted to measure how a tree fills space."""
TANGENT_MM = 3.0
"""The length over which a branch's direction is taken at either end."""
HUMAN_TREE_SPAN_MM = (30.0, 300.0)
"""The constants in mm above are used unscaled for trees whose span lies in this range."""
NOMINAL_SPAN_MM = 100
"""For trees outside `HUMAN_TREE_SPAN_MM`, the constants in mm are multiplied by the trees' span over this."""
DECIMALS = 6
"""Rounding keeps a classifier from telling straight branches apart by their last digits."""

BRANCH_MEASURES = ("length_mm", "tortuosity", "radius_mm", "fork_angle_deg", "turn_angle_deg")
PERCENTILES = (2, 50, 98)
POSITION_FEATURES = tuple(f"{axis} {percentile}%" for percentile in PERCENTILES for axis in "RAS")
FEATURES = (
    "tips",
    "total length",
    "depth",
    "balance",
    "mean log length",
    "spread of log length",
    "tip length",
    "tortuosity",
    "local bend",
    "fork angle",
    "turn angle",
    "mean radius",
    "tip radius",
    "root radius",
    "path length",
    "directness",
    "cells per length",
    *POSITION_FEATURES,
)


@dataclass(frozen=True, eq=False)
class TreeFeatures:
    """One tree's feature vector (in the order of `FEATURES`), its measures for each branch, and its point cloud."""

    kind: Kind
    features: Floats
    branches: dict[str, Floats]
    points_mm: Floats
    """Centerline points about 1 mm apart, relative to the mean of the case's roots."""
    parents: Ints
    """For each point, the index of the next point upstream. The root has its own index."""


def length_scale(real: Sequence[Case]) -> float:
    """Return the factor for this module's lengths in mm: 1 for human-sized trees, otherwise median span / 100 mm."""
    span = float(np.median([tree.span_mm for case in real for tree in case.trees]))
    smallest, largest = HUMAN_TREE_SPAN_MM
    return 1.0 if smallest <= span <= largest else span / NOMINAL_SPAN_MM


def tree_features(tree: Tree, centre_mm: Floats, scale: float, random: np.random.Generator) -> TreeFeatures:
    """Measure a tree's `FEATURES` and `BRANCH_MEASURES`, after smoothing it and adding noise to its radii."""
    lines = [_smoothed(branch.rows[:, XYZR], STEP_MM * scale) for branch in tree.branches]
    parents = np.array([branch.parent for branch in tree.branches])
    is_tip = np.array([not tree.children[index] for index in range(len(lines))])
    siblings = _sibling_pairs(tree)

    lengths = np.array([curves.arc_lengths(line)[-1] for line in lines]) + curves.TINY
    starts = np.array([line[0, XYZ] for line in lines])
    ends = np.array([line[-1, XYZ] for line in lines])
    # The floor on the chord caps the tortuosity at 100, for a branch that ends where it starts.
    tortuosities = lengths / np.maximum(curves.norm(ends - starts), lengths / 100)
    radii = np.array([line[:, RADIUS].mean() for line in lines]) + random.normal(0, RADIUS_NOISE_MM * scale, len(lines))

    start_tangents = np.array([curves.start_direction(line, TANGENT_MM * scale) for line in lines])
    end_tangents = np.array([curves.end_direction(line, TANGENT_MM * scale) for line in lines])
    fork_angles = curves.angle_deg(start_tangents[siblings[:, 0]], start_tangents[siblings[:, 1]])
    turn_angles = curves.angle_deg(end_tangents[parents], start_tangents)[parents >= 0]

    sibling_tips = tree.subtree_sums(is_tip)[siblings]  # For each fork, the tip counts of its two subtrees.
    path_lengths = _sums_from_root(lengths, parents)
    points, point_parents = _point_cloud(lines, parents)
    points = points - centre_mm

    features = {
        "tips": is_tip.sum(),
        "total length": lengths.sum(),
        "depth": _sums_from_root(np.ones(len(lines)), parents).max(),
        "balance": _mean_or_zero(sibling_tips.min(axis=1) / sibling_tips.max(axis=1)),
        "mean log length": np.log(lengths).mean(),
        "spread of log length": np.log(lengths).std(),
        "tip length": lengths[is_tip].mean(),
        "tortuosity": tortuosities.mean(),
        "local bend": sum(_total_turn_deg(line) for line in lines) / lengths.sum(),
        "fork angle": _mean_or_zero(fork_angles),
        "turn angle": _mean_or_zero(turn_angles),
        "mean radius": radii.mean(),
        "tip radius": radii[is_tip].mean(),
        "root radius": radii[0],
        "path length": path_lengths[is_tip].mean(),
        "directness": (curves.norm(ends - tree.root_mm) / path_lengths)[is_tip].mean(),
        "cells per length": _occupied_cells(points, CELL_MM * scale) / lengths.sum(),
    }
    features.update(zip(POSITION_FEATURES, np.percentile(points, PERCENTILES, axis=0).ravel(), strict=True))
    vector = np.round([features[name] for name in FEATURES], DECIMALS)

    branch_values = (lengths, tortuosities, radii, fork_angles, turn_angles)
    branches = {name: values.round(DECIMALS) for name, values in zip(BRANCH_MEASURES, branch_values, strict=True)}
    return TreeFeatures(tree.kind, vector, branches, points, point_parents)


def _smoothed(rows: Floats, step_mm: float) -> Floats:
    """Resample a branch at about `step_mm`, and smooth it."""
    length = curves.arc_lengths(rows)[-1]
    steps = int(np.clip(np.ceil(length / step_mm), 2, MAX_BRANCH_STEPS))
    # `step_mm / STEP_MM` is the length scale, and `steps / length` converts mm to samples.
    sigma_steps = SMOOTHING_MM / STEP_MM * step_mm * steps / max(length, step_mm)
    return curves.smooth(curves.resample(rows, steps + 1), sigma_steps)


def _sibling_pairs(tree: Tree) -> Ints:
    """Return a row for each fork, with the indices of its first two branches."""
    pairs = [children[:2] for children in tree.children.values() if len(children) > 1]
    return np.array(pairs, dtype=int).reshape(-1, 2)


def _sums_from_root(values: Floats, parents: Ints) -> Floats:
    """Return for each branch the sum of its own value and those of all branches upstream of it."""
    sums = values.copy()
    for index in np.flatnonzero(parents >= 0):
        sums[index] += sums[parents[index]]
    return sums


def _total_turn_deg(line: Floats) -> float:
    """Return the sum of the angles between a polyline's consecutive steps."""
    steps = np.diff(line[:, XYZ], axis=0)
    return curves.angle_deg(steps[1:], steps[:-1]).sum()


def _point_cloud(lines: list[Floats], branch_parents: Ints) -> tuple[Floats, Ints]:
    """Return every second point of the branches, and for each the index of the point before it along the tree."""
    parts = [line[::2, XYZ] for line in lines]
    points = np.concatenate(parts)
    last_points = np.cumsum([len(part) for part in parts]) - 1
    first_points = np.append(0, last_points[:-1] + 1)
    point_parents = np.arange(len(points)) - 1
    point_parents[first_points] = np.where(branch_parents >= 0, last_points[branch_parents], 0)
    return points, point_parents


def _occupied_cells(points_mm: Floats, cell_mm: float) -> int:
    """Count the cells of a regular grid that hold a point."""
    cell_ids = np.floor(points_mm / cell_mm) @ [1, 1e4, 1e8]  # Packs a cell's three indices into one number.
    return len(np.unique(cell_ids))


def _mean_or_zero(values: Floats) -> float:
    return float(values.mean()) if len(values) else 0.0
