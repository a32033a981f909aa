"""Removes the aorta from a coronary mask or from centerlines, and locates the ostia on its wall."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.ostia import OTHER_VESSELS
from PartVesselGen.Logic.extraction.openings import Rim
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Case, Floats, LabelVolume, Tree, curves, with_tree_names
from PartVesselGen.Logic.vessels.collisions import within_spheres
from PartVesselGen.Logic.vessels.connections import whole_network
from PartVesselGen.Logic.vessels.graph import Network, component_labels, cut_loops
from PartVesselGen.Logic.vessels.rewiring import named_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores

BALL_RADIUS_MM = 6.0
"""The radius of the ball used for the opening. It fits inside any aortic root, but inside no coronary artery."""
RIM_MM = 5.0
"""Leftover components that extend less than this from the opened aorta are its sharp edges, not arteries."""
COARSE_SPACING_MM = 2.0
MAX_TIP_RADIUS_MM = 1.8
"""A coronary narrows to less than this somewhere. The arteries of the arch, and the descending aorta, do not."""
FUNNEL_SLOPE = 0.25
"""A centerline is still in the aortic sinus while its radius falls faster than this, in mm per mm."""
MAX_CHEST_MM = 1000.0
"""Anything larger has the wrong unit, and all of it would be taken for an aorta."""
NO_CORONARY = f"it holds the aorta or a chamber, but no coronary artery. Check the labels. {OTHER_VESSELS}"
AORTA_LEFT_OUT = "The aorta was found and left out."


def without_aorta(volume: LabelVolume) -> tuple[LabelVolume, list[Rim]]:
    """Return the mask without what a ball fits into, and the rim at which each artery was attached to that."""
    if (volume.spacing_mm * volume.labels.shape).max() > MAX_CHEST_MM or volume.voxel_mm > COARSE_SPACING_MM:
        return volume, []
    strides = np.maximum(COARSE_SPACING_MM // volume.spacing_mm, 1).astype(int)
    coarse = volume.labels[:: strides[0], :: strides[1], :: strides[2]] > 0
    cube = np.maximum(0.9 * BALL_RADIUS_MM // (strides * volume.spacing_mm), 1).astype(int)
    seeds = np.argwhere(ndimage.minimum_filter(coarse, cube + 1, mode="constant")) * strides
    if not len(seeds):
        return volume, []
    margin = np.ceil((BALL_RADIUS_MM + 2 * RIM_MM) / volume.spacing_mm).astype(int)
    low = np.maximum(seeds.min(axis=0) - margin, 0)
    box = tuple(map(slice, low, seeds.max(axis=0) + margin))
    inside = volume.labels[box] > 0

    def distances(to: Bools) -> Floats:
        return ndimage.distance_transform_edt(~to, volume.spacing_mm)

    core = distances(~inside) > BALL_RADIUS_MM
    if not core.any():
        return volume, []
    clearance = distances(core) - BALL_RADIUS_MM - volume.diagonal_mm
    components, count = ndimage.label(inside & (clearance > 0), np.ones((3, 3, 3)))
    extents = np.array([0, *ndimage.maximum(clearance, components, np.arange(1, count + 1))])
    components[extents[components] < RIM_MM] = 0
    labels = volume.labels.copy()
    labels[box][components == 0] = 0
    if not labels.any():
        raise InputError(NO_CORONARY)
    contacts = components * (clearance < volume.diagonal_mm)
    centres, rims = KDTree(volume.to_mm(np.argwhere(core & ~ndimage.binary_erosion(core)) + low)), []
    for indices in ndimage.value_indices(contacts, ignore_value=0).values():
        points = volume.to_mm(np.column_stack(indices) + low)
        normal = curves.unit((centres.data[centres.query(points)[1]] - points).mean(axis=0))
        rims.append(Rim(points, normal, len(points) * volume.voxel_mm**3 / volume.diagonal_mm, True))
    return replace(volume, labels=labels).tidied(), rims


def centerlines_without_aorta(case: Case) -> tuple[Case, Floats]:
    """Return a case of centerlines without its aorta and that one's other branches, and where each artery began."""
    network, names = whole_network(case.trees + case.loose, case.connections)
    rows, is_wide = network.rows, network.rows[:, RADIUS] > BALL_RADIUS_MM
    if not is_wide.any() or max(tree.span_mm for tree in case.pieces) > MAX_CHEST_MM:
        return case, np.zeros((0, 3))
    # Only the widest stretch is the aorta. Another would be a giant aneurysm.
    edges = network.edges[is_wide[network.edges].all(axis=1)]
    stretches = component_labels(edges[:, 0], edges[:, 1], len(rows))
    is_aorta = within_spheres(rows[:, XYZ], rows[stretches == stretches[rows[:, RADIUS].argmax()]], 0.0)
    edges = network.edges[is_aorta[network.edges].all(axis=1)]
    stretches = component_labels(edges[:, 0], edges[:, 1], len(rows))
    is_aorta = stretches == stretches[rows[:, RADIUS].argmax()]
    forest = cut_loops(Network(rows, network.edges[~is_aorta[network.edges].any(axis=1)]))[0]
    starts = 1.0 * (forest.degrees < network.degrees)
    trees = [_past_sinus(tree) for tree in named_trees(forest, names, starts + inlet_scores(forest) / 1e3)]
    if not (trees := without_arch_branches([tree for tree in trees if tree.length_mm > RIM_MM])):
        raise InputError(NO_CORONARY)
    case = replace(case, trees=with_tree_names(trees), loose=(), connections=()).warned(AORTA_LEFT_OUT)
    attached = KDTree(rows[is_aorta, XYZ]).query(roots := np.array([tree.root_mm for tree in trees]))[0] < 2 * RIM_MM
    return case, roots[attached]


def _past_sinus(tree: Tree) -> Tree:
    first = tree.branches[0]
    arcs, radii = curves.arc_lengths(first.rows), first.radii_mm
    is_funnel = radii - np.interp(arcs + radii / 2, arcs, radii) > FUNNEL_SLOPE * radii / 2
    is_funnel |= first.areas_mm2 > 2 * np.pi * radii**2  # The section still takes in the aorta.
    start = min(int(np.append(is_funnel, False).argmin()), len(arcs) // 2 - 1) * (len(tree.children[-1]) == 1)
    return replace(tree, branches=(replace(first, rows=first.rows[start:]), *tree.branches[1:]))


def without_arch_branches(pieces: Sequence[Tree]) -> list[Tree]:
    """Drop the pieces that are too thick for coronaries, unless that leaves fewer than two."""
    thin = [tree for tree in pieces if np.percentile(tree.rows[:, RADIUS], 10) < MAX_TIP_RADIUS_MM]
    return thin if len(thin) > 1 else list(pieces)
