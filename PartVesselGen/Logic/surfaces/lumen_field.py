"""The signed distance to a tree's wall at any point, which follows the mask that the tree was extracted from."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter, label, map_coordinates
from scipy.spatial import KDTree
from scipy.special import ndtri

from PartVesselGen.Logic.surfaces.distance_field import BLEND_RADII, FAR, FieldBlocks, field_blocks, smooth_min
from PartVesselGen.Logic.vessels import (
    AREA,
    BRIDGED,
    GREATEST_WIDTH,
    JUNCTION,
    MARK,
    RADIUS,
    XYZ,
    XYZR,
    Bools,
    Case,
    Floats,
    Ints,
    LabelVolume,
    Tree,
    curves,
)
from PartVesselGen.Logic.vessels.chains import Chain, chains_of
from PartVesselGen.Logic.vessels.collisions import FORK_DETOUR, lifted
from PartVesselGen.Logic.vessels.graph import RootedForest

STEP_RADII, NEIGHBOURS, BATCH_POINTS = 0.6, 8, 50_000
MIN_GAP_RADII = 0.15
"""The smallest gap, in radii, that is kept between vessels that pass each other, so that their lumens do not merge."""
BLUR_VOXELS = 0.9
"""The standard deviation of the Gaussian that removes staircase artefacts from a mask."""
BULGE_RADII, CORE_RADII = 0.45, 0.6
"""A mask may push the wall this many radii beyond the lumen's ellipse, which keeps pruned branches out. The core within
the second number of radii is always lumen, which keeps very thin vessels open."""
FLAT_RATIO = 2.2
"""A mask reaches as far as a section is wide, if that is this many times its inscribed diameter."""
THICK_RATIO = 6
"""Radii that differ by more than this factor need care in the search for the nearest wall."""
THICK_CELLS = 4
"""In a vessel whose radius is this many cells, the field is sampled at every second grid point, except at the wall."""
_WEIGHT, _BULGE, _CHAIN = 4, 5, 6


class LumenField:
    """A tree's signed distance field at arbitrary points. It follows the case's segmentation mask, if there is one."""

    def __init__(self, case: Case, tree: Tree) -> None:
        self.tree, self.thin_mm, chains = tree, float(np.percentile(tree.rows[:, RADIUS], 5)), chains_of(tree)
        lines = [_resample_chain(case, chain.rows, number) for number, chain in enumerate(chains)]
        self._starts, stops = (np.concatenate([line[part] for line in lines]) for part in np.s_[:-1, 1:])
        self._spans, middles = stops - self._starts, (self._starts + stops) / 2
        self._search, self._axes, self._thinnest = lifted(middles), KDTree(middles[:, XYZ]), middles[:, RADIUS].min()
        # The lift magnifies the error of an approximate search near the thinnest vessels.
        self._tolerance = 0.02 * min(1, THICK_RATIO * self._thinnest / middles[:, RADIUS].max()) ** 2
        chain_starts = np.cumsum([0, *(len(line) - 1 for line in lines)])
        parents = np.maximum(np.arange(len(middles)) - 1, 0)
        for first, chain in zip(chain_starts[1:], chains[1:], strict=False):
            fork = curves.norm(lines[chain.parent][:-1, XYZ] - chain.rows[0, XYZ]).argmin()
            parents[first] = chain_starts[chain.parent] + fork
        self._forest = RootedForest(parents, curves.norm(middles[:, XYZ] - middles[parents, XYZ]))
        self._loops = self._loop_ends(chains, chain_starts, middles)
        self._blurred = None
        if case.mask:
            box = case.mask.around(middles[:, XYZ], 2 * float((middles[:, RADIUS] + middles[:, _BULGE]).max()))
            box = _own_pieces(box, middles[:, XYZ])
            self._blur_mm = BLUR_VOXELS * box.voxel_mm
            blurred = gaussian_filter(box.labels * np.uint16(65535), self._blur_mm / box.spacing_mm, truncate=3)
            self._blurred = replace(box, labels=blurred)

    @property
    def loop_count(self) -> int:
        return len(self._loops)

    def least_cell_mm(self, wall_cells: int, lumen_cells: int) -> float:
        """The finest grid that has no more than so many cells on the wall, and in the space that the lumen may take."""
        lengths, radii = curves.norm(self._spans[:, XYZ]), self._starts[:, RADIUS]
        area, volume = 2 * np.pi * radii @ lengths, np.pi * (radii + self._starts[:, _BULGE]) ** 2 @ lengths
        return float(max((area / wall_cells) ** 0.5, (volume / lumen_cells) ** (1 / 3)))

    def _loop_ends(self, chains: list[Chain], chain_starts: Ints, middles: Floats) -> Ints:
        """Return the pairs of cones that meet where a loop closes."""
        pairs = []
        for number in (number for number, chain in enumerate(chains) if chain.rows[-1, MARK] == JUNCTION):
            last, offsets = chain_starts[number + 1] - 1, middles[:, XYZ] - chains[number].rows[-1, XYZ]
            along = self._forest.path_lengths(np.full(len(middles), last), np.arange(len(middles)))
            pairs.append(
                (
                    last,
                    np.where(
                        along > 2 * curves.norm(offsets) + middles[last, RADIUS], curves.norm(offsets), np.inf
                    ).argmin(),
                )
            )
        return np.unique(np.sort(np.array(pairs, int).reshape(-1, 2)), axis=0)

    def _path_lengths(self, first: Ints, second: Ints) -> Floats:
        """The distance between cones along the vessels, which may pass the nearest place at which a loop closes."""
        between = self._forest.path_lengths
        if not len(self._loops):
            return between(first, second)
        loops = self._loops[KDTree(self._starts[self._loops[:, 0], XYZ]).query(self._starts[first, XYZ])[1]].T
        around = (between(first, one) + between(other, second) for one, other in (loops, loops[::-1]))
        return np.minimum(between(first, second), np.minimum(*around))

    def at(self, points_mm: Floats, cell_mm: float = 0.0, cleft_mm: float = 0.0) -> tuple[Floats, Floats]:
        """Return the signed distance to the wall and the local vessel radius at each point.

        To avoid aliasing on a grid, radii are raised to `cell_mm` and crevices narrower than `cleft_mm` are removed.
        """
        parts = np.array_split(points_mm, len(points_mm) // BATCH_POINTS + 1)
        distances, radii = np.concatenate([self._at(part, cell_mm, cleft_mm) for part in parts], axis=1)
        return distances, radii

    def blocks(self, cell_mm: float, cleft_mm: float = 0.0) -> FieldBlocks:
        """Yield the field in blocks, as `field_blocks` does, on an isotropic grid whose origin is the tree's root."""
        for first, near in self._near_blocks(cell_mm, cleft_mm / 2):
            field = np.full(near.shape, cell_mm, np.float32)
            if self._starts[:, RADIUS].max() > 2 * THICK_CELLS * cell_mm:
                coarse, radii, even = (
                    field[::2, ::2, ::2].copy(),
                    np.zeros_like(field[::2, ::2, ::2]),
                    near[::2, ::2, ::2],
                )
                coarse[even], radii[even] = self.at(
                    self._on_grid(2 * np.argwhere(even) + first, cell_mm), cell_mm, cleft_mm
                )
                signs = _doubled(np.sign(coarse) * (radii > THICK_CELLS * cell_mm))
                field = np.where(np.abs(signs) == 1, _doubled(coarse), field)
                near = near & (np.abs(signs) < 1)
            field[near] = self.at(self._on_grid(np.argwhere(near) + first, cell_mm), cell_mm, cleft_mm)[0]
            yield first, field

    def sampled(self, function: Callable[[Floats], Floats], cell_mm: float, reach_mm: float) -> FieldBlocks:
        """Yield blocks of any function of position, evaluated only within `reach_mm` of the lumen."""
        for first, near in self._near_blocks(cell_mm, reach_mm):
            field = np.full(near.shape, cell_mm, np.float32)
            field[near] = function(self._on_grid(np.argwhere(near) + first, cell_mm))
            yield first, field

    def _on_grid(self, indices: Ints, cell_mm: float) -> Floats:
        return indices * cell_mm + self.tree.root_mm

    def _near_blocks(self, cell_mm: float, reach_mm: float) -> Iterator[tuple[Ints, Bools]]:
        """Yield each block's first grid index, and which of its points may be within `reach_mm` of the lumen."""
        wide = []
        for branch in self.tree.branches:
            radii = branch.radii_mm * (1 + BLEND_RADII / 4 if self._blurred is None else 1.3 + BULGE_RADII)
            radii = np.maximum(radii, _flat_reaches(branch.rows) * (self._blurred is not None)) + reach_mm + cell_mm
            # Where the points are far denser than the vessel is wide, a few of them give the same bound.
            strides = np.cumsum(np.diff(curves.arc_lengths(branch.rows)) / (STEP_RADII * branch.radii_mm[1:])).astype(
                int
            )
            kept = [0, *np.flatnonzero(np.diff(strides)) + 1, -1]
            wide.append(replace(branch, rows=np.column_stack([branch.points_mm, radii])[kept]))
        tree = replace(self.tree, branches=tuple(wide))
        blocks = field_blocks(tree, cell_mm * np.eye(3), tree.root_mm, False)
        return ((first, rough < 0) for first, rough in blocks if rough.min() < 0)

    def _at(self, points: Floats, cell: float, cleft: float) -> Floats:
        cones, gaps, radii, params, normals = self._two_nearest(points, cell)
        detours = np.zeros(len(points))
        close = np.flatnonzero(gaps[:, 1] - gaps[:, 0] < radii.min(axis=1) + cleft)
        # In a tight throat, a fork is still a fork.
        detours[close] = self._path_lengths(*cones[close].T) / np.maximum(radii[close].sum(axis=1), 2 * self.thin_mm)
        # Where two walls face the same way, as behind a fork, a fillet would only swell the vessel.
        facing = (normals[:, 0] * normals[:, 1]).sum(axis=1)
        fillets = np.clip(1.2 - 1.2 * facing, 0, 1) * np.clip((FORK_DETOUR - detours) / 3, 0, 1)
        wall = smooth_min(gaps[:, 0], gaps[:, 1], BLEND_RADII * radii.min(axis=1) * np.maximum(fillets, 1e-3))
        if self._blurred is not None:
            weight, bulge = (self._starts[cones[:, 0]] + self._spans[cones[:, 0]] * params[:, :1]).T[[_WEIGHT, _BULGE]]
            wall = wall + weight * (self._mask_distance(points, wall, radii[:, 0], bulge, cell) - wall)
            # Where a branch leaves a far thicker vessel, the nearest wall is that one's, but the core is its own.
            beside = (np.abs(gaps[:, 0]) < 0.15 * radii[:, 0]) & (radii[:, 0] > THICK_RATIO * self._thinnest)
            distances, axes = self._axes.query(points[beside], distance_upper_bound=self._thinnest * THICK_RATIO)
            cores = np.maximum(CORE_RADII * self._starts[axes.clip(max=len(self._starts) - 1), RADIUS], cell)
            wall[beside] = np.minimum(wall[beside], distances - cores)
        passing = detours > FORK_DETOUR
        if cleft:
            wall = np.where(~passing & (facing < 0.3), np.minimum(wall, (gaps.sum(axis=1) - cleft) / 2), wall)
        min_gap = np.maximum(MIN_GAP_RADII * radii.min(axis=1), cleft)
        wall = np.where(passing, np.maximum(wall, (min_gap - gaps[:, 1] + gaps[:, 0]) / 2), wall)
        return np.array([wall, radii[:, 0]])

    def _two_nearest(self, points: Floats, min_radius: float) -> tuple[Floats, ...]:
        """Find the nearest cone, and the nearest of another chain: index, distance, radius, position and normal."""
        count = min(NEIGHBOURS, len(self._starts))
        near = self._search.query(np.pad(points, [(0, 0), (0, 1)]), [*range(1, count + 1)], eps=self._tolerance)[1]
        starts, spans = self._starts[near, XYZR], self._spans[near, XYZR]
        offsets, lengths = points[:, None] - starts[..., XYZ], np.maximum(curves.norm(spans[..., XYZ]), curves.TINY)
        along = np.einsum("nki,nki->nk", offsets, spans[..., XYZ]) / lengths
        across = np.abs(np.einsum("nki,nki->nk", offsets, offsets) - along**2)
        slopes = np.clip(spans[..., RADIUS] / lengths, -0.99, 0.99)
        params = np.clip((along + np.sqrt(across) * slopes / np.sqrt(1 - slopes**2)) / lengths, 0, 1)
        radii = np.maximum(starts[..., RADIUS] + params * spans[..., RADIUS], min_radius)
        gaps, every = np.sqrt(across + (along - params * lengths) ** 2) - radii, np.arange(len(points))[:, None]
        best, chains = gaps.argmin(axis=1, keepdims=True), self._starts[near, _CHAIN]
        others = np.where(chains != chains[every, best], gaps, FAR)
        two = every, np.column_stack([best, others.argmin(axis=1)])
        normals = curves.unit(offsets[two] - spans[two][..., XYZ] * params[two][..., None])
        return near[two], np.column_stack([gaps.min(axis=1), others.min(axis=1)]), radii[two], params[two], normals

    def _mask_distance(self, points: Floats, tube: Floats, radii: Floats, bulges: Floats, min_radius: float) -> Floats:
        assert self._blurred is not None
        blur = self._blur_mm
        levels = map_coordinates(self._blurred.labels, self._blurred.to_indices(points).T, float, order=1)
        # Convert the blurred mask to a distance. The second term undoes the shrinkage that blurring causes.
        wall = -blur * ndtri(np.clip(levels / 65535, 0.004, 0.996)) - blur**2 / (2 * np.maximum(radii, blur))
        wall = -smooth_min(-wall, bulges - tube, 0.3 * radii)
        return smooth_min(wall, tube + np.minimum((1 - CORE_RADII) * radii, radii - min_radius), 0.2 * radii)


def _own_pieces(mask: LabelVolume, points_mm: Floats) -> LabelVolume:
    """Keep the connected pieces of a mask that hold these points. Blurring would join a vessel beside them."""
    pieces, count = label(mask.labels, np.ones((3, 3, 3)), np.int32)
    is_own = np.isin(np.arange(count + 1), replace(mask, labels=pieces).labels_at(points_mm))
    is_own[0] = False
    return replace(mask, labels=is_own.view(np.uint8)[pieces])


def _flat_reaches(rows: Floats) -> Floats:
    """How far from the centerline the lumen may reach where it is flat, and 0 elsewhere."""
    return np.where(rows[:, GREATEST_WIDTH] > 2 * FLAT_RATIO * rows[:, RADIUS], 0.75 * rows[:, GREATEST_WIDTH], 0)


def _doubled(values: Floats) -> Floats:
    """Interpolate a block of samples linearly, to twice the resolution."""
    for _ in range(3):
        finer = np.repeat(values, 2, axis=0)
        values = np.moveaxis((finer[:-1] + finer[1:]) / 2, 0, -1)
    return values


def _resample_chain(case: Case, rows: Floats, chain: int) -> Floats:
    """Resample a chain and add three columns: the mask's weight (0 on gaps, lesions and extensions), bulge, chain."""
    arcs = curves.arc_lengths(rows)
    steps = np.diff(arcs) / (STEP_RADII * np.minimum(rows[1:, RADIUS], rows[:-1, RADIUS]))
    marks = np.append(0, np.cumsum(np.minimum(steps, 200)))
    rows = curves.at(rows, np.interp(np.linspace(0, marks[-1], int(marks[-1]) + 2), marks, arcs))
    weight = bulges = np.zeros(len(rows))
    if case.mask:
        weight = np.isfinite(rows[:, AREA]) & (rows[:, BRIDGED] == 0)
        for lesion in case.lesions:
            weight &= curves.norm(rows[:, XYZ] - lesion.centre_mm) > lesion.length_mm / 2
        weight = np.clip(2 * gaussian_filter(weight * 1.0, 2.0, mode="nearest") - 1, 0, 1) * weight
        ovals = np.clip(np.nan_to_num(rows[:, AREA]) / (np.pi * rows[:, RADIUS] ** 2), 1, 2.5)
        bulges = (ovals - np.sqrt(ovals) + BULGE_RADII) * rows[:, RADIUS]
        bulges = np.maximum(bulges, _flat_reaches(rows) - rows[:, RADIUS])
        rows[:, RADIUS] *= np.sqrt(gaussian_filter(ovals, 1.0, mode="nearest"))
    return np.column_stack([rows[:, XYZR], weight, bulges, np.full(len(rows), chain)])
