"""Signed distance fields of a tree's lumen on a grid, negative inside, as a smooth union of round cones."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Floats, Ints, Tree, curves
from PartVesselGen.Logic.vessels.chains import chains_of

BLOCK = 32
BLEND_RADII = 0.7
"""The width of the fillet (smooth blend) between a side branch and its parent, in radii of the side branch."""
FILLET_REACH_RADII = 4
"""The fillet fades out this many parent radii from the fork, so that vessels passing close by do not fuse."""
FAR = 1e3
POINTS_AT_ONCE = 30_000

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
        field = np.full((BLOCK + 1,) * 3, FAR, np.float32)
        for order, (_, run) in enumerate(itertools.groupby(inside, chains.__getitem__)):
            own = list(run)
            earlier = field.copy() if order and blends[own].any() else None
            starts, stops = np.maximum(lows[own] - first, 0), np.minimum(highs[own] - first, BLOCK) + 1
            found = _cone_distances(cones[own], (first + starts) * spacing, stops - starts, spacing)
            for distances, start, stop, blend in zip(
                found, starts.tolist(), stops.tolist(), blends[own].tolist(), strict=True
            ):
                part = field[box := tuple(map(slice, start, stop))]
                distances = distances[: part.shape[0], : part.shape[1], : part.shape[2]]
                if blend > 0 and earlier is not None:
                    distances = smooth_min(distances, earlier[box], blend)
                np.minimum(part, distances, out=part)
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


def _cone_distances(cones: Floats, corners: Floats, shapes: Ints, spacing: Floats) -> Iterator[Floats]:
    """Yield the signed distances to each round cone, the convex hull of two spheres, on a grid from its corner.

    Several cones are computed at once, so a grid may be larger than the cone's own shape.
    """
    shape, spans = shapes.max(axis=0), cones[:, 1] - cones[:, 0]
    lengths = np.maximum(curves.norm(spans[:, XYZ]), curves.TINY)
    slopes = np.clip(spans[:, RADIUS] / lengths, -0.999, 0.999)
    columns = [*(spans / lengths[:, None]).T, lengths, slopes / np.sqrt(1 - slopes**2), cones[:, 0, RADIUS]]
    constants, starts = np.array(columns, np.float32)[..., None, None, None], corners - cones[:, 0, XYZ]
    lines = [(starts[:, [axis]] + np.arange(shape[axis]) * spacing[axis]).astype(np.float32) for axis in range(3)]
    for first in range(0, len(cones), count := POINTS_AT_ONCE // max(shape.prod(), 1) + 1):
        part = slice(first, first + count)
        dx, dy, dz, growth, length, lean, radius = constants[:, part]
        x, y, z = lines[0][part, :, None, None], lines[1][part, None, :, None], lines[2][part, None, None]
        along = x * dx + y * dy + z * dz
        across = np.abs(x * x + y * y + z * z - along * along)
        nearest = np.minimum(np.maximum(along + np.sqrt(across) * lean, 0), length)
        yield from np.sqrt(across + (along - nearest) ** 2) - (radius + nearest * growth)


def smooth_min(first: Floats, second: Floats, width: Floats | float) -> Floats:
    """Return the polynomial smooth minimum, which unites two distance fields with a fillet of the given width."""
    overlap = np.maximum(width - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap / (4 * width)
