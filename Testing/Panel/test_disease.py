import csv

import pytest

from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, case_of
from PartVesselGen.Panel.self_test import press
from Testing import shapes
from Testing.Panel.hosting import pick


@pytest.fixture
def section(panel):
    return panel.sections["Disease"]


def test_a_lesion_at_a_placed_point_makes_a_new_case_which_is_exported(section, panel, host, tmp_path):
    assert "Choose a case" in section.child("add").toolTip()
    pick(panel, original := case_node(host.scene, add_case(host.scene, shapes.case_of(shapes.fork()))))
    assert section.child("vessel").currentText() == "tree-1"
    section.child("length").setValue(100)
    assert "too long" in press(section, "add")
    section.child("length").setValue(8)
    points = section.child("point").addNode()
    assert "place a point" in section.child("add").toolTip()
    points.AddControlPoint([10, 2, 0])
    assert "Inserted stenosis: 50%" in press(section, "add")
    (lesion,) = case_of(section.patient.node).lesions
    assert lesion.centre_mm == pytest.approx((10, 0, 0), abs=0.05) and not case_of(original).lesions

    assert "Choose the folder" in section.child("export").toolTip() and not section.child("wall").isEnabled()
    section.child("out").setCurrentPath(str(tmp_path / "out"))
    assert press(section, "export").startswith("Wrote")
    assert (tmp_path / "out" / "case-stenosis" / "tree-1" / "faces.csv").exists()


def test_a_cohort_is_written_with_lesions_from_the_ranges(section, tmp_path):
    section.child("out").setCurrentPath(str(tmp_path / "out"))
    section.child("severityLow").setValue(75)
    assert "least severity" in section.child("cohort").toolTip()
    section.child("severityLow").setValue(65)
    section.child("format").setCurrentText("stl")
    section.child("vessels").setText("RCA")
    section.child("count").setValue(1)
    assert "Cases written: 1" in press(section, "cohort")
    (row,) = csv.DictReader((tmp_path / "out" / "manifest.csv").read_text().splitlines())
    assert row["lesion_1_vessel"] == "RCA" and 65 <= float(row["lesion_1_severity_percent"]) <= 70
