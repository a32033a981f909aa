"""The range of each measure that a model can meet."""

import difflib
import math
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.comparison.measures import measure_case, measure_whole_trees
from PartVesselGen.Logic.conditioning.conditions import Conditions
from PartVesselGen.Logic.conditioning.measures import LESION_MEASURES, lesion_keys, measured_values
from PartVesselGen.Logic.generator.sampling import Draw, Sampler
from PartVesselGen.Logic.measures.cohort_quantiles import LEVELS
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats

EXAMPLES, PILOT_CASES = 16, 200
"""A range that the model file does not hold is that of this many samples: the first for what a stenosis changes."""


class ModelRanges:
    """The distribution of each measure in a sampler's model."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._healthiest = sampler, dict[str, float]()
        self._examples = examples = sampler.sketches([Draw(0, candidate) for candidate in range(EXAMPLES)])
        self.lesion_keys = {key: pair for case in examples for key, pair in lesion_keys(case).items()}
        found = (each for case in examples for each in (*measure_case(case), *measure_whole_trees(case)))
        self.shapes = {each.key: each for each in found if math.isfinite(each.value)}

    def check(self, conditions: Conditions) -> None:
        """Raise `InputError` for a measure that the model's cases lack, or a range that they never reach."""
        for key, (low, high) in conditions.ranges.items():
            if key not in (known := [*self.shapes, *self.lesion_keys]):
                alike = [name for name in known if name.partition("_")[0] == key.partition("_")[0]]
                guess = difflib.get_close_matches(key, alike, 1, 0.7)
                advice = f"Did you mean {guess[0]}?" if guess else f"Choose from {', '.join(known)}."
                raise InputError(f"these cases have no measure {key!r}. {advice}")
            least, most = self.quantiles(key, conditions)[[0, -1]]
            if high < least or low > most:
                wanted = (
                    f"{low:g}"
                    if low == high
                    else f"{low:g} to {high:g}".replace("-inf to", "up to").replace("to inf", "or more")
                )
                raise InputError(f"the model cannot make a {key} of {wanted}. It can meet {least:.3g} to {most:.3g}.")

    def quantiles(self, key: str, conditions: Conditions) -> Floats:
        """At `LEVELS`."""
        if key in self.lesion_keys:
            if key not in self._healthiest:
                healthy, _ = LESION_MEASURES[self.lesion_keys[key][1]][1]
                values = (measured_values(case, [key]).get(key, math.nan) for case in self._examples)
                self._healthiest[key] = min(
                    filter(math.isfinite, values), key=lambda x: abs(x - healthy), default=healthy
                )
            return np.interp(
                LEVELS, [0, 100], sorted([self._healthiest[key], LESION_MEASURES[self.lesion_keys[key][1]][1][1]])
            )
        card, sex = self._sampler.model.card, conditions.traits.get("sex", self._sampler.options.sex)
        reference = card.get("reference_by_sex", {}).get(sex, card.get("reference", {"traits": {}}))
        if stored := reference["traits"].get(self.shapes[key].name, [0])[1:]:
            return np.array(stored)
        return np.nanpercentile([each.get(key, math.nan) for each in self._pilot], LEVELS)

    @cached_property
    def _pilot(self) -> list[dict[str, float]]:
        cases = self._sampler.sketches([Draw(0, candidate) for candidate in range(PILOT_CASES)])
        return [measured_values(case, self.shapes) for case in cases]
