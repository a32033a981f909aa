"""Slicer's markup curves, with radii in a `Radius` measurement as ExtractCenterline writes it."""

import json
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats.frames import LPS_RAS, MM_PER_UNIT
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import make_rows


def read_curves(path: Path) -> list[Floats]:
    """Branch rows for each curve. The radius is 0 where the file has none."""
    lines = []
    try:
        for markup in json.loads(path.read_bytes())["markups"]:
            if markup["type"] not in ("Curve", "Line"):
                continue
            points = np.array([point["position"] for point in markup["controlPoints"]], dtype=float)
            points *= {"LPS": LPS_RAS, "RAS": 1.0}[markup.get("coordinateSystem", "LPS")]
            measured = {entry["name"]: entry for entry in markup.get("measurements", [])}
            radii = np.array(measured.get("Radius", {}).get("controlPointValues", 0.0), dtype=float)
            units = markup.get("coordinateUnits", "mm")
            scale = MM_PER_UNIT[units if isinstance(units, str) else units[0]]
            lines.append(make_rows(points * scale, radii * scale))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        raise InputError("it is cut off or not a Slicer markups file. Save it again.") from None
    return lines
