"""Parses `where`: the ranges that the measures of generated cases must lie in."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.generator.dataset import TRAITS
from PartVesselGen.Logic.runtime import InputError, about

TOLERANCE = 0.01
"""A single value stands for the range within this fraction of it."""
LABEL_COLUMNS = ("case", "id", "name", "patient")
"""A table column with one of these headings goes into the manifest as `label`."""
MAX_TABLE_BYTES = 10_000_000
_HEADING = re.compile(r"(?i)\b(sex|dominance)\b|\w[ _](mm3?|deg|percent|ffr|ratio|branches)\b")
"""A table's heading is its first line that names a trait or a measure. A title may stand above it."""
UNMET = "unmet"
"""The key in a case's provenance that says which conditions it fails."""

Range = tuple[float, float]
_Cell = tuple[str, Any]
"""The name of a measure, trait or label, and the value that the user gave for it."""


@dataclass(frozen=True)
class Conditions:
    """What one case must meet: a range for each measure, and its dominance or sex. `label` goes into the manifest."""

    ranges: dict[str, Range] = field(default_factory=dict)
    traits: dict[str, str] = field(default_factory=dict)
    label: str = ""

    def unmet(self, values: Mapping[str, float]) -> list[str]:
        """Return the keys of the measures that lie outside their range or are missing from `values`."""
        return [key for key, (low, high) in self.ranges.items() if not low <= values.get(key, math.nan) <= high]


def as_specs(given: Any) -> tuple[Any, ...]:
    """Return the value of `where` as a tuple: of texts and paths, of one mapping, or of a data frame's rows."""
    if hasattr(given, "to_dict"):
        return tuple(given.to_dict("records"))
    if isinstance(given, str | os.PathLike | Mapping):
        return (given,)
    return tuple(given)


def table_path(specs: tuple[Any, ...]) -> Path | None:
    """Return the CSV file that the specs name, or None if they give the ranges themselves."""
    files = [spec for spec in specs if _names_a_file(spec)]
    if not files:
        return None
    if len(specs) > 1:
        raise InputError("`where` takes a table alone. Put the other ranges into its columns.")
    path = Path(files[0])
    if not path.is_file():
        raise InputError(
            f"`where`: there is no file {str(files[0])!r}. Give a CSV file, or ranges such as lm_diameter_mm=4:5."
        )
    return path


def _names_a_file(spec: Any) -> bool:
    if isinstance(spec, str):
        return "=" not in spec or spec.lower().endswith(".csv")
    return isinstance(spec, os.PathLike)


def parse_conditions(specs: tuple[Any, ...]) -> list[Conditions]:
    """Return one set of conditions for all cases or, for a table, one for each row."""
    path = table_path(specs)
    if path:
        with about(path):
            return _parse_rows(_read_table(path))
    with about("`where`"):
        if all(isinstance(spec, str) for spec in specs):
            return [_parse_cells(_cells_in_texts(specs))]
        if not all(isinstance(spec, Mapping) for spec in specs):
            raise InputError("it is of an unknown type. Give text, a dict of (low, high), or a table.")
        if len(specs) == 1:
            return [_parse_cells(specs[0].items())]
        return _parse_rows([row.items() for row in specs])


def _cells_in_texts(texts: Iterable[str]) -> Iterator[_Cell]:
    """Yield the name and the value of each NAME=VALUE in comma-separated texts."""
    for part in ",".join(texts).split(","):
        if not part.strip():
            continue
        if "=" not in part:
            raise InputError(f"{part!r} is not NAME=LOW:HIGH. Write it like lm_diameter_mm=4:5.5.")
        name, _, value = part.partition("=")
        yield name, value


def _read_table(path: Path) -> list[list[_Cell]]:
    """Return the cells of each row of a CSV file that is not blank."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"it has over {MAX_TABLE_BYTES:,} bytes. Give a table with one row for each case.")
    try:
        text = _from_heading(path.read_text(encoding="utf-8-sig"))
        first_line = text.partition("\n")[0]
        # The delimiter is whichever of comma, semicolon and tab the heading has most of.
        delimiter = max(",;\t", key=first_line.count)
        lines = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True))
    except (UnicodeDecodeError, csv.Error):
        raise InputError("it is not a table in UTF-8. Save it as CSV UTF-8.") from None
    rows = [line for line in lines[1:] if not _are_blank(line)]
    if not rows:
        raise InputError("it has no rows. Give a heading of measures, and a row for each case.")
    heading = lines[0]
    for number, row in enumerate(rows, 1):
        if not _are_blank(row[len(heading) :]):
            raise InputError(f"row {number} has more cells than the heading. Write each range as LOW:HIGH.")
    return [list(zip(heading, row, strict=False)) for row in rows]


def _from_heading(text: str) -> str:
    """Drop any lines above a table's heading."""
    match = _HEADING.search(text)
    if not match:
        return text
    line_start = text.rfind("\n", 0, match.start()) + 1
    return text[line_start:]


def _are_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _parse_rows(rows: Iterable[Iterable[_Cell]]) -> list[Conditions]:
    """Return the conditions of each row of a table. An empty cell sets no condition."""
    conditions = []
    for number, row in enumerate(rows, 1):
        with about(f"row {number}"):
            filled = [(name, value) for name, value in row if str(value).strip() not in ("", "nan", "None")]
            conditions.append(_parse_cells(filled))
    return conditions


def _parse_cells(cells: Iterable[_Cell]) -> Conditions:
    """Return one case's conditions from (name, value) pairs, each of which is a range, a trait or a label."""
    ranges: dict[str, Range] = {}
    texts: dict[str, str] = {}
    for name, value in cells:
        key = "_".join(str(name).lower().split())
        if key in ranges or key in texts:
            raise InputError(f"{key} is there twice. Give one range for it.")
        if key in TRAITS or key in LABEL_COLUMNS:
            texts[key] = str(value).strip()
        else:
            ranges[key] = _parse_range(key, value)
    traits = {key: texts[key].lower() for key in TRAITS if key in texts}
    labels = [texts[key] for key in LABEL_COLUMNS if key in texts]
    return Conditions(ranges, traits, labels[0] if labels else "")


def _parse_range(key: str, value: Any) -> Range:
    """Parse one number, the text LOW:HIGH or a pair (low, high). Text may have decimal commas."""
    parts = list(value) if isinstance(value, tuple | list) else str(value).replace(",", ".").split(":")
    with suppress(TypeError, ValueError):
        if len(parts) == 1 and math.isfinite(float(parts[0])):
            middle = float(parts[0])
            return middle - TOLERANCE * abs(middle), middle + TOLERANCE * abs(middle)
        if len(parts) == 2:
            low = _parse_end(parts[0], if_open=-math.inf)
            high = _parse_end(parts[1], if_open=math.inf)
            if low == high:
                return _parse_range(key, low)
            if low < high:
                return low, high
    advice = "Give LOW:HIGH, with either end left out if it is open, or one number. If it is no measure, leave it out."
    raise InputError(f"{key} is {value!r}. {advice}")


def _parse_end(end: Any, if_open: float) -> float:
    return if_open if str(end).strip() in ("", "None") else float(end)
