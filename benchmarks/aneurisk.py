"""Centerlines of the Aneurisk surfaces, against the published ones."""

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import DATA, show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import METHODS
from PartVesselGen.Logic.vessels import Floats, curves


def run() -> None:
    table, paths = [], sorted((DATA / "aneurisk" / "surfaces").glob("*.vtp"))
    for method in METHODS:
        there, back, times, refused = [], [], [], []
        for path in paths:
            try:
                case, seconds = timed(api.read_case, path, method=method)
            except api.InputError:
                refused.append(path.stem)
                continue
            # The published lines have no radii, and only their positions are used.
            published = api.read_case(DATA / "aneurisk" / "centerlines" / f"{path.stem}-network.vtp", radius_mm=0.01)
            there += list(KDTree(_dense(case)).query(np.concatenate([t.rows[:, :3] for t in published.trees]))[0])
            back += list(KDTree(_dense(published)).query(_dense(case))[0])
            times.append(seconds)
        row = {"method": method, "surfaces": len(times), "refused": " ".join(refused), "s each": np.mean(times)}
        for name, distances in (("published to ours", there), ("ours to published", back)):
            row[f"{name}, mm"] = " / ".join(
                f"{x:.2f}" for x in (np.mean(distances), *np.percentile(distances, [50, 95]))
            )
        table.append(row)
    show("Aneurisk; distances as mean / median / 95th percentile", table)


def _dense(case: api.Case) -> Floats:
    return np.concatenate([curves.resample_by_step(b.points_mm, 0.05) for t in case.pieces for b in t.branches])
