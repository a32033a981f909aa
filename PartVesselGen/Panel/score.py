"""The Score section. The last scores are shown for as long as their table is in the scene."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.commands.score import Score
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.scoring import add_score, mask_in
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.job import Printed
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import NODE
from PartVesselGen.Panel.segments import any_vessels, segment_names
from PartVesselGen.Panel.views import put_away
from PartVesselGen.Panel.working import Done, Task, WorkingSection

_SIDES = "predicted", "reference"
_TABLE, _OVERLAY, _ROWS = "Score.table", "Score.overlay", "Score.rows"


class ScoreSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Score", patient)
        for side in _SIDES:
            self.bind(side, NODE)
        self.on_click("score", lambda: self.run(Score, self._task))

    def refresh(self) -> None:
        super().refresh()
        self.offer("score", self._obstacle())
        self.say("reading", "\n".join(filter(None, map(self._reading, _SIDES))))
        rows = self.state.get(_ROWS, []) if self.state.node(_TABLE) else []
        self.fill("scores", formatting.SCORE_HEADINGS, rows)
        self.child("scores").setVisible(bool(rows))

    def _obstacle(self) -> str:
        for side in _SIDES:
            if not self.value(side):
                return f"Choose the {side} vessels."
            if segment_names(self.value(side)) and not self._segments(self.value(side)):
                return self.patient.obstacle
        return "Choose two different nodes." if self.value("predicted") is self.value("reference") else ""

    def _segments(self, node: Any) -> list[str]:
        return self.patient.segments() if node is self.patient.node else any_vessels(segment_names(node))

    def _reading(self, side: str) -> str:
        names, taken = segment_names(self.value(side)), self._segments(self.value(side))
        if len(names) < 2 or not taken:
            return ""
        listed = ", ".join(names[key] for key in taken)
        return f"Read as {side} vessels: {listed}. To change that, choose the node under Patient."

    def _task(self, folder: Path) -> Task:
        nodes, overlay = [self.value(side) for side in _SIDES], folder / "errors.nrrd"
        names = [node.GetName() or side for node, side in zip(nodes, _SIDES, strict=True)]
        volumes = [mask_in(node, self._segments(node), False).volume for node in nodes]
        if (grid := volumes[0] or volumes[1]) is None:
            raise InputError("Both are empty, so there is nothing to score. Segment the vessels first.")
        paths = [folder / side / f"{file_stem(name)}.nrrd" for side, name in zip(_SIDES, names, strict=True)]
        for volume, path in zip(volumes, paths, strict=True):
            path.parent.mkdir()
            write_label_volume(volume or replace(grid, labels=np.zeros(grid.labels.shape, np.uint8)), path)

        def finish(printed: Printed) -> Done:
            table, errors = add_score(self.host.scene, names[0], printed, overlay)
            for node in nodes:
                put_away(node)
            if earlier := self.state.node(_OVERLAY):
                earlier.SetDisplayVisibility(False)
            self.state.set(_ROWS, formatting.score_rows(printed))
            self.state.set_node(_TABLE, table)
            self.state.set_node(_OVERLAY, errors)
            told = f"{names[0]} against {names[1]}. Added a table, and an overlay: missed is blue, and extra orange."
            return Done(f"{told} {printed['cases'][0]['note']}".strip(), [errors])

        return Task(Score(paths[0], paths[1], overlay=overlay), finish)
