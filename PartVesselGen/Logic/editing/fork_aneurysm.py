"""Inserts a saccular aneurysm at a fork: a round sac on a neck, which points along the inflow where there is room.

A vessel's main fork is the one in which it ends, or else its first into two similar branches.
"""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.editing.lesion_insertion import with_lesion_recorded
from PartVesselGen.Logic.measures.forks import main_fork
from PartVesselGen.Logic.measures.paths import vessel_choices, vessel_paths
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import (
    DOME,
    MARK,
    RADIUS,
    XYZ,
    Branch,
    Case,
    Floats,
    InsertedLesion,
    Tree,
    curves,
    is_invented,
    make_rows,
)
from PartVesselGen.Logic.vessels.communicating import COMMUNICATING
from PartVesselGen.Logic.vessels.lesion import ANEURYSM

NECK_RATIO = 0.6
"""A sac's neck is this wide relative to its dome, but no wider than its fork."""
SAC_POINTS = 16
DIRECTIONS = 400
"""So many directions are tried for a sac, which then lie about 10 degrees apart."""
CLEARANCE_MM = 0.2
"""The least gap between the dome and another vessel, so that a surface can be meshed."""
BEFORE_FORK_MM = 0.01
"""The lesion is recorded this far before its fork, so that it belongs to the parent vessel and to no child."""
OWN_FORK_RADII = 2.0
"""Within this many of its radii from the fork, a vessel may merge with the sac's base."""


def insert_fork_aneurysm(case: Case, vessel: str, severity_percent: float) -> Case:
    """Return the case with a sac at a vessel's main fork, whose dome is this much wider than the vessel is there."""
    tree, index = _fork_of(case, vessel)
    parent = tree.branches[index]
    fork = parent.rows[-1]
    if is_invented(parent.rows[-1:]).any():
        raise InputError(f"the fork of {vessel} lies in a gap or in a grown part, where the lumen is unknown. Move it.")
    dome_radius_mm = fork[RADIUS] * (1 + severity_percent / 100)
    length_mm = fork[RADIUS] + dome_radius_mm
    inflow = curves.end_direction(parent.rows, 2 * fork[RADIUS])
    direction = _free_direction(case, fork, inflow, length_mm, dome_radius_mm)
    if direction is None:
        cause = f"a sac of {2 * dome_radius_mm:.1f} mm at the fork of {vessel} would run into another vessel"
        raise InputError(f"{cause}. Make it smaller, or move it.")

    along_mm = np.linspace(0, length_mm, SAC_POINTS)
    neck_radius_mm = min(NECK_RATIO * dome_radius_mm, fork[RADIUS])
    # These are the spheres that fit into the fork, the neck and the dome.
    radii_mm = np.maximum(fork[RADIUS] - along_mm, dome_radius_mm - along_mm[::-1]).clip(neck_radius_mm)
    rows = make_rows(fork[XYZ] + along_mm[:, None] * direction, radii_mm)
    rows[0] = fork
    rows[-1, MARK] = DOME
    lesion = InsertedLesion(
        kind=ANEURYSM,
        tree=tree.name,
        vessel=parent.name,
        centre_mm=tuple(curves.at(parent.rows[::-1], np.array([BEFORE_FORK_MM]))[0, XYZ].tolist()),
        length_mm=float(2 * dome_radius_mm),
        severity_percent=severity_percent,
        reference_diameter_mm=float(2 * fork[RADIUS]),
        diameter_mm=float(2 * dome_radius_mm),
    )
    # A mask lacks the sac, so surfaces must come from the centerlines.
    result = case.without_mask().with_piece_replaced(
        tree, replace(tree, branches=(*tree.branches, Branch(rows, index)))
    )
    return with_lesion_recorded(result, lesion)


def _fork_of(case: Case, vessel: str) -> tuple[Tree, int]:
    """Return the tree and the branch that ends at a vessel's main fork. A communicating artery's is its origin."""
    for connection in case.connections:
        if connection.branches[0].name.casefold() == vessel.casefold():
            ends = connection.rows[[0, -1]]
            origin_mm = ends[ends[:, RADIUS].argmax(), XYZ]
            places = [(tree, index) for tree in case.trees for index in range(len(tree.branches))]
            ends_mm = np.array([tree.branches[index].points_mm[-1] for tree, index in places])
            return places[curves.norm(ends_mm - origin_mm).argmin()]
    paths = vessel_paths(case.trees, vessel)
    if not paths:
        choices = [*vessel_choices(case.trees), *filter(None, (each.branches[0].name for each in case.connections))]
        raise InputError(f"there is no vessel {vessel!r}. Choose from {', '.join(choices)}.")
    path = paths[0]
    index = path.tree.branches[path.own_branch_ids[0]].parent if COMMUNICATING.search(vessel) else main_fork(path)
    if index is None or index < 0:
        raise InputError(f"{vessel} has no fork. Choose another vessel, or give vessel= for a fusiform aneurysm.")
    return path.tree, index


def _free_direction(case: Case, fork: Floats, inflow: Floats, length_mm: float, radius_mm: float) -> Floats | None:
    """Return the direction nearest to the inflow's in which a dome at this distance clears every vessel, or None."""
    rows = np.concatenate([piece.rows for piece in case.pieces])
    from_fork_mm = curves.norm(rows[:, XYZ] - fork[XYZ])
    is_within_reach = from_fork_mm < length_mm + radius_mm + rows[:, RADIUS] + CLEARANCE_MM
    others = rows[is_within_reach & (from_fork_mm > OWN_FORK_RADII * fork[RADIUS])]

    # From the inflow's direction to the opposite one.
    directions = curves.spread_directions(DIRECTIONS) @ curves.frames(inflow, np.array([0.0, 0.0, 1.0]))
    centres_mm = fork[XYZ] + length_mm * directions
    gaps_mm = curves.norm(centres_mm[:, None] - others[:, XYZ]) - others[:, RADIUS] - radius_mm
    is_free = (gaps_mm > CLEARANCE_MM).all(axis=1)
    return directions[is_free.argmax()] if is_free.any() else None
