"""Shows a patient-to-cohort comparison as tables, a chart, models and points in a subject hierarchy folder."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from PartVesselGen.Logic.comparison.colouring import (
    BAND_COLOURS,
    CLOSEST_COLOUR,
    FFR_COLOURS,
    NEAR_TO_FAR,
    UNGRADED,
    distances_to_wall,
    ffr_at,
    narrowing_at,
    point_labels,
)
from PartVesselGen.Logic.comparison.result import Comparison
from PartVesselGen.Logic.coronary.findings import title_of
from PartVesselGen.Logic.formats.polydata import add_array
from PartVesselGen.Logic.scene.builders import all_or_nothing, markups_node, model_node, new_node, table_node
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node
from PartVesselGen.Logic.scene.reformats import LUMEN, add_reformat
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels import Case, Floats, Mesh
from PartVesselGen.Logic.vessels.mesh import merged

DISTANCE, NARROWING, FFR = "Distance", "Narrowing", "FFR"
_FINDINGS, _TITLES = ("vessels", "lesions", "segments"), {"vessels": "main vessels", "distances": "closest cases"}
_LINE_COLOURS = (
    (0.12, 0.47, 0.71),
    (0.84, 0.15, 0.16),
    (0.17, 0.63, 0.17),
    (1.0, 0.5, 0.05),
    (0.58, 0.4, 0.74),
    (0.5, 0.3, 0.3),
)


def add_comparison(scene: Any, comparison: Comparison) -> dict[str, Any]:
    """Add a comparison's nodes and return them by role. One coloured surface replaces the patient's models."""
    report, patient, hierarchy = comparison.report, comparison.patient, scene.GetSubjectHierarchyNode()
    name, cohort = patient.name, report["cohort"]
    with all_or_nothing(scene):
        case = case_node(scene, add_case(scene, patient, False, comparison.patient_meshes))
        folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), f"{name} ({patient.origin}) comparison")
        measures = [row | {"cohort": f"{cohort['name']} ({cohort['nature']})"} for row in report["measures"]]
        distances = [row | {"origin": report["generated"]["origin"]} for row in report["closest"]]
        nodes = {"narrowing": _narrowing_model(scene, comparison), "narrowest": _narrowest_markups(scene, comparison)}
        if counterpart := comparison.other or comparison.closest:
            nodes["surface"] = _distance_model(scene, comparison, counterpart)
        if comparison.closest:
            nodes["closest"] = _grey_model(scene, "Closest", comparison.closest, comparison.closest_meshes)
        if comparison.twin:
            nodes["twin"] = _grey_model(scene, "Twin", comparison.twin, comparison.twin_meshes)
        flow_nodes, curves = _flow_nodes(scene, comparison) if report["flow"] else ({}, [])
        for key in (nodes := nodes | flow_nodes).keys() & {
            "surface",
            "closest",
            "twin",
            "ffr",
        }:  # They would hide the findings.
            nodes[key].SetDisplayVisibility(False)
        rows = {"measures": measures, "distances": distances} | {key: report[key] for key in _FINDINGS}
        if comparison.other:
            nodes["other"] = _grey_model(scene, "Against", comparison.other, comparison.other_meshes)
            rows["pairs"] = report["other"]["segments"]
        nodes |= {key: table_node(scene, f"{name} {_TITLES.get(key, key)}", each) for key, each in rows.items() if each}
        nodes["chart"], tables = _diameter_chart(scene, comparison)
        reformats = {each.title: add_reformat(scene, name, each, report["scan"]) for each in comparison.reformats}
        lumens = [node.GetNodeReference(LUMEN) for node in reformats.values()]
        for node in (*nodes.values(), *tables, *curves, *reformats.values(), *lumens):
            hierarchy.CreateItem(folder, node)
    return {"case": case, **nodes} | ({"reformats": reformats} if reformats else {})


def write_comparison_scene(comparison: Comparison, path: Path) -> None:
    standalone = StandaloneScene()
    add_comparison(standalone.scene, comparison)
    standalone.save(path)


def _narrowing_model(scene: Any, comparison: Comparison) -> Any:
    values, title = partial(narrowing_at, comparison.findings), f"Stenosis, %; {UNGRADED} is not assessable"
    return _coloured_model(scene, comparison, "narrowing", NARROWING, values, _steps(BAND_COLOURS, 100), title)


def _flow_nodes(scene: Any, comparison: Comparison) -> tuple[dict[str, Any], list[Any]]:
    """The nodes by role, and the tables of the pullback curves. With stents, the surface is that with them."""
    flow, name, record = comparison.flow, comparison.patient.name, comparison.report["flow"]
    title, colours = "FFR, a research estimate; grey has none", _steps(FFR_COLOURS, 1)
    role = "FFR estimate" + ", stented" * bool(flow.stents)
    model = _coloured_model(
        scene, comparison, role, FFR, partial(ffr_at, flow.after), colours, title, comparison.stented_meshes
    )
    curves = {}
    for vessel in comparison.findings.main_vessels:
        rows = [row for row in flow.pullback if title_of(row) == title_of(vessel)]
        for key in ("ffr", "stented_ffr")[: 1 + bool(flow.stents)]:
            own = [
                {"distance_mm": row["at_mm"], "ffr": row[key], "low": row[f"{key}_low"], "high": row[f"{key}_high"]}
                for row in rows
            ]
            curves[title_of(vessel) + " stented" * (key != "ffr")] = [row for row in own if row["ffr"] is not None]
    chart, tables = _chart(scene, name, "pullback", f"Pullback. {record['notice']}", ("ffr", "FFR"), curves)
    nodes = {"ffr": model, "pullback": chart}
    for key, table in (("flow", "vessels"), ("drops", "lesions")):
        if rows := [row | {"notice": record["notice"]} for row in record[table]]:
            nodes[key] = table_node(scene, f"{name} FFR of {table}", rows)
    return nodes, tables


def _steps(bands: Mapping[Any, Any], top: float) -> dict[float, Any]:
    """The points of a colour function that is constant in each band."""
    colours: dict[float, Any] = {}
    for (low, colour), high in zip(bands.items(), [*list(bands)[1:], top], strict=True):
        colours |= {low: colour, high - top / 10_000: colour}
    return colours


def _distance_model(scene: Any, comparison: Comparison, counterpart: Case) -> Any:
    colours = dict(zip(np.linspace(0, comparison.far_mm, len(NEAR_TO_FAR)).tolist(), NEAR_TO_FAR, strict=True))
    name, values = (
        f"distance to {'other' if comparison.other else 'closest'}",
        partial(distances_to_wall, case=counterpart),
    )
    return _coloured_model(scene, comparison, name, DISTANCE, values, colours, "Distance, mm")


def _coloured_model(
    scene: Any,
    comparison: Comparison,
    name: str,
    array: str,
    values: Callable[[Floats], Floats],
    colours: dict[float, Any],
    title: str,
    meshes: Sequence[Mesh] = (),
) -> Any:
    """The patient's trees, or other `meshes`, as one model that is coloured by `values`, with a legend."""
    mesh = merged((meshes or comparison.patient_meshes)[: len(comparison.patient.trees)])
    node = model_node(scene, f"{comparison.patient.name} {name}", mesh)
    add_array(node.GetPolyData().GetPointData(), array, values(mesh.points_mm).astype(np.float32))
    table = new_node(scene, "vtkMRMLProceduralColorNode", f"{array} colours")
    table.SetType(table.User)
    for value, colour in colours.items():
        table.GetColorTransferFunction().AddRGBPoint(value, *colour)
    display = node.GetDisplayNode()
    display.SetActiveScalar(array, 0)
    display.SetAndObserveColorNodeID(table.GetID())
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(min(colours), max(colours))
    display.SetScalarVisibility(True)
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display)
    legend.SetTitleText(title)
    legend.SetSize(0.08, 0.4)
    legend.SetNumberOfLabels(6)
    legend.SetLabelFormat("%.3g")
    return node


def _grey_model(scene: Any, role: str, case: Case, meshes: list[Mesh]) -> Any:
    node = model_node(scene, f"{role}: {case.name} ({case.origin})", merged(meshes))
    node.GetDisplayNode().SetColor(*CLOSEST_COLOUR)
    node.GetDisplayNode().SetOpacity(0.4)
    return node


def _narrowest_markups(scene: Any, comparison: Comparison) -> Any:
    points = point_labels(comparison.findings, comparison.patient.pieces, with_names=False)
    positions = np.reshape([point for _, point in points], (-1, 3))
    node = markups_node(scene, "vtkMRMLMarkupsFiducialNode", f"{comparison.patient.name} narrowest points", positions)
    for number, (label, _) in enumerate(points):
        node.SetNthControlPointLabel(number, label)
    display = node.GetDisplayNode()
    display.SetSelectedColor(1.0, 1.0, 1.0)
    display.SetPointLabelsVisibility(True)
    display.SetGlyphScale(2.0)
    display.SetOccludedVisibility(True)  # The points lie inside the surface.
    display.SetOccludedOpacity(1.0)
    return node


def _diameter_chart(scene: Any, comparison: Comparison) -> tuple[Any, list[Any]]:
    curves = {}
    for vessel in comparison.findings.main_vessels:
        rows = np.column_stack([vessel.distances_mm, vessel.path.profile.diameters_mm, vessel.reference_mm])
        shown = rows[vessel.is_own & vessel.path.profile.measurable].tolist()
        curves[title_of(vessel)] = [{"distance_mm": x, "diameter_mm": d, "reference_mm": r} for x, d, r in shown]
    # Slicer does not escape titles in its scene files, so a name with & in it would leave one unreadable.
    title = f"Main vessels ({comparison.patient.origin})"
    return _chart(scene, comparison.patient.name, "diameters", title, ("diameter_mm", "Diameter, mm"), curves)


def _chart(
    scene: Any, name: str, role: str, title: str, axis: tuple[str, str], curves: dict[str, list[dict[str, Any]]]
) -> tuple[Any, list[Any]]:
    """A chart of values along vessels, and a table for each curve. `axis` is the values' column and title."""
    chart, tables = new_node(scene, "vtkMRMLPlotChartNode", f"{name} {role}"), []
    chart.SetTitle(title)
    chart.SetXAxisTitle("Along the vessel, mm")
    chart.SetYAxisTitle(axis[1])
    vessels = list(dict.fromkeys(label.removesuffix(" stented") for label in curves))
    for label, rows in curves.items():
        if rows:
            tables.append(table_node(scene, f"{name} {label} {role}", rows))
            series = new_node(scene, "vtkMRMLPlotSeriesNode", label)
            series.SetAndObserveTableNodeID(tables[-1].GetID())
            series.SetPlotType(series.PlotTypeScatter)
            series.SetXColumnName("distance_mm")
            series.SetYColumnName(axis[0])
            series.SetMarkerStyle(series.MarkerStyleNone)
            series.SetLineStyle(series.LineStyleSolid if label in vessels else series.LineStyleDash)
            series.SetColor(*_LINE_COLOURS[vessels.index(label.removesuffix(" stented")) % len(_LINE_COLOURS)])
            chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart, tables
