"""`compare`: one patient's findings, beside a cohort, the closest generated anatomy, and a chosen case."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.commands.study import SEX_FROM_COVARIATES, default_jobs, run_study, study_summary
from PartVesselGen.Logic.comparison.building import build_comparison, findings_contents
from PartVesselGen.Logic.comparison.generated_wording import twin_lines
from PartVesselGen.Logic.comparison.impression import conclusion_lines
from PartVesselGen.Logic.comparison.pair_wording import pair_lines
from PartVesselGen.Logic.comparison.pairing import PairedCase, pair_cases
from PartVesselGen.Logic.comparison.records import ReportContents
from PartVesselGen.Logic.comparison.reference_cohort import ReferenceCohort, model_cohort, no_cohort, own_cohort
from PartVesselGen.Logic.comparison.reformats import scan_views
from PartVesselGen.Logic.comparison.report_json import report_json
from PartVesselGen.Logic.comparison.result import Comparison, FoundArteries
from PartVesselGen.Logic.comparison.wording import finding_lines
from PartVesselGen.Logic.coronary.heart import Heart
from PartVesselGen.Logic.coronary.simulator import SEXES
from PartVesselGen.Logic.editing.replaying import read_reviewed
from PartVesselGen.Logic.findings.reading import Findings, read_findings
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions
from PartVesselGen.Logic.flow.stent_spec import stent_spec
from PartVesselGen.Logic.flow.study import FlowStudy, study_flow
from PartVesselGen.Logic.flow.wording import flow_lines
from PartVesselGen.Logic.formats.images import to_image
from PartVesselGen.Logic.formats.labels import SCHEMES
from PartVesselGen.Logic.generator.shipped import shipped_models
from PartVesselGen.Logic.pipeline.comparison_files import FILES, SEGMENTATION, write_comparison
from PartVesselGen.Logic.pipeline.discovery import find_one, find_sources
from PartVesselGen.Logic.pipeline.landmarks import centerline_steps
from PartVesselGen.Logic.pipeline.loading import load, load_cohort
from PartVesselGen.Logic.pipeline.models import model_source, open_model, read_options
from PartVesselGen.Logic.pipeline.options import ReadOptions, ScanOption
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.pipeline.reviews import report_review, review_files, reviewed
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scan_loading import read_scan_source, scan_fingerprint, scan_of, with_lumen_of
from PartVesselGen.Logic.pipeline.scan_pairing import with_scans
from PartVesselGen.Logic.pipeline.scan_segmenting import case_of_arteries, check_scan_options, find_arteries
from PartVesselGen.Logic.pipeline.sources import Input, Inputs, Source, case_identity, path_digest, scene_for
from PartVesselGen.Logic.pipeline.study_inputs import find_patients, is_folder_of_cases
from PartVesselGen.Logic.pipeline.study_log import holds_study
from PartVesselGen.Logic.pipeline.writing import has_mrml
from PartVesselGen.Logic.runtime import POSITIONAL, FilePath, InputError, NotVesselsError, about, option
from PartVesselGen.Logic.runtime.progress import EarlyResult
from PartVesselGen.Logic.segmentation.segmenter import CAVEAT, CORONARY_LABELS
from PartVesselGen.Logic.vessels import Case, LabelVolume, MovedReference

if TYPE_CHECKING:
    from PartVesselGen.Logic.comparison.generated_anatomy import GeneratedAnatomy
    from PartVesselGen.Logic.generator.model import TrainedModel

log = logging.getLogger(__name__)

DEFAULT_COUNT = 64
NO_MODEL = "none"
_FILES_OF_SCAN = *FILES, SEGMENTATION


@dataclass(frozen=True, eq=False)
class GivenCohort:
    """The cases of the option `cohort`, as read."""

    name: str
    cases: list[Case]
    failed: Mapping[str, str]


@dataclass(frozen=True)
class _CompareSources:
    """The inputs of a comparison, found but not yet read."""

    patient: Source
    cohort: list[Source]
    other: Source | None
    scan: Source | None
    model: Source | None
    review: Path | None
    read_cohort: GivenCohort | None = None
    """In place of `cohort`, if a study has read it for all its patients."""

    @property
    def all(self) -> list[Source]:
        return [self.patient, *self.cohort, *(each for each in (self.other, self.scan, self.model) if each)]


@dataclass(frozen=True)
class _Patient:
    """The patient as read, before the lumen is measured from any scan."""

    case: Case
    identity: list[str]
    """The digests of the inputs, for the overwrite rule."""
    scan: LabelVolume | None
    segmentation: FoundArteries | None = None

    @property
    def files(self) -> Sequence[str]:
        """Every file that this patient's comparison may write."""
        return _FILES_OF_SCAN if self.segmentation else FILES


@dataclass(frozen=True, eq=False)
class Compare(ScanOption, ReadOptions, ParallelCommand[Any]):
    """Read one patient's arteries and lesions, and compare them with a cohort and with generated anatomy.

    A folder of patients is a study: each gets a report in `out`, a row in patients.csv and a card in index.html.

    Returns:
        The `Comparison` or, for a study, a `Report` whose `cases` are the rows of patients.csv.

    Example:
        >>> comparison = api.compare(api.simulate(1)[0], count=8)
        >>> comparison.report["measures"][0]["measure"]
        'LM diameter'
    """

    name = "compare"

    patient: Input = option(
        "A mask, a surface or centerlines; or a coronary CT angiogram, which is segmented first; or a "
        "folder of them, which is a study.",
        flag=POSITIONAL,
        metavar="INPUT",
    )
    model: FilePath = options.model_option(
        f"It makes the cases to search, and gives the cohort. With {NO_MODEL}, vessels of any anatomy are only read.",
        "coronary",
    )
    out: FilePath | None = options.out_option("The folder for the report or, in a study, for index.html and the rest.")
    _: KW_ONLY
    against: Input | None = option(
        "One case to set beside the patient, segment by segment. For a study, a folder of cases with the same names.",
        None,
        flag="--with",
        metavar="CASE",
    )
    references: Sequence[str] = options.references_option()
    review: FilePath | None = options.review_option()
    stents: Any = options.stents_option()
    sex: str | None = option(
        "The patient's sex, to compare with the cohort's cases of that sex alone. A study may take it from its table.",
        None,
        choices=(*SEXES, SEX_FROM_COVARIATES),
    )
    covariates: FilePath | None = option(
        "For a study, a table with a row for each patient, to join to patients.csv and to compare groups by.",
        None,
        metavar="TABLE.csv",
        recorded=False,
    )
    cohort: Inputs | None = option("Your own cases, in place of the model's cohort.", None, metavar="INPUT")
    count: int = options.count_option("How many generated cases to search for the closest.", DEFAULT_COUNT)
    seed: int | None = options.seed_option("For those cases. By default 0, or a generated patient's own.", None)
    write_scene: bool = option("Leave scene.mrb out. In Python, this is write_scene=False.", True, flag="--no-scene")
    device: str | None = options.device_option()
    scene: Any = options.scene_option()
    jobs: int = option("Patients to work on at a time.", default_jobs(), within=(1, math.inf), recorded=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_names == SCHEMES["topcow"] and self.model == "coronary":
            vars(self)["model"] = "brain"  # That scheme labels a brain. `vars` bypasses the frozen dataclass.

    def summary(self, result: Comparison | Report) -> str:
        if isinstance(result, Report):
            return study_summary(result)
        contents = result.contents
        paragraphs = _findings_paragraphs(contents, result.segmentation)
        if contents.other:
            paragraphs.append(pair_lines(contents.other))
        percentiles = [
            f"{each.measure:36}{each.value:8.3g} {each.unit:8} percentile {each.percentile:.0f}"
            for each in contents.rated_measures
        ]
        paragraphs.append([contents.cohort.text, *percentiles, *twin_lines(contents)])
        paragraphs.append([f"Open {result.files[0]}."])
        return _as_text(paragraphs)

    def to_json(self, result: Comparison | Report) -> dict[str, Any]:
        if isinstance(result, Report):
            return super().to_json(result)
        printed = result.report | {"files": result.files, "failed": result.contents.cohort.failed or {}}
        if result.segmentation:
            printed["segmenter_warnings"] = result.segmentation.warnings
        return printed

    def _execute(self, run: Run) -> Comparison | Report:
        if self.sex == SEX_FROM_COVARIATES and self.covariates is None:
            raise InputError(f"`sex={SEX_FROM_COVARIATES}` needs a study's table. Give `covariates`, or the sex.")
        # In a folder of structures, the anatomy says which file is meant.
        reading = replace(self, anatomy="coronary") if self.model == "coronary" else self
        patients = find_patients(self.patient, reading, self.series)
        is_meant_as_study = self.covariates is not None or (self.out is not None and holds_study(Path(self.out)))
        if len(patients) > 1 or (is_meant_as_study and is_folder_of_cases(self.patient)):
            return run_study(self, run, patients)
        if self.covariates is not None:
            raise InputError(f"{patients[0].title}: it is one patient. Give a folder, or leave out `covariates`.")
        other = None if self.against is None else find_one(self.against, "case to compare with")
        comparison = self.report_on(run, with_scans(patients, self)[0], other)
        for warning in comparison.contents.patient.quality.warnings:
            log.warning("%s: %s", comparison.patient.name, warning)
        return comparison

    def report_on(
        self, run: Run, patient: Source, other: Source | None, cohort: GivenCohort | None = None
    ) -> Comparison:
        """Compare one patient, and put the result into `out` and into any scene."""
        sources = _CompareSources(
            patient=patient,
            cohort=[] if self.cohort is None else find_sources(self.cohort),
            other=other,
            scan=scan_of(patient),
            model=self.model_source(),
            review=review_files([patient], self.review).get(patient.name),
            read_cohort=cohort,
        )
        scene = scene_for(self.scene, sources.patient)
        folder = self._open_folder(run, sources)
        comparison = self._compare(run, sources, folder)
        if folder:
            run.progress("Writing the report", 0, 1)
            files = write_comparison(comparison, folder, with_scene=self.write_scene and has_mrml())
            comparison = replace(comparison, files=files)
        if scene is not None:
            comparison = replace(comparison, nodes=_nodes_of(comparison, scene))
        return comparison

    def model_source(self) -> Source | None:
        return None if self.model == NO_MODEL else model_source(self.model)

    def read_cohort(self, run: Run, sources: list[Source]) -> GivenCohort:
        """Read the cases of `cohort`, with the anatomy that the model implies."""
        model = self._open_model(run) if self.model_source() else None
        # Only a folder of several cases lends its name, as any other may be that of a patient.
        folder, *other_folders = {source.found_in for source in sources}
        name = folder.resolve().name if folder and not other_folders and len(sources) > 1 else "Your cases"
        return GivenCohort(name, load_cohort(sources, self._options_for_others(model), run), run.failed)

    def _open_model(self, run: Run) -> "TrainedModel":
        """A shipped model never changes, so it serves the next patient too."""
        if self.model in shipped_models():
            return run.memo.get(("model", self.model), partial(open_model, self.model))
        return open_model(self.model)

    def _open_folder(self, run: Run, sources: _CompareSources) -> OutputFolder | None:
        """Open `out`, and make the overwrite checks that are possible before the patient has been read."""
        if self.out is None:
            return None
        folder = run.open_folder(self.out, sources.all)
        folder.protect_inputs(FILES)
        for name in FILES:
            folder.check_replaceable(name, None)
        return folder

    def _compare(self, run: Run, sources: _CompareSources, folder: OutputFolder | None) -> Comparison:
        """Read the inputs, claim the output files for the patient, and compute every part of the comparison."""
        run.progress("Reading", 0, 1)
        model = self._open_model(run) if sources.model else None
        has_cohort = sources.cohort or sources.read_cohort
        if self.sex and not has_cohort and not (model and self.sex in model.card.get("reference_by_sex", ())):
            raise InputError("there is no cohort that states each case's sex. Leave out `sex`.")
        patient = self._read_patient(run, sources, read_options(self, model), folder)
        case = patient.case
        if patient.scan:
            with about((sources.scan or sources.patient).title):
                case = with_lumen_of(case, patient.scan, run.progress)
        # By its centerlines, a patient is recognised in any file or format.
        subject = [list(dict.fromkeys(patient.identity + case_identity(patient.case) + case_identity(case)))]
        if folder:
            folder.claim_files(patient.files, subject)
            folder.confirm_patient(sources.patient, centerline_steps(patient.case), patient.files, "patient.vtp")
        review = report_review(sources.patient, case, sources.review, folder, subject)

        with about(sources.patient.title):
            case = reviewed(case, review.steps, patient.scan, run.progress)
            findings = read_reviewed(case, [MovedReference.parse(text) for text in self.references])
            # Any mask can be read as a heart. One that fits the mean heart needs no search to show that it is one.
            needs_check = model is not None and not (case.anatomy == "coronary" and Heart(findings.case).fit)
            generated = self._generate(run, model, findings) if model and needs_check else None
            run.progress("Measuring", 0, 1)
            flow = self._study_flow(findings)
            if run.preview:
                contents = findings_contents(findings, flow)
                text = _as_text(_findings_paragraphs(contents, patient.segmentation))
                run.preview(EarlyResult(text + "\n", report_json(contents)))
            if model and not generated:
                generated = self._generate(run, model, findings)
        cohort = self._reference_cohort(run, model, sources, findings.case, generated)
        other = self._pair(run, model, sources.other, findings) if sources.other else None
        views = None
        if patient.scan:
            run.progress("Reformatting the scan", 0, 1)
            views = scan_views(findings, patient.scan)
        with about(sources.patient.title):
            comparison = build_comparison(findings, cohort, generated, flow, other, views)
        review.write(findings.case.review)
        return replace(comparison, segmentation=patient.segmentation)

    def _read_patient(
        self, run: Run, sources: _CompareSources, reading: ReadOptions, folder: OutputFolder | None
    ) -> _Patient:
        """Read the patient's vessels and any scan. What cannot be read as vessels, for its grey values, is a scan."""
        scan = read_scan_source(sources.scan, self.nifti_form, self.series) if sources.scan else None
        run.progress("Extracting", 0, 1)
        try:
            case = load(sources.patient, reading, run.executor)
        except NotVesselsError:
            if sources.patient.is_chunked:
                raise
        else:
            # Points that a model grew are dropped: only observed ones can identify the patient or be found in the scan.
            scan_identity = [scan_fingerprint(scan)] if scan else []
            return _Patient(case.without_grown(), sources.patient.identity + scan_identity, scan)
        with about(sources.patient.title):
            if scan:
                raise InputError("it holds grey values, as a scan does. Give its mask, or leave out `scan`.")
            return self._segment_patient(run, sources.patient, reading, folder)

    def _segment_patient(self, run: Run, source: Source, reading: ReadOptions, folder: OutputFolder | None) -> _Patient:
        """Read a patient who is given as a scan, and find the arteries in it."""
        check_scan_options(reading)
        run.progress("Reading the scan", 0, 1)
        scan = read_scan_source(source, self.nifti_form, self.series)
        identity = [*map(path_digest, source.files), scan_fingerprint(scan)]
        if folder:  # Segmenting takes long, so a folder that is in use for another patient is refused before it.
            folder.claim_files(_FILES_OF_SCAN, [identity])
        found = find_arteries(scan, reading, self.device, run.progress)
        run.progress("Extracting", 0, 1)
        case = case_of_arteries(found, source, reading)
        return _Patient(case, identity, scan, replace(found, warnings=tuple(map(run.spell, found.warnings))))

    def _generate(self, run: Run, model: "TrainedModel", patient: Findings) -> "GeneratedAnatomy":
        """Generate `count` cases, and search them for the anatomy closest to the patient's."""
        from PartVesselGen.Logic.comparison.generated_anatomy import AnatomySearch

        search = AnatomySearch(
            model=model,
            model_title=Path(self.model).name,
            count=self.count,
            seed=self.seed,
            sex=self.sex,
            device=self.device,
            is_anatomy_stated=bool(self.anatomy),
            progress=run.progress,
            memo=run.memo,
        )
        return search.run(patient)

    def _reference_cohort(
        self,
        run: Run,
        model: "TrainedModel | None",
        sources: _CompareSources,
        patient: Case,
        generated: "GeneratedAnatomy | None",
    ) -> ReferenceCohort:
        """Return the cohort for the percentiles: the user's `cohort`, or else the model's, or else an empty one."""
        given = self.read_cohort(run, sources.cohort) if sources.cohort else sources.read_cohort
        if given:
            return own_cohort(given.cases, given.failed, patient, given.name, model, self.sex)
        if model and generated:
            return model_cohort(model, generated.searched.model, generated.candidates, patient, self.sex)
        return no_cohort()

    def _study_flow(self, findings: Findings) -> FlowStudy | None:
        """Solve the flow if the anatomy has a perfusion model for its boundary conditions, or else return None."""
        if findings.anatomy.perfusion:
            return study_flow(findings, FlowOptions(), [stent_spec(stent) for stent in self.stents])
        if self.stents:
            raise InputError("`stents` is for a heart here. For other anatomy, use the command flow.")
        return None

    def _pair(self, run: Run, model: "TrainedModel | None", source: Source, patient: Findings) -> PairedCase:
        """Read the case given as `against`, and pair it with the patient."""
        run.progress("Reading the other case", 0, 1)
        other = load(source, self._options_for_others(model), run.executor)
        with about(source.title):
            return pair_cases(patient, read_findings(other))

    def _options_for_others(self, model: "TrainedModel | None") -> ReadOptions:
        """Return the input options for the cohort and the other case, without the patient's `roots_mm`."""
        return replace(read_options(self, model), roots_mm=())


def _findings_paragraphs(contents: ReportContents, segmentation: FoundArteries | None) -> list[list[str]]:
    paragraphs = []
    if segmentation:
        simulated = ["This scan is simulated."] if segmentation.mask.simulated else []
        paragraphs.append([*simulated, CAVEAT, *segmentation.warnings])
    paragraphs.append(finding_lines(contents))
    if contents.flow:
        paragraphs.append(flow_lines(contents.flow))
    return [*paragraphs, conclusion_lines(contents)]


def _as_text(paragraphs: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _nodes_of(comparison: Comparison, scene: Any) -> dict[str, Any]:
    """Add a comparison to a scene, with the segmentation of a patient who was a scan, and return the nodes by key."""
    from PartVesselGen.Logic.scene.builders import all_or_nothing
    from PartVesselGen.Logic.scene.comparison import add_comparison
    from PartVesselGen.Logic.scene.scans import add_result

    found = comparison.segmentation
    with all_or_nothing(scene):
        nodes = add_comparison(scene, comparison)
        if found:
            name = comparison.patient.name
            node = add_result(
                scene, name, to_image(found.mask), found.mask.simulated, CORONARY_LABELS, model_simulated=True
            )
            node.SetDisplayVisibility(False)
            nodes["segmentation"] = node
    return nodes
