"""The lumen along a named vessel, against the diameter that it would have if healthy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import nnls

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats
from PartVesselGen.Logic.vessels.case import AREA, BRIDGED, RADIUS, Tree
from PartVesselGen.Logic.vessels.roots import cap_length

MAIN_PATH = "main path"
"""Stands for the largest vessel of a tree that has no named ones."""

TAPER_SPAN_DIAMETERS = 12
"""The taper may change this often, which is too seldom to follow a lesion."""
NARROW_SCALE, WIDE_SCALE = 0.07, 0.15
"""Points this much narrower or wider than the fit, in log diameter, count half towards the next fit."""
FADED, RECOVERED = 0.9, 1.4
"""A segmentation fades out at its end. What never returns to this share of the reference is not a lesion,
unless it widens again by the second factor."""
MOST_FORKS = 60


@dataclass(frozen=True, eq=False)
class Profile:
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


def vessel_profile(tree: Tree, name: str) -> Profile:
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
    reference = _reference(even, curves.at(rows, even), forks[:MOST_FORKS], calibre, cap)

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
    return Profile(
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


def _reference(distances: Floats, rows: Floats, forks: Floats, calibre: float, cap: float) -> Floats:
    """A robust fit of log diameter that never widens: it tapers smoothly, and may step down at forks."""
    logs, step = np.log(2 * rows[:, RADIUS]), distances[1]
    usable = (rows[:, BRIDGED] == 0) & (distances >= cap)
    # A section through a fork takes in the other branch too.
    clear = usable & (np.abs(distances[:, None] - forks) > 1.5 * rows[:, RADIUS, None]).all(axis=1)
    usable = clear if clear.sum() > 4 else usable | ~usable.any()
    knots = np.linspace(0, distances[-1], int(np.clip(distances[-1] / calibre / TAPER_SPAN_DIAMETERS, 1, 30)) + 1)
    ramps = np.clip((knots[1:] - distances[:, None]) / knots[1], 0, 1)
    steps = np.clip(0.5 + (forks - distances[:, None]) / calibre, 0, 1)
    basis = np.column_stack([np.ones(len(logs)), 1 - distances / distances[-1], ramps, steps])
    # One taper for the whole vessel is free; a change of taper or a step must earn its place.
    penalty = np.diag([0, 0, *[0.5] * ramps.shape[1], *[0.15] * len(forks)]) * np.sqrt(calibre / step)
    floor = logs.min() - 1

    def fitted(guess: Floats) -> tuple[float, Floats]:
        for _ in range(8):
            weights = usable / (1 + ((logs - guess) / np.where(logs < guess, NARROW_SCALE, WIDE_SCALE)) ** 4)
            system = np.vstack([basis * np.sqrt(weights)[:, None], penalty])
            targets = np.append((logs - floor) * np.sqrt(weights), np.zeros(len(penalty)))
            guess = basis @ nnls(system, targets)[0] + floor
        return float((usable / (1 + ((logs - guess) / NARROW_SCALE) ** 2)).sum()), guess

    # Either the widest stretches are the healthy ones or the usual ones are. The fit that suits more points wins.
    steady = np.where(usable, median_filter(logs, 2 * int(1.5 * calibre / step) + 1, mode="mirror"), floor)
    widest = np.maximum(np.maximum.accumulate(steady[::-1])[::-1], logs)
    usual = median_filter(logs, min(2 * int(8 * calibre / step) + 1, len(logs)), mode="mirror")
    return np.exp(np.minimum(max(map(fitted, (widest, usual)), key=lambda fit: fit[0])[1], logs[usable].max()))
