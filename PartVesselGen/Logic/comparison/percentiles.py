"""A cohort as quantiles of its measures, small enough for a model file, and one patient's place among them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from PartVesselGen.Logic.comparison.depth import Depths, reach_mm
from PartVesselGen.Logic.comparison.measures import CITED_NORMS, Trait, traits_of
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Case, Tree

CohortQuantiles = dict[str, Any]
"""Plain JSON values, and nothing of any one case. A spread is a count followed by the values at `LEVELS`."""

LEVELS = np.array([0, 1, 2.5, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 97.5, 99, 100])
REACHES = np.array([0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.3])
CALIBRES = np.array([0.0, 0.9, 1.2, 1.5, 1.9])
"""The depths at which trees are measured, as multiples of the cohort's median reach and median calibre at a tip."""
MIN_CASES = 10
_UNITS = {"length": "mm", "lumen volume": "mm3", "side branches": "count", "mean branching angle": "degrees"}


def summarise_cohort(cases: Sequence[Case]) -> CohortQuantiles:
    values, kinds = defaultdict(list), defaultdict(list)
    for case in cases:
        for trait in traits_of(case):
            values[trait.name].append(trait.value)
        for tree in case.trees:
            kinds[tree.kind.label].append(tree)
    return {
        "cases": len(cases),
        "traits": {name: _spread(np.array(each)) for name, each in values.items()},
        "kinds": {kind: _by_depth(trees) for kind, trees in kinds.items()},
    }


def _by_depth(trees: Sequence[Tree]) -> dict[str, Any]:
    depths = [Depths.of(tree) for tree in trees]
    reaches = _rounded(REACHES * np.median([reach_mm(tree) for tree in trees]), 2)
    calibres = _rounded(CALIBRES * np.median(np.concatenate([each.tips[:, 1] for each in depths])), 2)
    tables = [each.measures(np.array(reaches), np.array(calibres)) for each in depths]
    stacks = {name: np.array([table[name].ravel() for table in tables]).T for name in _UNITS}
    spreads = {name: [_spread(cell) for cell in stack] for name, stack in stacks.items()}
    return {"trees": len(trees), "reaches_mm": reaches, "calibres_mm": calibres, "spreads": spreads}


def _spread(values: Floats) -> list[float]:
    known = values[np.isfinite(values)]
    # Weibull's quantiles hold a new case as often as they claim to, even in a small cohort.
    return [len(known), *_rounded(np.percentile(known, LEVELS, method="weibull"), 4)] if len(known) else [0]


def _rounded(values: Floats, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def patient_percentiles(case: Case, reference: CohortQuantiles, simulated: bool) -> list[Row]:
    """One row for each measure. Of a simulated cohort, only measures with a cited norm get a percentile."""
    found = [(trait, reference["traits"].get(trait.name, [0]), "") for trait in traits_of(case)]
    for tree in case.trees:
        found += _to_shared_depth(tree, reference["kinds"].get(tree.kind.label))
    rows = []
    for trait, (count, *quantiles), depth in found:
        if not np.isfinite(trait.value):
            lack = "Not shown by this segmentation."
        elif simulated and trait.name not in CITED_NORMS:
            lack = "No cited norm."
        else:
            lack = f"Only {count} cases of the cohort show it." * (count < MIN_CASES)
        norm = f"Norm: {CITED_NORMS[trait.name]}." if simulated and not lack else ""
        percentile = None if lack else _percentile(trait.value, np.array(quantiles), count)
        if not lack and not quantiles[0] <= float(f"{trait.value:.4g}") <= quantiles[-1]:
            lack = f"{'Below' if trait.value < quantiles[0] else 'Above'} all {count:,} cases."
        low, median, high = np.interp([5, 50, 95], LEVELS, quantiles).tolist() if count else (None,) * 3
        rows.append(
            {
                "measure": trait.name,
                "value": trait.value if np.isfinite(trait.value) else None,
                "unit": trait.unit,
                "low": low,
                "median": median,
                "high": high,
                "percentile": percentile,
                "cases": count,
                "note": " ".join(filter(None, (depth, lack, norm))),
                "tree": trait.tree,
                "branch": trait.branch,
            }
        )
    return rows


def _to_shared_depth(tree: Tree, cohort: dict[str, Any] | None) -> Iterator[tuple[Trait, list[float], str]]:
    """At the greatest depth to which both this tree and half of the cohort are whole."""
    if cohort is None:
        return
    reaches, calibres = np.array(cohort["reaches_mm"]), np.array(cohort["calibres_mm"])
    tables = Depths.of(tree).measures(reaches, calibres)
    counts, medians = np.array([(s[0], s[len(s) // 2]) for s in cohort["spreads"]["length"]]).T
    shared = np.isfinite(tables["length"].ravel()) & (2 * counts >= cohort["trees"])
    cell = int(np.where(shared, medians, -1).argmax())
    reach, calibre = reaches[cell // len(calibres)], calibres[cell % len(calibres)]
    depth = f"Within {reach:g} mm of the root" + (f", in vessels of {calibre:g} mm or more." if calibre else ".")
    for name, unit in _UNITS.items():
        value = float(tables[name].ravel()[cell]) if shared[cell] else np.nan
        trait = Trait(f"{tree.name} {name}", value, unit, tree.name)
        yield (trait, cohort["spreads"][name][cell], depth) if shared[cell] else (trait, [0], "")


def _percentile(value: float, quantiles: Floats, count: int) -> float:
    """A value that many cases share, as counts do, is put in the middle of them, and so is one beyond all cases."""
    margin = 1e-4 * abs(value) + 1e-12
    level = np.interp([value - margin, value + margin], quantiles, LEVELS).mean()
    return float(np.clip(level, 50 / (count + 1), 100 - 50 / (count + 1)).round(1))
