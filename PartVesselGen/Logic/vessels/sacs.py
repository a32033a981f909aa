"""Tells the sacs of saccular aneurysms from the vessels that end a tree."""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import DOME, MARK, OPENING, RADIUS, Floats
from PartVesselGen.Logic.vessels.caching import once_for_each
from PartVesselGen.Logic.vessels.tree import Branch, Tree

MAX_SAC_RADII = 4.5
"""A sac's centerline is shorter than this many of its greatest radii."""
MAX_CLOSED_SAC_RADII = 7.0
"""If its end is known to be closed, a sac's centerline may be as long as this many of its greatest radii."""
MIN_DOME_TO_NECK = 1.15
"""The least ratio of a sac's greatest radius to that of its neck, or of its parent vessel."""
MIN_DOME_TO_FORK = 0.9
"""The least ratio of a sac's greatest radius to the radius at its fork."""
MIN_DOME_TO_STALK = 1.5
"""The least ratio of a sac's greatest radius to that of a long vessel which ends in it."""


def is_thick_stub(rows: Floats) -> bool:
    """Return whether a centerline, given from its free end to its fork, is short and stays as wide as that fork."""
    dome_radius = rows[_dome_index(rows), RADIUS]
    is_thick = dome_radius > MIN_DOME_TO_FORK * rows[-1, RADIUS]
    return bool(is_thick and curves.arc_lengths(rows)[-1] < MAX_SAC_RADII * dome_radius)


def dome_to_neck(rows: Floats) -> float:
    """Return the dome-to-neck ratio of a centerline that is given from its free end to its fork.

    The dome is the widest point near the free end, and the neck is the narrowest point from there to the fork.
    """
    dome = _dome_index(rows)
    return float(rows[dome, RADIUS] / rows[dome:, RADIUS].min())


def sac_branches(tree: Tree) -> list[int]:
    """Return the terminal branches that end in a sac."""
    return [tip for tip in tree.tips if _ends_in_sac(tree, tree.branches[tip])]


@once_for_each
def side_sacs(tree: Tree) -> list[int]:
    """Return the indices of the branches that are a sac as a whole, and not a long vessel that ends in a bulge."""
    sacs = []
    for index in tree.tips:
        branch = tree.branches[index]
        is_short = branch.length_mm < MAX_CLOSED_SAC_RADII * branch.radii_mm.max()
        if branch.parent >= 0 and is_short and _ends_in_sac(tree, branch):
            sacs.append(index)
    return sacs


def _dome_index(rows: Floats) -> int:
    """Return the index of the widest point among those within their own diameter of the centerline's start."""
    radii = rows[:, RADIUS]
    is_near_end = curves.arc_lengths(rows) < 2 * radii
    return int(np.where(is_near_end, radii, 0).argmax())


def _ends_in_sac(tree: Tree, branch: Branch) -> bool:
    """Return whether a terminal branch ends in a sac: by its end's mark if it has one, and otherwise by its radii."""
    from_tip = branch.rows[::-1]
    mark = from_tip[0, MARK]
    if mark in (OPENING, DOME):
        return bool(mark == DOME)
    dome_radius = from_tip[_dome_index(from_tip), RADIUS]
    leaves_fork = branch.parent >= 0 and len(tree.children[branch.parent]) > 1
    if leaves_fork and is_thick_stub(from_tip):
        parent_radius = curves.median(tree.branches[branch.parent].radii_mm)
        return bool(dome_radius > MIN_DOME_TO_NECK * parent_radius or dome_to_neck(from_tip) > MIN_DOME_TO_NECK)
    # The stalk is the vessel that leads up to the dome: the points too far from the tip to be part of it.
    is_stalk = curves.arc_lengths(from_tip) > MAX_SAC_RADII * dome_radius / 2
    if not is_stalk.any():
        return False
    return bool(dome_radius > MIN_DOME_TO_STALK * np.percentile(from_tip[is_stalk, RADIUS], 75))
