"""What the benchmarks share."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from PartVesselGen.Logic.formats.reading import FileOptions, read_file
from PartVesselGen.Logic.vessels import LabelVolume

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CT_SPACING_MM = (0.35, 0.35, 0.5)


def show(title: str, rows: Sequence[dict[str, Any]]) -> None:
    print(f"\n## {title}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.3g')}", flush=True)


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - began


def peak_gb() -> float:
    """This process's largest resident size so far, on Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1e6


def coronary_masks() -> list[Path]:
    return sorted((DATA / "coronary-masks").glob("*.nii.gz"))


def held_out_masks() -> list[Path]:
    """Every third mask by name. The rules for lesions, joining and segments were set on the other 20."""
    return coronary_masks()[2::3]


def read_mask(path: Path) -> LabelVolume:
    volume = read_file(path, FileOptions())
    assert isinstance(volume, LabelVolume)
    return volume
