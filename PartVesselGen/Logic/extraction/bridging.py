"""Joins pieces across small gaps in the mask."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.rewiring import bridged, free_ends
from PartVesselGen.Logic.vessels.roots import rooted_at_inlet

GAP_RADII, GAP_VOXELS = 4.0, 8.0
"""The longest gap, from wall to wall, is this many of the vessel's radii or voxels, whichever is longer."""
AIM_DEG = 55.0
"""How far off its heading an end may look for its continuation."""
SIDE_SHARE = 0.6
"""An end that meets the side of a vessel has less evidence than two ends, and may cross less."""
MAJOR_SHARE = 0.15
"""Two pieces that each hold this share of the length are separate arteries if both thin out towards the gap."""


@dataclass(frozen=True)
class _Link:
    cost: float
    pieces: tuple[int, int]
    rows: tuple[Floats, Floats]


def bridge_gaps(pieces: Sequence[Tree], voxel_mm: float, max_gap_mm: float | None) -> list[Tree]:
    """The pieces after joining, cheapest link first and each end once. A joined one is rooted anew."""
    groups, lengths = DisjointSet(range(len(pieces))), [piece.length_mm for piece in pieces]
    major = MAJOR_SHARE * sum(lengths)
    used: set[bytes] = set()
    taken = []
    for link in sorted(_links(pieces, voxel_mm, max_gap_mm), key=lambda link: link.cost):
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
    members = {
        groups[min(group)]: {piece: order for order, piece in enumerate(sorted(group))} for group in groups.subsets()
    }
    joints = defaultdict(list)
    for link in taken:
        (one, other), order = link.pieces, members[groups[link.pieces[0]]]
        joints[groups[one]].append(((order[one], link.rows[0][:3]), (order[other], link.rows[1][:3])))
    return [
        rooted_at_inlet(bridged([pieces[piece] for piece in order], joints[group])) if len(order) > 1 else pieces[group]
        for group, order in members.items()
    ]


def _is_distal(rows: Floats, row: Floats) -> bool:
    thick = np.percentile(rows[:, RADIUS], 90)
    near = curves.norm(rows[:, :3] - row[:3]) < 8 * thick
    return bool(np.percentile(rows[near, RADIUS], 75) < 0.7 * thick)


def _links(pieces: Sequence[Tree], voxel_mm: float, max_gap_mm: float | None) -> list[_Link]:
    rows = np.concatenate([piece.rows for piece in pieces])
    owners = np.repeat(np.arange(len(pieces)), [len(piece.rows) for piece in pieces])
    lengths = np.array([piece.length_mm for piece in pieces])
    search = KDTree(rows[:, :3])
    ends = [(number, line) for number, piece in enumerate(pieces) for line in free_ends(piece)]
    places = search.query([line[0, :3] for _, line in ends])[1]
    calibres = np.array([np.sort(line[:12, RADIUS])[len(line[:12]) * 3 // 4] for _, line in ends])
    limits = np.maximum(GAP_RADII * calibres, GAP_VOXELS * voxel_mm)
    limits[:] = limits if max_gap_mm is None else max_gap_mm
    headings = np.zeros((len(rows), 3))
    for place, calibre, (_, line) in zip(places, calibres, ends, strict=True):
        headings[place] = -curves.start_direction(line, 3 * calibre + 2 * voxel_mm)
    links = []
    surroundings = search.query_ball_point(rows[places, :3], limits + 4 * calibres)
    for place, limit, around, (number, _) in zip(places, limits, surroundings, ends, strict=True):
        if not len(near := np.array(around)[owners[around] != number]):
            continue
        offsets = rows[near, :3] - rows[place, :3]
        gaps = curves.norm(offsets) - rows[near, RADIUS] - rows[place, RADIUS]
        to_end = headings[near].any(axis=1)
        aim, answer = curves.angle_deg(offsets, headings[place]), curves.angle_deg(-offsets, headings[near])
        off = np.where(to_end, (aim + answer) / 2, aim)
        # Across a gap of a voxel or two, the direction from end to end means little.
        allowed = AIM_DEG * np.where(to_end & (gaps < 3 * voxel_mm), 1.5, 1)
        shares = np.maximum(gaps, voxel_mm / 2) / np.where(to_end, 1, SIDE_SHARE)
        fit = (off < allowed) & (shares < limit) & (to_end | (lengths[owners[near]] > lengths[number]))
        costs = (shares + 2 * voxel_mm) * (1 + (off / AIM_DEG) ** 2) * np.where(to_end, 1, 1.5)
        for best in np.flatnonzero(fit)[np.argsort(costs[fit])[:3]]:
            links.append(_Link(costs[best], (number, int(owners[near[best]])), (rows[place], rows[near[best]])))
    return links
