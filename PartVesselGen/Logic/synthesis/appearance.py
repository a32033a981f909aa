"""A lumen as each kind of scanner shows it. Every look gives the voxels and the values that it drew."""

import numpy as np

from PartVesselGen.Logic.synthesis.lumen import THICKEST_WALL_RADII, Lumen
from PartVesselGen.Logic.synthesis.options import ScanRecipe
from PartVesselGen.Logic.synthesis.texture import blurred, clouds, grain, nearness, patches
from PartVesselGen.Logic.vessels.arrays import Floats

Drawn = dict[str, float]


def ct(lumen: Lumen, recipe: ScanRecipe, random: np.random.Generator) -> tuple[Floats, Drawn]:
    """Angiography in Hounsfield units: fat and muscle, with pools of contrast and calcium that are not vessel."""
    drawn = _draw(recipe, random, lumen=(300, 550), tissue=(35, 110), fat=(-110, -60), noise=(12, 35), blur=(0.4, 0.9))
    near = nearness(lumen, 14)
    organs = clouds(lumen, random.uniform(16, 28), random) + 0.12 * clouds(lumen, 5, random)
    values = drawn["fat"] + (drawn["tissue"] - drawn["fat"]) * patches(organs - near, random.uniform(-1, 0), 10)
    values += (fine := clouds(lumen, 3, random)) * 10
    values += (drawn["lumen"] * random.uniform(0.6, 1) - values) * patches(organs - 4 * near, 0.9, 12)
    values += random.uniform(500, 1000) * patches(fine - near, 3.5, 5)
    level = drawn["lumen"] * (1 + 0.07 * clouds(lumen, 30, random))
    values += (level - values) * lumen.share() * lumen.contrast
    values = blurred(values, drawn["blur"]) + drawn["noise"] * grain(lumen, 0.6, random)
    return _stored(values, -1024, 3071, np.int16), drawn


def hipct(lumen: Lumen, recipe: ScanRecipe, random: np.random.Generator) -> tuple[Floats, Drawn]:
    """An unstained organ in phase contrast: empty vessels with dense walls, clots, clefts and fringes at the edges."""
    drawn = _draw(
        recipe,
        random,
        lumen=(14000, 20000),
        tissue=(25000, 29000),
        wall=(32000, 38000),
        wall_radii=(0.15, THICKEST_WALL_RADII - 0.1),
        fringe=(0.2, 0.9),
        noise=(500, 1400),
        blur=(0.5, 0.9),
    )
    values = drawn["tissue"] + 1100 * clouds(lumen, 25, random) + random.uniform(500, 1200) * clouds(lumen, 2, random)
    clefts = patches(-np.abs(clouds(lumen, 18, random)), -0.04, 15) * patches(clouds(lumen, 20, random), 0.7, 2)
    values += 0.6 * (drawn["lumen"] - values) * clefts
    specks = clouds(lumen, 3, random)
    values += 6000 * (patches(specks, 2.9, 3) - patches(-specks, 3.0, 3))
    wall = lumen.share(np.maximum(drawn["wall_radii"] * lumen.radius_mm, lumen.voxel_mm))
    values += (drawn["wall"] + 1500 * clouds(lumen, 8, random) - values) * wall * lumen.contrast
    clots = patches(clouds(lumen, 9, random), 1.8, 4)
    level = drawn["lumen"] + (drawn["tissue"] - drawn["lumen"]) * (1 - lumen.contrast * (1 - 0.8 * clots))
    values += (level - values) * lumen.share()
    values = blurred(values, drawn["blur"])
    values += drawn["fringe"] * (values - blurred(values, 1.2))
    return _stored(values + drawn["noise"] * grain(lumen, 0.6, random), 0, 65535, np.uint16), drawn


def microscope(lumen: Lumen, recipe: ScanRecipe, random: np.random.Generator) -> tuple[Floats, Drawn]:
    """Dyed plasma under two-photon excitation: dimmer with depth, with blood cells, leaked dye and shot noise."""
    drawn = _draw(
        recipe,
        random,
        lumen=(60, 260),
        tissue=(1, 14),
        fading=(0, 1.3),
        unevenness=(0.15, 0.5),
        leak=(0, 0.12),
        noise=(0.3, 1.3),
        blur=(0.4, 0.9),
    )
    cells = 1 - random.uniform(0, 0.6) * patches(clouds(lumen, random.uniform(1.5, 4), random), 0.6, 0.7)
    dye = lumen.share() * lumen.contrast * cells * np.exp(drawn["unevenness"] * clouds(lumen, 30, random))
    glow = drawn["leak"] * patches(clouds(lumen, 25, random) + 0.4 * clouds(lumen, 4, random), 1, 0.6)
    glow += random.uniform(0.1, 0.6) * patches(clouds(lumen, 3, random), 3.2, 3)
    light = blurred(np.maximum(dye, glow), drawn["blur"])
    light += 0.12 * blurred(light, 3 * drawn["blur"])  # From out of focus.
    depth = np.linspace(1, 0, lumen.shape[2], dtype=np.float32)
    values = drawn["lumen"] * light * np.exp(-drawn["fading"] * depth)
    values += drawn["tissue"] * np.exp(0.1 * clouds(lumen, 12, random))
    values += drawn["noise"] * np.sqrt(values) * grain(lumen, 0.45, random)
    return _stored(values, 0, 255, np.uint8), drawn


LOOKS = {"ct": ct, "hipct": hipct, "microscope": microscope}


def _draw(recipe: ScanRecipe, random: np.random.Generator, **ranges: tuple[float, float]) -> Drawn:
    drawn = {name: float(random.uniform(*span)) for name, span in ranges.items()}
    return drawn | {"noise": drawn["noise"] * recipe.noise, "blur": drawn["blur"] * recipe.blur}


def _stored(values: Floats, low: int, high: int, kind: type) -> Floats:
    return np.clip(np.rint(values), low, high).astype(kind)
