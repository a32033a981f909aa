"""`extract` and `export`: inputs of any kind to cases, and those to files or nodes."""

import json
import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.command import ParallelCommand, count_cases
from PartVesselGen.Logic.commands.options import formats_option, inputs_option, out_option, scene_option, seed_option
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, with_lesions
from PartVesselGen.Logic.editing.lesion_spec import lesion_columns
from PartVesselGen.Logic.extraction.pipeline import choose_method
from PartVesselGen.Logic.formats.chunked_volume import ZARR
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.measures.morphometry import measure_tree
from PartVesselGen.Logic.pipeline.discovery import best_of_each_case, find_sources
from PartVesselGen.Logic.pipeline.extracted_cohort import ExtractedCohort
from PartVesselGen.Logic.pipeline.loading import load
from PartVesselGen.Logic.pipeline.options import LesionOptions, MeshOptions, ReadOptions
from PartVesselGen.Logic.pipeline.records import Records
from PartVesselGen.Logic.pipeline.records_migration import earlier_digests
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scene_output import case_nodes
from PartVesselGen.Logic.pipeline.sources import Inputs, Source, digest, scene_for
from PartVesselGen.Logic.pipeline.stores import copy_to_zarr
from PartVesselGen.Logic.pipeline.writing import CaseWriter, check_formats
from PartVesselGen.Logic.runtime import FilePath, InputError, about
from PartVesselGen.Logic.runtime.executor import Executor
from PartVesselGen.Logic.vessels import Case, Cohort

log = logging.getLogger(__name__)

RESULTS_VERSION = 4
"""Raise this when the same input and options give other results, so that reruns do not keep the old ones."""
KEPT_VERSION = 3
"""Results of this version are kept too, unless their input `was_misread`."""


@dataclass(frozen=True, eq=False)
class Extract(MeshOptions, LesionOptions, ReadOptions, ParallelCommand[Any]):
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
    scene: Any = scene_option()

    def summary(self, result: Report) -> str:
        return f"Cases: {count_cases(result)}. See {result.files[0]}."

    def _execute(self, run: Run) -> Report | Cohort:
        if "zarr" in self.formats:
            return self._copy_volumes(run)
        check_formats(self.formats)
        earlier = set() if self.out is None else Records(Path(self.out)).paths(Extract.name)
        if isinstance(self, Export):  # It converts results in place, unless they are what it would write.
            earlier -= {best for best in best_of_each_case(earlier) if not best.name.endswith(tuple(self.formats))}
        sources = find_sources(self.inputs, own_results=earlier)
        scene, reading = scene_for(self.scene, *sources), ReadOptions.taken_from(self)
        cases: dict[str, Case] = {}
        cohort = writer = None
        if self.out is not None:
            folder = run.open_folder(self.out, sources, Extract.name)
            cohort = ExtractedCohort(folder, sources, self.formats, *self._digests(), may_skip=scene is None)
            writer = CaseWriter(self.formats, MeshOptions.taken_from(self), folder.staging)
            sources = [source for source in cohort.sources if source.name not in cohort.finished]
            run.at_exit.callback(cohort.write_summary, run.failed)
            run.at_exit.callback(folder.set_aside_outdated, sources)

        def finish(source: Source, result: tuple[Row, Case | None]) -> Row:
            row, case = result
            if cohort:
                cohort.publish(source, row)
            if row["warnings"]:
                log.warning("%s: %s", source.name, row["warnings"])
            cases.update({source.name: case} if case else {})
            return row

        # Cases are kept only if they are needed, so that a cohort of any size takes the memory of one.
        keep, skipped = scene is not None or not cohort, cohort.finished.values() if cohort else ()
        job = partial(_Conversion(reading, self.lesions, self.seed, writer, keep), run.executor)
        rows = run.for_each("Cases", sources, job, finish, others_done=bool(skipped))
        done = [cases[name] for name in sorted(cases)]
        if cohort is None and scene is None:
            return Cohort(done, rows, run.failed)
        rows = sorted([*rows, *(row | {"status": "skipped"} for row in skipped)], key=lambda row: row["case"])
        report = Report(cases=rows, failed=run.failed)
        if cohort:
            report.files = cohort.paths(row["case"] for row in rows)
        if scene is not None:
            unchanged = {} if reading.changed() or self.lesions else {source.name: source.content for source in sources}
            report.nodes = case_nodes(scene, done, unchanged)
        return report

    def _digests(self) -> tuple[str, str, tuple[str, ...]]:
        """Digests of the options that shape the files and the cases, without defaults: a new option costs no rerun."""
        seed = self.seed if self.lesions else 0
        used = {"method": choose_method(self.method), "labels": self.label_names, "lesions": self.lesions, "seed": seed}
        case = ReadOptions.taken_from(self).changed() | used
        files = case | MeshOptions.taken_from(self).changed()
        settings, case_settings, *before = (
            digest(json.dumps([version, each], sort_keys=True, default=asdict))
            for version in (RESULTS_VERSION, KEPT_VERSION)
            for each in (files, case)
        )
        if self.anatomy:  # Coronaries are now joined and named further.
            return settings, case_settings, ()
        return settings, case_settings, (*before, *earlier_digests(vars(self) | used, files, self.method, KEPT_VERSION))

    def _copy_volumes(self, run: Run) -> Report:
        others = ReadOptions.taken_from(self).changed().keys() - {"voxel_mm", "units", "nifti_form"}
        if len(self.formats) > 1 or self.out is None or self.lesions or others:
            raise InputError("zarr copies a volume as it is. Give it alone, with `out`, `voxel_mm` or `units`.")
        sources = find_sources(self.inputs, "volume", Records(Path(self.out)).paths(Export.name))
        folder = run.open_folder(self.out, sources, Export.name)

        def copy(source: Source) -> Path:
            if not isinstance(source.content, Path):
                raise InputError("only files and folders are converted to zarr. Save it first.")
            with about(path := source.content):
                copy_to_zarr(path, source.name + ZARR, folder.staging, ReadOptions.taken_from(self), run.executor)
            return folder.publish([source.name + ZARR])[0]

        folder.claim(folder.plan(source.name + ZARR, [source.identity], source) for source in sources)
        folder.set_aside_outdated(sources)
        files = run.for_each("Volumes", sources, copy, here=True)
        return Report(files, [{"case": file.name.removesuffix(ZARR), "status": "done"} for file in files], run.failed)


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


@dataclass(frozen=True)
class _Conversion:
    """The work on one input, which can be sent to another process."""

    reading: ReadOptions
    lesions: Sequence[LesionSpec]
    seed: int
    writer: CaseWriter | None
    keep_case: bool

    def __call__(self, executor: Executor, source: Source) -> tuple[Row, Case | None]:
        case = with_lesions(load(source, self.reading, executor), self.lesions, self.seed)
        row = {
            "case": case.name,
            "status": "done",
            "origin": str(case.origin),
            "method": case.provenance.get("method"),
            "trees": len(case.trees),
            "loose_pieces": len(case.loose),
            "connections": len(case.connections),
            "tips": sum(len(tree.tips_mm) for tree in case.trees),
            "length_mm": sum(measure_tree(tree)["length_mm"] for tree in case.pieces),
            **asdict(case.quality),
            "warnings": " ".join([*case.quality.warnings, *(self.writer.stage(case) if self.writer else ())]),
            **lesion_columns(case),
        }
        return row, case if self.keep_case else None
