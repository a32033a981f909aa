"""The overwrite rule, which every file that a command writes goes through.

A command replaces only its own unchanged results for the same patient or model. Anything else in the way is refused
before work starts, unless `overwrite` is set, and an input is never replaced.

A command first claims its file names, then writes the files to a staging folder, and then publishes each.
"""

import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.records import HIDDEN, Record, Records, read_record
from PartVesselGen.Logic.pipeline.sources import Source, Subject, file_digest
from PartVesselGen.Logic.runtime import FilePath, InputError, about
from PartVesselGen.Logic.runtime.progress import uninterrupted

log = logging.getLogger(__name__)

_ANY_CONTENT, _OUTDATED = "any content", "outdated"


@dataclass(frozen=True)
class Staging:
    """Where a run writes files until they are whole. It can be sent to other processes."""

    folder: Path
    scratch: Path

    @contextmanager
    def file(self, name: str) -> Iterator[Path]:
        """The path to write `name` to. Errors name the file's final place."""
        path = self.scratch / name
        try:
            with about(self.folder / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                yield path
        except InputError as error:
            _delete(path)
            raise InputError(str(error).replace(str(self.scratch), str(self.folder)), named=True) from None


class OutputFolder:
    """One run's access to a folder, which other runs may be using at the same time. A context manager."""

    def __init__(self, path: FilePath, command: str, overwrite: bool, inputs: Iterable[Source] = ()) -> None:
        from filelock import FileLock

        self.path, self.command, self.overwrite, self._inputs = Path(path), command, overwrite, list(inputs)
        self.records, self._hidden = Records(self.path), self.path / HIDDEN
        self.staging = Staging(self.path, self._hidden / f"run-{uuid.uuid4().hex}" / "files")
        self.lock = FileLock(self._hidden / "lock")
        """Held briefly, while names are claimed or files take their places."""
        self.claims: dict[str, Record] = {}
        self._running = FileLock(self.staging.scratch.with_name("lock"))

    def __enter__(self) -> Self:
        with about(self.path), ExitStack() as undo:
            if any(path.is_file() for path in (self.path, *self.path.parents)):
                raise InputError("it is a file, or lies under one. Give a folder for `out`.")
            self._created = [path for path in (self.path, *self.path.parents) if not path.exists()]
            undo.callback(self.__exit__)
            self._hidden.mkdir(parents=True, exist_ok=True)
            with self.lock:
                self.staging.scratch.mkdir(parents=True)
                self._running.acquire()
                self._recover()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Removes the staging folder. A run that published nothing leaves no trace."""
        with suppress(OSError):
            with self.lock:
                self._running.release()
                shutil.rmtree(self.staging.scratch.parent, ignore_errors=True)
                if {entry.name for entry in self._hidden.iterdir()} <= {"lock"}:
                    shutil.rmtree(self._hidden)
            for folder in self._created:
                folder.rmdir()

    def plan(self, name: str, subject: Subject, source: Source | None = None, **details: str) -> Record:
        """The record that a file will have, made from `source` if that is given."""
        if source:
            details |= {"case": source.name, "source": source.path_digest, "content": source.content_digest}
        return replace(Record(name, self.command, subject), **details)  # type: ignore[arg-type]

    def claim(self, planned: Iterable[Record]) -> None:
        """Reserve these files, or refuse if one is in the way. A record with no subject may be claimed by any run."""
        planned = list(planned)
        self.protect_inputs(record.name for record in planned)
        with about(self.path), self.lock:
            busy = {record.name for record in self.claims_of_others() if record.subject}
            for record in planned:
                if record.name in busy:
                    cause = "another run is writing it. Wait for that to end, or choose another `out`."
                    raise InputError(f"{self.path / record.name}: {cause}", named=True)
                self.check_replaceable(record.name, record.subject)
            self.claims |= {record.name: record for record in planned}
            self.staging.scratch.with_name("claims.json").write_text(json.dumps([*map(vars, self.claims.values())]))

    def claim_files(self, names: Iterable[str], subject: Subject) -> None:
        """Claim plain files that are all about one subject."""
        for path in (self.path / name for name in names):
            if path.is_dir() or (path.exists() and not path.is_file()):
                raise InputError(f"{path}: it is a folder or a device. Give a file's name.", named=True)
        self.claim(self.plan(name, subject) for name in names)

    def protect_inputs(self, names: Iterable[str]) -> None:
        """Refuse if one of these files is an input under any name, or is a folder that holds one."""
        inputs = (file for source in self._inputs for file in source.files if file.exists())
        taken = {_inode(each) for file in inputs for each in (file, *file.resolve().parents)}
        for path in (self.path / name for name in names):
            if path.exists() and _inode(path) in taken:
                what = "this folder, which holds an input" if path.is_dir() else "this input"
                raise InputError(f"{path}: the output would replace {what}. Choose another `out`.", named=True)

    def check_replaceable(self, name: str, subject: Subject | None) -> None:
        """Apply the overwrite rule to one file. A `subject` that is not known yet is not checked."""
        path, record = self.path / name, self.records.get(name)
        if self.overwrite or not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir())):
            return
        if record is None:
            cause = "is already there, and was not made by this command"
        elif record.command not in (self.command, ""):
            cause = f"was made by {record.command}, and not by this command"
        elif subject is not None and not covers(subject, record.subject):
            cause = "is not known to be a result for this same patient or model"
        elif not self.is_unchanged(record):
            cause = f"was changed{' or added to' * path.is_dir()} after it was written"
        else:
            return
        raise InputError(f"{path}: it {cause}. Move it away, write elsewhere, or set `overwrite`.", named=True)

    def is_unchanged(self, record: Record) -> bool:
        with suppress(OSError):
            return record.digest == _ANY_CONTENT or record.digest == file_digest(self.path / record.name)
        return False

    def publish(self, names: Sequence[str], row: Row | None = None) -> list[Path]:
        """Move staged files to their places, and return those. `row` is kept in their records."""
        with about(self.path):
            digests = {name: self.claims[name].digest or file_digest(self.staging.scratch / name) for name in names}
        with about(self.path), self.lock, uninterrupted():
            for name in names:  # Work takes long enough for someone to have changed the old file meanwhile.
                self.check_replaceable(name, self.claims[name].subject)
            for name in names:
                staged, path, record = self.staging.scratch / name, self.path / name, self.claims[name]
                record = replace(record, digest=digests[name], row=row or record.row)
                with self._recording(record):
                    path.parent.mkdir(exist_ok=True)
                    if staged.is_dir() or path.parent.stat().st_dev != staged.stat().st_dev:
                        self.remove(name)  # No rename replaces a folder, or reaches another disk.
                        shutil.move(staged, path)
                    else:
                        staged.replace(path)
                _delete(self._hidden / _OUTDATED / name)
        return [self.path / name for name in names]

    @contextmanager
    def writing(self, name: str, row: Row | None = None) -> Iterator[Path]:
        """Stage one claimed file, and publish it when the block ends."""
        with self.staging.file(name) as path:
            yield path
        self.publish([name], row)

    @contextmanager
    def working_file(self, name: str, subject: Subject, is_own: Callable[[Path], bool]) -> Iterator[None]:
        """Claim a file that is rewritten as work goes on, such as a checkpoint, and remove it when the block ends well.

        `is_own` recognises one that has no record.
        """
        record, path = replace(self.plan(name, subject), digest=_ANY_CONTENT), self.path / name
        self.protect_inputs([name])
        if self.records.get(name) or not is_own(path):
            self.claim([record])
        try:
            self.write_record(record)
            yield
            self.remove(name)
        finally:
            if not path.exists():
                self.records.file_for(name).unlink(missing_ok=True)

    def write_record(self, record: Record) -> None:
        with self._recording(record):
            pass

    @contextmanager
    def _recording(self, record: Record) -> Iterator[None]:
        """Write a record ahead of the change that it describes, so that `_recover` can finish it after a kill."""
        file = self.records.file_for(record.name)
        with about(self.path / record.name), self.lock:
            file.with_suffix(".pending").write_text(json.dumps(asdict(record)))
            try:
                yield
            except BaseException:
                self._recover()
                raise
            file.with_suffix(".pending").replace(file)

    def remove(self, name: str) -> None:
        with about(self.path / name), self.lock:
            self._discard(name, self.staging.scratch.with_name("removed"))
            _delete(self.staging.scratch.with_name("removed"))

    def set_aside_outdated(self, sources: Iterable[Source]) -> None:
        """Hide unchanged results whose input has changed since, so that no later command takes them for current."""
        contents = {source.path_digest: source.content_digest for source in sources if source.content_digest}
        with about(self.path), self.lock:
            for old in self.records:
                is_outdated = old.command == self.command and contents.get(old.source, old.content) != old.content
                if is_outdated and self.is_unchanged(old):
                    self._discard(old.name, place := self._hidden / _OUTDATED / old.name)
                    log.warning("%s: its input has changed, so it was moved to %s.", self.path / old.name, place)

    def claims_of_others(self) -> list[Record]:
        """The claims of other runs that are still going. What a killed run left in staging is removed."""
        from filelock import FileLock, Timeout

        claims = []
        for run in set(self._hidden.glob("run-*")) - {self.staging.scratch.parent}:
            try:
                FileLock(run / "lock").acquire(timeout=0).lock.release()
                shutil.rmtree(run, ignore_errors=True)
            except Timeout:
                claims += [Record(**each) for file in run.glob("claims.json") for each in json.loads(file.read_bytes())]
        return claims

    def _discard(self, name: str, place: Path) -> None:
        """One rename takes a result away, so a kill cannot leave half of a folder."""
        _delete(place)
        place.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(self.path / name):
            shutil.move(self.path / name, place)
        self.records.file_for(name).unlink(missing_ok=True)

    def _recover(self) -> None:
        """Keep each pending record whose file reached its place, and drop the others."""
        for file in self._hidden.glob("*.pending"):
            if (record := read_record(file)) and self.is_unchanged(record):
                file.replace(file.with_suffix(".json"))
            file.unlink(missing_ok=True)


def covers(new: Subject, old: Subject) -> bool:
    """Whether every patient or model of an old result is also among those of the new one."""
    keys = {key for member in new for key in member}
    return all(keys.intersection(member) for member in old)


def _inode(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
