"""The lumen diameter along a path through a tree, beside its estimated healthy (reference) diameter."""

from collections.abc import Container
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from PartVesselGen.Logic.measures.stretches import path_reference, path_stretches
from PartVesselGen.Logic.vessels import AREA, MARK, OPENING, RADIUS, XYZ, Bools, Floats, Tree, curves, is_invented
from PartVesselGen.Logic.vessels.communicating import side_feeders
from PartVesselGen.Logic.vessels.roots import cap_length
from PartVesselGen.Logic.vessels.sacs import side_sacs

MAIN_PATH = "main path"
"""The vessel name used in a tree with no named vessels. It means the root-to-tip path with the most lumen volume."""

FADED_RATIO, RECOVERY_FACTOR = 0.9, 1.4
"""Segmentations fade out distally, so a final stretch that stays below 90% of the reference is not graded, except
upstream of a point where it widens again by 40%."""
UNSEEN_RADII = 40
"""In choosing the main path, a vessel is taken to run on this far past an opening."""
MAX_OVALNESS, FORK_REACH_RADII = 1.2, 8
"""This near to a fork, a section counts as at most this many times as wide as is usual for its inscribed sphere."""


@dataclass(frozen=True, eq=False)
class LumenProfile:
    """The measured and the reference diameter of a vessel, sampled at distances from the vessel's start."""

    distances_mm: Floats
    points_mm: Floats
    diameters_mm: Floats
    """Area-equivalent diameters: those of circles with the lumen's cross-sectional area."""
    own_diameters_mm: Floats
    """The same, without what the sections at forks take in of other branches."""
    reference_mm: Floats
    measurable: Bools
    """False on gaps, the inlet's rounded cap, communicating arteries, sections that the image's border cuts, and where
    the segmentation fades out distally."""
    bridged: Bools
    bulges_mm: list[tuple[float, float]]
    """The start and the stop of each stretch that is wider than the vessel before and after it."""


_fitted_profiles: WeakKeyDictionary[Tree, dict[tuple[int, ...], LumenProfile]] = WeakKeyDictionary()
"""Grading, percentiles and flow all ask for the same paths of a tree, which never changes."""


def vessel_names(tree: Tree) -> list[str]:
    return list(dict.fromkeys(branch.name for branch in tree.branches if branch.name)) or [MAIN_PATH]


def vessel_profile(tree: Tree, name: str) -> LumenProfile:
    """Return the measured and the reference diameter along the named vessel."""
    path = path_through(tree, name)
    return path_profile(tree, path, own_branches(tree, path, name))


def path_profile(tree: Tree, path: list[int], selected: list[int]) -> LumenProfile:
    """Return the profile of the `selected` branches, with a reference that is fitted to the whole root-to-tip path."""
    fitted = _fitted_profiles.setdefault(tree, {})
    if (whole := fitted.get(tuple(path))) is None:
        whole = fitted[tuple(path)] = _fit_profile(tree, path)
    ends = np.cumsum([tree.branches[index].length_mm for index in path])
    start, stop = ends[path.index(selected[0])] - tree.branches[selected[0]].length_mm, ends[path.index(selected[-1])]
    inside = (whole.distances_mm >= start - 1e-6) & (whole.distances_mm <= stop + 1e-6)
    parts = {name: values[inside] for name, values in vars(whole).items() if name != "bulges_mm"}
    parts["distances_mm"] -= start
    return LumenProfile(**parts, bulges_mm=[(first - start, last - start) for first, last in whole.bulges_mm])


def _fit_profile(tree: Tree, path: list[int]) -> LumenProfile:
    rows, ends = path_rows(tree, path), np.cumsum([tree.branches[index].length_mm for index in path])
    has_area, inscribed = np.isfinite(rows[:, AREA]) & (rows[:, AREA] > 0), rows[:, RADIUS].copy()
    rows[has_area, RADIUS] = np.sqrt(rows[has_area, AREA] / np.pi)
    arcs = curves.arc_lengths(rows)
    grid = np.linspace(0, arcs[-1], int(np.clip(3 * arcs[-1] / np.median(rows[:, RADIUS]), 8, 3000)))
    cap = min(cap_length(rows), ends[0] / 2)
    # A section at a fork takes in the other branch, which the inscribed sphere does not.
    ovalness = max(curves.median(rows[:, RADIUS] / inscribed), 1) * MAX_OVALNESS
    near_fork = (np.abs(arcs[:, None] - fork_distances(tree, path)) < FORK_REACH_RADII * inscribed[:, None]).any(axis=1)
    own = 2 * np.minimum(rows[:, RADIUS], np.where(near_fork, ovalness * inscribed, np.inf))
    stretches = path_stretches(tree, path)
    reference, graded, bulges = path_reference(grid, curves.at(rows, grid), np.interp(grid, arcs, own), stretches, cap)

    distances = np.union1d(arcs, grid)
    rows, healthy = curves.at(rows, distances), np.interp(distances, grid, reference)
    unbridged = ~is_invented(rows)
    last_full = np.flatnonzero(unbridged & (2 * rows[:, RADIUS] >= FADED_RATIO * healthy)).max(initial=0)
    tail = np.where(unbridged, rows[:, RADIUS], np.nan)[last_full:]
    last = last_full + np.flatnonzero(tail > RECOVERY_FACTOR * np.fmin.accumulate(tail)).max(initial=0)
    is_graded = (distances >= cap) & (distances <= distances[last]) & (np.interp(distances, grid, graded) == 1)
    is_graded &= np.isfinite(rows[:, AREA]) | ~has_area.any()
    sizes = 2 * rows[:, RADIUS], np.interp(distances, arcs, own), healthy
    return LumenProfile(distances, rows[:, XYZ], *sizes, unbridged & is_graded, ~unbridged, list(bulges))


def path_rows(tree: Tree, path: list[int]) -> Floats:
    """Concatenate the centerlines of a path's branches, keeping one copy of each point where two meet."""
    return np.concatenate([tree.branches[path[0]].rows[:1], *(tree.branches[index].rows[1:] for index in path)])


def fork_distances(tree: Tree, path: list[int]) -> Floats:
    """Return the arc length from the root to each fork on a path."""
    ends = np.cumsum([tree.branches[index].length_mm for index in path])
    return ends[[len(tree.children[index]) > 1 for index in path]]


def path_through(tree: Tree, name: str) -> list[int]:
    """Return the branch indices of the root-to-tip path that contains the most of the named vessel."""
    return best_path(tree, {index for index, branch in enumerate(tree.branches) if branch.name == name})


def best_children(tree: Tree, preferred: Container[int]) -> dict[int, int]:
    """For the root and each fork, choose the child with the most `preferred` length beyond it, or else lumen volume.

    No volume is added by a sac, or by way of a side branch that ends at a junction, as a communicating artery does.
    """
    scores, detours = [(0.0, 0.0)] * len(tree.branches), {*side_sacs(tree), *side_feeders(tree)}
    for index in reversed(range(len(scores))):
        branch, onward = tree.branches[index], max((scores[child] for child in tree.children[index]), default=(0, 0))
        overlap = (branch.length_mm + curves.TINY) * (index in preferred)
        unseen = np.pi * UNSEEN_RADII * branch.rows[-1, RADIUS] ** 3 * (branch.rows[-1, MARK] == OPENING)
        scores[index] = onward[0] + overlap, (onward[1] + branch.volume_mm3 + unseen) * (index not in detours)
    return {index: max(children, key=scores.__getitem__) for index, children in tree.children.items() if children}


def path_via(tree: Tree, branch: int, onward: dict[int, int]) -> list[int]:
    """Return the path from the root to a branch, and from there to a tip by the `onward` children."""
    path = [branch]
    while path[-1] >= 0:
        path.append(tree.branches[path[-1]].parent)
    path.reverse()
    while path[-1] in onward:
        path.append(onward[path[-1]])
    return path[1:]


def best_path(tree: Tree, preferred: Container[int]) -> list[int]:
    """Return the root-to-tip path with the greatest length of `preferred` branches. Lumen volume breaks ties."""
    return path_via(tree, -1, best_children(tree, preferred))


def own_branches(tree: Tree, path: list[int], name: str) -> list[int]:
    """Return the branches of `path` that belong to the named vessel, or all of them for `MAIN_PATH`."""
    return [index for index in path if name in (tree.branches[index].name, MAIN_PATH)]
