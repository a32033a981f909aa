"""The Train section."""

from pathlib import Path

from PartVesselGen.Logic.commands.train import Train
from PartVesselGen.Logic.pipeline.options import ANATOMIES
from PartVesselGen.Panel.job import CommandOutput
from PartVesselGen.Panel.models import NOTHING_CHOSEN, ModelChoice
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import CHOICE, PATH
from PartVesselGen.Panel.working import Task, TaskResult, WorkingSection


class TrainSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Train", patient)
        self.model = ModelChoice(self, NOTHING_CHOSEN)
        self.bind("cohort", PATH)
        self.bind("anatomy", CHOICE, (*ANATOMIES, "other"))
        self.bind_options(Train)
        self.on_click("train", lambda: self.run(Train, self._task))

    def refresh(self) -> None:
        super().refresh()
        self.model.refresh()
        self.enable_unless("anatomy", "The model to start from implies it." if self.model.value else "")
        self.enable_main_button_unless("train", self._obstacle())

    def scene_closing(self) -> None:
        """Let training continue when the scene closes, as it uses only files."""

    def _obstacle(self) -> str:
        if not self.value("cohort") or not Path(self.value("cohort")).is_dir():
            return "Choose the folder that holds the cohort."
        if not Path(self.value("out")).is_absolute():
            return "Choose a folder and a name for the model."
        return self.model.obstacle

    def _task(self, folder: Path) -> Task:
        return Task(Train(self.value("cohort"), start=self.model.value, **self.options(Train)), _finish)


def _finish(printed: CommandOutput) -> TaskResult:
    """Return the status of a finished training: the model's path, and any files that were left out."""
    lines = [f"Wrote {printed['files'][0]}. Choose it as the model file in Generate or Compare."]
    failures = list(printed["failed"].values())
    if failures:
        lines.append(f"Files left out: {len(failures)}. The first: {failures[0]}")
    return TaskResult("\n".join(lines))
