"""Virtual stenting: places each stent, and widens the lumen within it.

A stent widens only what it covers, and the mouths of the side branches there. It never narrows a wider artery. A side
branch's own lesion stays, and so does any part of a lesion outside the stent. With `worst` or `all`, a lesion across a
fork gets a stent for each branch that it narrows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.anastomoses import grafted_loose_pieces
from PartVesselGen.Logic.editing.lesion_sampling import name_hash
from PartVesselGen.Logic.editing.restoring import SHOULDER_DIAMETERS, stented
from PartVesselGen.Logic.findings.graded_vessel import MIN_LESION, PLACE_TOLERANCE_MM, GradedVessel, Narrowing
from PartVesselGen.Logic.findings.reading import Findings
from PartVesselGen.Logic.findings.reasons import MAY_HIDE_LESION, is_among
from PartVesselGen.Logic.findings.records import LesionFinding, list_titles
from PartVesselGen.Logic.flow.records import Stent
from PartVesselGen.Logic.flow.stent_spec import ALL, WORST, StentSpec
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats


def place_stents(findings: Findings, specs: Sequence[StentSpec]) -> list[Stent]:
    """Return where the stents lie, each once. A vessel that has no lesion gets none."""
    return list(dict.fromkeys(_as_device(findings, stent, spec) for spec in specs for stent in _placed(findings, spec)))


def _as_device(findings: Findings, stent: Stent, spec: StentSpec) -> Stent:
    """Give a stent its diameter and expansion. The draw depends on the case and the vessel, and not on the device."""
    random = np.random.default_rng([name_hash(findings.case.name), name_hash(stent.vessel.title)])
    expansion_percent = round(random.uniform(*spec.expansion_percent), 1)
    return replace(stent, diameter_mm=spec.diameter_mm, expansion_percent=expansion_percent)


def unplaced_warnings(specs: Sequence[StentSpec], stents: Sequence[Stent]) -> list[str]:
    """Say which of the stents that were asked for had no lesion to go to."""
    stented_titles = {stent.vessel.title.casefold() for stent in stents}
    warnings = []
    for spec in {spec.vessel: spec for spec in specs}.values():
        if spec.names_vessel and spec.vessel.casefold() not in stented_titles:
            warnings.append(f"Its {spec.vessel} has no lesion to stent.")
        elif not stents:
            warnings.append("It has no lesion to stent.")
    return warnings


def with_stents(findings: Findings, stents: Sequence[Stent]) -> Findings:
    """Return the reading of the case with the stents in it. Each vessel is widened in turn."""
    covered = stented_lesions(findings, stents)
    untreated = [lesion for lesion in findings.lesions if lesion.assessable and lesion not in covered]
    case = findings.case
    for vessel in dict.fromkeys(stent.vessel for stent in stents):
        changed = findings if case is findings.case else findings.after_change(case, only=vessel)
        own = [stent for stent in stents if stent.vessel == vessel]
        stretches_mm = [(stent.from_mm, stent.to_mm) for stent in own]
        side_reaches_mm = _side_reaches(findings, findings.graded[vessel], untreated)
        # The case's radii are the machine's, so those are what is widened, whatever the reader has called.
        unreviewed = replace(changed.graded[vessel], profile=changed.machine.graded[vessel].profile)
        targets_mm = _target_diameters_mm(unreviewed, own)
        case = stented(changed.case, unreviewed, stretches_mm, targets_mm, side_reaches_mm)
    return findings.after_change(case) if stents else findings


def _target_diameters_mm(vessel: GradedVessel, stents: Sequence[Stent]) -> Floats:
    """Return the diameter that the nearest stent would give each point of a vessel's profile.

    A stent that is not fully expanded keeps a waist of the lesion's own shape.
    """
    narrowings = np.maximum(1 - vessel.profile.diameters_mm / vessel.reference_mm, 0)
    outside_mm = []
    targets_mm = []
    for stent in stents:
        outside_mm.append(np.maximum(stent.from_mm - vessel.distances_mm, vessel.distances_mm - stent.to_mm))
        waist = np.minimum(narrowings / narrowings[outside_mm[-1] <= 0].max(initial=MIN_LESION), 1)
        recoil = 1 - np.sqrt(stent.expansion_percent / 100)
        targets_mm.append((stent.diameter_mm or vessel.reference_mm) * (1 - recoil * waist))
    return np.array(targets_mm)[np.argmin(outside_mm, axis=0), np.arange(len(narrowings))]


def stented_lesions(findings: Findings, stents: Sequence[Stent]) -> frozenset[LesionFinding]:
    """Return the lesions whose throat lies within a stent, whichever vessel that stent was given for."""
    covered = []
    for lesion in findings.lesions:
        if any(_covers(findings, stent, findings.graded[lesion.vessel], lesion.at_mm) for stent in stents):
            covered.append(lesion)
    return frozenset(covered)


def _covers(findings: Findings, stent: Stent, other: GradedVessel, at_mm: float) -> bool:
    """Return whether a place on a vessel is within a stent: on its path, or in a side branch but inside its lumen."""
    vessel = findings.graded[stent.vessel]
    if other.path.tree is not vessel.path.tree:
        return False
    throat_mm = at_mm + other.path.start_mm - vessel.path.start_mm  # From the start of the stent's vessel.
    on_path_mm = throat_mm
    side_branch = _side_branch_towards(other, vessel)
    if side_branch is not None:
        on_path_mm = min(throat_mm, other.path.branch_starts_mm[side_branch] - vessel.path.start_mm)
    radius_mm = vessel.reference_mm[vessel.index_at(on_path_mm)] / 2
    return bool(stent.from_mm <= on_path_mm <= stent.to_mm and throat_mm - on_path_mm <= radius_mm)


def _side_reaches(findings: Findings, vessel: GradedVessel, lesions: Sequence[LesionFinding]) -> dict[int, float]:
    """Return how far each side branch of a vessel that leads to one of these lesions may widen without opening it.

    That is up to the lesion's start, or at least as far as the branch lies inside the vessel's own lumen.
    """
    reaches_mm: dict[int, float] = {}
    for lesion in lesions:
        other = findings.graded[lesion.vessel]
        side_branch = _side_branch_towards(other, vessel) if other.path.tree is vessel.path.tree else None
        if side_branch is None:
            continue
        fork_mm = other.path.branch_starts_mm[side_branch]
        if other.path.start_mm + lesion.at_mm > fork_mm:
            radius_mm = float(np.interp(fork_mm, vessel.profile.distances_mm, vessel.reference_mm)) / 2
            reach_mm = max(other.path.start_mm + lesion.from_mm - fork_mm, radius_mm)
            reaches_mm[side_branch] = min(reach_mm, reaches_mm.get(side_branch, reach_mm))
    return reaches_mm


def _side_branch_towards(other: GradedVessel, vessel: GradedVessel) -> int | None:
    """Return the branch by which the other's path leaves a vessel's path in the same tree, or None if it never does."""
    return next((index for index in other.path.branch_ids if index not in vessel.path.branch_ids), None)


def _placed(findings: Findings, spec: StentSpec) -> list[Stent]:
    """Return the stents that one spec asks for. If it gives only a vessel, that vessel's worst lesion is stented."""
    unfed = set(findings.case.loose) - set(grafted_loose_pieces(findings.case))
    vessels = [vessel for vessel in findings.graded.values() if vessel.path.tree not in unfed]
    if spec.vessel not in (WORST, ALL):
        vessels = [_vessel_titled(spec.vessel, vessels)]
    if spec.stretch_mm:
        return [_over_stretch(vessels[0], *spec.stretch_mm)]
    if spec.at_mm is not None:
        return [_over_lesion(vessels[0], vessels[0].lesion_at(spec.at_mm), spec.length_mm)]
    lesions = [(vessel, lesion) for vessel in vessels for lesion in vessel.lesions]
    lesions.sort(key=lambda pair: -pair[0].percents[pair[1].throat])
    if spec.vessel != ALL:
        return [_over_lesion(vessel, lesion, spec.length_mm) for vessel, lesion in lesions[:1]]
    stents = [
        _over_lesion(vessel, lesion, spec.length_mm) for vessel, lesion in lesions if lesion in vessel.primary_lesions
    ]
    # A lesion's part in another vessel needs a stent of its own only if it lies off the path of the first.
    for vessel, lesion in lesions:
        at_mm = vessel.distances_mm[lesion.throat]
        if not any(_covers(findings, stent, vessel, at_mm) for stent in stents):
            stents.append(_over_lesion(vessel, lesion, spec.length_mm))
    return stents


def _vessel_titled(title: str, vessels: Sequence[GradedVessel]) -> GradedVessel:
    for vessel in vessels:
        if vessel.id.title.casefold() == title.casefold():
            return vessel
    choices = list_titles(vessel.id for vessel in vessels)
    raise InputError(f"there is no vessel {title!r} to stent. Choose from {choices}.")


def _over_stretch(vessel: GradedVessel, start_mm: float, stop_mm: float) -> Stent:
    root_mm, tip_mm = vessel.distances_mm[[0, -1]]
    if not (root_mm - PLACE_TOLERANCE_MM <= start_mm and 0 < stop_mm <= tip_mm + PLACE_TOLERANCE_MM):
        raise InputError(f"the stent runs past an end of {vessel.id.title}. Put it from 0 to {tip_mm:.0f} mm.")
    return Stent(vessel.id, start_mm, stop_mm)


def _over_lesion(vessel: GradedVessel, lesion: Narrowing, length_mm: float | None) -> Stent:
    """Return a stent over a lesion. By default it covers the shoulders, but stops short of any other lesion or gap."""
    distances = vessel.distances_mm
    start_mm, stop_mm = vessel.extent_mm(lesion)
    if length_mm:
        # It is centred on the lesion, as far as its middle half still covers the throat and it stays in the vessel.
        throat_mm = distances[lesion.throat]
        centre_mm = np.clip((start_mm + stop_mm) / 2, throat_mm - length_mm / 4, throat_mm + length_mm / 4)
        from_mm = max(min(centre_mm - length_mm / 2, distances[-1] - length_mm), min(start_mm, 0))
        return Stent(vessel.id, float(from_mm), float(min(from_mm + length_mm, distances[-1])))
    shoulder_mm = SHOULDER_DIAMETERS * vessel.reference_mm[lesion.throat]
    is_out_of_reach = (distances < start_mm - shoulder_mm) | (distances > stop_mm + shoulder_mm)
    is_out_of_reach |= is_among(vessel.reasons, MAY_HIDE_LESION)
    for each in vessel.path_lesions:
        is_out_of_reach[each.points] = each.points != lesion.points
    barriers = np.flatnonzero(is_out_of_reach)
    first = barriers[barriers < lesion.first].max(initial=-1) + 1
    last = barriers[barriers > lesion.last].min(initial=len(distances)) - 1
    return Stent(vessel.id, float(distances[first]), float(distances[last]))
