"""Builds surfaces for computational fluid dynamics (CFD): an evenly meshed wall closed by flat, numbered caps."""

import re

import numpy as np
from scipy.integrate import trapezoid

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.caps import CapPlane, clip_and_cap, place_caps
from PartVesselGen.Logic.surfaces.checks import SurfaceError, check_topology, intersecting_vertices
from PartVesselGen.Logic.surfaces.distance_field import LumenField
from PartVesselGen.Logic.surfaces.remesh import Remesher
from PartVesselGen.Logic.surfaces.surface import contour, largest_component
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats, Ints, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.mesh import INLET, Cap, FlowSurface, sum_by_label

ATTEMPTS = (1.5, 1.75), (2.1, 1.5), (2.1, 2.5), (3.0, 1.7), (3.0, 0.0)
"""Settings to try for the initial isosurface: (grid cells per thin-vessel radius, narrowest crevice in cells)."""
REMESH_ITERATIONS, MAX_REPAIRS = 5, 12
MURRAY_EXPONENT = 3
MAX_TRIANGLES = 4_000_000


def flow_surface(case: Case, tree: Tree, extension_diameters: float = 0.0, edge_radii: float = 0.4) -> FlowSurface:
    """Mesh a tree as a watertight surface with inlet and outlet caps. Raise `InputError` if no valid mesh results."""
    triangles = sum(trapezoid(14.5 / b.radii_mm, curves.arc_lengths(b.rows)) for b in tree.branches) / edge_radii**2
    if triangles > MAX_TRIANGLES:
        raise InputError(
            f"{tree.name} needs {triangles:.2g} triangles, over {MAX_TRIANGLES:,}. Prune it, or raise `edge_radii`."
        )
    try:
        trimmed, ends, warnings = place_caps(tree, extension_diameters)
        try:
            mesh, faces, loops = _lowest_genus_mesh(case, trimmed, ends, edge_radii)
        except SurfaceError:  # A mask can bulge past the centerline's spheres into a cap, so retry with a margin.
            trimmed, ends, warnings = place_caps(tree, extension_diameters, float(np.median(tree.rows[:, RADIUS])))
            mesh, faces, loops = _lowest_genus_mesh(case, trimmed, ends, edge_radii)
    except InputError as error:
        raise InputError(f"{tree.name}: {error}") from None
    warnings += [f"Vessels of {tree.name} touch, and its surface joins them in {loops} loops."] * bool(loops)
    return FlowSurface(mesh, faces, _describe_caps(mesh, faces, ends), tuple(warnings))


def _lowest_genus_mesh(case: Case, tree: Tree, ends: list[CapPlane], edge_radii: float) -> tuple[Mesh, Ints, int]:
    """Return the first valid mesh of genus 0, or else that of lowest genus, with its face ids and its genus."""
    lumen, thin = LumenField(case, tree), float(np.percentile(tree.rows[:, RADIUS], 5))
    looped, failure = [], SurfaceError("could not be made")
    for cells, gap in ATTEMPTS:
        try:
            blocks = lumen.blocks(thin / cells, gap * thin / cells)
            initial = largest_component(contour(blocks, thin / cells, tree.root_mm, clear=0.1))
            if (genus := check_topology(initial)[0]) == 0:
                return _remeshed(initial, lumen, ends, edge_radii)
            looped.append((genus, initial))
        except SurfaceError as error:
            failure = error
    for _, initial in sorted(looped, key=lambda start: start[0]):
        try:
            return _remeshed(initial, lumen, ends, edge_radii)
        except SurfaceError as error:
            failure = error
    raise failure


def _remeshed(initial: Mesh, lumen: LumenField, ends: list[CapPlane], edge_radii: float) -> tuple[Mesh, Ints, int]:
    def field(points: Floats) -> tuple[Floats, Floats]:
        distances, radii = lumen.at(points)
        # Offset the wall outwards by the mean distance that flat triangles cut inside a circle.
        return distances - radii * edge_radii**2 / 16, edge_radii * radii

    planes = np.vstack([np.zeros((INLET, 4)), [[*end.normal, end.normal @ end.centre_mm] for end in ends]])
    remesher = Remesher(*clip_and_cap(initial, ends), planes, field)
    remesher.project()
    for _ in range(REMESH_ITERATIONS):
        remesher.improve()
    remesher.project()
    genus, twins = check_topology(remesher.mesh)
    for attempt in range(MAX_REPAIRS):
        # Check the mesh in single precision, because that is what the files store.
        mesh = Mesh(remesher.points.astype(np.float32).astype(float), remesher.triangles)
        if not (region := (crossed := intersecting_vertices(mesh, twins))).any():
            return mesh, remesher.faces, genus
        for _ in range(1 + attempt // 3):
            region = remesher.dilated(region)
        for _ in range(1 + attempt // 2):
            remesher.relax(region)
    raise SurfaceError("intersects itself", mesh.points_mm[crossed][0])


def _describe_caps(mesh: Mesh, faces: Ints, ends: list[CapPlane]) -> tuple[Cap, ...]:
    """Describe each cap. The flow is split among the outlets by Murray's law, in proportion to diameter cubed."""
    areas, centroids = curves.norm(mesh.area_vectors), mesh.points_mm[mesh.triangles].mean(axis=1)
    totals = np.bincount(faces, areas)[INLET:]
    centres = sum_by_label(faces, areas[:, None] * centroids)[INLET:] / totals[:, None]
    flows, caps = totals ** (MURRAY_EXPONENT / 2), []
    for number, end in enumerate(ends):
        # Solvers name a face after its file, and allow few characters in the name.
        name = "_".join([f"outlet_{number}", *re.findall(r"[A-Za-z0-9]+", end.vessel[:40])]) if number else "inlet"
        share = flows[number] / flows[1:].sum() if number else 1.0
        caps.append(Cap(name, end.vessel, centres[number], end.normal, float(totals[number]), float(share)))
    return tuple(caps)
