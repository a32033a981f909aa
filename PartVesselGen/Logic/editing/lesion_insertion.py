"""Puts one stenosis or aneurysm into a case, and records it."""

from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.editing.lesion_clearance import overlapped, runs_into_another
from PartVesselGen.Logic.editing.lesion_shape import STEPS, Shape, reshaped
from PartVesselGen.Logic.measures.paths import VesselPath, with_lesions_relocated
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import BRIDGED, RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case, Origin, Tree
from PartVesselGen.Logic.vessels.lesion import STENOSIS, Lesion

REFITS, SETTLED = 4, 0.002
"""A stenosis pulls the fitted reference down a little, so it is cut again until the reference changes by this share."""
SHALLOWER = 0.02
"""A surface may show a stenosis this much less severe than its record."""
MAX_DRIFT = 0.15
"""A reference that moves by more than this share is following the lesion, which then reads as taper."""


@dataclass(frozen=True)
class LesionParameters:
    kind: str
    at_mm: float
    """From the start of the route's vessel or branch."""
    severity_percent: float
    length_mm: float
    eccentricity: float
    angle_deg: float

    @property
    def scale(self) -> float:
        return 1 + (-1 if self.kind == STENOSIS else 1) * self.severity_percent / 100


def insert_lesion(case: Case, route: VesselPath, request: LesionParameters) -> Case:
    _check_place(case, route, request)
    centre = route.start_mm + request.at_mm
    healthy = float(np.interp(centre, route.profile.distances_mm, route.profile.reference_mm))
    reference = _settled(route, request, healthy) if request.kind == STENOSIS else healthy
    present = float(np.interp(centre, route.profile.distances_mm, route.profile.diameters_mm))
    if (reference * request.scale - present) * (request.scale - 1) <= 0:
        raise InputError(
            f"{route.label} is already {present:.2f} mm wide at {request.at_mm:.3g} mm, against a reference of "
            f"{reference:.2f} mm. Raise the severity, or move the {request.kind}."
        )
    after = replace(route, tree=_cut(route, request, reference / healthy))
    result = case.with_pieces([after.tree if tree is route.tree else tree for tree in case.pieces])
    middle = _moved_to(route, after, request)
    offsets = np.linspace(-0.5, 0.5, STEPS + 1) * request.length_mm
    if request.kind == STENOSIS:
        # The wall is made of spheres, and those of a steep shoulder reach into the throat.
        radii = curves.at(after.rows, middle + offsets)[:, RADIUS]
        if 2 * ((radii**2 - offsets**2).max() ** 0.5 - radii[STEPS // 2]) > SHALLOWER * reference:
            raise InputError(
                f"a stenosis of {request.severity_percent:.0f}% and {request.length_mm:.3g} mm is too steep for a wall "
                f"to show in {route.label}. Make it {1.6 * reference:.2g} mm or longer."
            )
    else:
        old, new = curves.at(route.rows, centre + offsets), curves.at(after.rows, middle + offsets)
        if runs_into_another(result.pieces, old, new):
            raise InputError(
                f"an aneurysm at {request.at_mm:.3g} mm along {route.label} would run into another vessel or an "
                "open end. Make it smaller, or move it."
            )
    point = tuple(map(float, curves.at(after.rows, np.array([middle]))[0, :3]))
    sizes = request.length_mm, request.severity_percent, request.eccentricity, request.angle_deg
    lesion = Lesion(request.kind, route.tree.name, "", point, *sizes, 0.0, reference, reference * request.scale)
    origin = Origin.DERIVED if case.origin in (Origin.EXTRACTED, Origin.IMPORTED) else case.origin
    return with_lesions_relocated(replace(result, origin=origin, lesions=(*case.lesions, lesion)))


def _check_place(case: Case, route: VesselPath, request: LesionParameters) -> None:
    (low, high), length, centre = route.room_mm(request.length_mm), request.length_mm, route.start_mm + request.at_mm
    subject = f"the {request.kind} of {length:.3g} mm"
    if low > high:
        raise InputError(
            f"{subject} is too long for {route.label}, of {route.stop_mm - route.start_mm:.3g} mm. Shorten it."
        )
    subject += f" at {request.at_mm:.3g} mm"
    if not low <= request.at_mm <= high:
        raise InputError(f"{subject} runs past an end of {route.label}. Place it at {low:.3g} to {high:.3g} mm.")
    arcs = curves.arc_lengths(route.rows)
    gaps = (route.rows[1:, BRIDGED] > 0) | (route.rows[:-1, BRIDGED] > 0)
    if (gaps & (arcs[1:] > centre - length / 2) & (arcs[:-1] < centre + length / 2)).any():
        raise InputError(f"{subject} lies on a bridged gap of {route.label}, where the lumen is unknown. Move it.")
    if other := overlapped(route.tree, case.lesions, curves.at(route.rows, np.array([centre]))[0, :3], length):
        where = f"{other.at_mm:.3g} mm along {other.vessel or other.tree}"
        raise InputError(f"{subject} overlaps the {other.kind} at {where}. Move it, or shorten it.")


def _settled(route: VesselPath, request: LesionParameters, healthy_mm: float) -> float:
    """The reference diameter that `measure` fits once the stenosis is there."""
    reference, subject = healthy_mm, f"a stenosis at {request.at_mm:.3g} mm along {route.label}"
    for _ in range(REFITS):
        after = replace(route, tree=_cut(route, request, reference / healthy_mm))
        place = np.abs(after.profile.distances_mm - _moved_to(route, after, request)).argmin()
        if not after.profile.measurable[place]:
            raise InputError(f"{subject} could not be told from the vessel's end. Move it away from the end.")
        last, reference = reference, float(after.profile.reference_mm[place])
        if abs(reference / healthy_mm - 1) > MAX_DRIFT:
            raise InputError(f"{subject} could not be told from the vessel's taper. Shorten it, or move it.")
        if abs(reference / last - 1) < SETTLED:
            break
    return reference


def _cut(route: VesselPath, request: LesionParameters, correction: float) -> Tree:
    def radius(distances: Floats) -> Floats:
        return (
            np.interp(distances, route.profile.distances_mm, route.profile.reference_mm)
            * correction
            * request.scale
            / 2
        )

    centre = route.start_mm + request.at_mm
    start, stop = curves.at(route.rows, centre + np.array([-0.25, 0.25]) * request.length_mm)[:, :3]
    _, up, side = curves.frames(stop - start, np.array([0.0, 0.0, 1.0]))
    angle = np.radians(request.angle_deg)
    # The angle is that of the wall which moves: a stenosis pushes the axis away from it, an aneurysm pulls.
    lean = request.eccentricity * (np.cos(angle) * up + np.sin(angle) * side)
    return reshaped(route.tree, Shape(route.path, centre, request.length_mm, radius, lean))


def _moved_to(route: VesselPath, after: VesselPath, request: LesionParameters) -> float:
    """The centre's distance from the root afterwards, as an axis that leans is longer."""
    upright = replace(route, tree=_cut(route, replace(request, eccentricity=0.0), 1.0))
    row = np.abs(curves.arc_lengths(upright.rows) - route.start_mm - request.at_mm).argmin()
    return float(curves.arc_lengths(after.rows)[row])
