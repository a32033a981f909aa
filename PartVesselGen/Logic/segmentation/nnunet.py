"""What running nnU-Net inside another program takes."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from PartVesselGen.Logic.runtime.errors import InputError

CONFIGURATION = "3d_fullres"


def require_nnunet() -> None:
    if importlib.util.find_spec("nnunetv2") is None:
        raise InputError("this needs nnU-Net. Install this package's `segment` extra.")


@contextmanager
def hosted(**settings: str | Path) -> Iterator[None]:
    """nnU-Net takes its settings from the environment and talks on standard output, which belongs to the results."""
    values = {f"nnUNet_{key}": str(value) for key, value in ({"compile": "f", "wandb_enabled": "0"} | settings).items()}
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
            yield
    finally:
        for key, value in before.items():
            del os.environ[key]
            os.environ.update({} if value is None else {key: value})
