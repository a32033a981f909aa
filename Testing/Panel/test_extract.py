from dataclasses import replace

import numpy as np
import pytest

from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, case_of
from PartVesselGen.Logic.vessels import Tree
from PartVesselGen.Panel.self_test import load_sample, press
from Testing import shapes
from Testing.Panel.hosting import node_ids, pick
from tools.make_sample import write_segmentation


@pytest.fixture
def section(panel):
    return panel.sections["Extract"]


@pytest.fixture
def node(panel, host):
    case = replace(shapes.case_of(shapes.fork(3)), loose=(Tree((shapes.line((44, 18, 0), (52, 24, 0)),), name="bit"),))
    pick(panel, node := case_node(host.scene, add_case(host.scene, case)))
    return node


def test_a_segmentation_is_extracted_from_the_placed_root_and_measured(section, panel, host, window, tmp_path):
    write_segmentation(shapes.mask_of(shapes.fork()), "vessel", (1, 0, 0), tmp_path / "fork.seg.nrrd")
    pick(panel, load_sample(host.scene, tmp_path / "fork.seg.nrrd"))
    section.patient.node.SetName("--a/b <i>é")
    section.patient.child("method").setCurrentText("voxel")
    section.patient.child("roots").addNode().AddControlPoint([40, 15, 0])
    section.child("anatomy").setCurrentText("other")
    assert press(section, "extract") == "The extracted case is now the patient."
    assert np.linalg.norm(case_of(section.patient.node).trees[0].root_mm - [40, 15, 0]) < 2
    assert "Mask covered" in section.child("quality").text() and section.child("branches").rowCount() == 3
    assert "Added tables" in press(section, "measure")
    assert window.view_node("vtkMRMLTableViewNode").GetTableNode().GetNumberOfRows() == 3
    assert window.view_node("vtkMRMLViewNode")
    press(section, "segment")
    assert host.scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == 2


def test_a_selected_row_is_shown_and_corrected(section, node, host, window):
    table = section.child("branches")
    assert not section.child("prune").isEnabled() and "Select one branch" in section.child("prune").toolTip()
    table.selectRow(3)
    assert window.views["Red"].to_ras[:3, 3] == pytest.approx([30, 0, 7.5])
    section.views.hide_all()
    press(section, "prune")
    assert host.scene.GetFirstNodeByName("case tree-1").GetDisplayVisibility()
    assert table.rowCount() == 4 and len(case_of(node).trees[0].tips_mm) == 2
    table.selectRow(3)
    press(section, "join")
    assert not case_of(node).loose and "Loose pieces: 0" in section.child("quality").text()
    table.selectRow(0)
    section.child("newName").setText("<b>LM")
    press(section, "rename")
    assert table.item(0, 2).text() == "<b>LM"
    assert not section.child("reroot").isEnabled()
    section.patient.child("roots").addNode().AddControlPoint([40, -15, 0])
    press(section, "reroot")
    assert case_of(node).trees[0].root_mm == pytest.approx([40, -15, 0])


def test_a_refused_correction_says_why_and_changes_nothing(section, node, host, scratch):
    section.child("branches").selectRow(0)
    section.child("newName").setText("bit")
    before = node_ids(host.scene)
    assert "empty or taken" in press(section, "renameTree") and "no tree" in press(section, "prune")
    assert node_ids(host.scene) == before and not any(scratch.iterdir())
