"""The flow model against answers known on paper and against svZeroDSolver, on hearts and masks, and its speed."""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import svzerod

from benchmarks.common import DATA, coronary_masks, show, timed
from benchmarks.flow_shapes import known_networks, worst_error
from PartVesselGen.Logic import api
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.solver import solve
from PartVesselGen.Logic.flow.svzerod import DYN_CM2_PER_MMHG, svzerod_model

ARTERIES = "LAD", "LCx", "RCA"
STENOSIS = "vessel=LAD/LCx/RCA,severity=30:80,length=8:15,at=10:40"
Ffrs = dict[str, float | None]
"""The FFR of each main artery, or None where it has none."""


def run() -> None:
    logging.getLogger("PartVesselGen").setLevel(logging.ERROR)
    show(
        "Answers known on paper",
        [{"network": each[0], "worst error, %": 100 * worst_error(each)} for each in known_networks()],
    )
    rows = [_beside_svzerod(case) for case in api.generate("coronary", 50, stenosis=STENOSIS)]
    show(
        "50 hearts with a stenosis",
        [{key: (max if "%" in key else np.median)([r[key] for r in rows]) for key in rows[0]}],
    )
    hearts = np.array([list(_ffrs(case).values()) for case in api.generate("coronary", 200)], float)
    masks = {path.name: _ffrs(path) for path in coronary_masks()}
    table = [_summary("healthy generated hearts, each by its lowest", hearts.min(axis=1))]
    for group in ("Normal", "Diseased"):
        values = [x for name, own in masks.items() if name.startswith(group) for x in own.values()]
        table.append(_summary(f"the main arteries of the {group} masks", np.array(values, float)))
    show("FFR", table)
    seconds = {path.name: _ffrs(path) for path in (DATA / "coronary-masks-second").glob("*.nii.gz")}
    show("A main artery's FFR in two segmentations of 8 scans", [_agreement(seconds, masks)])
    by_voxels = {path.name: _ffrs(path, "voxel") for path in coronary_masks()}
    show("A main artery's FFR by both methods", [_agreement(by_voxels, masks)])
    show(
        "1,000 hearts, from nothing to a table, on the command line",
        [_thousand([]), _thousand(["--stenosis", STENOSIS])],
    )


def _agreement(one: dict[str, Ffrs], other: dict[str, Ffrs]) -> dict[str, Any]:
    """Compare the FFR of each artery of the masks in `one` with that in `other`."""
    pairs = np.array([(ffrs[name], other[mask][name]) for mask, ffrs in one.items() for name in ARTERIES], float)
    known_counts = np.isfinite(pairs).sum(axis=1)
    differences = np.ptp(pairs[known_counts == 2], axis=1)
    return {
        "in both": len(differences),
        "in one alone": int((known_counts == 1).sum()),
        "mean difference": differences.mean(),
        "largest": differences.max(),
    }


def _ffrs(case: api.Case | Path, method: str = "vmtk") -> Ffrs:
    rows = api.flow(case, anatomy="coronary", method=method).vessels
    return {name: next(row["ffr"] for row in rows if row["vessel"] == name) for name in ARTERIES}


def _summary(name: str, values: Any) -> dict[str, Any]:
    known = values[np.isfinite(values)]
    counts = {
        "of": name,
        "count": len(values),
        "with a figure": len(known),
        "above 0.80, %": 100 * np.mean(known > 0.8),
    }
    return counts | {"median": np.median(known), "lowest": known.min()}


def _beside_svzerod(case: api.Case) -> dict[str, float]:
    findings, grading = timed(read_findings, case)
    flow, building = timed(Haemodynamics, findings)
    ours, solving = timed(solve, flow.network, flow.boundary)
    peer_seconds, errors = 0.0, []
    for tree in case.trees:
        solver, loading = timed(svzerod.Solver, svzerod_model(flow, [tree]))
        peer_seconds += loading + timed(solver.run)[1]
        elements = flow.network.elements_of([tree])
        theirs = solver.get_full_result().drop_duplicates("name", keep="last")[: len(elements)]
        own = np.column_stack(
            [ours.flows_ml_s[elements], ours.pressures_mmhg[flow.network.ends[elements, 1]] * DYN_CM2_PER_MMHG]
        )
        errors.append(np.abs(theirs[["flow_in", "pressure_out"]].to_numpy() / own - 1).max())
    times = {
        "grading the vessels": grading,
        "building the network": building,
        "solving": solving,
        "svzerod": peer_seconds,
    }
    return {"worst difference, %": 100 * max(errors)} | {f"{name}, ms": 1e3 * value for name, value in times.items()}


def _thousand(options: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "generate, s": ["generate", "--model=coronary", "--count=1000", "--out=hearts", *options],
            "flow, s": ["flow", "hearts", "--out=ffr.csv"],
        }
        program = [str(Path(sys.executable).with_name("partvesselgen"))]
        row = {
            name: timed(subprocess.run, [*program, *each, "--jobs=2"], cwd=folder, capture_output=True)[1]
            for name, each in commands.items()
        }
        cases = {line.partition(",")[0] for line in Path(folder, "ffr.csv").read_text().splitlines()[1:]}
    return {"hearts": "with a stenosis" if options else "healthy", "in the table": len(cases)} | row
