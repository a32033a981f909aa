"""Writes a tree's surface for a CFD solver, in LPS mm: `model.vtp`, an STL per boundary face, and `faces.csv`."""

from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.polydata import (
    ORIGIN_FIELD,
    add_array,
    add_text,
    to_lps_polydata,
    write_polydata,
    write_stl,
)
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.vessels import Mesh, Origin, curves
from PartVesselGen.Logic.vessels.mesh import INLET, WALL, FlowSurface


def write_flow_surface(surface: FlowSurface, origin: Origin, folder: Path) -> None:
    """Create `folder`, and write the whole surface, each boundary face and the table of faces into it."""
    folder.mkdir(parents=True)
    _write_model(surface, origin, folder / "model.vtp")
    rows = _face_rows(surface)
    for row in rows:
        face = Mesh(surface.mesh.points_mm, surface.mesh.triangles[surface.faces == row["id"]])
        write_stl(face, origin, folder / f"{row['name']}.stl")
    columns = list(rows[1])  # The wall comes first, and lacks some of a cap's columns.
    write_table([row | {"space": "LPS", "origin": origin} for row in rows], folder / "faces.csv", columns)


def _write_model(surface: FlowSurface, origin: Origin, path: Path) -> None:
    """Write the whole surface as VTP, with the face of each triangle in `ModelFaceID`."""
    data = to_lps_polydata(surface.mesh)
    add_array(data.GetCellData(), "ModelFaceID", surface.faces.astype(np.int32))
    data.GetCellData().SetActiveScalars("ModelFaceID")
    add_text(data, "SPACE", "LPS")
    add_text(data, ORIGIN_FIELD, origin)
    write_polydata(data, path)


def _face_rows(surface: FlowSurface) -> list[Row]:
    """Return a table row for the wall, and then one for each inlet and outlet cap."""
    wall_mm2 = float(curves.norm(surface.mesh.area_vectors[surface.faces == WALL]).sum())
    rows: list[Row] = [{"id": WALL, "name": "wall", "type": "wall", "vessel": "", "area_mm2": wall_mm2}]
    for number, cap in enumerate(surface.caps, INLET):
        row = {"id": number, "name": cap.name, "type": cap.kind, "vessel": cap.vessel, "area_mm2": cap.area_mm2}
        row |= {f"centre_{axis}_mm": x for axis, x in zip("xyz", cap.centre_mm * LPS_RAS, strict=True)}
        row |= {f"normal_{axis}": x for axis, x in zip("xyz", cap.normal * LPS_RAS, strict=True)}
        row["flow_share"] = cap.flow_share
        rows.append(row)
    return rows
