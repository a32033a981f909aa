"""Whether a lesion has room: clear of earlier lesions and, for an aneurysm, of other vessels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Bools, Floats
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.graph import Network, disjoint_union, network_of
from PartVesselGen.Logic.vessels.lesion import Lesion

CLEARANCE = 1.1
"""Walls count as met at this many summed radii, since a surface cannot be meshed in a thinner slit."""


def overlapped(tree: Tree, lesions: Sequence[Lesion], centre_mm: Floats, length_mm: float) -> Lesion | None:
    """An earlier lesion that is nearer, along the vessels, than their half lengths."""
    if not (earlier := [lesion for lesion in lesions if lesion.tree == tree.name]):
        return None
    network = network_of(_evenly(tree, length_mm / 50))
    points, (first, second) = network.rows[:, :3], network.edges.T
    graph = coo_array((curves.norm(points[first] - points[second]) + curves.TINY, (first, second)), (len(points),) * 2)
    ways = dijkstra(graph.tocsr(), directed=False, indices=_nearest(network, centre_mm))
    near = (
        each for each in earlier if ways[_nearest(network, np.array(each.centre_mm))] < (length_mm + each.length_mm) / 2
    )
    return next(near, None)


def runs_into_another(pieces: Sequence[Tree], before: Floats, after: Floats) -> bool:
    """`before` and `after` are rows along an aneurysm. It may take in the start of a side branch, but not its tip."""
    step = float(before[:, RADIUS].min()) / 2
    whole, _ = disjoint_union([network_of(_evenly(tree, step)) for tree in pieces])
    inside = _touched(whole.rows, after)
    edges = whole.edges[inside[whole.edges].all(axis=1)]
    groups = connected_components(coo_array((np.ones(len(edges)), edges.T), (len(inside),) * 2), directed=False)[1]
    apart = groups != groups[_nearest(whole, after[len(after) // 2, :3])]
    ends = np.bincount(whole.edges.ravel(), minlength=len(inside)) == 1
    return bool((inside & (apart | ends) & ~_touched(whole.rows, before)).any())


def _touched(rows: Floats, spheres: Floats) -> Bools:
    touched = np.zeros(len(rows), bool)
    for sphere in spheres:
        touched |= curves.norm(rows[:, :3] - sphere[:3]) < CLEARANCE * (rows[:, RADIUS] + sphere[RADIUS])
    return touched


def _nearest(network: Network, point_mm: Floats) -> int:
    return int(curves.norm(network.rows[:, :3] - point_mm).argmin())


def _evenly(tree: Tree, step_mm: float) -> Tree:
    return replace(
        tree, branches=tuple(replace(b, rows=curves.resample_by_step(b.rows, step_mm)) for b in tree.branches)
    )
