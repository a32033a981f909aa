"""Cuts a whole brain down to what a patient's segmentation shows, which is often only the circle of Willis."""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.brain.arteries import COMMUNICATING_ARTERIES, INLETS
from PartVesselGen.Logic.vessels import Branch, Case, Tree

LEAST_INLET_MM = 1.0
"""So much of an inlet's first branch is always kept, as the tree needs it for a root."""


def cropped_like(patient: Case, brain: Case) -> Case:
    """Return a brain in which each named artery reaches only as far from the circle as the patient's does."""
    reaches_mm = _reaches_mm(patient)
    own_reaches_mm = _reaches_mm(brain)
    kinds = {tree.kind for tree in patient.trees}
    trees = []
    for tree in brain.trees:
        inlet = tree.branches[0].name
        if tree.kind in kinds:
            trees.append(_cropped(tree, reaches_mm, own_reaches_mm[inlet] - reaches_mm.get(inlet, 0.0)))
    return replace(brain, trees=tuple(trees))


def _starts_mm(tree: Tree) -> list[float]:
    """Return the distance of each branch's start from that of its named artery."""
    starts_mm: list[float] = []
    for branch in tree.branches:
        parent = tree.branches[branch.parent]
        continues = branch.parent >= 0 and parent.name == branch.name
        starts_mm.append(starts_mm[branch.parent] + parent.length_mm if continues else 0.0)
    return starts_mm


def _reaches_mm(case: Case) -> dict[str, float]:
    reaches_mm: dict[str, float] = {}
    for tree in case.trees:
        for branch, start_mm in zip(tree.branches, _starts_mm(tree), strict=True):
            reaches_mm[branch.name] = max(reaches_mm.get(branch.name, 0.0), start_mm + branch.length_mm)
    return reaches_mm


def _cropped(tree: Tree, reaches_mm: dict[str, float], inlet_excess_mm: float) -> Tree:
    branches: list[Branch] = []
    new_indices = {-1: -1}  # For the branches that keep their ends, and so their children.
    for index, (branch, start_mm) in enumerate(zip(tree.branches, _starts_mm(tree), strict=True)):
        is_link = branch.name in INLETS or branch.name in COMMUNICATING_ARTERIES
        stop_mm = np.inf if is_link else reaches_mm.get(branch.name, 0.0) - start_mm
        first_mm = min(inlet_excess_mm, branch.length_mm - LEAST_INLET_MM) if branch.parent < 0 else 0.0
        arcs_mm = branch.arcs_mm
        is_kept = (arcs_mm <= stop_mm) & (np.append(arcs_mm[1:], np.inf) > first_mm)
        if branch.parent in new_indices and is_kept.sum() > 1:
            if is_kept[-1]:
                new_indices[index] = len(branches)
            branches.append(Branch(branch.rows[is_kept], new_indices[branch.parent], branch.name))
    return replace(tree, branches=tuple(branches))
