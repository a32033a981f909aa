"""The measures that `where` can name."""

import math
from collections.abc import Callable, Collection

from PartVesselGen.Logic.comparison.measures import Measurement, column_name, measure_case, measure_whole_trees
from PartVesselGen.Logic.coronary.arteries import MAIN_ARTERIES
from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions
from PartVesselGen.Logic.flow.flow_rows import FlowRows
from PartVesselGen.Logic.vessels import Case


def _stenoses(case: Case, vessels: Collection[str]) -> dict[str, float]:
    rows = (row for row in Findings(case, only=vessels).vessels if row["tree"])
    return {title_of(row): row.get("stenosis_percent", math.nan) for row in rows}


def _ffrs(case: Case, vessels: Collection[str]) -> dict[str, float]:
    """Every vessel of their trees is graded, as each one's healthy calibre sets its flow."""
    trees = [tree.name for tree in case.trees if any(branch.name in vessels for branch in tree.branches)]
    rows = FlowRows(Findings(case, only=trees), FlowOptions()).vessels if trees else []
    return {title_of(row): row["ffr"] for row in rows if row["ffr"] is not None}


LESION_MEASURES: dict[str, tuple[Callable[[Case, Collection[str]], dict[str, float]], tuple[float, float]]] = {
    "stenosis_percent": (_stenoses, (0.0, 90.0)),
    "ffr": (_ffrs, (1.0, 0.2)),
}
"""What a stenosis changes: how each is found for some vessels, and its values with none and with the tightest."""


def lesion_keys(case: Case) -> dict[str, tuple[str, str]]:
    """For each key of a measure that a stenosis changes, its vessel and which of `LESION_MEASURES` it is."""
    names = {branch.name for tree in case.trees for branch in tree.branches}
    vessels = [name for name in MAIN_ARTERIES if name in names] or [tree.name for tree in case.trees]
    return {
        column_name(f"{vessel} {measure}"): (vessel, measure)
        for vessel in vessels
        for measure in LESION_MEASURES
        if measure != "ffr" or vessel in MAIN_ARTERIES
    }


def shape_measures(case: Case, keys: Collection[str] = ()) -> dict[str, Measurement]:
    """The proximal measures by their keys, and those of whole trees if one of `keys` needs them."""
    found = {each.key: each for each in reversed(measure_case(case))}
    if set(keys) - found.keys() - lesion_keys(case).keys():
        found = {each.key: each for each in reversed(measure_whole_trees(case))} | found
    return dict(reversed(found.items()))


def measured_values(case: Case, keys: Collection[str] = ()) -> dict[str, float]:
    """The case's proximal measures, and any others that `keys` names."""
    values = {key: each.value for key, each in shape_measures(case, keys).items()}
    wanted = {key: pair for key, pair in lesion_keys(case).items() if key in keys}
    for measure, (find, _) in LESION_MEASURES.items():
        if vessels := {key: vessel for key, (vessel, own) in wanted.items() if own == measure}:
            found = find(case, vessels.values())
            values |= {key: found.get(vessel, math.nan) for key, vessel in vessels.items()}
    return values
