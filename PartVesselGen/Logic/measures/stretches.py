"""Fits the reference diameter along a path through a tree, separately for each stretch between anastomoses.

A junction, here, is a point where a connection (a vessel that closes a loop) attaches. Other blood may enter there, so
the vessel need not keep narrowing past it. A coronary artery had its calibre before any graft was sewn to it, so there
a junction is only a fork.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from PartVesselGen.Logic.measures.bulges import USUAL_TO_WIDEST_HEALTHY, find_bulges, find_dilations, merged
from PartVesselGen.Logic.measures.reference_diameter import FORK_MARGIN_DIAMETERS, fit_reference_diameter
from PartVesselGen.Logic.measures.tree_paths import branch_ends_mm, ends_in_fork
from PartVesselGen.Logic.vessels import (
    JUNCTION,
    MARK,
    OPENING,
    RADIUS,
    Bools,
    Branch,
    Floats,
    Kind,
    Tree,
    curves,
    is_invented,
)
from PartVesselGen.Logic.vessels.caching import once_for_each
from PartVesselGen.Logic.vessels.communicating import COMMUNICATING, calibre, is_communicating

MAX_FORKS = 60
"""The reference may step down at no more forks than this in one stretch, as each is a term of the fit."""
MIN_FIT_POINTS = 4
MAJOR_RATIO = 0.65
"""A fork is major, so the calibre may change there, if the side branch has this fraction of the main branch's
radius."""
MAX_FEEDER_DIAMETERS = 6
"""A branch from a major fork to a junction is treated as an anastomosis if it is shorter than this many diameters,
because the vessels at its ends say nothing of its calibre."""
MIN_ANASTOMOSIS_RATIO = 0.52
"""An unnamed anastomosis that is thinner than this fraction of its wider end is a communicating artery: not graded."""
END_RADII = 1.2
"""Within this many radii of either end, an anastomosis lies inside the vessel that it joins."""
HOOD_DIAMETERS = 1.5
"""Over this many of its diameters, a healthy graft tapers to the calibre of the artery that it ends on."""
MIN_HOOD_RATIO = 0.5
"""A graft that ends narrower than this fraction of its calibre has a stenosis there."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """A part of a path that has one reference fit. All distances are from the root."""

    start_mm: float
    stop_mm: float
    forks_mm: Floats
    major_forks_mm: Floats
    name: str
    is_anastomosis: bool
    """Whether it joins two vessels whose calibres say nothing of its own. Blood may then flow either way."""
    ends_at_closed_tip: bool
    ends_in_hood: bool
    """Whether it is a graft that ends on an artery."""


@dataclass(frozen=True, eq=False)
class ReferenceFit:
    """The reference diameter at each grid point of a path, and the start and stop of each bulge."""

    reference_mm: Floats
    is_gradable: Bools
    """Where the reference is good enough to grade a stenosis."""
    bulges_mm: list[tuple[float, float]]


def path_stretches(tree: Tree, path: Sequence[int]) -> list[Stretch]:
    """Split a root-to-tip path into stretches that each get their own fit of the reference diameter.

    A new stretch starts wherever a connection (a vessel that closes a loop) attaches, and wherever the path enters or
    leaves an anastomosis: a communicating artery, or a short feeder such as the P1 segment.
    """
    branches = [tree.branches[index] for index in path]
    # Node n is the start of the path's branch n, and the last node is the tip.
    node_distances = np.append(0, branch_ends_mm(tree, path))
    node_marks = [branches[0].rows[0, MARK], *(branch.rows[-1, MARK] for branch in branches)]
    following = [*path[1:], path[-1]]
    is_coronary = tree.kind.anatomy == "coronary"
    starts_anew = [mark == JUNCTION and not is_coronary for mark in node_marks]
    is_anastomosis = [
        is_communicating(tree, index, next_index) or (not is_coronary and _is_short_feeder(tree, index))
        for index, next_index in zip(path, following, strict=True)
    ]
    stretches = []
    first = 0  # A stretch runs from node `first` to node `last`.
    for last in range(1, len(path) + 1):
        is_tip = last == len(path)
        if not (is_tip or starts_anew[last] or is_anastomosis[last - 1] != is_anastomosis[last]):
            continue
        forks = [node for node in range(first + 1, last) if ends_in_fork(tree, path[node - 1])]
        major_forks = [node for node in forks if _leaves_major_fork(tree, path[node])]
        joins_two_junctions = starts_anew[first] and starts_anew[last] and not forks
        stretch = Stretch(
            start_mm=node_distances[first],
            stop_mm=node_distances[last],
            forks_mm=node_distances[forks],
            major_forks_mm=node_distances[major_forks],
            name=branches[first].name,
            is_anastomosis=is_anastomosis[first] or joins_two_junctions,
            ends_at_closed_tip=is_tip and node_marks[last] not in (OPENING, JUNCTION),
            ends_in_hood=is_tip and node_marks[last] == JUNCTION and tree.kind is Kind.GRAFT,
        )
        stretches.append(stretch)
        first = last
    return stretches


def _is_short_feeder(tree: Tree, index: int) -> bool:
    """Whether a branch runs from a major fork to a junction close by, as the P1 segment does."""
    branch = tree.branches[index]
    if branch.rows[-1, MARK] != JUNCTION or branch.parent < 0 or len(tree.children[branch.parent]) < 2:
        return False
    return _leaves_major_fork(tree, index) and branch.length_mm < 2 * MAX_FEEDER_DIAMETERS * calibre(branch.rows)


def _leaves_major_fork(tree: Tree, index: int) -> bool:
    """Whether a branch has a sibling of comparable calibre."""
    siblings = [child for child in tree.children[tree.branches[index].parent] if child != index]
    widest_sibling = max((_calibre_mm(tree.branches[child]) for child in siblings), default=0.0)
    return widest_sibling > MAJOR_RATIO * _undilated_radius_mm(tree.branches[index])


@once_for_each
def _calibre_mm(branch: Branch) -> float:
    return calibre(branch.rows)


@once_for_each
def _undilated_radius_mm(branch: Branch) -> float:
    """Return the lower quartile, which is the branch's own radius even if it has an aneurysm."""
    return curves.percentile(branch.radii_mm, 25)


def path_reference(
    grid: Floats,
    rows: Floats,
    diameters: Floats,
    stretches: list[Stretch],
    inlet_cap_mm: float,
    widest_healthy_mm: float,
) -> ReferenceFit:
    """Fit the reference to the `diameters` at the evenly spaced distances of `grid`, one stretch at a time.

    A stretch that cannot be fitted keeps the diameters of its `rows`, and is not gradable. A lumen that is wider
    than `widest_healthy_mm` is never the reference.
    """
    reference = 2 * rows[:, RADIUS]
    is_gradable = np.zeros(len(grid), bool)
    all_bulges = []
    for stretch in stretches:
        part = np.flatnonzero((grid >= stretch.start_mm) & (grid <= stretch.stop_mm + 1e-6))
        if len(part) < MIN_FIT_POINTS or COMMUNICATING.search(stretch.name):
            continue
        offset = grid[part[0]]
        distances = grid[part] - offset
        steps = stretch.forks_mm[:MAX_FORKS] - offset  # Where the reference may step down.
        skipped_mm = max(inlet_cap_mm - offset, 0)
        major_forks = stretch.major_forks_mm - offset
        bulges = find_bulges(distances, diameters[part], steps, major_forks, skipped_mm, stretch.ends_at_closed_tip)
        usable = ~is_invented(rows[part]) & (distances >= skipped_mm)
        ceiling = np.full(len(part), widest_healthy_mm)
        dilations = find_dilations(distances, diameters[part], widest_healthy_mm)
        if dilations:
            bulges = merged(bulges + dilations)
            ceiling[distances >= dilations[0][0]] *= USUAL_TO_WIDEST_HEALTHY
        # The reference keeps the neck's calibre across a bulge. It may step down at the last fork there, or else after.
        for start, stop in bulges:
            has_neck = start > 0
            usable &= ((distances <= start) & has_neck) | (distances >= stop)
            usable &= np.abs(distances - stop) > FORK_MARGIN_DIAMETERS * diameters[part]
            is_within = (steps > start) & (steps <= stop)
            steps = np.append(steps[~is_within], steps[is_within].max() if is_within.any() else stop)
            all_bulges.append((start + offset, stop + offset))
        if stretch.is_anastomosis:
            is_named = bool(stretch.name)
            reference[part], is_gradable[part] = _anastomosis_reference(distances, diameters[part], usable, is_named)
        else:
            reference[part] = np.minimum(fit_reference_diameter(distances, diameters[part], steps, usable), ceiling)
            is_gradable[part] = True
        if stretch.ends_in_hood:
            reference[part] *= _hood_taper(distances, reference[part[-1]], diameters[part[-1]])
    return ReferenceFit(reference, is_gradable, all_bulges)


def _hood_taper(distances: Floats, calibre_mm: float, end_mm: float) -> Floats:
    """Return the factors that taper a graft's reference from its calibre to its diameter at the anastomosis."""
    end_ratio = np.clip(end_mm / calibre_mm, MIN_HOOD_RATIO, 1)
    return np.interp(distances[-1] - distances, [0, HOOD_DIAMETERS * calibre_mm], [end_ratio, 1])


def _anastomosis_reference(distances: Floats, diameters: Floats, usable: Bools, is_named: bool) -> tuple[Floats, Bools]:
    """Return the reference along an anastomosis, and where it is gradable.

    The reference is the smaller of the widest diameters upstream and downstream, outside the vessels at its ends.
    """
    first_reach, last_reach = END_RADII * diameters[[0, -1]] / 2
    is_own = usable & (distances > first_reach) & (distances < distances[-1] - last_reach)
    if not is_own.any():
        return diameters, is_own
    smoothed = median_filter(diameters[is_own], 3, mode="nearest")
    widest_upstream = np.maximum.accumulate(smoothed)
    widest_downstream = np.maximum.accumulate(smoothed[::-1])[::-1]
    reference = np.minimum(widest_upstream, widest_downstream)
    is_gradable = is_named or reference.max() > MIN_ANASTOMOSIS_RATIO * diameters[[0, -1]].max()
    return np.interp(distances, distances[is_own], reference), is_own & is_gradable
