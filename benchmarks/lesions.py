"""Whether `measure` finds the stenoses that were put into generated coronary cases: directly, and through a mask."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.common import show
from PartVesselGen.Logic import api
from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.extraction.pipeline import choose_method, extract_case
from PartVesselGen.Logic.measures.paths import point_path

CASES, SPACING_MM = 30, 0.35
STENOSIS = "vessel=LAD/LCx/RCA,severity=30:80,length=8:15,at=10:50,eccentricity=0:1"
BANDS = ((30, 50), (50, 65), (65, 80), (30, 80))
TARGETS = {"directly": 3, "mask, same vessel": 5, "mask, named anew": 5}


def error(case: api.Case, lesion: api.Lesion) -> float:
    """In points, of the vessel that has the lesion's name. A vessel that is not found reads as healthy."""
    rows = [row for row in api.measure(case).vessels if row["vessel"] == lesion.vessel]
    return float(max((row["stenosis_percent"] or 0 for row in rows), default=0) - lesion.severity_percent)


def on_its_path(case: api.Case, lesion: api.Lesion) -> api.Case:
    """The tree that has the lesion, with the vessel's name on the path through it, as labels or a user would give."""
    route, _ = point_path(case.pieces, lesion.centre_mm)
    names = dict.fromkeys(route.branch_ids, lesion.vessel)
    branches = [replace(branch, name=names.get(index, "")) for index, branch in enumerate(route.tree.branches)]
    return replace(case, trees=(replace(route.tree, branches=tuple(branches)),), loose=())


def trial(case: api.Case) -> dict[str, Any]:
    (lesion,) = case.lesions
    again = with_vessel_names(extract_case(api.rasterise(case, SPACING_MM), choose_method(None), coronary=True))
    errors = (error(each, lesion) for each in (case, on_its_path(again, lesion), again))
    return {"lesion": lesion, **dict(zip(TARGETS, errors, strict=True))}


def run(seed: int = 7) -> None:
    trials = [trial(case) for case in api.generate("coronary", CASES, seed, stenosis=STENOSIS)]
    table = []
    for way, target in TARGETS.items():
        for low, high in BANDS:
            errors = np.array([each[way] for each in trials if low <= each["lesion"].severity_percent < high])
            sizes = np.abs(errors)
            row = {"measured": way, "severity %": f"{low} to {high}", "cases": len(errors), "bias": errors.mean()}
            row |= {"mean": sizes.mean(), "95th": np.percentile(sizes, 95), "worst": sizes.max()}
            table.append(row | {"target": target, "within %": 100 * np.mean(sizes <= target)})
    show(f"Error of the measured stenosis, in points; masks at {SPACING_MM} mm", table)
    keys = "vessel", "at_mm", "severity_percent", "eccentricity", "diameter_mm"
    misses = [
        {key: getattr(each["lesion"], key) for key in keys} | {way: each[way] for way in TARGETS}
        for each in trials
        if any(abs(each[way]) > target for way, target in TARGETS.items())
    ]
    show("Cases that miss a target", misses)
