"""Writes a folder that OpenFOAM meshes and solves with its `Allrun`. docs/flow.md describes its use.

snappyHexMesh meshes the `cfd` surface, with one wall patch for each cell size, and simpleFoam runs 300 laminar
iterations. Each bed is an outlet whose flow follows its own mean pressure. It was run with conda-forge's build.
"""

from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.losses import DENSITY_KG_M3, VISCOSITY_PA_S
from PartVesselGen.Logic.flow.openfoam_patches import KINEMATIC_PER_MMHG, diameters_to_resolve_mm, surface_patches
from PartVesselGen.Logic.flow.records import NOTICE
from PartVesselGen.Logic.formats.cfd import write_faces
from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.polydata import write_stl
from PartVesselGen.Logic.formats.tables import write_table
from PartVesselGen.Logic.vessels import Mesh, Origin, Tree
from PartVesselGen.Logic.vessels.mesh import FlowSurface

_TEMPLATE_FOLDER = Path(__file__).resolve().parents[2] / "Resources" / "Templates" / "openfoam"
BACKGROUND_CELLS = 40
"""The grid that snappyHexMesh starts from has at least this many cells along the surface's longest side."""
COARSEST_SHARE = 0.6
"""Cell sizes go in factors of 2. A patch gets the largest that puts this share of `cells_across` across its lumen."""
INSIDE_DEPTH = 0.37
"""How far behind the inlet snappyHexMesh's inside point lies, as a multiple of the square root of the inlet's area."""
_BOX_CORNERS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
"""In the order that blockMesh expects."""
_FIELD_CLASSES = {"U": "volVectorField", "p": "volScalarField"}


def write_openfoam(
    surface: FlowSurface,
    pieces: list[Tree],
    origin: Origin,
    throat_mm: float | None,
    cells_across: int,
    layers: int,
    folder: Path,
) -> None:
    """Write an OpenFOAM case for the surface of these pieces, whose caps have their conditions.

    The mesh has `cells_across` cells across the throat or, without one, across the thinnest vessel.
    """
    diameters_mm = diameters_to_resolve_mm(surface, pieces)
    points_mm = surface.mesh.points_mm * LPS_RAS
    extent_mm = np.ptp(points_mm, axis=0)
    finest_mm = (throat_mm or diameters_mm.min()) / cells_across
    # The largest power-of-two multiple of the finest cell that still gives `BACKGROUND_CELLS` along the longest side.
    cell_mm = finest_mm * 2 ** np.floor(np.log2(extent_mm.max() / BACKGROUND_CELLS / finest_mm))
    levels = np.ceil(np.log2(cell_mm * COARSEST_SHARE * cells_across / diameters_mm)).clip(0).astype(int)
    counts = np.ceil(extent_mm / cell_mm).astype(int) + 2  # With one cell of margin on each side.

    patches = surface_patches(surface, levels)
    surfaces_folder = folder / "constant" / "triSurface"
    surfaces_folder.mkdir(parents=True)
    for patch in patches:
        mesh = Mesh(surface.mesh.points_mm, surface.mesh.triangles[patch.triangles])
        write_stl(mesh, origin, surfaces_folder / f"{patch.name}.stl")
    inlet = surface.caps[0]
    assert inlet.condition
    values = {
        "notice": NOTICE,
        "origin": origin,
        "patches": patches,
        "corners": points_mm.min(axis=0) - cell_mm + cell_mm * counts * _BOX_CORNERS,
        "counts": counts,
        "layers": layers,
        "inside": (inlet.centre_mm - INSIDE_DEPTH * inlet.area_mm2**0.5 * inlet.normal) * LPS_RAS,
        "viscosity": VISCOSITY_PA_S / DENSITY_KG_M3,
        "pressure": inlet.condition.pressure_mmhg * KINEMATIC_PER_MMHG,
    }
    _write_templates(values, folder)
    (folder / "Allrun").chmod(0o755)
    (folder / "case.foam").touch()
    write_faces(surface, origin, folder / "faces.csv")


def _write_templates(values: dict[str, Any], folder: Path) -> None:
    loader = FileSystemLoader(_TEMPLATE_FOLDER)
    environment = Environment(loader=loader, undefined=StrictUndefined, keep_trailing_newline=True)
    environment.filters["vector"] = _vector
    for name in environment.list_templates():
        path = folder / name.removesuffix(".jinja")
        path.parent.mkdir(exist_ok=True)
        text = environment.get_template(name).render(values)
        if path.parent != folder:  # Every file in a subfolder is one of OpenFOAM's, and needs its header.
            kind = _FIELD_CLASSES.get(path.name, "dictionary")
            text = f"FoamFile {{version 2.0; format ascii; class {kind}; object {path.name};}}\n{text}"
        path.write_text(text, encoding="utf-8", newline="\n")


def write_node_pressures(flow: Haemodynamics, pieces: list[Tree], path: Path) -> None:
    """Write this model's pressure at each node, for the user to compare OpenFOAM's with."""
    network = flow.network
    rows = []
    for node in np.unique(network.ends[network.elements_of(pieces)]).tolist():
        x_mm, y_mm, z_mm = (network.points_mm[node] * LPS_RAS).tolist()
        row = {"node": node, "x_mm": x_mm, "y_mm": y_mm, "z_mm": z_mm}
        row["pressure_mmhg"] = float(flow.solutions[0].pressures_mmhg[node])
        rows.append(row | {"space": "LPS", "origin": flow.findings.case.origin, "notice": NOTICE})
    write_table(rows, path)


def _vector(values: Any) -> str:
    return f"({' '.join(f'{value:.9g}' for value in values)})"
