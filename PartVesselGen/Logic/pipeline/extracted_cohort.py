"""The folder that `extract` fills: which name each input gets there, what is finished, and `summary.csv`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from PartVesselGen.Logic.formats.file_names import free_name
from PartVesselGen.Logic.formats.reading import fidelity
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder, covers
from PartVesselGen.Logic.pipeline.records import SUMMARY, Record
from PartVesselGen.Logic.pipeline.records_migration import was_misread
from PartVesselGen.Logic.pipeline.sources import Source, Subject, path_digest
from PartVesselGen.Logic.pipeline.writing import file_names
from PartVesselGen.Logic.runtime import InputError


class ExtractedCohort:
    """Names and claims the files for `sources`.

    `settings` and `case_settings` are digests, as in `Record`. `equivalent` are older digests of the same options.
    """

    def __init__(
        self,
        folder: OutputFolder,
        sources: Sequence[Source],
        formats: Sequence[str],
        settings: str,
        case_settings: str,
        equivalent: Collection[str],
        may_skip: bool,
    ) -> None:
        self.folder, self._formats, self._current = folder, formats, {settings, case_settings, *equivalent}
        self._equivalent = equivalent
        results = {path_digest(folder.path / record.name): record.subject for record in folder.records}
        self._paths = {source.path_digest for source in sources}
        # A result that is exported beside itself is still about the same patient.
        subjects = {source: results.get(source.path_digest) or [source.identity] for source in sources}
        with folder.lock:
            self._by_case: dict[str, list[Record]] = defaultdict(list)
            for record in (*folder.records, *folder.claims_of_others()):
                if record.command == folder.command and record.case:
                    self._by_case[record.case.casefold()].append(record)
            named = {source.renamed(name): subjects[source] for source, name in self._names(subjects).items()}
            self.sources = list(named)
            self.finished = {source.name: row for source in named if may_skip and (row := self._finished_row(source))}
            """The summary row of each case that is skipped."""
            folder.protect_inputs(name for source in named for name in self.files(source.name))
            for source in named:
                if source.name in self.finished:
                    self._follow_move(source)
                elif source.path_digest in results and not folder.overwrite:
                    self._refuse_lossy_copy(source)
            planned = [
                folder.plan(name, subject, source, settings=settings, case_settings=case_settings)
                for source, subject in named.items()
                for name in self.files(source.name)
                if source.name not in self.finished
            ]
            folder.claim([folder.plan(SUMMARY, []), *planned])
            self._summary_before = folder.records.get(SUMMARY)

    def files(self, case: str) -> list[str]:
        return file_names(case, self._formats)

    def paths(self, cases: Iterable[str]) -> list[Path]:
        """The summary, followed by the files of these cases."""
        return [self.folder.path / name for name in (SUMMARY, *chain.from_iterable(map(self.files, cases)))]

    def publish(self, source: Source, row: Row) -> None:
        """Put a case's files in place, and warn in its row of any in other formats that other settings made."""
        files = self.files(source.name)
        for old in self._by_case[source.name.casefold()]:
            is_sibling = old.name not in files and old.content == source.content_digest
            if is_sibling and old.case_settings not in self._current:
                row["warnings"] = f"{row['warnings']} {old.name} is from an earlier run with other settings.".strip()
        self.folder.publish(files, row)

    def write_summary(self, failed: dict[str, str]) -> None:
        """List every case in the folder, with this run's failures and those of a run that ended meanwhile."""
        with self.folder.lock:
            cases = [record for record in self.folder.records if record.command == self.folder.command and record.case]
            cases.sort(key=lambda record: (self.folder.path / record.name).stat().st_mtime_ns)
            rows, before = {record.case: record.row for record in cases}, self.folder.records.get(SUMMARY)
            if before and before != self._summary_before:
                failed = {name: why for name, why in before.row.items() if name not in rows} | failed
            if rows or (self.folder.path / SUMMARY).exists():
                columns = [*next(iter(rows.values()), ("case", "status")), "error"]
                for name, why in failed.items():
                    kept = " Its files are from an earlier run." * (name in rows)
                    rows[name] = {"case": name, "status": "failed", "error": why + kept}
                with self.folder.writing(SUMMARY, failed) as path:
                    write_table([row for _, row in sorted(rows.items())], path, columns)

    def _names(self, subjects: dict[Source, Subject]) -> dict[Source, str]:
        """An input keeps the name that it had here before. A new one avoids the names of other patients."""
        known = {old.source: old.case for records in self._by_case.values() for old in records if old.source}
        owners = {known[source.path_digest]: source for source in subjects if source.path_digest in known}
        names = {source: name for name, source in owners.items()}
        kept = {name.casefold() for name in owners}
        taken = kept | {source.name.casefold() for source in subjects}
        for source in (source for source in subjects if source not in names):
            name, tried = source.name, set()
            while name.casefold() in kept or self._is_anothers(name, subjects[source]):
                tried.add(name.casefold())
                name = free_name(source.name, taken | tried)
            names[source] = name
            taken.add(name.casefold())
        return {source: names[source] for source in subjects}

    def _follow_move(self, source: Source) -> None:
        """Record where a finished case's input is now, so that a correction made there is still the same patient."""
        for old in self._by_case[source.name.casefold()]:
            if old.digest and old.content == source.content_digest and old.source not in self._paths:
                subject = [sorted({*member, source.path_digest}) for member in old.subject]
                self.folder.write_record(replace(old, source=source.path_digest, subject=subject))

    def _refuse_lossy_copy(self, source: Source) -> None:
        """A result must not be made again from one that keeps less of the case, as a VTP from its own SWC."""
        for old in self._by_case[source.name.casefold()]:
            is_replaced = old.name in self.files(source.name) and old.source != source.path_digest
            if is_replaced and fidelity(path := self.folder.path / old.name) > fidelity(source.files[0]):
                advice = "Write elsewhere, or set `overwrite`."
                raise InputError(f"{path}: it holds more of the case than {source.title}. {advice}", named=True)

    def _is_anothers(self, name: str, subject: Subject) -> bool:
        records = self._by_case[name.casefold()]
        return bool(records) and not any(covers(subject, old.subject) for old in records)

    def _finished_row(self, source: Source) -> Row | None:
        """A result that was edited since also counts as finished, and is kept, unless `overwrite` is set."""
        written = {old.name: old for old in self._by_case[source.name.casefold()] if old.digest}
        for old in map(written.get, self.files(source.name)):
            if not (old and old.content and old.content == source.content_digest and old.settings in self._current):
                return None
            if old.settings in self._equivalent and was_misread(source.files[0], old.row):
                return None
            if self.folder.overwrite and not self.folder.is_unchanged(old):
                return None
        return written[self.files(source.name)[0]].row
