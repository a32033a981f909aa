"""Removes the aorta from a coronary mask or from centerlines, and locates the ostia on its wall."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.ostia import OTHER_VESSELS
from PartVesselGen.Logic.extraction.openings import Rim
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import (
    RADIUS,
    XYZ,
    Bools,
    Case,
    Floats,
    Ints,
    LabelVolume,
    Tree,
    curves,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.collisions import within_spheres
from PartVesselGen.Logic.vessels.connections import whole_network
from PartVesselGen.Logic.vessels.graph import Network, component_labels, cut_loops
from PartVesselGen.Logic.vessels.rewiring import named_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores

BALL_RADIUS_MM = 6.0
"""The radius of the ball for the morphological opening. It fits inside any aortic root, but no coronary artery."""
MIN_ARTERY_MM = 5.0
"""Leftover components that extend less than this from the opened aorta are its sharp edges, not arteries."""
COARSE_SPACING_MM = 2.0
"""The mask is subsampled to about this spacing to locate the aorta. A coarser mask is left as it is."""
MAX_TIP_RADIUS_MM = 1.8
"""A coronary narrows to less than this somewhere. The arteries of the arch, and the descending aorta, do not."""
SINUS_SLOPE = 0.25
"""A centerline is still in the aortic sinus while its radius falls faster than this, in mm per mm."""
MAX_CHEST_MM = 1000.0
"""An input larger than this has the wrong unit, and all of it would be taken for an aorta."""
NO_CORONARY = f"it holds the aorta or a chamber, but no coronary artery. Check the labels. {OTHER_VESSELS}"
AORTA_LEFT_OUT = "The aorta was found and left out."


def without_aorta(volume: LabelVolume) -> tuple[LabelVolume, list[Rim]]:
    """Return the mask without the aorta, and the rim (ostium) at which each artery was attached to the aorta.

    The aorta is taken to be the morphological opening of the mask by a ball of `BALL_RADIUS_MM`.
    """
    bounds = _box_around_aorta(volume)
    if bounds is None:
        return volume, []
    low, high = bounds
    box = tuple(map(slice, low, high))
    inside = volume.labels[box] > 0

    # The morphological opening is an erosion and a dilation, each by a distance transform.
    eroded = ndimage.distance_transform_edt(inside, volume.spacing_mm) > BALL_RADIUS_MM
    if not eroded.any():
        return volume, []
    to_aorta_mm = ndimage.distance_transform_edt(~eroded, volume.spacing_mm) - BALL_RADIUS_MM - volume.diagonal_mm

    arteries, count = ndimage.label(inside & (to_aorta_mm > 0), np.ones((3, 3, 3)))
    extents_mm = np.array([0, *ndimage.maximum(to_aorta_mm, arteries, np.arange(1, count + 1))])
    arteries[extents_mm[arteries] < MIN_ARTERY_MM] = 0
    labels = volume.labels.copy()
    labels[box][arteries == 0] = 0
    if not labels.any():
        raise InputError(NO_CORONARY)

    ostia = np.where(to_aorta_mm < volume.diagonal_mm, arteries, 0)
    return replace(volume, labels=labels).cropped_and_reoriented(), _ostial_rims(volume, ostia, eroded, low)


def _box_around_aorta(volume: LabelVolume) -> tuple[Ints, Ints] | None:
    """Return the start and stop indices of a box around every place where the ball may fit inside the mask.

    Return None if there is no such place, or if the mask's size or spacing is implausible for a chest scan.
    """
    if (volume.spacing_mm * volume.labels.shape).max() > MAX_CHEST_MM or volume.voxel_mm > COARSE_SPACING_MM:
        return None
    strides = np.maximum(COARSE_SPACING_MM // volume.spacing_mm, 1).astype(int)
    coarse = volume.labels[:: strides[0], :: strides[1], :: strides[2]] > 0
    # Wherever the ball fits, so does a cube inside it, and erosion by a cube is fast.
    cube_side = np.maximum(0.9 * BALL_RADIUS_MM // (strides * volume.spacing_mm), 1).astype(int)
    centres = np.argwhere(ndimage.minimum_filter(coarse, cube_side + 1, mode="constant")) * strides
    if not len(centres):
        return None
    margin = np.ceil((BALL_RADIUS_MM + 2 * MIN_ARTERY_MM) / volume.spacing_mm).astype(int)
    return np.maximum(centres.min(axis=0) - margin, 0), centres.max(axis=0) + margin


def _ostial_rims(volume: LabelVolume, ostia: Ints, eroded: Bools, low: Ints) -> list[Rim]:
    """Return a rim for each label of `ostia`, facing the eroded aorta. Both arrays start at the index `low`."""
    eroded_surface_mm = volume.to_mm(np.argwhere(eroded & ~ndimage.binary_erosion(eroded)) + low)
    search = KDTree(eroded_surface_mm)
    rims = []
    for indices in ndimage.value_indices(ostia, ignore_value=0).values():
        points_mm = volume.to_mm(np.column_stack(indices) + low)
        _, nearest = search.query(points_mm)
        normal = curves.unit((eroded_surface_mm[nearest] - points_mm).mean(axis=0))
        area_mm2 = len(points_mm) * volume.voxel_mm**3 / volume.diagonal_mm  # The layer is one diagonal thick.
        rims.append(Rim(points_mm, normal, area_mm2, is_certain=True))
    return rims


def centerlines_without_aorta(case: Case) -> tuple[Case, Floats]:
    """Remove the aorta and its non-coronary branches from a case of centerlines.

    Also return the positions of the tree roots that were attached to the aorta.
    """
    network, names = whole_network(case.trees + case.loose, case.connections)
    rows = network.rows
    is_wide = rows[:, RADIUS] > BALL_RADIUS_MM
    if not is_wide.any() or max(tree.span_mm for tree in case.pieces) > MAX_CHEST_MM:
        return case, np.zeros((0, 3))
    # Only the widest stretch is the aorta. Another would be a giant aneurysm.
    aortic_spheres = rows[_connected_to_widest(network, is_wide)]
    is_aorta = _connected_to_widest(network, within_spheres(rows[:, XYZ], aortic_spheres, 0.0))

    forest, _ = cut_loops(Network(rows, network.edges[~is_aorta[network.edges].any(axis=1)]))
    # A tree is rooted where it was cut off, and the inlet score, scaled down, only breaks ties.
    is_cut_off = forest.degrees < network.degrees
    root_preference = is_cut_off.astype(float) + inlet_scores(forest) / 1e3
    trees = [_without_sinus(tree) for tree in named_trees(forest, names, root_preference)]
    trees = without_arch_branches([tree for tree in trees if tree.length_mm > MIN_ARTERY_MM])
    if not trees:
        raise InputError(NO_CORONARY)

    roots_mm = np.array([tree.root_mm for tree in trees])
    to_aorta_mm, _ = KDTree(rows[is_aorta, XYZ]).query(roots_mm)
    case = replace(case, trees=with_tree_names(trees), loose=(), connections=()).warned(AORTA_LEFT_OUT)
    return case, roots_mm[to_aorta_mm < 2 * MIN_ARTERY_MM]


def _connected_to_widest(network: Network, is_selected: Bools) -> Bools:
    """Return which points can be reached from the network's widest point through selected points alone."""
    edges = network.edges[is_selected[network.edges].all(axis=1)]
    components = component_labels(edges[:, 0], edges[:, 1], len(network.rows))
    return components == components[network.rows[:, RADIUS].argmax()]


def _without_sinus(tree: Tree) -> Tree:
    """Trim the start of a tree that lies in the aortic sinus, by at most half of its first branch."""
    if len(tree.children[-1]) != 1:
        return tree
    first = tree.branches[0]
    arcs_mm = curves.arc_lengths(first.rows)
    radii_mm = first.radii_mm
    radii_ahead_mm = np.interp(arcs_mm + radii_mm / 2, arcs_mm, radii_mm)
    is_narrowing = radii_mm - radii_ahead_mm > SINUS_SLOPE * radii_mm / 2
    section_includes_aorta = first.areas_mm2 > 2 * np.pi * radii_mm**2
    # Count the leading points that are in the sinus: argmin finds the first False.
    sinus_count = int(np.append(is_narrowing | section_includes_aorta, False).argmin())
    start = min(sinus_count, len(arcs_mm) // 2 - 1)
    return replace(tree, branches=(replace(first, rows=first.rows[start:]), *tree.branches[1:]))


def without_arch_branches(pieces: Sequence[Tree]) -> list[Tree]:
    """Drop the pieces that are too thick for coronaries, unless that leaves fewer than two."""
    thin = [tree for tree in pieces if np.percentile(tree.rows[:, RADIUS], 10) < MAX_TIP_RADIUS_MM]
    return thin if len(thin) > 1 else list(pieces)
