"""Replaces a case's lumen with the one that a scan shows.

The scan is straightened along each vessel, and `section_net.py` measures each cross-section, with the error that it
expects. It reads a throat thinner than a voxel from its brightness beside that of the lumen nearby. A first pass
(`first_look.py`) finds the scan's blur and how the contrast fades along each vessel, and the second measures with
those known. A section is stored as an ellipse's area and widths, and is drawn round.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.arteries import MAIN_ARTERIES
from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.coronary.ostia import ONE_TREE_WARNING, with_ostia
from PartVesselGen.Logic.lumen.courses import course_of, measured_rows, rebuilt, rows_at
from PartVesselGen.Logic.lumen.ends import FollowedEnd, with_ends_followed
from PartVesselGen.Logic.lumen.first_look import FirstLook, first_look
from PartVesselGen.Logic.lumen.gaps import with_gaps_rerouted
from PartVesselGen.Logic.lumen.occluded_ends import with_occluded_ends
from PartVesselGen.Logic.lumen.reader import LEVEL, PLACE, Reading
from PartVesselGen.Logic.lumen.states import LIKELY, is_unlike_mask, section_states
from PartVesselGen.Logic.lumen.steps import is_at_step, step_slices
from PartVesselGen.Logic.measures.lumen_profile import area_equivalent_radii
from PartVesselGen.Logic.measures.paths import with_lesions_relocated
from PartVesselGen.Logic.runtime import Progress, silent
from PartVesselGen.Logic.vessels import (
    BRIDGED,
    RADIUS,
    XYZ,
    Case,
    Floats,
    Ints,
    LabelVolume,
    NameSource,
    Origin,
    Tree,
    curves,
)
from PartVesselGen.Logic.vessels.chains import chains_of
from PartVesselGen.Logic.vessels.connections import with_connections_attached
from PartVesselGen.Logic.vessels.scan_sections import MASK_STATES, ScanSections, SectionState

NO_LUMEN_WARNING = (
    "The scan shows no bright lumen along the vessels, so every figure comes from the mask. "
    "Check that it is the scan which was segmented."
)
LEVEL_SIGMA_POINTS = 10.0
MIN_GAIN_MM = 15.0
MIN_CALCIUM_ARC_DEG = 15.0
"""The network gives a few degrees where there is none."""


def measured_in_scan(case: Case, scan: LabelVolume, progress: Progress = silent) -> Case:
    """Return the case with the scan's lumen in place of its mask, or as it is with a warning if the scan has none."""
    case = case.without_grown()
    progress("Measuring the lumen", 0, len(case.pieces) + 1)
    look = first_look(case, scan)
    if look is None:
        return case.warned(NO_LUMEN_WARNING)
    followed = look.case
    ends: list[FollowedEnd] = []
    steps = np.zeros(0, int)
    if case.anatomy == "coronary":
        followed, ends = with_ends_followed(followed, look.reader, look.levels_at)
        steps = step_slices(followed, scan)

    pieces: list[Tree] = []
    sections = []
    for piece in followed.pieces:
        progress("Measuring the lumen", len(pieces) + 1, len(followed.pieces) + 1)
        measured, own_sections = _measured_piece(piece, look, steps)
        pieces.append(measured)
        sections += own_sections
    all_sections = ScanSections.joined(sections)
    for end in ends:
        all_sections.ends[curves.norm(all_sections.points_mm - end.tip_mm) < 4 * scan.voxel_mm] = end.stop

    measured_case = replace(
        followed.with_pieces(pieces),
        origin=Origin.SIMULATED if scan.simulated and case.origin is Origin.EXTRACTED else case.origin,
        mask=None,
        flaws=(),
        dropped_mask_voxel_mm=scan.voxel_mm,
        scan_sections=all_sections,
    )
    measured_case = with_connections_attached(measured_case)
    if case.name_source is NameSource.GEOMETRY and case.anatomy == "coronary" and _has_grown(case, measured_case):
        measured_case = _named_again(measured_case)
    if ends:
        measured_case = with_occluded_ends(measured_case)
    return with_lesions_relocated(measured_case)


def _has_grown(before: Case, after: Case) -> bool:
    """Whether the vessels have gained enough to be named differently."""
    gain_mm = sum(each.length_mm for each in after.pieces) - sum(each.length_mm for each in before.pieces)
    return gain_mm > MIN_GAIN_MM or len(after.pieces) < len(before.pieces)


def _named_again(case: Case) -> Case:
    """Name the arteries anew. A loose piece becomes a tree if it now holds a main artery that no tree has."""
    in_trees = {branch.name for tree in case.trees for branch in tree.branches}
    if any(branch.name in set(MAIN_ARTERIES) - in_trees for piece in case.loose for branch in piece.branches):
        warnings = tuple(each for each in case.quality.warnings if not each.startswith(ONE_TREE_WARNING))
        case = replace(case, quality=replace(case.quality, warnings=warnings))
        case = with_ostia(case, np.array([tree.root_mm for tree in case.trees]), max_gap_mm=0.0)
    return with_vessel_names(case)


def _measured_piece(piece: Tree, look: FirstLook, steps: Ints) -> tuple[Tree, list[ScanSections]]:
    chains = chains_of(piece)
    places_mm = []
    all_rows: list[Floats] = []
    sections = []
    for chain in chains:
        course = course_of(chain)
        course[:, LEVEL] = ndimage.gaussian_filter1d(look.levels_at(course[:, XYZ]), LEVEL_SIGMA_POINTS, mode="nearest")
        course = with_gaps_rerouted(course, rows_at(chain, course)[:, BRIDGED] > 0, look.reader)
        reading = look.reader.read(course)
        states = _without_blind_tail(section_states(reading, look.reader), reading)
        is_open = reading.is_inside & (states != SectionState.OCCLUDED)
        states[is_open & is_at_step(reading.course, steps, look.reader.scan)] = SectionState.STEP
        in_parent_mm = _diameters_in_parent(reading.course, all_rows[chain.parent] if chain.parent >= 0 else None)
        is_in_parent = np.isfinite(in_parent_mm)
        states[is_in_parent] = SectionState.MEASURED
        mask_rows = rows_at(chain, reading.course)
        states[is_unlike_mask(reading, mask_rows, look.reader.scan.voxel_mm)] = SectionState.UNLIKE_MASK
        was_gap = mask_rows[:, BRIDGED] > 0
        is_gap = (states == SectionState.OCCLUDED) | (was_gap & (states != SectionState.MEASURED))
        reading = replace(reading, diameters_mm=np.where(is_in_parent, in_parent_mm, reading.diameters_mm))
        rows = measured_rows(reading, chain, is_gap, keeps_mask=np.isin(states, MASK_STATES))
        places_mm.append(reading.course[:, PLACE])
        all_rows.append(rows)
        has_calcium = reading.calcium_arcs_deg > MIN_CALCIUM_ARC_DEG
        in_ct = 1.0 if look.reader.is_ct else np.nan
        sections.append(
            ScanSections(
                points_mm=rows[:, XYZ],
                states=states,
                ends=np.zeros_like(states),
                errors_mm=reading.errors_mm,
                hu=in_ct * reading.values,
                calcium_mm2=in_ct * np.where(has_calcium, reading.calcium_mm2, 0),
                calcium_arcs_deg=in_ct * np.where(has_calcium, reading.calcium_arcs_deg, 0),
            )[~is_in_parent]
        )
    return rebuilt(piece, chains, places_mm, all_rows), sections


def _diameters_in_parent(course: Floats, parent_rows: Floats | None) -> Floats:
    """Return diameters from the parent's to a side branch's own while it lies in that parent, and then NaN."""
    if parent_rows is None:
        return np.full(len(course), np.nan)
    distances_mm, nearest = KDTree(parent_rows[:, XYZ]).query(course[:, XYZ])
    parent_radii_mm = area_equivalent_radii(parent_rows)[nearest]
    shares = np.maximum.accumulate(distances_mm / parent_radii_mm)
    return np.where(shares < 1, 2 * (shares * course[:, RADIUS] + (1 - shares) * parent_radii_mm), np.nan)


def _without_blind_tail(states: Ints, reading: Reading) -> Ints:
    """A mask that runs on past the last lumen has overshot its vessel's end. That is no occlusion."""
    is_tail = np.arange(len(states)) > np.flatnonzero(reading.shut < LIKELY).max(initial=-1)
    return np.where(is_tail & (states == SectionState.OCCLUDED), SectionState.NO_LUMEN, states).astype(np.uint8)
