"""Small pieces that both stages and all recipes use."""

from typing import Any

import torch
from torch import Tensor, nn


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


class Scaler(nn.Module):
    """Brings columns to zero mean and unit spread, and back."""

    mean: Tensor
    spread: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape))

    def fit(self, rows: Tensor) -> None:
        self.mean.copy_(rows.mean(0))
        self.spread.copy_(rows.std(0, correction=0).clamp(min=1e-3))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.spread

    def undo(self, rows: Tensor) -> Tensor:
        return rows * self.spread + self.mean


def draw(gaussian: Tensor, noise: Tensor | None = None) -> Tensor:
    """A sample of a diagonal Gaussian, given as means followed by log standard deviations."""
    mean, log_spread = gaussian.chunk(2, -1)
    return mean + log_spread.exp() * (torch.randn_like(mean) if noise is None else noise)


def divergence(posterior: Tensor, prior: Tensor | None = None) -> Tensor:
    """KL(posterior || prior) of diagonal Gaussians, for each row. The default prior is N(0, I)."""
    mean, log_spread = posterior.chunk(2, -1)
    prior_mean, prior_log_spread = (torch.zeros_like(posterior) if prior is None else prior).chunk(2, -1)
    log_ratio = log_spread - prior_log_spread
    offset = (mean - prior_mean) * (-prior_log_spread).exp()
    return (0.5 * ((2 * log_ratio).exp() + offset**2 - 1) - log_ratio).sum(-1)


def as_noise(latents: Tensor, prior: Tensor) -> Tensor:
    """The noise for which `draw(prior, noise)` gives these latents."""
    mean, log_spread = prior.chunk(2, -1)
    return (latents - mean) / log_spread.exp()


def blend(known: Any, fresh: Any, variation: Any) -> Any:
    """Standard Gaussian noise stays standard, from all known at 0 to all fresh at 1. For arrays or tensors."""
    return (1 - variation**2) ** 0.5 * known + variation * fresh
