"""Replaces a case's radii with area-equivalent ones, for the measures that assume round tubes.

A case's own radii are those of inscribed spheres, which are smaller wherever the lumen is not round.
"""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.findings.reading import Findings, read_findings
from PartVesselGen.Logic.measures.lumen_profile import area_equivalent_radii
from PartVesselGen.Logic.vessels import AREA, RADIUS, Branch, Case, Floats, Tree, curves


def has_measured_areas(case: Case) -> bool:
    """Whether any cross-section of the case has a measured area. If not, only its inscribed radii are known."""
    return any((tree.rows[:, AREA] > 0).any() for tree in case.pieces)


def lumen_tubes(findings: Findings) -> Case:
    """Return the case as round tubes, with the diameter that grading and flow use."""
    if not has_measured_areas(findings.case):
        return findings.case
    graded_radii: dict[tuple[Tree, int], Floats] = {}
    for vessel in findings.graded.values():
        tree = vessel.path.tree
        for index in vessel.path.own_branch_ids:
            distances = vessel.path.branch_starts_mm[index] + curves.arc_lengths(tree.branches[index].rows)
            diameters = np.interp(distances, vessel.profile.distances_mm, vessel.profile.diameters_mm)
            graded_radii.setdefault((tree, index), diameters / 2)
    pieces = []
    for tree in findings.case.pieces:
        branches = []
        for index, branch in enumerate(tree.branches):
            is_graded = (tree, index) in graded_radii
            radii = graded_radii[tree, index] if is_graded else area_equivalent_radii(branch.rows)
            branches.append(_round_tube(branch, radii))
        pieces.append(replace(tree, branches=tuple(branches)))
    return findings.case.with_pieces(pieces)


def as_lumen_tubes(case: Case) -> Case:
    """Grade a case and return its `lumen_tubes`. A case without measured areas is returned as it is."""
    return lumen_tubes(read_findings(case)) if has_measured_areas(case) else case


def inscribed_tubes(case: Case) -> Case:
    """Return the case as round tubes, with the diameter of its inscribed spheres."""
    if not has_measured_areas(case):
        return case
    pieces = [
        replace(tree, branches=tuple(_round_tube(branch, branch.radii_mm) for branch in tree.branches))
        for tree in case.pieces
    ]
    return case.with_pieces(pieces)


def _round_tube(branch: Branch, radii_mm: Floats) -> Branch:
    rows = branch.rows.copy()
    rows[:, RADIUS] = radii_mm
    rows[:, AREA] = np.nan
    return replace(branch, rows=rows)
