"""Random fields, blur and noise on a lumen's grid."""

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from PartVesselGen.Logic.synthesis.lumen import Lumen
from PartVesselGen.Logic.vessels.arrays import Floats

COARSE = 4


def clouds(lumen: Lumen, voxels: float, random: np.random.Generator) -> Floats:
    """A smooth field of unit variance, whose features are about this many of the finest voxels across."""
    weights = []
    for count, step in zip(lumen.shape, lumen.spacing_mm, strict=True):
        places = np.arange(count) * min(step / (voxels * lumen.voxel_mm), 2) + random.random()
        kernel = _bells(places, np.arange(-2, places[-1] + 3))
        weights.append(kernel / np.linalg.norm(kernel, axis=1, keepdims=True))
    return _spread(random.standard_normal([each.shape[1] for each in weights], np.float32), weights)


def patches(field: Floats, above: float, sharpness: float) -> Floats:
    """From 0 to 1 where a field passes a level."""
    return np.clip(0.5 + (field - above) * sharpness, 0, 1)


def nearness(lumen: Lumen, voxels: float) -> Floats:
    """1 at the vessels, falling smoothly to 0 at this many voxels from them."""
    held = np.zeros([-(-count // COARSE) for count in lumen.shape], bool)
    held[tuple(index // COARSE for index in np.nonzero(lumen.inside))] = True
    away = distance_transform_edt(~held, COARSE * lumen.spacing_mm / lumen.voxel_mm)
    sides = zip(lumen.shape, held.shape, strict=True)
    kernels = [_bells((np.arange(fine) + 0.5) / COARSE - 0.5, np.arange(coarse)) for fine, coarse in sides]
    coarse = np.clip(1 - away / voxels, 0, 1).astype(np.float32)
    return _spread(coarse, [kernel / kernel.sum(axis=1, keepdims=True) for kernel in kernels])


def blurred(values: Floats, voxels: float) -> Floats:
    """By as many voxels along each axis, as a scanner's slices are as thick as its resolution there."""
    return gaussian_filter(values, voxels, mode="nearest", truncate=3)


def grain(lumen: Lumen, voxels: float, random: np.random.Generator) -> Floats:
    """Noise of unit variance. Reconstruction makes that of neighbouring voxels alike."""
    noise = gaussian_filter(random.standard_normal(lumen.shape, np.float32), voxels, mode="wrap", truncate=2)
    return noise / noise.std()


def _bells(places: Floats, knots: Floats) -> Floats:
    gaps = np.abs(places[:, None] - knots)
    # Cut off, as the tails would be denormal numbers, which are slow.
    return np.where(gaps < 3, np.exp(-np.square(gaps) / 1.3), 0).astype(np.float32)


def _spread(coarse: Floats, weights: list[Floats]) -> Floats:
    for each in weights:
        coarse = np.tensordot(coarse, each, (0, 1))
    return coarse
