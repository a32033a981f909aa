"""The cohort that a patient is compared with: a model's, or the user's own cases."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.percentiles import CohortQuantiles, summarise_cohort
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, path_through
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.verbs.cohort import Report, load_cohort
from PartVesselGen.Logic.verbs.inputs import Source
from PartVesselGen.Logic.verbs.loading import InputOptions
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS
from PartVesselGen.Logic.vessels.case import Case

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

SAME_SPAN = 0.8


def model_cohort(model: "Model", title: str, generated: list[Case]) -> tuple[CohortQuantiles, dict[str, Any]]:
    """Models from release 0.1.0 do not hold their cohort's measures, so their own cases stand in."""
    if "reference" not in model.card:
        return _described(summarise_cohort(generated), f"Cases from the model {title}", [str(generated[0].origin)])
    trained = model.card["trained_on"]
    name = f"The training cohort of the model {title}" + (f" ({trained['credit']})" if trained["credit"] else "")
    return _described(model.card["reference"], name, trained["origins"])


def own_cohort(
    sources: list[Source],
    patient: Case,
    name: str,
    model: "Model",
    options: InputOptions,
    jobs: int,
    progress: Progress,
) -> tuple[CohortQuantiles, dict[str, Any]]:
    from PartVesselGen.Logic.generator.model import check_compatible

    read = Report()
    given = load_cohort(sources, options, read, jobs, progress)
    cases = _distinct([patient, *given])[1:]
    if not cases:
        raise InputError(f"{name}: it holds no case but the patient. Give a folder of other cases for --cohort.")
    if stranger := next((case for case in cases if case.anatomy != patient.anatomy), None):
        cause = f"its anatomy is {stranger.anatomy}, and the patient's {patient.anatomy}"
        raise InputError(f"{stranger.name}: {cause}. Leave it out of the cohort.")
    for case in cases:
        with about(case.name):
            check_compatible(model, case)
    reference, described = _described(summarise_cohort(cases), name, sorted({str(case.origin) for case in cases}))
    if len(cases) < len(given):
        described["text"] += (
            f" {len(given) - len(cases)} more are the patient, or another case again, and are left out."
        )
    if read.failed:
        described["text"] += f" {len(read.failed)} more could not be read."
    return reference, described | {"failed": read.failed}


def _distinct(cases: list[Case]) -> list[Case]:
    """The first of each anatomy, known by the course of its largest tree whatever file or format it came from."""
    marks = []
    for case in cases:
        tree = max(case.trees, key=lambda tree: tree.length_mm)
        trunk = np.concatenate([tree.branches[index].rows for index in path_through(tree, MAIN_PATH)])
        marks.append(curves.at(trunk, np.linspace(0, SAME_SPAN * cases[0].trees[0].span_mm, 4))[:, :3].ravel())
    radius = np.median(cases[0].trees[0].rows[:, RADIUS])
    again = {later for _, later in KDTree(marks).query_pairs(radius, p=np.inf)}
    return [case for number, case in enumerate(cases) if number not in again]


def _described(reference: CohortQuantiles, name: str, origins: list[str]) -> tuple[CohortQuantiles, dict[str, Any]]:
    nature, simulated = ", ".join(origins), any("simulated" in origin for origin in origins)
    text = f"{name}: {reference['cases']:,} cases, {nature}."
    if simulated:
        text += " Simulated cases are not patients, so only measures with a cited norm get a percentile."
    return reference, {
        "name": name,
        "nature": nature,
        "cases": reference["cases"],
        "simulated": simulated,
        "text": text,
    }
