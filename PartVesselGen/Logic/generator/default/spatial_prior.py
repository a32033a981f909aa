"""A density over where each kind of tree lies. Without it, trees sampled node by node drift out of the organ."""

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.generator.layers import to_array
from PartVesselGen.Logic.vessels import XYZ, Floats, Ints

CENTERLINE_MIXTURE = 0
TIP_THRESHOLDS = 1, 2, 5
"""Minimum tip counts of the subtrees whose tip centroids mixtures 1 to 3 model. Mixture 0 models centerline points."""
COMPONENTS, TREES_PER_COMPONENT, EM_ITERATIONS = 24, 3, 40
MIN_COMPONENT_STD = 1.0
EDGE_PERCENTILE = 15
"""Percentage of the training points that lie outside the territory, the region where the log density is positive."""

_PAIRS = np.triu_indices(3)


class SpatialPrior(nn.Module):
    """Gaussian mixtures over position for each slot, stored as the coefficients of each component's log density."""

    maps: Tensor  # Coefficients by slot, mixture, quadratic term and component.

    def __init__(self, families: Ints) -> None:
        super().__init__()
        self.families = families
        self.register_buffer("maps", torch.zeros(len(families), 1 + len(TIP_THRESHOLDS), 10, COMPONENTS))

    def fit(self, batch: KeyGraphBatch, lines: Floats) -> None:
        self.maps.zero_()
        random, nodes = np.random.default_rng(0), batch.segments
        families, mixtures = self.families[batch.slots_of(nodes)], self.mixture_index(batch.tips[nodes])
        for family in np.unique(families):
            own = nodes[families == family]
            sampled = random.choice(own, 8000, p=batch.lengths[own] / batch.lengths[own].sum())
            groups = [lines[sampled, random.integers(lines.shape[1], size=len(sampled)), XYZ]]
            groups += [batch.centroids[own[mixtures[families == family] == i + 1]] for i in range(len(TIP_THRESHOLDS))]
            max_components = len(np.unique(batch.trees[own])) // TREES_PER_COMPONENT
            for number, points in enumerate(groups):
                # With too few points the coefficients stay zero, which is a flat density.
                if count := min(COMPONENTS, max_components, len(points) // 50):
                    self.maps[family, number] = torch.tensor(_fit_mixture(points[:8000], count, random))

    @staticmethod
    def mixture_index(tips: Ints) -> Ints:
        return np.searchsorted(TIP_THRESHOLDS, tips, side="right")

    def log_density(self, points: Floats, slots: Ints, mixtures: Ints | int) -> Floats:
        """Return the log density at each row's points, offset to be positive inside the territory and 0 at its edge."""
        maps = to_array(self.maps)[self.families[slots], mixtures]
        return _logsumexp(_quadratic_terms(points) @ maps)


def outside_penalty(log_densities: Floats) -> Floats:
    """Return a log weight that is 0 inside the territory and falls with the log density outside it."""
    return np.minimum(log_densities, 0)


def gumbel_argmax(log_weights: Floats, uniform: Floats) -> Ints:
    """Sample one column of each row in proportion to its weight, by the Gumbel-max trick."""
    return (log_weights - np.log(-np.log(uniform))).argmax(axis=1)


def _quadratic_terms(points: Floats) -> Floats:
    products = points[..., _PAIRS[0]] * points[..., _PAIRS[1]]
    return np.concatenate([products, points, np.ones_like(points[..., :1])], axis=-1)


def _logsumexp(logs: Floats) -> Floats:
    top = logs.max(axis=-1)
    return top + np.log(np.exp(logs - top[..., None]).sum(axis=-1))


def _fit_mixture(points: Floats, count: int, random: np.random.Generator) -> Floats:
    """Fit a Gaussian mixture by EM. Returns log density coefficients, offset to give 0 at the territory's edge."""
    terms, seeds = _quadratic_terms(points), random.choice(points, count, replace=False)
    memberships = np.eye(count)[np.linalg.norm(points[:, None] - seeds, axis=2).argmin(axis=1)] + 1e-6
    for _ in range(EM_ITERATIONS):
        weights = memberships.sum(axis=0)
        means = memberships.T @ points / weights[:, None]
        offsets = points - means[:, None]
        covariances = (offsets * memberships.T[..., None]).transpose(0, 2, 1) @ offsets / weights[:, None, None]
        precisions = np.linalg.inv(covariances + MIN_COMPONENT_STD**2 * np.eye(3))
        linear = np.einsum("kij,kj->ki", precisions, means)
        constant = np.log(weights) + (np.linalg.slogdet(precisions)[1] - (linear * means).sum(axis=1)) / 2
        quadratic = -precisions[:, *_PAIRS] * np.where(_PAIRS[0] == _PAIRS[1], 0.5, 1)
        coefficients = np.column_stack([quadratic, linear, constant]).T
        logs = terms @ coefficients
        memberships = np.exp(logs - _logsumexp(logs)[:, None]) + 1e-9
    coefficients[-1] -= np.percentile(_logsumexp(logs), EDGE_PERCENTILE)
    padding = np.repeat(coefficients[:, :1], COMPONENTS - count, axis=1)
    padding[-1] -= 50
    return np.hstack([coefficients, padding])
