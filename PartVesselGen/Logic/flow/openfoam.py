"""Writes a folder that OpenFOAM meshes and solves with its `Allrun`. docs/flow.md explains the recipe."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.losses import DENSITY_KG_M3, VISCOSITY_PA_S
from PartVesselGen.Logic.flow.openfoam_patches import KINEMATIC_PER_MMHG, Patch, surface_patches
from PartVesselGen.Logic.flow.records import NOTICE
from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.formats.invented import origin_of_solid
from PartVesselGen.Logic.formats.polydata import write_stl
from PartVesselGen.Logic.formats.tables import write_table
from PartVesselGen.Logic.vessels import Floats, Ints, Mesh, Tree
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


@dataclass(frozen=True, eq=False)
class _BackgroundGrid:
    """The grid of cubes that snappyHexMesh refines, in LPS."""

    corners_mm: Floats
    counts: Ints
    levels: Ints
    """For each patch, how many times its cells are halved."""


def write_openfoam(
    flow: Haemodynamics, pieces: list[Tree], surface: FlowSurface, cells_across: int, folder: Path
) -> None:
    """Write an OpenFOAM case for pieces that are joined to each other.

    The mesh has `cells_across` cells across the narrowest throat or, without a lesion, across the thinnest vessel.
    """
    origin = flow.findings.case.origin
    patches = surface_patches(flow, pieces, surface)
    surfaces_folder = folder / "constant" / "triSurface"
    surfaces_folder.mkdir(parents=True)
    for patch in patches:
        mesh = Mesh(surface.mesh.points_mm, surface.mesh.triangles[patch.triangles])
        write_stl(mesh, origin_of_solid(origin, pieces), surfaces_folder / f"{patch.name}.stl")

    throats_mm = []
    for vessel in flow.vessels.values():
        if vessel.path.tree in pieces:
            throats_mm += [vessel.profile.diameters_mm[lesion.throat] for lesion in vessel.lesions]
    grid = _background_grid(surface.mesh.points_mm * LPS_RAS, patches, throats_mm, cells_across)
    inlet = surface.caps[0]
    values = {
        "notice": NOTICE,
        "origin": origin,
        "patches": list(zip(patches, grid.levels, strict=True)),
        "corners": grid.corners_mm,
        "counts": grid.counts,
        "inside": (inlet.centre_mm - INSIDE_DEPTH * inlet.area_mm2**0.5 * inlet.normal) * LPS_RAS,
        "viscosity": VISCOSITY_PA_S / DENSITY_KG_M3,
        "pressure": flow.solutions[0].pressures_mmhg[flow.network.inlets[pieces[0]]] * KINEMATIC_PER_MMHG,
    }
    _write_templates(values, folder)
    (folder / "Allrun").chmod(0o755)
    (folder / "case.foam").touch()
    _write_node_pressures(flow, pieces, folder / "nodes.csv")


def _background_grid(
    points_mm: Floats, patches: list[Patch], throats_mm: list[float], cells_across: int
) -> _BackgroundGrid:
    """Return the coarse grid around the surface, and the refinement level that each patch needs."""
    diameters = np.array([patch.diameter_mm for patch in patches])
    extent = np.ptp(points_mm, axis=0)
    finest_cell = min(throats_mm, default=diameters.min()) / cells_across
    # The largest power-of-two multiple of the finest cell that still gives `BACKGROUND_CELLS` along the longest side.
    cell = finest_cell * 2 ** np.floor(np.log2(extent.max() / BACKGROUND_CELLS / finest_cell))
    levels = np.ceil(np.log2(cell * COARSEST_SHARE * cells_across / diameters)).clip(0).astype(int)
    counts = np.ceil(extent / cell).astype(int) + 2  # With one cell of margin on each side.
    lowest_corner = points_mm.min(axis=0) - cell
    return _BackgroundGrid(lowest_corner + cell * counts * _BOX_CORNERS, counts, levels)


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


def _write_node_pressures(flow: Haemodynamics, pieces: list[Tree], path: Path) -> None:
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
