"""An output folder's record of what each file was made from, so that a rerun skips it and spares all others."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.formats.chunked_volume import is_chunked, stat_digest
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.verbs.inputs import LEDGER, Source, free_name
from PartVesselGen.Logic.verbs.writing import Output

RESULTS_VERSION = 3
"""Raise this when the same input and settings give other results, so that reruns do not keep the old ones."""

Stamp = dict[str, str]


@dataclass(frozen=True)
class Ledger:
    """One small JSON file for each case: its summary row, and for each format digests of the input's path and
    content, of the settings and of the file that was written."""

    output: Output
    settings: object

    def names(self) -> list[str]:
        return sorted(path.stem for path in (self.output.folder / LEDGER).glob("*.json"))

    def earlier_outputs(self) -> set[Path]:
        """Files of the wanted formats that earlier runs wrote."""
        return {path.resolve() for name in self.names() for path, stamp in self._entries(name) if stamp}

    def rows(self) -> dict[str, dict[str, Any]]:
        """The summary of each case that still has a file."""
        records = {name: self._read(name) for name in self.names()}
        return {
            name: row
            for name, (row, files) in records.items()
            if any(self.output.path(name, suffix).exists() for suffix in files)
        }

    def placed(self, sources: list[Source]) -> list[Source]:
        """An input keeps the name that it had before. A new one avoids the results of other inputs."""
        known = {stamp.get("place"): name for name in self.names() for stamp in self._read(name)[1].values()}
        earlier = {source: known[place] for source in sources if (place := _place(source)) and place in known}
        earlier = {source: name for name, source in {name: source for source, name in earlier.items()}.items()}
        kept = {name.casefold() for name in earlier.values()}
        taken, result = kept | {source.name.casefold() for source in sources}, []
        for source in sources:
            name, tried = earlier.get(source, source.name), set()
            while source not in earlier and (name.casefold() in kept or self._is_anothers(name, source)):
                tried.add(name.casefold())
                name = free_name(source.name, taken | tried)
            taken.add(name.casefold())
            result.append(replace(source, name=name))
        return result

    def is_finished(self, source: Source) -> bool:
        entries = self._entries(source.name)
        if not all(stamp and path.exists() for path, stamp in entries):
            return False
        now = self.stamp(source)
        return bool(now["content"]) and all(
            s.get(key) == now[key] for _, s in entries for key in ("content", "settings")
        )

    def check_replaceable(self, name: str) -> None:
        for path, stamp in self._entries(name):
            with about(path):
                refuse_to_replace(path, stamp.get("written"))

    def outdated(self, name: str, stamp: Stamp) -> list[str]:
        """The case's files in other formats that were made from another input or with other settings."""
        others = {suffix: old for suffix, old in self._read(name)[1].items() if suffix not in self.output.formats}
        unlike = (s for s, old in others.items() if any(old.get(key) != stamp[key] for key in ("content", "case")))
        return [path.name for suffix in unlike if (path := self.output.path(name, suffix)).exists()]

    def stamp(self, source: Source) -> Stamp:
        settings = _digest(ascii((RESULTS_VERSION, self.settings, self.output.sizes)))
        made = {"settings": settings, "case": _digest(ascii(self.settings))}
        return {"place": _place(source), "content": _content(source)} | made

    def record(self, name: str, stamp: Stamp, row: dict[str, Any]) -> None:
        written = zip(self.output.formats, self.output.paths(name), strict=True)
        files = self._read(name)[1] | {suffix: stamp | {"written": file_digest(path)} for suffix, path in written}
        with atomic(self.output.folder / LEDGER / f"{name}.json") as scratch:
            scratch.write_text(json.dumps({"row": row, "files": files}), encoding="utf-8")

    def _read(self, name: str) -> tuple[dict[str, Any], dict[str, Stamp]]:
        try:
            record = json.loads((self.output.folder / LEDGER / f"{name}.json").read_bytes())
            return record["row"], record["files"]
        except (OSError, ValueError, KeyError, TypeError):
            return {}, {}

    def _entries(self, name: str) -> list[tuple[Path, Stamp]]:
        paths, files = self.output.paths(name), self._read(name)[1]
        return [(path, files.get(suffix, {})) for suffix, path in zip(self.output.formats, paths, strict=True)]

    def _is_anothers(self, name: str, source: Source) -> bool:
        """A case in memory has only its name to go by, and a moved file is known by its content."""
        stamps = [stamp for path, stamp in self._entries(name) if stamp and path.exists()]
        return bool(_place(source)) and any(stamp.get("content") != _content(source) for stamp in stamps)


def refuse_to_replace(path: Path, written: str | None) -> None:
    """Unless it is absent, or still has the digest with which it was written."""
    if path.exists() and written != file_digest(path):
        changed = "was changed or added to" if path.is_dir() else "was changed"
        cause = f"{changed} after it was written" if written else "is already there, and was not made by this command"
        raise InputError(f"{path}: it {cause}. Move it away, or choose another --out.", named=True)


def _place(source: Source) -> str:
    return _digest(ascii(source.content.resolve())) if isinstance(source.content, Path) else ""


def _content(source: Source) -> str:
    """Empty for a case in memory or a file that cannot be read, which are never skipped."""
    if not isinstance(path := source.content, Path):
        return ""
    if is_chunked(path):
        return stat_digest(path)
    parts = [path]
    if path.suffix.lower() in (".mhd", ".nhdr"):  # The voxels are in a file of the same stem.
        parts += sorted(
            p for p in path.parent.iterdir() if p.name.startswith((f"{path.stem}.raw", f"{path.stem}.zraw"))
        )
    try:
        return _digest("".join(file_digest(part) for part in parts))
    except OSError:
        return ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    """A folder's covers every name and byte under it, so that anything added to it shows."""
    if path.is_dir():
        entries = [] if path.is_symlink() else sorted(path.iterdir())
        return _digest(ascii([(e.name, file_digest(e) if e.is_dir() or e.is_file() else "") for e in entries]))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
