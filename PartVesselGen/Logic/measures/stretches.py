"""Fits the reference diameter along a path through a tree, anew wherever other blood may join it."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from PartVesselGen.Logic.measures.bulges import find_bulges
from PartVesselGen.Logic.measures.reference_diameter import fit_reference_diameter
from PartVesselGen.Logic.vessels import JUNCTION, MARK, OPENING, RADIUS, Bools, Floats, Tree, is_invented
from PartVesselGen.Logic.vessels.communicating import COMMUNICATING, calibre, is_communicating

MAX_FORKS = 60
MAJOR_RATIO = 0.65
"""A vessel changes its calibre at a fork if the side branch has this fraction of the continuing branch's."""
MAX_FEEDER_DIAMETERS = 6
"""A shorter branch from a major fork to a junction has a calibre that neither of its neighbours tells."""
MIN_LINK_RATIO = 0.52
"""An unnamed link is a communicating artery, and is not graded, if it is thinner than this fraction of either end."""
END_RADII = 1.2


@dataclass(frozen=True, eq=False)
class Stretch:
    """Part of a path, with all distances in mm from the root."""

    start: float
    stop: float
    forks: Floats
    major_forks: Floats
    name: str
    is_link: bool
    """Whether it joins two vessels whose calibres say nothing of its own. Blood may then flow either way."""
    ends_closed: bool


def path_stretches(tree: Tree, path: list[int]) -> list[Stretch]:
    """Split a root-to-tip path at its junctions, and at both ends of each communicating artery."""
    branches, onwards = [tree.branches[index] for index in path], [*path[1:], path[-1]]
    ends = np.cumsum([0, *(branch.length_mm for branch in branches)])
    links = [is_communicating(tree, i, j) or _is_short_feeder(tree, i) for i, j in zip(path, onwards, strict=True)]
    marks = [branches[0].rows[0, MARK], *(branch.rows[-1, MARK] for branch in branches)]
    stretches, first = [], 0
    for last in range(1, len(path) + 1):
        if last == len(path) or marks[last] == JUNCTION or links[last - 1] != links[last]:
            forks = [number for number in range(first + 1, last) if len(tree.children[path[number - 1]]) > 1]
            major = [number for number in forks if _is_major(tree, path[number])]
            is_link = links[first] or (marks[first] == marks[last] == JUNCTION and not forks)
            ends_closed = last == len(path) and marks[last] not in (OPENING, JUNCTION)
            places = ends[first], ends[last], ends[forks], ends[major]
            stretches.append(Stretch(*places, branches[first].name, is_link, ends_closed))
            first = last
    return stretches


def _is_short_feeder(tree: Tree, index: int) -> bool:
    branch = tree.branches[index]
    if branch.rows[-1, MARK] != JUNCTION or branch.parent < 0 or len(tree.children[branch.parent]) < 2:
        return False
    return _is_major(tree, index) and branch.length_mm < 2 * MAX_FEEDER_DIAMETERS * calibre(branch.rows)


def _is_major(tree: Tree, onward: int) -> bool:
    siblings = (child for child in tree.children[tree.branches[onward].parent] if child != onward)
    # The lower quartile is the continuing branch's own radius, even if it has an aneurysm.
    own = np.percentile(tree.branches[onward].radii_mm, 25)
    return bool(max(calibre(tree.branches[child].rows) for child in siblings) > MAJOR_RATIO * own)


def path_reference(
    grid: Floats, rows: Floats, own_diameters: Floats, stretches: list[Stretch], cap: float
) -> tuple[Floats, Bools, list[tuple[float, float]]]:
    """Return the reference diameter at evenly spaced distances, where it can grade a stenosis, and the bulges."""
    reference, graded, all_bulges = 2 * rows[:, RADIUS], np.zeros(len(grid), bool), []
    for stretch in stretches:
        part = np.flatnonzero((grid >= stretch.start) & (grid <= stretch.stop + 1e-6))
        if len(part) < 4 or COMMUNICATING.search(stretch.name):
            continue
        first, distances = grid[part[0]], grid[part] - grid[part[0]]
        steps, skipped = stretch.forks[:MAX_FORKS] - first, max(cap - first, 0)
        bulges = find_bulges(
            distances, own_diameters[part], steps, stretch.major_forks - first, skipped, stretch.ends_closed
        )
        usable = ~is_invented(rows[part]) & (distances >= skipped)
        for start, stop in bulges:  # The reference keeps the neck's calibre across a bulge, and may step down after it.
            usable &= (distances <= start) | (distances >= stop)
            steps = np.append(steps[(steps <= start) | (steps > stop)], stop)
            all_bulges.append((start + first, stop + first))
        if stretch.is_link:
            reference[part], graded[part] = _link_reference(distances, own_diameters[part], usable, bool(stretch.name))
        else:
            reference[part], graded[part] = fit_reference_diameter(distances, own_diameters[part], steps, usable), True
    return reference, graded, all_bulges


def _link_reference(distances: Floats, diameters: Floats, usable: Bools, is_named: bool) -> tuple[Floats, Bools]:
    """A link's reference is the most that it reaches on both sides of a point, outside the vessels at its ends."""
    reaches = END_RADII * diameters[[0, -1]] / 2
    is_own = usable & (distances > reaches[0]) & (distances < distances[-1] - reaches[1])
    if not is_own.any():
        return diameters, is_own
    own = median_filter(diameters[is_own], 3, mode="nearest")
    levels = np.minimum(np.maximum.accumulate(own), np.maximum.accumulate(own[::-1])[::-1])
    is_graded = is_named or levels.max() > MIN_LINK_RATIO * diameters[[0, -1]].max()
    return np.interp(distances, distances[is_own], levels), is_own & is_graded
