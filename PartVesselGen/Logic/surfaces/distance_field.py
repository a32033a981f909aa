"""Signed distance fields of a tree's lumen on a grid, negative inside, as a smooth union of round cones.

A round cone is the convex hull of two spheres. Cones are held in an array indexed by (cone, end, XYZR).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from PartVesselGen.Logic.runtime.compiled import subroutine, vectorised_kernel
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Floats, Ints, Tree, curves
from PartVesselGen.Logic.vessels.chains import chains_of
from PartVesselGen.Logic.vessels.triples import Triple, dot, length, minus, times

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

    for block, members in _cones_by_block(lows, highs):
        first = block * BLOCK_CELLS
        field = np.full((BLOCK_CELLS + 1,) * 3, FAR_MM, np.float32)
        _add_cones(field, first, spacing, members, cones, blends, chain_numbers, lows, highs)
        yield first, field


def _cones_by_block(lows: Ints, highs: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yield the blocks in order, with the cones that reach into each, given each cone's range of grid indices."""
    # A grid point on a block's first face also belongs to the block before, hence the -1.
    firsts = (lows - 1) // BLOCK_CELLS
    shapes = highs // BLOCK_CELLS - firsts + 1
    counts = shapes.prod(axis=1)
    cones = np.repeat(np.arange(len(lows)), counts)
    rest, z = np.divmod(np.arange(len(cones)) - (np.cumsum(counts) - counts)[cones], shapes[cones, 2])
    blocks = firsts[cones] + np.column_stack([*np.divmod(rest, shapes[cones, 1]), z])
    order = np.lexsort(blocks.T[::-1])
    starts = np.flatnonzero(np.diff(blocks[order], axis=0).any(axis=1)) + 1
    if len(order):
        for members in np.split(order, starts):
            yield blocks[members[0]], cones[members]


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


@vectorised_kernel
def _add_cones(
    field: Floats,
    first: Ints,
    spacing: Floats,
    members: Ints,
    cones: Floats,
    blends: Floats,
    chain_numbers: Ints,
    lows: Ints,
    highs: Ints,
) -> None:
    """Unite the cones `members` with the field of the block whose first grid index is `first`."""
    earlier_chains = field
    saved_chain = chain_numbers[members[0]]
    for position, cone in enumerate(members):
        if chain_numbers[cone] != saved_chain:  # A chain is blended with the chains before it, but not with itself.
            saved_chain = chain_numbers[cone]
            for later in members[position:]:
                if chain_numbers[later] == saved_chain and blends[later] > 0:
                    earlier_chains = field.copy()
                    break
        blend = blends[cone] if earlier_chains is not field else 0.0
        shape = round_cone(cones[cone, 0], cones[cone, 1])
        for i in range(max(lows[cone, 0] - first[0], 0), min(highs[cone, 0] - first[0], BLOCK_CELLS) + 1):
            for j in range(max(lows[cone, 1] - first[1], 0), min(highs[cone, 1] - first[1], BLOCK_CELLS) + 1):
                start = max(lows[cone, 2] - first[2], 0)
                line = field[i, j, start : max(min(highs[cone, 2] - first[2], BLOCK_CELLS) + 1, 0)]
                x, y = (first[0] + i) * spacing[0], (first[1] + j) * spacing[1]
                for k in range(len(line)):
                    distance, _ = cone_distance(shape, (x, y, (first[2] + start + k) * spacing[2]), 0.0)
                    if blend > 0:
                        distance = smooth_min(distance, earlier_chains[i, j, start + k], blend)
                    line[k] = min(line[k], distance)


RoundCone = tuple[Triple, Triple, float, float, float, float]
"""Its start, direction, length, first radius and change of radius, and the tangent of its wall's angle to its axis."""


@subroutine
def round_cone(start: Floats, stop: Floats) -> RoundCone:
    """Return the cone between two spheres (XYZR)."""
    origin = start[0], start[1], start[2]
    span = minus((stop[0], stop[1], stop[2]), origin)
    size = max(length(span), curves.TINY)
    widening = stop[RADIUS] - start[RADIUS]
    sine = min(max(widening / size, -0.999), 0.999)
    return origin, times(span, 1 / size), size, start[RADIUS], widening, sine / math.sqrt(1 - sine * sine)


@subroutine
def cone_distance(cone: RoundCone, point: Triple, min_radius: float) -> tuple[float, float]:
    """Return the signed distance to a cone whose radii are raised to `min_radius`.

    Also return how far along the cone, from 0 to 1, the sphere lies whose surface is nearest.
    """
    origin, direction, size, radius, widening, tangent = cone
    offset = minus(point, origin)
    along = dot(offset, direction)
    across_squared = abs(dot(offset, offset) - along * along)
    nearest = min(max(along + math.sqrt(across_squared) * tangent, 0.0), size)
    fraction = nearest * (1 / size)
    return math.sqrt(across_squared + (along - nearest) ** 2) - max(radius + fraction * widening, min_radius), fraction


@subroutine
def smooth_min(first: Any, second: Any, width: Any) -> Any:
    """Return the polynomial smooth minimum, which unites two distance fields with a fillet of the given width."""
    overlap = np.maximum(width - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap / (4 * width)
