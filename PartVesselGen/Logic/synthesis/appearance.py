"""Renders a voxelized lumen as a CT, HiP-CT or two-photon microscopy scan, with random tissue, blur and noise."""

from functools import partial

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from PartVesselGen.Logic.synthesis.lumen import MAX_WALL_RADII, VoxelizedLumen
from PartVesselGen.Logic.synthesis.options import ScanRecipe
from PartVesselGen.Logic.vessels import Floats

ScanParameters = dict[str, float]
PARAMETER_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "ct": {"lumen": (300, 550), "tissue": (35, 110), "fat": (-110, -60), "noise": (12, 35), "blur": (0.4, 0.9)},
    "hipct": {
        "lumen": (14000, 20000),
        "tissue": (25000, 29000),
        "wall": (32000, 38000),
        "wall_radii": (0.15, MAX_WALL_RADII - 0.1),
        "fringe": (0.2, 0.9),
        "noise": (500, 1400),
        "blur": (0.5, 0.9),
    },
    "microscope": {
        "lumen": (60, 260),
        "tissue": (1, 14),
        "fading": (0, 1.3),
        "unevenness": (0.15, 0.5),
        "leak": (0, 0.12),
        "noise": (0.3, 1.3),
        "blur": (0.4, 0.9),
    },
}
DOWNSAMPLING = 4
"""The distance transform in `vessel_proximity` runs on a grid this many times coarser."""


def render(lumen: VoxelizedLumen, recipe: ScanRecipe, rng: np.random.Generator) -> tuple[Floats, ScanParameters]:
    """Render the lumen in the recipe's style, and return the voxels and the parameters that were sampled."""
    params = {name: float(rng.uniform(*span)) for name, span in PARAMETER_RANGES[recipe.style].items()}
    params |= {"noise": params["noise"] * recipe.noise, "blur": params["blur"] * recipe.blur}
    return {"ct": ct, "hipct": hipct, "microscope": microscope}[recipe.style](lumen, params, rng), params


def ct(lumen: VoxelizedLumen, params: ScanParameters, rng: np.random.Generator) -> Floats:
    """Render CT angiography in Hounsfield units, with fat, muscle, and non-vessel contrast pools and calcium."""
    field = partial(random_field, lumen, rng)
    near = vessel_proximity(lumen, 14)
    organs = field(rng.uniform(16, 28)) + 0.12 * field(5)
    values = params["fat"] + (params["tissue"] - params["fat"]) * soft_threshold(organs - near, rng.uniform(-1, 0), 10)
    values += (fine := field(3)) * 10
    values += (params["lumen"] * rng.uniform(0.6, 1) - values) * soft_threshold(organs - 4 * near, 0.9, 12)
    values += rng.uniform(500, 1000) * soft_threshold(fine - near, 3.5, 5)
    level = params["lumen"] * (1 + 0.07 * field(30))
    values += (level - values) * lumen.partial_volume() * lumen.contrast
    values = blurred(values, params["blur"]) + params["noise"] * correlated_noise(lumen, 0.6, rng)
    return _quantize(values, -1024, 3071, np.int16)


def hipct(lumen: VoxelizedLumen, params: ScanParameters, rng: np.random.Generator) -> Floats:
    """Render HiP-CT of an unstained organ: dark lumens with bright walls, clots, tissue clefts and edge fringes."""
    field = partial(random_field, lumen, rng)
    values = params["tissue"] + 1100 * field(25) + rng.uniform(500, 1200) * field(2)
    clefts = soft_threshold(-np.abs(field(18)), -0.04, 15) * soft_threshold(field(20), 0.7, 2)
    values += 0.6 * (params["lumen"] - values) * clefts
    specks = field(3)
    values += 6000 * (soft_threshold(specks, 2.9, 3) - soft_threshold(-specks, 3.0, 3))
    wall = lumen.partial_volume(np.maximum(params["wall_radii"] * lumen.radius_mm, lumen.voxel_mm))
    values += (params["wall"] + 1500 * field(8) - values) * wall * lumen.contrast
    clots = soft_threshold(field(9), 1.8, 4)
    level = params["lumen"] + (params["tissue"] - params["lumen"]) * (1 - lumen.contrast * (1 - 0.8 * clots))
    values += (level - values) * lumen.partial_volume()
    values = blurred(values, params["blur"])
    values += params["fringe"] * (values - blurred(values, 1.2))
    return _quantize(values + params["noise"] * correlated_noise(lumen, 0.6, rng), 0, 65535, np.uint16)


def microscope(lumen: VoxelizedLumen, params: ScanParameters, rng: np.random.Generator) -> Floats:
    """Render two-photon microscopy of dyed plasma, with depth attenuation, blood cells, leakage and shot noise."""
    field = partial(random_field, lumen, rng)
    cells = 1 - rng.uniform(0, 0.6) * soft_threshold(field(rng.uniform(1.5, 4)), 0.6, 0.7)
    dye = lumen.partial_volume() * lumen.contrast * cells * np.exp(params["unevenness"] * field(30))
    glow = params["leak"] * soft_threshold(field(25) + 0.4 * field(4), 1, 0.6)
    glow += rng.uniform(0.1, 0.6) * soft_threshold(field(3), 3.2, 3)
    light = blurred(np.maximum(dye, glow), params["blur"])
    light += 0.12 * blurred(light, 3 * params["blur"])  # Out-of-focus light.
    depth = np.linspace(1, 0, lumen.shape[2], dtype=np.float32)
    values = params["lumen"] * light * np.exp(-params["fading"] * depth)
    values += params["tissue"] * np.exp(0.1 * field(12))
    values += params["noise"] * np.sqrt(values) * correlated_noise(lumen, 0.45, rng)
    return _quantize(values, 0, 255, np.uint8)


def _quantize(values: Floats, low: int, high: int, kind: type) -> Floats:
    return np.clip(np.rint(values), low, high).astype(kind)


def random_field(lumen: VoxelizedLumen, rng: np.random.Generator, voxels: float) -> Floats:
    """Return a smooth Gaussian random field of unit variance, whose features are about `voxels` voxels wide."""
    weights = []
    for count, step in zip(lumen.shape, lumen.spacing_mm, strict=True):
        positions = np.arange(count) * min(step / (voxels * lumen.voxel_mm), 2) + rng.random()
        kernel = _gaussian_weights(positions, np.arange(-2, positions[-1] + 3))
        weights.append(kernel / np.linalg.norm(kernel, axis=1, keepdims=True))
    return _upsample(rng.standard_normal([each.shape[1] for each in weights], np.float32), weights)


def soft_threshold(field: Floats, above: float, sharpness: float) -> Floats:
    """Return a ramp from 0 to 1 with slope `sharpness`, centred where the field equals `above`."""
    return np.clip(0.5 + (field - above) * sharpness, 0, 1)


def vessel_proximity(lumen: VoxelizedLumen, voxels: float) -> Floats:
    """Return a field that is 1 at the vessels and falls smoothly to 0 at a distance of `voxels`."""
    occupied = np.zeros([-(-count // DOWNSAMPLING) for count in lumen.shape], bool)
    occupied[tuple(index // DOWNSAMPLING for index in np.nonzero(lumen.inside))] = True
    distance = distance_transform_edt(~occupied, DOWNSAMPLING * lumen.spacing_mm / lumen.voxel_mm)
    sides = zip(lumen.shape, occupied.shape, strict=True)
    kernels = [_gaussian_weights((np.arange(n) + 0.5) / DOWNSAMPLING - 0.5, np.arange(knots)) for n, knots in sides]
    coarse = np.clip(1 - distance / voxels, 0, 1).astype(np.float32)
    return _upsample(coarse, [kernel / kernel.sum(axis=1, keepdims=True) for kernel in kernels])


def blurred(values: Floats, voxels: float) -> Floats:
    """Apply a Gaussian blur with sigma in voxels, since a scanner's resolution follows its spacing on each axis."""
    return gaussian_filter(values, voxels, mode="nearest", truncate=3)


def correlated_noise(lumen: VoxelizedLumen, voxels: float, rng: np.random.Generator) -> Floats:
    """Return unit-variance Gaussian noise, correlated between neighbouring voxels as after reconstruction."""
    noise = gaussian_filter(rng.standard_normal(lumen.shape, np.float32), voxels, mode="wrap", truncate=2)
    return noise / noise.std()


def _gaussian_weights(positions: Floats, knots: Floats) -> Floats:
    gaps = np.abs(positions[:, None] - knots)
    # The tails are truncated, as they would be denormal numbers, which are slow.
    return np.where(gaps < 3, np.exp(-np.square(gaps) / 1.3), 0).astype(np.float32)


def _upsample(coarse: Floats, weights: list[Floats]) -> Floats:
    for each in weights:
        coarse = np.tensordot(coarse, each, (0, 1))
    return coarse
