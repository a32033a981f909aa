"""Measures trees down to a common depth, so that segmentations of different extent can be compared.

A depth is a maximum path distance from the root (the reach) and a minimum diameter (the calibre).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter

from PartVesselGen.Logic.vessels import RADIUS, Branch, Floats, Tree, curves

TIP_FADE_DIAMETERS = 3
"""Length, in diameters, over which a segmentation fades out at a tip. Shorter terminal branches are ignored."""
MAX_TIP_FRACTION = 0.25
"""A tree is completely segmented to a depth if at most this fraction of its flow ends in tips within that depth.

By Murray's law a tip counts by its calibre cubed, so one main artery that is cut off outweighs several twigs."""
CALIBRE_FILTER_POINTS = 5
"""A branch's diameters are median-filtered over this many points, which are half a diameter apart."""
MAX_BRANCH_STEPS = 500

# The columns of a `DepthProfile`'s tables. Each table starts with `DISTANCE` and `CALIBRE`.
DISTANCE = 0
"""The path distance from the root."""
CALIBRE = 1
"""The widest diameter downstream."""
STEP_LENGTH = 2
STEP_VOLUME = 3
FORK_ANGLE = 2


@dataclass(frozen=True, eq=False)
class DepthProfile:
    """A tree as three tables, from which its measures down to any depth are sums."""

    steps: Floats
    """One row for each step along the centerlines."""
    forks: Floats
    """One row for each side branch, with its angle to the main branch."""
    tips: Floats
    """One row for each tip."""

    @classmethod
    def of(cls, tree: Tree) -> "DepthProfile":
        """Tabulate a tree. A terminal branch at a fork is ignored if it is shorter than `TIP_FADE_DIAMETERS`."""
        starts_mm = _start_distances(tree)
        start_calibres = np.zeros(len(tree.branches))  # It stays 0 for a branch that is ignored.
        steps = [np.zeros((0, 4))]
        forks = []
        tips = []
        # Children come first, as a branch's calibre depends on theirs.
        for index, branch in reversed(list(enumerate(tree.branches))):
            median_diameter = 2 * curves.median(branch.radii_mm)
            fade_mm = TIP_FADE_DIAMETERS * median_diameter
            leaves_fork = len(tree.children[branch.parent]) > 1
            children = [child for child in tree.children[index] if start_calibres[child]]
            children.sort(key=lambda child: -start_calibres[child])
            if not children and leaves_fork and branch.length_mm < fade_mm:
                continue

            rows = curves.resample_by_step(branch.rows, max(median_diameter / 2, branch.length_mm / MAX_BRANCH_STEPS))
            arcs = np.linspace(0, branch.length_mm, len(rows))
            diameters = 2 * rows[:, RADIUS]
            calibres = np.maximum(_calibres(arcs, diameters, leaves_fork), start_calibres[children].max(initial=0))
            start_calibres[index] = calibres[0]
            volumes = np.pi * diameters[1:] * diameters[:-1] / 4 * arcs[1]
            steps.append(np.column_stack([starts_mm[index] + arcs[1:], calibres[1:], np.diff(arcs), volumes]))
            if not children:
                # A tip's calibre is taken before the segmentation starts to fade.
                tips.append([starts_mm[index] + arcs[-1], np.interp(arcs[-1] - fade_mm, arcs, calibres)])

            # The widest child is the main branch, and each other child is a side branch.
            directions = [curves.start_direction(tree.branches[child].rows, 2 * diameters[-1]) for child in children]
            for child, direction in zip(children[1:], directions[1:], strict=True):
                # A side branch shows only in a segmentation that reaches some way into it.
                shown_from_mm = starts_mm[child] + TIP_FADE_DIAMETERS * start_calibres[child]
                forks.append([shown_from_mm, start_calibres[child], curves.angle_deg(directions[0], direction)])
        return cls(np.concatenate(steps), np.reshape(forks, (-1, 3)), np.reshape(tips, (-1, 2)))

    @property
    def tip_calibres_mm(self) -> Floats:
        return self.tips[:, CALIBRE]

    def measures(self, reaches_mm: Floats, calibres_mm: Floats) -> dict[str, Floats]:
        """Return each measure as a (reach, calibre) table, with NaN where the tree is incomplete at that depth."""
        tables = self._tables(reaches_mm, calibres_mm)
        tip_flows = self.tip_calibres_mm**3
        ended_flow = _sums_by_depth(self.tips, tip_flows, reaches_mm, calibres_mm)
        is_complete = (ended_flow <= MAX_TIP_FRACTION * tip_flows.sum()) & (tables["length"] > 0)
        return {name: np.where(is_complete, table, np.nan) for name, table in tables.items()}

    def totals(self) -> dict[str, float]:
        """Return each measure of the whole tree."""
        tables = self._tables(reaches_mm=np.array([np.inf]), calibres_mm=np.zeros(1))
        return {name: table.item() for name, table in tables.items()}

    def _tables(self, reaches_mm: Floats, calibres_mm: Floats) -> dict[str, Floats]:
        """Return each measure as a (reach, calibre) table, whether or not the tree is complete at that depth."""
        side_branches = _sums_by_depth(self.forks, 1.0, reaches_mm, calibres_mm)
        angles = _sums_by_depth(self.forks, self.forks[:, FORK_ANGLE], reaches_mm, calibres_mm)
        with np.errstate(invalid="ignore"):
            return {
                "length": _sums_by_depth(self.steps, self.steps[:, STEP_LENGTH], reaches_mm, calibres_mm),
                "lumen volume": _sums_by_depth(self.steps, self.steps[:, STEP_VOLUME], reaches_mm, calibres_mm),
                "side branches": side_branches,
                "mean branching angle": angles / side_branches,
            }


def _calibres(arcs: Floats, diameters: Floats, leaves_fork: bool) -> Floats:
    """Return the widest diameter downstream of each point, within one branch."""
    smoothed = median_filter(diameters, CALIBRE_FILTER_POINTS, mode="mirror")
    if leaves_fork:  # It starts within its parent's lumen.
        smoothed[arcs < min(diameters[0], arcs[-1] / 2)] = 0
    return np.maximum.accumulate(smoothed[::-1])[::-1]


def _sums_by_depth(table: Floats, values: Floats | float, reaches_mm: Floats, calibres_mm: Floats) -> Floats:
    """For each reach and calibre, sum the values of those rows of a table that lie within that depth."""
    within_reach = np.where(table[:, DISTANCE] <= reaches_mm[:, None], values, 0.0)
    is_wide_enough = table[:, CALIBRE] >= calibres_mm[:, None]
    return within_reach @ is_wide_enough.T


def reach_mm(tree: Tree) -> float:
    """Return the longest path distance from the root to a tip."""
    return float((_start_distances(tree) + [branch.length_mm for branch in tree.branches]).max())


def within_reach(tree: Tree, limit_mm: float) -> Tree:
    """Return the tree cropped to this path distance from its root."""
    branches: list[Branch] = []
    new_indices = {-1: -1}
    for index, (branch, start_mm) in enumerate(zip(tree.branches, _start_distances(tree), strict=True)):
        remaining_mm = limit_mm - start_mm
        if remaining_mm <= 1e-6:
            continue
        parent = new_indices[branch.parent]
        if remaining_mm < branch.length_mm:
            end = curves.interpolated(branch.rows, branch.arcs_mm, np.array([remaining_mm]))
            branch = Branch(np.vstack([branch.rows[branch.arcs_mm < remaining_mm], end]), parent, branch.name)
        new_indices[index] = len(branches)
        branches.append(branch if branch.parent == parent else replace(branch, parent=parent))
    return replace(tree, branches=tuple(branches))


def _start_distances(tree: Tree) -> Floats:
    """Return the path distance from the root to the start of each branch."""
    starts = np.zeros(len(tree.branches))
    for index, branch in enumerate(tree.branches):
        if branch.parent >= 0:
            starts[index] = starts[branch.parent] + tree.branches[branch.parent].length_mm
    return starts
