"""Joins the polylines of other programs' centerlines into trees, and fills in missing radii."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats.json_values import MAX_MAGNITUDE
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import (
    GROWN,
    RADIUS,
    XYZ,
    XYZR,
    Bools,
    Case,
    Floats,
    Ints,
    Quality,
    Tree,
    curves,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.communicating import is_own_vessel
from PartVesselGen.Logic.vessels.connections import connection_of, split_loops, with_connections_attached
from PartVesselGen.Logic.vessels.graph import Network, network_of, rooted_trees
from PartVesselGen.Logic.vessels.rewiring import point_names, tree_from_network
from PartVesselGen.Logic.vessels.roots import inlet_scores

MERGE_TOLERANCE = 0.001
"""Points closer than this fraction of the median point spacing are merged."""
OVERLAP_RADII = 0.25
"""Polylines from one inlet are the same vessel for as long as they stay within this many radii of each other."""
MIN_OVERLAP_TOLERANCES = 8
"""A shared stretch counts as an overlap only if it is longer than this many times the overlap tolerance."""
OVERLAP_SAMPLES_PER_STEP = 4
"""Earlier polylines are sampled this much more densely when the distance to them is measured."""
SIDE_BRANCH_SEARCH_RADII = 4
"""A free end looks for its parent vessel within this many of its own radii."""
STRAY_RADII = 500
"""A step between points leads to an outlier if it is over this many radii long and also exceeds `STRAY_FACTOR`."""
STRAY_FACTOR = 20
"""`STRAY_RADII` applies to a step that is over this many times as long as the rest of the case."""
MAX_STEP_RADII = 20_000
"""A step of over this many radii leads to an outlier, however long the rest of the case is."""


def check_numbers(*arrays: Floats) -> None:
    """Refuse values that are NaN, infinite or absurdly large."""
    if not all((np.abs(array) < MAX_MAGNITUDE).all() for array in arrays):
        raise InputError("some of its positions or radii are not numbers, or are absurdly large. Export it again.")


def check_steps(case: Case) -> None:
    """Refuse a case with an outlier point, which lies implausibly far from the point before it.

    The time and memory of later steps grow with a vessel's length in radii, so one such point could stall them.
    """
    median_radius = np.median(np.concatenate([tree.rows[:, RADIUS] for tree in case.pieces]))
    lines = [branch.rows for tree in case.pieces for branch in tree.branches]
    steps_mm = np.concatenate([np.diff(curves.arc_lengths(rows)) for rows in lines])
    step_ends = np.concatenate([rows[1:] for rows in lines])
    steps_radii = steps_mm / np.maximum(step_ends[:, RADIUS], median_radius)
    worst = steps_radii.argmax()
    step_mm = steps_mm[worst]
    step_radii = steps_radii[worst]
    rest_mm = steps_mm[steps_mm < step_mm / 2].sum()  # A stray point in mid-vessel has two long steps.
    limit_radii = STRAY_RADII if 0 < STRAY_FACTOR * rest_mm < step_mm else MAX_STEP_RADII
    if step_radii > limit_radii:
        place = ",".join(f"{x:.4g}" for x in step_ends[worst, XYZ])
        cause = f"the point at R,A,S = {place} is {step_mm:.3g} mm, or {step_radii:,.0f} radii, from the last"
        raise InputError(f"{cause}. Correct the stray point, or the radii.")


def case_from_polylines(lines: Sequence[Floats], inlets_mm: Floats | None = None) -> Case:
    """Join centerline arrays into a case, with trees rooted at `inlets_mm` or else at the most likely inlet."""
    for line in lines:
        line[:, RADIUS] = np.nan_to_num(line[:, RADIUS], posinf=0).clip(0)
        check_numbers(line[:, XYZR])
    lines = [line for line in lines if len(line) > 1 and np.ptp(line[:, XYZ], axis=0).any()]
    if not lines:
        raise InputError("it holds no curve of any length. Give centerlines.")
    spacing = float(np.median([curves.arc_lengths(line)[-1] / len(line) for line in lines]))
    tolerance = MERGE_TOLERANCE * spacing
    lines, shared_starts = _without_overlaps(lines, tolerance)
    if inlets_mm is None:
        inlets_mm = np.reshape(shared_starts, (-1, 3))
    network, inlet_nodes = _merged_network(lines, inlets_mm, tolerance)

    forest, loop_paths, loops_cut = split_loops(network, _is_communicating_vessel)
    forest = Network(forest.rows, np.concatenate([forest.edges, _side_branch_edges(forest)]))
    root_scores = inlet_scores(forest)
    root_scores[forest.rows[:, GROWN] > 0] = -np.inf  # A model grows vessel only downstream.
    root_scores[inlet_nodes] = np.inf
    trees = sorted(rooted_trees(forest, root_scores), key=lambda tree: -tree.length_mm)
    connections = tuple(connection_of(forest.rows[path]) for path in loop_paths)
    return with_connections_attached(
        Case("", with_tree_names(trees), quality=Quality(loops_cut=loops_cut), connections=connections)
    )


def _merged_network(lines: list[Floats], inlets_mm: Floats, tolerance: float) -> tuple[Network, Ints]:
    """Return the lines as one graph, with points within `tolerance` merged, and the node nearest to each inlet."""
    rows = np.concatenate(lines)
    search = KDTree(rows[:, XYZ])
    close_pairs = search.query_pairs(tolerance, output_type="ndarray")
    _, node_of_row = csgraph.connected_components(Network(rows, close_pairs).matrix(), directed=False)
    _, first_row_of_node = np.unique(node_of_row, return_index=True)
    line_ends = np.cumsum([len(line) for line in lines]) - 1
    edge_starts = np.setdiff1d(np.arange(len(rows)), line_ends)
    edges = node_of_row[np.column_stack([edge_starts, edge_starts + 1])]
    _, inlet_rows = search.query(inlets_mm)
    return Network(rows[first_row_of_node], edges), node_of_row[inlet_rows]


def _is_communicating_vessel(rows: Floats) -> bool:
    """Return whether a line that closes a loop is a vessel. Without radii it cannot be told from a repeated line."""
    return bool(rows[:, RADIUS].all()) and is_own_vessel(rows)


def _without_overlaps(lines: list[Floats], tolerance: float) -> tuple[list[Floats], list[Floats]]:
    """Trim from each line the stretch that it shares with earlier lines from the same start.

    VMTK, for example, writes one whole polyline from the inlet to each outlet. A trimmed line starts at the point where
    it leaves the earlier ones. Return the lines, and the original start of each trimmed line: an inlet.
    """
    starts = np.array([line[0] for line in lines])
    start_tolerances = OVERLAP_RADII * starts[:, RADIUS] + tolerance
    same_start = KDTree(starts[:, XYZ]).query_ball_point(starts[:, XYZ], start_tolerances)
    groups: dict[int, list[Floats]] = {}
    shared_starts = []
    for index, line in enumerate(lines):
        tolerances = OVERLAP_RADII * line[:, RADIUS] + tolerance
        is_far_along = curves.arc_lengths(line) > MIN_OVERLAP_TOLERANCES * tolerances[0]
        # A line that is too short to overlap gets a negative key, and so a group of its own.
        key = min(same_start[index]) if is_far_along.any() else -1 - index
        group = groups.setdefault(key, [])
        if group:
            shared_count = _shared_point_count(line, group, tolerances)
            if is_far_along[max(shared_count - 1, 0)]:
                shared_starts.append(line[0, XYZ])
                earlier_rows = np.concatenate(group)
                distances = curves.norm(earlier_rows[:, XYZ] - line[shared_count - 1, XYZ])
                fork = earlier_rows[distances.argmin()]
                line = np.vstack([fork, line[shared_count:]])
        if len(line) > 1:
            group.append(line)
    return [line for group in groups.values() for line in group], shared_starts


def _shared_point_count(line: Floats, earlier_lines: list[Floats], tolerances: Floats) -> int:
    """Return how many of the line's first points lie on the earlier lines, each within its own tolerance."""
    earlier_rows = np.concatenate([_upsampled(other) for other in earlier_lines])
    distances, _ = KDTree(earlier_rows[:, XYZ]).query(line[:, XYZ])
    is_apart = distances > tolerances
    return int(is_apart.argmax()) if is_apart.any() else len(line)


def _upsampled(line: Floats) -> Floats:
    """Return the line with each step divided into OVERLAP_SAMPLES_PER_STEP equal steps."""
    count = OVERLAP_SAMPLES_PER_STEP * (len(line) - 1) + 1
    fractional_indices = np.arange(count) / OVERLAP_SAMPLES_PER_STEP
    return curves.at(line, np.interp(fractional_indices, np.arange(len(line)), curves.arc_lengths(line)))


def _side_branch_edges(forest: Network) -> Ints:
    """Return edges that attach each free end to another component in whose lumen it lies."""
    _, components = csgraph.connected_components(forest.matrix(), directed=False)
    points = forest.rows[:, XYZ]
    radii = forest.rows[:, RADIUS]
    ends = np.flatnonzero(forest.degrees == 1)
    neighbours = KDTree(points).query_ball_point(points[ends], SIDE_BRANCH_SEARCH_RADII * radii[ends])
    edges = []
    for end, near in zip(ends, neighbours, strict=True):
        others = np.array(near)[components[near] != components[end]]
        depths_in_lumen = radii[others] - curves.norm(points[others] - points[end])
        if len(others) and depths_in_lumen.max() > 0:
            parent = others[depths_in_lumen.argmax()]
            edges.append((end, parent))
            # Merge the two components, so that no later edge closes a loop between them.
            components[components == components[end]] = components[parent]
    return np.array(edges, dtype=int).reshape(-1, 2)


def without_empty_ends(case: Case) -> Case:
    """Drop tips and trees that have no length, as a repeated point gives. Refuse a case that has nothing else."""
    trees = tuple(_without_empty_tips(tree) for tree in case.trees if _has_length(tree))
    loose = tuple(_without_empty_tips(tree) for tree in case.loose if _has_length(tree))
    if not trees:
        raise InputError("it holds no vessel of any length. Check the file.")
    return replace(case, trees=trees, loose=loose)


def _has_length(tree: Tree) -> bool:
    return max(branch.length_mm for branch in tree.branches) > curves.TINY


def _without_empty_tips(tree: Tree) -> Tree:
    """Remove each branch that has no length, unless a branch downstream of it has."""
    lengths_mm = np.array([branch.length_mm for branch in tree.branches])
    is_branch_kept = tree.subtree_sums(lengths_mm) > curves.TINY
    if is_branch_kept.all():
        return tree
    network = network_of(tree)
    is_edge_kept = np.repeat(is_branch_kept, [len(branch.rows) - 1 for branch in tree.branches])
    return tree_from_network(tree, Network(network.rows, network.edges[is_edge_kept]), point_names(tree))


def with_radii(case: Case, radius_mm: float | None) -> Case:
    """Fill in missing radii from the nearest point along the tree, or with `radius_mm` if a tree has none."""
    has_radius_by_tree = [_is_known(tree.rows[:, RADIUS]) for tree in case.pieces]
    if all(has_radius.all() for has_radius in has_radius_by_tree):
        return case
    if all(has_radius.any() for has_radius in has_radius_by_tree):
        missing = sum((~has_radius).sum() for has_radius in has_radius_by_tree)
        warning = f"{missing} points had no radius, and took their neighbours'."
    elif radius_mm is None:
        raise InputError("its centerlines have no radii. Give the surface or mask instead, or set `radius_mm`.")
    else:
        warning = f"The file lacks radii, so {radius_mm:g} mm was used. Diameters are not measurements."
    return case.with_pieces([_with_filled_radii(tree, radius_mm) for tree in case.pieces]).warned(warning)


def _is_known(radii: Floats) -> Bools:
    return np.isfinite(radii) & (radii > 0)


def _with_filled_radii(tree: Tree, radius_mm: float | None) -> Tree:
    """Return the tree with each missing radius copied from the nearest point that has one, or else `radius_mm`."""
    network = network_of(tree)
    radii = network.rows[:, RADIUS]  # A view, so writing to it fills in the network.
    points_with_radius = np.flatnonzero(_is_known(radii))
    if len(points_with_radius):
        _, _, nearest_known = csgraph.dijkstra(
            network.matrix(), directed=False, indices=points_with_radius, return_predecessors=True, min_only=True
        )
        radii[:] = radii[nearest_known]
    else:
        radii[:] = radius_mm
    root_scores = -np.arange(len(radii))  # The first point stays the root.
    return replace(tree, branches=rooted_trees(network, root_scores)[0].branches)
