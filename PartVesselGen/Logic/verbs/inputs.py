"""Finds the files, cases and nodes that an INPUT means, and gives each a case name."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from PartVesselGen.Logic.formats.chunked_volume import is_chunked
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.formats.reading import SUFFIXES, suffix_of
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.vessels.case import Case

log = logging.getLogger(__name__)


@runtime_checkable
class Node(Protocol):
    """An MRML node, known without importing MRML."""

    def GetScene(self) -> Any: ...

    def GetNodeTagName(self) -> str: ...


Input = str | os.PathLike[str] | Case | Node
Inputs = Input | Iterable[Input]

STORES = "an OME-Zarr store, or the very folder that holds TIFF slices"
MANIFEST, LEDGER, WRITTEN = "manifest.csv", ".finished", ".written"
_SCAN = re.compile(r"(^|\.)img(\.nii(\.gz)?)$", re.IGNORECASE)
_LABEL_MARK = re.compile(r"\.(label|coronary)$")
"""ImageCAS has `<id>.img.nii.gz` beside `<id>.label.nii.gz`, and ImageCAS-X `segmentations/<id>.coronary.nii.gz`."""


@dataclass(frozen=True)
class Source:
    name: str
    content: Path | Case | Node

    @property
    def is_chunked(self) -> bool:
        return isinstance(self.content, Path) and is_chunked(self.content)


def find_sources(inputs: Inputs, passed_over: Collection[Path] = ()) -> list[Source]:
    """Each file once, under a name that no other has. In folders, the files `passed_over` are not taken."""
    found: dict[Path | Case | Node, Source] = {}
    for item in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
        if not isinstance(item, str | os.PathLike):
            source = source_of(item)
            found[item] = source
            continue
        with about(item):
            path = Path(item)
            if not path.exists():
                raise InputError("there is no such file or folder. Check the path.")
            files = _files_in(path, passed_over) if path.is_dir() and not is_chunked(path) else [path]
            if not files:
                raise InputError(
                    f"the folder has no vessel files. Give files ending in {', '.join(SUFFIXES)}, {STORES}."
                )
        for file in files:
            found.setdefault(file.resolve(), Source(case_name(file), file))
    if not found:
        raise InputError("no input was given. Give a file or a folder.")
    return told_apart(list(found.values()))


def source_of(item: Input) -> Source:
    if isinstance(item, Case):
        return Source(item.name or "case", item)
    if isinstance(item, Node):
        from PartVesselGen.Logic.scene.inputs import name_of

        return Source(file_stem(name_of(item)), item)
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"an input is of type {type(item).__name__}. Give a path, a case or a node.")
    return Source(case_name(Path(item)), Path(item))


def scene_of(*inputs: Any) -> Any:
    """The scene of the first node among inputs or sources, or None. Iterators are passed over, and so not used up."""
    for item in inputs:
        content = item.content if isinstance(item, Source) else item
        if isinstance(content, Node):
            if content.GetScene() is not None:
                return content.GetScene()
        elif isinstance(content, list | tuple | set) and (scene := scene_of(*content)) is not None:
            return scene
    return None


def scene_for(scene: Any, *inputs: Any) -> Any:
    """Where a verb's results go: the scene that was given, or else that of its inputs, or None."""
    if scene is not None and not hasattr(scene, "GetSubjectHierarchyNode"):
        raise InputError(f"the scene is of type {type(scene).__name__}. Give an MRML scene, such as slicer.mrmlScene.")
    return scene_of(*inputs) if scene is None else scene


def paths_of(sources: Iterable[Source]) -> list[Path]:
    """The files that must not be replaced, those that nodes were loaded from among them."""
    paths = []
    for source in sources:
        if isinstance(source.content, Path):
            paths.append(source.content)
        elif isinstance(source.content, Node):
            from PartVesselGen.Logic.scene.inputs import files_of

            paths += files_of(source.content)
    return paths


def case_name(path: Path) -> str:
    if is_chunked(path):
        return _LABEL_MARK.sub("", re.sub(r"(?i)(\.ome)?\.zarr$", "", path.resolve().name)) or "case"
    return _LABEL_MARK.sub("", path.name[: len(path.name) - len(suffix_of(path) or "")]) or "case"


def free_name(name: str, taken: Collection[str]) -> str:
    """The name, or the name and a number. `taken` is case-folded, as many file systems are."""
    candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate.casefold() not in taken)


def _files_in(folder: Path, passed_over: Collection[Path]) -> list[Path]:
    """The folder's own vessel files or, if it has none, those of its subfolders."""
    if (folder / "segmentations").is_dir():
        return _files_in(folder / "segmentations", passed_over)
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    files = [e for e in entries if is_input(e) and e.resolve() not in passed_over]
    if (folder / WRITTEN).exists() and (folder / "report.json").exists():
        files = [file for file in files if file.name not in ("patient.vtp", "closest.vtp")]  # `compare` made these.
    files = [f for f in files if not (_SCAN.search(f.name) and f.with_name(_SCAN.sub(r"\1label\2", f.name)).exists())]
    below = [entry for entry in entries if entry.is_dir() and not entry.is_symlink() and not holds_surfaces(entry)]
    below = [entry for entry in below if not is_input(entry)]
    # Results that were written among the patients' folders are the same patients again.
    others = [entry for entry in below if not _holds_results(entry)]
    if not files:
        found = [file for entry in others for file in _files_in(entry, passed_over)]
        return found or [file for entry in below if entry not in others for file in _files_in(entry, passed_over)]
    if any(suffix_of(file) for entry in others if os.access(entry, os.R_OK) for file in entry.iterdir()):
        log.warning("%s: only its own files are read. Its subfolders hold more; give them as inputs too.", folder)
    if _holds_results(folder):
        # Results hold each case in several formats, and the one that loses least stands for it.
        by_loss = sorted(files, key=lambda file: -(*SUFFIXES, None).index(suffix_of(file)))
        return sorted({case_name(file): file for file in by_loss}.values())
    return files


def is_input(entry: Path) -> bool:
    """Of a folder's entries. TIFF stacks must be named themselves, as scans often lie beside their masks."""
    return entry.suffix.lower() == ".zarr" if entry.is_dir() else suffix_of(entry) is not None


def holds_surfaces(folder: Path) -> bool:
    """Whether it is a case's `cfd` or `phantom` folder, whose files are walls and caps, and not cases."""
    return folder.suffix == ".phantom" or any(
        file.with_name("model.vtp").exists() for file in folder.glob("*/faces.csv")
    )


def _holds_results(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / LEDGER).exists()


def told_apart(sources: list[Source]) -> list[Source]:
    counts = Counter(source.name.casefold() for source in sources)
    taken = {name for name, count in counts.items() if count == 1}
    result = []
    for source in sources:
        name = source.name
        if counts[name.casefold()] > 1:
            if isinstance(source.content, Path):
                name = f"{source.content.absolute().parent.name}_{name}"
            name = free_name(name, taken)
            taken.add(name.casefold())
        result.append(Source(name, source.content))
    return result
