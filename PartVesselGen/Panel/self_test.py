"""The module's self-test: compare the simulated sample through the panel, as a clinician would."""

import time
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.generator.shipped import SAMPLE
from PartVesselGen.Panel.host import Host
from PartVesselGen.Panel.panel import Panel

PATIENCE_S = 600


def load_sample(scene: Any, path: Path = SAMPLE, name: str = "SimulatedCoronaries") -> Any:
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    reader = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    reader.SetFileName(str(path))
    read = reader.ReadData(node)
    scene.RemoveNode(reader)  # Or saving the scene could overwrite the module's file.
    assert read, f"{path} could not be read."
    return node


def press(section: Any, button: str) -> str:
    """Click, wait for any job, and give the status line."""
    assert section.child(button).property("enabled"), section.child(button).property("toolTip")
    section.child(button).click()
    deadline = time.monotonic() + PATIENCE_S
    while section.job:
        assert time.monotonic() < deadline, f"The job did not end in {PATIENCE_S} s."
        section.host.qt.QApplication.processEvents()
        time.sleep(0.01)
    return str(section.child("status").property("text"))


def self_test(host: Host) -> None:
    sample, panel = load_sample(host.scene), Panel(host)
    try:
        compare = panel.sections["Compare"]
        panel.sections["Patient"].choose("vessels", sample.GetID())
        compare.choose("count", 16)
        status = press(compare, "compare")
        assert compare.child("measures").property("rowCount") > 0, status
        assert compare.child("lesions").property("rowCount") > 0 and "LAD" in compare.child("findings").property("text")
        assert "simulated" in compare.child("summary").property("text")
        assert host.scene.GetFirstNodeByClass("vtkMRMLPlotChartNode")
    finally:
        panel.close()
