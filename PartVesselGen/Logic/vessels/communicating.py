"""Recognises communicating arteries: thin vessels that link two thicker ones, and are no narrowing of either."""

import re

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import JUNCTION, MARK, RADIUS, XYZ, Floats
from PartVesselGen.Logic.vessels.tree import Tree

COMMUNICATING = re.compile(r"\b[ap]co(m|mm|a|ma)\b|communicating", re.IGNORECASE)
"""Matches the usual names of the communicating arteries of the circle of Willis."""
MIN_FREE_RADII = 0.6
"""A link between two vessels is a vessel itself if it gets this many of its radii clear of both their lumens."""
CALIBRE_PERCENTILE = 70
"""A vessel's calibre is this percentile of its radii, so that a focal stenosis does not lower it."""
LINK_PERCENTILE = 95
"""A communicating artery is thin all along, and a stenosis only in its middle."""
MIN_WIDENING = 1.25
"""The vessels at both ends of a communicating artery are at least this many times as wide."""
DIRECTION_RADII = 4


def clearances(rows: Floats) -> Floats:
    """For each point of a centerline between two forks, its distance outside the nearer of the forks' spheres."""
    return (curves.norm(rows[:, None, XYZ] - rows[[0, -1], XYZ]) - rows[[0, -1], RADIUS]).min(axis=1)


def calibre(rows: Floats, percentile: int = CALIBRE_PERCENTILE) -> float:
    """The radius of the vessel between two forks, or its least radius if it never leaves their spheres."""
    radii = np.sort(rows[clearances(rows) > 0, RADIUS])
    return float(radii[len(radii) * percentile // 100] if len(radii) else rows[:, RADIUS].min())


def is_own_vessel(rows: Floats, tolerance_mm: float = 0.0) -> bool:
    """Whether a link between two forks is more than the contact of two vessels that touch."""
    return bool(clearances(rows).max() > MIN_FREE_RADII * rows[:, RADIUS].min() + tolerance_mm)


def turns_off(tree: Tree, child: int) -> bool:
    """Whether the way from a branch's parent into that branch is not the straightest way through their fork."""
    parent = tree.branches[child].parent
    if len(tree.children[parent]) == 1:  # The third vessel is a connection, whose direction a tree does not know.
        return True
    lines = [tree.branches[parent].rows[::-1], *(tree.branches[each].rows for each in tree.children[parent])]
    ways = np.array([curves.start_direction(line, DIRECTION_RADII * line[0, RADIUS]) for line in lines])
    cosines = ways @ ways.T
    return bool(cosines[0, 1 + tree.children[parent].index(child)] > cosines.min() + 0.1)


def is_between_forks(tree: Tree, index: int) -> bool:
    parent = tree.branches[index].parent
    return parent >= 0 and all(
        len(tree.children[i]) > (tree.branches[i].rows[-1, MARK] != JUNCTION) for i in (parent, index)
    )


def is_communicating(tree: Tree, index: int, onward: int) -> bool:
    """Whether a branch is named as a communicating artery or, unnamed, links the sides of its parent and of `onward`.

    A stenosis runs straight on into the rest of its vessel, and seldom fills the whole way between two forks.
    """
    branch = tree.branches[index]
    if branch.name or tree.kind.anatomy == "coronary" or not is_between_forks(tree, index):
        return bool(COMMUNICATING.search(branch.name))
    around = min(calibre(tree.branches[each].rows) for each in (branch.parent, onward))
    return (
        around > MIN_WIDENING * calibre(branch.rows, LINK_PERCENTILE)
        and turns_off(tree, index)
        and turns_off(tree, onward)
    )


def side_feeders(tree: Tree) -> list[int]:
    """Return the branches that end at a junction and have a thicker sibling."""
    return [
        index
        for index, branch in enumerate(tree.branches)
        if branch.rows[-1, MARK] == JUNCTION
        and max(tree.children[branch.parent], key=lambda child: calibre(tree.branches[child].rows)) != index
    ]
