"""The Segment section. Its result becomes the patient."""

from functools import partial
from pathlib import Path

from PartVesselGen.Logic.commands.segment import Segment
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.formats.images import is_simulated, write_image
from PartVesselGen.Logic.formats.scans import read_mask
from PartVesselGen.Logic.scene.scans import add_result, scan_in
from PartVesselGen.Panel.job import CommandOutput
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import NODE
from PartVesselGen.Panel.segments import any_vessels, segment_names
from PartVesselGen.Panel.views import Subject
from PartVesselGen.Panel.working import Task, TaskResult, WorkingSection


class SegmentSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Segment", patient)
        self.bind("scan", NODE)
        self.bind_options(Segment, least_voxels="least")
        self.on_click("segment", lambda: self.run(Segment, self._task))

    def refresh(self) -> None:
        super().refresh()
        self.enable_main_button_unless("segment", self._obstacle())

    def _obstacle(self) -> str:
        if not self.value("scan"):
            return "Choose the scan."
        if not self.value("model") or not Path(self.value("model")).is_dir():
            return "Choose the model's folder."
        return ""

    def _task(self, folder: Path) -> Task:
        scan_node = self.value("scan")
        patient_at_start = self.patient.node
        name = scan_node.GetName() or "scan"
        scan = scan_in(scan_node)
        path = folder / f"{file_stem(name)}.nrrd"
        write_image(scan, path)
        # `finish` keeps only these, and not the scan's voxels.
        simulated = is_simulated(scan)
        origin = scan.GetOrigin()
        spacing = scan.GetSpacing()
        direction = scan.GetDirection()

        def finish(printed: CommandOutput) -> TaskResult:
            (row,) = printed["cases"]
            caveat = ""
            if row["model_simulated"]:
                caveat = " The model learned from simulated scans alone, so check its result."
            if not row["vessel_voxels"]:
                return TaskResult(
                    f"No vessel was found, so nothing was added. Check that the model suits this scan.{caveat}"
                )
            labels = read_mask(Path(printed["files"][0]))
            # Restore the scan's exact geometry, which NIfTI rounds.
            labels.SetOrigin(origin)
            labels.SetSpacing(spacing)
            labels.SetDirection(direction)
            node = add_result(self.host.scene, name, labels, simulated, row["labels"], row["model_simulated"])
            if self.patient.node is not patient_at_start:
                node.SetDisplayVisibility(False)
                return TaskResult(f"Added {node.GetName()}. Choose it under Patient to work on it.{caveat}")
            self.patient.take(node, any_vessels(segment_names(node)), scan_node)
            show = partial(self.views.show, Subject(node, [node], scan_node))
            return TaskResult(f"The segmentation is now the patient.{caveat}", show)

        return Task(Segment(path, out=folder / "out", **self.options(Segment)), finish)
