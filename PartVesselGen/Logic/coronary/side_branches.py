"""Names the ramus, the diagonals, the marginals and the arteries at the crux, in a heart of the usual pose.

PDA is the posterior descending artery, and PLB the posterolateral branch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.coronary.tracer import ArteryTracer
from PartVesselGen.Logic.vessels import XYZ, Floats, Kind, Tree, curves

BranchNames = dict[int, str]
"""New vessel names by branch index. An empty name removes the old one."""

RAMUS_MM = 3.0
"""A branch that leaves this near to the left main's fork is a ramus intermedius."""
MIN_DIAGONAL_LEFTWARD = 0.25
"""How much further to the patient's left a diagonal heads than the LAD does. Septals head to the right and down."""
CLEARLY_LEFTWARD = 0.7
"""A branch whose direction has this leftward component is a diagonal, however the LAD heads."""
MAX_DIAGONAL_MM = 90.0
"""Branches that leave the LAD further along are small apical ones, and get no name."""
MARGINAL_DIRECTION = np.array([-0.8, 0.2, -0.55])
"""Marginals head to the left and down, in RAS. Atrial branches head up and to the right."""
MIN_MARGINAL_ALIGNMENT = 0.3
"""The least dot product of a marginal's heading with `MARGINAL_DIRECTION`."""

RIGHT_CRUX_DEPTH_MM = 35.0
"""At the crux the RCA is at least this far below its ostium."""
RIGHT_CRUX_RIGHTWARD_MM = 20.0
"""At the crux the RCA is at most this far to the right of its ostium."""
RIGHT_CRUX_POSTERIOR_MM = 5.0
"""At the crux the RCA is at least this far behind its ostium."""
MIN_RCA_TO_CRUX_MM = 55.0
"""The shortest length of RCA from its ostium to the crux. An earlier fork is that of a marginal branch."""
LEFT_CRUX_DEPTH_MM = 52.0
"""At the crux the LCx is at least this far below the left ostium."""
LEFT_CRUX_LEFTWARD_MM = 8.0
"""At the crux the LCx is at most this far to the left of the left ostium."""
LEFT_CRUX_ANTERIOR_MM = 15.0
"""At the crux the LCx is at most this far in front of the left ostium."""

MIN_PLB_MM = 28.0
"""Beside a PDA that is already named, a shorter branch is only the end of the RCA, as in balanced dominance."""
TO_APEX = curves.unit(np.array([-0.62, 0.7, -0.35]))
"""The RAS direction from the crux to the apex."""
MIN_PDA_ALIGNMENT = 0.45
"""The least cosine between a PDA and the direction to the apex."""


@dataclass(frozen=True, eq=False)
class _ArteryFork:
    """The end of one of an artery's branches."""

    branch: int
    along_mm: float
    """The distance along the artery."""
    offset_mm: Floats
    """The RAS offset from the tree's ostium."""
    side_branches: list[int]
    """The children that are unnamed and long enough for a name, largest first."""


def side_branch_names(trees: Sequence[Tree]) -> list[BranchNames]:
    """Return the new names of each tree's branches. Side branches that already have a name keep it."""
    names: list[BranchNames] = [{} for _ in trees]
    # The right tree comes first, because the left one gets a PDA only if the right has none.
    for number, tree in enumerate(trees):
        if tree.kind is Kind.RIGHT_CORONARY:
            names[number] = _right_tree_names(ArteryTracer(tree))
    had_right_pda = any("R-PDA" in _vessel_names(tree) for tree in trees)
    has_right_pda = had_right_pda or any("R-PDA" in tree_names.values() for tree_names in names)
    for number, tree in enumerate(trees):
        if tree.kind is Kind.LEFT_CORONARY:
            names[number] = _left_tree_names(ArteryTracer(tree), has_right_pda)
    return names


def is_at_right_crux(offset_mm: Floats, along_mm: float) -> bool:
    """Return whether the RCA is at the crux, at this offset from its ostium and this far along it."""
    right, anterior, superior = offset_mm
    return bool(
        superior < -RIGHT_CRUX_DEPTH_MM
        and right < RIGHT_CRUX_RIGHTWARD_MM
        and anterior < -RIGHT_CRUX_POSTERIOR_MM
        and along_mm > MIN_RCA_TO_CRUX_MM
    )


def is_at_left_crux(offset_mm: Floats) -> bool:
    """Return whether the LCx is at the crux, at this offset from the left ostium."""
    right, anterior, superior = offset_mm
    return bool(superior < -LEFT_CRUX_DEPTH_MM and right > -LEFT_CRUX_LEFTWARD_MM and anterior < LEFT_CRUX_ANTERIOR_MM)


def _right_tree_names(tracer: ArteryTracer) -> BranchNames:
    """Name the PDA and the PLB, into which the RCA divides at the crux."""
    tree = tracer.tree
    existing = _vessel_names(tree)
    if "R-PLB" in existing:
        return {}
    if "R-PDA" in existing:
        return _plb_beside_named_pda(tracer)
    for fork in _forks_along(tracer, "RCA"):
        if not is_at_right_crux(fork.offset_mm, fork.along_mm):
            continue
        pda = _find_pda(tracer, fork)
        if pda is None:
            continue
        names = _unnamed_beyond(tree, "RCA", fork)
        plb = tracer.largest([child for child in tree.children[fork.branch] if child != pda])
        if tracer.is_long(plb):
            names |= _named_from(tracer, plb, "R-PLB")
        return names | _named_from(tracer, pda, "R-PDA")
    return {}


def _plb_beside_named_pda(tracer: ArteryTracer) -> BranchNames:
    """Name as the PLB the first unnamed branch that leaves the same fork as the named PDA, if it is long enough."""
    tree = tracer.tree
    pda = next(branch for branch in tree.branches if branch.name == "R-PDA")
    unnamed_siblings = [child for child in tree.children[pda.parent] if not tree.branches[child].name]
    if unnamed_siblings and tracer.subtree_lengths_mm[unnamed_siblings[0]] > MIN_PLB_MM:
        return _named_from(tracer, unnamed_siblings[0], "R-PLB")
    return {}


def _left_tree_names(tracer: ArteryTracer, has_right_pda: bool) -> BranchNames:
    """Name the diagonals, the marginals, the ramus and, in a heart that has no PDA yet, a left PDA."""
    existing = _vessel_names(tracer.tree)
    has_pda = has_right_pda or "L-PDA" in existing
    names: BranchNames = {}
    ramus_candidates: list[int] = []
    diagonals: list[int] = []
    marginals: list[int] = []

    left_main_forks = _forks_along(tracer, "LM")
    for fork in left_main_forks:
        if left_main_forks[-1].along_mm - fork.along_mm < RAMUS_MM:
            ramus_candidates += fork.side_branches

    for fork in _forks_along(tracer, "LAD"):
        if fork.along_mm < RAMUS_MM:
            ramus_candidates += _diagonals_at(tracer, fork)
        elif fork.along_mm < MAX_DIAGONAL_MM:
            diagonals += _diagonals_at(tracer, fork)

    for fork in _forks_along(tracer, "LCx"):
        if is_at_left_crux(fork.offset_mm):
            pda = None if has_pda else _find_pda(tracer, fork)
            if pda is not None:
                names = _unnamed_beyond(tracer.tree, "LCx", fork) | _named_from(tracer, pda, "L-PDA")
                break
        elif fork.along_mm < RAMUS_MM:
            ramus_candidates += _marginals_at(tracer, fork)
        else:
            marginals += _marginals_at(tracer, fork)

    # For each vessel name, the index of the branch with which that vessel starts.
    first_branches = {f"D{number}": branch for number, branch in enumerate(diagonals, 1)}
    first_branches.update(zip(("OM1", "OM2", "L-PLB"), marginals, strict=False))
    if ramus_candidates:
        first_branches["RI"] = tracer.largest(ramus_candidates)
    for name, first in first_branches.items():
        if name not in existing:
            names |= _named_from(tracer, first, name)
    return names


def _diagonals_at(tracer: ArteryTracer, fork: _ArteryFork) -> list[int]:
    """Return the side branches at a fork of the LAD that head further to the patient's left than the LAD does."""
    tree = tracer.tree
    continuations = [child for child in tree.children[fork.branch] if tree.branches[child].name == "LAD"]
    lad = continuations[0] if continuations else fork.branch
    lad_leftward = -tracer.heading(lad)[0]
    min_leftward = min(lad_leftward + MIN_DIAGONAL_LEFTWARD, CLEARLY_LEFTWARD)
    return [child for child in fork.side_branches if -tracer.heading(child)[0] > min_leftward]


def _marginals_at(tracer: ArteryTracer, fork: _ArteryFork) -> list[int]:
    """Return the side branches at a fork of the LCx that head left and down, as obtuse marginals do."""
    return [
        child for child in fork.side_branches if tracer.heading(child) @ MARGINAL_DIRECTION > MIN_MARGINAL_ALIGNMENT
    ]


def _find_pda(tracer: ArteryTracer, fork: _ArteryFork) -> int | None:
    """Return the child of a fork at the crux that runs towards the apex, or None if there is none."""
    children = tracer.tree.children[fork.branch]
    alignments = {child: tracer.heading(child) @ TO_APEX for child in children if tracer.is_long(child)}
    if len(children) < 2 or max(alignments.values(), default=0) < MIN_PDA_ALIGNMENT:
        return None
    return max(alignments, key=lambda child: alignments[child])


def _forks_along(tracer: ArteryTracer, artery: str) -> list[_ArteryFork]:
    """Return the end of each branch of the named artery, from proximal to distal."""
    tree = tracer.tree
    forks = []
    along_mm = 0.0
    for index, branch in enumerate(tree.branches):
        if branch.name != artery:
            continue
        along_mm += branch.length_mm
        sides = [child for child in tree.children[index] if not tree.branches[child].name and tracer.is_long(child)]
        sides.sort(key=lambda child: -tracer.subtree_volumes_mm3[child])
        forks.append(_ArteryFork(index, along_mm, branch.rows[-1, XYZ] - tree.root_mm, sides))
    return forks


def _vessel_names(tree: Tree) -> set[str]:
    return {branch.name for branch in tree.branches}


def _named_from(tracer: ArteryTracer, first: int, name: str) -> BranchNames:
    """Give a name to the vessel that starts with branch `first`, down to its tip."""
    return dict.fromkeys([first, *tracer.follow(first)], name)


def _unnamed_beyond(tree: Tree, artery: str, fork: _ArteryFork) -> BranchNames:
    """Remove an artery's name from its branches beyond a fork."""
    return {index: "" for index, branch in enumerate(tree.branches) if index > fork.branch and branch.name == artery}
