"""The cohort that a patient is compared with: a model's, or the user's own cases."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.percentiles import CohortQuantiles, summarise_cohort
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, path_through
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, curves

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

SAME_SPAN = 0.8
"""Duplicates are found by points along this fraction of the main path, as formats end a vessel differently."""


def model_cohort(
    model: "Model", title: str, generated: list[Case], sex: str | None
) -> tuple[CohortQuantiles, dict[str, Any]]:
    """The quantiles and a description of a model's training cohort. If it keeps none, generated cases stand in."""
    if "reference" not in model.card:
        return _described(summarise_cohort(generated), f"Cases from the model {title}", [str(generated[0].origin)])
    trained = model.card["trained_on"]
    name = f"The training cohort of the model {title}" + (f" ({trained['credit']})" if trained["credit"] else "")
    return _described(
        model.card["reference_by_sex"][sex] if sex else model.card["reference"], name, trained["origins"], sex
    )


def of_sex(cases: list[Case], sex: str) -> list[Case]:
    return [case for case in cases if case.provenance.get("sex") == sex]


def no_cohort() -> tuple[CohortQuantiles, dict[str, Any]]:
    reference, described = _described(summarise_cohort([]), "No cohort", [])
    return reference, described | {"text": "There is no model and no cohort, so no measure has a percentile."}


def own_cohort(
    given: list[Case], failed: dict[str, str], patient: Case, name: str, model: "Model | None", sex: str | None
) -> tuple[CohortQuantiles, dict[str, Any]]:
    """The quantiles and a description of the user's cases, without the patient and without duplicates."""
    cases = _distinct([patient, *(case.without_grown() for case in given)])[1:]
    if not cases:
        raise InputError(f"{name}: it holds no case but the patient. Give a folder of other cases for `cohort`.")
    if stranger := next((case for case in cases if case.anatomy != patient.anatomy), None):
        cause = f"its anatomy is {stranger.anatomy}, and the patient's {patient.anatomy}"
        raise InputError(f"{stranger.name}: {cause}. Leave it out of the cohort.")
    if model:
        from PartVesselGen.Logic.generator.model import check_compatible

        for case in cases:
            with about(case.name):
                check_compatible(model, case)
    if sex and (unstated := next((case for case in cases if "sex" not in case.provenance), None)):
        raise InputError(
            f"{unstated.name}: it does not state its sex. Leave out `sex`, and give a `cohort` of that sex."
        )
    chosen = of_sex(cases, sex) if sex else cases
    reference, described = _described(summarise_cohort(chosen), name, sorted({str(c.origin) for c in cases}), sex)
    if len(cases) < len(given):
        described["text"] += (
            f" {len(given) - len(cases)} more are the patient, or another case again, and are left out."
        )
    if failed:
        described["text"] += f" {len(failed)} more could not be read."
    return reference, described | {"failed": failed}


def _distinct(cases: list[Case]) -> list[Case]:
    """The cases without duplicates, which are recognised in any format by the course of their largest tree."""
    marks = []
    for case in cases:
        tree = max(case.trees, key=lambda tree: tree.length_mm)
        trunk = np.concatenate([tree.branches[index].rows for index in path_through(tree, MAIN_PATH)])
        marks.append(curves.at(trunk, np.linspace(0, SAME_SPAN * cases[0].trees[0].span_mm, 4))[:, XYZ].ravel())
    radius = np.median(cases[0].trees[0].rows[:, RADIUS])
    again = {later for _, later in KDTree(marks).query_pairs(radius, p=np.inf)}
    return [case for number, case in enumerate(cases) if number not in again]


def _described(
    reference: CohortQuantiles, name: str, origins: list[str], sex: str | None = None
) -> tuple[CohortQuantiles, dict[str, Any]]:
    nature, simulated = ", ".join(origins), any("simulated" in origin for origin in origins)
    text = f"{name}: {reference['cases']:,} {f'{sex} ' if sex else ''}cases, {nature}."
    if simulated:
        text += " Simulated cases are not patients, so only measures with a cited norm get a percentile."
    return reference, {
        "name": name,
        "nature": nature,
        "cases": reference["cases"],
        "simulated": simulated,
        "sex": sex,
        "text": text,
    }
