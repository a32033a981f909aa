"""`evaluate`: how real a generated cohort is."""

import logging
import math
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.loading import load_cohort
from PartVesselGen.Logic.pipeline.models import mention_cohort, open_model, read_options
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scene_output import table_nodes
from PartVesselGen.Logic.pipeline.sources import Inputs, cohort_subject, scene_for
from PartVesselGen.Logic.runtime import POSITIONAL, FilePath, InputError, option
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.subjects import subject_of

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)

MAX_RECONSTRUCTIONS, PAGE = 30, "evaluation.html"


@dataclass(repr=False)
class EvaluationResult(Report):
    """A `Report` with each metric of docs/evaluation.md three times.

    Args:
        scores: All generated cases against all real ones.
        same_size: The same for as many generated cases as `real_vs_real` has real ones.
        real_vs_real: Real cases against other real cases, which is the best that a generator can do.
        counts: How many cases were on each side.

    Example:
        >>> api.EvaluationResult(scores={"auc": 0.7})
        EvaluationResult(scores: 1)
    """

    scores: dict[str, float] = field(default_factory=dict)
    same_size: dict[str, float] = field(default_factory=dict)
    real_vs_real: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Evaluate(ReadOptions, ParallelCommand[EvaluationResult]):
    """Score a generated cohort against a real one.

    Returns:
        The `EvaluationResult`.

    Example:
        >>> result = api.evaluate(api.generate("coronary", 2), api.simulate(2))
        >>> result.scores["touching"]
        0.0
    """

    name = "evaluate"

    generated: Inputs = option("The cases to judge.", flag=POSITIONAL, metavar="GENERATED")
    real: Inputs = option("Real cases that the model has not seen.", flag=POSITIONAL, metavar="REAL")
    _: KW_ONLY
    train: Inputs | None = option("The training cases, for novelty and the real baseline.", None, metavar="TRAIN")
    model: FilePath | None = options.model_option("Also score its reconstructions of the real cases.", None)
    out: FilePath | None = options.out_option(f"The folder for {PAGE}.", required=False)
    device: str | None = options.device_option()
    scene: Any = options.scene_option()

    def summary(self, result: EvaluationResult) -> str:
        columns = result.scores, result.same_size, result.real_vs_real
        lines = [f"{'':20}{'all cases':>14}{'same size':>14}{'real vs real':>14}"]
        lines += [f"{key:20}" + "".join(f"{column[key]:14.3g}" for column in columns) for key in result.scores]
        return "\n".join([*lines, *(f"Open {file}." for file in result.files)])

    def to_json(self, result: EvaluationResult) -> dict[str, Any]:
        return result.scores | {key: v for key, v in vars(result).items() if key not in ("scores", "cases", "nodes")}

    def _execute(self, run: Run) -> EvaluationResult:
        from PartVesselGen.Logic.evaluation.scores import evaluate_cohorts
        from PartVesselGen.Logic.plotting.evaluation_report import evaluation_page

        model = None if self.model is None else open_model(self.model)
        groups = [find_sources(each) for each in (self.generated, self.real, self.train) if each is not None]
        sources = [source for group in groups for source in group]
        scene, files = scene_for(self.scene, *sources), []
        if self.out is not None:
            folder = run.open_folder(self.out, sources)
            as_real = [[f"real {key}" for key in member] for member in cohort_subject(groups[1])]
            folder.claim_files([PAGE], cohort_subject(groups[0]) + as_real)
        generated, real, training = [*(load_cohort(g, read_options(self, model), run) for g in groups), []][:3]
        _check_cohorts(generated, real, training)
        pairs = self._reconstructions(run, model, real[:MAX_RECONSTRUCTIONS]) if model else []
        found = evaluate_cohorts(generated, real, training, pairs, run.progress)
        if self.out is not None:
            with folder.writing(PAGE) as path:
                path.write_text(evaluation_page(found), encoding="utf-8", errors="replace")
            files.append(folder.path / PAGE)
        if math.isnan(found.real_vs_real["auc"]):
            log.warning("The AUC needs at least two subjects on each side, and is missing where there are fewer.")
        if training and "novelty" not in found.scores:
            log.warning("There is no novelty, as the real trees are among the training trees or of other kinds.")
        columns = {"all_cases": found.scores, "same_size": found.same_size, "real_vs_real": found.real_vs_real}
        rows = [{"score": key} | {name: each.get(key) for name, each in columns.items()} for key in found.scores]
        nodes = [] if scene is None else table_nodes(scene, {"Evaluation": rows})
        cases = [{"case": case.name} for case in (*generated, *real, *training)]
        metrics = found.scores, found.same_size, found.real_vs_real, found.counts
        return EvaluationResult(files, cases, run.failed, nodes, *metrics)

    def _reconstructions(self, run: Run, model: "Model", cases: list[Case]) -> list[tuple[Case, Case]]:
        from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases

        mention_cohort(model)
        pairs = []
        for case in cases:
            (copy,) = sample_cases(model, 1, 0, SamplingOptions(like=case, variation=0.0), self.device)
            pairs.append((case, copy))
            run.progress("Reconstructing", len(pairs), len(cases))
        return pairs


def _identity(case: Case) -> tuple[str, Any]:
    """Simulated cases of different seeds have the same names."""
    return subject_of(case), None if "like" in case.provenance else case.provenance.get("seed")


def _check_cohorts(generated: list[Case], real: list[Case], training: list[Case]) -> None:
    if len(anatomies := {case.anatomy for case in (*generated, *real, *training)}) > 1:
        cause = f"the cohorts mix anatomies: {', '.join(sorted(anatomies))}"
        raise InputError(f"{cause}. Compare like with like, and read coronary masks with `anatomy=coronary`.")
    if shared := set(map(_identity, real)) & set(map(_identity, training)):
        log.warning("%d names are among both the real and the training cases. Real ones should be unseen.", len(shared))
    if not training and len(set(map(subject_of, real))) < 2:
        raise InputError("the real cohort has one subject, and so no baseline. Give more, or give `train`.")
