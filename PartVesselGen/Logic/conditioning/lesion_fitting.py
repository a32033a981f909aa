"""Gives a generated case the lesions that meet its conditions on stenosis and FFR."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.conditioning.conditions import Conditions, Range
from PartVesselGen.Logic.conditioning.measures import LESION_MEASURES, LesionMeasure, lesion_keys, measured_values
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, may_lie_in, with_lesions
from PartVesselGen.Logic.editing.lesion_spec import SEVERITIES
from PartVesselGen.Logic.measures.paths import vessel_choices
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.lesion import STENOSIS

MAX_LESION_DRAWS = 24
"""How often the user's lesions are sampled in search of a set that meets the conditions."""
BISECTIONS = 9
SEVERITY_RANGE_PERCENT = (10.0, 92.0)
"""The range in which the severity of a fitted stenosis is searched, unless a tighter one is asked for."""
LESION_POSITION_MM = (10.0, 40.0)
"""How far into its artery a fitted stenosis lies."""
LESION_LENGTH_MM = (8.0, 16.0)
LEFT_MAIN_LESION_POSITION_MM = (0.0, 20.0)
LEFT_MAIN_LESION_LENGTH_MM = (4.0, 6.0)


@dataclass(frozen=True)
class _Goal:
    """The range that one measure of a vessel must lie in, and the value to aim at."""

    vessel: str
    measure: LesionMeasure
    limits: Range
    target: float

    def value_in(self, case: Case) -> float:
        return self.measure.measure_vessels(case, [self.vessel]).get(self.vessel, np.nan)

    def is_milder(self, value: float, other: float) -> bool:
        return value < other if self.measure.rises_with_severity else value > other

    def needs_stenosis(self, case: Case) -> bool:
        """Return whether the vessel can be measured, and is healthier than the range allows."""
        low, high = self.limits
        return self.is_milder(self.value_in(case), low if self.measure.rises_with_severity else high)


def with_fitting_lesions(
    case: Case,
    conditions: Conditions,
    targets: Mapping[str, float],
    specs: Sequence[LesionSpec],
    random: np.random.Generator,
) -> Case:
    """Return the case with lesions that aim to meet the conditions on stenosis and FFR.

    The user's `specs` that give a severity are resampled until the conditions hold or the draws run out. In a vessel
    with a condition, the severity of the user's other stenoses is fitted. If no spec can narrow such a vessel, it gets
    one fitted stenosis. Raises `InputError` if a lesion does not fit.
    """
    conditioned = {key: pair for key, pair in lesion_keys(case).items() if key in targets}
    lesion_free = [vessel for key, (vessel, _) in conditioned.items() if key in conditions.lesion_free]
    specs = _kept_out_of(case, specs, lesion_free)
    to_fit = {}
    for key, (vessel, _) in conditioned.items():
        narrowing = [spec for spec in specs if spec.kind == STENOSIS and may_lie_in(case, spec, vessel)]
        free = [spec for spec in narrowing if spec.has_default_severity]
        if vessel not in lesion_free and (free or not narrowing):
            to_fit[key] = free
    to_sample = [spec for spec in specs if not any(spec in free for free in to_fit.values())]
    if to_sample:
        other_ranges = {key: limits for key, limits in conditions.ranges.items() if key not in to_fit}
        case = _with_sampled_lesions(case, Conditions(other_ranges), to_sample, random)

    seeds = [int(random.integers(2**31)) for _ in to_fit]
    fitted_vessels = set()
    for (key, free), seed in zip(to_fit.items(), seeds, strict=True):
        vessel, measure = conditioned[key]
        goal = _Goal(vessel, LESION_MEASURES[measure], conditions.ranges[key], targets[key])
        if free and vessel not in fitted_vessels:
            case = _with_fitted_stenoses(case, [_confined_to(spec, vessel) for spec in free], goal, seed)
            fitted_vessels.add(vessel)
        elif not free and goal.needs_stenosis(case):
            with suppress(InputError):  # The case then fails its condition, and another is drawn.
                case = _with_fitted_stenoses(case, [_default_stenosis(vessel)], goal, seed)
    return case


def _kept_out_of(case: Case, specs: Sequence[LesionSpec], vessels: Sequence[str]) -> list[LesionSpec]:
    """Return the specs without these vessels among any stenosis's choices. One that has no other is left out."""
    excluded = {vessel.casefold() for vessel in vessels}
    kept = []
    for spec in specs:
        if spec.kind != STENOSIS or not any(may_lie_in(case, spec, vessel) for vessel in vessels):
            kept.append(spec)
        elif not _has_exact_place(spec):
            choices = spec.vessels or vessel_choices([tree for tree in case.trees if spec.tree in (None, tree.name)])
            others = tuple(name for name in choices if name.casefold() not in excluded)
            if others:
                kept.append(replace(spec, vessels=others))
    return kept


def _has_exact_place(spec: LesionSpec) -> bool:
    return spec.point is not None or spec.branch is not None


def _confined_to(spec: LesionSpec, vessel: str) -> LesionSpec:
    """Return the spec of a lesion that every case gets, in this one of the vessels that the spec allows."""
    return replace(spec, share=1.0, vessels=() if _has_exact_place(spec) else (vessel,))


def _with_sampled_lesions(
    case: Case, conditions: Conditions, specs: Sequence[LesionSpec], random: np.random.Generator
) -> Case:
    """Return the first sample of the lesions that meets the conditions, or else the last sample."""
    seeds = random.integers(2**31, size=MAX_LESION_DRAWS).tolist()
    for seed in seeds:
        with suppress(InputError):
            diseased = with_lesions(case, specs, seed)
            if not conditions.unmet(measured_values(diseased, conditions.ranges)):
                return diseased
    return with_lesions(case, specs, seeds[-1])


def _with_fitted_stenoses(case: Case, specs: Sequence[LesionSpec], goal: _Goal, seed: int) -> Case:
    """Insert stenoses of one severity, which is found by bisection so that the vessel's measure meets the goal.

    The same seed gives a stenosis the same place at each severity. Raises `InputError` if the first try does not fit.
    """
    low, high = goal.limits
    # The first estimate takes the measure to be linear in the severity, with its tightest value at 90%.
    healthy_value = goal.measure.healthy_value
    estimate = 90 * (goal.target - healthy_value) / (goal.measure.tightest_value - healthy_value)
    min_severity, max_severity = SEVERITY_RANGE_PERCENT
    if estimate > 90:
        _, max_severity = SEVERITIES[STENOSIS]
    severity = float(np.clip(estimate, min_severity, max_severity))
    narrowed = case
    for _ in range(BISECTIONS):
        try:
            narrowed = with_lesions(case, [replace(spec, severity=(severity, severity)) for spec in specs], seed)
        except InputError:
            if narrowed is case:
                raise
            break
        value = goal.value_in(narrowed)
        if low <= value <= high:
            break
        if goal.is_milder(value, goal.target):
            min_severity = severity
        else:
            max_severity = severity
        severity = (min_severity + max_severity) / 2
    return narrowed


def _default_stenosis(vessel: str) -> LesionSpec:
    """Return the spec of the stenosis that is fitted where the user gave none."""
    spec = LesionSpec(STENOSIS, SEVERITY_RANGE_PERCENT, LESION_LENGTH_MM, vessels=(vessel,), at=LESION_POSITION_MM)
    if vessel == "LM":
        return replace(spec, length=LEFT_MAIN_LESION_LENGTH_MM, at=LEFT_MAIN_LESION_POSITION_MM)
    return spec
