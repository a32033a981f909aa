"""Signed distance fields of a tree's lumen on a grid, negative inside, as a smooth union of round cones.

A round cone is the convex hull of two spheres. Cones are held in an array indexed by (cone, end, XYZR).
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Floats, Ints, Tree, curves
from PartVesselGen.Logic.vessels.chains import chains_of

BLOCK_CELLS = 32
"""The side of a grid block. It has one more grid point than cells on each axis."""
BLEND_RADII = 0.7
"""The width of the fillet (smooth blend) between a side branch and its parent, in radii of the side branch."""
FILLET_REACH_RADII = 4
"""The fillet fades out this many parent radii from the fork, so that vessels passing close by do not fuse."""
MAX_CONE_CELLS = 12
"""A cone that is longer than this, and than its own diameter, is split."""
FAR_MM = 1e3
"""The distance that stands for no vessel nearby."""
BATCH_GRID_POINTS = 30_000
"""About how many grid points are evaluated at once."""

FieldBlocks = Iterator[tuple[Ints, Floats]]


def field_blocks(tree: Tree, axes_mm: Floats, origin_mm: Floats, for_meshing: bool) -> FieldBlocks:
    """Yield (first grid index, signed distances in mm) for each grid block near the tree. Adjacent blocks share a face.

    The grid's axes, the rows of `axes_mm`, must be perpendicular. If the field is `for_meshing`, vessels are widened
    to at least one cell in radius, and by the amount that flat triangles will cut off.
    """
    spacing = curves.norm(axes_mm)
    mesh_cell_mm = spacing.max() if for_meshing else 0.0
    cones, blends, chain_numbers = _cones(tree, mesh_cell_mm, MAX_CONE_CELLS * spacing.min())
    # Move the cones into the grid's frame, and find the box of grid indices that each can affect.
    cones[..., XYZ] = (cones[..., XYZ] - origin_mm) @ (axes_mm / spacing[:, None]).T
    reaches = cones[..., RADIUS:] + blends[:, None, None] + 1.5 * spacing.max()
    lows = np.ceil((cones[..., XYZ] - reaches).min(axis=1) / spacing).astype(int)
    highs = np.floor((cones[..., XYZ] + reaches).max(axis=1) / spacing).astype(int)

    for block, block_cones in sorted(_cones_by_block(lows, highs).items()):
        first = np.array(block) * BLOCK_CELLS
        field = np.full((BLOCK_CELLS + 1,) * 3, FAR_MM, np.float32)
        by_chain = itertools.groupby(block_cones, key=lambda cone: chain_numbers[cone])
        for position, (_, group) in enumerate(by_chain):
            members = list(group)
            # A chain is blended with the chains before it, but not with itself.
            earlier_chains = field.copy() if position > 0 and blends[members].any() else None
            starts = np.maximum(lows[members] - first, 0)
            stops = np.minimum(highs[members] - first, BLOCK_CELLS) + 1
            grids = _cone_distances(cones[members], (first + starts) * spacing, stops - starts, spacing)
            for grid, start, stop, blend in zip(
                grids, starts.tolist(), stops.tolist(), blends[members].tolist(), strict=True
            ):
                box = tuple(map(slice, start, stop))
                # A view, so that the minimum below is written into `field`.
                part = field[box]
                distances = grid[: part.shape[0], : part.shape[1], : part.shape[2]]
                if blend > 0 and earlier_chains is not None:
                    distances = smooth_min(distances, earlier_chains[box], blend)
                np.minimum(part, distances, out=part)
        yield first, field


def _cones_by_block(lows: Ints, highs: Ints) -> dict[tuple[int, ...], list[int]]:
    """Return the cones that reach into each block, given each cone's lowest and highest grid index."""
    # A grid point on a block's first face also belongs to the block before, hence the -1.
    first_blocks = ((lows - 1) // BLOCK_CELLS).tolist()
    last_blocks = (highs // BLOCK_CELLS).tolist()
    cones_by_block = defaultdict(list)
    for cone, (first_block, last_block) in enumerate(zip(first_blocks, last_blocks, strict=True)):
        ranges = [range(first, last + 1) for first, last in zip(first_block, last_block, strict=True)]
        for block in itertools.product(*ranges):
            cones_by_block[block].append(cone)
    return cones_by_block


def _cones(tree: Tree, mesh_cell_mm: float, max_length_mm: float) -> tuple[Floats, Floats, Ints]:
    """Return the tree's round cones, each one's fillet width, and the index of its chain in `chains_of`.

    Long cones are split. `mesh_cell_mm` is the cell size of the meshing grid, or 0 if no mesh is to be made.
    """
    cones = []
    blends = []
    chain_numbers = []
    for number, chain in enumerate(chains_of(tree)):
        rows = chain.rows[:, XYZR].copy()
        # Widen to at least one cell, and by what flat triangles cut off. A cell of 0 changes nothing.
        rows[:, RADIUS] = np.sqrt(np.maximum(rows[:, RADIUS], mesh_cell_mm) ** 2 + mesh_cell_mm**2 / 6)
        arcs = curves.arc_lengths(rows)
        part_counts = np.ceil(np.diff(arcs) / np.maximum(max_length_mm, 2 * rows[1:, RADIUS])).astype(int).clip(1)
        new_indices = np.concatenate([[0], np.cumsum(part_counts)])
        arcs = np.interp(np.arange(part_counts.sum() + 1), new_indices, arcs)
        rows = curves.at(rows, arcs)

        cone_count = len(rows) - 1
        cones.append(np.stack([rows[:-1], rows[1:]], axis=1))
        chain_numbers.append(np.full(cone_count, number))
        if chain.parent >= 0:
            blends.append(BLEND_RADII * rows[1:, RADIUS] * _fillet_weights(arcs[:-1], rows[0, RADIUS]))
        else:
            blends.append(np.zeros(cone_count))
    return np.concatenate(cones), np.concatenate(blends), np.concatenate(chain_numbers)


def _fillet_weights(arcs_mm: Floats, parent_radius_mm: float) -> Floats:
    """Return the strength of the fillet, from 0 to 1, at these distances along a side branch."""
    fade_out = np.clip(2 - 2 * arcs_mm / (FILLET_REACH_RADII * parent_radius_mm), 0, 1)
    # No fillet on the parent's axis, where it would swell the far wall.
    fade_in = np.clip(arcs_mm / parent_radius_mm - 0.5, 0, 1)
    return fade_out * fade_in


def _cone_distances(cones: Floats, corners: Floats, shapes: Ints, spacing: Floats) -> Iterator[Floats]:
    """Yield the signed distances to each round cone, on a grid that starts at that cone's entry in `corners`.

    Several cones are computed at once, so a grid may be larger than the cone's entry in `shapes`.
    """
    shape = shapes.max(axis=0)
    spans = cones[:, 1] - cones[:, 0]
    lengths = np.maximum(curves.norm(spans[:, XYZ]), curves.TINY)
    sines = np.clip(spans[:, RADIUS] / lengths, -0.999, 0.999)  # Of the angle between the wall and the axis.
    tangents = sines / np.sqrt(1 - sines**2)
    columns = [*(spans / lengths[:, None]).T, lengths, tangents, cones[:, 0, RADIUS]]
    # The axes are (parameter, cone, x, y, z). The last three have length 1, to broadcast over the grid.
    parameters = np.array(columns, np.float32)[..., None, None, None]

    # The grid's coordinates on each axis, measured from the centre of each cone's first sphere.
    offsets = corners - cones[:, 0, XYZ]
    coordinates = [
        (offsets[:, [axis]] + np.arange(shape[axis]) * spacing[axis]).astype(np.float32) for axis in range(3)
    ]

    batch_size = BATCH_GRID_POINTS // max(shape.prod(), 1) + 1
    for first in range(0, len(cones), batch_size):
        batch = slice(first, first + batch_size)
        dx, dy, dz, radius_slope, length, tangent, start_radius = parameters[:, batch]
        x = coordinates[0][batch, :, None, None]
        y = coordinates[1][batch, None, :, None]
        z = coordinates[2][batch, None, None, :]
        along = x * dx + y * dy + z * dz
        across_squared = np.abs(x * x + y * y + z * z - along * along)
        # The position on the axis of the sphere whose surface is nearest.
        nearest = np.minimum(np.maximum(along + np.sqrt(across_squared) * tangent, 0), length)
        yield from np.sqrt(across_squared + (along - nearest) ** 2) - (start_radius + nearest * radius_slope)


def smooth_min(first: Floats, second: Floats, width: Floats | float) -> Floats:
    """Return the polynomial smooth minimum, which unites two distance fields with a fillet of the given width."""
    overlap = np.maximum(width - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap / (4 * width)
