"""Writes a file whole or not at all. A command's results go through `pipeline/output_folder.py` instead."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PartVesselGen.Logic.runtime import about


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name. It replaces `path` if the block ends without an error."""
    with about(path):
        # Not tempfile's folder: on Windows, files keep its owner-only ACL after they are moved out.
        folder = path.with_name(f".partial-{uuid.uuid4().hex}")
        folder.mkdir(parents=True)
        try:
            yield folder / path.name
            (folder / path.name).replace(path)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
