"""Files of fixed names in a folder that users also keep things in."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.verbs.inputs import WRITTEN
from PartVesselGen.Logic.verbs.ledger import file_digest, refuse_to_replace


def check_replaceable(folder: Path, names: Sequence[str]) -> None:
    """Only what an earlier run wrote, and nobody has changed since, may be replaced."""
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"{folder}: it is a file, or lies under one. Give a folder for --out.")
    digests = _digests(folder)
    for name in names:
        with about(folder / name):
            refuse_to_replace(folder / name, digests.get(name))


@contextmanager
def replacing(folder: Path, names: Sequence[str]) -> Iterator[dict[str, Path]]:
    """A scratch path for each name. They take their places once all are written."""
    check_replaceable(folder, names)
    with atomic(folder / WRITTEN) as record, ExitStack() as stack:
        scratch = {name: stack.enter_context(atomic(folder / name)) for name in names}
        yield scratch
        digests = _digests(folder) | {name: file_digest(path) for name, path in scratch.items()}
        record.write_text(json.dumps(digests), encoding="utf-8")


def _digests(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / WRITTEN).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
