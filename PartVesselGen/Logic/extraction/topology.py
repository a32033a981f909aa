"""Turns a voxel skeleton into trees and the links that close their loops, without spurs."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from PartVesselGen.Logic.extraction.teasar import trace_skeleton
from PartVesselGen.Logic.extraction.territories import Territories
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.vessels import MARK, RADIUS, XYZ, Floats, Ints, Quality, Tree, curves, make_rows
from PartVesselGen.Logic.vessels.connections import split_loops
from PartVesselGen.Logic.vessels.graph import Network, rooted_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores

SPUR_RADII = 1.2
SPUR_DIAGONALS = 1.2
"""A terminal branch is a spur unless it protrudes from its parent by this many of its radii and voxel diagonals."""


def skeleton_trees(voxels: VoxelGraph, is_link: Callable[[Floats], bool]) -> tuple[list[Tree], list[Floats], Quality]:
    """Skeletonise the mask into one tree per connected component, and count the specks dropped and loops cut.

    The thinnest vessel of each loop is returned apart if it `is_link`. Otherwise the loop is cut there.
    """
    (parents, specks), diagonal = trace_skeleton(voxels), voxels.volume.diagonal_mm
    if all(parent == child for child, parent in parents.items()):
        return [], [], Quality()
    while dropped := (territories := Territories(voxels, parents)).false_voxels():
        parents = {child: parent for child, parent in parents.items() if child not in dropped}
    edges = [(parent, child) for child, parent in parents.items() if parent != child]
    edges += [edge for link in territories.loop_links() for edge in pairwise(link)]
    members, renumbered = np.unique(edges, return_inverse=True)
    rows = make_rows(voxels.points_mm[members], voxels.depths_mm[members])
    network = Network(rows, np.unique(np.sort(renumbered.reshape(-1, 2)), axis=0))
    forest, links, cuts = split_loops(_pruned(network, diagonal), is_link)
    forest = _pruned(forest, diagonal) if cuts else forest
    quality = Quality(pieces_dropped=specks, loops_cut=cuts)
    return rooted_trees(forest, inlet_scores(forest)), [rows[link] for link in links], quality


def _pruned(network: Network, diagonal_mm: float) -> Network:
    while len((pruned := _without_spurs(network, diagonal_mm)).edges) < len(network.edges):
        network = pruned
    return network


def _without_spurs(forest: Network, diagonal_mm: float) -> Network:
    """Remove the shortest spur at each fork. Only one is removed, because its sibling may be the vessel's real end."""
    spurs: dict[int, tuple[float, Ints]] = {}
    for ids in (path[::-1] for path in forest.terminal_paths if forest.degrees[path[-1]] > 2):
        rows = forest.rows[ids]
        protrusion = (curves.norm(rows[:, XYZ] - rows[0, XYZ]) + rows[:, RADIUS]).max() - rows[0, RADIUS]
        needed = max(SPUR_RADII * curves.median(rows[:, RADIUS]), SPUR_DIAGONALS * diagonal_mm)
        if protrusion < min(needed, spurs.get(ids[0], (np.inf,))[0]) and not rows[1:, MARK].any():
            spurs[ids[0]] = protrusion, ids[1:]
    pruned = np.zeros(len(forest.rows), dtype=bool)
    for _, ids in spurs.values():
        pruned[ids] = True
    return Network(forest.rows, forest.edges[~pruned[forest.edges].any(axis=1)])
