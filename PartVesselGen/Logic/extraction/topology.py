"""Turns a voxel skeleton into trees: cuts loops at their thinnest point, prunes spurs and bridges small gaps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.teasar import Skeleton, trace_skeleton
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Ints, Quality, Tree, curves, make_rows
from PartVesselGen.Logic.vessels.graph import Network, RootedForest, component_labels, cut_loops, rooted_trees
from PartVesselGen.Logic.vessels.rewiring import bridged, free_ends
from PartVesselGen.Logic.vessels.roots import inlet_scores, rooted_at_inlet

LOOP_DETOUR = 3.0
"""Adjacent voxels close a loop if the path between them along the skeleton is this many times the direct distance."""
SPUR_RADII = 1.2
SPUR_DIAGONALS = 1.2
"""A terminal branch is a spur unless it protrudes from its parent by this many of its radii and voxel diagonals."""
MAX_GAP_RADII, MAX_GAP_VOXELS = 4.0, 8.0
"""By default, the longest wall-to-wall gap that is bridged is the larger of this many radii and this many voxels."""
MAX_ANGLE_DEG = 55.0
"""The largest angle between a bridge and the direction of the vessel end that it continues."""
SIDE_GAP_FRACTION = 0.6
"""An end-to-side bridge is less certain than an end-to-end one, so it may span only this fraction of the limit."""
MAJOR_FRACTION = 0.15
"""Two trees that each have this fraction of the total length are not joined if both are thin (distal) at the gap."""


def skeleton_trees(voxels: VoxelGraph) -> tuple[list[Tree], Quality]:
    """Skeletonise the mask into one tree per connected component, and count the specks dropped and loops cut."""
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


def _loop_links(voxels: VoxelGraph, skeleton: Skeleton) -> list[list[int]]:
    """Return voxel paths that close the mask's loops, which the tree-shaped TEASAR skeleton leaves open."""
    nodes, onward = np.array(list(skeleton.parents)), skeleton.towards_skeleton
    routes = RootedForest(onward, curves.norm(voxels.points_mm - voxels.points_mm[onward]))
    distances, nearest = routes.to_root, routes.roots
    node_index = np.zeros(len(distances), dtype=np.int32)
    node_index[nodes] = np.arange(len(nodes))
    owners = node_index[nearest]
    first, second = voxels.edge_sources, voxels.adjacency.indices
    # Skeleton voxels are numbered path by path, so pairs with similar numbers can be ruled out quickly.
    parents = node_index[list(skeleton.parents.values())]
    paths = np.cumsum(parents != np.arange(len(parents)) - 1)
    rank = (np.arange(len(parents)) + 8 * paths).astype(np.int32)[owners]
    apart = rank[second] > np.repeat(rank + 6, np.diff(voxels.adjacency.indptr))
    first, second = first[apart], second[apart]
    across = distances[first] + distances[second] + voxels.volume.diagonal_mm
    across += voxels.depths_mm[nearest[first]] + voxels.depths_mm[nearest[second]]
    along_skeleton = RootedForest(parents, curves.norm(voxels.points_mm[nodes] - voxels.points_mm[nodes[parents]]))
    touching = along_skeleton.path_lengths(owners[first], owners[second]) > LOOP_DETOUR * across
    first, second = first[touching], second[touching]
    if not len(first):
        return []

    # Group the touching pairs into contact regions, and link each region once, at its widest point.
    involved = np.zeros(len(parents), dtype=bool)
    involved[owners[first]] = involved[owners[second]] = True
    involved[parents[involved]] = True
    runs = np.flatnonzero(involved & involved[parents])
    starts, ends = np.append(owners[first], runs), np.append(owners[second], parents[runs])
    contacts = component_labels(starts, ends, len(parents))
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
    """Remove the shortest spur at each fork. Only one is removed, because its sibling may be the vessel's real end."""
    spurs: dict[int, tuple[float, Ints]] = {}
    for ids in (path[::-1] for path in forest.terminal_paths if forest.degrees[path[-1]] > 2):
        rows = forest.rows[ids]
        protrusion = (curves.norm(rows[:, XYZ] - rows[0, XYZ]) + rows[:, RADIUS]).max() - rows[0, RADIUS]
        needed = max(SPUR_RADII * curves.median(rows[:, RADIUS]), SPUR_DIAGONALS * diagonal_mm)
        if protrusion < min(needed, spurs.get(ids[0], (np.inf,))[0]):
            spurs[ids[0]] = protrusion, ids[1:]
    pruned = np.zeros(len(forest.rows), dtype=bool)
    for _, ids in spurs.values():
        pruned[ids] = True
    return Network(forest.rows, forest.edges[~pruned[forest.edges].any(axis=1)])


@dataclass(frozen=True)
class _Bridge:
    cost: float
    pieces: tuple[int, int]
    rows: tuple[Floats, Floats]


def bridge_gaps(pieces: Sequence[Tree], voxel_mm: float, max_gap_mm: float | None) -> list[Tree]:
    """Join trees across small gaps in the mask, greedily by cost and using each end once. Joined trees are rerooted."""
    groups, lengths = DisjointSet(range(len(pieces))), [piece.length_mm for piece in pieces]
    major = MAJOR_FRACTION * sum(lengths)
    used: set[bytes] = set()
    taken = []
    for link in sorted(_candidate_bridges(pieces, voxel_mm, max_gap_mm), key=lambda link: link.cost):
        first, second = (groups[piece] for piece in link.pieces)
        if first == second or used & {row.tobytes() for row in link.rows}:
            continue
        if min(lengths[first], lengths[second]) > major and all(
            _is_distal(np.concatenate([pieces[member].rows for member in groups.subset(group)]), row)
            for group, row in zip((first, second), link.rows, strict=True)
        ):
            continue
        used |= {row.tobytes() for row in link.rows}
        groups.merge(first, second)
        lengths[groups[first]] = lengths[first] + lengths[second]
        taken.append(link)
    members = {groups[min(group)]: {piece: i for i, piece in enumerate(sorted(group))} for group in groups.subsets()}
    joints = defaultdict(list)
    for link in taken:
        (one, other), order = link.pieces, members[groups[link.pieces[0]]]
        joints[groups[one]].append(((order[one], link.rows[0][XYZ]), (order[other], link.rows[1][XYZ])))
    return [
        rooted_at_inlet(bridged([pieces[piece] for piece in order], joints[group])) if len(order) > 1 else pieces[group]
        for group, order in members.items()
    ]


def _is_distal(rows: Floats, row: Floats) -> bool:
    thick = np.percentile(rows[:, RADIUS], 90)
    near = curves.norm(rows[:, XYZ] - row[XYZ]) < 8 * thick
    return bool(np.percentile(rows[near, RADIUS], 75) < 0.7 * thick)


def _candidate_bridges(pieces: Sequence[Tree], voxel_mm: float, max_gap_mm: float | None) -> list[_Bridge]:
    """Return up to three candidate bridges from each vessel end to other trees, with costs from length and angle."""
    rows = np.concatenate([piece.rows for piece in pieces])
    owners = np.repeat(np.arange(len(pieces)), [len(piece.rows) for piece in pieces])
    lengths = np.array([piece.length_mm for piece in pieces])
    search = KDTree(rows[:, XYZ])
    ends = [(number, line) for number, piece in enumerate(pieces) for line in free_ends(piece)]
    end_rows = search.query([line[0, XYZ] for _, line in ends])[1]
    radii = np.array([np.sort(line[:12, RADIUS])[len(line[:12]) * 3 // 4] for _, line in ends])
    limits = np.maximum(MAX_GAP_RADII * radii, MAX_GAP_VOXELS * voxel_mm)
    limits[:] = limits if max_gap_mm is None else max_gap_mm
    headings = np.zeros((len(rows), 3))
    for end, radius, (_, line) in zip(end_rows, radii, ends, strict=True):
        headings[end] = -curves.start_direction(line, 3 * radius + 2 * voxel_mm)
    links = []
    surroundings = search.query_ball_point(rows[end_rows, XYZ], limits + 4 * radii)
    for end, limit, around, (number, _) in zip(end_rows, limits, surroundings, ends, strict=True):
        if not len(near := np.array(around)[owners[around] != number]):
            continue
        offsets = rows[near, XYZ] - rows[end, XYZ]
        gaps = curves.norm(offsets) - rows[near, RADIUS] - rows[end, RADIUS]
        to_end = headings[near].any(axis=1)
        forward, backward = curves.angle_deg(offsets, headings[end]), curves.angle_deg(-offsets, headings[near])
        angles = np.where(to_end, (forward + backward) / 2, forward)
        # Across a gap of one or two voxels the direction is unreliable, so allow a wider angle.
        allowed = MAX_ANGLE_DEG * np.where(to_end & (gaps < 3 * voxel_mm), 1.5, 1)
        spans = np.maximum(gaps, voxel_mm / 2) / np.where(to_end, 1, SIDE_GAP_FRACTION)
        valid = (angles < allowed) & (spans < limit) & (to_end | (lengths[owners[near]] > lengths[number]))
        costs = (spans + 2 * voxel_mm) * (1 + (angles / MAX_ANGLE_DEG) ** 2) * np.where(to_end, 1, 1.5)
        for best in np.flatnonzero(valid)[np.argsort(costs[valid])[:3]]:
            links.append(_Bridge(costs[best], (number, int(owners[near[best]])), (rows[end], rows[near[best]])))
    return links
