"""Scores the ends and forks of a tree as the left or the right coronary ostium, in a heart of the usual pose."""

import re
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Tree, curves
from PartVesselGen.Logic.vessels.rewiring import free_ends

LEFT_CENTROID_MM = np.array([-28.0, 3.0, -14.0])
"""The mean RAS offset from the left ostium to the centroid of its tree."""
RIGHT_CENTROID_MM = np.array([18.0, 0.0, -35.0])
"""The mean RAS offset from the right ostium to the centroid of its tree."""
CENTROID_STD_MM = 16.0
"""The standard deviation of the offset from either ostium to the centroid of its tree."""
END_RADIUS_LENGTH_MM = 6
"""An end's radius is the median over this length."""
FORK_SCORE_PENALTY = 2.5
"""A fork scores this much less than a free end. It is the ostium only where the left main is very short."""
DEPTH_SCALE_MM = 20
"""Ostia lie high, so the score falls by 1 for each such distance below the top of the tree."""
INLET_BONUS = 30
"""The score that a candidate gains by lying exactly at a known inlet."""
INLET_DECAY_MM = 8
"""The bonus for lying near a known inlet falls by a factor of e over this distance."""
INLET_REACH_MM = 3.0
"""A point this near to a known inlet counts as that inlet."""
MAX_CANDIDATES = 12
"""The number of candidates that are kept for each tree."""

_LEFT_NAMES = re.compile(r"LM|LAD|LCx|RI|(D|OM)\d|L-.*")
_RIGHT_NAMES = re.compile(r"RCA|R-.*")


@dataclass(frozen=True)
class OstiumCandidate:
    """A possible ostium, with log-likelihood scores for being the left one and for being the right one."""

    tree: Tree
    point_mm: Floats
    centroid_mm: Floats
    radius_mm: float
    left_score: float
    right_score: float
    is_inlet: bool
    """Whether it is known to be an inlet, from the aorta or from the user."""

    @property
    def best_score(self) -> float:
        return max(self.left_score, self.right_score)


def ostium_candidates(tree: Tree, centroid_mm: Floats, inlets_mm: Floats) -> list[OstiumCandidate]:
    """Return a tree's best candidates, best first.

    A good candidate is wide, feeds a large tree, lies high, is near a known inlet, and has the usual offset from
    `centroid_mm`. A tree whose labels are mostly those of one side scores minus infinity for the other.
    """
    wide_radius_mm = np.percentile(tree.rows[:, RADIUS], 90)
    top_mm = tree.rows[:, 2].max()
    volume_score = 2 * np.log(lumen_volume_mm3(tree))
    is_labelled_left = _is_mostly_named(tree, _LEFT_NAMES)
    is_labelled_right = _is_mostly_named(tree, _RIGHT_NAMES)

    candidates = []
    for rows, penalty in _sites(tree, wide_radius_mm):
        point_mm = rows[0, XYZ]
        relative_radius = min(float(np.median(rows[:, RADIUS])) / wide_radius_mm, 1)
        to_inlet_mm = curves.norm(inlets_mm - point_mm).min(initial=np.inf)
        score = 3 * np.log(relative_radius) - penalty + volume_score
        score -= (top_mm - point_mm[2]) / DEPTH_SCALE_MM
        score += INLET_BONUS * np.exp(-to_inlet_mm / INLET_DECAY_MM)
        left_score = score - gaussian_penalty(centroid_mm - point_mm - LEFT_CENTROID_MM, CENTROID_STD_MM)
        right_score = score - gaussian_penalty(centroid_mm - point_mm - RIGHT_CENTROID_MM, CENTROID_STD_MM)
        candidate = OstiumCandidate(
            tree=tree,
            point_mm=point_mm,
            centroid_mm=centroid_mm,
            radius_mm=relative_radius * wide_radius_mm,
            left_score=-np.inf if is_labelled_right else left_score,
            right_score=-np.inf if is_labelled_left else right_score,
            is_inlet=to_inlet_mm < INLET_REACH_MM,
        )
        candidates.append(candidate)
    return sorted(candidates, key=lambda candidate: -candidate.best_score)[:MAX_CANDIDATES]


def gaussian_penalty(error_mm: Floats, std_mm: float) -> float:
    """Return the negative log-likelihood of an error under an isotropic Gaussian, up to a constant."""
    return float(curves.norm(error_mm) / std_mm) ** 2 / 2


def lumen_volume_mm3(tree: Tree) -> float:
    return sum(branch.volume_mm3 for branch in tree.branches)


def lumen_centroid_mm(trees: list[Tree]) -> Floats:
    """Return the centre of mass of the trees' lumens."""
    rows = np.concatenate([curves.resample_by_step(branch.rows, 1.0) for tree in trees for branch in tree.branches])
    return np.average(rows[:, XYZ], axis=0, weights=rows[:, RADIUS] ** 2)


def _is_mostly_named(tree: Tree, names: re.Pattern[str]) -> bool:
    """Return whether over half of the tree's length has a vessel name that matches the pattern."""
    named_mm = sum(branch.length_mm for branch in tree.branches if names.fullmatch(branch.name))
    return named_mm > tree.length_mm / 2


def _sites(tree: Tree, wide_radius_mm: float) -> list[tuple[Floats, float]]:
    """Return the possible ostium sites, which are the free ends and the forks, as (centerline rows, score penalty).

    A site's position is its first row. A fork that has a left main before it is left out, so that the left main is
    kept.
    """
    ends = free_ends(tree)
    sites = [(line[curves.arc_lengths(line) < END_RADIUS_LENGTH_MM], 0.0) for line in ends]
    left_main_forks_mm = [line[-1, XYZ] for line in ends if _looks_like_left_main(line, wide_radius_mm)]
    for parent, children in tree.children.items():
        if len(children) < 2:
            continue
        fork = tree.branches[parent].rows[-1:] if parent >= 0 else tree.rows[:1]
        if not any(np.allclose(fork[0, XYZ], point_mm) for point_mm in left_main_forks_mm):
            sites.append((fork, FORK_SCORE_PENALTY))
    return sites


def _looks_like_left_main(line: Floats, wide_radius_mm: float) -> bool:
    """Return whether a terminal branch, given from its free end, is thick and runs from its fork towards the aorta."""
    fork_to_end = line[0, XYZ] - line[-1, XYZ]
    is_thick = curves.median(line[:, RADIUS]) > 0.75 * wide_radius_mm
    runs_rightward = fork_to_end[0] > 0.4 * curves.norm(fork_to_end)
    return bool(is_thick and runs_rightward)
