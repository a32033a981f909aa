"""Finds where vessels leave a mask's image, and where its border cuts along them."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.openings import Opening, Rim, opening_at
from PartVesselGen.Logic.vessels import RADIUS, SECTION, XYZ, Floats, Ints, LabelVolume, curves
from PartVesselGen.Logic.vessels.graph import component_labels

MAX_REACH_RADII = 2.6
"""The largest distance from an opening's centre to its edge, in radii of a circle of the same area. A round vessel that
leaves the image at 9 degrees to the border reaches this limit."""
MIN_PROJECTED_FRACTION = 0.55
"""The least ratio of an opening's projected area to its area. It may span an edge or a corner of the image."""
MIN_CUT_RADII = 0.75
"""The border cuts a section if the cut is this many of the section's radii wide on each side."""
MAX_REMAINING_FRACTION = 0.9
"""A cut section is replaced if its radius is less than this fraction of the one interpolated from whole sections."""
NEAR_VOXELS = 12
"""The width of a cut is read from this many border voxels around a centerline point."""


def border_openings(mask: LabelVolume) -> tuple[list[Opening], Floats]:
    """Return the openings where vessels leave the image, and the voxels where its border cuts a vessel lengthwise.

    Each cut voxel is a row (x, y, z, distance from the wall).
    """
    voxels, area_vectors, depths_mm = _border_voxels(mask)
    if not len(voxels):
        return [], np.zeros((0, 4))
    points_mm = mask.to_mm(voxels)
    adjacent = KDTree(voxels).query_pairs(1, np.inf, output_type="ndarray")
    patches = component_labels(adjacent[:, 0], adjacent[:, 1], len(voxels))

    openings = []
    is_open = np.zeros(len(voxels), bool)
    for (members,) in ndimage.value_indices(patches).values():
        opening = _patch_opening(mask, points_mm[members], area_vectors[members])
        if opening is not None:
            openings.append(opening)
            is_open[members] = True
    return openings, np.column_stack([points_mm, depths_mm])[~is_open]


def _border_voxels(mask: LabelVolume) -> tuple[Ints, Floats, Floats]:
    """Return the vessel voxels on the image's six faces: indices, outward area vectors and distances from the wall.

    The distances are measured within the face.
    """
    indices = [np.zeros((0, 3), int)]
    area_vectors = [np.zeros((0, 3))]
    depths_mm = [np.zeros(0)]
    # Row i is normal to the voxel face across axis i, and its length is that face's area.
    face_vectors = np.linalg.inv(mask.axes_mm).T * abs(np.linalg.det(mask.axes_mm))
    for sign, corner in zip((-1, 1), mask.image_box, strict=True):
        for axis, index in enumerate(corner):
            if not 0 <= index < mask.labels.shape[axis]:
                continue
            face = np.moveaxis(mask.labels, axis, 0)[index] > 0
            if not face.any():
                continue
            pixels = np.argwhere(face)
            indices.append(np.insert(pixels, axis, index, axis=1))
            area_vectors.append(np.tile(sign * face_vectors[axis], (len(pixels), 1)))
            depths_mm.append(ndimage.distance_transform_edt(face, np.delete(mask.spacing_mm, axis))[face])
    return np.concatenate(indices), np.concatenate(area_vectors), np.concatenate(depths_mm)


def _patch_opening(mask: LabelVolume, points_mm: Floats, area_vectors: Floats) -> Opening | None:
    """Return the opening at a connected patch of border voxels, or None if no vessel leaves the image there."""
    total_vector = area_vectors.sum(axis=0)
    area_mm2 = float(curves.norm(total_vector))
    if area_mm2 <= MIN_PROJECTED_FRACTION * curves.norm(area_vectors).sum():
        return None
    rim = Rim(points_mm, total_vector / area_mm2, area_mm2, is_certain=False)
    if rim.reach_mm >= MAX_REACH_RADII * rim.radius_mm:
        return None
    # In an image that is thinner than the patch is wide, a vessel cannot be told from a layer.
    image_shape = np.ptp(mask.image_box, axis=0) + 1
    image_thickness_mm = np.abs(mask.axes_mm @ total_vector) @ image_shape / area_mm2
    if image_thickness_mm <= 2 * rim.reach_mm:
        return None
    return opening_at(mask, rim)


def interpolate_cut_sections(lines: Sequence[Floats], cut_voxels: Floats, voxel_mm: float) -> None:
    """Where the border takes part of a line's sections, mark them as not measured and interpolate the radius.

    The lines are changed in place. `cut_voxels` is the second result of `border_openings`.
    """
    if not len(cut_voxels):
        return
    search = KDTree(cut_voxels[:, XYZ])
    # Given a list of ranks, the query keeps two dimensions even for one neighbour.
    ranks = list(range(1, min(len(cut_voxels), NEAR_VOXELS) + 1))
    for rows in lines:
        distances_mm, near = search.query(rows[:, XYZ], ranks)
        is_at_border = distances_mm[:, 0] < 1.2 * rows[:, RADIUS] + voxel_mm
        is_cut = is_at_border & (cut_voxels[near, RADIUS].max(axis=1) > MIN_CUT_RADII * rows[:, RADIUS])
        if is_cut.all() or not is_cut.any():
            continue
        whole = np.flatnonzero(~is_cut)
        radii_mm = np.interp(np.arange(len(rows)), whole, rows[whole, RADIUS])
        replaced = np.flatnonzero(is_cut & (rows[:, RADIUS] < MAX_REMAINING_FRACTION * radii_mm))
        rows[replaced, RADIUS] = radii_mm[replaced]
        rows[np.ix_(replaced, SECTION)] = np.nan
