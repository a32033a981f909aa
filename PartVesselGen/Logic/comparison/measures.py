"""Proximal vessel measures, which do not depend on how far a case was segmented. docs/compare.md defines each."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from PartVesselGen.Logic.comparison.depth import DepthProfile
from PartVesselGen.Logic.coronary.arteries import has_known_origin
from PartVesselGen.Logic.editing import deformations
from PartVesselGen.Logic.findings.lumen import as_lumen_tubes
from PartVesselGen.Logic.measures.cohort_quantiles import DEPTH_UNITS
from PartVesselGen.Logic.measures.tree_paths import MAIN_PATH, own_branches, path_through
from PartVesselGen.Logic.vessels import COLUMNS, RADIUS, XYZ, Case, Floats, Tree, curves, is_invented
from PartVesselGen.Logic.vessels.roots import cap_length

ARTERIES = ("LAD", "LCx", "RCA")
DIAMETER_STRETCH_MM = 10.0
"""A coronary artery's diameter is the median over a stretch of this length."""
STRETCH_SAMPLES = 21
TRUNK_STRETCH_DIAMETERS = 4
"""In other anatomy, a trunk's diameter is the median over a stretch of this many diameters."""
COURSE_MM = 40.0
"""An artery's tortuosity is taken over this length, and its second diameter at the end of it."""
COURSE_SAMPLES = 41
COURSE_SIGMA_SAMPLES = 2.0
ANGLE_REACH_DIAMETERS = 2
"""The directions of the LAD and the LCx are measured over this many diameters of the left main."""
CITED_NORMS = {
    "LM diameter": "Hiteshi et al. 2014",
    "LM length": "Medrano-Gracia et al. 2016",
    "LAD-LCx angle": "Medrano-Gracia et al. 2016",
    **{f"{name} proximal diameter": "Hiteshi et al. 2014" for name in ARTERIES},
}
"""The measures that the coronary simulator is calibrated to, with sources. Ratios have no published variance."""

Deformation = Callable[..., Tree]
"""Takes a tree and an `amount`, and returns the tree deformed so that a measure rises with the amount."""


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    """The measured value; NaN if the segmentation does not include that part of the vessel."""
    unit: str
    tree: str = ""
    branch: int = 0
    adjust: Deformation | None = None
    """The deformation that changes this measure in conditional sampling, or None if there is none."""

    @property
    def key(self) -> str:
        """Its name as a column and in `where`, which ends in its unit."""
        if self.unit == "degrees":
            suffix = " deg"
        elif self.unit == "count" or (self.unit == "ratio" and "/" not in self.name):
            suffix = ""
        else:
            suffix = f" {self.unit}"
        return column_name(self.name.removesuffix(suffix) + suffix)


def column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


@dataclass(frozen=True, eq=False)
class _NamedVessel:
    """The centerline array of one named vessel, and its first branch. The array is NaN if the vessel is not found."""

    rows: Floats
    tree: str = ""
    branch: int = 0

    @classmethod
    def named(cls, trees: tuple[Tree, ...], name: str) -> "_NamedVessel":
        for tree in trees:
            own = own_branches(tree, path_through(tree, name), name)
            if own:
                return cls(np.concatenate([tree.branches[index].rows for index in own]), tree.name, own[0])
        return cls(np.full((2, COLUMNS), np.nan))

    @property
    def length_mm(self) -> float:
        return float(curves.arc_lengths(self.rows)[-1])

    def measurement(self, name: str, value: float, unit: str, deformation: Deformation) -> Measurement:
        return Measurement(name, float(value), unit, self.tree, self.branch, partial(deformation, first=self.branch))

    def diameter(self, name: str, start_mm: float, stop_mm: float) -> Measurement:
        """Return the median diameter of a stretch, which is NaN unless the mask shows most of it."""
        value = math.nan
        if stop_mm <= self.length_mm:
            rows = curves.at(self.rows, np.linspace(start_mm, stop_mm, STRETCH_SAMPLES))
            radii = rows[~is_invented(rows), RADIUS]
            if len(radii) > STRETCH_SAMPLES // 2:
                value = 2 * float(np.median(radii))
        return self.measurement(name, value, "mm", partial(deformations.widened, stretch_mm=(start_mm, stop_mm)))

    def tortuosity(self, name: str) -> Measurement:
        """Return the arc length of the vessel's first `COURSE_MM` over their chord, or NaN if it is shorter."""
        value = math.nan
        if self.length_mm >= COURSE_MM:
            course = curves.at(self.rows, np.linspace(0, COURSE_MM, COURSE_SAMPLES))
            course = curves.smooth(course, COURSE_SIGMA_SAMPLES)
            value = curves.arc_lengths(course)[-1] / curves.norm(course[-1, XYZ] - course[0, XYZ])
        return self.measurement(name, value, "ratio", partial(deformations.curved, rows=self.rows, length_mm=COURSE_MM))

    def wall_start_mm(self, at_root: bool) -> float:
        """Return the distance at which the vessel's own wall begins, past the root's cap or the parent's lumen."""
        return cap_length(self.rows) if at_root and self.tree else float(self.rows[0, RADIUS])


def trees_with_known_origin(case: Case) -> tuple[Tree, ...]:
    """Return the trees whose root is the artery's true origin, so that distances along them match a cohort's."""
    return tuple(tree for tree in case.trees if has_known_origin(case, tree))


def measure_case(case: Case) -> list[Measurement]:
    """Return the measures of a coronary case's named vessels, or each tree's proximal diameter for other anatomy."""
    measure = _MEASURES_BY_ANATOMY.get(case.anatomy, _trunk_measures)
    return list(measure(as_lumen_tubes(case)))


def measure_whole_trees(case: Case) -> list[Measurement]:
    """Return each whole tree's length, lumen volume, side branch count and mean branching angle."""
    adjust: dict[str, Deformation] = {
        "length": deformations.enlarged,
        "lumen volume": partial(deformations.widened, first=0, stretch_mm=(0, math.inf)),
        "mean branching angle": deformations.forks_opened,
    }
    return [
        Measurement(f"{tree.name} {name}", value, DEPTH_UNITS[name], tree.name, adjust=adjust.get(name))
        for tree in as_lumen_tubes(case).trees
        for name, value in DepthProfile.of(tree).totals().items()
    ]


def _coronary_measures(case: Case) -> Iterator[Measurement]:
    trees = trees_with_known_origin(case)
    left_main = _NamedVessel.named(trees, "LM")
    arteries = {name: _NamedVessel.named(trees, name) for name in ARTERIES}
    start_mm = min(left_main.wall_start_mm(at_root=True), left_main.length_mm / 2)
    left_main_diameter = left_main.diameter("LM diameter", start_mm, left_main.length_mm)
    yield left_main_diameter
    lengthened = partial(deformations.lengthened, rows=left_main.rows)
    yield left_main.measurement("LM length", left_main.length_mm, "mm", lengthened)
    yield _fork_angle(arteries["LAD"], arteries["LCx"], ANGLE_REACH_DIAMETERS * left_main_diameter.value)
    for name, artery in arteries.items():
        start_mm = artery.wall_start_mm(at_root=name == "RCA")
        proximal = artery.diameter(f"{name} proximal diameter", start_mm, start_mm + DIAMETER_STRETCH_MM)
        ratio = proximal.value / left_main_diameter.value
        yield replace(proximal, name=f"{name} / LM diameter", value=ratio, unit="ratio")
        yield proximal
        yield artery.diameter(f"{name} diameter at 30 to 40 mm", COURSE_MM - DIAMETER_STRETCH_MM, COURSE_MM)
        yield artery.tortuosity(f"{name} tortuosity over 40 mm")


def _fork_angle(lad: _NamedVessel, lcx: _NamedVessel, reach_mm: float) -> Measurement:
    """Return the angle between the first `reach_mm` of the LAD and the LCx, or NaN if either is too short."""
    directions = np.full((2, 3), math.nan)
    if reach_mm < lad.length_mm and reach_mm < lcx.length_mm:
        directions = np.array([curves.start_direction(vessel.rows, reach_mm) for vessel in (lad, lcx)])
    opened = partial(deformations.fork_angle_opened, second=lcx.branch, directions=directions, reach_mm=reach_mm)
    return lad.measurement("LAD-LCx angle", float(curves.angle_deg(*directions)), "degrees", opened)


def _trunk_measures(case: Case) -> Iterator[Measurement]:
    for tree in case.trees:
        trunk = _NamedVessel.named((tree,), MAIN_PATH)
        start_mm = trunk.wall_start_mm(at_root=True)
        stretch_mm = TRUNK_STRETCH_DIAMETERS * 2 * curves.median(tree.branches[trunk.branch].radii_mm)
        yield trunk.diameter(f"{tree.kind.label} proximal diameter", start_mm, start_mm + stretch_mm)


_MEASURES_BY_ANATOMY = {"coronary": _coronary_measures}
