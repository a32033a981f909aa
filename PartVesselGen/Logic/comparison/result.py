"""The result of a comparison, and the rows and curves that its report shows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.measures import has_guessed_names
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, measure_vessel, own_branches, path_through, vessel_profile
from PartVesselGen.Logic.vessels import BRIDGED, RADIUS, XYZ, Case, Floats, Mesh, Tree, curves

REPORT_VERSION = 1
MAIN_VESSELS = ("LM", "LAD", "LCx", "RCA")
CLOSEST_COLOUR = 0.72, 0.72, 0.75
NEAR_TO_FAR = (0.16, 0.03, 0.58), (0.5, 0.02, 0.66), (0.78, 0.26, 0.49), (0.95, 0.52, 0.3), (0.99, 0.82, 0.15)
DOUBT_DIAMETERS, RESOLVED_VOXELS = 1.5, 3
FAR_SHARE = 0.1
"""The colour scale ends at about this share of the patient's span."""


@dataclass(eq=False)
class Comparison:
    """What `compare` found.

    Args:
        report: The contents of report.json.
        patient: The patient's case.
        closest: The closest generated case, aligned with the patient and cut to the patient's reach.
        patient_meshes: A surface for each of the patient's pieces.
        closest_meshes: The same for the closest case.
        files: The files that were written, with report.html first.
        nodes: What was added to the scene, by the keys of docs/scene.md.

    Example:
        >>> api.compare(api.simulate(1)[0], count=8).closest.anatomy
        'coronary'
    """

    report: dict[str, Any]
    patient: Case
    closest: Case
    patient_meshes: list[Mesh]
    closest_meshes: list[Mesh]
    files: list[Path] = field(default_factory=list)
    nodes: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        closest = f"{self.closest.name}, {self.report['closest'][0]['chamfer_mm']:.1f} mm away"
        return (
            f"Comparison of {self.patient.name}\n  {self.report['cohort']['text']}\n  Closest generated case: {closest}"
        )

    @property
    def far_mm(self) -> float:
        """The distance at which the colour scale ends."""
        return float(f"{FAR_SHARE * max(tree.span_mm for tree in self.patient.trees):.1g}")


@dataclass(frozen=True, eq=False)
class DiameterProfile:
    """The lumen along one main vessel, with NaN where it cannot be measured."""

    title: str
    distances_mm: Floats
    diameters_mm: Floats
    reference_mm: Floats


def distances_to_wall(points_mm: Floats, case: Case) -> Floats:
    """Each point's distance to the case's wall, or 0 inside its lumen."""
    lines = (curves.resample_by_step(b.rows, curves.median(b.radii_mm) / 2) for t in case.trees for b in t.branches)
    rows = np.concatenate(list(lines))
    distances, nearest = KDTree(rows[:, XYZ]).query(points_mm)
    return np.maximum(distances - rows[nearest, RADIUS], 0)


def main_vessels(case: Case) -> list[tuple[str, Tree, str]]:
    """For each main vessel: its title in the report, its tree, and its name in that tree."""
    found = []
    for tree in case.trees:
        names = [name for name in MAIN_VESSELS if any(branch.name == name for branch in tree.branches)]
        found += [(name, tree, name) for name in names] or [(tree.name, tree, MAIN_PATH)]
    return found


def diameter_profiles(case: Case) -> list[DiameterProfile]:
    courses = []
    for title, tree, name in main_vessels(case):
        profile = vessel_profile(tree, name)
        lumen = np.where(profile.measurable, profile.diameters_mm, np.nan)
        courses.append(DiameterProfile(title, profile.distances_mm, lumen, profile.reference_mm))
    return courses


def vessel_rows(case: Case) -> list[Row]:
    """A row of measures for each main vessel. Its `branch` is the one that holds the narrowest point."""
    rows = []
    for title, tree, name in main_vessels(case):
        row, own = measure_vessel(tree, name), own_branches(tree, path_through(tree, name), name)
        ends = np.cumsum([tree.branches[index].length_mm for index in own])
        branch = own[min(int(np.searchsorted(ends, row.get("stenosis_at_mm", 0))), len(own) - 1)]
        row |= {"vessel": title, "tree": tree.name, "branch": branch}
        rows.append(row | {"doubt": _doubt(case, tree, row) if "stenosis_percent" in row else ""})
    return rows


def _doubt(case: Case, tree: Tree, row: Row) -> str:
    """Why a narrowing may be a segmentation artefact. A true lesion can break a mask too, so it is still shown."""
    point, reach = [row[f"stenosis_{axis}_mm"] for axis in "ras"], DOUBT_DIAMETERS * row["reference_diameter_mm"]
    if (curves.norm(tree.rows[tree.rows[:, BRIDGED] > 0, XYZ] - point) < reach).any():
        return "beside a gap"
    if curves.norm(tree.root_mm - point) < reach / 2 and case.mask:
        return "where the mask starts"
    if case.mask and row["stenosis_diameter_mm"] < RESOLVED_VOXELS * abs(np.linalg.det(case.mask.axes_mm)) ** (1 / 3):
        return f"under {RESOLVED_VOXELS} voxels wide"
    return ""


def narrowest_points(vessels: Sequence[Row]) -> dict[str, list[float]]:
    """Each vessel's narrowest point in RAS, keyed by the label to show there."""
    return {
        f"{row['vessel']} {row['stenosis_percent']:.0f}%{row['doubt'] and ', '}{row['doubt']}": [
            row[f"stenosis_{axis}_mm"] for axis in "ras"
        ]
        for row in vessels
        if "stenosis_percent" in row
    }


def patient_record(case: Case) -> dict[str, Any]:
    warnings = list(case.quality.warnings)
    if case.loose:
        loose_mm = sum(tree.length_mm for tree in case.loose)
        warnings.append(f"{loose_mm:.0f} mm of vessel is not joined to a tree, and is not compared.")
    if has_guessed_names(case):
        warnings.append("No left main fork was found, so the left artery's name is a guess and it gets no percentiles.")
    trees = [tree.name for tree in case.trees]
    return {"name": case.name, "origin": str(case.origin), "trees": trees, **asdict(case.quality), "warnings": warnings}
