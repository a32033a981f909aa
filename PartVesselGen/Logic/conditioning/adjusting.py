"""Closes the gap between a generated case's measures and their targets, by the least deformation or by a stenosis."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.comparison.measures import Measurement
from PartVesselGen.Logic.conditioning.conditions import Conditions
from PartVesselGen.Logic.conditioning.measures import LESION_MEASURES, lesion_keys, measured_values, shape_measures
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, with_lesions
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Floats
from PartVesselGen.Logic.vessels.lesion import STENOSIS

ITERATIONS, PROBE, MAX_STEP, MAX_AMOUNT = 12, 0.04, 0.5, 1.5
"""Steps of Gauss-Newton. The amounts are logs of a factor, or radians."""
SEVERITIES, LESION_AT_MM, LESION_LENGTH_MM, BISECTIONS = (10.0, 92.0), (10.0, 40.0), (8.0, 16.0), 9
"""A stenosis that the user did not describe is drawn from these ranges."""
LESION_DRAWS = 24


def deformed_to(case: Case, conditions: Conditions, targets: Mapping[str, float]) -> Case:
    """Deform a case until its measures lie in their ranges. It aims at `targets`, and may fall short."""
    measures = shape_measures(case, targets)
    keys = [key for key in targets if key in measures and measures[key].adjust]
    knobs = keys + ["lm_diameter_mm"] * any(
        key.endswith("_lm_diameter_ratio") for key in keys if "lm_diameter_mm" not in keys
    )

    def errors(found: Mapping[str, Measurement]) -> Floats:
        return np.log([found[key].value / targets[key] for key in keys])

    spent = np.zeros(len(knobs))
    for _ in range(ITERATIONS):
        if not set(conditions.unmet({key: each.value for key, each in measures.items()})) & set(keys):
            break
        error, probes = errors(measures), (_deformed(case, [measures[key]], [PROBE]) for key in knobs)
        slopes = np.column_stack([errors(shape_measures(probe, keys)) - error for probe in probes]) / PROBE
        if not np.isfinite(slopes).all():
            break
        step = np.linalg.lstsq(slopes, -error, rcond=1e-3)[0]
        step /= max(np.abs(step).max() / MAX_STEP, 1)
        if np.abs(spent := spent + step).max() > MAX_AMOUNT:
            break
        case = _deformed(case, [measures[key] for key in knobs], step.tolist())
        measures = shape_measures(case, keys)
    return case


def _deformed(case: Case, measures: Sequence[Measurement], amounts: Sequence[float]) -> Case:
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
    """Draw the user's lesions until the conditions hold. A vessel that those cannot narrow gets a fitted stenosis."""
    fitted = {
        key: (vessel, measure)
        for key, (vessel, measure) in lesion_keys(case).items()
        if key in targets and not any(_may_narrow(spec, vessel) for spec in specs)
    }
    if specs:
        others = Conditions({key: limits for key, limits in conditions.ranges.items() if key not in fitted})
        case = _with_drawn_lesions(case, others, specs, random)
    for key, (vessel, measure) in fitted.items():
        case = _narrowed(case, vessel, measure, conditions.ranges[key], targets[key], int(random.integers(2**31)))
    return case


def _may_narrow(spec: LesionSpec, vessel: str) -> bool:
    return spec.kind == STENOSIS and (not spec.vessels or vessel.casefold() in map(str.casefold, spec.vessels))


def _with_drawn_lesions(
    case: Case, conditions: Conditions, specs: Sequence[LesionSpec], random: np.random.Generator
) -> Case:
    for seed in random.integers(2**31, size=LESION_DRAWS).tolist():
        with suppress(InputError):
            if not conditions.unmet(measured_values(found := with_lesions(case, specs, seed), conditions.ranges)):
                return found
    return with_lesions(case, specs, seed)


def _narrowed(case: Case, vessel: str, measure: str, limits: tuple[float, float], target: float, seed: int) -> Case:
    """Find the severity of one stenosis by bisection. The same seed gives it the same place each time."""
    (find, (healthy, tightest)), (least, most) = LESION_MEASURES[measure], SEVERITIES
    towards, found = np.sign(tightest - healthy), case
    if not towards * (limits[int(towards < 0)] - find(case, [vessel]).get(vessel, np.nan)) > 0:
        return case
    severity = float(np.interp(abs(target - healthy), [0, abs(tightest - healthy)], [0, 90]).clip(*SEVERITIES))
    sizes = (
        {"length": (4.0, 6.0), "at": (0.0, 20.0)}
        if vessel == "LM"
        else {"length": LESION_LENGTH_MM, "at": LESION_AT_MM}
    )
    for _ in range(BISECTIONS):
        try:
            found = with_lesions(
                case,
                [LesionSpec(STENOSIS, (severity, severity), vessels=(vessel,), length=sizes["length"], at=sizes["at"])],
                seed,
            )
        except InputError:
            break
        if limits[0] <= (value := find(found, [vessel]).get(vessel, np.nan)) <= limits[1]:
            break
        least, most = (severity, most) if towards * (target - value) > 0 else (least, severity)
        severity = (least + most) / 2
    return found
