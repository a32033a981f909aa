"""Stretches a refined case a little, so that the cohort of samples is as wide, long and tall as the real one.

The denoiser judges the size of a whole case poorly, as it has seen only one for each subject.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.layers import to_array
from PartVesselGen.Logic.measures.cohort_quantiles import MIN_CASES
from PartVesselGen.Logic.vessels import Floats

PERCENTILES, LEAST_REACH, LEAST_SLOPE, MAX_STRETCH = (1, 99), 10.0, 0.4, 1.15
"""A side is stretched only if it reaches `LEAST_REACH` normalised units from the roots."""


class OutlinePrior(nn.Module):
    lines: Tensor  # The slope and the offset from a sample's reach to its target, for each side of each axis.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("lines", torch.stack([torch.ones(2, 3), torch.zeros(2, 3)]))

    def fit(self, real: Sequence[Floats], samples: Sequence[Floats]) -> None:
        """Match the mean and the spread of the reaches, given each case's points about the mean of its roots."""
        slopes, offsets = np.ones((2, 3)), np.zeros((2, 3))
        if min(len(real), len(samples)) >= MIN_CASES:
            wanted, found = (
                np.array([np.percentile(x, PERCENTILES, axis=0) for x in each]) for each in (real, samples)
            )
            slopes = np.clip(wanted.std(axis=0) / (found.std(axis=0) + 1e-9), LEAST_SLOPE, 1)
            offsets = wanted.mean(axis=0) - slopes * found.mean(axis=0)
        self.lines.copy_(torch.tensor(np.array([slopes, offsets])))

    def stretched(self, points: Floats) -> Floats:
        (slopes, offsets), reaches = to_array(self.lines), np.percentile(points, PERCENTILES, axis=0)
        is_far = reaches * [[-1], [1]] > LEAST_REACH
        factors = np.where(is_far, slopes + offsets / np.where(is_far, reaches, 1), 1).clip(
            1 / MAX_STRETCH, MAX_STRETCH
        )
        return points * np.where(points < 0, *factors)
