"""Other programs' centerlines: polylines that may repeat each other, as VMTK's do from inlet to each outlet."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import RADIUS, Case, Quality, named
from PartVesselGen.Logic.vessels.network import Network, cut_loops, trees_of
from PartVesselGen.Logic.vessels.roots import inlet_scores

SAME_POINT = 0.01
"""Points this close, in radii, are one."""
SAME_PATH = 0.25
"""Paths from one inlet are one vessel while they stay this close, in radii."""


def case_from_polylines(lines: Sequence[Floats], inlets_mm: Floats | None = None) -> Case:
    """Join lines of branch rows into trees, rooted at the known inlets or else at the likeliest end."""
    lines, shared_starts = _without_repeats([line for line in lines if len(line) > 1])
    rows = np.concatenate(lines)
    ends = np.cumsum([len(line) for line in lines])
    steps = np.setdiff1d(np.arange(len(rows)), ends - 1)
    search = KDTree(rows[:, :3])
    pairs = search.query_pairs(SAME_POINT * np.median(rows[:, RADIUS]), output_type="ndarray")
    _, groups = csgraph.connected_components(Network(rows, pairs).matrix(), directed=False)
    network = Network(rows[np.unique(groups, return_index=True)[1]], groups[np.column_stack([steps, steps + 1])])
    forest, cuts = cut_loops(network)
    preference = inlet_scores(forest)
    inlets = np.reshape(shared_starts, (-1, 3)) if inlets_mm is None else inlets_mm
    preference[groups[search.query(inlets)[1]]] = np.inf
    trees = sorted(trees_of(forest, preference), key=lambda tree: -tree.length_mm)
    return Case("", named(trees), quality=Quality(loops_cut=cuts))


def _without_repeats(lines: list[Floats]) -> tuple[list[Floats], list[Floats]]:
    """Cut from each line the part that it shares with earlier lines from the same start; and such starts."""
    starts = np.array([line[0] for line in lines])
    near = KDTree(starts[:, :3]).query_ball_point(starts[:, :3], SAME_PATH * starts[:, RADIUS])
    kept: dict[int, Floats] = {}
    first_of: dict[int, int] = {}
    families: dict[int, list[Floats]] = {}
    shared = []
    for index, line in enumerate(lines):
        first_of[index] = first_of.get(min(near[index]), index)
        family = families.setdefault(first_of[index], [])
        if family:
            known = np.concatenate(family)
            search = KDTree(known[:, :3])
            dense = np.concatenate([curves.resample(other, 4 * len(other)) for other in family])
            apart = KDTree(dense[:, :3]).query(line[:, :3])[0] > SAME_PATH * line[:, RADIUS]
            parting = int(apart.argmax()) if apart.any() else len(line)
            if parting > 2 and curves.arc_lengths(line[:parting])[-1] > 2 * line[0, RADIUS]:
                shared.append(line[0, :3])
                line = np.vstack([known[search.query(line[parting - 1, :3])[1]], line[parting:]])
        if len(line) > 1:
            family.append(line)
            kept[index] = line
    return list(kept.values()), shared
