"""Finds the straight bridges by which a loose piece could continue a coronary artery, and gives each a cost."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import MARK, OPENING, RADIUS, XYZ, Floats, Kind, Tree, curves, is_invented
from PartVesselGen.Logic.vessels.graph import network_of
from PartVesselGen.Logic.vessels.rewiring import free_ends, point_names

SPECK_MM = 6.0
"""A shorter piece is a speck. It has no reliable direction, and says nothing about where an artery goes."""
HEADING_MM = 8.0
"""The length over which the direction of a vessel's end is measured."""

GAP_PER_LENGTH = 2.0
"""The longest gap is this many times the shorter piece's length, clipped to `MIN_REACH_MM`..`MAX_REACH_MM`."""
MIN_REACH_MM = 12.0
MAX_REACH_MM = 35.0
MAX_BRIDGE_RADII = 18
"""Thin vessels lie close together, so a gap is also at most this many radii of the artery before it."""
SHORT_GAP_ANGLE_DEG = 75.0
"""The largest mean angle between a bridge and its two ends, for the shortest gaps."""
LONG_GAP_ANGLE_DEG = 35.0
"""The largest mean angle between a bridge and its two ends, for the longest gaps."""
SAME_LABEL_EXTRA_DEG = 30.0
"""Extra angle allowed when both ends carry the same label."""
MAX_WIDENING = 1.8
"""A piece that is this many times as wide as the artery before it is some other vessel."""

OSTIAL_REACH_MM = 20.0
"""The longest gap upstream of a tree's root. A longer bridge could reach the other ostium, which a root also faces."""
MAX_OSTIAL_PIECE_MM = 60.0
"""The longest piece that is joined before a tree's root."""
MAX_OSTIUM_ERROR_MM = 20.0
"""A piece can be the RCA's origin only if it starts this near to the expected ostium."""

SIDE_REACH_MM = 12.0
"""The longest gap from a piece's end to the side of an artery."""
MIN_SIDE_RADIUS_MM = 0.8
"""Only a large piece is joined to the side of an artery, as an LCx that lacks its origin is."""
MIN_SIDE_LENGTH_MM = 15.0
"""The least length of a piece that is joined to the side of an artery."""
MIN_CUT_OFF_RADIUS_MM = 1.1
"""An artery that ends wider than this is cut off, and may continue in the side of a piece that lies straight ahead."""


@dataclass(frozen=True, eq=False)
class Bridge:
    """A possible straight join of a loose piece to a host, which is a tree or another piece."""

    cost: float
    host: Tree
    piece: Tree
    host_point_mm: Floats
    piece_point_mm: Floats


@dataclass(frozen=True, eq=False)
class _VesselEnd:
    """A free end of a tree or loose piece, at which a bridge could start."""

    point_mm: Floats
    heading: Floats
    """The direction in which the vessel would continue."""
    radius_mm: float
    name: str
    is_root: bool


def candidate_bridges(host: Tree, piece: Tree, right_ostium_mm: Floats, max_gap_mm: float) -> list[Bridge]:
    """Return every plausible bridge from a tree or piece (the host) to a loose piece."""
    host_ends = _vessel_ends(host)
    piece_ends = _vessel_ends(piece)
    bridges: list[Bridge] = []
    for piece_end in piece_ends:
        for host_end in host_ends:
            bridges += _end_to_end(host, host_end, piece, piece_end, max_gap_mm)
        bridges += _to_side_of_host(host, piece, piece_end, max_gap_mm)
    for host_end in host_ends:
        bridges += _to_side_of_piece(host, host_end, piece, max_gap_mm)
    bridges += _to_rca_origin(host, piece, piece_ends, right_ostium_mm, max_gap_mm)
    return bridges


def _vessel_ends(tree: Tree) -> list[_VesselEnd]:
    """Return the free ends at which a vessel could continue, which excludes openings and short stubs."""
    vessel_name_by_point = point_names(tree)
    network = network_of(tree)
    ends = []
    for line in free_ends(tree):
        arcs_mm = curves.arc_lengths(line)
        is_stub = arcs_mm[-1] < 2 * line[-1, RADIUS]
        if is_stub or line[0, MARK] == OPENING:
            continue
        index = network.nearest(line[0, XYZ])
        end = _VesselEnd(
            point_mm=line[0, XYZ],
            heading=-curves.start_direction(line, HEADING_MM),
            radius_mm=float(np.percentile(line[arcs_mm < 2 * HEADING_MM, RADIUS], 75)),
            name=vessel_name_by_point[max(index, 1)],  # The root has no name of its own.
            is_root=index == 0,
        )
        ends.append(end)
    return ends


def _is_coronary_tree(host: Tree) -> bool:
    """Return whether the host is one of the rooted trees. Loose pieces have no kind."""
    return host.kind is not Kind.UNKNOWN


def _end_to_end(
    host: Tree, host_end: _VesselEnd, piece: Tree, piece_end: _VesselEnd, max_gap_mm: float
) -> Iterator[Bridge]:
    """Yield the bridge between two ends, if they are near, point at each other and have fitting widths."""
    gap = piece_end.point_mm - host_end.point_mm
    gap_mm = float(curves.norm(gap))
    longest_gap_mm = min(
        np.clip(GAP_PER_LENGTH * min(host.length_mm, piece.length_mm), MIN_REACH_MM, MAX_REACH_MM),
        MAX_BRIDGE_RADII * host_end.radius_mm,
        max_gap_mm + host_end.radius_mm + piece_end.radius_mm,
    )
    if _is_coronary_tree(host) and host_end.is_root:
        can_continue = (
            gap_mm < OSTIAL_REACH_MM
            and piece.length_mm < MAX_OSTIAL_PIECE_MM
            and MAX_WIDENING * piece_end.radius_mm > host_end.radius_mm
            and host_end.name in ("", piece_end.name, "LAD", "LCx")
        )
    else:
        can_continue = piece_end.radius_mm < MAX_WIDENING * host_end.radius_mm or gap_mm < SPECK_MM

    angle_deg = float(curves.angle_deg(gap, host_end.heading) + curves.angle_deg(-gap, piece_end.heading)) / 2
    max_angle_deg = np.interp(gap_mm, [SPECK_MM, MAX_REACH_MM], [SHORT_GAP_ANGLE_DEG, LONG_GAP_ANGLE_DEG])
    if piece_end.name and piece_end.name == host_end.name:
        max_angle_deg += SAME_LABEL_EXTRA_DEG

    if can_continue and gap_mm < longest_gap_mm and angle_deg < max_angle_deg:
        # Where two ends could take a piece, the main artery's is the wider, so a wide end costs less.
        cost = (gap_mm + SPECK_MM) * (1 + (angle_deg / max_angle_deg) ** 2) / host_end.radius_mm**0.5
        yield Bridge(cost, host, piece, host_end.point_mm, piece_end.point_mm)


def _to_side_of_host(host: Tree, piece: Tree, piece_end: _VesselEnd, max_gap_mm: float) -> Iterator[Bridge]:
    """Yield the best bridge from the end of a large piece to the side of a tree, if there is one."""
    if _is_coronary_tree(host) and piece_end.radius_mm > MIN_SIDE_RADIUS_MM and piece.length_mm > MIN_SIDE_LENGTH_MM:
        target = _best_side_point(host, piece_end, SIDE_REACH_MM, SHORT_GAP_ANGLE_DEG, max_gap_mm)
        if target is not None:
            cost, point_mm = target
            yield Bridge(cost, host, piece, point_mm, piece_end.point_mm)


def _to_side_of_piece(host: Tree, host_end: _VesselEnd, piece: Tree, max_gap_mm: float) -> Iterator[Bridge]:
    """Yield the best bridge from a cut-off artery to the side of a long piece, if there is one.

    A gap that ends at a fork leaves the piece without a free end there.
    """
    is_cut_off = not host_end.is_root and host_end.radius_mm > MIN_CUT_OFF_RADIUS_MM
    if _is_coronary_tree(host) and is_cut_off and piece.length_mm > MAX_REACH_MM:
        target = _best_side_point(piece, host_end, OSTIAL_REACH_MM, LONG_GAP_ANGLE_DEG, max_gap_mm)
        if target is not None:
            cost, point_mm = target
            yield Bridge(cost, host, piece, host_end.point_mm, point_mm)


def _best_side_point(
    tree: Tree, end: _VesselEnd, reach_mm: float, max_angle_deg: float, max_gap_mm: float
) -> tuple[float, Floats] | None:
    """Return the cost and the target of the best bridge from an end to any point of a tree, or None if none fits."""
    is_wide_enough = tree.rows[:, RADIUS] > end.radius_mm / MAX_WIDENING
    rows = tree.rows[is_wide_enough & ~is_invented(tree.rows)]
    gaps = rows[:, XYZ] - end.point_mm
    gaps_mm = curves.norm(gaps)
    wall_gaps_mm = gaps_mm - rows[:, RADIUS] - end.radius_mm
    angles_deg = curves.angle_deg(gaps, end.heading)
    fits = (gaps_mm < reach_mm) & (angles_deg < max_angle_deg) & (wall_gaps_mm < max_gap_mm)
    if not fits.any():
        return None
    costs = np.where(fits, 2 * (gaps_mm + SPECK_MM) * (1 + (angles_deg / max_angle_deg) ** 2), np.inf)
    return float(costs.min()), rows[costs.argmin(), XYZ]


def _to_rca_origin(
    host: Tree, piece: Tree, piece_ends: list[_VesselEnd], ostium_mm: Floats, max_gap_mm: float
) -> Iterator[Bridge]:
    """Yield a bridge to a wide piece that starts at the right ostium, if the RCA itself does not start there.

    Such a piece is the RCA's origin however it bends, so angles play no part.
    """
    if host.kind is not Kind.RIGHT_CORONARY or len(piece_ends) < 2 or piece.length_mm > MAX_OSTIAL_PIECE_MM:
        return
    proximal_end, *other_ends = sorted(piece_ends, key=lambda end: curves.norm(end.point_mm - ostium_mm).item())
    distal_end = max(other_ends, key=lambda end: end.radius_mm)
    min_radius_mm = np.percentile(host.rows[:, RADIUS], 90) / MAX_WIDENING
    wide_points_mm = host.rows[host.rows[:, RADIUS] > min_radius_mm, XYZ]

    piece_to_ostium_mm = curves.norm(proximal_end.point_mm - ostium_mm)
    host_to_ostium_mm = curves.norm(wide_points_mm - ostium_mm).min()
    starts_at_ostium = piece_to_ostium_mm < min(MAX_OSTIUM_ERROR_MM, host_to_ostium_mm)
    gaps_mm = curves.norm(wide_points_mm - distal_end.point_mm)
    is_near = gaps_mm.min() < min(OSTIAL_REACH_MM, max_gap_mm + 2 * distal_end.radius_mm)
    if starts_at_ostium and is_near and distal_end.radius_mm > min_radius_mm:
        # The factor makes this bridge cost more than a straight end-to-end bridge over the same gap.
        cost = 3 * (gaps_mm.min() + SPECK_MM)
        yield Bridge(cost, host, piece, wide_points_mm[gaps_mm.argmin()], distal_end.point_mm)
