"""The waits that matter most, each beside a floor that is measured in the same run."""

import importlib
import json
import logging
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from benchmarks.common import DATA, coronary_masks, held_out_masks, read_mask, show, timed
from benchmarks.interfaces import PROGRAM
from benchmarks.stock import stock_route
from PartVesselGen.Logic import api
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Panel.panel import Panel
from PartVesselGen.Panel.segments import segment_names
from PartVesselGen.Panel.self_test import load_sample

COLD_RUNS = 5
_LIST_MODULES = """
import json, sys
from PartVesselGen.Logic.cli import main
main(sys.argv[1:])
print(json.dumps([name for name, module in list(sys.modules.items()) if getattr(module, "__spec__", None)]))
"""
_IMPORT_MODULES = """
import contextlib, importlib, json, sys
for name in json.load(sys.stdin):
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
"""

Row = dict[str, str | float]


def run() -> None:
    logging.getLogger("PartVesselGen").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        show("Seconds", [*_folders(Path(name)), *_cold_compare(Path(name)), *_in_panel()])


def _row(wait: str, seconds: float, floor: str, floor_seconds: float) -> Row:
    return {"wait": wait, "s": seconds, "floor": floor, "floor, s": floor_seconds, "ratio": seconds / floor_seconds}


def _folders(out: Path) -> list[Row]:
    _, reading = timed(lambda: [sitk.ReadImage(path).GetSize() for path in coronary_masks()])
    rows = []
    for method in "vmtk", "voxel":
        api.extract(api.SAMPLE, out / "warm-up" / method, method=method)
        for jobs in 1, 2:
            options = [f"--method={method}", f"--jobs={jobs}", f"--out={out / method / str(jobs)}"]
            seconds = _seconds([*PROGRAM, "extract", str(DATA / "coronary-masks"), *options])
            rows.append(_row(f"extract 30 masks, {method}, {jobs} jobs", seconds, "reading them", reading))
    return rows


def _cold_compare(out: Path) -> list[Row]:
    """The floors import what a comparison imports of other projects: every module, or only each top-level package."""
    listing = [sys.executable, "-c", _LIST_MODULES, "compare", str(api.SAMPLE), "--out", str(out / "listing")]
    imported = json.loads(subprocess.check_output(listing, stderr=subprocess.DEVNULL).splitlines()[-1])
    modules = [name for name in imported if not name.startswith("PartVesselGen")]
    floors = {"importing its libraries": modules, "their top-level packages": [m for m in modules if "." not in m]}
    runs = []
    for path in held_out_masks()[:COLD_RUNS]:
        seconds = _seconds([*PROGRAM, "compare", str(path), "--out", str(out / path.name)])
        importing = [_seconds([sys.executable, "-c", _IMPORT_MODULES], json.dumps(each)) for each in floors.values()]
        runs.append([seconds, *importing])
    ours, *means = np.mean(runs, axis=0)
    return [_row("compare in a new process", ours, floor, mean) for floor, mean in zip(floors, means, strict=True)]


def _seconds(command: list[str], given: str = "") -> float:
    return timed(subprocess.run, command, input=given, text=True, check=True, capture_output=True)[1]


def _in_panel() -> list[Row]:
    """Compare one patient after another in the tests' host. The first, which starts the process, is not counted."""
    standalone = StandaloneScene()
    host = importlib.import_module("Testing.Panel.hosting").make_host(standalone.scene)
    panel = Panel(host)
    patient = panel.sections["Patient"]
    compare: Any = panel.sections["Compare"]
    runs = []
    for path in [Path(api.SAMPLE), *held_out_masks()]:
        node = load_sample(standalone.scene, path, path.name)
        patient.choose("vessels", node.GetID())
        patient.child("segments").setSelectedSegmentIDs(list(segment_names(node)))
        before = compare.child("findings").text()
        began = time.perf_counter()
        compare.child("compare").click()
        to_findings = math.nan
        while compare.job:
            time.sleep(0.005)
            host.qt.QApplication.processEvents()
            if math.isnan(to_findings) and compare.child("findings").text() not in (before, ""):
                to_findings = time.perf_counter() - began
        runs.append([to_findings, time.perf_counter() - began, stock_route(read_mask(path))[1] or math.nan])
    panel.close()
    findings, whole, stock = np.mean(runs[1:], axis=0)
    return [
        _row("the next patient's findings, in the panel", findings, "stock centerlines", stock),
        _row("that patient's whole comparison", whole, "stock centerlines", stock),
    ]
