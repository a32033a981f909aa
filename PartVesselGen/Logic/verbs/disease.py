"""`--stenosis`, `--aneurysm` and `add_lesion`: what users write as orders for lesions, and the truth as columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, Range, with_lesions
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.verbs.inputs import Input, Node, scene_of
from PartVesselGen.Logic.verbs.loading import as_case, points_of
from PartVesselGen.Logic.verbs.showing import case_nodes
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.lesion import ANEURYSM, STENOSIS

Spec = str | Mapping[str, Any]
Specs = Spec | Sequence[Spec] | None

KEYS = ("vessel", "tree", "branch", "point", "at", "severity", "length", "eccentricity", "angle", "share")
SEVERITIES = {STENOSIS: (5.0, 95.0), ANEURYSM: (5.0, 400.0)}
DEFAULTS = {"severity": 50.0, "length": 10.0}
_LIMITS = {"length": (0.5, 200.0), "eccentricity": (0.0, 1.0), "angle": (-360.0, 360.0), "at": (0.0, 10_000.0)}


@dataclass(frozen=True)
class Disease:
    """The lesions that each case of a run is to get."""

    orders: tuple[LesionSpec, ...] = ()
    seed: int = 0

    @classmethod
    def of(cls, stenosis: Specs, aneurysm: Specs, seed: int) -> "Disease":
        if seed < 0:
            raise InputError(f"the seed is {seed}. Give 0 or more.")
        orders = []
        for kind, specs in ((STENOSIS, stenosis), (ANEURYSM, aneurysm)):
            with about(f"--{kind}"):
                for spec in [] if specs is None else specs if isinstance(specs, list | tuple) else [specs]:
                    orders += _orders(kind, _fields(spec))
        return cls(tuple(orders), seed if orders else 0)

    def applied(self, case: Case) -> Case:
        return with_lesions(case, self.orders, self.seed)


def add_lesion(case: Input, kind: str, spec: Spec = "", *, seed: int = 0, **keys: Any) -> Any:
    """A new case with a "stenosis" or an "aneurysm". A node gives a new case node, and stays as it is.

    The keys are those of `--stenosis`, as keywords or in `spec`. `point` may be a point list: a lesion at each point.
    """
    if kind not in SEVERITIES:
        raise InputError(f"there is no lesion {kind!r}. Choose from {', '.join(SEVERITIES)}.")
    fields = _fields(spec) | keys
    disease = Disease.of(fields, None, seed) if kind == STENOSIS else Disease.of(None, fields, seed)
    result = disease.applied(as_case(case))
    if (scene := scene_of(case)) is None:
        return result
    return case_nodes(scene, [replace(result, name=f"{result.name}-{kind}")])[0]


def lesion_columns(case: Case) -> Row:
    row: Row = {"lesions": len(case.lesions)}
    for number, lesion in enumerate(case.lesions, 1):
        truth = asdict(lesion)
        truth |= {f"{axis}_mm": x for axis, x in zip("ras", truth.pop("centre_mm"), strict=True)}
        row |= {f"lesion_{number}_{key}": value for key, value in truth.items()}
    return row


def _fields(spec: Any) -> dict[str, Any]:
    if isinstance(spec, Mapping):
        return dict(spec)
    # Only a comma before a key parts two fields, so that a point keeps its own.
    pairs = [part.partition("=") for part in re.split(r",(?=[^,=]*=)", spec) if part] if isinstance(spec, str) else None
    if pairs is None or not all(sign for _, sign, _ in pairs):
        raise InputError(f"{spec!r} is not KEY=VALUE pairs. Write it like vessel=LAD,severity=40:70.")
    fields = {key.strip().lower(): value.strip() for key, _, value in pairs}
    if len(fields) < len(pairs):
        raise InputError(f"{spec!r} has a key twice. Repeat the option for another lesion.")
    return fields


def _orders(kind: str, given: dict[str, Any]) -> list[LesionSpec]:
    if unknown := [key for key in given if key not in KEYS]:
        raise InputError(f"there is no key {unknown[0]!r}. Choose from {', '.join(KEYS)}.")
    fields: dict[str, Any] = DEFAULTS | {key: value for key, value in given.items() if value is not None}
    for one, other in (("vessel", "branch"), *(("point", key) for key in ("vessel", "tree", "branch", "at"))):
        if one in fields and other in fields:
            raise InputError(f"both {one} and {other} give the place. Leave one out.")
    limits = _LIMITS | {"severity": SEVERITIES[kind]}
    ranges: dict[str, Any] = {key: _range(key, fields[key], *limits[key]) for key in limits if key in fields}
    share, most = _range("share", fields.get("share", 1), 0, 1)
    if share != most:
        raise InputError("share is a range. Give one number from 0 to 1.")
    branch, tree = fields.get("branch"), fields.get("tree")
    if branch is not None and not str(branch).isdecimal():
        raise InputError(f"branch is {branch!r}. Give one branch's number, as `measure` lists it.")
    vessels = _vessels(fields["vessel"]) if "vessel" in fields else ()
    order = LesionSpec(
        kind, share=share, vessels=vessels, tree=tree, branch=None if branch is None else int(branch), **ranges
    )
    return [replace(order, point=point) for point in _points(fields["point"])] if "point" in fields else [order]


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


def _points(value: Any) -> list[tuple[float, ...]]:
    points = points_of(value) if isinstance(value, Node) else [_numbers(value, ",")]
    if not points:
        raise InputError("the point list is empty. Place a point on the vessel.")
    if any(len(point) != 3 or not np.isfinite(point).all() for point in points):
        raise InputError(f"point is {value!r}. Give it as R,A,S in mm.")
    return [tuple(point) for point in points]


def _numbers(value: Any, separator: str) -> list[float]:
    """Empty unless all are numbers."""
    try:
        return [float(part) for part in (value.split(separator) if isinstance(value, str) else np.ravel(value))]
    except (TypeError, ValueError):
        return []
