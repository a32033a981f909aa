"""Writes CSV tables."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def write_table(rows: Sequence[Row], path: Path, columns: Sequence[str] = ()) -> None:
    path.write_bytes(table_text(rows, columns).encode(errors="replace"))


def table_text(rows: Sequence[Row], columns: Sequence[str] = ()) -> str:
    """The rows as CSV, with `columns` first. Missing values are empty cells."""
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys([*columns, *(k for row in rows for k in row)])))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
