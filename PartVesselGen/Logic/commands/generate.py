"""`generate` and `simulate`: new cases from a model, or from the coronary simulator."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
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

log = logging.getLogger(__name__)

_NOT_WITH_COMPLETE = {"like", "variation", "trees", "tips", "dominance"}


@dataclass(frozen=True, eq=False)
class _MakeCases(MeshOptions, LesionOptions, ParallelCommand[Cohort]):
    """What both commands do with their cases: insert lesions, write them, and list them in the manifest."""

    count: int = options.count_option()
    seed: int = options.seed_option()
    out: FilePath | None = options.out_option("The folder for the cases and manifest.csv.")
    formats: Sequence[str] = options.formats_option()
    _: KW_ONLY
    dominance: str | None = options.dominance_option()
    scene: Any = options.scene_option()

    def summary(self, result: Cohort) -> str:
        failed = f", {len(result.failed)} failed" * bool(result.failed)
        return f"Cases: {len(result)} {result[0].origin}{failed}. See {self.out}."

    def to_json(self, result: Cohort) -> dict[str, Any]:
        return {"cases": result.rows, "failed": result.failed}

    def _collect(self, run: Run, made: Iterable[Case], subject: Subject, inputs: Sequence[Source] = ()) -> Cohort:
        """`made` is not started until the folder is known to be free."""
        check_formats(self.formats)
        scene, cohort, writer = scene_for(self.scene, *inputs), None, None
        sources: Iterable[Source] = (Source(case.name, case) for case in made)
        if self.out is not None:
            folder = run.open_folder(self.out, inputs)
            cohort = GeneratedCohort(folder, self, self.count, partial(file_names, formats=self.formats), subject)
            writer = CaseWriter(self.formats, MeshOptions.taken_from(self), folder.staging)
            sources = cohort.sources(made)
            run.at_exit.callback(cohort.write_manifest, run.failed)

        def finish(source: Source, result: tuple[Case, Row]) -> tuple[Case, Row]:
            if cohort:
                cohort.publish(source.name, result[1])
            if warnings := result[1]["warnings"]:
                log.warning("%s: %s", source.name, warnings)
            return result

        job = partial(_complete, self.lesions, self.seed, writer)
        done = run.for_each("Making cases", sources, job, finish, count=self.count)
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
        made = (simulate_case(self.seed, number, self.dominance) for number in range(self.count))
        return self._collect(run, made, [[MODEL_MARK + "simulator"]])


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
    like: Input | None = option("Make variants of this patient.", None, metavar="CASE")
    variation: float = option("0 reconstructs the patient, and 1 is a free sample.", 0.3, within=(0, 1))
    complete: Input | None = option("Keep this patient as it is, and let its cut ends grow on.", None, metavar="CASE")
    device: str | None = options.device_option()

    def _execute(self, run: Run) -> Cohort:
        name, given = ("like", self.like) if self.complete is None else ("complete", self.complete)
        stray = [*ReadOptions.taken_from(self).changed(), *self.passed().keys() & {"variation"}]
        if stray and given is None:
            raise InputError(f"`{stray[0]}` is for a patient. Give one with `like`.")
        if self.complete is not None and (clash := self.changed().keys() & _NOT_WITH_COMPLETE):
            raise InputError(f"`{min(clash)}` does not work with `complete`. Leave one out.")
        inputs = [model_source(self.model), *([] if given is None else [find_one(given, name)])]
        model = open_model(self.model)

        def made() -> Iterable[Case]:
            from PartVesselGen.Logic.generator.completion import complete_cases
            from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases
            from PartVesselGen.Logic.runtime.devices import choose_device

            patient = None if given is None else load(inputs[1], read_options(self, model), run.executor)
            if patient and self.complete is not None:
                cases = complete_cases(model, patient, self.count, self.seed, self.device)
            else:
                wanted = SamplingOptions(self.trees, self.tips, self.dominance, patient, self.variation)
                cases = sample_cases(model, self.count, self.seed, wanted, self.device)
            first = next(cases)  # Any refusal comes here, and should be the only line.
            log.info("Device: %s.", choose_device(self.device))
            mention_cohort(model)
            yield first
            yield from cases

        patients = [source.identity for source in inputs[1:] if self.out is not None]
        return self._collect(run, made(), model_subject(model, self.model) + patients, inputs)


def _complete(lesions: Sequence[LesionSpec], seed: int, writer: CaseWriter | None, source: Source) -> tuple[Case, Row]:
    case = with_lesions(as_case(source.content), lesions, seed)
    warnings = [*case.quality.warnings, *(writer.stage(case) if writer else ())]
    return case, identity_row(case) | {
        "trees": len(case.trees),
        "tips": sum(len(tree.tips_mm) for tree in case.trees),
        "length_mm": sum(tree.length_mm for tree in case.trees),
        **lesion_columns(case),
        "status": "done",
        "warnings": " ".join(warnings),
        "error": "",
    }
