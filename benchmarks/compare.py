"""`compare` on the real coronary masks: its time, its percentiles, and whether the patient's pose matters."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.common import coronary_masks, read_mask, show, timed
from benchmarks.stock import stock_route
from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.depth import within_reach
from PartVesselGen.Logic.comparison.percentiles import patient_percentiles, summarise_cohort
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.pipeline.models import open_model
from PartVesselGen.Logic.vessels import LabelVolume

PROXIMAL_LABELS = [1, 2, 5, 6, 7, 9, 11, 12, 17]
"""The LM, the proximal and middle LAD and RCA, the proximal LCx, D1, OM1 and the ramus."""
REACH_MM, COLD_RUNS = 50.0, 5


def run() -> None:
    logging.getLogger("PartVesselGen").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        folder, cases, seconds, changes = Path(name), {}, [], []
        api.compare(api.SAMPLE, out=folder / "warm-up")
        stock_route(read_mask(api.SAMPLE))
        for number, path in enumerate(coronary_masks()):
            result, ours = timed(api.compare, path, out=folder / str(number))
            volume, turn = read_mask(path), Rotation.random(rng=number).as_matrix()
            seconds.append((ours, stock_route(volume)[1] or np.nan))
            # The margin that reading adds would close the vessels that leave the image.
            low, high = np.maximum(volume.image_box[0], 0), volume.image_box[1] + 1
            volume = LabelVolume(volume.labels[tuple(map(slice, low, high))], volume.axes_mm, volume.to_mm(low))
            moved = replace(volume, axes_mm=volume.axes_mm @ turn, origin_mm=volume.origin_mm @ turn + [90, -40, 300])
            write_label_volume(moved, folder / "turned.nii.gz")
            before, after = (dict(_figures(each.report)) for each in (result, api.compare(folder / "turned.nii.gz")))
            changes.append(max(abs(after.get(key, np.inf) - x) / max(abs(x), 0.01) for key, x in before.items()))
            cases[path] = result.patient
        command = [sys.executable, "-c", "from PartVesselGen.Logic.cli import main; raise SystemExit(main())"]
        cold = [
            timed(
                subprocess.run,
                [*command, "compare", path, "--out", folder / path.name],
                check=True,
                capture_output=True,
            )[1]
            for path in coronary_masks()[:COLD_RUNS]
        ]
        percentiles = _percentiles(cases, folder)
    ours, stock = np.nanmean(seconds, axis=0)
    rows = [("stock centerlines", stock), ("compare", ours), ("compare in a new process", np.mean(cold))]
    show("Seconds a case", [{"route": route, "seconds": s, "over stock": s / stock} for route, s in rows])
    show(
        "Turned at random and shifted", [{"masks": len(changes), "largest change of any figure, %": 100 * max(changes)}]
    )
    show("Percentiles of the Normal masks outside the 5th to 95th", percentiles)


def _figures(report: dict[str, Any]) -> Iterator[tuple[str, float]]:
    yield from ((row["measure"], row["value"]) for row in report["measures"] if row["value"] is not None)
    for row in report["vessels"]:
        keys = ("length_mm", "least_diameter_mm", "stenosis_percent", "stenosis_at_mm")
        yield from ((f"{row['vessel']} {key}", row[key]) for key in keys if row[key] is not None)
    yield from ((key, report["closest"][0][key]) for key in ("chamfer_mm", "hausdorff_mm", "gwd_mm"))


def _percentiles(cases: dict[Path, api.Case], folder: Path) -> list[dict[str, Any]]:
    found: dict[tuple[str, str], list[float]] = {}
    simulated = open_model("coronary").card["reference"]
    for path in (path for path in cases if path.name.startswith("Normal")):
        others, volume = summarise_cohort([case for other, case in cases.items() if other != path]), read_mask(path)
        for cut, mask in {
            "whole": volume,
            "distal segments removed": replace(volume, labels=volume.labels * np.isin(volume.labels, PROXIMAL_LABELS)),
            f"cut {REACH_MM:g} mm from the ostia": _cut(volume, cases[path]),
        }.items():
            write_label_volume(mask, folder / "cut.nrrd")
            case = api.read_case(folder / "cut.nrrd", anatomy="coronary")
            for cohort, rows in (
                ("the model's", patient_percentiles(case, simulated, True)),
                ("the other 29", patient_percentiles(case, others["lumen"], False)),
            ):
                found.setdefault((cohort, cut), []).extend(r.percentile for r in rows if r.percentile is not None)
    return [
        {
            "cohort": cohort,
            "mask": cut,
            "percentiles": len(each),
            "outside, %": 100 * np.mean(np.abs(np.array(each) - 50) > 45),
        }
        for (cohort, cut), each in sorted(found.items(), key=lambda item: item[0][0])
    ]


def _cut(volume: LabelVolume, case: api.Case) -> LabelVolume:
    kept = np.concatenate([within_reach(tree, REACH_MM).rows for tree in case.trees])
    indices, labels = np.argwhere(volume.labels), volume.labels.copy()
    distances, nearest = KDTree(kept[:, :3]).query(volume.to_mm(indices))
    labels[tuple(indices[distances > 1.5 * kept[nearest, 3] + volume.diagonal_mm].T)] = 0
    return replace(volume, labels=labels)
