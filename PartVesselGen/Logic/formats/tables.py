"""Writes CSV tables."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def write_table(rows: Sequence[Row], path: Path, columns: Sequence[str] = ()) -> None:
    """Write the rows as CSV, with `columns` first. Missing values are empty cells."""
    names = dict.fromkeys(columns)
    for row in rows:
        names.update(dict.fromkeys(row))
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(names)
        writer.writerows(map(_cell, map(row.get, names)) for row in rows)


def _cell(value: Any) -> Any:
    """Format a value for CSV: a float to 6 significant digits or empty if not finite, and text never as a formula."""
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # A spreadsheet would run such text as a formula.
    return value
