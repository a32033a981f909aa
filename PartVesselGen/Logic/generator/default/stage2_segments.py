"""Stage 2 of the default recipe (equation 5): a conditional transformer VAE over a segment's DCT coefficients.

Each token is one low-frequency mode. The decoder predicts its mean and std, and the std of one band of high-frequency
modes. Those are sampled too, as a decoder that predicts only means gives vessels that are too smooth.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from PartVesselGen.Logic.generator import layers
from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.default.key_graph_batch import STEPS, KeyGraphBatch
from PartVesselGen.Logic.generator.default.node_attributes import ExcessLength
from PartVesselGen.Logic.generator.default.node_networks import NOISE_LIMIT
from PartVesselGen.Logic.generator.default.normalisation import Normalisation
from PartVesselGen.Logic.generator.default.segment_dct import coarse_points, present_modes, to_dct
from PartVesselGen.Logic.generator.default.spatial_prior import CENTERLINE_MIXTURE, gumbel_argmax, outside_penalty
from PartVesselGen.Logic.generator.default.stage1_sampling import SamplingState
from PartVesselGen.Logic.generator.layers import to_array, to_tensor
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels import Floats, Ints

TOKENS, SLOT_EMBEDDING, REFINEMENT_STEPS, FITTED_MODES = 6, 4, 40, 16
ADAM: dict[str, Any] = {
    "lr": 0.1,
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
CANDIDATES, OUTSIDE_PENALTY, DENSITY_WEIGHT = 8, 4.0, 0.2
"""Latents sampled per segment, and the weights of the two spatial prior terms that choose among them."""
NOISE_SCALE = 0.9
"""Scales down the decoder's noise. Real fine detail is a few kinks; Gaussian noise of equal power looks too wavy."""
FIXED_STD_MODES, FIXED_STD = 5, 0.18
"""The decoder's std is fixed and small for the lowest direction modes, which forces the latent to encode them."""


class SegmentVae(Stage):
    sizes: Tensor  # The RMS of each DCT coefficient in training.
    bands: Tensor  # A triangular filter bank over the high-frequency modes.

    def __init__(self, settings: Settings, space: Normalisation) -> None:
        super().__init__()
        self.space, self.latent_size = space, settings.segment_latent
        probe = KeyGraphBatch.empty(np.array([1]), np.array([0]), np.ones((1, 3)))
        contexts = _context(probe, probe.segments).shape[1]
        self.scaler, self.slot = layers.StandardScaler(contexts), nn.Embedding(len(space.families), SLOT_EMBEDDING)
        self.register_buffer("sizes", torch.ones(STEPS - 1, 4))
        high = np.log(np.arange(TOKENS + 1, STEPS))
        bands = [np.interp(high, np.linspace(high[0], high[-1], TOKENS), one) for one in np.eye(TOKENS)]
        self.register_buffer("bands", torch.tensor(np.array(bands), dtype=torch.float32), persistent=False)
        self.encoder = layers.SequenceEncoder(settings, TOKENS, 8, contexts + SLOT_EMBEDDING)
        self.decoder = layers.SequenceDecoder(settings, TOKENS, 12, contexts + SLOT_EMBEDDING)
        self.prior = layers.mlp(contexts + SLOT_EMBEDDING, 2 * settings.segment_width, 2 * self.latent_size)

    @property
    def code_size(self) -> int:
        return self.latent_size + 4 * FITTED_MODES

    def examples(self, cases: Sequence[SlottedCase], training: bool) -> Examples:
        return self._examples(*self.space.to_batch(cases, augmented=training))

    def _conditions(self, batch: KeyGraphBatch, nodes: Ints) -> Examples:
        families = self.space.families[batch.slots_of(nodes)]
        return {"slots": to_tensor(families, self), "context": to_tensor(_context(batch, nodes), self)}

    def _examples(self, batch: KeyGraphBatch, lines: Floats) -> Examples:
        nodes = batch.segments
        return self._conditions(batch, nodes) | {
            "spectra": to_tensor(to_dct(batch, nodes, lines[nodes]), self),
            "present": to_tensor(present_modes(batch.lengths[nodes]), self),
        }

    def calibrate(self, examples: Examples) -> None:
        self.scaler.fit(examples["context"])
        power = examples["spectra"].square().sum(0) / examples["present"].sum(0).clamp(min=1)
        self.sizes.copy_(power.sqrt().clamp(min=1e-3))

    def _condition(self, examples: Examples) -> Tensor:
        return torch.cat([self.scaler(examples["context"]).clamp(-5, 5), self.slot(examples["slots"])], 1)

    def _posterior(self, examples: Examples, condition: Tensor) -> Tensor:
        scaled, present = examples["spectra"] / self.sizes, examples["present"][:, TOKENS:].to(self.bands)
        power = self.bands @ scaled[:, TOKENS:].square() / (self.bands @ present + 1e-3)
        return self.encoder(torch.cat([scaled[:, :TOKENS], (power + 0.1).log()], 2), condition)

    def _outputs(self, latents: Tensor, condition: Tensor) -> Tensor:
        return self.decoder(latents, condition, torch.eye(TOKENS).to(latents))

    def _likelihood(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and log std of every DCT coefficient, given the decoder's outputs."""
        means, low, high = outputs.chunk(3, 2)
        log_stds = torch.cat([low, self.bands.T @ high], 1).clamp(-3, 3)
        log_stds[:, :FIXED_STD_MODES, :3] = np.log(FIXED_STD)
        return nn.functional.pad(means, (0, 0, 0, STEPS - 1 - TOKENS)), log_stds

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        """Return the loss of equation 5, with a Gaussian likelihood for its MSE and without its length term."""
        batch = {name: values[indices] for name, values in examples.items()}
        condition = self._condition(batch)
        posterior = self._posterior(batch, condition)
        means, log_stds = self._likelihood(self._outputs(layers.reparameterize(posterior), condition))
        errors = ((batch["spectra"] / self.sizes - means) / log_stds.exp()).square() / 2 + log_stds
        return {
            "spectrum": (errors * batch["present"]).sum((1, 2)).mean(),
            "KL": layers.kl_divergence(posterior, self.prior(condition)).mean(),
        }

    def encode(self, batch: KeyGraphBatch, lines: Floats) -> Floats:
        """Return each segment's code: its latent, and then the decoder's noise in the first `FITTED_MODES` modes.

        The latent is the posterior mean, refined by gradient descent. The noise makes up what that still misses, which
        is much of a long branch. It is NaN in the modes that a segment is too short for.
        """
        examples, known = self._examples(batch, lines), np.zeros((len(lines), self.code_size))
        condition = self._condition(examples)
        latents = self._posterior(examples, condition)[:, : self.latent_size].detach().requires_grad_()
        target, present = (part[:, :TOKENS] for part in (examples["spectra"] / self.sizes, examples["present"]))
        prior = self.prior(condition).detach()
        state = [torch.zeros_like(latents)], [torch.zeros_like(latents)], list[Tensor](), [torch.tensor(0.0)]
        for _ in range(REFINEMENT_STEPS):
            with torch.enable_grad():
                errors = (self._outputs(latents, condition)[..., :4] - target) * present / FIXED_STD
                penalty = 0.1 * layers.latent_to_noise(latents, prior).square().sum()
                loss = errors[:, :FIXED_STD_MODES, :3].square().sum() + penalty
            # The class torch.optim.Adam imports torch's compiler, which would cost every `compare` seconds.
            adam([latents.detach()], list(torch.autograd.grad(loss, latents)), *state, **ADAM)
        means, log_stds = self._likelihood(self._outputs(latents.detach(), condition))
        noise = (examples["spectra"] / self.sizes - means) / (NOISE_SCALE * log_stds.exp())
        noise = noise.masked_fill(~examples["present"].bool(), np.nan)[:, :FITTED_MODES]
        known[batch.segments] = to_array(torch.cat([latents, noise.flatten(1)], 1))
        return known

    def decode(
        self, batch: KeyGraphBatch, nodes: Ints, state: SamplingState, known: Floats, variations: Floats
    ) -> Floats:
        """Sample each segment's DCT coefficients. The spatial prior may choose among several candidate latents."""
        condition, draw = self._condition(self._conditions(batch, nodes)), state.draw_noise
        count = CANDIDATES if state.weighs_candidates else 1
        draws = draw(np.repeat(nodes, count), 1, self.latent_size).reshape(len(nodes), count, -1)
        fresh = to_tensor(draws[..., 1:], self).clamp(-NOISE_LIMIT, NOISE_LIMIT)
        prior = self.prior(condition)
        known_noise = layers.latent_to_noise(to_tensor(np.nan_to_num(known[:, : self.latent_size]), self), prior)[
            :, None
        ]
        noise = layers.mix_noise(known_noise, fresh, to_tensor(variations[:, None, None], self))
        latents = layers.reparameterize(prior[:, None], noise).flatten(0, 1)
        outputs = self._outputs(latents, condition.repeat_interleave(count, 0)).unflatten(0, draws.shape[:2])
        best = self._choose(batch, nodes, outputs, draws[..., 0]) if count > 1 else 0
        means, log_stds = self._likelihood(outputs[np.arange(len(nodes)), best])
        noise = to_tensor(draw(nodes, 0, self.sizes.numel()), self).clamp(-NOISE_LIMIT, NOISE_LIMIT)
        fitted, own = to_tensor(known[:, self.latent_size :], self), noise[:, : 4 * FITTED_MODES]
        own.copy_(torch.where(fitted.isnan(), own, layers.mix_noise(fitted, own, to_tensor(variations[:, None], self))))
        return to_array((means + NOISE_SCALE * log_stds.exp() * noise.view_as(means)) * self.sizes)

    def _choose(self, batch: KeyGraphBatch, nodes: Ints, outputs: Tensor, uniform: Floats) -> Ints:
        points = coarse_points(batch, nodes, to_array(outputs[..., :3] * self.sizes[:TOKENS, :3]))
        flat_points = points.reshape(len(nodes), -1, 3)
        log_densities = self.space.territory.log_density(flat_points, batch.slots_of(nodes), CENTERLINE_MIXTURE)
        log_weights = OUTSIDE_PENALTY * outside_penalty(log_densities) + DENSITY_WEIGHT * log_densities
        return gumbel_argmax(log_weights.reshape(points.shape[:3]).mean(axis=2), uniform)


def _context(batch: KeyGraphBatch, nodes: Ints) -> Floats:
    excess = ExcessLength()
    return np.column_stack([excess.context(batch, nodes), excess.read(batch, nodes), np.log(batch.lengths[nodes] + 1)])
