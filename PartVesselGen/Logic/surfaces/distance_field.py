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
