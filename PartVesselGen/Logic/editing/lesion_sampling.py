"""Samples lesion positions and sizes from the ranges that the user gave, by rejection sampling."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.editing.lesion_insertion import LesionParameters, insert_lesion
from PartVesselGen.Logic.measures.paths import VesselPath, branch_path, point_path, vessel_choices, vessel_paths
from PartVesselGen.Logic.measures.stenosis import fork_distances
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case

Range = tuple[float, float]

POSITION_TRIES, SIZE_TRIES = 12, 4
"""Several positions are tried before the size is resampled, so that rejections bias the size distribution less."""
FORK_CLEARANCE_DIAMETERS, HEALTHY_TOLERANCE = 1.0, 0.05
"""Preferred positions are this far from forks, and have a diameter within this fraction of the reference diameter."""


@dataclass(frozen=True)
class LesionSpec:
    """The ranges from which one lesion is sampled. `share` is the probability that a case receives the lesion."""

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


def with_lesions(case: Case, specs: Sequence[LesionSpec], seed: int) -> Case:
    """Sample and insert a lesion for each spec. The draws depend on the seed and the case's name, not on the cohort."""
    name = int.from_bytes(hashlib.sha256(case.name.encode(errors="replace")).digest()[:8])
    for number, spec in enumerate(specs, len(case.lesions)):
        random = np.random.default_rng([seed, name, number])
        if random.random() < spec.share:
            case = _insert_sampled(case, spec, random)
    return case


def _insert_sampled(case: Case, spec: LesionSpec, random: np.random.Generator) -> Case:
    if spec.point:
        path, along = point_path(case.trees, spec.point)
        paths, spec = [path], replace(spec, at=(along, along))
    else:
        paths = _candidate_paths(case, spec)
    if absent := [name for name in spec.vessels if not vessel_paths(case.trees, name)]:
        case = case.warned(f"It has no vessel {', '.join(absent)}, so the {spec.kind} was drawn among the others.")
    rejections: dict[tuple[VesselPath, LesionParameters], InputError] = {}
    can_move = spec.at is not None and spec.at[0] < spec.at[1]
    for _ in range(SIZE_TRIES):
        severity, length, eccentricity = (random.uniform(*r) for r in (spec.severity, spec.length, spec.eccentricity))
        fallback = None
        for _ in range(POSITION_TRIES):
            path, angle = paths[random.integers(len(paths))], random.uniform(*spec.angle) % 360
            at = _sample_position(path, spec, length, random)
            params = LesionParameters(spec.kind, at, severity, length, eccentricity, angle * (eccentricity > 0))
            if (path, params) not in rejections:
                try:
                    result = insert_lesion(case, path, params)
                except InputError as error:
                    rejections[path, params] = error
                    continue
                if not can_move or _is_healthy_site(path, params, result.lesions[-1].reference_diameter_mm):
                    return result
                fallback = fallback or result
        if fallback:
            return fallback
    first = next(iter(rejections.values()))
    raise first if len(rejections) == 1 else InputError(f"none of {len(rejections)} draws fits. In the first, {first}")


def _is_healthy_site(path: VesselPath, params: LesionParameters, reference_mm: float) -> bool:
    centre = path.start_mm + params.at_mm
    forks = fork_distances(path.tree, path.branch_ids)
    current = np.interp(centre, path.profile.distances_mm, path.profile.diameters_mm)
    is_clear = (np.abs(forks - centre) > FORK_CLEARANCE_DIAMETERS * reference_mm).all()
    return bool(is_clear and abs(current / reference_mm - 1) < HEALTHY_TOLERANCE)


def _sample_position(path: VesselPath, spec: LesionSpec, length_mm: float, random: np.random.Generator) -> float:
    if spec.at is None:
        return (path.stop_mm - path.start_mm) / 2
    first, last = path.centre_range_mm(length_mm)
    low, high = max(first, spec.at[0]), min(last, spec.at[1])
    return random.uniform(low, high) if low <= high else spec.at[0]


def _candidate_paths(case: Case, spec: LesionSpec) -> list[VesselPath]:
    trees = [tree for tree in case.trees if spec.tree in (None, tree.name)]
    if not trees or (spec.branch is not None and len(trees) > 1):
        cause = f"there is no tree {spec.tree!r}" if spec.tree else "a branch number needs its tree"
        raise InputError(f"{cause}. Give tree= one of {', '.join(tree.name for tree in case.trees)}.")
    if spec.branch is not None:
        return [branch_path(trees[0], spec.branch)]
    known = vessel_choices(trees)
    if paths := [path for name in spec.vessels or known for path in vessel_paths(trees, name)]:
        return paths
    hint = ", or name them with `anatomy=coronary`" if case.anatomy == "unknown" else ""
    wanted = " or ".join(map(repr, spec.vessels))
    raise InputError(f"there is no vessel {wanted}. Choose from {', '.join(known)}{hint}.")
