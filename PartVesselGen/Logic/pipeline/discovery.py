"""Finds the files, cases and nodes that a command's INPUT means, and gives each a case name of its own."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from PartVesselGen.Logic.formats.chunked_volume import is_chunked
from PartVesselGen.Logic.formats.file_names import file_stem, free_name
from PartVesselGen.Logic.formats.reading import SUFFIXES, fidelity, suffix_of
from PartVesselGen.Logic.formats.volumes import VOLUME_SUFFIXES, is_volume
from PartVesselGen.Logic.pipeline.records import MANIFEST, Records
from PartVesselGen.Logic.pipeline.sources import Input, Inputs, Node, Source
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import Case

log = logging.getLogger(__name__)

Role = Literal["vessels", "scan", "mask", "volume"]
"""What to take from a folder: any vessel file, or else volumes that are scans, masks or either."""

# ImageCAS has `<id>.img.nii.gz` beside `<id>.label.nii.gz`, and ImageCAS-X has `segmentations/<id>.coronary.nii.gz`.
_SCAN = re.compile(r"(^|\.)img(\.nii(\.gz)?)$", re.IGNORECASE)
_MASK = re.compile(r"\.(label|coronary)\.|\.seg\.nrrd$|\.dcm$", re.IGNORECASE)
_CHANNEL = re.compile(r"(.+)_(\d{4})")


def find_sources(inputs: Inputs, role: Role = "vessels", own_results: Collection[Path] = ()) -> list[Source]:
    """Every input once. The command's `own_results` from an earlier run are left out, unless there is nothing else."""
    found: dict[object, Source] = {}
    for item in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
        if not isinstance(item, str | os.PathLike):
            source = source_of(item)
            found[item] = source
            continue
        for file in _files(folder := Path(item), role, own_results):
            name = case_name(file) if role == "vessels" else case_name(file).removesuffix(".img")
            found.setdefault(file.resolve(), Source(name, file, None if file == folder else folder))
    if not found:
        raise InputError("no input was given. Give a file or a folder.")
    others = [source for key, source in found.items() if role == "vessels" or key not in own_results]
    return _with_unique_names(others or list(found.values()))


def find_one(item: Input, keyword: str) -> Source:
    """The single case that an option names."""
    if len(sources := find_sources(item)) > 1:
        raise InputError(f"{item}: it holds {len(sources)} cases. Give one for `{keyword}`.")
    return sources[0]


def source_of(item: Input) -> Source:
    if isinstance(item, Case):
        return Source(item.name or "case", item)
    if isinstance(item, Node):
        from PartVesselGen.Logic.scene.inputs import name_of

        return Source(file_stem(name_of(item)), item)
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"an input is of type {type(item).__name__}. Give a path, a case or a node.")
    return Source(case_name(Path(item)), Path(item))


def case_name(path: Path) -> str:
    if is_chunked(path):
        stem = re.sub(r"(?i)(\.ome)?\.zarr$", "", path.resolve().name)
    else:
        stem = path.name[: len(path.name) - len(suffix_of(path) or "")]
    return re.sub(r"\.(label|coronary)$", "", stem) or "case"


def by_case(scans: list[Source], channels: int = 1) -> dict[str, list[Source]]:
    """Group scans by case. nnU-Net names a case's channels `<case>_0000`, `<case>_0001` and so on."""
    parts = [_CHANNEL.fullmatch(scan.name) for scan in scans]
    if channels == 1 and not all(part and part[2] == "0000" for part in parts):
        return {scan.name: [scan] for scan in scans}
    cases = defaultdict(list)
    for scan, part in sorted(zip(scans, parts, strict=True), key=lambda pair: pair[0].name):
        cases[part[1] if part else scan.name].append(scan)
    for name, own in cases.items():
        if [scan.name for scan in own] != [f"{name}_{channel:04d}" for channel in range(channels)]:
            raise InputError(f"{name}: the model needs {channels} channels. Give {name}_0000, {name}_0001 and so on.")
    return dict(cases)


def holds_surfaces(folder: Path) -> bool:
    """Whether it is a case's folder for a solver or a printer, whose files are walls and caps, and not cases."""
    return folder.suffix in (".phantom", ".svzerod", ".openfoam") or any(
        f.with_name("model.vtp").exists() for f in folder.glob("*/faces.csv")
    )


def _files(path: Path, role: Role, own_results: Collection[Path]) -> list[Path]:
    with about(path):
        if not path.exists():
            raise InputError("there is no such file or folder. Check the path.")
        if not path.is_dir() or is_chunked(path):
            return [path]
        if role == "vessels":
            files, what, suffixes = _vessel_files(path, own_results) or _vessel_files(path), "vessel files", SUFFIXES
        else:
            files, what, suffixes = _volume_files(path, role), "volumes", VOLUME_SUFFIXES
        if not files:
            stores = "an OME-Zarr store, or the very folder that holds TIFF slices"
            raise InputError(f"the folder has no {what}. Give files ending in {', '.join(suffixes)}, {stores}.")
        return files


def _volume_files(folder: Path, role: Role) -> list[Path]:
    files = [e for e in _entries(folder) if _is_input(e) and (e.is_dir() or is_volume(e))]
    masks = {file for file in files if _MASK.search(file.name)}
    if role == "mask":  # A scan beside its mask has the same name up to the first dot.
        stems = {mask.name.partition(".")[0] for mask in masks}
        return [file for file in files if file in masks or file.name.partition(".")[0] not in stems]
    return [file for file in files if role == "volume" or file not in masks]


def _vessel_files(folder: Path, left_out: Collection[Path] = ()) -> list[Path]:
    """The vessel files in a folder. If there are none, those in its subfolders."""
    if (folder / "segmentations").is_dir():
        return _vessel_files(folder / "segmentations", left_out)
    entries = _entries(folder)
    files = [entry for entry in entries if _is_input(entry) and entry.resolve() not in left_out]
    if (folder / "report.json").exists():
        compared = Records(folder).paths("compare")
        files = [file for file in files if file.resolve() not in compared]
    files = [f for f in files if not (_SCAN.search(f.name) and f.with_name(_SCAN.sub(r"\1label\2", f.name)).exists())]
    below = [e for e in entries if e.is_dir() and not (e.is_symlink() or holds_surfaces(e) or _is_input(e))]
    # Results that were written among the patients' folders are the same patients again.
    others = [entry for entry in below if not _holds_results(entry)]
    if not files:
        found = [file for entry in others for file in _vessel_files(entry, left_out)]
        return found or [file for entry in below if entry not in others for file in _vessel_files(entry, left_out)]
    if any(_is_input(file) for entry in others if os.access(entry, os.R_OK) for file in entry.iterdir()):
        log.warning("%s: only its own files are read. Its subfolders hold more; give them as inputs too.", folder)
    if _holds_results(folder):
        return best_of_each_case(files)
    return files


def best_of_each_case(files: Iterable[Path]) -> list[Path]:
    """Results hold each case in several formats, and the one that loses least stands for it."""
    return sorted({case_name(file): file for file in sorted(files, key=fidelity)}.values())


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _is_input(entry: Path) -> bool:
    """Whether a folder's entry can be read. TIFF stacks count only if named, as scans often lie beside masks."""
    if entry.is_dir():
        return entry.suffix.lower() == ".zarr"
    return is_volume(entry) if entry.suffix.lower() == ".dcm" else suffix_of(entry) is not None


def _holds_results(folder: Path) -> bool:
    commands = (record.command for record in Records(folder))
    return (folder / MANIFEST).exists() or any(name in ("extract", "generate", "simulate") for name in commands)


def _with_unique_names(sources: list[Source]) -> list[Source]:
    """Files of one name get their folder's name in front, and then a number behind."""
    counts = Counter(source.name.casefold() for source in sources)
    taken = {name for name, count in counts.items() if count == 1}
    for source in sources:
        if counts[source.name.casefold()] > 1:
            prefix = f"{source.content.absolute().parent.name}_" if isinstance(source.content, Path) else ""
            source.name = free_name(prefix + source.name, taken)
            taken.add(source.name.casefold())
    return sources
