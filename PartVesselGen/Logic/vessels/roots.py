"""Which end of a tree is its inlet, when nothing says."""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import RADIUS, Tree
from PartVesselGen.Logic.vessels.network import Network, network_of, trees_of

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


def rooted_at_inlet(tree: Tree) -> Tree:
    network = network_of(tree)
    return trees_of(network, inlet_scores(network))[0]
