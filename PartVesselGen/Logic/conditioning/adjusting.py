"""Moves a generated case's measures to their targets by the smallest deformation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.comparison.measures import Measurement
from PartVesselGen.Logic.conditioning.conditions import Conditions
from PartVesselGen.Logic.conditioning.measures import shape_measures
from PartVesselGen.Logic.vessels import Case, Floats

GAUSS_NEWTON_ITERATIONS = 12
FINITE_DIFFERENCE_STEP = 0.04
"""The amount of deformation with which the Jacobian is estimated. An amount is the log of a factor, or radians."""
MAX_STEP = 0.5
"""The largest amount of any one deformation in one iteration."""
MAX_TOTAL_AMOUNT = 1.5
"""The largest amount of any one deformation over all iterations."""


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
