"""A small neural classifier of real against generated vessels, which sees raw geometry and no chosen features."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from PartVesselGen.Logic.evaluation.realism import GENERATED_LABEL, REAL_LABEL, CaseFeatures, subject_auc
from PartVesselGen.Logic.generator.layers import mlp
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, Kind, curves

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

    def fit_and_score(is_training: Bools, labels: Ints) -> Floats:
        real_trees = np.flatnonzero(is_training & (labels == REAL_LABEL))
        generated_trees = np.flatnonzero(is_training & (labels == GENERATED_LABEL))
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(int(random.integers(2**31)))
            classifier = _PointClassifier(anchors.shape[-1], neighbours.shape[-1])
            classifier.fit(anchors, neighbours, real_trees, generated_trees, random)
        with torch.no_grad():
            return classifier(anchors[~is_training], neighbours[~is_training]).mean(1).numpy()

    return subject_auc(generated, real, fit_and_score, 1, random)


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


class _PointClassifier(nn.Module):
    """A PointNet over each anchor's neighbours, followed by an MLP. It gives the logit that the anchor is generated."""

    def __init__(self, anchor_channels: int, neighbour_channels: int) -> None:
        super().__init__()
        self.neighbour_encoder = nn.Sequential(nn.Linear(neighbour_channels, HIDDEN_SIZE), nn.ReLU())
        self.head = nn.Sequential(
            mlp(anchor_channels + 2 * HIDDEN_SIZE, 2 * HIDDEN_SIZE, 2 * HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(2 * HIDDEN_SIZE, 1),
        )

    def forward(self, anchors: Tensor, neighbours: Tensor) -> Tensor:
        encoded = self.neighbour_encoder(neighbours)
        return self.head(torch.cat([anchors, encoded.mean(-2), encoded.amax(-2)], -1))[..., 0]

    def fit(
        self, anchors: Tensor, neighbours: Tensor, real_trees: Ints, generated_trees: Ints, random: np.random.Generator
    ) -> None:
        """Train on the trees at these indices, in batches that have as many real anchors as generated ones."""
        anchor_count = ANCHORS * (len(real_trees) + len(generated_trees))
        steps = min(EPOCHS * anchor_count // BATCH_SIZE + 1, MAX_TRAINING_STEPS)
        optimiser = torch.optim.AdamW(self.parameters(), foreach=True)
        half = BATCH_SIZE // 2
        labels = torch.cat([torch.zeros(half), torch.ones(half)])
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            tree_indices = np.concatenate([random.choice(real_trees, half), random.choice(generated_trees, half)])
            anchor_indices = random.integers(ANCHORS, size=BATCH_SIZE)
            optimiser.zero_grad()
            logits = self(anchors[tree_indices, anchor_indices], neighbours[tree_indices, anchor_indices])
            nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
            optimiser.step()
