"""Refines a voxel skeleton into smooth, sub-voxel centerlines with radii and cross-sectional areas."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.cross_sections import measure_sections, wall_distances
from PartVesselGen.Logic.extraction.flat_lumens import measure_flat_stretches, without_corner
from PartVesselGen.Logic.extraction.image_border import bridge_cut_sections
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
from PartVesselGen.Logic.vessels.connections import connection_of
from PartVesselGen.Logic.vessels.graph import Network, rooted_trees

STEP_VOXELS = 1.2
"""The spacing of the refined centerline points, in voxels."""
NEAR_POINTS = 24
"""A connection is attached to one of this many centerline points around its end."""


def refine(
    trees: Sequence[Tree], links: Sequence[Floats], voxels: VoxelGraph, border: Floats
) -> tuple[list[Tree], list[Tree]]:
    """Centre each point in its cross-section and measure the lumen there, in two passes with smoothing.

    Return the trees, and the `links` as connections. `border` is where the image cuts vessels lengthwise.
    """
    mask = voxels.volume
    step = STEP_VOXELS * mask.voxel_mm
    families = [chains_of(tree) for tree in trees]
    chains = [chain for family in families for chain in family]
    ends = [(index, 1) for index, chain in enumerate(chains) if chain.rows[-1, MARK] != JUNCTION]
    ends += [(index, -1) for index, chain in enumerate(chains) if chain.parent < 0]
    lines = [make_rows(rows[:, XYZ], rows[:, RADIUS]) for rows in (*(chain.rows for chain in chains), *links)]
    lines, flat = _measured(mask, [_smoothed(curves.resample_by_step(line, step), step, 0.8, 1.5) for line in lines])
    cuts_mm = np.zeros(len(ends))
    for number, (index, sign) in enumerate(ends):
        line, cuts_mm[number] = without_corner(lines[index][::sign], flat[index][: len(lines[index])][::sign])
        lines[index] = line[::sign]
    lines = _adjust_ends(mask, [_smoothed(line, step, 0.4, 0.8) for line in lines], ends, cuts_mm, step)
    lines = [_final_smoothing(line, step) for line in _measured(mask, lines)[0]]
    bridge_cut_sections(lines, border, mask.voxel_mm)
    finished = iter(lines)
    trees = [_assemble_tree([Chain(next(finished), c.parent) for c in family], voxels, step) for family in families]
    return trees, _attached_links(list(finished), trees, voxels, step)


def _measured(mask: LabelVolume, lines: Sequence[Floats]) -> tuple[list[Floats], list[Bools]]:
    """Return the lines centred in their cross-sections and measured, and where each is flat."""
    before, tangents = _rows_and_tangents(lines)
    sections, rows = measure_sections(mask, before[:, XYZ], tangents, before[:, RADIUS]), before.copy()
    rows[:, XYZ], rows[:, RADIUS] = sections.centres_mm, sections.radii_mm
    rows[:, SECTION] = np.column_stack([sections.areas_mm2, sections.widths_mm])
    flat = measure_flat_stretches(mask, before, rows, tangents, sections.elongated, [len(line) for line in lines])
    rows[:, RADIUS] = np.maximum(rows[:, RADIUS], mask.spacing_mm.min() / 2)
    rows[:, AREA] = np.maximum(rows[:, AREA], np.pi * rows[:, RADIUS] ** 2)
    return _split(rows, lines), _split(flat, lines)


def _sizes(rows: Floats) -> Floats:
    """The scale on which a centerline may turn: its radius, or more in a flat lumen."""
    return np.fmax(rows[:, RADIUS], rows[:, GREATEST_WIDTH] - 3 * rows[:, RADIUS])


def _smoothed(rows: Floats, step: float, sigma_radii: float, min_sigma: float) -> Floats:
    return curves.smooth(rows, max(min_sigma, sigma_radii * curves.median(_sizes(rows)) / step))


def _final_smoothing(rows: Floats, step: float) -> Floats:
    """Smooth the positions more than the radii and areas, so that a short stenosis keeps its severity."""
    return np.column_stack([_smoothed(rows, step, 0.5, 0.7)[:, XYZ], curves.smooth(rows[:, RADIUS:], 0.6)])


def _rows_and_tangents(lines: Sequence[Floats]) -> tuple[Floats, Floats]:
    rows, counts = np.concatenate(lines), np.array([len(line) for line in lines])
    indices, stops = np.arange(len(rows)), np.repeat(np.cumsum(counts), counts)
    ahead, behind = np.minimum(indices + 2, stops - 1), np.maximum(indices - 2, stops - np.repeat(counts, counts))
    return rows, curves.unit(rows[ahead, XYZ] - rows[behind, XYZ])


def _split(rows: Floats, like: Sequence[Floats]) -> list[Floats]:
    return np.split(rows, np.cumsum([len(line) for line in like[:-1]]))


def _adjust_ends(
    mask: LabelVolume, lines: list[Floats], ends: list[tuple[int, int]], cuts_mm: Floats, step: float
) -> list[Floats]:
    """Extend or trim each vessel end to one radius from the end wall, the centre of the last inscribed sphere."""
    outward = [lines[index][::sign] for index, sign in ends]
    radii = np.array([line[-4:, RADIUS].max() for line in outward])
    sizes = np.array([_sizes(line[-4:]).max() for line in outward])
    headings = np.array([curves.end_direction(line, 2 * r + step) for line, r in zip(outward, sizes, strict=True)])
    tips = np.array([line[-1, XYZ] for line in outward])
    room = (
        wall_distances(mask, tips, headings[:, None], radii, 3 * sizes + 1.5 * cuts_mm + mask.diagonal_mm)[:, 0] - radii
    )
    lines = list(lines)
    for (index, sign), heading, extra in zip(ends, headings, np.nan_to_num(room), strict=True):
        line = lines[index][::sign]
        if extra > 0:
            line = np.vstack([line, line[-1]])
            line[-1, XYZ] += extra * heading
        length = curves.arc_lengths(line)[-1]
        length = max(length + min(extra, 0), min(length, step))
        lines[index] = curves.at(line, np.linspace(0, length, int(length / step + 0.5) + 1 + (length < step)))[::sign]
    return lines


def _assemble_tree(chains: list[Chain], voxels: VoxelGraph, step: float) -> Tree:
    """Reassemble chains into a tree, dropping side branches that now lie inside their parent (bumps in the wall)."""
    lines: dict[int, Floats] = {}
    offsets: dict[int, int] = {}
    edges, count = [], 0
    parents = {chain.parent for chain in chains}
    for number, chain in enumerate(chains):
        line = chain.rows
        if chain.parent >= 0:
            parent = lines[chain.parent]
            fork, line = _attach_branch(parent, line, step)
            extent = curves.norm(line[:, XYZ] - parent[fork, XYZ]).max()
            if number not in parents and extent < parent[fork, RADIUS] + step:
                continue
            edges.append(np.array([[offsets[chain.parent] + fork, count]]))
        edges.append(count + np.arange(len(line) - 1)[:, None] + [0, 1])
        lines[number], offsets[number], count = line, count, count + len(line)
    rows = np.concatenate(list(lines.values()))
    rows[:, XYZ] = _clamp_to_mask(rows[:, XYZ], voxels)
    return rooted_trees(Network(rows, np.concatenate(edges)), 1.0 * (np.arange(len(rows)) == 0))[0]


def _attached_links(lines: Sequence[Floats], trees: Sequence[Tree], voxels: VoxelGraph, step: float) -> list[Tree]:
    """Attach both ends of each line to the trees, as a side branch is attached."""
    if not lines:
        return []
    rows, connections = np.concatenate([tree.rows for tree in trees]), []
    search = KDTree(rows[:, XYZ])
    for line in lines:
        halves = []
        for half in line[: len(line) // 2 + 1], line[len(line) // 2 :][::-1]:
            near = rows[np.atleast_1d(search.query(half[0, XYZ], min(NEAR_POINTS, len(rows)))[1])]
            fork, rest = _attach_branch(near, half, step)
            halves.append(np.vstack([near[fork], rest]))
        joined = np.vstack([halves[0], halves[1][-2::-1]])
        joined[:, XYZ] = _clamp_to_mask(joined[:, XYZ], voxels)
        connections.append(connection_of(joined))
    return connections


def _attach_branch(parent: Floats, line: Floats, step: float) -> tuple[int, Floats]:
    """Return the index of the parent's point at which a side branch attaches, and the branch's rows after that point.

    The branch has no wall of its own inside the parent's lumen, so its direction outside is extrapolated backwards.
    """
    around = np.flatnonzero(curves.norm(parent[:, XYZ] - line[0, XYZ]) < 8 * line[0, RADIUS] + 2 * step)
    around = around if len(around) else np.arange(len(parent))
    gaps = curves.norm(line[:40, None, XYZ] - parent[around, XYZ])
    outside = (gaps > parent[around, RADIUS]).all(axis=1)
    first = int(outside.argmax()) if outside.any() else len(gaps) - 1
    line, gaps = line[first:], gaps[first]
    heading = curves.start_direction(line, 2 * line[0, RADIUS] + step) if len(line) > 1 else np.zeros(3)
    backwards = curves.unit(line[0, XYZ] - parent[around, XYZ])
    fork = int(around[np.argmin(gaps * (1.15 - backwards @ heading))])
    ends = np.array([parent[fork], line[0]])
    ends[:, AREA] **= 0.5  # It is the diameter that changes evenly, or the lead would bulge through a thick parent.
    lead = curves.resample_by_step(ends, step)
    lead[:, AREA] **= 2
    return fork, np.vstack([lead[1:-1], line])


def _clamp_to_mask(points: Floats, voxels: VoxelGraph) -> Floats:
    """Move points outside the mask into the nearest foreground voxel. Smoothing cuts corners in very thin vessels."""
    mask, points = voxels.volume, points.copy()
    if (outside := mask.labels_at(points) == 0).any():
        centres = mask.to_indices(voxels.points_mm[voxels.search.query(points[outside])[1]])
        points[outside] = mask.to_mm(np.clip(mask.to_indices(points[outside]), centres - 0.45, centres + 0.45))
    return points
