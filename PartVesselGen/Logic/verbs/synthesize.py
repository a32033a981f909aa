"""`synthesize`: generated vessels as simulated scans and their labels, in nnU-Net's raw layout."""

import json
import logging
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from PartVesselGen.Logic.formats.images import write_image
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.runtime.batch import run_each
from PartVesselGen.Logic.runtime.cluster import clustered, users_cluster
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.synthesis.options import Numbers, ScanRecipe, recipe_of
from PartVesselGen.Logic.synthesis.scan import synthesize_pair
from PartVesselGen.Logic.verbs.cohort import Report
from PartVesselGen.Logic.verbs.generate import mention_cohort, open_model
from PartVesselGen.Logic.verbs.inputs import MANIFEST
from PartVesselGen.Logic.verbs.numbered import check_numbers
from PartVesselGen.Logic.verbs.owned import check_replaceable, replacing
from PartVesselGen.Logic.vessels.case import Case

log = logging.getLogger(__name__)

IMAGES, LABELS, DATASET = "imagesTr", "labelsTr", "dataset.json"
CASES_PER_BATCH = 256
"""Enough to repay the start of the workers, and few enough to hold in memory."""


@clustered
def synthesize(
    model: str | os.PathLike[str],
    count: int = 1,
    seed: int = 0,
    out: str | os.PathLike[str] = "synthetic",
    *,
    style: str = "ct",
    spacing_mm: Numbers | None = None,
    size: Numbers | None = None,
    scale: Numbers | None = None,
    fill: Numbers | None = None,
    collapsed: float | None = None,
    noise: float = 1.0,
    blur: float = 1.0,
    device: str | None = None,
    jobs: int = 1,
    progress: Progress = silent,
) -> Report:
    """Options that are None follow the style. `scale` and `fill` may be ranges; `noise` and `blur` are factors.

    The files take their places once all are made, so a run that is stopped leaves an earlier one as it was.
    """
    check_numbers(count, seed, jobs)
    recipe, folder = recipe_of(style, spacing_mm, size, scale, fill, collapsed, noise, blur), Path(out)
    _check_folder(folder, count)

    from PartVesselGen.Logic.generator.sampling import sample_cases

    opened, report = open_model(model), Report()
    progress("Making scans", 0, count)
    with about(folder):
        parent = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
        staging = tempfile.TemporaryDirectory(prefix=".partial-", dir=parent)
    with staging:
        stage, cases = Path(staging.name), sample_cases(opened, count, seed, device=device)
        # The first is made alone, so that options which cannot work are refused at once.
        report.cases.append(_write_pair(next(cases), recipe, stage))
        _check_space(stage, count, folder)
        mention_cohort(opened)
        progress("Making scans", 1, count)
        for done, (name, outcome) in enumerate(_outcomes(cases, recipe, stage, jobs), 2):
            if isinstance(outcome, InputError):
                report.failed[name] = str(outcome) if outcome.named else f"{name}: {outcome}"
                log.error("%s", report.failed[name])
            else:
                report.cases.append(outcome)
            progress("Making scans", done, count)
        report.cases.sort(key=lambda row: row["number"])
        report.files = _publish(report, recipe, stage, folder)
    if short := sum(row["vessel_share"] < row["fill"] for row in report.cases):
        log.warning("%d of the scans hold less vessel than --fill asks. Raise --scale, or lower --size.", short)
    if recipe.collapsed and not any(row["collapsed_share"] for row in report.cases):
        log.warning("No vessel is wide enough to collapse. Lower --spacing, or raise --scale.")
    return report


def _files(name: str) -> list[str]:
    return [f"{IMAGES}/{name}_0000.nii.gz", f"{LABELS}/{name}.nii.gz"]


def _check_folder(folder: Path, count: int) -> None:
    names = [file for number in range(count) for file in _files(f"{number:04d}")]
    check_replaceable(folder, [DATASET, MANIFEST, *names])
    own = set(names)
    for part in (IMAGES, LABELS):
        check_replaceable(folder / part, [])
        for path in sorted(folder.glob(f"{part}/[!.]*")):
            if f"{part}/{path.name}" not in own:
                raise InputError(
                    f"{path}: it would be left among the new cases. Move it away, or choose another --out."
                )


def _check_space(stage: Path, count: int, folder: Path) -> None:
    needed = (count - 1) * sum(file.stat().st_size for file in stage.glob("*/*"))
    if needed > (free := shutil.disk_usage(stage).free):
        raise InputError(
            f"{folder}: the scans need about {math.ceil(needed / 1e9)} GB, and {free / 1e9:.1f} GB are free. "
            "Lower --count or --size."
        )


def _outcomes(
    cases: Iterator[Case], recipe: ScanRecipe, stage: Path, jobs: int
) -> Iterator[tuple[str, Row | InputError]]:
    while batch := list(islice(cases, CASES_PER_BATCH if jobs > 1 or users_cluster() else 1)):
        for place, outcome in run_each(_write_pair, [(case, recipe, stage) for case in batch], jobs):
            yield batch[place].name, outcome


def _write_pair(case: Case, recipe: ScanRecipe, stage: Path) -> Row:
    source = {key: case.provenance[key] for key in ("model", "seed", "number")}
    with about(f"case {case.name}"):
        *images, row = synthesize_pair(case, recipe, source["seed"], source["number"])
        for image, file in zip(images, _files(case.name), strict=True):
            (stage / file).parent.mkdir(exist_ok=True)
            write_image(image, stage / file, "simulated")
    return {"case": case.name, "origin": "simulated", "vessels": str(case.origin), **source, **row}


def _publish(report: Report, recipe: ScanRecipe, stage: Path, folder: Path) -> list[Path]:
    dataset = {
        "description": f"Simulated {recipe.channel} scans of generated vessels, from PartVesselGen. No real scan.",
        "channel_names": {"0": recipe.channel},
        "labels": {"background": 0, "vessel": 1},
        "numTraining": len(report.cases),
        "file_ending": ".nii.gz",
    }
    failures = [{"case": name, "origin": "simulated", "error": cause} for name, cause in report.failed.items()]
    names = [DATASET, MANIFEST, *(file for row in report.cases for file in _files(row["case"]))]
    stale = [file for name in report.failed for file in _files(name)]
    check_replaceable(folder, stale)
    with replacing(folder, names) as paths:
        (stage / DATASET).write_text(json.dumps(dataset, indent=1), encoding="utf-8")
        write_table([*report.cases, *failures], stage / MANIFEST)
        for name, path in paths.items():
            shutil.move(stage / name, path)
        for file in stale:  # An earlier run's case must not stand in for one that failed.
            (folder / file).unlink(missing_ok=True)
    return [folder / name for name in names]
