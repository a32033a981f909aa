"""Gives a variant its patient's stenoses and aneurysms, each with its own profile and at its own place."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.editing.lesion_shape import scale_lumen
from PartVesselGen.Logic.editing.restoring import stretch_weights
from PartVesselGen.Logic.measures.aneurysms import measure_aneurysms
from PartVesselGen.Logic.measures.grading import SUSPECT, GradedVessel
from PartVesselGen.Logic.measures.paths import VesselPath, named_path, nearest_path, with_lesions_relocated
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, vessel_names
from PartVesselGen.Logic.vessels import Case, Floats, Kind, Lesion, Tree, curves
from PartVesselGen.Logic.vessels.lesion import ANEURYSM, STENOSIS

MAX_GROWTH = 1.4
REFITS, END_DIAMETERS = 3, 2.0
"""A stenosis moves the fitted reference, so it is cut again. It stays this far from a tip, to be told from a taper."""


@dataclass(frozen=True, eq=False)
class _LesionProfile:
    kind: Kind
    vessel: str
    at_mm: float
    point_mm: Floats
    length_mm: float
    offsets_mm: Floats
    """Evenly spaced distances from the throat, or from the widest point. One of them is 0."""
    ratios: Floats
    """At each offset, the diameter over the reference."""
    weights: Floats
    diameter_mm: float

    @property
    def ratio(self) -> float:
        return float(np.interp(0, self.offsets_mm, self.ratios))


class Disease:
    """The lesions of a patient's graded vessels."""

    def __init__(self, patient: Case) -> None:
        self._profiles: list[_LesionProfile] = []
        self.ungraded: list[str] = []
        """The vessels with a gap or a waist that may be a lesion. A copy would give it a percent that it lacks."""
        widest = cache(_fusiform_points)
        for vessel in (each for each in Findings(patient).graded if each.path.tree in patient.trees):
            profile = vessel.path.profile
            for span in vessel.lesions:
                self._add(vessel, span.first, span.last, narrows=True)
            for first, last in np.searchsorted(profile.distances_mm[:-1], np.reshape(profile.bulges_mm, (-1, 2))):
                if widest(vessel.path.tree) & {*map(tuple, profile.points_mm[first : last + 1].round(3).tolist())}:
                    self._add(vessel, first, last, narrows=False)
            self.ungraded += [title_of(vessel)] * any(span.reason in SUSPECT for span in vessel.unassessable)

    def _add(self, vessel: GradedVessel, first: int, last: int, narrows: bool) -> None:
        profile, along = vessel.path.profile, vessel.distances_mm
        ratios = (profile.diameters_mm if narrows else profile.own_diameters_mm) / vessel.reference_mm
        scores = np.where(profile.measurable, -ratios if narrows else ratios, -np.inf)
        if vessel.is_own[peak := first + int(scores[first : last + 1].argmax())]:
            distances, weights = stretch_weights(vessel, [(along[first], along[last])])
            offsets = distances - distances[np.abs(distances - profile.distances_mm[peak]).argmin()]
            shape = np.interp(along[peak] + offsets, along, ratios).clip(*sorted([ratios[peak], 1]))
            place = vessel.path.tree.kind, vessel.name, along[peak], profile.points_mm[peak]
            self._profiles.append(
                _LesionProfile(
                    *place, along[last] - along[first], offsets, shape, weights, profile.own_diameters_mm[peak]
                )
            )

    def without_aneurysms(self, patient: Case) -> Case:
        for lesion in (lesion for lesion in self._profiles if lesion.ratio > 1):
            path, centre = _place_in(patient, lesion)
            factors = 1 + lesion.weights * (1 / lesion.ratios - 1)
            tree = scale_lumen(path.tree, path.branch_ids, centre + lesion.offsets_mm, factors)
            patient = patient.with_pieces([tree if each is path.tree else each for each in patient.pieces])
        return patient

    def given_to(self, variant: Case, with_stenoses: bool = True) -> Case:
        for lesion in self._profiles:
            if (with_stenoses or lesion.ratio > 1) and any(tree.kind is lesion.kind for tree in variant.trees):
                variant = _with_lesion(variant, lesion)
        return with_lesions_relocated(variant)


def _fusiform_points(tree: Tree) -> set[tuple[float, ...]]:
    """The widest point of each aneurysm along a vessel. A sac is a branch, which the networks keep."""
    rows = (row for row in measure_aneurysms(tree) if row["shape"] == "fusiform")
    return {tuple(np.round([row["r_mm"], row["a_mm"], row["s_mm"]], 3).tolist()) for row in rows}


def _place_in(variant: Case, lesion: _LesionProfile) -> tuple[VesselPath, float]:
    """The same distance along the vessel of the same name or, without one, the nearest point."""
    trees = [tree for tree in variant.trees if tree.kind is lesion.kind]
    tree = min(trees, key=lambda tree: curves.norm(tree.rows[:, :3] - lesion.point_mm).min())
    if lesion.vessel in (*vessel_names(tree), MAIN_PATH):
        path, along = named_path(tree, lesion.vessel), lesion.at_mm
    else:
        path, along = nearest_path([tree], lesion.point_mm)
    profile = path.profile
    last = profile.distances_mm[-1] - lesion.offsets_mm[-1] - END_DIAMETERS * profile.reference_mm[-1]
    return path, max(min(path.start_mm + along, path.stop_mm - 0.5, last), min(path.start_mm + 0.5, path.stop_mm))


def _with_lesion(variant: Case, lesion: _LesionProfile) -> Case:
    path, centre = _place_in(variant, lesion)
    distances, before, after = centre + lesion.offsets_mm, path.profile, path
    current, is_stenosis = np.interp(distances, before.distances_mm, before.diameters_mm), lesion.ratio < 1
    for _ in range(REFITS if is_stenosis else 1):
        references = np.interp(distances, after.profile.distances_mm, after.profile.reference_mm)
        if not is_stenosis:  # A thin stretch before it must not make it a giant in a wider variant.
            references = np.minimum(references, MAX_GROWTH * lesion.diameter_mm / lesion.ratio)
        changes = lesion.weights * (references * lesion.ratios / current - 1)
        changes = np.minimum(changes, 0) if is_stenosis else np.maximum(changes, 0)
        after = replace(path, tree=scale_lumen(path.tree, path.branch_ids, distances, 1 + changes))
    point, reference = curves.at(path.rows, np.array([centre]))[0, :3], float(np.interp(centre, distances, references))
    record = Lesion(
        STENOSIS if is_stenosis else ANEURYSM, path.tree.name, "", tuple(point.tolist()), float(lesion.length_mm),
        100 * abs(1 - lesion.ratio), reference_diameter_mm=reference, diameter_mm=reference * lesion.ratio,
    )  # fmt: skip
    changed = variant.with_pieces([after.tree if tree is path.tree else tree for tree in variant.pieces])
    return replace(changed, lesions=(*variant.lesions, record))
