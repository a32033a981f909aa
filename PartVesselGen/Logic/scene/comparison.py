"""Shows a patient-to-cohort comparison as tables, a chart, models and points in a subject hierarchy folder."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer

from PartVesselGen.Logic.comparison.result import (
    CLOSEST_COLOUR,
    NEAR_TO_FAR,
    Comparison,
    diameter_profiles,
    distances_to_wall,
    narrowest_points,
)
from PartVesselGen.Logic.formats.polydata import add_array
from PartVesselGen.Logic.scene.builders import all_or_nothing, markups_node, model_node, new_node, table_node
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels.mesh import merged

DISTANCE = "Distance"
_LINE_COLOURS = (
    (0.12, 0.47, 0.71),
    (0.84, 0.15, 0.16),
    (0.17, 0.63, 0.17),
    (1.0, 0.5, 0.05),
    (0.58, 0.4, 0.74),
    (0.5, 0.3, 0.3),
)


def add_comparison(scene: Any, comparison: Comparison) -> dict[str, Any]:
    """Add a comparison's nodes and return them by role. A distance-coloured surface replaces the patient's models."""
    report, patient, hierarchy = comparison.report, comparison.patient, scene.GetSubjectHierarchyNode()
    name, cohort = patient.name, report["cohort"]
    with all_or_nothing(scene):
        case = case_node(scene, add_case(scene, patient, False, comparison.patient_meshes))
        folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), f"{name} ({patient.origin}) comparison")
        measures = [row | {"cohort": f"{cohort['name']} ({cohort['nature']})"} for row in report["measures"]]
        distances = [row | {"origin": report["generated"]["origin"]} for row in report["closest"]]
        nodes = {
            "surface": _distance_model(scene, comparison),
            "closest": _closest_model(scene, comparison),
            "narrowest": _narrowest_markups(scene, comparison),
            "measures": table_node(scene, f"{name} measures", measures),
            "vessels": table_node(scene, f"{name} main vessels", report["vessels"]),
            "distances": table_node(scene, f"{name} closest cases", distances),
        }
        nodes["chart"], tables = _chart(scene, comparison)
        for node in (*nodes.values(), *tables):
            hierarchy.CreateItem(folder, node)
    return {"case": case, **nodes}


def write_comparison_scene(comparison: Comparison, path: Path) -> None:
    standalone = StandaloneScene()
    add_comparison(standalone.scene, comparison)
    standalone.save(path)


def _distance_model(scene: Any, comparison: Comparison) -> Any:
    mesh = merged(comparison.patient_meshes[: len(comparison.patient.trees)])
    node = model_node(scene, f"{comparison.patient.name} distance to closest", mesh)
    distances = distances_to_wall(mesh.points_mm, comparison.closest)
    add_array(node.GetPolyData().GetPointData(), DISTANCE, distances.astype(np.float32))
    colours = new_node(scene, "vtkMRMLProceduralColorNode", "Distance colours")
    colours.SetType(colours.User)
    for value, colour in zip(np.linspace(0, comparison.far_mm, len(NEAR_TO_FAR)), NEAR_TO_FAR, strict=True):
        colours.GetColorTransferFunction().AddRGBPoint(value, *colour)
    display = node.GetDisplayNode()
    display.SetActiveScalar(DISTANCE, 0)
    display.SetAndObserveColorNodeID(colours.GetID())
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(0, comparison.far_mm)
    display.SetScalarVisibility(True)
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display)
    legend.SetTitleText("Distance, mm")
    legend.SetSize(0.08, 0.4)
    legend.SetLabelFormat("%.1f")
    return node


def _closest_model(scene: Any, comparison: Comparison) -> Any:
    case = comparison.closest
    node = model_node(scene, f"Closest: {case.name} ({case.origin})", merged(comparison.closest_meshes))
    node.GetDisplayNode().SetColor(*CLOSEST_COLOUR)
    node.GetDisplayNode().SetOpacity(0.4)
    return node


def _narrowest_markups(scene: Any, comparison: Comparison) -> Any:
    points = narrowest_points(comparison.report["vessels"])
    positions = np.reshape(list(points.values()), (-1, 3))
    node = markups_node(scene, "vtkMRMLMarkupsFiducialNode", f"{comparison.patient.name} narrowest points", positions)
    for number, label in enumerate(points):
        node.SetNthControlPointLabel(number, label)
    display = node.GetDisplayNode()
    display.SetSelectedColor(1.0, 1.0, 1.0)
    display.SetPointLabelsVisibility(True)
    display.SetGlyphScale(2.0)
    display.SetOccludedVisibility(True)  # The points lie inside the surface.
    display.SetOccludedOpacity(1.0)
    return node


def _chart(scene: Any, comparison: Comparison) -> tuple[Any, list[Any]]:
    name, tables = comparison.patient.name, []
    chart = new_node(scene, "vtkMRMLPlotChartNode", f"{name} diameters")
    # Slicer does not escape titles in its scene files, so a name with & in it would leave one unreadable.
    chart.SetTitle(f"Main vessels ({comparison.patient.origin})")
    chart.SetXAxisTitle("Along the vessel, mm")
    chart.SetYAxisTitle("Diameter, mm")
    for number, profile in enumerate(diameter_profiles(comparison.patient)):
        rows = zip(profile.distances_mm, profile.diameters_mm, profile.reference_mm, strict=True)
        lumen = [{"distance_mm": x, "diameter_mm": d, "reference_mm": r} for x, d, r in rows if np.isfinite(d)]
        if lumen:
            tables.append(table_node(scene, f"{name} {profile.title} diameters", lumen))
            series = new_node(scene, "vtkMRMLPlotSeriesNode", profile.title)
            series.SetAndObserveTableNodeID(tables[-1].GetID())
            series.SetPlotType(series.PlotTypeScatter)
            series.SetXColumnName("distance_mm")
            series.SetYColumnName("diameter_mm")
            series.SetMarkerStyle(series.MarkerStyleNone)
            series.SetColor(*_LINE_COLOURS[number % len(_LINE_COLOURS)])
            chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart, tables
