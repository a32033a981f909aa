"""The diameter that a vessel would have if healthy, against which a stenosis is measured."""

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import nnls

from PartVesselGen.Logic.vessels.arrays import BRIDGED, RADIUS, Floats

TAPER_SPAN_DIAMETERS = 12
"""The taper may change this often, which is too seldom to follow a lesion."""
NARROW_SCALE, WIDE_SCALE = 0.07, 0.15
"""Points this much narrower or wider than the fit, in log diameter, count half towards the next fit."""


def fit_reference_diameter(distances: Floats, rows: Floats, forks: Floats, calibre: float, cap: float) -> Floats:
    """A robust fit of log diameter that never widens: it tapers smoothly, and may step down at forks."""
    logs, step = np.log(2 * rows[:, RADIUS]), distances[1]
    usable = (rows[:, BRIDGED] == 0) & (distances >= cap)
    # A section through a fork takes in the other branch too.
    clear = usable & (np.abs(distances[:, None] - forks) > 1.5 * rows[:, RADIUS, None]).all(axis=1)
    usable = clear if clear.sum() > 4 else usable | ~usable.any()
    knots = np.linspace(0, distances[-1], int(np.clip(distances[-1] / calibre / TAPER_SPAN_DIAMETERS, 1, 30)) + 1)
    ramps = np.clip((knots[1:] - distances[:, None]) / knots[1], 0, 1)
    steps = np.clip(0.5 + (forks - distances[:, None]) / calibre, 0, 1)
    basis = np.column_stack([np.ones(len(logs)), 1 - distances / distances[-1], ramps, steps])
    # One taper for the whole vessel is free; a change of taper or a step must earn its place.
    penalty = np.diag([0, 0, *[0.5] * ramps.shape[1], *[0.15] * len(forks)]) * np.sqrt(calibre / step)
    floor = logs.min() - 1

    def fitted(guess: Floats) -> tuple[float, Floats]:
        for _ in range(8):
            weights = usable / (1 + ((logs - guess) / np.where(logs < guess, NARROW_SCALE, WIDE_SCALE)) ** 4)
            system = np.vstack([basis * np.sqrt(weights)[:, None], penalty])
            targets = np.append((logs - floor) * np.sqrt(weights), np.zeros(len(penalty)))
            guess = basis @ nnls(system, targets)[0] + floor
        return float((usable / (1 + ((logs - guess) / NARROW_SCALE) ** 2)).sum()), guess

    # Either the widest stretches are the healthy ones or the usual ones are. The fit that suits more points wins.
    steady = np.where(usable, median_filter(logs, 2 * int(1.5 * calibre / step) + 1, mode="mirror"), floor)
    widest = np.maximum(np.maximum.accumulate(steady[::-1])[::-1], logs)
    usual = median_filter(logs, min(2 * int(8 * calibre / step) + 1, len(logs)), mode="mirror")
    return np.exp(np.minimum(max(map(fitted, (widest, usual)), key=lambda fit: fit[0])[1], logs[usable].max()))
