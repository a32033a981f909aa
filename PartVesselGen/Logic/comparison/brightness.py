"""How bright a scan is in and around the lumen, which sets the grey window of its pictures."""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import Floats

MIN_CONTRAST = 0.8
"""The least difference between the lumen and its surroundings, in interquartile ranges of those surroundings."""


@dataclass(frozen=True)
class Brightness:
    """The scan's median value in the lumen, and percentiles of its values around the lumen."""

    lumen: float
    darkest: float
    lower_quartile: float
    median: float
    upper_quartile: float
    brightest: float

    @classmethod
    def of(cls, values: Floats, lumen_shares: Floats) -> "Brightness":
        """Measure some pixels of a scan, given how much of each, from 0 to 1, lies in the lumen."""
        is_lumen = lumen_shares >= min(lumen_shares.max(), 0.9)
        surroundings = np.percentile(values[lumen_shares == 0], [2, 25, 50, 75, 98]).tolist()
        return cls(float(np.median(values[is_lumen])), *surroundings)

    @property
    def contrast(self) -> float:
        return self.lumen - self.median

    @property
    def spread(self) -> float:
        return self.upper_quartile - self.lower_quartile

    @property
    def window(self) -> tuple[float, float]:
        """The values to show as black and as white."""
        # Air and bone would otherwise stretch the window until the lumen is grey.
        reach = max(abs(self.contrast), self.spread / 4)
        black, white = np.clip([self.darkest, self.brightest], self.median - reach, self.median + 2 * reach).tolist()
        beyond_lumen = self.lumen + self.contrast / 2
        black = min(black, beyond_lumen)
        return black, max(white, beyond_lumen, black + 1e-6)

    @property
    def is_lumen_faint(self) -> bool:
        margin = self.spread / 10
        is_like_surroundings = self.lower_quartile - margin <= self.lumen <= self.upper_quartile + margin
        return is_like_surroundings and abs(self.contrast) <= MIN_CONTRAST * self.spread
