"""Builds surfaces for computational fluid dynamics (CFD): an evenly meshed wall closed by flat, numbered caps."""

import re
from functools import partial

import numpy as np
from scipy.integrate import trapezoid

from PartVesselGen.Logic.flow.flow_split import flow_shares
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.caps import CapPlane, clip_and_cap, place_caps
from PartVesselGen.Logic.surfaces.checks import SurfaceError, check_topology, intersecting_vertices
from PartVesselGen.Logic.surfaces.lumen_field import LumenField
from PartVesselGen.Logic.surfaces.remesh import Remesher
from PartVesselGen.Logic.surfaces.surface import contour, largest_component
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats, Ints, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.connections import linked_to
from PartVesselGen.Logic.vessels.mesh import INLET, Cap, FlowSurface, sum_by_label

ATTEMPTS = (1.5, 1.75), (2.1, 1.5), (2.1, 2.5), (3.0, 1.7), (3.0, 0.0)
"""Settings to try for the initial isosurface: (grid cells per thin-vessel radius, narrowest crevice in cells)."""
MAX_WALL_CELLS, MAX_LUMEN_CELLS = 100_000, 3_000_000
"""The most grid cells in the first attempt, so that one thin branch does not set the work everywhere."""
ITERATIONS, MAX_REPAIRS = 5, 12
CLEFT = 1.5
"""The narrowest crevice while a vessel is being narrowed, in its radii."""
NARROWING, MAX_NARROWINGS = 0.8, 20
"""A widened vessel is narrowed by this factor at a time. In larger steps its triangles would fold over."""
MAX_TRIANGLES = 4_000_000


def flow_surface(case: Case, tree: Tree, extension_diameters: float = 0.0, edge_radii: float = 0.4) -> FlowSurface:
    """Mesh a tree, and all that connections link it to, as a watertight surface with inlet and outlet caps.

    Raise `InputError` if no valid mesh results.
    """
    trees, tree = linked_to(case, tree)
    triangles = sum(trapezoid(14.5 / b.radii_mm, curves.arc_lengths(b.rows)) for b in tree.branches) / edge_radii**2
    if triangles > MAX_TRIANGLES:
        raise InputError(
            f"{tree.name} needs {triangles:.2g} triangles, over {MAX_TRIANGLES:,}. Prune it, or raise `edge_radii`."
        )
    inlets = [each for each in trees if each in case.trees]
    try:
        trimmed, ends, warnings = place_caps(tree, extension_diameters, 0.0, inlets)
        try:
            mesh, faces, loops = _lowest_genus_mesh(case, trimmed, ends, edge_radii)
        except SurfaceError:  # A mask can bulge past the centerline's spheres into a cap, so retry with a margin.
            margin_mm = float(np.median(tree.rows[:, RADIUS]))
            trimmed, ends, warnings = place_caps(tree, extension_diameters, margin_mm, inlets)
            mesh, faces, loops = _lowest_genus_mesh(case, trimmed, ends, edge_radii)
    except InputError as error:
        raise InputError(f"{tree.name}: {error}") from None
    warnings += [f"Vessels of {tree.name} touch, and its surface joins them in {loops} loops."] * (loops > 0)
    warnings += [f"{-loops} rings of {tree.name} are too tight to mesh, and are filled."] * (loops < 0)
    points, count = np.array([end.end_mm for end in ends]), sum(end.is_inlet for end in ends)
    shares = np.concatenate(flow_shares(trees, points[:count], points[count:]))
    return FlowSurface(mesh, faces, _describe_caps(mesh, faces, ends, count, shares), tuple(warnings))


def _lowest_genus_mesh(case: Case, tree: Tree, ends: list[CapPlane], edge_radii: float) -> tuple[Mesh, Ints, int]:
    """Return the valid mesh whose genus is nearest the tree's number of loops, its face ids, and its extra loops."""
    lumen = LumenField(case, tree)
    # Thinner vessels than the grid shows are widened to it. Remeshing shrinks them again, at their own scale.
    thin = max(lumen.thin_mm, ATTEMPTS[0][0] * lumen.least_cell_mm(MAX_WALL_CELLS, MAX_LUMEN_CELLS))
    looped, failure = [], SurfaceError("could not be made")
    for cells, gap in ATTEMPTS:
        try:
            blocks = lumen.blocks(thin / cells, gap * thin / cells)
            initial = largest_component(contour(blocks, thin / cells, tree.root_mm, clear=0.1))
            if not (extra := check_topology(initial)[0] - lumen.loop_count):
                return *_remeshed(initial, thin / cells, lumen, ends, edge_radii), extra
            looped.append((extra, initial, thin / cells))
        except SurfaceError as error:
            failure = error
    for extra, initial, cell_mm in sorted(looped, key=lambda start: abs(start[0])):
        try:
            return *_remeshed(initial, cell_mm, lumen, ends, edge_radii), extra
        except SurfaceError as error:
            failure = error
    raise failure


def _remeshed(
    initial: Mesh, cell_mm: float, lumen: LumenField, ends: list[CapPlane], edge_radii: float
) -> tuple[Mesh, Ints]:
    """Cap and remesh an isosurface, on which no vessel is thinner than `cell_mm`, and narrow those that should be."""

    def field(least_radius_mm: float, points: Floats) -> tuple[Floats, Floats]:
        distances, radii = lumen.at(points, least_radius_mm, CLEFT * least_radius_mm)
        if least_radius_mm:  # The rest waits, as each step would also cut deeper into the clefts of its forks.
            distances[radii > 1.5 * cell_mm] = 0
        # Offset the wall outwards by the mean distance that flat triangles cut inside a circle.
        return distances - radii * edge_radii**2 / 16, edge_radii * radii

    planes = np.vstack([np.zeros((INLET, 4)), [[*end.normal, end.normal @ end.centre_mm] for end in ends]])
    remesher = Remesher(*clip_and_cap(initial, ends), planes, partial(field, cell_mm))
    steps = int(np.clip(np.log(lumen.tree.rows[:, RADIUS].min() / cell_mm) / np.log(NARROWING), 0, MAX_NARROWINGS))
    remesher.is_narrowing = steps > 1
    for least_radius_mm in cell_mm * NARROWING ** np.arange(1, steps + 1):
        remesher.field = partial(field, least_radius_mm)
        remesher.project()
        remesher.improve()
    remesher.field = partial(field, 0.0)
    remesher.project()
    for _ in range(ITERATIONS):
        remesher.improve()
    remesher.project()
    twins = check_topology(remesher.mesh)[1]
    for attempt in range(MAX_REPAIRS):
        # Check the mesh in single precision, because that is what the files store.
        mesh = Mesh(remesher.points.astype(np.float32).astype(float), remesher.triangles)
        if not (region := (crossed := intersecting_vertices(mesh, twins))).any():
            return mesh, remesher.faces
        for _ in range(1 + attempt // 3):
            region = remesher.dilated(region)
        for _ in range(1 + attempt // 2):
            remesher.relax(region)
    raise SurfaceError("intersects itself", mesh.points_mm[crossed][0])


def _describe_caps(mesh: Mesh, faces: Ints, ends: list[CapPlane], inlets: int, shares: Floats) -> tuple[Cap, ...]:
    """Describe each cap. The first `inlets` of them are inlets."""
    areas, centroids = curves.norm(mesh.area_vectors), mesh.points_mm[mesh.triangles].mean(axis=1)
    totals = np.bincount(faces, areas)[INLET:]
    centres, caps = sum_by_label(faces, areas[:, None] * centroids)[INLET:] / totals[:, None], []
    for number, end in enumerate(ends):
        kind, rank = ("inlet", number + 1) if number < inlets else ("outlet", number + 1 - inlets)
        # Solvers name a face after its file, and allow few characters in the name.
        name = "_".join([f"{kind}_{rank}", *re.findall(r"[A-Za-z0-9]+", end.vessel[:40])])
        name = kind if number < inlets == 1 else name
        caps.append(
            Cap(name, kind, end.vessel, centres[number], end.normal, float(totals[number]), float(shares[number]))
        )
    return tuple(caps)
