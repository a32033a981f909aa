"""Finds the further inlets of an unlabelled network that blood enters at several places, as a circle of Willis."""

import numpy as np

from PartVesselGen.Logic.vessels import JUNCTION, MARK, OPENING, RADIUS, Bools, Case, Floats, Tree
from PartVesselGen.Logic.vessels.communicating import (
    COMMUNICATING_PERCENTILE,
    MIN_WIDENING,
    calibre,
    is_between_forks,
    turns_off,
)
from PartVesselGen.Logic.vessels.connections import connected_groups, with_inlets
from PartVesselGen.Logic.vessels.graph import network_of
from PartVesselGen.Logic.vessels.roots import inlet_scores

MAX_FURTHER_INLETS = 5
MIN_VESSEL_RADII = 6
"""A branch is only a stub unless its subtree's total length exceeds this many times the radius at its fork."""
MIN_OUTFLOW_FRACTION = 0.12
"""By Murray's law, the other tips must be able to take this fraction of what the two inlets bring."""
MIN_INLET_RATIO = 0.55
"""A further inlet has at least this fraction of the first one's radius, as a basilar artery has of a carotid's."""


def with_further_inlets(case: Case) -> Case:
    """Give its own tree to each thick end that only a communicating artery joins to its tree's root."""
    if case.is_large:
        return case
    tree_count = len(case.trees)
    for _ in range(MAX_FURTHER_INLETS):
        divided = _with_one_more_inlet(case)
        if divided is None:
            break
        case = divided
    if len(case.trees) > tree_count:
        return case.warned("It is taken to have several inlets, linked by thin vessels. If not, give its root.")
    return case


def _with_one_more_inlet(case: Case) -> Case | None:
    """Divide the first tree that has a further inlet. Return None if no tree has one."""
    for tree in case.trees:
        inlet_mm = _further_inlet(tree)
        if inlet_mm is not None:
            group = next(group for group in connected_groups(case) if tree in group.pieces)
            roots_mm = [piece.root_mm for piece in group.pieces]
            return with_inlets(case, group, np.array([*roots_mm, inlet_mm]))
    return None


def _further_inlet(tree: Tree) -> Floats | None:
    """Return the position of the thickest tip that looks like another inlet, or None.

    Such a tip has a radius comparable to the root's, and its path from the root passes through a thin vessel that links
    the sides of two others, as a communicating artery does.
    """
    inner_calibres_mm = {
        index: calibre(branch.rows) for index, branch in enumerate(tree.branches) if is_between_forks(tree, index)
    }
    if not inner_calibres_mm:
        return None
    # An end's inlet score is its radius. The network's points are the root, then each branch without its first point.
    scores = inlet_scores(network_of(tree))
    root_radius_mm = scores[0]
    end_radii_mm = scores[np.cumsum([len(branch.rows) - 1 for branch in tree.branches])]
    is_vessel = _are_vessels(tree)
    is_tip = np.isin(np.arange(len(tree.branches)), tree.tips)
    vessel_tips_fed = tree.subtree_sums(is_vessel & is_tip)

    for tip in sorted(tree.tips, key=lambda index: -end_radii_mm[index]):
        radius_mm = end_radii_mm[tip]
        if not is_vessel[tip] or radius_mm <= MIN_INLET_RATIO * root_radius_mm:
            continue
        path = _path_from_root(tree, tip)
        thin = [index for index in path if MIN_WIDENING * inner_calibres_mm.get(index, np.inf) < radius_mm]
        if not thin or vessel_tips_fed[thin[0]] <= 1:
            continue
        # A communicating artery is thin all along, and a stenosis only in its middle.
        if len(thin) == 1 and MIN_WIDENING * calibre(tree.branches[thin[0]].rows, COMMUNICATING_PERCENTILE) > radius_mm:
            continue
        # Where a ring joins again, its outlet looks like an inlet that would have nothing to feed.
        inflow = root_radius_mm**3 + radius_mm**3
        outflow = (end_radii_mm[tree.tips] ** 3).sum() - radius_mm**3
        thin_stretch_and_next = path[path.index(thin[0]) : path.index(thin[-1]) + 2]
        if _turns_between_vessels(tree, thin_stretch_and_next, is_vessel) and outflow > MIN_OUTFLOW_FRACTION * inflow:
            return tree.branches[tip].points_mm[-1]
    return None


def _are_vessels(tree: Tree) -> Bools:
    """Return for each branch whether it is a vessel, not a stub.

    A branch that leads to an opening or to an anastomosis is a vessel, however short it is.
    """
    lengths_mm = [
        np.inf if branch.rows[-1, MARK] in (OPENING, JUNCTION) else branch.length_mm for branch in tree.branches
    ]
    fork_radii_mm = np.array([branch.rows[0, RADIUS] for branch in tree.branches])
    return tree.subtree_sums(np.array(lengths_mm)) > MIN_VESSEL_RADII * fork_radii_mm


def _path_from_root(tree: Tree, tip: int) -> list[int]:
    path = [tip]
    while tree.branches[path[-1]].parent >= 0:
        path.append(tree.branches[path[-1]].parent)
    return path[::-1]


def _turns_between_vessels(tree: Tree, path: list[int], is_vessel: Bools) -> bool:
    """Return whether a path looks like a link between two vessels, and not like one vessel that narrows.

    At least two of its branches must start at a fork with another vessel, and at one of those forks the path must turn
    off the straightest route.
    """
    at_forks = []
    for index in path:
        siblings = [child for child in tree.children[tree.branches[index].parent] if child != index]
        if not siblings or is_vessel[siblings].any():  # Without a sibling, the other vessel is a connection.
            at_forks.append(index)
    return len(at_forks) > 1 and any(turns_off(tree, index) for index in at_forks)
