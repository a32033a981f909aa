"""CSV tables."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.formats.atomic import atomic

Row = dict[str, Any]


def write_table(rows: Sequence[Row], path: Path, columns: Sequence[str] = ()) -> None:
    """Missing values are empty cells."""
    names = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, names)
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
