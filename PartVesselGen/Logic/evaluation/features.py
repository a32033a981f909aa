"""Morphometric features of trees and branches, used to compare cohorts. docs/evaluation.md lists them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, Ints, Kind, Tree, curves

SMOOTHING_MM, STEP_MM, RADIUS_NOISE_MM, CELL_MM, TANGENT_MM = 2.0, 0.5, 0.1, 8.0, 3.0
HUMAN_TREE_MM = 30.0, 300.0
MAX_STEPS = 2000

BRANCH_MEASURES = ("length_mm", "tortuosity", "radius_mm", "fork_angle_deg", "turn_angle_deg")
FEATURES = (
    *("tips", "total length", "depth", "balance", "mean log length", "spread of log length", "tip length"),
    *("tortuosity", "local bend", "fork angle", "turn angle", "mean radius", "tip radius", "root radius"),
    *("path length", "directness", "cells per length"),
    *(f"{axis} {percentile}%" for percentile in (2, 50, 98) for axis in "RAS"),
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
    """For each point, the one before it along the tree. The root is its own."""


def length_scale(real: Sequence[Case]) -> float:
    """Return the factor for this module's lengths in mm: 1 for human-sized trees, otherwise median span / 100 mm."""
    span = float(np.median([tree.span_mm for case in real for tree in case.trees]))
    return 1.0 if HUMAN_TREE_MM[0] <= span <= HUMAN_TREE_MM[1] else span / 100


def tree_features(tree: Tree, centre_mm: Floats, scale: float, random: np.random.Generator) -> TreeFeatures:
    """Measure a tree's `FEATURES` and `BRANCH_MEASURES`, after smoothing it and adding noise to its radii."""
    lines = [_smoothed(branch.rows[:, :4], STEP_MM * scale) for branch in tree.branches]
    parents = np.array([branch.parent for branch in tree.branches])
    is_tip = np.array([not tree.children[index] for index in range(len(lines))])
    lengths = np.array([curves.arc_lengths(line)[-1] for line in lines]) + curves.TINY
    ends = np.array([line[-1, XYZ] for line in lines])
    tortuosities = lengths / np.maximum(curves.norm(ends - [line[0, XYZ] for line in lines]), lengths / 100)
    radii = np.array([line[:, RADIUS].mean() for line in lines]) + random.normal(0, RADIUS_NOISE_MM * scale, len(lines))
    start_tangents = np.array([curves.start_direction(line, TANGENT_MM * scale) for line in lines])
    end_tangents = np.array([curves.end_direction(line, TANGENT_MM * scale) for line in lines])
    pairs = np.array([pair[:2] for pair in tree.children.values() if len(pair) > 1], dtype=int).reshape(-1, 2)
    forks = curves.angle_deg(start_tangents[pairs[:, 0]], start_tangents[pairs[:, 1]])
    turns = curves.angle_deg(end_tangents[parents], start_tangents)[parents >= 0]
    tips = tree.subtree_sums(is_tip)[pairs]
    depths, paths = np.ones(len(lines)), lengths.copy()
    for index in np.flatnonzero(parents >= 0):
        depths[index], paths[index] = depths[parents[index]] + 1, paths[index] + paths[parents[index]]
    steps = [np.diff(line[:, XYZ], axis=0) for line in lines]
    bend = sum(curves.angle_deg(step[1:], step[:-1]).sum() for step in steps) / lengths.sum()
    points = np.concatenate([line[::2, XYZ] for line in lines]) - centre_mm
    cells = len(np.unique(np.floor(points / (CELL_MM * scale)) @ [1, 1e4, 1e8]))
    features = [
        *(is_tip.sum(), lengths.sum(), depths.max(), _mean(tips.min(axis=1) / tips.max(axis=1))),
        *(np.log(lengths).mean(), np.log(lengths).std(), lengths[is_tip].mean()),
        *(tortuosities.mean(), bend, _mean(forks), _mean(turns), radii.mean(), radii[is_tip].mean(), radii[0]),
        *(paths[is_tip].mean(), (curves.norm(ends - tree.root_mm) / paths)[is_tip].mean(), cells / lengths.sum()),
        *np.percentile(points, [2, 50, 98], axis=0).ravel(),
    ]
    branches = dict(zip(BRANCH_MEASURES, (lengths, tortuosities, radii, forks, turns), strict=True))
    # Rounding keeps a classifier from telling straight branches apart by their last digits.
    branches = {name: values.round(6) for name, values in branches.items()}
    last, links = np.cumsum([len(line[::2]) for line in lines]) - 1, np.arange(len(points)) - 1
    links[np.append(0, last[:-1] + 1)] = np.where(parents >= 0, last[parents], 0)
    return TreeFeatures(tree.kind, np.round(features, 6), branches, points, links)


def _smoothed(rows: Floats, step: float) -> Floats:
    length = curves.arc_lengths(rows)[-1]
    count = int(np.clip(np.ceil(length / step), 2, MAX_STEPS))
    sigma = SMOOTHING_MM / STEP_MM * step * count / max(length, step)
    return curves.smooth(curves.resample(rows, count + 1), sigma)


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else 0.0
