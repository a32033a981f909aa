"""Samples lesion positions and sizes from the ranges that the user gave, by rejection sampling.

A vessel that is not given is drawn from all but the septal, conus and nodal branches. Places near a fork or an existing
narrowing are avoided, since severity is ambiguous there.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from PartVesselGen.Logic.coronary.small_branches import is_small_branch
from PartVesselGen.Logic.editing.bifurcation_lesion import bifurcations, insert_bifurcation_lesion
from PartVesselGen.Logic.editing.fork_aneurysm import insert_fork_aneurysm
from PartVesselGen.Logic.editing.lesion_insertion import LesionParameters, insert_lesion
from PartVesselGen.Logic.measures.paths import VesselPath, branch_path, point_path, vessel_choices, vessel_paths
from PartVesselGen.Logic.measures.tree_paths import fork_distances
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.lesion import STENOSIS, LesionType

Range = tuple[float, float]

POSITION_TRIES = 12
"""Several positions are tried before the size is resampled, so that rejections bias the size distribution less."""
SIZE_TRIES = 4
"""How many times a lesion's severity, length and eccentricity are drawn before giving up."""
FORK_CLEARANCE_DIAMETERS = 1.0
"""Preferred positions are this far from forks."""
HEALTHY_TOLERANCE = 0.05
"""Preferred positions have a diameter within this fraction of the reference diameter."""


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
    has_default_severity: bool = field(default=False, compare=False)
    """Whether the user gave no severity, so that it may be fitted to a condition. The lesion is otherwise the same."""
    forks: tuple[str, ...] = ()
    """For a saccular aneurysm, the vessels at one of whose main forks it lies."""
    type: LesionType = LesionType.FOCAL
    medina: str = "111"
    """Whether a bifurcation lesion narrows the vessel before the fork, the vessel after it, and the side branch."""
    gap: Range = (10.0, 10.0)
    """The healthy stretch between the two lesions of a tandem."""


def with_lesions(case: Case, specs: Sequence[LesionSpec], seed: int) -> Case:
    """Sample and insert a lesion for each spec. The draws depend on the seed and the case's name, not on the cohort."""
    for number, spec in enumerate(specs, len(case.lesions)):
        random = np.random.default_rng([seed, name_hash(case.name), number])
        if random.random() < spec.share:
            case = with_lesion(case, spec, random)
    return case


def name_hash(name: str) -> int:
    """Return a number that seeds the draws for whatever has this name."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8])


def may_lie_in(case: Case, spec: LesionSpec, vessel: str) -> bool:
    """Return whether a spec's lesion may be placed in the vessel, or on the main path of the tree, of this name."""
    paths = [point_path(case.trees, spec.point)[0]] if spec.point else _candidate_paths(case, spec)
    for own in vessel_paths(case.trees, vessel):
        if any(path.tree is own.tree and set(path.own_branch_ids) & set(own.own_branch_ids) for path in paths):
            return True
    return False


def with_lesion(case: Case, spec: LesionSpec, random: np.random.Generator, tries: int = POSITION_TRIES) -> Case:
    """Insert a lesion into one of the vessels that a spec allows. Each size is tried at `tries` places."""
    if spec.forks:
        return _with_fork_aneurysm(case, spec, random)
    if spec.point:
        path, at_mm = point_path(case.trees, spec.point)
        paths = [path]
        spec = replace(spec, at=(at_mm, at_mm))
    else:
        paths = _candidate_paths(case, spec)
    absent = [name for name in spec.vessels if not vessel_paths(case.trees, name)]
    if absent:
        case = case.warned(f"It has no vessel {', '.join(absent)}, so the {spec.kind} was drawn among the others.")
    return _insert_by_rejection_sampling(case, paths, spec, random, tries)


def _with_fork_aneurysm(case: Case, spec: LesionSpec, random: np.random.Generator) -> Case:
    """Draw a fork and a size. If the case lacks that fork or has no room there, try the others, then other sizes."""
    errors = []
    for _ in range(SIZE_TRIES):
        severity_percent = random.uniform(*spec.severity)
        for vessel in random.permutation(spec.forks).tolist():
            try:
                return insert_fork_aneurysm(case, vessel, severity_percent)
            except InputError as error:
                errors.append(error)
    raise errors[0]


def _insert_by_rejection_sampling(
    case: Case, paths: list[VesselPath], spec: LesionSpec, random: np.random.Generator, tries: int
) -> Case:
    """Draw lesions until one fits, preferably at a healthy site. Raise `InputError` if none does."""
    rejections: dict[tuple[VesselPath, LesionParameters], InputError] = {}
    can_move = spec.at is not None and spec.at[0] < spec.at[1] and spec.type is LesionType.FOCAL
    for _ in range(min(SIZE_TRIES, tries)):
        severity_percent = random.uniform(*spec.severity)
        length_mm = random.uniform(*spec.length)
        eccentricity = random.uniform(*spec.eccentricity)
        # The fallback if no position for this size is at a healthy site.
        first_fit = None
        for _ in range(tries):
            path = paths[random.integers(len(paths))]
            angle_deg = random.uniform(*spec.angle) % 360
            params = LesionParameters(
                kind=spec.kind,
                at_mm=_sample_position(path, spec, length_mm, random),
                severity_percent=severity_percent,
                length_mm=length_mm,
                eccentricity=eccentricity,
                angle_deg=angle_deg if eccentricity > 0 else 0.0,
                type=spec.type,
            )
            if (path, params) in rejections:
                continue
            try:
                result = _inserted(case, path, params, spec, random)
            except InputError as error:
                rejections[path, params] = error
                continue
            if not can_move or _is_healthy_site(path, params, result.lesions[-1].reference_diameter_mm):
                return result
            if first_fit is None:
                first_fit = result
        if first_fit is not None:
            return first_fit

    first_error = next(iter(rejections.values()))
    if len(rejections) == 1:
        raise first_error
    raise InputError(f"none of {len(rejections)} draws fits. In the first, {first_error}")


def _inserted(
    case: Case, path: VesselPath, params: LesionParameters, spec: LesionSpec, random: np.random.Generator
) -> Case:
    """Insert a lesion, with any other that its type has."""
    if spec.type is LesionType.BIFURCATION:
        return insert_bifurcation_lesion(case, path, params, spec.medina)
    result = insert_lesion(case, path, params)
    if spec.type is not LesionType.TANDEM:
        return result
    at_mm = params.at_mm + params.length_mm + random.uniform(*spec.gap)
    second = replace(params, at_mm=at_mm, severity_percent=random.uniform(*spec.severity))
    return insert_lesion(result, replace(path, tree=result[path.tree.name]), second)


def _is_healthy_site(path: VesselPath, params: LesionParameters, reference_mm: float) -> bool:
    """Return whether the lesion's centre is clear of forks, and has about the reference diameter."""
    centre_mm = path.start_mm + params.at_mm
    to_forks_mm = np.abs(fork_distances(path.tree, path.branch_ids) - centre_mm)
    is_clear_of_forks = (to_forks_mm > FORK_CLEARANCE_DIAMETERS * reference_mm).all()
    diameter_mm = np.interp(centre_mm, path.profile.distances_mm, path.profile.diameters_mm)
    return bool(is_clear_of_forks and abs(diameter_mm / reference_mm - 1) < HEALTHY_TOLERANCE)


def _sample_position(path: VesselPath, spec: LesionSpec, length_mm: float, random: np.random.Generator) -> float:
    """Draw the distance of a lesion's centre along its vessel. Without a range, it is the vessel's middle."""
    if spec.type is LesionType.BIFURCATION:
        return float(random.choice(bifurcations(path, spec.at)))
    if spec.type is LesionType.OSTIAL:
        return 0.0
    # A tandem's place is that of its first lesion.
    further_mm = length_mm + spec.gap[1] if spec.type is LesionType.TANDEM else 0.0
    if spec.at is None:
        return max(path.length_mm - further_mm, 0) / 2
    first_mm, last_mm = path.centre_range_mm(length_mm)
    low = max(first_mm, spec.at[0])
    high = min(last_mm - further_mm, spec.at[1])
    if low <= high:
        return random.uniform(low, high)
    if spec.kind == STENOSIS and spec.at[0] < min(spec.at[1], path.length_mm):  # It may run on into the next vessel.
        return random.uniform(spec.at[0], min(spec.at[1], path.length_mm))
    return spec.at[0]  # If it does not fit, `insert_lesion` will say why.


def _candidate_paths(case: Case, spec: LesionSpec) -> list[VesselPath]:
    """Return the paths that a spec's tree, branch and vessels select. Raise `InputError` if there are none."""
    trees = [tree for tree in case.trees if spec.tree is None or tree.name == spec.tree]
    is_ambiguous = spec.branch is not None and len(trees) > 1
    if not trees or is_ambiguous:
        cause = f"there is no tree {spec.tree!r}" if spec.tree else "a branch number needs its tree"
        raise InputError(f"{cause}. Give tree= one of {', '.join(tree.name for tree in case.trees)}.")
    if spec.branch is not None:
        return [branch_path(trees[0], spec.branch)]

    known_names = vessel_choices(trees)
    paths = []
    for name in spec.vessels or [name for name in known_names if not is_small_branch(name)]:
        paths += vessel_paths(trees, name)
    if not paths:
        hint = ", or name them with `anatomy=coronary`" if case.anatomy == "unknown" else ""
        wanted = " or ".join(map(repr, spec.vessels))
        raise InputError(f"there is no vessel {wanted}. Choose from {', '.join(known_names)}{hint}.")
    if spec.type is LesionType.BIFURCATION:
        forked = [path for path in paths if bifurcations(path, spec.at)]
        if not forked:
            place = f" at {spec.at[0]:g} to {spec.at[1]:g} mm" if spec.at else ""
            raise InputError(f"{paths[0].label} has no side branch{place}. Give another vessel, or a wider `at`.")
        return forked
    return paths
