"""Conditional sampling: rejection on quick sketches, and a small deformation for what that leaves unmet."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from PartVesselGen.Logic.conditioning.adjusting import deformed_to, with_fitting_lesions
from PartVesselGen.Logic.conditioning.conditions import UNMET, Conditions
from PartVesselGen.Logic.conditioning.measures import measured_values
from PartVesselGen.Logic.conditioning.model_ranges import ModelRanges
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec
from PartVesselGen.Logic.generator.sampling import Draw, Sampler
from PartVesselGen.Logic.measures.cohort_quantiles import LEVELS
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.collisions import touching_branches

SKETCHES, MAX_SKETCHES, ATTEMPTS = 8, 800, 8
"""A case is the best of `SKETCHES`. More are drawn only for a count, which no deformation changes."""
MARGIN = 0.15
"""A target keeps this share of its range from either end, so that a near miss still lies within."""


@dataclass(eq=False)
class _Search:
    number: int
    conditions: Conditions
    random: np.random.Generator
    drawn: int = 0
    """How many candidates have been used."""
    scores: dict[int, tuple[float, float]] = field(default_factory=dict)
    """For each sketch, how far it is from the ranges of the counts, and from all."""

    def draw(self, candidate: int) -> Draw:
        return Draw(self.number, candidate, self.conditions.traits)


class ConditionalSampler:
    """Raises `InputError` for conditions that the model cannot meet."""

    def __init__(self, sampler: Sampler, rows: Sequence[Conditions], lesions: Sequence[LesionSpec]) -> None:
        self._sampler, self._rows, self._lesions, self._ranges = sampler, rows, lesions, ModelRanges(sampler)
        for number, row in enumerate(rows, 1):
            with about(f"`where`, row {number}" if len(rows) > 1 else "`where`"):
                sampler.slots_for(row.traits)
                self._ranges.check(row)

    def in_order(self, count: int) -> Iterator[Case]:
        """Yield every case. One that fails its conditions says so under `UNMET`."""
        for start in range(0, count, size := self._sampler.batch_size):
            cases = self._cases(range(start, min(start + size, count)))
            if not start and len(self._rows) == 1 and all(UNMET in case.provenance for case in cases):
                raise InputError(f"`where`: {cases[0].provenance[UNMET]}")
            yield from cases

    def _cases(self, numbers: range) -> list[Case]:
        rows, seed, results = self._rows, self._sampler.seed, dict[int, Case]()
        pending = [_Search(n, rows[n % len(rows)], np.random.default_rng([seed, n, 0, 1])) for n in numbers]
        for _ in range(ATTEMPTS):
            for search, case in zip(pending, self._sampler.cases(self._best_draws(pending)), strict=True):
                results[search.number] = self._adjusted(search, case)
            if not (pending := [search for search in pending if UNMET in results[search.number].provenance]):
                break
        return list(results.values())

    def _best_draws(self, searches: list[_Search]) -> list[Draw]:
        """For each search the first sketch that meets its ranges or, failing that, the nearest."""
        for search in searches:
            search.scores = {} if search.conditions.ranges.keys() & self._ranges.shapes else {search.drawn: (0, 0)}
            search.drawn += len(search.scores)
        while pending := [search for search in searches if _needs_sketches(search)]:
            draws = [(each, each.drawn + n) for each in pending for n in range(max(len(each.scores) // 2, 2))]
            for (search, candidate), sketch in zip(
                draws, self._sampler.sketches([s.draw(n) for s, n in draws]), strict=True
            ):
                if min(search.scores.values(), default=None) != (0, 0):
                    search.scores[candidate] = self._distances(search.conditions, sketch)
                search.drawn = candidate + 1
        return [search.draw(min(search.scores, key=search.scores.__getitem__)) for search in searches]

    def _distances(self, conditions: Conditions, sketch: Case) -> tuple[float, float]:
        keys = [key for key in conditions.ranges if key in self._ranges.shapes]
        values, counts, total = measured_values(sketch, keys), 0.0, 0.0
        for key in keys:
            (low, high), value = conditions.ranges[key], values.get(key, math.nan)
            spread = np.ptp(self._ranges.quantiles(key, conditions)) + 1e-9
            miss = (max(low - value, value - high, 0) / spread) ** 2 if math.isfinite(value) else math.inf
            counts, total = counts + miss * (not self._ranges.shapes[key].adjust), total + miss
        return counts, total

    def _adjusted(self, search: _Search, case: Case) -> Case:
        conditions, values = (
            search.conditions,
            measured_values(case, search.conditions.ranges.keys() & self._ranges.shapes),
        )
        missed = conditions.unmet(values)
        targets = {key: self._target(key, search) if key in missed else values[key] for key in conditions.ranges}
        deformed = deformed_to(case, conditions, targets)
        notes = {"deformed": deformed is not case} | ({"label": conditions.label} if conditions.label else {})
        touches = deformed is not case and len(touching_branches(deformed.trees)) > 0
        cause = "its vessels would touch" * touches
        if not touches and (self._lesions or conditions.ranges.keys() & self._ranges.lesion_keys):
            cause = "its lesions do not fit"
            with suppress(InputError):
                deformed, cause = with_fitting_lesions(deformed, conditions, targets, self._lesions, search.random), ""
        if missed := conditions.unmet(values := measured_values(deformed, conditions.ranges)):
            cause = f"its {missed[0]} is {values.get(missed[0], math.nan):.3g}"
        if cause:
            notes[UNMET] = (
                f"none of {ATTEMPTS} cases meets all ranges together. In the last, {cause}. Widen the ranges."
            )
        return replace(deformed, provenance=deformed.provenance | notes)

    def _target(self, key: str, search: _Search) -> float:
        """Draw from the model's own distribution of a measure, within its range."""
        quantiles = self._ranges.quantiles(key, search.conditions)
        low, high = np.clip(search.conditions.ranges[key], quantiles[0], quantiles[-1])
        level = search.random.uniform(*np.interp([low, high], quantiles, LEVELS))
        margin = MARGIN * min(high - low, np.ptp(quantiles) / 10)
        return float(np.interp(level, LEVELS, quantiles).clip(low + margin, high - margin))


def _needs_sketches(search: _Search) -> bool:
    counts, total = min(search.scores.values(), default=(math.inf, math.inf))
    return total > 0 and len(search.scores) < (MAX_SKETCHES if counts else SKETCHES)
