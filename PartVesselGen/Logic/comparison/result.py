"""The result of a comparison, and the rows and curves that its report shows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.reformats import Reformat
from PartVesselGen.Logic.comparison.wording import finding_lines
from PartVesselGen.Logic.coronary.arteries import INTERRUPTED, naming_warnings
from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.measures.grading import GradedVessel
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH
from PartVesselGen.Logic.measures.vessel_rows import percent_text
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, Mesh, Tree, curves

REPORT_VERSION = 2
CLOSEST_COLOUR = 0.72, 0.72, 0.75
NEAR_TO_FAR = (0.16, 0.03, 0.58), (0.5, 0.02, 0.66), (0.78, 0.26, 0.49), (0.95, 0.52, 0.3), (0.99, 0.82, 0.15)
UNGRADED = -25
"""The narrowing that stands for a place which is not assessable, or lies on no named vessel."""
BAND_COLOURS = {
    UNGRADED: (0.7, 0.7, 0.7), 0: (0.25, 0.55, 0.8), 25: (1.0, 0.85, 0.2), 50: (1.0, 0.45, 0.05), 70: (0.75, 0.0, 0.1),
}  # fmt: skip
"""The colour of each band of narrowing, by its lower limit."""
FAR_SHARE = 0.1
"""The colour scale ends at about this share of the patient's span."""


@dataclass(eq=False)
class Comparison:
    """What `compare` found.

    Args:
        report: The contents of report.json.
        patient: The patient's case.
        closest: The closest generated case, aligned with the patient and cut to the patient's reach. None
            without a model.
        patient_meshes: A surface for each of the patient's pieces.
        closest_meshes: The same for the closest case.
        files: The files that were written, with report.html first.
        nodes: What was added to the scene, by the keys of docs/scene.md.
        other: The case that was chosen with `against`, aligned with the patient.
        other_meshes: Its surfaces.
        reformats: With a `scan`, each main vessel straightened, and then each lesion's cross-section.

    Example:
        >>> api.compare(api.simulate(1)[0], count=8).closest.anatomy
        'coronary'
    """

    report: dict[str, Any]
    patient: Case
    closest: Case | None
    patient_meshes: list[Mesh]
    closest_meshes: list[Mesh]
    files: list[Path] = field(default_factory=list)
    nodes: dict[str, Any] = field(default_factory=dict)
    other: Case | None = None
    other_meshes: list[Mesh] = field(default_factory=list)
    reformats: list[Reformat] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [*finding_lines(self.report), self.report["cohort"]["text"]]
        for row in self.report["closest"][:1]:
            lines.append(f"Closest generated case: {row['case']}, {row['chamfer_mm']:.1f} mm away")
        return "\n  ".join([f"Comparison of {self.patient.name}", *lines])

    @cached_property
    def findings(self) -> Findings:
        return Findings(self.patient)

    @property
    def far_mm(self) -> float:
        """The distance at which the colour scale ends."""
        return float(f"{FAR_SHARE * max(tree.span_mm for tree in self.patient.trees):.1g}")


def distances_to_wall(points_mm: Floats, case: Case) -> Floats:
    """Each point's distance to the case's wall, or 0 inside its lumen."""
    lines = (curves.resample_by_step(b.rows, curves.median(b.radii_mm) / 2) for t in case.trees for b in t.branches)
    rows = np.concatenate(list(lines))
    distances, nearest = KDTree(rows[:, XYZ]).query(points_mm)
    return np.maximum(distances - rows[nearest, RADIUS], 0)


def narrowing_at(findings: Findings, points_mm: Floats) -> Floats:
    """The percent stenosis at the centerline nearest to each point, or `UNGRADED`. A whole lesion has its worst."""
    graded = {
        (each.path.tree, i)
        for each in findings.graded
        for i in each.path.branch_ids
        if each.name == MAIN_PATH or each.name.partition(" branch ")[0] == each.path.tree.branches[i].name
    }
    rest = [
        b.points_mm[1:] for tree in findings.case.pieces for i, b in enumerate(tree.branches) if (tree, i) not in graded
    ]
    places = np.concatenate([*(each.path.profile.points_mm[each.is_own] for each in findings.graded), *rest])
    values = np.concatenate([_by_lesion(each)[each.is_own] for each in findings.graded])
    values = np.append(np.nan_to_num(values, nan=UNGRADED), np.full(len(places) - len(values), UNGRADED))
    return values[KDTree(places).query(points_mm)[1]]


def _by_lesion(vessel: GradedVessel) -> Floats:
    percents = vessel.percents.copy()
    for lesion in vessel.all_lesions:
        percents[lesion.first : lesion.last + 1] = vessel.percents[lesion.throat]
    return percents


def point_labels(findings: Findings, trees: Sequence[Tree], with_names: bool) -> list[tuple[str, Floats]]:
    """Labels with RAS points, by importance: main vessels, lesions and side branches. Interruptions always show."""
    names, sides, lesions = list[tuple[str, Floats]](), list[tuple[str, Floats]](), []
    for vessel, row in zip(findings.graded, findings.vessels, strict=False):
        if vessel.path.tree in trees:
            points, title, is_main = vessel.path.profile.points_mm, title_of(vessel), vessel in findings.main_vessels
            lesions += [(vessel.percents[each.throat], title, points[each.throat]) for each in vessel.lesions]
            if is_main and row["state"] == INTERRUPTED:
                gaps = np.flatnonzero(vessel.is_own & vessel.path.profile.bridged)
                names.append(
                    (f"{title} {INTERRUPTED}", points[gaps[0] if len(gaps) else np.flatnonzero(vessel.is_own)[-1]])
                )
            elif with_names:
                (names if is_main else sides).append((title, points[vessel.is_own][vessel.is_own.sum() * 3 // 5]))
    lesions.sort(key=lambda lesion: -lesion[0])
    return [*names, *((f"{title} {percent_text(percent)}", point) for percent, title, point in lesions), *sides]


def findings_record(findings: Findings) -> dict[str, Any]:
    """The findings as the report holds them. A vessel's `branch` is the one with its worst lesion."""
    rows = dict(zip(findings.graded, findings.vessels, strict=False))
    main = [
        rows[each] | {"branch": each.path.branch_at(each.path.start_mm + rows[each].get("stenosis_at_mm", curves.TINY))}
        for each in findings.main_vessels
    ]
    main += [row | {"branch": None} for row in findings.vessels[len(rows) :]]
    vessels, lesions = ([row | {"vessel": title_of(row)} for row in each] for each in (main, findings.lesions))
    return {"vessels": vessels, "lesions": lesions, "segments": findings.segments, "dominance": findings.dominance}


def upgraded_report(report: dict[str, Any]) -> dict[str, Any]:
    """Give a report of format 1 the keys that later ones have. Its vessels have no state, and it lists no lesions."""
    return {"lesions": [], "segments": [], "dominance": None, "scan": None, "other": None} | report


def patient_record(case: Case) -> dict[str, Any]:
    warnings = list(case.quality.warnings)
    if case.loose:
        loose_mm = sum(tree.length_mm for tree in case.loose)
        warnings.append(f"{loose_mm:.0f} mm of vessel is not joined to a tree, and is not compared.")
    warnings += naming_warnings(case)
    trees = [tree.name for tree in case.trees]
    return {"name": case.name, "origin": str(case.origin), "trees": trees, **asdict(case.quality), "warnings": warnings}
