"""Stage 2: a transformer VAE over a segment's points, conditioned on its descriptor C."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import Specimen
from PartVesselGen.Logic.generator.key_graph import take_apart
from PartVesselGen.Logic.generator.layers import Scaler, as_noise, divergence, draw, mlp
from PartVesselGen.Logic.generator.paper.stage3_assembly import pin_ends
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.tensors import to_array, to_tensor
from PartVesselGen.Logic.generator.transformer import SequenceDecoder, SequenceEncoder
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

KL_WEIGHT = 0.001
LENGTH_WEIGHT = 0.01
"""The paper gives no weights. Unweighted, the count's cross-entropy drowns the error of the points."""

MIN_POINTS = 4
HARMONICS = 8
MAX_TORTUOSITY = 10
"""Segments longer than this many chords are nearly loops, and blow up when scaled to a unit chord."""


class SegmentVae(Stage):
    """A token is a point: x, y, z and radius. Longer segments have more points."""

    radius_range: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.most_points, self.latent_size = settings.segment_points, settings.segment_latent
        width = settings.segment_width
        self.point_scaler, self.descriptor_scaler = Scaler(4), Scaler(4)
        self.register_buffer("radius_range", torch.zeros(2))
        self.encoder = SequenceEncoder(settings, self.most_points, 4, 4)
        self.decoder = SequenceDecoder(settings, 2 * HARMONICS, 4, 4)
        self.prior = mlp(4, width, 2 * self.latent_size)
        self.point_count = mlp(self.latent_size + 4, width, self.most_points - MIN_POINTS + 1)

    def examples(self, specimens: Sequence[Specimen], training: bool) -> Examples:
        slots, descriptors, segments = [], [], []
        for slot, tree in (item for specimen in specimens for item in specimen):
            graph, parts = take_apart(tree)
            usable = np.flatnonzero((graph.lengths_mm > 0) & (graph.lengths_mm < MAX_TORTUOSITY * graph.scales_mm))
            slots += [slot] * len(usable)
            descriptors.append(graph.descriptors[usable])
            segments += [parts[node] for node in usable]
        return self._tokens(segments, np.concatenate(descriptors), training) | {
            "slots": to_tensor(np.array(slots), self)
        }

    def _tokens(self, segments: Sequence[Floats], descriptors: Floats, training: bool = False) -> Examples:
        """A segment two standard deviations longer than the mean has the most points."""
        lengths, scaler = descriptors[:, 0], self.descriptor_scaler
        long = lengths.mean() + 2 * lengths.std() if training else float(scaler.mean[0] + 2 * scaler.spread[0])
        counts = np.clip(np.ceil(lengths / long * self.most_points), MIN_POINTS, self.most_points).astype(int)
        points = np.zeros((len(segments), self.most_points, 4))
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
        self.radius_range.copy_(to_tensor(np.percentile(to_array(points[:, 3]), [1, 100]), self))

    def losses(self, examples: Examples, chosen: Ints) -> dict[str, Tensor]:
        """Equation 5."""
        truth, counts = self.point_scaler(examples["points"][chosen]), examples["counts"][chosen]
        condition, padding = self.descriptor_scaler(examples["descriptors"][chosen]), self._padding(counts)
        posterior = self.encoder(truth, condition, padding)
        latents = draw(posterior)
        logits = self.point_count(torch.cat([latents, condition], 1))
        return {
            "points": (self._points(latents, condition, counts) - truth)[~padding].square().mean(),
            "length": LENGTH_WEIGHT * nn.functional.cross_entropy(logits, counts - MIN_POINTS),
            "KL": KL_WEIGHT * divergence(posterior, self.prior(condition)).mean(),
        }

    def _padding(self, counts: Tensor) -> Tensor:
        return torch.arange(self.most_points, device=counts.device) >= counts[:, None]

    def _points(self, latents: Tensor, condition: Tensor, counts: Tensor) -> Tensor:
        steps = torch.arange(self.most_points).to(latents) / (counts[:, None] - 1)
        phases = steps[..., None] * torch.pi * torch.arange(1, HARMONICS + 1).to(latents)
        places = torch.cat([phases.sin(), phases.cos()], -1)
        return self.decoder(latents, condition, places, self._padding(counts))

    def encode(self, segments: Sequence[Floats], descriptors: Floats) -> Floats:
        """Each segment's latent, as noise under its prior."""
        tokens = self._tokens(segments, descriptors)
        condition = self.descriptor_scaler(tokens["descriptors"])
        posterior = self.encoder(self.point_scaler(tokens["points"]), condition, self._padding(tokens["counts"]))
        return to_array(as_noise(posterior[:, : self.latent_size], self.prior(condition)))

    def sample(self, descriptors: Floats, noise: Floats) -> list[Floats]:
        # A descriptor that never varied in training would otherwise be thousands of deviations out.
        condition = self.descriptor_scaler(to_tensor(descriptors, self)).clamp(-10, 10)
        latents = draw(self.prior(condition), to_tensor(noise, self))
        counts = self.point_count(torch.cat([latents, condition], 1)).argmax(1) + MIN_POINTS
        points = self.point_scaler.undo(self._points(latents, condition, counts))
        points[..., 3] = points[..., 3].clamp(*self.radius_range)
        return [pin_ends(rows[:count]) for rows, count in zip(to_array(points), to_array(counts), strict=True)]
