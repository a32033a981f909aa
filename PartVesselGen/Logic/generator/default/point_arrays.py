"""Converts cases to the padded arrays, with one row for each point, that the diffusion model trains and samples on."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, identity

from PartVesselGen.Logic.generator.default.case_segments import DIFFUSION_SPACING_UNITS, CaseSegments
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Ints, curves

ADJACENT_HOPS = 3
"""Points this near along the tree do not count as neighbours in space, or each vessel would crowd itself."""

DESCRIPTOR_NOISE_STDS = {
    "step_length": 0.25,
    "path_length": 0.4,
    "log_path_length": 0.4,
    "log_downstream_length": 0.4,
    "log_longest_downstream_path": 0.4,
    "log_segment_length": 0.4,
    "log_tree_length": 0.8,
    "log_radius": 1.0,
    "log_share_of_tips": 0.4,
    "fraction_of_segment": 0.0,
    "nearness_to_fork": 0.0,
    "is_tip": 0.0,
    "is_fork": 0.0,
}
"""The descriptors of a point, in the order that model files depend on, with the noise that each gets in training.

The noise is in standard deviations of the descriptor. Exact sizes would let the network memorise a patient.
"""
DESCRIPTORS = len(DESCRIPTOR_NOISE_STDS)


def point_arrays(case: CaseSegments, families: Ints) -> dict[str, Floats]:
    """Return the arrays that describe a case's points. Lengths are in point spacings.

    `families` is `Normalisation.families`. `PointForest` explains most of the arrays. Only the augmentation uses
    `nodes` (each point's key graph node), `roots` (its tree's root point) and `max_root_distances` (the greatest
    distance from that root on the path to the point).
    """
    nodes = case.point_nodes
    parents = case.point_parents
    is_root = parents == np.arange(case.point_count)
    # A tree's points are contiguous and start with its root, so a point's root is the latest one so far.
    roots = np.flatnonzero(is_root)[np.cumsum(is_root) - 1]
    positions = case.point_rows[:, XYZ] / DIFFUSION_SPACING_UNITS
    step_lengths = case.lengths[nodes] / DIFFUSION_SPACING_UNITS / case.point_counts[nodes]
    slots = case.slots[nodes]
    return {
        "positions": positions,
        "parents": parents,
        "adjacent": _adjacent_points(parents),
        "descriptors": _descriptors(case, step_lengths, roots),
        "families": families[slots],
        "names": case.names[nodes],
        "sides": np.where(families[slots] == slots, 1.0, -1.0),
        "weights": step_lengths,
        "is_fixed": case.is_fixed[nodes],
        "nodes": nodes,
        "roots": roots,
        "max_root_distances": _upstream_maxima(curves.norm(positions - positions[roots]), parents),
    }


def _descriptors(case: CaseSegments, step_lengths: Floats, roots: Ints) -> Floats:
    """Return the `DESCRIPTORS` columns that condition the denoiser at each point. None depends on its position."""
    parents = case.point_parents
    is_root = parents == np.arange(case.point_count)
    child_counts = np.bincount(parents[~is_root], minlength=case.point_count)
    edges = _edges(parents)

    # Lists, because these loops index them much faster than arrays.
    steps = step_lengths.tolist()
    path_lengths = step_lengths.tolist()
    for point, parent in edges:
        path_lengths[point] += path_lengths[parent]
    downstream_lengths = [0.0] * case.point_count
    longest_paths = [0.0] * case.point_count
    tip_counts = (child_counts == 0).astype(float).tolist()
    for point, parent in reversed(edges):
        downstream_lengths[parent] += downstream_lengths[point] + steps[point]
        longest_paths[parent] = max(longest_paths[parent], longest_paths[point] + steps[point])
        tip_counts[parent] += tip_counts[point]

    segment_lengths = case.lengths[case.point_nodes] / DIFFUSION_SPACING_UNITS
    upstream_forks = case.last_points[case.parents[case.point_nodes]]
    columns = {
        "step_length": step_lengths,
        "path_length": path_lengths,
        "log_path_length": np.log1p(path_lengths),
        "log_downstream_length": np.log1p(downstream_lengths),
        "log_longest_downstream_path": np.log1p(longest_paths),
        "log_segment_length": np.log1p(segment_lengths),
        "log_tree_length": np.log1p(np.take(downstream_lengths, roots)),
        "log_radius": np.log(case.point_rows[:, RADIUS]),
        "log_share_of_tips": np.log(tip_counts / np.take(tip_counts, upstream_forks)),
        "fraction_of_segment": case.point_fractions,
        "nearness_to_fork": np.exp(-segment_lengths * case.point_fractions),
        "is_tip": child_counts == 0,
        "is_fork": child_counts > 1,
    }
    return np.column_stack([columns[name] for name in DESCRIPTOR_NOISE_STDS])


def _edges(parents: Ints) -> list[tuple[int, int]]:
    """Return (point, parent) for every point but the roots, with parents first."""
    return [(point, parent) for point, parent in enumerate(parents.tolist()) if point != parent]


def _upstream_maxima(values: Floats, parents: Ints) -> Floats:
    """Return, for each point, the largest value on the path from its root to it."""
    maxima = values.tolist()
    for point, parent in _edges(parents):
        maxima[point] = max(maxima[point], maxima[parent])
    return np.array(maxima)


def _adjacent_points(parents: Ints) -> Ints:
    """Return a row for each point, of the points within `ADJACENT_HOPS` along the tree, padded with its own index."""
    count = len(parents)
    points = np.arange(count)
    to_parent = csr_array((np.ones(count), (points, parents)), shape=(count, count))
    one_hop = csr_array(to_parent + to_parent.T + identity(count))
    reachable = one_hop
    for _ in range(ADJACENT_HOPS - 1):
        reachable = reachable @ one_hop
    row_sizes = np.diff(reachable.indptr)
    table = np.repeat(points[:, None], row_sizes.max(), axis=1)
    # The mask selects the first `row_sizes` entries of each row, in the order of the sparse matrix's indices.
    table[np.arange(row_sizes.max()) < row_sizes[:, None]] = reachable.indices
    return table


def stack_padded(cases: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
    """Stack the `point_arrays` of several cases, and add `sizes`, the number of points in each.

    A padding point is a root of zero weight, so it affects no other point.
    """
    sizes = np.array([len(case["parents"]) for case in cases])
    stacked = {}
    for name in cases[0]:
        arrays = [case[name] for case in cases]
        largest_shape = np.max([array.shape for array in arrays], axis=0)
        table = np.zeros((len(cases), *largest_shape), arrays[0].dtype)
        if name in ("parents", "adjacent"):  # In these the padding is the index of the point itself.
            table.swapaxes(1, -1)[:] = np.arange(sizes.max())
        for padded, array in zip(table, arrays, strict=True):
            filled = tuple(slice(length) for length in array.shape)
            padded[filled] = array
        stacked[name] = table
    return stacked | {"sizes": sizes}
