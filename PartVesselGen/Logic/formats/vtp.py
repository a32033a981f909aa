"""Reads and writes this package's lossless centerline format: VTP in LPS mm, with one polyline per branch.

The *case record*, a JSON string in the field data, holds the names, quality, provenance and lesions.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkAppendPolyData

from PartVesselGen.Logic.formats import polydata
from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.json_values import MAX_MAGNITUDE, are_all, check_format_version
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import (
    AREA,
    BRIDGED,
    GREATEST_WIDTH,
    LEAST_WIDTH,
    MARK,
    MAX_VOXELS,
    RADIUS,
    XYZ,
    Branch,
    Case,
    Floats,
    Kind,
    Lesion,
    Origin,
    Quality,
    Tree,
    curves,
    make_rows,
)
from PartVesselGen.Logic.vessels.volume import RunLengthMask

FORMAT_VERSION = 3
_VERSION, _RECORD, _MASK = "PartVesselGenFormatVersion", "PartVesselGenCase", "PartVesselGenMask"
_TREES, _LOOSE, _CONNECTIONS = range(3)
_ANCHORS = 8
"""Number of points copied into the case record, to detect that another program has moved the centerlines."""
_POINT_ARRAYS = {polydata.RADIUS_ARRAY: RADIUS, "LumenArea": AREA, "Bridged": BRIDGED}
_POINT_ARRAYS_3 = {"LeastWidth": LEAST_WIDTH, "GreatestWidth": GREATEST_WIDTH, "Mark": MARK}
"""The point arrays that format 3 added."""


def write_vtp(case: Case, path: Path) -> None:
    data = case_to_polydata(case, LPS_RAS)
    polydata.add_text(data, "SPACE", "LPS")
    polydata.write_polydata(data, path)


def case_to_polydata(case: Case, from_ras: Floats) -> vtkPolyData:
    """Convert a case to polydata with a case record, multiplying its RAS points by the axis signs `from_ras`.

    No SPACE tag is added, because Slicer would keep a node's tag when it converts the points to LPS on saving.
    """
    branches = [(number, branch) for number, tree in enumerate(case.pieces) for branch in tree.branches]
    rows = np.concatenate([branch.rows for _, branch in branches])
    data = vtkPolyData()
    data.SetPoints(polydata.points_of(rows[:, XYZ] * from_ras))
    data.SetLines(polydata.cells_of(np.arange(len(rows)), [len(branch.rows) for _, branch in branches]))
    for name, column in (_POINT_ARRAYS | _POINT_ARRAYS_3).items():
        polydata.add_array(data.GetPointData(), name, rows[:, column])
    data.GetPointData().SetActiveScalars(polydata.RADIUS_ARRAY)
    polydata.add_array(data.GetCellData(), "TreeId", np.array([number for number, _ in branches], np.int32))
    polydata.add_array(data.GetCellData(), "ParentBranchId", np.array([b.parent for _, b in branches], np.int32))
    polydata.add_array(data.GetFieldData(), _VERSION, np.array([FORMAT_VERSION], np.int32))
    record: dict[str, Any] = {
        "origin": case.origin,
        "quality": asdict(case.quality),
        "provenance": case.provenance,
        "trees": [
            {"name": t.name, "kind": t.kind, "branches": [b.name for b in t.branches]}
            | {"loose": group == _LOOSE, "connection": group == _CONNECTIONS}
            for group, trees in enumerate([case.trees, case.loose, case.connections])
            for t in trees
        ],
        "anchors_mm": _anchors(rows).tolist(),
        "lesions": [
            asdict(lesion) | {"point": int(curves.norm(rows[:, XYZ] - lesion.centre_mm).argmin())}
            for lesion in case.lesions
        ],
    }
    if mask := case.mask:
        grid = {"shape": mask.shape, "axes_mm": mask.axes_mm, "origin_mm": mask.origin_mm}
        record["mask"] = {key: np.asarray(value).tolist() for key, value in grid.items()}
        polydata.add_array(data.GetFieldData(), _MASK, mask.edges.astype(np.int64))
    polydata.add_text(data, _RECORD, json.dumps(record))
    return data


def cohort_to_polydata(cases: Sequence[Case]) -> vtkPolyData:
    """The centerlines of several cases in RAS, with each line's case in `CaseId`, and without their records."""
    joined = vtkAppendPolyData()
    for number, case in enumerate(cases):
        data = case_to_polydata(case, np.ones(3))
        polydata.add_array(data.GetCellData(), "CaseId", np.full(data.GetNumberOfCells(), number, np.int32))
        data.GetFieldData().Initialize()
        joined.AddInputData(data)
    joined.Update()
    return joined.GetOutput()


def has_case_record(data: vtkPolyData) -> bool:
    return bool(data.GetFieldData().HasArray(_VERSION))


def case_from_polydata(data: vtkPolyData, to_ras: Floats) -> Case:
    """Rebuild a case from polydata that has a case record. The axis signs `to_ras` convert its points to RAS."""
    try:
        check_format_version(version := int(vtk_to_numpy(data.GetFieldData().GetArray(_VERSION))[0]), FORMAT_VERSION)
        if not _is_sound(case := _case(data, to_ras, version)):
            raise ValueError
        return case
    except InputError:
        raise
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError("its branches no longer match its case record. Use the file as it was written.") from None


def _case(data: vtkPolyData, to_ras: Floats, version: int) -> Case:
    record = json.loads(polydata.get_text(data, _RECORD))
    rows = make_rows(vtk_to_numpy(data.GetPoints().GetData()) * to_ras, 0.0)
    for name, column in (_POINT_ARRAYS | (_POINT_ARRAYS_3 if version >= 3 else {})).items():
        rows[:, column] = vtk_to_numpy(data.GetPointData().GetArray(name)).reshape(len(rows))
    tree_ids, parents = (
        np.asarray(polydata.get_array(data.GetCellData(), name)) for name in ("TreeId", "ParentBranchId")
    )
    lines = polydata.lines_of(data)
    groups: list[list[Tree]] = [[], [], []]
    order = np.argsort(tree_ids, kind="stable")
    bounds = np.searchsorted(tree_ids[order], np.arange(len(record["trees"]) + 1))
    for number, entry in enumerate(record["trees"]):
        cells = zip(order[bounds[number] : bounds[number + 1]], entry["branches"], strict=True)
        branches = tuple(Branch(rows[lines[cell]], int(parents[cell]), name) for cell, name in cells)
        if not all(-1 <= branch.parent < index and len(branch.rows) > 1 for index, branch in enumerate(branches)):
            raise ValueError
        group = _CONNECTIONS if entry.get("connection") else _LOOSE if entry["loose"] else _TREES
        groups[group].append(Tree(branches, Kind(entry["kind"]), entry["name"]))
    quality = Quality(**record["quality"] | {"warnings": tuple(record["quality"]["warnings"])})
    trees, loose, connections = map(tuple, groups)
    case = Case("", trees, loose, Origin(record["origin"]), quality, record["provenance"], connections=connections)
    # Format 1 has no anchors, and no mask or lesions that would need them.
    moved = "anchors_mm" in record and not np.allclose(_anchors(rows), record["anchors_mm"], rtol=1e-6, atol=1e-3)
    case = replace(case, lesions=tuple(_lesion(entry, rows, moved) for entry in record.get("lesions", ())))
    if "mask" not in record:
        return case
    if moved or not data.GetFieldData().HasArray(_MASK):
        return case.warned("Its centerlines were moved or saved without its mask, so its surfaces are round tubes.")
    return replace(case, mask=_mask(data, record["mask"]))


def _is_sound(case: Case) -> bool:
    """Whether the values from the file have the types and ranges that the rest of the package relies on."""
    *counts, warnings = astuple(case.quality)
    texts = [*warnings, *(tree.name for tree in case.pieces)]
    texts += [branch.name for tree in case.pieces for branch in tree.branches]
    numbers = [count for count in counts if count is not None]
    for lesion in case.lesions:
        kind, tree, vessel, centre, *sizes = astuple(lesion)
        texts, numbers = [*texts, kind, tree, vessel], [*numbers, *np.reshape(centre, 3).tolist(), *sizes]
    rows, edits = np.concatenate([tree.rows for tree in case.pieces]), case.provenance.get("edits", [])
    has_radii = bool(((rows[:, RADIUS] > 0) & (rows[:, RADIUS] < MAX_MAGNITUDE)).all())
    has_trees = bool(case.trees) and all(tree.branches for tree in case.pieces)
    has_trees &= all(len(connection.branches) == 1 for connection in case.connections)
    return has_trees and has_radii and are_all(texts, str) and are_all(edits, str) and are_all(numbers, int, float)


def _anchors(rows: Floats) -> Floats:
    return rows[np.linspace(0, len(rows) - 1, _ANCHORS).astype(int), XYZ]


def _lesion(entry: dict[str, Any], rows: Floats, moved: bool) -> Lesion:
    """Rebuild a lesion from its record. If the centerlines were moved, its centre follows its centerline point."""
    point, centre = entry.pop("point"), entry.pop("centre_mm")
    return Lesion(**entry, centre_mm=tuple(map(float, rows[point, XYZ] if moved else centre)))


def _mask(data: vtkPolyData, grid: dict[str, Any]) -> RunLengthMask:
    edges = np.array(vtk_to_numpy(data.GetFieldData().GetArray(_MASK)), np.int64)
    shape = tuple(map(int, np.reshape(grid["shape"], 3)))
    if len(edges) % 2 or (np.diff(edges, prepend=0, append=np.prod(shape)) < 0).any():
        raise ValueError
    axes, origin = np.array(grid["axes_mm"], float).reshape(3, 3), np.array(grid["origin_mm"], float).reshape(3)
    if min(shape) < 1 or np.prod(shape, dtype=float) > 2 * MAX_VOXELS or np.diff(edges)[::2].sum() > MAX_VOXELS / 20:
        raise ValueError
    if not are_all([*axes.ravel().tolist(), *origin.tolist()], float) or not 1e-21 < abs(np.linalg.det(axes)) < 1e15:
        raise ValueError
    return RunLengthMask(edges, shape, axes, origin)
