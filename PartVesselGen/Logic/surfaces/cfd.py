"""A tree as a surface for a flow solver: an evenly meshed wall, closed by flat, numbered caps."""

import re

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.surfaces.caps import capped
from PartVesselGen.Logic.surfaces.checks import SurfaceFault, check_topology, crossed_points
from PartVesselGen.Logic.surfaces.ends import End, opened
from PartVesselGen.Logic.surfaces.isosurface import contour, largest_body
from PartVesselGen.Logic.surfaces.lumen import Lumen
from PartVesselGen.Logic.surfaces.remesh import Remesher
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats, Ints
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.mesh import INLET, Cap, FlowSurface, Mesh

ATTEMPTS = (1.5, 1.75), (2.1, 1.5), (2.1, 2.5), (3.0, 1.7), (3.0, 0.0)
"""For the first, rough surface: cells in the radius of the thin vessels, and the narrowest cleft in cells."""
ROUNDS, REPAIRS = 5, 12
MURRAY = 3
MAX_TRIANGLES = 4_000_000


def flow_surface(case: Case, tree: Tree, extension_diameters: float = 0.0, edge_radii: float = 0.4) -> FlowSurface:
    """A surface that has passed every check. One with no loop in it is preferred."""
    triangles = sum(np.trapezoid(14.5 / b.radii_mm, curves.arc_lengths(b.rows)) for b in tree.branches) / edge_radii**2
    if triangles > MAX_TRIANGLES:
        raise InputError(
            f"{tree.name} needs {triangles:.2g} triangles, over {MAX_TRIANGLES:,}. Prune it, or raise `edge_radii`."
        )
    try:
        shaped, ends, warnings = opened(tree, extension_diameters)
        try:
            mesh, faces, loops = _best(case, shaped, ends, edge_radii)
        except SurfaceFault:  # A mask's wall can bulge well beyond its centerline's sphere, and into a cap.
            shaped, ends, warnings = opened(tree, extension_diameters, float(np.median(tree.rows[:, RADIUS])))
            mesh, faces, loops = _best(case, shaped, ends, edge_radii)
    except InputError as error:
        raise InputError(f"{tree.name}: {error}") from None
    warnings += [f"Vessels of {tree.name} touch, and its surface joins them in {loops} loops."] * bool(loops)
    return FlowSurface(mesh, faces, _caps(mesh, faces, ends), tuple(warnings))


def _best(case: Case, tree: Tree, ends: list[End], edge_radii: float) -> tuple[Mesh, Ints, int]:
    """The first sound surface without a loop, or else one with the fewest."""
    lumen, thin = Lumen(case, tree), float(np.percentile(tree.rows[:, RADIUS], 5))
    looped, fault = [], SurfaceFault("could not be made")
    for cells, gap in ATTEMPTS:
        try:
            blocks = lumen.blocks(thin / cells, gap * thin / cells)
            rough = largest_body(contour(blocks, thin / cells, tree.root_mm, clear=0.1))
            if (genus := check_topology(rough)[0]) == 0:
                return _remeshed(rough, lumen, ends, edge_radii)
            looped.append((genus, rough))
        except SurfaceFault as error:
            fault = error
    for _, rough in sorted(looped, key=lambda start: start[0]):
        try:
            return _remeshed(rough, lumen, ends, edge_radii)
        except SurfaceFault as error:
            fault = error
    raise fault


def _remeshed(rough: Mesh, lumen: Lumen, ends: list[End], edge_radii: float) -> tuple[Mesh, Ints, int]:
    def field(points: Floats) -> tuple[Floats, Floats]:
        distances, radii = lumen.at(points)
        # Flat triangles cut inside a round wall, by this much on average.
        return distances - radii * edge_radii**2 / 16, edge_radii * radii

    planes = np.vstack([np.zeros((INLET, 4)), [[*end.normal, end.normal @ end.centre_mm] for end in ends]])
    work = Remesher(*capped(rough, ends), planes, field)
    work.project()
    for _ in range(ROUNDS):
        work.improve()
    work.project()
    genus, twins = check_topology(work.mesh)
    for attempt in range(REPAIRS):
        # Files hold single precision, and it is they that must pass.
        mesh = Mesh(work.points.astype(np.float32).astype(float), work.triangles)
        if not (rough_points := (crossed := crossed_points(mesh, twins))).any():
            return mesh, work.faces, genus
        for _ in range(1 + attempt // 3):
            rough_points = work.widened(rough_points)
        for _ in range(1 + attempt // 2):
            work.relax(rough_points)
    raise SurfaceFault("intersects itself", mesh.points_mm[crossed][0])


def _caps(mesh: Mesh, faces: Ints, ends: list[End]) -> tuple[Cap, ...]:
    """Flow goes by the cube of each outlet's diameter."""
    areas, middles = curves.norm(mesh.area_vectors), mesh.points_mm[mesh.triangles].mean(axis=1)
    totals = np.bincount(faces, areas)[INLET:]
    centres = np.column_stack([np.bincount(faces, areas * axis)[INLET:] for axis in middles.T]) / totals[:, None]
    flows, caps = totals ** (MURRAY / 2), []
    for number, end in enumerate(ends):
        # Solvers take a face's name from its file's, and allow few characters in it.
        name = "_".join([f"outlet_{number}", *re.findall(r"[A-Za-z0-9]+", end.vessel[:40])]) if number else "inlet"
        share = flows[number] / flows[1:].sum() if number else 1.0
        caps.append(Cap(name, end.vessel, centres[number], end.normal, float(totals[number]), float(share)))
    return tuple(caps)
