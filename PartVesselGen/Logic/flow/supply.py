"""Works out where the pressure is known, and which gaps the blood gets around by way of a graft or a circle of Willis.

A gap in a mask is an occlusion or a fault of the segmentation, so the pressure beyond it is unknown. If a graft leads
around it, the vessel beyond has a supply that can be seen. The gap is then taken as closed.

So an artery that is occluded before its anastomosis has the FFR from its graft alone, and one whose graft has a gap has
the FFR without the graft. With both, it has none. A graft's visible start has the aortic pressure, which leaves out any
loss upstream: about 0.025 of FFR for 50 mm of a 2.6 mm graft that carries 2 mL/s.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from PartVesselGen.Logic.coronary.anastomoses import Anastomosis, anastomoses_of, attachments, grafts_of
from PartVesselGen.Logic.coronary.heart import Heart
from PartVesselGen.Logic.findings.reading import Findings
from PartVesselGen.Logic.findings.reasons import Cause
from PartVesselGen.Logic.flow.lumens import BranchLumen
from PartVesselGen.Logic.vessels import Bools, Case, Tree

BranchEnd = tuple[Tree, int]
"""A piece, and the branch that ends at this place. -1 stands for the root."""
_AORTA = "aorta"


@dataclass(frozen=True, eq=False)
class BranchSupply:
    """How the blood gets to the points of one branch's lumen."""

    is_known: Bools
    """Which points an inlet reaches without passing a gap, or a narrowing that is not assessable."""
    is_direct: Bools
    """Which points the root of their own tree reaches in that way."""
    closed_step: int | None
    """The step, from this point to the next, that no blood crosses."""
    notes: tuple[Cause, ...]
    """What is assumed of the grafts that lead to it."""


def branch_supplies(findings: Findings, lumens: Mapping[Tree, Sequence[BranchLumen]]) -> dict[Tree, list[BranchSupply]]:
    """Return the supply of each branch of the pieces that have `lumens`."""
    case = findings.case
    anastomoses = anastomoses_of(case)
    has_detours = bool(anastomoses) or case.anatomy == "brain"
    # Without grafts or a circle of Willis, each piece is judged on its own, from its root.
    inlets = [piece for piece in lumens if piece in case.trees or not has_detours]
    roots = [tree for tree in inlets if findings.anatomy_for(tree).has_known_origin(tree)]
    links: list[tuple[BranchEnd, BranchEnd]] = []
    if has_detours:
        for connection in case.connections:
            if connection in lumens:
                links += zip([(connection, -1), (connection, 0)], attachments(case, connection), strict=True)
    direct = _reached_ends(lumens, roots, [])
    reached = _reached_ends(lumens, roots, links)
    notes = _graft_notes(case, anastomoses, direct)

    supplies: dict[Tree, list[BranchSupply]] = {}
    for tree, tree_lumens in lumens.items():
        supplies[tree] = []
        for index, (branch, lumen) in enumerate(zip(tree.branches, tree_lumens, strict=True)):
            start = tree, branch.parent
            is_doubtful = lumen.may_hide_lesion
            is_clear_of_start = ~np.logical_or.accumulate(is_doubtful)
            is_clear_of_end = ~np.logical_or.accumulate(is_doubtful[::-1])[::-1]
            is_known = is_clear_of_start & (start in reached)
            closed_step = None
            if (tree, index) in reached:
                is_known |= is_clear_of_end
                if is_doubtful.any():
                    closed_step = min(int(np.flatnonzero(is_doubtful)[-1]), len(is_doubtful) - 2)
                elif branch.parent < 0 and tree in inlets and tree not in roots:
                    closed_step = 0  # The artery's origin is missing, so its root is no inlet.
            notes[tree, index] = [*notes[start], *notes[tree, index]]
            is_direct = is_clear_of_start & (start in direct)
            supplies[tree].append(BranchSupply(is_known, is_direct, closed_step, tuple(dict.fromkeys(notes[start]))))
    return supplies


def _graft_notes(
    case: Case, anastomoses: Sequence[Anastomosis], direct: Collection[BranchEnd]
) -> defaultdict[BranchEnd, list[Cause]]:
    """Return what is assumed of each graft, at its root and where it joins an artery."""
    notes = defaultdict(list)
    heart = Heart(case)
    for graft in grafts_of(case):
        if heart.has_unseen_start(graft):
            notes[graft, -1].append(Cause.GRAFT_START_UNSEEN)
    for each in anastomoses:
        is_open = (each.graft, each.graft_branch) in direct
        notes[each.artery, each.artery_branch] += notes[each.graft, -1] if is_open else [Cause.GRAFT_TAKEN_AS_CLOSED]
    return notes


def _reached_ends(
    lumens: Mapping[Tree, Sequence[BranchLumen]],
    roots: Collection[Tree],
    links: Sequence[tuple[BranchEnd, BranchEnd]],
) -> set[BranchEnd]:
    """Return the branch ends that these trees' roots reach, by the links and by branches that can hide no lesion."""
    ends = [(tree, index) for tree in lumens for index in range(-1, len(tree.branches))]
    joined = DisjointSet([_AORTA, *ends])
    for tree in roots:
        joined.merge(_AORTA, (tree, -1))
    for one, other in links:
        joined.merge(one, other)
    for tree, tree_lumens in lumens.items():
        for index, lumen in enumerate(tree_lumens):
            if not lumen.may_hide_lesion.any():
                joined.merge((tree, tree.branches[index].parent), (tree, index))
    return {end for end in ends if joined.connected(_AORTA, end)}
