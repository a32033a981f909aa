"""Names the arteries of rooted coronary trees by the territories that they run in, wherever they start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.anastomoses import with_graft_names
from PartVesselGen.Logic.coronary.labelling import Labeller, Labelling, label_heart, label_hearts, labelled_pieces
from PartVesselGen.Logic.coronary.main_arteries import loose_artery_names, main_artery_names
from PartVesselGen.Logic.coronary.ostia import UNIDENTIFIED
from PartVesselGen.Logic.coronary.side_branches import side_branch_names
from PartVesselGen.Logic.coronary.small_branches import small_branch_names
from PartVesselGen.Logic.coronary.territories import LATERAL_WALL, SUPPLIED_BY, Territory, territory_of
from PartVesselGen.Logic.coronary.territory_tree import BranchNames, TerritoryTree
from PartVesselGen.Logic.vessels import XYZ, Case, Kind, NameSource, Tree, curves
from PartVesselGen.Logic.vessels.kinds import NATIVE_KINDS
from PartVesselGen.Logic.vessels.rewiring import rerooted

MIN_SIDE_SHARE = 0.8
"""A side branch has a name only if this share of it lies in the territories of that name."""
MIN_GENERATED_SIDE_SHARE = 0.4
"""The same for a generated heart, which has no gaps, stray pieces or false branches to be wary of."""
CONFIDENCE_LENGTH_MM = 40.0
"""A name's confidence is taken over this much of its vessel. Further on, even the main arteries run into branches."""
_AGREEING = {
    Territory.LM: [Territory.LM, Territory.LAD, Territory.LCX],
    Territory.LAD: [Territory.LM, Territory.LAD],
    Territory.LCX: [Territory.LM, *SUPPLIED_BY["LCx"]],
    Territory.RAMUS: LATERAL_WALL,
    Territory.DIAGONAL: [Territory.DIAGONAL, Territory.RAMUS],
    Territory.MARGINAL: [Territory.MARGINAL, Territory.RAMUS],
    Territory.LEFT_PLB: [Territory.LEFT_PLB, Territory.MARGINAL],
}
"""The territories that agree with a name, where they differ only by a fork's position or by branch order."""


def with_vessel_names(case: Case) -> Case:
    """Return the case with its coronary arteries named, replacing any earlier names. An uncertain one gets no name."""
    arteries = {piece for piece in case.trees + case.loose if piece.kind in (*NATIVE_KINDS, Kind.UNKNOWN)}
    case = case.with_pieces([_without_names(piece) if piece in arteries else piece for piece in case.pieces])
    labelling = label_heart(case)
    trees = [tree for tree in case.trees if tree.kind in NATIVE_KINDS and not tree.name.startswith(UNIDENTIFIED)]
    case = _renamed(case, main_artery_names([TerritoryTree(tree, labelling) for tree in trees]))
    loose = [piece for piece in labelled_pieces(case.trees + case.loose, labelling.size) if piece in case.loose]
    loose = [piece for piece in loose if piece.kind is not Kind.CARDIAC_VEIN]
    case = _renamed(case, {piece: loose_artery_names(TerritoryTree(piece, labelling)) for piece in loose})
    case = with_graft_names(_with_side_names(case, labelling, MIN_SIDE_SHARE))
    by_piece = {piece.name: _confidences(piece, labelling) for piece in case.trees + case.loose}
    confidences = {name: own for name, own in by_piece.items() if own}
    return replace(case, name_source=NameSource.GEOMETRY, name_confidences=confidences)


def with_side_names(cases: Sequence[Case], labeller: Labeller) -> list[Case]:
    """Name the side branches of generated hearts, which have the usual pose and named main arteries."""
    named = []
    for case, labelling in zip(cases, label_hearts(cases, np.eye(3), labeller), strict=True):
        case = _renamed(case, {tree: small_branch_names(tree) for tree in case.trees})
        named.append(_with_side_names(case, labelling, MIN_GENERATED_SIDE_SHARE))
    return named


def _with_side_names(case: Case, labelling: Labelling, min_share: float) -> Case:
    trees = [TerritoryTree(tree, labelling) for tree in case.trees if tree.kind in NATIVE_KINDS]
    return _renamed(case, side_branch_names(trees, min_share))


def _without_names(tree: Tree) -> Tree:
    """Remove a tree's vessel names. Rebuilding it merges the branches that were split only by their names."""
    return rerooted(replace(tree, branches=tuple(replace(branch, name="") for branch in tree.branches)), tree.root_mm)


def _renamed(case: Case, names: dict[Tree, BranchNames]) -> Case:
    for tree, own in names.items():
        branches = [replace(branch, name=own.get(index, branch.name)) for index, branch in enumerate(tree.branches)]
        case = case.with_piece_replaced(tree, replace(tree, branches=tuple(branches)))
    return case


def _confidences(tree: Tree, labelling: Labelling) -> dict[str, float]:
    """Return, for each vessel of a tree, the mean probability that its first part lies in the territory of its name."""
    confidences = {}
    for name in dict.fromkeys(branch.name for branch in tree.branches):
        territory = territory_of(name)
        if territory is not None:
            rows = np.concatenate([branch.rows[1:] for branch in tree.branches if branch.name == name])
            is_judged = curves.arc_lengths(rows) < CONFIDENCE_LENGTH_MM * labelling.size
            territories = labelling.territories_at(rows[is_judged, XYZ])
            confidences[name] = round(float(territories[:, _AGREEING.get(territory, [territory])].sum(1).mean()), 3)
    return confidences
