"""Chooses the inlet of an unrooted tree from its radii, and finds the rounded caps at the ends of vessels."""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.graph import Network, network_of, rooted_trees

CAP_SLOPE = 0.08
"""The radius grows faster than this, in mm per mm, within the rounded cap at a vessel's end."""
END_REACH_RADII = 12
"""An end's radius is the median over this many radii of length, so a rounded or stenosed end does not bias it."""


def inlet_scores(forest: Network) -> Floats:
    """Score each endpoint as the inlet by its radius, breaking ties by branch length. Other points score 0."""
    scores = np.zeros(len(forest.rows))
    for path in forest.terminal_paths:
        arcs, radii = curves.arc_lengths(forest.rows[path]), forest.rows[path, RADIUS]
        scores[path[0]] = curves.median(radii[arcs <= END_REACH_RADII * curves.median(radii)]) + 1e-9 * arcs[-1]
    return scores


def cap_length(rows: Floats) -> float:
    """Return the length of the rounded cap at the start of a centerline, or 0 if it has none.

    A cap widens fastest at its very tip. An ostial stenosis widens faster further in, and so is not taken for a cap.
    """
    step = float(rows[curves.arc_lengths(rows) <= END_REACH_RADII * curves.median(rows[:, RADIUS]), RADIUS].max()) / 2
    slopes = np.diff(curves.at(rows, step * np.arange(8))[:, RADIUS]) / step
    if slopes[0] < max(CAP_SLOPE, 0.9 * slopes[1]):
        return 0.0
    return step * int(np.append(slopes > CAP_SLOPE, False).argmin())


def rooted_at_inlet(tree: Tree) -> Tree:
    network = network_of(tree)
    return rooted_trees(network, inlet_scores(network))[0]
