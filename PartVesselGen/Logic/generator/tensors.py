"""Converts between NumPy arrays and torch tensors."""

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.vessels.arrays import Floats


def to_tensor(array: Floats, module: nn.Module) -> Tensor:
    """Convert an array to a tensor on the module's device. Floats also take the module's dtype."""
    weight = next(module.parameters())
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)


def to_array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
