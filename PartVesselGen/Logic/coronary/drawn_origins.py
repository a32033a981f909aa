"""Gives a heart an anomalous origin, by drawing a new start for one of its arteries."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from PartVesselGen.Logic.coronary.drawn_courses import (
    CLEARANCE_MM,
    NoRoomError,
    Obstacles,
    course_through,
    drawn_vessel,
    wall_gaps_mm,
)
from PartVesselGen.Logic.coronary.heart_shape import STEP_MM
from PartVesselGen.Logic.coronary.landmarks import OSTIUM_ANGLE_DEG, AorticRoot, artery_rows, tree_with
from PartVesselGen.Logic.coronary.simulated_lumen import FLOW_EXPONENT
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Branch, Case, Floats, Tree, curves, with_tree_names
from PartVesselGen.Logic.vessels.connections import with_connections_attached
from PartVesselGen.Logic.vessels.graph import Network, network_of
from PartVesselGen.Logic.vessels.rewiring import point_names, pruned, tree_from_network

SEPARATE_OSTIA_MM = (4.0, 10.0)
"""The range of the distance between the ostia of the LAD and the LCx."""
NEIGHBOUR_OSTIUM_DEG = (16.0, 42.0)
"""The range of the angle around the root between an anomalous ostium and the usual one in the same sinus."""
SHIFT_REACH_MM = 14.0
"""When the start of a tree is moved, the vessels within about this distance follow it."""
MIN_FORK_GAP_MM = 6.0
"""A left main that passes round the aorta forks at least this far from its wall."""
CORNER_MM = 5.0
"""The length over which the corner between a new course and the old one is smoothed."""
FORK_FLARE_MM = 10.0
"""The LAD and the LCx are widened by their fork for this length."""


@dataclass(frozen=True)
class _Passage:
    """A way round the aortic root."""

    is_behind: bool
    gap_mm: tuple[float, float]
    """The range of its distance from the aorta, wall to wall."""
    height_mm: tuple[float, float]
    """The range of its height above the ostia, half-way."""
    progress: tuple[float, ...] = (0, 0.2, 0.7, 1)
    """The fractions of the way at which it starts, reaches its distance from the aorta, leaves that, and ends."""


INTERARTERIAL = _Passage(is_behind=False, gap_mm=(1.0, 4.0), height_mm=(-3.0, 7.0))
PREPULMONIC = _Passage(is_behind=False, gap_mm=(10.0, 24.0), height_mm=(-20.0, -2.0), progress=(0, 0.45, 0.65, 1))
RETROAORTIC = _Passage(is_behind=True, gap_mm=(1.0, 5.0), height_mm=(-18.0, -6.0))


def with_separate_ostia(case: Case, root: AorticRoot, random: np.random.Generator) -> Case:
    """Let the LAD and the LCx each leave the left sinus, with the LAD in front."""
    apart_mm = random.uniform(*SEPARATE_OSTIA_MM)
    tilt = random.uniform(-0.3, 0.7)
    half_deg = np.degrees(apart_mm / 2 * np.cos(tilt) / root.radius_mm)
    half_mm = apart_mm / 2 * np.sin(tilt)
    lcx = _part_beyond(case, "LCx", random.uniform(9, 18))
    lad = _lad_without_left_main(case)
    lad = _with_start_moved(lad, root.wall_point(-OSTIUM_ANGLE_DEG + half_deg, half_mm))
    ostium_mm = root.wall_point(-OSTIUM_ANGLE_DEG - half_deg, -half_mm)

    course_mm = course_through([ostium_mm, lcx.root_mm])
    rest = case.with_piece_replaced(tree_with(case, "LM"), lad)
    return _with_own_ostium(rest, _with_new_start(lcx, course_mm, rest, root, random))


def with_lcx_from_right_sinus(case: Case, root: AorticRoot, random: np.random.Generator) -> Case:
    """Let the LCx leave the right sinus, or the first millimetres of the RCA, and pass behind the aorta."""
    lcx = _part_beyond(case, "LCx", random.uniform(16, 32))
    rest = case.with_piece_replaced(tree_with(case, "LM"), _lad_without_left_main(case))
    if random.random() < 0.35:
        return _from_artery(rest, lcx, "RCA", random.uniform(2, 7), RETROAORTIC, root, random)
    return _from_sinus(rest, lcx, OSTIUM_ANGLE_DEG, RETROAORTIC, root, random)


def with_rca_from_left_sinus(case: Case, root: AorticRoot, random: np.random.Generator) -> Case:
    """Let the RCA leave the left sinus, and pass between the aorta and the pulmonary trunk."""
    rca = _part_beyond(case, "RCA", random.uniform(9, 20))
    return _from_sinus(case.without_piece(tree_with(case, "RCA")), rca, -OSTIUM_ANGLE_DEG, INTERARTERIAL, root, random)


def with_left_from_right_sinus(case: Case, root: AorticRoot, random: np.random.Generator) -> Case:
    """Let the left main leave the right sinus, and pass in front of the aorta or behind it."""
    passage = INTERARTERIAL if random.random() < 0.55 else RETROAORTIC
    rest = case.without_piece(tree_with(case, "LM"))
    return _from_sinus(rest, _left_fork(case, root), OSTIUM_ANGLE_DEG, passage, root, random)


def with_single_coronary(case: Case, root: AorticRoot, random: np.random.Generator) -> Case:
    """Let the RCA leave the left main or the start of the LAD, or the left main leave the start of the RCA."""
    source = random.choice(["LM", "LAD", "RCA"])
    if source == "RCA":
        passage = INTERARTERIAL if random.random() < 0.5 else RETROAORTIC
        rest = case.without_piece(tree_with(case, "LM"))
        return _from_artery(rest, _left_fork(case, root), "RCA", random.uniform(3, 10), passage, root, random)
    rest = case.without_piece(tree_with(case, "RCA"))
    rca = _part_beyond(case, "RCA", random.uniform(10, 24))
    if source == "LAD":
        return _from_artery(rest, rca, "LAD", random.uniform(5, 18), PREPULMONIC, root, random)
    at_mm = random.uniform(0.35, 0.7) * curves.arc_lengths(artery_rows(case, "LM"))[-1]
    passage = INTERARTERIAL if random.random() < 0.6 else PREPULMONIC
    return _from_artery(rest, rca, "LM", at_mm, passage, root, random)


def _from_sinus(
    rest: Case, part: Tree, sinus_deg: float, passage: _Passage, root: AorticRoot, random: np.random.Generator
) -> Case:
    """Add `part` to the rest of a heart, with its own ostium beside the usual one at the angle `sinus_deg`."""
    aside_deg = random.uniform(*NEIGHBOUR_OSTIUM_DEG) * np.sign(sinus_deg)
    if passage.is_behind:
        ostium_mm = root.wall_point(sinus_deg + aside_deg, random.uniform(-5, 2))
    else:
        ostium_mm = root.wall_point(sinus_deg - aside_deg, random.uniform(-1, 7))
    course_mm = _course_round_root(ostium_mm, part, passage, root, random)
    return _with_own_ostium(rest, _with_new_start(part, course_mm, rest, root, random))


def _with_own_ostium(rest: Case, tree: Tree) -> Case:
    """Add a tree to the rest of a heart, unless its start touches a neighbour, with which it would share an ostium."""
    start = tree.rows[curves.norm(tree.rows[:, XYZ] - tree.root_mm) < SHIFT_REACH_MM]
    if min(wall_gaps_mm(start, other.rows).min() for other in rest.trees) < CLEARANCE_MM:
        raise NoRoomError
    return _with_trees(rest, [*rest.trees, tree])


def _from_artery(
    rest: Case, part: Tree, artery: str, at_mm: float, passage: _Passage, root: AorticRoot, random: np.random.Generator
) -> Case:
    """Add `part` to the rest of a heart, as a branch that leaves `artery` at this distance along it."""
    rows = artery_rows(rest, artery)
    fork = np.clip(np.searchsorted(curves.arc_lengths(rows), at_mm), 1, len(rows) - 2)
    course_mm = _course_round_root(rows[fork, XYZ], part, passage, root, random)
    branch = _with_new_start(part, course_mm, rest, root, random)
    host = tree_with(rest, artery)
    return _with_trees(rest, [_joined(host, branch) if tree is host else tree for tree in rest.trees])


def _course_round_root(
    start_mm: Floats, part: Tree, passage: _Passage, root: AorticRoot, random: np.random.Generator
) -> Floats:
    """Draw a course from `start_mm` round the aortic root to the start of `part`."""
    start_deg, start_distance_mm, start_height_mm = root.coordinates(start_mm)
    end_deg, end_distance_mm, end_height_mm = root.coordinates(part.root_mm)
    if passage.is_behind:
        start_deg %= 360
        end_deg %= 360
    passing_mm = root.radius_mm + part.rows[0, RADIUS] + random.uniform(*passage.gap_mm)
    progress = np.linspace(0, 1, 9)
    distances_mm = np.interp(progress, passage.progress, [start_distance_mm, passing_mm, passing_mm, end_distance_mm])
    heights = Polynomial.fit([0, 0.5, 1], [start_height_mm, random.uniform(*passage.height_mm), end_height_mm], 2)
    knots_mm = root.point(np.linspace(start_deg, end_deg, len(progress)), distances_mm, heights(progress))
    knots_mm[[0, -1]] = start_mm, part.root_mm
    return curves.smooth(course_through(knots_mm), 2.5)


def _with_new_start(part: Tree, course_mm: Floats, rest: Case, root: AorticRoot, random: np.random.Generator) -> Tree:
    """Extend the first artery of `part` backwards along a course that ends at its root, clear of the heart's rest."""
    first, *others = part.branches
    diameter_mm = 2 * first.radii_mm[0]
    new = drawn_vessel(course_mm, (diameter_mm * random.uniform(1.0, 1.12), diameter_mm), bends_mm=0.6, random=random)

    # Round the corner at which the new course meets the old one.
    overlap = min(int(np.searchsorted(curves.arc_lengths(first.rows), 2 * CORNER_MM)), len(first.rows) - 1)
    rows = curves.resample_by_step(np.vstack([new[:-1], first.rows[: overlap + 1]]), STEP_MM)
    weights = np.exp(-((curves.norm(rows[:, XYZ] - part.root_mm) / (2 * CORNER_MM)) ** 2))[:, None]
    rows[:, XYZ] += weights * (curves.smooth(rows[:, XYZ], CORNER_MM / STEP_MM) - rows[:, XYZ])

    rows = Obstacles(root, [*rest.pieces, _subtree(part, 0, overlap)]).cleared(rows)
    return replace(part, branches=(replace(first, rows=np.vstack([rows[:-1], first.rows[overlap:]])), *others))


def _part_beyond(case: Case, artery: str, from_mm: float) -> Tree:
    """Return an artery from this distance on, with its branches. It starts earlier if a marginal would be lost."""
    tree = tree_with(case, artery)
    for index, branch in enumerate(tree.branches):
        if branch.name != artery:
            continue
        child_names = {tree.branches[child].name for child in tree.children[index]}
        if from_mm < branch.length_mm or "OM1" in child_names or artery not in child_names:
            break
        from_mm -= branch.length_mm
    row = np.searchsorted(branch.arcs_mm, min(from_mm, branch.length_mm))
    return _subtree(tree, index, min(int(row), len(branch.rows) - 1))


def _left_fork(case: Case, root: AorticRoot) -> Tree:
    """Return the left tree from the last point of its left main on, with room between that and the aorta."""
    tree = tree_with(case, "LM")
    index = max(index for index, branch in enumerate(tree.branches) if branch.name == "LM")
    fork = _subtree(tree, index, len(tree.branches[index].rows) - 1)
    angle_deg, distance_mm, height_mm = root.coordinates(fork.root_mm)
    distance_mm = max(distance_mm, root.radius_mm + MIN_FORK_GAP_MM)
    return _with_start_moved(fork, root.point(angle_deg, distance_mm, height_mm))


def _lad_without_left_main(case: Case) -> Tree:
    """Return the left tree without the LCx. Its left main becomes the start of the LAD, and a ramus a diagonal."""
    tree = tree_with(case, "LM")
    names = [branch.name for branch in tree.branches]
    lad_radius_mm = curves.at(artery_rows(case, "LAD"), np.array([FORK_FLARE_MM]))[0, RADIUS]
    branches = []
    for branch in tree.branches:
        rows = branch.rows.copy()
        if branch.name == "LM":
            rows[:, RADIUS] *= lad_radius_mm / rows[:, RADIUS].mean()
        else:
            rows[:, RADIUS] = np.minimum(rows[:, RADIUS], 1.05 * lad_radius_mm)
        branches.append(Branch(rows, branch.parent, _name_without_left_main(branch.name, "RI" in names)))
    lad = pruned(replace(tree, branches=tuple(branches)), names.index("LCx"))
    assert lad is not None
    first, *others = lad.branches
    rows = first.rows.copy()
    rows[:, XYZR] = curves.smooth(rows[:, XYZR], 2.5)  # This rounds the corner at which the fork was.
    return replace(lad, branches=(replace(first, rows=rows), *others))


def _name_without_left_main(name: str, has_ramus: bool) -> str:
    diagonal = re.fullmatch(r"D(\d+)", name)
    if diagonal and has_ramus:
        return f"D{int(diagonal[1]) + 1}"
    return {"LM": "LAD", "RI": "D1"}.get(name, name)


def _subtree(tree: Tree, index: int, row: int) -> Tree:
    """Return all that lies downstream of one row of a branch."""
    branches = [Branch(tree.branches[index].rows[row:], name=tree.branches[index].name)]
    new_indices = {index: 0}
    for old_index, branch in enumerate(tree.branches):
        if branch.parent in new_indices:
            new_indices[old_index] = len(branches)
            branches.append(replace(branch, parent=new_indices[branch.parent]))
    return replace(tree, branches=tuple(branches))


def _with_start_moved(tree: Tree, root_mm: Floats) -> Tree:
    """Move a tree's root to `root_mm`. The vessels near it follow smoothly."""
    branches = []
    for branch in tree.branches:
        rows = branch.rows.copy()
        weights = np.exp(-((curves.norm(branch.points_mm - tree.root_mm) / SHIFT_REACH_MM) ** 2))
        rows[:, XYZ] += weights[:, None] * (root_mm - tree.root_mm)
        branches.append(replace(branch, rows=rows))
    return replace(tree, branches=tuple(branches))


def _joined(host: Tree, branch: Tree) -> Tree:
    """Join two trees at the root of `branch`, a point of `host`. The trunk that now feeds both is widened."""
    trunk = network_of(host)
    added = network_of(branch)
    fork = trunk.nearest(branch.root_mm)
    rows = np.vstack([trunk.rows, added.rows[1:]])
    edges = np.vstack([trunk.edges, np.where(added.edges == 0, fork, added.edges + len(trunk.rows) - 1)])

    radii_mm = np.array([rows[fork, RADIUS], branch.rows[0, RADIUS]])
    widening = np.sum(radii_mm**FLOW_EXPONENT) ** (1 / FLOW_EXPONENT) / radii_mm[0]
    # All of the trunk is widened, and the two vessels that leave it are flared.
    weights = np.exp(-curves.norm(rows[:, XYZ] - branch.root_mm) / radii_mm[0])
    parents = dict(zip(trunk.edges[:, 1], trunk.edges[:, 0], strict=True))
    while fork in parents:
        fork = parents[fork]
        weights[fork] = 1
    rows[:, RADIUS] *= widening**weights
    return tree_from_network(host, Network(rows, edges), point_names(host) + point_names(branch)[1:])


def _with_trees(case: Case, trees: Sequence[Tree]) -> Case:
    """Return the case with these trees: the left ones first, then the right ones, then the grafts."""
    return with_connections_attached(replace(case, trees=with_tree_names(sorted(trees, key=lambda tree: tree.kind))))
