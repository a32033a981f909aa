"""What a heart's main arteries say about it: whether their names are known, its size, and which side is dominant."""

import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from PartVesselGen.Logic.coronary.heart_size import heart_size
from PartVesselGen.Logic.coronary.ostia import UNIDENTIFIED
from PartVesselGen.Logic.vessels import XYZ, Case, Kind, NameSource, Origin, Tree
from PartVesselGen.Logic.vessels.caching import once_for_each

MAIN_ARTERIES = ("LM", "LAD", "LCx", "RCA")
ARTERY_KINDS = dict.fromkeys(["LM", "LAD", "LCx"], Kind.LEFT_CORONARY) | {"RCA": Kind.RIGHT_CORONARY}
"""The kind of tree that each main artery usually lies in."""
WHOLE_LENGTHS_MM = {"LAD": 70.0, "LCx": 40.0, "RCA": 90.0}
"""An adult's artery of this length is well into its distal segment."""
MIN_NAME_CONFIDENCE = 0.8
"""A main artery's name with a lower confidence is marked as one to check."""
MIN_CHILD_SIZE = 0.2
"""A newborn's heart has about a third of an adult's size. One under this size has the wrong units."""
MIN_WHOLE_SHARE = 0.55
"""The least mean share of their whole lengths that a child's LAD, LCx and RCA have. One artery alone gives a third."""
MIN_HEART_MM = 20.0
"""A heart that is smaller than this across is taken to have the wrong units."""


class Dominance(StrEnum):
    """Which coronary artery feeds the back of the heart."""

    RIGHT = "right"
    LEFT = "left"
    BALANCED = "balanced"
    UNKNOWN = "unknown"


def may_be_incomplete(case: Case) -> bool:
    """Return whether parts of the arteries may be missing. Only a generated case that was never a mask is whole."""
    is_generated = case.origin in (Origin.GENERATED, Origin.SIMULATED, Origin.GENERATED_FROM_SIMULATED)
    return case.voxel_mm is not None or not is_generated


def is_unidentified(tree: Tree) -> bool:
    """Return whether a tree is a coronary of unknown side, or a left coronary whose arteries could not be named."""
    has_names = any(branch.name for branch in tree.branches)
    return tree.name.startswith(UNIDENTIFIED) or (tree.kind is Kind.LEFT_CORONARY and not has_names)


def named_length_mm(pieces: Sequence[Tree], name: str) -> float:
    return sum(branch.length_mm for piece in pieces for branch in piece.branches if branch.name == name)


@once_for_each
def relative_size(case: Case) -> float:
    """Return the `heart_size` by which a case's lengths and diameters are judged: 1, unless it is a child's.

    A fragment of an adult's arteries can be as short and thin, so a child's must be mostly whole for their size, and
    must include the left main or all three of the others.
    """
    size = heart_size(case.pieces)
    if size == 1:
        return size
    shares = [min(named_length_mm(case.pieces, name) / (size * mm), 1) for name, mm in WHOLE_LENGTHS_MM.items()]
    is_whole = np.mean(shares) > MIN_WHOLE_SHARE and (all(shares) or named_length_mm(case.pieces, "LM") > 0)
    return size if is_whole and size >= MIN_CHILD_SIZE else 1.0


def lad_includes_left_main(case: Case) -> bool:
    """Return whether the LAD was named from its ostium, because no LCx was found to show where a left main ends."""
    names = {branch.name for tree in case.trees for branch in tree.branches}
    return case.name_source is NameSource.GEOMETRY and "LAD" in names and not names & {"LM", "LCx"}


def is_name_uncertain(name: str, confidence: float | None) -> bool:
    """Return whether this is a main artery whose name the user should check."""
    return name in MAIN_ARTERIES and confidence is not None and confidence < MIN_NAME_CONFIDENCE


def confidence_text(confidence: float) -> str:
    """Round down to two decimals, so that a name to check never reads as `MIN_NAME_CONFIDENCE`."""
    return f"{math.floor(100 * confidence + 1e-9) / 100:.2f}"


def size_warnings(case: Case) -> list[str]:
    """Warn if a heart is so small that its units must be wrong."""
    size_mm = np.ptp(np.vstack([tree.rows[:, XYZ] for tree in case.trees]), axis=0).max()
    if size_mm >= MIN_HEART_MM:
        return []
    return [f"It is only {size_mm:.2g} mm across, which is too small for a human heart. Check its units."]


def naming_warnings(case: Case) -> list[str]:
    """Say which coronary trees have no names and which names are uncertain, and how to name them."""
    warnings = [_unidentified_warning(case, tree) for tree in case.trees if is_unidentified(tree)]
    if lad_includes_left_main(case):
        warnings.append("No LCx was found, so the LAD is measured from the ostium and includes any left main.")
    for piece in case.trees + case.loose:
        for name, confidence in case.name_confidences.get(piece.name, {}).items():
            if is_name_uncertain(name, confidence):
                warnings.append(
                    f"Check the name of the {name} in {piece.name}: its confidence is {confidence_text(confidence)}. "
                    "If it is wrong, rename its branches in Slicer or Python, or give `labels`."
                )
    return list(dict.fromkeys(warnings))


def _unidentified_warning(case: Case, tree: Tree) -> str:
    if case.name_source is None and not tree.name.startswith(UNIDENTIFIED):
        return "Its arteries have no names, as its file holds none. Give `anatomy=coronary` to name them."
    artery = "RCA" if tree.kind is Kind.RIGHT_CORONARY else "LAD"
    cause = f"The names of the arteries in {tree.name} would be a guess, so they have none, and no percentiles"
    return f"{cause}. {_how_to_name(artery)}"


def _how_to_name(artery: str) -> str:
    labels = f'{{"1": "{artery}"}}'
    return f"Give `labels`, such as {labels} for a mask of that artery alone, or rename it in Slicer or Python."
