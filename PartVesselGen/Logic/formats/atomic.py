"""Writes a file whole or not at all. A command's results go through `pipeline/output_folder.py` instead."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PartVesselGen.Logic.runtime import about


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path with the same name, which replaces `path` if the block ends without an error."""
    with about(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)
