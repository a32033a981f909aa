"""Percent stenosis of known lesions in a curved 3 mm vessel, after rasterising and extracting."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.common import CT_SPACING_MM, show
from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import METHODS, extract_case
from PartVesselGen.Logic.vessels import Floats, LabelVolume

BEND_MM, LENGTH_MM, LESION_MM, POSES = 40.0, 50.0, 10.0, 12

Lumen = Callable[[Floats, Floats, Floats], Floats]
"""Whether a point is inside, from its distance along the vessel and its two offsets across it."""


def _depth(along: Floats) -> Floats:
    return np.cos(np.pi * np.clip((along - LENGTH_MM / 2) / LESION_MM, -0.5, 0.5)) ** 2


LUMENS: dict[str, Lumen] = {
    "50% concentric": lambda s, x, y: np.hypot(x, y) < 1.5 - 0.75 * _depth(s),
    "50% eccentric": lambda s, x, y: np.hypot(x - 0.75 * _depth(s), y) < 1.5 - 0.75 * _depth(s),
    # A flat plaque 0.606 mm past the axis leaves a quarter of the area.
    "50% flat plaque": lambda s, x, y: (np.hypot(x, y) < 1.5) & (x > -1.5 + 2.106 * _depth(s)),
    "healthy, 4 to 2 mm": lambda s, x, y: np.hypot(x, y) < 2 - s / LENGTH_MM,
}


def phantom(lumen: Lumen, pose: int) -> LabelVolume:
    random = np.random.default_rng(pose)
    axes = np.diag(CT_SPACING_MM) @ Rotation.random(rng=random).as_matrix()
    shape = (62 / np.array(CT_SPACING_MM)).astype(int)
    volume = LabelVolume(np.zeros(shape, np.uint8), axes, [BEND_MM - 4, 0, 0] - (shape / 2 + random.random(3)) @ axes)
    x, y, z = volume.to_mm(np.indices(shape).reshape(3, -1).T).T
    along = BEND_MM * np.arctan2(y, x) + LENGTH_MM / 2
    volume.labels[:] = (lumen(along, np.hypot(x, y) - BEND_MM, z) & (along > 0) & (along < LENGTH_MM)).reshape(shape)
    return volume.cropped_and_reoriented()


def run() -> None:
    table = []
    for name, lumen in LUMENS.items():
        volumes = [phantom(lumen, pose) for pose in range(POSES)]
        for method in METHODS:
            read = [api.measure(extract_case(volume, method)).vessels[0]["stenosis_percent"] for volume in volumes]
            table.append(
                {"lumen": name, "method": method, "mean %": np.mean(read), "least": min(read), "most": max(read)}
            )
    show(f"Stenosis in {POSES} random poses", table)
