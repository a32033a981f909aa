"""A reader's calls on the lumen. Each is worked out on one vessel, and then laid over every path that shares it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.findings.graded_vessel import MIN_LESION, PLACE_TOLERANCE_MM, GradedVessel, Narrowing
from PartVesselGen.Logic.findings.lumen_evidence import MAX_OPEN_PERCENT, ReaderCall
from PartVesselGen.Logic.findings.reasons import ASSESSABLE, MAY_HIDE_LESION, NotAssessable, is_among
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, curves

NEW_LESION_DIAMETERS = 1.5
"""A lesion that the reader adds reaches this far to each side of its throat."""
SECTION_DIAMETERS = 1.0
"""A corrected section blends into the lumen over this distance to each side."""
OCCLUSION_DIAMETERS = 0.5
"""An occlusion that is called where the mask has no gap reaches this far to each side."""
MAX_DIAMETER_RATIO = 10.0
"""A diameter of more than this many times the reference is refused as a slip of the hand."""


@dataclass(frozen=True, eq=False)
class LumenCall:
    """What the reader says of a stretch of one path. Each array has a value for each of the stretch's points."""

    vessel: GradedVessel
    points: slice
    marks: Ints
    """Each point's `ReaderCall`."""
    shares: Floats | None = None
    """The diameter over the reference. None leaves the lumen as it is."""
    reason: int | None = ASSESSABLE
    """None leaves the grading as it is."""
    throat: int | None = None
    """The point of the path at which it has a lesion, however mild."""


def lesion_around(vessel: GradedVessel, point: int) -> Narrowing | None:
    """Return the lesion that a point lies in, or just beside."""
    near = [lesion for lesion in vessel.lesions if _distance_mm(vessel, lesion.points, point) <= PLACE_TOLERANCE_MM]
    return min(
        near, key=lambda each: (_distance_mm(vessel, each.points, point), abs(each.throat - point)), default=None
    )


def doubt_around(vessel: GradedVessel, point: int) -> slice | None:
    """Return the gap or the unreadable stretch that a point lies in or just beside, with any others that it touches."""
    runs, _ = ndimage.label(is_among(vessel.reasons, MAY_HIDE_LESION))
    near = [run for (run,) in ndimage.find_objects(runs) if _distance_mm(vessel, run, point) <= PLACE_TOLERANCE_MM]
    return min(near, key=lambda run: _distance_mm(vessel, run, point), default=None)


def finding_around(vessel: GradedVessel, point: int) -> Narrowing | slice | None:
    """Return the nearer of `lesion_around` and `doubt_around`."""
    lesion = lesion_around(vessel, point)
    doubt = doubt_around(vessel, point)
    if lesion and doubt and _distance_mm(vessel, doubt, point) < _distance_mm(vessel, lesion.points, point):
        return doubt
    return lesion or doubt


def accepted(vessel: GradedVessel, finding: Narrowing | slice) -> LumenCall:
    """Agree with a lesion's percent, even across a break in its mask, or that a stretch cannot be read."""
    if isinstance(finding, slice):
        return LumenCall(vessel, finding, _marks(finding, ReaderCall.ACCEPTED), reason=None)
    marks = np.maximum(vessel.evidence.calls[finding.points], ReaderCall.ACCEPTED)
    if vessel.is_occluded[finding.throat]:
        return LumenCall(vessel, finding.points, marks, reason=None)
    return LumenCall(vessel, finding.points, marks, throat=finding.throat)


def healthy(vessel: GradedVessel, finding: Narrowing | slice) -> LumenCall:
    """Give a lesion or a doubtful stretch its reference diameter."""
    points = finding if isinstance(finding, slice) else finding.points
    return LumenCall(vessel, points, _marks(points, ReaderCall.GIVEN), np.maximum(_shares(vessel)[points], 1))


def with_percent(vessel: GradedVessel, point: int, percent: float) -> LumenCall:
    """Give the lesion at a point this percent, or put a new one there. A graded lesion keeps its shape."""
    if percent > MAX_OPEN_PERCENT:
        return occluded(vessel, point)
    finding = finding_around(vessel, point)
    losses = 1 - _shares(vessel)
    if isinstance(finding, Narrowing) and not vessel.is_occluded[finding.throat]:
        points = finding.points
        throat = finding.throat
        # Its shoulders may be tighter in a neighbouring vessel, or in a break of the mask, than at its throat.
        shares = 1 - percent / 100 * np.minimum(losses[points] / losses[throat], 1)
    else:
        throat = point
        weights = _bell(vessel, point, NEW_LESION_DIAMETERS)
        is_covered = weights > 0
        if finding:
            is_covered[finding if isinstance(finding, slice) else finding.points] = True
        points = _span(is_covered)
        shares = 1 - percent / 100 * weights[points]
    return LumenCall(vessel, points, _marks(points, ReaderCall.GIVEN), shares, throat=throat if percent else None)


def with_diameter(vessel: GradedVessel, point: int, diameter_mm: float) -> LumenCall:
    """Correct the lumen at one section. At a lesion's throat or in a gap, all of that follows."""
    share = diameter_mm / vessel.reference_mm[point]
    if share > MAX_DIAMETER_RATIO:
        raise InputError(f"{vessel.id.title} is about {vessel.reference_mm[point]:.1f} mm wide there. Give mm.")
    lesion = lesion_around(vessel, point)
    if lesion and _distance_mm(vessel, slice(lesion.throat, lesion.throat + 1), point) <= PLACE_TOLERANCE_MM:
        percent = 100 * (1 - diameter_mm / vessel.reference_mm[lesion.throat])
        return with_percent(vessel, lesion.throat, float(np.clip(percent, 0, MAX_OPEN_PERCENT)))
    if vessel.reasons[point] in MAY_HIDE_LESION or vessel.profile.bridged[point]:
        return with_percent(vessel, point, float(np.clip(100 * (1 - share), 0, MAX_OPEN_PERCENT)))
    weights = _bell(vessel, point, SECTION_DIAMETERS)
    is_readable = ~is_among(vessel.reasons, MAY_HIDE_LESION) & ~vessel.profile.bridged
    runs, _ = ndimage.label((weights > 0) & is_readable)
    points = _span(runs == runs[point])
    shares = (weights * share + (1 - weights) * _shares(vessel))[points]
    is_new_lesion = lesion is None and share <= 1 - MIN_LESION
    return LumenCall(vessel, points, _marks(points, ReaderCall.GIVEN), shares, throat=point if is_new_lesion else None)


def occluded(vessel: GradedVessel, point: int) -> LumenCall:
    """Close a gap or, without one, the lumen around a point. Near the vessel's end, it is closed from there on."""
    finding = finding_around(vessel, point)
    is_covered = np.zeros(len(vessel.distances_mm), bool)
    if finding:
        is_covered[finding if isinstance(finding, slice) else finding.points] = True
    is_shut = is_covered & vessel.profile.bridged
    if not is_shut.any():
        is_shut = _bell(vessel, point, OCCLUSION_DIAMETERS) > 0
        if is_near_end(vessel, point):
            is_shut[point:] = True
    if (is_shut & vessel.is_own).any() and vessel.path.start_mm > 0:
        is_shut &= vessel.distances_mm > 0  # An occluded branch does not close its parent.
    points = _span(is_covered | is_shut)
    marks = np.where(is_shut, ReaderCall.OCCLUDED, ReaderCall.GIVEN)[points]
    return LumenCall(vessel, points, marks, throat=int(is_shut.argmax()))


def not_assessable(vessel: GradedVessel, first: int, last: int) -> LumenCall:
    """Take the percent from a stretch, and from all of each lesion whose throat lies in it."""
    for lesion in vessel.path_lesions:
        if first <= lesion.throat <= last:
            first = min(first, lesion.first)
            last = max(last, lesion.last)
    points = slice(first, last + 1)
    return LumenCall(vessel, points, _marks(points, ReaderCall.GIVEN), reason=NotAssessable.BY_READER)


def is_near_end(vessel: GradedVessel, point: int) -> bool:
    """Whether no more than a mask's rounded or fading end lies between a point and the vessel's end."""
    to_end_mm = vessel.path.length_mm - vessel.distances_mm[point]
    is_faded = (vessel.reasons[point:][vessel.is_own[point:]] == NotAssessable.MASK_FADES_OUT).all()
    return bool(is_faded or to_end_mm <= vessel.reference_mm[point] + PLACE_TOLERANCE_MM)


def with_call(vessel: GradedVessel, call: LumenCall) -> GradedVessel:
    """Return a vessel with the call laid over the part of its path that is also the called vessel's."""
    called_mm = call.vessel.profile.distances_mm
    distances_mm = vessel.profile.distances_mm
    # Two paths are sampled differently, so the stretch reaches up to the called path's points on either side of it.
    before_mm, beyond_mm = np.concatenate([[-np.inf], called_mm, [np.inf]])[[call.points.start, call.points.stop + 1]]
    shared_mm = _shared_mm(vessel, call.vessel)
    is_called = (distances_mm > before_mm) & (distances_mm < beyond_mm) & (distances_mm <= shared_mm + 1e-6)
    if not is_called.any():
        return vessel

    def along(values: Floats) -> Floats:
        return np.where(is_called, np.interp(distances_mm, called_mm[call.points], values), np.nan)

    nearest = np.rint(along(np.arange(len(call.marks), dtype=float))[is_called]).astype(int)
    calls = vessel.evidence.calls.copy()
    calls[is_called] = call.marks[nearest]
    profile = vessel.profile
    if call.shares is not None:
        shares = _with_lesions_followed(vessel, along(call.shares), shared_mm)
        is_called = np.isfinite(shares)
        calls[is_called] = ReaderCall.GIVEN
        profile = replace(profile, diameters_mm=np.where(is_called, shares * vessel.reference_mm, profile.diameters_mm))
    vessel = replace(vessel, evidence=replace(vessel.evidence, calls=calls))
    if call.reason is None:
        return vessel

    if call.reason == ASSESSABLE:
        is_shut = calls == ReaderCall.OCCLUDED
        bridged = np.where(is_called, is_shut, profile.bridged)
        profile = replace(profile, bridged=bridged, measurable=np.where(is_called, ~is_shut, profile.measurable))
    reasons = np.where(is_called, call.reason, vessel.reasons).astype(np.uint8)
    vessel = replace(vessel, profile=profile, reasons=reasons)

    throat = None
    if call.throat is not None and called_mm[call.throat] <= shared_mm + 1e-6:
        throat = int(np.where(is_called, np.abs(distances_mm - called_mm[call.throat]), np.inf).argmin())
    return replace(vessel, path_lesions=_lesions_after(vessel, is_called, throat))


def _with_lesions_followed(vessel: GradedVessel, shares: Floats, shared_mm: float) -> Floats:
    """Carry a call on into a side branch, where a lesion whose throat it changes reaches across the fork.

    `shares` is NaN at the points that are not called.
    """
    losses = np.maximum(1 - _shares(vessel), 0)
    for lesion in vessel.path_lesions:
        if np.isfinite(shares[lesion.throat]) and not vessel.profile.bridged[lesion.points].any():
            factor = max(1 - shares[lesion.throat], 0) / max(losses[lesion.throat], curves.TINY)
            is_beyond = vessel.profile.distances_mm[lesion.points] > shared_mm + 1e-6
            followed = 1 - factor * np.minimum(losses[lesion.points], losses[lesion.throat])
            shares[lesion.points] = np.where(is_beyond, followed, shares[lesion.points])
    return shares


def _lesions_after(vessel: GradedVessel, is_called: Bools, throat: int | None) -> tuple[Narrowing, ...]:
    """Return a path's lesions once a stretch has changed. With a `throat`, that stretch is a lesion itself."""
    called = _span(is_called)
    percents = np.nan_to_num(vessel.percents)
    lesions = [] if throat is None else [Narrowing(called.start, called.stop - 1, throat)]
    for lesion in vessel.path_lesions:
        if not is_called[lesion.points].any():
            lesions.append(lesion)
            continue
        parts = [(lesion.first, lesion.last)]
        if throat is not None:
            parts = [(lesion.first, called.start - 1), (called.stop, lesion.last)]
        for first, last in parts:
            if first <= last and percents[first : last + 1].max() >= 100 * MIN_LESION:
                narrowest = first + int(percents[first : last + 1].argmax())
                lesions.append(replace(lesion, first=first, last=last, throat=narrowest))
    return tuple(sorted(lesions, key=lambda lesion: lesion.first))


def _shared_mm(one: GradedVessel, other: GradedVessel) -> float:
    """Return the distance from the root up to which two vessels' paths are the same."""
    if one.path.tree is not other.path.tree or one.path.branch_ids[0] != other.path.branch_ids[0]:
        return -np.inf
    apart = [index for index in one.path.branch_ids if index not in other.path.branch_ids]
    return one.path.branch_starts_mm[apart[0]] if apart else np.inf


def _distance_mm(vessel: GradedVessel, points: slice, point: int) -> float:
    distances_mm = vessel.distances_mm
    return float(abs(distances_mm[np.clip(point, points.start, points.stop - 1)] - distances_mm[point]))


def _bell(vessel: GradedVessel, point: int, reach_diameters: float) -> Floats:
    """Return a weight that is 1 at a point, and falls smoothly to 0. It stays out of the vessel's parent."""
    offsets = np.abs(vessel.distances_mm - vessel.distances_mm[point]) / (reach_diameters * vessel.reference_mm[point])
    is_reached = (offsets < 1) & (vessel.distances_mm >= min(0, vessel.distances_mm[point]))
    return np.where(is_reached, (1 + np.cos(np.pi * offsets)) / 2, 0)


def _span(is_chosen: Bools) -> slice:
    first, last = np.flatnonzero(is_chosen)[[0, -1]].tolist()
    return slice(first, last + 1)


def _shares(vessel: GradedVessel) -> Floats:
    return vessel.profile.diameters_mm / vessel.reference_mm


def _marks(points: slice, call: ReaderCall) -> Ints:
    return np.full(points.stop - points.start, call, np.uint8)
