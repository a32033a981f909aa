"""Finds the steps in a coronary mask: the planes between two slices at which the vessels jump sideways.

A cardiac CT is scanned in slabs, one in each heartbeat. A jump leaves two ledges in the plane between two slabs, one
facing up and one down. A slanting vessel has such ledges too, but alike between all of its slices.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, LabelVolume, Tree, curves

SAMPLE_STEP_MM = 1.0
WINDOW_MM = 3.5
"""The ledges at a centerline point are those of the vessel within this distance."""
MIN_LEDGE_RATIO = 1.9
"""Both ledges of a step are this many times as large as those of the planes beside it."""
MIN_STEEPNESS = 0.6
"""One vessel shows a step only if the cosine of its angle to the slices' normal is this much. In one that runs along
the slices, the two cones of a stenosis make such ledges too."""
MIN_SHARED_RATIO = 1.2
"""A lesser ratio, in any vessel, is enough if it is reached in two places of one plane."""
MIN_APART_MM = 10.0
"""Those two places lie this far apart."""
USUAL_PERCENTILE = 93
"""Steps are rare, so this percentile of the planes' ratios is not theirs. It is under 1 unless the mask jumps often, as
where resampling to a coarser grid has skipped slices. Both thresholds then rise with it."""
ROUGHNESS_MM = 0.3
"""Any wall has ledges of about this, times the vessel's diameter."""
REACH_RADII = 1.0
"""A step disturbs the sections of the centerline points that lie within this many radii of its plane."""
SAME_SPACING = 0.01
"""Two axes whose spacings differ by less than this fraction may both lie within the slices."""


def slice_axis(mask: LabelVolume, superior: Floats) -> int:
    """Return the axis across the scan's slices: the one with a spacing of its own, or else the most `superior`."""
    is_across = np.isclose(np.roll(mask.spacing_mm, 1), np.roll(mask.spacing_mm, 2), rtol=SAME_SPACING)
    if is_across.sum() == 1:
        return int(is_across.argmax())
    return int(np.abs(curves.unit(mask.axes_mm) @ superior).argmax())


def find_steps(mask: LabelVolume, trees: Sequence[Tree], axis: int) -> Ints:
    """Return the indices along `axis` of the slices that have a step between them and the slice before."""
    lines = [curves.resample_by_step(branch.rows, SAMPLE_STEP_MM) for tree in trees for branch in tree.branches]
    rows = np.concatenate(lines)
    tangents = curves.unit(np.concatenate([np.gradient(line[:, XYZ], axis=0) for line in lines]))
    search = KDTree(rows[:, XYZ])
    pairs = search.sparse_distance_matrix(search, WINDOW_MM, output_type="ndarray")
    windows = csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])))
    diameters_mm = (windows @ (2 * rows[:, RADIUS]) / windows.sum(axis=1))[:, None]
    is_steep = np.abs(windows @ tangents @ curves.unit(mask.axes_mm[axis])) > MIN_STEEPNESS * windows.sum(axis=1)
    voxels = blocks.indices(mask.labels)
    face_mm2 = mask.voxel_mm**3 / mask.spacing_mm[axis]

    # Each of these arrays has a row for each point, and a column for each plane.
    to_planes_mm = _distances_to_planes(mask, rows, axis, np.arange(mask.labels.shape[axis]))
    ratios = np.where(to_planes_mm < np.maximum(diameters_mm / 4, SAMPLE_STEP_MM / 2), np.inf, 0)
    for facing in (-1, 1):
        widths_mm = windows @ _ledge_faces(mask, voxels, search, axis, facing) * face_mm2 / diameters_mm
        usual_mm = np.maximum(np.roll(widths_mm, 1, axis=1), np.roll(widths_mm, -1, axis=1))
        ratios = np.minimum(ratios, widths_mm / (usual_mm + ROUGHNESS_MM))

    ratios /= max(np.percentile(ratios.max(axis=0), USUAL_PERCENTILE), 1) ** 2
    steps = []
    for plane in np.flatnonzero(ratios.max(axis=0) > MIN_SHARED_RATIO):
        places_mm = rows[ratios[:, plane] > MIN_SHARED_RATIO, XYZ]
        is_plain = (ratios[is_steep, plane] > MIN_LEDGE_RATIO).any()
        if is_plain or curves.norm(np.ptp(places_mm, axis=0)) > MIN_APART_MM:
            steps.append(plane)
    return np.array(steps, int)


def _ledge_faces(mask: LabelVolume, voxels: Ints, search: KDTree, axis: int, facing: int) -> Ints:
    """Count the wall's voxel faces that look one way along an axis, by nearest centerline point and by plane."""
    beyond = voxels + facing * np.eye(3, dtype=int)[axis]
    exposed = voxels[mask.labels[tuple(beyond.T)] == 0]
    _, nearest = search.query(mask.to_mm(exposed))
    counts = np.zeros((search.n, mask.labels.shape[axis]), int)
    np.add.at(counts, (nearest, exposed[:, axis] + max(facing, 0)), 1)
    return counts


def _distances_to_planes(mask: LabelVolume, rows: Floats, axis: int, slices: Ints) -> Floats:
    """Return the distance in mm from each centerline point to the plane before each of these slices."""
    return np.abs(mask.to_indices(rows[:, XYZ])[:, [axis]] + 0.5 - slices) * mask.spacing_mm[axis]


def is_at_steps(mask: LabelVolume, rows: Floats, axis: int, steps: Ints) -> Bools:
    """Return which centerline points have their sections disturbed by the steps. Every vessel in a plane shares it."""
    reaches_mm = REACH_RADII * rows[:, [RADIUS]] + mask.spacing_mm[axis] / 2
    return (_distances_to_planes(mask, rows, axis, steps) < reaches_mm).any(axis=1)
