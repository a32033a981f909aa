"""An output folder's record of what each file was made from, so that a rerun can skip it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.verbs.inputs import LEDGER, Source, free_name
from PartVesselGen.Logic.verbs.writing import Output

RESULTS_VERSION = 1
"""Raise this when the same input and settings give other results, so that reruns do not keep the old ones."""


class Ledger:
    """One small JSON file for each case. It holds digests, and so no path."""

    def __init__(self, output: Output, settings: object) -> None:
        self._output, self._folder = output, output.folder / LEDGER
        self._settings = _digest(ascii((RESULTS_VERSION, settings, output.spacing_mm)))
        self._records: dict[str, dict[str, Any]] = {}
        self._stamps: dict[Path, dict[str, str]] = {}
        for path in sorted(self._folder.glob("*.json")):
            with suppress(ValueError, KeyError, TypeError):  # A damaged record only means doing its case again.
                record = json.loads(path.read_bytes())
                self._records[path.stem] = {"row": dict(record["row"]), "files": dict(record["files"])}

    def earlier_outputs(self) -> set[Path]:
        """Files of the wanted formats that earlier runs wrote."""
        return {path.resolve() for name in self._records for path, stamp in self._entries(name) if stamp}

    def rows(self) -> dict[str, dict[str, Any]]:
        """The summary of each case that still has a file."""
        return {
            name: record["row"]
            for name, record in self._records.items()
            if any((self._output.folder / f"{name}.{suffix}").exists() for suffix in record["files"])
        }

    def placed(self, sources: list[Source]) -> list[Source]:
        """The sources, renamed where their files would replace the results of some other input."""
        taken, result = {source.name.casefold() for source in sources}, []
        for source in sources:
            name, tried = source.name, set()
            while self._is_anothers(name, source):
                tried.add(name.casefold())
                name = free_name(source.name, taken | tried)
            taken.add(name.casefold())
            result.append(replace(source, name=name))
        return result

    def is_finished(self, source: Source) -> bool:
        now = self._stamp(source)
        return bool(now) and all(
            path.exists() and all(stamp.get(key) == now[key] for key in ("content", "settings"))
            for path, stamp in self._entries(source.name)
        )

    def record(self, source: Source, row: dict[str, Any]) -> None:
        earlier = self._records.get(source.name, {}).get("files", {})
        files = earlier | dict.fromkeys(self._output.formats, self._stamp(source))
        self._records[source.name] = record = {"row": row, "files": files}
        with atomic(self._folder / f"{source.name}.json") as scratch:
            scratch.write_text(json.dumps(record), encoding="utf-8")

    def _entries(self, name: str) -> list[tuple[Path, dict[str, str]]]:
        files = self._records.get(name, {}).get("files", {})
        paths = self._output.paths(name)
        return [(path, files.get(suffix, {})) for suffix, path in zip(self._output.formats, paths, strict=True)]

    def _is_anothers(self, name: str, source: Source) -> bool:
        now = self._stamp(source)
        return bool(now) and any(
            stamp and path.exists() and all(stamp.get(key) != now[key] for key in ("place", "content"))
            for path, stamp in self._entries(name)
        )

    def _stamp(self, source: Source) -> dict[str, str]:
        """Empty for a case in memory or a file that cannot be read, which are never skipped."""
        path = source.content
        if not isinstance(path, Path):
            return {}
        if path not in self._stamps:
            # A detached header's voxels are in a file of the same stem.
            detached = path.suffix.lower() in (".mhd", ".nhdr")
            parts = (
                sorted(p for p in path.parent.iterdir() if p.name.startswith(f"{path.stem}.")) if detached else [path]
            )
            try:
                content = _digest("".join(_file_digest(part) for part in parts))
            except OSError:
                return {}
            self._stamps[path] = {
                "place": _digest(ascii(path.resolve())),
                "content": content,
                "settings": self._settings,
            }
        return self._stamps[path]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
