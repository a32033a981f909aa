"""The mean heart on which the simulator draws arteries, and the deformation that makes it one person's.

Positions are in RAS and mm, from midway between the ostia. The courses are rounded means over 20 model-labelled masks
of the ASOCA CT scans, carried on round the heart where those end. The ellipsoid is fitted to them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.vessels import Floats, curves

STEP_MM = 1.0
LEFT_OSTIUM_MM = np.array([-7.5, -13.5, 7.4])
_COURSES = {
    "LAD": [(-18, -13, 7), (-25, -7, 5.5), (-32, -1, 3), (-38, 5, 0), (-42, 13, -4), (-47, 26, -14), (-50, 39, -26),
            (-52, 46, -42), (-54, 45, -60), (-52, 39, -73), (-44, 29, -80)],
    "LCx": [(-18, -13, 7), (-21, -17.5, 1), (-26, -22.5, -4), (-32, -28.5, -8), (-35, -35, -14), (-35, -41, -29),
            (-29, -41, -45), (-15, -33, -59), (4, -13, -67)],
    "RCA": [(7.5, 13.5, -7.4), (14, 19, -9), (20, 23, -14), (25, 25, -21), (30, 26, -29), (33, 26, -38),
            (35, 24, -47), (35, 21, -55), (32, 16, -62), (23, 3, -67), (9, -9, -67)],
    "R-PLB": [(9, -9, -67), (6.5, -10, -63), (3.5, -12, -59.5), (-1, -15, -58.5), (-6, -19, -61), (-13, -22, -65),
              (-24, -19, -68), (-38, -9, -71)],
}  # fmt: skip
"""The LAD runs round the apex, and the LCx and RCA to the crux. There the posterolateral branch makes an inverted U."""
APEX_MM = 124.0
"""How far along its course the LAD reaches the apex."""

_CENTRE_MM = np.array([-18.0, 10.0, -41.0])
_AXES_MM = np.array([[56.0], [40.0], [54.0]]) * curves.frames(np.array([73.0, 64, -24]), np.array([17.0, -51, -84]))
"""The ellipsoid's half axes, towards the right ventricle, the diaphragm and the apex."""
ROTATION_STD_DEG, SIZE_STD, SHAPE_STD = 6.0, 0.05, 0.04
WARP_STD_MM, WARP_WAVES, WARP_WAVENUMBER = 3.2, 10, 0.03


def mean_course(name: str, length_mm: float = np.inf) -> Floats:
    """The first `length_mm` of an artery in the mean heart."""
    knots = np.array(_COURSES[name], float)
    arcs = curves.arc_lengths(knots)
    return CubicSpline(arcs, knots, bc_type="natural")(np.arange(0, min(length_mm, arcs[-1]), STEP_MM))


def descending_course(start_mm: Floats, around_deg: float, down_deg: float, height: float = 1.0) -> Floats:
    """A side branch in the mean heart. It turns about the long axis first, and then descends towards the apex.

    It ends at this `height` over the heart's centre, which is 1 on the surface.
    """
    x, y, z = (start_mm - _CENTRE_MM) @ np.linalg.inv(_AXES_MM)
    share = np.linspace(0, 1, 60)
    early, start = 1 - (1 - share) ** 2, np.arctan2(z, np.hypot(x, y))
    longitudes = np.arctan2(y, x) + np.radians(around_deg) * early
    latitudes = start + share * min(np.radians(down_deg), np.radians(62) - start)
    heights = (1 - early) * np.sqrt(x * x + y * y + z * z) + early * height
    sphere = np.array(
        [np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)]
    )
    return curves.resample_by_step(_CENTRE_MM + (heights * sphere).T @ _AXES_MM, STEP_MM)


def outward_normals(points_mm: Floats) -> Floats:
    """The direction away from the mean heart's surface at each point."""
    inverse = np.linalg.inv(_AXES_MM)
    return curves.unit((points_mm - _CENTRE_MM) @ inverse @ inverse.T)


@dataclass(frozen=True, eq=False)
class HeartShape:
    """A smooth warp and then a linear map, which all arteries of a heart share."""

    matrix: Floats
    wave_vectors: Floats
    phases: Floats
    amplitudes_mm: Floats

    @classmethod
    def sample(cls, random: np.random.Generator, size: float) -> "HeartShape":
        rotation = Rotation.from_rotvec(random.normal(0, ROTATION_STD_DEG, 3), degrees=True).as_matrix()
        scales = size * np.exp(random.normal(0, SIZE_STD) + random.normal(0, SHAPE_STD, 3))
        waves, phases = random.normal(0, WARP_WAVENUMBER, (3, WARP_WAVES)), random.uniform(0, 2 * np.pi, WARP_WAVES)
        amplitudes = random.normal(0, WARP_STD_MM * (2 / WARP_WAVES) ** 0.5, (WARP_WAVES, 3))
        return cls(scales[:, None] * rotation, waves, phases, amplitudes)

    def placed(self, points_mm: Floats) -> Floats:
        """Carry points of the mean heart to this one."""
        return (points_mm + np.sin(points_mm @ self.wave_vectors + self.phases) @ self.amplitudes_mm) @ self.matrix
