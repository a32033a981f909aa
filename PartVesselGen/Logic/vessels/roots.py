"""Which end of a tree is its inlet, when nothing says."""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import RADIUS
from PartVesselGen.Logic.vessels.network import Network, trees_of

END_REACH_RADII = 12
"""An end's calibre is taken over this length, which sees past a rounded or narrowed mouth."""


def end_radius(rows: Floats) -> float:
    """The calibre of the vessel that starts with these rows."""
    near = curves.arc_lengths(rows) <= END_REACH_RADII * np.median(rows[:, RADIUS])
    return float(np.median(rows[near, RADIUS]))


def inlet_scores(forest: Network) -> Floats:
    """For each free end its calibre, which is largest at the inlet; 0 for other points.

    Among ends of one calibre, the one on the longest branch wins.
    """
    numbered = Network(np.column_stack([forest.rows, np.arange(len(forest.rows))]), forest.edges)
    degrees, scores = forest.degrees, np.zeros(len(forest.rows))
    for tree in trees_of(numbered, 1.0 * (degrees == 1)):
        for branch in tree.branches:
            for rows in (branch.rows, branch.rows[::-1]):
                if degrees[end := int(rows[0, -1])] == 1:
                    scores[end] = end_radius(rows) * (1 + 1e-6 * branch.length_mm / tree.length_mm)
    return scores
