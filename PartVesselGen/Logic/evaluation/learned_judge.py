"""A small network that learns to tell generated from real vessels by their raw geometry, with no chosen statistics."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from PartVesselGen.Logic.evaluation.realism import CaseFeatures, subject_auc
from PartVesselGen.Logic.generator.layers import mlp
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, Kind, curves

ANCHORS, NEIGHBOURS, NEIGHBOUR_STRIDE = 64, 16, 4
"""A tree is seen from this many of its points. Each sees the nearest of every fourth point of the case."""
UPSTREAM = 2, 4, 8, 16, 32
"""A point also sees its own vessel, this many points upstream."""
WIDTH, MAX_STEPS, BATCH, PASSES, LEARNING_RATE = 32, 300, 256, 5, 0.005


def learned_auc(
    generated: Sequence[CaseFeatures], real: Sequence[CaseFeatures], random: np.random.Generator
) -> tuple[float, float, float]:
    """Return the AUC of the network's mean verdict on each tree, cross-validated by subject, and its 95% CI."""
    views = [_views(case, random) for case in (*real, *generated)]
    own, around = (torch.tensor(np.concatenate(parts), dtype=torch.float32) for parts in zip(*views, strict=True))
    own, around = ((each - each.flatten(0, -2).mean(0)) / (each.flatten(0, -2).std(0) + 1e-6) for each in (own, around))

    def verdicts(is_training: Bools, labels: Ints) -> Floats:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(int(random.integers(2**31)))
            judge = _Judge(own.shape[-1], around.shape[-1])
            judge.fit(own, around, [np.flatnonzero(is_training & (labels == label)) for label in (0, 1)], random)
        with torch.no_grad():
            return judge(own[~is_training], around[~is_training]).mean(1).numpy()

    return subject_auc(generated, real, verdicts, 1, random)


def _views(case: CaseFeatures, random: np.random.Generator) -> tuple[Floats, Floats]:
    """For each tree and anchor: its place, kind and course, and the offsets and directions of the points around it."""
    sizes = np.array([len(tree.points_mm) for tree in case.trees])
    starts, points = np.cumsum(sizes) - sizes, np.concatenate([tree.points_mm for tree in case.trees])
    parents = np.concatenate([tree.parents + start for tree, start in zip(case.trees, starts, strict=True)])
    anchors = starts[:, None] + (random.random((len(sizes), ANCHORS)) * sizes[:, None]).astype(int)
    course, ancestors = [], parents
    for _ in UPSTREAM:
        ancestors = ancestors[ancestors]
        course.append(points[ancestors[anchors]] - points[anchors])
    kinds = np.array([[tree.kind is kind for kind in Kind] for tree in case.trees])[:, None].repeat(ANCHORS, axis=1)
    sparse = np.arange(0, len(points), NEIGHBOUR_STRIDE)
    nearest = sparse[KDTree(points[sparse]).query(points[anchors], NEIGHBOURS)[1].clip(max=len(sparse) - 1)]
    offsets, directions = points[nearest] - points[anchors, None], curves.unit(points - points[parents[parents]])
    own_direction = np.broadcast_to(directions[anchors, None], offsets.shape)
    around = offsets, curves.norm(offsets)[..., None], directions[nearest], directions[nearest] * own_direction
    return np.concatenate([points[anchors], kinds, *course], axis=2), np.concatenate(around, axis=3)


class _Judge(nn.Module):
    """A PointNet over each anchor's neighbours, followed by an MLP."""

    def __init__(self, own: int, around: int) -> None:
        super().__init__()
        self.neighbour = nn.Sequential(nn.Linear(around, WIDTH), nn.ReLU())
        self.verdict = nn.Sequential(mlp(own + 2 * WIDTH, 2 * WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, 1))

    def forward(self, own: Tensor, around: Tensor) -> Tensor:
        seen = self.neighbour(around)
        return self.verdict(torch.cat([own, seen.mean(-2), seen.amax(-2)], -1))[..., 0]

    def fit(self, own: Tensor, around: Tensor, trees: list[Ints], random: np.random.Generator) -> None:
        """Each batch has as many anchors of the real `trees` as of the generated ones."""
        steps = min(PASSES * ANCHORS * sum(map(len, trees)) // BATCH + 1, MAX_STEPS)
        optimiser, labels = (
            torch.optim.AdamW(self.parameters(), foreach=True),
            (torch.arange(BATCH) >= BATCH / 2).float(),
        )
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            chosen = (
                np.concatenate([random.choice(each, BATCH // 2) for each in trees]),
                random.integers(ANCHORS, size=BATCH),
            )
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(self(own[chosen], around[chosen]), labels).backward()
            optimiser.step()
