"""The network of stage 3's diffusion model. From a noisy case it estimates the clean one, seeing all trees at once."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.default.point_arrays import DESCRIPTORS
from PartVesselGen.Logic.generator.default.point_features import (
    GEOMETRIC_SCALARS,
    GEOMETRIC_VECTORS,
    PointFeatures,
    geometric_features,
)
from PartVesselGen.Logic.generator.default.point_forest import SCALES, PointForest
from PartVesselGen.Logic.generator.layers import HAS_BFLOAT16, StandardScaler, mlp

FOURIER_FREQUENCIES = 20
"""The number of random wave vectors with which a position is encoded."""
HULL_DIRECTIONS = 64
"""The number of directions along which a case's convex hull is measured."""
CONDITION_WIDTH = 32
"""The size of the vector, one for each case, that modulates every block."""
FIRST_PASS_SCALES = 0, 2, 4, 1
"""The scale at which each block mixes along the trees, before the points see their neighbours in space."""
FINAL_PASS_SCALES = 0, 1, 3, 0
"""The scale at which each block mixes along the trees, after the points have seen their neighbours in space."""
RESIDUAL_SCALES = 0, 2, 3
"""The scales at which the final pass sees the noise that the first estimate removed."""

_GOLDEN_ANGLE_RAD = 2.39996
_POSITION_FEATURES = 3 + 2 * FOURIER_FREQUENCIES
_LEVEL_FEATURES = 6
_WAVELET_VECTORS = 2 * SCALES


class _MixingBlock(nn.Module):
    """A residual MLP of each point's state and of the states up- and downstream of it, at one scale."""

    def __init__(self, width: int, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.gain = nn.Linear(CONDITION_WIDTH, width)
        self.mix = mlp(3 * width, 2 * width, width)

    def forward(self, states: Tensor, condition: Tensor, forest: PointForest) -> Tensor:
        gains = 1 + self.gain(condition)[:, None]
        normalised = nn.functional.layer_norm(states, states.shape[1:]).to(gains)
        modulated = (forest.by_case(normalised) * gains).flatten(0, 1)
        upstream = forest.upstream(modulated, self.scale)
        downstream = forest.downstream(modulated, self.scale)
        return states + self.mix(torch.cat([modulated, upstream, downstream], 1))


class _CorrectionNetwork(nn.Module):
    """Predicts each point's displacement, as a weighted sum of its input vectors plus a free vector."""

    def __init__(self, width: int, vectors: int, scalars: int, scales: tuple[int, ...]) -> None:
        super().__init__()
        self.embed = nn.Linear(3 * vectors + scalars, width)
        self.blocks = nn.ModuleList(_MixingBlock(width, scale) for scale in scales)
        self.output = nn.Linear(width, vectors + 3)
        self.output.weight.data *= 0.02

    def forward(
        self, states: Tensor, features: PointFeatures, condition: Tensor, forest: PointForest
    ) -> tuple[Tensor, Tensor]:
        """Return the points' new hidden states and their displacements."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training and states.is_cpu and HAS_BFLOAT16):
            states = states + self.embed(torch.cat(features.vectors + features.scalars, 1))
            for block in self.blocks:
                states = block(states, condition, forest)
        weights, free_vector = self.output(states).split([len(features.vectors), 3], 1)
        return states, free_vector + (torch.stack(features.vectors, 2) * weights[:, None]).sum(2)


class Denoiser(nn.Module):
    """A Wiener filter along the trees, and two learned corrections. Only the second sees the neighbours in space."""

    signal: Tensor  # The variance of each wavelet band of the training cases.
    noise: Tensor  # The variance of each wavelet band of unit white noise.
    waves: Tensor  # The wave vectors of the Fourier features.
    hull_directions: Tensor  # Spread evenly over the sphere.

    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        self.positions = StandardScaler(3)
        self.traits = StandardScaler(DESCRIPTORS)  # The scaler of the points' descriptors.
        self.register_buffer("signal", torch.ones(SCALES + 1))
        self.register_buffer("noise", torch.ones(SCALES + 1))
        wavenumbers = torch.logspace(math.log10(0.7), math.log10(6), FOURIER_FREQUENCIES)
        self.register_buffer("waves", nn.functional.normalize(torch.randn(3, FOURIER_FREQUENCIES), dim=0) * wavenumbers)
        self.register_buffer("hull_directions", _fibonacci_sphere(HULL_DIRECTIONS), persistent=False)
        self.slot = nn.Embedding(slots, width)
        self.name = nn.Embedding(len(VESSEL_NAMES), width)
        self.slot.weight.data *= 0.2
        self.name.weight.data *= 0.2
        self.level = mlp(_LEVEL_FEATURES, CONDITION_WIDTH, CONDITION_WIDTH)  # Embeds the noise level.
        self.whole = mlp(width, width, CONDITION_WIDTH + width)  # Embeds the mean state of the whole case.
        self.along_trees = _CorrectionNetwork(
            width,
            vectors=_WAVELET_VECTORS,
            # The 2 are whether the point is fixed and whether its tree is mirrored.
            scalars=_POSITION_FEATURES + DESCRIPTORS + 2 + _LEVEL_FEATURES,
            scales=FIRST_PASS_SCALES,
        )
        self.in_space = _CorrectionNetwork(
            width,
            # The 1 is the first pass's displacement.
            vectors=_WAVELET_VECTORS + 1 + len(RESIDUAL_SCALES) + GEOMETRIC_VECTORS,
            scalars=_POSITION_FEATURES + GEOMETRIC_SCALARS,
            scales=FINAL_PASS_SCALES,
        )

    @property
    def is_calibrated(self) -> bool:
        """Whether `calibrate` has replaced the initial band variances, which are all 1."""
        return not (self.signal == 1).all()

    @property
    def descriptor_stds(self) -> Tensor:
        return self.traits.spread

    def calibrate(self, forest: PointForest) -> None:
        """Fit the input scalers and the Wiener filter to the training cases."""
        is_real = forest.weights[:, 0] > 0
        self.positions.fit(forest.positions[is_real])
        self.positions.spread.fill_(self.positions.spread.square().mean().sqrt())  # One scale for all three axes.
        self.traits.fit(forest.descriptors[is_real])
        self.traits.spread.clamp_(min=0.3)

        def band_variances(values: Tensor) -> Tensor:
            return torch.stack([band[is_real].square().mean() for band in _wavelet_bands(forest.smoothed(values))])

        centred = forest.positions - self.positions.mean
        self.signal.copy_(band_variances(centred))
        self.noise.copy_(band_variances(torch.randn_like(centred)))

    def error_scale(self, level: Tensor) -> Tensor:
        """Return the approximate error of an estimate at these noise levels, which sets the size of the corrections."""
        noise = level**2 * self.noise
        wiener_errors = self.signal * noise / (self.signal + noise)
        return wiener_errors.sum(1, keepdim=True).sqrt() * 0.7

    def forward(self, noisy: Tensor, level: Tensor, warp: Tensor, forest: PointForest) -> tuple[Tensor, Tensor]:
        """Return the first and the final estimate of the clean points.

        `level` is a column with each case's noise std, and `warp` one with how much it was augmented, from 0 to 1.
        """
        filtered, wavelet_vectors = self._wiener_filter(noisy, level, forest)
        error_scale = forest.by_point(self.error_scale(level))
        level_features = _level_features(level, warp)
        condition = self.level(level_features)
        states = self.slot(forest.families) + self.name(forest.names)

        # The first pass mixes along the trees alone.
        scalars = [
            self._position_features(torch.where(forest.is_fixed, noisy, filtered)),
            self.traits(forest.descriptors).clamp(-5, 5),
            forest.is_fixed,
            forest.mirror_signs[:, :1],
            forest.by_point(level_features),
        ]
        states, first_shift = self.along_trees(states, PointFeatures(wavelet_vectors, scalars), condition, forest)
        first = torch.where(forest.is_fixed, noisy, filtered + error_scale * first_shift)

        # The final pass also sees a summary of the whole case, and the geometry of the first estimate.
        summary = self.whole(forest.mean(states))
        condition = condition + summary[:, :CONDITION_WIDTH]
        states = states + forest.by_point(summary[:, CONDITION_WIDTH:])
        estimate = first.detach()
        residuals = forest.smoothed((noisy - estimate) / forest.by_point(level), max(RESIDUAL_SCALES))
        residual_vectors = [2**scale * residuals[scale] for scale in RESIDUAL_SCALES]
        vectors = [*wavelet_vectors, first_shift.detach(), *residual_vectors]
        features = PointFeatures(vectors, [self._position_features(estimate)])
        features += geometric_features(estimate, self.hull_directions, forest)
        _, final_shift = self.in_space(states, features, condition, forest)
        return first, torch.where(forest.is_fixed, noisy, first + error_scale * final_shift)

    def _wiener_filter(self, noisy: Tensor, level: Tensor, forest: PointForest) -> tuple[Tensor, list[Tensor]]:
        """Return the Wiener estimate of the clean points, and the networks' input vectors.

        The input vectors are the standardised wavelet band and the standardised tangent at each scale.
        """
        # For each wavelet band, a column with its variance (signal plus noise) at each point.
        variances = forest.by_point(self.signal + level**2 * self.noise)[:, :, None].unbind(1)
        pyramid = forest.smoothed(noisy - self.positions.mean)
        bands = _wavelet_bands(pyramid)
        shrunk = [band * signal / total for band, signal, total in zip(bands, self.signal, variances, strict=True)]
        vectors = [bands[scale] * variances[scale].rsqrt() for scale in range(SCALES)]
        for scale in range(SCALES):
            tangents = pyramid[scale] - forest.upstream(pyramid[scale], scale)
            vectors.append(tangents * variances[scale].rsqrt() / 3)
        return self.positions.mean + sum(shrunk), vectors

    def _position_features(self, positions: Tensor) -> Tensor:
        """Return the standardised positions and their Fourier features."""
        scaled = self.positions(positions)
        phases = scaled @ self.waves
        return torch.cat([scaled, phases.sin(), phases.cos()], 1)


def _level_features(level: Tensor, warp: Tensor) -> Tensor:
    """Encode each case's log noise std, with its Fourier features, and its `warp` as `_LEVEL_FEATURES` columns."""
    logs = level.log()
    return torch.cat([logs / 2, logs.sin(), logs.cos(), (2 * logs).sin(), (2 * logs).cos(), 2 * warp], 1)


def _wavelet_bands(pyramid: list[Tensor]) -> list[Tensor]:
    """Return the differences between successive smoothings, and then the smoothest. They sum to the original."""
    return [fine - coarse for fine, coarse in pairwise(pyramid)] + pyramid[-1:]


def _fibonacci_sphere(count: int) -> Tensor:
    """Return unit vectors, as columns, that are spread evenly over the sphere."""
    azimuths = torch.arange(count) * _GOLDEN_ANGLE_RAD
    heights = torch.linspace(-0.98, 0.98, count)
    horizontal = torch.stack([azimuths.cos(), azimuths.sin()]) * (1 - heights**2).sqrt()
    return torch.cat([horizontal, heights[None]])
