"""Moves the skeleton off the voxel grid and onto the vessels' axes. The topology stays as it is."""

from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.extraction.cross_sections import measure_sections, wall_distances
from PartVesselGen.Logic.extraction.voxel_graph import Voxels
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.chains import Chain, chains_of
from PartVesselGen.Logic.vessels.graph import Network, rooted_trees
from PartVesselGen.Logic.vessels.volume import LabelVolume

STEP_VOXELS = 1.2
"""The distance between a centerline's points."""


def refine(trees: Sequence[Tree], voxels: Voxels) -> list[Tree]:
    """Rays centre the points and measure the lumen."""
    mask = voxels.volume
    step = STEP_VOXELS * mask.voxel_mm
    families = [chains_of(tree) for tree in trees]
    chains = [chain for family in families for chain in family]
    lines = [_smoothed(curves.resample_by_step(chain.rows, step), step, 0.8, 1.5) for chain in chains]
    rows, tangents = _stacked(lines)
    sections = measure_sections(mask, rows[:, :3], tangents, rows[:, RADIUS])
    rows[:, :3], rows[:, RADIUS] = sections.centres_mm, sections.radii_mm
    lines = [_smoothed(line, step, 0.4, 0.8) for line in _split(rows, lines)]
    lines = _reach_ends(mask, lines, [chain.parent < 0 for chain in chains], step)

    rows, tangents = _stacked(lines)
    sections = measure_sections(mask, rows[:, :3], tangents, rows[:, RADIUS])
    rows[:, :3], rows[:, RADIUS], rows[:, AREA] = sections.centres_mm, sections.radii_mm, sections.areas_mm2
    rows[:, RADIUS] = np.maximum(rows[:, RADIUS], mask.spacing_mm.min() / 2)
    rows[:, AREA] = np.maximum(rows[:, AREA], np.pi * rows[:, RADIUS] ** 2)
    finished = (_finished(line, step) for line in _split(rows, lines))
    return [_joined([Chain(next(finished), chain.parent) for chain in family], voxels, step) for family in families]


def _smoothed(rows: Floats, step: float, radii: float, least_rows: float) -> Floats:
    return curves.smooth(rows, max(least_rows, radii * curves.median(rows[:, RADIUS]) / step))


def _finished(rows: Floats, step: float) -> Floats:
    """Calibre is smoothed less than position, so that a short narrowing keeps its depth."""
    return np.column_stack([_smoothed(rows, step, 0.5, 0.7)[:, :3], curves.smooth(rows[:, 3:], 0.6)])


def _stacked(lines: Sequence[Floats]) -> tuple[Floats, Floats]:
    rows, counts = np.concatenate(lines), np.array([len(line) for line in lines])
    places, stops = np.arange(len(rows)), np.repeat(np.cumsum(counts), counts)
    ahead, behind = np.minimum(places + 2, stops - 1), np.maximum(places - 2, stops - np.repeat(counts, counts))
    return rows, curves.unit(rows[ahead, :3] - rows[behind, :3])


def _split(rows: Floats, like: Sequence[Floats]) -> list[Floats]:
    return np.split(rows, np.cumsum([len(line) for line in like[:-1]]))


def _reach_ends(mask: LabelVolume, lines: list[Floats], free_starts: list[bool], step: float) -> list[Floats]:
    """Put each free end one radius short of the end wall, where the last sphere that fits has its centre."""
    ends = [(index, 1) for index in range(len(lines))] + [(i, -1) for i, free in enumerate(free_starts) if free]
    outward = [lines[index][::way] for index, way in ends]
    radii = np.array([line[-4:, RADIUS].max() for line in outward])
    headings = np.array([curves.end_direction(line, 2 * r + step) for line, r in zip(outward, radii, strict=True)])
    tips = np.array([line[-1, :3] for line in outward])
    room = wall_distances(mask, tips, headings[:, None], 3 * radii + mask.diagonal_mm)[:, 0] - radii
    lines = list(lines)
    for (index, way), heading, extra in zip(ends, headings, np.nan_to_num(room), strict=True):
        line = lines[index][::way]
        if extra > 0:
            line = np.vstack([line, line[-1] + np.pad(extra * heading, (0, 3))])
        length = curves.arc_lengths(line)[-1]
        length = max(length + min(extra, 0), min(length, step))
        lines[index] = curves.at(line, np.linspace(0, length, int(length / step + 0.5) + 1 + (length < step)))[::way]
    return lines


def _joined(chains: list[Chain], voxels: Voxels, step: float) -> Tree:
    """Side branches that centring has drawn back into their parent's lumen were bumps, and are left out."""
    lines: dict[int, Floats] = {}
    firsts: dict[int, int] = {}
    edges, count = [], 0
    parents = {chain.parent for chain in chains}
    for number, chain in enumerate(chains):
        line = chain.rows
        if chain.parent >= 0:
            parent = lines[chain.parent]
            fork, line = _leave(parent, line, step)
            if (
                number not in parents
                and curves.norm(line[:, :3] - parent[fork, :3]).max() < parent[fork, RADIUS] + step
            ):
                continue
            edges.append(np.array([[firsts[chain.parent] + fork, count]]))
        edges.append(count + np.arange(len(line) - 1)[:, None] + [0, 1])
        lines[number], firsts[number], count = line, count, count + len(line)
    rows = np.concatenate(list(lines.values()))
    rows[:, :3] = _kept_inside(rows[:, :3], voxels)
    return rooted_trees(Network(rows, np.concatenate(edges)), 1.0 * (np.arange(len(rows)) == 0))[0]


def _leave(parent: Floats, line: Floats, step: float) -> tuple[int, Floats]:
    """The parent's point at which a side branch starts, and the branch's rows after that point.

    Inside the parent's lumen the branch has no wall of its own, so its heading outside is carried back.
    """
    around = np.flatnonzero(curves.norm(parent[:, :3] - line[0, :3]) < 8 * line[0, RADIUS] + 2 * step)
    around = around if len(around) else np.arange(len(parent))
    gaps = curves.norm(line[:40, None, :3] - parent[around, :3])
    outside = (gaps > parent[around, RADIUS]).all(axis=1)
    first = int(outside.argmax()) if outside.any() else len(gaps) - 1
    line, gaps = line[first:], gaps[first]
    heading = curves.start_direction(line, 2 * line[0, RADIUS] + step) if len(line) > 1 else np.zeros(3)
    backwards = curves.unit(line[0, :3] - parent[around, :3])
    fork = int(around[np.argmin(gaps * (1.15 - backwards @ heading))])
    lead = curves.resample_by_step(np.array([parent[fork], line[0]]), step)
    return fork, np.vstack([lead[1:-1], line])


def _kept_inside(points: Floats, voxels: Voxels) -> Floats:
    """Smoothing cuts the corners of vessels one voxel wide. Move such points back into the nearest voxel."""
    mask, points = voxels.volume, points.copy()
    if (outside := mask.labels_at(points) == 0).any():
        centres = mask.to_indices(voxels.points_mm[voxels.search.query(points[outside])[1]])
        points[outside] = mask.to_mm(np.clip(mask.to_indices(points[outside]), centres - 0.45, centres + 0.45))
    return points
