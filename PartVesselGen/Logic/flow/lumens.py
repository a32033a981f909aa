"""Each branch's lumen as the flow sees it: its losses, its healthy calibre, and where the mask cannot be trusted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from PartVesselGen.Logic.findings.anatomies import anatomy_of
from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reading import Findings
from PartVesselGen.Logic.findings.reasons import FLAW_REASONS, MAY_HIDE_LESION, NotAssessable, is_among
from PartVesselGen.Logic.flow.flow_split import radius_beyond
from PartVesselGen.Logic.flow.losses import expansion_losses, viscous_resistances
from PartVesselGen.Logic.measures.lumen_profile import area_equivalent_radii
from PartVesselGen.Logic.vessels import JUNCTION, MARK, RADIUS, Bools, Floats, Kind, Tree, curves

MASK_FAULTS = (
    NotAssessable.MASK_STARTS,
    NotAssessable.MASK_FADES_OUT,
    NotAssessable.GAP,
    NotAssessable.NARROWS_BEFORE_GAP,
    *FLAW_REASONS.values(),
)
"""Where a mask is narrow for one of these reasons, the blood is taken to pass through the reference diameter."""
FORK_RADII = 1.5
"""Within this many radii of an end, a branch's diameter is that of the vessel that it meets, and not its own."""
LOSS_SPREAD_DIAMETERS = 0.4
"""A throat's loss is spread as a Gaussian with this sigma, in diameters, so that the pressure falls smoothly."""
CLOSED_RESISTANCE = 1e6
"""The resistance of an occlusion, in mmHg s/mL. It is finite, so that every node of a network keeps a pressure."""


class LumenBound(Enum):
    """Which end of its range each lesion is taken to have."""

    MILDEST = auto()
    TIGHTEST = auto()


@dataclass(frozen=True, eq=False)
class BranchLumen:
    """Arrays along one branch, with distances from its start."""

    distances_mm: Floats
    points_mm: Floats
    diameters_mm: Floats
    healthy_mm: Floats
    """The diameter that the branch would have without narrowings."""
    may_hide_lesion: Bools
    throat_losses: Floats
    """At each throat its coefficient K of `losses.py`, and 0 elsewhere."""
    closed_step: int | None = None
    """The step, from this point to the next, that no blood crosses."""

    @cached_property
    def resistances(self) -> Floats:
        """The viscous resistance R from the start to each point."""
        resistances = viscous_resistances(self.distances_mm, self.diameters_mm)
        if self.closed_step is not None:
            resistances[self.closed_step + 1 :] += CLOSED_RESISTANCE
        return resistances

    @cached_property
    def expansions(self) -> Floats:
        """The expansion coefficient K from the start to each point."""
        expansions = np.zeros(len(self.distances_mm))
        for throat in np.flatnonzero(self.throat_losses):
            offsets_mm = self.distances_mm - self.distances_mm[throat]
            # The Gaussian's cumulative share, rescaled below so that the whole loss falls within this branch.
            shares = ndtr(offsets_mm / (LOSS_SPREAD_DIAMETERS * self.healthy_mm[throat]))
            expansions += self.throat_losses[throat] * (shares - shares[0]) / max(shares[-1] - shares[0], curves.TINY)
        return expansions


def branch_lumens(
    findings: Findings, pieces: Sequence[Tree], bound: LumenBound | None = None
) -> dict[Tree, list[BranchLumen]]:
    """Return the lumen of each branch: from its vessel's profile if it is graded, or else from its own radii."""
    is_segmented = findings.case.voxel_mm is not None
    graded: dict[tuple[Tree, int], BranchLumen] = {}
    for vessel in findings.graded.values():
        for index, lumen in _graded_lumens(vessel, is_segmented, bound):
            graded.setdefault((vessel.path.tree, index), lumen)
    return {
        tree: [graded.get((tree, index)) or _ungraded_lumen(tree, index) for index in range(len(tree.branches))]
        for tree in pieces
    }


def _graded_lumens(
    vessel: GradedVessel, is_segmented: bool, bound: LumenBound | None
) -> Iterator[tuple[int, BranchLumen]]:
    """Yield the index and the lumen of each of a graded vessel's own branches."""
    profile = vessel.profile
    is_mask_fault = is_among(vessel.reasons, MASK_FAULTS) & (is_segmented | profile.bridged)
    diameters = profile.diameters_mm if bound is None else vessel.bounding_diameters_mm(bound is LumenBound.TIGHTEST)
    diameters = np.where(is_mask_fault, np.maximum(vessel.reference_mm, diameters), diameters)
    # A reference that is moved to a thinner place lowers a lesion's percent, but not the lumen that its jet enters.
    healthy = np.maximum(vessel.reference_mm, profile.reference_mm)
    # The jet widens into the lumen a little downstream. That also keeps a fork's step from counting as a throat.
    downstream = np.interp(profile.distances_mm + healthy, profile.distances_mm, healthy)
    widest_beyond = _widest_beyond(diameters)
    if vessel.path.tree.kind is Kind.GRAFT and vessel.path.rows[-1, MARK] == JUNCTION:
        widest_beyond = np.maximum(widest_beyond, healthy[-1])  # A jet at the anastomosis widens into the artery.
    recovered = np.minimum.reduce([healthy, downstream, widest_beyond])
    throat_losses = expansion_losses(diameters, recovered)
    may_hide_lesion = profile.bridged | is_among(vessel.reasons, MAY_HIDE_LESION)

    for index, points in vessel.branch_points.items():
        own_losses = throat_losses[points].copy()
        if points.start > 0:
            own_losses[0] = 0  # The point at a fork is the parent's too, and the parent has its loss.
        lumen = BranchLumen(
            distances_mm=profile.distances_mm[points] - profile.distances_mm[points.start],
            points_mm=profile.points_mm[points],
            diameters_mm=diameters[points],
            healthy_mm=healthy[points],
            may_hide_lesion=may_hide_lesion[points],
            throat_losses=own_losses,
        )
        yield index, lumen


def _ungraded_lumen(tree: Tree, index: int) -> BranchLumen:
    """Return the lumen of a branch of no graded vessel. Flow may run either way, so a throat must widen both ways."""
    branch = tree.branches[index]
    distances = branch.arcs_mm
    diameters = 2 * area_equivalent_radii(branch.rows)
    first_reach, last_reach = FORK_RADII * branch.rows[[0, -1], RADIUS]
    clear_of_forks = np.where((distances > first_reach) & (distances < distances[-1] - last_reach), diameters, 0)
    recovered = np.minimum(np.maximum.accumulate(clear_of_forks), _widest_beyond(clear_of_forks))
    healthy = _widest_beyond(diameters)
    if anatomy_of(tree).perfusion:  # A stub that lies within its parent's lumen would draw its parent's flow.
        healthy = np.minimum(healthy, 2 * radius_beyond(tree, index))
    throat_losses = expansion_losses(diameters, recovered)
    return BranchLumen(distances, branch.points_mm, diameters, healthy, branch.bridged, throat_losses)


def _widest_beyond(diameters: Floats) -> Floats:
    """Return, for each point, the greatest diameter at or downstream of it."""
    return np.maximum.accumulate(diameters[::-1])[::-1]
