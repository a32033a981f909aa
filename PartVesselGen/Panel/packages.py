"""What the commands need beyond what Slicer comes with."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

TORCH_VERSION = ">=2.2"
REQUIREMENTS = ("Jinja2>=3.1", "matplotlib>=3.8", "POT>=0.9.4", "safetensors>=0.4", "scikit-learn>=1.5", "tqdm>=4.66")
HELD = ("numpy", "scipy", "SimpleITK", "vmtk", "vtk")
"""Slicer is built against its own copies of these, and other versions break it."""
WITHOUT_TORCH = ("export", "extract", "measure", "simulate", "-h", "--help", "")
"""These are spared a download of several GB."""


@contextmanager
def held_versions() -> Iterator[Path]:
    """A constraints file, which binds every pip that is started inside, even by another extension's code."""
    pins = []
    for name in HELD:
        with suppress(metadata.PackageNotFoundError):
            pins.append(f"{name}=={metadata.version(name)}\n")
    before = os.environ.get("PIP_CONSTRAINT", "")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "constraints.txt")
        path.write_text("".join(pins))
        os.environ["PIP_CONSTRAINT"] = f"{before} {path.as_uri()}".strip()  # pip splits this at spaces.
        try:
            yield path
        finally:
            os.environ["PIP_CONSTRAINT"] = before
            if not before:
                del os.environ["PIP_CONSTRAINT"]
