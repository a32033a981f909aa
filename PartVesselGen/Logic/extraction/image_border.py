"""Finds where vessels leave a mask's image, and where its border cuts along them."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.openings import Opening, Rim, opening_at
from PartVesselGen.Logic.vessels import RADIUS, SECTION, XYZ, Floats, LabelVolume, curves
from PartVesselGen.Logic.vessels.graph import component_labels

MAX_ELONGATION = 2.6
"""The largest reach of an opening, in radii of a circle of its area. A round vessel that leaves at 9 degrees has it."""
MIN_FLATNESS = 0.55
"""The least ratio of an opening's projected area to its area. It may span an edge or a corner of the image."""
CUT_RADII, CUT_LOSS = 0.75, 0.9
"""The border cuts a section if the cut is this many of its radii wide on each side, and leaves less than this share."""


def border_openings(mask: LabelVolume) -> tuple[list[Opening], Floats]:
    """Return the openings in the image's border, and its other vessel voxels as (x, y, z, distance from the wall)."""
    indices, vectors, depths = [np.zeros((0, 3), int)], [np.zeros((0, 3))], [np.zeros(0)]
    face_vectors = np.linalg.inv(mask.axes_mm).T * abs(np.linalg.det(mask.axes_mm))
    for sign, corner in zip((-1, 1), mask.image_box, strict=True):
        for axis, index in enumerate(corner):
            if 0 <= index < mask.labels.shape[axis] and (face := np.moveaxis(mask.labels, axis, 0)[index] > 0).any():
                indices.append(np.insert(np.argwhere(face), axis, index, axis=1))
                vectors.append(np.tile(sign * face_vectors[axis], (len(indices[-1]), 1)))
                depths.append(ndimage.distance_transform_edt(face, np.delete(mask.spacing_mm, axis))[face])
    voxels, area_vectors = np.concatenate(indices), np.concatenate(vectors)
    points, is_open, openings = mask.to_mm(voxels), np.zeros(len(voxels), bool), []
    adjacent = KDTree(voxels).query_pairs(1, np.inf, output_type="ndarray")
    patches = component_labels(adjacent[:, 0], adjacent[:, 1], len(voxels))
    for (members,) in ndimage.value_indices(patches).values() if len(voxels) else ():
        area = float(curves.norm(total := area_vectors[members].sum(axis=0)))
        reach = curves.norm(points[members] - points[members].mean(axis=0)).max()
        is_flat = area > MIN_FLATNESS * curves.norm(area_vectors[members]).sum()
        is_compact = is_flat and reach < MAX_ELONGATION * (area / np.pi) ** 0.5
        # In an image that is thinner than the patch is wide, a vessel cannot be told from a layer.
        is_compact = (
            is_compact and 2 * reach < np.abs(mask.axes_mm @ total) @ (np.ptp(mask.image_box, axis=0) + 1) / area
        )
        if is_compact and (opening := opening_at(mask, Rim(points[members], total / area, area, False))):
            openings.append(opening)
            is_open[members] = True
    return openings, np.column_stack([points, np.concatenate(depths)])[~is_open]


def bridge_cut_sections(lines: Sequence[Floats], border: Floats, voxel_mm: float) -> None:
    """Where the border takes part of a line's sections, mark them as not measured and interpolate the radius."""
    if not len(border):
        return
    search = KDTree(border[:, XYZ])
    for rows in lines:
        distances, near = search.query(rows[:, XYZ], [*range(1, min(len(border), 12) + 1)])
        is_cut = distances[:, 0] < 1.2 * rows[:, RADIUS] + voxel_mm
        is_cut &= border[near, RADIUS].max(axis=1) > CUT_RADII * rows[:, RADIUS]
        if is_cut.any() and len(whole := np.flatnonzero(~is_cut)):
            radii = np.interp(np.arange(len(rows)), whole, rows[whole, RADIUS])
            lost = np.flatnonzero(is_cut & (rows[:, RADIUS] < CUT_LOSS * radii))
            rows[lost, RADIUS], rows[np.ix_(lost, SECTION)] = radii[lost], np.nan
