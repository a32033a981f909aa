"""Gives a simulated artery and its branches their diameters."""

from dataclasses import dataclass, field

import numpy as np

from PartVesselGen.Logic.coronary.heart_shape import STEP_MM
from PartVesselGen.Logic.vessels import Branch, Floats, Kind, Tree, curves, make_rows

HUO_KASSAB_EXPONENT = 7 / 3
"""Flow is proportional to diameter to this power."""
MIN_REMAINING_FLOW_SHARE = 0.1
"""An artery keeps at least this share of its flow at a fork."""
UNTAPERED_MM = 12.0
"""The length of a vessel's first part, which does not taper."""
TAPER_LENGTHS_MM = {"LM": np.inf, "LAD": 170.0, "LCx": 140.0, "RCA": 600.0}
"""Branches too small for a scan take flow too, so a diameter falls by a factor of e in these lengths."""
SIDE_TAPER_LENGTH_MM = 190.0
"""A side branch's diameter falls by a factor of e in this length."""
MAIN_FLARE_MM = 4.0
"""A vessel starts as wide as its fork. The LAD and LCx lose 63% of that excess width in this length."""
FLARE_DIAMETERS = 0.45
"""At any other fork, a vessel loses 63% of its excess width in this many diameters of the fork."""
VARIATION_STD = 0.04
"""The natural relative variation of a diameter along its vessel."""
VARIATION_LENGTH_MM = 3.5
"""The length over which the random variation of a diameter is smoothed."""
MIN_DIAMETER_MM = 0.8


@dataclass(eq=False)
class SimulatedArtery:
    """The centerline of a simulated vessel, with the vessels that leave it."""

    name: str
    points_mm: Floats
    course_mm: Floats
    """For each point, its place in the mean heart."""
    diameter_mm: float = 0.0
    """The diameter at its start. If it is 0, it follows from the artery's share of the flow."""
    daughters: list["Daughter"] = field(default_factory=list)


@dataclass(frozen=True)
class Daughter:
    """A vessel that leaves a simulated artery."""

    artery: SimulatedArtery
    point_index: int
    """The point of the parent at which it leaves."""
    flow_share: float
    """The share of the parent's flow there that it takes."""


def smooth_noise(random: np.random.Generator, count: int, sigma_mm: float, columns: int = 1) -> Floats:
    """Return smoothed Gaussian noise of unit variance for `count` points along a vessel."""
    sigma = sigma_mm / STEP_MM
    pad = int(4 * sigma) + 1
    white_noise = random.normal(size=(count + 2 * pad, columns))
    to_unit_variance = (4 * np.pi * sigma**2) ** 0.25
    return curves.smooth(white_noise, sigma)[pad:-pad] * to_unit_variance


def tree_with_diameters(root: SimulatedArtery, kind: Kind, random: np.random.Generator) -> Tree:
    """Convert an artery and its daughters to a tree whose vessels taper, and narrow at forks as the flow divides."""
    branches: list[Branch] = []
    _append_branches(branches, root, root.diameter_mm, -1, random)
    return Tree(tuple(branches), kind)


def _append_branches(
    branches: list[Branch], artery: SimulatedArtery, diameter_mm: float, parent: int, random: np.random.Generator
) -> None:
    """Append a branch for each stretch between an artery's forks, and those of its daughters, depth first."""
    arcs_mm = curves.arc_lengths(artery.points_mm)
    taper_length_mm = TAPER_LENGTHS_MM.get(artery.name, SIDE_TAPER_LENGTH_MM)
    log_taper = np.maximum(arcs_mm - UNTAPERED_MM, 0) / taper_length_mm
    variation = np.exp(VARIATION_STD * smooth_noise(random, len(arcs_mm), VARIATION_LENGTH_MM)[:, 0])
    fork_indices = {daughter.point_index for daughter in artery.daughters}

    start = 0
    for stop in sorted(fork_indices | {len(arcs_mm) - 1}):
        stretch = slice(start, stop + 1)
        diameters_mm = np.maximum(diameter_mm * np.exp(-log_taper[stretch]), MIN_DIAMETER_MM) * variation[stretch]
        # Flare the start of the branch, so that it is as wide as the fork that it leaves.
        if parent >= 0:
            fork_diameter_mm = 2 * branches[parent].radii_mm[-1]
            starts_main_artery = artery.diameter_mm > 0 and start == 0
            flare_mm = MAIN_FLARE_MM if starts_main_artery else FLARE_DIAMETERS * fork_diameter_mm
            from_fork_mm = arcs_mm[stretch] - arcs_mm[start]
            diameters_mm += (fork_diameter_mm - diameters_mm[0]) * np.exp(-from_fork_mm / flare_mm)
        branches.append(Branch(make_rows(artery.points_mm[stretch], diameters_mm / 2), parent, artery.name))
        parent = len(branches) - 1
        start = stop

        daughters = [daughter for daughter in artery.daughters if daughter.point_index == stop]
        for daughter in daughters:
            by_flow_mm = diameter_mm * np.exp(-log_taper[stop]) * _diameter_ratio(daughter.flow_share)
            _append_branches(branches, daughter.artery, daughter.artery.diameter_mm or by_flow_mm, parent, random)
        remaining_share = 1 - sum(daughter.flow_share for daughter in daughters)
        diameter_mm *= _diameter_ratio(max(remaining_share, MIN_REMAINING_FLOW_SHARE))


def _diameter_ratio(flow_share: float) -> float:
    """Return the diameter, relative to its parent's, of a vessel that takes this share of the flow (Huo-Kassab law)."""
    return flow_share ** (1 / HUO_KASSAB_EXPONENT)
