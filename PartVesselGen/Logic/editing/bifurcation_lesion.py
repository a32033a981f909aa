"""Inserts a stenosis at a fork, in those of its three limbs that a Medina class names.

If the vessel is narrowed on both sides of the fork, the throat is the fork itself, and the side branch's mouth narrows
too.
"""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.editing.lesion_insertion import LesionParameters, insert_lesion, shoulder_mm
from PartVesselGen.Logic.measures.paths import VesselPath, branch_path
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, curves

MEDINA_CLASSES = "111", "110", "101", "011", "100", "010", "001"
"""Each digit says whether one limb is narrowed: the vessel before the fork, the vessel after it, the side branch."""
MIN_SIDE_SHARE = 0.75
"""Without a place, a fork is drawn among those whose side branch is at least this wide, relative to the widest."""


def bifurcations(path: VesselPath, range_mm: tuple[float, float] | None) -> list[float]:
    """Return the distances of a vessel's forks with a major side branch, within a range or else nearest to a place."""
    sides = _side_branches(path)
    if range_mm and range_mm[0] == range_mm[1]:
        return sorted(sides, key=lambda at_mm: abs(at_mm - range_mm[0]))[:1]
    if range_mm:
        sides = {at_mm: side for at_mm, side in sides.items() if range_mm[0] <= at_mm <= range_mm[1]}
    radii_mm = {at_mm: curves.median(path.tree.branches[side].radii_mm) for at_mm, side in sides.items()}
    return [at_mm for at_mm, radius_mm in radii_mm.items() if radius_mm >= MIN_SIDE_SHARE * max(radii_mm.values())]


def insert_bifurcation_lesion(case: Case, path: VesselPath, params: LesionParameters, medina: str) -> Case:
    """Insert a stenosis into the vessel at the fork at `params.at_mm`, another into its side branch, or both."""
    side = _side_branches(path).get(params.at_mm)
    if side is None:
        raise InputError(f"there is no fork at {params.at_mm:.3g} mm along {path.label}. Give its vessel.")
    is_before, is_after, is_in_side = (digit == "1" for digit in medina)
    near_mm = min(shoulder_mm(path, params.at_mm), params.length_mm / 2)
    if is_before and is_after:
        case = insert_lesion(
            case, path, replace(params, before_mm=min(params.length_mm / 2, max(params.at_mm, near_mm)))
        )
    elif is_before:
        at_mm = max(params.at_mm - near_mm, params.at_mm / 2)
        before_mm = min(params.length_mm - near_mm, max(at_mm, near_mm))
        case = insert_lesion(case, path, replace(params, at_mm=at_mm, before_mm=before_mm))
    elif is_after:
        case = _with_ostial_stenosis(case, path, _next_branch(path, side), params, near_mm)
    return _with_ostial_stenosis(case, path, side, params, near_mm) if is_in_side else case


def _with_ostial_stenosis(case: Case, path: VesselPath, branch: int, params: LesionParameters, at_mm: float) -> Case:
    limb = branch_path(case[path.tree.name], branch)
    limb = replace(limb, stop_mm=limb.start_mm + max(limb.length_mm, at_mm))  # It may fork again at once.
    return insert_lesion(case, limb, replace(params, at_mm=at_mm, before_mm=at_mm))


def _next_branch(path: VesselPath, side: int) -> int:
    return path.branch_ids[path.branch_ids.index(path.tree.branches[side].parent) + 1]


def _side_branches(path: VesselPath) -> dict[float, int]:
    """Return the side branch that feeds the most at each of a vessel's forks, by the distance along the vessel."""
    tree = path.tree
    volumes_mm3 = tree.subtree_sums(np.array([branch.volume_mm3 for branch in tree.branches]))
    sides = {}
    for index in path.own_branch_ids:
        others = [child for child in tree.children[index] if child not in path.branch_ids]
        if others:
            at_mm = path.branch_starts_mm[index] + tree.branches[index].length_mm - path.start_mm
            sides[min(at_mm, path.length_mm)] = max(others, key=lambda child: volumes_mm3[child])
    return sides
