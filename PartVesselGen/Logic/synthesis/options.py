"""What a run's synthetic scans have in common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError

Numbers = float | str | Sequence[float]
"""One number or several, which in text are parted by commas."""

MAX_VOXELS, LONGEST_SIDE = 140_000_000, 2048
"""A box of 512 a side fits. Making a scan takes about 50 bytes a voxel."""
MAX_ANISOTROPY = 20


@dataclass(frozen=True)
class ScanRecipe:
    """Triples are along R, A and S. A pair is a range to draw from."""

    style: str
    channel: str
    """nnU-Net normalises a channel that is named CT over the data set, and any other scan by scan."""
    spacing_mm: tuple[float, ...]
    size: tuple[int, ...] = ()
    """Empty for the whole case."""
    scale: tuple[float, ...] = ()
    radius_voxels: tuple[float, ...] = ()
    """With no `scale`, a copy's median radius is brought to this, so that a style suits any model."""
    fill: tuple[float, ...] = (0.0, 0.0)
    collapsed: float = 0.0
    dimmest: float = 1.0
    """The least contrast of a copy, against the most."""
    noise: float = 1.0
    blur: float = 1.0
    coarsens: bool = True
    """Whether a large whole case may have larger voxels, to stay quick."""


STYLES = {
    "ct": ScanRecipe("ct", "CT", (0.5,) * 3, scale=(1.0, 1.0)),
    "hipct": ScanRecipe(
        "hipct", "HiP-CT", (0.05,) * 3, (128,) * 3, (), (1.2, 8.0), (0.02, 0.06), collapsed=0.3, dimmest=0.7
    ),
    "microscope": ScanRecipe(
        "microscope", "fluorescence", (0.001, 0.001, 0.005), (256, 256, 16), (), (2, 15), (0.03, 0.35), dimmest=0.25
    ),
}


def recipe_of(
    style: str,
    spacing_mm: Numbers | None = None,
    size: Numbers | None = None,
    scale: Numbers | None = None,
    fill: Numbers | None = None,
    collapsed: float | None = None,
    noise: float = 1.0,
    blur: float = 1.0,
) -> ScanRecipe:
    """What is None stays as the style has it."""
    if style not in STYLES:
        raise InputError(f"`style` is {style!r}. Choose from {', '.join(STYLES)}.")
    own = STYLES[style]
    sides = _numbers("size", size, 3, 8, LONGEST_SIDE)
    if any(side % 1 for side in sides):
        raise InputError(f"`size` is {size}. Give whole numbers of voxels.")
    recipe = replace(
        own,
        spacing_mm=_numbers("spacing", spacing_mm, 3, 0.0001, 100) or own.spacing_mm,
        size=tuple(map(int, sides)) or own.size,
        scale=tuple(sorted(_numbers("scale", scale, 2, 0.0001, 1000))) or own.scale,
        fill=tuple(sorted(_numbers("fill", fill, 2, 0, 0.5))) or own.fill,
        collapsed=own.collapsed if collapsed is None else _numbers("collapsed", collapsed, 1, 0, 1)[0],
        noise=_numbers("noise", noise, 1, 0, 10)[0],
        blur=_numbers("blur", blur, 1, 0, 10)[0],
        coarsens=spacing_mm is None,
    )
    if max(recipe.spacing_mm) > MAX_ANISOTROPY * min(recipe.spacing_mm):
        raise InputError(f"`spacing_mm` is {spacing_mm}. Give sides within a factor of {MAX_ANISOTROPY} of each other.")
    if math.prod(recipe.size) > MAX_VOXELS:
        raise InputError(f"`size` is {math.prod(recipe.size):,} voxels, over {MAX_VOXELS:,}. Give a smaller box.")
    if recipe.fill[1] and not recipe.size:
        raise InputError("`fill` is for a box. Give one with `size`.")
    return recipe


def _numbers(name: str, given: Numbers | None, count: int, low: float, high: float) -> tuple[float, ...]:
    if given is None:
        return ()
    try:
        values = np.broadcast_to(np.array(given.split(",") if isinstance(given, str) else given, float), count)
    except (TypeError, ValueError):
        values = np.array([math.nan])
    if not ((low <= values) & (values <= high)).all():
        several = f", or {count} of them with commas between" * (count > 1)
        raise InputError(f"--{name} is {given}. Give a number from {low:g} to {high:g}{several}.")
    return tuple(values.tolist())
