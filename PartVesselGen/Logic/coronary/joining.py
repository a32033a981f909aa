"""Joins the loose pieces of a coronary artery along its course, over gaps too long to bridge by distance alone."""

from dataclasses import replace
from itertools import chain, permutations

import numpy as np

from PartVesselGen.Logic.coronary.bridges import SPECK_MM, Bridge, candidate_bridges
from PartVesselGen.Logic.vessels import XYZ, Case, Floats, Tree, curves, is_invented, with_tree_names
from PartVesselGen.Logic.vessels.graph import Network, component_labels, network_of
from PartVesselGen.Logic.vessels.rewiring import bridged, named_trees, point_names

MAX_PIECES = 40
"""Only this many loose pieces, the longest, are considered at a time."""


def with_pieces_joined(case: Case, right_ostium_mm: Floats, max_gap_mm: float) -> Case:
    """Bridge loose pieces to the trees and to each other, best fit first. Each tree keeps its root.

    `right_ostium_mm` is where the right ostium is expected.
    """
    trees = []
    loose = list(case.loose)
    for tree in case.trees:
        trimmed, specks = _detach_specks(tree)
        trees.append(trimmed)
        loose += specks

    # The bridges of each (host, piece) pair are cached until either of the two is joined to something.
    bridges_by_pair: dict[tuple[Tree, Tree], list[Bridge]] = {}
    while True:
        for host, piece in permutations(trees + _longest_pieces(loose), 2):
            if (host, piece) not in bridges_by_pair and piece not in trees:
                bridges_by_pair[host, piece] = candidate_bridges(host, piece, right_ostium_mm, max_gap_mm)
        best = min(chain.from_iterable(bridges_by_pair.values()), key=lambda bridge: bridge.cost, default=None)
        if best is None:
            break
        joined = bridged([best.host, best.piece], [((0, best.host_point_mm), (1, best.piece_point_mm))])
        trees = [joined if tree is best.host else tree for tree in trees]
        loose = [joined if piece is best.host else piece for piece in loose if piece is not best.piece]
        bridges_by_pair = {
            pair: bridges
            for pair, bridges in bridges_by_pair.items()
            if best.host not in pair and best.piece not in pair
        }

    pieces_bridged = case.quality.pieces_bridged + len(case.loose) - len(loose)
    quality = replace(case.quality, pieces_bridged=max(pieces_bridged, 0))
    return replace(case, trees=tuple(trees), loose=with_tree_names(loose, "loose"), quality=quality)


def _longest_pieces(loose: list[Tree]) -> list[Tree]:
    longest_first = sorted(loose, key=lambda piece: -piece.length_mm)
    return [piece for piece in longest_first if piece.length_mm > SPECK_MM][:MAX_PIECES]


def _detach_specks(tree: Tree) -> tuple[Tree, list[Tree]]:
    """Remove the bridges that lead only to specks (pieces under `SPECK_MM`). Return the trimmed tree and the specks."""
    network = network_of(tree)
    point_count = len(network.rows)
    parents, children = network.edges.T
    is_gap = is_invented(network.rows)
    is_lumen_edge = ~is_gap[parents] & ~is_gap[children]
    edge_lengths_mm = curves.norm(network.rows[parents, XYZ] - network.rows[children, XYZ])
    components = component_labels(parents[is_lumen_edge], children[is_lumen_edge], point_count)
    component_lengths_mm = np.bincount(components[children], np.where(is_lumen_edge, edge_lengths_mm, 0), point_count)

    # Keep the root's component, the long components, and every component on the way from the root to a long one.
    is_kept = (component_lengths_mm[components] > SPECK_MM) | (components == components[0])
    for parent, child in network.edges[::-1].tolist():
        is_kept[parent] |= is_kept[child]
    is_kept = np.isin(components, components[is_kept])
    if is_kept.all():
        return tree, []

    forest = Network(network.rows, network.edges[is_kept[children] | is_lumen_edge])
    # Each part is rooted at its lowest-numbered point, so the tree keeps its root.
    prefer_upstream = -np.arange(point_count, dtype=float)
    rest, *specks = named_trees(forest, point_names(tree), prefer_upstream)
    return replace(tree, branches=rest.branches), specks
