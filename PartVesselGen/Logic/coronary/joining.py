"""Joins the loose pieces of a coronary artery along its course, over gaps that are too long to bridge blindly."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from PartVesselGen.Logic.vessels import (
    BRIDGED,
    MARK,
    OPENING,
    RADIUS,
    XYZ,
    Case,
    Floats,
    Kind,
    Tree,
    curves,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.graph import Network, component_labels, network_of
from PartVesselGen.Logic.vessels.rewiring import bridged, free_ends, named_trees, point_names

SPECK_MM = 6.0
"""A shorter piece has no direction to speak of, and says nothing about where an artery goes."""
MAX_PIECES = 40
MIN_REACH_MM, MAX_REACH_MM, REACH_LENGTHS = 12.0, 35.0, 2.0
"""The longest gap is this many times the shorter piece's length, within these limits."""
REACH_RADII = 18
"""Thin vessels lie close together, so the gap is also at most this many radii of the artery before it."""
OSTIAL_REACH_MM, MAX_OSTIAL_PIECE_MM = 20.0, 60.0
"""The limits for a piece before a tree's root. Further away lies the other ostium, at which a root points too."""
OSTIUM_ERROR_MM = 20.0
SIDE_REACH_MM, MIN_SIDE_RADIUS_MM, MIN_SIDE_LENGTH_MM = 12.0, 0.8, 15.0
"""Only a large piece is joined to the side of an artery, as an LCx that lacks its origin is."""
MIN_OPEN_RADIUS_MM = 1.1
"""An artery that ends wider than this is cut off, and may go on in the side of a piece that lies straight ahead."""
HEADING_MM = 8.0
NEAR_ANGLE_DEG, FAR_ANGLE_DEG = 75.0, 35.0
"""The largest mean angle between a bridge and the two ends, for the shortest gaps and for the longest."""
SAME_NAME_DEG = 30.0
"""What the angle may be more where labels give both ends one name."""
MAX_WIDENING = 1.8
"""A piece that is this many times as wide as the artery before it is some other vessel."""


@dataclass(frozen=True, eq=False)
class _End:
    point_mm: Floats
    heading: Floats
    """The direction in which the vessel would go on."""
    radius_mm: float
    name: str
    is_root: bool


@dataclass(frozen=True, eq=False)
class _Link:
    cost: float
    host: Tree
    piece: Tree
    points_mm: tuple[Floats, Floats]


def with_pieces_joined(case: Case, right_ostium_mm: Floats, max_gap_mm: float) -> Case:
    """Bridge loose pieces to the trees and to each other, best fit first. Each tree keeps its root.

    `right_ostium_mm` is where the right ostium is expected.
    """
    parts = [_without_specks(tree) for tree in case.trees]
    trees, loose = [first for first, *_ in parts], [*case.loose, *(speck for _, *rest in parts for speck in rest)]
    known: dict[tuple[Tree, Tree], list[_Link]] = {}
    while True:
        pieces = [piece for piece in sorted(loose, key=lambda t: -t.length_mm) if piece.length_mm > SPECK_MM]
        for pair in permutations(trees + pieces[:MAX_PIECES], 2):
            if pair not in known and pair[1] not in trees:
                known[pair] = [*_links(*pair, max_gap_mm), *_ostial_link(*pair, right_ostium_mm, max_gap_mm)]
        if not (link := min((each for links in known.values() for each in links), key=lambda x: x.cost, default=None)):
            break
        whole = bridged([link.host, link.piece], [((0, link.points_mm[0]), (1, link.points_mm[1]))])
        trees, loose = (
            [whole if t is link.host else t for t in group if t is not link.piece] for group in (trees, loose)
        )
        known = {pair: links for pair, links in known.items() if not {link.host, link.piece} & set(pair)}
    bridges = case.quality.pieces_bridged + len(case.loose) - len(loose)
    quality = replace(case.quality, pieces_bridged=max(bridges, 0))
    return replace(case, trees=tuple(trees), loose=with_tree_names(loose, "loose"), quality=quality)


def _without_specks(tree: Tree) -> list[Tree]:
    """Return the tree without the bridges that lead only to specks, followed by those specks."""
    network = network_of(tree)
    is_gap, (parents, children) = network.rows[:, BRIDGED] > 0, network.edges.T
    is_lumen = ~is_gap[parents] & ~is_gap[children]
    steps = curves.norm(network.rows[parents, XYZ] - network.rows[children, XYZ])
    parts = component_labels(parents[is_lumen], children[is_lumen], len(is_gap))
    is_kept = (np.bincount(parts[children], steps * is_lumen, len(parts))[parts] > SPECK_MM) | (parts == parts[0])
    for parent, child in network.edges[::-1].tolist():
        is_kept[parent] |= is_kept[child]
    is_kept = np.isin(parts, parts[is_kept])
    if is_kept.all():
        return [tree]
    forest = Network(network.rows, network.edges[is_kept[children] | is_lumen])
    found = named_trees(forest, point_names(tree), -np.arange(len(parts), dtype=float))
    return [replace(tree, branches=found[0].branches), *found[1:]]


def _ends(tree: Tree) -> list[_End]:
    ends, names, network = [], point_names(tree), network_of(tree)
    for line in free_ends(tree):
        is_stub = curves.arc_lengths(line)[-1] < 2 * line[-1, RADIUS]
        if line[0, MARK] != OPENING and not is_stub:
            number, near = network.nearest(line[0, XYZ]), line[curves.arc_lengths(line) < 2 * HEADING_MM]
            heading, radius = -curves.start_direction(line, HEADING_MM), float(np.percentile(near[:, RADIUS], 75))
            ends.append(_End(line[0, XYZ], heading, radius, names[max(number, 1)], number == 0))
    return ends


def _links(host: Tree, piece: Tree, max_gap_mm: float) -> Iterator[_Link]:
    """Yield the ways in which a loose piece may continue a tree or another piece."""
    is_tree, starts = host.kind is not Kind.UNKNOWN, _ends(host)
    reach = np.clip(REACH_LENGTHS * min(host.length_mm, piece.length_mm), MIN_REACH_MM, MAX_REACH_MM)
    for end in _ends(piece):
        for start in starts:
            gap, is_ostial = end.point_mm - start.point_mm, is_tree and start.is_root
            length = float(curves.norm(gap))
            angle = float(curves.angle_deg(gap, start.heading) + curves.angle_deg(-gap, end.heading)) / 2
            allowed = np.interp(length, [SPECK_MM, MAX_REACH_MM], [NEAR_ANGLE_DEG, FAR_ANGLE_DEG])
            allowed += SAME_NAME_DEG * bool(end.name and end.name == start.name)
            if is_ostial:
                fits = length < OSTIAL_REACH_MM and piece.length_mm < MAX_OSTIAL_PIECE_MM
                fits &= MAX_WIDENING * end.radius_mm > start.radius_mm and start.name in ("", end.name, "LAD", "LCx")
            else:
                fits = end.radius_mm < MAX_WIDENING * start.radius_mm or length < SPECK_MM
            fits &= length < min(reach, REACH_RADII * start.radius_mm, max_gap_mm + start.radius_mm + end.radius_mm)
            if fits and angle < allowed:
                # Where two ends could take a piece, the main artery's is the wider.
                cost = (length + SPECK_MM) * (1 + (angle / allowed) ** 2) / start.radius_mm**0.5
                yield _Link(cost, host, piece, (start.point_mm, end.point_mm))
        if is_tree and end.radius_mm > MIN_SIDE_RADIUS_MM and piece.length_mm > MIN_SIDE_LENGTH_MM:
            for cost, point in _side_target(host, end, SIDE_REACH_MM, NEAR_ANGLE_DEG, max_gap_mm):
                yield _Link(cost, host, piece, (point, end.point_mm))
    for start in starts:  # A gap that ends at a fork leaves the piece without an end there.
        if is_tree and not start.is_root and start.radius_mm > MIN_OPEN_RADIUS_MM and piece.length_mm > MAX_REACH_MM:
            for cost, point in _side_target(piece, start, OSTIAL_REACH_MM, FAR_ANGLE_DEG, max_gap_mm):
                yield _Link(cost, host, piece, (start.point_mm, point))


def _side_target(
    tree: Tree, end: _End, reach_mm: float, angle_deg: float, max_gap_mm: float
) -> Iterator[tuple[float, Floats]]:
    """Yield the cost and the place of the best bridge from an end to the side of a tree, if there is one."""
    rows = tree.rows[(tree.rows[:, RADIUS] > end.radius_mm / MAX_WIDENING) & (tree.rows[:, BRIDGED] == 0)]
    lengths, angles = curves.norm(gaps := rows[:, XYZ] - end.point_mm), curves.angle_deg(gaps, end.heading)
    fits = (lengths < reach_mm) & (angles < angle_deg) & (lengths - rows[:, RADIUS] - end.radius_mm < max_gap_mm)
    if fits.any():
        costs = np.where(fits, 2 * (lengths + SPECK_MM) * (1 + (angles / angle_deg) ** 2), np.inf)
        yield float(costs.min()), rows[costs.argmin(), XYZ]


def _ostial_link(host: Tree, piece: Tree, ostium_mm: Floats, max_gap_mm: float) -> Iterator[_Link]:
    """A wide piece that starts at the right ostium, where the RCA does not, is its origin however it bends."""
    ends = sorted(_ends(piece), key=lambda end: curves.norm(end.point_mm - ostium_mm).item())
    if host.kind is not Kind.RIGHT_CORONARY or len(ends) < 2 or piece.length_mm > MAX_OSTIAL_PIECE_MM:
        return
    wide = np.percentile(host.rows[:, RADIUS], 90) / MAX_WIDENING
    rows, last = host.rows[host.rows[:, RADIUS] > wide], max(ends[1:], key=lambda end: end.radius_mm)
    error, lengths = curves.norm(ends[0].point_mm - ostium_mm), curves.norm(rows[:, XYZ] - last.point_mm)
    is_origin = error < min(OSTIUM_ERROR_MM, curves.norm(rows[:, XYZ] - ostium_mm).min()) and last.radius_mm > wide
    if is_origin and lengths.min() < min(OSTIAL_REACH_MM, max_gap_mm + 2 * last.radius_mm):
        yield _Link(3 * (lengths.min() + SPECK_MM), host, piece, (rows[lengths.argmin(), XYZ], last.point_mm))
