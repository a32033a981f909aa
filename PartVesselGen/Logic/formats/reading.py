"""Opens any supported file as what it holds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.images import IMAGE_READERS, read_label_volume
from PartVesselGen.Logic.formats.polydata import get_array, lines_of, refusing
from PartVesselGen.Logic.formats.polylines import case_from_polylines
from PartVesselGen.Logic.formats.swc import read_swc
from PartVesselGen.Logic.formats.vtp import RADIUS_ARRAY, case_from_own, is_own
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.case import Case, make_rows
from PartVesselGen.Logic.vessels.volume import LabelVolume

SUFFIXES = (".vtp", ".swc", *IMAGE_READERS)


def suffix_of(path: Path) -> str | None:
    """The file's format, in lower case, if it is one that can be read."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def read_file(path: Path) -> Case | LabelVolume:
    suffix = suffix_of(path)
    if not path.stat().st_size:
        raise InputError("the file is empty. Copy or export it again.")
    if suffix is None:
        raise InputError(f"this kind of file cannot be read. Give one of {', '.join(SUFFIXES)}.")
    if suffix in IMAGE_READERS:
        return read_label_volume(path, suffix)
    case = read_swc(path) if suffix == ".swc" else _read_vtp(path)
    if not case.trees:
        raise InputError("it holds no vessel of any length. Check the file.")
    return replace(case, name=path.name[: -len(suffix)])


def _read_vtp(path: Path) -> Case:
    reader = vtkXMLPolyDataReader(file_name=str(path))
    with refusing("it is cut off, damaged or not a VTP file. Copy or export it again."):
        reader.Update()
    data = reader.GetOutput()
    if is_own(data):
        return case_from_own(data)
    radii = get_array(data.GetPointData(), RADIUS_ARRAY, "Radius")
    if radii is None or not data.GetNumberOfLines():
        raise InputError(f"it has no lines with a {RADIUS_ARRAY} array. Give centerlines with radii.")
    rows = make_rows(vtk_to_numpy(data.GetPoints().GetData()) * LPS_RAS, np.asarray(radii))
    return case_from_polylines([rows[line] for line in lines_of(data)])
