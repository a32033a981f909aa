"""Moves a generated case's measures to their targets, by the smallest deformation or by inserting a stenosis."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.comparison.measures import Measurement
from PartVesselGen.Logic.conditioning.conditions import Conditions, Range
from PartVesselGen.Logic.conditioning.measures import LESION_MEASURES, lesion_keys, measured_values, shape_measures
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, with_lesions
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Floats
from PartVesselGen.Logic.vessels.lesion import STENOSIS

GAUSS_NEWTON_ITERATIONS = 12
FINITE_DIFFERENCE_STEP = 0.04
"""The amount of deformation with which the Jacobian is estimated. An amount is the log of a factor, or radians."""
MAX_STEP = 0.5
"""The largest amount of any one deformation in one iteration."""
MAX_TOTAL_AMOUNT = 1.5
"""The largest amount of any one deformation over all iterations."""

MAX_LESION_DRAWS = 24
"""How often the user's lesions are sampled in search of a set that meets the conditions."""
BISECTIONS = 9
SEVERITY_RANGE_PERCENT = (10.0, 92.0)
"""The range in which the severity of a fitted stenosis is searched."""
LESION_POSITION_MM = (10.0, 40.0)
"""How far into its artery a fitted stenosis lies."""
LESION_LENGTH_MM = (8.0, 16.0)
LEFT_MAIN_LESION_POSITION_MM = (0.0, 20.0)
LEFT_MAIN_LESION_LENGTH_MM = (4.0, 6.0)


def deformed_to(case: Case, conditions: Conditions, targets: Mapping[str, float]) -> Case:
    """Deform a case by Gauss-Newton steps towards `targets`, until its measures lie in their ranges.

    The result may fall short, as the number and the size of the steps are limited.
    """
    measures = shape_measures(case, targets)
    keys = [key for key in targets if key in measures and measures[key].adjust]
    deformation_keys = _deformation_keys(keys)

    def log_errors(measured: Mapping[str, Measurement]) -> Floats:
        return np.log([measured[key].value / targets[key] for key in keys])

    total_amounts = np.zeros(len(deformation_keys))
    for _ in range(GAUSS_NEWTON_ITERATIONS):
        unmet = conditions.unmet({key: measure.value for key, measure in measures.items()})
        if not any(key in unmet for key in keys):
            break
        errors = log_errors(measures)
        differences = []
        for key in deformation_keys:
            perturbed = _deformed(case, [measures[key]], [FINITE_DIFFERENCE_STEP])
            differences.append(log_errors(shape_measures(perturbed, keys)) - errors)
        jacobian = np.column_stack(differences) / FINITE_DIFFERENCE_STEP
        if not np.isfinite(jacobian).all():
            break
        step = np.linalg.lstsq(jacobian, -errors, rcond=1e-3)[0]
        # Shrink the whole step, keeping its direction, so that no amount exceeds `MAX_STEP`.
        step /= max(np.abs(step).max() / MAX_STEP, 1)
        total_amounts += step
        if np.abs(total_amounts).max() > MAX_TOTAL_AMOUNT:
            break
        case = _deformed(case, [measures[key] for key in deformation_keys], step.tolist())
        measures = shape_measures(case, keys)
    return case


def _deformation_keys(keys: list[str]) -> list[str]:
    """Return the measures whose deformations may be used. A ratio to the left main also lets its diameter change."""
    has_left_main_ratio = any(key.endswith("_lm_diameter_ratio") for key in keys)
    if has_left_main_ratio and "lm_diameter_mm" not in keys:
        return [*keys, "lm_diameter_mm"]
    return keys


def _deformed(case: Case, measures: Sequence[Measurement], amounts: Sequence[float]) -> Case:
    """Apply each measure's deformation by its amount."""
    trees = {tree.name: tree for tree in case.trees}
    for measure, amount in zip(measures, amounts, strict=True):
        assert measure.adjust
        trees[measure.tree] = measure.adjust(trees[measure.tree], amount=amount)
    return replace(case, trees=tuple(trees.values()))


def with_fitting_lesions(
    case: Case,
    conditions: Conditions,
    targets: Mapping[str, float],
    specs: Sequence[LesionSpec],
    random: np.random.Generator,
) -> Case:
    """Return the case with lesions that aim to meet the conditions on stenosis and FFR.

    The user's lesion `specs` are resampled until the conditions hold or the draws run out. A vessel that has such a
    condition, but that no spec can narrow, gets one stenosis whose severity is fitted to the condition.
    """
    to_fit = {}
    for key, (vessel, measure) in lesion_keys(case).items():
        if key in targets and not any(_may_narrow(spec, vessel) for spec in specs):
            to_fit[key] = vessel, measure
    if specs:
        other_ranges = {key: limits for key, limits in conditions.ranges.items() if key not in to_fit}
        case = _with_sampled_lesions(case, Conditions(other_ranges), specs, random)
    for key, (vessel, measure) in to_fit.items():
        seed = int(random.integers(2**31))
        case = _with_fitted_stenosis(case, vessel, measure, conditions.ranges[key], targets[key], seed)
    return case


def _may_narrow(spec: LesionSpec, vessel: str) -> bool:
    """Return whether the spec describes a stenosis that may be placed in this vessel."""
    if spec.kind != STENOSIS:
        return False
    return not spec.vessels or vessel.casefold() in [name.casefold() for name in spec.vessels]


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


def _with_fitted_stenosis(case: Case, vessel: str, measure: str, limits: Range, target: float, seed: int) -> Case:
    """Insert one stenosis, with a severity found by bisection so that the vessel's measure lies within `limits`.

    The same seed gives the stenosis the same place at each severity. A vessel that is already diseased enough, or that
    cannot be measured, gets none.
    """
    healthy_value = LESION_MEASURES[measure].healthy_value
    tightest_value = LESION_MEASURES[measure].tightest_value
    low, high = limits
    rises_with_severity = tightest_value > healthy_value

    def value_in(candidate: Case) -> float:
        return LESION_MEASURES[measure].measure_vessels(candidate, [vessel]).get(vessel, np.nan)

    def is_milder(value: float, other: float) -> bool:
        return value < other if rises_with_severity else value > other

    mildest_allowed = low if rises_with_severity else high
    if not is_milder(value_in(case), mildest_allowed):
        return case

    # The first estimate takes the measure to be linear in the severity, with its tightest value at 90%.
    estimate = np.interp(abs(target - healthy_value), [0, abs(tightest_value - healthy_value)], [0, 90])
    min_severity, max_severity = SEVERITY_RANGE_PERCENT
    severity = float(estimate.clip(min_severity, max_severity))
    narrowed = case
    for _ in range(BISECTIONS):
        try:
            narrowed = with_lesions(case, [_stenosis_spec(vessel, severity)], seed)
        except InputError:
            break
        value = value_in(narrowed)
        if low <= value <= high:
            break
        if is_milder(value, target):
            min_severity = severity
        else:
            max_severity = severity
        severity = (min_severity + max_severity) / 2
    return narrowed


def _stenosis_spec(vessel: str, severity_percent: float) -> LesionSpec:
    severity = (severity_percent, severity_percent)
    if vessel == "LM":
        return LesionSpec(
            STENOSIS, severity, vessels=(vessel,), length=LEFT_MAIN_LESION_LENGTH_MM, at=LEFT_MAIN_LESION_POSITION_MM
        )
    return LesionSpec(STENOSIS, severity, vessels=(vessel,), length=LESION_LENGTH_MM, at=LESION_POSITION_MM)
