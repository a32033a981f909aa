"""Continues a mask beyond its openings, so that they are traced as lumen, and ends the centerlines there again.

An opening is a rim of a surface, or a place where a vessel leaves the image. Its section is extruded along the vessel's
axis, as a flow extension is. No later step then takes it for a wall, or a short outlet for a bump.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.planar_sections import sample_plane
from PartVesselGen.Logic.vessels import MARK, OPENING, RADIUS, XYZ, Bools, Floats, LabelVolume, curves, make_rows
from PartVesselGen.Logic.vessels.graph import Network

MAX_GROWTH, MIN_GROWTH = 1.6, 0.65
"""Going inwards, the area of a vessel's section stays within these factors. That of a graze or a round tip does not."""
STEADY_GROWTH = 1.25
"""The vessel's axis is fitted to the sections whose area is within this factor of the first's."""
MAX_SLANT = 4.0
"""The tangent of the largest angle between an opening's normal and its vessel."""
MAX_HALF_PIXELS = 128


@dataclass(frozen=True, eq=False)
class Rim:
    """A place where the lumen may be open: the points around or across it, its outward normal and its area."""

    points_mm: Floats
    normal: Floats
    area_mm2: float
    is_certain: bool
    """A surface's rim is an opening. A mask may only graze the border of its image."""

    def transformed(self, matrix: Floats, shift_mm: Floats) -> "Rim":
        return replace(self, points_mm=self.points_mm @ matrix.T + shift_mm, normal=matrix @ self.normal)


@dataclass(frozen=True, eq=False)
class Opening:
    origin_mm: Floats
    frame: Floats
    """The outward normal and the two pixel axes of `section`, whose middle is at `origin_mm`."""
    section: Floats
    """The lumen's last whole section, as an image of the interpolated mask."""
    pixel_mm: float
    axis: Floats
    end_mm: Floats
    """The point of the vessel's axis at which its centerline ends."""
    radius_mm: float
    reach_mm: float
    """The section's greatest distance from the axis, measured in its plane."""
    rim_mm: float
    """How far the vessel itself reaches past the plane of `end_mm`, as it does into a corner of the image."""
    is_certain: bool

    @property
    def length_mm(self) -> float:
        """How far the extension reaches past `end_mm`. A flat or slanted one needs more, for its corners."""
        return 1.5 * self.reach_mm + 2 * max(self.reach_mm - self.radius_mm, 0) + 6 * self.pixel_mm

    def heights(self, points_mm: Floats) -> Floats:
        return (points_mm - self.origin_mm) @ self.frame[0]

    def contains(self, points_mm: Floats, level: float = 0.5) -> Bools:
        """Which points lie in the extension."""
        heights = self.heights(points_mm)
        feet = points_mm - self.origin_mm - heights[..., None] * self.axis / (self.axis @ self.frame[0])
        pixels = np.moveaxis(feet @ self.frame[1:].T / self.pixel_mm + len(self.section) // 2, -1, 0)
        is_lumen = ndimage.map_coordinates(self.section, pixels, order=1) > level
        return is_lumen & (heights > 0) & ((points_mm - self.end_mm) @ self.axis < self.length_mm)


def opening_at(mask: LabelVolume, rim: Rim) -> Opening | None:
    """Fit the vessel's section and axis on planes just inside a rim. Return None if no vessel ends there."""
    frame, middle = curves.frames(rim.normal, mask.axes_mm.sum(axis=0)), rim.points_mm.mean(axis=0)
    step, radius = float(np.abs(mask.axes_mm @ rim.normal).max()), (rim.area_mm2 / np.pi) ** 0.5
    top = middle + ((rim.points_mm - middle) @ rim.normal).min() * rim.normal - rim.is_certain * step * rim.normal
    rim_reach = float(curves.norm(rim.points_mm - middle).max())
    # An elongated patch must go on further, as it may be a vessel that lies along the border.
    depths = step * np.arange(max(2, round(max(radius / 2, 1.5 * (rim_reach - radius)) / step)) + 1)
    depths = depths[np.unique(np.linspace(0, len(depths) - 1, 6).astype(int))]
    rim_reach += mask.diagonal_mm
    window = rim_reach + MAX_SLANT * (depths[-1] + (middle - top) @ rim.normal)
    pixel = max(mask.spacing_mm.min() / 2, window / MAX_HALF_PIXELS)
    half = int(window / pixel) + 1
    layers = [sample_plane(mask, top - depth * rim.normal, pixel * frame[1:], half) for depth in depths]
    offsets = pixel * (np.moveaxis(np.indices(layers[0].shape), 0, -1) - half)
    regions, previous = [], curves.norm(offsets) < rim_reach
    for layer in layers:  # Follow the section inwards, by its greatest overlap with the last.
        labels = ndimage.label(layer > 0.5)[0]
        overlaps = np.bincount(labels[previous], minlength=2)[1:]
        regions.append(previous := (labels == overlaps.argmax() + 1) & overlaps.any())
    areas = np.array([region.sum() for region in regions]) * pixel**2
    if not areas[0]:
        return None
    growth = areas / areas[0]
    if rim.is_certain and areas[0] > MAX_GROWTH * rim.area_mm2:  # The stub is so short that this plane cuts its parent.
        regions[0] = curves.norm(offsets) < radius
        growth[1:] = np.inf
    steady = int(np.append((growth > 1 / STEADY_GROWTH) & (growth < STEADY_GROWTH), False).argmin())
    centres = np.array([offsets[region].mean(axis=0) for region in regions[:steady]])
    slope = np.polyfit(-depths[:steady], centres, 1)[0] if steady > 1 else np.zeros(2)
    direction = rim.normal + slope / np.maximum(1, curves.norm(slope) / MAX_SLANT) @ frame[1:]
    # A vessel that only dips into the image dwindles inwards. So does one that bends away, but at a slant.
    is_vessel = growth.min() > MIN_GROWTH / curves.norm(direction) ** 0.5 and growth.max() < MAX_GROWTH
    if not (rim.is_certain or is_vessel):
        return None
    end = top + centres[0] @ frame[1:] + direction * ((middle - top) @ rim.normal if rim.is_certain else -step / 2)
    reach = float(curves.norm(offsets[regions[0]] - centres[0]).max())
    section = layers[0] * ndimage.binary_dilation(regions[0], iterations=int(mask.diagonal_mm / pixel))
    axis = curves.unit(direction)
    sizes = radius * (axis @ rim.normal) ** 0.5, reach, ((rim.points_mm - end) @ rim.normal).max()
    return Opening(top, frame, section, pixel, axis, end, *sizes, rim.is_certain)


def extended(mask: LabelVolume, openings: Sequence[Opening]) -> LabelVolume:
    """Return a copy of the mask with an extension beyond each opening. Extensions keep clear of other vessels."""
    if not openings:
        return mask
    boxes = np.array([_box_around(mask, opening) for opening in openings])
    before, after = np.maximum(-boxes[:, 0].min(axis=0), 0), np.maximum(boxes[:, 1].max(axis=0) - mask.labels.shape, 0)
    labels = np.pad(mask.labels, np.column_stack([before, after]))
    mask = replace(mask, labels=labels, origin_mm=mask.to_mm(-before), image_corners=mask.image_box + before)
    for opening, (low, high) in zip(openings, boxes + before, strict=True):
        cells = mask.labels[tuple(map(slice, low, high))]
        # The box of a slanted extension is mostly empty, so a cylinder around it is tested first.
        ticks = np.ix_(*(np.arange(size, dtype=np.float32) for size in cells.shape))
        ways = np.vstack([opening.frame[0], curves.frames(opening.axis, opening.frame[1])[1:]])
        starts, steps = ways @ (mask.to_mm(low) - opening.origin_mm), (ways @ mask.axes_mm.T).astype(np.float32)
        starts[1:] -= ways[1:] @ (opening.end_mm - opening.origin_mm)
        heights, u, v = (
            sum(map(np.multiply, step, ticks), np.float32(start)) for start, step in zip(starts, steps, strict=True)
        )
        added = np.argwhere((np.hypot(u, v) < opening.reach_mm + mask.diagonal_mm) & (heights > 0) & (cells == 0))
        added = added[opening.contains(mask.to_mm(added + low))]
        parts, count = ndimage.label((cells > 0) & (heights > -mask.diagonal_mm), np.ones((3, 3, 3), bool))
        if count > 1:
            others = np.argwhere(parts)
            numbers = parts[tuple(others.T)]
            others = others[numbers != numbers[curves.norm(mask.to_mm(others + low) - opening.end_mm).argmin()]]
            added = added[np.isinf(KDTree(others).query(added, p=np.inf, distance_upper_bound=2.5)[0])]
        cells[tuple(added.T)] = 1
    return mask


def _box_around(mask: LabelVolume, opening: Opening) -> Floats:
    """The index box of an extension, with a margin of background."""
    reach = opening.reach_mm + mask.diagonal_mm
    frame = curves.frames(opening.axis, opening.frame[1])
    corners = np.array([*product((-reach, opening.length_mm), *[(-reach, reach)] * 2)]) @ frame + opening.end_mm
    indices = mask.to_indices(corners)
    return np.array([np.floor(indices.min(axis=0)) - 2, np.ceil(indices.max(axis=0)) + 3]).astype(int)


def ended_at(openings: Sequence[Opening], whole: Network, original: LabelVolume) -> Network:
    """Cut the extensions off the centerlines, and mark the ends. A surface's rim gets one even if none reached it."""
    rows, search, owners = whole.rows, KDTree(whole.rows[:, XYZ]), np.full(len(whole.rows), -1)
    for number, opening in enumerate(openings):
        near = np.array(search.query_ball_point(opening.end_mm, opening.length_mm + 2 * opening.reach_mm), int)
        points = rows[near, XYZ]
        beyond = (points - opening.end_mm) @ opening.frame[0] + original.voxel_mm / 2
        lifted = points + 2 * original.diagonal_mm * opening.axis * (opening.heights(points) <= 0)[:, None]
        is_another = (original.labels_at(points) > 0) & (beyond > opening.rim_mm + original.diagonal_mm)
        owners[near[(beyond > 0) & opening.contains(lifted, 0) & ~is_another]] = number
    inside = Network(rows, whole.edges[(owners[whole.edges] < 0).all(axis=1)])
    if not len(kept := np.flatnonzero(inside.degrees)):
        return inside
    directed = np.vstack([whole.edges, whole.edges[:, ::-1]])
    lasts, firsts = directed[(inside.degrees[directed[:, 0]] > 0) & (owners[directed[:, 1]] >= 0)].T
    search, ends, repeats = KDTree(rows[kept, XYZ]), [], []
    for number, opening in enumerate(openings):
        cut = np.unique(lasts[owners[firsts] == number])
        # Two vessels that touch may leave together, but two lines in one lumen are one vessel.
        is_repeat = np.tril(curves.norm(rows[cut, None, XYZ] - rows[cut, XYZ]) < rows[cut, RADIUS], -1).any(axis=1)
        repeats += cut[is_repeat].tolist()
        for last in cut[~is_repeat]:
            end = rows[last].copy()  # Keep to the traced line, which knows the middle of a crescent.
            height = (opening.end_mm - end[XYZ]) @ opening.frame[0]
            end[XYZ] += opening.axis * height / (opening.axis @ opening.frame[0])
            ends.append((last, end))
        distance, near = search.query(opening.end_mm)
        if opening.is_certain and not len(cut) and distance < 2 * rows[kept[near], RADIUS] + opening.length_mm:
            ends.append((kept[near], make_rows(opening.end_mm[None], opening.radius_mm)[0]))
    if repeats:
        inside = inside.without([path for path in inside.terminal_paths if path[0] in repeats])
    added = np.reshape([end for _, end in ends], (-1, rows.shape[1]))
    added[:, MARK] = OPENING
    edges = np.column_stack([np.array([last for last, _ in ends], int), len(rows) + np.arange(len(ends))])
    return Network(np.vstack([rows, added]), np.vstack([inside.edges, edges]))
