"""`synthesize`: generated or given vessels as simulated scans and their labels, in nnU-Net's raw layout."""

import json
import logging
import math
import shutil
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from PartVesselGen.Logic.commands import options
from PartVesselGen.Logic.commands.command import ParallelCommand
from PartVesselGen.Logic.formats.images import write_image
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import find_one
from PartVesselGen.Logic.pipeline.generated_cohort import GeneratedCohort
from PartVesselGen.Logic.pipeline.loading import as_case, load
from PartVesselGen.Logic.pipeline.models import mention_cohort, model_source, model_subject, open_model
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.output_folder import Staging
from PartVesselGen.Logic.pipeline.records import MANIFEST
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.sources import Input, Source
from PartVesselGen.Logic.runtime import FilePath, InputError, about, option
from PartVesselGen.Logic.synthesis.options import ScanOptions, ScanRecipe
from PartVesselGen.Logic.synthesis.scan import synthesize_pair
from PartVesselGen.Logic.vessels import Origin

log = logging.getLogger(__name__)

IMAGES, LABELS, DATASET = "imagesTr", "labelsTr", "dataset.json"


@dataclass(frozen=True, eq=False)
class Synthesize(ScanOptions, ParallelCommand[Report]):
    """Make labelled synthetic scans, in nnU-Net's layout.

    Returns:
        A `Report`, whose `cases` have each scan's grid and the values that were drawn for it.

    Example:
        >>> api.synthesize("coronary", out="scans", size=32).cases[0]["size"]
        '32 32 32'
    """

    name = "synthesize"

    model: FilePath | None = options.model_option(default=None)
    count: int = options.count_option()
    seed: int = options.seed_option()
    out: FilePath = options.out_option("The folder for imagesTr, labelsTr, dataset.json and manifest.csv.", "synthetic")
    _: KW_ONLY
    case: Input | None = option(
        "Make scans of this case, with its lesions, in place of a model's.", None, metavar="INPUT"
    )
    device: str | None = options.device_option()

    def summary(self, result: Report) -> str:
        out, failed = Path(self.out), f", {len(result.failed)} failed" * bool(result.failed)
        return (
            f"Simulated scans with labels: {len(result.cases)}{failed}. See {out}.\n"
            f"To train on them: train-segmenter {out / IMAGES} {out / LABELS} --out FOLDER"
        )

    def _execute(self, run: Run) -> Report:
        recipe, model = self.recipe(), None
        if self.model is not None and self.case is None:
            from PartVesselGen.Logic.generator.sampling import sample_cases

            model, given = open_model(self.model), model_source(self.model)
            subject, cases = (
                model_subject(model, self.model),
                sample_cases(model, self.count, self.seed, device=self.device),
            )
        elif self.case is not None and self.model is None:
            case, recipe = (
                load(given := find_one(self.case, "case"), ReadOptions(), run.executor),
                replace(recipe, keeps_lesions=True),
            )
            numbered = ({"model": "", "seed": self.seed, "number": number} for number in range(self.count))
            subject, cases = (
                [given.identity],
                (replace(case, name=f"{each['number']:04d}", provenance=each) for each in numbered),
            )
        else:
            raise InputError("give either `model` or `case`.")
        folder = run.open_folder(self.out, [given])
        cohort = GeneratedCohort(folder, self, self.count, _files, subject, (DATASET, MANIFEST))
        sources = cohort.sources(cases)

        def finish(source: Source, row: Row) -> Row:
            if not cohort.is_started:
                _check_space(folder.staging, self.count)
                if model:
                    mention_cohort(model)
            cohort.publish(source.name, row)
            return row

        job = partial(_stage_pair, recipe, folder.staging)
        try:  # The first is made alone, so that options which cannot work are refused at once.
            rows = run.for_each("Making the first scan", islice(sources, 1), job, finish)
            rows += run.for_each("Making scans", sources, job, finish, count=self.count - 1, others_done=True)
        finally:
            cohort.write_manifest(run.failed)
            if cohort.is_started:
                with folder.writing(DATASET) as path:
                    path.write_text(_dataset(recipe, len(cohort.rows())), encoding="utf-8")
        rows.sort(key=lambda row: row["number"])
        if short := sum(row["vessel_share"] < row["fill"] for row in rows):
            log.warning("%d of the scans hold less vessel than `fill` asks. Raise `scale`, or lower `size`.", short)
        if recipe.collapsed and not any(row["collapsed_share"] for row in rows):
            log.warning("No vessel is wide enough to collapse. Lower `spacing_mm`, or raise `scale`.")
        names = [DATASET, MANIFEST, *(name for row in rows for name in _files(row["case"]))]
        return Report([folder.path / name for name in names], rows, run.failed)


def _files(case: str) -> list[str]:
    return [f"{IMAGES}/{case}_0000.nii.gz", f"{LABELS}/{case}.nii.gz"]


def _stage_pair(recipe: ScanRecipe, staging: Staging, source: Source) -> Row:
    case = as_case(source.content)
    made_by = {key: case.provenance[key] for key in ("model", "seed", "number")}
    with about(f"case {case.name}"):
        *images, row = synthesize_pair(case, recipe, made_by["seed"], made_by["number"])
    for image, name in zip(images, _files(case.name), strict=True):
        with staging.file(name) as path:
            write_image(image, path, Origin.SIMULATED)
    return {"case": case.name, "origin": "simulated", "vessels": str(case.origin), **made_by, **row}


def _check_space(staging: Staging, count: int) -> None:
    """Refuse if the disk cannot hold `count` pairs like the one that is staged."""
    needed = (count - 1) * sum(file.stat().st_size for file in staging.scratch.glob("*/*"))
    if needed > (free := shutil.disk_usage(staging.scratch).free):
        sizes = f"the scans need about {math.ceil(needed / 1e9)} GB, and {free / 1e9:.1f} GB are free"
        raise InputError(f"{staging.folder}: {sizes}. Lower `count` or `size`.", named=True)


def _dataset(recipe: ScanRecipe, count: int) -> str:
    vessels = "one given case" if recipe.keeps_lesions else "generated vessels"
    dataset = {
        "description": f"Simulated {recipe.channel} scans of {vessels}, from PartVesselGen. No real scan.",
        "channel_names": {"0": recipe.channel},
        "labels": {"background": 0, "vessel": 1},
        "numTraining": count,
        "file_ending": ".nii.gz",
    }
    return json.dumps(dataset, indent=1)
