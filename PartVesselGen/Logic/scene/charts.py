"""Adds charts of the diameter and of the FFR along a patient's main vessels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from PartVesselGen.Logic.comparison.graded_case import GradedCase
from PartVesselGen.Logic.comparison.result import Comparison
from PartVesselGen.Logic.findings.records import VesselId
from PartVesselGen.Logic.flow.figures import PULLBACK_STEP_MM
from PartVesselGen.Logic.flow.records import NOTICE
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.scene.builders import new_node, table_node

TITLE_FONT_SIZE = 12
"""Small enough for the longest title to fit a plot view of 350 pixels."""
_LINE_COLOURS = (
    (0.12, 0.47, 0.71),
    (0.84, 0.15, 0.16),
    (0.17, 0.63, 0.17),
    (1.0, 0.5, 0.05),
    (0.58, 0.4, 0.74),
    (0.5, 0.3, 0.3),
)


@dataclass(frozen=True)
class Chart:
    """A plot chart node with the tables that it plots."""

    node: Any
    tables: list[Any]
    """The table node that holds the data of each curve."""


@dataclass(frozen=True)
class _Curve:
    """One vessel's line in a chart, with a table row for each point."""

    vessel: VesselId
    rows: list[Row]
    is_stented: bool = False


def add_diameter_chart(scene: Any, comparison: Comparison) -> Chart:
    """Add a chart of each main vessel's diameter along its length. The tables also hold the reference diameter."""
    curves = []
    for vessel in comparison.main_vessels:
        columns = np.column_stack([vessel.distances_mm, vessel.profile.diameters_mm, vessel.reference_mm])
        rows = [
            {"distance_mm": distance, "diameter_mm": diameter, "reference_mm": reference}
            for distance, diameter, reference in columns[vessel.is_own & vessel.profile.measurable].tolist()
        ]
        curves.append(_Curve(vessel.id, rows))
    chart = _add_chart(scene, comparison.patient.name, "diameters", "diameter_mm", curves)
    # Slicer does not escape titles in its scene files, so a patient's name with & in it would leave one unreadable.
    chart.node.SetTitle(f"Main vessels ({comparison.patient.origin})")
    chart.node.SetYAxisTitle("Diameter, mm")
    return chart


def add_pullback_chart(scene: Any, comparison: Comparison) -> Chart:
    """Add a chart of the FFR along each main vessel, with a second curve for the stented case if there is one."""
    curves = []
    for vessel in comparison.main_vessels:
        curves.append(_Curve(vessel.id, _pullback_rows(comparison.graded_patient, vessel.id)))
        if comparison.graded_stented:
            curves.append(_Curve(vessel.id, _pullback_rows(comparison.graded_stented, vessel.id), is_stented=True))
    chart = _add_chart(scene, comparison.patient.name, "pullback", "ffr", curves)
    chart.node.SetTitle(NOTICE)
    chart.node.SetYAxisTitle("FFR")
    return chart


def _pullback_rows(graded: GradedCase, vessel_id: VesselId) -> list[Row]:
    """Return table rows of a vessel's FFR estimate and its range at even steps, wherever the FFR is defined."""
    if vessel_id not in graded.ffr:
        return []
    vessel = graded.vessels[vessel_id]
    distances = np.arange(0, vessel.path.length_mm, PULLBACK_STEP_MM)
    # The axes are (flow factor, distance). The first flow factor gives the estimate, and the others its range.
    values = np.array([np.interp(distances, vessel.distances_mm, row) for row in graded.ffr[vessel_id]])
    return [
        {"distance_mm": distance, "ffr": ffrs[0], "low": min(ffrs), "high": max(ffrs)}
        for distance, ffrs in zip(distances.tolist(), values.T.tolist(), strict=True)
        if np.isfinite(ffrs[0])
    ]


def _add_chart(scene: Any, patient: str, topic: str, column: str, curves: Sequence[_Curve]) -> Chart:
    """Plot one column of each curve along its vessel. A vessel keeps its colour, and its stented curve is dashed."""
    chart = new_node(scene, "vtkMRMLPlotChartNode", f"{patient} {topic}")
    chart.SetTitleFontSize(TITLE_FONT_SIZE)
    chart.SetXAxisTitle("Along the vessel, mm")
    vessels = list(dict.fromkeys(curve.vessel for curve in curves))
    tables = []
    for curve in curves:
        if not curve.rows:
            continue
        label = f"{curve.vessel.title} stented" if curve.is_stented else curve.vessel.title
        table = table_node(scene, f"{patient} {label} {topic}", curve.rows)
        tables.append(table)
        series = new_node(scene, "vtkMRMLPlotSeriesNode", label)
        series.SetName(label)  # The legend shows this name, so it may not be numbered to make it unique.
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetPlotType(series.PlotTypeScatter)
        series.SetXColumnName("distance_mm")
        series.SetYColumnName(column)
        series.SetMarkerStyle(series.MarkerStyleNone)
        series.SetLineStyle(series.LineStyleDash if curve.is_stented else series.LineStyleSolid)
        series.SetColor(*_LINE_COLOURS[vessels.index(curve.vessel) % len(_LINE_COLOURS)])
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return Chart(chart, tables)
