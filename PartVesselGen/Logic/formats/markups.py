"""Reads the curves of a Slicer markups file (`.mrk.json`) as Slicer draws them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from PartVesselGen.Logic.formats.frames import LPS_RAS, scale_to_mm
from PartVesselGen.Logic.formats.invented import FLAGS_NAME, set_point_flags
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, make_rows

POINTS_PER_SEGMENT = 10
"""A markups file does not record its curve type, so Slicer loads each as a cardinal spline with this many points."""


def read_curves(path: Path, units: str | None, has_default_radius: bool) -> list[Floats]:
    """Read each curve as a centerline array in RAS mm, with radii from its `Radius` measurement or 0.

    A curve whose radii do not match its points in number is refused, unless the caller `has_default_radius`.
    """
    try:
        markups = json.loads(path.read_bytes())["markups"]
        lines = [_curve_rows(each, units, has_default_radius) for each in markups if each["type"] in ("Curve", "Line")]
    except InputError:
        raise
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError("it is cut off or not a Slicer markups file. Save it again.") from None
    if not lines:
        raise InputError("it holds no open curve or line. Give centerlines, not point lists or closed curves.")
    return lines


def _curve_rows(markup: dict[str, Any], units: str | None, has_default_radius: bool) -> Floats:
    """Return one curve as centerline rows in RAS mm. Control points that have not been placed are left out."""
    controls = markup.get("controlPoints", [])
    placed = [index for index, point in enumerate(controls) if point.get("positionStatus", "defined") == "defined"]
    points = np.array([controls[index]["position"] for index in placed], float).reshape(len(placed), 3)
    scale = scale_to_mm(_unit_name(markup.get("coordinateUnits", "")), units)
    to_ras = {"LPS": LPS_RAS, "RAS": np.ones(3)}[markup.get("coordinateSystem", "LPS")]
    points *= scale * to_ras

    measurements = {entry["name"].casefold(): entry for entry in markup.get("measurements", [])}
    measurement = measurements.get("radius", {})
    values = np.array(measurement.get("controlPointValues", []), float).ravel()
    radii = np.zeros(len(placed))
    if len(values) in (len(controls), len(placed)):
        radii = values[placed] if len(values) == len(controls) else values
        radius_unit = _unit_name(measurement.get("units", ""))
        radii *= scale_to_mm(radius_unit, units) if radius_unit else scale
    elif len(values) and not has_default_radius:
        cause = f"a curve has {len(controls)} points and {len(values)} radii, left from before it was edited"
        raise InputError(f"{cause}. Extract its centerline again, or set `radius_mm`.")
    rows = _spline_rows(points, radii)
    flags = np.array(measurements.get(FLAGS_NAME.casefold(), {}).get("controlPointValues", []), float).ravel()
    flags = control_point_flags(flags, len(controls))[placed]
    if flags.any():
        set_point_flags(rows, np.interp(np.linspace(0, len(flags) - 1, len(rows)), np.arange(len(flags)), flags))
    return rows


def control_point_flags(stored: Floats, point_count: int) -> Floats:
    """Return a curve's stored flags of invented points, or zeros if it has none. Refuse flags that no longer fit."""
    if not stored.any():
        return np.zeros(point_count)
    if len(stored) != point_count:
        raise InputError(
            "a curve has invented points, and was edited so that its flags no longer say which. Use the case itself."
        )
    return stored


def _spline_rows(points: Floats, radii: Floats) -> Floats:
    """Interpolate control points with a cubic spline, and their radii linearly. Two points stay a straight line."""
    if len(points) < 3:
        return make_rows(points, radii)
    knots = np.arange(len(points))
    samples = np.arange((len(points) - 1) * POINTS_PER_SEGMENT + 1) / POINTS_PER_SEGMENT
    known_radii = np.where(radii > 0, radii, np.nan)  # Beside a missing radius, none is interpolated.
    spline = CubicSpline(knots, points, bc_type="clamped")
    rows = make_rows(spline(samples), np.interp(samples, knots, known_radii))
    # The control points keep their exact values, also next to a missing radius.
    rows[::POINTS_PER_SEGMENT] = make_rows(points, radii)
    return rows


def _unit_name(unit: str | list[str]) -> str:
    """Return the name of a unit, which a markups file gives as text or as the first item of a DICOM code."""
    return unit if isinstance(unit, str) else unit[0]
