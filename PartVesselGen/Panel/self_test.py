"""The module's self-test: compare the simulated sample through the panel, as a clinician would."""

import time
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.generator.shipped import SAMPLE
from PartVesselGen.Panel.host import Host
from PartVesselGen.Panel.panel import Panel

TIMEOUT_S = 600


def load_sample(scene: Any, path: Path = SAMPLE, name: str = "SimulatedCoronaries") -> Any:
    """Load a segmentation file as a node that has no storage node."""
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    reader = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    reader.SetFileName(str(path))
    was_read = reader.ReadData(node)
    scene.RemoveNode(reader)  # Otherwise saving the scene could overwrite the module's file.
    assert was_read, f"{path} could not be read."
    return node


def press(section: Any, button: str) -> str:
    """Click a button, wait for any job that it starts, and return the status line."""
    assert section.child(button).property("enabled"), section.child(button).property("toolTip")
    section.child(button).click()
    deadline = time.monotonic() + TIMEOUT_S
    while section.job:
        assert time.monotonic() < deadline, f"The job did not end in {TIMEOUT_S} s."
        section.host.qt.QApplication.processEvents()
        time.sleep(0.01)
    return str(section.child("status").property("text"))


def self_test(host: Host) -> None:
    sample = load_sample(host.scene)
    panel = Panel(host)
    try:
        compare = panel.sections["Compare"]
        panel.sections["Patient"].choose("vessels", sample.GetID())
        compare.choose("count", 16)
        status = press(compare, "compare")
        assert compare.child("measures").property("rowCount") > 0, status
        assert compare.child("lesions").property("rowCount") > 0
        assert "LAD" in compare.child("findings").property("text")
        assert "simulated" in compare.child("summary").property("text")
        assert host.scene.GetFirstNodeByClass("vtkMRMLPlotChartNode")
    finally:
        panel.close()
