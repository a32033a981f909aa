"""Interpolates a few slices that were left empty between full ones, and refuses a mask with many."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import BRIDGED, SECTION, XYZ, Bools, Case, Floats, LabelVolume, Tree, curves

MAX_FILLED_SLICES = 3
MIN_OVERLAP, MIN_AREA_VOXELS, MIN_ABRUPTNESS = 0.3, 6, 0.6
"""Slices are missing if those on both sides overlap this much, and have this much of the area of the next ones."""
MIN_RUN_WIDTHS = {2: 0.5, 3: 2.0}
"""A mask with this many gaps or more is refused, if what lies between them is shorter than this many vessel widths."""


def fill_empty_slices(mask: LabelVolume, max_gap_mm: float | None) -> list[tuple[Floats, Floats]]:
    """Fill short runs of empty slices in place. Return the voxels of each piece filled, with the slices' normal."""
    filled = []
    for axis, step in enumerate(mask.spacing_mm):
        slices = np.moveaxis(mask.labels, axis, 0)
        gaps = _gaps(slices)
        _check_gaps(slices, gaps, step / np.delete(mask.spacing_mm, axis).mean())
        for before, after in gaps:
            if after - before - 1 <= MAX_FILLED_SLICES and (
                max_gap_mm is None or (after - before - 1) * step <= max_gap_mm
            ):
                one, other = (_signed_distances(slices[index] > 0) for index in (before, after))
                shares = np.linspace(0, 1, after - before + 1)[1:-1, None, None]
                slices[before + 1 : after] = one * (1 - shares) + other * shares > 0
                for indices in ndimage.value_indices(
                    ndimage.label(slices[before + 1 : after])[0], ignore_value=0
                ).values():
                    voxels = np.insert(np.column_stack(indices[1:]), axis, indices[0] + before + 1, axis=1)
                    filled.append((mask.to_mm(voxels), curves.unit(mask.axes_mm[axis])))
    return filled


def _gaps(slices: Floats) -> list[tuple[int, int]]:
    """Return the full slices on either side of each run of empty ones that cuts straight through the vessels."""
    full, gaps = np.flatnonzero(slices.max(axis=(1, 2))), []
    for before, after in np.column_stack([full[:-1], full[1:]])[np.diff(full) > 1].tolist():
        areas = slices[[before - 2, before, after, after + 2]].sum(axis=(1, 2))
        is_abrupt = (areas[1:3] >= MIN_ABRUPTNESS * areas[::3]).all() and areas[1:3].min() >= MIN_AREA_VOXELS
        if is_abrupt and (slices[before] & slices[after]).sum() > MIN_OVERLAP * areas[1:3].min():
            gaps.append((before, after))
    return gaps


def _check_gaps(slices: Floats, gaps: list[tuple[int, int]], thickness: float) -> None:
    if len(gaps) > 1:
        beside = slices[[before for before, _ in gaps]] > 0
        width = 4 * beside.sum() / sum(np.diff(beside, axis=axis).sum() for axis in (1, 2))
        run = np.median([before + 1 - after for (_, after), (before, _) in pairwise(gaps)])
        if run * thickness < MIN_RUN_WIDTHS[min(len(gaps), 3)] * width:
            raise InputError(
                f"it has {sum(after - before - 1 for before, after in gaps)} empty slices between full ones. Segment "
                "them too, or interpolate them with the Segment Editor's Fill between slices."
            )


def _signed_distances(inside: Bools) -> Floats:
    return ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)


def with_filled_flagged(case: Case, filled: list[tuple[Floats, Floats]], voxel_mm: float) -> Case:
    """Flag and count as bridged the centerlines that cross what `fill_empty_slices` added."""
    case = case.with_pieces([_flagged(tree, filled, voxel_mm) for tree in case.pieces])
    quality = replace(case.quality, pieces_bridged=case.quality.pieces_bridged + len(filled))
    return replace(case, quality=quality).warned("It has empty slices between full ones, which were interpolated.")


def _flagged(tree: Tree, filled: list[tuple[Floats, Floats]], voxel_mm: float) -> Tree:
    lines = [branch.rows.copy() for branch in tree.branches]
    for points, normal in filled:
        search = KDTree(points)
        for rows in lines:
            is_across = np.abs(curves.unit(np.gradient(rows[:, XYZ], axis=0)) @ normal) > 0.4
            crossing = np.flatnonzero(is_across & (search.query(rows[:, XYZ])[0] < voxel_mm))
            rows[crossing, BRIDGED], rows[np.ix_(crossing, SECTION)] = 1, np.nan
    return replace(tree, branches=tuple(replace(b, rows=rows) for b, rows in zip(tree.branches, lines, strict=True)))
