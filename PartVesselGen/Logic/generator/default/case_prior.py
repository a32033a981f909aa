"""A joint prior over all the trees of a case: their roots, sizes, extents and tree-level latents."""

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.generator.layers import to_array
from PartVesselGen.Logic.measures.cohort_quantiles import private_quantiles
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, Ints

SUMMARY_SIZE = 11
"""Length of a tree summary: log tip count (1), root (3), tip centroid (3), tip log std (3) and first log radius (1)."""
KNOT_SCORES = np.linspace(-2, 2, 9)
SCORE_LIMIT, MAX_TIPS = 2.0, 200_000
LEAST_SPREAD, LEAST_POSITION_SPREAD = 0.25, 2.0
"""For a slot that few cases have, so that its mean is rounded coarsely even if it is one patient's."""
SHRINKAGE_CASES = 12
"""Sample size at which correlations are shrunk halfway to zero."""


def tree_summaries(batch: KeyGraphBatch) -> Floats:
    roots = batch.roots
    parts = np.log(batch.tips[roots]), batch.ends[roots], batch.centroids[roots], batch.log_stds[roots]
    return np.column_stack([*parts, batch.log_radii[roots]])


def batch_from_summaries(summaries: Floats, slots: Ints, normals: Floats) -> KeyGraphBatch:
    """Start a batch of key graphs from tree summaries, filling in only each root and its first segment."""
    if summaries[:, 0].max() > np.log(MAX_TIPS):
        raise InputError(f"a tree would have over {MAX_TIPS:,} tips. Bring its latent nearer to 0.")
    batch = KeyGraphBatch.empty(np.maximum(np.rint(np.exp(summaries[:, 0])), 1).astype(int), slots, normals)
    batch.ends[batch.roots] = summaries[:, 1:4]
    for nodes in (batch.roots, batch.roots + 1):
        batch.centroids[nodes], batch.log_radii[nodes] = summaries[:, 4:7], summaries[:, 10]
        batch.log_stds[nodes] = summaries[:, 7:10] * (batch.tips[nodes, None] > 2)
    return batch


class CasePrior(nn.Module):
    """A Gaussian copula with empirical marginals, over the summaries and latents of all the trees in a case."""

    quantiles: Tensor
    correlations: Tensor

    def __init__(self, slots: int, size: int) -> None:
        super().__init__()
        self.register_buffer("quantiles", torch.zeros(slots, size, len(KNOT_SCORES)))
        self.register_buffer("correlations", torch.eye(slots * size))

    def fit(self, summaries: Floats, slots: Ints, cases: Ints) -> None:
        quantiles, floors = np.zeros(self.quantiles.shape), np.full(summaries.shape[1], LEAST_SPREAD)
        floors[1:7] = LEAST_POSITION_SPREAD
        for slot in range(len(quantiles)):
            rows = summaries[slots == slot] if slot in slots else summaries
            quantiles[slot] = [
                private_quantiles(x, KNOT_SCORES, least) for x, least in zip(rows.T, floors, strict=True)
            ]
        quantiles += 1e-3 * KNOT_SCORES
        self.quantiles.copy_(torch.tensor(quantiles))
        table = np.zeros((cases.max() + 1, *quantiles.shape[:2]))
        table[cases, slots] = self.to_scores(summaries, slots).clip(-SCORE_LIMIT, SCORE_LIMIT)
        means = table.sum(axis=0) / np.bincount(slots, minlength=len(quantiles)).clip(1)[:, None]
        table[cases, slots] -= means[slots]
        columns = table.reshape(len(table), -1)
        columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-6)
        correlations = columns.T @ columns * len(table) / (len(table) + SHRINKAGE_CASES)
        np.fill_diagonal(correlations, 1)
        self.correlations.copy_(torch.tensor(correlations))

    def to_scores(self, summaries: Floats, slots: Ints) -> Floats:
        """Map values to normal scores through each slot's empirical quantiles. `from_scores` is the inverse."""
        return _interpolate(summaries, to_array(self.quantiles)[slots], KNOT_SCORES)

    def from_scores(self, scores: Floats, slots: Ints) -> Floats:
        return _interpolate(scores, KNOT_SCORES, to_array(self.quantiles)[slots])

    def sample(self, slots: Ints, tips: int | None, random: np.random.Generator) -> Floats:
        """Sample normal scores for one case's trees, conditioned on the number of tips if that is given."""
        size = self.quantiles.shape[1]
        indices = (slots[:, None] * size + np.arange(size)).ravel()
        correlations = to_array(self.correlations)[np.ix_(indices, indices)] + 1e-3 * np.eye(len(indices))
        scores = np.linalg.cholesky(correlations) @ random.normal(size=len(indices))
        if tips is not None:
            log_tips = np.full((len(slots), size), np.log(tips))
            target = self.to_scores(log_tips, slots)[:, 0].clip(-SCORE_LIMIT, SCORE_LIMIT)
            scores += correlations[:, ::size] @ np.linalg.solve(correlations[::size, ::size], target - scores[::size])
        return scores.reshape(-1, size).clip(-SCORE_LIMIT, SCORE_LIMIT)


def _interpolate(values: Floats, knots: Floats, heights: Floats) -> Floats:
    """Piecewise linear interpolation with separate knots for each value, extrapolating linearly past the ends."""
    knots, heights = np.broadcast_arrays(knots, heights)
    lower = (values[..., None] > knots[..., 1:-1]).sum(axis=-1, keepdims=True)
    x0, x1, y0, y1 = (np.take_along_axis(line, lower + i, -1)[..., 0] for line in (knots, heights) for i in (0, 1))
    return y0 + (values - x0) * (y1 - y0) / (x1 - x0)
