"""Why a stretch, a vessel or a flow has no value. `wording.py` puts these into words."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

import numpy as np

from PartVesselGen.Logic.vessels import Bools, Ints
from PartVesselGen.Logic.vessels.mask_flaws import FlawKind
from PartVesselGen.Logic.vessels.scan_sections import SectionState

ASSESSABLE = 0
"""In an array of `NotAssessable` values, a point to which none of them applies."""


class NotAssessable(IntEnum):
    """Why a stretch of vessel gets no percent stenosis. The numbers are stored in a comparison's files."""

    GAP = 1
    NARROWS_BEFORE_GAP = 2
    MASK_FADES_OUT = 3
    MASK_STARTS = 4
    TOO_THIN = 5
    TIGHT_BUT_TOO_THIN = 6
    """It narrows by half or more and widens again, in a vessel that is too thin to be graded."""
    TIGHT_NEAR_END = 7
    """It narrows by half or more and widens again, but the mask ends too soon after."""
    COMMUNICATING_OR_CUT = 8
    """It is a communicating artery, or the image's border cuts it."""
    CRACK = 9
    STEP = 10
    BLOOM = 11
    VEIN = 12
    # The rest are faults of a scan.
    NOISE = 13
    CALCIUM = 14
    METAL = 15
    SCAN_STEP = 16
    BY_READER = 17


FLAW_REASONS = {
    FlawKind.CRACK: NotAssessable.CRACK,
    FlawKind.STEP: NotAssessable.STEP,
    FlawKind.BLOOM: NotAssessable.BLOOM,
    FlawKind.VEIN: NotAssessable.VEIN,
}
"""A flaw of the mask is always listed, but leaves the rest of its vessel to be read."""
UNGRADED_NARROWINGS = (NotAssessable.TIGHT_BUT_TOO_THIN, NotAssessable.TIGHT_NEAR_END)
"""A tight narrowing that has no percent. It is mentioned, and its vessel never reads as normal."""
SCAN_REASONS = {
    SectionState.NOISE: NotAssessable.NOISE,
    SectionState.CALCIUM: NotAssessable.CALCIUM,
    SectionState.METAL: NotAssessable.METAL,
    SectionState.STEP: NotAssessable.SCAN_STEP,
}
NEVER_NORMAL = (*UNGRADED_NARROWINGS, *SCAN_REASONS.values(), NotAssessable.BY_READER)
"""A vessel with such a stretch is complete, but is not called free of lesions, and gets no pressure."""
MAY_HIDE_LESION = (NotAssessable.GAP, NotAssessable.NARROWS_BEFORE_GAP, *NEVER_NORMAL)


def is_among(reasons: Ints, kinds: Iterable[NotAssessable]) -> Bools:
    """Return which of these `NotAssessable` values are of these kinds, many times faster than `np.isin`."""
    is_listed = np.zeros(len(NotAssessable) + 1, bool)
    is_listed[[kind.value for kind in kinds]] = True
    return is_listed[reasons]


class Cause(Enum):
    """A reason with a fixed text, which holds no numbers."""

    # Notes on a lesion.
    MASK_BREAKS_AT_THROAT = auto()
    FLAW_IN_LESION = auto()
    REFERENCE_MOVED = auto()
    THROAT_IN_NEIGHBOUR = auto()
    NO_LUMEN_BEYOND = auto()
    # Why a vessel is interrupted, or not found.
    NOT_JOINED = auto()
    TOO_INCOMPLETE_TO_NAME = auto()
    ORIGIN_MISSING = auto()
    MAY_BE_IN_UNNAMED_TREE = auto()
    NO_LEFT_MAIN = auto()
    PART_OF_LAD = auto()
    LEAVES_SCAN = auto()
    FADES_IN_SCAN = auto()
    # Why a vessel or a segment has no percent stenosis, or no pressure.
    NOT_FOUND = auto()
    TOO_LITTLE_ASSESSABLE = auto()
    WITHIN_NEIGHBOURING_LESION = auto()
    BEYOND_POSSIBLE_LESION = auto()
    FEEDING_ORIGIN_MISSING = auto()
    # Why a graft is interrupted, and notes on the FFR of a heart with grafts.
    REACHES_NO_ARTERY = auto()
    BY_WAY_OF_GRAFT = auto()
    GRAFT_TAKEN_AS_CLOSED = auto()
    GRAFT_START_UNSEEN = auto()
    # A note on the flow of a brain.
    BY_WAY_OF_CIRCLE = auto()


@dataclass(frozen=True)
class Gaps:
    """The vessel's mask has gaps, which start at these distances."""

    starts_mm: tuple[float, ...]


@dataclass(frozen=True)
class Occlusion:
    """The scan shows no lumen from this distance on."""

    start_mm: float
    length_mm: float | None
    """None if no lumen was found beyond it."""


@dataclass(frozen=True)
class BreaksOff:
    """The vessel ends too early, after this length."""

    length_mm: float


@dataclass(frozen=True)
class StoredReason:
    """A reason from a stored report, of which only the words are known."""

    text: str


Reason = NotAssessable | Cause | Gaps | Occlusion | BreaksOff | StoredReason
