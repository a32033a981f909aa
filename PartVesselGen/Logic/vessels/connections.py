"""Divides a network of vessels into one tree for each inlet, and the connections that link them or close loops."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import JUNCTION, MARK, XYZ, Floats, Ints
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.communicating import COMMUNICATING, calibre
from PartVesselGen.Logic.vessels.graph import (
    Network,
    component_labels,
    cut_loops,
    disjoint_union,
    network_of,
    rooted_trees,
)
from PartVesselGen.Logic.vessels.rewiring import named_trees, point_names, tree_from_network
from PartVesselGen.Logic.vessels.roots import inlet_scores
from PartVesselGen.Logic.vessels.tree import Branch, Tree


def split_loops(network: Network, is_kept: Callable[[Floats], bool]) -> tuple[Network, list[Ints], int]:
    """Open each loop at its thinnest place. Return the forest, the paths that close loops, and the number of cuts.

    If the path between the two forks around that place `is_kept`, it is taken out whole, and those forks are
    marked as junctions. Otherwise it is only cut.
    """
    forest, cuts = cut_loops(network)
    if not cuts:
        return forest, [], 0
    edges = np.unique(np.sort(network.edges), axis=0)
    simple, links = Network(network.rows, edges[edges[:, 0] != edges[:, 1]]), []
    is_cut = simple.degrees > forest.degrees
    for path in simple.paths():
        if is_cut[path[1:-1]].any() and path[0] != path[-1] and is_kept(network.rows[path]):
            links.append(path)
            network.rows[path[[0, -1]], MARK] = JUNCTION
    return forest.without(links), links, cuts - len(links)


def trees_and_connections(network: Network, is_kept: Callable[[Floats], bool]) -> tuple[list[Tree], list[Tree], int]:
    """Apply `split_loops`, and root each tree at its likeliest inlet."""
    network.rows[network.rows[:, MARK] == JUNCTION, MARK] = 0
    forest, links, cuts = split_loops(network, is_kept)
    return rooted_trees(forest, inlet_scores(forest)), [connection_of(forest.rows[link]) for link in links], cuts


def connection_of(rows: Floats, vessel: str = "") -> Tree:
    rows = rows.copy() if len(rows) > 2 else curves.resample(rows, 3)
    rows[:, MARK] = 0
    rows[[0, -1], MARK] = JUNCTION
    return Tree((Branch(rows, name=vessel),))


def attachments(pieces: Sequence[Tree], connections: Sequence[Tree]) -> tuple[Network, Ints, Ints]:
    """Return the pieces' `disjoint_union`, and for both ends of each connection the nearest point of that graph."""
    whole, offsets = disjoint_union([network_of(tree) for tree in pieces])
    ends = np.array([connection.rows[[0, -1], XYZ] for connection in connections]).reshape(-1, 2, 3)
    return whole, offsets, KDTree(whole.rows[:, XYZ]).query(ends)[1]


def whole_network(pieces: Sequence[Tree], connections: Sequence[Tree]) -> tuple[Network, list[str]]:
    """Join trees and their connections into one graph with loops, and give each of its points' vessel name."""
    whole, _, ends = attachments(pieces, connections)
    rows, edges, names = [whole.rows], [whole.edges], [name for tree in pieces for name in point_names(tree)]
    for connection, (start, stop) in zip(connections, ends, strict=True):
        rows.append(inner := connection_of(connection.rows).rows[1:-1])
        edges.append(np.array(list(pairwise([start, *range(len(names), len(names) + len(inner)), stop]))))
        names += [connection.branches[0].name] * len(inner)
    return Network(np.concatenate(rows), np.concatenate(edges)), names


def attached(case: Case) -> Case:
    """Name the connections, move their ends onto the other pieces' nearest points, and mark just those as junctions."""
    pieces = list(case.trees + case.loose)
    if not case.connections and not any(JUNCTION in tree.rows[:, MARK] for tree in pieces):
        return case
    whole, offsets, ends = attachments(pieces, case.connections)
    marks = whole.rows[:, MARK]
    were = np.flatnonzero(marks == JUNCTION)
    marks[were], marks[ends] = 0, JUNCTION
    for number in np.unique(np.searchsorted(offsets, np.append(were, ends), "right") - 1):
        network = Network(whole.rows[offsets[number] : offsets[number + 1]], network_of(pieces[number]).edges)
        pieces[number] = tree_from_network(pieces[number], network, point_names(pieces[number]))
    taken = {tree.name for tree in case.pieces}
    free = (name for number in range(1, 2 * len(case.pieces)) if (name := f"connection-{number}") not in taken)
    for old, (start, stop) in zip(case.connections, ends, strict=True):
        rows = np.vstack([whole.rows[start], old.rows[1:-1], whole.rows[stop]])
        pieces.append(replace(connection_of(rows, old.branches[0].name), name=old.name or next(free)))
    return case.with_pieces(pieces)


def divided(network: Network, names: Sequence[str], inlets: Sequence[int]) -> tuple[list[Tree], list[Tree]]:
    """Divide a graph into a tree for each of its `inlets`, in their order, and the connections that are left over.

    Every component needs an inlet. This is Kruskal's algorithm on the paths between forks, so the connections are the
    thinnest vessels of their loops, or else those that are named as communicating arteries.
    """
    rows, paths = network.rows.copy(), network.paths(inlets)
    rows[rows[:, MARK] == JUNCTION, MARK] = 0

    def vessel(path: Ints) -> str:
        along = [names[point] for point in np.maximum(path[:-1], path[1:])]
        return next((name for name in along if COMMUNICATING.search(name)), Counter(along).most_common(1)[0][0])

    groups, links = DisjointSet({*inlets, *(int(path[end]) for path in paths for end in (0, -1))}), []
    for inlet in inlets:
        groups.merge(inlet, inlets[0])
    for path in sorted(paths, key=lambda path: (bool(COMMUNICATING.search(vessel(path))), -calibre(rows[path]))):
        if not groups.merge(path[0], path[-1]):
            links.append(_clear_of_inlets(path, inlets))
            rows[links[-1][[0, -1]], MARK] = JUNCTION
    forest = Network(rows, network.edges).without(links)
    trees = named_trees(forest, names, 1.0 * np.isin(np.arange(len(rows)), inlets))
    order = KDTree(rows[list(inlets), XYZ]).query([tree.root_mm for tree in trees])[1]
    return [trees[index] for index in np.argsort(order)], [connection_of(rows[link], vessel(link)) for link in links]


def _clear_of_inlets(path: Ints, inlets: Sequence[int]) -> Ints:
    """An inlet's own vessel stays a tree, so only its last step into the other tree becomes the connection."""
    if path[0] in inlets and path[-1] in inlets:
        return path[len(path) // 2 - 1 : len(path) // 2 + 1]
    return path[-2:] if path[0] in inlets else path[1::-1] if path[-1] in inlets else path


def linked_groups(case: Case) -> list[tuple[list[Tree], list[Tree]]]:
    """Group the trees and loose pieces that connections link. Return the pieces and the connections of each group."""
    pieces = case.trees + case.loose
    if not case.connections:
        return [([piece], []) for piece in pieces]
    _, offsets, ends = attachments(pieces, case.connections)
    owners = np.searchsorted(offsets, ends, "right") - 1
    labels = component_labels(owners[:, 0], owners[:, 1], len(pieces))
    groups: list[tuple[list[Tree], list[Tree]]] = [([], []) for _ in range(labels.max() + 1)]
    for piece, label in zip(pieces, labels, strict=True):
        groups[label][0].append(piece)
    for connection, label in zip(case.connections, labels[owners[:, 0]], strict=True):
        groups[label][1].append(connection)
    return groups


def with_inlets(case: Case, group: tuple[list[Tree], list[Tree]], inlets_mm: Floats) -> Case:
    """Divide one of the `linked_groups` anew, with a tree from each inlet. A tree whose root stays keeps its name."""
    pieces, connections = group
    network, names = whole_network(pieces, connections)
    trees, links = divided(network, names, list(dict.fromkeys(map(network.nearest, inlets_mm))))
    gone = {*pieces, *connections}
    rooted, loose, kept = ([t for t in each if t not in gone] for each in (case.trees, case.loose, case.connections))
    known = {tree.root_mm.tobytes(): tree for tree in case.trees if tree in gone}
    heirs = [known.get(tree.root_mm.tobytes()) for tree in trees]
    taken = {tree.name for tree in (*rooted, *loose, *kept, *heirs) if tree}
    free = (name for number in range(1, len(taken) + len(trees) + 1) if (name := f"tree-{number}") not in taken)
    trees = [
        replace(old, branches=tree.branches) if old else replace(tree, name=next(free))
        for tree, old in zip(trees, heirs, strict=True)
    ]
    place = next((number for number, tree in enumerate(case.trees) if tree in gone), len(case.trees))
    trees = [*rooted[:place], *trees, *rooted[place:]]
    return attached(replace(case, trees=tuple(trees), loose=tuple(loose), connections=(*kept, *links)))


def linked_to(case: Case, tree: Tree) -> tuple[list[Tree], Tree]:
    """Return a tree and the pieces that connections link it to, and all of that as one tree, to be given a surface.

    The other roots become tips. In each loop a tip, which is marked as a junction, lies on another branch's end.
    """
    pieces, connections = next(group for group in linked_groups(case) if tree in group[0])
    pieces.sort(key=lambda piece: piece is not tree)
    if not connections:
        return pieces, tree
    network, names = whole_network(pieces, connections)
    network.rows[network.rows[:, MARK] == JUNCTION, MARK] = 0
    forest = cut_loops(network)[0]
    cut = network.without(list(forest.edges)).edges
    copies = network.rows[cut[:, 1]]
    copies[:, MARK] = JUNCTION
    network.rows[cut[forest.degrees[cut[:, 1]] == 1, 1], MARK] = JUNCTION
    edges = np.vstack([forest.edges, np.column_stack([cut[:, 0], len(names) + np.arange(len(cut))])])
    names += [names[point] for point in cut.max(axis=1)]
    return pieces, tree_from_network(tree, Network(np.vstack([network.rows, copies]), edges), names)
