"""Stage 2: a transformer VAE over a segment's spectrum, conditioned on both end directions, length and calibre.

A token is one of the broad modes. The decoder gives each a mean and a spread, and also a spread for a band of the
fine modes, which are sampled too: a decoder that gives means alone irons out the fine bends.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import Specimen
from PartVesselGen.Logic.generator.default.key_graph_batch import STEPS, Chance, Forest
from PartVesselGen.Logic.generator.default.node_vae import NOISE_LIMIT
from PartVesselGen.Logic.generator.default.shaping import Slack
from PartVesselGen.Logic.generator.default.space import Space
from PartVesselGen.Logic.generator.default.spatial_prior import LINES, by_weight, wall
from PartVesselGen.Logic.generator.default.spectra import present_modes, sketch, to_spectra
from PartVesselGen.Logic.generator.layers import Scaler, as_noise, blend, divergence, draw, mlp
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.tensors import to_array, to_tensor
from PartVesselGen.Logic.generator.transformer import SequenceDecoder, SequenceEncoder
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

TOKENS, SLOT_CODE, REFINEMENTS = 6, 4, 40
CANDIDATES, STRICTNESS, PULL = 8, 4.0, 0.2
"""A candidate's log weight is its mean log density times the pull, and that outside the territory times the rest."""
FINE_SHARE = 0.9
"""Real fine bends come as a few kinks. Gaussian ones of the same power would make the whole vessel wriggle."""
HELD_MODES, HELD_SPREAD = 5, 0.18
"""The decoder's spread for the broadest bends is fixed and small, so the latent must carry them."""


class SegmentVae(Stage):
    sizes: Tensor
    bands: Tensor

    def __init__(self, settings: Settings, space: Space) -> None:
        super().__init__()
        self.space, self.latent_size = space, settings.segment_latent
        probe = Forest.blank(np.array([1]), np.array([0]), np.ones((1, 3)))
        contexts = _context(probe, probe.segments).shape[1]
        self.scaler, self.slot = Scaler(contexts), nn.Embedding(len(space.families), SLOT_CODE)
        self.register_buffer("sizes", torch.ones(STEPS - 1, 4))
        fine = np.log(np.arange(TOKENS + 1, STEPS))
        bands = [np.interp(fine, np.linspace(fine[0], fine[-1], TOKENS), one) for one in np.eye(TOKENS)]
        self.register_buffer("bands", torch.tensor(np.array(bands), dtype=torch.float32), persistent=False)
        self.encoder = SequenceEncoder(settings, TOKENS, 8, contexts + SLOT_CODE)
        self.decoder = SequenceDecoder(settings, TOKENS, 12, contexts + SLOT_CODE)
        self.prior = mlp(contexts + SLOT_CODE, 2 * settings.segment_width, 2 * self.latent_size)

    def examples(self, specimens: Sequence[Specimen], training: bool) -> Examples:
        return self._examples(*self.space.forest(specimens, augmented=training))

    def _conditions(self, forest: Forest, nodes: Ints) -> Examples:
        families = self.space.families[forest.slots[forest.trees[nodes]]]
        return {"slots": to_tensor(families, self), "context": to_tensor(_context(forest, nodes), self)}

    def _examples(self, forest: Forest, lines: Floats) -> Examples:
        nodes = forest.segments
        return self._conditions(forest, nodes) | {
            "spectra": to_tensor(to_spectra(forest, nodes, lines[nodes]), self),
            "present": to_tensor(present_modes(forest.lengths[nodes]), self),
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
        """The mean and log spread of every mode."""
        means, broad, fine = outputs.chunk(3, 2)
        spreads = torch.cat([broad, self.bands.T @ fine], 1).clamp(-3, 3)
        spreads[:, :HELD_MODES, :3] = np.log(HELD_SPREAD)
        return nn.functional.pad(means, (0, 0, 0, STEPS - 1 - TOKENS)), spreads

    def losses(self, examples: Examples, chosen: Ints) -> dict[str, Tensor]:
        """Equation 5, with a likelihood for its squared error. Stage 1 has chosen the length."""
        batch = {name: values[chosen] for name, values in examples.items()}
        condition = self._condition(batch)
        posterior = self._posterior(batch, condition)
        means, spreads = self._likelihood(self._outputs(draw(posterior), condition))
        errors = ((batch["spectra"] / self.sizes - means) / spreads.exp()).square() / 2 + spreads
        return {
            "spectrum": (errors * batch["present"]).sum((1, 2)).mean(),
            "KL": divergence(posterior, self.prior(condition)).mean(),
        }

    def encode(self, forest: Forest, lines: Floats) -> Floats:
        """Each node's latent. The encoder's guess is poor for a vessel unlike its training, so it is refined."""
        examples, known = self._examples(forest, lines), np.zeros((len(lines), self.latent_size))
        condition = self._condition(examples)
        latents = self._posterior(examples, condition)[:, : self.latent_size].detach().requires_grad_()
        wanted, present = (part[:, :TOKENS] for part in (examples["spectra"] / self.sizes, examples["present"]))
        optimiser, prior = torch.optim.Adam([latents], 0.1), self.prior(condition).detach()
        with torch.enable_grad():
            for _ in range(REFINEMENTS):
                errors = (self._outputs(latents, condition)[..., :4] - wanted) * present / HELD_SPREAD
                loss = errors[:, :HELD_MODES, :3].square().sum() + 0.1 * as_noise(latents, prior).square().sum()
                (latents.grad,) = torch.autograd.grad(loss, latents)
                optimiser.step()
        known[forest.segments] = to_array(latents)
        return known

    def decode(self, forest: Forest, nodes: Ints, chance: Chance, known: Floats, variations: Floats) -> Floats:
        """Spectra. Of several latents for each segment, one is taken by how well it keeps to the territory."""
        condition = self._condition(self._conditions(forest, nodes))
        drawn = chance(np.repeat(nodes, CANDIDATES), 1, self.latent_size).reshape(len(nodes), CANDIDATES, -1)
        fresh = to_tensor(drawn[..., 1:], self).clamp(-NOISE_LIMIT, NOISE_LIMIT)
        prior = self.prior(condition)
        noise = blend(
            as_noise(to_tensor(known, self), prior)[:, None], fresh, to_tensor(variations[:, None, None], self)
        )
        latents = draw(prior[:, None], noise).flatten(0, 1)
        outputs = self._outputs(latents, condition.repeat_interleave(CANDIDATES, 0)).unflatten(0, drawn.shape[:2])
        points = sketch(forest, nodes, to_array(outputs[..., :3] * self.sizes[:TOKENS, :3]))
        fits = self.space.territory.density(points.reshape(len(nodes), -1, 3), forest.slots[forest.trees[nodes]], LINES)
        best = by_weight((STRICTNESS * wall(fits) + PULL * fits).reshape(points.shape[:3]).mean(axis=2), drawn[..., 0])
        means, spreads = self._likelihood(outputs[np.arange(len(nodes)), best])
        fine = to_tensor(chance(nodes, 0, self.sizes.numel()), self).clamp(-NOISE_LIMIT, NOISE_LIMIT).view_as(means)
        return to_array((means + FINE_SHARE * spreads.exp() * fine) * self.sizes)


def _context(forest: Forest, nodes: Ints) -> Floats:
    slack = Slack()
    return np.column_stack([slack.context(forest, nodes), slack.read(forest, nodes), np.log(forest.lengths[nodes] + 1)])
