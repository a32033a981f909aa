"""Writes a folder that OpenFOAM meshes and solves with its `Allrun`. docs/flow.md explains the recipe."""

from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from PartVesselGen.Logic.flow.haemodynamics import NOTICE, Haemodynamics
from PartVesselGen.Logic.flow.losses import DENSITY_KG_M3, VISCOSITY_PA_S
from PartVesselGen.Logic.flow.openfoam_patches import KINEMATIC_PER_MMHG, surface_patches
from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.polydata import write_stl
from PartVesselGen.Logic.formats.tables import write_table
from PartVesselGen.Logic.vessels import Mesh, Tree
from PartVesselGen.Logic.vessels.mesh import FlowSurface

_TEMPLATES = Path(__file__).resolve().parents[2] / "Resources" / "Templates" / "openfoam"
BACKGROUND_CELLS = 40
"""The grid that snappyHexMesh starts from has at least this many cells along the surface's longest side."""
COARSEST_SHARE = 0.6
"""Cell sizes go in factors of 2. A lumen takes the largest that gives it this share of the throat's cells across."""


def write_openfoam(
    flow: Haemodynamics, pieces: list[Tree], surface: FlowSurface, cells_across: int, folder: Path
) -> None:
    """These linked pieces get `cells_across` their narrowest throat or, without one, their thinnest vessel."""
    patches, origin, network = surface_patches(flow, pieces, surface), flow.findings.case.origin, flow.network
    (surfaces := folder / "constant" / "triSurface").mkdir(parents=True)
    for patch in patches:
        write_stl(
            Mesh(surface.mesh.points_mm, surface.mesh.triangles[patch.triangles]),
            origin,
            surfaces / f"{patch.name}.stl",
        )
    diameters, points = np.array([patch.diameter_mm for patch in patches]), surface.mesh.points_mm * LPS_RAS
    throats = [
        v.path.profile.diameters_mm[span.throat] for v in flow.vessels if v.path.tree in pieces for span in v.lesions
    ]
    finest = min(throats, default=diameters.min()) / cells_across
    cell = finest * 2 ** np.floor(np.log2(np.ptp(points, axis=0).max() / BACKGROUND_CELLS / finest))
    levels = np.ceil(np.log2(cell * COARSEST_SHARE * cells_across / diameters)).clip(0).astype(int)
    low, counts, inlet = (
        points.min(axis=0) - cell,
        np.ceil(np.ptp(points, axis=0) / cell).astype(int) + 2,
        surface.caps[0],
    )
    corners = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
    values = {
        "notice": NOTICE,
        "origin": origin,
        "patches": list(zip(patches, levels, strict=True)),
        "corners": low + cell * counts * corners,
        "counts": counts,
        "inside": (inlet.centre_mm - 0.37 * inlet.area_mm2**0.5 * inlet.normal) * LPS_RAS,
        "viscosity": VISCOSITY_PA_S / DENSITY_KG_M3,
        "pressure": flow.solutions[0].pressures_mmhg[network.inlets[pieces[0]]] * KINEMATIC_PER_MMHG,
    }
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES), undefined=StrictUndefined, keep_trailing_newline=True
    )
    environment.filters["vector"] = _vector
    for name in environment.list_templates():
        (path := folder / name.removesuffix(".jinja")).parent.mkdir(exist_ok=True)
        kind = {"U": "volVectorField", "p": "volScalarField"}.get(path.name, "dictionary")
        header = f"FoamFile {{version 2.0; format ascii; class {kind}; object {path.name};}}\n" * ("/" in name)
        path.write_text(header + environment.get_template(name).render(values), encoding="utf-8", newline="\n")
    (folder / "Allrun").chmod(0o755)
    (folder / "case.foam").touch()
    nodes = np.unique(network.ends[network.elements_of(pieces)])
    table = np.column_stack([network.points_mm[nodes] * LPS_RAS, flow.solutions[0].pressures_mmhg[nodes]]).tolist()
    rows = (
        {"node": node} | dict(zip(("x_mm", "y_mm", "z_mm", "pressure_mmhg"), row, strict=True))
        for node, row in zip(nodes, table, strict=True)
    )
    write_table([row | {"space": "LPS", "origin": origin, "notice": NOTICE} for row in rows], folder / "nodes.csv")


def _vector(values: Any) -> str:
    return f"({' '.join(f'{value:.9g}' for value in values)})"
