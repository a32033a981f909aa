"""Estimates the reference diameter: the diameter that a vessel would have at each point if it were healthy.

Percent stenosis is 100 * (1 - diameter / reference). A healthy artery only narrows downstream, gradually by taper and
in steps at forks. The log diameter is therefore modelled as a sum of decreasing ramps and steps, with non-negative
weights. It is fitted by iteratively reweighted least squares, which treats stenoses as outliers.
"""

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import nnls

from PartVesselGen.Logic.vessels import Bools, Floats, curves

TAPER_SPAN_DIAMETERS = 12
"""The spacing of the taper's knots in vessel diameters. It is too coarse for the fit to follow a lesion."""
NARROW_SCALE, WIDE_SCALE = 0.07, 0.15
"""The residuals in log diameter, below and above the fit, at which a point's weight falls to one half."""


def fit_reference_diameter(distances: Floats, diameters: Floats, forks: Floats, usable: Bools) -> Floats:
    """Return the reference diameter for diameters at evenly spaced `distances` from the root.

    `forks` are the distances of the forks, and only the `usable` diameters are fitted.
    """
    log_d, step = np.log(diameters), distances[1]
    calibre = curves.median(diameters)
    # Ignore points near forks, where the cross-section includes the other branch.
    off_fork = usable & (np.abs(distances[:, None] - forks) > 0.75 * diameters[:, None]).all(axis=1)
    usable = off_fork if off_fork.sum() > 4 else usable | ~usable.any()
    log_d = np.where(usable, log_d, np.minimum(log_d, np.interp(distances, distances[usable], log_d[usable])))
    knots = np.linspace(0, distances[-1], int(np.clip(distances[-1] / calibre / TAPER_SPAN_DIAMETERS, 1, 30)) + 1)
    ramps = np.clip((knots[1:] - distances[:, None]) / knots[1], 0, 1)
    steps = np.clip(0.5 + (forks - distances[:, None]) / calibre, 0, 1)
    basis = np.column_stack([np.ones(len(log_d)), 1 - distances / distances[-1], ramps, steps])
    # Ridge penalty: the overall taper is free, but changes of taper and steps at forks are penalised.
    penalty = np.diag([0, 0, *[0.5] * ramps.shape[1], *[0.15] * len(forks)]) * np.sqrt(calibre / step)
    floor = log_d.min() - 1

    def robust_fit(estimate: Floats) -> tuple[float, Floats]:
        for _ in range(8):
            weights = usable / (1 + ((log_d - estimate) / np.where(log_d < estimate, NARROW_SCALE, WIDE_SCALE)) ** 4)
            system = np.vstack([basis * np.sqrt(weights)[:, None], penalty])
            targets = np.append((log_d - floor) * np.sqrt(weights), np.zeros(len(penalty)))
            estimate = basis @ nnls(system, targets)[0] + floor
        return float((usable / (1 + ((log_d - estimate) / NARROW_SCALE) ** 2)).sum()), estimate

    # The fit has local optima. Start from the upper envelope and from a running median, and keep the better fit.
    narrow, wide = (2 * int(min(calibres * calibre / step, len(log_d))) + 1 for calibres in (1.5, 8))
    smoothed = np.where(usable, median_filter(log_d, narrow, mode="mirror"), floor)
    envelope = np.maximum(np.maximum.accumulate(smoothed[::-1])[::-1], log_d)
    median = median_filter(log_d, min(wide, len(log_d)), mode="mirror")
    _, best = max(map(robust_fit, (envelope, median)), key=lambda fit: fit[0])
    return np.exp(np.minimum(best, log_d[usable].max()))
