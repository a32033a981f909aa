"""`evaluate`: how real a generated cohort is."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.cohort import Report, load_cohort
from PartVesselGen.Logic.verbs.generate import mention_cohort, open_model, options_for
from PartVesselGen.Logic.verbs.inputs import Inputs, find_sources, scene_for
from PartVesselGen.Logic.verbs.loading import InputOptions
from PartVesselGen.Logic.verbs.showing import table_nodes
from PartVesselGen.Logic.vessels.subjects import subject_of

log = logging.getLogger(__name__)

MAX_RECONSTRUCTIONS = 30


@dataclass
class Verdict(Report):
    scores: dict[str, float] = field(default_factory=dict)
    same_size: dict[str, float] = field(default_factory=dict)
    real_vs_real: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)


def evaluate(
    generated: Inputs,
    real: Inputs,
    *,
    train: Inputs | None = None,
    model: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str | None = None,
    scene: Any = None,
    jobs: int = 1,
    progress: Progress = silent,
    **input_options: Any,
) -> Verdict:
    """`train` adds novelty, `model` adds reconstruction, `out` gets `evaluation.html`, and `scene` a table."""
    from PartVesselGen.Logic.evaluation.scores import evaluate_cohorts
    from PartVesselGen.Logic.plotting.evaluation_report import evaluation_page

    if out is not None and Path(out).is_file():
        raise InputError(f"{out}: it is a file. Give a folder for --out.")
    opened = None if model is None else open_model(model)
    options = options_for(opened, input_options) if opened else InputOptions.of(**input_options)
    groups, verdict = [find_sources(each) for each in (generated, real, train) if each is not None], Verdict()
    scene = scene_for(scene, groups)
    made, truth, *known = (load_cohort(sources, options, verdict, jobs, progress) for sources in groups)
    training = known[0] if known else []
    if len(anatomies := {case.anatomy for case in (*made, *truth, *training)}) > 1:
        cause = f"the cohorts mix anatomies: {', '.join(sorted(anatomies))}"
        raise InputError(f"{cause}. Compare like with like, and read coronary masks with --anatomy coronary.")
    if shared := set(map(subject_of, truth)) & set(map(subject_of, training)):
        log.warning("%d names are among both the real and the training cases. Real ones should be unseen.", len(shared))
    if not training and len(set(map(subject_of, truth))) < 2:
        raise InputError("the real cohort has one subject, and so no baseline. Give more, or give --train.")
    pairs = []
    if opened:
        from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases

        mention_cohort(opened)
        for case in truth[:MAX_RECONSTRUCTIONS]:
            pairs.append((case, next(sample_cases(opened, 1, 0, SamplingOptions(like=case, variation=0.0), device))))
            progress("Reconstructing", len(pairs), min(len(truth), MAX_RECONSTRUCTIONS))
    result = evaluate_cohorts(made, truth, training, pairs, progress)
    if np.isnan(result.real_vs_real["auc"]):
        log.warning("The AUC needs at least two subjects on each side, and is missing where there are fewer.")
    if training and "novelty" not in result.scores:
        log.warning("There is no novelty, as the real trees are among the training trees or of other kinds.")
    if out is not None:
        page = evaluation_page(result)
        verdict.files.append(Path(out, "evaluation.html"))
        with atomic(verdict.files[0]) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")
    verdict.scores, verdict.same_size, verdict.real_vs_real = result.scores, result.same_size, result.real_vs_real
    verdict.counts = result.counts
    if scene is not None:
        columns = {"all_cases": result.scores, "same_size": result.same_size, "real_vs_real": result.real_vs_real}
        rows = [{"score": key} | {name: each.get(key) for name, each in columns.items()} for key in result.scores]
        verdict.nodes = table_nodes(scene, {"Evaluation": rows})
    return verdict
