"""Turns the pieces of a heart's centerlines into a tree for each ostium and each graft, and loose pieces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.inlets import INLET_REACH_MM, MIN_TREE_MM, rooted_at_inlets, without_bridges_at_inlets
from PartVesselGen.Logic.coronary.joining import feeders_of, joined, without_specks
from PartVesselGen.Logic.coronary.labelling import Labelling, label_heart, labelled_pieces
from PartVesselGen.Logic.coronary.other_vessels import with_grafts_and_veins_named
from PartVesselGen.Logic.coronary.setting_apart import with_grafts_and_veins_apart
from PartVesselGen.Logic.coronary.territories import ARTERIAL, ARTERY_TERRITORIES, SUPPLIED_BY, Territory
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Floats, Kind, Tree, curves, with_tree_names
from PartVesselGen.Logic.vessels.connections import with_connections_attached

UNIDENTIFIED = "unidentified-coronary"
"""The name of a lone tree whose side is uncertain. Its kind is the likelier side, but it gets no vessel names."""
OTHER_VESSELS = 'Other vessels are read without `anatomy`, and compared with the model "none".'

MIN_SPAN_MM = 15.0
MAX_SPAN_MM = 400.0
"""The plausible range for the longest side of a coronary tree's bounding box, with any graft."""
MAX_DIAMETER_MM = 6.5
"""Most of a heart's centerlines are thinner than this, even with giant aneurysms. Those of iliac arteries are not."""

MAX_OSTIA_DISTANCE_MM = 50.0
"""No aortic root explains a greater distance between the left and the right ostium."""
MIN_DISTANT_TREE_MM = 45.0
"""A piece that starts further from the largest tree's root lacks its origin, and is a tree only if it is this long."""
MIN_ARTERY_SHARE = 0.8
"""A piece is a tree only if this share of it is taken for coronary arteries."""
MIN_IDENTIFIABLE_MM = 70.0
"""The side of a shorter tree cannot be told from its course alone."""
MIN_SIDE_PROBABILITY = 0.9
ONE_TREE_WARNING = "Only one coronary tree was found"


def with_ostia(case: Case, inlets_mm: Floats, max_gap_mm: float | None = None) -> Case:
    """Set grafts and veins apart, root the arteries where blood enters them, and join their pieces.

    `inlets_mm` are the inlets that are known, from the aorta or from the user.
    """
    _check_size(case)
    labelling = label_heart(case)
    opened = without_bridges_at_inlets(case, labelling)
    bridges_opened = len(opened.loose) - len(case.loose)
    if bridges_opened:
        case = opened
        labelling = label_heart(case)
    if case.name_source is None:
        case = with_grafts_and_veins_named(case, labelling)
    case = with_grafts_and_veins_apart(case)
    grafts = [tree for tree in case.trees if tree.kind is Kind.GRAFT]
    veins = [piece for piece in case.loose if piece.kind is Kind.CARDIAC_VEIN]
    arteries = [piece for piece in case.trees + case.loose if piece not in grafts + veins]
    if not arteries:
        raise InputError(f"it holds a graft or a vein, but no coronary artery. {OTHER_VESSELS}")

    pieces, specks = _rooted_pieces(arteries, labelling, inlets_mm)
    feeders = feeders_of(pieces, labelling)
    to_join = {piece: feeder for piece, feeder in feeders.items() if not _starts_at(piece, inlets_mm)}
    joined_pieces = joined(pieces, to_join, np.inf if max_gap_mm is None else max_gap_mm)
    distal = [whole for piece, whole in joined_pieces.items() if piece in feeders]
    trees = _trees_among(list(joined_pieces.values()), distal, labelling, inlets_mm)
    loose = [piece for piece in joined_pieces.values() if piece not in trees] + specks

    all_trees = with_tree_names([*trees.values(), *grafts])
    if len(trees) == 1 and not _is_side_certain(all_trees[0], labelling):
        all_trees = (replace(all_trees[0], name=UNIDENTIFIED), *all_trees[1:])
    pieces_bridged = max(case.quality.pieces_bridged - bridges_opened + len(arteries) - len(trees) - len(loose), 0)
    case = replace(
        case,
        trees=all_trees,
        loose=with_tree_names([*(replace(piece, kind=Kind.UNKNOWN) for piece in loose), *veins], "loose"),
        quality=replace(case.quality, pieces_bridged=pieces_bridged),
    )
    case = with_connections_attached(case)
    held = {artery for tree in trees for artery in labelling.arteries_in(tree)}
    if len(trees) == 1 and case.trees[0].name != UNIDENTIFIED and not held >= {"LAD", "RCA"}:
        return case.warned(f"{ONE_TREE_WARNING}, and taken as the {case.trees[0].name}.")
    return case


def _check_size(case: Case) -> None:
    """Raise `InputError` if the vessels are too small, too large or too wide to be coronaries."""
    by_volume = sorted(case.pieces, key=lambda tree: sum(branch.volume_mm3 for branch in tree.branches))
    span_mm = max(tree.span_mm for tree in by_volume[-4:])
    if not MIN_SPAN_MM < span_mm < MAX_SPAN_MM:
        raise InputError(f"its largest tree spans {span_mm:.3g} mm, and a coronary about 100. Check `units`.")
    branches = by_volume[-1].branches
    radii_mm = np.concatenate([branch.radii_mm[1:] for branch in branches])
    steps_mm = np.concatenate([np.diff(branch.arcs_mm) for branch in branches])
    diameter_mm = 2 * curves.weighted_quantile(radii_mm, steps_mm, 0.25)
    if diameter_mm > MAX_DIAMETER_MM:
        raise InputError(f"its vessels are {diameter_mm:.1f} mm wide, and coronaries about 3. {OTHER_VESSELS}")


def _rooted_pieces(arteries: Sequence[Tree], labelling: Labelling, inlets_mm: Floats) -> tuple[list[Tree], list[Tree]]:
    """Return the pieces that are long enough to be vessels, each rooted at its inlet, and the specks."""
    labelled = labelled_pieces(arteries, labelling.size)
    pieces = []
    specks = [piece for piece in arteries if piece not in labelled]
    for piece in labelled:
        for rooted in rooted_at_inlets(piece, labelling, inlets_mm):
            trimmed, own_specks = without_specks(rooted, labelling.size)
            pieces.append(trimmed)
            specks += own_specks
    return pieces, specks


def _starts_at(piece: Tree, inlets_mm: Floats) -> bool:
    return bool((curves.norm(inlets_mm - piece.root_mm) < INLET_REACH_MM).any())


def _trees_among(pieces: list[Tree], distal: list[Tree], labelling: Labelling, inlets_mm: Floats) -> dict[Tree, Tree]:
    """Choose the pieces that are trees, and map each to a copy with its kind. Left trees come first.

    A piece is a tree if it starts at a known inlet, or if it holds the most of one of the three arteries. The `distal`
    pieces, which continue another one, count only where no other piece holds that artery.
    """
    lengths_mm = {piece: labelling.branch_lengths_mm(piece).sum(axis=0) for piece in pieces}
    largest = max(pieces, key=lambda piece: (piece not in distal, lengths_mm[piece][ARTERIAL].sum()))
    chosen = {piece for piece in pieces if _starts_at(piece, inlets_mm) and _may_be_tree(piece, piece, labelling)}
    candidates = [piece for piece in pieces if _may_be_tree(piece, largest, labelling)]
    for artery, territory in ARTERY_TERRITORIES.items():
        holders = [piece for piece in candidates if artery in labelling.arteries_in(piece)]
        if holders:
            chosen.add(max(holders, key=lambda piece: (piece not in distal, lengths_mm[piece][territory])))
    chosen = chosen or {largest}
    trees = {piece: replace(piece, kind=_side_of(piece, labelling)) for piece in pieces if piece in chosen}
    order = sorted(trees, key=lambda piece: (trees[piece].kind, -lengths_mm[piece][Territory.LAD]))
    return {piece: trees[piece] for piece in order}


def _may_be_tree(piece: Tree, largest: Tree, labelling: Labelling) -> bool:
    """Return whether a piece is mostly coronary artery, and long enough for its distance from the `largest` tree."""
    lengths_mm = labelling.branch_lengths_mm(piece).sum(axis=0)
    is_artery = lengths_mm[ARTERIAL].sum() > MIN_ARTERY_SHARE * lengths_mm.sum()
    is_near_root = curves.norm(piece.root_mm - largest.root_mm) < MAX_OSTIA_DISTANCE_MM * labelling.size
    return bool(is_artery and piece.length_mm > labelling.size * (MIN_TREE_MM if is_near_root else MIN_DISTANT_TREE_MM))


def _side_of(tree: Tree, labelling: Labelling) -> Kind:
    """Return the side that a tree supplies or, if it supplies both, the side on which it starts."""
    lengths_mm = labelling.branch_lengths_mm(tree)
    arteries = labelling.arteries_in(tree)
    if "RCA" in arteries and len(arteries) > 1:
        lengths_mm = lengths_mm[:1]
    return Kind.RIGHT_CORONARY if _right_share(lengths_mm) > 0.5 else Kind.LEFT_CORONARY


def _right_share(branch_lengths_mm: Floats) -> float:
    lengths_mm = branch_lengths_mm.sum(axis=0)
    return float(lengths_mm[SUPPLIED_BY["RCA"]].sum() / lengths_mm[ARTERIAL].sum())


def _is_side_certain(tree: Tree, labelling: Labelling) -> bool:
    """Return whether a lone tree can be named: by its labels, or because it is long and the labeller is sure."""
    if any(branch.name for branch in tree.branches):
        return True
    if labelling.arteries_in(tree) >= {"LAD", "RCA"}:
        return True
    right_share = _right_share(labelling.branch_lengths_mm(tree))
    is_long = tree.length_mm > MIN_IDENTIFIABLE_MM * labelling.size
    return is_long and max(right_share, 1 - right_share) > MIN_SIDE_PROBABILITY
