"""Estimates the reference diameter: the diameter that a vessel would have at each point if it were healthy.

Percent stenosis is 100 * (1 - diameter / reference). A healthy artery only narrows downstream, gradually by taper and
in steps at forks. The log diameter is therefore modelled as a sum of decreasing ramps and steps, with non-negative
weights. It is fitted by iteratively reweighted least squares, which treats stenoses as outliers. In an aorta most of
the lumen may be dilated, which no fit can tell from its shape, so the reference also has a ceiling.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs
from scipy.ndimage import median_filter, minimum_filter1d
from scipy.optimize import nnls

from PartVesselGen.Logic.measures.bulges import MIN_AORTIC_MM
from PartVesselGen.Logic.vessels import Bools, Floats, curves

TAPER_SPAN_DIAMETERS = 12
"""The spacing of the taper's knots in vessel diameters. It is too coarse for the fit to follow a lesion."""
MAX_TAPER_SPANS = 30
NARROW_RESIDUAL = 0.07
"""The residual in log diameter, below the fit, at which a point's weight falls to one half."""
WIDE_RESIDUAL = 0.15
"""The residual in log diameter, above the fit, at which a point's weight falls to one half."""
FORK_MARGIN_DIAMETERS = 0.75
"""Points this near a fork are ignored, because their cross-section includes the other branch."""
MIN_POINTS_OFF_FORKS = 5
"""If fewer usable points than this lie away from forks, those near forks are fitted too."""
RAMP_PENALTY = 0.5
"""The ridge penalty on a change of taper. The overall taper is free."""
STEP_PENALTY = 0.15
"""The ridge penalty on a step at a fork."""
REWEIGHTING_ITERATIONS = 8
CONVERGED_LOG_CHANGE = 2e-4
ENVELOPE_REACH_DIAMETERS = 1.5
"""Half the window of the median filter that is applied before the upper envelope is taken."""
MEDIAN_REACH_DIAMETERS = 8
"""Half the window of the running median."""
MIN_OPEN_AORTA_MM = 0.75 * MIN_AORTIC_MM
"""A lumen this wide is a normal adult aorta's, and so no stenosis, however wide the vessel is on either side."""
SHOULDER_MM = 1.5 * MIN_AORTIC_MM
"""A stenosis of the aorta narrows the lumen over at most this distance before and after it."""


def fit_reference_diameter(distances: Floats, diameters: Floats, forks: Floats, usable: Bools) -> Floats:
    """Return the reference diameter for diameters at evenly spaced `distances` from the root.

    `forks` are the distances of the forks, and only the `usable` diameters are fitted.
    """
    calibre = curves.median(diameters)
    usable = _points_to_fit(distances, diameters, forks, usable)
    log_diameters = np.log(diameters)
    # Cap the unusable points at the values interpolated from usable ones, so that they do not raise the initial
    # estimates.
    interpolated = np.interp(distances, distances[usable], log_diameters[usable])
    log_diameters = np.where(usable, log_diameters, np.minimum(log_diameters, interpolated))
    basis, penalty = _basis_and_penalty(distances, forks, calibre)
    ridge = penalty**2 + 1e-9 * np.eye(len(penalty))  # The small term keeps the free coefficients from being singular.
    # The weights are non-negative, so the model describes the height above a level that lies below all the data.
    floor = log_diameters.min() - 1
    heights = log_diameters - floor
    usable_basis = np.ascontiguousarray(basis.T) * usable

    def robust_fit(estimate: Floats) -> Floats:
        """Return the fitted log diameters, by iteratively reweighted least squares from an initial estimate."""
        for _ in range(REWEIGHTING_ITERATIONS):
            residuals = log_diameters - estimate
            residuals /= np.where(residuals < 0, NARROW_RESIDUAL, WIDE_RESIDUAL)
            weighted = usable_basis / (1 + np.square(np.square(residuals)))
            # The Cholesky factor of the normal equations poses the same problem, with one row for each coefficient.
            factor, _ = dpotrf(weighted @ basis + ridge)
            targets, _ = dtrtrs(factor, weighted @ heights, trans=1)
            previous, estimate = estimate, basis @ nnls(factor, targets)[0] + floor
            if np.abs(estimate - previous).max() < CONVERGED_LOG_CHANGE:
                break
        return estimate

    def soft_inlier_count(estimate: Floats) -> float:
        closeness = 1 / (1 + ((log_diameters - estimate) / NARROW_RESIDUAL) ** 2)
        return float(np.where(usable, closeness, 0).sum())

    def window(reach_diameters: float) -> int:
        """Return the odd number of points in a filter window that reaches this far to each side."""
        return 2 * int(min(reach_diameters * calibre / distances[1], len(distances))) + 1

    # The fit has local optima. Start from the upper envelope and from a running median, and keep the better fit.
    smoothed = np.where(usable, median_filter(log_diameters, window(ENVELOPE_REACH_DIAMETERS), mode="mirror"), floor)
    widest_downstream = np.maximum.accumulate(smoothed[::-1])[::-1]
    envelope = np.maximum(widest_downstream, log_diameters)
    running_median = median_filter(log_diameters, min(window(MEDIAN_REACH_DIAMETERS), len(distances)), mode="mirror")
    best = max(robust_fit(envelope), robust_fit(running_median), key=soft_inlier_count)
    fitted = np.exp(np.minimum(best, log_diameters[usable].max()))
    return np.minimum(fitted, _ceiling(distances, diameters, usable))


def _ceiling(distances: Floats, diameters: Floats, usable: Bools) -> Floats:
    """Return the greatest diameter that can be healthy at each point, so that a dilated aorta is never the reference.

    Only the start of the aorta is wider than `MIN_AORTIC_MM` in health. Above that size the reference is therefore no
    wider than the lumen anywhere upstream, stenoses aside.
    """
    if diameters.max() <= MIN_OPEN_AORTA_MM:
        return np.full(len(diameters), MIN_AORTIC_MM)
    shoulder_points = int(min(SHOULDER_MM / distances[1], len(distances)))
    is_clear_of_stenoses = minimum_filter1d(diameters, 2 * shoulder_points + 1) >= MIN_OPEN_AORTA_MM
    inlet_mm = diameters[usable][0]
    narrowest_upstream = np.minimum.accumulate(np.where(usable & is_clear_of_stenoses, diameters, inlet_mm))
    return np.maximum(narrowest_upstream, MIN_AORTIC_MM)


def _points_to_fit(distances: Floats, diameters: Floats, forks: Floats, usable: Bools) -> Bools:
    """Return the usable points away from forks. Failing that, return all usable points, or else every point."""
    is_off_forks = (np.abs(forks[:, None] - distances) > FORK_MARGIN_DIAMETERS * diameters).all(axis=0)
    preferred = usable & is_off_forks
    if preferred.sum() >= MIN_POINTS_OFF_FORKS:
        return preferred
    if usable.any():
        return usable
    return np.ones_like(usable)


def _basis_and_penalty(distances: Floats, forks: Floats, calibre: float) -> tuple[Floats, Floats]:
    """Return the basis functions as columns, and the diagonal matrix of their ridge penalties.

    The columns are a constant, the overall taper, a ramp between each two knots, and a step at each fork.
    """
    spacing = distances[1]
    length = distances[-1]
    spans = int(np.clip(length / calibre / TAPER_SPAN_DIAMETERS, 1, MAX_TAPER_SPANS))
    knots = np.linspace(0, length, spans + 1)
    ramps = np.clip((knots[1:] - distances[:, None]) / knots[1], 0, 1)
    steps = np.clip(0.5 + (forks - distances[:, None]) / calibre, 0, 1)
    basis = np.column_stack([np.ones(len(distances)), 1 - distances / length, ramps, steps])
    penalties = np.repeat([0, RAMP_PENALTY, STEP_PENALTY], [2, spans, len(forks)])
    # The data term grows with the points per diameter, so the penalty is scaled to match.
    return basis, np.diag(penalties) * np.sqrt(calibre / spacing)
