"""Morphometry of branches and trees: length, diameter, tortuosity and so on, as defined in docs/measures.md."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from PartVesselGen.Logic.measures.lumen_profile import section_radii
from PartVesselGen.Logic.vessels import (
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
"""A branch's diameter is sampled at this many evenly spaced points."""
WIDTH_STRIDE = 8
"""A branch's caliper widths are sampled at one in this many of the `DIAMETER_SAMPLES`."""
FORK_REACH_RADII = 4
"""Directions and diameters at a fork are measured over this many fork radii of each branch."""
EXPONENT_RANGE = (1.0, 6.0)
"""The range in which the exponent of Murray's law is fitted."""
EXPONENT_MARGIN = 0.01
"""A fit that ends this near a bound of the range has found no exponent."""


@dataclass(frozen=True, kw_only=True)
class BranchMeasures:
    """The columns of the table of branches. A measure that is not defined is NaN."""

    branch: int
    parent: int
    vessel: str
    length_mm: float
    bridged_mm: float
    mean_diameter_mm: float
    least_diameter_mm: float
    mean_inscribed_diameter_mm: float
    least_inscribed_diameter_mm: float
    least_width_mm: float
    greatest_width_mm: float
    taper_mm_per_mm: float
    tortuosity: float
    curvature_per_mm: float
    fork_angle_deg: float
    strahler_order: int


@dataclass(frozen=True, kw_only=True)
class TreeMeasures:
    """The columns of the table of trees."""

    branches: int
    forks: int
    tips: int
    length_mm: float
    bridged_mm: float
    volume_mm3: float
    mean_diameter_mm: float
    mean_inscribed_diameter_mm: float
    strahler_order: int
    fork_exponent: float


def measure_branches(tree: Tree, lumen: Tree) -> list[BranchMeasures]:
    """Measure each branch of a tree. `lumen` is the same tree with the lumen's radii in place of the inscribed ones."""
    return [
        _measure_branch(tree, index, lumen.branches[index], order) for index, order in enumerate(strahler_orders(tree))
    ]


def _measure_branch(tree: Tree, index: int, lumen: Branch, strahler_order: int) -> BranchMeasures:
    branch = tree.branches[index]
    arcs = branch.arcs_mm
    step_lengths = np.diff(arcs)
    is_bridged = branch.bridged[1:] | branch.bridged[:-1]  # One value for each step between two points.
    length = float(step_lengths[~is_bridged].sum())
    chord = float(curves.norm(np.diff(branch.points_mm, axis=0)[~is_bridged].sum(axis=0)))
    distances, inscribed = branch_diameters(tree, index).T
    diameters = 2 * np.interp(distances, arcs, lumen.radii_mm)
    has_profile = len(distances) > 1 and np.ptp(distances) > 0
    least_width, greatest_width = _median_widths(branch, distances)
    return BranchMeasures(
        branch=index,
        parent=branch.parent,
        vessel=branch.name,
        length_mm=length,
        bridged_mm=float(step_lengths[is_bridged].sum()),
        mean_diameter_mm=float(diameters.mean()) if has_profile else math.nan,
        least_diameter_mm=_min_diameter(lumen, distances, diameters) if has_profile else math.nan,
        mean_inscribed_diameter_mm=float(inscribed.mean()) if has_profile else math.nan,
        least_inscribed_diameter_mm=_min_diameter(branch, distances, inscribed) if has_profile else math.nan,
        least_width_mm=least_width,
        greatest_width_mm=greatest_width,
        taper_mm_per_mm=float(-np.polyfit(distances, inscribed, 1)[0]) if has_profile else math.nan,
        tortuosity=length / chord if chord > 0 else math.nan,
        curvature_per_mm=_curvature(branch),
        fork_angle_deg=_fork_angle(tree, index),
        strahler_order=strahler_order,
    )


def measure_tree(tree: Tree, lumen: Tree) -> TreeMeasures:
    """Measure a whole tree. `lumen` is the same tree with the lumen's radii in place of the inscribed ones."""
    orders = strahler_orders(tree)
    return TreeMeasures(
        branches=len(tree.branches),
        forks=len(tree.forks_mm),
        tips=len(tree.tips),
        length_mm=unbridged_length_mm(tree),
        bridged_mm=float(_edges(tree, bridged=True)[1].sum()),
        volume_mm3=lumen_volume_mm3(tree),
        mean_diameter_mm=_mean_diameter(lumen),
        mean_inscribed_diameter_mm=_mean_diameter(tree),
        strahler_order=_parent_order([orders[index] for index in tree.children[-1]]),
        fork_exponent=fork_exponent(tree),
    )


def unbridged_length_mm(tree: Tree) -> float:
    _, lengths = _edges(tree)
    return float(lengths.sum())


def lumen_volume_mm3(tree: Tree) -> float:
    """Return the sum of the truncated cones between neighbouring cross-sections."""
    edges, lengths = _edges(tree)
    # A lumen that is not round holds more than its inscribed spheres.
    start_radii, end_radii = section_radii(edges).T
    return float(np.pi * lengths @ (start_radii**2 + start_radii * end_radii + end_radii**2) / 3)


def _mean_diameter(tree: Tree) -> float:
    edges, lengths = _edges(tree)
    return float(np.average(edges[:, 0, RADIUS] + edges[:, 1, RADIUS], weights=lengths)) if lengths.any() else math.nan


def _edges(tree: Tree, bridged: bool = False) -> tuple[Floats, Floats]:
    """Return the centerline's segments, with the shape (segments, 2 ends, columns), and their lengths.

    These are the segments in the lumen or, if `bridged`, those that bridge gaps.
    """
    edges = np.concatenate([np.stack([branch.rows[:-1], branch.rows[1:]], axis=1) for branch in tree.branches])
    edges = edges[edges[..., BRIDGED].any(axis=1) == bridged]
    return edges, curves.norm(edges[:, 1, XYZ] - edges[:, 0, XYZ])


def branch_diameters(tree: Tree, index: int) -> Floats:
    """Sample (arc length, inscribed diameter) along a branch, skipping gaps, end caps and the parent's lumen."""
    branch = tree.branches[index]
    length = branch.length_mm
    start = min(_skipped_at_start_mm(tree, index), length / 2)
    stop = length - min(_skipped_at_end_mm(tree, index), length / 4)
    distances = np.linspace(start, stop, DIAMETER_SAMPLES)
    rows = curves.at(branch.rows, distances)
    return np.column_stack([distances, 2 * rows[:, RADIUS]])[rows[:, BRIDGED] == 0]


def _skipped_at_start_mm(tree: Tree, index: int) -> float:
    """Return the length at a branch's start that lies in another vessel's lumen, or in the root's end cap."""
    branch = tree.branches[index]
    starts_at_fork = len(tree.children[branch.parent]) > 1
    if starts_at_fork or branch.rows[0, MARK] == JUNCTION:
        return branch.radii_mm[0]
    if branch.parent < 0:
        return cap_length(branch.rows)
    return 0.0


def _skipped_at_end_mm(tree: Tree, index: int) -> float:
    """Return the length at a branch's end that lies in the lumen of a vessel that it joins, or in a tip's end cap."""
    branch = tree.branches[index]
    if branch.rows[-1, MARK] == JUNCTION:
        return branch.radii_mm[-1]
    if not tree.children[index]:
        return cap_length(branch.rows[::-1])
    return 0.0


def strahler_orders(tree: Tree) -> list[int]:
    """Return each branch's Strahler order."""
    orders = [1] * len(tree.branches)
    for index in reversed(range(len(orders))):
        orders[index] = _parent_order([orders[child] for child in tree.children[index]])
    return orders


def fork_diameters(tree: Tree) -> list[list[float]]:
    """Return [parent diameter, *child diameters] for each fork at which all of them can be measured."""
    forks = []
    for index, branch in enumerate(tree.branches):
        children = tree.children[index]
        if len(children) < 2:
            continue
        # Every profile starts at the fork, so the parent's is reversed.
        profiles = [branch_diameters(tree, index)[::-1]]
        profiles += [branch_diameters(tree, child) for child in children]
        reach_mm = FORK_REACH_RADII * branch.radii_mm[-1]
        diameters = [_diameter_near_start(profile, reach_mm) for profile in profiles]
        if np.isfinite(diameters).all():
            forks.append(diameters)
    return forks


def fork_exponent(tree: Tree) -> float:
    """Fit k in Murray's law, parent diameter^k = sum of child diameters^k, over all forks. NaN if no k fits."""
    ratios = [np.divide(children, parent) for parent, *children in fork_diameters(tree)]
    if not ratios:
        return math.nan
    child_ratios = np.concatenate(ratios)
    child_forks = np.repeat(np.arange(len(ratios)), [len(fork) for fork in ratios])

    def total_log_error(exponent: float) -> float:
        sums = np.bincount(child_forks, child_ratios**exponent)
        return np.abs(np.log(sums) / exponent).sum()

    best = minimize_scalar(total_log_error, bounds=EXPONENT_RANGE).x
    low, high = EXPONENT_RANGE
    return float(best) if low + EXPONENT_MARGIN < best < high - EXPONENT_MARGIN else math.nan


def _diameter_near_start(profile: Floats, reach_mm: float) -> float:
    """Return the median diameter over the first `reach_mm` of a profile from `branch_diameters`."""
    if not len(profile):
        return math.nan
    distances, diameters = profile.T
    return float(np.median(diameters[np.abs(distances - distances[0]) <= reach_mm]))


def _parent_order(child_orders: list[int]) -> int:
    """Return the Strahler order of a branch whose children have these orders."""
    highest = max(child_orders, default=1)
    return highest + 1 if child_orders.count(highest) > 1 else highest


def _min_diameter(branch: Branch, distances: Floats, diameters: Floats) -> float:
    """Return a branch's least diameter, over the samples and the centerline points that lie between them."""
    arcs = branch.arcs_mm
    is_within = (arcs >= distances[0]) & (arcs <= distances[-1]) & ~branch.bridged
    return float(2 * branch.radii_mm[is_within].min(initial=diameters.min() / 2))


def _median_widths(branch: Branch, distances: Floats) -> tuple[float, float]:
    """Return the medians along a branch of its sections' least and greatest widths; NaN if it has no sections."""
    widths = curves.at(branch.rows, distances[::WIDTH_STRIDE])[:, [LEAST_WIDTH, GREATEST_WIDTH]]
    widths = widths[np.isfinite(widths).all(axis=1)]
    if not len(widths):
        return math.nan, math.nan
    return curves.median(widths[:, 0]), curves.median(widths[:, 1])


def _curvature(branch: Branch) -> float:
    """Return the mean curvature in radians per mm, after smoothing over one radius to suppress noise."""
    # With two points to a radius, a Gaussian of two points is one radius wide.
    count = int(np.clip(2 * branch.length_mm / np.median(branch.radii_mm), 5, 10_000))
    rows = curves.smooth(curves.resample(branch.rows, count), 2.0)
    steps = np.diff(rows[:, XYZ], axis=0)
    weights = (curves.norm(steps[1:]) + curves.norm(steps[:-1])) / 2
    # Smoothing has blurred the 0 or 1 of the bridged flag, hence the threshold.
    unbridged = (rows[1:-1, BRIDGED] < 0.01) & (weights > 0)
    angles = np.radians(curves.angle_deg(steps[1:], steps[:-1]))
    return float(angles[unbridged].sum() / weights[unbridged].sum()) if unbridged.any() else math.nan


def _fork_angle(tree: Tree, index: int) -> float:
    """Return the angle in degrees between the branch's two thickest children, or NaN if it is not measurable."""
    children = [tree.branches[child] for child in tree.children[index]]
    if len(children) < 2:
        return math.nan
    reach_mm = FORK_REACH_RADII * tree.branches[index].radii_mm[-1]
    directions = []
    for child in sorted(children, key=_radius_then_length)[-2:]:
        is_near_fork = curves.arc_lengths(child.rows) <= reach_mm
        if child.bridged[is_near_fork].any():
            return math.nan
        directions.append(curves.start_direction(child.rows, reach_mm))
    return float(curves.angle_deg(*directions))


def _radius_then_length(branch: Branch) -> tuple[float, float]:
    """Return a key that sorts branches by size. It is rounded, so that numerical error does not break ties."""
    return round(curves.median(branch.radii_mm), 6), round(branch.length_mm, 6)
