"""Cuts a heart to what every coronary mask shows."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.depth import TIP_FADE_DIAMETERS, within_reach
from PartVesselGen.Logic.vessels import RADIUS, curves
from PartVesselGen.Logic.vessels.rewiring import rerooted

REACH_MM, CALIBRE_MM = 70.0, 1.8


def cut(case: api.Case) -> api.Case:
    """End each vessel `REACH_MM` from its ostium, or where it is last `CALIBRE_MM` wide. The stubs that leaves go."""
    return replace(case, trees=tuple(_cut(within_reach(tree, REACH_MM)) for tree in case.trees), loose=(), mask=None)


def _cut(tree: api.Tree) -> api.Tree:
    kept: dict[int, api.Branch] = {}
    for index, branch in reversed(list(enumerate(tree.branches))):
        rows = curves.resample_by_step(branch.rows, 0.5)
        if not kept.keys() & tree.children[index]:
            rows = rows[: np.flatnonzero(2 * median_filter(rows[:, RADIUS], 7) >= CALIBRE_MM).max(initial=1) + 1]
            if index and curves.arc_lengths(rows)[-1] < TIP_FADE_DIAMETERS * CALIBRE_MM + rows[0, RADIUS]:
                continue
        kept[index] = replace(branch, rows=rows)
    numbers = {old: new for new, old in enumerate([-1, *sorted(kept)], -1)}
    branches = tuple(api.Branch(kept[index].rows, numbers[kept[index].parent]) for index in sorted(kept))
    return rerooted(replace(tree, branches=branches), tree.root_mm)
