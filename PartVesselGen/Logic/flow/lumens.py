"""Each branch's lumen as the flow sees it: its losses, its healthy calibre, and where the mask cannot be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from PartVesselGen.Logic.coronary.findings import Findings
from PartVesselGen.Logic.flow.flow_split import radius_beyond
from PartVesselGen.Logic.flow.losses import expansion_losses, viscous_resistances
from PartVesselGen.Logic.measures.grading import BEFORE_GAP, FADED, GAP, START, SUSPECT, GradedVessel
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH
from PartVesselGen.Logic.vessels import AREA, BRIDGED, RADIUS, XYZ, Bools, Floats, Tree, curves

MASK_FAULTS = {START, FADED, GAP, BEFORE_GAP}
"""Where a mask is narrow for one of these reasons, the blood is taken to pass through the reference diameter."""
FORK_RADII = 1.5
"""This far from an end, a branch has the width of the vessel that it meets."""


@dataclass(frozen=True, eq=False)
class BranchLumen:
    """Arrays along one branch. `resistances` and `expansions` are R and K from its start."""

    distances_mm: Floats
    points_mm: Floats
    diameters_mm: Floats
    healthy_mm: Floats
    is_suspect: Bools
    resistances: Floats
    expansions: Floats

    @classmethod
    def of(
        cls, distances: Floats, points: Floats, diameters: Floats, healthy: Floats, suspect: Bools, throats: Floats
    ) -> "BranchLumen":
        """A throat's loss is spread over about one diameter, so that the pressure falls along it and not in a step."""
        expansions = np.zeros(len(distances))
        for throat in np.flatnonzero(throats):
            shares = ndtr((distances - distances[throat]) / (0.4 * healthy[throat]))
            expansions += throats[throat] * (shares - shares[0]) / max(shares[-1] - shares[0], curves.TINY)
        resistances = viscous_resistances(distances, diameters)
        return cls(distances - distances[0], points, diameters, healthy, suspect, resistances, expansions)


def branch_lumens(findings: Findings, pieces: list[Tree]) -> dict[Tree, list[BranchLumen]]:
    """A graded vessel has the reference diameter of its findings. Any other branch is its own reference."""
    is_segmented, graded = findings.case.voxel_mm is not None, dict[tuple[Tree, int], BranchLumen]()
    for vessel in findings.graded:
        graded = {(vessel.path.tree, i): lumen for i, lumen in _along_vessel(vessel, is_segmented)} | graded
    return {
        tree: [graded.get((tree, index)) or _of_branch(tree, index) for index in range(len(tree.branches))]
        for tree in pieces
    }


def _along_vessel(vessel: GradedVessel, is_segmented: bool) -> Iterator[tuple[int, BranchLumen]]:
    profile, tree, reasons = vessel.path.profile, vessel.path.tree, vessel.reasons.tolist()
    is_faulty = np.array([reason in MASK_FAULTS for reason in reasons]) & (is_segmented | profile.bridged)
    diameters = np.where(is_faulty, np.maximum(vessel.reference_mm, profile.own_diameters_mm), profile.own_diameters_mm)
    # The jet widens into the lumen a little downstream. That also keeps a fork's step from counting as a throat.
    onward = np.interp(profile.distances_mm + vessel.reference_mm, profile.distances_mm, vessel.reference_mm)
    throats = expansion_losses(diameters, np.minimum.reduce([vessel.reference_mm, onward, _widest_beyond(diameters)]))
    is_suspect = profile.bridged | np.array([reason in SUSPECT for reason in reasons])
    arrays, start, first = (profile.distances_mm, profile.points_mm, diameters, vessel.reference_mm, is_suspect), 0.0, 0
    for index in vessel.path.branch_ids:
        stop = start + tree.branches[index].length_mm
        last = max(int(np.searchsorted(profile.distances_mm, stop - 1e-6)), first)
        if (
            vessel.name == MAIN_PATH or vessel.path.start_mm - 1e-6 <= start < vessel.path.stop_mm - 1e-6
        ) and last > first:
            own = throats[first : last + 1] * ((np.arange(last + 1 - first) > 0) | (first == 0))
            distances, points, *sizes = (array[first : last + 1] for array in arrays)
            yield index, BranchLumen.of(distances, points, sizes[0], sizes[1], sizes[2], own)
        start, first = stop, min(last, len(throats) - 1)


def _of_branch(tree: Tree, index: int) -> BranchLumen:
    """Blood may flow either way in it, so a throat is what is narrower than the lumen on both sides."""
    rows = tree.branches[index].rows
    distances, diameters = (
        curves.arc_lengths(rows),
        2 * np.where(rows[:, AREA] > 0, np.sqrt(np.abs(rows[:, AREA]) / np.pi), rows[:, RADIUS]),
    )
    reaches = FORK_RADII * rows[[0, -1], RADIUS]
    own = diameters * ((distances > reaches[0]) & (distances < distances[-1] - reaches[1]))
    throats = expansion_losses(diameters, np.minimum(np.maximum.accumulate(own), _widest_beyond(own)))
    healthy = _widest_beyond(diameters)
    if tree.kind.anatomy == "coronary":  # A stub that lies within its parent's lumen would draw its parent's flow.
        healthy = np.minimum(healthy, 2 * radius_beyond(tree, index))
    return BranchLumen.of(distances, rows[:, XYZ], diameters, healthy, rows[:, BRIDGED] > 0, throats)


def _widest_beyond(diameters: Floats) -> Floats:
    return np.maximum.accumulate(diameters[::-1])[::-1]
