"""Interpolates a few slices that were left empty between full ones, and refuses a mask with many."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import BRIDGED, SECTION, XYZ, Bools, Case, Floats, Ints, LabelVolume, Tree, curves
from PartVesselGen.Logic.vessels.volume import foreground_indices

MAX_FILLED_SLICES = 3
"""The longest run of empty slices that is interpolated."""
MIN_OVERLAP_FRACTION = 0.3
"""Empty slices count as missing only if the full slices on both sides overlap by this fraction of the smaller area."""
MIN_AREA_VOXELS = 6
"""The least area of the slices on both sides of missing ones."""
MIN_UNTAPERED_AREA_RATIO = 0.6
"""A slice beside missing ones has at least this fraction of the area two slices further out. A tapering end has
less."""
MIN_SLAB_WIDTHS_TWO_GAPS = 0.5
"""A mask with two gaps is refused if the slab between them is thinner than this many vessel widths."""
MIN_SLAB_WIDTHS_MORE_GAPS = 2.0
"""A mask with three gaps or more is refused if its median slab is thinner than this many vessel widths."""
MIN_CROSSING_COSINE = 0.4
"""A centerline crosses the slices if the cosine of its angle to their normal is more than this."""


@dataclass(frozen=True)
class _SliceGap:
    """A run of empty slices, given by the indices of the full ones on either side."""

    before: int
    after: int

    @property
    def empty_count(self) -> int:
        return self.after - self.before - 1


@dataclass(frozen=True, eq=False)
class FilledRegion:
    """A connected set of voxels that were interpolated in empty slices."""

    points_mm: Floats
    slice_normal: Floats


def fill_empty_slices(mask: LabelVolume, max_gap_mm: float | None) -> list[FilledRegion]:
    """Fill short runs of empty slices along any axis in place, and return what was added."""
    regions: list[FilledRegion] = []
    indices = np.unravel_index(foreground_indices(mask.labels), mask.labels.shape)
    for axis, thickness_mm in enumerate(mask.spacing_mm):
        slices = np.moveaxis(mask.labels, axis, 0)
        gaps = _find_gaps(slices, np.flatnonzero(np.bincount(indices[axis])).tolist())
        _check_gaps(slices, gaps, thickness_mm / np.delete(mask.spacing_mm, axis).mean())
        for gap in gaps:
            exceeds_max_gap = max_gap_mm is not None and gap.empty_count * thickness_mm > max_gap_mm
            if gap.empty_count <= MAX_FILLED_SLICES and not exceeds_max_gap:
                regions += _fill_gap(mask, axis, gap)
    return regions


def _find_gaps(slices: Ints, full_slices: list[int]) -> list[_SliceGap]:
    """Return the runs of empty slices that cut straight through the vessels."""
    gaps = []
    for before, after in pairwise(full_slices):
        if after == before + 1:
            continue
        areas = slices[[before, after]].sum(axis=(1, 2))
        outer_areas = slices[[before - 2, after + 2]].sum(axis=(1, 2))
        is_abrupt = (areas >= MIN_UNTAPERED_AREA_RATIO * outer_areas).all() and areas.min() >= MIN_AREA_VOXELS
        if is_abrupt and (slices[before] & slices[after]).sum() > MIN_OVERLAP_FRACTION * areas.min():
            gaps.append(_SliceGap(before, after))
    return gaps


def _check_gaps(slices: Ints, gaps: list[_SliceGap], thickness_pixels: float) -> None:
    """Refuse a mask whose gaps cut it into thin slabs."""
    if len(gaps) < 2:
        return
    sections = slices[[gap.before for gap in gaps]] > 0
    perimeter_pixels = np.diff(sections, axis=1).sum() + np.diff(sections, axis=2).sum()
    width_pixels = 4 * sections.sum() / perimeter_pixels  # The hydraulic diameter.
    slab_slices = np.median([second.before + 1 - first.after for first, second in pairwise(gaps)])
    min_widths = MIN_SLAB_WIDTHS_TWO_GAPS if len(gaps) == 2 else MIN_SLAB_WIDTHS_MORE_GAPS
    if slab_slices * thickness_pixels < min_widths * width_pixels:
        raise InputError(
            f"it has {sum(gap.empty_count for gap in gaps)} empty slices between full ones. Segment "
            "them too, or interpolate them with the Segment Editor's Fill between slices."
        )


def _fill_gap(mask: LabelVolume, axis: int, gap: _SliceGap) -> list[FilledRegion]:
    """Fill one gap in place, by interpolating the signed distance fields of the slices on either side."""
    slices = np.moveaxis(mask.labels, axis, 0)
    field_before = _signed_distances(slices[gap.before] > 0)
    field_after = _signed_distances(slices[gap.after] > 0)
    weights = np.linspace(0, 1, gap.empty_count + 2)[1:-1, None, None]
    is_lumen = field_before * (1 - weights) + field_after * weights > 0
    slices[gap.before + 1 : gap.after] = is_lumen

    components, _ = ndimage.label(is_lumen)
    regions = []
    for layers, rows, columns in ndimage.value_indices(components, ignore_value=0).values():
        voxels = np.insert(np.column_stack([rows, columns]), axis, gap.before + 1 + layers, axis=1)
        regions.append(FilledRegion(mask.to_mm(voxels), curves.unit(mask.axes_mm[axis])))
    return regions


def _signed_distances(inside: Bools) -> Floats:
    """Return the signed distance field of a slice in pixels, positive inside the lumen."""
    return ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)


def with_filled_flagged(case: Case, regions: list[FilledRegion], voxel_mm: float) -> Case:
    """Flag and count as bridged the centerlines that cross what `fill_empty_slices` added."""
    case = case.with_pieces([_flagged(tree, regions, voxel_mm) for tree in case.pieces])
    quality = replace(case.quality, pieces_bridged=case.quality.pieces_bridged + len(regions))
    return replace(case, quality=quality).warned("It has empty slices between full ones, which were interpolated.")


def _flagged(tree: Tree, regions: list[FilledRegion], voxel_mm: float) -> Tree:
    """Return the tree with its points that cross the regions marked as bridged, and their sections as not measured."""
    lines = [branch.rows.copy() for branch in tree.branches]
    for region in regions:
        search = KDTree(region.points_mm)
        for rows in lines:
            tangents = curves.unit(np.gradient(rows[:, XYZ], axis=0))
            crosses_slices = np.abs(tangents @ region.slice_normal) > MIN_CROSSING_COSINE
            distances_mm, _ = search.query(rows[:, XYZ])
            crossing = np.flatnonzero(crosses_slices & (distances_mm < voxel_mm))
            rows[crossing, BRIDGED] = 1
            rows[np.ix_(crossing, SECTION)] = np.nan
    branches = [replace(branch, rows=rows) for branch, rows in zip(tree.branches, lines, strict=True)]
    return replace(tree, branches=tuple(branches))
