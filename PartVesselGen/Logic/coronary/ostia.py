"""Finds the left and right coronary trees among a case's pieces, and roots them at the ostia."""

import re
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from PartVesselGen.Logic.coronary.pose import heart_turn
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case, Tree, with_tree_names
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.rewiring import free_ends, rerooted

LEFT_TO_RIGHT_MM, OSTIA_SPREAD_MM = np.array([14.0, 22.0, -12.0]), 12.0
"""The right ostium lies to the right of, in front of and below the left one, across the aortic root."""
LEFT_BODY_MM, RIGHT_BODY_MM, BODY_SPREAD_MM = np.array([-28.0, 3.0, -14.0]), np.array([18.0, 0.0, -35.0]), 16.0
"""From each ostium to the middle of its tree."""
SPAN_MM = 15.0, 300.0
"""No coronary tree is smaller or larger than this."""
SECOND_TREE_SHARE = 0.08
MAX_APART, SIDES_APART_MM, LEFT_CALIBRE_SHARE = 5.0, 28.0, 0.6
_LEFT_NAMES, _RIGHT_NAMES = re.compile(r"LM|LAD|LCx|RI|(D|OM)\d|L-.*"), re.compile(r"RCA|R-.*")


@dataclass(frozen=True)
class _Ostium:
    tree: Tree
    point_mm: Floats
    middle_mm: Floats
    calibre_mm: float
    as_left: float
    as_right: float
    """Scores, in the manner of log-likelihoods."""


def with_ostia(case: Case, inlets_mm: Floats) -> Case:
    """The best pair of ends, by calibre, by their trees' size and by where they lie. Known inlets win."""
    span = max(tree.span_mm for tree in sorted(case.pieces, key=_volume)[-4:])
    if not SPAN_MM[0] < span < SPAN_MM[1]:
        raise InputError(f"its largest tree spans {span:.3g} mm, and a coronary about 100. Check `units`.")
    turn = heart_turn(case.pieces)
    return _in_usual_pose(case.transformed(turn), inlets_mm @ turn.T).transformed(turn.T)


def _in_usual_pose(case: Case, inlets_mm: Floats) -> Case:
    pieces = sorted(case.pieces, key=lambda tree: -_volume(tree))
    large = [tree for tree in pieces[:6] if _volume(tree) > SECOND_TREE_SHARE * _volume(pieces[0])]
    large += [tree for tree in pieces if tree not in large and _is_near(tree.rows[:, :3], inlets_mm, 3.0).any()]
    candidates = [ostium for tree in large for ostium in _candidates(tree, _middle([tree]), inlets_mm)]
    pairs = [
        (left.as_left + right.as_right - _apart(left, right), left, right)
        for left, right in permutations(candidates, 2)
        if _could_be_pair(left, right)
    ]
    pairs = [pair for pair in pairs if pieces[0] in (pair[1].tree, pair[2].tree)] or pairs
    if pairs:
        _, left, right = max(pairs, key=lambda pair: pair[0])
        chosen = {Kind.LEFT_CORONARY: left, Kind.RIGHT_CORONARY: right}
    else:
        whole = _middle(pieces)
        candidates = [ostium for tree in large for ostium in _candidates(tree, whole, inlets_mm)]
        only = max(candidates, key=lambda ostium: max(ostium.as_left, ostium.as_right))
        kind = Kind.LEFT_CORONARY if only.as_left > only.as_right else Kind.RIGHT_CORONARY
        chosen, case = {kind: only}, case.warned(f"Only one coronary tree was found, and taken as the {kind.label}.")
    trees = [replace(rerooted(ostium.tree, ostium.point_mm), kind=kind) for kind, ostium in chosen.items()]
    loose = [tree for tree in pieces if all(tree is not ostium.tree for ostium in chosen.values())]
    return replace(case, trees=with_tree_names(trees), loose=with_tree_names(loose, "loose"))


def _apart(left: _Ostium, right: _Ostium) -> float:
    return float(curves.norm(right.point_mm - left.point_mm - LEFT_TO_RIGHT_MM) / OSTIA_SPREAD_MM) ** 2 / 2


def _could_be_pair(left: _Ostium, right: _Ostium) -> bool:
    """A broken-off piece of one artery must not pass for the other."""
    return (
        left.tree is not right.tree
        and np.isfinite(left.as_left + right.as_right)
        and _apart(left, right) < MAX_APART
        and right.middle_mm[0] > max(left.middle_mm[0] + SIDES_APART_MM, left.point_mm[0] + SIDES_APART_MM / 2)
        and left.middle_mm[0] < min(left.point_mm[0], right.point_mm[0] - SIDES_APART_MM / 2)
        and right.middle_mm[2] < right.point_mm[2] - SIDES_APART_MM / 4
        and left.calibre_mm > LEFT_CALIBRE_SHARE * right.calibre_mm
    )


def _volume(tree: Tree) -> float:
    return sum(branch.length_mm * float(np.mean(branch.radii_mm**2)) for branch in tree.branches)


def _is_near(points: Floats, inlets: Floats, reach_mm: float) -> Floats:
    return (curves.norm(points[:, None] - inlets) < reach_mm).any(axis=1)


def _middle(trees: list[Tree]) -> Floats:
    rows = np.concatenate([curves.resample_by_step(branch.rows, 1.0) for tree in trees for branch in tree.branches])
    return np.average(rows[:, :3], 0, rows[:, RADIUS] ** 2)


def _candidates(tree: Tree, middle: Floats, inlets_mm: Floats) -> list[_Ostium]:
    """The free ends and, at a cost, the forks: a very short left main leaves no end of its own."""
    rows = tree.rows
    thick = np.percentile(rows[:, RADIUS], 90)
    places = [(line[curves.arc_lengths(line) < 6], 0.0) for line in free_ends(tree)]
    places += [(b.rows[-1:], -2.5) for index, b in enumerate(tree.branches) if len(tree.children[index]) > 1]
    is_left, is_right = (
        sum(branch.length_mm for branch in tree.branches if names.fullmatch(branch.name)) > tree.length_mm / 2
        for names in (_LEFT_NAMES, _RIGHT_NAMES)
    )
    result = []
    for near, cost in places:
        point, calibre = near[0, :3], min(float(np.median(near[:, RADIUS])) / thick, 1)
        score = cost + 3 * np.log(calibre) + 2 * np.log(_volume(tree)) - (rows[:, 2].max() - point[2]) / 20
        if len(inlets_mm):
            score += 30 * np.exp(-curves.norm(inlets_mm - point).min() / 8)
        left, right = (
            float(curves.norm(middle - point - body) / BODY_SPREAD_MM) ** 2 / 2
            for body in (LEFT_BODY_MM, RIGHT_BODY_MM)
        )
        result.append(
            _Ostium(
                tree,
                point,
                middle,
                calibre * thick,
                -np.inf if is_right else score - left,
                -np.inf if is_left else score - right,
            )
        )
    return sorted(result, key=lambda ostium: -max(ostium.as_left, ostium.as_right))[:12]
