"""Removes the aorta from a coronary mask or from centerlines, and locates the ostia on its wall."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.ostia import OTHER_VESSELS
from PartVesselGen.Logic.extraction.aortic_contacts import NEIGHBOURS, find_ostia
from PartVesselGen.Logic.extraction.openings import Rim
from PartVesselGen.Logic.extraction.wide_bodies import (
    MAX_BALL_RADIUS_MM,
    MIN_AORTA_RADIUS_MM,
    components_within,
    find_wide_bodies,
)
from PartVesselGen.Logic.formats import blocks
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
    make_rows,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.connections import whole_network
from PartVesselGen.Logic.vessels.graph import Network, cut_loops
from PartVesselGen.Logic.vessels.rewiring import named_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores
from PartVesselGen.Logic.vessels.sphere_search import within_spheres

MIN_ARTERY_MM = 5.0
"""Leftover components that extend less than this from an adult's aorta are its sharp edges, not arteries."""
COARSE_SPACING_MM = 1.0
"""The mask is subsampled to about this spacing to locate the aorta. A coarser mask is left as it is."""
MAX_COARSE_VOXELS = 40_000
"""The spacing is wider if the subsampled lumen would have more voxels than this."""
MAX_VOXEL_MM = 2.0
"""A mask with larger voxels shows no coronaries."""
MAX_TIP_RADIUS_MM = 1.8
"""A coronary tree narrows to less than this. The arteries of an adult's arch, and the descending aorta, do not."""
MAX_TIP_RATIO = 2.0
"""The tips of a heart's trees differ by less than this factor, which tells a child's coronaries from its arch."""
MAX_GRAFT_RADIUS_MM = 3.0
"""A graft, or the stump of an occluded artery, narrows to less than this."""
HEART_MARGIN_SPANS = 0.4
"""A graft or a stump comes this near to the coronaries, in spans of the longest tree."""
SINUS_SLOPE = 0.25
"""A centerline is still in the aortic sinus while its radius falls faster than this, in mm per mm."""
MAX_CHEST_MM = 1000.0
"""An input larger than this has the wrong unit, and all of it would be taken for an aorta."""
NO_CORONARY = f"it holds the aorta or a chamber, but no coronary artery. Check the labels. {OTHER_VESSELS}"
AORTA_LEFT_OUT = "The aorta was found and left out."


def without_aorta(volume: LabelVolume) -> tuple[LabelVolume, list[Rim]]:
    """Return the mask without the aorta, and the rim (ostium) at which each artery was attached to the aorta.

    The aorta is the morphological opening of the mask by a ball, without the aneurysms that also hold that ball.
    """
    lumen = _coarse_lumen(volume)
    bodies = None if lumen is None else find_wide_bodies(lumen)
    if lumen is None or bodies is None:
        return volume, []
    ball_mm = bodies.ball_radius_mm
    min_artery_mm = MIN_ARTERY_MM * ball_mm / MAX_BALL_RADIUS_MM
    centres = volume.to_indices(lumen.rows[bodies.is_aortic, XYZ])
    margin = (ball_mm + 2 * min_artery_mm + 2 * volume.diagonal_mm) / volume.spacing_mm
    low = np.maximum(centres.min(axis=0) - margin, 0).astype(int)
    box = tuple(map(slice, low, (centres.max(axis=0) + margin + 1).astype(int)))
    grid = replace(volume, labels=volume.labels[box], origin_mm=volume.to_mm(low))
    inside = grid.labels > 0

    # The morphological opening is an erosion and a dilation, each by a distance transform.
    # Where the image's border cuts the aorta, the ball may reach beyond it, or the cut's sharp edge would be left.
    is_in_image = np.zeros_like(inside)
    is_in_image[tuple(map(slice, *np.maximum(volume.image_box - low + [[0], [1]], 0)))] = True
    eroded = inside & (ndimage.distance_transform_edt(inside | ~is_in_image, volume.spacing_mm) > ball_mm)
    if bodies.is_aneurysmal.any():
        eroded[eroded] = ~within_spheres(grid.to_mm(np.argwhere(eroded)), lumen.rows[bodies.is_aneurysmal], 0.0)
    if not eroded.any():
        return volume, []
    to_aorta_mm = ndimage.distance_transform_edt(~eroded, volume.spacing_mm) - ball_mm

    # The opening misses the roughness of the aortic wall, so a layer one diagonal thick goes with it.
    pieces, count = ndimage.label(inside & (to_aorta_mm > volume.diagonal_mm), NEIGHBOURS)
    extents_mm = np.array([0, *ndimage.maximum(to_aorta_mm, pieces, np.arange(1, count + 1))])
    arteries = (extents_mm > min_artery_mm + volume.diagonal_mm)[pieces]
    contacts = arteries & (to_aorta_mm < 2 * volume.diagonal_mm)
    ostia = find_ostia(grid, arteries, contacts, ball_mm)

    # An artery that runs along the wall gets back the part of its lumen that lies in that layer.
    for ostium in ostia:
        contacts[tuple(ostium.T)] = False
    arteries |= ndimage.binary_dilation(contacts, iterations=2, mask=inside & (to_aorta_mm > 0))
    labels = volume.labels.copy()
    labels[box][~arteries] = 0
    if not labels.any():
        raise InputError(NO_CORONARY)
    return replace(volume, labels=labels).cropped_and_reoriented(), _ostial_rims(grid, ostia, eroded)


def _coarse_lumen(volume: LabelVolume) -> Network | None:
    """Return a graph of the subsampled mask's voxels. Where the lumen is wide, their radii are the depths inside it.

    Return None if it is nowhere as wide as an aorta, or if its size or spacing is implausible for a chest scan.
    """
    if (volume.spacing_mm * volume.labels.shape).max() > MAX_CHEST_MM or volume.voxel_mm > MAX_VOXEL_MM:
        return None
    least_spacing_mm = volume.voxel_mm * (np.count_nonzero(volume.labels) / MAX_COARSE_VOXELS) ** (1 / 3)
    strides = np.maximum(np.rint(max(COARSE_SPACING_MM, least_spacing_mm) / volume.spacing_mm), 1).astype(int)
    spacing_mm = strides * volume.spacing_mm
    coarse = volume.labels[:: strides[0], :: strides[1], :: strides[2]] > 0
    # Wherever a ball fits, so does a cube inside it, and erosion by a cube is fast.
    cube_side = np.maximum(1.15 * MIN_AORTA_RADIUS_MM // spacing_mm, 1).astype(int)
    centres = np.argwhere(ndimage.minimum_filter(coarse, cube_side, mode="constant"))
    if not len(centres):
        return None
    box = tuple(map(slice, np.maximum(centres.min(axis=0) - cube_side, 0), centres.max(axis=0) + cube_side + 1))
    depths_mm = np.zeros(coarse.shape)
    depths_mm[box] = ndimage.distance_transform_edt(np.pad(coarse[box], 1), spacing_mm)[1:-1, 1:-1, 1:-1]

    # A coarse voxel belongs to the graph if any voxel within it is lumen, so that thin arteries stay connected.
    coarse[tuple((blocks.indices(volume.labels) // strides).T)] = True
    voxels = np.argwhere(coarse)
    edges = KDTree(voxels).query_pairs(1.0, output_type="ndarray")
    return Network(make_rows(volume.to_mm(voxels * strides), depths_mm[coarse]), edges)


def _ostial_rims(grid: LabelVolume, ostia: Sequence[Ints], eroded: Bools) -> list[Rim]:
    """Return a rim for the voxels of each ostium, facing the eroded aorta."""
    eroded_surface_mm = grid.to_mm(np.argwhere(eroded & ~ndimage.binary_erosion(eroded)))
    search = KDTree(eroded_surface_mm)
    rims = []
    for indices in ostia:
        points_mm = grid.to_mm(indices)
        _, nearest = search.query(points_mm)
        normal = curves.unit((eroded_surface_mm[nearest] - points_mm).mean(axis=0))
        area_mm2 = len(points_mm) * grid.voxel_mm**3 / grid.diagonal_mm  # The layer is one diagonal thick.
        rims.append(Rim(points_mm, normal, area_mm2, is_certain=True))
    return rims


def centerlines_without_aorta(case: Case) -> tuple[Case, Floats]:
    """Remove the aorta and its non-coronary branches from a case of centerlines.

    Also return the positions of the ends that were attached to the aorta: the trees' roots, and the grafts' inlets.
    """
    network, names = whole_network(case.trees + case.loose, case.connections)
    rows = network.rows
    bodies = None if max(tree.span_mm for tree in case.pieces) > MAX_CHEST_MM else find_wide_bodies(network)
    if bodies is None:
        return case, np.zeros((0, 3))
    # An artery that only passes through the aorta's spheres is not connected to their centres there.
    components = components_within(network, within_spheres(rows[:, XYZ], rows[bodies.is_aortic], 0.0))
    is_aorta = np.isin(components, components[bodies.is_aortic])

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
    tips_mm = np.array([tree.branches[tip].points_mm[-1] for tree in trees for tip in tree.tips])
    to_cut_mm, _ = KDTree(rows[is_cut_off, XYZ]).query(tips_mm)
    case = replace(case, trees=with_tree_names(trees), loose=(), connections=()).warned(AORTA_LEFT_OUT)
    return case, np.vstack([roots_mm[to_aorta_mm < 2 * MIN_ARTERY_MM], tips_mm[to_cut_mm < curves.TINY]])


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
    """Drop the aorta's other branches: the pieces that never get as thin as coronaries, and are no graft or stump."""
    tip_radii_mm = {tree: np.percentile(tree.rows[:, RADIUS], 10) for tree in pieces}
    candidates = [tree for tree in pieces if tip_radii_mm[tree] < MAX_TIP_RADIUS_MM]
    if not candidates:
        return list(pieces)
    longest = max(candidates, key=lambda tree: tree.length_mm)
    coronaries = [tree for tree in candidates if tip_radii_mm[tree] <= MAX_TIP_RATIO * tip_radii_mm[longest]]
    search = KDTree(np.concatenate([tree.rows[:, XYZ] for tree in coronaries]))
    margin_mm = HEART_MARGIN_SPANS * longest.span_mm
    thin = [tree for tree in pieces if tip_radii_mm[tree] < MAX_GRAFT_RADIUS_MM]
    return [tree for tree in thin if search.query(tree.rows[:, XYZ])[0].min() < margin_mm]
