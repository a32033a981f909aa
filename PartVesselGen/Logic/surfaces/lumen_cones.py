"""A tree's lumen as short round cones, with searches for those nearest to a point and for the paths between them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.surfaces.distance_field import FAR_MM, cone_distance, round_cone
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
from PartVesselGen.Logic.vessels.box_tree import MAX_DEPTH, BoxTree, box_tree, squared_distance_to_box
from PartVesselGen.Logic.vessels.chains import Chain, chains_of
from PartVesselGen.Logic.vessels.graph import RootedForest
from PartVesselGen.Logic.vessels.triples import minus, plus, row, times, unit

CONE_LENGTH_RADII = 0.6
"""The approximate length of a cone, in local vessel radii."""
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


class NearestCones(NamedTuple):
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

        self._stops = stops
        self._search = box_tree(np.minimum(self.starts, stops), np.maximum(self.starts, stops))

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

    def two_nearest(self, points: Floats, min_radius_mm: float, min_crevice_mm: float) -> NearestCones:
        """Find each point's nearest cone and its nearest of another chain, with radii raised to `min_radius_mm`.

        The second is looked for only as far as it can shape the wall: a radius and a crevice past the first.
        """
        shape = len(points), 2
        found = NearestCones(
            np.empty(shape, np.int64), np.empty(shape), np.empty(shape), np.empty(shape), np.empty((*shape, 3))
        )
        margins_mm = float(min_radius_mm), float(min_crevice_mm)
        _find_nearest(np.ascontiguousarray(points, float), self.starts, self._stops, self._search, *margins_mm, found)
        return found


@kernel
def _find_nearest(
    points: Floats,
    starts: Floats,
    stops: Floats,
    search: BoxTree,
    min_radius: float,
    min_crevice: float,
    found: NearestCones,
) -> None:
    lows, highs, items = search
    indices, distances, radii, fractions, normals = found
    cones = [round_cone(starts[cone], stops[cone]) for cone in range(len(starts))]
    stack = np.empty(MAX_DEPTH, np.int64)
    for number in range(len(points)):
        point = row(points, number)
        # Consecutive points lie close together, so the last one's cone gives a tight first bound.
        nearest = indices[number - 1, 0] if number else 0
        least, _ = cone_distance(cones[nearest], point, min_radius)
        skipped_chain = -1.0
        for rank in range(2):
            stack[0] = 1
            size = 1
            while size:
                size -= 1
                node = stack[size]
                if lows[node, CHAIN] == highs[node, CHAIN] == skipped_chain:
                    continue
                reach = max(least + max(highs[node, RADIUS], min_radius), 0.0)
                if squared_distance_to_box(lows, highs, node, point) >= reach * reach:
                    continue
                if node < len(items):
                    stack[size], stack[size + 1] = 2 * node, 2 * node + 1
                    size += 2
                    continue
                distance, _ = cone_distance(cones[items[node - len(items)]], point, min_radius)
                if distance < least:
                    nearest, least = items[node - len(items)], distance

            origin, direction, cone_length, radius, widening, _ = cones[nearest]
            distance, fraction = cone_distance(cones[nearest], point, min_radius)
            indices[number, rank] = nearest
            distances[number, rank] = FAR_MM if starts[nearest, CHAIN] == skipped_chain else distance
            radii[number, rank] = max(radius + fraction * widening, min_radius)
            fractions[number, rank] = fraction
            outwards = unit(minus(point, plus(origin, times(direction, fraction * cone_length))))
            for axis in range(3):
                normals[number, rank, axis] = outwards[axis]
            skipped_chain = starts[nearest, CHAIN]
            least += radii[number, rank] + min_crevice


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
