"""Fits the reference diameter along a path through a tree, anew wherever other blood may join it."""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.measures.bulges import find_bulges
from PartVesselGen.Logic.measures.reference_diameter import fit_reference_diameter
from PartVesselGen.Logic.vessels import BRIDGED, JUNCTION, MARK, OPENING, RADIUS, Bools, Floats, Tree
from PartVesselGen.Logic.vessels.communicating import calibre, is_communicating

MAX_FORKS = 60
MAJOR_RATIO = 0.65
"""A vessel changes its calibre at a fork if the side branch has this fraction of the continuing branch's."""
MIN_LINK_DIAMETERS = 6
"""A vessel between two junctions is graded only if it is this long."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """Part of a path, with all distances in mm from the root."""

    start: float
    stop: float
    forks: Floats
    major_forks: Floats
    is_graded: bool
    is_link: bool
    """Whether it runs from one junction to another without a fork, so that blood may flow either way."""
    ends_closed: bool


def path_stretches(tree: Tree, path: list[int]) -> list[Stretch]:
    """Split a root-to-tip path at its junctions, and at both ends of each communicating artery."""
    branches, onwards = [tree.branches[index] for index in path], [*path[1:], path[-1]]
    ends = np.cumsum([0, *(branch.length_mm for branch in branches)])
    thin = [
        is_communicating(tree, i, onward) or _is_short_feeder(tree, i) for i, onward in zip(path, onwards, strict=True)
    ]
    marks = [branches[0].rows[0, MARK], *(branch.rows[-1, MARK] for branch in branches)]
    stretches, first = [], 0
    for last in range(1, len(path) + 1):
        if last == len(path) or marks[last] == JUNCTION or thin[last - 1] != thin[last]:
            forks = [number for number in range(first + 1, last) if len(tree.children[path[number - 1]]) > 1]
            major = [number for number in forks if _is_major(tree, path[number])]
            is_link = marks[first] == marks[last] == JUNCTION and not forks
            ends_closed = last == len(path) and marks[last] not in (OPENING, JUNCTION)
            stretches.append(
                Stretch(ends[first], ends[last], ends[forks], ends[major], not thin[first], is_link, ends_closed)
            )
            first = last
    return stretches


def _is_short_feeder(tree: Tree, index: int) -> bool:
    """Whether a branch runs from a major fork to a junction, and is too short to show a calibre of its own."""
    branch = tree.branches[index]
    if branch.rows[-1, MARK] != JUNCTION or branch.parent < 0 or len(tree.children[branch.parent]) < 2:
        return False
    return _is_major(tree, index) and branch.length_mm < 2 * MIN_LINK_DIAMETERS * calibre(branch.rows)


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
        if len(part) < 4 or not stretch.is_graded:
            continue
        if stretch.is_link and stretch.stop - stretch.start < MIN_LINK_DIAMETERS * np.median(reference[part]):
            continue
        first, distances = grid[part[0]], grid[part] - grid[part[0]]
        steps, skipped = stretch.forks[:MAX_FORKS] - first, max(cap - first, 0)
        bulges = find_bulges(
            distances, own_diameters[part], steps, stretch.major_forks - first, skipped, stretch.ends_closed
        )
        usable = (rows[part, BRIDGED] == 0) & (distances >= skipped)
        for start, stop in bulges:  # The reference keeps the neck's calibre across a bulge, and may step down after it.
            usable &= (distances <= start) | (distances >= stop)
            steps = np.append(steps[(steps <= start) | (steps > stop)], stop)
            all_bulges.append((start + first, stop + first))
        reference[part], graded[part] = fit_reference_diameter(distances, own_diameters[part], steps, usable), True
        if stretch.is_link:
            backwards = fit_reference_diameter(
                distances, own_diameters[part[::-1]], distances[-1] - steps, usable[::-1]
            )
            reference[part] = np.minimum(reference[part], backwards[::-1])
    return reference, graded, all_bulges
