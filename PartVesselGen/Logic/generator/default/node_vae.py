"""The networks behind one choice at one node."""

import math

import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.layers import Scaler, blend, draw, mlp

COMPONENTS = 5
DECODER_SPREAD = 0.06
"""In standard deviations of the values. It is fixed and small, so the latent must carry the node's geometry."""
DROPOUT = 0.1
CONTEXT_NOISE = 0.17
NOISE_LIMIT = 2.8
CONTEXT_LIMIT = 5.0


class Reader(nn.Module):
    """From a node's context and its tree's code to the parameters of a distribution."""

    def __init__(self, contexts: int, codes: int, width: int, outputs: int) -> None:
        super().__init__()
        self.scaler = Scaler(contexts)
        self.hidden = nn.Sequential(
            nn.Linear(contexts + codes, width), nn.SiLU(), nn.Dropout(DROPOUT), nn.Linear(width, width), nn.SiLU()
        )
        self.output = nn.Linear(width, outputs)

    def forward(self, context: Tensor, code: Tensor) -> Tensor:
        scaled = self.scaler(context).clamp(-CONTEXT_LIMIT, CONTEXT_LIMIT)
        if self.training:
            scaled = scaled + CONTEXT_NOISE * torch.randn_like(scaled)
        return self.output(self.hidden(torch.cat([scaled, code], 1)))


class _Map(nn.Module):
    """A linear map with a small learned bend."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.linear, self.bend = nn.Linear(size, size), mlp(size, 16, size)
        nn.init.orthogonal_(self.linear.weight)

    def forward(self, values: Tensor) -> Tensor:
        return self.linear(values) + 0.3 * self.bend(values)


class NodeVae(nn.Module):
    """A small VAE whose prior is a mixture of Gaussians, set by the node's context.

    The paper's decoder is deterministic below the root, so it averages, and its trees shrink. This one samples.
    """

    limits: Tensor

    def __init__(self, size: int, contexts: int, codes: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.scaler = Scaler(size)
        self.register_buffer("limits", torch.zeros(2, size))
        self.encoder, self.decoder = _Map(size), _Map(size)
        self.decoder.linear.weight.data.copy_(self.encoder.linear.weight.T)
        self.log_spread = nn.Parameter(torch.full((size,), math.log(DECODER_SPREAD)))
        self.prior = Reader(contexts, codes, width, COMPONENTS * (1 + 2 * size + size**2))

    def calibrate(self, values: Tensor, context: Tensor) -> None:
        if len(values):
            self.scaler.fit(values)
            self.prior.scaler.fit(context)
        self.set_limits(values)

    def set_limits(self, values: Tensor) -> None:
        if len(values):
            self.limits.copy_(torch.stack([values.amin(0), values.amax(0)]))

    def _mixture(self, context: Tensor, code: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights, means, and the triangular matrices that whiten each component."""
        size, outputs = self.size, self.prior(context, code).unflatten(1, (COMPONENTS, -1))
        logits, means, scales, shears = outputs.split([1, size, size, size**2], 2)
        whitening = shears.unflatten(2, (size, size)).tril(-1) + torch.eye(size).to(shears)
        return logits[..., 0].log_softmax(1), means, whitening * scales.clamp(-3, 4).exp()[..., None]

    @staticmethod
    def _components(latents: Tensor, weights: Tensor, means: Tensor, whitening: Tensor) -> tuple[Tensor, Tensor]:
        """Each component's log density at the latents, and the latents as that component's noise."""
        noise = (whitening * (latents[:, None] - means)[:, :, None]).sum(3)
        return weights + whitening.diagonal(dim1=2, dim2=3).log().sum(2) - noise.square().sum(2) / 2, noise

    def loss(self, values: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """The summed negative evidence lower bound, less a constant."""
        scaled = self.scaler(values)
        latents = draw(torch.cat([self.encoder(scaled), self.log_spread.expand_as(scaled)], 1))
        error = ((self.decoder(latents) - scaled) / DECODER_SPREAD).square().sum() / 2
        entropy = len(values) * (self.log_spread - math.log(DECODER_SPREAD) + 0.5).sum()
        return error - entropy - self._components(latents, *self._mixture(context, code))[0].logsumexp(1).sum()

    def encode(self, values: Tensor) -> Tensor:
        return self.encoder(self.scaler(values))

    def decode(self, context: Tensor, code: Tensor, chance: Tensor, known: Tensor, variation: Tensor) -> Tensor:
        """Several candidates for each node. Each has in `chance` two uniform numbers and then Gaussian ones.

        `known` is from `encode`, and plays no part at a variation of 1.
        """
        weights, means, whitening = self._mixture(context, code)
        variation, rows = variation[:, None], torch.arange(len(means))[:, None]
        densities, noises = self._components(known, weights, means, whitening)
        own = densities.argmax(1, keepdim=True)
        chosen = torch.where(chance[..., 1] < variation**2, pick(weights[:, None], chance[..., 0]), own)
        noise = blend(noises[rows, own], chance[..., 2:].clamp(-NOISE_LIMIT, NOISE_LIMIT), variation[..., None])
        offsets = (torch.linalg.inv(whitening)[rows, chosen] * noise[..., None, :]).sum(-1)
        return self.scaler.undo(self.decoder(means[rows, chosen] + offsets)).clamp(*self.limits)


def pick(log_weights: Tensor, uniform: Tensor) -> Tensor:
    return (log_weights.exp().cumsum(-1)[..., :-1] < uniform[..., None]).sum(-1)


class TipSplit(nn.Module):
    """How many of a fork's tips go to its lesser child."""

    def __init__(self, contexts: int, codes: int, width: int) -> None:
        super().__init__()
        self.reader = Reader(contexts, codes, width, 6)

    def forward(self, tips: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """Log probabilities of 1, 2 and so on. A few smooth terms serve forks of any size."""
        counts, tips = torch.arange(1, int(tips.max()) // 2 + 1).to(context), tips[:, None]
        shares = 2 * counts / tips
        terms = torch.broadcast_tensors(counts == 1, counts == 2, shares == 1, counts.log(), shares, shares**2)
        logits = (torch.stack(terms, 2) * self.reader(context, code)[:, None]).sum(2)
        return logits.masked_fill(shares > 1, -torch.inf).log_softmax(1)


class Naming(nn.Module):
    """The names of a fork's children, as one number. Only pairs seen under that parent can be drawn."""

    seen: Tensor
    firsts: Tensor

    def __init__(self, names: int, slots: int, contexts: int, codes: int, width: int) -> None:
        super().__init__()
        self.reader = Reader(contexts, codes, width, names**2)
        self.register_buffer("seen", torch.zeros(4 * names, names**2, dtype=torch.bool))
        self.register_buffer("firsts", torch.zeros(slots, dtype=torch.long))

    def forward(self, situations: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """A situation is the parent's name and whether each child is a tip. In one that training never
        met, a pair from another will do, as long as its tips have names that tips have."""
        names = len(self.seen) // 4
        seen = self.seen.view(names, 2, 2, names, names)
        at_tips = seen[:, 1].any(dim=(0, 1, 3)) | seen[:, :, 1].any(dim=(0, 1, 2))
        fits = torch.stack([torch.ones_like(at_tips), at_tips])
        possible = (seen.any(dim=(1, 2), keepdim=True) & fits[:, None, :, None] & fits[None, :, None, :]).view_as(
            self.seen
        )
        return (self.reader(context, code) - 30 * ~self.seen[situations] - 30 * ~possible[situations]).log_softmax(1)
