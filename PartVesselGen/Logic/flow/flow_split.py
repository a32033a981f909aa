"""Splits the flow through a network among its inlets and outlets by Murray's law."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import AREA, RADIUS, XYZ, Floats, Tree, curves

MURRAY_EXPONENT = 3
REACH_RADII, PERCENTILE = 8, 70
"""A branch's calibre is this percentile of its radii over this many of them, so that a stenosis does not starve it."""


def flow_shares(trees: Sequence[Tree], inlets_mm: Floats, outlets_mm: Floats) -> tuple[Floats, Floats]:
    """Return the shares of the flow that enter at the roots and that leave at the tips at these points.

    A tree takes in flow by its root's calibre, and each fork splits it by the calibres just beyond that fork, as
    the tips of a segmentation fade. Connections carry none, but to the outlets from a tree that has none of its own.
    """
    tips = [(number, tip) for number, tree in enumerate(trees) for tip in tree.tips]
    nearest = KDTree([trees[number].branches[tip].points_mm[-1] for number, tip in tips]).query(outlets_mm)[1]
    outlets = [tips[index] for index in nearest]
    inflows = np.array([radius_beyond(tree, 0) for tree in trees]) ** MURRAY_EXPONENT
    shares = [
        _branch_shares(tree, [tip for each, tip in outlets if each == number]) for number, tree in enumerate(trees)
    ]
    outflows = np.array([inflows[number] * shares[number][tip] for number, tip in outlets])
    inflows = inflows[KDTree([tree.root_mm for tree in trees]).query(inlets_mm)[1]]
    return inflows / inflows.sum(), outflows / outflows.sum()


def _branch_shares(tree: Tree, outlets: list[int]) -> Floats:
    """The share of a tree's inflow in each branch, if it leaves by these terminal branches alone."""
    drains = tree.subtree_sums(np.isin(np.arange(len(tree.branches)), outlets)) > 0
    shares, weights = np.zeros(len(drains) + 1), np.zeros(len(drains))
    for index in np.flatnonzero(drains)[::-1]:
        # The calibre of a short link between two forks is theirs, so its children stand for it.
        children, branch = tree.children[index], tree.branches[index]
        is_short = children and branch.length_mm < branch.radii_mm[0] + branch.radii_mm[-1]
        weights[index] = weights[children].sum() if is_short else radius_beyond(tree, index) ** MURRAY_EXPONENT
    shares[-1] = 1
    for index in np.flatnonzero(drains):
        parent = tree.branches[index].parent
        shares[index] = shares[parent] * weights[index] / weights[tree.children[parent]].sum()
    return shares[:-1]


def radius_beyond(tree: Tree, index: int) -> float:
    """A branch's area-equivalent radius where it has left the lumen of its parent and siblings."""
    branch = tree.branches[index]
    rows = curves.resample(branch.rows, int(np.clip(4 * branch.length_mm / branch.radii_mm.min(), 8, 400)))
    others = [tree.branches[each].rows for each in tree.children[branch.parent] if each != index]
    is_own = np.ones(len(rows), bool)
    if others:
        spheres = np.concatenate([curves.at(line, line[0, RADIUS] * np.arange(0, 6, 0.5)) for line in others])
        is_own = (
            curves.norm(rows[:, None, XYZ] - spheres[:, XYZ]) > spheres[:, RADIUS] + rows[:, RADIUS, None] / 2
        ).all(axis=1)
    rows = rows[is_own] if is_own.any() else rows[-1:]
    radii = np.fmax(rows[:, RADIUS], np.sqrt(rows[:, AREA] / np.pi))
    return float(np.percentile(radii[curves.arc_lengths(rows) <= REACH_RADII * curves.median(radii)], PERCENTILE))
