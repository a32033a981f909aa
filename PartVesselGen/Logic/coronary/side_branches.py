"""Names the ramus, the diagonals, the marginals and the arteries at the crux, in a heart of the usual pose."""

from collections.abc import Iterator, Sequence

import numpy as np

from PartVesselGen.Logic.coronary.tracer import ArteryTracer
from PartVesselGen.Logic.vessels import XYZ, Floats, Kind, Tree, curves

RAMUS_MM = 3.0
"""A branch that leaves this near to the left main's fork is a ramus intermedius."""
MIN_DIAGONAL_LEFTWARD = 0.25
"""How much further to the patient's left a diagonal heads than the LAD does. Septals head to the right and down."""
MAX_DIAGONAL_MM = 90.0
"""Later branches of the LAD are apical twigs."""
TO_APEX = curves.unit(np.array([-0.62, 0.7, -0.35]))
CRUX_DEPTH_MM, CRUX_RIGHTWARD_MM, CRUX_POSTERIOR_MM = 35.0, 20.0, 5.0
"""At the crux the RCA is this far below its ostium, at most this far to its right, and this far behind it."""
MIN_CRUX_MM = 55.0
"""No RCA gets round the heart in less. An earlier fork is that of a marginal branch."""
LEFT_CRUX_DEPTH_MM, LEFT_CRUX_LEFTWARD_MM, LEFT_CRUX_ANTERIOR_MM = 52.0, 8.0, 15.0
"""At the crux the LCx is this far below the left ostium, and at most this far to its left and in front of it."""
MIN_PLB_MM = 28.0
"""Beside a PDA that has its name, a shorter branch only ends the RCA, as in balanced dominance."""
MIN_PDA_ALIGNMENT = 0.45
"""The least cosine between a posterior descending artery and the way to the apex."""


def side_branch_names(trees: Sequence[Tree]) -> list[dict[int, str]]:
    """For each tree, the new names of its branches. Side branches that already have a name keep it."""
    tracers = [ArteryTracer(tree) for tree in trees]
    names = [_right_names(each) if each.tree.kind is Kind.RIGHT_CORONARY else {} for each in tracers]
    taken = {*(name for found in names for name in found.values()), *(b.name for tree in trees for b in tree.branches)}
    for tracer, found in zip(tracers, names, strict=True):
        found |= _left_names(tracer, "R-PDA" in taken) if tracer.tree.kind is Kind.LEFT_CORONARY else {}
    return names


def is_at_right_crux(offset_mm: Floats, along_mm: float) -> bool:
    """Whether the RCA is at the crux at this offset from its ostium, and this far along it."""
    right, anterior, superior = offset_mm
    is_there = superior < -CRUX_DEPTH_MM and right < CRUX_RIGHTWARD_MM and anterior < -CRUX_POSTERIOR_MM
    return bool(is_there and along_mm > MIN_CRUX_MM)


def is_at_left_crux(offset_mm: Floats) -> bool:
    return bool(
        offset_mm[2] < -LEFT_CRUX_DEPTH_MM
        and offset_mm[0] > -LEFT_CRUX_LEFTWARD_MM
        and offset_mm[1] < LEFT_CRUX_ANTERIOR_MM
    )


def _forks(tracer: ArteryTracer, artery: str) -> Iterator[tuple[float, int, list[int]]]:
    """For each branch of an artery: the distance along the artery of its end, its index, and its unnamed children."""
    distance, branches = 0.0, tracer.tree.branches
    for index in (index for index, branch in enumerate(branches) if branch.name == artery):
        distance += branches[index].length_mm
        children = [
            child for child in tracer.tree.children[index] if not branches[child].name and tracer.is_long(child)
        ]
        yield distance, index, sorted(children, key=lambda child: -tracer.volumes[child])


def _vessel(tracer: ArteryTracer, first: int, name: str) -> dict[int, str]:
    return dict.fromkeys([first, *tracer.follow(first)], name)


def _pda_at(tracer: ArteryTracer, fork: int) -> int | None:
    """The child of a fork at the crux that runs towards the apex, if there is one."""
    children = [child for child in tracer.tree.children[fork] if tracer.is_long(child)]
    alignments = {child: tracer.heading(child) @ TO_APEX for child in children}
    if len(tracer.tree.children[fork]) < 2 or max(alignments.values(), default=0) < MIN_PDA_ALIGNMENT:
        return None
    return max(alignments, key=alignments.__getitem__)


def _cleared(tracer: ArteryTracer, artery: str, fork: int) -> dict[int, str]:
    return {index: "" for index, branch in enumerate(tracer.tree.branches) if index > fork and branch.name == artery}


def _right_names(tracer: ArteryTracer) -> dict[int, str]:
    """The RCA ends at the crux, in the posterior descending artery (PDA) and the posterolateral branch (PLB)."""
    tree = tracer.tree
    if any(branch.name == "R-PLB" for branch in tree.branches):
        return {}
    if first := next((branch for branch in tree.branches if branch.name == "R-PDA"), None):
        others = [child for child in tree.children[first.parent] if not tree.branches[child].name]
        return _vessel(tracer, others[0], "R-PLB") if others and tracer.lengths[others[0]] > MIN_PLB_MM else {}
    for distance, fork, _ in _forks(tracer, "RCA"):
        is_at_crux = is_at_right_crux(tree.branches[fork].rows[-1, XYZ] - tree.root_mm, distance)
        if is_at_crux and (pda := _pda_at(tracer, fork)) is not None:
            onward = max((child for child in tree.children[fork] if child != pda), key=lambda c: tracer.volumes[c])
            posterolateral = _vessel(tracer, onward, "R-PLB") if tracer.is_long(onward) else {}
            return _cleared(tracer, "RCA", fork) | posterolateral | _vessel(tracer, pda, "R-PDA")
    return {}


def _left_names(tracer: ArteryTracer, has_right_pda: bool) -> dict[int, str]:
    tree, names = tracer.tree, {}
    diagonals: list[int] = []
    marginals: list[int] = []
    main = list(_forks(tracer, "LM"))
    rami = [child for distance, _, children in main for child in children if main[-1][0] - distance < RAMUS_MM]
    for distance, fork, children in _forks(tracer, "LAD"):
        onward = next((child for child in tree.children[fork] if tree.branches[child].name == "LAD"), fork)
        least = MIN_DIAGONAL_LEFTWARD - tracer.heading(onward)[0]
        leftward = [child for child in children if -tracer.heading(child)[0] > min(least, 0.7)]
        (rami if distance < RAMUS_MM else diagonals).extend(leftward * (distance < MAX_DIAGONAL_MM))
    has_pda = has_right_pda or any(branch.name == "L-PDA" for branch in tree.branches)
    for distance, fork, children in _forks(tracer, "LCx"):
        if is_at_left_crux(tree.branches[fork].rows[-1, XYZ] - tree.root_mm):
            if not has_pda and (pda := _pda_at(tracer, fork)) is not None:
                names = _cleared(tracer, "LCx", fork) | _vessel(tracer, pda, "L-PDA")
                break
            continue
        # Atrial branches head up and to the right.
        lateral = [child for child in children if tracer.heading(child) @ [-0.8, 0.2, -0.55] > 0.3]
        (rami if distance < RAMUS_MM else marginals).extend(lateral)
    found = {f"D{order}": first for order, first in enumerate(diagonals, 1)}
    found |= dict(zip(("OM1", "OM2", "L-PLB"), marginals, strict=False))
    found |= {"RI": max(rami, key=lambda first: tracer.volumes[first])} if rami else {}
    taken = {branch.name for branch in tree.branches}
    for name in (name for name in found if name not in taken):
        names |= _vessel(tracer, found[name], name)
    return names
