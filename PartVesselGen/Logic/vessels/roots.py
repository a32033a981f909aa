"""Chooses the inlet of an unrooted tree from its radii, and finds the rounded caps at the ends of vessels."""

from collections import defaultdict

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import DOME, JUNCTION, MARK, OPENING, RADIUS, Floats
from PartVesselGen.Logic.vessels.communicating import calibre
from PartVesselGen.Logic.vessels.graph import Network, network_of, rooted_trees
from PartVesselGen.Logic.vessels.sacs import dome_to_neck, is_thick_stub
from PartVesselGen.Logic.vessels.tree import Tree

CAP_SLOPE = 0.08
"""The radius grows faster than this, in mm per mm, within the rounded cap at a vessel's end."""
LIKELY_SAC_RATIO, CERTAIN_SAC_RATIO, THROUGH_ANGLE_DEG = 1.3, 1.7, 105
SAC_SCORE = 0.92
"""A flared inlet can look like a sac. It remains the inlet unless another end has this share of its vessel's radius."""
END_REACH_RADII = 12
"""An end's radius is the median over this many radii of length, so a rounded or stenosed end does not bias it."""


def inlet_scores(forest: Network) -> Floats:
    """Score each endpoint as the inlet by its radius, breaking ties by branch length. Other points score 0.

    A sac scores less than the vessel that it sits on, and an end that lies in a connection less than any other.
    """
    scores, stubs = np.zeros(len(forest.rows)), defaultdict(list)
    for path in forest.terminal_paths:
        arcs, radii = curves.arc_lengths(rows := forest.rows[path]), forest.rows[path, RADIUS]
        scores[path[0]] = curves.median(radii[arcs <= END_REACH_RADII * curves.median(radii)]) + 1e-9 * arcs[-1]
        if rows[0, MARK] in (DOME, JUNCTION):
            scores[path[0]] *= 1e-6
        elif forest.degrees[path[-1]] > 2 and rows[0, MARK] != OPENING and is_thick_stub(rows):
            stubs[path[-1]].append(path)
    around = defaultdict(list)
    for path in forest.paths(starts=np.isin(np.arange(len(scores)), list(stubs))) if stubs else ():
        around[path[0]].append(path)
        around[path[-1]].append(path[::-1])
    for fork, path in ((fork, path) for fork, paths in stubs.items() for path in paths):
        others = [forest.rows[other] for other in around[fork] if other[-1] != path[0]]
        scores[path[0]] = min(scores[path[0]], _stub_score(forest.rows[path], others))
    return scores


def _stub_score(rows: Floats, others: list[Floats]) -> float:
    """A stubby inlet feeds two daughters in a Y. A sac has a neck, or sits on a vessel that runs on past it."""
    ways = np.array([curves.start_direction(other, 4 * rows[-1, RADIUS]) for other in others])
    ratio = dome_to_neck(rows)
    if ratio < LIKELY_SAC_RATIO and curves.angle_deg(ways[:, None], ways).max() < THROUGH_ANGLE_DEG:
        return np.inf
    return (SAC_SCORE if ratio < CERTAIN_SAC_RATIO else 1e-6) * max(map(calibre, others))


def cap_length(rows: Floats) -> float:
    """Return the length of the rounded cap at the start of a centerline, or 0 if it has none.

    A cap widens fastest at its very tip. An ostial stenosis widens faster further in, and so is not taken for a cap.
    """
    if rows[0, MARK] in (OPENING, JUNCTION):
        return 0.0
    step = float(rows[curves.arc_lengths(rows) <= END_REACH_RADII * curves.median(rows[:, RADIUS]), RADIUS].max()) / 2
    slopes = np.diff(curves.at(rows, step * np.arange(8))[:, RADIUS]) / step
    if slopes[0] < max(CAP_SLOPE, 0.9 * slopes[1]):
        return 0.0
    return step * int(np.append(slopes > CAP_SLOPE, False).argmin())


def rooted_at_inlet(tree: Tree) -> Tree:
    network = network_of(tree)
    return rooted_trees(network, inlet_scores(network))[0]
