"""Files of fixed names in a folder that users also keep things in."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.verbs.inputs import WRITTEN
from PartVesselGen.Logic.verbs.ledger import file_digest, refuse_to_replace


def check_replaceable(folder: Path, names: Sequence[str], source: object = None) -> None:
    """Only what an earlier run wrote, and nobody has changed since, may be replaced; and not for another `source`."""
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"{folder}: it is a file, or lies under one. Give a folder for --out.")
    digests = _digests(folder)
    for name in names:
        with about(folder / name):
            refuse_to_replace(folder / name, digests.get(name))
            if source and (folder / name).exists() and digests.get(f"{name}/source") != _place(source):
                raise InputError("it is the result for another input of that name. Choose another --out.")


@contextmanager
def replacing(folder: Path, names: Sequence[str], source: object = None) -> Iterator[dict[str, Path]]:
    """A scratch path for each name. They take their places once all are written."""
    check_replaceable(folder, names, source)
    with atomic(folder / WRITTEN) as record, ExitStack() as stack:
        scratch = {name: stack.enter_context(atomic(folder / name)) for name in names}
        yield scratch
        digests = _digests(folder) | {name: file_digest(path) for name, path in scratch.items()}
        digests |= {f"{name}/source": _place(source) for name in names if source}
        record.write_text(json.dumps(digests), encoding="utf-8")


def written_in(folder: Path) -> set[Path]:
    return {(folder / name).resolve() for name in _digests(folder)}


def _place(source: object) -> str:
    return hashlib.sha256(ascii(source.resolve() if isinstance(source, Path) else "a node").encode()).hexdigest()[:24]


def _digests(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / WRITTEN).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
