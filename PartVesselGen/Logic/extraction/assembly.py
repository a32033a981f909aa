"""Joins centerlines that were refined one by one into trees and connections again."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.vessels import AREA, RADIUS, XYZ, Floats, Tree, curves
from PartVesselGen.Logic.vessels.chains import Chain
from PartVesselGen.Logic.vessels.connections import connection_of
from PartVesselGen.Logic.vessels.graph import Network, trees_from_roots

NEAR_POINTS = 24
"""A connection is attached to one of this many centerline points around its end."""
FORK_SEARCH_RADII = 8
"""A side branch's fork is looked for within this many radii of its first point."""
MAX_POINTS_IN_PARENT = 40
"""A side branch is taken to have left its parent's lumen after this many points."""
MAX_OFFSET_VOXELS = 0.45
"""A point that is moved into a voxel ends up at most this far from its centre along each axis, so just inside."""


def assemble_tree(chains: list[Chain], voxels: VoxelGraph, step_mm: float) -> Tree:
    """Join chains into a tree, dropping side branches that lie inside their parent (bumps in the wall)."""
    lines: dict[int, Floats] = {}
    first_points: dict[int, int] = {}
    edges = []
    point_count = 0
    chains_with_children = {chain.parent for chain in chains}
    for number, chain in enumerate(chains):
        line = chain.rows
        if chain.parent >= 0:
            parent = lines[chain.parent]
            fork, line = _attach_branch(parent, line, step_mm)
            extent_mm = curves.norm(line[:, XYZ] - parent[fork, XYZ]).max()
            is_bump = extent_mm < parent[fork, RADIUS] + step_mm
            if is_bump and number not in chains_with_children:
                continue
            edges.append(np.array([[first_points[chain.parent] + fork, point_count]]))
        points = point_count + np.arange(len(line))
        edges.append(np.column_stack([points[:-1], points[1:]]))
        lines[number] = line
        first_points[number] = point_count
        point_count += len(line)

    rows = np.concatenate(list(lines.values()))
    rows[:, XYZ] = _clamped_to_mask(rows[:, XYZ], voxels)
    return trees_from_roots(Network(rows, np.concatenate(edges)), [0])[0]


def attach_connections(
    lines: Sequence[Floats], trees: Sequence[Tree], voxels: VoxelGraph, step_mm: float
) -> list[Tree]:
    """Turn loop-closing centerlines into connections (anastomoses), attaching both ends like side branches."""
    if not lines:
        return []
    tree_rows = np.concatenate([tree.rows for tree in trees])
    search = KDTree(tree_rows[:, XYZ])

    def attached_to_trees(half: Floats) -> Floats:
        _, nearest = search.query(half[0, XYZ], min(NEAR_POINTS, len(tree_rows)))
        candidates = tree_rows[np.atleast_1d(nearest)]
        fork, rest = _attach_branch(candidates, half, step_mm)
        return np.vstack([candidates[fork], rest])

    connections = []
    for line in lines:
        # Each half runs from its end to the middle point, which they share.
        middle = len(line) // 2
        first_half = attached_to_trees(line[: middle + 1])
        second_half = attached_to_trees(line[middle:][::-1])
        joined = np.vstack([first_half, second_half[:-1][::-1]])
        joined[:, XYZ] = _clamped_to_mask(joined[:, XYZ], voxels)
        connections.append(connection_of(joined))
    return connections


def _attach_branch(parent: Floats, line: Floats, step_mm: float) -> tuple[int, Floats]:
    """Return the index of the parent's point at which a side branch attaches, and the branch's rows after that point.

    The branch has no wall of its own inside the parent's lumen, so its direction outside is extrapolated backwards.
    """
    search_radius_mm = FORK_SEARCH_RADII * line[0, RADIUS] + 2 * step_mm
    candidates = np.flatnonzero(curves.norm(parent[:, XYZ] - line[0, XYZ]) < search_radius_mm)
    if not len(candidates):
        candidates = np.arange(len(parent))

    distances_mm = curves.norm(line[:MAX_POINTS_IN_PARENT, None, XYZ] - parent[candidates, XYZ])
    is_outside = (distances_mm > parent[candidates, RADIUS]).all(axis=1)
    first_outside = int(is_outside.argmax()) if is_outside.any() else len(is_outside) - 1
    line = line[first_outside:]

    # The best fork is near, and in line with the branch. The 1.15 exceeds any cosine, so distance always counts.
    heading = np.zeros(3)
    if len(line) > 1:
        heading = curves.start_direction(line, 2 * line[0, RADIUS] + step_mm)
    cosines = curves.unit(line[0, XYZ] - parent[candidates, XYZ]) @ heading
    costs = distances_mm[first_outside] * (1.15 - cosines)
    fork = int(candidates[np.argmin(costs)])
    return fork, np.vstack([_rows_between(parent[fork], line[0], step_mm), line])


def _rows_between(start: Floats, stop: Floats, step_mm: float) -> Floats:
    """Return centerline points on the straight line from `start` to `stop`, excluding both ends."""
    ends = np.array([start, stop])
    ends[:, AREA] **= 0.5  # It is the diameter that changes evenly, or the line would bulge through a thick parent.
    rows = curves.resample_by_step(ends, step_mm)
    rows[:, AREA] **= 2
    return rows[1:-1]


def _clamped_to_mask(points_mm: Floats, voxels: VoxelGraph) -> Floats:
    """Move points outside the mask into the nearest foreground voxel. Smoothing cuts corners in very thin vessels."""
    mask = voxels.volume
    clamped_mm = points_mm.copy()
    is_outside = mask.labels_at(clamped_mm) == 0
    if is_outside.any():
        outside_mm = clamped_mm[is_outside]
        _, nearest = voxels.search.query(outside_mm)
        centres = mask.to_indices(voxels.points_mm[nearest])
        indices = np.clip(mask.to_indices(outside_mm), centres - MAX_OFFSET_VOXELS, centres + MAX_OFFSET_VOXELS)
        clamped_mm[is_outside] = mask.to_mm(indices)
    return clamped_mm
