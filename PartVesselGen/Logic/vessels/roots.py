"""Which end of a tree is its inlet, when nothing says."""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import RADIUS, Tree
from PartVesselGen.Logic.vessels.network import Network, network_of, trees_of

END_REACH_RADII = 12
"""An end's calibre is taken over this length, which sees past a rounded or narrowed mouth."""


def _end_radius(rows: Floats) -> float:
    """The calibre of the vessel that starts with these rows."""
    near = curves.arc_lengths(rows) <= END_REACH_RADII * np.median(rows[:, RADIUS])
    return float(np.median(rows[near, RADIUS]))


def inlet_scores(forest: Network) -> Floats:
    """For each free end its calibre, which is largest at the inlet; 0 for other points.

    Among ends of one calibre, the one on the longest branch wins.
    """
    degrees, scores = forest.degrees, np.zeros(len(forest.rows))
    for tree in trees_of(forest.numbered(), 1.0 * (degrees == 1)):
        for branch in tree.branches:
            for rows in (branch.rows, branch.rows[::-1]):
                if degrees[end := int(rows[0, -1])] == 1:
                    scores[end] = _end_radius(rows) + 1e-9 * branch.length_mm
    return scores


def rooted_at_inlet(tree: Tree) -> Tree:
    network = network_of(tree)
    return trees_of(network, inlet_scores(network))[0]
