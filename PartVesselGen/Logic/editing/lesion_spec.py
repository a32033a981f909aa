"""Parses what a user asks of a lesion, and lists the lesions that a case was given."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, Range
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.lesion import ANEURYSM, STENOSIS

Spec = str | Mapping[str, Any]

KEYS = ("vessel", "tree", "branch", "point", "at", "severity", "length", "eccentricity", "angle", "share")
SEVERITIES = {STENOSIS: (5.0, 95.0), ANEURYSM: (5.0, 400.0)}
DEFAULTS = {"severity": 50.0, "length": 10.0}
LIMITS = {"length": (0.5, 200.0), "eccentricity": (0.0, 1.0), "angle": (-360.0, 360.0), "at": (0.0, 10_000.0)}


def lesion_columns(case: Case) -> Row:
    """A case's inserted lesions as columns of the summary or manifest."""
    row: Row = {"lesions": len(case.lesions)}
    for number, lesion in enumerate(case.lesions, 1):
        truth = asdict(lesion)
        truth |= {f"{axis}_mm": x for axis, x in zip("ras", truth.pop("centre_mm"), strict=True)}
        row |= {f"lesion_{number}_{key}": value for key, value in truth.items()}
    return row


def spec_fields(spec: Any) -> dict[str, Any]:
    """The keys and values of `KEY=VALUE,...` text, or of a mapping."""
    if isinstance(spec, Mapping):
        return dict(spec)
    # Split only at a comma before a key, as a point's coordinates have commas too.
    pairs = [part.partition("=") for part in re.split(r",(?=[^,=]*=)", spec) if part] if isinstance(spec, str) else None
    if pairs is None or not all(sign for _, sign, _ in pairs):
        raise InputError(f"{spec!r} is not KEY=VALUE pairs. Write it like vessel=LAD,severity=40:70.")
    fields = {key.strip().lower(): value.strip() for key, _, value in pairs}
    if len(fields) < len(pairs):
        raise InputError(f"{spec!r} has a key twice. Repeat the option for another lesion.")
    return fields


def lesion_spec(kind: str, given: dict[str, Any]) -> LesionSpec:
    """Check a lesion's fields, and fill in the defaults."""
    if unknown := [key for key in given if key not in KEYS]:
        raise InputError(f"there is no key {unknown[0]!r}. Choose from {', '.join(KEYS)}.")
    fields: dict[str, Any] = DEFAULTS | {key: value for key, value in given.items() if value is not None}
    for one, other in (("vessel", "branch"), *(("point", key) for key in ("vessel", "tree", "branch", "at"))):
        if one in fields and other in fields:
            raise InputError(f"both {one} and {other} give the place. Leave one out.")
    limits = LIMITS | {"severity": SEVERITIES[kind]}
    ranges: dict[str, Any] = {key: _range(key, fields[key], *limits[key]) for key in limits if key in fields}
    share, most = _range("share", fields.get("share", 1), 0, 1)
    if share != most:
        raise InputError("share is a range. Give one number from 0 to 1.")
    branch, tree = fields.get("branch"), fields.get("tree")
    if branch is not None and not str(branch).isdecimal():
        raise InputError(f"branch is {branch!r}. Give one branch's number, as `measure` lists it.")
    vessels = _vessels(fields["vessel"]) if "vessel" in fields else ()
    branch, point = None if branch is None else int(branch), _point(fields["point"]) if "point" in fields else None
    return LesionSpec(kind, share=share, vessels=vessels, tree=tree, branch=branch, point=point, **ranges)


def _range(key: str, value: Any, least: float, most: float) -> Range:
    numbers = _numbers(value, ":")
    if len(numbers) not in (1, 2) or not least <= numbers[0] <= numbers[-1] <= most:
        raise InputError(f"{key} is {value!r}. Give a number from {least:g} to {most:g}, or a range LOW:HIGH of them.")
    return numbers[0], numbers[-1]


def _vessels(value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else str(value).split("/")
    if not (vessels := tuple(filter(None, (str(name).strip() for name in names)))):
        raise InputError("vessel is empty. Give a name, or choices such as LAD/LCx/RCA.")
    return vessels


def _point(value: Any) -> tuple[float, ...]:
    if len(point := _numbers(value, ",")) != 3 or not np.isfinite(point).all():
        raise InputError(f"point is {value!r}. Give it as R,A,S in mm.")
    return tuple(point)


def _numbers(value: Any, separator: str) -> list[float]:
    """The numbers in a text or sequence; an empty list if any item is not one."""
    try:
        return [float(part) for part in (value.split(separator) if isinstance(value, str) else np.ravel(value))]
    except (TypeError, ValueError):
        return []
