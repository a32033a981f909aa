"""Measures of a case that do not depend on how deep it was segmented. docs/compare.md defines each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, own_branches, path_through
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import BRIDGED, RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.roots import cap_length

ARTERIES = ("LAD", "LCx", "RCA")
PROXIMAL_MM, COURSE_MM = 10.0, 40.0
CITED_NORMS = {
    "LM diameter": "Medrano-Gracia et al. 2016",
    "LM length": "Medrano-Gracia et al. 2016",
    "LAD-LCx angle": "Medrano-Gracia et al. 2016",
    **{f"{name} proximal diameter": "Dodge et al. 1992, scaled to CT" for name in ARTERIES},
}
"""The measures to which the coronary simulator is calibrated. The ratios have a published mean, but no spread."""


@dataclass(frozen=True)
class Trait:
    name: str
    value: float
    """NaN where the segmentation does not show it."""
    unit: str
    tree: str = ""
    branch: int = 0


@dataclass(frozen=True, eq=False)
class _Vessel:
    rows: Floats
    tree: str = ""
    branch: int = 0

    @classmethod
    def named(cls, trees: tuple[Tree, ...], name: str) -> "_Vessel":
        for tree in trees:
            if own := own_branches(tree, path_through(tree, name), name):
                return cls(np.concatenate([tree.branches[index].rows for index in own]), tree.name, own[0])
        return cls(np.full((2, 6), np.nan))

    @property
    def length_mm(self) -> float:
        return float(curves.arc_lengths(self.rows)[-1])

    def trait(self, name: str, value: float, unit: str) -> Trait:
        return Trait(name, float(value), unit, self.tree, self.branch)

    def diameter(self, start_mm: float, stop_mm: float) -> float:
        if not stop_mm <= self.length_mm:
            return math.nan
        rows = curves.at(self.rows, np.linspace(start_mm, stop_mm, 21))
        real = rows[rows[:, BRIDGED] == 0, RADIUS]
        return 2 * float(np.median(real)) if len(real) > 10 else math.nan

    def clear_mm(self, at_root: bool) -> float:
        """Where its own wall begins: past the end wall, or past its parent's lumen."""
        return cap_length(self.rows) if at_root and self.tree else float(self.rows[0, RADIUS])


def has_guessed_names(case: Case) -> bool:
    """Without the left main's fork, geometry cannot tell the LAD from the LCx."""
    left = [tree for tree in case.trees if tree.kind is Kind.LEFT_CORONARY]
    found = {branch.name for tree in left for branch in tree.branches}
    return bool(left) and case.provenance.get("names") == "geometry" and not {"LAD", "LCx"} <= found


def traits_of(case: Case) -> list[Trait]:
    sure = tuple(tree for tree in case.trees if tree.kind is not Kind.LEFT_CORONARY or not has_guessed_names(case))
    return list(_coronary(sure) if case.anatomy == "coronary" else _of_trees(case.trees))


def _coronary(trees: tuple[Tree, ...]) -> Iterator[Trait]:
    main, lad, lcx, rca = (_Vessel.named(trees, name) for name in ("LM", *ARTERIES))
    width = main.diameter(min(main.clear_mm(True), main.length_mm / 2), main.length_mm)
    yield main.trait("LM diameter", width, "mm")
    yield main.trait("LM length", main.length_mm, "mm")
    angle = math.nan
    if lad.length_mm > 2 * width < lcx.length_mm:
        angle = float(curves.angle_deg(*(curves.start_direction(vessel.rows, 2 * width) for vessel in (lad, lcx))))
    yield lad.trait("LAD-LCx angle", angle, "degrees")
    for name, vessel in zip(ARTERIES, (lad, lcx, rca), strict=True):
        start = vessel.clear_mm(vessel is rca)
        proximal, bend = vessel.diameter(start, start + PROXIMAL_MM), math.nan
        if vessel.length_mm >= COURSE_MM:
            course = curves.smooth(curves.at(vessel.rows, np.linspace(0, COURSE_MM, 41)), 2.0)
            bend = curves.arc_lengths(course)[-1] / curves.norm(course[-1, :3] - course[0, :3])
        yield vessel.trait(f"{name} / LM diameter", proximal / width, "ratio")
        yield vessel.trait(f"{name} proximal diameter", proximal, "mm")
        yield vessel.trait(f"{name} diameter at 30 to 40 mm", vessel.diameter(COURSE_MM - 10, COURSE_MM), "mm")
        yield vessel.trait(f"{name} tortuosity over 40 mm", bend, "ratio")


def _of_trees(trees: tuple[Tree, ...]) -> Iterator[Trait]:
    for tree in trees:
        trunk = _Vessel.named((tree,), MAIN_PATH)
        start, width = trunk.clear_mm(True), 2 * curves.median(tree.branches[trunk.branch].radii_mm)
        yield trunk.trait(f"{tree.kind.label} proximal diameter", trunk.diameter(start, start + 4 * width), "mm")
