"""Files and folders appear whole or not at all, and never in place of an input."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PartVesselGen.Logic.runtime.errors import InputError, about


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path with the same name, which replaces `path` if the block ends well.

    A folder replaces a folder with all that is in it, so the caller must know that to be its own.
    """
    with about(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            scratch = Path(folder, path.name)
            yield scratch
            if scratch.is_dir() and path.is_dir():
                _swap(scratch, path)
            else:
                scratch.replace(path)


def _swap(scratch: Path, path: Path) -> None:
    """No system renames one folder over another that holds files."""
    old = scratch.with_name("b" if scratch.name.lower() == "a" else "a")
    try:
        path.rename(old)
        scratch.rename(path)
    finally:
        if not path.exists():
            old.rename(path)


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse, before any work, if an output is one of the inputs under any name, or a folder that holds one."""
    taken = {_identity(each) for path in inputs if path.exists() for each in (path, *path.resolve().parents)}
    for path in outputs:
        if path.exists() and _identity(path) in taken:
            what = "this folder, which holds an input" if path.is_dir() else "this input"
            raise InputError(f"{path}: the output would replace {what}. Choose another `out`.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
