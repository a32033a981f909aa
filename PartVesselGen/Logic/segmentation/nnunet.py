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
    settings = {"compile": "f", "wandb_enabled": "0", **settings}
    variables = {f"nnUNet_{key}": str(value) for key, value in settings.items()}
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        with Path(os.devnull).open("w", encoding="utf-8") as null_device, redirect_stdout(null_device):
            yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
