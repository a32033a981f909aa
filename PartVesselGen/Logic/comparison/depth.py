"""How deep a segmentation goes, and a tree down to a given depth.

A depth is a reach along the vessels from the root, and a least diameter.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Branch, Tree

FADING_DIAMETERS = 3
"""A vessel's last stretch, where a segmentation fades out. A twig that is no longer than this is a stub."""
ENDS_WITHIN = 0.25
"""A tree is whole down to a depth if at most this share of its tips lie within it."""


@dataclass(frozen=True, eq=False)
class Depths:
    """Rows that begin with a place's distance from the root and its calibre: the widest diameter from there on."""

    steps: Floats
    """With each step's length and volume."""
    forks: Floats
    """One for each side branch, with its angle to the main one."""
    tips: Floats

    @classmethod
    def of(cls, tree: Tree) -> "Depths":
        starts, steps, forks, tips = _starts(tree), [], [], []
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
                if branch.length_mm < FADING_DIAMETERS * width and len(tree.children[branch.parent]) > 1:
                    continue
                tips.append([starts[index] + arcs[-1], np.interp(arcs[-1] - FADING_DIAMETERS * width, arcs, own)])
            calibres[index] = own[0]
            volumes = np.pi * diameters[1:] * diameters[:-1] / 4 * arcs[1]
            steps.append(np.column_stack([starts[index] + arcs[1:], own[1:], np.diff(arcs), volumes]))
            ways = [curves.start_direction(tree.branches[child].rows, 2 * diameters[-1]) for child in children]
            for child, way in zip(children[1:], ways[1:], strict=True):
                forks.append([starts[child] + FADING_DIAMETERS * calibres[child], calibres[child], 0])
                forks[-1][2] = curves.angle_deg(ways[0], way)
        return cls(np.concatenate([np.zeros((0, 4)), *steps]), np.reshape(forks, (-1, 3)), np.reshape(tips, (-1, 2)))

    def measures(self, reaches_mm: Floats, calibres_mm: Floats) -> dict[str, Floats]:
        """Each as a table by reach and calibre, with NaN where the tree is not whole down to that depth."""

        def total(rows: Floats, values: Floats | float = 1.0) -> Floats:
            return ((rows[:, 0] <= reaches_mm[:, None]) * values) @ (rows[:, 1] >= calibres_mm[:, None]).T

        length, volume = (total(self.steps, self.steps[:, column]) for column in (2, 3))
        whole = (total(self.tips) <= ENDS_WITHIN * len(self.tips)) & (length > 0)
        with np.errstate(invalid="ignore"):
            tables = {
                "length": length,
                "lumen volume": volume,
                "side branches": total(self.forks),
                "mean branching angle": total(self.forks, self.forks[:, 2]) / total(self.forks),
            }
        return {name: np.where(whole, table, np.nan) for name, table in tables.items()}


def reach_mm(tree: Tree) -> float:
    """The longest way from the root to a tip."""
    return float((_starts(tree) + [branch.length_mm for branch in tree.branches]).max())


def within_reach(tree: Tree, limit_mm: float) -> Tree:
    branches: list[Branch] = []
    numbers = {-1: -1}
    for index, (branch, start) in enumerate(zip(tree.branches, _starts(tree), strict=True)):
        if (left := limit_mm - start) > 1e-6:
            rows, arcs = branch.rows, curves.arc_lengths(branch.rows)
            if left < arcs[-1]:
                rows = np.vstack([rows[arcs < left], curves.at(rows, np.array([left]))])
            numbers[index] = len(branches)
            branches.append(Branch(rows, numbers[branch.parent], branch.name))
    return replace(tree, branches=tuple(branches))


def _starts(tree: Tree) -> Floats:
    starts = np.zeros(len(tree.branches))
    for index, branch in enumerate(tree.branches):
        if branch.parent >= 0:
            starts[index] = starts[branch.parent] + tree.branches[branch.parent].length_mm
    return starts
