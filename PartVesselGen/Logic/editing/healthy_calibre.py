"""Gives a generated case a calibre that never dips, as a healthy twin must have."""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.findings.anatomies import anatomy_of
from PartVesselGen.Logic.findings.reading import paths_to_grade
from PartVesselGen.Logic.measures.lumen_profile import LumenProfiles
from PartVesselGen.Logic.vessels import RADIUS, Case

MAX_FILLS = 4
DIP_TOLERANCE = 0.05
"""A fill can raise the fitted reference, so it is repeated until no radius grows by more than this share."""


def with_dips_filled(case: Case) -> Case:
    """Return a case of round tubes with each vessel widened to its reference diameter, wherever it is thinner.

    A model reproduces the dips that are too mild to be lesions, and its smooth calibre rings beside them. Widening only
    what is graded as a lesion would leave every dip of up to 25%.
    """
    for _ in range(MAX_FILLS):
        filled = _filled_once(case)
        pairs = zip(filled.pieces, case.pieces, strict=True)
        growth = max((new.rows[:, RADIUS] / old.rows[:, RADIUS]).max() for new, old in pairs) - 1
        case = filled
        if growth < DIP_TOLERANCE:
            break
    return case


def _filled_once(case: Case) -> Case:
    """Widen each branch to the greatest of the references of the paths that run through it."""
    profiles = LumenProfiles(anatomy_of(case).widest_healthy_mm())
    branches = {tree: list(tree.branches) for tree in case.pieces}
    for path in paths_to_grade(case).values():
        profile = profiles.of(path.tree, path.branch_ids)
        for index in path.branch_ids:
            branch = branches[path.tree][index]
            distances_mm = path.branch_starts_mm[index] + branch.arcs_mm
            reference_mm = np.interp(distances_mm, profile.distances_mm, profile.reference_mm)
            rows = branch.rows.copy()
            rows[:, RADIUS] = np.maximum(branch.radii_mm, reference_mm / 2)
            branches[path.tree][index] = replace(branch, rows=rows)
    return case.with_pieces([replace(tree, branches=tuple(branches[tree])) for tree in case.pieces])
