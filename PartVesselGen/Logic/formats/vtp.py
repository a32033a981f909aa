"""The centerline file that loses nothing of a case: LPS, mm, one polyline for each branch."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.polydata import add_array, cells_of, get_array, lines_of, points_of, refusing
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import AREA, BRIDGED, RADIUS, Branch, Case, Origin, Quality, Tree
from PartVesselGen.Logic.vessels.kinds import Kind

FORMAT_VERSION = 1
RADIUS_ARRAY = "MaximumInscribedSphereRadius"
_VERSION, _RECORD = "PartVesselGenFormatVersion", "PartVesselGenCase"
_POINT_ARRAYS = {RADIUS_ARRAY: RADIUS, "LumenArea": AREA, "Bridged": BRIDGED}


def write_vtp(case: Case, path: Path) -> None:
    data = own_polydata(case, LPS_RAS)
    _add_text(data, "SPACE", "LPS")
    write_polydata(data, path)


def own_polydata(case: Case, from_ras: Floats) -> vtkPolyData:
    """With no mark of its frame: Slicer would keep a node's mark while it turns the points to LPS for saving."""
    branches = [(number, branch) for number, tree in enumerate(case.pieces) for branch in tree.branches]
    rows = np.concatenate([branch.rows for _, branch in branches])
    data = vtkPolyData()
    data.SetPoints(points_of(rows[:, :3] * from_ras))
    data.SetLines(cells_of(np.arange(len(rows)), [len(branch.rows) for _, branch in branches]))
    for name, column in _POINT_ARRAYS.items():
        add_array(data.GetPointData(), name, rows[:, column])
    data.GetPointData().SetActiveScalars(RADIUS_ARRAY)
    add_array(data.GetCellData(), "TreeId", np.array([number for number, _ in branches], np.int32))
    add_array(data.GetCellData(), "ParentBranchId", np.array([b.parent for _, b in branches], np.int32))
    add_array(data.GetFieldData(), _VERSION, np.array([FORMAT_VERSION], np.int32))
    record = {
        "origin": case.origin,
        "quality": asdict(case.quality),
        "provenance": case.provenance,
        "trees": [
            {"name": t.name, "kind": t.kind, "loose": t in case.loose, "branches": [b.name for b in t.branches]}
            for t in case.pieces
        ],
    }
    _add_text(data, _RECORD, json.dumps(record))
    return data


def _add_text(data: vtkPolyData, name: str, text: str) -> None:
    array = vtkStringArray()
    array.SetName(name)
    array.InsertNextValue(text)
    data.GetFieldData().AddArray(array)


def write_polydata(data: vtkPolyData, path: Path) -> None:
    writer = vtkXMLPolyDataWriter()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    with refusing("it could not be written. Check the free space."):
        writer.Write()


def is_own(data: vtkPolyData) -> bool:
    return bool(data.GetFieldData().HasArray(_VERSION))


def case_from_own(data: vtkPolyData, to_ras: Floats) -> Case:
    version = int(data.GetFieldData().GetArray(_VERSION).GetTuple1(0))
    if version > FORMAT_VERSION:
        raise InputError(f"it has format version {version}, from a later release. Upgrade PartVesselGen.")
    try:
        return _case(data, to_ras)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        raise InputError("its branches no longer match its case record. Use the file as it was written.") from None


def _case(data: vtkPolyData, to_ras: Floats) -> Case:
    record = json.loads(data.GetFieldData().GetAbstractArray(_RECORD).GetValue(0))
    columns = [vtk_to_numpy(data.GetPointData().GetArray(name)) for name in _POINT_ARRAYS]
    rows = np.column_stack([vtk_to_numpy(data.GetPoints().GetData()) * to_ras, *columns])
    owners, parents = (np.asarray(get_array(data.GetCellData(), name)) for name in ("TreeId", "ParentBranchId"))
    lines = lines_of(data)
    groups: dict[bool, list[Tree]] = {False: [], True: []}
    for number, entry in enumerate(record["trees"]):
        cells = zip(np.flatnonzero(owners == number), entry["branches"], strict=True)
        branches = tuple(Branch(rows[lines[cell]], int(parents[cell]), name) for cell, name in cells)
        if not all(-1 <= branch.parent < index and len(branch.rows) > 1 for index, branch in enumerate(branches)):
            raise ValueError
        groups[entry["loose"]].append(Tree(branches, Kind(entry["kind"]), entry["name"]))
    quality = Quality(**record["quality"] | {"warnings": tuple(record["quality"]["warnings"])})
    return Case("", tuple(groups[False]), tuple(groups[True]), Origin(record["origin"]), quality, record["provenance"])
