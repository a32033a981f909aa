"""Measures how much of a mask has the shape of a tube, without tracing it.

From points on the wall, the lumen is followed both ways for as long as its cross-section stays the same. In a vessel
that stretch is longer than it is wide. In a blob or a plate it is not.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np

from PartVesselGen.Logic.extraction.cross_sections import plane_across
from PartVesselGen.Logic.extraction.interpolation import MaskGrid, grid_of, index_of, index_step, level_at
from PartVesselGen.Logic.extraction.planar_sections import caliper_widths, lumen_pixels
from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.vessels import Floats, Ints, LabelVolume, curves
from PartVesselGen.Logic.vessels.triples import Triple, plus, row, times
from PartVesselGen.Logic.vessels.volume import foreground_indices

SAMPLED_VOXELS = 200_000
"""About this many of a larger mask's voxels stand for all of it."""
WALL_POINTS = 200
"""With this many, a vessel that has a twentieth of the wall, beside a giant sac, gets about ten."""
CENTRING_ROUNDS = 4
CENTRING_GAIN = 1.5
"""The mean of the rays from a point leads only part of the way to the lumen's centre, so it is scaled by this."""
RAY_COUNT = 96
RAY_GROWTH = 1.15
"""Each sample along a ray is this many times as far out as the one before, so that one ray serves every scale."""
STEP_WIDTHS = 1 / 6
"""The distance between the sections of a stretch, as a fraction of its greatest width."""
MAX_STEPS = 18
"""A stretch is followed for at most this many sections each way."""
STEADY_FRACTION = 0.12
"""A stretch ends where its diameter has changed by this fraction, or its greatest width by twice that."""
TAPERED_FRACTION = 0.6
"""The lumen has tapered where its diameter is less than this fraction of a stretch's."""
BELLY_WEIGHT = 0.5
"""A stretch that tapers at both ends counts this much, as the middle of any oblong organ is one."""
NECK_SECTIONS = 20
"""A neck is looked for in this many sections, in the outer half of the way from a mask's centre to its end."""
MIN_NECK_ROUNDNESS = 0.7
MAX_NECK_FLARE = 1.3
"""Over half of its width, a neck widens by less than this factor. An organ's rounded end widens by more."""


def _spread_directions(count: int) -> Floats:
    """Return unit vectors that are evenly spread over the sphere, as a Fibonacci lattice."""
    heights = (2 * np.arange(count) + 1) / count - 1
    turns = np.pi * (3 - 5**0.5) * np.arange(count)
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(turns), radii * np.sin(turns), heights])


_RAYS = _spread_directions(RAY_COUNT)
_GOLDEN_FRACTION = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Wall:
    """A sample of the wall of a mask."""

    points_mm: Floats
    """Voxels at the wall, spread evenly by area. Any number of the first ones are spread evenly too."""
    volume_ml: float
    """The volume that the wall encloses."""
    faces_per_voxel: float
    """The mean number of a voxel's six faces that are wall. It is high where the grid hardly resolves the mask."""
    intricacy: float
    """The volume over the cube of the mean radius. It is about 50 for a ball, and thousands for a network."""


@dataclass(frozen=True, eq=False)
class _Section:
    centre_mm: Floats
    diameter_mm: float
    """That of a circle of the same area."""
    width_mm: float
    """The greatest caliper width."""

    @property
    def roundness(self) -> float:
        """Its area over that of a circle of the same width."""
        return (self.diameter_mm / self.width_mm) ** 2


def sample_voxels(volume: LabelVolume) -> tuple[Ints, float]:
    """Return the flat indices of an even sample of the foreground, and the volume in mL that each stands for."""
    stride = max(int(np.count_nonzero(volume.labels)) // SAMPLED_VOXELS, 1)
    while math.gcd(stride, math.prod(volume.labels.shape[1:])) > 1:  # It would sample the same columns throughout.
        stride += 1
    return foreground_indices(volume.labels.ravel()[::stride]) * stride, stride * volume.voxel_mm**3 / 1000


def sample_wall(mask: LabelVolume) -> Wall:
    """Sample the wall of a binary uint8 mask that has a background border."""
    voxels, sample_ml = sample_voxels(mask)
    is_outside = mask.labels.take(voxels + _face_offsets(mask)[:, None]) == 0
    cumulative_areas = np.cumsum(np.tile(1 / mask.spacing_mm, 2) @ is_outside.astype(float))  # Per mm3 of a voxel.
    fractions = np.arange(1, WALL_POINTS + 1) * _GOLDEN_FRACTION % 1
    chosen = voxels[np.searchsorted(cumulative_areas, fractions * cumulative_areas[-1])]
    points_mm = mask.to_mm(np.column_stack(np.unravel_index(chosen, mask.labels.shape)))
    volume_ml = len(voxels) * sample_ml
    mean_radius_mm = 2 * len(voxels) / cumulative_areas[-1]  # As for a cylinder.
    return Wall(points_mm, volume_ml, np.count_nonzero(is_outside) / len(voxels), 1000 * volume_ml / mean_radius_mm**3)


def _face_offsets(mask: LabelVolume) -> Ints:
    """Return the changes of a flat index that lead to a voxel's six neighbours: along each axis, and then back."""
    _, rows, columns = mask.labels.shape
    strides = np.array([rows * columns, columns, 1])
    return np.concatenate([strides, -strides])


def slenderness(mask: LabelVolume, point_mm: Floats) -> float:
    """Return the length, in widths, of the steady stretch at a point of a binary mask, times its roundness.

    So a flat vein needs more length than an artery for the same result, and a plate has next to none.
    """
    point_mm = _centred(mask, point_mm)
    lengths_mm = _ray_lengths(mask, point_mm)
    rays_mm = lengths_mm[:, None] * _RAYS
    _, principal_axes = np.linalg.eigh(rays_mm.T @ rays_mm)
    axis = principal_axes[:, -1]
    first = _section(mask, point_mm, axis, 2 * curves.median(lengths_mm))
    if first is None:
        return 0.0
    if mask.labels_at(first.centre_mm[None])[0]:  # A crescent's centroid lies outside it.
        point_mm = first.centre_mm
    ahead = _sections_along(mask, first, point_mm, axis)
    behind = _sections_along(mask, first, point_mm, -axis)
    is_steady = partial(_resembles, mask, first)
    stretch = [first, *takewhile(is_steady, ahead), *takewhile(is_steady, behind)]
    roundness = np.mean([section.roundness for section in stretch])
    weight = BELLY_WEIGHT if _has_tapered(first, ahead) and _has_tapered(first, behind) else 1.0
    return float(weight * roundness * STEP_WIDTHS * (len(stretch) - 1))


def has_two_necks(mask: LabelVolume) -> bool:
    """Return whether a binary mask narrows to a round neck at two opposite ends, as a closely cropped aneurysm does."""
    voxels, _ = sample_voxels(mask)
    voxels_mm = mask.to_mm(np.column_stack(np.unravel_index(voxels, mask.labels.shape)))
    centre_mm = voxels_mm.mean(axis=0)
    offsets_mm = voxels_mm - centre_mm
    first_end_mm = _far_end(offsets_mm)
    second_end_mm = _far_end(offsets_mm[offsets_mm @ first_end_mm <= 0])
    return _has_neck(mask, centre_mm, first_end_mm) and _has_neck(mask, centre_mm, second_end_mm)


def _far_end(offsets_mm: Floats) -> Floats:
    """Return the middle of the outermost voxels, given as offsets from a centre, on the side of the farthest one."""
    distances_mm = curves.norm(offsets_mm)
    is_outermost = distances_mm >= 0.9 * distances_mm.max()
    is_on_its_side = offsets_mm @ offsets_mm[distances_mm.argmax()] >= 0
    return offsets_mm[is_outermost & is_on_its_side].mean(axis=0)


def _has_neck(mask: LabelVolume, centre_mm: Floats, to_end_mm: Floats) -> bool:
    """Return whether the mask tapers from its centre to a round section that hardly flares, on the way to an end."""
    axis = curves.unit(to_end_mm)
    reach_mm = float(curves.norm(to_end_mm))
    middle = _section(mask, centre_mm, axis, reach_mm)
    if middle is None:
        return False
    for fraction in np.linspace(0.5, 1, NECK_SECTIONS):
        point_mm = centre_mm + fraction * to_end_mm
        outer = _section(mask, point_mm, axis, reach_mm / 2)
        if outer is None or outer.roundness < MIN_NECK_ROUNDNESS or not _has_tapered(middle, [outer]):
            continue
        inner = _section(mask, point_mm - outer.width_mm / 2 * axis, axis, outer.width_mm)
        if inner is not None and inner.diameter_mm < MAX_NECK_FLARE * outer.diameter_mm:
            return True
    return False


def _ray_lengths(mask: LabelVolume, point_mm: Floats) -> Floats:
    """Return the distance from a point to the wall along each of `_RAYS`."""
    nearest_mm = mask.spacing_mm.min() / 2
    farthest_mm = float(curves.norm(mask.spacing_mm * mask.labels.shape))
    count = math.ceil(math.log(farthest_mm / nearest_mm, RAY_GROWTH))
    return _cast_rays(grid_of(mask), tuple(point_mm), nearest_mm, (farthest_mm / nearest_mm) ** (1 / count))


@kernel
def _cast_rays(grid: MaskGrid, point_mm: Triple, nearest_mm: float, growth: float) -> Floats:
    labels = grid.labels
    start = index_of(grid, point_mm)
    lengths_mm = np.full(RAY_COUNT, nearest_mm)
    for ray in range(RAY_COUNT):
        per_mm = index_step(grid, row(_RAYS, ray))
        while True:
            x, y, z = plus(start, times(per_mm, lengths_mm[ray]))
            if not level_at(labels, (np.rint(x), np.rint(y), np.rint(z))):
                break
            lengths_mm[ray] *= growth
    return lengths_mm


def _centred(mask: LabelVolume, point_mm: Floats) -> Floats:
    """Move a point from the wall towards the middle of the lumen."""
    for _ in range(CENTRING_ROUNDS):
        lengths_mm = _ray_lengths(mask, point_mm)
        # The few rays that run along a vessel would otherwise pull the point down it.
        lengths_mm = np.minimum(lengths_mm, 2 * curves.percentile(lengths_mm, 75))
        moved_mm = point_mm + CENTRING_GAIN * lengths_mm @ _RAYS / RAY_COUNT
        if not mask.labels_at(moved_mm[None])[0]:
            break
        point_mm = moved_mm
    return point_mm


def _section(mask: LabelVolume, point_mm: Floats, axis: Floats, expected_width_mm: float) -> _Section | None:
    """Return the section across `axis` at a point, or None if the point lies outside the mask."""
    offsets_mm, pixel_mm, centre_mm = _pixels_across(grid_of(mask), tuple(point_mm), tuple(axis), expected_width_mm / 3)
    if not len(offsets_mm):
        return None
    diameter_mm = 2 * pixel_mm * math.sqrt(len(offsets_mm) / math.pi)
    return _Section(np.array(centre_mm), diameter_mm, float(caliper_widths(offsets_mm)[1]) + pixel_mm)


@kernel
def _pixels_across(grid: MaskGrid, point_mm: Triple, axis: Triple, radius_mm: float) -> tuple[Floats, float, Triple]:
    """Return the `lumen_pixels` across an axis, and their centroid."""
    first, second = plane_across(axis)
    offsets_mm, pixel_mm = lumen_pixels(grid, point_mm, radius_mm, first, second)
    total_mm = plus(times(first, offsets_mm[:, 0].sum()), times(second, offsets_mm[:, 1].sum()))
    return offsets_mm, pixel_mm, plus(point_mm, times(total_mm, 1 / max(len(offsets_mm), 1)))


def _sections_along(mask: LabelVolume, first: _Section, point_mm: Floats, heading: Floats) -> list[_Section]:
    """Follow the lumen one way from `first`, and return its sections until it ends, widens or has tapered."""
    sections: list[_Section] = []
    previous = first
    for _ in range(MAX_STEPS):
        section = _section(mask, point_mm + STEP_WIDTHS * first.width_mm * heading, heading, first.width_mm)
        if section is None or (section.diameter_mm > first.diameter_mm and not _resembles(mask, first, section)):
            break
        sections.append(section)
        if _has_tapered(first, sections):
            break
        step_mm = section.centre_mm - previous.centre_mm
        point_mm = point_mm + step_mm
        heading = curves.unit(heading + curves.unit(step_mm))
        previous = section
    return sections


def _resembles(mask: LabelVolume, first: _Section, other: _Section) -> bool:
    """Return whether two sections are of one steady stretch. The grid alone makes those of a thin vessel differ."""
    diameter_tolerance_mm = max(STEADY_FRACTION * first.diameter_mm, mask.voxel_mm / 3)
    width_tolerance_mm = max(2 * STEADY_FRACTION * first.width_mm, mask.voxel_mm)
    has_same_diameter = abs(other.diameter_mm - first.diameter_mm) <= diameter_tolerance_mm
    return has_same_diameter and abs(other.width_mm - first.width_mm) <= width_tolerance_mm


def _has_tapered(first: _Section, sections: list[_Section]) -> bool:
    return bool(sections) and sections[-1].diameter_mm < TAPERED_FRACTION * first.diameter_mm
