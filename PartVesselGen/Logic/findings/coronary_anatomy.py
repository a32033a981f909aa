"""The rules for reading a heart's coronary arteries. docs/findings.md and docs/flow.md explain them.

The lengths and diameters in this file are an adult's. For a child they are scaled by the heart's size.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary import arteries
from PartVesselGen.Logic.coronary.anastomoses import anastomoses_of, grafted_loose_pieces
from PartVesselGen.Logic.coronary.arteries import MAIN_ARTERIES, WHOLE_LENGTHS_MM, Dominance, named_length_mm
from PartVesselGen.Logic.coronary.dominance import dominance
from PartVesselGen.Logic.coronary.heart import Heart
from PartVesselGen.Logic.coronary.joining import MAX_GAP_MM
from PartVesselGen.Logic.coronary.labelling import SPECK_MM
from PartVesselGen.Logic.coronary.main_arteries import MIN_LOOSE_MM
from PartVesselGen.Logic.coronary.segments import SEGMENT_NAMES, VESSEL_SEGMENTS, segment_starts_mm
from PartVesselGen.Logic.coronary.simulated_lumen import FLOW_EXPONENT
from PartVesselGen.Logic.coronary.territory_tree import MIN_VESSEL_MM
from PartVesselGen.Logic.coronary.variant import Variant
from PartVesselGen.Logic.findings import aneurysms
from PartVesselGen.Logic.findings.anatomy import AnatomicalSegment, Perfusion
from PartVesselGen.Logic.findings.generic_anatomy import gaps_in, named_vessel_paths
from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reasons import BreaksOff, Cause, Reason
from PartVesselGen.Logic.measures.paths import VesselPath, named_path, same_name_side_branches
from PartVesselGen.Logic.measures.tree_paths import MAIN_PATH
from PartVesselGen.Logic.measures.unnamed_branches import unnamed_branches
from PartVesselGen.Logic.vessels import RADIUS, Case, Kind, Tree, curves

LEAST_GRADED_MM = 1.5
"""CAD-RADS grades vessels from this diameter."""
RESOLVED_VOXELS = 4.5
"""A mask needs this many voxels across a vessel to resolve a 50% stenosis."""
RESOLVED_MM = 2.2
"""A vessel of this diameter or more needs only `MIN_VOXELS` across to be graded, not `RESOLVED_VOXELS`."""
MIN_VOXELS = 3.0
"""No vessel with fewer voxels across is graded. They are the scan's voxels, even if the mask was resampled."""
WIDEST_HEALTHY_MM = 6.0
"""An adult's coronary artery that stays wider than this is dilated."""
SINGLE_TRUNK_WIDENING = 2 ** (1 / 3)
"""By Murray's law, a trunk that feeds both sides of the heart is this much wider."""

OPEN_END_MM = 1.8
"""An artery short of its whole length breaks off if it ends wider than this, or is under half as long.

A non-dominant RCA is short, but tapers out."""
START_ERROR_MM = 5.0
"""Where an artery's usual start has to be estimated, it may be off by this much."""
END_LENGTH_MM = 10.0
"""The diameter at an artery's end is the upper quartile over this length."""

MIN_SEGMENT_MM = 2.0
"""A shorter segment at either end of an artery is merged into the one beside it."""
MIN_READING_MM = 10.0
"""A side branch that is wide enough to be graded only within this distance of its origin has its pressure read
further on, because the pressure at its origin is just its parent's."""

HEART_PERFUSION = Perfusion(
    arterial_mmhg=93.0,
    venous_mmhg=5.0,
    resting_flow_coefficient=1.43,  # With the exponent, from van der Giessen et al. 2011.
    resting_flow_exponent=FLOW_EXPONENT,
    hyperaemic_resistance=0.24,  # Under adenosine (Wilson et al. 1990).
    bed_spacing_mm=10.0,
)


class CoronaryAnatomy:
    """The `Anatomy` of a heart."""

    expected_vessels: tuple[str, ...] = MAIN_ARTERIES
    interruption_hides_lesion = True
    least_aneurysm_ratio = aneurysms.MIN_ANEURYSM_RATIO  # A smaller sac is nearly always the stub of a side branch.
    perfusion: Perfusion | None = HEART_PERFUSION

    def __init__(self, case: Case) -> None:
        self._case = case
        self._heart = Heart(case)

    @property
    def size(self) -> float:
        return self._heart.size

    def vessel_paths(self, tree: Tree, is_loose: bool) -> list[VesselPath]:
        if is_loose and tree.length_mm < self.size * SPECK_MM:
            return []
        named = named_vessel_paths(tree, is_loose) or [replace(named_path(tree, MAIN_PATH), needs_lesion=True)]
        side_branches = [side for path in named for side in same_name_side_branches(path, self.size * MIN_VESSEL_MM)]
        return named + side_branches + unnamed_branches(tree, named + side_branches)

    def widest_healthy_mm(self) -> float:
        return self.size * WIDEST_HEALTHY_MM * (SINGLE_TRUNK_WIDENING if self._heart.is_single_tree else 1.0)

    def least_graded_mm(self, voxel_mm: float) -> float:
        resolved_mm = min(RESOLVED_VOXELS * voxel_mm, self.size * RESOLVED_MM)
        return max(self.size * LEAST_GRADED_MM, resolved_mm, MIN_VOXELS * voxel_mm)

    def main_vessels(self, vessels: Sequence[GradedVessel]) -> list[GradedVessel]:
        grafts = [vessel for vessel in vessels if vessel.path.tree.kind is Kind.GRAFT]
        native = [vessel for vessel in vessels if vessel not in grafts]
        main = [vessel for name in (*MAIN_ARTERIES, MAIN_PATH) for vessel in native if vessel.id.name == name]
        return (main or native) + grafts

    def interruptions(self, vessel: GradedVessel) -> list[Reason]:
        if vessel.path.tree.kind is Kind.GRAFT:
            return _graft_interruptions(self._case, vessel)
        reasons: list[Reason] = []
        if vessel.id.is_loose:
            reasons.append(Cause.NOT_JOINED)
        if vessel.id.name == MAIN_PATH:
            reasons.append(Cause.TOO_INCOMPLETE_TO_NAME)
        starts_its_tree = vessel.id.name in MAIN_ARTERIES and vessel.path.start_mm == 0
        if starts_its_tree and self._heart.missing_origin_mm(vessel.path.tree):
            reasons.append(Cause.ORIGIN_MISSING)
        reasons += gaps_in(vessel, self.size * LEAST_GRADED_MM)
        ends_too_soon = arteries.may_be_incomplete(self._case) and self._breaks_off(vessel)
        breaks_off = ends_too_soon or loose_continuation(self._case, vessel, self.size) is not None
        if breaks_off and not (vessel.id.is_loose or vessel.is_occluded[-1] or vessel.has_natural_end):
            reasons += [BreaksOff(vessel.path.length_mm), *vessel.evidence.why_it_ends]
        return reasons

    def why_not_found(self, name: str) -> Cause:
        if name == "LM" and self._heart.lacks_left_main:
            return Cause.NO_LEFT_MAIN
        if any(map(arteries.is_unidentified, self._case.trees)):
            return Cause.MAY_BE_IN_UNNAMED_TREE
        if name == "LM" and arteries.lad_includes_left_main(self._case):
            return Cause.PART_OF_LAD
        return Cause.NOT_FOUND

    def has_known_origin(self, tree: Tree) -> bool:
        return self._heart.has_known_origin(tree)

    def reading_point(self, vessel: GradedVessel) -> int:
        """Return the index of the point at which a vessel's pressure is read.

        It is the last point that is assessable and wide enough to be graded, or the end of a lesion beyond that.
        """
        is_readable = vessel.is_graded & (vessel.reference_mm >= self.size * LEAST_GRADED_MM)
        if vessel.distances_mm[is_readable].max(initial=0) < self.size * MIN_READING_MM:
            is_readable[:] = False
        for lesion in vessel.lesions:
            is_readable[lesion.last] = vessel.is_own[lesion.last]
        if not is_readable.any():
            is_readable = vessel.is_graded
        # If no point is readable, fall back to the last point before the vessel starts.
        just_upstream = vessel.is_own.argmax() - 1
        return int(np.flatnonzero(is_readable).max(initial=just_upstream))

    def segments(self, vessels: Sequence[GradedVessel]) -> list[AnatomicalSegment]:
        # If several vessels share a name, prefer one in a rooted tree, then the longest. The dict keeps the last.
        named = [vessel for vessel in vessels if vessel.id.name in VESSEL_SEGMENTS]
        named.sort(key=lambda vessel: (vessel.path.tree in self._case.trees, vessel.path.length_mm))
        chosen = {vessel.id.name: vessel for vessel in named}
        paths = {name: vessel.path for name, vessel in chosen.items()}
        segments = []
        for name, vessel in chosen.items():
            # Borders are distances from the ostium, which a loose piece lacks.
            if vessel.path.tree in self._case.trees or len(VESSEL_SEGMENTS[name]) == 1:
                segments += _segments_of(vessel, segment_starts_mm(self._heart, vessel.path, paths), self.size)
        return sorted(segments, key=lambda segment: segment.number)

    def dominance(self) -> Dominance:
        return dominance(self._case)

    def variants(self) -> tuple[Variant, ...]:
        return self._heart.variants

    def warnings(self) -> list[str]:
        return arteries.size_warnings(self._case)

    def _breaks_off(self, vessel: GradedVessel) -> bool:
        """Whether a main artery, with the branch that continues it, ends too early on its usual course."""
        if vessel.id.name not in WHOLE_LENGTHS_MM or vessel.id.is_loose:
            return False
        whole_mm = self.size * WHOLE_LENGTHS_MM[vessel.id.name]
        reach_mm = vessel.distances_mm[-1]
        usual_start_mm = self._heart.usual_start_mm(vessel.path)
        if usual_start_mm != 0:
            reach_mm += self.size * START_ERROR_MM - usual_start_mm
        if reach_mm >= whole_mm:
            return False
        is_at_end = vessel.distances_mm > vessel.distances_mm[-1] - self.size * END_LENGTH_MM
        end_diameter_mm = np.percentile(vessel.profile.diameters_mm[is_at_end], 75)
        return bool(reach_mm < whole_mm / 2 or end_diameter_mm > self.size * OPEN_END_MM)


def _graft_interruptions(case: Case, graft: GradedVessel) -> list[Reason]:
    """Return a graft's gaps, and whether it ends blindly, as the stump of an occluded one does."""
    reasons = gaps_in(graft, least_reference_mm=0.0)
    joined_branches = {each.graft_branch for each in anastomoses_of(case) if each.graft is graft.path.tree}
    if joined_branches.isdisjoint(graft.path.own_branch_ids):
        reasons.append(Cause.REACHES_NO_ARTERY)
    return reasons


def loose_continuation(case: Case, vessel: GradedVessel, size: float) -> Tree | None:
    """Return a loose piece with more of an artery: one that a graft feeds, or a wide one not far beyond its end."""
    if vessel.id.name not in WHOLE_LENGTHS_MM:
        return None
    for piece in case.loose:
        if named_length_mm([piece], vessel.id.name) > size * MIN_LOOSE_MM:
            is_wide = 2 * np.percentile(piece.rows[:, RADIUS], 75) > size * LEAST_GRADED_MM
            is_near = curves.norm(piece.root_mm - vessel.profile.points_mm[vessel.is_own][-1]) < size * MAX_GAP_MM
            if (is_wide and is_near) or piece in grafted_loose_pieces(case):
                return piece
    return None


def _segments_of(vessel: GradedVessel, starts_mm: Sequence[float], size: float) -> list[AnatomicalSegment]:
    """Divide an artery at the distances at which its segments after the first begin."""
    borders = np.array(starts_mm, float)
    # A border too near an end moves to infinity, which leaves the short segment there without points.
    is_too_early = borders < size * MIN_SEGMENT_MM
    borders[borders > vessel.path.length_mm - size * MIN_SEGMENT_MM] = np.inf
    borders[is_too_early] = -np.inf
    ranks = np.searchsorted(borders, vessel.distances_mm)
    last_rank = ranks[vessel.is_own].max()
    segments = []
    for rank, number in enumerate(VESSEL_SEGMENTS[vessel.id.name]):
        points = vessel.is_own & (ranks == rank)
        if points.any():
            segments.append(AnatomicalSegment(number, SEGMENT_NAMES[number], vessel, points, rank == last_rank))
    return segments
