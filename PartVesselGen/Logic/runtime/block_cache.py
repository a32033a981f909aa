"""The results of finished blocks, kept until their job is done so that a killed run can resume.

They are pickles, so they lie in a folder of the user's own and not beside the results, where others may write.
"""

import hashlib
import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from PartVesselGen.Logic.runtime.errors import about

KEPT_DAYS = 30
VERSION = b"1"
"""Raise this when a block's result changes, so that no run resumes from another release's."""


def journal_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "PartVesselGen", "blocks")


def _key(call: bytes) -> str:
    return hashlib.sha256(VERSION + call).hexdigest()[:32]


class Book:
    """One stage of one job: pickled results by pickled call."""

    def __init__(self, path: Path) -> None:
        self.path, self.database = path, sqlite3.connect(path, timeout=60, isolation_level=None)
        self.database.executescript(
            "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS done (call TEXT PRIMARY KEY, result BLOB)"
        )

    def __contains__(self, call: bytes) -> bool:
        return self.database.execute("SELECT 1 FROM done WHERE call = ?", (_key(call),)).fetchone() is not None

    def __getitem__(self, call: bytes) -> bytes:
        return bytes(self.database.execute("SELECT result FROM done WHERE call = ?", (_key(call),)).fetchone()[0])

    def __setitem__(self, call: bytes, result: bytes) -> None:
        self.database.execute("INSERT OR REPLACE INTO done VALUES (?, ?)", (_key(call), result))


class Journal:
    def __init__(self) -> None:
        self._books: list[Book] = []

    def book(self, first_call: bytes) -> Book:
        with about(folder := journal_folder()):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            for path in folder.glob("*.sqlite"):
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < time.time() - KEPT_DAYS * 86400:
                        path.unlink()
        self._books.append(Book(folder / f"{_key(first_call)}.sqlite"))
        return self._books[-1]

    def close(self) -> None:
        for book in self._books:
            book.database.close()

    def keep(self) -> None:
        """For the next run, as a case has failed."""
        self.close()
        self._books = []

    def clear(self) -> None:
        self.close()
        for book in self._books:
            book.path.unlink(missing_ok=True)
