"""Cases that are made by seed and number, and their manifest."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.runtime.batch import run_each
from PartVesselGen.Logic.runtime.cluster import users_cluster
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.verbs.disease import Disease, lesion_columns
from PartVesselGen.Logic.verbs.inputs import MANIFEST, holds_surfaces
from PartVesselGen.Logic.verbs.ledger import Ledger
from PartVesselGen.Logic.verbs.showing import case_nodes
from PartVesselGen.Logic.verbs.writing import FORMATS, Output
from PartVesselGen.Logic.vessels.case import Case

log = logging.getLogger(__name__)

MAX_CASES = 20_000

Outcome = tuple[Case, list[str]] | InputError
"""The finished case and its warnings, or why there is none."""


class Made(list[Any]):
    """The cases that are done, or their nodes."""

    def __init__(self, cases: Iterable[Any], rows: list[Row], failed: dict[str, str]) -> None:
        super().__init__(cases)
        self.rows = rows
        """The manifest's row for each of them."""
        self.failed = failed
        """The cause for each case that is not."""


def check_numbers(count: int, seed: int, jobs: int = 1) -> None:
    if not 1 <= count <= MAX_CASES:
        raise InputError(f"the count is {count}. Give 1 to {MAX_CASES:,}.")
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give 0 or more.")
    if jobs < 1:
        raise InputError(f"--jobs is {jobs}. Give 1 or more.")


def check_folder(output: Output, count: int) -> None:
    """An earlier run's cases may be replaced, but neither left beside the new ones nor confused with other files."""
    ledger, names = Ledger(output, None), {f"{number:04d}" for number in range(count)}
    replaced = set()
    for path in sorted(output.folder.glob("[0-9][0-9][0-9][0-9]*")):
        name, _, suffix = path.name.partition(".")
        if name in names and path in output.paths(name):
            replaced.add(name)
        elif name.isdigit() and (suffix in FORMATS or holds_surfaces(path)):
            raise InputError(f"{path}: it would be left among the new cases. Move it away, or choose another --out.")
    for name in sorted(replaced):
        ledger.check_replaceable(name)
    manifest = output.folder / MANIFEST
    if manifest.is_file() and not manifest.read_bytes().startswith(b"case,origin,"):
        raise InputError(f"{manifest}: it was not made by this command. Move it away, or choose another --out.")


def collect(
    made: Iterable[Case], count: int, disease: Disease, output: Output | None, scene: Any, jobs: int, progress: Progress
) -> Made:
    """Give each case its lesions and write it. The manifest lists every case that was tried, even after a stop."""
    cases: dict[str, Case] = {}
    rows: list[Row] = []
    failed: dict[str, str] = {}
    try:
        for plain, outcome in _outcomes(made, count, disease, output, jobs, progress):
            if isinstance(outcome, InputError):
                failed[plain.name] = cause = str(outcome) if outcome.named else f"{plain.name}: {outcome}"
                rows.append(_identity(plain) | {"status": "failed", "error": cause})
                if len(failed) == count:
                    raise InputError(cause, named=True)
                log.error("%s", cause)
            else:
                cases[plain.name], warnings = outcome
                rows.append(
                    manifest_row(cases[plain.name]) | {"status": "done", "warnings": " ".join(warnings), "error": ""}
                )
                if warnings:
                    log.warning("%s: %s", plain.name, " ".join(warnings))
            progress("Making cases", len(rows), count)
    finally:
        rows.sort(key=lambda row: int(row["case"]))
        # A run in which nothing worked, as after a slip in a vessel's name, leaves an earlier one as it was.
        if output and rows and (cases or not (output.folder / MANIFEST).exists()):
            write_table(rows, output.folder / MANIFEST)
            _clear(output, failed)
    done = [cases[name] for name in sorted(cases, key=int)]
    listed = [row for row in rows if row["case"] in cases]
    return Made(done if scene is None else case_nodes(scene, done), listed, dict(sorted(failed.items())))


def manifest_row(case: Case) -> Row:
    return {
        **_identity(case),
        "trees": len(case.trees),
        "tips": sum(len(tree.tips_mm) for tree in case.trees),
        "length_mm": sum(tree.length_mm for tree in case.trees),
        **lesion_columns(case),
    }


def _identity(case: Case) -> Row:
    return {"case": case.name, "origin": case.origin, **case.provenance}


def _outcomes(
    made: Iterable[Case], count: int, disease: Disease, output: Output | None, jobs: int, progress: Progress
) -> Iterator[tuple[Case, Outcome]]:
    """With one job, each case is finished here as it comes. Several share one batch, so that each starts only once."""
    batch, shared = [], jobs > 1 or users_cluster()
    for number, case in enumerate(made, 1):
        batch.append(case)
        if shared:
            progress("Drawing cases", number, count)
        if not shared or number == count:
            for place, outcome in run_each(_finish, [(each, disease, output) for each in batch], jobs):
                yield batch[place], outcome
            batch = []


def _finish(case: Case, disease: Disease, output: Output | None) -> Outcome:
    case = disease.applied(case)
    warnings = list(case.quality.warnings)
    if output:
        ledger = Ledger(output, None)
        warnings += output.write(case, partial(ledger.check_replaceable, case.name))
        ledger.record(case.name, {}, {"case": case.name, "status": "generated"})
    return case, warnings


def _clear(output: Output, names: Iterable[str]) -> None:
    """An earlier run's case must not stand in for one that failed. What someone has changed stays."""
    for name in names:
        try:
            Ledger(output, None).check_replaceable(name)
            for path in output.paths(name):
                if path.is_dir():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
        except (InputError, OSError) as error:
            log.warning("%s: its earlier files are kept. %s", name, error)
