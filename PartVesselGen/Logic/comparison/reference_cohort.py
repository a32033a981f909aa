"""The cohort that a patient is compared with: a model's, or the user's own cases.

A model of fewer than 10 cases or from release 0.1.0 keeps no quantiles. One that release 0.3.0 or earlier trained has
only inscribed diameters. A report names none of the user's cases, and only counts those that cannot be read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.percentiles import CohortQuantiles, patient_percentiles, summarise_cohort
from PartVesselGen.Logic.comparison.records import CohortSummary, MeasurePercentile
from PartVesselGen.Logic.comparison.usual_form import by_territory
from PartVesselGen.Logic.findings.lumen import has_measured_areas, inscribed_tubes, lumen_tubes
from PartVesselGen.Logic.findings.reading import Findings
from PartVesselGen.Logic.measures.tree_paths import MAIN_PATH, path_through
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Origin, curves

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import TrainedModel

COURSE_SHARE = 0.8
"""Duplicates are found by points along this fraction of the main path, as formats end a vessel differently."""
COURSE_POINTS = 4


@dataclass(frozen=True, eq=False)
class ReferenceCohort:
    quantiles: CohortQuantiles
    summary: CohortSummary
    compares_inscribed: bool = False
    """Whether the patient or the cohort knows only its inscribed diameters, so that both are compared on those."""

    def percentiles_of(self, patient: Findings) -> list[MeasurePercentile]:
        """Return each of the patient's measures with its percentile in this cohort."""
        tubes = inscribed_tubes(patient.case) if self.compares_inscribed else lumen_tubes(patient)
        is_child = patient.anatomy.size < 1
        measures = patient_percentiles(tubes, self.quantiles, self.summary.simulated, is_child)
        if not self.compares_inscribed:
            return measures
        return [replace(each, measure=_inscribed_name(each.measure)) for each in measures]


def _inscribed_name(measure: str) -> str:
    return measure.replace("diameter", "inscribed diameter").replace("lumen volume", "inscribed volume")


def model_cohort(
    model: "TrainedModel", title: str, generated: Sequence[Case], patient: Case, sex: str | None
) -> ReferenceCohort:
    """Return a model's training cohort. If the model keeps no quantiles of it, generated cases stand in."""
    if "reference" not in model.card:
        fitted = ", whose radii are fitted and not measured" if model.base else ""
        return _cohort(
            summarise_cohort(generated), f"Cases from the model {title}{fitted}", [generated[0].origin], patient
        )
    trained_on = model.card["trained_on"]
    name = f"The training cohort of the model {title}"
    if trained_on["credit"]:
        name += f" ({trained_on['credit']})"
    quantiles = model.card["reference_by_sex"][sex] if sex else model.card["reference"]
    return _cohort(quantiles, name, trained_on["origins"], patient, sex)


def no_cohort() -> ReferenceCohort:
    text = "There is no model and no cohort, so no measure has a percentile."
    return ReferenceCohort(summarise_cohort([]), CohortSummary("No cohort", "", 0, False, None, text))


def own_cohort(
    given: list[Case],
    failed: Mapping[str, str],
    patient: Case,
    name: str,
    model: "TrainedModel | None",
    sex: str | None,
) -> ReferenceCohort:
    """Return the user's cases as a cohort, without the patient and without duplicates."""
    # The patient goes first, so that any copy of it is dropped, and is then removed itself.
    cases = _distinct([patient, *(case.without_grown() for case in given)])[1:]
    if not cases:
        raise InputError(f"{name}: it holds no case but the patient. Give a folder of other cases for `cohort`.")
    _check_cohort(cases, patient, model, sex)
    origins = sorted({str(case.origin) for case in cases})
    cohort = _cohort(summarise_cohort(of_sex(cases, sex) if sex else cases), name, origins, patient, sex)
    text = cohort.summary.text
    if len(cases) < len(given):
        text += f" {len(given) - len(cases)} more are the patient, or another case again, and are left out."
    if failed:
        text += f" {len(failed)} more could not be read."
    return replace(cohort, summary=replace(cohort.summary, text=text, failed=dict(failed)))


def of_sex(cases: list[Case], sex: str) -> list[Case]:
    return [case for case in cases if case.provenance.get("sex") == sex]


def _check_cohort(cases: list[Case], patient: Case, model: "TrainedModel | None", sex: str | None) -> None:
    for case in cases:
        if case.anatomy != patient.anatomy:
            cause = f"its anatomy is {case.anatomy}, and the patient's {patient.anatomy}"
            raise InputError(f"{case.name}: {cause}. Leave it out of the cohort.")
    if model:
        from PartVesselGen.Logic.generator.model import check_comparable

        for case in cases:
            with about(case.name):
                check_comparable(model, by_territory(case))
    for case in cases:
        if sex and "sex" not in case.provenance:
            advice = "Leave out `sex`, and give a `cohort` of that sex"
            raise InputError(f"{case.name}: it does not state its sex. {advice}.")


def _distinct(cases: list[Case]) -> list[Case]:
    """Drop the later of two duplicates, which are recognised in any format by the course of their largest tree."""
    distances = np.linspace(0, COURSE_SHARE * cases[0].trees[0].span_mm, COURSE_POINTS)
    courses = []
    for case in cases:
        tree = max(case.trees, key=lambda tree: tree.length_mm)
        trunk = np.concatenate([tree.branches[index].rows for index in path_through(tree, MAIN_PATH)])
        courses.append(curves.at(trunk, distances)[:, XYZ].ravel())
    tolerance_mm = np.median(cases[0].trees[0].rows[:, RADIUS])
    duplicates = {later for _, later in KDTree(courses).query_pairs(tolerance_mm, p=np.inf)}
    return [case for number, case in enumerate(cases) if number not in duplicates]


def _cohort(
    quantiles: CohortQuantiles, name: str, origins: Sequence[str], patient: Case, sex: str | None = None
) -> ReferenceCohort:
    """Return a cohort with its description. It compares lumen diameters only if it and the patient both have them."""
    nature = ", ".join(origins)
    is_simulated = any(map(_is_simulated, origins))
    cases = f"{sex} cases" if sex else "cases"
    text = f"{name}: {quantiles['cases']:,} {cases}, {nature}."
    if is_simulated:
        text += " Simulated cases are not patients, so only measures with a cited norm get a percentile."

    # A simulated lumen is round, so its inscribed sphere gives its diameter.
    cohort_knows_lumen = "lumen" in quantiles or all(map(_is_simulated, origins))
    patient_knows_lumen = has_measured_areas(patient) or _is_simulated(patient.origin)
    compares_inscribed = False
    if cohort_knows_lumen and patient_knows_lumen:
        quantiles = quantiles.get("lumen", quantiles)
    elif "lumen" in quantiles or has_measured_areas(patient):
        compares_inscribed = True
        side = "patient" if cohort_knows_lumen else "cohort"
        text += f" The {side} has no measured cross-sections, so inscribed diameters are compared."
    summary = CohortSummary(name, nature, quantiles["cases"], is_simulated, sex, text)
    return ReferenceCohort(quantiles, summary, compares_inscribed)


def _is_simulated(origin: str) -> bool:
    return origin in (Origin.SIMULATED, Origin.GENERATED_FROM_SIMULATED)
