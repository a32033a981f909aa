"""Identifies the left and right coronary trees among a case's connected components, and roots them at their ostia."""

import re
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from PartVesselGen.Logic.coronary.joining import with_pieces_joined
from PartVesselGen.Logic.coronary.pose import heart_rotation
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, Kind, Tree, curves, with_tree_names
from PartVesselGen.Logic.vessels.rewiring import free_ends, rerooted

LEFT_TO_RIGHT_MM, OSTIA_STD_MM = np.array([14.0, 22.0, -12.0]), 12.0
"""The mean RAS offset from the left ostium to the right one, across the aortic root, and its standard deviation."""
LEFT_CENTROID_MM, RIGHT_CENTROID_MM, CENTROID_STD_MM = np.array([-28.0, 3.0, -14.0]), np.array([18.0, 0.0, -35.0]), 16.0
"""The mean RAS offset from each ostium to the centroid of its tree, and their standard deviation."""
SPAN_MM = 15.0, 300.0
"""The plausible range for the longest side of a coronary tree's bounding box."""
MAX_DIAMETER_MM = 6.5
"""The widest that a coronary tree is on average. Even an ectatic one has thin branches, which an iliac artery lacks."""
MIN_VOLUME_FRACTION, INLET_REACH_MM = 0.08, 3.0
MAX_LEFT_LOSS = 2.0
MAX_PAIR_PENALTY, SEPARATION_MM, MIN_LEFT_RADIUS_RATIO = 8.0, 28.0, 0.6
MIN_SIDE_MARGIN, MIN_LONE_LENGTH_MM = 1.5, 70.0
OTHER_VESSELS = 'Other vessels are read without `anatomy`, and compared with the model "none".'
UNIDENTIFIED = "unidentified-coronary"
"""The name of a lone tree whose side is a guess. It has that guess as its kind, but gets no vessel names."""
_LEFT_NAMES, _RIGHT_NAMES = re.compile(r"LM|LAD|LCx|RI|(D|OM)\d|L-.*"), re.compile(r"RCA|R-.*")


@dataclass(frozen=True)
class _Ostium:
    """A candidate ostium, with log-likelihood scores for being the left one and for being the right one."""

    tree: Tree
    point_mm: Floats
    centroid_mm: Floats
    radius_mm: float
    left_score: float
    right_score: float
    is_inlet: bool
    """Whether it is known to be one, from the aorta or from the user."""


def with_ostia(case: Case, inlets_mm: Floats, max_gap_mm: float | None = None) -> Case:
    """Root the coronaries at the pair of ends that score best on radius, tree size, position and known inlets.

    Loose pieces are then joined to them. Since one may hold an ostium, the ostia are chosen again after that.
    """
    span = max(tree.span_mm for tree in sorted(case.pieces, key=_volume)[-4:])
    if not SPAN_MM[0] < span < SPAN_MM[1]:
        raise InputError(f"its largest tree spans {span:.3g} mm, and a coronary about 100. Check `units`.")
    largest = max(case.pieces, key=_volume)
    if (diameter := 2 * np.sqrt(_volume(largest) / largest.length_mm / np.pi)) > MAX_DIAMETER_MM:
        raise InputError(f"its vessels are {diameter:.1f} mm wide, and coronaries about 3. {OTHER_VESSELS}")
    rotation = heart_rotation(case.pieces)
    case = _choose_ostia(case.transformed(rotation), inlets_mm := inlets_mm @ rotation.T)
    for _ in range(2):
        expected = case.trees[0].root_mm + LEFT_TO_RIGHT_MM * (case.trees[0].kind is Kind.LEFT_CORONARY)
        joined = with_pieces_joined(case, expected, np.inf if max_gap_mm is None else max_gap_mm)
        if joined.trees == case.trees and len(joined.loose) == len(case.loose):
            break
        case = _choose_ostia(joined, inlets_mm)
    case = case.transformed(rotation.T)
    if len(case.trees) == 1 and case.trees[0].name != UNIDENTIFIED:
        return case.warned(f"Only one coronary tree was found, and taken as the {case.trees[0].name}.")
    return case


def _choose_ostia(case: Case, inlets_mm: Floats) -> Case:
    pieces = sorted(case.pieces, key=lambda tree: -_volume(tree))
    large = [tree for tree in pieces[:6] if _volume(tree) > MIN_VOLUME_FRACTION * _volume(pieces[0])]
    large += [tree for tree in pieces if tree not in large and _has_inlet(tree, inlets_mm)]
    candidates = [ostium for tree in large for ostium in _candidates(tree, _centroid([tree]), inlets_mm)]
    # A left root must not be dragged along its tree to suit an RCA that lacks its origin.
    least = {tree: max(each.left_score for each in candidates if each.tree is tree) - MAX_LEFT_LOSS for tree in large}
    sides = [(left, right) for left, right in permutations(candidates, 2) if left.left_score > least[left.tree]]
    sides = [pair for pair in sides if _could_be_pair(*pair)] or [pair for pair in sides if _are_two_sides(*pair)]
    pairs = [(left.left_score + right.right_score - _pair_penalty(left, right), left, right) for left, right in sides]
    pairs = [pair for pair in pairs if pieces[0] in (pair[1].tree, pair[2].tree)] or pairs
    if pairs:
        _, left, right = max(pairs, key=lambda pair: pair[0])
        chosen = {Kind.LEFT_CORONARY: left, Kind.RIGHT_CORONARY: right}
    else:
        whole = _centroid(pieces)
        candidates = [ostium for tree in large for ostium in _candidates(tree, whole, inlets_mm)]
        only = max(candidates, key=lambda ostium: max(ostium.left_score, ostium.right_score))
        kind = Kind.LEFT_CORONARY if only.left_score > only.right_score else Kind.RIGHT_CORONARY
        chosen = {kind: only}
    trees = with_tree_names([replace(rerooted(each.tree, each.point_mm), kind=kind) for kind, each in chosen.items()])
    if not pairs and not _is_identified(trees[0], inlets_mm):
        trees = (replace(trees[0], name=UNIDENTIFIED),)
    loose = [replace(tree, kind=Kind.UNKNOWN) for tree in pieces if all(tree is not o.tree for o in chosen.values())]
    return replace(case, trees=trees, loose=with_tree_names(loose, "loose"))


def _is_identified(tree: Tree, inlets_mm: Floats) -> bool:
    """Whether a lone tree's side is clear: from its labels, or as it is long and alone fits that side far better."""
    candidates = _candidates(tree, _centroid([tree]), inlets_mm)
    margin = max(each.left_score for each in candidates) - max(each.right_score for each in candidates)
    margin *= 1 if tree.kind is Kind.LEFT_CORONARY else -1
    return bool(margin == np.inf or (margin > MIN_SIDE_MARGIN and tree.length_mm > MIN_LONE_LENGTH_MM))


def _penalty(error_mm: Floats, std_mm: float) -> float:
    """Return the negative log-likelihood of an error under an isotropic Gaussian, up to a constant."""
    return float(curves.norm(error_mm) / std_mm) ** 2 / 2


def _pair_penalty(left: _Ostium, right: _Ostium) -> float:
    return _penalty(right.point_mm - left.point_mm - LEFT_TO_RIGHT_MM, OSTIA_STD_MM)


def _could_be_pair(left: _Ostium, right: _Ostium) -> bool:
    """Return whether two candidates lie as left and right ostia do. This rejects fragments of a single artery."""
    if left.tree is right.tree or not np.isfinite(left.left_score + right.right_score):
        return False
    return _pair_penalty(left, right) < MAX_PAIR_PENALTY and (
        (left.is_inlet and right.is_inlet) or _trees_part(left, right)
    )


def _are_two_sides(left: _Ostium, right: _Ostium) -> bool:
    """Whether two long trees are the left and the right one by their courses, though an ostium is out of place."""
    is_long = min(left.tree.length_mm, right.tree.length_mm) > MIN_LONE_LENGTH_MM and left.tree is not right.tree
    is_above = left.point_mm[2] > right.centroid_mm[2] + SEPARATION_MM / 2
    return bool(is_long and is_above and np.isfinite(right.right_score) and _trees_part(left, right))


def _trees_part(left: _Ostium, right: _Ostium) -> bool:
    """Whether the two trees run off to their own sides, and the left one is not too thin."""
    rightward = max(right.centroid_mm[0], right.tree.rows[:, 0].max() - SEPARATION_MM / 2)  # A long PLB runs left.
    return (
        right.centroid_mm[0] > left.centroid_mm[0] + SEPARATION_MM
        and rightward > left.point_mm[0] + SEPARATION_MM / 2
        and left.centroid_mm[0] < min(left.point_mm[0], right.point_mm[0] - SEPARATION_MM / 2)
        and right.centroid_mm[2] < right.point_mm[2] - SEPARATION_MM / 4
        and left.radius_mm > MIN_LEFT_RADIUS_RATIO * right.radius_mm
    )


def _volume(tree: Tree) -> float:
    return sum(branch.volume_mm3 for branch in tree.branches)


def _has_inlet(tree: Tree, inlets_mm: Floats) -> bool:
    return bool((curves.norm(tree.rows[:, None, XYZ] - inlets_mm) < INLET_REACH_MM).any())


def _centroid(trees: list[Tree]) -> Floats:
    rows = np.concatenate([curves.resample_by_step(branch.rows, 1.0) for tree in trees for branch in tree.branches])
    return np.average(rows[:, XYZ], 0, rows[:, RADIUS] ** 2)


def _candidates(tree: Tree, centroid: Floats, inlets_mm: Floats) -> list[_Ostium]:
    """Return a tree's best ostium candidates: its ends and, with a penalty, its forks (for a very short left main)."""
    rows = tree.rows
    wide_radius = np.percentile(rows[:, RADIUS], 90)
    sites = [(line[curves.arc_lengths(line) < 6], 0.0) for line in free_ends(tree)]
    forks = [
        tree.branches[index].rows[-1:] if index >= 0 else rows[:1]
        for index, each in tree.children.items()
        if len(each) > 1
    ]
    mains = [line[-1, XYZ] for line in free_ends(tree) if _is_left_main(line, wide_radius)]
    sites += [(fork, -2.5) for fork in forks if not any(np.allclose(fork[0, XYZ], end) for end in mains)]
    is_left, is_right = (
        sum(branch.length_mm for branch in tree.branches if names.fullmatch(branch.name)) > tree.length_mm / 2
        for names in (_LEFT_NAMES, _RIGHT_NAMES)
    )
    result = []
    for near, cost in sites:
        point, ratio = near[0, XYZ], min(float(np.median(near[:, RADIUS])) / wide_radius, 1)
        score = cost + 3 * np.log(ratio) + 2 * np.log(_volume(tree)) - (rows[:, 2].max() - point[2]) / 20
        to_inlet = curves.norm(inlets_mm - point).min(initial=np.inf)
        score += 30 * np.exp(-to_inlet / 8)
        left = -np.inf if is_right else score - _penalty(centroid - point - LEFT_CENTROID_MM, CENTROID_STD_MM)
        right = -np.inf if is_left else score - _penalty(centroid - point - RIGHT_CENTROID_MM, CENTROID_STD_MM)
        result.append(_Ostium(tree, point, centroid, ratio * wide_radius, left, right, to_inlet < INLET_REACH_MM))
    return sorted(result, key=lambda ostium: -max(ostium.left_score, ostium.right_score))[:12]


def _is_left_main(line: Floats, wide_radius_mm: float) -> bool:
    """Whether a terminal branch, given from its end, is thick and runs from its fork to the right, to the aorta."""
    offset = line[0, XYZ] - line[-1, XYZ]
    return bool(curves.median(line[:, RADIUS]) > 0.75 * wide_radius_mm and offset[0] > 0.4 * curves.norm(offset))
