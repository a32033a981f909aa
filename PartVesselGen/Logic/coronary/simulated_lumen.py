"""Gives a simulated artery and its branches their diameters."""

from dataclasses import dataclass, field

import numpy as np

from PartVesselGen.Logic.coronary.heart_shape import STEP_MM
from PartVesselGen.Logic.vessels import Branch, Floats, Kind, Tree, curves, make_rows

FLOW_EXPONENT = 7 / 3
"""Flow is proportional to diameter to this power (the Huo-Kassab law)."""
TAPER_LENGTHS_MM, SIDE_TAPER_MM, UNTAPERED_MM = {"LM": np.inf, "LAD": 170.0, "LCx": 140.0, "RCA": 600.0}, 190.0, 12.0
"""Branches too small for a scan take flow too. So after its first part, a diameter falls by 1/e in these lengths."""
MAIN_FLARE_MM, FLARE_DIAMETERS = 4.0, 0.45
"""The length in which a vessel loses 63% of its excess width from its fork: for the LAD and LCx, and for others."""
VARIATION_STD, VARIATION_MM = 0.04, 3.5
"""The natural variation of a diameter along its vessel, and the length over which that is smoothed."""
MIN_DIAMETER_MM = 0.8


@dataclass(eq=False)
class Artery:
    name: str
    points_mm: Floats
    course_mm: Floats
    """For each point, its place in the mean heart."""
    diameter_mm: float = 0.0
    """At its start. If it is 0, it follows from the artery's share of the flow."""
    forks: list[tuple[int, float, "Artery"]] = field(default_factory=list)
    """For each child: the index of the point at which it leaves, its share of the flow there, and the child."""


def smooth_noise(random: np.random.Generator, count: int, sigma_mm: float, columns: int = 1) -> Floats:
    """Gaussian noise of unit variance for `count` points along a vessel."""
    sigma = sigma_mm / STEP_MM
    pad = int(4 * sigma) + 1
    return (
        curves.smooth(random.normal(size=(count + 2 * pad, columns)), sigma)[pad:-pad] * (4 * np.pi * sigma**2) ** 0.25
    )


def tree_with_diameters(root: Artery, kind: Kind, random: np.random.Generator) -> Tree:
    branches: list[Branch] = []

    def add(artery: Artery, diameter: float, parent: int) -> None:
        arcs, start = curves.arc_lengths(artery.points_mm), 0
        taper = np.maximum(arcs - UNTAPERED_MM, 0) / TAPER_LENGTHS_MM.get(artery.name, SIDE_TAPER_MM)
        variation = np.exp(VARIATION_STD * smooth_noise(random, len(arcs), VARIATION_MM)[:, 0])
        for stop in sorted({len(arcs) - 1, *(index for index, _, _ in artery.forks)}):
            own = slice(start, stop + 1)
            diameters = np.maximum(diameter * np.exp(-taper[own]), MIN_DIAMETER_MM) * variation[own]
            if parent >= 0:
                upstream, along = 2 * branches[parent].radii_mm[-1], arcs[own] - arcs[start]
                flare = MAIN_FLARE_MM if artery.diameter_mm and not start else FLARE_DIAMETERS * upstream
                diameters += (upstream - diameters[0]) * np.exp(-along / flare)
            branches.append(Branch(make_rows(artery.points_mm[own], diameters / 2), parent, artery.name))
            start, parent = stop, len(branches) - 1
            sides = [(share, side) for index, share, side in artery.forks if index == stop]
            for share, side in sides:
                add(side, side.diameter_mm or diameter * np.exp(-taper[stop]) * share ** (1 / FLOW_EXPONENT), parent)
            diameter *= max(1 - sum(share for share, _ in sides), 0.1) ** (1 / FLOW_EXPONENT)

    add(root, root.diameter_mm, -1)
    return Tree(tuple(branches), kind)
