"""The surface that coronary arteries lie on: an ellipsoid in patient coordinates.

Its pose and size and the ostia's offset are rounded means over 30 model-labelled masks of the ASOCA CT scans
(docs/models.md). The origin is midway between the ostia.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats

CENTRE_MM = np.array([-12.0, 3.0, -39.0])
RADII_MM = np.array([54.0, 42.0, 60.0])
AXES = curves.frames(np.array([0.73, 0.62, -0.29]), np.array([0.0, -0.42, -0.91]))
"""Towards the right ventricle, the diaphragm and the apex."""
LEFT_TO_RIGHT_MM = np.array([15.0, 28.0, -15.0])
TURN_DEG, SIZE_SPREAD, SHAPE_SPREAD, OSTIUM_SPREAD_MM = 6.0, 0.07, 0.04, 2.5

STEP_MM = 1.0
MEANDER_MM = 5.0
"""Bends are smoothed over this length."""


@dataclass(frozen=True, eq=False)
class Heart:
    """A place on it is a longitude about the long axis, a latitude that is 90 at the apex, and a height, 1 at
    the surface."""

    centre_mm: Floats
    axes_mm: Floats
    left_ostium_mm: Floats
    turn: Floats
    """From the usual pose to this heart's."""

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Heart":
        turn = Rotation.from_rotvec(random.normal(0, TURN_DEG, 3), degrees=True).as_matrix()
        size = np.exp(random.normal(0, SIZE_SPREAD))
        radii = size * RADII_MM * np.exp(random.normal(0, SHAPE_SPREAD, 3))
        ostium = -size * LEFT_TO_RIGHT_MM / 2 + random.normal(0, OSTIUM_SPREAD_MM / 2, 3)
        centre = size * CENTRE_MM + random.normal(0, OSTIUM_SPREAD_MM, 3)
        return cls(centre @ turn, radii[:, None] * AXES @ turn, ostium @ turn, turn)

    def to_mm(self, places: Floats) -> Floats:
        longitude, latitude, height = np.radians(places[..., 0]), np.radians(places[..., 1]), places[..., 2:]
        around = np.cos(latitude) * np.array([np.cos(longitude), np.sin(longitude)])
        return self.centre_mm + height * np.stack([*around, np.sin(latitude)], axis=-1) @ self.axes_mm

    def place_of(self, point_mm: Floats, near_longitude: float) -> Floats:
        x, y, z = (point_mm - self.centre_mm) @ np.linalg.inv(self.axes_mm)
        longitude = (np.degrees(np.arctan2(y, x)) - near_longitude + 180) % 360 - 180 + near_longitude
        return np.array([longitude, np.degrees(np.arctan2(z, np.hypot(x, y))), np.sqrt(x * x + y * y + z * z)])

    def course(self, start_mm: Floats, places: Floats, meander_mm: float, random: np.random.Generator) -> Floats:
        """A smooth line from the start through the places, which winds along the surface, most near its end."""
        places = np.vstack([self.place_of(start_mm, places[0, 0]), places])
        knots = curves.arc_lengths(self.to_mm(places)) + 1e-3 * np.arange(len(places))
        points = self.to_mm(PchipInterpolator(knots, places)(np.linspace(0, knots[-1], 200)))
        points = curves.smooth(curves.resample_by_step(points, STEP_MM), 3.0)
        noise = curves.smooth(random.normal(size=(len(points) + 60, 2)), MEANDER_MM / STEP_MM * 0.7)[30:-30]
        outward = curves.unit(points - self.centre_mm)
        sideways = curves.unit(np.cross(np.gradient(points, axis=0), outward))
        distances = curves.arc_lengths(points)[:, None]
        swing = 3.5 * meander_mm * np.minimum(distances / 15, 1) ** 2 * (0.5 + 0.5 * distances / distances[-1])
        return curves.resample_by_step(
            points + swing * (noise[:, :1] * sideways + 0.35 * noise[:, 1:] * outward), STEP_MM
        )
