"""Names the arteries of rooted coronary trees from their geometry: the four main ones, and then their side branches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from PartVesselGen.Logic.coronary.ostia import UNIDENTIFIED
from PartVesselGen.Logic.coronary.pose import heart_rotation
from PartVesselGen.Logic.coronary.side_branches import BranchNames, side_branch_names
from PartVesselGen.Logic.coronary.tracer import ArteryTracer
from PartVesselGen.Logic.vessels import Case, Floats, Kind, NameSource, Tree
from PartVesselGen.Logic.vessels.rewiring import rerooted

MAX_LEFT_MAIN_MM = 40.0
MIN_DIVERGENCE = 0.3
"""The anterior component of the LAD's heading exceeds that of the LCx by at least this much."""
MAX_LCX_ANTERIOR = -0.2
"""The LCx heads backwards: the anterior component of its heading is below this."""
RELAXED_MAX_LCX_ANTERIOR = 0.1
"""An LCx that gets far behind its fork, or is wide, may head this far forwards. A ramus or a diagonal is neither."""
LCX_BEHIND_MM = 20.0
"""An LCx is far behind its fork once it lies this far posterior to it."""
LCX_RADIUS_RATIO = 0.8
"""An LCx is wide if its radius exceeds this fraction of the LAD's."""
_ANTERIOR_AXIS = 1
"""The index of the anterior axis in RAS."""


@dataclass(frozen=True)
class _LeftMainFork:
    """A possible division of the left main into the LAD and the LCx, by branch indices."""

    score: float
    left_main: list[int]
    lad: int
    lcx: int


def with_vessel_names(case: Case) -> Case:
    """Return the case with its coronary arteries named, replacing any earlier names. An uncertain one gets no name."""
    rotation = heart_rotation(case.pieces)
    trees = tuple(_with_main_names(tree, rotation) if tree.kind.anatomy == "coronary" else tree for tree in case.trees)
    return with_side_names(replace(case, trees=trees, name_source=NameSource.GEOMETRY), rotation)


def with_side_names(case: Case, rotation: Floats) -> Case:
    """Name the side branches of the named main arteries. The `rotation` turns the heart to its usual pose."""
    names = side_branch_names([tree.transformed(rotation) for tree in case.trees])
    return replace(case, trees=tuple(map(_renamed, case.trees, names)))


def _renamed(tree: Tree, names: BranchNames) -> Tree:
    branches = [replace(branch, name=names.get(index, branch.name)) for index, branch in enumerate(tree.branches)]
    return replace(tree, branches=tuple(branches))


def _with_main_names(tree: Tree, rotation: Floats) -> Tree:
    """Return the tree with its old vessel names removed, and the RCA, or the LM, LAD and LCx, named afresh."""
    unnamed = _renamed(tree, dict.fromkeys(range(len(tree.branches)), ""))
    # Rebuilding the tree merges the branches that were split only because their names differed.
    tree = rerooted(unnamed, tree.root_mm)
    if tree.name == UNIDENTIFIED:
        return tree
    tracer = ArteryTracer(tree.transformed(rotation))
    if tree.kind is Kind.RIGHT_CORONARY:
        return _renamed(tree, dict.fromkeys(tracer.follow(-1, "RCA"), "RCA"))
    return _renamed(tree, _left_tree_names(tracer))


def _left_tree_names(tracer: ArteryTracer) -> BranchNames:
    """Name the LM, LAD and LCx. The left main ends at the fork that best splits anterior from posterior."""
    fork = max(_possible_left_main_forks(tracer), key=lambda fork: fork.score, default=None)
    if fork is None:  # With one of the two arteries missing, nothing tells which the other is, or where it starts.
        return {}
    names = dict.fromkeys(fork.left_main, "LM")
    names |= dict.fromkeys([fork.lad, *tracer.follow(fork.lad, "LAD")], "LAD")
    names |= dict.fromkeys([fork.lcx, *tracer.follow(fork.lcx, "LCx")], "LCx")
    return names


def _possible_left_main_forks(tracer: ArteryTracer) -> Iterator[_LeftMainFork]:
    """Walk down the largest branches from the root, and yield each pair of children that could be the LAD and LCx."""
    tree = tracer.tree
    trunk: list[int] = []
    trunk_mm = 0.0
    children = tree.children[-1]
    while children and trunk_mm < MAX_LEFT_MAIN_MM:
        for lad, lcx in permutations(children, 2):
            divergence = tracer.heading(lad)[_ANTERIOR_AXIS] - tracer.heading(lcx)[_ANTERIOR_AXIS]
            are_long = tracer.is_long(lad) and tracer.is_long(lcx)
            if divergence > MIN_DIVERGENCE and are_long and _may_be_lcx(tracer, lcx, lad):
                smaller_volume_mm3 = min(tracer.subtree_volumes_mm3[lad], tracer.subtree_volumes_mm3[lcx])
                yield _LeftMainFork(divergence**2 * smaller_volume_mm3, list(trunk), lad, lcx)
        largest = tracer.largest(children)
        trunk.append(largest)
        trunk_mm += tree.branches[largest].length_mm
        children = tree.children[largest]


def _may_be_lcx(tracer: ArteryTracer, first: int, lad: int) -> bool:
    """Return whether the vessel that starts with branch `first` heads backwards as an LCx does."""
    branches = [tracer.tree.branches[index] for index in (first, *tracer.follow(first, "LCx"))]
    rearmost_mm = min(branch.points_mm[:, _ANTERIOR_AXIS].min() for branch in branches)
    gets_behind = branches[0].points_mm[0, _ANTERIOR_AXIS] - rearmost_mm > LCX_BEHIND_MM
    is_wide = tracer.radius_mm(first) > LCX_RADIUS_RATIO * tracer.radius_mm(lad)
    max_anterior = RELAXED_MAX_LCX_ANTERIOR if is_wide or gets_behind else MAX_LCX_ANTERIOR
    return bool(tracer.heading(first)[_ANTERIOR_AXIS] < max_anterior)
