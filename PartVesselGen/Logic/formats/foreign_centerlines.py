"""Joins the polylines of other programs' centerlines into trees, and fills in missing radii."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats.json_values import MAX_MAGNITUDE
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case, Floats, Ints, Quality, Tree, curves, with_tree_names
from PartVesselGen.Logic.vessels.communicating import is_own_vessel
from PartVesselGen.Logic.vessels.connections import attached, connection_of, split_loops
from PartVesselGen.Logic.vessels.graph import Network, network_of, rooted_trees
from PartVesselGen.Logic.vessels.rewiring import point_names, tree_from_network
from PartVesselGen.Logic.vessels.roots import inlet_scores

MERGE_TOLERANCE = 0.001
"""Points closer than this fraction of the median point spacing are merged."""
OVERLAP_RADII = 0.25
"""Polylines from one inlet are the same vessel for as long as they stay within this many radii of each other."""
STRAY_RADII, STRAY_FACTOR, MAX_STEP_RADII = 500, 20, 20_000
"""A step is to a stray point if it is 500 radii and 20 times the rest of the case, or 20,000 radii in any case."""


def check_numbers(*arrays: Floats) -> None:
    if not all((np.abs(array) < MAX_MAGNITUDE).all() for array in arrays):
        raise InputError("some of its positions or radii are not numbers, or are absurdly large. Export it again.")


def check_steps(case: Case) -> None:
    """Refuse a stray point, as all later work grows with a vessel's length in radii."""
    usual = np.median(np.concatenate([tree.rows[:, RADIUS] for tree in case.pieces]))
    lines = [branch.rows for tree in case.pieces for branch in tree.branches]
    steps = np.concatenate([np.diff(curves.arc_lengths(rows)) for rows in lines])
    ends = np.concatenate([rows[1:] for rows in lines])
    in_radii = steps / np.maximum(ends[:, RADIUS], usual)
    worst = in_radii.argmax()
    rest = steps[steps < steps[worst] / 2].sum()  # A stray point in mid-vessel has two long steps.
    if in_radii[worst] > (STRAY_RADII if 0 < STRAY_FACTOR * rest < steps[worst] else MAX_STEP_RADII):
        place = ",".join(f"{x:.4g}" for x in ends[worst, XYZ])
        cause = f"the point at R,A,S = {place} is {steps[worst]:.3g} mm, or {in_radii[worst]:,.0f} radii, from the last"
        raise InputError(f"{cause}. Correct the stray point, or the radii.")


def case_from_polylines(lines: Sequence[Floats], inlets_mm: Floats | None = None) -> Case:
    """Join polylines of centerline rows into trees, rooted at `inlets_mm` or else at the most likely inlet."""
    for line in lines:
        line[:, RADIUS] = np.nan_to_num(line[:, RADIUS], posinf=0).clip(0)
        check_numbers(line[:, XYZR])
    lines = [line for line in lines if len(line) > 1 and np.ptp(line[:, XYZ], axis=0).any()]
    if not lines:
        raise InputError("it holds no curve of any length. Give centerlines.")
    tolerance = MERGE_TOLERANCE * float(np.median([curves.arc_lengths(line)[-1] / len(line) for line in lines]))
    lines, shared_starts = _without_overlaps(lines, tolerance)
    rows = np.concatenate(lines)
    steps = np.setdiff1d(np.arange(len(rows)), np.cumsum([len(line) for line in lines]) - 1)
    search = KDTree(rows[:, XYZ])
    pairs = search.query_pairs(tolerance, output_type="ndarray")
    _, groups = csgraph.connected_components(Network(rows, pairs).matrix(), directed=False)
    network = Network(rows[np.unique(groups, return_index=True)[1]], groups[np.column_stack([steps, steps + 1])])
    forest, links, cuts = split_loops(network, _is_link)
    forest = Network(forest.rows, np.concatenate([forest.edges, _side_branch_edges(forest)]))
    preference = inlet_scores(forest)
    inlets = np.reshape(shared_starts, (-1, 3)) if inlets_mm is None else inlets_mm
    preference[groups[search.query(inlets)[1]]] = np.inf
    trees = sorted(rooted_trees(forest, preference), key=lambda tree: -tree.length_mm)
    connections = tuple(connection_of(forest.rows[link]) for link in links)
    return attached(Case("", with_tree_names(trees), quality=Quality(loops_cut=cuts), connections=connections))


def _is_link(rows: Floats) -> bool:
    """Whether a line that closes a loop is a vessel. Without radii it cannot be told from a line that was repeated."""
    return bool(rows[:, RADIUS].all()) and is_own_vessel(rows)


def _without_overlaps(lines: list[Floats], tolerance: float) -> tuple[list[Floats], list[Floats]]:
    """Trim the stretch that each line shares with earlier ones from the same start; return lines and shared starts.

    VMTK, for example, writes one whole polyline from the inlet to each outlet.
    """
    starts = np.array([line[0] for line in lines])
    near = KDTree(starts[:, XYZ]).query_ball_point(starts[:, XYZ], OVERLAP_RADII * starts[:, RADIUS] + tolerance)
    by_start: dict[int, list[Floats]] = {}
    shared = []
    for index, line in enumerate(lines):
        reach = OVERLAP_RADII * line[:, RADIUS] + tolerance
        long = curves.arc_lengths(line) > 8 * reach[0]
        family = by_start.setdefault(min(near[index]) if long.any() else -1 - index, [])
        if family:
            dense = np.concatenate([curves.at(other, _quarter_steps(other)) for other in family])
            apart = KDTree(dense[:, XYZ]).query(line[:, XYZ])[0] > reach
            divergence = int(apart.argmax()) if apart.any() else len(line)
            if long[max(divergence - 1, 0)]:
                known = np.concatenate(family)
                shared.append(line[0, XYZ])
                joint = known[curves.norm(known[:, XYZ] - line[divergence - 1, XYZ]).argmin()]
                line = np.vstack([joint, line[divergence:]])
        if len(line) > 1:
            family.append(line)
    return [line for family in by_start.values() for line in family], shared


def _quarter_steps(line: Floats) -> Floats:
    return np.interp(np.arange(4 * len(line) - 3) / 4, np.arange(len(line)), curves.arc_lengths(line))


def _side_branch_edges(forest: Network) -> Ints:
    """Return edges that attach each free end to another component in whose lumen it lies."""
    _, components = csgraph.connected_components(forest.matrix(), directed=False)
    search, ends = KDTree(forest.rows[:, XYZ]), np.flatnonzero(forest.degrees == 1)
    joints, neighbours = [], search.query_ball_point(forest.rows[ends, XYZ], 4 * forest.rows[ends, RADIUS])
    for end, near in zip(ends, neighbours, strict=True):
        others = np.array(near)[components[near] != components[end]]
        depths = forest.rows[others, RADIUS] - curves.norm(forest.rows[others, XYZ] - forest.rows[end, XYZ])
        if len(others) and depths.max() > 0:
            joints.append((end, others[depths.argmax()]))
            components[components == components[end]] = components[joints[-1][1]]
    return np.array(joints, dtype=int).reshape(-1, 2)


def without_empty_ends(case: Case) -> Case:
    """Drop tips and trees that have no length, as a repeated point gives. Refuse a case that has nothing else."""

    def trimmed(tree: Tree) -> Tree:
        has_length = tree.subtree_sums(np.array([branch.length_mm for branch in tree.branches])) > curves.TINY
        if has_length.all():
            return tree
        network, kept = network_of(tree), np.repeat(has_length, [len(branch.rows) - 1 for branch in tree.branches])
        return tree_from_network(tree, Network(network.rows, network.edges[kept]), point_names(tree))

    trees, loose = (
        tuple(trimmed(tree) for tree in group if max(branch.length_mm for branch in tree.branches) > curves.TINY)
        for group in (case.trees, case.loose)
    )
    if not trees:
        raise InputError("it holds no vessel of any length. Check the file.")
    return replace(case, trees=trees, loose=loose)


def with_radii(case: Case, radius_mm: float | None) -> Case:
    """Fill in missing radii from the nearest point along the tree, or with `radius_mm` if a tree has none."""
    known = [np.isfinite(tree.rows[:, RADIUS]) & (tree.rows[:, RADIUS] > 0) for tree in case.pieces]
    if all(tree.all() for tree in known):
        return case
    if all(tree.any() for tree in known):
        warning = f"{sum((~tree).sum() for tree in known)} points had no radius, and took their neighbours'."
    elif radius_mm is None:
        raise InputError("its centerlines have no radii. Give the surface or mask instead, or set `radius_mm`.")
    else:
        warning = f"The file lacks radii, so {radius_mm:g} mm was used. Diameters are not measurements."
    return case.with_pieces([_with_filled_radii(tree, radius_mm) for tree in case.pieces]).warned(warning)


def _with_filled_radii(tree: Tree, radius_mm: float | None) -> Tree:
    network = network_of(tree)
    radii = network.rows[:, RADIUS]
    if len(known := np.flatnonzero(np.isfinite(radii) & (radii > 0))):
        search = csgraph.dijkstra(network.matrix(), False, known, return_predecessors=True, min_only=True)
        radii[:] = radii[search[2]]
    else:
        radii[:] = radius_mm
    return replace(tree, branches=rooted_trees(network, -np.arange(len(radii)))[0].branches)
