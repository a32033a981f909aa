"""Tells the sacs of saccular aneurysms from the vessels that end a tree."""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import DOME, MARK, OPENING, RADIUS, Floats
from PartVesselGen.Logic.vessels.tree import Branch, Tree

MAX_SAC_RADII, MAX_BLIND_RADII = 4.5, 7.0
"""A sac's centerline is shorter than this many of its greatest radii: in general, and if it is known to be closed."""
DOME_TO_NECK, DOME_TO_FORK, DOME_TO_STALK = 1.15, 0.9, 1.5
"""The least ratios of a sac's greatest radius to its neck's or parent's, to its fork's, and to a long stalk's."""


def is_thick_stub(rows: Floats) -> bool:
    """Whether a centerline, given from its free end to its fork, is short and stays as wide as that fork."""
    bulb = rows[_bulb(rows), RADIUS]
    return bool(bulb > DOME_TO_FORK * rows[-1, RADIUS] and curves.arc_lengths(rows)[-1] < MAX_SAC_RADII * bulb)


def dome_to_neck(rows: Floats) -> float:
    """The greatest radius at a centerline's free end, which comes first, over the least radius behind it."""
    return float(rows[bulb := _bulb(rows), RADIUS] / rows[bulb:, RADIUS].min())


def _bulb(rows: Floats) -> int:
    return int(np.where(curves.arc_lengths(rows) < 2 * rows[:, RADIUS], rows[:, RADIUS], 0).argmax())


def sac_branches(tree: Tree) -> list[int]:
    """Return the terminal branches that end in a sac."""
    return [tip for tip in tree.tips if _ends_in_sac(tree, tree.branches[tip])]


def _ends_in_sac(tree: Tree, branch: Branch) -> bool:
    if (rows := branch.rows[::-1])[0, MARK] in (OPENING, DOME):
        return bool(rows[0, MARK] == DOME)
    bulb = rows[_bulb(rows), RADIUS]
    if branch.parent >= 0 and len(tree.children[branch.parent]) > 1 and is_thick_stub(rows):
        is_wider = bulb > DOME_TO_NECK * curves.median(tree.branches[branch.parent].radii_mm)
        return bool(is_wider or dome_to_neck(rows) > DOME_TO_NECK)
    stalk = rows[curves.arc_lengths(rows) > MAX_SAC_RADII * bulb / 2, RADIUS]
    return bool(len(stalk) and bulb > DOME_TO_STALK * np.percentile(stalk, 75))


def side_sacs(tree: Tree) -> list[int]:
    """Return the sacs that are whole branches. The others are bulges at the end of a long stalk."""
    tips = ((index, tree.branches[index]) for index in tree.tips)
    short = ((i, tip) for i, tip in tips if tip.parent >= 0 and tip.length_mm < MAX_BLIND_RADII * tip.radii_mm.max())
    return [index for index, tip in short if _ends_in_sac(tree, tip)]
