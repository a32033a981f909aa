"""Shows a comparison as models, points, tables and charts, in a subject hierarchy folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from PartVesselGen.Logic.comparison.colouring import (
    CLOSEST_COLOUR,
    FFR_BANDS,
    NARROWING_BANDS,
    NEAR_TO_FAR,
    UNGRADED,
    Colour,
    ColourBand,
    distances_to_wall,
    ffr_at,
    finding_labels,
    narrowing_at,
)
from PartVesselGen.Logic.comparison.result import Comparison
from PartVesselGen.Logic.formats.polydata import add_array
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.scene.builders import all_or_nothing, markups_node, model_node, new_node, table_node
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node
from PartVesselGen.Logic.scene.charts import add_diameter_chart, add_pullback_chart
from PartVesselGen.Logic.scene.reformats import LUMEN, add_reformat
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels import Case, Floats, Mesh
from PartVesselGen.Logic.vessels.mesh import merged

HIDDEN_AT_FIRST = "surface", "closest", "twin", "ffr"
"""The roles of the models that start hidden, as they would cover the surface that is coloured by narrowing."""


@dataclass(frozen=True)
class _ColourScale:
    array: str
    """The name of the model's point array that holds the values."""
    title: str
    colours: Mapping[float, Colour]
    """The control points of the colour transfer function, as a colour for each value."""


def add_comparison(scene: Any, comparison: Comparison) -> dict[str, Any]:
    """Add a comparison's nodes and return them by role. One coloured surface replaces the patient's models."""
    patient = comparison.patient
    contents = comparison.contents
    hierarchy = scene.GetSubjectHierarchyNode()
    with all_or_nothing(scene):
        case = case_node(scene, add_case(scene, patient, False, comparison.patient_meshes))
        folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), f"{patient.name} ({patient.origin}) comparison")
        nodes = _add_models(scene, comparison)
        nodes["narrowest"] = _add_lesion_points(scene, comparison)
        for role, (title, rows) in _tables(comparison).items():
            if rows:
                nodes[role] = table_node(scene, f"{patient.name} {title}", rows)

        charts = {"chart": add_diameter_chart(scene, comparison)}
        if contents.flow:
            charts["pullback"] = add_pullback_chart(scene, comparison)
        nodes |= {role: chart.node for role, chart in charts.items()}
        members = [*nodes.values(), *(table for chart in charts.values() for table in chart.tables)]

        if contents.scan:
            volumes = {
                each.title: add_reformat(scene, patient.name, each, contents.scan) for each in comparison.reformats
            }
            members += [*volumes.values(), *(volume.GetNodeReference(LUMEN) for volume in volumes.values())]
            nodes["reformats"] = volumes
        for node in members:
            hierarchy.CreateItem(folder, node)
    return {"case": case, **nodes}


def write_comparison_scene(comparison: Comparison, path: Path) -> None:
    standalone = StandaloneScene()
    add_comparison(standalone.scene, comparison)
    standalone.save(path)


def _tables(comparison: Comparison) -> dict[str, tuple[str, list[Row]]]:
    """Return the title and the rows of each table, by role. The rows are those of report.json."""
    report = comparison.report
    cohort = comparison.contents.cohort
    tables = {
        "vessels": ("main vessels", report["vessels"]),
        "lesions": ("lesions", report["lesions"]),
        "aneurysms": ("aneurysms", report["aneurysms"]),
        "segments": ("segments", report["segments"]),
        "measures": ("measures", [row | {"cohort": f"{cohort.name} ({cohort.nature})"} for row in report["measures"]]),
        "distances": ("closest cases", [row | {"origin": report["generated"]["origin"]} for row in report["closest"]]),
    }
    if report["other"]:
        tables["pairs"] = "pairs", report["other"]["segments"]
    if report["flow"]:
        notice = {"notice": report["flow"]["notice"]}
        tables["flow"] = "FFR of vessels", [row | notice for row in report["flow"]["vessels"]]
        tables["drops"] = "FFR of lesions", [row | notice for row in report["flow"]["lesions"]]
    return tables


def _add_models(scene: Any, comparison: Comparison) -> dict[str, Any]:
    """Add the patient's coloured surfaces and the grey ones of the other cases, and return them by role."""
    name = comparison.patient.name
    surface = _tree_surfaces(comparison.patient, comparison.patient_meshes)
    narrowing = narrowing_at(comparison.graded_patient, surface.points_mm)
    scale = _ColourScale(
        "Narrowing", f"Stenosis, %; {UNGRADED} is not assessable", _step_function(NARROWING_BANDS, 100)
    )
    models = {"narrowing": _add_coloured_model(scene, f"{name} narrowing", surface, narrowing, scale)}

    counterpart = comparison.other or comparison.closest
    if counterpart:
        distances = distances_to_wall(surface.points_mm, counterpart)
        levels_mm = np.linspace(0, comparison.far_mm, len(NEAR_TO_FAR)).tolist()
        scale = _ColourScale("Distance", "Distance, mm", dict(zip(levels_mm, NEAR_TO_FAR, strict=True)))
        title = f"{name} distance to {'other' if comparison.other else 'closest'}"
        models["surface"] = _add_coloured_model(scene, title, surface, distances, scale)
    if comparison.closest:
        models["closest"] = _add_grey_model(scene, "Closest", comparison.closest, comparison.closest_meshes)
    if comparison.twin:
        models["twin"] = _add_grey_model(scene, "Twin", comparison.twin, comparison.twin_meshes)
    if comparison.contents.flow:
        models["ffr"] = _add_ffr_model(scene, comparison)
    if comparison.other:
        models["other"] = _add_grey_model(scene, "Against", comparison.other, comparison.other_meshes)
    for role in HIDDEN_AT_FIRST:
        if role in models:
            models[role].SetDisplayVisibility(False)
    return models


def _add_ffr_model(scene: Any, comparison: Comparison) -> Any:
    """Add the patient's surface coloured by FFR, with any stents in place."""
    name = f"{comparison.patient.name} FFR estimate"
    graded = comparison.graded_patient
    meshes = comparison.patient_meshes
    if comparison.graded_stented:
        name += ", stented"
        graded = comparison.graded_stented
        meshes = comparison.stented_meshes
    surface = _tree_surfaces(graded.case, meshes)
    scale = _ColourScale("FFR", "FFR, a research estimate; grey has none", _step_function(FFR_BANDS, 1))
    return _add_coloured_model(scene, name, surface, ffr_at(graded, surface.points_mm), scale)


def _tree_surfaces(case: Case, meshes: Sequence[Mesh]) -> Mesh:
    """Merge the meshes of a case's rooted trees, which come before those of its other pieces."""
    return merged(meshes[: len(case.trees)])


def _step_function(bands: Sequence[ColourBand], top: float) -> dict[float, Colour]:
    """Return the points of a colour function that is constant in each band. The last band ends at `top`."""
    ends = [*(band.start for band in bands[1:]), top]
    colours = {}
    for band, end in zip(bands, ends, strict=True):
        colours[band.start] = band.colour
        colours[end - top / 10_000] = band.colour  # Just short of the next band, so that the colour jumps there.
    return colours


def _add_coloured_model(scene: Any, name: str, mesh: Mesh, values: Floats, scale: _ColourScale) -> Any:
    """Add a model that is coloured by a value at each point, with a legend."""
    node = model_node(scene, name, mesh)
    add_array(node.GetPolyData().GetPointData(), scale.array, values.astype(np.float32))
    table = new_node(scene, "vtkMRMLProceduralColorNode", f"{scale.array} colours")
    table.SetType(table.User)
    for value, colour in scale.colours.items():
        table.GetColorTransferFunction().AddRGBPoint(value, *colour)
    display = node.GetDisplayNode()
    display.SetActiveScalar(scale.array, 0)
    display.SetAndObserveColorNodeID(table.GetID())
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(min(scale.colours), max(scale.colours))
    display.SetScalarVisibility(True)
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display)
    legend.SetTitleText(scale.title)
    legend.SetSize(0.08, 0.4)
    legend.SetNumberOfLabels(6)
    legend.SetLabelFormat("%.3g")
    return node


def _add_grey_model(scene: Any, role: str, case: Case, meshes: list[Mesh]) -> Any:
    """Add another case as one translucent grey model, whose name starts with `role`."""
    node = model_node(scene, f"{role}: {case.name} ({case.origin})", merged(meshes))
    node.GetDisplayNode().SetColor(*CLOSEST_COLOUR)
    node.GetDisplayNode().SetOpacity(0.4)
    return node


def _add_lesion_points(scene: Any, comparison: Comparison) -> Any:
    """Add a point list that marks and labels the patient's findings, visible through the surface."""
    labels = finding_labels(comparison, comparison.patient.pieces, with_names=False)
    positions = np.reshape([label.point_mm for label in labels], (-1, 3))
    node = markups_node(scene, "vtkMRMLMarkupsFiducialNode", f"{comparison.patient.name} narrowest points", positions)
    for number, label in enumerate(labels):
        node.SetNthControlPointLabel(number, label.text)
    display = node.GetDisplayNode()
    display.SetSelectedColor(1.0, 1.0, 1.0)
    display.SetPointLabelsVisibility(True)
    display.SetGlyphScale(2.0)
    display.SetOccludedVisibility(True)  # The points lie inside the surface.
    display.SetOccludedOpacity(1.0)
    return node
