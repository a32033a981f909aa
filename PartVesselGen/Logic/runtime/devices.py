"""Chooses where torch runs."""

import torch

from PartVesselGen.Logic.runtime.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """Return the named device. The default is CUDA if it is available, and otherwise the CPU."""
    if not name:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise InputError(f"{name!r} is not a device. Set `device` to cpu, cuda, cuda:N or mps.")
    if not _is_available(device):
        raise InputError(f"torch finds no device {name!r} here. Use `device=cpu`.")
    return device


def _is_available(device: torch.device) -> bool:
    index = device.index or 0
    if device.type == "cuda":
        return index < torch.cuda.device_count()
    if device.type == "mps":
        return index == 0 and torch.backends.mps.is_available()
    return True
