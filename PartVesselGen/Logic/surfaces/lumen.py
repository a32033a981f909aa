"""The signed distance from any point to a tree's wall: round tubes with filleted forks, or a patient's own mask."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree
from scipy.special import ndtri

from PartVesselGen.Logic.surfaces.field import BLEND_RADII, FAR, field_blocks, smooth_min
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.case import AREA, BRIDGED, RADIUS, Case, Tree
from PartVesselGen.Logic.vessels.chains import chains_of

STEP_RADII, NEAREST, POINTS_AT_A_TIME = 0.6, 8, 50_000
BLUR_VOXELS = 0.9
"""Enough to take the steps out of a mask's wall."""
BULGE_RADII, CORE_RADII = 0.45, 0.6
"""A mask counts out to its oval and this far beyond, so that what was pruned stays away. Within the second share of
the radius it is always lumen, so that a thread of voxels stays open."""


class Lumen:
    def __init__(self, case: Case, tree: Tree, fillet: float = 1.0) -> None:
        """The tube stands in for the mask across gaps, along lesions and where a row has no area."""
        self.tree, self.fillet, lines = tree, fillet, []
        for number, chain in enumerate(chains_of(tree)):
            rows = chain.rows.copy()
            steps = np.diff(curves.arc_lengths(rows)) / (STEP_RADII * np.minimum(rows[1:, RADIUS], rows[:-1, RADIUS]))
            marks = np.append(0, np.cumsum(np.minimum(steps, 200)))
            places = np.interp(np.linspace(0, marks[-1], int(marks[-1]) + 2), marks, curves.arc_lengths(rows))
            rows = curves.at(rows, places)
            trust, bulges = np.zeros(len(rows)), np.zeros(len(rows))
            if case.mask:
                trust = np.isfinite(rows[:, AREA]) & (rows[:, BRIDGED] == 0)
                for lesion in case.lesions:
                    trust &= curves.norm(rows[:, :3] - lesion.centre_mm) > lesion.length_mm / 2
                trust = np.clip(2 * gaussian_filter(trust * 1.0, 2.0, mode="nearest") - 1, 0, 1)
                ovals = np.clip(np.nan_to_num(rows[:, AREA]) / (np.pi * rows[:, RADIUS] ** 2), 1, 2.5)
                bulges = (ovals - np.sqrt(ovals) + BULGE_RADII) * rows[:, RADIUS]
                rows[:, RADIUS] *= np.sqrt(gaussian_filter(ovals, 1.0, mode="nearest"))
            lines.append(np.column_stack([rows[:, :4], trust, bulges, np.full(len(rows), number)]))
        self._starts, self._ends = (np.concatenate([line[part] for line in lines]) for part in np.s_[:-1, 1:])
        middles = (self._starts + self._ends) / 2
        self.largest_mm = float((middles[:, RADIUS] + middles[:, 5]).max())
        # With this fourth coordinate, nearest means nearest to the wall and not to the axis.
        lifts = np.sqrt(middles[:, RADIUS].max() ** 2 - middles[:, RADIUS] ** 2)
        self._search = KDTree(np.column_stack([middles[:, :3], lifts]))
        self._blurred = None
        if case.mask:
            box = case.mask.around(middles[:, :3], 2 * self.largest_mm)
            self._blur_mm = BLUR_VOXELS * box.voxel_mm
            blurred = gaussian_filter(box.labels * np.uint16(65535), self._blur_mm / box.spacing_mm, truncate=3)
            self._blurred = replace(box, labels=blurred)

    def at(self, points_mm: Floats, least_radius_mm: float = 0.0) -> tuple[Floats, Floats]:
        """Distances, negative inside, and the radius of the vessel there."""
        parts = np.array_split(points_mm, len(points_mm) // POINTS_AT_A_TIME + 1)
        distances, radii = np.concatenate([self._at(part, least_radius_mm) for part in parts], axis=1)
        return distances, radii

    def blocks(self, cell_mm: float) -> Iterator[tuple[Ints, Floats]]:
        """The field on a grid from the root. Vessels thinner than a cell are widened to it, to stay in one piece."""
        return self.sampled(lambda points: self.at(points, cell_mm)[0], cell_mm, 0)

    def sampled(
        self, function: Callable[[Floats], Floats], cell_mm: float, reach_mm: float
    ) -> Iterator[tuple[Ints, Floats]]:
        """A function of points on that grid, out to `reach_mm` from the wall."""
        scale = 1 + self.fillet * BLEND_RADII / 4 if self._blurred is None else 1.3 + BULGE_RADII
        wide = [
            replace(b, rows=b.rows[:, :4] * [1, 1, 1, scale] + [0, 0, 0, reach_mm + cell_mm])
            for b in self.tree.branches
        ]
        root = self.tree.root_mm
        for first, rough in field_blocks(replace(self.tree, branches=tuple(wide)), cell_mm * np.eye(3), root, 0):
            field = np.full(rough.shape, cell_mm, np.float32)
            if (near := rough < 0).any():
                field[near] = function((np.argwhere(near) + first) * cell_mm + root)
                yield first, field

    def _at(self, points: Floats, least_radius: float) -> Floats:
        count = min(NEAREST, len(self._starts))
        near = self._search.query(np.pad(points, [(0, 0), (0, 1)]), [*range(1, count + 1)], eps=0.02)[1]
        starts, spans = self._starts[near, :4], (self._ends - self._starts)[near, :4]
        offsets, lengths = points[:, None] - starts[..., :3], np.maximum(curves.norm(spans[..., :3]), curves.TINY)
        along = np.einsum("nki,nki->nk", offsets, spans[..., :3]) / lengths
        across = np.abs(np.einsum("nki,nki->nk", offsets, offsets) - along**2)
        slopes = np.clip(spans[..., RADIUS] / lengths, -0.99, 0.99)
        nearest = np.clip(along + np.sqrt(across) * slopes / np.sqrt(1 - slopes**2), 0, lengths)
        radii = np.maximum(starts[..., RADIUS] + nearest / lengths * spans[..., RADIUS], least_radius)
        gaps, every = np.sqrt(across + (along - nearest) ** 2) - radii, np.arange(len(points))
        best, chains = gaps.argmin(axis=1), self._starts[near, 6]
        others = np.where(chains != chains[every, best, None], gaps, FAR)
        second, radius = others.argmin(axis=1), radii[every, best]
        # Where two walls face the same way, as behind a fork, a fillet would only swell the vessel.
        one, other = (
            curves.unit(offsets[every, k] - spans[every, k, :3] * (nearest / lengths)[every, k, None])
            for k in (best, second)
        )
        widths = np.minimum(radius, radii[every, second]) * np.clip(1.2 - 1.2 * (one * other).sum(axis=1), 1e-3, 1)
        tube = smooth_min(gaps[every, best], others[every, second], self.fillet * BLEND_RADII * widths)
        if self._blurred is None:
            return np.array([tube, radius])
        cone, share = near[every, best], (nearest / lengths)[every, best, None]
        trust, bulge = (self._starts[cone, 4:6] * (1 - share) + self._ends[cone, 4:6] * share).T
        levels = map_coordinates(self._blurred.labels, self._blurred.to_indices(points).T, float, order=1) / 65535
        # Blurring draws a round wall inwards, by the second term.
        own = -self._blur_mm * ndtri(np.clip(levels, 0.004, 0.996)) - self._blur_mm**2 / (
            2 * np.maximum(radius, self._blur_mm)
        )
        own = -smooth_min(-own, bulge - tube, 0.3 * radius)
        own = smooth_min(own, tube + np.minimum((1 - CORE_RADII) * radius, radius - least_radius), 0.2 * radius)
        return np.array([tube + trust * (own - tube), radius])
