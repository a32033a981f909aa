"""Whether each main coronary artery is complete, interrupted or not found, and which side is dominant."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from PartVesselGen.Logic.coronary.ostia import UNIDENTIFIED
from PartVesselGen.Logic.coronary.pose import heart_rotation
from PartVesselGen.Logic.coronary.side_branches import is_at_left_crux, is_at_right_crux
from PartVesselGen.Logic.measures.grading import CORONARY_FLOOR_MM, GradedVessel
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH
from PartVesselGen.Logic.vessels import XYZ, Case, Floats, Kind, Origin, Tree, curves

MAIN_ARTERIES = ("LM", "LAD", "LCx", "RCA")
COMPLETE, INTERRUPTED, NOT_FOUND = "complete", "interrupted", "not found"
WHOLE_MM = {"LAD": 70.0, "LCx": 40.0, "RCA": 90.0}
"""An artery of this length is well into its distal segment. One of half that length breaks off, however thin it is."""
OPEN_END_MM = 1.8
"""In between, an artery breaks off if it ends wider than this. A small one, such as a non-dominant RCA, tapers out."""
OSTIA_APART_MM, MAX_OSTIA_APART_MM = 32.0, 50.0
"""The usual distance between the two ostia, and one that no aortic root explains."""
MIN_HEART_MM = 20.0
HOW_TO_NAME = 'Give `labels`, such as {"1": "%s"} for a mask of that artery alone, or rename it in Slicer or Python.'


def missing_origin_mm(case: Case, tree: Tree) -> float:
    """About how much of the RCA is missing before its root, going by the distance to the left ostium."""
    left = next((other for other in case.trees if other.kind is Kind.LEFT_CORONARY), None)
    if left is None or tree.kind is not Kind.RIGHT_CORONARY or not _may_be_broken(case):
        return 0.0
    distance = float(curves.norm(tree.root_mm - left.root_mm))
    return distance - OSTIA_APART_MM if distance > MAX_OSTIA_APART_MM else 0.0


def _may_be_broken(case: Case) -> bool:
    made = Origin.GENERATED, Origin.SIMULATED, Origin.GENERATED_FROM_SIMULATED
    return case.voxel_mm is not None or case.origin not in made


def interruptions(case: Case, vessel: GradedVessel) -> list[str]:
    """Say in what ways a vessel is interrupted. A gap where it is too thin to be graded does not count."""
    tree, profile, found = vessel.path.tree, vessel.path.profile, []
    is_coronary, length = tree.kind.anatomy == "coronary", vessel.path.stop_mm - vessel.path.start_mm
    if tree in case.loose:
        found.append("it is not joined to a tree")
    if is_coronary and vessel.name == MAIN_PATH:
        found.append("it is too incomplete to be named")
    if vessel.name == "RCA" and missing_origin_mm(case, tree):
        found.append("its origin is not in the mask")
    is_gap = profile.bridged & vessel.is_own & (profile.reference_mm >= CORONARY_FLOOR_MM * is_coronary)
    starts = vessel.distances_mm[is_gap & ~np.append(False, is_gap[:-1])]
    if len(starts):
        places = ", ".join(f"{start:.0f}" for start in starts[:4]) + ", ..." * (len(starts) > 4)
        found.append(f"{'a gap' if len(starts) == 1 else 'gaps'} at {places} mm")
    whole = WHOLE_MM.get(vessel.name, 0.0) if is_coronary and _may_be_broken(case) else 0.0
    reach, last = float(vessel.distances_mm[-1]), vessel.distances_mm > vessel.distances_mm[-1] - 10
    if reach < whole / 2 or (reach < whole and np.percentile(profile.diameters_mm[last], 75) > OPEN_END_MM):
        found.append(f"it breaks off after {length:.0f} mm")
    return found


def is_guess(tree: Tree) -> bool:
    """Whether it is a coronary tree whose side, or whose arteries' names, could not be told."""
    return tree.name == UNIDENTIFIED or (tree.kind is Kind.LEFT_CORONARY and not any(b.name for b in tree.branches))


def naming_warnings(case: Case) -> list[str]:
    """Say which coronary trees have no names because those would be a guess, and how to give them."""
    warnings = []
    size_mm = np.ptp(np.vstack([tree.rows[:, XYZ] for tree in case.trees]), axis=0).max()
    if case.anatomy == "coronary" and size_mm < MIN_HEART_MM:
        warnings.append(f"It is only {size_mm:.2g} mm across, which is too small for a human heart. Check its units.")
    for tree in case.trees:
        if tree.name == UNIDENTIFIED:
            cause = "Only part of one coronary tree was found. Its side would be a guess, so it has no name"
            warnings.append(f"{cause} and no percentiles. {HOW_TO_NAME % 'RCA'}")
        elif is_guess(tree):
            cause = "No left main fork was found. The left artery's name would be a guess, so it has none"
            warnings.append(f"{cause}, and no percentiles. {HOW_TO_NAME % 'LAD'}")
    return warnings


def dominance(case: Case) -> str:
    """Return right, left or balanced, by which artery reaches the crux, or "unknown" if neither is seen to."""
    names = {branch.name for tree in case.pieces for branch in tree.branches}
    sides = "R-PDA" in names, "L-PDA" in names
    if not any(sides):
        rotation = heart_rotation(case.pieces)

        def ends(name: str) -> Iterator[tuple[Floats, float]]:
            for tree in case.trees:
                own = [branch for branch in tree.branches if branch.name == name]
                for branch, along in zip(own, accumulate(each.length_mm for each in own), strict=True):
                    yield rotation @ (branch.rows[-1, XYZ] - tree.root_mm), along

        sides = any(is_at_right_crux(*end) for end in ends("RCA")), any(is_at_left_crux(end) for end, _ in ends("LCx"))
    elif sides == (True, False) and "L-PLB" in names and "R-PLB" not in names:
        return "balanced"
    return {(True, False): "right", (False, True): "left", (True, True): "balanced"}.get(sides, "unknown")
