"""Chooses where torch runs."""

import torch

from PartVesselGen.Logic.runtime.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """The named device; by default CUDA where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise InputError(f"{name!r} is not a device. Set `device` to cpu, cuda, cuda:N or mps.")
    count = torch.cuda.device_count() if device.type == "cuda" else int(torch.backends.mps.is_available())
    if device.type != "cpu" and (device.index or 0) >= count:
        raise InputError(f"torch finds no device {name!r} here. Use `device=cpu`.")
    return device
