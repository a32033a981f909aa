"""Converts a surface mesh to a binary mask and its rims, so that meshes can use the same extraction as masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.extraction.openings import Rim
from PartVesselGen.Logic.extraction.plausibility import HOLLOW
from PartVesselGen.Logic.extraction.scan_grid import Planes
from PartVesselGen.Logic.extraction.thin_vessels import draw_thin_vessels, find_thin_vessels
from PartVesselGen.Logic.extraction.winding import winding_numbers
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, Ints, LabelVolume, Mesh, curves
from PartVesselGen.Logic.vessels.graph import component_labels
from PartVesselGen.Logic.vessels.half_edges import vertex_components
from PartVesselGen.Logic.vessels.mesh import boundary_half_edges, next_half_edge, sum_by_label

TARGET_LUMEN_VOXELS = 400_000
"""The number of lumen voxels that a mask gets, within the two limits on the resolution below."""
MIN_VOXELS_PER_RADIUS = 3
"""The coarsest resolution, in voxels per mean radius."""
MAX_VOXELS_PER_RADIUS = 8
"""The finest resolution, in voxels per mean radius, unless a thin branch needs more."""
VOXELS_PER_THIN_RADIUS = 2.0
"""The resolution that the thinnest branch needs."""
MAX_LUMEN_VOXELS = 2_500_000
"""The number of lumen voxels that may be reached in order to resolve the thinnest branch."""
TARGET_GRID_VOXELS = 100_000_000
"""The most voxels in the surface's bounding box, unless the coarsest resolution needs more. A heart's arteries fill a
three-hundredth of their box, so the box sets the memory that they take."""
GRID_OFFSET_VOXELS = 3.63
"""How far the grid starts before the surface. The odd value keeps voxel centres off faces that were drawn on a grid."""
GRID_MARGIN_VOXELS = 8
"""How much larger than the surface's bounding box the grid is along each axis."""
MIN_WALL_LEVEL = 0.15
"""The interpolated mask is about 0.5 at its wall. Where it is less than this, the wall has no lumen beside it."""
HOLE_COSINE = 0.85
"""A rim is a hole in the wall, not a vessel's open end, if the mean absolute cosine between its normal and the normals
of the wall around it exceeds this."""
_NO_VOLUME = "the surface encloses no volume. Give the lumen's wall."


@dataclass(frozen=True, eq=False)
class FilledSurface:
    """A voxelised surface: its lumen mask, the rims of its open ends, and warnings for the user."""

    mask: LabelVolume
    rims: list[Rim]
    warnings: list[str]


def voxelize(surface: Mesh, scan_planes: Sequence[Planes] | None = None) -> FilledSurface:
    """Cap a surface's open ends and fill the union of its solids.

    The voxels are those of the scan that it was made from, if `scan_planes` gives them along R, A and S. Otherwise they
    resolve its thinnest branch.
    """
    capped, cap_loops = _capped(surface)
    solid_of_triangle = vertex_components(capped)[capped.triangles[:, 0]]
    mesh, solid_volumes_mm3 = _oriented_outwards(capped, solid_of_triangle)
    volume_mm3 = float(solid_volumes_mm3.sum())
    area_mm2 = float(curves.norm(mesh.area_vectors).sum())
    # Area to the power 1.5 has the unit of a volume, so this test for flatness does not depend on scale.
    if volume_mm3 <= 1e-5 * area_mm2**1.5:
        raise InputError(_NO_VOLUME)

    wall = Mesh(mesh.points_mm, mesh.triangles[: len(surface.triangles)])
    mean_radius_mm = 2 * volume_mm3 / area_mm2
    usual_voxel_mm = _usual_voxel_size(volume_mm3, mean_radius_mm)
    thin = find_thin_vessels(wall, VOXELS_PER_THIN_RADIUS * usual_voxel_mm)
    wanted_voxel_mm = max(thin.least_radius_mm / VOXELS_PER_THIN_RADIUS, (volume_mm3 / MAX_LUMEN_VOXELS) ** (1 / 3))
    least_voxel_mm = _least_voxel_size(float(np.ptp(mesh.points_mm, axis=0).prod()), mean_radius_mm)
    voxel_mm = float(max(min(usual_voxel_mm, wanted_voxel_mm), least_voxel_mm))

    is_on_scan_grid = scan_planes is not None and np.prod([each.spacing for each in scan_planes]) > voxel_mm**3
    if scan_planes and is_on_scan_grid:
        counts = _solid_counts(mesh, *_scan_grid_around(mesh, scan_planes))
    else:
        counts = _solid_counts(mesh, np.full(3, voxel_mm), mesh.points_mm.min(axis=0) - GRID_OFFSET_VOXELS * voxel_mm)
    overlap_mm3 = np.count_nonzero(counts.labels > 1) * counts.voxel_mm**3
    if _is_double_wall(mesh, solid_of_triangle, solid_volumes_mm3, overlap_mm3):
        raise InputError(HOLLOW)
    mask = LabelVolume((counts.labels > 0).view(np.uint8), counts.axes_mm, counts.origin_mm, surface.case_origin)
    warnings = []
    if is_on_scan_grid:
        _restore_thin_necks(mask, wall)
    elif thin.least_radius_mm < voxel_mm:
        draw_thin_vessels(mask, wall, thin.centres_mm[thin.radii_mm < voxel_mm])
        warnings.append(
            f"Its vessels differ so much in width that those under {3 * voxel_mm:.2g} mm are measured roughly."
        )
    if not mask.labels.any():
        raise InputError(_NO_VOLUME)
    rims = _open_rims(mesh, cap_loops, boundary_half_edges(surface), mask)
    return FilledSurface(mask.cropped_and_reoriented(), rims, warnings)


def _capped(mesh: Mesh) -> tuple[Mesh, Ints]:
    """Close each boundary loop with a fan of triangles, which come last. Also return each new triangle's loop."""
    half_edges = boundary_half_edges(mesh)
    if not len(half_edges):
        return mesh, np.zeros(0, int)
    point_count = len(mesh.points_mm)
    corners = mesh.triangles.ravel()
    starts = corners[half_edges]
    stops = corners[next_half_edge(half_edges)]
    components = component_labels(starts, stops, point_count)[starts]
    _, loops, loop_sizes = np.unique(components, return_inverse=True, return_counts=True)
    centroids_mm = sum_by_label(loops, mesh.points_mm[starts]) / loop_sizes[:, None]
    fans = np.column_stack([stops, starts, point_count + loops])
    return Mesh(np.concatenate([mesh.points_mm, centroids_mm]), np.concatenate([mesh.triangles, fans])), loops


def _oriented_outwards(mesh: Mesh, solid_of_triangle: Ints) -> tuple[Mesh, Floats]:
    """Flip the solids of a closed mesh that are inside out. Also return the volume of each solid."""
    from_centre_mm = mesh.points_mm[mesh.triangles[:, 0]] - mesh.points_mm.mean(axis=0)
    tetrahedron_volumes_mm3 = (from_centre_mm * mesh.area_vectors).sum(axis=1) / 3
    signed_volumes_mm3 = np.bincount(solid_of_triangle, tetrahedron_volumes_mm3)
    is_inside_out = signed_volumes_mm3[solid_of_triangle] < 0
    triangles = np.where(is_inside_out[:, None], mesh.triangles[:, ::-1], mesh.triangles)
    return Mesh(mesh.points_mm, triangles), np.abs(signed_volumes_mm3)


def _usual_voxel_size(volume_mm3: float, mean_radius_mm: float) -> float:
    """Return the voxel size for a lumen of this volume and mean radius, before its thin branches are considered."""
    target_mm = (volume_mm3 / TARGET_LUMEN_VOXELS) ** (1 / 3)
    return float(np.clip(target_mm, mean_radius_mm / MAX_VOXELS_PER_RADIUS, mean_radius_mm / MIN_VOXELS_PER_RADIUS))


def _least_voxel_size(box_mm3: float, mean_radius_mm: float) -> float:
    """Return the finest voxel size that a surface with a bounding box of this volume may get."""
    target_mm = (box_mm3 / TARGET_GRID_VOXELS) ** (1 / 3)
    # The bounding box may take half of the voxels that a volume in memory may have.
    limit_mm = (2 * box_mm3 / MAX_VOXELS) ** (1 / 3)
    return float(max(min(target_mm, mean_radius_mm / MIN_VOXELS_PER_RADIUS), limit_mm))


def _scan_grid_around(mesh: Mesh, scan_planes: Sequence[Planes]) -> tuple[Floats, Floats]:
    """Return the spacing along R, A and S and the origin of the part of a scan's grid that holds a mesh."""
    spacing_mm = np.array([planes.spacing for planes in scan_planes])
    centre_mm = np.array([planes.position for planes in scan_planes])
    first_indices = np.rint((mesh.points_mm.min(axis=0) - centre_mm) / spacing_mm - GRID_OFFSET_VOXELS)
    return spacing_mm, centre_mm + first_indices * spacing_mm


def _restore_thin_necks(mask: LabelVolume, wall: Mesh) -> None:
    """Set the voxels in which the wall has no lumen beside it, as smoothing has shrunk it past their centres."""
    indices = mask.to_indices(wall.points_mm)
    levels = ndimage.map_coordinates(mask.labels, indices.T, np.float32, order=1)
    mask.labels[tuple(np.rint(indices[levels < MIN_WALL_LEVEL]).astype(int).T)] = 1


def _solid_counts(mesh: Mesh, spacing_mm: Floats, origin_mm: Floats) -> LabelVolume:
    """Return a volume around a closed mesh, whose values count the solids that contain each voxel."""
    # The array's axes are S, A and R. That order mirrors the triangles, so their corners are reversed too.
    axes_mm = np.diag(spacing_mm)[::-1]
    sides = np.ceil(np.ptp(mesh.points_mm, axis=0) / spacing_mm).astype(int) + GRID_MARGIN_VOXELS
    vertex_indices = LabelVolume(np.zeros(0), axes_mm, origin_mm).to_indices(mesh.points_mm)
    counts = winding_numbers(vertex_indices[mesh.triangles[:, ::-1]], tuple(sides[::-1].tolist()))
    return LabelVolume(counts, axes_mm, origin_mm)


def _is_double_wall(mesh: Mesh, solid_of_triangle: Ints, volumes_mm3: Floats, overlap_mm3: float) -> bool:
    """Return whether the second largest solid lines the largest from end to end, as a wall's inner surface does."""
    if len(volumes_mm3) < 2:
        return False

    def span_mm(solid: int) -> Floats:
        return curves.norm(np.ptp(mesh.points_mm[mesh.triangles[solid_of_triangle == solid, 0]], axis=0))

    inner, outer = np.argsort(volumes_mm3)[-2:]
    is_enclosed = overlap_mm3 > 0.9 * volumes_mm3[inner]
    is_as_long = span_mm(inner) > 0.85 * span_mm(outer)
    is_copy = volumes_mm3[inner] >= 0.95 * volumes_mm3[outer]
    return bool(is_enclosed and is_as_long and not is_copy)


def _open_rims(capped: Mesh, cap_loops: Ints, half_edges: Ints, mask: LabelVolume) -> list[Rim]:
    """Return the rims at which a vessel ends in the open: not a hole in its wall, and not inside another solid.

    For each triangle of the caps, `cap_loops` has its boundary loop and `half_edges` the wall's edge that it meets.
    """
    if not len(cap_loops):
        return []
    area_vectors = capped.area_vectors
    first_cap_triangle = len(capped.triangles) - len(cap_loops)
    rims = []
    for (members,) in ndimage.value_indices(cap_loops).values():
        cap_triangles = first_cap_triangle + members
        cap_vector = area_vectors[cap_triangles].sum(axis=0)
        normal = curves.unit(cap_vector)
        loop_vertices = np.unique(capped.triangles[cap_triangles])[:-1]  # The last is the centre of the fan.
        points_mm = capped.points_mm[loop_vertices]

        # Half-edge h belongs to triangle h // 3.
        wall_normals = curves.unit(area_vectors[half_edges[members] // 3])
        is_hole = np.abs(wall_normals @ normal).mean() > HOLE_COSINE
        just_outside_mm = points_mm + (mask.diagonal_mm + np.ptp(points_mm @ normal)) * normal
        is_buried = mask.labels_at(just_outside_mm).mean() > 0.5
        if normal.any() and not is_hole and not is_buried:
            rims.append(Rim(points_mm, normal, float(curves.norm(cap_vector)), is_certain=True))
    return rims
