"""Reading a scan in the panel: the lesions, the slider, a moved reference and a chosen case."""

import time

import numpy as np
import pytest

from benchmarks.completion import cut
from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.scans import read_scan_volume
from PartVesselGen.Logic.measures.paths import named_path
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, case_of
from PartVesselGen.Logic.scene.volumes import volume_node
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Panel.self_test import load_sample, press
from Testing.Panel.hosting import pick
from Testing.Panel.window import PANEL_WIDTH_PX


def test_the_sections_stand_in_the_order_of_the_work(panel):
    assert list(panel.sections)[:5] == ["Segment", "Patient", "Extract", "Compare", "Review"]


def test_a_lesion_is_seen_in_the_scan_and_its_reference_is_moved(panel, host, window):
    scene, patient, compare = host.scene, panel.sections["Patient"], panel.sections["Compare"]
    red = window.views["Red"]
    scan = volume_node(scene, "CT", read_scan_volume(api.SAMPLE_SCAN), "vtkMRMLScalarVolumeNode")
    (other,) = api.generate("coronary", scene=scene)
    pick(panel, load_sample(scene))
    patient.child("scan").setCurrentNodeID(scan.GetID())
    patient.choose("method", "voxel")
    compare.child("against").setCurrentNodeID(other.GetID())
    compare.choose("count", 8)
    patient.child("sex").setCurrentText("female")
    assert press(compare, "compare") == "" and compare.child("pairs").rowCount() >= 16
    assert "Select a lesion" in press(compare, "moveReference")

    lesions, (lesion, *_) = compare.child("lesions"), (row for row in compare.report["lesions"] if row["assessable"])
    assert (
        lesions.item(0, 0).text() == "proximal LAD (6)"
        and lesions.item(0, 1).text() in compare.child("findings").text()
    )
    panel.widget.setFixedWidth(PANEL_WIDTH_PX - 20)  # Less the panel's scroll bar.
    panel.widget.grab()
    assert lesions.horizontalHeader().length() <= lesions.viewport().width()
    lesions.selectRow(0)
    view, lad = (
        red.to_ras,
        named_path(case_of(panel.state.node("Compare.case")).trees[0], "LAD"),
    )
    assert view[:3, 3] == pytest.approx([lesion[f"{axis}_mm"] for axis in "ras"], abs=0.3)
    before, after = curves.at(lad.rows, lad.start_mm + lesion["at_mm"] + np.array([-1, 1]))[:, :3]
    assert abs(view[:3, 2] @ curves.unit(after - before)) > 0.98 and red.volume is scan

    compare.child("straightened").setChecked(True)
    assert "LAD straightened" in red.volume.GetName() and red.value_at_centre("Label") == 1

    compare.child("position").setValue(12)  # In the left main, which is wider.
    assert compare.child("place").text().startswith("At -") and press(compare, "moveReference") == ""
    assert lesions.horizontalHeader().length() <= lesions.viewport().width()  # Also once it has been filled again.
    (moved,) = (row for row in compare.report["lesions"] if row["assessable"])
    assert moved["reference_diameter_mm"] > lesion["reference_diameter_mm"] + 0.5 and compare.report["scan"]
    assert compare.report["cohort"]["sex"] == "female"
    assert compare.child("artery").currentText() == "LAD" and compare.child("position").value() == 12
    assert compare.selected("lesions") == [0] and "LAD straightened" in red.volume.GetName()
    assert lesions.item(0, 1).text() == f"{moved['stenosis_percent']:.0f}%"
    assert lesions.item(0, 1).text() in panel.state.node("Compare.page").GetText()
    measured = api.measure(panel.state.node("Compare.case")).vessels
    assert max(row["stenosis_percent"] or 0 for row in measured) == pytest.approx(moved["stenosis_percent"])

    assert float(lesions.item(0, 3).text()[:4]) > 0.05 and press(compare, "stent") == ""
    assert "; stented, FFR 0.9" in compare.child("findings").text() and compare.child("showFfr").isChecked()
    shown = (panel.state.node(f"Compare.{key}").GetDisplayVisibility() for key in ("ffr", "narrowing"))
    assert tuple(shown) == (1, 0) and "stented" in panel.state.node("Compare.ffr").GetName()
    (legend,) = window.three_d.legends()
    assert list(map(legend.GetLookupTable().GetAnnotation, range(5)))[:3] == [
        "no figure",
        "FFR 0.70 or less",
        "0.71 to 0.80",
    ]
    chart = window.view_node("vtkMRMLPlotViewNode").GetPlotChartNode()
    curves_shown = map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes()))
    assert {"LAD", "LAD stented"} <= {curve.GetName() for curve in curves_shown}
    assert not any(model.IsA("vtkMRMLModelNode") for model in red.overlays())  # Neither the stent nor the other case.
    compare.child("showFfr").click()
    assert panel.state.node("Compare.narrowing").GetDisplayVisibility() and panel.state.node("Compare.twin")

    compare.child("straightened").setChecked(True)
    compare.child("measures").selectRow(0)
    assert red.volume is scan and red.value_at_centre() > 200 and not compare.child("straightened").isChecked()

    compare.choose("model", "none")
    assert "With/0000.vtp: it has none of the patient's trees" in press(compare, "compare").replace("\\", "/")
    compare.child("against").setCurrentNodeID("")
    assert press(compare, "compare") == "" and "no model" in compare.child("summary").text()
    pick(panel, other)
    assert patient.value("scan") is None and patient.sex is None


def test_the_panel_shows_a_comparison_without_grading_or_solving_it_again(panel, host, monkeypatch):
    monkeypatch.setattr("PartVesselGen.Logic.findings.reading.grade_vessel", None)
    monkeypatch.setattr("PartVesselGen.Logic.flow.haemodynamics.solve", None)
    compare = panel.sections["Compare"]
    pick(panel, load_sample(host.scene))
    compare.choose("count", 8)
    assert press(compare, "compare") == "" and panel.state.node("Compare.ffr")
    compare.child("lesions").selectRow(0)
    assert "mm wide, against" in compare.child("place").text()


def test_a_patient_is_completed_and_the_places_where_it_grew_are_shown(panel, host):
    generate = panel.sections["Generate"]
    pick(panel, case_node(host.scene, add_case(host.scene, patient := cut(api.simulate(1, seed=2)[0]))))
    generate.child("complete").setChecked(True)
    assert press(generate, "generate").startswith("Added 1")
    completed = case_of(panel.state.node("Generate.shown"))
    assert completed.without_grown().trees[1].length_mm == pytest.approx(patient.trees[1].length_mm)
    assert completed.provenance["grown_mm"] > 60 and host.scene.GetFirstNodeByName("0000 grown from")
    generate.child("like").setChecked(True)
    assert "either" in generate.child("reason").text()


def test_a_heart_is_made_to_order_and_is_not_drawn_on_a_patients_scan(panel, host, window):
    scan = volume_node(host.scene, "CT", read_scan_volume(api.SAMPLE_SCAN), "vtkMRMLScalarVolumeNode")
    window.views["Red"].logic.GetSliceCompositeNode().SetBackgroundVolumeID(scan.GetID())
    generate = panel.sections["Generate"]
    generate.choose("model", "coronary")
    generate.child("sex").setCurrentText("male")
    generate.child("lm_length_mmLow").setValue(20)
    generate.child("where").setText("rca_proximal_diameter_mm=:3")
    assert press(generate, "generate").startswith("Added 1")
    heart = case_of(panel.state.node("Generate.shown"))
    assert window.views["Red"].volume is None and len(window.three_d.models()) == len(heart.pieces)
    assert heart.provenance["sex"] == "male" and heart.trees[0].branches[0].length_mm >= 20
    assert np.median(heart.trees[1].branches[0].radii_mm[:12]) < 1.6


def test_the_findings_show_while_the_comparison_still_runs_and_go_if_it_is_cancelled(panel, host):
    compare = panel.sections["Compare"]
    pick(panel, load_sample(host.scene))
    panel.sections["Patient"].choose("method", "voxel")
    compare.child("compare").click()
    while compare.job and not compare.child("findings").text():
        host.qt.QApplication.processEvents()
        time.sleep(0.01)
    assert compare.job and "LAD" in compare.child("findings").text() and compare.child("result").isHidden()
    press(compare, "cancel")
    assert not compare.child("findings").text()
