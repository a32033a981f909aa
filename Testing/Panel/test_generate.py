import time
from dataclasses import replace

import pytest

from PartVesselGen.Panel.generate import GenerateSection


def press_generate(section, application):
    section.child("generate").click()
    deadline = time.monotonic() + 120
    while section.job:
        assert time.monotonic() < deadline and not section.child("generate").isEnabled()
        application.processEvents()
        time.sleep(0.01)
    assert section.child("generate").isEnabled()
    return section.child("status").text()


def test_generate_adds_a_case_to_the_scene(host, application):
    section = GenerateSection(host)
    section.child("model").setEditText("cerebral")
    assert "Added 1" in press_generate(section, application)
    assert host.scene.GetNumberOfNodesByClass("vtkMRMLModelNode") == 6


def test_the_coronary_model_says_that_it_is_simulated_and_takes_a_dominance(host, application):
    section = GenerateSection(host)
    section.child("model").setEditText("coronary")
    section.child("dominance").setCurrentText("left")
    assert "simulated" in section.child("description").text() and "Added 1" in press_generate(section, application)
    assert host.scene.GetSubjectHierarchyNode().GetItemByName("0000 (generated from a simulated cohort)")
    assert any("L-PDA" in node.GetName() for node in host.scene.GetNodesByClass("vtkMRMLMarkupsCurveNode"))


def test_cancel_leaves_the_scene_as_it_was(host, application):
    section, before = GenerateSection(host), host.scene.GetNumberOfNodes()
    section.child("generate").click()
    section.child("cancel").click()
    application.processEvents()
    assert (section.job, section.child("status").text()) == (None, "Cancelled.")
    assert host.scene.GetNumberOfNodes() == before


def test_a_refusal_is_shown(host, application):
    section = GenerateSection(host)
    section.child("model").setEditText("--né; rm")
    assert press_generate(section, application).startswith("--né; rm: there is no such model")


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $$"])
def test_a_child_that_prints_bad_text_and_dies_leaves_the_panel_usable(ending, host, application, tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\nprintf 'out of m\\351mory' >&2\n{ending}\n")
    python.chmod(0o755)
    assert "out of m" in press_generate(GenerateSection(replace(host, python=str(python))), application)
