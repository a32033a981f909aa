"""`evaluate`: scores how realistic a generated cohort is."""

import logging
import math
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.loading import load_cohort
from PartVesselGen.Logic.pipeline.models import mention_cohort, open_model, read_options
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scene_output import table_nodes
from PartVesselGen.Logic.pipeline.sources import Inputs, Source, Subject, cohort_subject, scene_for
from PartVesselGen.Logic.runtime import POSITIONAL, FilePath, InputError, option
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.subjects import subject_of

if TYPE_CHECKING:
    from PartVesselGen.Logic.evaluation.scores import Evaluation
    from PartVesselGen.Logic.generator.model import TrainedModel

log = logging.getLogger(__name__)

MAX_RECONSTRUCTIONS = 30
"""A model reconstructs only this many of the real cases, the first by name."""
PAGE = "evaluation.html"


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

    generated: Inputs = option("The cases to evaluate.", flag=POSITIONAL, metavar="GENERATED")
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
        for key in result.scores:
            cells = "".join(f"{column[key]:14.3g}" for column in columns)
            lines.append(f"{key:20}{cells}")
        lines += [f"Open {file}." for file in result.files]
        return "\n".join(lines)

    def to_json(self, result: EvaluationResult) -> dict[str, Any]:
        others = {key: value for key, value in vars(result).items() if key not in ("scores", "cases", "nodes")}
        return result.scores | others

    def _execute(self, run: Run) -> EvaluationResult:
        from PartVesselGen.Logic.evaluation.scores import evaluate_cohorts
        from PartVesselGen.Logic.plotting.evaluation_report import evaluation_page

        model = None if self.model is None else open_model(self.model)
        generated_sources = find_sources(self.generated)
        real_sources = find_sources(self.real)
        training_sources = [] if self.train is None else find_sources(self.train)
        sources = generated_sources + real_sources + training_sources
        scene = scene_for(self.scene, *sources)
        folder = None
        if self.out is not None:
            folder = run.open_folder(self.out, sources)
            folder.claim_files([PAGE], _page_subject(generated_sources, real_sources))

        reading = read_options(self, model)
        generated = load_cohort(generated_sources, reading, run)
        real = load_cohort(real_sources, reading, run)
        training = load_cohort(training_sources, reading, run) if training_sources else []
        _check_cohorts(generated, real, training)
        reconstructions = self._reconstruct(run, model, real[:MAX_RECONSTRUCTIONS]) if model else []
        evaluation = evaluate_cohorts(generated, real, training, reconstructions, run.progress)

        result = EvaluationResult(
            cases=[{"case": case.name} for case in (*generated, *real, *training)],
            failed=run.failed,
            scores=evaluation.scores,
            same_size=evaluation.same_size,
            real_vs_real=evaluation.real_vs_real,
            counts=evaluation.counts,
        )
        if folder:
            with folder.writing(PAGE) as path:
                path.write_text(evaluation_page(evaluation), encoding="utf-8", errors="replace")
            result.files = [folder.path / PAGE]
        if math.isnan(evaluation.real_vs_real["auc"]):
            log.warning("The AUC needs at least two subjects on each side, and is missing where there are fewer.")
        if training and "novelty" not in evaluation.scores:
            log.warning("There is no novelty, as the real trees are among the training trees or of other kinds.")
        if scene is not None:
            result.nodes = table_nodes(scene, {"Evaluation": _table_rows(evaluation)})
        return result

    def _reconstruct(self, run: Run, model: "TrainedModel", cases: list[Case]) -> list[tuple[Case, Case]]:
        """Return each case with the model's reconstruction of it."""
        from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases

        mention_cohort(model)
        pairs = []
        for case in cases:
            (reconstruction,) = sample_cases(model, 1, 0, SamplingOptions(like=case, variation=0.0), self.device)
            pairs.append((case, reconstruction))
            run.progress("Reconstructing", len(pairs), len(cases))
        return pairs


def _page_subject(generated: list[Source], real: list[Source]) -> Subject:
    """Return the identity of both cohorts, which the overwrite rule checks before replacing the HTML page.

    The real cohort's keys get a prefix, so that a run with the two cohorts swapped counts as a different result.
    """
    marked_real = [[f"real {key}" for key in member] for member in cohort_subject(real)]
    return cohort_subject(generated) + marked_real


def _table_rows(evaluation: "Evaluation") -> list[Row]:
    return [
        {
            "score": key,
            "all_cases": value,
            "same_size": evaluation.same_size.get(key),
            "real_vs_real": evaluation.real_vs_real.get(key),
        }
        for key, value in evaluation.scores.items()
    ]


def _identity(case: Case) -> tuple[str, Any]:
    """Return the subject id and seed by which a case is recognised in both the real and the training cohort.

    The seed is needed because simulated cases of different seeds have the same names.
    """
    is_variant = "like" in case.provenance  # A variant counts as the patient that it was made from, at any seed.
    seed = None if is_variant else case.provenance.get("seed")
    return subject_of(case), seed


def _check_cohorts(generated: list[Case], real: list[Case], training: list[Case]) -> None:
    """Refuse cohorts that cannot be compared, and warn if the model has seen some of the real cases."""
    anatomies = {case.anatomy for case in (*generated, *real, *training)}
    if len(anatomies) > 1:
        cause = f"the cohorts mix anatomies: {', '.join(sorted(anatomies))}"
        raise InputError(f"{cause}. Compare like with like, and read coronary masks with `anatomy=coronary`.")
    shared = set(map(_identity, real)) & set(map(_identity, training))
    if shared:
        log.warning("%d names are among both the real and the training cases. Real ones should be unseen.", len(shared))
    if not training and len(set(map(subject_of, real))) < 2:
        raise InputError("the real cohort has one subject, and so no baseline. Give more, or give `train`.")
