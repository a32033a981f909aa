"""Parts vessels of different labels that lie against each other, and leaves those that join."""

import re

import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.labelling import NearestLabels
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph, build_voxel_graph
from PartVesselGen.Logic.vessels import Floats, Ints, LabelVolume, curves
from PartVesselGen.Logic.vessels.graph import component_labels

WAIST_RATIO = 0.85
"""A contact is a waist if its radius is less than this fraction of the thinner vessel's."""
LONG_WAIST_RADII, LONG_CONTACT_RADII = 6, 14
"""A waist, or any contact, that is this many of the thinner vessel's radii long is no fork."""
PASSING_RADII, PASSING_ANGLES_DEG = 2.5, (135, 100)
"""A vessel passes a contact if it goes on this far in two directions, this far apart: in general, and at a waist."""
VEIN = re.compile(r"vein|ven(a|ous|ule)|portal|\b[is]vc\b", re.IGNORECASE)
"""A vessel whose name matches this never opens into one whose name does not."""


def part_touching_labels(mask: LabelVolume, labels: NearestLabels) -> Floats:
    """Erase a layer of voxels from the mask wherever two labels merely touch, and return those voxels' positions."""
    voxels = build_voxel_graph(mask)
    names = labels.name_numbers(voxels.points_mm)
    pairs = np.column_stack([voxels.edge_sources, voxels.adjacency.indices])
    pairs = pairs[names[pairs[:, 0]] < names[pairs[:, 1]]]
    erased = [np.zeros((0, 3))]
    for (same,) in ndimage.value_indices(names[pairs] @ [names.max() + 1, 1]).values() if len(pairs) else ():
        members = np.unique(pairs[same])
        near = KDTree(voxels.points_mm[members]).query_pairs(1.5 * mask.diagonal_mm, output_type="ndarray")
        for (patch,) in ndimage.value_indices(component_labels(near[:, 0], near[:, 1], len(members))).values():
            thin, thick, is_touch = _contact(voxels, names, members[patch])
            if is_touch or len({bool(VEIN.search(labels.known_names[name])) for name in (thin, thick)}) > 1:
                erased.append(_erase_layer(mask, labels, voxels.points_mm[members[patch]], thin, thick))
    return np.concatenate(erased)


def _contact(voxels: VoxelGraph, names: Ints, contact: Ints) -> tuple[int, int, bool]:
    """Return the thinner and the thicker vessel of a contact, and whether neither opens into the other there."""
    points, diagonal, radii, angles = voxels.points_mm[contact], voxels.volume.diagonal_mm, {}, []
    for name in np.unique(names[contact]).tolist():
        own = np.flatnonzero(names == name)
        depths, limit = voxels.depths_mm[own], (PASSING_RADII + 1) * voxels.depths_mm[own].max() + 4 * diagonal
        distances = KDTree(points).query(voxels.points_mm[own], distance_upper_bound=limit)[0]
        radii[name] = float(depths[distances <= 1.2 * depths + diagonal].max(initial=diagonal / 4))
        reach = PASSING_RADII * radii[name] + diagonal
        is_near = distances < reach + 2 * diagonal
        angles.append(_passing_angle(voxels, own[is_near], distances[is_near], reach, points.mean(axis=0)))
    thin, thick = min(radii, key=radii.__getitem__), max(reversed(radii), key=radii.__getitem__)
    is_waist = bool(voxels.depths_mm[contact].max() < WAIST_RATIO * radii[thin])
    length = curves.norm(np.ptp(points, axis=0)) / (radii[thin] + diagonal / 4)
    is_long = length > (LONG_WAIST_RADII if is_waist else LONG_CONTACT_RADII)
    return thin, thick, bool(is_long or min(angles) > PASSING_ANGLES_DEG[is_waist])


def _passing_angle(voxels: VoxelGraph, members: Ints, distances: Floats, reach_mm: float, middle_mm: Floats) -> float:
    """The widest angle between the directions in which the vessel that is made of `members` leaves a contact."""
    parts = csgraph.connected_components(voxels.adjacency[members][:, members], directed=False)[1]
    rim = members[(distances > reach_mm) & (parts == parts[distances.argmin()])]
    count, ends = csgraph.connected_components(voxels.adjacency[rim][:, rim], directed=False)
    ways = np.reshape([voxels.points_mm[rim[ends == end]].mean(axis=0) - middle_mm for end in range(count)], (-1, 3))
    return float(curves.angle_deg(ways[:, None], ways).max(initial=0))


def _erase_layer(mask: LabelVolume, labels: NearestLabels, contact_mm: Floats, thin: int, thick: int) -> Floats:
    """Erase the thicker vessel's voxels that are next to the thinner one, around a contact."""
    indices = np.rint(mask.to_indices(contact_mm)).astype(int)
    low = np.maximum(indices.min(axis=0) - 2, 0)
    cells = mask.labels[tuple(map(slice, low, indices.max(axis=0) + 3))]
    names, near = np.full(cells.shape, -1), np.zeros(cells.shape, bool)
    names[cells > 0], near[tuple((indices - low).T)] = labels.name_numbers(mask.to_mm(np.argwhere(cells) + low)), True
    layer = (names == thick) & ndimage.maximum_filter(names == thin, 3) & ndimage.maximum_filter(near, 5)
    cells[layer] = 0
    return mask.to_mm(np.argwhere(layer) + low)
