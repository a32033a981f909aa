"""The models that come with the package. Imports without torch."""

import os
from pathlib import Path

from PartVesselGen.Logic.runtime.errors import InputError

_FOLDER = Path(__file__).resolve().parents[2] / "Resources" / "Models"

DESCRIPTIONS = {
    "cerebral": "six brain arteries, learned from BraVa",
    "coronary": "left and right coronary trees, learned from a simulated cohort",
}


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.safetensors"))}


def locate_model(source: str | os.PathLike[str]) -> Path:
    """A shipped model's name wins over a file of that name, which `./name` still reaches."""
    shipped = shipped_models()
    path = shipped.get(source, Path(source)) if isinstance(source, str) else Path(source)
    if not path.is_file():
        raise InputError(f"{source}: there is no such model. Give a model file or one of: {', '.join(shipped)}.")
    return path
