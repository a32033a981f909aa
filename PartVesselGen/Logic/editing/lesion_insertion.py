"""Inserts one stenosis or aneurysm into a case, after checking that it fits and will measure as requested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import dijkstra

from PartVesselGen.Logic.editing.lesion_shape import STEPS, LesionShape, apply_lesion_shape
from PartVesselGen.Logic.measures.paths import VesselPath, with_lesions_relocated
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Case, Floats, Lesion, Origin, Tree, curves, is_invented
from PartVesselGen.Logic.vessels.graph import Network, component_labels, disjoint_union, network_of
from PartVesselGen.Logic.vessels.lesion import STENOSIS

CLEARANCE = 1.1
"""Vessels count as touching within this multiple of their summed radii, because a narrower gap cannot be meshed."""
MAX_REFITS, REFIT_TOLERANCE = 4, 0.002
"""A stenosis lowers the fitted reference diameter a little, so it is reapplied until the relative change is small."""
MAX_SEVERITY_LOSS = 0.02
"""The most by which the surface may understate a stenosis, as a fraction of the reference diameter."""
MAX_DRIFT = 0.15
"""If a stenosis changes the reference diameter by more than this fraction, the fit is mistaking it for taper."""


@dataclass(frozen=True)
class LesionParameters:
    kind: str
    at_mm: float
    """The distance of the lesion's centre from the start of the selected vessel or branch."""
    severity_percent: float
    length_mm: float
    eccentricity: float
    angle_deg: float

    @property
    def scale(self) -> float:
        return 1 + (-1 if self.kind == STENOSIS else 1) * self.severity_percent / 100


def insert_lesion(case: Case, path: VesselPath, params: LesionParameters) -> Case:
    """Return the case with the lesion applied and recorded. Raise `InputError` if it cannot be placed there."""
    _check_position(case, path, params)
    centre = path.start_mm + params.at_mm
    healthy = float(np.interp(centre, path.profile.distances_mm, path.profile.reference_mm))
    reference = _converged_reference(path, params, healthy) if params.kind == STENOSIS else healthy
    current = float(np.interp(centre, path.profile.distances_mm, path.profile.diameters_mm))
    if (reference * params.scale - current) * (params.scale - 1) <= 0:
        raise InputError(
            f"{path.label} is already {current:.2f} mm wide at {params.at_mm:.3g} mm, against a reference of "
            f"{reference:.2f} mm. Raise the severity, or move the {params.kind}."
        )
    after = replace(path, tree=_deformed(path, params, reference / healthy))
    result = case.with_pieces([after.tree if tree is path.tree else tree for tree in case.pieces])
    middle = _new_centre(path, after, params)
    offsets = np.linspace(-0.5, 0.5, STEPS + 1) * params.length_mm
    if params.kind == STENOSIS:
        # The surface is a union of spheres, so large spheres on a steep shoulder would widen the throat.
        radii = curves.at(after.rows, middle + offsets)[:, RADIUS]
        if 2 * ((radii**2 - offsets**2).max() ** 0.5 - radii[STEPS // 2]) > MAX_SEVERITY_LOSS * reference:
            raise InputError(
                f"a stenosis of {params.severity_percent:.0f}% and {params.length_mm:.3g} mm is too steep for a wall "
                f"to show in {path.label}. Make it {1.6 * reference:.2g} mm or longer."
            )
    else:
        old, new = curves.at(path.rows, centre + offsets), curves.at(after.rows, middle + offsets)
        if _aneurysm_collides(result.pieces, old, new):
            raise InputError(
                f"an aneurysm at {params.at_mm:.3g} mm along {path.label} would run into another vessel or an "
                "open end. Make it smaller, or move it."
            )
    point = tuple(map(float, curves.at(after.rows, np.array([middle]))[0, XYZ]))
    sizes = params.length_mm, params.severity_percent, params.eccentricity, params.angle_deg
    lesion = Lesion(params.kind, path.tree.name, "", point, *sizes, 0.0, reference, reference * params.scale)
    origin = Origin.DERIVED if case.origin in (Origin.EXTRACTED, Origin.IMPORTED) else case.origin
    return with_lesions_relocated(replace(result, origin=origin, lesions=(*case.lesions, lesion)))


def _check_position(case: Case, path: VesselPath, params: LesionParameters) -> None:
    length, centre = params.length_mm, path.start_mm + params.at_mm
    low, high = path.centre_range_mm(length)
    subject = f"the {params.kind} of {length:.3g} mm"
    if low > high:
        available = path.stop_mm - path.start_mm
        raise InputError(f"{subject} is too long for {path.label}, of {available:.3g} mm. Shorten it.")
    subject += f" at {params.at_mm:.3g} mm"
    if not low <= params.at_mm <= high:
        raise InputError(f"{subject} runs past an end of {path.label}. Place it at {low:.3g} to {high:.3g} mm.")
    arcs = curves.arc_lengths(path.rows)
    gaps = is_invented(path.rows[1:]) | is_invented(path.rows[:-1])
    if (gaps & (arcs[1:] > centre - length / 2) & (arcs[:-1] < centre + length / 2)).any():
        raise InputError(f"{subject} lies on a bridged gap of {path.label}, where the lumen is unknown. Move it.")
    if other := _overlapping_lesion(path.tree, case.lesions, curves.at(path.rows, np.array([centre]))[0, XYZ], length):
        where = f"{other.at_mm:.3g} mm along {other.vessel or other.tree}"
        raise InputError(f"{subject} overlaps the {other.kind} at {where}. Move it, or shorten it.")


def _converged_reference(path: VesselPath, params: LesionParameters, healthy_mm: float) -> float:
    """Iterate to the reference diameter that `measure` will fit once the stenosis has been inserted."""
    reference, subject = healthy_mm, f"a stenosis at {params.at_mm:.3g} mm along {path.label}"
    for _ in range(MAX_REFITS):
        after = replace(path, tree=_deformed(path, params, reference / healthy_mm))
        index = np.abs(after.profile.distances_mm - _new_centre(path, after, params)).argmin()
        if not after.profile.measurable[index]:
            raise InputError(f"{subject} could not be told from the vessel's end. Move it away from the end.")
        last, reference = reference, float(after.profile.reference_mm[index])
        if abs(reference / healthy_mm - 1) > MAX_DRIFT:
            raise InputError(f"{subject} could not be told from the vessel's taper. Shorten it, or move it.")
        if abs(reference / last - 1) < REFIT_TOLERANCE:
            break
    return reference


def _deformed(path: VesselPath, params: LesionParameters, correction: float) -> Tree:
    def radius(distances: Floats) -> Floats:
        reference = np.interp(distances, path.profile.distances_mm, path.profile.reference_mm)
        return reference * correction * params.scale / 2

    centre = path.start_mm + params.at_mm
    start, stop = curves.at(path.rows, centre + np.array([-0.25, 0.25]) * params.length_mm)[:, XYZ]
    _, up, side = curves.frames(stop - start, np.array([0.0, 0.0, 1.0]))
    angle = np.radians(params.angle_deg)
    # The angle points at the wall that moves: a stenosis shifts the axis away from it, an aneurysm towards it.
    axis_shift = params.eccentricity * (np.cos(angle) * up + np.sin(angle) * side)
    return apply_lesion_shape(path.tree, LesionShape(path.branch_ids, centre, params.length_mm, radius, axis_shift))


def _new_centre(path: VesselPath, after: VesselPath, params: LesionParameters) -> float:
    """Return the arc length of the lesion's centre after insertion. An eccentric lesion lengthens the centerline."""
    concentric = replace(path, tree=_deformed(path, replace(params, eccentricity=0.0), 1.0))
    row = np.abs(curves.arc_lengths(concentric.rows) - path.start_mm - params.at_mm).argmin()
    return float(curves.arc_lengths(after.rows)[row])


def _overlapping_lesion(tree: Tree, lesions: Sequence[Lesion], centre_mm: Floats, length_mm: float) -> Lesion | None:
    """Return an existing lesion that a new one would overlap, by distance along the centerlines, or None."""
    if not (earlier := [lesion for lesion in lesions if lesion.tree == tree.name]):
        return None
    network = _resampled_network(tree, length_mm / 50)
    points, (first, second) = network.rows[:, XYZ], network.edges.T
    graph = network.matrix(curves.norm(points[first] - points[second]) + curves.TINY)
    distances = dijkstra(graph.tocsr(), directed=False, indices=network.nearest(centre_mm))
    for lesion in earlier:
        if distances[network.nearest(np.array(lesion.centre_mm))] < (length_mm + lesion.length_mm) / 2:
            return lesion
    return None


def _aneurysm_collides(pieces: Sequence[Tree], before: Floats, after: Floats) -> bool:
    """Return whether widening the centerline rows `before` to `after` makes them touch another vessel or an end."""
    step = float(before[:, RADIUS].min()) / 2
    whole, _ = disjoint_union([_resampled_network(tree, step) for tree in pieces])
    inside = _touched(whole.rows, after)
    edges = whole.edges[inside[whole.edges].all(axis=1)]
    components = component_labels(edges[:, 0], edges[:, 1], len(inside))
    other_vessel = components != components[whole.nearest(after[len(after) // 2, XYZ])]
    return bool((inside & (other_vessel | (whole.degrees == 1)) & ~_touched(whole.rows, before)).any())


def _touched(rows: Floats, spheres: Floats) -> Bools:
    touched = np.zeros(len(rows), bool)
    for sphere in spheres:
        touched |= curves.norm(rows[:, XYZ] - sphere[XYZ]) < CLEARANCE * (rows[:, RADIUS] + sphere[RADIUS])
    return touched


def _resampled_network(tree: Tree, step_mm: float) -> Network:
    branches = tuple(replace(b, rows=curves.resample_by_step(b.rows, step_mm)) for b in tree.branches)
    return network_of(replace(tree, branches=branches))
