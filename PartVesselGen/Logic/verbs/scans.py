"""Finds the volumes that an INPUT means, and pairs them by case."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from PartVesselGen.Logic.formats.chunked_volume import is_chunked
from PartVesselGen.Logic.formats.images import IMAGE_READERS
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.verbs.inputs import STORES, Inputs, Source, is_input, source_of, told_apart
from PartVesselGen.Logic.verbs.owned import written_in

_MASK = re.compile(r"\.(label|coronary)\.|\.seg\.nrrd$", re.IGNORECASE)
_CHANNEL = re.compile(r"(.+)_(\d{4})")


def find_volumes(inputs: Inputs, role: str) -> list[Source]:
    """A folder that holds both, as ImageCAS does, gives its scans or its masks, by `role`."""
    found: dict[object, Source] = {}
    for item in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
        for each in _files(Path(item), role) if isinstance(item, str | os.PathLike) else [item]:
            source = source_of(each)
            key = each.resolve() if isinstance(each, Path) else each
            found.setdefault(key, replace(source, name=re.sub(r"\.img$", "", source.name)))
    if not found:
        raise InputError("no input was given. Give a file or a folder.")
    return told_apart(list(found.values()))


def _files(path: Path, role: str) -> list[Path]:
    with about(path):
        if not path.exists():
            raise InputError("there is no such file or folder. Check the path.")
        if not path.is_dir() or is_chunked(path):
            return [path]
        files = [entry for entry in sorted(path.iterdir()) if entry.name[0] != "." and is_input(entry)]
        files = [file for file in files if file.is_dir() or suffix_of(file) in IMAGE_READERS]
        masks = [file for file in files if _MASK.search(file.name)]
        if role == "scan":
            files = [file for file in files if file not in masks]
        elif role == "mask" and masks:  # A scan beside its mask has the same name up to the first dot.
            stems = {mask.name.partition(".")[0] for mask in masks}
            files = [file for file in files if file in masks or file.name.partition(".")[0] not in stems]
        if not files:
            raise InputError(f"the folder has no volumes. Give files ending in {', '.join(IMAGE_READERS)}, {STORES}.")
        return files


def without_results(sources: list[Source], out: str | os.PathLike[str] | None) -> list[Source]:
    """Results that an earlier run wrote among the inputs are not inputs, unless there is nothing else."""
    earlier = set() if out is None else written_in(Path(out))
    others = [s for s in sources if not (isinstance(s.content, Path) and s.content.resolve() in earlier)]
    if len(others) in (0, len(sources)):
        return sources
    return find_volumes([source.content for source in others], "any")


def by_case(scans: list[Source], channels: int = 1) -> dict[str, list[Source]]:
    """nnU-Net names a case's channels `<case>_0000`, `<case>_0001` and so on."""
    parts = [_CHANNEL.fullmatch(scan.name) for scan in scans]
    if channels == 1 and not all(part and part[2] == "0000" for part in parts):
        return {scan.name: [scan] for scan in scans}
    cases = defaultdict(list)
    for scan, part in sorted(zip(scans, parts, strict=True), key=lambda pair: pair[0].name):
        cases[part[1] if part else scan.name].append(scan)
    for name, own in cases.items():
        if [scan.name for scan in own] != [f"{name}_{channel:04d}" for channel in range(channels)]:
            raise InputError(
                f"{name}: the model needs {channels} channels. Give them as {name}_0000, {name}_0001 and so on."
            )
    return dict(cases)
