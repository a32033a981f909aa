"""The range of each measure that a model can meet."""

import difflib
import math
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.comparison.measures import Measurement, measure_case, measure_whole_trees
from PartVesselGen.Logic.conditioning.conditions import Conditions, Range
from PartVesselGen.Logic.conditioning.measures import LESION_MEASURES, lesion_keys, measured_values
from PartVesselGen.Logic.generator.sampling import Draw, Sampler
from PartVesselGen.Logic.measures.cohort_quantiles import LEVELS
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Floats

EXAMPLE_CASES = 16
"""The number of coarse samples that show which measures a model's cases have, and their values without a stenosis."""
PILOT_CASES = 200
"""A distribution that the model card does not hold is estimated from this many coarse samples."""


class ModelRanges:
    """The distribution of each measure in a sampler's model."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._examples = self._coarse_samples(EXAMPLE_CASES)
        self._healthiest_values: dict[str, float] = {}
        self.lesion_keys: dict[str, tuple[str, str]] = {}
        """The vessel and the kind of each measure that a stenosis changes, by its key."""
        self.shape_measures: dict[str, Measurement] = {}
        """An example of each measure of shape (any that is not in `lesion_keys`), by its key."""
        for case in self._examples:
            self.lesion_keys |= lesion_keys(case)
            for measure in (*measure_case(case), *measure_whole_trees(case)):
                if math.isfinite(measure.value):
                    self.shape_measures[measure.key] = measure

    def check(self, conditions: Conditions) -> None:
        """Raise `InputError` for a measure that the model's cases lack, or a range that they never reach."""
        known_keys = [*self.shape_measures, *self.lesion_keys]
        for key, (low, high) in conditions.ranges.items():
            if key not in known_keys:
                raise InputError(f"these cases have no measure {key!r}. {_advice_for_unknown(key, known_keys)}")
            least, most = self.quantiles(key, conditions)[[0, -1]]
            if high < least or low > most:
                wanted = _range_in_words((low, high))
                raise InputError(f"the model cannot make a {key} of {wanted}. It can meet {least:.3g} to {most:.3g}.")

    def quantiles(self, key: str, conditions: Conditions) -> Floats:
        """Return a measure's percentiles at `LEVELS`: the training cohort's, or else those of a pilot sample."""
        if key in self.lesion_keys:
            return self._lesion_quantiles(key, conditions.ranges[key])
        stored = self._stored_quantiles(key, conditions.traits.get("sex", self._sampler.options.sex))
        if stored:
            return np.array(stored)
        return np.nanpercentile([values.get(key, math.nan) for values in self._pilot_values], LEVELS)

    def _stored_quantiles(self, key: str, sex: str | None) -> list[float]:
        """Return the training cohort's percentiles of a measure, or an empty list if the model card has none."""
        card = self._sampler.model.card
        cohort = card.get("reference_by_sex", {}).get(sex) or card.get("reference")
        if cohort is None:
            return []
        _count, *quantiles = cohort["traits"].get(self.shape_measures[key].name, [0])
        return quantiles

    def _lesion_quantiles(self, key: str, limits: Range) -> Floats:
        """Return a uniform distribution from the healthiest example's value to that of the tightest stenosis."""
        _, measure = self.lesion_keys[key]
        healthy_value = LESION_MEASURES[measure].healthy_value
        tightest_value = LESION_MEASURES[measure].tightest_value
        if min(limits) > tightest_value > healthy_value:
            tightest_value = LESION_MEASURES[measure].extreme_value
        if key not in self._healthiest_values:
            values = [measured_values(case, [key]).get(key, math.nan) for case in self._examples]
            finite = [value for value in values if math.isfinite(value)]
            healthiest = min(finite, key=lambda value: abs(value - healthy_value), default=healthy_value)
            self._healthiest_values[key] = healthiest
        return np.interp(LEVELS, [0, 100], sorted([self._healthiest_values[key], tightest_value]))

    @cached_property
    def _pilot_values(self) -> list[dict[str, float]]:
        return [measured_values(case, self.shape_measures) for case in self._coarse_samples(PILOT_CASES)]

    def _coarse_samples(self, count: int) -> list[Case]:
        return self._sampler.coarse_samples([Draw(0, candidate) for candidate in range(count)])


def _advice_for_unknown(key: str, known_keys: list[str]) -> str:
    """Suggest a similar measure of the same vessel, or else list them all."""
    vessel = key.partition("_")[0]
    same_vessel = [known for known in known_keys if known.partition("_")[0] == vessel]
    similar = difflib.get_close_matches(key, same_vessel, n=1, cutoff=0.7)
    if similar:
        return f"Did you mean {similar[0]}?"
    return f"Choose from {', '.join(known_keys)}."


def _range_in_words(limits: Range) -> str:
    low, high = limits
    if low == high:
        return f"{low:g}"
    if low == -math.inf:
        return f"up to {high:g}"
    if high == math.inf:
        return f"{low:g} or more"
    return f"{low:g} to {high:g}"
