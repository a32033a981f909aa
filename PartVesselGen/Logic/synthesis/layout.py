"""Where the vessels lie in a scan: the whole case as it is, or turned copies that pass through a box."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.synthesis import tubes
from PartVesselGen.Logic.synthesis.lumen import Lumen
from PartVesselGen.Logic.synthesis.options import LONGEST_SIDE, MAX_VOXELS, ScanRecipe
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case

MAX_COPIES = 100
MARGIN_VOXELS = 6
QUICK_VOXELS = 10_000_000
"""A scan of this size takes a few seconds."""
THINNEST_CASE_VOXELS = 0.2
"""Below this median radius the vessels would all but vanish in the scan."""


def lay_out(case: Case, recipe: ScanRecipe, random: np.random.Generator) -> tuple[Lumen, Floats, Row]:
    """The lumen, the place of its first voxel, and what was drawn."""
    spacing, radius = _spacing(case, recipe), tubes.median_radius_mm(case)
    scales = recipe.scale or tuple(voxels * spacing.min() / radius for voxels in recipe.radius_voxels)
    _check_scales(radius * np.array(scales), spacing, recipe.size)
    # A slit needs short pieces to open smoothly. They take longer, and gain nothing under a voxel or two.
    pieces = tubes.pieces_of(case, max(0.7 if recipe.collapsed else 1.5, 2 * spacing.min() / (radius * scales[1])))
    fill, drawn, lumen, origin = random.uniform(recipe.fill[0], recipe.fill[1]), [], None, np.zeros(3)
    flat = filled = 0.0
    while lumen is None or (filled < fill and len(drawn) < MAX_COPIES):
        scale = math.exp(random.uniform(*np.log(scales)))
        turn = Rotation.from_quat(random.normal(size=4)).as_matrix() if fill else np.eye(3)
        copy = tubes.moved(pieces, turn, scale, np.zeros(3))
        shape, corner = (
            _box(copy, recipe.size, spacing, random, lumen is None) if recipe.size else _whole(copy, spacing)
        )
        if lumen is None:
            lumen, origin = Lumen(shape, spacing), corner
        copy = tubes.collapse(copy, recipe.collapsed, spacing.max(), random)
        copy = lumen.within(tubes.moved(copy, np.eye(3), 1, -corner))
        lumen.add(copy, recipe.dimmest ** random.random())
        drawn.append((scale, len(copy)))
        flat += np.count_nonzero(copy[:, 0, tubes.WIDTH] > 0.4 * copy[:, 0, RADIUS])
        filled = np.count_nonzero(lumen.inside) / math.prod(shape)
    used, counts = zip(*drawn, strict=True)
    row = {"copies": len(drawn), "least_scale": min(used), "most_scale": max(used), "fill": fill}
    return lumen, origin, row | {"vessel_share": float(filled), "collapsed_share": float(flat / sum(counts))}


def _spacing(case: Case, recipe: ScanRecipe) -> Floats:
    spacing = np.array(recipe.spacing_mm)
    if not recipe.coarsens or recipe.size:
        return spacing
    sides = np.ptp(np.concatenate([tree.rows[:, :3] for tree in case.pieces]), axis=0) * recipe.scale[1]
    return spacing * max(1, math.ceil(10 * ((sides / spacing).prod() / QUICK_VOXELS) ** (1 / 3)) / 10)


def _check_scales(radii_mm: Floats, spacing: Floats, size: tuple[int, ...]) -> None:
    if radii_mm[0] < THINNEST_CASE_VOXELS * spacing.min():
        raise InputError(
            f"the vessels' radius of {radii_mm[0]:.2g} mm is far below a voxel. Lower `spacing_mm`, or raise `scale`."
        )
    if size and radii_mm[1] > 2 * (spacing * size).max():
        raise InputError(
            f"the vessels' radius of {radii_mm[1]:.2g} mm is more than the box. Lower `scale`, or raise `size`."
        )


def _box(
    pieces: Floats, size: tuple[int, ...], spacing: Floats, random: np.random.Generator, central: bool
) -> tuple[tuple[int, ...], Floats]:
    """A shape and its corner, such that a random point of the vessels is inside."""
    sides = (np.array(size) - 1) * spacing
    place = random.uniform(0.3, 0.7, 3) if central else random.random(3)
    # By the length that would lie in the box. A thin stack would otherwise show little but cross-sections.
    chords = 1 / np.maximum(
        (np.abs(curves.unit(pieces[:, 1, :3] - pieces[:, 0, :3])) / sides).max(axis=1), 0.5 / sides.max()
    )
    return size, pieces[random.choice(len(pieces), p=chords**2 / (chords**2).sum()), 0, :3] - place * sides


def _whole(pieces: Floats, spacing: Floats) -> tuple[tuple[int, ...], Floats]:
    margin = 1.6 * pieces[..., RADIUS].max() + MARGIN_VOXELS * spacing  # A slit reaches 1.6 radii to each side.
    low, high = pieces[..., :3].min(axis=(0, 1)) - margin, pieces[..., :3].max(axis=(0, 1)) + margin
    counts = np.ceil((high - low) / spacing)
    if counts.prod() > MAX_VOXELS or counts.max() > LONGEST_SIDE:
        raise InputError(
            f"the whole case needs {' x '.join(f'{count:.0f}' for count in counts)} voxels, over the limit of "
            f"{MAX_VOXELS:,} and {LONGEST_SIDE} a side. Cut a box with `size`, or raise `spacing_mm`."
        )
    return tuple(map(int, counts)), low
