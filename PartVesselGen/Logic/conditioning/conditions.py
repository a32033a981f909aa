"""Parses `where`: the ranges that the measures of generated cases must lie in."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.generator.dataset import TRAITS
from PartVesselGen.Logic.runtime import InputError, about

TOLERANCE = 0.01
"""A single value stands for the range within this share of it."""
LABELS = "case", "id", "name", "patient"
"""A table's column of one of these names goes into the manifest as `label`."""
MAX_TABLE_BYTES = 10_000_000
_HEADING = re.compile(r"(?i)\b(sex|dominance)\b|\w[ _](mm3?|deg|percent|ffr|ratio|branches)\b")
"""A table's heading is its first line that names a trait or a measure. A title may stand above it."""
UNMET = "unmet"
"""The key in a case's provenance that says which conditions it fails."""

Range = tuple[float, float]


@dataclass(frozen=True)
class Conditions:
    """What one case must meet."""

    ranges: dict[str, Range] = field(default_factory=dict)
    traits: dict[str, str] = field(default_factory=dict)
    label: str = ""

    def unmet(self, values: Mapping[str, float]) -> list[str]:
        return [key for key, (low, high) in self.ranges.items() if not low <= values.get(key, math.nan) <= high]


def as_specs(given: Any) -> tuple[Any, ...]:
    """The option's value as a tuple of texts and paths, of one mapping, or of a table's rows."""
    if hasattr(given, "to_dict"):
        return tuple(given.to_dict("records"))
    return (given,) if isinstance(given, str | os.PathLike | Mapping) else tuple(given)


def table_path(specs: tuple[Any, ...]) -> Path | None:
    """The CSV file, if that is what was given."""
    is_file = (
        isinstance(each, os.PathLike) or (isinstance(each, str) and ("=" not in each or each.lower().endswith(".csv")))
        for each in specs
    )
    if (found := next((each for each, is_one in zip(specs, is_file, strict=True) if is_one), None)) is None:
        return None
    if len(specs) > 1:
        raise InputError("`where` takes a table alone. Put the other ranges into its columns.")
    if not Path(found).is_file():
        raise InputError(
            f"`where`: there is no file {str(found)!r}. Give a CSV file, or ranges such as lm_diameter_mm=4:5."
        )
    return Path(found)


def parse_conditions(specs: tuple[Any, ...]) -> list[Conditions]:
    """One set of conditions for all cases or, for a table, one for each row."""
    if path := table_path(specs):
        with about(path):
            return _rows(_read_table(path))
    with about("`where`"):
        if all(isinstance(each, str) for each in specs):
            return [_conditions(_pair(part) for text in specs for part in text.split(",") if part.strip())]
        if not all(isinstance(each, Mapping) for each in specs):
            raise InputError("it is of an unknown type. Give text, a dict of (low, high), or a table.")
        return _rows([row.items() for row in specs]) if len(specs) > 1 else [_conditions(specs[0].items())]


def _pair(text: str) -> tuple[str, str]:
    if "=" not in text:
        raise InputError(f"{text!r} is not NAME=LOW:HIGH. Write it like lm_diameter_mm=4:5.5.")
    return text.partition("=")[::2]


def _read_table(path: Path) -> list[list[tuple[str, str]]]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"it has over {MAX_TABLE_BYTES:,} bytes. Give a table with one row for each case.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        text = text[text.rfind("\n", 0, found.start()) + 1 :] if (found := _HEADING.search(text)) else text
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        heading, *lines = [*csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)] or [
            []
        ]
    except (UnicodeDecodeError, csv.Error):
        raise InputError("it is not a table in UTF-8. Save it as CSV UTF-8.") from None
    rows = [line for line in lines if "".join(line).strip()]
    if not rows:
        raise InputError("it has no rows. Give a heading of measures, and a row for each case.")
    for number, line in enumerate(rows, 1):
        if "".join(line[len(heading) :]).strip():
            raise InputError(f"row {number} has more cells than the heading. Write each range as LOW:HIGH.")
    return [list(zip(heading, line, strict=False)) for line in rows]


def _rows(rows: Iterable[Iterable[tuple[str, Any]]]) -> list[Conditions]:
    found = []
    for number, row in enumerate(rows, 1):
        with about(f"row {number}"):
            found.append(
                _conditions((name, cell) for name, cell in row if str(cell).strip() not in ("", "nan", "None"))
            )
    return found


def _conditions(pairs: Iterable[tuple[str, Any]]) -> Conditions:
    ranges, texts = dict[str, Range](), dict[str, str]()
    for name, value in pairs:
        if (key := "_".join(str(name).lower().split())) in ranges | texts:
            raise InputError(f"{key} is there twice. Give one range for it.")
        if key in (*TRAITS, *LABELS):
            texts[key] = str(value).strip()
        else:
            ranges[key] = _range(key, value)
    traits = {key: texts[key].lower() for key in TRAITS if key in texts}
    return Conditions(ranges, traits, next((texts[key] for key in LABELS if key in texts), ""))


def _range(key: str, value: Any) -> Range:
    parts = list(value) if isinstance(value, tuple | list) else str(value).replace(",", ".").split(":")
    try:
        if len(parts) == 1 and math.isfinite(middle := float(parts[0])):
            return middle - TOLERANCE * abs(middle), middle + TOLERANCE * abs(middle)
        ends = zip(parts, (-math.inf, math.inf), strict=True)
        low, high = (open_end if str(part).strip() in ("", "None") else float(part) for part, open_end in ends)
        if low == high:
            return _range(key, low)
        if low < high:
            return low, high
    except (TypeError, ValueError):
        pass
    advice = "Give LOW:HIGH, with either end left out if it is open, or one number. If it is no measure, leave it out."
    raise InputError(f"{key} is {value!r}. {advice}")
