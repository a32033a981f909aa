"""Centerlines of the Aneurisk surfaces, against the published ones."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersCore import vtkCleanPolyData, vtkFeatureEdges, vtkStripper

from benchmarks.common import DATA, show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import METHODS
from PartVesselGen.Logic.formats.polydata import lines_of
from PartVesselGen.Logic.formats.polydata_files import read_polydata
from PartVesselGen.Logic.vessels import Floats, curves


def run() -> None:
    table, paths = [], sorted((DATA / "aneurisk" / "surfaces").glob("*.vtp"))
    for method in METHODS:
        there, back, times, refused, rooted, ends = [], [], [], [], 0, list[bool]()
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
            rims, (tree,) = _rims(path), case.trees
            reached = curves.norm(np.array([tree.root_mm, *tree.tips_mm])[:, None] - rims[:, :3]) < rims[:, 3]
            rooted, ends = rooted + reached[0].any(), [*ends, *reached.any(axis=0)]
        row = {"method": method, "surfaces": len(times), "refused": " ".join(refused), "s each": np.mean(times)}
        row |= {"roots at an opening": rooted, "openings that are ends": f"{sum(ends)} of {len(ends)}"}
        for name, distances in (("published to ours", there), ("ours to published", back)):
            row[f"{name}, mm"] = " / ".join(
                f"{x:.2f}" for x in (np.mean(distances), *np.percentile(distances, [50, 95]))
            )
        table.append(row)
    show("Aneurisk; distances as mean / median / 95th percentile", table)


def _rims(path: Path) -> Floats:
    """The centre and the radius of each boundary loop of a surface."""
    data, to_ras = read_polydata(path, ".vtp")
    edges = vtkFeatureEdges(boundary_edges=True, feature_edges=False, non_manifold_edges=False, manifold_edges=False)
    loops = vtkStripper(maximum_length=100_000, join_contiguous_segments=True)(edges(vtkCleanPolyData()(data)))
    rims = [vtk_to_numpy(loops.GetPoints().GetData())[line] * to_ras for line in lines_of(loops)]
    return np.array([[*rim.mean(axis=0), curves.norm(rim - rim.mean(axis=0)).mean()] for rim in rims])


def _dense(case: api.Case) -> Floats:
    return np.concatenate([curves.resample_by_step(b.points_mm, 0.05) for t in case.pieces for b in t.branches])
