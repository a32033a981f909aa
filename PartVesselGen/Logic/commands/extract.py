"""`extract` and `export`: inputs of any kind to cases, and those to files or nodes."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.command import ParallelCommand, count_cases
from PartVesselGen.Logic.commands.options import (
    formats_option,
    inputs_option,
    out_option,
    scene_option,
    seed_option,
    stents_option,
)
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, with_lesions
from PartVesselGen.Logic.extraction.pipeline import choose_method
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.flow.stent_spec import StentSpec, stent_spec
from PartVesselGen.Logic.flow.stents import place_stents, unplaced_warnings, with_stents
from PartVesselGen.Logic.formats.chunked_volume import ZARR
from PartVesselGen.Logic.formats.labels import SCHEMES
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import best_of_each_case, find_sources
from PartVesselGen.Logic.pipeline.extracted_cohort import ExtractedCohort
from PartVesselGen.Logic.pipeline.image_grid import image_grid
from PartVesselGen.Logic.pipeline.landmarks import centerline_steps
from PartVesselGen.Logic.pipeline.options import LesionOptions, MeshOptions, ReadOptions, ScanOption
from PartVesselGen.Logic.pipeline.recorded_options import options_digest, recorded_options
from PartVesselGen.Logic.pipeline.records import Records
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scan_loading import load_measured
from PartVesselGen.Logic.pipeline.scan_pairing import with_scans
from PartVesselGen.Logic.pipeline.scene_output import case_nodes
from PartVesselGen.Logic.pipeline.sources import Inputs, Source, scene_for
from PartVesselGen.Logic.pipeline.stores import copy_to_zarr
from PartVesselGen.Logic.pipeline.summary_rows import summary_row
from PartVesselGen.Logic.pipeline.writing import CaseWriter, check_formats, format_of
from PartVesselGen.Logic.runtime import FilePath, InputError, about
from PartVesselGen.Logic.runtime.executor import Executor
from PartVesselGen.Logic.vessels import Case, Cohort, Floats

log = logging.getLogger(__name__)

FORMAT_VERSIONS = {
    **dict.fromkeys(["vtp", "swc", "stl", "nii.gz", "nrrd", "png", "phantom", "mesh"], 2),
    **dict.fromkeys(["mrb", "svzerod"], 3),
    **dict.fromkeys(["cfd", "openfoam"], 4),
}
"""Add or raise a format's version when the same case gives another file in it, so that reruns write it again."""


@dataclass(frozen=True)
class _Converted:
    """What the work on one input gives."""

    row: Row
    steps: Floats
    """Its `centerline_steps`, which tell whose vessels they are."""
    case: Case | None
    """None unless the caller needs the case itself."""


@dataclass(frozen=True, eq=False)
class Extract(MeshOptions, LesionOptions, ScanOption, ReadOptions, ParallelCommand[Any]):
    """Turn label volumes and surfaces into centerlines with radii.

    With `out`, each case is written there and listed in `summary.csv`, and a rerun skips those that are finished.

    Returns:
        A `Cohort` of the cases or, with `out` or a scene, a `Report`.

    Example:
        >>> (case,) = api.extract(api.SAMPLE, anatomy="coronary", method="voxel")
        >>> case["left-coronary"].branches[0].name
        'LM'
    """

    name = "extract"

    inputs: Inputs = inputs_option()
    out: FilePath | None = out_option("The folder for the cases and summary.csv.")
    formats: Sequence[str] = formats_option("; or zarr, to copy a volume as it is")
    _: KW_ONLY
    seed: int = seed_option("For lesions that are drawn from ranges.")
    stents: Any = stents_option()
    scene: Any = scene_option()

    def summary(self, result: Report) -> str:
        return f"Cases: {count_cases(result)}. See {result.files[0]}."

    def _execute(self, run: Run) -> Report | Cohort:
        if "zarr" in self.formats:
            return self._copy_volumes(run)
        if self.series and self.scan is None:
            raise InputError("`series` chooses among the scans of `scan`, or one for `formats=zarr`. Leave it out.")
        check_formats(self.formats)
        sources = with_scans(find_sources(self.inputs, own_results=self._own_results(), reading=self), self)
        scene = scene_for(self.scene, *sources)
        output_cohort = None
        writer = None
        skipped_rows = []
        if self.out is not None:
            folder = run.open_folder(self.out, sources, Extract.name)
            settings, case_settings = self._digests()
            output_cohort = ExtractedCohort(folder, sources, settings, case_settings, may_skip=scene is None)
            writer = CaseWriter(self.formats, MeshOptions.taken_from(self), folder.staging)
            sources = output_cohort.unfinished
            output_cohort.complete_kept_rows(run.progress)
            skipped_rows = [row | {"status": "skipped"} for row in output_cohort.finished.values()]
            run.at_exit.callback(output_cohort.write_summary, run.failed)
            run.at_exit.callback(output_cohort.set_aside_outdated)

        kept_cases: dict[str, Case] = {}

        def publish(source: Source, result: _Converted) -> Row:
            row = result.row
            if output_cohort:
                output_cohort.publish(source, row, result.steps)
            if row["warnings"]:
                log.warning("%s: %s", source.name, row["warnings"])
            if result.case:
                kept_cases[source.name] = result.case
            return row

        # Cases are kept only if they are needed, so that memory does not grow with the size of the cohort.
        keep_case = scene is not None or output_cohort is None
        reading = ReadOptions.taken_from(self)
        stents = [stent_spec(stent) for stent in self.stents]
        conversion = _Conversion(reading, self.series, self.lesions, self.seed, stents, writer, keep_case)
        job = partial(conversion, run.executor)
        rows = run.for_each("Cases", sources, job, publish, others_done=bool(skipped_rows))
        cases = [kept_cases[name] for name in sorted(kept_cases)]
        if output_cohort is None and scene is None:
            return Cohort(cases, rows, run.failed)

        rows = sorted(rows + skipped_rows, key=lambda row: row["case"])
        report = Report(cases=rows, failed=run.failed)
        if output_cohort:
            report.files = output_cohort.paths(row["case"] for row in rows)
        if scene is not None:
            changes_inputs = reading.changed() or self.lesions or stents or self.scan is not None
            unchanged = {} if changes_inputs else {source.name: source.content for source in sources}
            report.nodes = case_nodes(scene, cases, unchanged)
        return report

    def _own_results(self) -> set[Path]:
        """Return the results of earlier runs in `out` that must not be taken for inputs."""
        if self.out is None:
            return set()
        return Records(Path(self.out)).paths(Extract.name)

    def _digests(self) -> tuple[dict[str, str], str]:
        """Return the digest of the options for each output format, and that of only those that affect the cases."""
        options = recorded_options(self)
        # Some options count by what they resolve to, which can differ between runs that give the same text.
        options.pop("stenosis", None)
        options.pop("aneurysm", None)
        options |= {
            "method": choose_method(self.method),
            "labels": self.label_names,
            "lesions": self.lesions,
            "seed": self.seed if self.lesions else 0,
        }
        if self.label_names in SCHEMES.values():  # Release 0.3.0 took a segment's number for its value in a scheme.
            options["names_segments"] = True
        case_options = {name: value for name, value in options.items() if name not in MeshOptions.options()}
        by_format = {}
        for name in self.formats:
            version = {"format_version": FORMAT_VERSIONS[name]} if name in FORMAT_VERSIONS else {}
            by_format[name] = options_digest(options | version)
        return by_format, options_digest(case_options)

    def _copy_volumes(self, run: Run) -> Report:
        """Copy each input volume to an OME-Zarr store, without extracting anything."""
        reading = ReadOptions.taken_from(self)
        unsupported = reading.changed().keys() - {"voxel_mm", "units", "nifti_form"}
        if (
            len(self.formats) > 1
            or self.out is None
            or self.scan is not None
            or unsupported
            or self.lesions
            or self.stents
        ):
            raise InputError("zarr copies a volume as it is. Give it alone, with `out`, `voxel_mm` or `units`.")
        sources = find_sources(self.inputs, "volume", Records(Path(self.out)).paths(Export.name))
        folder = run.open_folder(self.out, sources, Export.name)
        folder.claim(folder.plan(each.name + ZARR, [each.identity, *self.series_identity], each) for each in sources)
        folder.set_aside_outdated(sources)

        def copy(source: Source) -> Path:
            if not isinstance(source.content, Path):
                raise InputError("only files and folders are converted to zarr. Save it first.")
            name = source.name + ZARR
            with about(source.content):
                copy_to_zarr(source.content, name, folder.staging, reading, self.series, run.executor)
            return folder.publish([name])[0]

        files = run.for_each("Volumes", sources, copy, here=True)
        rows = [{"case": file.name.removesuffix(ZARR), "status": "done"} for file in files]
        return Report(files, rows, run.failed)


@dataclass(frozen=True, eq=False)
class Export(Extract):
    """Write cases in other formats.

    It is `extract` for cases that you already have.

    Returns:
        A `Report`, whose `files` start with the summary.

    Example:
        >>> [file.name for file in api.export(api.simulate(1), "hearts", "swc,stl").files]
        ['summary.csv', '0000.swc', '0000.stl']
    """

    name = "export"

    formats: Sequence[str] = formats_option("; or zarr, to copy a volume as it is", required=True)

    def _own_results(self) -> set[Path]:
        """Return the earlier results in `out` that must not be taken for inputs.

        `export` can convert a folder in place. So each case's most complete file remains an input, unless its format
        is one of those to be written.
        """
        results = super()._own_results()
        to_convert = {file for file in best_of_each_case(results) if format_of(file) not in self.formats}
        return results - to_convert


@dataclass(frozen=True)
class _Conversion:
    """The work on one input, which can be sent to another process."""

    reading: ReadOptions
    series: str | None
    lesions: Sequence[LesionSpec]
    seed: int
    stents: Sequence[StentSpec]
    writer: CaseWriter | None
    keep_case: bool

    def __call__(self, executor: Executor, source: Source) -> _Converted:
        """Load an input, insert the lesions and then the stents, and stage its files."""
        case = with_lesions(load_measured(source, self.reading, self.series, executor), self.lesions, self.seed)
        file_warnings = []
        unstented = None
        if self.stents:
            findings = read_findings(case)
            stents = place_stents(findings, self.stents)
            file_warnings += unplaced_warnings(self.stents, stents)
            if stents:
                unstented, case = case, with_stents(findings, stents).case
        if self.writer:
            image = image_grid(source, self.reading, self.series) if self.writer.needs_image else None
            file_warnings += self.writer.stage(case, image, unstented)
        return _Converted(summary_row(case, file_warnings), centerline_steps(case), case if self.keep_case else None)
