"""Binary STL in LPS, marked as Slicer marks it."""

from pathlib import Path

from vtkmodules.vtkIOGeometry import vtkSTLWriter

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.polydata import raising_vtk_errors, to_polydata
from PartVesselGen.Logic.vessels.case import Origin
from PartVesselGen.Logic.vessels.mesh import Mesh


def write_stl(mesh: Mesh, origin: Origin, path: Path) -> None:
    writer = vtkSTLWriter()
    writer.SetInputData(to_polydata(Mesh(mesh.points_mm * LPS_RAS, mesh.triangles)))
    writer.SetHeader(f"PartVesselGen vessels, {origin}. SPACE=LPS")
    writer.SetFileTypeToBinary()
    writer.SetFileName(str(path))
    with raising_vtk_errors("it could not be written. Check the free space."):
        writer.Write()
