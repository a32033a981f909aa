"""Other programs' centerlines: polylines that may repeat each other, as VMTK's do from the inlet to each outlet."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.case import RADIUS, Case, Quality, named
from PartVesselGen.Logic.vessels.network import Network, cut_loops, trees_of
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
    trees = sorted(trees_of(forest, preference), key=lambda tree: -tree.length_mm)
    return Case("", named(trees), quality=Quality(loops_cut=cuts))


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
