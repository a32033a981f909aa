"""Caches the results of finished blocks until their job is done, so that a killed run can resume.

Loading a pickle can run code, so the cache is in the user's private folder, and not beside the results, where others
may write.
"""

import hashlib
import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from PartVesselGen.Logic.runtime.errors import InputError, about

KEPT_DAYS = 30
"""The blocks of a run that was never resumed are deleted at this age."""
SECONDS_PER_DAY = 86400
VERSION = b"4"
"""Raise this when a block's result changes, so that no run resumes from another release's."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "PartVesselGen", "blocks")


def _key(call: bytes) -> str:
    return hashlib.sha256(VERSION + call).hexdigest()[:32]


class CachedStage:
    """An SQLite file that maps each pickled call of one stage, that is, one `Executor.map`, to its pickled result."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = sqlite3.connect(path, timeout=60, isolation_level=None)
        self._execute("PRAGMA synchronous = OFF")
        self._execute("CREATE TABLE IF NOT EXISTS done (call TEXT PRIMARY KEY, result BLOB)")

    def has(self, call: bytes) -> bool:
        return self._execute("SELECT 1 FROM done WHERE call = ?", _key(call)).fetchone() is not None

    def get(self, call: bytes) -> bytes:
        return bytes(self._execute("SELECT result FROM done WHERE call = ?", _key(call)).fetchone()[0])

    def add(self, call: bytes, result: bytes) -> None:
        self._execute("INSERT OR IGNORE INTO done VALUES (?, ?)", _key(call), result)

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self.database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise InputError(f"{self.path}: {error}. Free some space, or delete this file.", named=True) from None


class BlockCache:
    """The cached stages of one run."""

    def __init__(self) -> None:
        self._stages: list[CachedStage] = []

    def stage(self, first_call: bytes) -> CachedStage:
        """Open the cache of the stage that starts with this call, and delete expired ones."""
        folder = cache_folder()
        with about(folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _delete_expired(folder)
        stage = CachedStage(folder / f"{_key(first_call)}.sqlite")
        self._stages.append(stage)
        return stage

    def close(self, delete: bool) -> None:
        """Close every stage and, with `delete`, remove their files."""
        for stage in self._stages:
            stage.database.close()
        if delete:
            for stage in self._stages:
                stage.path.unlink(missing_ok=True)


def _delete_expired(folder: Path) -> None:
    oldest_kept_s = time.time() - KEPT_DAYS * SECONDS_PER_DAY
    for path in folder.glob("*.sqlite"):
        with suppress(FileNotFoundError):  # Another run may have deleted it meanwhile.
            if path.stat().st_mtime < oldest_kept_s:
                path.unlink()
