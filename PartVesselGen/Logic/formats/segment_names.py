"""Names the vessels of a segmentation from its segments' own labels and codes, as their numbers mean nothing.

A segment whose label and code name different coronary arteries is refused.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.formats.labels import SCHEMES, Labels
from PartVesselGen.Logic.formats.segmentations import listing
from PartVesselGen.Logic.formats.structure_names import graft_or_vein
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import LabelVolume
from PartVesselGen.Logic.vessels.volume import SegmentName

_UNNAMED = 19
"""The value of a coronary artery that is none of the 18 SCCT segments."""
_WHOLE = {"RCA": 20, "LAD": 21, "LCx": 22}
"""The values of arteries that are not divided into their SCCT segments."""
_NOT_NATIVE = {"graft": 23, "cardiac vein": 24}
_CORONARY_LABELS: Labels = SCHEMES["scct"] | {value: name for name, value in (_WHOLE | _NOT_NATIVE).items()}

_SPELLINGS = {
    1: "p (rca|r)",
    2: "m (rca|r)",
    3: "d (rca|r)",
    4: "(r |rca )?(pda?|posterior descending)( r| rca)?",
    5: "lm|lmca|lms|lmt|l main( stem| trunk)?",
    6: "p lad",
    7: "m lad",
    8: "d lad",
    9: "(lad )?(d|dg|diag|diagonal) 1",
    10: "(lad )?(d|dg|diag|diagonal) 2",
    11: "p lcx",
    12: "(lcx )?(om|(obtuse )?marginal) 1",
    13: "(m|d|m d) lcx",
    14: "(lcx )?(om|(obtuse )?marginal) 2",
    15: "(l|lcx) (pda?|posterior descending)( lcx)?|pda (l|lcx)",
    16: "(r|rca) (pl[abv]?|posterolateral)|(pl[abv]?|posterolateral) (r|rca)",
    17: "ri|ramus( intermedius)?|intermediate( ramus)?",
    18: "(l|lcx) (pl[abv]?|posterolateral)( lcx)?|(pl[abv]?|posterolateral) (l|lcx)",
    _UNNAMED: r"(other|tertiary|side|conus|d|dg|diag|diagonal|om|am|(obtuse |acute )?marginal|septal|pl[abv]?)( \d)?",
    _WHOLE["RCA"]: "rca|r coronary",
    _WHOLE["LAD"]: "lad",
    _WHOLE["LCx"]: "lcx",
}
"""For each value, a pattern of the usual names, as `standard_words` writes them."""
_ABBREVIATIONS = {
    "left": "l",
    "right": "r",
    "prox(imal)?": "p",
    "mid(dle)?": "m",
    "dist(al)?": "d",
    "first|1 st": "1",
    "second|2 nd": "2",
    "third|3 rd": "3",
    "(l )?anterior (descending|interventricular)|riva": "lad",
    "(l )?circumflex|l?cx|rcx": "lcx",
}
_FILLERS = r"\b(artery|arteries|branch|branches|lumen|of|the|and|(?<!^r )coronary)\b"

_CODES = {
    "ProximalRightCoronaryArtery": 1,
    "MidRightCoronaryArtery": 2,
    "DistalRightCoronaryArtery": 3,
    "PosteriorDescendingRightCoronaryArtery": 4,
    "LeftMainCoronaryArtery": 5,
    "ProximalLeftAnteriorDescendingCoronaryArtery": 6,
    "MidLeftAnteriorDescendingCoronaryArtery": 7,
    "DistalLeftAnteriorDescendingCoronaryArtery": 8,
    "_1stDiagonalCoronaryArtery": 9,
    "_2ndDiagonalCoronaryArtery": 10,
    "ProximalCircumflexCoronaryArtery": 11,
    "_1stMarginalCoronaryArtery": 12,
    "MidCircumflexCoronaryArtery": 13,
    "DistalCircumflexCoronaryArtery": 13,
    "_2ndMarginalCoronaryArtery": 14,
    "LeftPosteriorDescendingCircumflexCoronaryArtery": 15,
    "PosterolateralBranchOfRightCoronaryArtery": 16,
    "_1stRightPosterolateralCoronaryArtery": 16,
    "IntermediateArteryRamus": 17,
    "LeftPosterolateralCircumflexCoronaryArtery": 18,
    "_1stLeftPosterolateralCoronaryArtery": 18,
    "_3rdDiagonalCoronaryArtery": _UNNAMED,
    "_3rdMarginalCoronaryArtery": _UNNAMED,
    "_1stSeptalCoronaryArtery": _UNNAMED,
    "MarginalCoronaryArtery": _UNNAMED,
    "RightCoronaryArtery": _WHOLE["RCA"],
    "LeftAnteriorDescendingCoronaryArtery": _WHOLE["LAD"],
    "CircumflexCoronaryArtery": _WHOLE["LCx"],
}
"""The value for each SNOMED CT concept, by its keyword in pydicom."""
_MINOR_KEYWORDS = {
    "d 3": "_3rdDiagonalCoronaryArtery",
    "om 3": "_3rdMarginalCoronaryArtery",
    "s 1": "_1stSeptalCoronaryArtery",
}
"""The concepts of branches that are no SCCT segment, by their `standard_words`."""
_IMPORTED = re.compile(r"(?:segment|label)?[ _]?(\d+)", re.IGNORECASE)
"""The name that a program gives to a label value when it imports a label map, such as Slicer's `Segment_5`."""


def labelled_by_names(volume: LabelVolume, scheme: Labels) -> tuple[LabelVolume, Labels]:
    """Return a segmentation with new values that follow from its segments' names, and the table of those values.

    The built-in `scheme` says which vessels to look for. A segment that names none of them is refused, unless the user
    chose it as a vessel, or this package wrote it as one.
    """
    segments = volume.segment_names
    imported_values = _imported_values(segments)
    if imported_values:
        return _renumbered(volume, imported_values), scheme
    if scheme == SCHEMES["topcow"]:
        labels = scheme
        values = [_value_in(scheme, segment.label) for segment in segments]
    else:
        labels = _CORONARY_LABELS
        values = _with_whole_arteries([_coronary_value(segment) for segment in segments])

    if not any(labels.get(value) for value in values):
        raise InputError(
            f"none of its segments is named as a vessel of the scheme: {_listing(segments)}. Their numbers do not say "
            "what they are. Rename them, give `labels` a JSON file, or leave it out."
        )
    unknown = [segment for segment, value in zip(segments, values, strict=True) if not value]
    unknown = [segment for segment in unknown if not (segment.is_chosen or segment.is_own)]
    if unknown:
        raise InputError(f"the scheme has no vessel named {_listing(unknown)}. Choose the vessels with `segments`.")
    unnamed = next(value for value, name in labels.items() if name == "")
    return _renumbered(volume, [value or unnamed for value in values]), labels


def coronary_keyword(name: str) -> str | None:
    """Return pydicom's keyword for the SNOMED CT concept of the coronary artery with this name, if it has its own."""
    value = _spelled_value(name)
    if value in (0, _UNNAMED):
        return _MINOR_KEYWORDS.get(standard_words(name))
    return next((keyword for keyword, own in _CODES.items() if own == value), None)


def _imported_values(segments: Sequence[SegmentName]) -> list[int]:
    """Return the label values that the names record if all come from a label map, and otherwise nothing.

    Consecutive numbers do not count, as new segments are named in that way too.
    """
    matches = [_IMPORTED.fullmatch(segment.label.strip()) for segment in segments]
    values = [int(match[1]) for match in matches if match]
    if len(values) < len(segments) or max(values) - min(values) < len(values) or any(map(_coded_value, segments)):
        return []
    return values


def _coronary_value(segment: SegmentName) -> int:
    """Return the value of the coronary artery that a segment's label or code names, or 0 if neither names one."""
    not_native = graft_or_vein(segment.label)
    if not_native:
        return _NOT_NATIVE[not_native]
    by_label = _spelled_value(segment.label)
    by_code = _coded_value(segment)
    labelled_name = _CORONARY_LABELS.get(by_label)
    coded_name = _CORONARY_LABELS.get(by_code)
    if labelled_name and coded_name and labelled_name != coded_name:
        raise InputError(f"its segment {segment.label!r} is coded as the {coded_name}. Correct the name or the code.")
    if labelled_name and coded_name and by_label in _WHOLE.values():
        return by_code  # It may say which part of the artery this is.
    return by_label if labelled_name else by_code or by_label


def _with_whole_arteries(values: list[int]) -> list[int]:
    """Merge an artery's parts into the whole if both are there, as its SCCT borders are then not all labelled."""
    whole_of = {name: value for name, value in _WHOLE.items() if value in values}
    return [whole_of.get(_CORONARY_LABELS.get(value) or "", value) for value in values]


def _coded_value(segment: SegmentName) -> int:
    """Return the value for a segment's code, or 0. A code that is not listed here is read by its meaning."""
    if not segment.code:
        return 0
    from pydicom.sr.codedict import codes
    from pydicom.sr.coding import Code

    scheme, value, meaning = segment.code
    code = Code(value, scheme, meaning)  # It also equals the same concept in the retired scheme SRT.
    for keyword, coronary_value in _CODES.items():
        if code == getattr(codes.SCT, keyword):
            return coronary_value
    return _spelled_value(meaning)


def _spelled_value(name: str) -> int:
    """Return the value of the coronary artery with this name, or 0. "LAD plaque" names none."""
    words = standard_words(name)
    return next((value for value, pattern in _SPELLINGS.items() if re.fullmatch(pattern, words)), 0)


def standard_words(name: str) -> str:
    """Return a name as abbreviated words in a fixed order: "Proximal LAD", "pLAD" and "LAD_prox" give "p lad"."""
    name = re.sub(r"\(.*?\)", " ", name)
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower()
    text = " ".join(re.findall(r"[^\W\d_]+|\d+", name))
    text = re.sub(r"\b([pmd])(?=(lad|l?cx|rca)\b)|\b([lr])(?=(pda|pl[abv]?)\b)", r"\g<0> ", text)
    for pattern, abbreviation in _ABBREVIATIONS.items():
        text = re.sub(rf"\b({pattern})\b", abbreviation, text)
    text = " ".join(re.sub(_FILLERS, " ", text).split())
    text = re.sub(r"^(lad|lcx|rca|r coronary) ([pmd])$", r"\2 \1", text).replace(" r coronary", " r")
    return re.sub(r"^(\d) (.+)", r"\2 \1", text)


def _value_in(scheme: Labels, name: str) -> int:
    """Return the value of a scheme's vessel with this name, or 0. "R-ICA" and "ICA right" are the same."""
    words = sorted(standard_words(name).split())
    matches = (value for value, own in scheme.items() if own and sorted(standard_words(own).split()) == words)
    return next(matches, 0)


def _renumbered(volume: LabelVolume, values: Sequence[int]) -> LabelVolume:
    """Return the volume with each of its segments given the new value at its place in `values`."""
    labels = np.zeros(volume.labels.shape, np.min_scalar_type(max(values)))
    for segment, value in zip(volume.segment_names, values, strict=True):
        labels[volume.labels == segment.value] = value
    return replace(volume, labels=labels, segment_names=())


def _listing(segments: Sequence[SegmentName]) -> str:
    return listing(segment.label for segment in segments)
