"""Whether a case is real or synthetic, and how it was made. Every file and node made from the case records this."""

from enum import StrEnum


class Origin(StrEnum):
    """Where a case came from. Every file and node that is made from the case repeats it.

    Example:
        >>> api.simulate(1)[0].origin == api.Origin.SIMULATED == "simulated"
        True
    """

    IMPORTED = "imported"
    EXTRACTED = "extracted"
    GENERATED = "generated"
    SIMULATED = "simulated"
    GENERATED_FROM_SIMULATED = "generated from a simulated cohort"
    DERIVED = "derived from a patient"


def origin_in(text: str) -> Origin:
    """Return the synthetic origin that a text, such as a file's header note, mentions, or else `EXTRACTED`."""
    synthetic = [origin for origin in Origin if origin not in (Origin.IMPORTED, Origin.EXTRACTED)]
    mentioned = [origin for origin in synthetic if origin in text]
    # One origin's text contains those of two others, so the longest match counts.
    return max(mentioned, key=len, default=Origin.EXTRACTED)
