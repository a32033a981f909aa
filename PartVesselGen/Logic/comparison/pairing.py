"""Sets a patient beside one chosen case, segment by segment."""

from typing import Any

import numpy as np

from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.formats.tables import Row

PAIRED = ("length_mm", "mean_diameter_mm", "least_diameter_mm", "stenosis_percent")


def paired_rows(patient: Findings, other: Findings) -> list[Row]:
    """A row for each SCCT segment that either case has or, where one has no segments, for each main vessel."""
    by_segment = bool(patient.segments and other.segments)
    own, theirs = (
        {row["name"]: row for row in (each.segments if by_segment else _vessels(each))} for each in (patient, other)
    )
    rows = []
    for name, either in (theirs | own).items():
        row: dict[str, Any] = {"segment": either.get("segment"), "name": name}
        for key in PAIRED:
            first, second = (side.get(name, {}).get(key) for side in (own, theirs))
            difference = None if first is None or second is None else first - second
            row |= {f"patient_{key}": first, f"other_{key}": second, f"difference_{key}": difference}
        rows.append(row)
    return sorted(rows, key=lambda row: row["segment"] or 0)


def _vessels(findings: Findings) -> list[Row]:
    rows = []
    for vessel, row in zip(findings.graded, findings.vessels, strict=False):
        if vessel in findings.main_vessels:
            mean = np.average(vessel.path.profile.own_diameters_mm, weights=vessel.weights_mm)
            rows.append(row | {"name": title_of(vessel), "mean_diameter_mm": float(mean)})
    return rows
