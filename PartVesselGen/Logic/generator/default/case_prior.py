"""The case-level latent: where each tree starts, how many tips it has and where they lie, drawn for all together."""

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor, nn

from PartVesselGen.Logic.generator.default.key_graph_batch import Forest
from PartVesselGen.Logic.generator.tensors import to_array
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

OUTLINE = 11
"""Log tips, then the root, the tips' centre and spread, and the first segment's calibre. The tree's latent follows."""
SCORES = np.linspace(-2, 2, 9)
SCORE_LIMIT = 2.0
SHRINKAGE_CASES = 12
"""Correlations seen in this many cases are believed by half."""


def read_outlines(forest: Forest) -> Floats:
    roots = forest.roots
    parts = np.log(forest.tips[roots]), forest.ends[roots], forest.centres[roots], forest.spreads[roots]
    return np.column_stack([*parts, forest.calibres[roots]])


def planted(outlines: Floats, slots: Ints, normals: Floats) -> Forest:
    forest = Forest.blank(np.maximum(np.rint(np.exp(outlines[:, 0])), 1).astype(int), slots, normals)
    forest.ends[forest.roots] = outlines[:, 1:4]
    for nodes in (forest.roots, forest.roots + 1):
        forest.centres[nodes], forest.calibres[nodes] = outlines[:, 4:7], outlines[:, 10]
        forest.spreads[nodes] = outlines[:, 7:10] * (forest.tips[nodes, None] > 2)
    return forest


class Outlines(nn.Module):
    """A Gaussian copula: each number keeps its own distribution, and their normal scores are correlated."""

    quantiles: Tensor
    correlations: Tensor

    def __init__(self, slots: int, size: int) -> None:
        super().__init__()
        self.register_buffer("quantiles", torch.zeros(slots, size, len(SCORES)))
        self.register_buffer("correlations", torch.eye(slots * size))

    def fit(self, outlines: Floats, slots: Ints, cases: Ints) -> None:
        quantiles = np.zeros(self.quantiles.shape)
        for slot in range(len(quantiles)):
            rows = outlines[slots == slot] if slot in slots else outlines
            quantiles[slot] = np.quantile(rows, norm.cdf(SCORES), axis=0).T + 1e-3 * SCORES
        self.quantiles.copy_(torch.tensor(quantiles))
        table = np.zeros((cases.max() + 1, *quantiles.shape[:2]))
        table[cases, slots] = self.scores(outlines, slots).clip(-SCORE_LIMIT, SCORE_LIMIT)
        table[cases, slots] -= (table.sum(axis=0) / np.bincount(slots, minlength=len(quantiles)).clip(1)[:, None])[
            slots
        ]
        columns = table.reshape(len(table), -1)
        columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-6)
        correlations = columns.T @ columns * len(table) / (len(table) + SHRINKAGE_CASES)
        np.fill_diagonal(correlations, 1)
        self.correlations.copy_(torch.tensor(correlations))

    def scores(self, outlines: Floats, slots: Ints) -> Floats:
        return _piecewise(outlines, to_array(self.quantiles)[slots], SCORES)

    def values(self, scores: Floats, slots: Ints) -> Floats:
        return _piecewise(scores, SCORES, to_array(self.quantiles)[slots])

    def draw(self, slots: Ints, tips: int | None, random: np.random.Generator) -> Floats:
        """Normal scores for one case, given the number of tips if that is fixed."""
        size = self.quantiles.shape[1]
        places = (slots[:, None] * size + np.arange(size)).ravel()
        correlations = to_array(self.correlations)[np.ix_(places, places)] + 1e-3 * np.eye(len(places))
        scores = np.linalg.cholesky(correlations) @ random.normal(size=len(places))
        if tips is not None:
            wanted = self.scores(np.full((len(slots), size), np.log(tips)), slots)[:, 0].clip(-SCORE_LIMIT, SCORE_LIMIT)
            scores += correlations[:, ::size] @ np.linalg.solve(correlations[::size, ::size], wanted - scores[::size])
        return scores.reshape(-1, size).clip(-SCORE_LIMIT, SCORE_LIMIT)


def _piecewise(values: Floats, knots: Floats, heights: Floats) -> Floats:
    """Interpolation with a line of knots for each value, which carries on straight past the ends."""
    knots, heights = np.broadcast_arrays(knots, heights)
    lower = (values[..., None] > knots[..., 1:-1]).sum(axis=-1, keepdims=True)
    x0, x1, y0, y1 = (
        np.take_along_axis(line, lower + step, -1)[..., 0] for line in (knots, heights) for step in (0, 1)
    )
    return y0 + (values - x0) * (y1 - y0) / (x1 - x0)
