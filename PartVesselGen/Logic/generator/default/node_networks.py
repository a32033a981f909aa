"""The small conditional networks that stage 1 samples from at each node: attribute VAEs and two classifiers."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.layers import StandardScaler, mix_noise, mlp, reparameterize, to_array
from PartVesselGen.Logic.measures.cohort_quantiles import rounded_outwards
from PartVesselGen.Logic.vessels import Floats, Ints

COMPONENTS = 5
DECODER_STD = 0.06
"""Std of the decoder's likelihood for standardised values. It is fixed and small to prevent posterior collapse."""
DROPOUT = 0.1
CONTEXT_NOISE = 0.17
NOISE_LIMIT = 2.8
CONTEXT_LIMIT = 5.0


class ContextMlp(nn.Module):
    """An MLP from a node's context features and its tree's code (latent and slot embedding) to a distribution."""

    def __init__(self, contexts: int, codes: int, width: int, outputs: int) -> None:
        super().__init__()
        self.scaler = StandardScaler(contexts)
        self.hidden = nn.Sequential(
            nn.Linear(contexts + codes, width), nn.SiLU(), nn.Dropout(DROPOUT), nn.Linear(width, width), nn.SiLU()
        )
        self.output = nn.Linear(width, outputs)

    def forward(self, context: Tensor, code: Tensor) -> Tensor:
        scaled = self.scaler(context).clamp(-CONTEXT_LIMIT, CONTEXT_LIMIT)
        if self.training:
            scaled = scaled + CONTEXT_NOISE * torch.randn_like(scaled)
        return self.output(self.hidden(torch.cat([scaled, code], 1)))


class _NearLinearMap(nn.Module):
    """A linear layer plus a small nonlinear residual."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.linear, self.bend = nn.Linear(size, size), mlp(size, 16, size)
        nn.init.orthogonal_(self.linear.weight)

    def forward(self, values: Tensor) -> Tensor:
        return self.linear(values) + 0.3 * self.bend(values)


class NodeVae(nn.Module):
    """A conditional VAE for one node attribute, with a Gaussian mixture prior predicted from the node's context.

    The paper's decoder is deterministic below the root, so it regresses to the mean and its trees shrink.
    """

    limits: Tensor

    def __init__(self, size: int, contexts: int, codes: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.scaler = StandardScaler(size)
        self.register_buffer("limits", torch.zeros(2, size))
        self.encoder, self.decoder = _NearLinearMap(size), _NearLinearMap(size)
        self.decoder.linear.weight.data.copy_(self.encoder.linear.weight.T)
        self.log_spread = nn.Parameter(torch.full((size,), math.log(DECODER_STD)))  # The posterior's log std.
        self.prior = ContextMlp(contexts, codes, width, COMPONENTS * (1 + 2 * size + size**2))

    def calibrate(self, values: Tensor, context: Tensor) -> None:
        if len(values):
            self.scaler.fit(values)
            self.prior.scaler.fit(context)
        self.set_limits(values)

    def set_limits(self, values: Tensor) -> None:
        if len(values):
            self.limits.copy_(torch.tensor(rounded_outwards(to_array(values.amin(0)), to_array(values.amax(0)))))

    def _mixture(self, context: Tensor, code: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the prior's log weights, means and triangular whitening matrices, one for each component."""
        size, outputs = self.size, self.prior(context, code).unflatten(1, (COMPONENTS, -1))
        logits, means, scales, shears = outputs.split([1, size, size, size**2], 2)
        whitening = shears.unflatten(2, (size, size)).tril(-1) + torch.eye(size).to(shears)
        return logits[..., 0].log_softmax(1), means, whitening * scales.clamp(-3, 4).exp()[..., None]

    @staticmethod
    def _components(latents: Tensor, weights: Tensor, means: Tensor, whitening: Tensor) -> tuple[Tensor, Tensor]:
        """Return each component's weighted log density at the latents, and the latents whitened by each component."""
        noise = (whitening * (latents[:, None] - means)[:, :, None]).sum(3)
        return weights + whitening.diagonal(dim1=2, dim2=3).log().sum(2) - noise.square().sum(2) / 2, noise

    def loss(self, values: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """Return the negative evidence lower bound (ELBO), summed over the nodes, up to a constant."""
        scaled = self.scaler(values)
        latents = reparameterize(torch.cat([self.encoder(scaled), self.log_spread.expand_as(scaled)], 1))
        error = ((self.decoder(latents) - scaled) / DECODER_STD).square().sum() / 2
        entropy = len(values) * (self.log_spread - math.log(DECODER_STD) + 0.5).sum()
        return error - entropy - self._components(latents, *self._mixture(context, code))[0].logsumexp(1).sum()

    def encode(self, values: Tensor) -> Tensor:
        return self.encoder(self.scaler(values))

    def decode(self, context: Tensor, code: Tensor, draws: Tensor, known: Tensor, variation: Tensor) -> Tensor:
        """Sample candidate values for each node. For each candidate, `draws` has two uniform and then normal numbers.

        `known` holds latents from `encode`. They are reproduced at `variation` 0 and ignored at 1.
        """
        weights, means, whitening = self._mixture(context, code)
        variation, rows = variation[:, None], torch.arange(len(means))[:, None]
        densities, noises = self._components(known, weights, means, whitening)
        own = densities.argmax(1, keepdim=True)
        component = torch.where(draws[..., 1] < variation**2, sample_categorical(weights[:, None], draws[..., 0]), own)
        noise = mix_noise(noises[rows, own], draws[..., 2:].clamp(-NOISE_LIMIT, NOISE_LIMIT), variation[..., None])
        offsets = (torch.linalg.inv(whitening)[rows, component] * noise[..., None, :]).sum(-1)
        # A patient may lie outside the training cohort's limits, which then give way as far as the patient counts.
        patient = self.scaler.inverse(self.decoder(known))
        beyond = ((patient - patient.clamp(*self.limits)) * (1 - variation**2))[:, None]
        low, high = self.limits[0] + beyond.clamp(max=0), self.limits[1] + beyond.clamp(min=0)
        return self.scaler.inverse(self.decoder(means[rows, component] + offsets)).clamp(low, high)


def sample_categorical(log_weights: Tensor, uniform: Tensor) -> Tensor:
    """Sample a class from each row of log probabilities, by inverting the CDF at a uniform number."""
    return (log_weights.exp().cumsum(-1)[..., :-1] < uniform[..., None]).sum(-1)


class TipSplitClassifier(nn.Module):
    """Predicts how many of a fork's tips go to its smaller child."""

    def __init__(self, contexts: int, codes: int, width: int) -> None:
        super().__init__()
        self.reader = ContextMlp(contexts, codes, width, 6)

    def forward(self, tips: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """Return log probabilities of 1, 2, ... tips. The logits weight six basis functions, so any fork size works."""
        counts, tips = torch.arange(1, int(tips.max()) // 2 + 1).to(context), tips[:, None]
        fractions = 2 * counts / tips
        terms = torch.broadcast_tensors(counts == 1, counts == 2, fractions == 1, counts.log(), fractions, fractions**2)
        logits = (torch.stack(terms, 2) * self.reader(context, code)[:, None]).sum(2)
        return logits.masked_fill(fractions > 1, -torch.inf).log_softmax(1)


class NameClassifier(nn.Module):
    """Predicts the vessel names of a fork's two children, as one class for each pair of names."""

    seen: Tensor  # Which name pairs occurred in each situation in training.
    firsts: Tensor  # For each slot, the name of a tree's first segment.

    def __init__(self, names: int, slots: int, contexts: int, codes: int, width: int) -> None:
        super().__init__()
        self.reader = ContextMlp(contexts, codes, width, names**2)
        self.register_buffer("seen", torch.zeros(4 * names, names**2, dtype=torch.bool))
        self.register_buffer("firsts", torch.zeros(slots, dtype=torch.long))

    def forward(self, situations: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """Return log probabilities of the name pairs, masked to those seen in training in the same situation.

        A situation is the parent's name and which children are tips. An unseen one allows any pair seen under that
        parent, as long as tips get names that tips had in training.
        """
        names = len(self.seen) // 4
        seen = self.seen.view(names, 2, 2, names, names)
        at_tips = seen[:, 1].any(dim=(0, 1, 3)) | seen[:, :, 1].any(dim=(0, 1, 2))
        fits = torch.stack([torch.ones_like(at_tips), at_tips])
        possible = seen.any(dim=(1, 2), keepdim=True) & fits[:, None, :, None] & fits[None, :, None, :]
        logits = self.reader(context, code) - 30 * ~self.seen[situations]
        return (logits - 30 * ~possible.view_as(self.seen)[situations]).log_softmax(1)


NoiseSource = Callable[[Ints, int, int], Floats]
"""A function of (sorted nodes, u, g) that draws u uniform and g normal numbers per node, from its case's generator."""
