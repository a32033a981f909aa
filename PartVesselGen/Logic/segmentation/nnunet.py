"""Helpers for running nnU-Net as a library inside this process."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from PartVesselGen.Logic.runtime import InputError

CONFIGURATION = "3d_fullres"


def require_nnunet() -> None:
    if importlib.util.find_spec("nnunetv2") is None:
        raise InputError("this needs nnU-Net. Install this package's `segment` extra.")


@contextmanager
def nnunet_environment(**settings: str | Path) -> Iterator[None]:
    """Temporarily set `nnUNet_<key>` environment variables, and silence nnU-Net's printing to standard output."""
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
