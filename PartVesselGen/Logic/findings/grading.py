"""Finds every narrowing along a vessel, and the stretches that its mask is too poor to grade."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.findings.graded_vessel import MIN_LESION, TIP_CAP_DIAMETERS, GradedVessel, Narrowing
from PartVesselGen.Logic.findings.lumen_evidence import LumenEvidence
from PartVesselGen.Logic.findings.reasons import ASSESSABLE, FLAW_REASONS, UNGRADED_NARROWINGS, NotAssessable, is_among
from PartVesselGen.Logic.findings.records import VesselId
from PartVesselGen.Logic.measures.lumen_profile import LumenProfile
from PartVesselGen.Logic.measures.paths import VesselPath
from PartVesselGen.Logic.measures.reference_diameter import FORK_MARGIN_DIAMETERS
from PartVesselGen.Logic.measures.tree_paths import fork_distances
from PartVesselGen.Logic.vessels import JUNCTION, MARK, OPENING, Bools, Floats, Ints
from PartVesselGen.Logic.vessels.mask_flaws import MaskFlaws

# In this file a stenosis is the share of the reference diameter that is lost, from 0 to 1.
LESION_EDGE = 0.1
"""A lesion reaches as far as the stenosis is at least this."""
OBSTRUCTIVE = 0.5
MIN_DIP_BETWEEN_LESIONS = 0.15
"""Two narrowings are two lesions if the stenosis, capped at `OBSTRUCTIVE`, falls by this much between them."""
RECOVERED_RATIO = 0.8
"""Beyond a true lesion, a mask widens to this share of the reference again."""
RECOVERY_MM = 10.0
RECOVERY_DIAMETERS = 4.0
"""Beyond a true lesion, a mask stays wide for this many diameters or for `RECOVERY_MM`, whichever is shorter."""
BRIEF_RECOVERY_DIAMETERS = 0.5
"""An obstructive narrowing that gets no percent is still reported if the lumen recovers for this many diameters."""
MAX_BREAK_DIAMETERS = 1.5
"""The longest gap, in diameters, that is put down to a throat thinner than a voxel and not to a fault of the mask."""
MIN_OSTIAL_LESION = 0.45
"""The least stenosis of a lesion at the very start of a mask, where many masks are a little thin."""
MAX_OSTIAL_WIDENING = 1.15
"""Over half a reference diameter, a lesion at the start of a mask widens by less than this factor."""
MAX_UNCLEAR_DIAMETERS = 1.5
OPEN_ENDS = OPENING, JUNCTION
"""The marks of ends at which a vessel is known to go on, so that its mask does not fade there."""


def grade_vessel(
    vessel: VesselId,
    path: VesselPath,
    profile: LumenProfile,
    is_segmented: bool,
    least_graded_mm: float,
    flaws: Sequence[MaskFlaws],
    evidence: LumenEvidence,
) -> GradedVessel:
    """Divide a path's narrowings into lesions and stretches that are not assessable.

    Args:
        vessel: The vessel to grade, which is one stretch of the path.
        path: From the root, through the vessel, to a tip.
        profile: The lumen along that path.
        is_segmented: Whether the lumen comes from a mask, whose faults can look like narrowings.
        least_graded_mm: Nothing is graded where the reference diameter is less than this.
        flaws: Where the mask has cracks, steps or bloom. Extraction has taken their own narrowing out of the lumen,
            so one that remains is a lesion.
        evidence: What a scan shows along the path, if there is one.
    """
    reasons = _unmeasurable_reasons(path, profile)
    for each in flaws:
        reasons[each.covers(profile.points_mm) & profile.measurable] = FLAW_REASONS[each.kind]
    is_flawed = is_among(reasons, FLAW_REASONS.values())
    stenoses = np.where(profile.measurable, 1 - profile.diameters_mm / profile.reference_mm, 0)
    is_wide_enough = profile.reference_mm >= least_graded_mm
    scan_reasons = np.where(is_wide_enough & ~_is_at_an_end(profile), evidence.scan_reasons, ASSESSABLE)
    lesions = []
    for narrowing in _narrowings(stenoses, profile, fork_distances(path.tree, path.branch_ids)):
        shut = narrowing.first + np.flatnonzero((evidence.is_shut & is_wide_enough)[narrowing.points])
        if len(shut):
            lesions.append(replace(narrowing, throat=int(shut[0])))
            reasons[narrowing.points] = ASSESSABLE
            continue
        # Where the scan fails in a gap or at a throat, that is why all of the narrowing has no percent.
        deciding = np.append(narrowing.throat, narrowing.first + np.flatnonzero(profile.bridged[narrowing.points]))
        if scan_reasons[deciding].any():
            reasons[narrowing.points] = scan_reasons[deciding].max()
            continue
        reason = _why_not_a_lesion(narrowing, stenoses[narrowing.throat], path, profile, is_segmented, least_graded_mm)
        if reason is None:
            lesions.append(replace(narrowing, has_flaw=bool(is_flawed[narrowing.points].any())))
            is_part = (profile.bridged | is_flawed)[narrowing.points]  # A break or a flaw is part of its lesion.
            reasons[narrowing.points][is_part] = ASSESSABLE
        else:
            reasons[narrowing.points] = reason

    is_unclear = scan_reasons != ASSESSABLE
    for lesion in lesions:  # A throat that can be measured settles its lesion, if only its shoulders are unclear.
        unclear_mm = np.gradient(profile.distances_mm)[lesion.points] @ is_unclear[lesion.points]
        if unclear_mm < MAX_UNCLEAR_DIAMETERS * profile.reference_mm[lesion.throat] or evidence.is_shut[lesion.throat]:
            is_unclear[lesion.points] = False
    runs, _ = ndimage.label(is_unclear)
    for (run,) in ndimage.find_objects(runs):  # One stretch has one reason. Noise, the vaguest, has the lowest number.
        reasons[run] = scan_reasons[run].max()

    keeps_its_reason = is_among(reasons, [NotAssessable.COMMUNICATING_OR_CUT, *UNGRADED_NARROWINGS]) | profile.bridged
    is_too_thin = ~is_wide_enough & ~keeps_its_reason
    for lesion in lesions:
        is_too_thin[lesion.points] = False
    reasons[is_too_thin] = NotAssessable.TOO_THIN
    return GradedVessel(vessel, path, profile, profile.reference_mm, reasons, tuple(lesions), evidence)


def _is_at_an_end(profile: LumenProfile) -> Bools:
    """Return which points of the lumen lie within the caps at a path's two ends, where nothing is graded anyway."""
    to_tip_mm = profile.distances_mm[-1] - profile.distances_mm
    is_in_cap = (profile.distances_mm < profile.reference_mm / 2) | (
        to_tip_mm < TIP_CAP_DIAMETERS * profile.reference_mm
    )
    return is_in_cap & ~profile.bridged


def _unmeasurable_reasons(path: VesselPath, profile: LumenProfile) -> Ints:
    """Return, for each point, why the profile is not measurable there, or `ASSESSABLE`."""
    reasons = np.full(len(profile.distances_mm), ASSESSABLE, np.uint8)
    reasons[~profile.measurable] = NotAssessable.COMMUNICATING_OR_CUT
    measured = np.flatnonzero(profile.measurable)
    if len(measured):
        reasons[: measured[0]] = NotAssessable.MASK_STARTS
        if path.rows[-1, MARK] not in OPEN_ENDS:
            reasons[measured[-1] + 1 :] = NotAssessable.MASK_FADES_OUT
    reasons[profile.bridged] = NotAssessable.GAP
    return reasons


def _narrowings(stenoses: Floats, profile: LumenProfile, forks_mm: Floats) -> Iterator[Narrowing]:
    """Yield a narrowing around each peak of the stenosis. A gap counts as a full occlusion in finding the peaks."""
    with_gaps_closed = np.where(profile.bridged, 1, _level_across_forks(stenoses, profile, forks_mm))
    peaks = _peaks(np.minimum(with_gaps_closed, OBSTRUCTIVE))
    valleys = [left + int(with_gaps_closed[left:right].argmin()) for left, right in pairwise(peaks)]
    borders = [-1, *valleys, len(stenoses) - 1]
    healthy = np.flatnonzero(with_gaps_closed < LESION_EDGE)
    for number, peak in enumerate(peaks):
        # A narrowing ends at the nearest healthy point on each side or, without one, at the valley between peaks.
        first = int(healthy[healthy < peak].max(initial=borders[number])) + 1
        last = int(healthy[healthy > peak].min(initial=borders[number + 1] + 1)) - 1
        yield Narrowing(first, last, throat=first + int(stenoses[first : last + 1].argmax()))


def _level_across_forks(stenoses: Floats, profile: LumenProfile, forks_mm: Floats) -> Floats:
    """Fill each dip of the stenosis at a fork, where the other branch's lumen would split one lesion in two."""
    levels = stenoses.copy()
    for fork_mm in forks_mm:
        offsets_mm = profile.distances_mm - fork_mm
        near = np.flatnonzero(np.abs(offsets_mm) < FORK_MARGIN_DIAMETERS * profile.reference_mm)
        up_to = np.maximum.accumulate(stenoses[near])
        onwards = np.maximum.accumulate(stenoses[near][::-1])[::-1]
        levels[near] = np.maximum(levels[near], np.minimum(up_to, onwards))
    return levels


def _peaks(stenoses: Floats) -> list[int]:
    """Return the peaks that reach `MIN_LESION`, and have a dip of `MIN_DIP_BETWEEN_LESIONS` on both sides."""
    if stenoses.max() < MIN_LESION:
        return []
    levels = [*stenoses.tolist(), 0.0]  # The 0 closes a peak at the very end.
    peaks = []
    trough = 0.0
    peak = None
    for index, level in enumerate(levels):
        if peak is None:
            trough = min(trough, level)
            if level >= max(MIN_LESION, trough + MIN_DIP_BETWEEN_LESIONS):
                peak = index
        elif level > levels[peak]:
            peak = index
        elif level <= levels[peak] - MIN_DIP_BETWEEN_LESIONS:
            peaks.append(peak)
            trough = level
            peak = None
    return peaks


def _why_not_a_lesion(
    narrowing: Narrowing,
    stenosis: float,
    path: VesselPath,
    profile: LumenProfile,
    is_segmented: bool,
    least_graded_mm: float,
) -> NotAssessable | None:
    """Return why a narrowing cannot be told from a fault of the mask, or None if it is a lesion."""
    reference_mm = profile.reference_mm[narrowing.throat]
    steps_mm = np.gradient(profile.distances_mm)
    is_obstructive = stenosis >= OBSTRUCTIVE

    has_gap = bool(profile.bridged[narrowing.points].any())
    gap_mm = steps_mm[narrowing.points] @ profile.bridged[narrowing.points]
    if has_gap and not (is_obstructive and gap_mm < MAX_BREAK_DIAMETERS * reference_mm):
        return NotAssessable.GAP

    # How much of the lumen is wide again, from the throat to the next gap or the end of the path?
    # The appended True stands for the end of the path.
    next_gap = narrowing.last + 1 + int(np.append(profile.bridged[narrowing.last + 1 :], True).argmax())
    runs_to_end = next_gap == len(steps_mm)
    is_wide = profile.measurable & (profile.diameters_mm >= RECOVERED_RATIO * profile.reference_mm)
    recovered_mm = steps_mm[narrowing.throat : next_gap] @ is_wide[narrowing.throat : next_gap]
    is_worth_mentioning = is_obstructive and recovered_mm > BRIEF_RECOVERY_DIAMETERS * reference_mm

    if reference_mm < least_graded_mm:
        if has_gap:
            return NotAssessable.GAP
        return NotAssessable.TIGHT_BUT_TOO_THIN if is_worth_mentioning else NotAssessable.TOO_THIN

    recovers = recovered_mm > min(RECOVERY_MM, RECOVERY_DIAMETERS * reference_mm)
    leaves_the_image = runs_to_end and path.rows[-1, MARK] in OPEN_ENDS
    if (is_segmented or has_gap) and not recovers and not leaves_the_image:
        if has_gap:
            return NotAssessable.GAP
        if not runs_to_end:
            return NotAssessable.NARROWS_BEFORE_GAP
        return NotAssessable.TIGHT_NEAR_END if is_worth_mentioning else NotAssessable.MASK_FADES_OUT

    past_inlet_cap_mm = profile.distances_mm - profile.distances_mm[profile.measurable.argmax()]
    is_at_inlet = past_inlet_cap_mm[narrowing.throat] < reference_mm / 4
    # A mask that merely starts thin widens at once, but an ostial lesion stays narrow.
    further_in_mm = np.interp(reference_mm / 2, past_inlet_cap_mm, profile.diameters_mm)
    stays_narrow = (
        stenosis >= MIN_OSTIAL_LESION and further_in_mm < MAX_OSTIAL_WIDENING * profile.diameters_mm[narrowing.throat]
    )
    if is_segmented and is_at_inlet and not stays_narrow and path.rows[0, MARK] not in OPEN_ENDS:
        return NotAssessable.MASK_STARTS
    return None
