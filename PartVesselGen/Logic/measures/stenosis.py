"""The lumen along a named vessel, against the diameter that it would have if healthy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from PartVesselGen.Logic.measures.reference_diameter import fit_reference_diameter
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, BRIDGED, RADIUS, Bools, Floats
from PartVesselGen.Logic.vessels.case import Tree
from PartVesselGen.Logic.vessels.roots import cap_length

MAIN_PATH = "main path"
"""Stands for the largest vessel of a tree that has no named ones."""

FADED, RECOVERED = 0.9, 1.4
"""A segmentation fades out at its end. What never returns to this share of the reference is not a lesion,
unless it widens again by the second factor."""
MAX_FORKS = 60


@dataclass(frozen=True, eq=False)
class LumenProfile:
    distances_mm: Floats
    """From the vessel's own start."""
    points_mm: Floats
    diameters_mm: Floats
    """Of a circle with the lumen's area."""
    reference_mm: Floats
    measurable: Bools
    """Not bridged, not faded and not the inlet's end wall."""
    bridged_mm: float


def vessel_names(tree: Tree) -> list[str]:
    return list(dict.fromkeys(branch.name for branch in tree.branches if branch.name)) or [MAIN_PATH]


def measure_vessel(tree: Tree, name: str) -> dict[str, Any]:
    profile = vessel_profile(tree, name)
    length = float(profile.distances_mm[-1]) - profile.bridged_mm
    row: dict[str, Any] = {"vessel": name, "length_mm": length, "bridged_mm": profile.bridged_mm}
    if len(usable := np.flatnonzero(profile.measurable)):
        least = profile.diameters_mm[usable].min()
        worst = usable[(profile.diameters_mm / profile.reference_mm)[usable].argmin()]
        row |= {
            "measured_mm": float(np.diff(profile.distances_mm)[profile.measurable[1:] & profile.measurable[:-1]].sum()),
            "least_area_mm2": float(np.pi * least**2 / 4),
            "least_diameter_mm": float(least),
            "stenosis_percent": max(0.0, float(100 * (1 - profile.diameters_mm[worst] / profile.reference_mm[worst]))),
            "stenosis_diameter_mm": float(profile.diameters_mm[worst]),
            "reference_diameter_mm": float(profile.reference_mm[worst]),
            "stenosis_at_mm": float(profile.distances_mm[worst]),
            **{f"stenosis_{axis}_mm": float(x) for axis, x in zip("ras", profile.points_mm[worst], strict=True)},
        }
    return row


def vessel_profile(tree: Tree, name: str) -> LumenProfile:
    """The reference is fitted from the root, through the vessel, to a tip, so each end has its neighbours."""
    path = path_through(tree, name)
    branches = [tree.branches[index] for index in path]
    rows = np.concatenate([branches[0].rows[:1], *(branch.rows[1:] for branch in branches)])
    ends = np.cumsum([branch.length_mm for branch in branches])
    given = np.isfinite(rows[:, AREA]) & (rows[:, AREA] > 0)
    rows[given, RADIUS] = np.sqrt(rows[given, AREA] / np.pi)
    calibre, arcs = 2 * float(np.median(rows[:, RADIUS])), curves.arc_lengths(rows)
    even = np.linspace(0, arcs[-1], int(np.clip(6 * arcs[-1] / calibre, 8, 3000)))
    forks = np.array([end for index, end in zip(path, ends, strict=True) if len(tree.children[index]) > 1])
    cap = min(cap_length(rows), ends[0] / 2)
    reference = fit_reference_diameter(even, curves.at(rows, even), forks[:MAX_FORKS], calibre, cap)

    own = own_branches(tree, path, name)
    start, stop = ends[path.index(own[0])] - tree.branches[own[0]].length_mm, ends[path.index(own[-1])]
    distances = np.union1d(arcs, even)
    rows, healthy = curves.at(rows, distances), np.interp(distances, even, reference)
    real = rows[:, BRIDGED] == 0
    whole = np.flatnonzero(real & (2 * rows[:, RADIUS] >= FADED * healthy)).max(initial=0)
    tail = np.where(real, rows[:, RADIUS], np.nan)[whole:]
    last = whole + np.flatnonzero(tail > RECOVERED * np.fmin.accumulate(tail)).max(initial=0)
    before_fading = (distances >= cap) & (distances <= distances[last])
    inside = (distances >= start - 1e-6) & (distances <= stop + 1e-6)
    gaps = np.diff(distances[inside])[~(real[inside][1:] & real[inside][:-1])].sum()
    measurable = (real & before_fading)[inside]
    return LumenProfile(
        distances[inside] - start, rows[inside, :3], 2 * rows[inside, RADIUS], healthy[inside], measurable, float(gaps)
    )


def path_through(tree: Tree, name: str) -> list[int]:
    """From the root to a tip, with as much of the named vessel as one path holds, and else the most lumen."""
    scores = [(0.0, 0.0)] * len(tree.branches)
    for index in reversed(range(len(scores))):
        branch, onward = tree.branches[index], max((scores[child] for child in tree.children[index]), default=(0, 0))
        named = (branch.length_mm + curves.TINY) * (branch.name == name)
        scores[index] = onward[0] + named, onward[1] + branch.length_mm * float(np.mean(branch.radii_mm**2))
    path = [-1]
    while tree.children[path[-1]]:
        path.append(max(tree.children[path[-1]], key=lambda child: scores[child]))
    return path[1:]


def own_branches(tree: Tree, path: list[int], name: str) -> list[int]:
    """Those of a path that belong to the named vessel. The main path has them all."""
    return [index for index in path if name in (tree.branches[index].name, MAIN_PATH)]
