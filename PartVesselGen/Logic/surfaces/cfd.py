"""Builds surfaces for computational fluid dynamics (CFD): an evenly meshed wall closed by flat, numbered caps."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.integrate import trapezoid

from PartVesselGen.Logic.flow.flow_split import flow_shares
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.caps import CapPlane, clip_and_cap, place_caps
from PartVesselGen.Logic.surfaces.checks import SurfaceError, check_topology, intersecting_vertices
from PartVesselGen.Logic.surfaces.isosurface import contour, largest_component
from PartVesselGen.Logic.surfaces.lumen_field import LumenField
from PartVesselGen.Logic.surfaces.remesh import Remesher
from PartVesselGen.Logic.surfaces.scan_lumen import tree_with_scan_areas
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats, Ints, Kind, Mesh, Tree, curves
from PartVesselGen.Logic.vessels.connections import merged_with_connected
from PartVesselGen.Logic.vessels.mesh import INLET, Cap, FlowSurface, sum_by_label


@dataclass(frozen=True)
class _GridSetting:
    """The resolution of the grid on which the initial isosurface is extracted."""

    cells_per_radius: float
    """Grid cells per radius of the thin vessels."""
    min_crevice_cells: float
    """Crevices narrower than this are removed."""


GRID_SETTINGS = (
    _GridSetting(cells_per_radius=1.5, min_crevice_cells=1.75),
    _GridSetting(cells_per_radius=2.1, min_crevice_cells=1.5),
    _GridSetting(cells_per_radius=2.1, min_crevice_cells=2.5),
    _GridSetting(cells_per_radius=3.0, min_crevice_cells=1.7),
    _GridSetting(cells_per_radius=3.0, min_crevice_cells=0.0),
)
"""The settings to try for the initial isosurface, in order."""
FIRST_ATTEMPT_WALL_CELLS = 100_000
"""The most grid cells on the wall in the first attempt, so that one thin branch does not set the work everywhere."""
FIRST_ATTEMPT_LUMEN_CELLS = 3_000_000
"""The most grid cells in the lumen in the first attempt."""
REMESHING_ITERATIONS = 5
MAX_REPAIRS = 12
"""The most rounds of local smoothing with which to remove self-intersections."""
MIN_CREVICE_RADII = 1.5
"""While widened vessels are narrowed again, the narrowest crevice kept, in units of the current least radius."""
NARROWING_FACTOR = 0.8
"""A widened vessel is narrowed by this factor at a time. In larger steps its triangles would fold over."""
MAX_NARROWING_STEPS = 20
MAX_TRIANGLES = 4_000_000
TRIANGLES_PER_UNIT_TUBE = 14.5
"""The number of equilateral triangles with sides of 1 that cover a tube whose radius and length are 1."""


@dataclass(frozen=True, eq=False)
class _Isosurface:
    """A mesh from which remeshing can start."""

    mesh: Mesh
    cell_mm: float
    """The spacing of its grid. No vessel on it has a smaller radius."""
    extra_loops: int
    """The mesh's genus minus the tree's loop count: positive where vessels fuse, negative where a loop fills in."""


def flow_surface(case: Case, tree: Tree, extension_diameters: float = 0.0, edge_radii: float = 0.4) -> FlowSurface:
    """Mesh a tree, and all that is connected to it, as a watertight surface with inlet and outlet caps.

    Raise `InputError` if no valid mesh results.
    """
    trees, tree = merged_with_connected(case, tree)
    tree = tree_with_scan_areas(case, tree)
    _check_triangle_count(tree, edge_radii)
    inlets = [each for each in trees if each in case.trees]
    blind_ends_mm = _blind_ends_mm(case, trees)
    try:
        trimmed, ends, warnings = place_caps(tree, extension_diameters, 0.0, inlets, blind_ends_mm)
        try:
            mesh, faces, extra_loops = _best_mesh(case, trimmed, ends, edge_radii)
        except SurfaceError:  # A mask can bulge past the centerline's spheres into a cap, so retry with a margin.
            margin_mm = float(np.median(tree.rows[:, RADIUS]))
            trimmed, ends, warnings = place_caps(tree, extension_diameters, margin_mm, inlets, blind_ends_mm)
            mesh, faces, extra_loops = _best_mesh(case, trimmed, ends, edge_radii)
    except InputError as error:
        raise InputError(f"{tree.name}: {error}") from None
    if extra_loops > 0:
        warnings.append(f"Vessels of {tree.name} touch, and its surface joins them in {extra_loops} loops.")
    elif extra_loops < 0:
        warnings.append(f"{-extra_loops} rings of {tree.name} are too tight to mesh, and are filled.")
    end_points = np.array([end.end_mm for end in ends])
    inlet_count = sum(end.is_inlet for end in ends)
    shares = np.concatenate(flow_shares(trees, end_points[:inlet_count], end_points[inlet_count:]))
    return FlowSurface(mesh, faces, _describe_caps(mesh, faces, ends, inlet_count, shares), tuple(warnings))


def _blind_ends_mm(case: Case, pieces: list[Tree]) -> list[Floats]:
    """Return the ends of grafted vessels by which no blood leaves: a graft's tips, and a loose piece's root."""
    grafts = [piece for piece in pieces if piece.kind is Kind.GRAFT]
    if len(grafts) in (0, len(pieces)):
        return []
    loose_roots_mm = [piece.root_mm for piece in pieces if piece in case.loose]
    return [*loose_roots_mm, *(tip_mm for graft in grafts for tip_mm in graft.tips_mm)]


def _check_triangle_count(tree: Tree, edge_radii: float) -> None:
    """Refuse a tree whose estimated number of triangles is over the limit."""
    branch_counts = [trapezoid(TRIANGLES_PER_UNIT_TUBE / branch.radii_mm, branch.arcs_mm) for branch in tree.branches]
    count = sum(branch_counts) / edge_radii**2
    if count > MAX_TRIANGLES:
        raise InputError(
            f"{tree.name} needs {count:.2g} triangles, over {MAX_TRIANGLES:,}. Prune it, or raise `edge_radii`."
        )


def _best_mesh(case: Case, tree: Tree, ends: list[CapPlane], edge_radii: float) -> tuple[Mesh, Ints, int]:
    """Return the valid mesh whose genus is nearest the tree's number of loops, its face ids, and its extra loops."""
    lumen = LumenField(case, tree)
    # Thinner vessels than the grid shows are widened to it. Remeshing shrinks them again, at their own scale.
    finest_cell_mm = lumen.finest_cell_mm(FIRST_ATTEMPT_WALL_CELLS, FIRST_ATTEMPT_LUMEN_CELLS)
    thin_radius_mm = max(lumen.thin_radius_mm, GRID_SETTINGS[0].cells_per_radius * finest_cell_mm)
    with_wrong_genus = []
    failure = SurfaceError("could not be made")
    for setting in GRID_SETTINGS:
        try:
            initial = _isosurface(lumen, thin_radius_mm, setting)
            if initial.extra_loops == 0:
                mesh, faces = _capped_and_remeshed(initial, lumen, ends, edge_radii)
                return mesh, faces, 0
            with_wrong_genus.append(initial)
        except SurfaceError as error:
            failure = error
    for initial in sorted(with_wrong_genus, key=lambda each: abs(each.extra_loops)):
        try:
            mesh, faces = _capped_and_remeshed(initial, lumen, ends, edge_radii)
            return mesh, faces, initial.extra_loops
        except SurfaceError as error:
            failure = error
    raise failure


def _isosurface(lumen: LumenField, thin_radius_mm: float, setting: _GridSetting) -> _Isosurface:
    """Extract the lumen's isosurface at one grid setting. Raise `SurfaceError` if its topology is invalid."""
    cell_mm = thin_radius_mm / setting.cells_per_radius
    min_crevice_mm = setting.min_crevice_cells * thin_radius_mm / setting.cells_per_radius
    blocks = lumen.blocks(cell_mm, min_crevice_mm)
    mesh = largest_component(contour(blocks, cell_mm, lumen.tree.root_mm, clearance_cells=0.1))
    genus, _ = check_topology(mesh)
    return _Isosurface(mesh, cell_mm, extra_loops=genus - lumen.loop_count)


def _capped_and_remeshed(
    initial: _Isosurface, lumen: LumenField, ends: list[CapPlane], edge_radii: float
) -> tuple[Mesh, Ints]:
    """Cap and remesh an isosurface, narrowing the vessels that its grid widened. Return the mesh and its face ids."""
    cell_mm = initial.cell_mm

    def field(min_radius_mm: float, points: Floats) -> tuple[Floats, Floats]:
        """Return the distances to the wall and the target edge lengths, with no radius below `min_radius_mm`."""
        distances, radii = lumen.at(points, min_radius_mm, MIN_CREVICE_RADII * min_radius_mm)
        if min_radius_mm:  # Thicker vessels stay put, as each step would also cut deeper into their forks' crevices.
            distances[radii > 1.5 * cell_mm] = 0
        # Offset the wall outwards by the mean distance that flat triangles cut inside a circle.
        return distances - radii * edge_radii**2 / 16, edge_radii * radii

    # Row i is the (normal, offset) of face id i. The ids below INLET have no plane.
    cap_planes = [[*end.normal, end.normal @ end.centre_mm] for end in ends]
    planes_by_face = np.vstack([np.zeros((INLET, 4)), cap_planes])
    capped, faces = clip_and_cap(initial.mesh, ends)
    remesher = Remesher(capped, faces, planes_by_face, partial(field, cell_mm))

    steps_needed = np.log(lumen.tree.rows[:, RADIUS].min() / cell_mm) / np.log(NARROWING_FACTOR)
    steps = int(np.clip(steps_needed, 0, MAX_NARROWING_STEPS))
    remesher.is_narrowing = steps > 1
    for min_radius_mm in cell_mm * NARROWING_FACTOR ** np.arange(1, steps + 1):
        remesher.field = partial(field, min_radius_mm)
        remesher.project()
        remesher.improve()

    remesher.field = partial(field, 0.0)
    remesher.project()
    for _ in range(REMESHING_ITERATIONS):
        remesher.improve()
    remesher.project()
    return _without_intersections(remesher), remesher.faces


def _without_intersections(remesher: Remesher) -> Mesh:
    """Smooth around any self-intersections, ever more widely and strongly, and return the mesh once it has none."""
    _, twins = check_topology(remesher.mesh)
    for attempt in range(MAX_REPAIRS):
        # Check the mesh in single precision, because that is what the files store.
        mesh = Mesh(remesher.mesh.points_mm.astype(np.float32).astype(float), remesher.mesh.triangles)
        intersecting = intersecting_vertices(mesh, twins)
        if not intersecting.any():
            return mesh
        region = intersecting
        for _ in range(1 + attempt // 3):
            region = remesher.dilated(region)
        for _ in range(1 + attempt // 2):
            remesher.relax(region)
    raise SurfaceError("intersects itself", mesh.points_mm[intersecting][0])


def _describe_caps(mesh: Mesh, faces: Ints, ends: list[CapPlane], inlet_count: int, shares: Floats) -> tuple[Cap, ...]:
    """Return each cap's name, centre, area and share of the flow. The first `inlet_count` of them are inlets."""
    areas = curves.norm(mesh.area_vectors)
    centroids = mesh.points_mm[mesh.triangles].mean(axis=1)
    cap_areas = np.bincount(faces, areas)[INLET:]
    cap_centres = sum_by_label(faces, areas[:, None] * centroids)[INLET:] / cap_areas[:, None]
    caps = []
    for index, end in enumerate(ends):
        if index < inlet_count:
            kind = "inlet"
            name = kind if inlet_count == 1 else _cap_name(kind, index + 1, end.vessel)
        else:
            kind = "outlet"
            name = _cap_name(kind, index + 1 - inlet_count, end.vessel)
        area_mm2 = float(cap_areas[index])
        caps.append(
            Cap(name, kind, end.vessel, cap_centres[index], end.normal, area_mm2, float(shares[index]), end.end_mm)
        )
    return tuple(caps)


def _cap_name(kind: str, number: int, vessel: str) -> str:
    """Return a name such as `outlet_2_D1`. CFD solvers name a face after its file, and allow few characters."""
    words = re.findall(r"[A-Za-z0-9]+", vessel[:40])
    return "_".join([kind, str(number), *words])
