"""Synthesizes a scan and its label map from a case, placing it whole or as randomly rotated copies in a box."""

import math

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.formats.images import to_image
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.synthesis import tubes
from PartVesselGen.Logic.synthesis.appearance import render
from PartVesselGen.Logic.synthesis.lumen import VoxelizedLumen
from PartVesselGen.Logic.synthesis.options import LONGEST_SIDE, MAX_VOXELS, ScanRecipe
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, LabelVolume, curves

MAX_COPIES = 100
MARGIN_VOXELS = 6
TARGET_VOXELS = 10_000_000
"""The default spacing is coarsened to keep a whole case to about this many voxels, which take a few seconds."""
MIN_MEDIAN_RADIUS_VOXELS = 0.2
"""Below this median radius the vessels would all but vanish in the scan."""
_LAYOUT, _APPEARANCE = 801, 802
"""Keys that give the layout and the appearance random streams independent of each other and of the generator."""


def synthesize_pair(case: Case, recipe: ScanRecipe, seed: int, number: int) -> tuple[sitk.Image, sitk.Image, Row]:
    """Return a synthetic scan of the case, its label map, and a table row of the sampled parameters."""
    lumen, origin, row = lay_out(case, recipe, np.random.default_rng([seed, number, _LAYOUT]))
    if not 0 < row["vessel_share"] < 1:
        raise InputError("the box is all vessel, or holds none. Change `scale`, or raise `size`.")
    values, parameters = render(lumen, recipe, np.random.default_rng([seed, number, _APPEARANCE]))
    axes = np.diag(lumen.spacing_mm)[::-1]
    scan, label = (to_image(LabelVolume(each.T, axes, origin)) for each in (values, lumen.inside.view(np.uint8)))
    grid = {"size": " ".join(map(str, lumen.shape)), "spacing_mm": " ".join(f"{mm:g}" for mm in lumen.spacing_mm)}
    return scan, label, {"style": recipe.style} | grid | row | parameters


def lay_out(case: Case, recipe: ScanRecipe, rng: np.random.Generator) -> tuple[VoxelizedLumen, Floats, Row]:
    """Return the voxelized lumen, the RAS position of its first voxel, and a table row of the sampled parameters."""
    size, spacing, radius = recipe.size, _spacing(case, recipe), tubes.median_radius_mm(case)
    scales = recipe.scale or tuple(voxels * spacing.min() / radius for voxels in recipe.radius_voxels)
    _check_scales(radius * np.array(scales), spacing, size)
    # Slits need short segments to open smoothly. Those are slower, and gain nothing below a voxel or two.
    voxel_radii = spacing.min() / (radius * scales[1])
    step = voxel_radii if recipe.keeps_lesions else max(0.7 if recipe.collapsed else 1.5, 2 * voxel_radii)
    segments = tubes.segments_of(case, step)
    fill, copies, lumen, origin = rng.uniform(recipe.fill[0], recipe.fill[1]), [], None, np.zeros(3)
    collapsed = filled = 0.0
    while lumen is None or (filled < fill and len(copies) < MAX_COPIES):
        scale = math.exp(rng.uniform(*np.log(scales)))
        rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix() if fill else np.eye(3)
        copy = tubes.transformed(segments, rotation, scale, np.zeros(3))
        shape, corner = _random_box(copy, size, spacing, rng, lumen is None) if size else _enclosing_box(copy, spacing)
        if lumen is None:
            lumen, origin = VoxelizedLumen(shape, spacing), corner
        copy = tubes.collapse(copy, recipe.collapsed, spacing.max(), rng)
        copy = lumen.within(tubes.transformed(copy, np.eye(3), 1, -corner))
        lumen.add(copy, recipe.dimmest ** rng.random())
        copies.append((scale, len(copy)))
        collapsed += np.count_nonzero(copy[:, 0, tubes.WIDTH] > 0.4 * copy[:, 0, RADIUS])
        filled = np.count_nonzero(lumen.inside) / math.prod(shape)
    used, counts = zip(*copies, strict=True)
    row = {"copies": len(copies), "least_scale": min(used), "most_scale": max(used), "fill": fill}
    return lumen, origin, row | {"vessel_share": float(filled), "collapsed_share": float(collapsed / sum(counts))}


def _spacing(case: Case, recipe: ScanRecipe) -> Floats:
    spacing = np.array(recipe.spacing_mm)
    if not recipe.coarsens or recipe.size:
        return spacing
    sides = np.ptp(np.concatenate([tree.rows[:, XYZ] for tree in case.pieces]), axis=0) * recipe.scale[1]
    return spacing * max(1, math.ceil(10 * ((sides / spacing).prod() / TARGET_VOXELS) ** (1 / 3)) / 10)


def _check_scales(radii_mm: Floats, spacing: Floats, size: tuple[int, ...]) -> None:
    if radii_mm[0] < MIN_MEDIAN_RADIUS_VOXELS * spacing.min():
        raise InputError(
            f"the vessels' radius of {radii_mm[0]:.2g} mm is far below a voxel. Lower `spacing_mm`, or raise `scale`."
        )
    if size and radii_mm[1] > 2 * (spacing * size).max():
        raise InputError(
            f"the vessels' radius of {radii_mm[1]:.2g} mm is more than the box. Lower `scale`, or raise `size`."
        )


def _random_box(
    segments: Floats, size: tuple[int, ...], spacing: Floats, rng: np.random.Generator, central: bool
) -> tuple[tuple[int, ...], Floats]:
    """Return the shape and corner of a box that contains a random point of the vessels."""
    sides = (np.array(size) - 1) * spacing
    position = rng.uniform(0.3, 0.7, 3) if central else rng.random(3)
    # Points are weighted by the vessel's chord through the box, or a thin stack would show mostly cross-sections.
    directions = curves.unit(segments[:, 1, XYZ] - segments[:, 0, XYZ])
    chords = 1 / np.maximum((np.abs(directions) / sides).max(axis=1), 0.5 / sides.max())
    return size, segments[rng.choice(len(segments), p=chords**2 / (chords**2).sum()), 0, XYZ] - position * sides


def _enclosing_box(segments: Floats, spacing: Floats) -> tuple[tuple[int, ...], Floats]:
    margin = 1.6 * segments[..., RADIUS].max() + MARGIN_VOXELS * spacing  # A slit reaches 1.6 radii to each side.
    low, high = segments[..., XYZ].min(axis=(0, 1)) - margin, segments[..., XYZ].max(axis=(0, 1)) + margin
    counts = np.ceil((high - low) / spacing)
    if counts.prod() > MAX_VOXELS or counts.max() > LONGEST_SIDE:
        raise InputError(
            f"the whole case needs {' x '.join(f'{count:.0f}' for count in counts)} voxels, over the limit of "
            f"{MAX_VOXELS:,} and {LONGEST_SIDE} a side. Cut a box with `size`, or raise `spacing_mm`."
        )
    return tuple(map(int, counts)), low
