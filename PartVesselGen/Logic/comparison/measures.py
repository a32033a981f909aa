"""Proximal vessel measures, which do not depend on how far a case was segmented. docs/compare.md defines each."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from PartVesselGen.Logic.comparison.depth import DepthProfile
from PartVesselGen.Logic.coronary.arteries import is_guess, missing_origin_mm
from PartVesselGen.Logic.editing import deformations
from PartVesselGen.Logic.measures.cohort_quantiles import DEPTH_UNITS
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, own_branches, path_through
from PartVesselGen.Logic.vessels import BRIDGED, RADIUS, XYZ, Case, Floats, Tree, curves
from PartVesselGen.Logic.vessels.roots import cap_length

ARTERIES = ("LAD", "LCx", "RCA")
PROXIMAL_MM, COURSE_MM = 10.0, 40.0
CITED_NORMS = {
    "LM diameter": "Hiteshi et al. 2014",
    "LM length": "Medrano-Gracia et al. 2016",
    "LAD-LCx angle": "Medrano-Gracia et al. 2016",
    **{f"{name} proximal diameter": "Hiteshi et al. 2014" for name in ARTERIES},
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
    adjust: Callable[..., Tree] | None = None
    """Takes the tree and an `amount`, and returns it deformed so that the value rises with the amount."""

    @property
    def key(self) -> str:
        """Its name as a column, and in `where`."""
        suffix = {"degrees": " deg", "ratio": " ratio" * ("/" in self.name), "count": ""}.get(
            self.unit, f" {self.unit}"
        )
        return column_name(self.name.removesuffix(suffix) + suffix)


def column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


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

    def measurement(self, name: str, value: float, unit: str, adjust: Callable[..., Tree], **how: Any) -> Measurement:
        return Measurement(name, float(value), unit, self.tree, self.branch, partial(adjust, first=self.branch, **how))

    def width(self, name: str, start_mm: float, stop_mm: float, over_mm: float | None = None) -> Measurement:
        """The median diameter of a stretch, or its ratio to `over_mm`."""
        value, unit = self.diameter(start_mm, stop_mm) / (over_mm or 1), "mm" if over_mm is None else "ratio"
        return self.measurement(name, value, unit, deformations.widened, stretch_mm=(start_mm, stop_mm))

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


def measure_whole_trees(case: Case) -> list[Measurement]:
    """The measures that a comparison takes down to a shared depth, here of each tree as a whole."""
    adjust: dict[str, Callable[..., Tree]] = {
        "length": deformations.enlarged,
        "lumen volume": partial(deformations.widened, first=0, stretch_mm=(0, math.inf)),
        "mean branching angle": deformations.forks_opened,
    }
    return [
        Measurement(f"{tree.name} {name}", value, DEPTH_UNITS[name], tree.name, adjust=adjust.get(name))
        for tree in case.trees
        for name, value in DepthProfile.of(tree).totals().items()
    ]


def _coronary_measures(trees: tuple[Tree, ...]) -> Iterator[Measurement]:
    main, lad, lcx, rca = (_NamedVessel.named(trees, name) for name in ("LM", *ARTERIES))
    yield (
        width := main.width("LM diameter", min(main.wall_start_mm(at_root=True), main.length_mm / 2), main.length_mm)
    )
    yield main.measurement("LM length", main.length_mm, "mm", deformations.lengthened, rows=main.rows)
    reach, directions = 2 * width.value, np.full((2, 3), math.nan)
    if lad.length_mm > reach < lcx.length_mm:
        directions = np.array([curves.start_direction(vessel.rows, reach) for vessel in (lad, lcx)])
    how = {"second": lcx.branch, "directions": directions, "reach_mm": reach}
    yield lad.measurement("LAD-LCx angle", float(curves.angle_deg(*directions)), "degrees", deformations.parted, **how)
    for name, vessel in zip(ARTERIES, (lad, lcx, rca), strict=True):
        start, tortuosity = vessel.wall_start_mm(vessel is rca), math.nan
        if vessel.length_mm >= COURSE_MM:
            course = curves.smooth(curves.at(vessel.rows, np.linspace(0, COURSE_MM, 41)), 2.0)
            tortuosity = curves.arc_lengths(course)[-1] / curves.norm(course[-1, XYZ] - course[0, XYZ])
        yield vessel.width(f"{name} / LM diameter", start, start + PROXIMAL_MM, over_mm=width.value)
        yield vessel.width(f"{name} proximal diameter", start, start + PROXIMAL_MM)
        yield vessel.width(f"{name} diameter at 30 to 40 mm", COURSE_MM - 10, COURSE_MM)
        how = {"rows": vessel.rows, "length_mm": COURSE_MM}
        yield vessel.measurement(f"{name} tortuosity over 40 mm", tortuosity, "ratio", deformations.curved, **how)


def _trunk_measures(trees: tuple[Tree, ...]) -> Iterator[Measurement]:
    for tree in trees:
        trunk = _NamedVessel.named((tree,), MAIN_PATH)
        start, width = trunk.wall_start_mm(at_root=True), 2 * curves.median(tree.branches[trunk.branch].radii_mm)
        yield trunk.width(f"{tree.kind.label} proximal diameter", start, start + 4 * width)
