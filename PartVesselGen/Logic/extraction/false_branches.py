"""Finds the false branches of a skeleton: paths that only cover more of an earlier path's flat lumen."""

import numpy as np

from PartVesselGen.Logic.extraction.cross_sections import planes_across
from PartVesselGen.Logic.extraction.planar_sections import caliper_widths, planar_sections
from PartVesselGen.Logic.extraction.territories import Territories
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, LabelVolume, curves

SHARED_DEPTH_RATIO = 0.7
"""Two paths lie in one lumen where their territories meet at this fraction of the later path's radius from the wall."""
CORNER_RADII = 4
"""Two paths that both end within this many radii of their fork may lead into the corners of a flat lumen."""
HEADING_NODES = 12
"""The direction in which a path leaves its fork is measured over this many nodes."""
OPPOSITE_COSINE = -0.5
"""Two paths leave a seed in opposite directions if the cosine of their angle is less than this."""
MIN_FLAT_RATIO = 1.6
"""A flat section is at least this many times as wide as its inscribed circle."""
MIN_FLAT_VOXELS = 9
"""A flat section is also at least this many voxels wide."""
FLAT_SAMPLE_RADII = np.array([-4, -3, -2, 2, 3, 4])
"""The distances from a fork at which the lumen is tested for flatness. They keep clear of the side branch's mouth."""
CERTAIN_VESSEL_RADII = 12
"""A path that gets this many of its radii away from any shared lumen is a vessel."""
RAGGED_DIAGONALS = 2.5
"""The thin edge of a flat lumen is ragged over this many voxel diagonals."""
MAX_WIDTH_TO_LENGTH = 0.75
"""A vessel's largest ratio of width to length. A path across a flat lumen has far wider sections."""
WIDTH_SAMPLES = 5
"""The number of sections of a path at which `MAX_WIDTH_TO_LENGTH` is tested."""


def false_branch_voxels(territories: Territories) -> set[int]:
    """Return the skeleton voxels to delete: those of false branches without real children, and of their stubs."""
    is_shared = _shares_lumen(territories)
    is_false = np.zeros(len(territories.fork_nodes), bool)
    for path in _candidate_paths(territories, is_shared):
        nodes = territories.nodes_of(path)
        if not _is_vessel(territories.voxels.volume, territories.spheres(nodes), is_shared[nodes]):
            is_false[path] = _is_flat_around(territories, territories.fork_nodes[path])
    parent_paths = territories.path_of_node[territories.fork_nodes]
    is_dropped = is_false | is_false[parent_paths]
    return set(territories.node_voxels[is_dropped[territories.path_of_node]].tolist())


def _shares_lumen(territories: Territories) -> Bools:
    """Return for each skeleton node whether it lies in the same lumen as a path that was traced earlier.

    The test is whether their territories meet far from the wall. Those of two separate vessels meet only near a wall,
    if at all.
    """
    earlier, later = territories.borders.node_pairs.T
    is_deep = territories.borders.depths_mm > SHARED_DEPTH_RATIO * territories.radii_mm[later]
    is_other_path = territories.path_of_node[earlier] < territories.path_of_node[later]
    is_shared = np.zeros(len(territories.node_voxels), bool)
    is_shared[later[is_deep & is_other_path]] = True
    return is_shared


def _candidate_paths(territories: Territories, is_shared: Bools) -> Ints:
    """Return the paths that may be false: they share a lumen, have no real children and are no main vessel."""
    path_of_node = territories.path_of_node
    forks = territories.fork_nodes
    parent_paths = path_of_node[forks]

    # Every branch shares its first stretch, inside its parent. One that hardly gets further counts as no child.
    fork_of_node = forks[path_of_node]
    to_fork_mm = curves.norm(territories.points_mm - territories.points_mm[fork_of_node])
    protrusions_mm = to_fork_mm - territories.radii_mm[fork_of_node]
    is_real_child = np.maximum.reduceat(protrusions_mm, territories.first_nodes) > territories.voxels.volume.diagonal_mm
    is_real_child[parent_paths] = True

    to_root_mm = territories.forest.to_root
    to_tip_mm = to_root_mm[territories.last_nodes][path_of_node] - to_root_mm
    longer_arm_mm = np.maximum(to_tip_mm[forks], to_tip_mm[territories.first_nodes])
    # Where both arms of a fork are short, they may only lead into the two corners of a flat lumen's end.
    is_corner = longer_arm_mm < CORNER_RADII * territories.radii_mm[forks]

    sharing = path_of_node[is_shared & ((protrusions_mm > 0) | is_corner[path_of_node])]
    return np.setdiff1d(sharing, [*parent_paths[is_real_child], *_continuations_through_seeds(territories)])


def _continuations_through_seeds(territories: Territories) -> Ints:
    """Return the paths that continue a main vessel through a seed, the deepest voxel of a connected component.

    A seed lies in mid-vessel, so its first path covers only one direction. The continuation is the earliest path that
    leaves the seed in the opposite direction.
    """
    forks = territories.fork_nodes
    seeds = territories.forest.roots[territories.first_nodes]
    ahead = np.minimum(territories.first_nodes + HEADING_NODES, territories.last_nodes)
    headings = curves.unit(territories.points_mm[ahead] - territories.points_mm[forks])

    starts_at_seed = territories.forest.to_root[forks] <= territories.radii_mm[seeds]
    paths = np.flatnonzero(starts_at_seed & headings.any(axis=1))
    _, first_of_seed, seed_numbers = np.unique(seeds[paths], return_index=True, return_inverse=True)
    first_paths = paths[first_of_seed[seed_numbers]]
    cosines = (headings[paths] * headings[first_paths]).sum(axis=1)

    opposite = paths[cosines < OPPOSITE_COSINE]
    _, earliest = np.unique(seeds[opposite], return_index=True)
    return opposite[earliest]


def _is_vessel(mask: LabelVolume, spheres: Floats, is_shared: Bools) -> bool:
    """Return whether a path is a real vessel, and not a false branch across a flat lumen.

    A real vessel either gets far from the lumen that it shares with an earlier path, or has a section outside that
    lumen that is narrow compared with the path's remaining length.
    """
    arcs_mm = curves.arc_lengths(spheres)
    shared_arcs_mm = arcs_mm[is_shared]
    margins_mm = spheres[:, RADIUS] + mask.diagonal_mm / 2
    to_shared_mm = np.abs(arcs_mm[:, None] - shared_arcs_mm).min(axis=1)
    if to_shared_mm.max() > CERTAIN_VESSEL_RADII * margins_mm.max():
        return True

    to_end_wall_mm = arcs_mm[-1] - arcs_mm + spheres[-1, RADIUS] + mask.diagonal_mm / 2
    is_past_shared = (to_shared_mm > margins_mm) & (arcs_mm > shared_arcs_mm[0])
    usable = np.flatnonzero(is_past_shared & (to_end_wall_mm > RAGGED_DIAGONALS * mask.diagonal_mm))
    if not len(usable):
        return False
    samples = usable[np.unique(np.linspace(0, len(usable) - 1, WIDTH_SAMPLES).astype(int))]
    widths_mm = _greatest_widths(mask, spheres, arcs_mm[samples])
    return bool((widths_mm < MAX_WIDTH_TO_LENGTH * to_end_wall_mm[samples]).any())


def _is_flat_around(territories: Territories, node: int) -> bool:
    """Return whether most sections of a node's path are flat, a few radii to either side of the node.

    If that path is too short to tell, its parent is tried.
    """
    mask = territories.voxels.volume
    node = _node_on_a_path(territories, node)
    path = territories.path_of_node[node]
    fork = territories.fork_nodes[path]
    spheres = territories.spheres(np.append(fork, territories.nodes_of(path)))
    arcs_mm = curves.arc_lengths(spheres)
    # The + 1 skips the fork, which comes first in `spheres`.
    node_arc_mm = arcs_mm[node - territories.first_nodes[path] + 1]
    samples_mm = node_arc_mm + (territories.radii_mm[node] + mask.voxel_mm) * FLAT_SAMPLE_RADII
    samples_mm = samples_mm[(samples_mm > 0) & (samples_mm < arcs_mm[-1])]
    if len(samples_mm) < 3:
        upstream = _node_on_a_path(territories, fork)
        if territories.path_of_node[upstream] < path:
            return _is_flat_around(territories, upstream)

    diameters_mm = 2 * curves.at(spheres, samples_mm)[:, RADIUS] + mask.voxel_mm
    min_widths_mm = np.maximum(MIN_FLAT_RATIO * diameters_mm, MIN_FLAT_VOXELS * mask.voxel_mm)
    is_flat = _greatest_widths(mask, spheres, samples_mm) > min_widths_mm
    return bool(is_flat.sum() >= max(2, len(samples_mm) / 2))


def _node_on_a_path(territories: Territories, node: int) -> int:
    """Return the node itself or, as a seed has no path of its own, the start of the first path that leaves it."""
    if territories.parents[node] != node:
        return node
    seed_and_children = np.flatnonzero(territories.parents == node)
    return int(seed_and_children[1])


def _greatest_widths(mask: LabelVolume, spheres: Floats, arcs_mm: Floats) -> Floats:
    """Return the greatest widths of a path's sections at these arc lengths, or infinity where none is found."""
    centres = curves.at(spheres, arcs_mm)
    reaches_mm = 1.5 * (centres[:, RADIUS] + mask.diagonal_mm)
    ahead = curves.at(spheres, arcs_mm + reaches_mm)[:, XYZ]
    behind = curves.at(spheres, arcs_mm - reaches_mm)[:, XYZ]
    sections = planar_sections(mask, centres, planes_across(curves.unit(ahead - behind)))
    return np.array([caliper_widths(section.offsets_mm)[1] if section else np.inf for section in sections])
