"""The Muon optimiser (Jordan et al. 2024), which torch has only from version 2.9."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from PartVesselGen.Logic.generator.layers import HAS_BFLOAT16

MOMENTUM, WEIGHT_DECAY = 0.93, 0.3
_QUINTIC = 3.4445, -4.775, 2.0315
"""The polynomial that, applied five times, brings every singular value near to 1."""


class Muon(torch.optim.AdamW):
    """Steps the `matrices` along their orthogonalised momentum, and every other parameter as AdamW does."""

    def __init__(self, parameters: Iterable[Tensor], matrices: Iterable[Tensor]) -> None:
        super().__init__(parameters, betas=(0.9, 0.99), weight_decay=0.02, foreach=True)
        self._by_shape = defaultdict(list)
        for matrix in matrices:
            self._by_shape[matrix.shape].append(matrix)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate = self.param_groups[0]["lr"]
        for shape, matrices in self._by_shape.items():
            momenta = []
            for matrix in matrices:
                state = self.state[matrix]
                state.update(state or {"step": torch.zeros(()), "momentum": torch.zeros_like(matrix)})
                momenta.append(state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM))
                matrix.grad = None  # So AdamW passes over it.
            for matrix, update in zip(matrices, _orthogonalised(torch.stack(momenta)), strict=True):
                matrix.mul_(1 - rate * WEIGHT_DECAY).add_(update, alpha=-0.2 * rate * max(shape) ** 0.5)
        return super().step(closure)


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    result, (a, b, c) = result.bfloat16() if HAS_BFLOAT16 and result.is_cpu else result, _QUINTIC
    for _ in range(5):
        gram = result @ result.mT
        result = a * result + (b * gram + c * gram @ gram) @ result
    return result.float()
