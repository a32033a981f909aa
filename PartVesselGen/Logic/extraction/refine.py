"""Refines a voxel skeleton into smooth, sub-voxel centerlines with radii and cross-sectional areas."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.extraction.assembly import assemble_tree, attach_connections
from PartVesselGen.Logic.extraction.cross_sections import measure_sections, wall_distances
from PartVesselGen.Logic.extraction.flat_lumens import measure_flat_stretches, without_corner
from PartVesselGen.Logic.extraction.image_border import interpolate_cut_sections
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.vessels import (
    AREA,
    GREATEST_WIDTH,
    JUNCTION,
    MARK,
    RADIUS,
    SECTION,
    XYZ,
    Bools,
    Floats,
    LabelVolume,
    Tree,
    curves,
    make_rows,
)
from PartVesselGen.Logic.vessels.chains import Chain, chains_of

POINT_SPACING_VOXELS = 1.2
"""The spacing of the refined centerline points, in voxels."""
TANGENT_POINTS = 2
"""A tangent runs from this many points behind to this many ahead."""
TIP_POINTS = 4
"""The radius of a vessel's end is the largest among this many of its last points."""


@dataclass(frozen=True)
class _FreeEnd:
    """The tip or the root of a line, where its vessel ends."""

    line: int
    is_root: bool

    def oriented(self, values: Floats) -> Floats:
        """Return a line's values in the order that puts this end last. Doing so twice restores the order."""
        return values[::-1] if self.is_root else values


def refine(
    trees: Sequence[Tree], connection_lines: Sequence[Floats], voxels: VoxelGraph, cut_voxels: Floats
) -> tuple[list[Tree], list[Tree]]:
    """Centre each point in its cross-section and measure the lumen there. Return the trees and their connections.

    `cut_voxels` is where the image's border cuts vessels lengthwise.
    """
    mask = voxels.volume
    step_mm = POINT_SPACING_VOXELS * mask.voxel_mm
    chains_by_tree = [chains_of(tree) for tree in trees]
    chains = [chain for tree_chains in chains_by_tree for chain in tree_chains]
    ends = [_FreeEnd(index, is_root=False) for index, chain in enumerate(chains) if chain.rows[-1, MARK] != JUNCTION]
    ends += [_FreeEnd(index, is_root=True) for index, chain in enumerate(chains) if chain.parent < 0]

    lines = _refine_lines(mask, [*(chain.rows for chain in chains), *connection_lines], ends, step_mm)
    interpolate_cut_sections(lines, cut_voxels, mask.voxel_mm)

    # The lines are in the order given above: each tree's chains, and then the connections.
    remaining_lines = iter(lines)
    refined_trees = []
    for tree_chains in chains_by_tree:
        refined_chains = [Chain(next(remaining_lines), chain.parent) for chain in tree_chains]
        refined_trees.append(assemble_tree(refined_chains, voxels, step_mm))
    return refined_trees, attach_connections(list(remaining_lines), refined_trees, voxels, step_mm)


def _refine_lines(mask: LabelVolume, lines: list[Floats], ends: list[_FreeEnd], step_mm: float) -> list[Floats]:
    """Smooth, centre and measure voxel paths in two passes, and correct their free ends in between."""
    lines = [curves.resample_by_step(make_rows(line[:, XYZ], line[:, RADIUS]), step_mm) for line in lines]
    lines = [_smoothed(line, step_mm, sigma_radii=0.8, min_sigma_points=1.5) for line in lines]
    lines, is_flat = _centred_and_measured(mask, lines)

    cut_lengths_mm = np.zeros(len(ends))
    for number, end in enumerate(ends):
        line = lines[end.line]
        is_line_flat = is_flat[end.line][: len(line)]  # The line's tip may have been cut off already.
        rest, cut_lengths_mm[number] = without_corner(end.oriented(line), end.oriented(is_line_flat))
        lines[end.line] = end.oriented(rest)
    lines = [_smoothed(line, step_mm, sigma_radii=0.4, min_sigma_points=0.8) for line in lines]
    lines = _with_adjusted_ends(mask, lines, ends, cut_lengths_mm, step_mm)

    lines, _ = _centred_and_measured(mask, lines)
    return [_finally_smoothed(line, step_mm) for line in lines]


def _centred_and_measured(mask: LabelVolume, lines: Sequence[Floats]) -> tuple[list[Floats], list[Bools]]:
    """Return the lines centred in their cross-sections and measured, and where each is flat."""
    counts = [len(line) for line in lines]
    original = np.concatenate(lines)
    tangents = _tangents(original[:, XYZ], counts)
    sections = measure_sections(mask, original[:, XYZ], tangents, original[:, RADIUS])

    rows = original.copy()
    rows[:, XYZ] = sections.centres_mm
    rows[:, RADIUS] = sections.radii_mm
    rows[:, SECTION] = np.column_stack([sections.areas_mm2, sections.widths_mm])
    is_flat = measure_flat_stretches(mask, original, rows, tangents, sections.is_elongated, counts)
    rows[:, RADIUS] = np.maximum(rows[:, RADIUS], mask.spacing_mm.min() / 2)
    rows[:, AREA] = np.maximum(rows[:, AREA], np.pi * rows[:, RADIUS] ** 2)

    boundaries = np.cumsum(counts[:-1])
    return np.split(rows, boundaries), np.split(is_flat, boundaries)


def _tangents(points_mm: Floats, counts: Sequence[int]) -> Floats:
    """Return the unit tangents of several lines of `counts` points each, which are given concatenated."""
    indices = np.arange(len(points_mm))
    line_stops = np.repeat(np.cumsum(counts), counts)
    line_starts = line_stops - np.repeat(counts, counts)
    ahead = np.minimum(indices + TANGENT_POINTS, line_stops - 1)
    behind = np.maximum(indices - TANGENT_POINTS, line_starts)
    return curves.unit(points_mm[ahead] - points_mm[behind])


def _bending_scales(rows: Floats) -> Floats:
    """Return the scale on which a centerline may turn at each point: its radius, or more in a flat lumen."""
    return np.fmax(rows[:, RADIUS], rows[:, GREATEST_WIDTH] - 3 * rows[:, RADIUS])


def _smoothed(rows: Floats, step_mm: float, sigma_radii: float, min_sigma_points: float) -> Floats:
    """Smooth a line with a Gaussian of `sigma_radii` times its median bending scale, or `min_sigma_points` if more."""
    sigma_points = sigma_radii * curves.median(_bending_scales(rows)) / step_mm
    return curves.smooth(rows, max(min_sigma_points, sigma_points))


def _finally_smoothed(rows: Floats, step_mm: float) -> Floats:
    """Apply a line's last smoothing, which is light on radii and areas so that a stenosis keeps its severity."""
    points_mm = _smoothed(rows, step_mm, sigma_radii=0.5, min_sigma_points=0.7)[:, XYZ]
    other_columns = curves.smooth(rows[:, RADIUS:], 0.6)
    return np.column_stack([points_mm, other_columns])


def _with_adjusted_ends(
    mask: LabelVolume, lines: list[Floats], ends: list[_FreeEnd], cut_lengths_mm: Floats, step_mm: float
) -> list[Floats]:
    """Extend or trim each vessel end to one radius from the end wall, the centre of the last inscribed sphere."""
    outward_lines = [end.oriented(lines[end.line]) for end in ends]
    tips_mm = np.array([line[-1, XYZ] for line in outward_lines])
    radii_mm = np.array([line[-TIP_POINTS:, RADIUS].max() for line in outward_lines])
    scales_mm = np.array([_bending_scales(line[-TIP_POINTS:]).max() for line in outward_lines])
    headings = np.array(
        [curves.end_direction(line, 2 * scale + step_mm) for line, scale in zip(outward_lines, scales_mm, strict=True)]
    )
    reaches_mm = 3 * scales_mm + 1.5 * cut_lengths_mm + mask.diagonal_mm
    to_wall_mm = wall_distances(mask, tips_mm, headings[:, None], radii_mm, reaches_mm)[:, 0]
    changes_mm = np.nan_to_num(to_wall_mm - radii_mm)

    adjusted = list(lines)
    for end, heading, change_mm in zip(ends, headings, changes_mm, strict=True):
        line = _lengthened(end.oriented(adjusted[end.line]), heading, change_mm, step_mm)
        adjusted[end.line] = end.oriented(line)
    return adjusted


def _lengthened(line: Floats, heading: Floats, change_mm: float, step_mm: float) -> Floats:
    """Return the line resampled, with its end moved along `heading`, or trimmed if `change_mm` is negative."""
    if change_mm > 0:
        line = np.vstack([line, line[-1]])
        line[-1, XYZ] += change_mm * heading
    length_mm = curves.arc_lengths(line)[-1]
    if change_mm < 0:
        shortest_mm = min(length_mm, step_mm)
        length_mm = max(length_mm + change_mm, shortest_mm)
    count = int(length_mm / step_mm + 0.5) + 1
    if length_mm < step_mm:  # Even the shortest line needs two points.
        count += 1
    return curves.at(line, np.linspace(0, length_mm, count))
