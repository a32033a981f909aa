"""Stage 3's network: from a noisy case it estimates the clean one, with every tree in view."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.default.point_features import describe
from PartVesselGen.Logic.generator.default.point_forest import SCALES, TRAITS, PointForest
from PartVesselGen.Logic.generator.layers import HAS_BFLOAT16, StandardScaler, mlp

FREQUENCIES, DIRECTIONS, CONDITION_WIDTH = 20, 64, 32
ALONG_TREES, IN_SPACE = (0, 2, 4, 1), (0, 1, 3, 0)
"""The scale at which each block mixes along the trees, before and after the points see their neighbours in space."""


class _Block(nn.Module):
    def __init__(self, width: int, scale: int) -> None:
        super().__init__()
        self.scale, self.gain, self.mix = scale, nn.Linear(CONDITION_WIDTH, width), mlp(3 * width, 2 * width, width)

    def forward(self, states: Tensor, condition: Tensor, forest: PointForest) -> Tensor:
        gains = 1 + self.gain(condition)[:, None]
        own = (forest.by_case(nn.functional.layer_norm(states, states.shape[1:]).to(gains)) * gains).flatten(0, 1)
        around = own, forest.upstream(own, self.scale), forest.downstream(own, self.scale)
        return states + self.mix(torch.cat(around, 1))


class _Half(nn.Module):
    """Reads vectors, positions and other features, and returns a displacement that is a mix of those vectors."""

    def __init__(self, width: int, vectors: int, features: int, scales: tuple[int, ...]) -> None:
        super().__init__()
        self.embed = nn.Linear(3 * vectors + 2 * FREQUENCIES + 3 + features, width)
        self.blocks = nn.ModuleList(_Block(width, scale) for scale in scales)
        self.output = nn.Linear(width, vectors + 3)
        self.output.weight.data *= 0.02

    def forward(
        self, states: Tensor, vectors: list[Tensor], features: list[Tensor], condition: Tensor, forest: PointForest
    ) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16, self.training and states.is_cpu and HAS_BFLOAT16):
            states = states + self.embed(torch.cat(vectors + features, 1))
            for block in self.blocks:
                states = block(states, condition, forest)
        gains, shift = self.output(states).split([len(vectors), 3], 1)
        return states, shift + (torch.stack(vectors, 2) * gains[:, None]).sum(2)


class Denoiser(nn.Module):
    """A Wiener filter along the trees, and two learned corrections. The second sees the neighbours in space."""

    signal: Tensor  # The variance of each wavelet band of the training cases.
    noise: Tensor  # The same for white noise of unit variance.
    waves: Tensor  # The wave vectors of the Fourier features.
    directions: Tensor  # Spread evenly over the sphere.

    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        self.positions, self.traits = StandardScaler(3), StandardScaler(TRAITS)
        for name in ("signal", "noise"):
            self.register_buffer(name, torch.ones(SCALES + 1))
        lengths = torch.logspace(math.log10(0.7), math.log10(6), FREQUENCIES)
        self.register_buffer("waves", nn.functional.normalize(torch.randn(3, FREQUENCIES), dim=0) * lengths)
        turns, heights = torch.arange(DIRECTIONS) * 2.39996, torch.linspace(-0.98, 0.98, DIRECTIONS)
        around = torch.stack([turns.cos(), turns.sin()]) * (1 - heights**2).sqrt()
        self.register_buffer("directions", torch.cat([around, heights[None]]), persistent=False)
        self.slot, self.name = nn.Embedding(slots, width), nn.Embedding(len(VESSEL_NAMES), width)
        for table in (self.slot, self.name):
            table.weight.data *= 0.2
        self.level, self.whole = mlp(6, CONDITION_WIDTH, CONDITION_WIDTH), mlp(width, width, CONDITION_WIDTH + width)
        self.along_trees = _Half(width, 2 * SCALES, TRAITS + 2 + 6, ALONG_TREES)
        self.in_space = _Half(width, 2 * SCALES + 18, 29, IN_SPACE)

    def calibrate(self, forest: PointForest) -> None:
        real = forest.weights[:, 0] > 0
        self.positions.fit(forest.positions[real])
        self.positions.spread.fill_(self.positions.spread.square().mean().sqrt())
        self.traits.fit(forest.traits[real])
        self.traits.spread.clamp_(min=0.3)
        centred = forest.positions - self.positions.mean
        for variances, values in ((self.signal, centred), (self.noise, torch.randn_like(centred))):
            variances.copy_(
                torch.stack([band[real].square().mean() for band in wavelet_bands(forest.smoothed(values))])
            )

    def error_scale(self, level: Tensor) -> Tensor:
        """About how far the estimate is off at these noise levels, which sets the size of the corrections."""
        noise = level**2 * self.noise
        return (self.signal * noise / (self.signal + noise)).sum(1, keepdim=True).sqrt() * 0.7

    def forward(self, noisy: Tensor, level: Tensor, warp: Tensor, forest: PointForest) -> tuple[Tensor, Tensor]:
        """Return the first and the final estimate of the points.

        `level` is a column with each case's noise std, and `warp` one with how much it was augmented, from 0 to 1.
        """
        totals = forest.by_point(self.signal + level**2 * self.noise)[:, :, None].unbind(1)
        smooth, size = forest.smoothed(noisy - self.positions.mean), forest.by_point(self.error_scale(level))
        bands, logs = wavelet_bands(smooth), level.log()
        filtered = self.positions.mean + sum(b * s / t for b, s, t in zip(bands, self.signal, totals, strict=True))
        vectors = [band * total.rsqrt() for band, total in zip(bands[:-1], totals, strict=False)]
        for scale in range(SCALES):
            vectors.append((smooth[scale] - forest.upstream(smooth[scale], scale)) * totals[scale].rsqrt() / 3)
        levels = torch.cat([logs / 2, logs.sin(), logs.cos(), (2 * logs).sin(), (2 * logs).cos(), 2 * warp], 1)
        condition, states = self.level(levels), self.slot(forest.families) + self.name(forest.names)
        features = [self._place(torch.where(forest.given, noisy, filtered)), self.traits(forest.traits).clamp(-5, 5)]
        features += [forest.given, forest.flips[:, :1], forest.by_point(levels)]
        states, shift = self.along_trees(states, vectors, features, condition, forest)
        first = torch.where(forest.given, noisy, filtered + size * shift)

        estimate, whole = first.detach(), self.whole(forest.mean(states))
        condition, states = condition + whole[:, :CONDITION_WIDTH], states + forest.by_point(whole[:, CONDITION_WIDTH:])
        misses = forest.smoothed((noisy - estimate) / forest.by_point(level), 3)
        vectors += [shift.detach(), *(2**scale * misses[scale] for scale in (0, 2, 3))]
        features = [self._place(estimate)]
        for directions, amounts in describe(estimate, self.directions, forest):
            vectors, features = vectors + directions, features + amounts
        states, shift = self.in_space(states, vectors, features, condition, forest)
        return first, torch.where(forest.given, noisy, first + size * shift)

    def _place(self, positions: Tensor) -> Tensor:
        phases = (scaled := self.positions(positions)) @ self.waves
        return torch.cat([scaled, phases.sin(), phases.cos()], 1)


def wavelet_bands(smooth: list[Tensor]) -> list[Tensor]:
    return [fine - coarse for fine, coarse in pairwise(smooth)] + smooth[-1:]
