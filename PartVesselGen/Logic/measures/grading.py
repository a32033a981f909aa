"""Finds every narrowing along a vessel, and the stretches that its mask is too poor to grade."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from PartVesselGen.Logic.measures.paths import VesselPath
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import JUNCTION, MARK, OPENING, Bools, Floats, Ints, curves

MIN_LESION, LESION_EDGE = 0.25, 0.1
"""A lesion loses this share of the reference diameter, and reaches as far as the second share is lost."""
MIN_PARTING, OBSTRUCTIVE = 0.15, 0.5
"""Two narrowings are two lesions if the lumen between them regains this share, counted from half the reference."""
RECOVERED, RECOVERY_MM, RECOVERY_DIAMETERS = 0.8, 10.0, 4.0
"""Beyond a true lesion, a mask has this share of the reference again, for the shorter of these lengths."""
WAIST_DIAMETERS = 0.5
"""A tight narrowing that recovers only for this long has no percent, but is mentioned, and its vessel is not normal."""
MAX_BREAK_DIAMETERS = 1.5
"""A tight throat is thinner than a voxel and breaks its mask. A longer gap may as well be a fault of the mask."""
CORONARY_FLOOR_MM, CORONARY_VOXELS, CORONARY_CEILING_MM, MIN_VOXELS = 1.5, 4.5, 2.2, 3.0
"""CAD-RADS grades vessels from 1.5 mm. A mask also needs 4.5 voxels, or 2.2 mm, for half its width to be resolved."""

OPEN_ENDS = OPENING, JUNCTION
"""The marks of ends at which a vessel is known to go on, so that its mask does not fade there."""

GAP, BEFORE_GAP, FADED = "the mask has a gap", "the mask narrows just before a gap", "the mask fades out"
START, THIN = "the mask starts here", "the vessel is too thin for its voxels"
THIN_NARROWING = "it narrows by half or more, but is too thin for its voxels"
END_NARROWING = "it narrows by half or more, but the mask ends too soon after"
NARROWINGS = THIN_NARROWING, END_NARROWING
UNGRADED = "it is a communicating artery, or the image's border cuts it"
SUSPECT = {GAP: "gap", BEFORE_GAP: "narrow", THIN_NARROWING: "narrow", END_NARROWING: "narrow"}
"""The reasons that may hide a lesion, each with its label in pictures."""
MIN_ASSESSED, PROXIMAL_MM = 0.5, 40.0
"""A stretch counts as free of lesions only if this share of it, or of this length, is assessable."""


@dataclass(frozen=True)
class Span:
    """A lesion or, if it has a `reason`, a stretch that is not assessable. The indices are those of the profile."""

    first: int
    last: int
    throat: int
    reason: str = ""


@dataclass(frozen=True, eq=False)
class GradedVessel:
    """One vessel, graded along the whole path from its tree's root. Its arrays follow `path.profile`."""

    path: VesselPath
    reference_mm: Floats
    reasons: Ints
    """For each point, why it is not assessable, or an empty string."""
    all_lesions: list[Span]

    @property
    def name(self) -> str:
        return self.path.label

    @cached_property
    def distances_mm(self) -> Floats:
        """From the vessel's own start, so they are negative in the vessels that feed it."""
        return (self.path.profile.distances_mm - self.path.start_mm).round(9) + 0.0

    @cached_property
    def is_own(self) -> Bools:
        return (self.distances_mm > -1e-6) & (self.path.profile.distances_mm < self.path.stop_mm + 1e-6)

    @cached_property
    def percents(self) -> Floats:
        """The diameter stenosis at each point, or NaN where that is not assessable."""
        loss = 100 * np.maximum(1 - self.path.profile.diameters_mm / self.reference_mm, 0)
        return np.where((self.reasons == "") & self.path.profile.measurable, loss, np.nan)

    @property
    def lesions(self) -> list[Span]:
        """Those whose throat lies in this vessel. One at a fork belongs to the vessel that ends there."""
        is_own = self.is_own & ((self.distances_mm > 1e-6) | (self.path.start_mm == 0))
        return [lesion for lesion in self.all_lesions if is_own[lesion.throat]]

    @cached_property
    def unassessable(self) -> list[Span]:
        """The vessel's stretches that give no percent, without the rounded caps at its ends."""
        spans = []
        for reason, run in groupby(np.flatnonzero(self.is_own).tolist(), self.reasons.__getitem__):
            first, last = (indices := list(run))[0], indices[-1]
            is_long = self.length_mm(first, last) > self.reference_mm[first] / 2
            is_cap = reason == FADED and self.length_mm(first, last) < 1.5 * self.reference_mm[first]
            if reason in SUSPECT or (reason and is_long and not is_cap):
                middle = int(np.searchsorted(self.distances_mm, self.distances_mm[[first, last]].mean()))
                spans.append(Span(first, last, middle, str(reason)))
        return spans

    @cached_property
    def weights_mm(self) -> Floats:
        """The length of the vessel that each point stands for."""
        steps = np.diff(self.distances_mm) * (self.is_own[1:] & self.is_own[:-1])
        return (np.append(steps, 0) + np.append(0, steps)) / 2

    def length_mm(self, first: int, last: int) -> float:
        return float(self.distances_mm[last] - self.distances_mm[first])

    def worst(self, within: Bools) -> int | None:
        """The throat of the worst lesion `within` these points or, if there is none, the narrowest healthy point."""
        choices = within & np.isfinite(self.percents)
        choices &= self.weights_mm @ choices >= MIN_ASSESSED * min(float(self.weights_mm @ within), PROXIMAL_MM)
        choices &= not any((self.reasons[within] == reason).any() for reason in NARROWINGS)
        for lesion in self.all_lesions:
            choices[lesion.first : lesion.last + 1] = False
        if throats := [lesion.throat for lesion in self.lesions if within[lesion.throat]]:
            choices = np.isin(np.arange(len(choices)), throats)
        return int(np.where(choices, self.percents, -1).argmax()) if choices.any() else None

    def lesion_at(self, distance_mm: float) -> Span:
        """Raises `InputError` if there is none within 1 mm."""
        distances = self.distances_mm
        hits = [each for each in self.lesions if distances[each.first] - 1 <= distance_mm <= distances[each.last] + 1]
        if not hits:
            places = ", ".join(f"{distances[each.throat]:.0f}" for each in self.lesions)
            advice = f"Choose from {places} mm." if places else "It has none."
            raise InputError(f"{self.name} has no lesion at {distance_mm:g} mm. {advice}")
        return min(hits, key=lambda each: abs(distances[each.throat] - distance_mm))

    def with_reference(self, lesion_mm: float, reference_mm: float) -> "GradedVessel":
        """Grade the lesion at one distance along the vessel against the lumen at another."""
        distances, profile, lesion = self.distances_mm, self.path.profile, self.lesion_at(lesion_mm)
        if not distances[0] - 1 <= reference_mm <= distances[-1] + 1:
            course = f"from {distances[0]:.0f} to {distances[-1]:.0f} mm"
            raise InputError(f"the reference at {reference_mm:g} mm is not on {self.name}. Put it {course}.")
        near = (
            np.abs(distances - reference_mm) <= max(self.reference_mm[lesion.throat] / 4, distances[1] - distances[0])
        ) & ~profile.bridged
        if (
            not near.any()
            or (diameter := curves.median(profile.own_diameters_mm[near])) <= profile.diameters_mm[lesion.throat]
        ):
            cause = f"at {reference_mm:g} mm, {self.name} has no lumen that is wider than its lesion's"
            raise InputError(f"{cause}. Put the reference on a healthy part of it.")
        reference = self.reference_mm.copy()
        reference[lesion.first : lesion.last + 1] = diameter
        return replace(self, reference_mm=reference)


def grade_vessel(path: VesselPath, voxel_mm: float | None = None, is_coronary: bool = False) -> GradedVessel:
    """Grade a vessel. `voxel_mm` is that of the mask which it was extracted from, if it was."""
    profile, count = path.profile, len(path.profile.distances_mm)
    measured, numbers = np.flatnonzero(profile.measurable), np.arange(count)
    reasons = np.full(count, "", object)
    reasons[~profile.measurable] = UNGRADED
    reasons[numbers < measured.min(initial=0 if not len(measured) else count)] = START
    if len(measured) and path.rows[-1, MARK] not in OPEN_ENDS:
        reasons[numbers > measured[-1]] = FADED
    reasons[profile.bridged] = GAP
    loss = np.where(profile.measurable, 1 - profile.diameters_mm / profile.reference_mm, 0)
    lesions, thinnest = [], _thinnest_graded_mm(voxel_mm) if voxel_mm and is_coronary else 0.0
    for span in _narrowings(np.where(profile.bridged, 1, loss), loss):
        part = slice(span.first, span.last + 1)
        if reason := _doubt(path, span, loss, voxel_mm is not None, thinnest):
            reasons[part] = reason
        else:
            reasons[part][profile.bridged[part]] = ""
            lesions.append(span)
    is_thin = (
        (profile.reference_mm < thinnest) & ~profile.bridged & (reasons != UNGRADED) & ~np.isin(reasons, NARROWINGS)
    )
    for span in lesions:
        is_thin[span.first : span.last + 1] = False
    reasons[is_thin] = THIN
    return GradedVessel(path, profile.reference_mm, reasons, lesions)


def _thinnest_graded_mm(voxel_mm: float) -> float:
    return max(CORONARY_FLOOR_MM, min(CORONARY_VOXELS * voxel_mm, CORONARY_CEILING_MM), MIN_VOXELS * voxel_mm)


def _narrowings(with_gaps: Floats, loss: Floats) -> Iterator[Span]:
    """Split the share of the diameter that is lost into its peaks. In `with_gaps`, a gap counts as closed."""
    levels, peaks, trough, peak = [*np.minimum(with_gaps, OBSTRUCTIVE).tolist(), 0.0], [], 0.0, None
    for index, level in enumerate(levels):
        if peak is None:
            trough = min(trough, level)
            peak = index if level >= max(MIN_LESION, trough + MIN_PARTING) else None
        elif level > levels[peak]:
            peak = index
        elif level <= levels[peak] - MIN_PARTING:
            peaks.append(peak)
            trough, peak = level, None
    valleys = [left + int(with_gaps[left:right].argmin()) for left, right in pairwise(peaks)]
    healthy = np.flatnonzero(with_gaps < LESION_EDGE)
    for peak, low, high in zip(peaks, [-1, *valleys], [*valleys, len(loss) - 1], strict=False):
        first, last = healthy[healthy < peak].max(initial=low) + 1, healthy[healthy > peak].min(initial=high + 1) - 1
        yield Span(int(first), int(last), int(first + loss[first : last + 1].argmax()))


def _doubt(path: VesselPath, span: Span, loss: Floats, is_segmented: bool, thinnest_mm: float) -> str:
    """Why a narrowing cannot be told from a fault of the mask, or an empty string if it is a lesion."""
    profile, part = path.profile, slice(span.first, span.last + 1)
    distances, reference = profile.distances_mm, profile.reference_mm[span.throat]
    steps, has_gap = np.gradient(distances), profile.bridged[part].any()
    is_break = (
        steps[part] @ profile.bridged[part] < MAX_BREAK_DIAMETERS * reference and loss[span.throat] >= OBSTRUCTIVE
    )
    if has_gap and not is_break:
        return GAP
    is_full = profile.measurable & (profile.diameters_mm >= RECOVERED * profile.reference_mm)
    beyond = slice(span.throat, span.last + 1 + int(np.append(profile.bridged[span.last + 1 :], True).argmax()))
    recovers = steps[beyond] @ is_full[beyond] > min(RECOVERY_MM, RECOVERY_DIAMETERS * reference)
    is_waist = loss[span.throat] >= OBSTRUCTIVE and steps[beyond] @ is_full[beyond] > WAIST_DIAMETERS * reference
    if reference < thinnest_mm:
        return GAP if has_gap else THIN_NARROWING if is_waist else THIN
    is_open = path.rows[-1, MARK] in OPEN_ENDS
    if (is_segmented or has_gap) and not recovers and not (is_open and beyond.stop == len(loss)):
        return GAP if has_gap else BEFORE_GAP if beyond.stop < len(loss) else END_NARROWING if is_waist else FADED
    is_first = distances[span.throat] - distances[profile.measurable.argmax()] < reference / 4
    return START if is_segmented and is_first and path.rows[0, MARK] not in OPEN_ENDS else ""
