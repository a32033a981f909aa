"""Which segments of a segmentation to tick before the user has chosen."""

import re
from typing import Any

_ARTERY = re.compile(
    r"\b(coronar\w*|lm|lmca|left main|[pmd]?(lad|[lr]?cx|[lr]ca)|ri|ramus|d\d|om\d?|[lr]?pda|[lr]?pl[bv]"
    r"|diagonal|septal|circumflex|(obtuse|acute) marginal|(anterior|posterior) descending)\d*\b"
)
_VESSEL = re.compile(r"vessel|arter|vein|capillar|lumen", re.IGNORECASE)
_OTHER = re.compile(r"vein|venous|sinus|cusp|leaflet|plaque|calci|stent|wall|fat|territor|myocard|\blv\b|heart|aort")


def segment_names(node: Any) -> dict[str, str]:
    """By ID. Only a segmentation has any."""
    if not node or not node.IsA("vtkMRMLSegmentationNode"):
        return {}
    segments = node.GetSegmentation()
    return {key: segments.GetSegment(key).GetName() or key for key in segments.GetSegmentIDs()}


def any_vessels(names: dict[str, str]) -> list[str]:
    """Where some must be taken: the coronary arteries, or else what is called a vessel, or else all."""
    return likely_vessels(names) or [key for key, name in names.items() if _VESSEL.search(name)] or list(names)


def likely_vessels(names: dict[str, str]) -> list[str]:
    """From names by ID, the IDs of the only segment or of those that are named as coronary arteries."""
    if len(names) == 1:
        return list(names)
    plain = {key: re.sub(r"[\W_]+|(?<=[a-z]{2})(?=[A-Z])", " ", name).lower() for key, name in names.items()}
    return [key for key, name in plain.items() if _ARTERY.search(name) and not _OTHER.search(name)]
