"""The extraction pipeline: skeletonise a mask, refine the centerlines, bridge gaps, then root and name the trees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.ostia import SPAN_MM, with_ostia
from PartVesselGen.Logic.extraction.aorta import without_aorta
from PartVesselGen.Logic.extraction.labelling import named_from_labels, vessels_only
from PartVesselGen.Logic.extraction.refine import refine
from PartVesselGen.Logic.extraction.topology import bridge_gaps, skeleton_trees
from PartVesselGen.Logic.extraction.vmtk import centred_with_vmtk, vmtk_installed
from PartVesselGen.Logic.extraction.voxel_graph import build_voxel_graph, check_vessel_voxels
from PartVesselGen.Logic.formats.labels import Labels
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.subprocess_worker import WorkerLost
from PartVesselGen.Logic.vessels import (
    BRIDGED,
    RADIUS,
    XYZ,
    Bools,
    Case,
    Floats,
    LabelVolume,
    Quality,
    Tree,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.volume import RunLengthMask

METHODS = ("vmtk", "voxel")
LOOSE_FRACTION = 0.15
"""A component shorter than this fraction of the longest one is kept as a loose fragment rather than as a tree."""
POOR_COVERAGE = 0.95


def choose_method(method: str | None) -> str:
    if method is None:
        return "vmtk" if vmtk_installed() else "voxel"
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if method == "vmtk" and not vmtk_installed():
        raise InputError("VMTK is not installed. Install it, or use `method=voxel`.")
    return method


def extract_case(
    volume: LabelVolume,
    method: str | None = None,
    *,
    coronary: bool = False,
    labels: Labels | None = None,
    max_gap_mm: float | None = None,
    inlets_mm: Floats | None = None,
) -> Case:
    """Extract centerline trees from a volume cropped by `LabelVolume.tidied`. `inlets_mm` hints at coronary ostia."""
    volume = vessels_only(volume, labels) if labels else volume
    check_vessel_voxels(volume, may_hold_heart=coronary)
    volume, to_ras, shift_mm = volume.in_canonical_frame()
    ostia = np.zeros((0, 3))
    if coronary and (volume.spacing_mm * volume.labels.shape).max() < 2 * SPAN_MM[1]:
        volume, ostia = without_aorta(volume)
    method = choose_method(method)
    mask = replace(volume, labels=(volume.labels > 0).view(np.uint8))
    volume = volume if labels else mask  # A whole-body scan's box takes hundreds of MB.
    voxels = build_voxel_graph(mask)
    skeleton, quality = skeleton_trees(voxels)
    case = case_of_pieces(refine(skeleton, voxels) if skeleton else [], quality, mask, max_gap_mm)
    if len(ostia):
        case = case.warned("The aorta was found in the mask and left out.")
    if labels:
        case = case.with_pieces(named_from_labels(case.pieces, volume, labels))
    if coronary:
        inlets = np.concatenate([ostia @ to_ras.T + shift_mm, np.zeros((0, 3)) if inlets_mm is None else inlets_mm])
        back = np.linalg.inv(to_ras)
        case = with_ostia(case.transformed(to_ras, shift_mm), inlets).transformed(back, -back @ shift_mm)
    if method == "vmtk":
        try:
            case = case.with_pieces(centred_with_vmtk(case.pieces, mask))
        except WorkerLost as loss:
            case, method = case.warned(f"VMTK {loss}, so the voxel method was used."), "voxel"
    rows = np.concatenate([tree.rows for tree in case.pieces])
    covered = covered_fraction(voxels.points_mm, rows[rows[:, BRIDGED] == 0], mask.diagonal_mm)
    provenance = {"method": method} | ({"names": "labels"} if labels else {})
    case = replace(with_coverage(case, covered), provenance=provenance, mask=RunLengthMask.of(mask))
    return case.transformed(to_ras, shift_mm)


def with_coverage(case: Case, covered: float) -> Case:
    """Record the fraction of the mask that the centerlines cover, with a warning if it is low."""
    if covered < POOR_COVERAGE:
        case = case.warned(f"The centerlines cover only {covered:.0%} of the mask, so part of it is not a round tube.")
    return replace(case, quality=replace(case.quality, mask_covered=covered))


def case_of_pieces(traced: Sequence[Tree], quality: Quality, grid: LabelVolume, max_gap_mm: float | None) -> Case:
    """Build a case from traced components: bridge their gaps, and separate the main trees from loose fragments."""
    if not traced:
        raise InputError("the mask holds only specks, none long enough for a centerline. Check it.")
    pieces = sorted(bridge_gaps(traced, grid.voxel_mm, max_gap_mm), key=lambda tree: -tree.length_mm)
    shortest_mm = LOOSE_FRACTION * pieces[0].length_mm
    count = sum(tree.length_mm >= shortest_mm for tree in pieces)
    quality = replace(quality, pieces_bridged=len(traced) - len(pieces))
    return Case(
        "", with_tree_names(pieces[:count]), with_tree_names(pieces[count:], "loose"), grid.case_origin, quality
    )


def covered_fraction(voxels_mm: Floats, spheres: Floats, diagonal_mm: float) -> float:
    """Return the fraction of voxel centres inside the spheres (x, y, z, radius), each grown by one voxel diagonal."""
    return float(within_spheres(voxels_mm, spheres, diagonal_mm).mean()) if len(spheres) else 0.0


def within_spheres(points_mm: Floats, spheres: Floats, growth_mm: float) -> Bools:
    # Lifting the centres to 4D turns "inside any sphere" into one nearest-neighbour query of radius `largest`.
    reach = spheres[:, RADIUS] + growth_mm
    largest = reach.max()
    lifted = KDTree(np.column_stack([spheres[:, XYZ], np.sqrt((largest - reach) * (largest + reach))]))
    distances = lifted.query(np.pad(points_mm, [(0, 0), (0, 1)]), distance_upper_bound=largest)[0]
    return np.isfinite(distances)
