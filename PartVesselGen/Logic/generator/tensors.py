"""Devices, and the only place where arrays pass between NumPy and torch."""

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import Floats


def choose_device(name: str | None) -> torch.device:
    """The named device; by default CUDA where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"{name!r} is not a device. Use --device cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no device {name!r} here. Use --device cpu.")
    return device


def to_tensor(array: Floats, beside: nn.Module) -> Tensor:
    """The array on the module's device; real numbers also take its precision."""
    weight = next(beside.parameters())
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)


def to_array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
