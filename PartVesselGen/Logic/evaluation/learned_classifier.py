"""A small neural classifier of real against generated vessels, which sees raw geometry and no chosen features."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from PartVesselGen.Logic.evaluation.realism import GENERATED_LABEL, REAL_LABEL, CaseFeatures, subject_auc
from PartVesselGen.Logic.vessels import Floats, Ints, Kind, curves

ANCHORS = 64
"""The number of random centerline points, called anchors, at which each tree is classified."""
NEIGHBOURS = 16
"""Each anchor's description includes this many of the nearest points, from all trees of the case."""
NEIGHBOUR_STRIDE = 4
"""The centerline points are subsampled with this stride before neighbours are sought."""
UPSTREAM_POINTS = 5
"""Each anchor's description includes this many points of its own vessel: 2, 4, 8, 16 and 32 points upstream."""

HIDDEN_SIZE = 32
BATCH_SIZE = 256
EPOCHS = 5
MAX_TRAINING_STEPS = 300
LEARNING_RATE = 0.005


def learned_auc(
    generated: Sequence[CaseFeatures], real: Sequence[CaseFeatures], random: np.random.Generator
) -> tuple[float, float, float]:
    """Return the neural classifier's AUC, cross-validated by patient, and the two ends of its 95% CI.

    A tree's score is the mean of the logits of its anchors.
    """
    inputs = [_classifier_inputs(case, random) for case in (*real, *generated)]
    anchor_parts, neighbour_parts = zip(*inputs, strict=True)
    anchors = _standardised(np.concatenate(anchor_parts))
    neighbours = _standardised(np.concatenate(neighbour_parts))

    def held_out_scores(tree_folds: Ints, labels: Ints) -> Floats:
        folds = range(tree_folds.max() + 1)
        classifiers = _PointClassifiers(len(folds), anchors.shape[-1], neighbours.shape[-1], random)
        with torch.enable_grad():
            classifiers.fit(anchors, neighbours, tree_folds, labels, random)
        # Row i lists the trees of fold i, repeated to fill the row.
        largest_fold = np.bincount(tree_folds).max()
        held_out = np.array([np.resize(np.flatnonzero(tree_folds == fold), largest_fold) for fold in folds])
        scores = np.empty(len(labels))
        with torch.no_grad():
            for trees in held_out.T:
                scores[trees] = classifiers(anchors[trees], neighbours[trees]).mean(1).numpy()
        return scores

    return subject_auc(generated, real, held_out_scores, 1, random)


def _standardised(features: Floats) -> Tensor:
    """Scale each channel of the last axis to zero mean and unit standard deviation."""
    tensor = torch.tensor(features, dtype=torch.float32)
    rows = tensor.flatten(0, -2)
    return (tensor - rows.mean(0)) / (rows.std(0) + 1e-6)


def _classifier_inputs(case: CaseFeatures, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Choose each tree's anchors, and return their features and those of their neighbours."""
    sizes = np.array([len(tree.points_mm) for tree in case.trees])
    starts = np.cumsum(sizes) - sizes
    points = np.concatenate([tree.points_mm for tree in case.trees])
    parents = np.concatenate([tree.parents + start for tree, start in zip(case.trees, starts, strict=True)])
    anchors = starts[:, None] + (random.random((len(sizes), ANCHORS)) * sizes[:, None]).astype(int)
    kinds = [tree.kind for tree in case.trees]
    return _anchor_features(points, parents, anchors, kinds), _neighbour_features(points, parents, anchors)


def _anchor_features(points: Floats, parents: Ints, anchors: Ints, kinds: list[Kind]) -> Floats:
    """Return each anchor's position, its tree's kind and its offsets to points upstream, as (tree, anchor, channel)."""
    one_hot_kinds = np.array([[own is kind for kind in Kind] for own in kinds])
    channels = [points[anchors], one_hot_kinds[:, None].repeat(ANCHORS, axis=1)]
    ancestors = parents
    for _ in range(UPSTREAM_POINTS):
        ancestors = ancestors[ancestors]  # This doubles the number of steps upstream.
        channels.append(points[ancestors[anchors]] - points[anchors])
    return np.concatenate(channels, axis=2)


def _neighbour_features(points: Floats, parents: Ints, anchors: Ints) -> Floats:
    """Return each neighbour's offset, distance, direction and alignment, as (tree, anchor, neighbour, channel)."""
    candidates = np.arange(0, len(points), NEIGHBOUR_STRIDE)
    _, nearest = KDTree(points[candidates]).query(points[anchors], NEIGHBOURS)
    # Where there are too few points, the KD-tree pads its answer with an index past the end.
    neighbours = candidates[nearest.clip(max=len(candidates) - 1)]
    offsets = points[neighbours] - points[anchors, None]
    directions = curves.unit(points - points[parents[parents]])  # Tangents, taken over two steps.
    alignments = directions[neighbours] * directions[anchors, None]
    return np.concatenate([offsets, curves.norm(offsets)[..., None], directions[neighbours], alignments], axis=3)


class _Linears(nn.Module):
    """One linear layer for each fold, initialised as `nn.Linear` is. Its input is (fold, row, channel)."""

    def __init__(self, folds: int, inputs: int, outputs: int, random: np.random.Generator) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.tensor(random.uniform(-bound, bound, (folds, inputs, outputs))).float())
        self.bias = nn.Parameter(torch.tensor(random.uniform(-bound, bound, (folds, 1, outputs))).float())

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)


class _PointClassifiers(nn.Module):
    """A PointNet over each anchor's neighbours, followed by an MLP, for each fold. All folds train in one batch."""

    def __init__(self, folds: int, anchor_channels: int, neighbour_channels: int, random: np.random.Generator) -> None:
        super().__init__()
        self.folds = folds
        self.neighbour_encoder = _Linears(folds, neighbour_channels, HIDDEN_SIZE, random)
        self.head = nn.Sequential(
            _Linears(folds, anchor_channels + 2 * HIDDEN_SIZE, 2 * HIDDEN_SIZE, random),
            nn.SiLU(),
            _Linears(folds, 2 * HIDDEN_SIZE, 2 * HIDDEN_SIZE, random),
            nn.SiLU(),
            _Linears(folds, 2 * HIDDEN_SIZE, 1, random),
        )

    def forward(self, anchors: Tensor, neighbours: Tensor) -> Tensor:
        """Return the logit that each anchor is generated. The inputs are (fold, anchor, [neighbour,] channel)."""
        encoded = self.neighbour_encoder(neighbours.flatten(1, 2)).relu_().view(-1, NEIGHBOURS, 1, HIDDEN_SIZE)
        # Pooling an image whose channels come last trains much faster than `amax`.
        maxima = nn.functional.max_pool2d(encoded.permute(0, 3, 1, 2), (NEIGHBOURS, 1))
        pooled = [each.view(self.folds, -1, HIDDEN_SIZE) for each in (encoded.sum(1) / NEIGHBOURS, maxima)]
        return self.head(torch.cat([anchors, *pooled], 2))[..., 0]

    def fit(
        self, anchors: Tensor, neighbours: Tensor, tree_folds: Ints, labels: Ints, random: np.random.Generator
    ) -> None:
        """Train each fold's classifier on the other folds, in batches with as many real anchors as generated ones."""
        anchor_count = ANCHORS * len(labels) * (self.folds - 1) // self.folds
        steps = min(EPOCHS * anchor_count // BATCH_SIZE + 1, MAX_TRAINING_STEPS)
        half = BATCH_SIZE // 2
        trees = np.empty((steps, self.folds, BATCH_SIZE), int)
        for fold in range(self.folds):
            for label, part in ((REAL_LABEL, np.s_[:half]), (GENERATED_LABEL, np.s_[half:])):
                training = np.flatnonzero((tree_folds != fold) & (labels == label))
                trees[:, fold, part] = random.choice(training, (steps, half))
        batches = torch.from_numpy(trees * ANCHORS + random.integers(ANCHORS, size=trees.shape)).flatten(1)
        targets = torch.cat([torch.zeros(half), torch.ones(half)]).expand(self.folds, -1)
        optimiser = torch.optim.AdamW(self.parameters(), foreach=True)
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            optimiser.zero_grad()
            inputs = [each.flatten(0, 1).index_select(0, batch) for each in (anchors, neighbours)]
            logits = self(*(each.unflatten(0, (self.folds, BATCH_SIZE)) for each in inputs))
            # The folds' losses are summed, so that each trains as it would alone.
            (nn.functional.binary_cross_entropy_with_logits(logits, targets) * self.folds).backward()
            optimiser.step()
