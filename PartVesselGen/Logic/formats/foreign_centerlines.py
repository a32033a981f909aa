"""Other programs' centerlines: polylines that may repeat each other, as VMTK's do from the inlet to each outlet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats, Ints
from PartVesselGen.Logic.vessels.case import Case, Quality, Tree, with_tree_names
from PartVesselGen.Logic.vessels.graph import Network, cut_loops, network_of, rooted_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores

SAME_POINT = 0.001
"""Points this close, in steps, are one."""
SAME_PATH = 0.25
"""Paths from one inlet are one vessel while they stay this close, in radii."""


def case_from_polylines(lines: Sequence[Floats], inlets_mm: Floats | None = None) -> Case:
    """Join lines of branch rows into trees, rooted at the known inlets or else at the likeliest end."""
    lines = [line for line in lines if len(line) > 1 and np.ptp(line[:, :3], axis=0).any()]
    if not lines:
        raise InputError("it holds no curve of any length. Give centerlines.")
    for line in lines:
        line[:, RADIUS] = np.nan_to_num(line[:, RADIUS], posinf=0).clip(0)
    tolerance = SAME_POINT * float(np.median([curves.arc_lengths(line)[-1] / len(line) for line in lines]))
    lines, shared_starts = _without_repeats(lines, tolerance)
    rows = np.concatenate(lines)
    steps = np.setdiff1d(np.arange(len(rows)), np.cumsum([len(line) for line in lines]) - 1)
    search = KDTree(rows[:, :3])
    pairs = search.query_pairs(tolerance, output_type="ndarray")
    _, groups = csgraph.connected_components(Network(rows, pairs).matrix(), directed=False)
    network = Network(rows[np.unique(groups, return_index=True)[1]], groups[np.column_stack([steps, steps + 1])])
    forest, cuts = cut_loops(network)
    forest = Network(forest.rows, np.concatenate([forest.edges, _side_joints(forest)]))
    preference = inlet_scores(forest)
    inlets = np.reshape(shared_starts, (-1, 3)) if inlets_mm is None else inlets_mm
    preference[groups[search.query(inlets)[1]]] = np.inf
    trees = sorted(rooted_trees(forest, preference), key=lambda tree: -tree.length_mm)
    return Case("", with_tree_names(trees), quality=Quality(loops_cut=cuts))


def _without_repeats(lines: list[Floats], tolerance: float) -> tuple[list[Floats], list[Floats]]:
    """Cut from each line the part that it shares with earlier lines from the same start; and give such starts."""
    starts = np.array([line[0] for line in lines])
    near = KDTree(starts[:, :3]).query_ball_point(starts[:, :3], SAME_PATH * starts[:, RADIUS] + tolerance)
    families: dict[int, list[Floats]] = {}
    shared = []
    for index, line in enumerate(lines):
        reach = SAME_PATH * line[:, RADIUS] + tolerance
        long = curves.arc_lengths(line) > 8 * reach[0]
        family = families.setdefault(min(near[index]) if long.any() else -1 - index, [])
        if family:
            dense = np.concatenate([curves.at(other, _quarter_steps(other)) for other in family])
            apart = KDTree(dense[:, :3]).query(line[:, :3])[0] > reach
            parting = int(apart.argmax()) if apart.any() else len(line)
            if long[max(parting - 1, 0)]:
                known = np.concatenate(family)
                shared.append(line[0, :3])
                line = np.vstack([known[curves.norm(known[:, :3] - line[parting - 1, :3]).argmin()], line[parting:]])
        if len(line) > 1:
            family.append(line)
    return [line for family in families.values() for line in family], shared


def _quarter_steps(line: Floats) -> Floats:
    return np.interp(np.arange(4 * len(line) - 3) / 4, np.arange(len(line)), curves.arc_lengths(line))


def _side_joints(forest: Network) -> Ints:
    """Edges from each free end that lies in the lumen of another piece, as a separately drawn branch does."""
    _, pieces = csgraph.connected_components(forest.matrix(), directed=False)
    search, ends = KDTree(forest.rows[:, :3]), np.flatnonzero(forest.degrees == 1)
    joints = []
    for end, near in zip(
        ends, search.query_ball_point(forest.rows[ends, :3], 4 * forest.rows[ends, RADIUS]), strict=True
    ):
        others = np.array(near)[pieces[near] != pieces[end]]
        depths = forest.rows[others, RADIUS] - curves.norm(forest.rows[others, :3] - forest.rows[end, :3])
        if len(others) and depths.max() > 0:
            joints.append((end, others[depths.argmax()]))
            pieces[pieces == pieces[end]] = pieces[joints[-1][1]]
    return np.array(joints, dtype=int).reshape(-1, 2)


def with_radii(case: Case, radius_mm: float | None) -> Case:
    """A point with no radius takes that of the nearest one along its tree; a tree with none takes `radius_mm`."""
    known = [np.isfinite(tree.rows[:, RADIUS]) & (tree.rows[:, RADIUS] > 0) for tree in case.pieces]
    if all(tree.all() for tree in known):
        return case
    if all(tree.any() for tree in known):
        warning = f"{sum((~tree).sum() for tree in known)} points had no radius, and took their neighbours'."
    elif radius_mm is None:
        raise InputError("its centerlines have no radii. Give the surface or mask instead, or set `radius_mm`.")
    else:
        warning = f"The file lacks radii, so {radius_mm:g} mm was used. Diameters are not measurements."
    return case.with_pieces([_filled(tree, radius_mm) for tree in case.pieces]).warned(warning)


def _filled(tree: Tree, radius_mm: float | None) -> Tree:
    network = network_of(tree)
    radii = network.rows[:, RADIUS]
    if len(known := np.flatnonzero(np.isfinite(radii) & (radii > 0))):
        search = csgraph.dijkstra(network.matrix(), False, known, return_predecessors=True, min_only=True)
        radii[:] = radii[search[2]]
    else:
        radii[:] = radius_mm
    return replace(tree, branches=rooted_trees(network, -np.arange(len(radii)))[0].branches)
