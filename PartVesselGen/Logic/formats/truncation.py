"""Detects surface files that are cut off. VTK does not check, and the hole would be taken for an outlet."""

import re
from pathlib import Path

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkPolyData

from PartVesselGen.Logic.formats.polydata import has_last_line

STL_HEADER_BYTES = 80
"""A binary STL file starts with this much free text."""
_STL_COUNT_BYTES = 4
_STL_TRIANGLE_BYTES = 50
_MIN_OBJ_USED_FRACTION = 0.999
"""In a whole OBJ file, faces use at least this fraction of the distinct vertices."""
_PLY_BYTES = {"char": 1, "int8": 1, "short": 2, "int16": 2, "double": 8, "float64": 8}
"""The sizes of PLY's types, signed or unsigned. The others take 4 bytes."""


def is_truncated(suffix: str, header: bytes, path: Path) -> bool:
    """Return whether a PLY, VTP or STL file holds less than it should. `header` is its first bytes."""
    if suffix == ".ply":
        return _is_truncated_ply(header.partition(b"end_header")[0].decode(errors="replace"), path)
    if suffix == ".vtp":
        return not has_last_line(path)
    if suffix == ".stl":
        return _is_truncated_stl(header, path)
    return False


def is_truncated_obj(text: bytes, data: vtkPolyData) -> bool:
    """Return whether an OBJ file ends within a line and has vertices that no face uses. The format has no counts."""
    if text.endswith(b"\n") or not data.GetNumberOfPolys():
        return False
    points = vtk_to_numpy(data.GetPoints().GetData())
    used = np.unique(points[vtk_to_numpy(data.GetPolys().GetConnectivityArray())], axis=0)
    listed = set(re.findall(rb"(?m)^v\s+(\S+)\s+(\S+)\s+(\S+)", text))
    return len(used) < _MIN_OBJ_USED_FRACTION * len(listed)


def _is_truncated_stl(header: bytes, path: Path) -> bool:
    is_text = re.match(rb"(\xef\xbb\xbf)?\s*solid[^\0]*$", header[:256], re.IGNORECASE)
    if is_text:
        return not has_last_line(path, b"endsolid")
    data_start = STL_HEADER_BYTES + _STL_COUNT_BYTES
    triangle_count = int.from_bytes(header[STL_HEADER_BYTES:data_start], "little")
    return path.stat().st_size < data_start + _STL_TRIANGLE_BYTES * triangle_count


def _is_truncated_ply(header: str, path: Path) -> bool:
    """Return whether a PLY file has fewer lines, or if binary fewer bytes, than the counts in its header need."""
    elements = re.findall(r"(?s)\nelement \w+ (\d{1,18})(.*?)(?=\nelement|\Z)", header)
    if "format ascii" in header:
        needed_lines = header.count("\n") + sum(int(count) for count, _ in elements)
        return path.read_bytes().rstrip().count(b"\n") < needed_lines
    needed_bytes = len(header) + sum(int(count) * _min_ply_element_bytes(properties) for count, properties in elements)
    return path.stat().st_size < needed_bytes


def _min_ply_element_bytes(properties: str) -> int:
    """Return the least size of one binary element. A face lists 3 vertices or more, and other lists may be empty."""
    size = 0
    for list_length_type, value_type, name in re.findall(r"property (?:list (\w+) )?(\w+) (\w+)", properties):
        if not list_length_type:
            size += _ply_type_bytes(value_type)
            continue
        size += _ply_type_bytes(list_length_type)
        if name.startswith("vertex_ind"):
            size += 3 * _ply_type_bytes(value_type)
    return size


def _ply_type_bytes(name: str) -> int:
    return _PLY_BYTES.get(name.removeprefix("u"), 4)
