"""Stretches a refined case a little, so that the cohort of samples is as wide, long and tall as the real one.

The denoiser estimates the size of a whole case poorly, as each training case gives it only one example of that.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.layers import fill_buffer, to_array
from PartVesselGen.Logic.vessels import Floats

EXTENT_PERCENTILES = 1, 99
"""A case's extents are these percentiles of its points along each axis."""
MIN_EXTENT_UNITS = 10.0
"""A side of a case is stretched only if it extends this far from the roots."""
MIN_SPREAD_SHARE = 0.4
"""The std of the samples' extents is reduced to no less than this share of what it was, and is never increased."""
MAX_STRETCH = 1.15
"""The largest factor by which a side is stretched or shrunk."""


class ExtentPrior(nn.Module):
    """A linear map from a sample's extent to the one that it should have, for each side of each axis.

    Points are in normalised units, relative to the mean of their case's roots.
    """

    lines: Tensor  # The slopes and the offsets of the maps, each by side and axis.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("lines", torch.stack([torch.ones(2, 3), torch.zeros(2, 3)]))

    def reset(self) -> None:
        """Make the map the identity, which stretches nothing."""
        fill_buffer(self.lines, [np.ones((2, 3)), np.zeros((2, 3))])

    def fit(self, real: Sequence[Floats], samples: Sequence[Floats]) -> None:
        """Match the mean and the std of the extents, given each case's points."""
        real_extents = np.array([_extents(points) for points in real])
        sample_extents = np.array([_extents(points) for points in samples])
        slopes = np.clip(real_extents.std(axis=0) / (sample_extents.std(axis=0) + 1e-9), MIN_SPREAD_SHARE, 1)
        offsets = real_extents.mean(axis=0) - slopes * sample_extents.mean(axis=0)
        fill_buffer(self.lines, [slopes, offsets])

    def stretched(self, points: Floats) -> Floats:
        """Scale the negative and the positive side of each axis towards the extent that it should have."""
        slopes, offsets = to_array(self.lines)
        extents = _extents(points)
        is_far = extents * [[-1], [1]] > MIN_EXTENT_UNITS  # The rows are the negative and the positive side.
        safe_extents = np.where(is_far, extents, 1)
        factors = np.where(is_far, slopes + offsets / safe_extents, 1)
        negative_factors, positive_factors = factors.clip(1 / MAX_STRETCH, MAX_STRETCH)
        return points * np.where(points < 0, negative_factors, positive_factors)


def _extents(points: Floats) -> Floats:
    return np.percentile(points, EXTENT_PERCENTILES, axis=0)
