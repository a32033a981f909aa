"""Which segments of a segmentation to tick before the user has chosen."""

import re

_ARTERY = re.compile(
    r"\b(coronar\w*|lm|lmca|left main|[pmd]?(lad|[lr]?cx|[lr]ca)|ri|ramus|d\d|om\d?|[lr]?pda|[lr]?pl[bv]"
    r"|diagonal|septal|circumflex|(obtuse|acute) marginal|(anterior|posterior) descending)\d*\b"
)
_OTHER = re.compile(r"vein|venous|sinus|cusp|leaflet|plaque|calci|stent|wall|fat|territor|myocard|\blv\b|heart|aort")


def likely_vessels(names: dict[str, str]) -> list[str]:
    """From names by ID, the IDs of the only segment or of those that are named as coronary arteries."""
    if len(names) == 1:
        return list(names)
    plain = {key: re.sub(r"[\W_]+|(?<=[a-z]{2})(?=[A-Z])", " ", name).lower() for key, name in names.items()}
    return [key for key, name in plain.items() if _ARTERY.search(name) and not _OTHER.search(name)]
