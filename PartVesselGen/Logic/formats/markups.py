"""Reads the curves of a Slicer markups file (`.mrk.json`) as Slicer draws them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from PartVesselGen.Logic.formats.frames import LPS_RAS, scale_to_mm
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, make_rows

POINTS_PER_SEGMENT = 10
"""A markups file does not record its curve type, so Slicer loads each as a cardinal spline with this many points."""


def read_curves(path: Path, units: str | None, has_default_radius: bool) -> list[Floats]:
    """Read each curve as centerline rows in mm, with radii from its `Radius` measurement or 0."""
    try:
        markups = json.loads(path.read_bytes())["markups"]
        lines = [_rows(each, units, has_default_radius) for each in markups if each["type"] in ("Curve", "Line")]
    except InputError:
        raise
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError("it is cut off or not a Slicer markups file. Save it again.") from None
    if not lines:
        raise InputError("it holds no open curve or line. Give centerlines, not point lists or closed curves.")
    return lines


def _rows(markup: dict[str, Any], units: str | None, has_default_radius: bool) -> Floats:
    controls = markup.get("controlPoints", [])
    placed = [number for number, point in enumerate(controls) if point.get("positionStatus", "defined") == "defined"]
    points = np.array([controls[number]["position"] for number in placed], float).reshape(len(placed), 3)
    scale = scale_to_mm(_unit_name(markup.get("coordinateUnits", "")), units)
    points *= scale * {"LPS": LPS_RAS, "RAS": np.ones(3)}[markup.get("coordinateSystem", "LPS")]
    measured = {entry["name"].casefold(): entry for entry in markup.get("measurements", [])}.get("radius", {})
    values, radii = np.array(measured.get("controlPointValues", []), float).ravel(), np.zeros(len(placed))
    if len(values) in (len(controls), len(placed)):
        radii = values[placed] if len(values) == len(controls) else values
        radii *= scale_to_mm(unit, units) if (unit := _unit_name(measured.get("units", ""))) else scale
    elif len(values) and not has_default_radius:
        cause = f"a curve has {len(controls)} points and {len(values)} radii, left from before it was edited"
        raise InputError(f"{cause}. Extract its centerline again, or set `radius_mm`.")
    if len(points) < 3:
        return make_rows(points, radii)
    knots, steps = np.arange(len(points)), np.arange((len(points) - 1) * POINTS_PER_SEGMENT + 1) / POINTS_PER_SEGMENT
    known = np.where(radii > 0, radii, np.nan)  # Beside a missing radius, none is interpolated.
    rows = make_rows(CubicSpline(knots, points, bc_type="clamped")(steps), np.interp(steps, knots, known))
    rows[::POINTS_PER_SEGMENT] = make_rows(points, radii)
    return rows


def _unit_name(unit: str | list[str]) -> str:
    """A unit is its name, or a DICOM code whose first item is that."""
    return unit if isinstance(unit, str) else unit[0]
