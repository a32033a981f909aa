"""Coverage, time and memory on the real coronary masks, beside the stock route and two voxel skeletons."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from tqdm import tqdm

from benchmarks.common import coronary_masks, peak_gb, read_mask, show, timed
from benchmarks.skeletons import with_kimimaro, with_skan
from benchmarks.stock import STOCK_ROUTES, stock_route
from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction import vmtk
from PartVesselGen.Logic.extraction.pipeline import METHODS, extract_case
from PartVesselGen.Logic.runtime.subprocess_worker import Worker
from PartVesselGen.Logic.vessels import Floats, LabelVolume

SKELETONS: dict[str, Callable[[LabelVolume], Floats]] = {
    "skan, no radii": with_skan,
    "skan": partial(with_skan, has_radii=True),
    "kimimaro": with_kimimaro,
}


def run() -> None:
    results, reading = defaultdict(list), []
    ours = [partial(extract_case, method=method) for method in METHODS]
    for warm_up in list[Callable[[LabelVolume], object]]([stock_route, *SKELETONS.values(), *ours]):
        warm_up(read_mask(api.SAMPLE))  # Imports and compilation are not timed.
    for path in tqdm(coronary_masks(), "Masks"):
        volume, seconds = timed(read_mask, path)
        reading.append(seconds)
        for name, decimates in STOCK_ROUTES.items():
            lines, stock_seconds = stock_route(volume, decimates)
            results[name].append([*_fit(volume, np.concatenate([np.zeros((0, 4)), *lines])), stock_seconds or np.nan])
        for name, peer in SKELETONS.items():
            spheres, seconds = timed(peer, volume)
            results[name].append([*_fit(volume, spheres), seconds])
        for method in METHODS:
            case, seconds = timed(extract_case, volume, method)
            assert case.provenance["method"] == method
            rows = np.concatenate([b.rows[~b.bridged] for tree in case.pieces for b in tree.branches])
            results[method].append([*_fit(volume, rows), seconds])
    finished = np.isfinite(np.array(results["stock"])[:, 3])
    table = []
    for route, values in results.items():
        covered, outside, points, times = np.array(values).T
        row = {
            "route": route,
            "finished": int(np.isfinite(times).sum()),
            "covered %": 100 * covered[np.isfinite(times)].mean(),
            "worst %": 100 * covered[np.isfinite(times)].min(),
            "points outside %": 100 * outside.sum() / points.sum(),
            "s per case": np.nanmean(times[finished]),
            "speed-up": np.array(results["stock"])[finished, 3].mean() / np.nanmean(times[finished]),
        }
        if route in METHODS:
            row["peak GB"] = (worker := Worker()).call(_memory, coronary_masks(), route)
            worker.close()
        table.append(row)
    show(f"Coronary masks; reading a file takes a further {np.mean(reading):.2f} s on any route", table)


def _fit(volume: LabelVolume, spheres: Floats) -> tuple[float, int, int]:
    """The share of voxels covered, the points outside the mask, and all points."""
    voxels = volume.to_mm(np.argwhere(volume.labels))
    covered = np.zeros(len(voxels), dtype=bool)
    for inside in KDTree(voxels).query_ball_point(spheres[:, :3], spheres[:, 3] + volume.diagonal_mm):
        covered[inside] = True
    return covered.mean(), int((volume.labels_at(spheres[:, :3]) == 0).sum()), len(spheres)


def _memory(paths: list[Path], method: str) -> float:
    for path in paths:
        api.read_case(path, method=method)
    return peak_gb() + (vmtk.worker.call(peak_gb) if method == "vmtk" else 0)
