"""Inserts one stenosis or aneurysm into a case, after checking that it fits and will measure as requested."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.editing.lesion_shape import LesionProfile, LesionShape, apply_lesion_shape
from PartVesselGen.Logic.measures.paths import VesselPath, with_lesions_relocated
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import (
    RADIUS,
    XYZ,
    Bools,
    Case,
    Floats,
    InsertedLesion,
    Origin,
    Tree,
    curves,
    is_invented,
)
from PartVesselGen.Logic.vessels.graph import Network, component_labels, disjoint_union, network_of
from PartVesselGen.Logic.vessels.lesion import STENOSIS, LesionType

CLEARANCE = 1.1
"""Vessels count as touching within this multiple of their summed radii, because a narrower gap cannot be meshed."""
MAX_REFITS = 4
"""A stenosis lowers the fitted reference diameter a little, so it is reapplied up to this many times."""
REFIT_TOLERANCE = 0.002
"""The refits stop once the reference diameter changes by less than this fraction."""
MAX_SEVERITY_LOSS = 0.02
"""The most by which the surface may understate a stenosis, as a fraction of the reference diameter."""
MAX_DRIFT = 0.15
"""If a stenosis changes the reference diameter by more than this fraction, the fit is mistaking it for taper."""
SHOULDER_DIAMETERS = 0.85
"""The shortest stretch over which a wall can narrow to a throat. An ostial throat lies this far into its vessel."""
DIFFUSE_PLATEAU = 0.65
"""Beside its throat, a diffuse lesion has this share of its severity."""
OCCLUDED_SCALE = 0.05
"""An occlusion's centerline keeps this much of the diameter, as every radius must be positive."""
MAX_THROAT_CHANGE = 0.03
"""A new lesion overlaps an earlier one if it changes that one's throat by more than this share."""


@dataclass(frozen=True)
class LesionParameters:
    """The position and size of one lesion to insert."""

    kind: str
    at_mm: float
    """The distance of the lesion's centre from the start of the selected vessel or branch."""
    severity_percent: float
    length_mm: float
    eccentricity: float
    angle_deg: float
    type: LesionType = LesionType.FOCAL
    before_mm: float | None = None
    """How much of its length lies upstream of its centre. By default half, or as much as its vessel has room for."""

    @property
    def scale(self) -> float:
        """The diameter at the lesion's centre, relative to the reference diameter."""
        change = self.severity_percent / 100
        return max(1 - change, OCCLUDED_SCALE) if self.kind == STENOSIS else 1 + change


def insert_lesion(case: Case, path: VesselPath, params: LesionParameters) -> Case:
    """Return the case with the lesion applied and recorded. Raise `InputError` if it cannot be placed there."""
    params = _fitted_to_start(path, params)
    _check_position(case, path, params)
    centre_mm = path.start_mm + params.at_mm
    healthy_mm = float(np.interp(centre_mm, path.profile.distances_mm, path.profile.reference_mm))
    has_throat = params.kind == STENOSIS and params.type is not LesionType.OCCLUSION
    centre_in = _centre_finder(path, params)
    reference_mm = _converged_reference(path, params, healthy_mm, centre_in) if has_throat else healthy_mm
    _check_changes_diameter(path, params, reference_mm)

    new_path = _deformed(path, params, reference_mm / healthy_mm)
    result = case.with_piece_replaced(path.tree, new_path.tree)
    new_centre_mm = centre_in(new_path)
    offsets_mm = _profile(path, params).offsets_mm
    new_rows = curves.at(new_path.rows, new_centre_mm + offsets_mm)
    _check_earlier_lesions_kept(case, path, new_path.tree, params)
    if has_throat:
        _check_steepness(path, params, new_rows, reference_mm)
    elif params.kind != STENOSIS:
        old_rows = curves.at(path.rows, centre_mm + offsets_mm)
        if _aneurysm_collides(result.pieces, old_rows, new_rows):
            raise InputError(
                f"an aneurysm at {params.at_mm:.3g} mm along {path.label} would run into another vessel or an "
                "open end. Make it smaller, or move it."
            )

    lesion = InsertedLesion(
        kind=params.kind,
        tree=path.tree.name,
        vessel="",  # `with_lesions_relocated` fills in the vessel and the distance along it.
        centre_mm=tuple(_point_at(new_path, new_centre_mm).tolist()),
        length_mm=params.length_mm,
        severity_percent=params.severity_percent,
        eccentricity=params.eccentricity,
        angle_deg=params.angle_deg,
        reference_diameter_mm=reference_mm,
        diameter_mm=reference_mm * params.scale,
        type=params.type.value,
    )
    return with_lesion_recorded(result, lesion)


def with_lesion_recorded(case: Case, lesion: InsertedLesion) -> Case:
    """Add a lesion to the record of a case whose lumen has just been given it."""
    origin = Origin.DERIVED if case.origin in (Origin.EXTRACTED, Origin.IMPORTED) else case.origin
    # A review was of the patient, and its calls could hide the new lesion.
    return with_lesions_relocated(replace(case, origin=origin, lesions=(*case.lesions, lesion), review=()))


def _point_at(path: VesselPath, distance_mm: float) -> Floats:
    return curves.at(path.rows, np.array([distance_mm]))[0, XYZ]


def shoulder_mm(path: VesselPath, at_mm: float) -> float:
    """Return the least distance from a throat to the healthy wall at this place."""
    return 2 * SHOULDER_DIAMETERS * float(curves.at(path.rows, np.array([path.start_mm + at_mm]))[0, RADIUS])


def _fitted_to_start(path: VesselPath, params: LesionParameters) -> LesionParameters:
    """Give a stenosis near the start of its vessel a shorter upstream side, so that it leaves the parent as it is.

    One at the very start is moved to the first place that a throat can have.
    """
    room_mm = params.at_mm if path.confined else path.start_mm + params.at_mm
    if params.kind != STENOSIS or params.before_mm is not None or room_mm >= params.length_mm / 2:
        return params
    start_at_mm = params.at_mm - room_mm
    least_mm = min(shoulder_mm(path, start_at_mm), params.length_mm / 2)
    # In a left main that is shorter than a shoulder, the inlet narrows too.
    at_mm = min(max(params.at_mm, start_at_mm + least_mm), max(params.at_mm, 0.9 * path.length_mm))
    return replace(params, at_mm=at_mm, before_mm=max(at_mm - start_at_mm, least_mm))


def _profile(path: VesselPath, params: LesionParameters) -> LesionProfile:
    before_mm = params.length_mm / 2 if params.before_mm is None else params.before_mm
    profile = LesionProfile(before_mm, params.length_mm - before_mm)
    if params.type is LesionType.DIFFUSE:
        return replace(profile, plateau=DIFFUSE_PLATEAU, shoulder_mm=shoulder_mm(path, params.at_mm - before_mm))
    if params.type is LesionType.OCCLUSION:
        stump_mm = min(shoulder_mm(path, params.at_mm - before_mm), params.length_mm / 4)
        return replace(profile, plateau=1.0, shoulder_mm=stump_mm, is_shut=True)
    return profile


def _description(params: LesionParameters) -> str:
    return f"the {params.kind} of {params.length_mm:.3g} mm at {params.at_mm:.3g} mm"


def _check_position(case: Case, path: VesselPath, params: LesionParameters) -> None:
    """Raise `InputError` unless the lesion lies on its vessel, clear of bridged gaps and of other lesions.

    A stenosis may run on into the next vessel, and an aneurysm only where it was not given a vessel's name.
    """
    profile = _profile(path, params)
    centre_mm = path.start_mm + params.at_mm
    arcs_mm = curves.arc_lengths(path.rows)
    low, high = path.centre_range_mm(params.length_mm)
    if params.kind == STENOSIS:
        low = 0.0
        high = min(path.length_mm, arcs_mm[-1] - path.rows[-1, RADIUS] - profile.after_mm - path.start_mm)
    if low > high:
        cause = f"the {params.kind} of {params.length_mm:.3g} mm is too long for {path.label}"
        raise InputError(f"{cause}, of {path.length_mm:.3g} mm. Shorten it.")
    if not low <= params.at_mm <= high:
        cause = f"{_description(params)} runs past an end of {path.label}"
        raise InputError(f"{cause}. Place it at {low:.3g} to {high:.3g} mm.")

    first_mm = centre_mm - profile.before_mm
    last_mm = centre_mm + profile.after_mm
    for other in case.lesions:
        other_mm = _distance_along(path, other) if other.tree == path.tree.name else None
        is_partner = params.type is LesionType.BIFURCATION and other.type == params.type and params.before_mm
        if other_mm is not None and not is_partner:
            reach_mm = min(other.length_mm / 2, other.at_mm) if other_mm > centre_mm else other.length_mm / 2
            if first_mm - reach_mm < other_mm < last_mm + reach_mm:
                raise _overlap_error(params, other)

    is_gap_segment = is_invented(path.rows[1:]) | is_invented(path.rows[:-1])
    if (is_gap_segment & (arcs_mm[1:] > first_mm) & (arcs_mm[:-1] < last_mm)).any():
        stretch = f"a bridged gap or a grown part of {path.label}"
        raise InputError(f"{_description(params)} lies on {stretch}, where the lumen is unknown. Move it.")


def _distance_along(path: VesselPath, lesion: InsertedLesion) -> float | None:
    """Return how far from the root a path passes a lesion's centre, or None if it does not."""
    distances_mm = curves.norm(path.rows[:, XYZ] - lesion.centre_mm)
    nearest = distances_mm.argmin()
    return float(curves.arc_lengths(path.rows)[nearest]) if distances_mm[nearest] < lesion.length_mm / 40 else None


def _check_earlier_lesions_kept(case: Case, path: VesselPath, changed: Tree, params: LesionParameters) -> None:
    """Raise `InputError` if a lesion reaches another one by way of a fork."""
    for other in case.lesions:
        if other.tree == path.tree.name:
            before, after = (
                tree.rows[curves.norm(tree.rows[:, XYZ] - other.centre_mm).argmin()] for tree in (path.tree, changed)
            )
            has_moved = curves.norm(after[XYZ] - before[XYZ]) > MAX_THROAT_CHANGE * other.diameter_mm
            if has_moved or abs(after[RADIUS] / before[RADIUS] - 1) > MAX_THROAT_CHANGE:
                raise _overlap_error(params, other)


def _overlap_error(params: LesionParameters, other: InsertedLesion) -> InputError:
    where = f"{other.at_mm:.3g} mm along {other.vessel or other.tree}"
    return InputError(f"{_description(params)} overlaps the {other.kind} at {where}. Move it, or shorten it.")


def _check_changes_diameter(path: VesselPath, params: LesionParameters, reference_mm: float) -> None:
    """Raise `InputError` unless a stenosis would narrow the vessel as it is, or an aneurysm would widen it."""
    current_mm = float(np.interp(path.start_mm + params.at_mm, path.profile.distances_mm, path.profile.diameters_mm))
    change_mm = reference_mm * params.scale - current_mm
    # The product is positive only if the diameter changes in the direction that the lesion's kind requires.
    if change_mm * (params.scale - 1) <= 0:
        raise InputError(
            f"{path.label} is already {current_mm:.2f} mm wide at {params.at_mm:.3g} mm, against a reference of "
            f"{reference_mm:.2f} mm. Raise the severity, or move the {params.kind}."
        )


def _check_steepness(path: VesselPath, params: LesionParameters, lesion_rows: Floats, reference_mm: float) -> None:
    """Raise `InputError` if a stenosis is too steep for the vessel's surface to show its severity.

    The surface is a union of spheres, so large spheres on a steep shoulder would widen the throat.
    """
    radii_mm = lesion_rows[:, RADIUS]
    # The widest circle that any of the lesion's spheres cuts from the plane of the throat.
    surface_radius_mm = (radii_mm**2 - _profile(path, params).offsets_mm ** 2).max() ** 0.5
    throat_radius_mm = radii_mm[len(radii_mm) // 2]
    if 2 * (surface_radius_mm - throat_radius_mm) > MAX_SEVERITY_LOSS * reference_mm:
        raise InputError(
            f"a stenosis of {params.severity_percent:.0f}% and {params.length_mm:.3g} mm is too steep for a wall "
            f"to show in {path.label}. Make it {1.6 * reference_mm:.2g} mm or longer."
        )


def _converged_reference(
    path: VesselPath, params: LesionParameters, healthy_mm: float, centre_in: Callable[[VesselPath], float]
) -> float:
    """Iterate to the reference diameter that `measure` will fit once the stenosis has been inserted."""
    description = f"a stenosis at {params.at_mm:.3g} mm along {path.label}"
    reference_mm = healthy_mm
    for _ in range(MAX_REFITS):
        new_path = _deformed(path, params, reference_mm / healthy_mm)
        profile = new_path.profile
        centre = np.abs(profile.distances_mm - centre_in(new_path)).argmin()
        if not profile.measurable[centre]:
            raise InputError(f"{description} could not be told from the vessel's end. Move it away from the end.")
        previous_mm = reference_mm
        reference_mm = float(profile.reference_mm[centre])
        if abs(reference_mm / healthy_mm - 1) > MAX_DRIFT:
            raise InputError(f"{description} could not be told from the vessel's taper. Shorten it, or move it.")
        if abs(reference_mm / previous_mm - 1) < REFIT_TOLERANCE:
            break
    return reference_mm


def _deformed(path: VesselPath, params: LesionParameters, reference_factor: float) -> VesselPath:
    """Return the path with the lesion applied. Its severity is relative to the reference times `reference_factor`."""

    def target_radius_mm(distances_mm: Floats) -> Floats:
        reference_mm = np.interp(distances_mm, path.profile.distances_mm, path.profile.reference_mm)
        return reference_mm * reference_factor * params.scale / 2

    centre_mm = path.start_mm + params.at_mm
    start, stop = curves.at(path.rows, centre_mm + np.array([-0.25, 0.25]) * params.length_mm)[:, XYZ]
    _, up, side = curves.frames(stop - start, np.array([0.0, 0.0, 1.0]))
    angle = np.radians(params.angle_deg)
    # The angle points at the wall that moves: a stenosis shifts the axis away from it, an aneurysm towards it.
    axis_shift = params.eccentricity * (np.cos(angle) * up + np.sin(angle) * side)
    shape = LesionShape(path.branch_ids, centre_mm, _profile(path, params), target_radius_mm, axis_shift)
    return replace(path, tree=apply_lesion_shape(path.tree, shape))


def _centre_finder(path: VesselPath, params: LesionParameters) -> Callable[[VesselPath], float]:
    """Return what gives the arc length of the lesion's centre in a deformed path. An eccentric one lengthens it."""
    centre_mm = path.start_mm + params.at_mm
    if not params.eccentricity:
        return lambda _: centre_mm
    # A concentric lesion has the same rows as an eccentric one, but at their old arc lengths.
    concentric = _deformed(path, replace(params, eccentricity=0.0), 1.0)
    row = np.abs(curves.arc_lengths(concentric.rows) - centre_mm).argmin()
    return lambda deformed: float(curves.arc_lengths(deformed.rows)[row])


def _aneurysm_collides(pieces: Sequence[Tree], before: Floats, after: Floats) -> bool:
    """Return whether widening the centerline rows `before` to `after` makes them touch another vessel or an end."""
    step_mm = float(before[:, RADIUS].min()) / 2
    network, _ = disjoint_union([_resampled_network(tree, step_mm) for tree in pieces])
    is_touched = _touched_by(network.rows, after)
    is_newly_touched = is_touched & ~_touched_by(network.rows, before)

    # The aneurysm's own vessel is what can be reached from its centre through touched points alone.
    touched_edges = network.edges[is_touched[network.edges].all(axis=1)]
    components = component_labels(touched_edges[:, 0], touched_edges[:, 1], len(network.rows))
    centre = network.nearest(after[len(after) // 2, XYZ])
    is_other_vessel = components != components[centre]
    is_end = network.degrees == 1
    return bool((is_newly_touched & (is_other_vessel | is_end)).any())


def _touched_by(rows: Floats, spheres: Floats) -> Bools:
    """Return which centerline rows have a lumen that touches any of the spheres, which are centerline rows too."""
    is_touched = np.zeros(len(rows), bool)
    for sphere in spheres:
        is_touched |= curves.norm(rows[:, XYZ] - sphere[XYZ]) < CLEARANCE * (rows[:, RADIUS] + sphere[RADIUS])
    return is_touched


def _resampled_network(tree: Tree, step_mm: float) -> Network:
    branches = tuple(replace(branch, rows=curves.resample_by_step(branch.rows, step_mm)) for branch in tree.branches)
    return network_of(replace(tree, branches=branches))
