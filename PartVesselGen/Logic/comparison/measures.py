"""Proximal vessel measures, which do not depend on how far a case was segmented. docs/compare.md defines each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.coronary.arteries import is_guess, missing_origin_mm
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, own_branches, path_through
from PartVesselGen.Logic.vessels import BRIDGED, RADIUS, XYZ, Case, Floats, Tree, curves
from PartVesselGen.Logic.vessels.roots import cap_length

ARTERIES = ("LAD", "LCx", "RCA")
PROXIMAL_MM, COURSE_MM = 10.0, 40.0
CITED_NORMS = {
    "LM diameter": "Medrano-Gracia et al. 2016",
    "LM length": "Medrano-Gracia et al. 2016",
    "LAD-LCx angle": "Medrano-Gracia et al. 2016",
    **{f"{name} proximal diameter": "Dodge et al. 1992, scaled to CT" for name in ARTERIES},
}
"""The measures that the coronary simulator is calibrated to, with sources. Ratios have no published variance."""


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    """The measured value; NaN if the segmentation does not include that part of the vessel."""
    unit: str
    tree: str = ""
    branch: int = 0


@dataclass(frozen=True, eq=False)
class _NamedVessel:
    rows: Floats
    tree: str = ""
    branch: int = 0

    @classmethod
    def named(cls, trees: tuple[Tree, ...], name: str) -> "_NamedVessel":
        for tree in trees:
            if own := own_branches(tree, path_through(tree, name), name):
                return cls(np.concatenate([tree.branches[index].rows for index in own]), tree.name, own[0])
        return cls(np.full((2, 6), np.nan))

    @property
    def length_mm(self) -> float:
        return float(curves.arc_lengths(self.rows)[-1])

    def measurement(self, name: str, value: float, unit: str) -> Measurement:
        return Measurement(name, float(value), unit, self.tree, self.branch)

    def diameter(self, start_mm: float, stop_mm: float) -> float:
        if not stop_mm <= self.length_mm:
            return math.nan
        rows = curves.at(self.rows, np.linspace(start_mm, stop_mm, 21))
        radii = rows[rows[:, BRIDGED] == 0, RADIUS]
        return 2 * float(np.median(radii)) if len(radii) > 10 else math.nan

    def wall_start_mm(self, at_root: bool) -> float:
        """Return the distance at which the vessel's own wall begins, past the root's cap or the parent's lumen."""
        return cap_length(self.rows) if at_root and self.tree else float(self.rows[0, RADIUS])


def placed_trees(case: Case) -> tuple[Tree, ...]:
    """The trees whose side and origin are known, so that a distance along them means the same as in a cohort."""
    return tuple(tree for tree in case.trees if not is_guess(tree) and not missing_origin_mm(case, tree))


def measure_case(case: Case) -> list[Measurement]:
    """Return the measures of a coronary case's named vessels, or each tree's proximal diameter for other anatomy."""
    reliable = placed_trees(case)
    return list(_coronary_measures(reliable) if case.anatomy == "coronary" else _trunk_measures(case.trees))


def _coronary_measures(trees: tuple[Tree, ...]) -> Iterator[Measurement]:
    main, lad, lcx, rca = (_NamedVessel.named(trees, name) for name in ("LM", *ARTERIES))
    width = main.diameter(min(main.wall_start_mm(at_root=True), main.length_mm / 2), main.length_mm)
    yield main.measurement("LM diameter", width, "mm")
    yield main.measurement("LM length", main.length_mm, "mm")
    angle = math.nan
    if lad.length_mm > 2 * width < lcx.length_mm:
        angle = float(curves.angle_deg(*(curves.start_direction(vessel.rows, 2 * width) for vessel in (lad, lcx))))
    yield lad.measurement("LAD-LCx angle", angle, "degrees")
    for name, vessel in zip(ARTERIES, (lad, lcx, rca), strict=True):
        start = vessel.wall_start_mm(vessel is rca)
        proximal, tortuosity = vessel.diameter(start, start + PROXIMAL_MM), math.nan
        if vessel.length_mm >= COURSE_MM:
            course = curves.smooth(curves.at(vessel.rows, np.linspace(0, COURSE_MM, 41)), 2.0)
            tortuosity = curves.arc_lengths(course)[-1] / curves.norm(course[-1, XYZ] - course[0, XYZ])
        yield vessel.measurement(f"{name} / LM diameter", proximal / width, "ratio")
        yield vessel.measurement(f"{name} proximal diameter", proximal, "mm")
        yield vessel.measurement(f"{name} diameter at 30 to 40 mm", vessel.diameter(COURSE_MM - 10, COURSE_MM), "mm")
        yield vessel.measurement(f"{name} tortuosity over 40 mm", tortuosity, "ratio")


def _trunk_measures(trees: tuple[Tree, ...]) -> Iterator[Measurement]:
    for tree in trees:
        trunk = _NamedVessel.named((tree,), MAIN_PATH)
        start, width = trunk.wall_start_mm(at_root=True), 2 * curves.median(tree.branches[trunk.branch].radii_mm)
        yield trunk.measurement(f"{tree.kind.label} proximal diameter", trunk.diameter(start, start + 4 * width), "mm")
