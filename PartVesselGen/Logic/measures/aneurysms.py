"""Finds and measures aneurysms: bulges along a vessel (fusiform), and sacs on it (saccular)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.integrate import trapezoid

from PartVesselGen.Logic.measures.bulges import MIN_AORTIC_MM
from PartVesselGen.Logic.measures.stenosis import (
    MAIN_PATH,
    LumenProfile,
    best_children,
    best_path,
    path_profile,
    path_via,
)
from PartVesselGen.Logic.vessels import AREA, RADIUS, XYZ, Floats, Tree, curves
from PartVesselGen.Logic.vessels.sacs import side_sacs

MIN_RATIO = 1.5
"""An aneurysm is at least this many times as wide as the reference, which is the usual clinical definition."""
MIN_FORK_RATIO = 1.8
"""The same at a fork, where a healthy lumen is wider too."""
EDGE_RATIO = 1.1
"""An aneurysm's length and volume are those of the stretch that is this many times as wide as the reference."""
MAX_SEARCHED_TIPS = 300
"""In a larger tree, only the vessels with the most lumen are searched."""
_SIZES, _POSITION = ("diameter_mm", "ratio", "length_mm", "volume_mm3"), ("r_mm", "a_mm", "s_mm")
COLUMNS = "vessel", "branch", "shape", *_SIZES, "reference_diameter_mm", "at_mm", *_POSITION


def measure_aneurysms(tree: Tree) -> list[dict[str, Any]]:
    """Return a row for each of a tree's aneurysms, widest first."""
    rows, seen = [], set[int]()
    sacs, onward = set(side_sacs(tree)), best_children(tree, ())
    volumes = tree.subtree_sums(np.array([branch.volume_mm3 for branch in tree.branches]))
    for first in [-1, *np.argsort(-volumes, kind="stable")[: 2 * MAX_SEARCHED_TIPS].tolist()]:
        if first in seen or first in sacs:
            continue
        path = path_via(tree, first, onward)
        own = [index for index in path if index not in seen and index not in sacs]
        seen.update(own)
        own_sacs = [child for index in own for child in tree.children[index] if child in sacs]
        if own and (own_sacs or _may_bulge(tree, own)):
            profile = path_profile(tree, path, path)
            ends = np.cumsum([tree.branches[index].length_mm for index in path])
            rows += [row for row in _fusiform(tree, path, ends, profile) if row["branch"] in own]
            rows += [_saccular(tree, path, ends, profile, sac) for sac in own_sacs]
    if tree.kind.anatomy == "coronary":  # There a small sac is nearly always the stub of a side branch.
        rows = [row for row in rows if row["ratio"] >= MIN_RATIO]
    distinct: list[dict[str, Any]] = []
    for row in sorted(rows, key=lambda row: row["shape"] != "saccular"):
        distinct += [] if any(_is_same(row, other) for other in distinct) else [row]
    return sorted(distinct, key=lambda row: -row["diameter_mm"])


def _may_bulge(tree: Tree, branches: list[int]) -> bool:
    radii = np.concatenate([tree.branches[index].radii_mm for index in branches])
    return bool((radii > EDGE_RATIO * np.minimum.accumulate(radii)).any())


def _fusiform(tree: Tree, path: list[int], ends: Floats, profile: LumenProfile) -> Iterator[dict[str, Any]]:
    distances, diameters = profile.distances_mm, profile.own_diameters_mm
    for start, stop in profile.bulges_mm:
        part = np.flatnonzero((distances >= start) & (distances <= stop))
        widest, reference = part[diameters[part].argmax()], float(profile.reference_mm[part[0]])
        ratio = diameters[widest] / reference
        is_at_fork = (np.abs(ends[:-1] - distances[widest]) < diameters[widest] / 2).any()
        is_steep = diameters[widest] > MIN_RATIO / EDGE_RATIO * diameters[part[0]]
        if (is_steep and ratio >= (MIN_FORK_RATIO if is_at_fork else MIN_RATIO)) or (
            diameters[widest] >= MIN_AORTIC_MM and ratio > EDGE_RATIO
        ):
            first, last = part[diameters[part] >= EDGE_RATIO * reference][[0, -1]]
            volume = trapezoid(np.pi * diameters[first : last + 1] ** 2 / 4, distances[first : last + 1])
            branch = path[min(int(np.searchsorted(ends, distances[widest])), len(path) - 1)]
            sizes = diameters[widest], reference, distances[last] - distances[first], volume
            yield _row(tree, branch, "fusiform", sizes, distances[widest], profile.points_mm[widest])


def _saccular(tree: Tree, path: list[int], ends: Floats, profile: LumenProfile, sac: int) -> dict[str, Any]:
    """Measure a sac from its parent's wall to its dome, which lies one radius beyond the end of its centerline."""
    branch = tree.branches[sac]
    at_mm = ends[path.index(branch.parent)]
    reference = float(np.interp(at_mm - branch.radii_mm[0], profile.distances_mm, profile.reference_mm))
    arcs = np.linspace(min(reference / 2, branch.length_mm), branch.length_mm, 50)
    rows = curves.at(branch.rows, arcs)
    radii = np.fmin(np.fmax(np.sqrt(rows[:, AREA] / np.pi), rows[:, RADIUS]), 1.3 * rows[:, RADIUS])
    volume = trapezoid(np.pi * radii**2, arcs) + 2 / 3 * np.pi * radii[-1] ** 2 * rows[-1, RADIUS]
    sizes = 2 * radii.max(), reference, np.ptp(arcs) + rows[-1, RADIUS], volume
    return _row(tree, branch.parent, "saccular", sizes, at_mm, rows[radii.argmax(), XYZ]) | {"branch": sac}


def _row(tree: Tree, branch: int, shape: str, sizes: tuple[Any, ...], at_mm: float, point_mm: Floats) -> dict[str, Any]:
    diameter, reference, length, volume = map(float, sizes)
    values = tree.branches[branch].name, branch, shape, diameter, diameter / reference, length, volume, reference
    return dict(zip(COLUMNS, (*values, float(at_mm), *point_mm.tolist()), strict=True))


def _is_same(row: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two rows are of one aneurysm, through which several centerlines run."""
    offset = np.array([row[name] - other[name] for name in _POSITION])
    return bool(curves.norm(offset) < 0.4 * (row["diameter_mm"] + other["diameter_mm"]))


def widest_aneurysm(tree: Tree, vessel: str, aneurysms: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the columns of the vessels table for a vessel's widest aneurysm, which are empty if it has none."""
    path = set(best_path(tree, ())) if vessel == MAIN_PATH and aneurysms else set()
    hosts = (tree.branches[row["branch"]].parent if row["shape"] == "saccular" else row["branch"] for row in aneurysms)
    own = (row for row, host in zip(aneurysms, hosts, strict=True) if row["vessel"] == vessel or host in path)
    widest = next(own, {})
    return {f"aneurysm_{name}": widest.get(name) for name in _SIZES}
