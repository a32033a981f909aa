"""Identifies the left and right coronary trees among a case's connected components, and roots them at their ostia."""

from dataclasses import replace
from itertools import permutations

import numpy as np

from PartVesselGen.Logic.coronary.joining import with_pieces_joined
from PartVesselGen.Logic.coronary.ostium_candidates import (
    INLET_REACH_MM,
    OstiumCandidate,
    gaussian_penalty,
    lumen_centroid_mm,
    lumen_volume_mm3,
    ostium_candidates,
)
from PartVesselGen.Logic.coronary.pose import heart_rotation
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import XYZ, Case, Floats, Kind, Tree, curves, with_tree_names
from PartVesselGen.Logic.vessels.rewiring import rerooted

UNIDENTIFIED = "unidentified-coronary"
"""The name of a lone tree whose side is uncertain. Its kind is the likelier side, but it gets no vessel names."""
OTHER_VESSELS = 'Other vessels are read without `anatomy`, and compared with the model "none".'

MIN_SPAN_MM = 15.0
MAX_SPAN_MM = 300.0
"""The plausible range for the longest side of a coronary tree's bounding box."""
MAX_DIAMETER_MM = 6.5
"""The widest that a coronary tree is on average. Even an ectatic one has thin branches, which an iliac artery lacks."""

MAX_SEARCHED_PIECES = 6
"""Ostia are searched for in this many of the largest pieces, and in any piece that has a known inlet."""
MIN_VOLUME_FRACTION = 0.08
"""A piece is searched for an ostium only if it has this fraction of the largest piece's volume."""

LEFT_TO_RIGHT_MM = np.array([14.0, 22.0, -12.0])
"""The mean RAS offset from the left ostium to the right one, across the aortic root."""
LEFT_TO_RIGHT_STD_MM = 12.0
MAX_PAIR_PENALTY = 8.0
"""The largest `_pair_penalty` of plausible ostia: four standard deviations from `LEFT_TO_RIGHT_MM`."""
MAX_LEFT_SCORE_LOSS = 2.0
"""The left ostium may score at most this much below the best candidate of its tree.

Otherwise it could be moved down its tree to pair better with an RCA whose origin is missing.
"""
SEPARATION_MM = 28.0
"""The right tree's centroid lies at least this far to the right of the left tree's."""
MIN_LEFT_RADIUS_RATIO = 0.6
"""The least radius of the left ostium, relative to the right one."""
MIN_SIDE_MARGIN = 1.5
"""A lone tree's side is certain only if it scores this much better than the other side."""
MIN_IDENTIFIABLE_MM = 70.0
"""The side of a shorter tree cannot be told from its course."""


def with_ostia(case: Case, inlets_mm: Floats, max_gap_mm: float | None = None) -> Case:
    """Root the coronaries at the pair of ends that score best on radius, tree size, position and known inlets.

    Loose pieces are then joined to them. Since one may hold an ostium, the ostia are chosen again after that.
    """
    _check_size(case)
    rotation = heart_rotation(case.pieces)
    inlets_mm = inlets_mm @ rotation.T
    case = _rooted_at_ostia(case.transformed(rotation), inlets_mm)
    for _ in range(2):
        joined = with_pieces_joined(case, _expected_right_ostium(case), np.inf if max_gap_mm is None else max_gap_mm)
        if joined.trees == case.trees and len(joined.loose) == len(case.loose):
            break
        case = _rooted_at_ostia(joined, inlets_mm)
    case = case.transformed(rotation.T)
    if len(case.trees) == 1 and case.trees[0].name != UNIDENTIFIED:
        return case.warned(f"Only one coronary tree was found, and taken as the {case.trees[0].name}.")
    return case


def _check_size(case: Case) -> None:
    """Raise `InputError` if the vessels are too small, too large or too wide to be coronaries."""
    four_largest = sorted(case.pieces, key=lumen_volume_mm3)[-4:]
    span_mm = max(tree.span_mm for tree in four_largest)
    if not MIN_SPAN_MM < span_mm < MAX_SPAN_MM:
        raise InputError(f"its largest tree spans {span_mm:.3g} mm, and a coronary about 100. Check `units`.")
    largest = max(case.pieces, key=lumen_volume_mm3)
    diameter_mm = 2 * np.sqrt(lumen_volume_mm3(largest) / largest.length_mm / np.pi)
    if diameter_mm > MAX_DIAMETER_MM:
        raise InputError(f"its vessels are {diameter_mm:.1f} mm wide, and coronaries about 3. {OTHER_VESSELS}")


def _expected_right_ostium(case: Case) -> Floats:
    """Return the right ostium's usual place beside the left tree's root or, without a left tree, the RCA's root."""
    first = case.trees[0]
    if first.kind is Kind.LEFT_CORONARY:
        return first.root_mm + LEFT_TO_RIGHT_MM
    return first.root_mm


def _rooted_at_ostia(case: Case, inlets_mm: Floats) -> Case:
    """Return the case with a left and a right tree or, failing that, with one tree. All other pieces become loose."""
    pieces = sorted(case.pieces, key=lambda tree: -lumen_volume_mm3(tree))
    searched = _pieces_to_search(pieces, inlets_mm)
    ostia = _best_pair(searched, pieces[0], inlets_mm)
    if not ostia:
        ostia = _best_single(searched, lumen_centroid_mm(pieces), inlets_mm)

    rooted = [replace(rerooted(ostium.tree, ostium.point_mm), kind=kind) for kind, ostium in ostia.items()]
    trees = with_tree_names(rooted)
    if len(trees) == 1 and not _is_side_certain(trees[0], inlets_mm):
        trees = (replace(trees[0], name=UNIDENTIFIED),)
    used = {ostium.tree for ostium in ostia.values()}
    loose = [replace(piece, kind=Kind.UNKNOWN) for piece in pieces if piece not in used]
    return replace(case, trees=trees, loose=with_tree_names(loose, "loose"))


def _pieces_to_search(largest_first: list[Tree], inlets_mm: Floats) -> list[Tree]:
    """Return the pieces that may hold an ostium: the largest few, and any that has a known inlet."""
    min_volume_mm3 = MIN_VOLUME_FRACTION * lumen_volume_mm3(largest_first[0])
    large = [tree for tree in largest_first[:MAX_SEARCHED_PIECES] if lumen_volume_mm3(tree) > min_volume_mm3]
    return large + [tree for tree in largest_first if tree not in large and _has_inlet(tree, inlets_mm)]


def _has_inlet(tree: Tree, inlets_mm: Floats) -> bool:
    return bool((curves.norm(tree.rows[:, None, XYZ] - inlets_mm) < INLET_REACH_MM).any())


def _best_pair(trees: list[Tree], largest: Tree, inlets_mm: Floats) -> dict[Kind, OstiumCandidate]:
    """Return the best left and right ostium, preferably with one on the largest tree. Empty if no pair is plausible."""
    candidates = []
    min_left_scores = {}
    for tree in trees:
        tree_candidates = ostium_candidates(tree, lumen_centroid_mm([tree]), inlets_mm)
        candidates += tree_candidates
        min_left_scores[tree] = max(candidate.left_score for candidate in tree_candidates) - MAX_LEFT_SCORE_LOSS

    pairs = [
        (left, right) for left, right in permutations(candidates, 2) if left.left_score > min_left_scores[left.tree]
    ]
    plausible = [pair for pair in pairs if _lie_as_ostia_do(*pair)]
    if not plausible:
        plausible = [pair for pair in pairs if _are_left_and_right_by_course(*pair)]
    if not plausible:
        return {}
    on_largest = [(left, right) for left, right in plausible if largest in (left.tree, right.tree)]
    left, right = max(on_largest or plausible, key=lambda pair: _pair_score(*pair))
    return {Kind.LEFT_CORONARY: left, Kind.RIGHT_CORONARY: right}


def _best_single(trees: list[Tree], centroid_mm: Floats, inlets_mm: Floats) -> dict[Kind, OstiumCandidate]:
    """Return the single best ostium, keyed by its likelier side. The pieces are taken for parts of one tree."""
    candidates = [candidate for tree in trees for candidate in ostium_candidates(tree, centroid_mm, inlets_mm)]
    best = max(candidates, key=lambda candidate: candidate.best_score)
    kind = Kind.LEFT_CORONARY if best.left_score > best.right_score else Kind.RIGHT_CORONARY
    return {kind: best}


def _is_side_certain(tree: Tree, inlets_mm: Floats) -> bool:
    """Return whether a lone tree's side is clear: from its labels, or because it is long and fits that side best."""
    candidates = ostium_candidates(tree, lumen_centroid_mm([tree]), inlets_mm)
    left_score = max(candidate.left_score for candidate in candidates)
    right_score = max(candidate.right_score for candidate in candidates)
    margin = left_score - right_score if tree.kind is Kind.LEFT_CORONARY else right_score - left_score
    # A tree that is labelled as one side scores minus infinity for the other.
    is_labelled = margin == np.inf
    return bool(is_labelled or (margin > MIN_SIDE_MARGIN and tree.length_mm > MIN_IDENTIFIABLE_MM))


def _pair_score(left: OstiumCandidate, right: OstiumCandidate) -> float:
    return left.left_score + right.right_score - _pair_penalty(left, right)


def _pair_penalty(left: OstiumCandidate, right: OstiumCandidate) -> float:
    """Return the negative log-likelihood, up to a constant, of the offset from the left ostium to the right one."""
    return gaussian_penalty(right.point_mm - left.point_mm - LEFT_TO_RIGHT_MM, LEFT_TO_RIGHT_STD_MM)


def _lie_as_ostia_do(left: OstiumCandidate, right: OstiumCandidate) -> bool:
    """Return whether two candidates lie as left and right ostia do. This rejects fragments of a single artery."""
    if left.tree is right.tree or not np.isfinite(left.left_score + right.right_score):
        return False
    are_both_inlets = left.is_inlet and right.is_inlet
    return _pair_penalty(left, right) < MAX_PAIR_PENALTY and (are_both_inlets or _trees_diverge(left, right))


def _are_left_and_right_by_course(left: OstiumCandidate, right: OstiumCandidate) -> bool:
    """Return whether two trees' courses mark them as the left and the right one, even if an ostium is out of place.

    Both must be long, they must run apart, and the left ostium must lie above the middle of the right tree.
    """
    can_be_right_ostium = np.isfinite(right.right_score)
    if left.tree is right.tree or not can_be_right_ostium:
        return False
    are_long = min(left.tree.length_mm, right.tree.length_mm) > MIN_IDENTIFIABLE_MM
    left_starts_high = left.point_mm[2] > right.centroid_mm[2] + SEPARATION_MM / 2
    return bool(are_long and left_starts_high and _trees_diverge(left, right))


def _trees_diverge(left: OstiumCandidate, right: OstiumCandidate) -> bool:
    """Return whether each tree runs off to its own side, and the left one is not too thin."""
    # Coordinates are RAS: index 0 grows to the patient's right, and index 2 upwards.
    centroids_are_apart = right.centroid_mm[0] > left.centroid_mm[0] + SEPARATION_MM
    # A long posterolateral branch pulls the right tree's centroid to the left, so its rightmost point counts too.
    rightward_mm = max(right.centroid_mm[0], right.tree.rows[:, 0].max() - SEPARATION_MM / 2)
    right_runs_right = rightward_mm > left.point_mm[0] + SEPARATION_MM / 2
    right_runs_down = right.centroid_mm[2] < right.point_mm[2] - SEPARATION_MM / 4
    left_runs_left = left.centroid_mm[0] < min(left.point_mm[0], right.point_mm[0] - SEPARATION_MM / 2)
    left_is_wide = left.radius_mm > MIN_LEFT_RADIUS_RATIO * right.radius_mm
    return centroids_are_apart and right_runs_right and right_runs_down and left_runs_left and left_is_wide
