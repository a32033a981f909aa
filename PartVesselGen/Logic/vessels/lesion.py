"""The record of a lesion that was put into a case. The centerline itself has its shape."""

from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Floats

STENOSIS, ANEURYSM = "stenosis", "aneurysm"


@dataclass(frozen=True)
class Lesion:
    kind: str
    tree: str
    vessel: str
    """Empty where the branch has no name."""
    centre_mm: tuple[float, ...]
    """On the lumen's axis, where it is narrowest or widest."""
    length_mm: float
    severity_percent: float
    """How much narrower a stenosis is than the reference diameter, or how much wider an aneurysm."""
    eccentricity: float = 0.0
    angle_deg: float = 0.0
    """Round the vessel, from its superior side to the wall that moved."""
    at_mm: float = 0.0
    """The centre's distance from the vessel's start."""
    reference_diameter_mm: float = 0.0
    diameter_mm: float = 0.0
    """At the centre, of a circle with the lumen's area."""

    def moved(self, centre_mm: Floats, scale: float) -> "Lesion":
        return replace(
            self,
            centre_mm=tuple(map(float, centre_mm)),
            length_mm=self.length_mm * scale,
            at_mm=self.at_mm * scale,
            reference_diameter_mm=self.reference_diameter_mm * scale,
            diameter_mm=self.diameter_mm * scale,
        )

    def transformed(self, matrix: Floats, shift_mm: Floats | float) -> "Lesion":
        return self.moved(matrix @ self.centre_mm + shift_mm, float(abs(np.linalg.det(matrix)) ** (1 / 3)))
