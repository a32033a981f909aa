"""Devices, and the only place where arrays pass between NumPy and torch."""

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.vessels.arrays import Floats


def to_tensor(array: Floats, beside: nn.Module) -> Tensor:
    """The array on the module's device; real numbers also take its precision."""
    weight = next(beside.parameters())
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)


def to_array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
