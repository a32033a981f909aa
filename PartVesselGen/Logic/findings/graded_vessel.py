"""One vessel with its percent stenosis at every point. `grading.py` makes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from PartVesselGen.Logic.findings.lumen_evidence import LumenEvidence
from PartVesselGen.Logic.findings.reasons import (
    ASSESSABLE,
    FLAW_REASONS,
    MAY_HIDE_LESION,
    NEVER_NORMAL,
    Cause,
    NotAssessable,
    Occlusion,
    Reason,
)
from PartVesselGen.Logic.findings.records import LumenSource, VesselId
from PartVesselGen.Logic.measures.lumen_profile import LumenProfile
from PartVesselGen.Logic.measures.paths import VesselPath
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, curves

MIN_LESION = 0.25
"""The least stenosis of a lesion, as a share of the reference diameter."""
MIN_ASSESSED_SHARE = 0.5
"""A stretch counts as free of lesions only if this share of it is assessable."""
ENOUGH_ASSESSED_MM = 20.0
"""A stretch with this much assessable vessel can count as free of lesions, however long it is."""
TIP_CAP_DIAMETERS = 1.5
"""A mask that fades out over fewer than this many diameters merely has a rounded end, which is not reported."""
MIN_FLAW_REACH_MM = 1.0
"""A flaw that ends within this distance of a vessel's start is only that of the vessel which it leaves."""
MAX_TIGHTENING = 10.0
"""A lesion at the tight end of its range keeps a lumen, of at least its own over this."""
PLACE_TOLERANCE_MM = 1.0
"""How far a distance that a user gives may lie outside the lesion or the vessel that it is meant for."""


@dataclass(frozen=True)
class Narrowing:
    """A narrowing, as indices into its vessel's profile."""

    first: int
    last: int
    throat: int
    """The point of greatest stenosis."""
    has_flaw: bool = False
    """Whether part of its lumen is an estimate, because the mask has a crack, a step or a stent's bloom there."""

    @property
    def points(self) -> slice:
        return slice(self.first, self.last + 1)


@dataclass(frozen=True)
class UnassessableStretch:
    """A stretch without a percent stenosis, as indices into its vessel's profile."""

    first: int
    last: int
    middle: int
    reason: NotAssessable


@dataclass(frozen=True)
class WorstStenosis:
    """The point that gives a vessel or a segment its percent stenosis, or else why it has none."""

    point: int | None
    why_none: tuple[Reason, ...] = ()


@dataclass(frozen=True, eq=False)
class GradedVessel:
    """One vessel, graded along the whole path from its tree's root to a tip.

    Each array has one value for each point of the `profile`.
    """

    id: VesselId
    path: VesselPath
    profile: LumenProfile
    reference_mm: Floats
    """The profile's reference diameter, except at a lesion whose reference the user has moved."""
    reasons: Ints
    """For each point, its `NotAssessable` value or `ASSESSABLE`."""
    path_lesions: tuple[Narrowing, ...]
    """The lesions of the whole path, including those of the vessels upstream and downstream."""
    evidence: LumenEvidence
    has_natural_end: bool = False
    """Whether the reader has said that it really ends where its mask does."""

    @cached_property
    def distances_mm(self) -> Floats:
        """Each point's distance from the vessel's own start. It is negative in the vessels upstream."""
        return (self.profile.distances_mm - self.path.start_mm).round(9) + 0.0  # Adding 0 turns -0 into 0.

    @cached_property
    def is_own(self) -> Bools:
        """Which points of the path belong to this vessel."""
        # The margins keep both end points in, despite rounding.
        return (self.distances_mm > -1e-6) & (self.profile.distances_mm < self.path.stop_mm + 1e-6)

    @cached_property
    def percents(self) -> Floats:
        """The diameter stenosis at each point, or NaN where that is not assessable."""
        percents = 100 * np.maximum(1 - self.profile.diameters_mm / self.reference_mm, 0)
        percents = np.where((self.reasons == ASSESSABLE) & self.profile.measurable, percents, np.nan)
        return np.where(self.is_occluded, 100.0, percents)

    @cached_property
    def is_occluded(self) -> Bools:
        """Which points the scan or the reader shows to have no lumen, in a vessel that is wide enough to tell."""
        return self.evidence.is_shut & (self.reasons == ASSESSABLE)

    @cached_property
    def lumen_mm(self) -> Floats:
        """The profile's diameters, with 0 in an occlusion."""
        return np.where(self.is_occluded, 0.0, self.profile.diameters_mm)

    def range_at(self, point: int) -> tuple[float, float]:
        """Return the least and the greatest percent stenosis that the lumen at a graded point may really have."""
        if self.is_occluded[point]:
            return 100.0, 100.0
        return self.evidence.range_percent(point, self.profile.diameters_mm[point], self.reference_mm[point])

    def source_at(self, point: int | None) -> LumenSource:
        """Return where the lumen at a point comes from or, without one, most of the vessel's."""
        return self.evidence.source_of(self.is_own if point is None else slice(point, point + 1))

    def bounding_diameters_mm(self, is_tightest: bool) -> Floats:
        """Return the profile's diameters, with each lesion as tight or as mild as its range allows."""
        diameters_mm = self.profile.diameters_mm.copy()
        for lesion in self.path_lesions:
            percent = self.percents[lesion.throat]
            if 0 < percent < 100:
                losses_mm = np.maximum(self.reference_mm - diameters_mm, 0)[lesion.points]
                diameters_mm[lesion.points] -= losses_mm * (self.range_at(lesion.throat)[is_tightest] / percent - 1)
        return np.maximum(diameters_mm, self.profile.diameters_mm / MAX_TIGHTENING)

    @cached_property
    def is_graded(self) -> Bools:
        """Which points belong to this vessel and have a percent."""
        return self.is_own & np.isfinite(self.percents)

    @cached_property
    def weights_mm(self) -> Floats:
        """The length of this vessel that each point stands for (trapezoid weights). It is 0 in other vessels."""
        steps = np.where(self.is_own[1:] & self.is_own[:-1], np.diff(self.distances_mm), 0)
        return (np.append(steps, 0) + np.append(0, steps)) / 2

    @cached_property
    def branch_points(self) -> dict[int, slice]:
        """For each of the vessel's own branches, its points in the profile. The point at a fork is in both branches."""
        distances = self.profile.distances_mm
        points = {}
        for index in self.path.own_branch_ids:
            start_mm = self.path.branch_starts_mm[index]
            stop_mm = start_mm + self.path.tree.branches[index].length_mm
            first, last = np.searchsorted(distances, [start_mm - 1e-6, stop_mm - 1e-6]).tolist()
            if last > first:
                points[index] = slice(first, last + 1)
        return points

    @cached_property
    def lesions(self) -> list[Narrowing]:
        """The lesions that narrow this vessel, each with its throat at the point that is narrowest within it."""
        return self.lesions_within(self.is_own)

    @property
    def primary_lesions(self) -> list[Narrowing]:
        """Those of its lesions that are no narrower in another vessel of its path. Use these to count each once."""
        return [lesion for lesion in self.lesions if lesion in self.path_lesions]

    @property
    def has_own_lesion(self) -> bool:
        """Whether a lesion narrows it outside the lumen of the vessel that it leaves."""
        return bool(self.lesions_within(self.is_own & ~self._is_in_parent))

    @cached_property
    def _is_in_parent(self) -> Bools:
        """Which points lie in the vessels upstream, or still inside the lumen of the one that this vessel leaves."""
        if self.path.start_mm == 0:
            return np.zeros(len(self.distances_mm), bool)
        return self.distances_mm < self.profile.diameters_mm[self.index_at(0)] / 2

    def lesions_within(self, within: Bools) -> list[Narrowing]:
        """Return the lesions that narrow these points of the vessel, each with its throat among them.

        A lesion with its throat elsewhere counts if it still reaches `MIN_LESION` here. A throat at a fork belongs to
        the vessel that ends there.
        """
        percents = np.where(within & ~self._is_in_parent, np.nan_to_num(self.percents), 0)
        lesions = []
        for lesion in self.path_lesions:
            is_past_start = self.path.start_mm == 0 or self.distances_mm[lesion.throat] > 1e-6
            narrowest = lesion.first + int(percents[lesion.points].argmax())
            if within[lesion.throat] and is_past_start:
                lesions.append(lesion)
            elif percents[narrowest] >= 100 * MIN_LESION:
                lesions.append(replace(lesion, throat=narrowest))
        return lesions

    @cached_property
    def unassessable(self) -> list[UnassessableStretch]:
        """The vessel's stretches that have no percent, without the rounded caps at its ends and its tip's taper."""
        stretches = []
        reason_at = self.reasons.tolist().__getitem__
        for value, run in groupby(np.flatnonzero(self.is_own).tolist(), key=reason_at):
            if value == ASSESSABLE:
                continue
            indices = list(run)
            first = indices[0]
            last = indices[-1]
            reason = NotAssessable(value)
            length_mm = self.distances_mm[last] - self.distances_mm[first]
            is_long = length_mm > self.reference_mm[first] / 2
            is_short = length_mm < TIP_CAP_DIAMETERS * self.reference_mm[first]
            is_taper = (self.profile.diameters_mm[indices] > (1 - MIN_LESION) * self.reference_mm[indices]).all()
            is_tip = reason is NotAssessable.MASK_FADES_OUT and (is_short or is_taper)
            is_flaw = reason in FLAW_REASONS.values() and self.distances_mm[last] > MIN_FLAW_REACH_MM
            if reason in MAY_HIDE_LESION or is_flaw or (is_long and not is_tip):
                middle = int(np.searchsorted(self.distances_mm, self.distances_mm[[first, last]].mean()))
                stretches.append(UnassessableStretch(first, last, middle, reason))
        return stretches

    @property
    def possible_lesions(self) -> list[UnassessableStretch]:
        """The gaps and the narrowings that have no percent, any of which may hide a lesion."""
        return [stretch for stretch in self.unassessable if stretch.reason in MAY_HIDE_LESION]

    @property
    def doubtful_stretches(self) -> list[UnassessableStretch]:
        """The stretches to look at in the scan: the possible lesions, and the flaws of the mask."""
        return [each for each in self.unassessable if each.reason in (*MAY_HIDE_LESION, *FLAW_REASONS.values())]

    def index_at(self, distance_mm: float) -> int:
        """Return the point that is nearest to a distance from the vessel's start."""
        return int(np.abs(self.distances_mm - distance_mm).argmin())

    def extent_mm(self, span: Narrowing | UnassessableStretch) -> tuple[float, float]:
        """Return the distances at which a narrowing or a stretch starts and stops."""
        return float(self.distances_mm[span.first]), float(self.distances_mm[span.last])

    def occlusion(self, lesion: Narrowing) -> Occlusion:
        """Return where an occluded lesion has no lumen. The stumps on its two sides do not count."""
        first, last = lesion.first + np.flatnonzero(self.is_occluded[lesion.points])[[0, -1]]
        start_mm, stop_mm = self.distances_mm[[first, last]].tolist()
        return Occlusion(start_mm, None if self.profile.bridged[last:].all() else stop_mm - start_mm)

    def mean_diameter_mm(self, within: Bools) -> float | None:
        """Return the length-weighted mean diameter of the points `within`, gaps excluded, or None if none is left."""
        weights_mm = np.where(within & ~self.profile.bridged, self.weights_mm, 0)
        return float(np.average(self.profile.diameters_mm, weights=weights_mm)) if weights_mm.any() else None

    def worst_stenosis(self, within: Bools, interruptions: Sequence[Reason] = ()) -> WorstStenosis:
        """Find the throat of the worst lesion `within` these points or, without one, the narrowest point.

        Without a lesion, the points are not called healthy if they have `interruptions` that may hide one, or if too
        little of them is assessable.
        """
        throats = [lesion.throat for lesion in self.lesions_within(within)]
        if throats:
            return WorstStenosis(max(throats, key=lambda throat: self.percents[throat]))
        if interruptions:
            return WorstStenosis(None, tuple(interruptions))
        reasons = set(self.reasons[within].tolist())
        ungraded = tuple(reason for reason in NEVER_NORMAL if reason in reasons)
        if ungraded:
            return WorstStenosis(None, ungraded)
        is_assessed = within & np.isfinite(self.percents)
        needed_mm = min(MIN_ASSESSED_SHARE * float(self.weights_mm @ within), ENOUGH_ASSESSED_MM)
        if self.weights_mm @ is_assessed < needed_mm or not is_assessed.any():
            return WorstStenosis(None, (Cause.TOO_LITTLE_ASSESSABLE,))
        for lesion in self.path_lesions:
            is_assessed[lesion.points] &= ~self._is_in_parent[lesion.points]
        if not is_assessed.any():
            return WorstStenosis(None, (Cause.WITHIN_NEIGHBOURING_LESION,))
        return WorstStenosis(int(np.where(is_assessed, self.percents, -1).argmax()))

    def lesion_at(self, distance_mm: float) -> Narrowing:
        """Return the lesion at this distance. Raises `InputError` if there is none."""
        matches = []
        for lesion in self.lesions:
            start_mm, stop_mm = self.extent_mm(lesion)
            if start_mm - PLACE_TOLERANCE_MM <= distance_mm <= stop_mm + PLACE_TOLERANCE_MM:
                matches.append(lesion)
        if not matches:
            places = ", ".join(f"{self.distances_mm[lesion.throat]:.0f}" for lesion in self.lesions)
            advice = f"Choose from {places} mm." if places else "It has none."
            raise InputError(f"{self.id.name} has no lesion at {distance_mm:g} mm. {advice}")
        return min(matches, key=lambda lesion: abs(self.distances_mm[lesion.throat] - distance_mm))

    def with_reference(self, lesion_mm: float, reference_mm: float) -> "GradedVessel":
        """Return a copy in which the lesion at `lesion_mm` is graded against the diameter at `reference_mm`.

        Both are distances along the vessel. Raises `InputError` if either is unsuitable.
        """
        lesion = self.lesion_at(lesion_mm)
        if self.is_occluded[lesion.throat]:
            raise InputError(f"{self.id.name} is occluded at {lesion_mm:g} mm, whatever its reference. Leave it out.")
        distances = self.distances_mm
        if not distances[0] - PLACE_TOLERANCE_MM <= reference_mm <= distances[-1] + PLACE_TOLERANCE_MM:
            course = f"from {distances[0]:.0f} to {distances[-1]:.0f} mm"
            raise InputError(f"the reference at {reference_mm:g} mm is not on {self.id.name}. Put it {course}.")
        place = self.index_at(reference_mm)
        for narrowing in self.path_lesions:
            if narrowing.first <= place <= narrowing.last:
                start_mm, stop_mm = self.extent_mm(narrowing)
                cause = (
                    f"the reference at {reference_mm:g} mm lies in the lesion from {start_mm:.1f} to {stop_mm:.1f} mm"
                )
                raise InputError(f"{cause}. Put it on a healthy part of {self.id.name}, before or after that.")
        if self.reasons[place] in (*MAY_HIDE_LESION, NotAssessable.MASK_STARTS, NotAssessable.MASK_FADES_OUT):
            cause = f"the reference at {reference_mm:g} mm lies where the lumen is narrowed and not assessable"
            raise InputError(f"{cause}. Put it on a healthy part of {self.id.name}.")
        # Take the median diameter within a quarter of a diameter, or one sample step, of the chosen place.
        reach_mm = max(self.reference_mm[lesion.throat] / 4, distances[1] - distances[0])
        is_near = (np.abs(distances - reference_mm) <= reach_mm) & ~self.profile.bridged
        diameter = curves.median(self.profile.diameters_mm[is_near]) if is_near.any() else 0.0
        if diameter <= self.profile.diameters_mm[lesion.throat]:
            cause = f"at {reference_mm:g} mm, {self.id.name} has no lumen that is wider than its lesion's"
            raise InputError(f"{cause}. Put the reference on a healthy part of it.")
        reference = self.reference_mm.copy()
        reference[lesion.points] = diameter
        return replace(self, reference_mm=reference)

    def with_fitted_reference(self) -> "GradedVessel":
        """Undo any `with_reference`."""
        return replace(self, reference_mm=self.profile.reference_mm)
