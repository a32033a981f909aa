"""`generate` and `simulate`: new cases from a model, or from the coronary simulator."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.comparison.measures import column_name
from PartVesselGen.Logic.conditioning.conditions import (
    UNMET,
    Conditions,
    as_specs,
    parse_conditions,
    table_path,
    with_other_columns,
)
from PartVesselGen.Logic.conditioning.measures import measured_values
from PartVesselGen.Logic.coronary.simulator import simulate_case
from PartVesselGen.Logic.coronary.variant import Variant
from PartVesselGen.Logic.coronary.variants import with_variants
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, with_lesions
from PartVesselGen.Logic.editing.lesion_spec import lesion_columns
from PartVesselGen.Logic.editing.population import POPULATION, with_population_disease
from PartVesselGen.Logic.findings.reading import case_warnings, read_findings
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import find_one
from PartVesselGen.Logic.pipeline.generated_cohort import GeneratedCohort, identity_row
from PartVesselGen.Logic.pipeline.landmarks import centerline_steps
from PartVesselGen.Logic.pipeline.loading import as_case, load
from PartVesselGen.Logic.pipeline.models import mention_cohort, model_source, model_subject, open_model, read_options
from PartVesselGen.Logic.pipeline.options import LesionOptions, MeshOptions, ReadOptions
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.pipeline.recorded_options import recorded_options
from PartVesselGen.Logic.pipeline.records import MODEL_MARK
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.scene_output import case_nodes
from PartVesselGen.Logic.pipeline.sources import Input, Source, Subject, scene_for
from PartVesselGen.Logic.pipeline.writing import CaseWriter, check_formats, file_names
from PartVesselGen.Logic.runtime import FilePath, InputError, option
from PartVesselGen.Logic.runtime.executor import threads_for_each
from PartVesselGen.Logic.runtime.options import names, words
from PartVesselGen.Logic.vessels import Case, Cohort
from PartVesselGen.Logic.vessels.virtual_patient import MICROVASCULAR_RESISTANCE, VirtualPatient

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import TrainedModel

log = logging.getLogger(__name__)

_NOT_WITH_COMPLETE = {"like", "variation", "trees", "tips", "dominance", "sex", "given", "where", "healthy", "variants"}
"""The options that cannot be combined with `complete`."""


def _named_values(value: Any) -> tuple[str, ...]:
    """Parse a mapping, text such as age=70,disease=AAA, or a list of such texts, into one NAME=VALUE for each name."""
    if isinstance(value, Mapping):
        items = [f"{name}={each}" for name, each in value.items()]
    else:  # A category may have a comma in it, so only one before the next name separates.
        items = [item for text in names(value) for item in re.split(r",(?=[^,]*=)", text)]
    values: dict[str, str] = {}
    for item in items:
        name, _, text = item.partition("=")
        name = column_name(name)
        if not name or not text.strip() or name in values:
            raise InputError(f"`given` has {item!r}. Give each name once and with a value, as in age=70.", named=True)
        values[name] = text.strip()
    return tuple(f"{name}={text}" for name, text in values.items())


@dataclass(frozen=True, eq=False)
class _MakeCases(MeshOptions, LesionOptions, ParallelCommand[Cohort]):
    """The base of `generate` and `simulate`. It adds variants and lesions, and writes the cases and the manifest."""

    count: int = options.count_option()
    seed: int = options.seed_option()
    out: FilePath | None = options.out_option("The folder for the cases and manifest.csv.")
    formats: Sequence[str] = options.formats_option()
    _: KW_ONLY
    dominance: str | None = options.dominance_option()
    sex: str | None = options.sex_option()
    variants: Sequence[Variant] = options.variants_option()
    disease: str | None = option(
        "Draw each heart's lesions and microvascular resistance as patients have them.", None, choices=(POPULATION,)
    )
    aortic_root: bool = option("Join each heart's arteries to an aortic root in its surfaces, meshes and masks.", False)
    scene: Any = options.scene_option()

    def summary(self, result: Cohort) -> str:
        failed = f", {len(result.failed)} failed" if result.failed else ""
        return f"Cases: {len(result)} {result[0].origin}{failed}. See {self.out}."

    def to_json(self, result: Cohort) -> dict[str, Any]:
        return {"cases": result.rows, "failed": result.failed}

    def _recorded_options(self) -> dict[str, Any]:
        return recorded_options(self) | {"lesions": self.lesions}

    def _collect(
        self,
        run: Run,
        make_cases: Callable[[OutputFolder | None], Iterable[Case]],
        count: int,
        subject: Subject,
        inputs: Sequence[Source] = (),
        conditions: Sequence[Conditions] = (),
        design: Source | None = None,
    ) -> Cohort:
        """Give the `count` new cases their variants and lesions, write them to any `out` folder, and return them.

        `make_cases` is called with any output folder, once its files are claimed. `subject` identifies the model, and
        any patient, for the overwrite rule. With `conditions`, the sampler has added both already. `design` is
        the table that they were read from.
        """
        check_formats(self.formats)
        if self.aortic_root and set(self.variants) & {Variant.VEIN_GRAFT, Variant.MAMMARY_GRAFT}:
            raise InputError("`aortic_root` does not work with grafts. Leave one out.")
        scene = scene_for(self.scene, *inputs)
        if self.out is None:
            output_cohort = None
            writer = None
            sources: Iterable[Source] = (Source(case.name, case) for case in make_cases(None))
        else:
            folder = run.open_folder(self.out, inputs)
            files_of = partial(file_names, formats=self.formats)
            recorded = self._recorded_options() | {"where": conditions}
            output_cohort = GeneratedCohort(
                folder, recorded, count, files_of, subject, design=design, conditions=conditions
            )
            # Each case has its own microvascular resistance by then, which a table may have set.
            sizes = replace(MeshOptions.taken_from(self), microvascular_resistance=None)
            writer = CaseWriter(self.formats, sizes, folder.staging)
            sources = output_cohort.sources(make_cases(folder))
            run.at_exit.callback(output_cohort.write_manifest, run.failed)

        def publish(source: Source, result: tuple[Case, Row]) -> tuple[Case, Row]:
            _, row = result
            if output_cohort:
                output_cohort.publish(source.name, row)
            if row["warnings"]:
                log.warning("%s: %s", source.name, row["warnings"])
            return result

        variants = () if conditions else self.variants
        lesions = () if conditions else self.lesions
        measures = list(dict.fromkeys(name for each in conditions for name in each.ranges))
        patient = VirtualPatient(self.microvascular_resistance, aortic_root=self.aortic_root)
        job = _Finishing(variants, lesions, bool(self.disease), patient, self.seed, measures, writer)
        cases_with_rows = run.for_each("Making cases", sources, job, publish, count=count)
        cases_with_rows.sort(key=lambda pair: int(pair[0].name))
        cases = [case for case, _ in cases_with_rows]
        rows = with_other_columns([row for _, row in cases_with_rows], conditions)
        if scene is not None:
            cases = case_nodes(scene, cases)
        return Cohort(cases, rows, dict(sorted(run.failed.items())))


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
        options.check_variants_suit(self.variants, "coronary")
        made = (simulate_case(self.seed, number, self.dominance, self.sex) for number in range(self.count))
        return self._collect(run, lambda _: made, self.count, [[MODEL_MARK + "simulator"]])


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
    given: Any = option(
        "Values of the conditions that the model was trained with, as in age=70,disease=AAA.",
        (), metavar="NAME=VALUE", parse=_named_values, repeat=True,
    )  # fmt: skip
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
        self._check_patient_options()
        inputs = [model_source(self.model)]
        patient = self._find_patient()
        if patient:
            inputs.append(patient)
        conditions = parse_conditions(self.where) if self.where else []
        table = table_path(self.where)
        design = Source("where", table) if table else None
        if design:
            inputs.append(design)
        # A table, or a list of several conditions, asks for one case for each row.
        count = len(conditions) if table or len(conditions) > 1 else self.count
        if count > options.MAX_CASES or self.count not in (1, count):
            raise InputError(
                f"`where` has {count:,} rows, one for each case. Leave out `count`; the limit is {options.MAX_CASES:,}."
            )

        model = open_model(self.model)
        self._check_variants(model)
        self._check_heart_options(model, conditions)
        conditions = [
            replace(each, microvascular_resistance=each.microvascular_resistance or self.microvascular_resistance)
            for each in conditions
        ]
        subject = model_subject(model, self.model)
        if patient and self.out is not None:
            subject.append(patient.identity)
        make_cases = partial(self._make_cases, run, model, patient, conditions, count)
        return self._collect(run, make_cases, count, subject, inputs, conditions, design)

    def _recorded_options(self) -> dict[str, Any]:
        return super()._recorded_options() | {"variation": self._variation}

    @property
    def given_values(self) -> dict[str, str]:
        return dict(item.split("=", 1) for item in self.given)

    @property
    def _variation(self) -> float:
        return 0.0 if self.healthy and "variation" not in self.passed() else self.variation

    def _check_patient_options(self) -> None:
        """Refuse options that need a patient if none is given, and those that do not work with `complete`."""
        if self.like is None and self.complete is None:
            needing_patient = list(ReadOptions.taken_from(self).changed())
            if "variation" in self.passed():
                needing_patient.append("variation")
            if self.healthy:
                needing_patient.append("healthy")
            if needing_patient:
                raise InputError(f"`{needing_patient[0]}` is for a patient. Give one with `like`.")
        if self.complete is not None:
            conflicting = self.changed().keys() & _NOT_WITH_COMPLETE
            if conflicting:
                raise InputError(f"`{min(conflicting)}` does not work with `complete`. Leave one out.")

    def _check_variants(self, model: "TrainedModel") -> None:
        """Refuse `variants` unless the model is to make whole new cases of their anatomy."""
        if model.base and self.where:
            raise InputError("`where` does not work with whole brains. Leave it out, or use the model cerebral.")
        if not self.variants:
            return
        options.check_variants_suit(self.variants, model.card["anatomy"])
        conflicting = self.changed().keys() & {"like", "trees"}
        if conflicting:
            raise InputError(
                f"`variants` is for whole new hearts or brains, so not for `{min(conflicting)}`. Leave one out."
            )

    def _check_heart_options(self, model: "TrainedModel", conditions: Sequence[Conditions]) -> None:
        given = self.changed().keys() & {"disease", "aortic_root", MICROVASCULAR_RESISTANCE}
        if any(each.microvascular_resistance for each in conditions):
            given.add(MICROVASCULAR_RESISTANCE)
        if given and model.card["anatomy"] != "coronary":
            raise InputError(f"`{min(given)}` is for hearts. Leave it out, or use a coronary model.")
        conflicting = self.changed().keys() & {"like", "complete", "trees"}
        if self.aortic_root and conflicting:
            raise InputError(f"`aortic_root` is for whole new hearts, so not for `{min(conflicting)}`. Leave one out.")
        measures = [key for each in conditions for key in each.ranges]
        if self.disease and measures:
            raise InputError(f"`disease` would change {measures[0]} after it has been met. Leave one out.")

    def _find_patient(self) -> Source | None:
        if self.complete is not None:
            return find_one(self.complete, "complete")
        if self.like is not None:
            return find_one(self.like, "like")
        return None

    def _make_cases(
        self,
        run: Run,
        model: "TrainedModel",
        source: Source | None,
        conditions: list[Conditions],
        count: int,
        folder: OutputFolder | None,
    ) -> Iterator[Case]:
        """Load the patient at `source`, if any, and yield the new cases. Nothing runs until one is asked for."""
        from threadpoolctl import threadpool_limits

        from PartVesselGen.Logic.runtime.devices import choose_device

        if self.jobs > 1:
            run.at_exit.enter_context(threadpool_limits(threads_for_each(self.jobs)))
        patient = load(source, read_options(self, model), run.executor) if source else None
        if folder and source and patient:
            folder.confirm_patient(source, centerline_steps(patient), folder.claims)
        cases = self._sample(model, patient, conditions, count)
        first = next(cases)  # Sampled before logging, so that any error is the only line printed.
        log.info("Device: %s.", choose_device(self.device))
        mention_cohort(model)
        other_columns = dict.fromkeys(heading for each in conditions for heading in each.other_columns)
        if other_columns:
            log.info("These columns set no condition, and go to the manifest: %s.", ", ".join(other_columns))
        yield first
        yield from cases

    def _sample(
        self, model: "TrainedModel", patient: Case | None, conditions: list[Conditions], count: int
    ) -> Iterator[Case]:
        """Return completions of the patient, variants of it, or free samples, as the options ask."""
        from PartVesselGen.Logic.conditioning.sampling import ConditionalSampler
        from PartVesselGen.Logic.generator.brain.completion import complete_circles
        from PartVesselGen.Logic.generator.completion import complete_cases
        from PartVesselGen.Logic.generator.sampling import Sampler, SamplingOptions
        from PartVesselGen.Logic.generator.variants import VariantSampler

        if patient and self.complete is not None:
            complete = complete_circles if model.base and patient.anatomy == "brain" else complete_cases
            return complete(model, patient, count, self.seed, self.device)
        sampling_options = SamplingOptions(
            self.trees, self.tips, self.dominance, self.sex, variation=self._variation, given=self.given_values
        )
        if patient:
            sampler: Sampler = VariantSampler(
                model, self.seed, sampling_options, read_findings(patient), self.healthy, self.device
            )
        else:
            sampler = Sampler(model, self.seed, replace(sampling_options, circle=self.variants), self.device)
        if conditions:
            return ConditionalSampler(sampler, conditions, self.lesions, self.variants).in_order(count)
        return sampler.in_order(count)


@dataclass(frozen=True)
class _Finishing:
    """The work on one new case, which can be sent to another process."""

    variants: Sequence[Variant]
    lesions: Sequence[LesionSpec]
    has_population_disease: bool
    patient: VirtualPatient
    """What every case gets, unless it has a value of its own."""
    seed: int
    measures: Sequence[str]
    writer: CaseWriter | None

    def __call__(self, source: Source) -> tuple[Case, Row]:
        """Give the case its variants and lesions, and stage its files. Return it with its row in the manifest."""
        case = as_case(source.content)
        unmet_conditions = case.provenance.get(UNMET)
        if unmet_conditions:
            raise InputError(unmet_conditions)
        if case.anatomy != "brain":  # The sampler has given a brain its variants.
            # The trailing 0, 2 keeps this stream apart from those that drew the case.
            case = with_variants(case, self.variants, np.random.default_rng([self.seed, int(case.name), 0, 2]))
        case = replace(case, patient=replace(self.patient, **case.patient.stated))
        case = with_lesions(case, self.lesions, self.seed)
        if self.has_population_disease:
            case = with_population_disease(case, np.random.default_rng([self.seed, int(case.name), 0, 4]))
        warnings = case_warnings(case)
        if self.writer:
            warnings += self.writer.stage(case)
        values = measured_values(case.without_grown(), self.measures)
        row = {
            **identity_row(case),
            "trees": len(case.trees),
            "tips": sum(len(tree.tips_mm) for tree in case.trees),
            "length_mm": sum(tree.length_mm for tree in case.trees),
            **{name: value if math.isfinite(value) else None for name, value in values.items()},
            **lesion_columns(case),
            "status": "done",
            "warnings": " ".join(warnings),
            "error": "",
        }
        return case, row
