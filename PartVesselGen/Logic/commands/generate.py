"""`generate` and `simulate`: new cases from a model, or from the coronary simulator."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.conditioning.conditions import UNMET, Conditions, as_specs, parse_conditions, table_path
from PartVesselGen.Logic.conditioning.measures import measured_values
from PartVesselGen.Logic.coronary.simulator import simulate_case
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, with_lesions
from PartVesselGen.Logic.editing.lesion_spec import lesion_columns
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import find_one
from PartVesselGen.Logic.pipeline.generated_cohort import GeneratedCohort, identity_row
from PartVesselGen.Logic.pipeline.loading import as_case, load
from PartVesselGen.Logic.pipeline.models import mention_cohort, model_source, model_subject, open_model, read_options
from PartVesselGen.Logic.pipeline.options import LesionOptions, MeshOptions, ReadOptions
from PartVesselGen.Logic.pipeline.records import MODEL_MARK
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.scene_output import case_nodes
from PartVesselGen.Logic.pipeline.sources import Input, Source, Subject, scene_for
from PartVesselGen.Logic.pipeline.writing import CaseWriter, check_formats, file_names
from PartVesselGen.Logic.runtime import FilePath, InputError, option
from PartVesselGen.Logic.runtime.options import words
from PartVesselGen.Logic.vessels import Case, Cohort

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)

_NOT_WITH_COMPLETE = {"like", "variation", "trees", "tips", "dominance", "sex", "where", "healthy"}


@dataclass(frozen=True, eq=False)
class _MakeCases(MeshOptions, LesionOptions, ParallelCommand[Cohort]):
    """What both commands do with their cases: insert lesions, write them, and list them in the manifest."""

    count: int = options.count_option()
    seed: int = options.seed_option()
    out: FilePath | None = options.out_option("The folder for the cases and manifest.csv.")
    formats: Sequence[str] = options.formats_option()
    _: KW_ONLY
    dominance: str | None = options.dominance_option()
    sex: str | None = options.sex_option()
    scene: Any = options.scene_option()

    def summary(self, result: Cohort) -> str:
        failed = f", {len(result.failed)} failed" * bool(result.failed)
        return f"Cases: {len(result)} {result[0].origin}{failed}. See {self.out}."

    def to_json(self, result: Cohort) -> dict[str, Any]:
        return {"cases": result.rows, "failed": result.failed}

    def _collect(
        self,
        run: Run,
        made: Iterable[Case],
        count: int,
        subject: Subject,
        inputs: Sequence[Source] = (),
        conditions: Sequence[Conditions] = (),
    ) -> Cohort:
        """`made` is not started until the folder is known to be free. With `conditions`, it has its lesions already."""
        check_formats(self.formats)
        scene, cohort, writer = scene_for(self.scene, *inputs), None, None
        sources: Iterable[Source] = (Source(case.name, case) for case in made)
        if self.out is not None:
            folder = run.open_folder(self.out, inputs)
            files_of = partial(file_names, formats=self.formats)
            cohort = GeneratedCohort(folder, self, count, files_of, subject, conditions=conditions)
            writer = CaseWriter(self.formats, MeshOptions.taken_from(self), folder.staging)
            sources = cohort.sources(made)
            run.at_exit.callback(cohort.write_manifest, run.failed)

        def finish(source: Source, result: tuple[Case, Row]) -> tuple[Case, Row]:
            if cohort:
                cohort.publish(source.name, result[1])
            if warnings := result[1]["warnings"]:
                log.warning("%s: %s", source.name, warnings)
            return result

        keys = list(dict.fromkeys(key for each in conditions for key in each.ranges))
        job = partial(_finish, () if conditions else self.lesions, self.seed, keys, writer)
        done = run.for_each("Making cases", sources, job, finish, count=count)
        done.sort(key=lambda pair: int(pair[0].name))
        cases, rows = [case for case, _ in done], [row for _, row in done]
        return Cohort(cases if scene is None else case_nodes(scene, cases), rows, dict(sorted(run.failed.items())))


@dataclass(frozen=True, eq=False)
class Simulate(_MakeCases):
    """Make simulated coronary cases, like those that the coronary model learned from.

    Returns:
        A `Cohort` of the cases or, with a scene, of their case nodes.

    Example:
        >>> api.simulate(2, dominance="left")[0].provenance["dominance"]
        'left'
    """

    name = "simulate"

    def _execute(self, run: Run) -> Cohort:
        made = (simulate_case(self.seed, number, self.dominance, self.sex) for number in range(self.count))
        return self._collect(run, made, self.count, [[MODEL_MARK + "simulator"]])


@dataclass(frozen=True, eq=False)
class _ModelFirst:
    """Puts `model` before the other positional parameters."""

    model: FilePath = options.model_option()


@dataclass(frozen=True, eq=False, kw_only=True)
class Generate(ReadOptions, _MakeCases, _ModelFirst):
    """Make new cases from a model.

    The input options are for the patient that `like` or `complete` names.

    Returns:
        A `Cohort` of the cases or, with a scene, of their case nodes. Its `failed` has the cause for any other case.

    Example:
        >>> brains = api.generate("cerebral", count=2, seed=7, trees="left-mca")
        >>> [tree.name for tree in brains[0].trees]
        ['left-mca']
    """

    name = "generate"

    trees: Sequence[str] = option("Only these trees, such as left-mca,right-mca.", (), metavar="KIND,KIND", parse=words)
    tips: int | None = option("Tips in each tree. By default, as in the training cases.", None)
    where: Any = option(
        "Only cases whose measures lie in these ranges, as in lm_diameter_mm=4.5:5,lad_lcx_angle_deg=:60. "
        "Or a CSV file with a column for each measure and a row for each case.",
        (), metavar="NAME=LOW:HIGH", parse=as_specs, repeat=True,
    )  # fmt: skip
    like: Input | None = option("Make variants of this patient, with its lesions.", None, metavar="CASE")
    variation: float = option("0 reconstructs the patient, and 1 is a free sample.", 0.3, within=(0, 1))
    healthy: bool = option("Take the patient's narrowings out. `variation` is then 0 unless you give it.", False)
    complete: Input | None = option("Keep this patient as it is, and let its cut ends grow on.", None, metavar="CASE")
    device: str | None = options.device_option()

    def _execute(self, run: Run) -> Cohort:
        name, given = ("like", self.like) if self.complete is None else ("complete", self.complete)
        stray = [
            *ReadOptions.taken_from(self).changed(),
            *self.passed().keys() & {"variation"},
            *["healthy"] * self.healthy,
        ]
        if stray and given is None:
            raise InputError(f"`{stray[0]}` is for a patient. Give one with `like`.")
        if self.complete is not None and (clash := self.changed().keys() & _NOT_WITH_COMPLETE):
            raise InputError(f"`{min(clash)}` does not work with `complete`. Leave one out.")
        inputs = [model_source(self.model), *([] if given is None else [find_one(given, name)])]
        rows, table = parse_conditions(self.where) if self.where else [], table_path(self.where)
        count = len(rows) if table or len(rows) > 1 else self.count
        if count > options.MAX_CASES or (self.count != count and self.count > 1):
            raise InputError(
                f"`where` has {count:,} rows, one for each case. Leave out `count`; the limit is {options.MAX_CASES:,}."
            )
        model = open_model(self.model)

        def made() -> Iterable[Case]:
            from PartVesselGen.Logic.runtime.devices import choose_device

            patient = None if given is None else load(inputs[1], read_options(self, model), run.executor)
            first = next(cases := self._cases(model, patient, rows, count))  # Any refusal should be the only line.
            log.info("Device: %s.", choose_device(self.device))
            mention_cohort(model)
            yield first
            yield from cases

        subject = model_subject(model, self.model) + [source.identity for source in inputs[1:] if self.out is not None]
        return self._collect(run, made(), count, subject, inputs + ([Source("where", table)] if table else []), rows)

    def _cases(self, model: "Model", patient: Case | None, rows: list[Conditions], count: int) -> Iterator[Case]:
        from PartVesselGen.Logic.conditioning.sampling import ConditionalSampler
        from PartVesselGen.Logic.generator.completion import complete_cases
        from PartVesselGen.Logic.generator.sampling import Sampler, SamplingOptions
        from PartVesselGen.Logic.generator.variants import VariantSampler

        if patient and self.complete is not None:
            return complete_cases(model, patient, count, self.seed, self.device)
        variation = 0.0 if self.healthy and "variation" not in self.passed() else self.variation
        wanted = SamplingOptions(self.trees, self.tips, self.dominance, self.sex, variation=variation)
        if patient:
            sampler: Sampler = VariantSampler(model, self.seed, wanted, patient, self.healthy, self.device)
        else:
            sampler = Sampler(model, self.seed, wanted, self.device)
        return (ConditionalSampler(sampler, rows, self.lesions) if rows else sampler).in_order(count)


def _finish(
    lesions: Sequence[LesionSpec], seed: int, keys: Sequence[str], writer: CaseWriter | None, source: Source
) -> tuple[Case, Row]:
    if cause := (case := as_case(source.content)).provenance.get(UNMET):
        raise InputError(cause)
    case = with_lesions(case, lesions, seed)
    warnings = [*case.quality.warnings, *(writer.stage(case) if writer else ())]
    values = measured_values(case.without_grown(), keys)
    return case, identity_row(case) | {
        "trees": len(case.trees),
        "tips": sum(len(tree.tips_mm) for tree in case.trees),
        "length_mm": sum(tree.length_mm for tree in case.trees),
        **{key: value if math.isfinite(value) else None for key, value in values.items()},
        **lesion_columns(case),
        "status": "done",
        "warnings": " ".join(warnings),
        "error": "",
    }
