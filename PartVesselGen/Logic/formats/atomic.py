"""Files appear whole or not at all, and never in place of an input."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PartVesselGen.Logic.runtime.errors import InputError, about


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path with the same name, which replaces `path` if the block ends well."""
    with about(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            scratch = Path(folder, path.name)
            yield scratch
            scratch.replace(path)


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse, before any work, if an output is one of the inputs under any name."""
    taken = {_identity(path) for path in inputs if path.exists()}
    for path in outputs:
        if path.exists() and _identity(path) in taken:
            raise InputError(f"{path}: the output would replace this input. Choose another --out.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
