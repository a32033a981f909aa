"""The Score section. The last scores are shown for as long as their table is in the scene."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.commands.score import Score
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.scoring import add_score, mask_in
from PartVesselGen.Logic.vessels import LabelVolume
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.job import CommandOutput
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import NODE
from PartVesselGen.Panel.segments import any_vessels, segment_names
from PartVesselGen.Panel.views import Subject
from PartVesselGen.Panel.working import Task, TaskResult, WorkingSection

_SIDES = "predicted", "reference"

# Where the parameter node keeps the last result.
_TABLE = "Score.table"
_ROWS = "Score.rows"


class ScoreSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Score", patient)
        for side in _SIDES:
            self.bind(side, NODE)
        self.on_click("score", lambda: self.run(Score, self._task))

    def refresh(self) -> None:
        super().refresh()
        self.enable_main_button_unless("score", self._obstacle())
        notes = [self._reading_note(side) for side in _SIDES]
        self.set_label("reading", "\n".join(note for note in notes if note))
        rows = self.state.get(_ROWS, []) if self.state.node(_TABLE) else []
        self.fill_table("scores", formatting.SCORE_HEADINGS, rows)
        self.child("scores").setVisible(bool(rows))

    def _obstacle(self) -> str:
        for side in _SIDES:
            node = self.value(side)
            if not node:
                return f"Choose the {side} vessels."
            if segment_names(node) and not self._segments(node):
                return self.patient.obstacle
        if self.value("predicted") is self.value("reference"):
            return "Choose two different nodes."
        return ""

    def _segments(self, node: Any) -> list[str]:
        """Return the IDs of the segments to score: the ticked ones for the patient, or else those named as vessels."""
        if node is self.patient.node:
            return self.patient.segments()
        return any_vessels(segment_names(node))

    def _reading_note(self, side: str) -> str:
        """Return a note on which segments of the predicted or reference node are scored, or "" if it has under two."""
        node = self.value(side)
        names = segment_names(node)
        scored = self._segments(node)
        if len(names) < 2 or not scored:
            return ""
        listed = ", ".join(names[segment_id] for segment_id in scored)
        return f"Read as {side} vessels: {listed}. To change that, choose the node under Patient."

    def _task(self, folder: Path) -> Task:
        predicted = self.value("predicted")
        reference = self.value("reference")
        predicted_name = predicted.GetName() or "predicted"
        reference_name = reference.GetName() or "reference"
        predicted_mask = self._mask(predicted)
        reference_mask = self._mask(reference)
        grid = predicted_mask or reference_mask
        if grid is None:
            raise InputError("Both are empty, so there is nothing to score. Segment the vessels first.")
        predicted_path = _write_mask(predicted_mask, grid, folder / "predicted", predicted_name)
        reference_path = _write_mask(reference_mask, grid, folder / "reference", reference_name)
        overlay_path = folder / "errors.nrrd"
        scan = self.patient.value("scan") if self.patient.node in (predicted, reference) else None

        def finish(printed: CommandOutput) -> TaskResult:
            table, overlay = add_score(self.host.scene, predicted_name, printed, overlay_path)
            self.state.set(_ROWS, formatting.score_rows(printed))
            self.state.set_node(_TABLE, table)
            status = (
                f"{predicted_name} against {reference_name}. "
                f"Added a table, and an overlay: missed is blue, and extra orange. {printed['cases'][0]['note']}"
            )
            return TaskResult(status.strip(), partial(self.views.show, Subject(overlay, [overlay], scan)))

        return Task(Score(predicted_path, reference_path, overlay=overlay_path), finish)

    def _mask(self, node: Any) -> LabelVolume | None:
        return mask_in(node, self._segments(node), allow_probabilities=False).volume


def _write_mask(mask: LabelVolume | None, grid: LabelVolume, folder: Path, name: str) -> Path:
    """Write a mask into a new folder, and return its path. In place of None, an empty mask on `grid` is written."""
    if mask is None:
        mask = replace(grid, labels=np.zeros(grid.labels.shape, np.uint8))
    folder.mkdir()
    path = folder / f"{file_stem(name)}.nrrd"
    write_label_volume(mask, path)
    return path
