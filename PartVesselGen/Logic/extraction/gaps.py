"""Joins the pieces of a mask across small gaps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import MARK, OPENING, RADIUS, XYZ, Floats, Tree, curves
from PartVesselGen.Logic.vessels.rewiring import bridged, free_ends
from PartVesselGen.Logic.vessels.roots import rooted_at_inlet

MAX_GAP_RADII, MAX_GAP_VOXELS = 4.0, 8.0
"""By default, the longest wall-to-wall gap that is bridged is the larger of this many radii and this many voxels."""
MAX_ANGLE_DEG = 55.0
"""The largest angle between a bridge and the direction of the vessel end that it continues."""
SIDE_GAP_FRACTION = 0.6
"""An end-to-side bridge is less certain than an end-to-end one, so it may span only this fraction of the limit."""
MAJOR_FRACTION = 0.15
"""Two trees that each have this fraction of the total length are not joined if both are thin (distal) at the gap."""


@dataclass(frozen=True)
class _Bridge:
    cost: float
    pieces: tuple[int, int]
    rows: tuple[Floats, Floats]


def bridge_gaps(pieces: Sequence[Tree], voxel_mm: float, max_gap_mm: float | None, contacts_mm: Floats) -> list[Tree]:
    """Join trees across small gaps in the mask, greedily by cost and using each end once. Joined trees are rerooted.

    No bridge passes one of the `contacts_mm`, at which vessels with different labels were parted.
    """
    contacts = KDTree(contacts_mm)
    groups, lengths = DisjointSet(range(len(pieces))), [piece.length_mm for piece in pieces]
    major = MAJOR_FRACTION * sum(lengths)
    used: set[bytes] = set()
    taken = []
    for link in sorted(_candidate_bridges(pieces, voxel_mm, max_gap_mm), key=lambda link: link.cost):
        first, second = (groups[piece] for piece in link.pieces)
        if first == second or used & {row.tobytes() for row in link.rows}:
            continue
        middle, span = np.mean(link.rows, axis=0)[XYZ], curves.norm(np.subtract(*link.rows)[XYZ])
        if contacts.query(middle)[0] < span / 2:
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
    if not (ends := [(number, line) for number, line in ends if line[0, MARK] != OPENING]):
        return []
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
