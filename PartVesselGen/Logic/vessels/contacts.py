"""Where vessels touch or pass through each other, other than where they fork."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.ancestry import Ancestry
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.case import RADIUS, Tree

FORK_DETOUR = 8.0
"""Two spheres that overlap are part of one fork or bend unless the way between them along the vessels is this
many times their summed radii. That allows forks as narrow as 15 degrees."""
STEP_RADII = 0.8


def touching_branches(trees: Sequence[Tree], clearance_mm: float = 0.0) -> Ints:
    """Pairs of branches that touch, numbered through all the trees. Roots count as joined to each other."""
    branches = [branch for tree in trees for branch in tree.branches]
    firsts = np.cumsum([1, *(len(tree.branches) for tree in trees)])
    parents = [
        b.parent + first if b.parent >= 0 else 0 for t, first in zip(trees, firsts, strict=False) for b in t.branches
    ]
    lengths = np.array([0, *(branch.length_mm for branch in branches)])
    lines = [curves.resample_by_step(b.rows[:, :4], STEP_RADII * curves.median(b.radii_mm)) for b in branches]
    owners = np.repeat(np.arange(1, len(lengths)), [len(line) for line in lines])
    ancestry = Ancestry(np.array([0, *parents]), lengths)
    heights = ancestry.heights[owners] - np.concatenate([np.linspace(1, 0, len(x)) for x in lines]) * lengths[owners]
    pairs = contacts(np.concatenate(lines), owners, heights, ancestry, clearance_mm)
    return np.unique(np.sort(owners[pairs], axis=1), axis=0) - 1


def contacts(spheres: Floats, owners: Ints, heights: Floats, ancestry: Ancestry, clearance_mm: float = 0.0) -> Ints:
    """Pairs of spheres in contact. Each lies on the branch that ends at its owner, at a height above the root."""
    radii = spheres[:, RADIUS] + clearance_mm / 2
    # Most spheres are thin, and one search as wide as the thickest would find far too many pairs.
    usual = float(np.percentile(radii, 90))
    search, thick = KDTree(spheres[:, :3], balanced_tree=False), np.flatnonzero(radii > usual)
    pairs = search.query_pairs(2 * usual, output_type="ndarray")
    if len(thick):
        wide = KDTree(spheres[thick, :3]).sparse_distance_matrix(search, 2 * radii.max(), output_type="ndarray")
        pairs = np.concatenate([pairs, np.column_stack([thick[wide["i"]], wide["j"]])[wide["v"] > 2 * usual]])
    first, second = pairs.T
    reach, rise = radii[first] + radii[second], np.abs(heights[first] - heights[second])
    possible = (owners[first] != owners[second]) | (rise > FORK_DETOUR * reach)
    pairs, reach, rise = pairs[possible], reach[possible], rise[possible]
    near = curves.norm(spheres[pairs[:, 0], :3] - spheres[pairs[:, 1], :3]) < reach
    pairs, reach, rise = pairs[near], reach[near], rise[near]
    meeting = ancestry.heights[ancestry.meeting(*owners[pairs].T)]
    return pairs[np.maximum(heights[pairs].sum(axis=1) - 2 * meeting, rise) > FORK_DETOUR * reach]
