"""The transformer encoder and decoder of stage 2."""

import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.layers import mlp
from PartVesselGen.Logic.generator.settings import HEADS, Settings

CACHED_ROWS = 256
"""So many sequences at a time stay in a CPU's cache, which makes decoding three times as fast."""


def _blocks(settings: Settings) -> nn.TransformerEncoder:
    width = settings.segment_width
    block = nn.TransformerEncoderLayer(width, HEADS, 2 * width, 0.0, batch_first=True, norm_first=True)
    return nn.TransformerEncoder(block, settings.segment_layers, enable_nested_tensor=False)


class SequenceEncoder(nn.Module):
    """q(z | x, C): the condition is a first token, and the latent is read from it."""

    def __init__(self, settings: Settings, length: int, channels: int, conditions: int) -> None:
        super().__init__()
        width = settings.segment_width
        self.places = nn.Parameter(0.3 * torch.randn(length, width))
        self.embed = nn.Linear(channels, width)
        self.condition = mlp(conditions, width, width)
        self.blocks = _blocks(settings)
        self.latent = nn.Linear(width, 2 * settings.segment_latent)

    def forward(self, tokens: Tensor, condition: Tensor, padding: Tensor | None = None) -> Tensor:
        states = torch.cat([self.condition(condition)[:, None], self.embed(tokens) + self.places], 1)
        if padding is not None:
            padding = nn.functional.pad(padding, (1, 0))
        return self.latent(self.blocks(states, src_key_padding_mask=padding)[:, 0])


class SequenceDecoder(nn.Module):
    """p(x | z, C): all tokens at once, each from the latent, the condition and its own place."""

    def __init__(self, settings: Settings, places: int, channels: int, conditions: int) -> None:
        super().__init__()
        width = settings.segment_width
        self.place = nn.Linear(places, width)
        self.code = mlp(settings.segment_latent + conditions, 2 * width, width)
        self.blocks = _blocks(settings)
        self.output = nn.Linear(width, channels)

    def forward(self, latent: Tensor, condition: Tensor, places: Tensor, padding: Tensor | None = None) -> Tensor:
        states = self.place(places) + self.code(torch.cat([latent, condition], 1))[:, None]
        # With no dropout, training mode changes only the kernel: the fused one is slow for so few tokens.
        self.blocks.train()
        if padding is None and states.is_cpu and not torch.is_grad_enabled():
            return self.output(torch.cat([self.blocks(part) for part in states.split(CACHED_ROWS)]))
        return self.output(self.blocks(states, src_key_padding_mask=padding))
