"""The signed distance from any point to a tree's wall: round tubes with filleted forks, or a patient's own mask."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree
from scipy.special import ndtri

from PartVesselGen.Logic.surfaces.distance_field import BLEND_RADII, FAR, field_blocks, smooth_min
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.ancestry import Ancestry
from PartVesselGen.Logic.vessels.arrays import AREA, BRIDGED, RADIUS, Floats, Ints
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.chains import chains_of
from PartVesselGen.Logic.vessels.collisions import FORK_DETOUR

STEP_RADII, NEAREST, POINTS_AT_A_TIME = 0.6, 8, 50_000
PARTING_RADII = 0.15
"""Vessels that pass each other are kept this far apart, as they do not share their blood."""
BLUR_VOXELS = 0.9
"""Enough to take the steps out of a mask's wall."""
BULGE_RADII, CORE_RADII = 0.45, 0.6
"""A mask counts out to its oval and this far beyond, so that what was pruned stays away. Within the second share of
the radius it is always lumen, so that a thread of voxels stays open."""
_TRUST, _BULGE, _CHAIN = 4, 5, 6


class Lumen:
    def __init__(self, case: Case, tree: Tree) -> None:
        self.tree, chains = tree, chains_of(tree)
        lines = [_axis(case, chain.rows, number) for number, chain in enumerate(chains)]
        self._starts, stops = (np.concatenate([line[part] for line in lines]) for part in np.s_[:-1, 1:])
        self._spans, middles = stops - self._starts, (self._starts + stops) / 2
        # With this fourth coordinate, nearest means nearest to the wall and not to the axis.
        lifts = np.sqrt(middles[:, RADIUS].max() ** 2 - middles[:, RADIUS] ** 2)
        self._search = KDTree(np.column_stack([middles[:, :3], lifts]))
        firsts, parents = np.cumsum([0, *(len(line) - 1 for line in lines)]), np.maximum(np.arange(len(middles)) - 1, 0)
        for first, chain in zip(firsts[1:], chains[1:], strict=False):
            parents[first] = (
                firsts[chain.parent] + curves.norm(lines[chain.parent][:-1, :3] - chain.rows[0, :3]).argmin()
            )
        self._ancestry = Ancestry(parents, curves.norm(middles[:, :3] - middles[parents, :3]))
        self._blurred = None
        if case.mask:
            box = case.mask.around(middles[:, :3], 2 * float((middles[:, RADIUS] + middles[:, _BULGE]).max()))
            self._blur_mm = BLUR_VOXELS * box.voxel_mm
            blurred = gaussian_filter(box.labels * np.uint16(65535), self._blur_mm / box.spacing_mm, truncate=3)
            self._blurred = replace(box, labels=blurred)

    def at(self, points_mm: Floats, cell_mm: float = 0.0, cleft_mm: float = 0.0) -> tuple[Floats, Floats]:
        """Distances, negative inside, and the radius of the vessel there.

        A grid needs vessels at least a cell in radius, and no narrow clefts, which it would pierce with rows of holes.
        """
        parts = np.array_split(points_mm, len(points_mm) // POINTS_AT_A_TIME + 1)
        distances, radii = np.concatenate([self._at(part, cell_mm, cleft_mm) for part in parts], axis=1)
        return distances, radii

    def blocks(self, cell_mm: float, cleft_mm: float = 0.0) -> Iterator[tuple[Ints, Floats]]:
        """The field on a grid from the root."""
        return self.sampled(lambda points: self.at(points, cell_mm, cleft_mm)[0], cell_mm, cleft_mm / 2)

    def sampled(
        self, function: Callable[[Floats], Floats], cell_mm: float, reach_mm: float
    ) -> Iterator[tuple[Ints, Floats]]:
        """A function of points on that grid, out to `reach_mm` from the wall."""
        scale, root = 1 + BLEND_RADII / 4 if self._blurred is None else 1.3 + BULGE_RADII, self.tree.root_mm
        wide = [
            replace(b, rows=b.rows[:, :4] * [1, 1, 1, scale] + [0, 0, 0, reach_mm + cell_mm])
            for b in self.tree.branches
        ]
        for first, rough in field_blocks(replace(self.tree, branches=tuple(wide)), cell_mm * np.eye(3), root, False):
            field = np.full(rough.shape, cell_mm, np.float32)
            if (near := rough < 0).any():
                field[near] = function((np.argwhere(near) + first) * cell_mm + root)
                yield first, field

    def _at(self, points: Floats, cell: float, cleft: float) -> Floats:
        cones, gaps, radii, shares, normals = self._two_nearest(points, cell)
        detours = np.zeros(len(points))
        close = np.flatnonzero(gaps[:, 1] - gaps[:, 0] < radii.min(axis=1) + cleft)
        detours[close] = self._ancestry.distances(*cones[close].T) / radii[close].sum(axis=1)
        # Where two walls face the same way, as behind a fork, a fillet would only swell the vessel.
        facing = (normals[:, 0] * normals[:, 1]).sum(axis=1)
        fillets = np.clip(1.2 - 1.2 * facing, 0, 1) * np.clip((FORK_DETOUR - detours) / 3, 0, 1)
        wall = smooth_min(gaps[:, 0], gaps[:, 1], BLEND_RADII * radii.min(axis=1) * np.maximum(fillets, 1e-3))
        if self._blurred is not None:
            trust, bulge = (self._starts[cones[:, 0]] + self._spans[cones[:, 0]] * shares[:, :1]).T[[_TRUST, _BULGE]]
            wall = wall + trust * (self._masks_wall(points, wall, radii[:, 0], bulge, cell) - wall)
        passing = detours > FORK_DETOUR
        if cleft:
            wall = np.where(~passing & (facing < 0.3), np.minimum(wall, (gaps.sum(axis=1) - cleft) / 2), wall)
        parting = np.maximum(PARTING_RADII * radii.min(axis=1), cleft)
        wall = np.where(passing, np.maximum(wall, (parting - gaps[:, 1] + gaps[:, 0]) / 2), wall)
        return np.array([wall, radii[:, 0]])

    def _two_nearest(self, points: Floats, least_radius: float) -> tuple[Floats, ...]:
        """The nearest cone and the nearest of another chain: its number, distance, radius, place and normal."""
        count = min(NEAREST, len(self._starts))
        near = self._search.query(np.pad(points, [(0, 0), (0, 1)]), [*range(1, count + 1)], eps=0.02)[1]
        starts, spans = self._starts[near, :4], self._spans[near, :4]
        offsets, lengths = points[:, None] - starts[..., :3], np.maximum(curves.norm(spans[..., :3]), curves.TINY)
        along = np.einsum("nki,nki->nk", offsets, spans[..., :3]) / lengths
        across = np.abs(np.einsum("nki,nki->nk", offsets, offsets) - along**2)
        slopes = np.clip(spans[..., RADIUS] / lengths, -0.99, 0.99)
        shares = np.clip((along + np.sqrt(across) * slopes / np.sqrt(1 - slopes**2)) / lengths, 0, 1)
        radii = np.maximum(starts[..., RADIUS] + shares * spans[..., RADIUS], least_radius)
        gaps, every = np.sqrt(across + (along - shares * lengths) ** 2) - radii, np.arange(len(points))[:, None]
        best, chains = gaps.argmin(axis=1, keepdims=True), self._starts[near, _CHAIN]
        others = np.where(chains != chains[every, best], gaps, FAR)
        two = every, np.column_stack([best, others.argmin(axis=1)])
        normals = curves.unit(offsets[two] - spans[two][..., :3] * shares[two][..., None])
        return near[two], np.column_stack([gaps.min(axis=1), others.min(axis=1)]), radii[two], shares[two], normals

    def _masks_wall(self, points: Floats, tube: Floats, radii: Floats, bulges: Floats, least_radius: float) -> Floats:
        assert self._blurred is not None
        blur, levels = (
            self._blur_mm,
            map_coordinates(self._blurred.labels, self._blurred.to_indices(points).T, float, order=1),
        )
        # Blurring draws a round wall inwards, by the second term.
        wall = -blur * ndtri(np.clip(levels / 65535, 0.004, 0.996)) - blur**2 / (2 * np.maximum(radii, blur))
        wall = -smooth_min(-wall, bulges - tube, 0.3 * radii)
        return smooth_min(wall, tube + np.minimum((1 - CORE_RADII) * radii, radii - least_radius), 0.2 * radii)


def _axis(case: Case, rows: Floats, chain: int) -> Floats:
    """Rows a share of their radius apart. The tube stands in for the mask across gaps, lesions and extensions."""
    arcs = curves.arc_lengths(rows)
    steps = np.diff(arcs) / (STEP_RADII * np.minimum(rows[1:, RADIUS], rows[:-1, RADIUS]))
    marks = np.append(0, np.cumsum(np.minimum(steps, 200)))
    rows = curves.at(rows, np.interp(np.linspace(0, marks[-1], int(marks[-1]) + 2), marks, arcs))
    trust = bulges = np.zeros(len(rows))
    if case.mask:
        trust = np.isfinite(rows[:, AREA]) & (rows[:, BRIDGED] == 0)
        for lesion in case.lesions:
            trust &= curves.norm(rows[:, :3] - lesion.centre_mm) > lesion.length_mm / 2
        trust = np.clip(2 * gaussian_filter(trust * 1.0, 2.0, mode="nearest") - 1, 0, 1) * trust
        ovals = np.clip(np.nan_to_num(rows[:, AREA]) / (np.pi * rows[:, RADIUS] ** 2), 1, 2.5)
        bulges = (ovals - np.sqrt(ovals) + BULGE_RADII) * rows[:, RADIUS]
        rows[:, RADIUS] *= np.sqrt(gaussian_filter(ovals, 1.0, mode="nearest"))
    return np.column_stack([rows[:, :4], trust, bulges, np.full(len(rows), chain)])
