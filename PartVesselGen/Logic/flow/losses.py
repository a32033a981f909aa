"""The loss of pressure along a lumen: (R + K |Q|) Q, in mmHg for a flow Q in mL/s and lengths in mm."""

import numpy as np

from PartVesselGen.Logic.vessels import Bools, Floats

VISCOSITY_PA_S = 0.0035
DENSITY_KG_M3 = 1060.0
PA_PER_MMHG = 133.322
EXPANSION_COEFFICIENT = 1.52
"""Kt of Seeley and Young (1976), taken at second hand."""
MIN_CONSTRICTION = 0.05
"""A throat that speeds the blood up by less than this fraction loses under 0.4% of the dynamic pressure: skip it."""


def reynolds_number(flow_ml_s: float, diameter_mm: float) -> float:
    # Re = 4 rho Q / (pi mu d). The factor 1e-3 converts mL/s over mm to SI units.
    return 4e-3 * DENSITY_KG_M3 * flow_ml_s / (np.pi * VISCOSITY_PA_S * diameter_mm)


def wall_shear_pa(flow_ml_s: float, diameter_mm: float) -> float:
    # Poiseuille's 32 mu Q / (pi d^3). The factor 1e3 converts mL/s over mm³ to SI units.
    return 32e3 * VISCOSITY_PA_S * flow_ml_s / (np.pi * diameter_mm**3)


def viscous_resistances(distances_mm: Floats, diameters_mm: Floats) -> Floats:
    """Return Poiseuille's R from the start to each point. It is exact for a diameter that is linear between points."""
    near = diameters_mm[:-1]
    far = diameters_mm[1:]
    integrals = np.diff(distances_mm) * (near**2 + near * far + far**2) / (3 * (near * far) ** 3)  # Of 1 / diameter^4.
    # R = 128 mu / pi times the integral. The factor 1e3 converts from mm and mL/s.
    return np.append(0, np.cumsum(integrals)) * 128e3 * VISCOSITY_PA_S / (np.pi * PA_PER_MMHG)


def expansion_losses(diameters_mm: Floats, recovered_mm: Floats) -> Floats:
    """Return K = Kt rho / 2 (1 / throat area - 1 / recovered area)^2 at each throat, and 0 elsewhere.

    A throat counts by its prominence, so noise on the shoulders of a stenosis neither splits nor doubles its loss.
    """
    # A constriction is the excess of the velocity over that in the recovered lumen. Zeros pad both ends.
    padded = np.pad(np.maximum((recovered_mm / diameters_mm) ** 2 - 1, 0), 1)
    constrictions = padded[1:-1]
    is_throat = (constrictions > padded[:-2]) & (constrictions >= padded[2:]) & (constrictions > MIN_CONSTRICTION)
    losses = np.zeros(len(diameters_mm))
    for throat in np.flatnonzero(is_throat):
        height = constrictions[throat]
        # Both run away from the throat, which is at `throat + 1` in `padded`.
        upstream = padded[throat::-1]
        downstream = padded[throat + 2 :]
        base = max(_lowest_before(upstream, upstream >= height), _lowest_before(downstream, downstream > height))
        recovered_area = np.pi * recovered_mm[throat] ** 2 / 4
        losses[throat] = ((height - base) / recovered_area) ** 2
    return losses * EXPANSION_COEFFICIENT * DENSITY_KG_M3 / (2 * PA_PER_MMHG)


def _lowest_before(values: Floats, is_higher: Bools) -> float:
    """Return the minimum of the values before the first one that `is_higher` marks, or of all if none is marked."""
    return values[: np.append(is_higher, True).argmax()].min()
