"""Finds the inlets of open surfaces, and of networks that blood enters at several places."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csgraph

from PartVesselGen.Logic.formats.labels import INLETS, SCHEMES
from PartVesselGen.Logic.vessels import (
    DOME,
    JUNCTION,
    MARK,
    OPENING,
    RADIUS,
    XYZ,
    Case,
    Floats,
    Tree,
    curves,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.communicating import (
    LINK_PERCENTILE,
    MIN_WIDENING,
    calibre,
    is_between_forks,
    turns_off,
)
from PartVesselGen.Logic.vessels.connections import linked_groups, whole_network, with_inlets
from PartVesselGen.Logic.vessels.graph import network_of, rooted_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores
from PartVesselGen.Logic.vessels.sacs import MAX_BLIND_RADII

OPEN_BONUS = 1.15
"""A closed vessel is the inlet of an open surface only if it is this many times as thick as any opening."""
MAX_FURTHER_INLETS, MIN_VESSEL_RADII = 5, 6
MIN_OUTFLOW = 0.12
"""By Murray's law, the other tips must be able to take this fraction of what the two inlets bring."""
MIN_INLET_RATIO = 0.55
"""A further inlet has at least this fraction of the first one's radius, as a basilar artery has of a carotid's."""


def rooted_at_opening(tree: Tree) -> Tree:
    """Root a tree from an open surface. Its vessels end in openings, so its stubby closed ends are marked as domes."""
    network = network_of(tree)
    if not (is_open := network.rows[:, MARK] == OPENING).any():
        return tree
    name, (tree,) = tree.name, rooted_trees(network, inlet_scores(network) * is_open + is_open)
    branches = list(tree.branches)
    leads_out = tree.subtree_sums(np.array([branch.rows[-1, MARK] in (OPENING, JUNCTION) for branch in branches])) > 0
    for tip in (tip for tip in tree.tips if not leads_out[tip]):
        path = [tip]
        while (parent := branches[path[-1]].parent) >= 0 and not leads_out[parent]:
            path.append(parent)
        widest = max(branches[index].radii_mm.max() for index in path)
        if parent >= 0 and sum(branches[index].length_mm for index in path) < MAX_BLIND_RADII * widest:
            branches[tip].rows[-1, MARK] = DOME
    network = network_of(tree)
    scores = inlet_scores(network) * np.where(network.rows[:, MARK] == OPENING, OPEN_BONUS, 1)
    return replace(rooted_trees(network, scores)[0], name=name)


def with_further_inlets(case: Case) -> Case:
    """Give its own tree to each thick end that only a communicating artery links to its tree's root."""
    count = len(case.trees)
    for _ in range(0 if case.is_large else MAX_FURTHER_INLETS):
        found = ((tree, end) for tree in case.trees if (end := _further_inlet(tree)) is not None)
        if not (first := next(found, None)):
            break
        group = next(group for group in linked_groups(case) if first[0] in group[0])
        case = with_inlets(case, group, np.array([*(tree.root_mm for tree in group[0]), first[1]]))
    if len(case.trees) > count:
        return case.warned("It is taken to have several inlets, linked by thin vessels. If not, give its root.")
    return case


def _further_inlet(tree: Tree) -> Floats | None:
    """Return the thickest end, if any, that a thin link between the sides of two vessels parts from the root."""
    links = {i: calibre(branch.rows) for i, branch in enumerate(tree.branches) if is_between_forks(tree, i)}
    if not links:
        return None
    scores = inlet_scores(network_of(tree))
    radii = scores[np.cumsum([len(branch.rows) - 1 for branch in tree.branches])]
    # A stub is no vessel, unless the image or surface cuts it short.
    lengths = [np.inf if b.rows[-1, MARK] in (OPENING, JUNCTION) else b.length_mm for b in tree.branches]
    fork_radii = np.array([branch.rows[0, RADIUS] for branch in tree.branches])
    is_vessel = tree.subtree_sums(np.array(lengths)) > MIN_VESSEL_RADII * fork_radii
    vessel_ends = tree.subtree_sums(is_vessel & np.isin(np.arange(len(radii)), tree.tips))

    def has_sibling(index: int) -> bool:
        siblings = [each for each in tree.children[tree.branches[index].parent] if each != index]
        return not siblings or bool(is_vessel[siblings].any())

    for tip in sorted(tree.tips, key=lambda tip: -radii[tip]):
        path = [tip]
        while tree.branches[path[0]].parent >= 0:
            path.insert(0, tree.branches[path[0]].parent)
        thin = [number for number, index in enumerate(path) if MIN_WIDENING * links.get(index, np.inf) < radii[tip]]
        if len(thin) == 1 and MIN_WIDENING * calibre(tree.branches[path[thin[0]]].rows, LINK_PERCENTILE) > radii[tip]:
            continue
        if thin and is_vessel[tip] and vessel_ends[path[thin[0]]] > 1 and radii[tip] > MIN_INLET_RATIO * scores[0]:
            ways = [way for way in path[thin[0] : thin[-1] + 2] if has_sibling(way)]
            # Where a ring joins again, its outlet looks like an inlet that would have nothing to feed.
            inflow, outflow = scores[0] ** 3 + radii[tip] ** 3, (radii[tree.tips] ** 3).sum() - radii[tip] ** 3
            if len(ways) > 1 and any(turns_off(tree, way) for way in ways) and outflow > MIN_OUTFLOW * inflow:
                return tree.branches[tip].points_mm[-1]
    return None


def with_named_inlets(case: Case) -> Case:
    """Root a tree at the far end of the basilar artery and of each carotid. The circle's other pieces become loose."""
    groups = sorted(linked_groups(case), key=lambda group: -sum(tree.length_mm for tree in group[0]))
    roots: dict[str, Floats] = {}
    for group in groups:
        network, names = whole_network(*group)
        lengths = curves.norm(np.diff(network.rows[network.edges, XYZ], axis=1))[:, 0] + curves.TINY
        ranks = (network.degrees == 1) + 1.0 * (network.rows[:, MARK] == OPENING)
        edge_names, own = np.array(names)[network.edges.max(axis=1)], {}
        for name in (name for name in INLETS if name in names and name not in roots):
            members, others = (np.unique(network.edges[(edge_names == name) == side]) for side in (True, False))
            sources = others if len(others) else [network.rows[:, 2].argmax()]  # Alone, it is fed from below.
            distances = csgraph.dijkstra(network.matrix(lengths).tocsr(), False, sources, min_only=True)
            own[name] = network.rows[members[(distances + lengths.sum() * ranks)[members].argmax()], XYZ]
        if own:
            case, roots = with_inlets(case, group, np.array(list(own.values()))), roots | own
    titles, circle = {root.tobytes(): INLETS[name] for name, root in roots.items()}, set(SCHEMES["topcow"].values())
    rooted = {titles[key]: tree for tree in case.trees if (key := tree.root_mm.tobytes()) in titles}
    rest = [tree for tree in case.trees if tree not in rooted.values()]
    unfed = [tree for tree in rest if rooted and {branch.name for branch in tree.branches} <= circle]
    trees = [replace(rooted[title], name=title) for title in INLETS.values() if title in rooted]
    trees += with_tree_names([tree for tree in rest if tree not in unfed])
    return replace(case, trees=tuple(trees), loose=with_tree_names([*unfed, *case.loose], "loose"))
