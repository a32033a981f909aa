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
"""A tree is completely segmented to a depth if the tips within that depth end at most this fraction of its flow.

By Murray's law a tip counts by its calibre cubed, so one main artery that is cut off outweighs several twigs."""


@dataclass(frozen=True, eq=False)
class DepthProfile:
    """A tree as tables whose rows start with distance from the root and calibre (the widest diameter downstream)."""

    steps: Floats
    """One row for each centerline step, ending with its length and volume."""
    forks: Floats
    """One row for each side branch, ending with its angle to the main branch."""
    tips: Floats

    @classmethod
    def of(cls, tree: Tree) -> "DepthProfile":
        starts, steps, forks, tips = _start_distances(tree), [], [], []
        calibres = np.zeros(len(tree.branches))
        for index, branch in reversed(list(enumerate(tree.branches))):
            width = 2 * curves.median(branch.radii_mm)
            rows = curves.resample_by_step(branch.rows, max(width / 2, branch.length_mm / 500))
            arcs, diameters = np.linspace(0, branch.length_mm, len(rows)), 2 * rows[:, RADIUS]
            own = median_filter(diameters, 5, mode="mirror")
            if len(tree.children[branch.parent]) > 1:  # It starts within its parent's lumen.
                own[arcs < min(diameters[0], arcs[-1] / 2)] = 0
            children = sorted((c for c in tree.children[index] if calibres[c]), key=lambda child: -calibres[child])
            own = np.maximum(np.maximum.accumulate(own[::-1])[::-1], calibres[children].max(initial=0))
            if not children:
                if branch.length_mm < TIP_FADE_DIAMETERS * width and len(tree.children[branch.parent]) > 1:
                    continue
                tips.append([starts[index] + arcs[-1], np.interp(arcs[-1] - TIP_FADE_DIAMETERS * width, arcs, own)])
            calibres[index] = own[0]
            volumes = np.pi * diameters[1:] * diameters[:-1] / 4 * arcs[1]
            steps.append(np.column_stack([starts[index] + arcs[1:], own[1:], np.diff(arcs), volumes]))
            directions = [curves.start_direction(tree.branches[child].rows, 2 * diameters[-1]) for child in children]
            for child, direction in zip(children[1:], directions[1:], strict=True):
                angle = curves.angle_deg(directions[0], direction)
                forks.append([starts[child] + TIP_FADE_DIAMETERS * calibres[child], calibres[child], angle])
        return cls(np.concatenate([np.zeros((0, 4)), *steps]), np.reshape(forks, (-1, 3)), np.reshape(tips, (-1, 2)))

    def measures(self, reaches_mm: Floats, calibres_mm: Floats) -> dict[str, Floats]:
        """Return each measure as a (reach, calibre) table, with NaN where the tree is incomplete at that depth."""
        tables = self._tables(reaches_mm, calibres_mm)
        complete = (tables.pop("tips") <= MAX_TIP_FRACTION * (self.tips[:, 1] ** 3).sum()) & (tables["length"] > 0)
        return {name: np.where(complete, table, np.nan) for name, table in tables.items()}

    def totals(self) -> dict[str, float]:
        """Return each measure of the whole tree."""
        return {
            name: each.item() for name, each in self._tables(np.array([np.inf]), np.zeros(1)).items() if name != "tips"
        }

    def _tables(self, reaches_mm: Floats, calibres_mm: Floats) -> dict[str, Floats]:
        def total(rows: Floats, values: Floats | float = 1.0) -> Floats:
            return ((rows[:, 0] <= reaches_mm[:, None]) * values) @ (rows[:, 1] >= calibres_mm[:, None]).T

        with np.errstate(invalid="ignore"):
            return {
                "length": total(self.steps, self.steps[:, 2]),
                "lumen volume": total(self.steps, self.steps[:, 3]),
                "side branches": total(self.forks),
                "mean branching angle": total(self.forks, self.forks[:, 2]) / total(self.forks),
                "tips": total(self.tips, self.tips[:, 1] ** 3),
            }


def reach_mm(tree: Tree) -> float:
    """Return the longest path distance from the root to a tip."""
    return float((_start_distances(tree) + [branch.length_mm for branch in tree.branches]).max())


def within_reach(tree: Tree, limit_mm: float) -> Tree:
    """Return the tree cropped to this path distance from its root."""
    branches: list[Branch] = []
    numbers = {-1: -1}
    for index, (branch, start) in enumerate(zip(tree.branches, _start_distances(tree), strict=True)):
        if (remaining := limit_mm - start) > 1e-6:
            rows, arcs = branch.rows, curves.arc_lengths(branch.rows)
            if remaining < arcs[-1]:
                rows = np.vstack([rows[arcs < remaining], curves.at(rows, np.array([remaining]))])
            numbers[index] = len(branches)
            branches.append(Branch(rows, numbers[branch.parent], branch.name))
    return replace(tree, branches=tuple(branches))


def _start_distances(tree: Tree) -> Floats:
    starts = np.zeros(len(tree.branches))
    for index, branch in enumerate(tree.branches):
        if branch.parent >= 0:
            starts[index] = starts[branch.parent] + tree.branches[branch.parent].length_mm
    return starts
