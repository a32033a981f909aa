"""The loss of pressure along a lumen: (R + K |Q|) Q, in mmHg for a flow Q in mL/s and lengths in mm."""

import numpy as np

from PartVesselGen.Logic.vessels import Floats

VISCOSITY_PA_S, DENSITY_KG_M3, PA_PER_MMHG = 0.0035, 1060.0, 133.322
EXPANSION_COEFFICIENT = 1.52
"""Kt of Seeley and Young (1976)."""
MIN_CONSTRICTION = 0.05
"""A throat with less excess of velocity than this loses under 0.4% of the dynamic pressure, and is skipped."""


def reynolds_number(flow_ml_s: float, diameter_mm: float) -> float:
    return 4e-3 * DENSITY_KG_M3 * flow_ml_s / (np.pi * VISCOSITY_PA_S * diameter_mm)


def viscous_resistances(distances_mm: Floats, diameters_mm: Floats) -> Floats:
    """Poiseuille's R from the start to each point. It is exact for a diameter that is linear between the points."""
    one, other = diameters_mm[:-1], diameters_mm[1:]
    integrals = np.diff(distances_mm) * (one**2 + one * other + other**2) / (3 * (one * other) ** 3)
    return np.append(0, np.cumsum(integrals)) * 128e3 * VISCOSITY_PA_S / (np.pi * PA_PER_MMHG)


def expansion_losses(diameters_mm: Floats, recovered_mm: Floats) -> Floats:
    """At each throat, K = Kt rho / 2 (1 / throat area - 1 / recovered area)^2. Elsewhere it is 0.

    A throat counts by its prominence, so noise on the shoulders of a stenosis neither splits nor doubles its loss.
    """
    constrictions = np.pad(np.maximum((recovered_mm / diameters_mm) ** 2 - 1, 0), 1)
    inner, losses = constrictions[1:-1], np.zeros(len(diameters_mm))
    for peak in np.flatnonzero(
        (inner > constrictions[:-2]) & (inner >= constrictions[2:]) & (inner > MIN_CONSTRICTION)
    ):
        before, after, height = constrictions[peak::-1], constrictions[peak + 2 :], inner[peak]
        bases = (
            side[: np.append(higher, True).argmax()].min()
            for side, higher in ((before, before >= height), (after, after > height))
        )
        losses[peak] = ((height - max(bases)) / (np.pi * recovered_mm[peak] ** 2 / 4)) ** 2
    return losses * EXPANSION_COEFFICIENT * DENSITY_KG_M3 / (2 * PA_PER_MMHG)
