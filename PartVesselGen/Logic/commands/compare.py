"""`compare`: one patient against a cohort, and the closest generated anatomy."""

import json
import logging
import os
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.comparison.percentiles import patient_percentiles
from PartVesselGen.Logic.comparison.reference_cohort import model_cohort, own_cohort
from PartVesselGen.Logic.comparison.result import REPORT_VERSION, Comparison, patient_record, vessel_rows
from PartVesselGen.Logic.formats.json_values import check_format_version
from PartVesselGen.Logic.formats.meshes import read_meshes, write_meshes
from PartVesselGen.Logic.formats.vtp import write_vtp
from PartVesselGen.Logic.pipeline.discovery import find_one, find_sources
from PartVesselGen.Logic.pipeline.loading import load, load_cohort, read_case
from PartVesselGen.Logic.pipeline.models import model_source, open_model, read_options
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.sources import Input, Inputs, Source, case_identity, scene_for
from PartVesselGen.Logic.pipeline.writing import has_mrml
from PartVesselGen.Logic.runtime import POSITIONAL, FilePath, InputError, about, option
from PartVesselGen.Logic.surfaces.surface import tree_surface
from PartVesselGen.Logic.vessels import Case

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)

CANDIDATES, CLOSEST = 64, 5
SCENE, _PAGES, _CASES = "scene.mrb", ("report.html", "report.json"), ("patient", "closest")
_FILES = *_PAGES, *(f"{case}.{suffix}" for case in _CASES for suffix in ("vtp", "meshes")), SCENE


@dataclass(frozen=True, eq=False)
class Compare(ReadOptions, ParallelCommand[Comparison]):
    """Place one patient in a cohort, and find the closest generated anatomy.

    Returns:
        The `Comparison`.

    Example:
        >>> comparison = api.compare(api.simulate(1)[0], count=8)
        >>> comparison.report["measures"][0]["measure"]
        'LM diameter'
    """

    name = "compare"

    patient: Input = option("A mask, a surface or centerlines.", flag=POSITIONAL, metavar="INPUT")
    model: FilePath = options.model_option("It makes the cases to search, and gives the cohort.", "coronary")
    out: FilePath | None = options.out_option("The folder for report.html, report.json and scene.mrb.")
    _: KW_ONLY
    cohort: Inputs | None = option("Your own cases, in place of the model's cohort.", None, metavar="INPUT")
    count: int = options.count_option("How many generated cases to search for the closest.", CANDIDATES)
    seed: int | None = options.seed_option("For those cases. By default 0, or a generated patient's own.", None)
    write_scene: bool = option("Write scene.mrb too. The flag turns this off.", True, flag="--no-scene")
    device: str | None = options.device_option()
    scene: Any = options.scene_option()

    def summary(self, result: Comparison) -> str:
        rated = [row for row in result.report["measures"] if row["percentile"] is not None]
        lines = [f"{r['measure']:36}{r['value']:8.3g} {r['unit']:8} percentile {r['percentile']:.0f}" for r in rated]
        return "\n".join([result.report["cohort"]["text"], *lines, f"Open {result.files[0]}."])

    def to_json(self, result: Comparison) -> dict[str, Any]:
        return result.report | {"files": result.files, "failed": result.report["cohort"].get("failed", {})}

    def _execute(self, run: Run) -> Comparison:
        source, others = find_one(self.patient, "patient"), [] if self.cohort is None else find_sources(self.cohort)
        scene, inputs = scene_for(self.scene, source), [model_source(self.model), source, *others]
        if self.out is not None:
            folder = run.open_folder(self.out, inputs)
            folder.protect_inputs(_FILES)
            for name in _FILES:
                folder.check_replaceable(name, None)
        run.progress("Extracting", 0, 1)
        model = open_model(self.model)
        case = load(source, read_options(self, model), run.executor)
        if self.out is not None:  # By its centerlines, a patient is recognised in any file or format.
            folder.claim_files(_FILES, [source.identity + case_identity(case)])
        result = self._compare(run, model, source, case, others)
        if self.out is not None:
            run.progress("Writing the report", 0, 1)
            _write(result, folder, self.write_scene and has_mrml())
        if scene is not None:
            from PartVesselGen.Logic.scene.comparison import add_comparison

            result.nodes = add_comparison(scene, result)
        return result

    def _compare(self, run: Run, model: "Model", source: Source, case: Case, others: list[Source]) -> Comparison:
        from PartVesselGen.Logic.comparison.matching import check_plausible, closest_cases
        from PartVesselGen.Logic.generator.model import check_compatible

        with about(source.title):
            check_compatible(model, case)
            candidates = self._candidates(run, model, case, self.count)
            run.progress("Aligning", 0, 1)
            matches = closest_cases(case, candidates, CLOSEST)
            stated = bool(self.anatomy) or case.provenance.get("names") in ("labels", "user")
            try:
                check_plausible(case, matches, stated)
            except InputError:
                if self.count >= CANDIDATES or not matches:
                    raise
                # A few cases may all be unlike a true coronary.
                check_plausible(case, closest_cases(case, self._candidates(run, model, case, CANDIDATES), 1), stated)
        title, best = Path(self.model).name, matches[0].case
        if self.cohort is None:
            quantiles, described = model_cohort(model, title, candidates)
        else:
            name = Path(self.cohort).resolve().name if isinstance(self.cohort, str | os.PathLike) else "Your cases"
            cases = load_cohort(others, replace(read_options(self, model), roots_mm=()), run)
            quantiles, described = own_cohort(cases, run.failed, case, name, model)
        run.progress("Measuring", 0, 1)
        seed = best.provenance["seed"]
        report: dict[str, Any] = {
            "format_version": REPORT_VERSION,
            "patient": patient_record(case),
            "cohort": described,
            "measures": patient_percentiles(case, quantiles, described["simulated"]),
            "vessels": vessel_rows(case),
            "generated": {"model": title, "origin": str(best.origin), "count": self.count, "seed": seed},
            "closest": [
                {"case": m.case.name, "chamfer_mm": m.chamfer_mm, "hausdorff_mm": m.hausdorff_mm, "gwd_mm": m.gwd_mm}
                for m in matches
            ],
        }
        for warning in report["patient"]["warnings"]:
            log.warning("%s: %s", case.name, warning)
        own, other = ([tree_surface(tree) for tree in each.pieces] for each in (case, best))
        return Comparison(report, case, best, own, other)

    def _candidates(self, run: Run, model: "Model", patient: Case, count: int) -> list[Case]:
        """Generated cases to search. For a case from this model, they are by default those around it in its seed."""
        from PartVesselGen.Logic.generator.sampling import sample_cases

        own = patient.provenance if self.seed is None and patient.provenance.get("model") == model.fingerprint else {}
        seed, first = own.get("seed", self.seed or 0), own.get("number", 0) // count * count
        cases: list[Case] = []
        run.progress("Generating", 0, count)
        for case in sample_cases(model, count, seed, device=self.device, first=first):
            cases.append(case)
            run.progress("Generating", len(cases), count)
        return cases


def read_comparison(folder: FilePath) -> Comparison:
    """Read what `compare` wrote.

    Args:
        folder: The folder that was given as `out`.

    Returns:
        The `Comparison`, with both cases and their surfaces.

    Example:
        >>> written = api.compare(api.simulate(1)[0], out="report", count=8, write_scene=False)
        >>> api.read_comparison("report").report == written.report
        True
    """
    with about(path := Path(folder, "report.json")):
        try:
            report = json.loads(path.read_bytes())
            version, names = report["format_version"], (report["patient"]["name"], report["closest"][0]["case"])
        except (KeyError, TypeError, ValueError):
            raise InputError("it is cut off, or not a report of `compare`. Compare again.") from None
        check_format_version(version, REPORT_VERSION)
    patient, best = (replace(read_case(Path(folder, f"{c}.vtp")), name=n) for c, n in zip(_CASES, names, strict=True))
    own, other = (read_meshes(Path(folder, f"{case}.meshes")) for case in _CASES)
    return Comparison(report, patient, best, own, other, [Path(folder, name) for name in _PAGES])


def _write(comparison: Comparison, folder: OutputFolder, with_scene: bool) -> None:
    from PartVesselGen.Logic.plotting.reports import report_page

    texts = report_page(comparison), json.dumps(comparison.report, indent=1, allow_nan=False)
    for name, text in zip(_PAGES, texts, strict=True):
        with folder.staging.file(name) as path:
            path.write_text(text, encoding="utf-8", errors="replace")
    for name in _CASES:
        with folder.staging.file(f"{name}.vtp") as path:
            write_vtp(getattr(comparison, name), path)
        with folder.staging.file(f"{name}.meshes") as path:
            write_meshes(getattr(comparison, f"{name}_meshes"), path)
    if with_scene:
        from PartVesselGen.Logic.scene.comparison import write_comparison_scene

        with folder.staging.file(SCENE) as path:
            write_comparison_scene(comparison, path)
    else:
        folder.remove(SCENE)  # An earlier scene must not stay beside another report.
    folder.publish(_FILES if with_scene else _FILES[:-1])
    comparison.files = [folder.path / name for name in (*_PAGES, *[SCENE] * with_scene)]
