"""From the skeleton to trees: loops are found and cut where thinnest, and spurs are pruned."""

from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array, csgraph

from PartVesselGen.Logic.extraction.skeleton import trace_skeleton
from PartVesselGen.Logic.extraction.voxels import Voxels
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.ancestry import Ancestry
from PartVesselGen.Logic.vessels.arrays import Ints
from PartVesselGen.Logic.vessels.case import RADIUS, Quality, Tree, make_rows
from PartVesselGen.Logic.vessels.network import Network, cut_loops, trees_of
from PartVesselGen.Logic.vessels.roots import inlet_scores

LOOP_DETOUR = 3.0
"""Two places that touch close a loop if the skeleton's way between them is this many times longer."""
SPUR_RADII = 1.2
SPUR_DIAGONALS = 1.2
"""A twig is a bump in the wall unless it stands out by this many of its own radii, and of voxel diagonals."""


def skeleton_trees(voxels: Voxels) -> tuple[list[Tree], Quality]:
    """One tree through voxel centres for each piece of the mask."""
    parents, specks = trace_skeleton(voxels)
    if not parents:
        return [], Quality(pieces_dropped=specks)
    edges = [(parent, child) for child, parent in parents.items() if parent >= 0]
    for link in _loop_links(voxels, parents):
        edges += pairwise(link)
    members, renumbered = np.unique(edges, return_inverse=True)
    rows = make_rows(voxels.points_mm[members], voxels.depths_mm[members])
    forest, cuts = cut_loops(Network(rows, renumbered.reshape(-1, 2)))
    for _ in range(3):
        forest = _without_spurs(forest, voxels.volume.diagonal_mm)
    return trees_of(forest, inlet_scores(forest)), Quality(pieces_dropped=specks, loops_cut=cuts)


def _loop_links(voxels: Voxels, parents: dict[int, int]) -> list[list[int]]:
    """Paths across the places where the lumen joins parts that are far apart along the skeleton."""
    nodes = np.array(list(parents))
    distances, onward, nearest = csgraph.dijkstra(
        voxels.steps_mm, indices=nodes, min_only=True, return_predecessors=True
    )
    place = np.zeros(len(distances), dtype=np.int32)
    place[nodes] = np.arange(len(nodes))
    owners = place[np.maximum(nearest, 0)]
    first, second = voxels.step_starts, voxels.steps_mm.indices
    # Skeleton voxels are listed path by path, so nearly all neighbours have nearly the same number.
    ups = np.array([place[parent] if parent >= 0 else index for index, parent in enumerate(parents.values())])
    paths = np.cumsum(ups != np.arange(len(ups)) - 1)
    rank = (np.arange(len(ups)) + 8 * paths).astype(np.int32)[owners]
    apart = rank[second] - rank[first] > 6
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
            while onward[half[-1]] >= 0:
                half.append(int(onward[half[-1]]))
        links.append(halves[0][::-1] + halves[1])
    return links


def _without_spurs(forest: Network, diagonal_mm: float) -> Network:
    """Prune the least of the spurs at each fork, which may leave its sibling as the vessel's end."""
    degrees = forest.degrees
    spurs: dict[int, tuple[float, Ints]] = {}
    for tree in trees_of(forest.numbered(), 1.0 * (degrees == 1)):
        for branch in tree.branches:
            for rows in (branch.rows, branch.rows[::-1]):
                ids = rows[:, -1].astype(int)
                if degrees[ids[0]] > 2 and degrees[ids[-1]] == 1:
                    beyond = (curves.norm(rows[:, :3] - rows[0, :3]) + rows[:, RADIUS]).max() - rows[0, RADIUS]
                    needed = max(SPUR_RADII * np.median(rows[:, RADIUS]), SPUR_DIAGONALS * diagonal_mm)
                    if beyond < min(needed, spurs.get(ids[0], (np.inf,))[0]):
                        spurs[ids[0]] = beyond, ids[1:]
    pruned = np.zeros(len(degrees), dtype=bool)
    for _, ids in spurs.values():
        pruned[ids] = True
    return Network(forest.rows, forest.edges[~pruned[forest.edges].any(axis=1)])
