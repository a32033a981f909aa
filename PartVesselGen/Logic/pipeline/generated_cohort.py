"""Keeps a folder to one generated cohort: its numbered cases, and a manifest that lists exactly those."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.pipeline.discovery import holds_surfaces
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.pipeline.records import MANIFEST, MODEL_MARK
from PartVesselGen.Logic.pipeline.sources import Source, Subject, digest
from PartVesselGen.Logic.pipeline.writing import WRITERS
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.options import Options
from PartVesselGen.Logic.runtime.progress import uninterrupted
from PartVesselGen.Logic.vessels import Case

_SAME_CASES = {"count", "out", "formats", "overwrite", "progress", "jobs", "scheduler", "workers", "scene", "device"}
"""Options that do not change which case a number gives."""


class GeneratedCohort:
    """An earlier cohort stays whole until the first new case is ready, and is then removed at once.

    `files_of` gives a case's file names, and `tables` are the files that describe the whole cohort. The
    `conditions` may come from a file, which can change under the same name.
    """

    def __init__(
        self,
        folder: OutputFolder,
        command: Options,
        count: int,
        files_of: Callable[[str], list[str]],
        subject: Subject,
        tables: Sequence[str] = (MANIFEST,),
        conditions: Sequence[Any] = (),
    ) -> None:
        self.folder, self._files_of, self._subject, self.is_started = folder, files_of, subject, False
        options = {name: value for name, value in command.changed().items() if name not in _SAME_CASES}
        self._settings = digest(ascii((subject, options, *conditions)))
        self._identities: dict[str, Row] = {}
        cases = {name: f"{number:04d}" for number in range(count) for name in files_of(f"{number:04d}")}
        planned = cases | dict.fromkeys(tables, "")
        with folder.lock:
            folder.claim(folder.plan(n, subject, case=case, settings=self._settings) for n, case in planned.items())
            self._strays = [name for name in self._cases_in_folder(cases) if name not in planned]
            for name in self._strays:
                self._check_stray(name)
        folder.protect_inputs(self._strays)

    def sources(self, cases: Iterable[Case]) -> Iterator[Source]:
        """The cases as sources for the loop. What identifies each is kept, for its row if it fails."""
        for case in cases:
            self._identities[case.name] = identity_row(case)
            yield Source(case.name, case)

    def publish(self, case: str, row: Row) -> None:
        with self.folder.lock, uninterrupted():
            if not self.is_started:
                self._remove_earlier_cohort()
                self.is_started = True
            self.folder.publish(self._files_of(case), row)

    def rows(self) -> list[Row]:
        """The row of each case that is in the folder, from this run or a stopped one with the same settings."""
        rows = {r.case: r.row for r in self.folder.records if r.case and r.settings == self._settings}
        whole = (case for case in rows if all((self.folder.path / name).exists() for name in self._files_of(case)))
        return [rows[case] for case in sorted(whole, key=int)]

    def write_manifest(self, failed: dict[str, str]) -> None:
        """Does nothing if no case was published, so a run in which nothing works leaves an earlier one as it was."""
        if self.is_started:
            rows = {name: self._identities[name] | {"status": "failed", "error": why} for name, why in failed.items()}
            rows |= {row["case"]: row for row in self.rows()}
            with self.folder.writing(MANIFEST) as path:
                write_table([rows[name] for name in sorted(rows, key=int)], path)

    def _cases_in_folder(self, planned: Iterable[str]) -> Iterator[str]:
        """The files that a reader of the folder would take for cases of this cohort."""
        for part in sorted({Path(name).parent for name in planned}):
            for path in sorted((self.folder.path / part).glob("[!.]*")):
                number = re.fullmatch(r"\d{4,}(?:\.(.+))?", path.name)
                if part.name or (number and (number[1] in WRITERS or holds_surfaces(path))):
                    yield (part / path.name).as_posix()

    def _check_stray(self, name: str) -> None:
        """Even `overwrite` removes only generated cases: a user's numbered masks were never in the way of a file."""
        record = self.folder.records.get(name)
        is_generated = record and any(key.startswith(MODEL_MARK) for member in record.subject for key in member)
        if not (is_generated and self.folder.overwrite):
            advice = "Move it away, write elsewhere" + ", or set `overwrite` to remove it" * bool(is_generated)
            raise InputError(f"{self.folder.path / name}: it would be left among the new cases. {advice}.", named=True)

    def _remove_earlier_cohort(self) -> None:
        earlier = ((name, self.folder.records.get(name)) for name in reversed(self.folder.claims))  # Tables first.
        names = [name for name, old in earlier if not old or old.settings != self._settings or not old.case]
        names = [name for name in names if (self.folder.path / name).exists()]
        for name in names:
            self.folder.check_replaceable(name, self._subject)
        for name in (*names, *self._strays):
            self.folder.remove(name)


def identity_row(case: Case) -> Row:
    return {"case": case.name, "origin": case.origin, **case.provenance}
