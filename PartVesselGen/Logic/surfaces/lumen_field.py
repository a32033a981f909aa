"""The signed distance to a tree's wall at any point, which follows the mask that the tree was extracted from."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter, label, map_coordinates
from scipy.spatial import KDTree
from scipy.special import ndtri

from PartVesselGen.Logic.surfaces.distance_field import BLEND_RADII, FieldBlocks, field_blocks, smooth_min
from PartVesselGen.Logic.surfaces.lumen_cones import (
    BULGE,
    BULGE_RADII,
    CONE_LENGTH_RADII,
    MASK_WEIGHT,
    THICK_RATIO,
    LumenCones,
    NearestCones,
    flat_reaches_mm,
)
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Branch, Case, Floats, Ints, LabelVolume, Tree, curves
from PartVesselGen.Logic.vessels.collisions import FORK_DETOUR
from PartVesselGen.Logic.vessels.volume import RunLengthMask

BATCH_POINTS = 50_000
"""The most points that are evaluated at once."""
MIN_GAP_RADII = 0.15
"""The smallest gap, in radii, that is kept between vessels that pass each other, so that their lumens do not merge."""
BLUR_VOXELS = 0.9
"""The standard deviation of the Gaussian that removes staircase artefacts from a mask."""
FOREGROUND_LEVEL = 65535
"""The value of the foreground in the blurred mask, which has 16 bits a voxel."""
CORE_RADII = 0.6
"""The core within this many radii of the centerline is always lumen, which keeps very thin vessels open."""
THICK_CELLS = 4
"""In a vessel whose radius is this many cells, the field is sampled at every second grid point, except at the wall."""


class _BlurredMask:
    """The part of a mask that holds a tree, blurred so that it gives a smooth distance to its wall."""

    def __init__(self, mask: RunLengthMask, cones: LumenCones) -> None:
        centerline = cones.middles[:, XYZ]
        max_reach_mm = float((cones.middles[:, RADIUS] + cones.middles[:, BULGE]).max())
        cropped = _components_at(mask.around(centerline, 2 * max_reach_mm), centerline)
        self._sigma_mm = BLUR_VOXELS * cropped.voxel_mm
        levels = cropped.labels * np.uint16(FOREGROUND_LEVEL)
        blurred = gaussian_filter(levels, self._sigma_mm / cropped.spacing_mm, truncate=3)
        self._volume = replace(cropped, labels=blurred)

    def distances(self, points: Floats, radii: Floats) -> Floats:
        """Return the signed distance from each point to the mask's wall, given the vessel's radius there."""
        sigma = self._sigma_mm
        levels = map_coordinates(self._volume.labels, self._volume.to_indices(points).T, float, order=1)
        # A blurred edge is the normal distribution function of the distance. Blurring also shrinks a curved wall.
        distances = -sigma * ndtri(np.clip(levels / FOREGROUND_LEVEL, 0.004, 0.996))
        shrinkage = sigma**2 / (2 * np.maximum(radii, sigma))
        return distances - shrinkage


class LumenField:
    """A tree's signed distance field at arbitrary points. It follows the case's segmentation mask, if there is one."""

    def __init__(self, case: Case, tree: Tree) -> None:
        self.tree = tree
        self.thin_radius_mm = float(np.percentile(tree.rows[:, RADIUS], 5))
        self._cones = LumenCones(case, tree)
        self._centerline_search = KDTree(self._cones.middles[:, XYZ])
        self._mask = _BlurredMask(case.mask, self._cones) if case.mask else None

    @property
    def loop_count(self) -> int:
        return len(self._cones.loops)

    def finest_cell_mm(self, max_wall_cells: int, max_lumen_cells: int) -> float:
        """Return the finest grid spacing within these limits on the cells of the wall and of the largest lumen."""
        lengths = curves.norm(self._cones.spans[:, XYZ])
        radii = self._cones.starts[:, RADIUS]
        area = 2 * np.pi * radii @ lengths
        volume = np.pi * (radii + self._cones.starts[:, BULGE]) ** 2 @ lengths
        return float(max((area / max_wall_cells) ** 0.5, (volume / max_lumen_cells) ** (1 / 3)))

    def at(self, points_mm: Floats, min_radius_mm: float = 0.0, min_crevice_mm: float = 0.0) -> tuple[Floats, Floats]:
        """Return the signed distance to the wall and the local vessel radius at each point.

        To avoid aliasing on a grid, radii are raised to `min_radius_mm`, and crevices narrower than `min_crevice_mm`
        are removed.
        """
        batches = np.array_split(points_mm, len(points_mm) // BATCH_POINTS + 1)
        # Each result has two rows: distances and radii.
        results = [self._evaluate(batch, min_radius_mm, min_crevice_mm) for batch in batches]
        distances, radii = np.concatenate(results, axis=1)
        return distances, radii

    def blocks(self, cell_mm: float, min_crevice_mm: float = 0.0) -> FieldBlocks:
        """Yield the field in blocks, as `field_blocks` does, on an isotropic grid whose origin is the tree's root."""
        has_thick_vessels = self._cones.starts[:, RADIUS].max() > 2 * THICK_CELLS * cell_mm
        for first, is_needed in self._blocks_near_lumen(cell_mm, min_crevice_mm / 2):
            field = np.full(is_needed.shape, cell_mm, np.float32)
            if has_thick_vessels:
                estimates, is_reliable = self._coarse_block(first, is_needed, cell_mm, min_crevice_mm)
                field = np.where(is_reliable, estimates, field)
                is_needed = is_needed & ~is_reliable
            points = self._grid_points(np.argwhere(is_needed) + first, cell_mm)
            field[is_needed], _ = self.at(points, cell_mm, min_crevice_mm)
            yield first, field

    def sampled(self, function: Callable[[Floats], Floats], cell_mm: float, reach_mm: float) -> FieldBlocks:
        """Yield blocks of any function of position, evaluated only within `reach_mm` of the lumen."""
        for first, is_near in self._blocks_near_lumen(cell_mm, reach_mm):
            field = np.full(is_near.shape, cell_mm, np.float32)
            field[is_near] = function(self._grid_points(np.argwhere(is_near) + first, cell_mm))
            yield first, field

    def _grid_points(self, indices: Ints, cell_mm: float) -> Floats:
        return indices * cell_mm + self.tree.root_mm

    def _coarse_block(self, first: Ints, is_near: Bools, cell_mm: float, min_crevice_mm: float) -> tuple[Floats, Bools]:
        """Return a block's distances interpolated from every second grid point, and where that estimate is reliable.

        It is reliable where the surrounding samples all belong to a thick vessel and lie on the same side of its wall.
        """
        is_sampled = is_near[::2, ::2, ::2]
        distances = np.full(is_sampled.shape, cell_mm, np.float32)
        radii = np.zeros_like(distances)
        points = self._grid_points(2 * np.argwhere(is_sampled) + first, cell_mm)
        distances[is_sampled], radii[is_sampled] = self.at(points, cell_mm, min_crevice_mm)
        signs = np.where(radii > THICK_CELLS * cell_mm, np.sign(distances), 0)
        return _upsampled(distances), np.abs(_upsampled(signs)) == 1

    def _blocks_near_lumen(self, cell_mm: float, reach_mm: float) -> Iterator[tuple[Ints, Bools]]:
        """Yield each block's first grid index, and which of its points may be within `reach_mm` of the lumen."""
        branches = tuple(self._bounding_branch(branch, cell_mm, reach_mm) for branch in self.tree.branches)
        bounds = replace(self.tree, branches=branches)
        for first, distances in field_blocks(bounds, cell_mm * np.eye(3), bounds.root_mm, for_meshing=False):
            if distances.min() < 0:
                yield first, distances < 0

    def _bounding_branch(self, branch: Branch, cell_mm: float, reach_mm: float) -> Branch:
        """Return a wider branch that holds every grid point within `reach_mm` of this branch's lumen."""
        if self._mask is None:
            lumen_radii = branch.radii_mm * (1 + BLEND_RADII / 4)
        else:
            lumen_radii = np.maximum(branch.radii_mm * (1.3 + BULGE_RADII), flat_reaches_mm(branch.rows))
        radii = lumen_radii + reach_mm + cell_mm
        # Where the points are far denser than the vessel is wide, a few of them give the same bound.
        steps = np.diff(branch.arcs_mm) / (CONE_LENGTH_RADII * branch.radii_mm[1:])
        whole_steps = np.cumsum(steps).astype(int)
        kept = [0, *np.flatnonzero(np.diff(whole_steps)) + 1, -1]
        return replace(branch, rows=np.column_stack([branch.points_mm, radii])[kept])

    def _evaluate(self, points: Floats, min_radius_mm: float, min_crevice_mm: float) -> Floats:
        """Return one batch's signed distances (row 0) and radii (row 1), from the two vessels nearest to each point."""
        nearest = self._cones.two_nearest(points, min_radius_mm, min_crevice_mm)
        to_first, to_second = nearest.distances_mm.T
        smaller_radii = nearest.radii_mm.min(axis=1)

        # The two vessels meet at a fork if the path between them is short for their radii. Otherwise they only pass.
        detours = np.zeros(len(points))
        close = np.flatnonzero(to_second - to_first < smaller_radii + min_crevice_mm)
        # The lower limit lets a fork in a tight stenosis still count as one.
        summed_radii = np.maximum(nearest.radii_mm[close].sum(axis=1), 2 * self.thin_radius_mm)
        detours[close] = self._cones.path_lengths(*nearest.indices[close].T) / summed_radii
        are_passing = detours > FORK_DETOUR

        # Where two walls face the same way, as behind a fork, a fillet would only swell the vessel.
        cosines = (nearest.normals[:, 0] * nearest.normals[:, 1]).sum(axis=1)
        fillet_weights = np.clip(1.2 - 1.2 * cosines, 0, 1) * np.clip((FORK_DETOUR - detours) / 3, 0, 1)
        distances = smooth_min(to_first, to_second, BLEND_RADII * smaller_radii * np.maximum(fillet_weights, 1e-3))

        if self._mask is not None:
            distances = self._follow_mask(self._mask, points, distances, nearest, min_radius_mm)
            self._open_thin_branches(points, distances, nearest, min_radius_mm)
        if min_crevice_mm:
            # The two distances sum to about the crevice's width, so this fills it where it is too narrow.
            in_fork_crevice = ~are_passing & (cosines < 0.3)
            filled = np.minimum(distances, (to_first + to_second - min_crevice_mm) / 2)
            distances = np.where(in_fork_crevice, filled, distances)
        # Between vessels that only pass each other, carve a gap around the surface that is equidistant from both.
        min_gaps = np.maximum(MIN_GAP_RADII * smaller_radii, min_crevice_mm)
        separated = np.maximum(distances, (min_gaps - to_second + to_first) / 2)
        return np.array([np.where(are_passing, separated, distances), nearest.radii_mm[:, 0]])

    def _follow_mask(
        self, mask: _BlurredMask, points: Floats, to_cones: Floats, nearest: NearestCones, min_radius_mm: float
    ) -> Floats:
        """Return the signed distances to the wall, blended between the cones' wall and the mask's by `MASK_WEIGHT`.

        The mask's wall is first limited: it lies at least `CORE_RADII` from the centerline, and at most `BULGE` outside
        the cones.
        """
        cones = nearest.indices[:, 0]
        radii = nearest.radii_mm[:, 0]
        rows = self._cones.starts[cones] + self._cones.spans[cones] * nearest.fractions[:, :1]
        to_mask = mask.distances(points, radii)
        to_mask = -smooth_min(-to_mask, rows[:, BULGE] - to_cones, 0.3 * radii)  # A smooth maximum.
        to_core = to_cones + np.minimum((1 - CORE_RADII) * radii, radii - min_radius_mm)
        to_mask = smooth_min(to_mask, to_core, 0.2 * radii)
        return to_cones + rows[:, MASK_WEIGHT] * (to_mask - to_cones)

    def _open_thin_branches(
        self, points: Floats, distances: Floats, nearest: NearestCones, min_radius_mm: float
    ) -> None:
        """Lower `distances` in place, so that a branch keeps its core where it leaves a far thicker vessel.

        There the nearest wall is the thick vessel's, so the branch is found by its centerline instead.
        """
        thick_radius_mm = THICK_RATIO * self._cones.min_radius_mm
        radii = nearest.radii_mm[:, 0]
        on_thick_wall = (np.abs(nearest.distances_mm[:, 0]) < 0.15 * radii) & (radii > thick_radius_mm)
        to_centerline, cones = self._centerline_search.query(
            points[on_thick_wall], distance_upper_bound=thick_radius_mm
        )
        cones = cones.clip(max=len(self._cones.starts) - 1)  # A search that finds nothing gives an index past the end.
        core_radii = np.maximum(CORE_RADII * self._cones.starts[cones, RADIUS], min_radius_mm)
        distances[on_thick_wall] = np.minimum(distances[on_thick_wall], to_centerline - core_radii)


def _components_at(mask: LabelVolume, points_mm: Floats) -> LabelVolume:
    """Keep the connected components of a mask that hold these points. Blurring would join a vessel beside them."""
    components, count = label(mask.labels, np.ones((3, 3, 3)), np.int32)
    is_kept = np.isin(np.arange(count + 1), replace(mask, labels=components).labels_at(points_mm))
    is_kept[0] = False
    return replace(mask, labels=is_kept.view(np.uint8)[components])


def _upsampled(values: Floats) -> Floats:
    """Interpolate a block of samples linearly, to twice the resolution."""
    for _ in range(3):
        # Each pass doubles the first axis and moves it to the end, so three passes restore the order of the axes.
        repeated = np.repeat(values, 2, axis=0)
        values = np.moveaxis((repeated[:-1] + repeated[1:]) / 2, 0, -1)
    return values
