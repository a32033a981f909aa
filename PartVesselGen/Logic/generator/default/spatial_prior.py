"""Where each kind of tree is found. Growth that sees only its own neighbourhood drifts out of the organ."""

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.default.key_graph_batch import Forest
from PartVesselGen.Logic.generator.tensors import to_array
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

LINES = 0
TIP_CLASSES = 1, 2, 5
"""BlockMap 0 is of centerlines. The others are of the centres of subtrees with at least this many tips."""
COMPONENTS, TREES_PER_COMPONENT, ROUNDS = 24, 3, 40
BLUR = 1.0
EDGE_PERCENTILE = 15
"""This share of real points lies beyond the territory's edge."""

_PAIRS = np.triu_indices(3)


class Territory(nn.Module):
    """Gaussian mixtures, kept as the coefficients of each component's quadratic log density."""

    maps: Tensor

    def __init__(self, families: Ints) -> None:
        super().__init__()
        self.families = families
        self.register_buffer("maps", torch.zeros(len(families), 1 + len(TIP_CLASSES), 10, COMPONENTS))

    def fit(self, forest: Forest, lines: Floats) -> None:
        self.maps.zero_()
        random, nodes = np.random.default_rng(0), forest.segments
        families, classes = self.families[forest.slots[forest.trees[nodes]]], self.classes(forest.tips[nodes])
        for family in np.unique(families):
            own = nodes[families == family]
            drawn = random.choice(own, 8000, p=forest.lengths[own] / forest.lengths[own].sum())
            groups = [lines[drawn, random.integers(lines.shape[1], size=len(drawn)), :3]]
            groups += [
                forest.centres[nodes[(families == family) & (classes == c + 1)]] for c in range(len(TIP_CLASSES))
            ]
            most = len(np.unique(forest.trees[own])) // TREES_PER_COMPONENT
            for number, points in enumerate(groups):
                # A map of too few points stays at zero, and allows everything.
                if count := min(COMPONENTS, most, len(points) // 50):
                    self.maps[family, number] = torch.tensor(_mixture(points[:8000], count, random))

    @staticmethod
    def classes(tips: Ints) -> Ints:
        return np.searchsorted(TIP_CLASSES, tips, side="right")

    def density(self, points: Floats, slots: Ints, classes: Ints | int) -> Floats:
        """For several points in each row: the log density, which is 0 at the territory's edge."""
        maps = to_array(self.maps)[self.families[slots], classes]
        return _log_sum(_terms(points) @ maps)


def wall(densities: Floats) -> Floats:
    """0 inside the territory, and falling outside it."""
    return np.minimum(densities, 0)


def by_weight(log_weights: Floats, uniform: Floats) -> Ints:
    """One column of each row, in proportion to its weight: the best after adding Gumbel noise."""
    return (log_weights - np.log(-np.log(uniform))).argmax(axis=1)


def _terms(points: Floats) -> Floats:
    return np.concatenate(
        [points[..., _PAIRS[0]] * points[..., _PAIRS[1]], points, np.ones_like(points[..., :1])], axis=-1
    )


def _log_sum(logs: Floats) -> Floats:
    top = logs.max(axis=-1)
    return top + np.log(np.exp(logs - top[..., None]).sum(axis=-1))


def _mixture(points: Floats, count: int, random: np.random.Generator) -> Floats:
    """Expectation maximisation. The result is shifted so that the log density is 0 at the territory's edge."""
    terms, seeds = _terms(points), random.choice(points, count, replace=False)
    shares = np.eye(count)[np.linalg.norm(points[:, None] - seeds, axis=2).argmin(axis=1)] + 1e-6
    for _ in range(ROUNDS):
        weights = shares.sum(axis=0)
        means = shares.T @ points / weights[:, None]
        offsets = points - means[:, None]
        covariances = (offsets * shares.T[..., None]).transpose(0, 2, 1) @ offsets / weights[:, None, None]
        precisions = np.linalg.inv(covariances + BLUR**2 * np.eye(3))
        linear = np.einsum("kij,kj->ki", precisions, means)
        constant = np.log(weights) + (np.linalg.slogdet(precisions)[1] - (linear * means).sum(axis=1)) / 2
        quadratic = -precisions[:, *_PAIRS] * np.where(_PAIRS[0] == _PAIRS[1], 0.5, 1)
        coefficients = np.column_stack([quadratic, linear, constant]).T
        logs = terms @ coefficients
        shares = np.exp(logs - _log_sum(logs)[:, None]) + 1e-9
    coefficients[-1] -= np.percentile(_log_sum(logs), EDGE_PERCENTILE)
    spare = np.repeat(coefficients[:, :1], COMPONENTS - count, axis=1)
    spare[-1] -= 50
    return np.hstack([coefficients, spare])
