"""Lists the files that release 0.2.0 wrote to a folder.

They have no `Record`, so none is skipped or replaced without `overwrite`. Their names are still needed to read such a
folder: a case in two formats is one case, and a report's files are not patients.
"""

import json
from contextlib import suppress
from pathlib import Path

_READ_ERRORS = OSError, ValueError, LookupError, TypeError, AttributeError
"""The errors from reading a missing or damaged list of results. The files in such a list count as the user's own."""


def was_used_by_release_0_2(folder: Path) -> bool:
    return (folder / ".finished").is_dir() or (folder / ".written").is_file()


def listed_results(folder: Path) -> dict[str, str]:
    """Return the command that wrote each listed file, by the file's name. `generate` also stands for `simulate`."""
    commands = {}
    for case_list in folder.glob(".finished/*.json"):
        case = case_list.stem
        with suppress(*_READ_ERRORS):
            for suffix, details in json.loads(case_list.read_bytes())["files"].items():
                name = case if suffix == "cfd" else f"{case}.{suffix}"
                had_input = "place" in details
                commands[name] = "extract" if had_input else "generate"
    with suppress(*_READ_ERRORS):
        for name in json.loads((folder / ".written").read_bytes()):
            if name in ("patient.vtp", "closest.vtp"):
                commands[name] = "compare"
            elif name.startswith(("imagesTr/", "labelsTr/")):
                commands[name] = "synthesize"
            elif name.endswith(".nii.gz/source"):
                commands[name.removesuffix("/source")] = "segment"
    return commands
