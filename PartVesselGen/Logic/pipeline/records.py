"""The record of which command wrote each result in a folder, for whom, and from what. It holds digests, not paths."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.pipeline.landmarks import Landmarks
from PartVesselGen.Logic.pipeline.release_0_2 import listed_results
from PartVesselGen.Logic.pipeline.sources import Subject, digest

HIDDEN = ".partvesselgen"
"""The subfolder for records, locks and staged files."""
SUMMARY = "summary.csv"
"""The table of a folder of extracted cases."""
MANIFEST = "manifest.csv"
"""The table of a folder of generated cases."""
MODEL_MARK = "model "
"""The prefix that marks a key in a `Subject` as a model's, and not a patient's."""
RECORD_VERSION = 1


@dataclass(frozen=True)
class Record:
    """What is known about one result in an output folder."""

    name: str
    """The file or folder, relative to the output folder."""
    command: str
    subject: Subject
    case: str = ""
    source: str = ""
    """Digest of the input's path."""
    content: str = ""
    """Digest of the input's content."""
    settings: str = ""
    """Digest of the options that affect the file."""
    case_settings: str = ""
    """Digest of only the options that affect the case itself, whatever its output format."""
    digest: str = ""
    """Digest of the file as it was written."""
    row: dict[str, Any] = field(default_factory=dict)
    """The case's row in the summary or manifest."""
    landmarks: Landmarks = field(default_factory=list)
    """Points on the patient's vessels, by which another patient's file at the same path is told from a correction."""
    version: int = RECORD_VERSION


class Records:
    """Reads a folder's records: one JSON file for each result."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file_for(self, name: str) -> Path:
        """Return where the record of the result `name` is kept."""
        return self.folder / HIDDEN / f"{digest(ascii(name))}.json"

    def get(self, name: str) -> Record | None:
        return read_record(self.file_for(name))

    def __iter__(self) -> Iterator[Record]:
        """Yield the records whose files are still there."""
        for file in sorted(self.folder.glob(f"{HIDDEN}/*.json")):
            record = read_record(file)
            if record and (self.folder / record.name).exists():
                yield record

    def paths(self, command: str) -> set[Path]:
        """Return the resolved paths of one command's results."""
        return {(self.folder / name).resolve() for name, made_by in self.commands().items() if made_by == command}

    def commands(self) -> dict[str, str]:
        """Return the command that wrote each result that is still there, by name, even if release 0.2.0 ran it."""
        commands = {name: command for name, command in self.of_release_0_2.items() if (self.folder / name).exists()}
        return commands | {record.name: record.command for record in self}

    @cached_property
    def of_release_0_2(self) -> dict[str, str]:
        """The command that wrote each file that release 0.2.0 listed, by name."""
        return listed_results(self.folder)


def read_record(path: Path) -> Record | None:
    """Read a record, or return None if it is absent, damaged or from a later release.

    A file without a record counts as the user's own, and is not replaced without `overwrite`.
    """
    with suppress(OSError, TypeError, ValueError):
        record = Record(**json.loads(path.read_bytes()))
        stays_in_folder = {"..", "/"}.isdisjoint(Path(record.name).parts)
        if record.version == RECORD_VERSION and stays_in_folder:
            return record
    return None
