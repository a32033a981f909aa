"""The extraction pipeline: skeletonise a mask, refine the centerlines, bridge gaps, then root and name the trees."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from PartVesselGen.Logic.coronary.ostia import with_ostia
from PartVesselGen.Logic.coronary.segments import labelled_starts
from PartVesselGen.Logic.extraction.aorta import AORTA_LEFT_OUT, without_aorta, without_arch_branches
from PartVesselGen.Logic.extraction.empty_slices import fill_empty_slices, with_filled_flagged
from PartVesselGen.Logic.extraction.gaps import bridge_gaps
from PartVesselGen.Logic.extraction.inlets import rooted_at_opening, with_further_inlets, with_named_inlets
from PartVesselGen.Logic.extraction.labelling import NearestLabels, named_from_labels, vessels_only
from PartVesselGen.Logic.extraction.plausibility import check_mask
from PartVesselGen.Logic.extraction.touching_labels import part_touching_labels
from PartVesselGen.Logic.extraction.tracing import trace
from PartVesselGen.Logic.extraction.vmtk import centred_with_vmtk, vmtk_installed
from PartVesselGen.Logic.extraction.voxel_graph import check_vessel_voxels, fill_holes
from PartVesselGen.Logic.extraction.voxelize import FilledSurface, voxelize
from PartVesselGen.Logic.formats.labels import INLETS, SCHEMES, Labels
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.subprocess_worker import WorkerLost
from PartVesselGen.Logic.vessels import (
    BRIDGED,
    GREATEST_WIDTH,
    RADIUS,
    XYZ,
    Case,
    Floats,
    LabelVolume,
    Mesh,
    NameSource,
    Quality,
    Tree,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.collisions import within_spheres
from PartVesselGen.Logic.vessels.communicating import COMMUNICATING, is_own_vessel
from PartVesselGen.Logic.vessels.connections import attached
from PartVesselGen.Logic.vessels.volume import RunLengthMask

METHODS = ("vmtk", "voxel")
NO_POINTS = np.zeros((0, 3))
LOOSE_FRACTION = 0.15
"""A component shorter than this fraction of the longest one is kept as a loose fragment rather than as a tree."""
POOR_COVERAGE, NO_VESSEL_COVERAGE = 0.95, 0.35


def choose_method(method: str | None) -> str:
    if method is None:
        return "vmtk" if vmtk_installed() else "voxel"
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if method == "vmtk" and not vmtk_installed():
        raise InputError("VMTK is not installed. Install it, or use `method=voxel`.")
    return method


def extract_case(
    source: LabelVolume | Mesh,
    method: str | None = None,
    *,
    coronary: bool = False,
    labels: Labels | None = None,
    max_gap_mm: float | None = None,
    inlets_mm: Floats = NO_POINTS,
) -> Case:
    """Extract the centerlines of a surface, or of a volume cropped by `LabelVolume.tidied`.

    `inlets_mm` are the user's roots. They hint at coronary ostia, and keep further inlets from being guessed.
    """
    filled = voxelize(source) if isinstance(source, Mesh) else FilledSurface(source, [], [])
    labels = None if isinstance(source, Mesh) else labels
    volume = vessels_only(filled.mask, labels) if labels else filled.mask
    check_vessel_voxels(volume, may_hold_heart=coronary)
    volume, to_ras, shift_mm = volume.in_canonical_frame()
    back = np.linalg.inv(to_ras)
    volume, ostia = without_aorta(volume) if coronary else (volume, [])
    method, names = choose_method(method), NearestLabels(volume, labels) if labels else None
    mask = replace(volume, labels=(volume.labels > 0).view(np.uint8))
    del volume  # A whole-body scan's box takes hundreds of MB.
    check_mask(mask)
    gaps = fill_empty_slices(mask, max_gap_mm)
    fill_holes(mask.labels)
    contacts = part_touching_labels(mask, names) if names else NO_POINTS
    rims = [rim.transformed(back, -back @ shift_mm) for rim in filled.rims]
    tracing = trace(mask, partial(_is_link, coronary, names, mask.voxel_mm), [*rims, *ostia])
    voxels, quality = tracing.voxels, replace(tracing.quality, warnings=tuple(filled.warnings))
    case = case_of_pieces(tracing.trees, tracing.connections, quality, mask, max_gap_mm, contacts)
    case = with_filled_flagged(case, gaps, mask.voxel_mm) if gaps else case
    left_out: list[Tree] = []
    if ostia:
        arteries = without_arch_branches(case.pieces)
        left_out = [tree for tree in case.pieces if tree not in arteries]
        case = replace(case, trees=tuple(arteries), loose=()).warned(AORTA_LEFT_OUT)
    if rims:
        case = replace(case, trees=tuple(map(rooted_at_opening, case.trees)))
    has_named_inlets = bool(labels and INLETS.keys() & labels.values())
    case = case if coronary or has_named_inlets or len(inlets_mm) else with_further_inlets(case)
    case = (named_from_labels(case, names) if names else case).transformed(to_ras, shift_mm)
    if coronary:
        found = np.reshape([rim.points_mm.mean(axis=0) for rim in ostia], (-1, 3)) @ to_ras.T + shift_mm
        case = with_ostia(case, np.vstack([found, inlets_mm]), max_gap_mm)
    elif has_named_inlets:
        case = with_named_inlets(case)
    case = case.transformed(back, -back @ shift_mm)
    if method == "vmtk":
        try:
            case = attached(case.with_pieces(centred_with_vmtk(case.pieces, voxels.volume)))
        except WorkerLost as loss:
            case, method = case.warned(f"VMTK {loss}, so the voxel method was used."), "voxel"
    points = voxels.points_mm if voxels.volume is mask else voxels.points_mm[mask.labels_at(voxels.points_mm) > 0]
    rows = np.concatenate([tree.rows for tree in (*case.pieces, *left_out)])
    case = with_coverage(case, covered_fractions(points, rows[rows[:, BRIDGED] == 0], mask.diagonal_mm))
    case = replace(case, provenance={"method": method}, name_source=NameSource.LABELS if labels else None)
    if coronary and names and labels == SCHEMES["scct"]:
        case = replace(case, segment_starts_mm=labelled_starts(case, names.values))
    return replace(case, mask=RunLengthMask.of(voxels.volume)).transformed(to_ras, shift_mm)


def _is_link(coronary: bool, names: NearestLabels | None, voxel_mm: float, rows: Floats) -> bool:
    """Whether the thinnest vessel of a loop is real. Coronaries are end arteries, and have no true loops."""
    is_named = names is not None and any(map(COMMUNICATING.search, names.names(rows[:, XYZ])))
    return not coronary and (is_named or is_own_vessel(rows, voxel_mm / 2))


def with_coverage(case: Case, covered: Floats) -> Case:
    """Record the first of the `covered_fractions`, with a warning or a refusal if the second is low."""
    if covered[1] < NO_VESSEL_COVERAGE:
        cause = f"centerlines cover only {covered[1]:.0%} of it, so it is a hollow wall, a sheet or noise, and no lumen"
        raise InputError(f"{cause}. Check the segmentation.")
    if covered[1] < POOR_COVERAGE:
        case = case.warned(
            f"The centerlines cover only {int(100 * covered[1])}% of the mask, so part of it is not a tube."
        )
    return replace(case, quality=replace(case.quality, mask_covered=float(covered[0])))


def case_of_pieces(
    traced: Sequence[Tree],
    connections: Sequence[Tree],
    quality: Quality,
    grid: LabelVolume,
    max_gap_mm: float | None,
    contacts_mm: Floats,
) -> Case:
    """Build a case from traced components: bridge their gaps, and separate the main trees from loose fragments."""
    if not traced:
        raise InputError("the mask holds only specks, none long enough for a centerline. Check it.")
    pieces = sorted(bridge_gaps(traced, grid.voxel_mm, max_gap_mm, contacts_mm), key=lambda tree: -tree.length_mm)
    shortest_mm = LOOSE_FRACTION * pieces[0].length_mm
    count = sum(tree.length_mm >= shortest_mm for tree in pieces)
    quality = replace(quality, pieces_bridged=len(traced) - len(pieces))
    trees, loose = with_tree_names(pieces[:count]), with_tree_names(pieces[count:], "loose")
    return attached(Case("", trees, loose, grid.case_origin, quality, connections=tuple(connections)))


def covered_fractions(voxels_mm: Floats, rows: Floats, diagonal_mm: float) -> Floats:
    """Return the fractions of voxel centres inside the centerlines' spheres, and inside ones as wide as their sections.

    Each sphere is grown by one voxel diagonal.
    """
    if not len(rows):
        return np.zeros(2)
    missed = voxels_mm[~within_spheres(voxels_mm, rows, diagonal_mm)]
    wide = np.column_stack([rows[:, XYZ], np.fmax(rows[:, RADIUS], 0.6 * rows[:, GREATEST_WIDTH])])
    return 1 - np.array([len(missed), np.sum(~within_spheres(missed, wide, diagonal_mm))]) / len(voxels_mm)
