"""Made-up inputs of the shapes that tools get wrong, each against its known answer, through the public API."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import DATA, show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.reading import FileOptions, read_file
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.surfaces.checks import check_topology
from PartVesselGen.Logic.vessels import LabelVolume, Mesh, curves

HEALTHY = {"stenosis %": (0, 15)}
ANSWERS: dict[str, dict[str, Any]] = {
    "aneurysm_sac.nii.gz": {"inlets": 1, "outlets": 1, "cap mm2": (12, 13.2), "aneurysm mm": (9.5, 10.5)},
    "short_outlet.stl": {"inlets": 1, "outlets": 2},
    "overlapping_solids.stl": {"tips": 2, "genus": 0} | HEALTHY,
    "aorta_with_thin_branches.stl": {"tips": 4, "outlets": 4, "s": (0, 30)},
    "abdominal_aneurysm.nii.gz": {"reference mm": (19, 21), "aneurysm mm": (53, 57)} | HEALTHY,
    "two_inflows.nii.gz": {"inlets": 2, "outlets": 4} | HEALTHY,
    "true_ring.nii.gz": {"outlets": 1, "genus": 1} | HEALTHY,
    "artery_beside_vein.nii.gz": {"vessels": "artery 6, vein 8", "tips": 2},
    "cut_by_border.nii.gz": {"tips": 1, "cap mm2": (47.5, 52.5)} | HEALTHY,
    "flat_lumen.nii.gz": {
        "tips": 1,
        "length mm": (55, 60),
        "least mm": (4.9, 5.9),
        "greatest mm": (15.5, 16.5),
        "outlets": 1,
    },
    "thick_wall.stl": {"refusal": "hollow wall"},
    "one_slice.nrrd": {"refusal": "single slice"},
    "missing_slices.nii.gz": {"refusal": "empty slices"},
    "noise.nii.gz": {"refusal": "like noise"},
}
"""For each input, the right values. A pair is a range, and a refusal must contain its text."""


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), []
        subprocess.run([sys.executable, DATA.parent / "faults" / "shapes.py", folder], check=True)
        noise = (np.random.default_rng(0).random((32,) * 3) < 0.5).view(np.uint8)
        write_label_volume(LabelVolume(noise, np.eye(3), np.zeros(3)), folder / "noise.nii.gz")
        for file, answers in ANSWERS.items():
            found, found["s"] = timed(_read, folder / file)
            is_right = all(_agrees(found.get(key), right) for key, right in answers.items())
            values = "; ".join(f"{key} {_text(found.get(key))}" for key in answers)
            table.append({"input": file.partition(".")[0], "found": values, "right": bool(is_right)})
        halves = folder / "even_width"
        left, right = (api.score(halves / f"{side}.nrrd", halves / "reference.nrrd") for side in ("left", "right"))
        scores = [each.cases[0]["cldice"] for each in (left, right)]
        table.append({"input": "even_width", "found": f"clDice {_text(scores)}", "right": bool(np.ptp(scores) < 0.1)})
    throats = [_throat_ratio(case, at_mm) for case in api.generate("coronary", 5) for at_mm in (20, 45)]
    ratios = [ratio for ratio in throats if ratio]
    found_text = (
        f"area over the true one {min(ratios):.2f} to {max(ratios):.2f} in the {len(ratios)} that are off forks"
    )
    table.append({"input": f"{len(throats)} throats of 95%", "found": found_text, "right": _agrees(ratios, (0.9, 1.1))})
    show("Hard shapes; a time includes extraction and `cfd`", table)


def _read(path: Path) -> dict[str, Any]:
    names = path.with_name(path.name.partition(".")[0] + ".json")
    try:
        case = api.read_case(path, labels=names if names.exists() else None)
    except api.InputError as error:
        return {
            "refusal": next(
                (key for answers in ANSWERS.values() if (key := answers.get("refusal", "?")) in str(error)), ""
            )
        }
    api.write_case(case, out := path.parent / f"{case.name}-cfd", format="cfd")
    result = api.measure(case)
    faces = [row for table in out.glob("*/faces.csv") for row in csv.DictReader(table.read_text().splitlines())]
    meshes = [mesh for file in out.glob("*/model.vtp") if isinstance(mesh := read_file(file, FileOptions()), Mesh)]
    graded = [row for row in result.vessels if row["reference_diameter_mm"] is not None]
    named = sorted((row["vessel"], row["reference_diameter_mm"]) for row in graded)
    return {
        "tips": sum(row["tips"] for row in result.trees),
        "length mm": sum(row["length_mm"] for row in result.branches),
        "least mm": result.branches[0]["least_width_mm"],
        "greatest mm": result.branches[0]["greatest_width_mm"],
        "stenosis %": max(row["stenosis_percent"] or 0 for row in result.vessels),
        "vessels": ", ".join(f"{name} {diameter:.0f}" for name, diameter in named),
        "aneurysm mm": [row["diameter_mm"] for row in result.aneurysms] or None,
        "reference mm": [row["reference_diameter_mm"] for row in result.aneurysms] or None,
        "inlets": sum(row["type"] == "inlet" for row in faces),
        "outlets": sum(row["type"] == "outlet" for row in faces),
        "cap mm2": [float(row["area_mm2"]) for row in faces if row["type"] != "wall"],
        "genus": sum(check_topology(mesh)[0] for mesh in meshes),
    }


def _throat_ratio(case: api.Case, at_mm: float) -> float | None:
    """The area of the `cfd` surface's section at a 95% stenosis, over the true one. None at a fork."""
    case = api.add_lesion(case, "stenosis", vessel="LAD", severity=95, length=10, at=at_mm)
    tree, (lesion,) = case["left-coronary"], case.lesions
    mesh, middle = flow_surface(case, tree).mesh, curves.norm(tree.rows[:, :3] - lesion.centre_mm).argmin()
    if curves.norm(tree.forks_mm - lesion.centre_mm).min() < lesion.reference_diameter_mm:
        return None
    normal = curves.unit(tree.rows[middle + 1, :3] - tree.rows[middle - 1, :3])
    corners = mesh.points_mm[mesh.triangles] - lesion.centre_mm
    corners = corners[curves.norm(corners).max(axis=1) < lesion.reference_diameter_mm / 2]
    starts, stops = corners @ normal, np.roll(corners @ normal, 1, axis=1)
    is_cut = starts * stops < 0
    ends = corners[is_cut] + (np.roll(corners, 1, axis=1) - corners)[is_cut] * (starts / (starts - stops))[is_cut, None]
    return float(np.abs(np.cross(ends[::2], ends[1::2]) @ normal).sum() / 2 / (np.pi * lesion.diameter_mm**2 / 4))


def _agrees(found: Any, right: Any) -> bool:
    if found is None or not isinstance(right, tuple):
        return bool(found == right)
    return bool(right[0] <= np.min(found) and np.max(found) <= right[1])


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)
