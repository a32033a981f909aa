"""Signed distance fields of a tree's lumen, negative inside, modelled as a smooth union of round cones."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree
from scipy.special import ndtri

from PartVesselGen.Logic.vessels import AREA, BRIDGED, RADIUS, XYZ, XYZR, Case, Floats, Ints, Tree, curves
from PartVesselGen.Logic.vessels.chains import chains_of
from PartVesselGen.Logic.vessels.collisions import FORK_DETOUR
from PartVesselGen.Logic.vessels.graph import RootedForest

BLOCK = 32
BLEND_RADII = 0.7
"""The width of the fillet (smooth blend) between a side branch and its parent, in radii of the side branch."""
FILLET_REACH_RADII = 4
"""The fillet fades out this many parent radii from the fork, so that vessels passing close by do not fuse."""
FAR = 1e3
STEP_RADII, NEIGHBOURS, BATCH_POINTS = 0.6, 8, 50_000
MIN_GAP_RADII = 0.15
"""The smallest gap, in radii, that is kept between vessels that pass each other, so that their lumens do not merge."""
BLUR_VOXELS = 0.9
"""The standard deviation of the Gaussian that removes staircase artefacts from a mask."""
BULGE_RADII, CORE_RADII = 0.45, 0.6
"""A mask may push the wall this many radii beyond the lumen's ellipse, which keeps pruned branches out. The core within
the second number of radii is always lumen, which keeps very thin vessels open."""
_WEIGHT, _BULGE, _CHAIN = 4, 5, 6

FieldBlocks = Iterator[tuple[Ints, Floats]]


def field_blocks(tree: Tree, axes_mm: Floats, origin_mm: Floats, contoured: bool) -> FieldBlocks:
    """Yield (first grid index, signed distances in mm) for each grid block near the tree. Adjacent blocks share a face.

    The grid's axes, the rows of `axes_mm`, must be perpendicular. If the field is `contoured` (meant for meshing),
    vessels are widened to at least one cell in radius, and by the amount that flat triangles will cut off.
    """
    spacing = curves.norm(axes_mm)
    cones, blends, chains = _cones(tree, spacing.max() * contoured, 12 * spacing.min())
    cones[..., XYZ] = (cones[..., XYZ] - origin_mm) @ (axes_mm / spacing[:, None]).T
    reach = cones[..., RADIUS:] + blends[:, None, None] + 1.5 * spacing.max()
    lows = np.ceil((cones[..., XYZ] - reach).min(axis=1) / spacing).astype(int)
    highs = np.floor((cones[..., XYZ] + reach).max(axis=1) / spacing).astype(int)
    members = defaultdict(list)
    for cone, (low, high) in enumerate(zip(((lows - 1) // BLOCK).tolist(), (highs // BLOCK).tolist(), strict=True)):
        for block in itertools.product(*(range(a, b + 1) for a, b in zip(low, high, strict=True))):
            members[block].append(cone)
    for block, inside in sorted(members.items()):
        first = np.array(block) * BLOCK
        grid = [((start + np.arange(BLOCK + 1)) * step) for start, step in zip(first, spacing, strict=True)]
        starts, stops = np.maximum(lows[inside] - first, 0).tolist(), (highs[inside] - first + 1).tolist()
        field = earlier = np.full((BLOCK + 1,) * 3, FAR, np.float32)
        for order, cone in enumerate(inside):
            if order and chains[cone] != chains[inside[order - 1]]:
                earlier, field = field, field.copy()
            box = tuple(map(slice, starts[order], stops[order]))
            distances = _cone_distances(cones[cone], [line[part] for line, part in zip(grid, box, strict=True)])
            if blends[cone] > 0 and earlier is not field:
                distances = smooth_min(distances, earlier[box], float(blends[cone]))
            np.minimum(field[box], distances, out=field[box])
        yield first, field


def _cones(tree: Tree, cell: float, longest: float) -> tuple[Floats, Floats, Ints]:
    """Return the tree's round cones (pairs of spheres), their fillet widths and their chains. Long ones are split."""
    cones, blends, numbers = [], [], []
    for number, chain in enumerate(chains_of(tree)):
        rows = chain.rows[:, XYZR].copy()
        rows[:, RADIUS] = np.sqrt(np.maximum(rows[:, RADIUS], cell) ** 2 + cell**2 / 6)
        arcs = curves.arc_lengths(rows)
        cuts = np.ceil(np.diff(arcs) / np.maximum(longest, 2 * rows[1:, RADIUS])).astype(int).clip(1)
        arcs = np.interp(np.arange(cuts.sum() + 1), np.concatenate([[0], np.cumsum(cuts)]), arcs)
        rows = curves.at(rows, arcs)
        fade = np.clip(2 - 2 * arcs[:-1] / (FILLET_REACH_RADII * rows[0, RADIUS]), 0, 1) * (chain.parent >= 0)
        # No fillet on the parent's axis, where it would swell the far wall.
        fade *= np.clip(arcs[:-1] / rows[0, RADIUS] - 0.5, 0, 1)
        cones.append(np.stack([rows[:-1], rows[1:]], axis=1))
        blends.append(BLEND_RADII * rows[1:, RADIUS] * fade)
        numbers.append(np.full(len(fade), number))
    return np.concatenate(cones), np.concatenate(blends), np.concatenate(numbers)


def _cone_distances(cone: Floats, grid: list[Floats]) -> Floats:
    """Return the signed distance from each grid point to a round cone, which is the convex hull of two spheres."""
    (ax, ay, az, radius), (dx, dy, dz, growth) = cone[0].tolist(), (cone[1] - cone[0]).tolist()
    x, y, z = ((line - start).astype(np.float32) for line, start in zip(grid, (ax, ay, az), strict=True))
    x, y = x[:, None, None], y[:, None]
    length = max((dx * dx + dy * dy + dz * dz) ** 0.5, curves.TINY)
    along = x * (dx / length) + y * (dy / length) + z * (dz / length)
    across = np.abs(x * x + y * y + z * z - along * along)
    slope = min(max(growth / length, -0.999), 0.999)
    nearest = along + np.sqrt(across) * (slope / (1 - slope * slope) ** 0.5)
    nearest = np.minimum(np.maximum(nearest, 0), length)
    return np.sqrt(across + (along - nearest) ** 2) - (radius + nearest * (growth / length))


def smooth_min(first: Floats, second: Floats, width: Floats | float) -> Floats:
    """Return the polynomial smooth minimum, which unites two distance fields with a fillet of the given width."""
    overlap = np.maximum(width - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap / (4 * width)


class LumenField:
    """A tree's signed distance field at arbitrary points. It follows the case's segmentation mask, if there is one."""

    def __init__(self, case: Case, tree: Tree) -> None:
        self.tree, chains = tree, chains_of(tree)
        lines = [_resample_chain(case, chain.rows, number) for number, chain in enumerate(chains)]
        self._starts, stops = (np.concatenate([line[part] for line in lines]) for part in np.s_[:-1, 1:])
        self._spans, middles = stops - self._starts, (self._starts + stops) / 2
        # Lifting the centres to 4D makes the nearest neighbour the cone with the nearest wall, not the nearest axis.
        lifts = np.sqrt(middles[:, RADIUS].max() ** 2 - middles[:, RADIUS] ** 2)
        self._search = KDTree(np.column_stack([middles[:, XYZ], lifts]))
        chain_starts = np.cumsum([0, *(len(line) - 1 for line in lines)])
        parents = np.maximum(np.arange(len(middles)) - 1, 0)
        for first, chain in zip(chain_starts[1:], chains[1:], strict=False):
            fork = curves.norm(lines[chain.parent][:-1, XYZ] - chain.rows[0, XYZ]).argmin()
            parents[first] = chain_starts[chain.parent] + fork
        self._forest = RootedForest(parents, curves.norm(middles[:, XYZ] - middles[parents, XYZ]))
        self._blurred = None
        if case.mask:
            box = case.mask.around(middles[:, XYZ], 2 * float((middles[:, RADIUS] + middles[:, _BULGE]).max()))
            self._blur_mm = BLUR_VOXELS * box.voxel_mm
            blurred = gaussian_filter(box.labels * np.uint16(65535), self._blur_mm / box.spacing_mm, truncate=3)
            self._blurred = replace(box, labels=blurred)

    def at(self, points_mm: Floats, cell_mm: float = 0.0, cleft_mm: float = 0.0) -> tuple[Floats, Floats]:
        """Return the signed distance to the wall and the local vessel radius at each point.

        To avoid aliasing on a grid, radii are raised to `cell_mm` and crevices narrower than `cleft_mm` are removed.
        """
        parts = np.array_split(points_mm, len(points_mm) // BATCH_POINTS + 1)
        distances, radii = np.concatenate([self._at(part, cell_mm, cleft_mm) for part in parts], axis=1)
        return distances, radii

    def blocks(self, cell_mm: float, cleft_mm: float = 0.0) -> FieldBlocks:
        """Yield the field in blocks, as `field_blocks` does, on an isotropic grid whose origin is the tree's root."""
        return self.sampled(lambda points: self.at(points, cell_mm, cleft_mm)[0], cell_mm, cleft_mm / 2)

    def sampled(self, function: Callable[[Floats], Floats], cell_mm: float, reach_mm: float) -> FieldBlocks:
        """Yield blocks of any function of position, evaluated only within `reach_mm` of the lumen."""
        scale, root = 1 + BLEND_RADII / 4 if self._blurred is None else 1.3 + BULGE_RADII, self.tree.root_mm
        growth = [0, 0, 0, reach_mm + cell_mm]
        wide = [replace(b, rows=b.rows[:, XYZR] * [1, 1, 1, scale] + growth) for b in self.tree.branches]
        for first, rough in field_blocks(replace(self.tree, branches=tuple(wide)), cell_mm * np.eye(3), root, False):
            field = np.full(rough.shape, cell_mm, np.float32)
            if (near := rough < 0).any():
                field[near] = function((np.argwhere(near) + first) * cell_mm + root)
                yield first, field

    def _at(self, points: Floats, cell: float, cleft: float) -> Floats:
        cones, gaps, radii, params, normals = self._two_nearest(points, cell)
        detours = np.zeros(len(points))
        close = np.flatnonzero(gaps[:, 1] - gaps[:, 0] < radii.min(axis=1) + cleft)
        detours[close] = self._forest.path_lengths(*cones[close].T) / radii[close].sum(axis=1)
        # Where two walls face the same way, as behind a fork, a fillet would only swell the vessel.
        facing = (normals[:, 0] * normals[:, 1]).sum(axis=1)
        fillets = np.clip(1.2 - 1.2 * facing, 0, 1) * np.clip((FORK_DETOUR - detours) / 3, 0, 1)
        wall = smooth_min(gaps[:, 0], gaps[:, 1], BLEND_RADII * radii.min(axis=1) * np.maximum(fillets, 1e-3))
        if self._blurred is not None:
            weight, bulge = (self._starts[cones[:, 0]] + self._spans[cones[:, 0]] * params[:, :1]).T[[_WEIGHT, _BULGE]]
            wall = wall + weight * (self._mask_distance(points, wall, radii[:, 0], bulge, cell) - wall)
        passing = detours > FORK_DETOUR
        if cleft:
            wall = np.where(~passing & (facing < 0.3), np.minimum(wall, (gaps.sum(axis=1) - cleft) / 2), wall)
        min_gap = np.maximum(MIN_GAP_RADII * radii.min(axis=1), cleft)
        wall = np.where(passing, np.maximum(wall, (min_gap - gaps[:, 1] + gaps[:, 0]) / 2), wall)
        return np.array([wall, radii[:, 0]])

    def _two_nearest(self, points: Floats, min_radius: float) -> tuple[Floats, ...]:
        """Find the nearest cone, and the nearest of another chain: index, distance, radius, position and normal."""
        count = min(NEIGHBOURS, len(self._starts))
        near = self._search.query(np.pad(points, [(0, 0), (0, 1)]), [*range(1, count + 1)], eps=0.02)[1]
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
        rows[:, RADIUS] *= np.sqrt(gaussian_filter(ovals, 1.0, mode="nearest"))
    return np.column_stack([rows[:, XYZR], weight, bulges, np.full(len(rows), chain)])
