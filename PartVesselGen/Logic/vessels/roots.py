"""Which end of a tree is its inlet, when nothing says."""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.graph import Network, network_of, rooted_trees

CAP_SLOPE = 0.08
END_REACH_RADII = 12
"""An end's calibre is taken over this length, which sees past a rounded or narrowed mouth."""


def inlet_scores(forest: Network) -> Floats:
    """For each free end its calibre, which is largest at the inlet; 0 for other points.

    Among ends of one calibre, the one on the longest branch wins.
    """
    scores = np.zeros(len(forest.rows))
    for twig in forest.twigs:
        arcs, radii = curves.arc_lengths(forest.rows[twig]), forest.rows[twig, RADIUS]
        scores[twig[0]] = curves.median(radii[arcs <= END_REACH_RADII * curves.median(radii)]) + 1e-9 * arcs[-1]
    return scores


def cap_length(rows: Floats) -> float:
    """How far from a free end the lumen is still opening out of its end wall.

    An end wall widens fastest at the very end. A lesion at an ostium has a waist, and widens faster further in.
    """
    step = float(rows[curves.arc_lengths(rows) <= END_REACH_RADII * curves.median(rows[:, RADIUS]), RADIUS].max()) / 2
    slopes = np.diff(curves.at(rows, step * np.arange(8))[:, RADIUS]) / step
    if slopes[0] < max(CAP_SLOPE, 0.9 * slopes[1]):
        return 0.0
    return step * int(np.append(slopes > CAP_SLOPE, False).argmin())


def rooted_at_inlet(tree: Tree) -> Tree:
    network = network_of(tree)
    return rooted_trees(network, inlet_scores(network))[0]
