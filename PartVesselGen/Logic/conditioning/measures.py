"""The measures that `where` can name."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from PartVesselGen.Logic.comparison.measures import Measurement, column_name, measure_case, measure_whole_trees
from PartVesselGen.Logic.coronary.arteries import MAIN_ARTERIES
from PartVesselGen.Logic.editing.lesion_spec import SEVERITIES
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.flow.figures import vessel_flows
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.lesion import STENOSIS


def _stenoses(case: Case, vessels: Collection[str]) -> dict[str, float]:
    """Return the worst percent stenosis of each of these vessels that has one, by its title."""
    findings = read_findings(case, only=vessels)
    percents = {}
    for vessel in findings.graded.values():
        worst_point = findings.worst_point(vessel)
        if worst_point is not None:
            percents[vessel.id.title] = float(vessel.percents[worst_point])
    return percents


def _ffrs(case: Case, vessels: Collection[str]) -> dict[str, float]:
    """Return the FFR of each vessel that has one, by its title, in the trees that hold these vessels."""
    # Every vessel of their trees is graded, as each one's healthy calibre sets its flow.
    trees = [tree.name for tree in case.trees if any(branch.name in vessels for branch in tree.branches)]
    if not trees:
        return {}
    flows = vessel_flows(Haemodynamics(read_findings(case, only=trees)))
    return {vessel.title: flow.ffr.value for vessel, flow in flows.items() if flow.ffr}


@dataclass(frozen=True)
class LesionMeasure:
    """A measure of a vessel that a stenosis changes."""

    measure_vessels: Callable[[Case, Collection[str]], dict[str, float]]
    """Returns its value for each of these vessels that has one."""
    healthy_value: float
    tightest_value: float
    """Targets are drawn up to this value, unless the whole range that was asked for lies beyond it."""
    extreme_value: float
    """No range beyond this value can be met."""

    @property
    def rises_with_severity(self) -> bool:
        return self.tightest_value > self.healthy_value


LESION_MEASURES = {
    "stenosis_percent": LesionMeasure(
        _stenoses, healthy_value=0.0, tightest_value=90.0, extreme_value=SEVERITIES[STENOSIS][1]
    ),
    "ffr": LesionMeasure(_ffrs, healthy_value=1.0, tightest_value=0.2, extreme_value=0.2),
}


def lesion_keys(case: Case) -> dict[str, tuple[str, str]]:
    """Map each key that a stenosis changes, such as `lad_ffr`, to its vessel and its key in `LESION_MEASURES`."""
    names = {branch.name for tree in case.trees for branch in tree.branches}
    vessels = [name for name in MAIN_ARTERIES if name in names] or [tree.name for tree in case.trees]
    keys = {}
    for vessel in vessels:
        for measure in LESION_MEASURES:
            if measure != "ffr" or vessel in MAIN_ARTERIES:
                keys[column_name(f"{vessel} {measure}")] = vessel, measure
    return keys


def shape_measures(case: Case, keys: Collection[str] = ()) -> dict[str, Measurement]:
    """Return the proximal measures by their keys, and those of whole trees if one of `keys` needs them.

    If two trees have a measure with the same key, that of the first counts.
    """
    measurements = measure_case(case)
    if set(keys) - {each.key for each in measurements} - lesion_keys(case).keys():
        measurements += measure_whole_trees(case)
    by_key: dict[str, Measurement] = {}
    for measurement in measurements:
        by_key.setdefault(measurement.key, measurement)
    return by_key


def measured_values(case: Case, keys: Collection[str] = ()) -> dict[str, float]:
    """Return the case's proximal measures, and any others that `keys` names."""
    values = {key: each.value for key, each in shape_measures(case, keys).items()}
    wanted = {key: pair for key, pair in lesion_keys(case).items() if key in keys}
    for measure in LESION_MEASURES:
        vessels = {key: vessel for key, (vessel, own_measure) in wanted.items() if own_measure == measure}
        if vessels:
            by_vessel = LESION_MEASURES[measure].measure_vessels(case, vessels.values())
            values |= {key: by_vessel.get(vessel, math.nan) for key, vessel in vessels.items()}
    return values
