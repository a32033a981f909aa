"""Stage 2 of the paper (equation 5): a transformer VAE over a segment's points, conditioned on its descriptor C."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator import layers
from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.key_graph import decompose
from PartVesselGen.Logic.generator.layers import to_array, to_tensor
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.measures.cohort_quantiles import rounded_outwards
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Floats, Ints, curves

KL_WEIGHT = 0.001
LENGTH_WEIGHT = 0.01
"""Weight of the point count's cross-entropy. The paper gives none; at 1, this term dominates the points' MSE."""

CHANNELS = 4
"""A point's x, y, z and radius."""
DESCRIPTOR_SIZE = 4
MIN_POINTS = 4
HARMONICS = 8
"""The decoder is told a point's position along its segment by the sines and cosines of this many frequencies."""
MAX_TORTUOSITY = 10
"""Segments with a higher length-to-chord ratio are not trained on, as scaling to a unit chord makes them huge."""


class PaperSegmentVae(Stage):
    """The paper's conditional VAE. Each token is one point (x, y, z, radius), and longer segments have more tokens."""

    radius_range: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.max_points = settings.segment_points
        self.latent_size = settings.segment_latent
        width = settings.segment_width
        self.point_scaler = layers.StandardScaler(CHANNELS)
        self.descriptor_scaler = layers.StandardScaler(DESCRIPTOR_SIZE)
        self.register_buffer("radius_range", torch.zeros(2))
        self.encoder = layers.SequenceEncoder(settings, self.max_points, CHANNELS, DESCRIPTOR_SIZE)
        self.decoder = layers.SequenceDecoder(settings, 2 * HARMONICS, CHANNELS, DESCRIPTOR_SIZE)
        self.prior = layers.mlp(DESCRIPTOR_SIZE, width, 2 * self.latent_size)
        self.point_count = layers.mlp(self.latent_size + DESCRIPTOR_SIZE, width, self.max_points - MIN_POINTS + 1)

    def examples(self, cases: Sequence[SlottedCase], training: bool) -> Examples:
        slots = []
        descriptors = []
        segments = []
        for case in cases:
            for slot, tree in case:
                graph, tree_segments = decompose(tree)
                is_usable = (graph.lengths_mm > 0) & (graph.lengths_mm < MAX_TORTUOSITY * graph.scales_mm)
                descriptors.append(graph.descriptors[is_usable])
                for node in np.flatnonzero(is_usable):
                    slots.append(slot)
                    segments.append(tree_segments[node])
        tokens = self._tokens(segments, np.concatenate(descriptors), training)
        return tokens | {"slots": to_tensor(np.array(slots), self)}

    def _tokens(self, segments: Sequence[Floats], descriptors: Floats, training: bool = False) -> Examples:
        """Resample and pad segments. The point count grows with length, up to the mean length plus two stds."""
        lengths = descriptors[:, 0]
        if training:  # The scaler may not be fitted yet.
            longest = float(lengths.mean() + 2 * lengths.std())
        else:
            longest = float(self.descriptor_scaler.mean[0] + 2 * self.descriptor_scaler.spread[0])
        counts = np.clip(np.ceil(lengths / longest * self.max_points), MIN_POINTS, self.max_points).astype(int)
        points = np.zeros((len(segments), self.max_points, CHANNELS))
        for index, (segment, count) in enumerate(zip(segments, counts, strict=True)):
            points[index, :count] = curves.resample(segment, count)
        return {
            "points": to_tensor(points, self),
            "counts": to_tensor(counts, self),
            "descriptors": to_tensor(descriptors, self),
        }

    def calibrate(self, examples: Examples) -> None:
        points = examples["points"][~self._padding(examples["counts"])]
        self.point_scaler.fit(points)
        self.descriptor_scaler.fit(examples["descriptors"])
        log_range = np.log(np.percentile(to_array(points[:, RADIUS]), [1, 100]))
        self.radius_range.copy_(to_tensor(np.exp(rounded_outwards(*log_range)), self))

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        """Return the loss of equation 5: MSE of the points, cross-entropy of their count, and KL divergence."""
        target = self.point_scaler(examples["points"][indices])
        counts = examples["counts"][indices]
        condition = self.descriptor_scaler(examples["descriptors"][indices])
        padding = self._padding(counts)
        posterior = self.encoder(target, condition, padding)
        latents = layers.reparameterize(posterior)
        logits = self.point_count(torch.cat([latents, condition], 1))
        return {
            "points": (self._decode_points(latents, condition, counts) - target)[~padding].square().mean(),
            "length": LENGTH_WEIGHT * nn.functional.cross_entropy(logits, counts - MIN_POINTS),
            "KL": KL_WEIGHT * layers.kl_divergence(posterior, self.prior(condition)).mean(),
        }

    def _padding(self, counts: Tensor) -> Tensor:
        """Return the mask of the tokens that lie past each sequence's end."""
        return torch.arange(self.max_points, device=counts.device) >= counts[:, None]

    def _decode_points(self, latents: Tensor, condition: Tensor, counts: Tensor) -> Tensor:
        """Return the standardised x, y, z and radius of each segment's points, padded to `max_points`."""
        fractions = torch.arange(self.max_points).to(latents) / (counts[:, None] - 1)
        phases = fractions[..., None] * torch.pi * torch.arange(1, HARMONICS + 1).to(latents)
        positions = torch.cat([phases.sin(), phases.cos()], -1)
        return self.decoder(latents, condition, positions, self._padding(counts))

    def encode(self, segments: Sequence[Floats], descriptors: Floats) -> Floats:
        """Return each segment's posterior mean, expressed as standard normal noise under its conditional prior."""
        tokens = self._tokens(segments, descriptors)
        condition = self.descriptor_scaler(tokens["descriptors"])
        posterior = self.encoder(self.point_scaler(tokens["points"]), condition, self._padding(tokens["counts"]))
        return to_array(layers.latent_to_noise(posterior[:, : self.latent_size], self.prior(condition)))

    def sample(self, descriptors: Floats, noise: Floats) -> list[Floats]:
        """Decode a normalised segment for each descriptor, from standard normal noise."""
        # Clamped, as a descriptor that was constant in training would be standardised to a huge value.
        condition = self.descriptor_scaler(to_tensor(descriptors, self)).clamp(-10, 10)
        latents = layers.reparameterize(self.prior(condition), to_tensor(noise, self))
        counts = self.point_count(torch.cat([latents, condition], 1)).argmax(1) + MIN_POINTS
        points = self.point_scaler.inverse(self._decode_points(latents, condition, counts))
        points[..., RADIUS] = points[..., RADIUS].clamp(*self.radius_range)
        return [pin_ends(rows[:count]) for rows, count in zip(to_array(points), to_array(counts), strict=True)]


def pin_ends(segment: Floats) -> Floats:
    """Shear a decoded segment so that it runs exactly from (0, 0, 0) to (1, 0, 0)."""
    fraction = np.linspace(0, 1, len(segment))[:, None]
    pinned = segment.copy()
    pinned[:, XYZ] -= (1 - fraction) * segment[0, XYZ] + fraction * (segment[-1, XYZ] - [1, 0, 0])
    return pinned
