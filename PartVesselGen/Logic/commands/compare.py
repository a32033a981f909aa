"""`compare`: one patient's findings, beside a cohort, the closest generated anatomy, and a chosen case."""

import logging
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.comparison.pairing import paired_rows
from PartVesselGen.Logic.comparison.percentiles import patient_percentiles
from PartVesselGen.Logic.comparison.reference_cohort import model_cohort, no_cohort, own_cohort
from PartVesselGen.Logic.comparison.reformats import placed_in_scan, reformats_of
from PartVesselGen.Logic.comparison.result import (
    REPORT_VERSION,
    Comparison,
    findings_record,
    flow_record,
    patient_record,
)
from PartVesselGen.Logic.comparison.wording import finding_lines, flow_lines, pair_lines, twin_lines
from PartVesselGen.Logic.coronary.findings import Findings, with_references
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions
from PartVesselGen.Logic.flow.flow_rows import FlowRows
from PartVesselGen.Logic.flow.stents import stent_spec
from PartVesselGen.Logic.formats.scans import read_scan_volume
from PartVesselGen.Logic.pipeline.comparison_files import FILES, write_comparison
from PartVesselGen.Logic.pipeline.discovery import find_one, find_sources, source_of
from PartVesselGen.Logic.pipeline.loading import load, load_cohort
from PartVesselGen.Logic.pipeline.models import model_source, open_model, read_options
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.sources import Input, Inputs, Node, Source, case_identity, scene_for
from PartVesselGen.Logic.pipeline.writing import has_mrml
from PartVesselGen.Logic.runtime import POSITIONAL, FilePath, InputError, about, option
from PartVesselGen.Logic.surfaces.display import display_meshes
from PartVesselGen.Logic.vessels import Case, LabelVolume, NameSource

if TYPE_CHECKING:
    from PartVesselGen.Logic.comparison.matching import Match
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)

CANDIDATES, CLOSEST = 64, 5
NO_MODEL = "none"

_last_candidates: dict[tuple[Any, ...], list[Case]] = {}
"""The cases that were last searched. They do not depend on the patient, so the next comparison can use them too."""


@dataclass(frozen=True, eq=False)
class Compare(ReadOptions, ParallelCommand[Comparison]):
    """Read one patient's arteries and lesions, and compare them with a cohort and with generated anatomy.

    Returns:
        The `Comparison`.

    Example:
        >>> comparison = api.compare(api.simulate(1)[0], count=8)
        >>> comparison.report["measures"][0]["measure"]
        'LM diameter'
    """

    name = "compare"

    patient: Input = option("A mask, a surface or centerlines.", flag=POSITIONAL, metavar="INPUT")
    model: FilePath = options.model_option(
        f"It makes the cases to search, and gives the cohort. With {NO_MODEL}, vessels of any anatomy are only read.",
        "coronary",
    )
    out: FilePath | None = options.out_option("The folder for report.html, report.json and scene.mrb.")
    _: KW_ONLY
    scan: FilePath | Node | None = option(
        "The scan that was segmented, as a file or a DICOM folder, to show along the vessels.", None, metavar="CT"
    )
    against: Input | None = option(
        "One case to set beside the patient, segment by segment.", None, flag="--with", metavar="CASE"
    )
    references: Sequence[str] = options.references_option()
    stents: Any = options.stents_option()
    sex: str | None = options.sex_option("The patient's sex, to compare with the cohort's cases of that sex alone.")
    cohort: Inputs | None = option("Your own cases, in place of the model's cohort.", None, metavar="INPUT")
    count: int = options.count_option("How many generated cases to search for the closest.", CANDIDATES)
    seed: int | None = options.seed_option("For those cases. By default 0, or a generated patient's own.", None)
    write_scene: bool = option("Leave scene.mrb out. In Python, this is write_scene=False.", True, flag="--no-scene")
    device: str | None = options.device_option()
    scene: Any = options.scene_option()

    def summary(self, result: Comparison) -> str:
        rated = [row for row in result.report["measures"] if row["percentile"] is not None]
        lines = [f"{r['measure']:36}{r['value']:8.3g} {r['unit']:8} percentile {r['percentile']:.0f}" for r in rated]
        parts = [each(result.report) for each in (finding_lines, flow_lines, pair_lines)]
        parts.append([result.report["cohort"]["text"], *lines, *twin_lines(result.report)])
        return "\n\n".join([*("\n".join(part) for part in parts if part), f"Open {result.files[0]}."])

    def to_json(self, result: Comparison) -> dict[str, Any]:
        return result.report | {"files": result.files, "failed": result.report["cohort"].get("failed", {})}

    def _execute(self, run: Run) -> Comparison:
        source, others = find_one(self.patient, "patient"), [] if self.cohort is None else find_sources(self.cohort)
        chosen = None if self.against is None else find_one(self.against, "case to compare with")
        scanned = None if self.scan is None else source_of(self.scan)
        scene = scene_for(self.scene, source)
        has_model = self.model != NO_MODEL
        inputs = [source, *others, *filter(None, (chosen, scanned, model_source(self.model) if has_model else None))]
        if self.out is not None:
            folder = run.open_folder(self.out, inputs)
            folder.protect_inputs(FILES)
            for name in FILES:
                folder.check_replaceable(name, None)
        run.progress("Reading", 0, 1)
        scan = scanned and _scan_of(scanned, self.nifti_form)
        run.progress("Extracting", 0, 1)
        model = open_model(self.model) if has_model else None
        if self.sex and self.cohort is None and not (model and self.sex in model.card.get("reference_by_sex", ())):
            raise InputError("there is no cohort that states each case's sex. Leave out `sex`.")
        case = load(source, read_options(self, model), run.executor).without_grown()
        if self.out is not None:  # By its centerlines, a patient is recognised in any file or format.
            folder.claim_files(FILES, [source.identity + case_identity(case)])
        with about(source.title):
            case = with_references(case, self.references)
        if scanned and scan:
            with about(scanned.title):
                case = placed_in_scan(case, scan)
        result = self._compare(run, model, source, case, others)
        with about(source.title):
            self._add_flow(result)
        if chosen:
            self._add_other(result, run, model, chosen)
        if scan:
            run.progress("Reformatting the scan", 0, 1)
            result.reformats, result.report["scan"] = reformats_of(result.findings, scan)
            result.report["patient"]["warnings"] += filter(None, [result.report["scan"].pop("warning")])
        for warning in result.report["patient"]["warnings"]:
            log.warning("%s: %s", case.name, warning)
        if self.out is not None:
            run.progress("Writing the report", 0, 1)
            write_comparison(result, folder, self.write_scene and has_mrml())
        if scene is not None:
            from PartVesselGen.Logic.scene.comparison import add_comparison

            result.nodes = add_comparison(scene, result)
        return result

    def _compare(self, run: Run, model: "Model | None", source: Source, case: Case, others: list[Source]) -> Comparison:
        with about(source.title):
            candidates, matches = self._search(run, model, case) if model else ([], [])
        title, best = Path(self.model).name, matches[0].case if matches else None
        if self.cohort is None:
            quantiles, described = model_cohort(model, title, candidates, self.sex) if model else no_cohort()
        else:
            name = Path(self.cohort).resolve().name if isinstance(self.cohort, str | os.PathLike) else "Your cases"
            cases = load_cohort(others, replace(read_options(self, model), roots_mm=()), run)
            quantiles, described = own_cohort(cases, run.failed, case, name, model, self.sex)
        run.progress("Measuring", 0, 1)
        report: dict[str, Any] = {
            "format_version": REPORT_VERSION,
            "patient": patient_record(case),
            **findings_record(findings := Findings(case)),
            "scan": None,
            "other": None,
            "twin": None,
            "flow": None,
            "cohort": described,
            "measures": patient_percentiles(case, quantiles, described["simulated"]),
            "generated": best
            and {"model": title, "origin": str(best.origin), "count": self.count, "seed": best.provenance["seed"]},
            "closest": [{"case": match.case.name} | match.distances for match in matches],
        }
        own, other = (display_meshes(each) if each else [] for each in (case, best))
        (result := Comparison(report, case, best, own, other)).findings = findings
        if model:
            self._add_twin(result, run, model)
        return result

    def _add_flow(self, result: Comparison) -> None:
        if result.patient.anatomy != "coronary":
            if self.stents:
                raise InputError("`stents` is for a heart here. For other anatomy, use the command flow.")
            return
        result.flow = flow = FlowRows(result.findings, FlowOptions(), list(map(stent_spec, self.stents)))
        result.report["flow"] = flow_record(flow)
        if flow.stents:
            result.stented = replace(flow.after.findings.case, name=f"{result.patient.name} stented")
            result.stented_meshes = display_meshes(result.stented)
        result.report["patient"]["warnings"] += flow.warnings

    def _add_twin(self, result: Comparison, run: Run, model: "Model") -> None:
        from PartVesselGen.Logic.comparison.matching import distances_in_place
        from PartVesselGen.Logic.generator.variants import healthy_twin

        run.progress("Fitting the healthy twin", 0, 1)
        result.twin = twin = healthy_twin(model, result.patient, self.device)
        result.twin_meshes = display_meshes(twin)
        result.report["twin"] = {"name": twin.name, "origin": str(twin.origin)} | distances_in_place(
            result.patient, twin
        )

    def _search(self, run: Run, model: "Model", case: Case) -> tuple[list[Case], list["Match"]]:
        """Return the generated cases and the closest of them. Raises `InputError` if the model does not fit."""
        from PartVesselGen.Logic.comparison.matching import check_plausible, closest_cases
        from PartVesselGen.Logic.generator.model import check_compatible

        check_compatible(model, case)
        candidates = self._candidates(run, model, case, self.count)
        run.progress("Aligning", 0, 1)
        matches = closest_cases(case, candidates, CLOSEST)
        stated = bool(self.anatomy) or case.name_source in (NameSource.LABELS, NameSource.USER)
        try:
            check_plausible(case, matches, stated)
        except InputError:
            if self.count >= CANDIDATES or not matches:
                raise
            # A few cases may all be unlike a true coronary.
            check_plausible(case, closest_cases(case, self._candidates(run, model, case, CANDIDATES), 1), stated)
        return candidates, matches

    def _add_other(self, result: Comparison, run: Run, model: "Model | None", chosen: Source) -> None:
        from PartVesselGen.Logic.comparison.matching import aligned_case

        run.progress("Reading the other case", 0, 1)
        other = load(chosen, replace(read_options(self, model), roots_mm=()), run.executor).without_grown()
        with about(chosen.title):
            match = aligned_case(result.patient, other)
        result.other, result.other_meshes = match.case, display_meshes(match.case)
        rows = paired_rows(result.findings, Findings(other))
        result.report["other"] = {"name": other.name, "origin": str(other.origin), **match.distances, "segments": rows}

    def _candidates(self, run: Run, model: "Model", patient: Case, count: int) -> list[Case]:
        """Generated cases to search. For a case from this model, they are by default those around it in its seed."""
        from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases

        own = patient.provenance if self.seed is None and patient.provenance.get("model") == model.fingerprint else {}
        seed, first = own.get("seed", self.seed or 0), own.get("number", 0) // count * count
        sex = self.sex if self.sex in model.layouts.values("sex") and not own else None
        key = model.fingerprint, count, seed, first, sex, self.device
        if (cases := _last_candidates.get(key)) is None:
            cases = []
            run.progress("Generating", 0, count)
            for case in sample_cases(model, count, seed, SamplingOptions(sex=sex), self.device, first):
                cases.append(case)
                run.progress("Generating", len(cases), count)
            _last_candidates.clear()
            _last_candidates[key] = cases
        return cases


def _scan_of(source: Source, nifti_form: str | None) -> LabelVolume:
    if isinstance(source.content, Path):
        return read_scan_volume(source.content, nifti_form)
    if isinstance(source.content, Case):
        raise InputError("`scan` is a case. Give a volume file, a DICOM folder or a volume node.")
    from PartVesselGen.Logic.scene.scans import scan_volume_in

    return scan_volume_in(source.content)
