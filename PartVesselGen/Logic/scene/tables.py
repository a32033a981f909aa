"""Rows as a table node."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkTable

from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.scene.building import new_node


def table_node(scene: Any, name: str, rows: Sequence[Row]) -> Any:
    """A locked table. A missing value is NaN among numbers, and blank among text; truth values are yes and no."""
    table = vtkTable()
    for key in dict.fromkeys(key for row in rows for key in row):
        column = _column([row.get(key) for row in rows])
        column.SetName(key)
        table.AddColumn(column)
    node = new_node(scene, "vtkMRMLTableNode", name)
    node.SetAndObserveTable(table)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
    # In Slicer's default, tab-separated files, a row that starts with a blank comes back shifted.
    node.AddDefaultStorageNode()
    node.GetStorageNode().SetDefaultWriteFileExtension("csv")
    return node


def _column(values: list[Any]) -> Any:
    given = [value for value in values if value is not None]
    if given and all(isinstance(value, Real) and not isinstance(value, bool) for value in given):
        if all(isinstance(value, Integral) and abs(int(value)) < 2**31 for value in values):
            return numpy_to_vtk(np.array(values, np.int32), deep=True)
        return numpy_to_vtk(np.array(values, float), deep=True)
    column = vtkStringArray()
    for value in values:
        column.InsertNextValue(_text(value))
    return column


def _text(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    # Slicer's reader takes a line for a row, and drops what comes before a double quote.
    return " ".join(str(value).replace("\t", " ").replace('"', "'").splitlines())
