"""Summarises a cohort as quantiles of its measures, and gives a patient's percentiles among them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from PartVesselGen.Logic.comparison.depth import DepthProfile, reach_mm
from PartVesselGen.Logic.comparison.measures import CITED_NORMS, Measurement, measure_case, placed_trees
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.measures.cohort_quantiles import DEPTH_UNITS, LEVELS, MIN_CASES, private_quantiles
from PartVesselGen.Logic.vessels import Case, Floats, Tree

CohortQuantiles = dict[str, Any]
"""A cohort's summary as plain JSON. Each distribution is a case count followed by the percentiles at `LEVELS`."""
REACHES = np.array([0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.3])
CALIBRES = np.array([0.0, 0.9, 1.2, 1.5, 1.9])
"""The depths at which trees are measured, as multiples of the cohort's median reach and median calibre at a tip."""


def summarise_cohort(cases: Sequence[Case], private: bool = False) -> CohortQuantiles:
    """Return the quantiles of every measure over a cohort, including those that depend on segmentation depth.

    `private` ones are for a model file. They have estimated tails, and are left out where few cases show a measure.
    """
    values, kinds = defaultdict(list), defaultdict(list)
    for case in cases:
        for measure in measure_case(case):
            values[measure.name].append(measure.value)
        for tree in case.trees:
            kinds[tree.kind.label].append(tree)
    return {
        "cases": len(cases),
        "traits": {name: _quantiles(np.array(each), private) for name, each in values.items()},
        "kinds": {kind: _by_depth(t, private) for kind, t in kinds.items() if len(t) >= MIN_CASES or not private},
        "private": private,
    }


def _by_depth(trees: Sequence[Tree], private: bool) -> dict[str, Any]:
    depths = [DepthProfile.of(tree) for tree in trees]
    reaches = _rounded(REACHES * np.median([reach_mm(tree) for tree in trees]), 2)
    calibres = _rounded(CALIBRES * np.median(np.concatenate([each.tips[:, 1] for each in depths])), 2)
    tables = [each.measures(np.array(reaches), np.array(calibres)) for each in depths]
    stacks = {name: np.array([table[name].ravel() for table in tables]).T for name in DEPTH_UNITS}
    quantiles = {name: [_quantiles(cell, private) for cell in stack] for name, stack in stacks.items()}
    return {"trees": len(trees), "reaches_mm": reaches, "calibres_mm": calibres, "spreads": quantiles}


def _quantiles(values: Floats, private: bool) -> list[float]:
    known = values[np.isfinite(values)]
    if private and len(known) < MIN_CASES:
        return [len(known)]
    if private:
        margin = min(0.5 / (len(known) + 1), LEVELS[1] / 200)
        estimates = private_quantiles(known, ndtri(np.clip(LEVELS / 100, margin, 1 - margin)))
        return [len(known), *_rounded(estimates if known.min() < 0 else estimates.clip(0), 4)]
    # Weibull plotting positions give a new case the nominal coverage, even in a small cohort.
    return [len(known), *_rounded(np.percentile(known, LEVELS, method="weibull"), 4)] if len(known) else [0]


def _rounded(values: Floats, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def patient_percentiles(case: Case, reference: CohortQuantiles, simulated: bool) -> list[Row]:
    """Return one table row for each measure. If the cohort is simulated, only cited norms get a percentile."""
    found = [(measure, reference["traits"].get(measure.name, [0]), "") for measure in measure_case(case)]
    for tree in placed_trees(case):
        found += _at_shared_depth(tree, reference["kinds"].get(tree.kind.label))
    rows = []
    for measure, (count, *quantiles), depth in found:
        if not np.isfinite(measure.value):
            caveat = "Not shown by this segmentation."
        elif simulated and measure.name not in CITED_NORMS:
            caveat = "No cited norm."
        else:
            caveat = f"Only {count} cases of the cohort show it." * (count < MIN_CASES)
        norm = f"Norm: {CITED_NORMS[measure.name]}." if simulated and not caveat else ""
        percentile = None if caveat else _percentile(measure.value, np.array(quantiles), count)
        if not caveat and not quantiles[0] <= float(f"{measure.value:.4g}") <= quantiles[-1]:
            cohort = "the cohort's usual range" if reference.get("private") else f"all {count:,} cases"
            caveat = f"{'Below' if measure.value < quantiles[0] else 'Above'} {cohort}."
        low, median, high = np.interp([5, 50, 95], LEVELS, quantiles).tolist() if quantiles else (None,) * 3
        rows.append(
            {
                "measure": measure.name,
                "value": measure.value if np.isfinite(measure.value) else None,
                "unit": measure.unit,
                "low": low,
                "median": median,
                "high": high,
                "percentile": percentile,
                "cases": count,
                "note": " ".join(filter(None, (depth, caveat, norm))),
                "tree": measure.tree,
                "branch": measure.branch,
            }
        )
    return rows


def _at_shared_depth(tree: Tree, cohort: dict[str, Any] | None) -> Iterator[tuple[Measurement, list[float], str]]:
    """Yield a tree's measures at the greatest depth to which it and half the cohort are completely segmented."""
    if cohort is None:
        return
    reaches, calibres = np.array(cohort["reaches_mm"]), np.array(cohort["calibres_mm"])
    tables = DepthProfile.of(tree).measures(reaches, calibres)
    counts, medians = np.array([(s[0], s[len(s) // 2]) for s in cohort["spreads"]["length"]]).T
    shared = np.isfinite(tables["length"].ravel()) & (2 * counts >= cohort["trees"])
    # By the cohort's length alone, a thin artery that is cut short would be judged at a calibre that it barely has.
    cell = int(np.where(shared, np.fmin(medians, tables["length"].ravel()), -1).argmax())
    reach, calibre = reaches[cell // len(calibres)], calibres[cell % len(calibres)]
    depth = f"Within {reach:g} mm of the root" + (f", in vessels of {calibre:g} mm or more." if calibre else ".")
    for name, unit in DEPTH_UNITS.items():
        value = float(tables[name].ravel()[cell]) if shared[cell] else np.nan
        measure = Measurement(f"{tree.name} {name}", value, unit, tree.name)
        yield (measure, cohort["spreads"][name][cell], depth) if shared[cell] else (measure, [0], "")


def _percentile(value: float, quantiles: Floats, count: int) -> float:
    """Return a value's percentile. Ties get their mid-rank, and values outside the cohort stay short of 0 and 100."""
    margin = 1e-4 * abs(value) + 1e-12
    level = np.interp([value - margin, value + margin], quantiles, LEVELS).mean()
    return float(np.clip(level, 50 / (count + 1), 100 - 50 / (count + 1)).round(1))
