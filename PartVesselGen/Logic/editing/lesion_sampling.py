"""Lesions whose place and size are drawn from ranges, the same for a seed and a case's name in any cohort."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.editing.lesion_insertion import LesionParameters, insert_lesion
from PartVesselGen.Logic.measures.paths import VesselPath, branch_path, point_path, vessel_choices, vessel_paths
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.case import Case

Range = tuple[float, float]

PLACES, SIZES = 12, 4
"""Places are tried before another size is, so that refusals bend the sizes' distribution as little as they can."""
FORK_CLEARANCE_DIAMETERS, PLAIN = 1.0, 0.05
"""At a fork, or where the vessel is more than this share off its reference, the healthy diameter is open to doubt."""


@dataclass(frozen=True)
class LesionSpec:
    """A lesion as it was asked for. A fixed number is a range with equal ends."""

    kind: str
    severity: Range
    length: Range
    eccentricity: Range = (0.0, 0.0)
    angle: Range = (0.0, 360.0)
    at: Range | None = None
    share: float = 1.0
    vessels: tuple[str, ...] = ()
    tree: str | None = None
    branch: int | None = None
    point: tuple[float, ...] | None = None


def with_lesions(case: Case, orders: Sequence[LesionSpec], seed: int) -> Case:
    name = int.from_bytes(hashlib.sha256(case.name.encode(errors="replace")).digest()[:8])
    for number, order in enumerate(orders, len(case.lesions)):
        random = np.random.default_rng([seed, name, number])
        if random.random() < order.share:
            case = _drawn(case, order, random)
    return case


def _drawn(case: Case, order: LesionSpec, random: np.random.Generator) -> Case:
    if order.point:
        route, along = point_path(case.trees, order.point)
        routes, order = [route], replace(order, at=(along, along))
    else:
        routes = _routes(case, order)
    if absent := [name for name in order.vessels if not vessel_paths(case.trees, name)]:
        case = case.warned(f"It has no vessel {', '.join(absent)}, so the {order.kind} was drawn among the others.")
    refusals: dict[tuple[VesselPath, LesionParameters], InputError] = {}
    is_free = order.at is not None and order.at[0] < order.at[1]
    for _ in range(SIZES):
        severity, length, lean = (random.uniform(*each) for each in (order.severity, order.length, order.eccentricity))
        fallback = None
        for _ in range(PLACES):
            route, angle = routes[random.integers(len(routes))], random.uniform(*order.angle) % 360
            request = LesionParameters(
                order.kind, _place(route, order, length, random), severity, length, lean, angle * (lean > 0)
            )
            if (route, request) not in refusals:
                try:
                    result = insert_lesion(case, route, request)
                except InputError as error:
                    refusals[route, request] = error
                    continue
                if not is_free or _is_plain(route, request, result.lesions[-1].reference_diameter_mm):
                    return result
                fallback = fallback or result
        if fallback:
            return fallback
    first = next(iter(refusals.values()))
    raise first if len(refusals) == 1 else InputError(f"none of {len(refusals)} draws fits. In the first, {first}")


def _is_plain(route: VesselPath, request: LesionParameters, reference_mm: float) -> bool:
    centre = route.start_mm + request.at_mm
    ends = np.cumsum([route.tree.branches[index].length_mm for index in route.path])
    forks = ends[[len(route.tree.children[index]) > 1 for index in route.path]]
    present = np.interp(centre, route.profile.distances_mm, route.profile.diameters_mm)
    is_clear = (np.abs(forks - centre) > FORK_CLEARANCE_DIAMETERS * reference_mm).all()
    return bool(is_clear and abs(present / reference_mm - 1) < PLAIN)


def _place(route: VesselPath, order: LesionSpec, length_mm: float, random: np.random.Generator) -> float:
    if order.at is None:
        return (route.stop_mm - route.start_mm) / 2
    first, last = route.room_mm(length_mm)
    low, high = max(first, order.at[0]), min(last, order.at[1])
    return random.uniform(low, high) if low <= high else order.at[0]


def _routes(case: Case, order: LesionSpec) -> list[VesselPath]:
    trees = [tree for tree in case.trees if order.tree in (None, tree.name)]
    if not trees or (order.branch is not None and len(trees) > 1):
        cause = f"there is no tree {order.tree!r}" if order.tree else "a branch number needs its tree"
        raise InputError(f"{cause}. Give tree= one of {', '.join(tree.name for tree in case.trees)}.")
    if order.branch is not None:
        return [branch_path(trees[0], order.branch)]
    known = vessel_choices(trees)
    if routes := [route for name in order.vessels or known for route in vessel_paths(trees, name)]:
        return routes
    hint = ", or name them with `anatomy=coronary`" if case.anatomy == "unknown" else ""
    raise InputError(
        f"there is no vessel {' or '.join(map(repr, order.vessels))}. Choose from {', '.join(known)}{hint}."
    )
