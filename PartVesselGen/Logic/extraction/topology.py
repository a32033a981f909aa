"""From the skeleton to trees: loops are found and cut where thinnest, and spurs are pruned."""

from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array, csgraph

from PartVesselGen.Logic.extraction.teasar import Skeleton, trace_skeleton
from PartVesselGen.Logic.extraction.voxel_graph import Voxels
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.ancestry import Ancestry
from PartVesselGen.Logic.vessels.arrays import RADIUS, Ints
from PartVesselGen.Logic.vessels.case import Quality, Tree, make_rows
from PartVesselGen.Logic.vessels.graph import Network, cut_loops, rooted_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores

LOOP_DETOUR = 3.0
"""Two places that touch close a loop if the skeleton's way between them is this many times longer."""
SPUR_RADII = 1.2
SPUR_DIAGONALS = 1.2
"""A twig is a bump in the wall unless it stands out by this many of its own radii, and of voxel diagonals."""


def skeleton_trees(voxels: Voxels) -> tuple[list[Tree], Quality]:
    """One tree through voxel centres for each piece of the mask."""
    skeleton = trace_skeleton(voxels)
    edges = [(parent, child) for child, parent in skeleton.parents.items() if parent != child]
    if not edges:
        return [], Quality()
    for link in _loop_links(voxels, skeleton):
        edges += pairwise(link)
    members, renumbered = np.unique(edges, return_inverse=True)
    rows = make_rows(voxels.points_mm[members], voxels.depths_mm[members])
    forest, cuts = cut_loops(Network(rows, renumbered.reshape(-1, 2)))
    while len((pruned := _without_spurs(forest, voxels.volume.diagonal_mm)).edges) < len(forest.edges):
        forest = pruned
    return rooted_trees(forest, inlet_scores(forest)), Quality(pieces_dropped=skeleton.specks, loops_cut=cuts)


def _loop_links(voxels: Voxels, skeleton: Skeleton) -> list[list[int]]:
    """Paths across the places where the lumen joins parts that are far apart along the skeleton."""
    nodes, onward = np.array(list(skeleton.parents)), skeleton.inward
    routes = Ancestry(onward, curves.norm(voxels.points_mm - voxels.points_mm[onward]))
    distances, nearest = routes.heights, routes.roots
    place = np.zeros(len(distances), dtype=np.int32)
    place[nodes] = np.arange(len(nodes))
    owners = place[nearest]
    first, second = voxels.step_starts, voxels.steps_mm.indices
    # Skeleton voxels are listed path by path, so nearly all neighbours have nearly the same number.
    ups = place[list(skeleton.parents.values())]
    paths = np.cumsum(ups != np.arange(len(ups)) - 1)
    rank = (np.arange(len(ups)) + 8 * paths).astype(np.int32)[owners]
    apart = rank[second] > np.repeat(rank + 6, np.diff(voxels.steps_mm.indptr))
    first, second = first[apart], second[apart]
    across = distances[first] + distances[second] + voxels.volume.diagonal_mm
    across += voxels.depths_mm[nearest[first]] + voxels.depths_mm[nearest[second]]
    ancestry = Ancestry(ups, curves.norm(voxels.points_mm[nodes] - voxels.points_mm[nodes[ups]]))
    touching = ancestry.distances(owners[first], owners[second]) > LOOP_DETOUR * across
    first, second = first[touching], second[touching]
    if not len(first):
        return []

    # One contact is all the touching pairs whose skeleton voxels lie together.
    involved = np.zeros(len(ups), dtype=bool)
    involved[owners[first]] = involved[owners[second]] = True
    involved[ups[involved]] = True
    runs = np.flatnonzero(involved & involved[ups])
    starts, ends = np.append(owners[first], runs), np.append(owners[second], ups[runs])
    contacts = csgraph.connected_components(coo_array((np.ones(len(starts)), (starts, ends)), (len(ups),) * 2))[1]
    widest = np.argsort(-np.minimum(voxels.depths_mm[first], voxels.depths_mm[second]), kind="stable")
    links = []
    for pair in widest[np.unique(contacts[owners[first[widest]]], return_index=True)[1]]:
        halves = [[int(first[pair])], [int(second[pair])]]
        for half in halves:
            while onward[half[-1]] != half[-1]:
                half.append(int(onward[half[-1]]))
        links.append(halves[0][::-1] + halves[1])
    return links


def _without_spurs(forest: Network, diagonal_mm: float) -> Network:
    """Prune the least of the spurs at each fork, which may leave its sibling as the vessel's end."""
    spurs: dict[int, tuple[float, Ints]] = {}
    for ids in (twig[::-1] for twig in forest.twigs if forest.degrees[twig[-1]] > 2):
        rows = forest.rows[ids]
        beyond = (curves.norm(rows[:, :3] - rows[0, :3]) + rows[:, RADIUS]).max() - rows[0, RADIUS]
        needed = max(SPUR_RADII * curves.median(rows[:, RADIUS]), SPUR_DIAGONALS * diagonal_mm)
        if beyond < min(needed, spurs.get(ids[0], (np.inf,))[0]):
            spurs[ids[0]] = beyond, ids[1:]
    pruned = np.zeros(len(forest.rows), dtype=bool)
    for _, ids in spurs.values():
        pruned[ids] = True
    return Network(forest.rows, forest.edges[~pruned[forest.edges].any(axis=1)])
