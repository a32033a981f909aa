"""The small conditional networks that stage 1 samples from at each node: attribute VAEs and two classifiers."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.layers import StandardScaler, fill_buffer, mix_noise, mlp, reparameterize, to_array
from PartVesselGen.Logic.measures.cohort_quantiles import rounded_outwards

PRIOR_COMPONENTS = 5
"""The number of Gaussians in the prior of an attribute's latent."""
DECODER_STD = 0.06
"""Std of the decoder's likelihood for standardised values. It is fixed and small to prevent posterior collapse."""
DROPOUT = 0.1
CONTEXT_NOISE_STD = 0.17
"""The noise that is added to the standardised context features in training."""
MAX_CONTEXT_STDS = 5.0
"""Standardised context features are clamped to this range."""
MAX_NOISE_STDS = 2.8
"""The standard normal noise that stages 1 and 2 sample with is clamped to plus or minus this value."""
UNSEEN_LOGIT_PENALTY = 30
"""Subtracted from the logit of a pair of child vessel labels that no such fork had in training.

This makes the pair's probability negligible, yet keeps the softmax defined if every pair is penalised.
"""


class ContextMlp(nn.Module):
    """An MLP from a node's context features and its tree's code (latent and slot embedding) to a distribution."""

    def __init__(self, context_size: int, code_size: int, width: int, outputs: int) -> None:
        super().__init__()
        self.scaler = StandardScaler(context_size)
        self.hidden = nn.Sequential(
            nn.Linear(context_size + code_size, width),
            nn.SiLU(),
            nn.Dropout(DROPOUT),
            nn.Linear(width, width),
            nn.SiLU(),
        )
        self.output = nn.Linear(width, outputs)

    def forward(self, context: Tensor, code: Tensor) -> Tensor:
        scaled = self.scaler(context).clamp(-MAX_CONTEXT_STDS, MAX_CONTEXT_STDS)
        if self.training:
            scaled = scaled + CONTEXT_NOISE_STD * torch.randn_like(scaled)
        return self.output(self.hidden(torch.cat([scaled, code], 1)))


class _NearLinearMap(nn.Module):
    """A linear layer plus a small nonlinear residual."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(size, size)
        self.bend = mlp(size, 16, size)
        nn.init.orthogonal_(self.linear.weight)

    def forward(self, values: Tensor) -> Tensor:
        return self.linear(values) + 0.3 * self.bend(values)


@dataclass(frozen=True)
class _GaussianMixture:
    """One mixture for each node. The tensors are indexed by node and component."""

    log_weights: Tensor
    means: Tensor
    whitening: Tensor
    """Triangular matrices that map an offset from the mean to standard normal noise."""

    def evaluate(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Return each component's weighted log density at the latents, and the latents whitened by each component."""
        whitened = (self.whitening * (latents[:, None] - self.means)[:, :, None]).sum(3)
        log_determinants = self.whitening.diagonal(dim1=2, dim2=3).log().sum(2)
        return self.log_weights + log_determinants - whitened.square().sum(2) / 2, whitened


class NodeVae(nn.Module):
    """A conditional VAE for one node attribute, with a Gaussian mixture prior predicted from the node's context.

    The paper's decoder is deterministic below the root, so it regresses to the mean and its trees shrink.
    """

    limits: Tensor  # The lowest and the highest values that may be sampled.

    def __init__(self, size: int, context_size: int, code_size: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.scaler = StandardScaler(size)
        self.register_buffer("limits", torch.zeros(2, size))
        self.encoder = _NearLinearMap(size)
        self.decoder = _NearLinearMap(size)
        self.decoder.linear.weight.data.copy_(self.encoder.linear.weight.T)
        self.log_spread = nn.Parameter(torch.full((size,), math.log(DECODER_STD)))  # The posterior's log std.
        self.prior = ContextMlp(context_size, code_size, width, PRIOR_COMPONENTS * (1 + 2 * size + size**2))

    def calibrate(self, values: Tensor, context: Tensor) -> None:
        """Fit the scalers and the limits to the training examples, if there are any."""
        if len(values):
            self.scaler.fit(values)
            self.prior.scaler.fit(context)
        self.fit_limits(values)

    def fit_limits(self, values: Tensor) -> None:
        if len(values):
            fill_buffer(self.limits, rounded_outwards(to_array(values.amin(0)), to_array(values.amax(0))))

    def _prior_mixture(self, context: Tensor, code: Tensor) -> _GaussianMixture:
        """Predict each node's latent prior. Each component has a weight, a mean and a triangular whitening matrix."""
        size = self.size
        outputs = self.prior(context, code).unflatten(1, (PRIOR_COMPONENTS, -1))
        logits, means, log_scales, shears = outputs.split([1, size, size, size**2], 2)
        unit_triangles = shears.unflatten(2, (size, size)).tril(-1) + torch.eye(size).to(shears)
        log_weights = logits[..., 0].log_softmax(1)
        return _GaussianMixture(log_weights, means, unit_triangles * log_scales.clamp(-3, 4).exp()[..., None])

    def loss(self, values: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """Return the negative evidence lower bound (ELBO), summed over the nodes, up to a constant."""
        scaled = self.scaler(values)
        latents = reparameterize(torch.cat([self.encoder(scaled), self.log_spread.expand_as(scaled)], 1))
        reconstruction_error = ((self.decoder(latents) - scaled) / DECODER_STD).square().sum() / 2
        entropy = len(values) * (self.log_spread - math.log(DECODER_STD) + 0.5).sum()
        log_densities, _ = self._prior_mixture(context, code).evaluate(latents)
        return reconstruction_error - entropy - log_densities.logsumexp(1).sum()

    def encode(self, values: Tensor) -> Tensor:
        """Return the posterior mean of each node's latent."""
        return self.encoder(self.scaler(values))

    def decode(self, context: Tensor, code: Tensor, draws: Tensor, known: Tensor, variation: Tensor) -> Tensor:
        """Sample candidate values for each node.

        Args:
            context: Each node's context features.
            code: The code of each node's tree.
            draws: For each node and candidate, two uniform numbers and then `size` normal ones.
            known: A patient's latents, from `encode`.
            variation: For each node, from 0, which reproduces the known latent, to 1, which ignores it.
        """
        prior = self._prior_mixture(context, code)
        variation = variation[:, None]
        nodes = torch.arange(len(prior.means))[:, None]
        log_densities, whitened = prior.evaluate(known)

        # Keep the patient's most likely mixture component, or with probability variation^2 draw a new one.
        known_components = log_densities.argmax(1, keepdim=True)
        fresh_components = sample_categorical(prior.log_weights[:, None], draws[..., 0])
        components = torch.where(draws[..., 1] < variation**2, fresh_components, known_components)
        fresh_noise = draws[..., 2:].clamp(-MAX_NOISE_STDS, MAX_NOISE_STDS)
        noise = mix_noise(whitened[nodes, known_components], fresh_noise, variation[..., None])
        # Undo the chosen component's whitening, which turns the noise into an offset from its mean.
        offsets = (torch.linalg.inv(prior.whitening)[nodes, components] * noise[..., None, :]).sum(-1)
        values = self._decode_latents(prior.means[nodes, components] + offsets)

        # A patient may lie outside the training cohort's limits. They widen to that value as the variation falls to 0.
        known_values = self._decode_latents(known)
        overshoot = ((known_values - known_values.clamp(*self.limits)) * (1 - variation**2))[:, None]
        return values.clamp(self.limits[0] + overshoot.clamp(max=0), self.limits[1] + overshoot.clamp(min=0))

    def _decode_latents(self, latents: Tensor) -> Tensor:
        return self.scaler.inverse(self.decoder(latents))


def sample_categorical(log_weights: Tensor, uniform: Tensor) -> Tensor:
    """Sample a class from each row of log probabilities, by inverting the CDF at a uniform number."""
    return (log_weights.exp().cumsum(-1)[..., :-1] < uniform[..., None]).sum(-1)


class TipSplitClassifier(nn.Module):
    """Predicts how many of a fork's tips go to its smaller child."""

    def __init__(self, context_size: int, code_size: int, width: int) -> None:
        super().__init__()
        self.reader = ContextMlp(context_size, code_size, width, 6)

    def forward(self, tips: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """Return log probabilities of 1, 2, ... tips. The logits weight six basis functions, so any fork size works."""
        counts = torch.arange(1, int(tips.max()) // 2 + 1).to(context)
        balance = 2 * counts / tips[:, None]  # It is 1 for an even split.
        basis = torch.broadcast_tensors(counts == 1, counts == 2, balance == 1, counts.log(), balance, balance**2)
        logits = (torch.stack(basis, 2) * self.reader(context, code)[:, None]).sum(2)
        return logits.masked_fill(balance > 1, -torch.inf).log_softmax(1)


class NameClassifier(nn.Module):
    """Predicts the vessel labels (such as LAD and LCx) of a fork's two children. Each pair of labels is one class.

    A fork's type is its own label and which of its children are tips, as one index (see `fork_types`).
    """

    seen: Tensor  # For each fork type, a mask of the pairs of child labels that occurred in training.
    firsts: Tensor  # For each slot, the most common label of a tree's first segment.

    def __init__(self, names: int, slots: int, context_size: int, code_size: int, width: int) -> None:
        super().__init__()
        self.reader = ContextMlp(context_size, code_size, width, names**2)
        self.register_buffer("seen", torch.zeros(4 * names, names**2, dtype=torch.bool))
        self.register_buffer("firsts", torch.zeros(slots, dtype=torch.long))

    def forward(self, fork_types: Tensor, context: Tensor, code: Tensor) -> Tensor:
        """Return log probabilities of the pairs of child labels, penalising those unseen for the fork's type."""
        logits = self.reader(context, code)
        for is_allowed in (self.seen[fork_types], self._plausible_pairs()[fork_types]):
            logits = torch.where(is_allowed, logits, logits - UNSEEN_LOGIT_PENALTY)
        return logits.log_softmax(1)

    def _plausible_pairs(self) -> Tensor:
        """Return the mask that an unseen fork type falls back on, shaped like `seen`.

        It allows any pair of child labels that was seen under the parent's label, as long as a child that is a tip
        gets a label that some tip had in training.
        """
        names = len(self.seen) // 4
        # The axes are the parent's name, whether the left and the right child are tips, and the children's names.
        seen = self.seen.view(names, 2, 2, names, names)
        is_tip_name = seen[:, 1].any(dim=(0, 1, 3)) | seen[:, :, 1].any(dim=(0, 1, 2))
        suits_child = torch.stack([torch.ones_like(is_tip_name), is_tip_name])  # For a fork, and for a tip.
        seen_under_parent = seen.any(dim=(1, 2), keepdim=True)
        plausible = seen_under_parent & suits_child[:, None, :, None] & suits_child[None, :, None, :]
        return plausible.view_as(self.seen)
