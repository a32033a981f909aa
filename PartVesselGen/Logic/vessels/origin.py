"""Whether a case is real or synthetic, and how it was made. Every file and node made from the case records this."""

from enum import StrEnum

from PartVesselGen.Logic.runtime import InputError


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
    # These three mark a mask or a surface in which grown or bridged vessel looks like any other. No case has them.
    DERIVED_PARTLY_INVENTED = "derived from a patient, partly invented"
    GENERATED_PARTLY_INVENTED = "generated, partly invented"
    SIMULATED_PARTLY_INVENTED = "simulated, partly invented"

    @property
    def partly_invented(self) -> "Origin":
        """The origin of a mask or a surface that is made from such a case, and includes grown or bridged vessel."""
        if "simulated" in self:
            return Origin.SIMULATED_PARTLY_INVENTED
        if "generated" in self:
            return Origin.GENERATED_PARTLY_INVENTED
        return Origin.DERIVED_PARTLY_INVENTED


def check_not_invented(origin: Origin) -> None:
    """Refuse a mask or a surface whose origin says that it includes grown or bridged vessel."""
    if origin is origin.partly_invented:
        raise InputError(
            "it includes invented vessel, which a model grew or which bridges a gap, and does not record where. "
            "Use the case itself, or its vtp or swc file."
        )


def origin_in(text: str) -> Origin:
    """Return the synthetic origin that a text, such as a file's header note, mentions, or else `EXTRACTED`."""
    synthetic = [origin for origin in Origin if origin not in (Origin.IMPORTED, Origin.EXTRACTED)]
    mentioned = [origin for origin in synthetic if origin in text]
    # Some origins' texts contain those of others, so the longest match counts.
    return max(mentioned, key=len, default=Origin.EXTRACTED)
