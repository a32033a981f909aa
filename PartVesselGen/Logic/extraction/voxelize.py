"""Converts a surface mesh to a binary mask and its rims, so that meshes can use the same extraction as masks."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.extraction.openings import Rim
from PartVesselGen.Logic.extraction.plausibility import HOLLOW
from PartVesselGen.Logic.extraction.thin_vessels import draw_thin_vessels, thin_vessels
from PartVesselGen.Logic.extraction.winding import winding_numbers
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import MAX_VOXELS, Floats, Ints, LabelVolume, Mesh, curves
from PartVesselGen.Logic.vessels.graph import component_labels
from PartVesselGen.Logic.vessels.mesh import boundary_half_edges, next_half_edge, sum_by_label, vertex_components

VOXELS_PER_RADIUS = 8, 3
"""The finest and the coarsest resolution, in voxels per mean radius. Between them, the mask gets `TARGET_VOXELS`."""
TARGET_VOXELS, MAX_LUMEN_VOXELS = 400_000, 2_500_000
"""The second number may be reached in order to resolve the thinnest branch."""
VOXELS_PER_THIN_RADIUS = 2.0
HOLE_COSINE = 0.85
"""A rim is a hole in the wall, and no opening, if the wall around it faces this nearly the way that it does."""
_NO_VOLUME = "the surface encloses no volume. Give the lumen's wall."


@dataclass(frozen=True, eq=False)
class FilledSurface:
    mask: LabelVolume
    rims: list[Rim]
    warnings: list[str]


def voxelize(surface: Mesh) -> FilledSurface:
    """Cap a surface's open ends and fill the union of its solids, with voxels that resolve its thinnest branch."""
    mesh, rim_numbers = _capped(surface)
    solids = vertex_components(mesh)[mesh.triangles[:, 0]]
    cones = ((mesh.points_mm[mesh.triangles[:, 0]] - mesh.points_mm.mean(axis=0)) * mesh.area_vectors).sum(axis=1) / 3
    volumes = np.bincount(solids, cones)
    mesh = Mesh(mesh.points_mm, np.where(volumes[solids, None] < 0, mesh.triangles[:, ::-1], mesh.triangles))
    volume, area = float(np.abs(volumes).sum()), float(curves.norm(mesh.area_vectors).sum())
    if volume <= 1e-5 * area**1.5:
        raise InputError(_NO_VOLUME)
    fine, coarse = 2 * volume / area / np.array(VOXELS_PER_RADIUS)
    voxel = float(np.clip((volume / TARGET_VOXELS) ** (1 / 3), fine, coarse))
    wall = Mesh(mesh.points_mm, mesh.triangles[: len(surface.triangles)])
    middles, radii, thin = thin_vessels(wall, VOXELS_PER_THIN_RADIUS * voxel)
    voxel = min(voxel, max(thin / VOXELS_PER_THIN_RADIUS, (volume / MAX_LUMEN_VOXELS) ** (1 / 3)))
    low, size = mesh.points_mm.min(axis=0), np.ptp(mesh.points_mm, axis=0)
    voxel = float(max(voxel, (2 * size.prod() / MAX_VOXELS) ** (1 / 3)))
    # The odd offset keeps voxel centres off the faces of a model that was drawn on a grid.
    grid = LabelVolume(np.zeros(0), voxel * np.eye(3)[::-1], low - 3.63 * voxel, surface.case_origin)
    shape = tuple((np.ceil(size / voxel).astype(int) + 8)[::-1].tolist())
    labels = winding_numbers(grid.to_indices(mesh.points_mm)[mesh.triangles[:, ::-1]], shape)
    if _is_double_wall(mesh, solids, np.abs(volumes), np.count_nonzero(labels > 1) * voxel**3):
        raise InputError(HOLLOW)
    mask = LabelVolume((labels > 0).view(np.uint8), grid.axes_mm, grid.origin_mm, grid.case_origin)
    warnings = []
    if thin < voxel:
        draw_thin_vessels(mask, wall, middles[radii < voxel])
        warnings.append(
            f"Its vessels differ so much in width that those under {3 * voxel:.2g} mm are measured roughly."
        )
    if not mask.labels.any():
        raise InputError(_NO_VOLUME)
    return FilledSurface(mask.tidied(), _open_rims(mesh, rim_numbers, boundary_half_edges(surface), mask), warnings)


def _capped(mesh: Mesh) -> tuple[Mesh, Ints]:
    """Close each boundary loop with a fan of triangles, which come last. Also return each new triangle's loop."""
    count, halves, corners = len(mesh.points_mm), boundary_half_edges(mesh), mesh.triangles.ravel()
    if not len(halves):
        return mesh, halves
    starts, stops = corners[halves], corners[next_half_edge(halves)]
    _, loops, sizes = np.unique(component_labels(starts, stops, count)[starts], return_inverse=True, return_counts=True)
    centroids = sum_by_label(loops, mesh.points_mm[starts]) / sizes[:, None]
    fans = np.column_stack([stops, starts, count + loops])
    return Mesh(np.concatenate([mesh.points_mm, centroids]), np.concatenate([mesh.triangles, fans])), loops


def _open_rims(capped: Mesh, loops: Ints, halves: Ints, mask: LabelVolume) -> list[Rim]:
    """Return the rims at which a vessel ends in the open: not a hole in its wall, and not inside another solid."""
    rims, vectors, first = [], capped.area_vectors, len(capped.triangles) - len(loops)
    for (members,) in ndimage.value_indices(loops).values() if len(loops) else ():
        total, wall = vectors[first + members].sum(axis=0), vectors[halves[members] // 3]
        normal, points = curves.unit(total), capped.points_mm[np.unique(capped.triangles[first + members])[:-1]]
        is_hole = np.abs(curves.unit(wall) @ normal).mean() > HOLE_COSINE
        is_buried = mask.labels_at(points + (mask.diagonal_mm + np.ptp(points @ normal)) * normal).mean() > 0.5
        if normal.any() and not is_hole and not is_buried:
            rims.append(Rim(points, normal, float(curves.norm(total)), True))
    return rims


def _is_double_wall(mesh: Mesh, solids: Ints, volumes: Floats, overlap_mm3: float) -> bool:
    """Whether the second largest solid lines the largest from end to end, as a wall's inner surface does."""
    if len(volumes) < 2:
        return False
    inner, outer = np.argsort(volumes)[-2:]
    spans = [curves.norm(np.ptp(mesh.points_mm[mesh.triangles[solids == each, 0]], axis=0)) for each in (inner, outer)]
    return bool(
        overlap_mm3 > 0.9 * volumes[inner] and spans[0] > 0.85 * spans[1] and volumes[inner] < 0.95 * volumes[outer]
    )
