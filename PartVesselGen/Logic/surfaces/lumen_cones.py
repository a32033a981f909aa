"""A tree's lumen as short round cones, with searches for those nearest to a point and for the paths between them."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from PartVesselGen.Logic.surfaces.distance_field import FAR_MM
from PartVesselGen.Logic.vessels import (
    AREA,
    BRIDGED,
    GREATEST_WIDTH,
    JUNCTION,
    MARK,
    RADIUS,
    XYZ,
    XYZR,
    Case,
    Floats,
    Ints,
    Tree,
    curves,
)
from PartVesselGen.Logic.vessels.chains import Chain, chains_of
from PartVesselGen.Logic.vessels.collisions import sphere_search_tree
from PartVesselGen.Logic.vessels.graph import RootedForest

CONE_LENGTH_RADII = 0.6
"""The approximate length of a cone, in local vessel radii."""
CANDIDATE_CONES = 8
"""How many nearby cones are measured exactly for each point."""
BULGE_RADII = 0.45
"""A mask may push the wall this many radii beyond the lumen's ellipse. The limit keeps pruned branches out."""
FLAT_WIDTH_RATIO = 2.2
"""A cross-section is flat if its width is this many times its inscribed diameter. A mask may then reach further."""
THICK_RATIO = 6
"""Radii that differ by more than this factor need care in the search for the nearest wall."""

MASK_WEIGHT = 4
"""The column after XYZR. It is 0 where the wall follows the cones, and 1 where it follows the mask."""
BULGE = 5
"""The column with the distance in mm by which the mask may push the wall outwards."""
CHAIN = 6
"""The column with the number of the cone's chain."""


@dataclass(frozen=True, eq=False)
class NearestCones:
    """Each point's nearest cone (column 0), and its nearest cone of another chain (column 1)."""

    indices: Ints
    distances_mm: Floats
    """The signed distance to the cone's wall. Column 1 is `FAR_MM` if no other chain is near."""
    radii_mm: Floats
    fractions: Floats
    """How far along the cone the nearest part of its wall is, from 0 to 1."""
    normals: Floats


class LumenCones:
    """The round cones along all of a tree's chains. Each array has a row per cone, with the columns named above."""

    def __init__(self, case: Case, tree: Tree) -> None:
        chains = chains_of(tree)
        lines = [_resample_chain(case, chain.rows, number) for number, chain in enumerate(chains)]
        self.starts = np.concatenate([line[:-1] for line in lines])
        stops = np.concatenate([line[1:] for line in lines])
        self.spans = stops - self.starts
        self.middles = (self.starts + stops) / 2
        self.min_radius_mm = self.middles[:, RADIUS].min()

        self._power_search = sphere_search_tree(self.middles)
        # Searching by power distance magnifies the error of an approximate search near the thinnest vessels.
        self._search_tolerance = 0.02 * min(1, THICK_RATIO * self.min_radius_mm / self.middles[:, RADIUS].max()) ** 2

        # Link each cone to the one before it, and a chain's first cone to its fork, to measure paths between cones.
        first_cones = np.cumsum([0, *(len(line) - 1 for line in lines)])
        parents = np.maximum(np.arange(len(self.middles)) - 1, 0)
        for number, chain in enumerate(chains[1:], start=1):
            fork = curves.norm(lines[chain.parent][:-1, XYZ] - chain.rows[0, XYZ]).argmin()
            parents[first_cones[number]] = first_cones[chain.parent] + fork
        self._forest = RootedForest(parents, curves.norm(self.middles[:, XYZ] - self.middles[parents, XYZ]))
        self.loops = self._loop_closures(chains, first_cones)
        """The pairs of cones that meet where a loop closes."""

    def _loop_closures(self, chains: list[Chain], first_cones: Ints) -> Ints:
        """Return the pairs of cone indices that meet where a loop closes.

        Each pair is the last cone of a chain that ends in an anastomosis (marked `JUNCTION`), and the nearest cone of
        the vessel that it joins.
        """
        cone_count = len(self.middles)
        pairs = []
        for number, chain in enumerate(chains):
            if chain.rows[-1, MARK] != JUNCTION:
                continue
            last = first_cones[number + 1] - 1
            distances = curves.norm(self.middles[:, XYZ] - chain.rows[-1, XYZ])
            path_lengths = self._forest.path_lengths(np.full(cone_count, last), np.arange(cone_count))
            is_other_vessel = path_lengths > 2 * distances + self.middles[last, RADIUS]
            pairs.append((last, np.where(is_other_vessel, distances, np.inf).argmin()))
        return np.unique(np.sort(np.array(pairs, int).reshape(-1, 2)), axis=0)

    def path_lengths(self, first: Ints, second: Ints) -> Floats:
        """Return the distances between cones along the vessels. A path may cross the nearest closure of a loop."""
        along_tree = self._forest.path_lengths
        direct = along_tree(first, second)
        if not len(self.loops):
            return direct
        _, nearest_loops = KDTree(self.starts[self.loops[:, 0], XYZ]).query(self.starts[first, XYZ])
        one_side, other_side = self.loops[nearest_loops].T
        one_way = along_tree(first, one_side) + along_tree(other_side, second)
        other_way = along_tree(first, other_side) + along_tree(one_side, second)
        return np.minimum(direct, np.minimum(one_way, other_way))

    def two_nearest(self, points: Floats, min_radius_mm: float) -> NearestCones:
        """Find each point's nearest cone and its nearest of another chain, with radii raised to `min_radius_mm`."""
        # The search tree has a fourth coordinate, which is 0 for a query point. See `sphere_search_tree`.
        ranks = list(range(1, min(CANDIDATE_CONES, len(self.starts)) + 1))
        _, candidates = self._power_search.query(np.pad(points, [(0, 0), (0, 1)]), ranks, eps=self._search_tolerance)

        # From here the first two axes are (point, candidate cone).
        starts = self.starts[candidates, XYZR]
        spans = self.spans[candidates, XYZR]
        offsets = points[:, None] - starts[..., XYZ]
        lengths = np.maximum(curves.norm(spans[..., XYZ]), curves.TINY)
        along = np.einsum("nki,nki->nk", offsets, spans[..., XYZ]) / lengths
        across_squared = np.abs(np.einsum("nki,nki->nk", offsets, offsets) - along**2)
        sines = np.clip(spans[..., RADIUS] / lengths, -0.99, 0.99)  # Of the angle between the wall and the axis.
        fractions = np.clip((along + np.sqrt(across_squared) * sines / np.sqrt(1 - sines**2)) / lengths, 0, 1)
        radii = np.maximum(starts[..., RADIUS] + fractions * spans[..., RADIUS], min_radius_mm)
        distances = np.sqrt(across_squared + (along - fractions * lengths) ** 2) - radii

        each_point = np.arange(len(points))[:, None]
        nearest = distances.argmin(axis=1, keepdims=True)
        chains = self.starts[candidates, CHAIN]
        to_other_chains = np.where(chains != chains[each_point, nearest], distances, FAR_MM)
        chosen = (each_point, np.column_stack([nearest, to_other_chains.argmin(axis=1)]))
        return NearestCones(
            indices=candidates[chosen],
            distances_mm=np.column_stack([distances.min(axis=1), to_other_chains.min(axis=1)]),
            radii_mm=radii[chosen],
            fractions=fractions[chosen],
            normals=curves.unit(offsets[chosen] - spans[chosen][..., XYZ] * fractions[chosen][..., None]),
        )


def flat_reaches_mm(rows: Floats) -> Floats:
    """Return how far from the centerline the lumen may reach where it is flat, and 0 elsewhere."""
    is_flat = rows[:, GREATEST_WIDTH] > 2 * FLAT_WIDTH_RATIO * rows[:, RADIUS]
    return np.where(is_flat, 0.75 * rows[:, GREATEST_WIDTH], 0)


def _resample_chain(case: Case, rows: Floats, chain_number: int) -> Floats:
    """Resample a chain in steps that follow its radius. Return the columns XYZR, MASK_WEIGHT, BULGE and CHAIN."""
    arcs = curves.arc_lengths(rows)
    steps = np.diff(arcs) / (CONE_LENGTH_RADII * np.minimum(rows[1:, RADIUS], rows[:-1, RADIUS]))
    steps_from_start = np.append(0, np.cumsum(np.minimum(steps, 200)))
    even_steps = np.linspace(0, steps_from_start[-1], int(steps_from_start[-1]) + 2)
    rows = curves.at(rows, np.interp(even_steps, steps_from_start, arcs))

    weights = np.zeros(len(rows))
    bulges = np.zeros(len(rows))
    if case.mask:
        weights = _mask_weights(case, rows)
        # An ellipse's ratio of axes is its area over that of its inscribed circle.
        axis_ratios = np.clip(np.nan_to_num(rows[:, AREA]) / (np.pi * rows[:, RADIUS] ** 2), 1, 2.5)
        bulges = (axis_ratios - np.sqrt(axis_ratios) + BULGE_RADII) * rows[:, RADIUS]
        bulges = np.maximum(bulges, flat_reaches_mm(rows) - rows[:, RADIUS])
        rows[:, RADIUS] *= np.sqrt(gaussian_filter(axis_ratios, 1.0, mode="nearest"))  # To the circle of equal area.
    return np.column_stack([rows[:, XYZR], weights, bulges, np.full(len(rows), chain_number)])


def _mask_weights(case: Case, rows: Floats) -> Floats:
    """Return how far the wall follows the mask rather than the cones at each centerline row, from 0 to 1.

    The weight is 0 on bridged gaps, inserted lesions and flow extensions, and rises to 1 away from them.
    """
    follows_mask = np.isfinite(rows[:, AREA]) & (rows[:, BRIDGED] == 0)
    for lesion in case.lesions:
        follows_mask &= curves.norm(rows[:, XYZ] - lesion.centre_mm) > lesion.length_mm / 2
    smoothed = gaussian_filter(follows_mask.astype(float), 2.0, mode="nearest")
    return np.where(follows_mask, np.clip(2 * smoothed - 1, 0, 1), 0.0)
