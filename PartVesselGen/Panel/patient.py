"""The Patient section: the vessels that the other sections work on, and how to read them."""

from pathlib import Path
from typing import Any

from PartVesselGen.Logic.coronary.simulator import SEXES
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.scene.case_nodes import CASE, is_case_node
from PartVesselGen.Logic.scene.inputs import points_in, save_input
from PartVesselGen.Panel.child_process import Children
from PartVesselGen.Panel.host import Host
from PartVesselGen.Panel.section import CHOICE, NODE, Section
from PartVesselGen.Panel.segments import likely_vessels, segment_names
from PartVesselGen.Panel.state import State

_SEGMENTS = "Patient.segments"


class PatientSection(Section):
    def __init__(self, host: Host, state: State) -> None:
        super().__init__("Patient", host, state)
        self.children = Children(host)
        """The working sections share one waiting process, which has seen this scene's patients."""
        self.child("vessels").addAttribute("vtkMRMLModelNode", CASE, "1")
        self.child("roots").addAttribute("vtkMRMLMarkupsFiducialNode", "PartVesselGen.UserRoots", "1")
        self.bind("vessels", NODE)
        self.bind("scan", NODE)
        self.bind("roots", NODE)
        self.bind("sex", CHOICE, SEXES)
        self.bind_options(ReadOptions, max_gap_mm="gap", segments="")
        self.child("segments").setMRMLScene(host.scene)
        self.child("segments").segmentSelectionChanged.connect(self._tick)
        self.child("place").setMRMLScene(host.scene)
        self.child("roots").nodeAddedByUser.connect(self._start_placing)

    def scene_closing(self) -> None:
        self.children.close()

    @property
    def node(self) -> Any:
        return self.value("vessels")

    @property
    def is_case(self) -> bool:
        return is_case_node(self.node)

    @property
    def obstacle(self) -> str:
        if not self.node:
            return "Choose the patient's vessels under Patient."
        if self._segmentation and not self.segments():
            return "Tick the vessels' segments under Patient." if self._names() else "The segmentation has no segments."
        return ""

    @property
    def sex(self) -> str | None:
        return self.value("sex") if self.value("sex") in SEXES else None

    def segments(self) -> list[str]:
        names, ticked = self._names(), self.state.get(_SEGMENTS)
        return likely_vessels(names) if ticked is None else [key for key in names if key in ticked]

    def roots_mm(self) -> list[list[float]]:
        return points_in(self.value("roots")).tolist() if self.value("roots") else []

    def save(self, folder: Path) -> tuple[Path, dict[str, Any]]:
        """Write the vessels to a file, and return it with the options that read it. A case keeps its own roots."""
        roots = [] if self.is_case else self.roots_mm()
        return save_input(self.node, folder, self.segments()), self.options(ReadOptions) | {"roots_mm": roots}

    def choose(self, name: str, value: Any) -> None:
        """The scan, sex, segments and roots that were chosen for one patient are not carried to the next."""
        last = self.node
        super().choose(name, value)
        if self.node is not last:
            self.state.set(_SEGMENTS, None)
            if last:
                super().choose("roots", "")
                super().choose("scan", "")
                super().choose("sex", "any")

    def take(self, node: Any, segments: list[str], scan: Any) -> None:
        """Make a segmentation of this scan the patient, with these segments ticked."""
        self.choose("vessels", node.GetID())
        self.state.set(_SEGMENTS, segments)
        self.choose("scan", scan.GetID())

    def refresh(self) -> None:
        super().refresh()
        self.child("segments").setCurrentNode(self._segmentation)
        self.child("segments").setSelectedSegmentIDs(self.segments())
        self.child("segments").setVisible(len(self._names()) > 1 or bool(self._names() and not self.segments()))
        self.child("place").setCurrentNode(self.value("roots"))
        self.say("reading", self._reading())

    @property
    def _segmentation(self) -> Any:
        return self.node if self.node and self.node.IsA("vtkMRMLSegmentationNode") else None

    def _names(self) -> dict[str, str]:
        return segment_names(self.node)

    def _reading(self) -> str:
        if self.node and self.node.IsA("vtkMRMLLabelMapVolumeNode"):
            return "Every label is read as vessel. To choose among labels, convert it to a segmentation in Data."
        if self.is_case and self.roots_mm():
            return "These roots count once you press Re-root under Extract and Measure."
        names, ticked = self._names(), self.segments()
        if len(names) < 2 or not ticked:
            return ""
        others = [name for key, name in names.items() if key not in ticked]
        left_out = ", ".join(others) if len(others) < 6 else f"{len(others)} other segments"
        return f"Read as vessels: {', '.join(names[key] for key in ticked)}." + f" Left out: {left_out}." * bool(others)

    def _tick(self, *_: Any) -> None:
        if not self.state.paused and self.child("segments").currentNode() is self.node:
            self.state.set(_SEGMENTS, list(self.child("segments").selectedSegmentIDs()))

    def _start_placing(self, *_: Any) -> None:
        self.child("place").setPlaceModeEnabled(True)
