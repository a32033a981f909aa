"""What a model file keeps of its cohort: quantiles and ranges that give away no patient's own value."""

import numpy as np
from scipy.special import ndtri

from PartVesselGen.Logic.vessels import Floats

LEVELS = np.array([0, 1, 2.5, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 97.5, 99, 100])
"""The percentiles that a cohort's summary keeps of each measure."""
DEPTH_UNITS = {"length": "mm", "lumen volume": "mm3", "side branches": "count", "mean branching angle": "degrees"}
"""The measures of a tree that are kept for each depth of segmentation, with their units."""
MIN_CASES = 10
"""Fewer values than this have no quantiles, since those would be the values themselves."""
POOLED_VALUES = 3
"""Each quantile is a mean of this many neighbouring values."""


def private_quantiles(values: Floats, scores: Floats, least_spread: float = 0.0) -> Floats:
    """Estimate the quantiles of `values` at the z-scores `scores`, without revealing any single value.

    The least and the greatest value are left out, each quantile is a mean of neighbouring values, and the tails are
    extrapolated. A small cohort gets the quantiles of a normal distribution with a coarsely rounded mean and standard
    deviation. That standard deviation is at least `least_spread`.
    """
    count = len(values)
    if count < MIN_CASES:
        spread = 2 ** np.ceil(np.log2(max(np.std(values), least_spread, 1e-9)))
        mean_in_spreads = np.round(2 * np.mean(values) / spread) / 2
        return spread * (mean_in_spreads + scores)
    trimmed = np.sort(values)[1:-1]
    means = np.convolve(trimmed, np.ones(POOLED_VALUES), "valid") / POOLED_VALUES
    # Each mean has the rank, from 1, of its middle value among all values.
    ranks = np.arange(len(means)) + 2 + POOLED_VALUES // 2
    # Weibull plotting positions give a new case the nominal coverage, even in a small cohort.
    mean_scores = ndtri(ranks / (count + 1))
    median = np.interp(0, mean_scores, means)
    interpolated = np.interp(scores.clip(mean_scores[0], mean_scores[-1]), mean_scores, means)
    tail_factors = np.maximum(np.abs(scores) / mean_scores[-1], 1)
    return median + (interpolated - median) * tail_factors


def rounded_outwards(low: Floats | float, high: Floats | float) -> Floats:
    """Return (low, high) rounded outwards to steps of about a sixteenth of the range, to hide patients' own values."""
    width = np.maximum(np.subtract(high, low), 1e-6)
    step = 2.0 ** np.floor(np.log2(width / 16))
    return np.array([np.floor(low / step) * step, np.ceil(high / step) * step])
