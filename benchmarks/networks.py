"""Real circles of Willis, and the centerlines of the Vascular Model Repository against their own index."""

import csv
from typing import Any

import numpy as np

from benchmarks.common import DATA, show
from PartVesselGen.Logic import api
from PartVesselGen.Logic.findings.reading import read_findings

MAIN_ARTERIES = {"LM", "LAD", "LCx", "RCA"}


def run() -> None:
    table = []
    for path in sorted((DATA / "circle-of-willis").glob("*.nii.gz")):
        labelled, plain = api.read_case(path, labels="topcow"), api.read_case(path)
        row: dict[str, Any] = {"case": plain.name, "inlets": " ".join(t.branches[0].name for t in labelled.trees)}
        row |= {"connections": " ".join(each.branches[0].name for each in labelled.connections)}
        row |= {"worst stenosis %": _worst(labelled), "without labels, trees": len(plain.trees)}
        table.append(row | {"and stenosis %": _worst(plain)})
    show("Circles of Willis", table)
    index = list(csv.DictReader((DATA / "vmr" / "index.csv").read_text().splitlines()))
    groups: dict[str, list[dict[str, Any]]] = {}
    for entry in index:
        folder, path = entry["file"].partition("/")[0], DATA / "vmr" / entry["file"]
        case = api.read_case(path, units="cm")
        found: dict[str, Any] = {"tips equal outlets": len(case.trees[0].tips) == int(entry["outlets"])}
        if folder == "coronary":
            heart = api.read_case(path, units="cm", anatomy="coronary")
            found["four names"] = {b.name for tree in heart.trees for b in tree.branches} >= MAIN_ARTERIES
        elif folder == "abdominal":
            found |= _aneurysm(case)
        groups.setdefault(f"{folder}, {entry['disease']}" if folder == "abdominal" else folder, []).append(found)
    table = []
    for name, rows in groups.items():
        totals = {
            key: [row[key] for row in rows if key in row] for key in dict.fromkeys(k for row in rows for k in row)
        }
        table.append(
            {"models": name, "cases": len(rows)} | {k: (max if "%" in k else sum)(v) for k, v in totals.items()}
        )
    show("Vascular Model Repository; aneurysms are those on the main path", table)


def _worst(case: api.Case) -> float:
    return float(max(row["stenosis_percent"] or 0 for row in api.measure(case).vessels))


def _aneurysm(case: api.Case) -> dict[str, Any]:
    """Whether the main path has an aneurysm, and the worst narrowing within one diameter of its ends."""
    findings = read_findings(case)
    main_path = findings.main_vessels[0]
    profile = main_path.profile
    diameter_mm = findings.vessels[main_path.id].aneurysm_diameter_mm
    widest = next((aneurysm for aneurysm in findings.aneurysms if aneurysm.diameter_mm == diameter_mm), None)
    if not widest:
        return {"with an aneurysm": 0}
    start, stop = next(bulge for bulge in profile.bulges_mm if bulge[0] <= widest.at_mm <= bulge[1])
    reach = widest.reference_diameter_mm
    near = profile.measurable & (profile.distances_mm > start - reach) & (profile.distances_mm < stop + reach)
    narrowing = 100 * np.max(1 - (profile.diameters_mm / profile.reference_mm)[near])
    return {"with an aneurysm": 1, "worst neck, %": float(narrowing)}
