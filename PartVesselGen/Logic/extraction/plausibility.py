"""Refuses masks that are not vessels, and would give plausible-looking centerlines of nothing."""

import numpy as np

from PartVesselGen.Logic.extraction.cross_sections import planes_across
from PartVesselGen.Logic.extraction.planar_sections import planar_sections
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Ints, LabelVolume
from PartVesselGen.Logic.vessels.volume import foreground_indices

HOLLOW = "it is a hollow wall, not a lumen. Give the lumen: fill the wall, or keep only its inner surface."
MIN_NOISE_VOXELS = 200
"""A mask with no more voxels than this is never taken for noise."""
MAX_NOISE_CORRELATION = 0.2
"""A mask is noise if neighbouring voxels have a lower correlation than this along every axis."""
SPARSE_DENSITY = 0.02
"""A mask that fills at most this fraction of its bounding box is sparse. A sparse mask is noise if some of its voxels
touch, but less than twice as often as by chance."""
MAX_NOISE_DENSITY = 0.95
"""A mask that fills this much of its bounding box is never taken for noise."""
MAX_SLICE_ASPECT = 3.0
"""A mask that lies in one slice is a 2D image if it is this many times as wide as the slice is thick."""
HOLLOW_SAMPLES = 12
"""The number of sections that are tested. A mask is hollow if a quarter of them are rings."""
MIN_HOLE_FRACTION = 0.15
"""A section is a ring if holes take more than this fraction of the area within its outline."""

_GOLDEN_RATIO = 1.618
_NORMALS = np.array([np.roll([0, sign, _GOLDEN_RATIO], axis) for axis in range(3) for sign in (1, -1)])
"""Those of six planes that are evenly spread, as the faces of a dodecahedron are."""


def check_mask(mask: LabelVolume) -> None:
    """Raise `InputError` if the mask is noise, a single slice or a hollow wall.

    The mask must be a binary uint8 array with a background border.
    """
    shape = mask.labels.shape
    is_vessel = mask.labels.ravel().view(bool)
    flat_indices = foreground_indices(is_vessel)
    indices = np.unravel_index(flat_indices, shape)
    # For each axis and vessel voxel, whether the next voxel along that axis is vessel too.
    next_is_vessel = np.array([is_vessel[flat_indices + stride] for stride in (shape[1] * shape[2], shape[2], 1)])
    box_shape = np.array([np.ptp(along_axis) + 1 for along_axis in indices])

    if _is_noise(next_is_vessel, box_shape):
        raise InputError("its voxels are scattered at random, like noise. Check the segmentation or its threshold.")
    if any(_is_single_slice(mask, next_is_vessel, box_shape, axis) for axis in range(3)):
        raise InputError("its vessels lie in a single slice, so their depth is unknown. Give a 3D mask.")
    if _is_hollow(mask, next_is_vessel, indices):
        raise InputError(HOLLOW)


def _is_noise(next_is_vessel: Bools, box_shape: Ints) -> bool:
    """Return whether a vessel voxel's neighbour is hardly more likely to be vessel than any voxel of the box is."""
    voxel_count = next_is_vessel.shape[1]
    density = voxel_count / box_shape.prod()
    if voxel_count <= MIN_NOISE_VOXELS or density >= MAX_NOISE_DENSITY:
        return False
    # The ratio makes up for the box's last layer, whose voxels have no next voxel in the box.
    neighbour_density = (next_is_vessel.mean(axis=1) * box_shape / np.maximum(box_shape - 1, 1)).max()
    excess = neighbour_density - density
    if density > SPARSE_DENSITY:
        return bool(excess < MAX_NOISE_CORRELATION * (1 - density))
    return bool(excess < density and neighbour_density > 0)


def _is_single_slice(mask: LabelVolume, next_is_vessel: Bools, box_shape: Ints, axis: int) -> bool:
    """Return whether the image has one slice along this axis, or the vessels lie in one and are much wider than it."""
    if np.ptp(mask.image_box[:, axis]) == 0:
        return True
    if box_shape[axis] > 1:
        return False
    # Twice the area over the outline of a slice is a band's width, and a disc's radius.
    in_plane_axes = [other for other in range(3) if other != axis]
    width_mm = next_is_vessel.shape[1] / sum(
        (~next_is_vessel[other]).sum() / mask.spacing_mm[other] for other in in_plane_axes
    )
    return bool(width_mm > MAX_SLICE_ASPECT * mask.spacing_mm[axis])


def _is_hollow(mask: LabelVolume, next_is_vessel: Bools, indices: tuple[Ints, ...]) -> bool:
    """Return whether the mask is a hollow wall: its sections are rings in planes of many directions.

    A solid vessel that forms a loop gives a ring in only one plane.
    """
    voxel_count = next_is_vessel.shape[1]
    # Volume over area is half of a tube's radius, and half of a wall's thickness.
    volume_over_area_mm = voxel_count / (2 * (~next_is_vessel).sum(axis=1) / mask.spacing_mm).sum()
    samples = np.linspace(0, voxel_count - 1, HOLLOW_SAMPLES + 2)[1:-1].astype(int)
    points_mm = mask.to_mm(np.column_stack([along_axis[samples] for along_axis in indices]))
    spheres = np.column_stack([points_mm, np.full(HOLLOW_SAMPLES, 1.5 * volume_over_area_mm)])
    sections = planar_sections(mask, spheres, np.resize(planes_across(_NORMALS), (HOLLOW_SAMPLES, 2, 3)))
    rings = [section for section in sections if section and section.hollow_fraction > MIN_HOLE_FRACTION]
    return len(rings) >= HOLLOW_SAMPLES / 4
