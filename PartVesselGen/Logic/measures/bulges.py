"""Finds where a vessel swells beyond its own calibre, so that those stretches do not raise its reference diameter."""

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, minimum_filter1d

from PartVesselGen.Logic.vessels import Floats, curves

MIN_RATIO = 1.2
"""A bulge is this many times as wide as the vessel both before and after it."""
MIN_VESSEL_RATIO = 1.1
"""It is also this many times as wide as the vessel further upstream. Otherwise its neck is a stenosis."""
FLANK_DIAMETERS = 2.5
"""Its necks lie within this many of its greatest diameters of its widest point."""
MIN_NECK_DIAMETERS = 1.5
SHORT_NECK_RATIOS = 1.9, 1.35
"""A shorter neck at the root may be an ostial stenosis, so a bulge needs these ratios: in general, and in the aorta."""
MIN_AORTIC_MM = 26.0
"""A lumen this wide has, with its wall, the 30 mm that define an aneurysm of the abdominal aorta."""
MIN_NECK_RATIO = 0.8
"""If the vessel before it is narrower than this fraction of that after it, that is a stenosis and this is no bulge."""


def find_bulges(
    distances: Floats, diameters: Floats, forks: Floats, major_forks: Floats, cap: float, may_end: bool
) -> list[tuple[float, float]]:
    """Return the start and the stop of each bulge, given diameters at evenly spaced `distances` from the root.

    `forks` are the distances of the forks, and the first `cap` mm are ignored. If it `may_end` the vessel, a bulge
    needs no neck after it.
    """
    step, smooth = distances[1], median_filter(diameters, 5, mode="nearest")
    is_peak = (smooth == maximum_filter1d(smooth, 5)) & (np.diff(smooth, prepend=np.inf) > 0)
    peaks = np.flatnonzero(is_peak & (smooth > MIN_RATIO * np.minimum.accumulate(smooth)))
    bulges: list[tuple[float, float]] = []
    for peak in peaks[np.argsort(-smooth[peaks])]:
        widest, flank = smooth[peak], int(FLANK_DIAMETERS * smooth[peak] / step) + 1
        if any(start <= distances[peak] <= stop for start, stop in bulges):
            continue
        before, after = smooth[peak::-1], smooth[peak:]
        foot = 0.9 * before[:flank].min() + 0.1 * widest
        first, last = peak - _reach(before, foot), peak + _reach(after[:flank], max(foot, 1.1 * after[:flank].min()))
        latest = distances[first] - MIN_NECK_DIAMETERS * foot
        if distances[first] < cap or (not may_end and MIN_RATIO * after.min() > widest):
            continue
        # The neck's calibre shows since the last fork that leaves enough of it, and the vessel's since a major one.
        neck, vessel = (
            curves.median(smooth[max(int(each.max(initial=cap) / step), first - reach) : first + 1])
            for each, reach in (
                (forks[forks <= latest], 2 * flank),
                (major_forks[major_forks <= latest + foot], 4 * flank),
            )
        )
        onward = minimum_filter1d(smooth[last:], int(2 * widest / step) + 1, mode="constant").max()
        ratio = MIN_RATIO if latest >= cap else SHORT_NECK_RATIOS[int(widest > MIN_AORTIC_MM)]
        if widest > max(ratio * max(neck, onward), MIN_VESSEL_RATIO * vessel) and neck > MIN_NECK_RATIO * onward:
            first, last = max(first, peak - _reach(before, neck)), min(last, peak + _reach(after, neck))
            bulges.append((float(distances[first]), float(distances[last])))
    return sorted(bulges)


def _reach(diameters: Floats, level: float) -> int:
    """The index of the first diameter that is no more than `level`, or else of the last."""
    return int(np.append(diameters[:-1] <= level, True).argmax())
