"""Writes binary STL in LPS, with the `SPACE=LPS` header that Slicer reads."""

from pathlib import Path

from vtkmodules.vtkIOGeometry import vtkSTLWriter

from PartVesselGen.Logic.formats.polydata import to_lps_polydata, write_polydata
from PartVesselGen.Logic.vessels.case import Origin
from PartVesselGen.Logic.vessels.mesh import Mesh


def write_stl(mesh: Mesh, origin: Origin, path: Path) -> None:
    writer = vtkSTLWriter()
    writer.SetHeader(f"PartVesselGen vessels, {origin}. SPACE=LPS")
    writer.SetFileTypeToBinary()
    write_polydata(to_lps_polydata(mesh), path, writer)
