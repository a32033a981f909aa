"""The Generate section."""

from pathlib import Path

from PartVesselGen.Logic.commands.generate import Generate
from PartVesselGen.Logic.formats.meshes import read_meshes
from PartVesselGen.Logic.pipeline.loading import read_case
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node
from PartVesselGen.Panel.models import ModelChoice
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import CHECK
from PartVesselGen.Panel.views import GENERATED, put_away
from PartVesselGen.Panel.working import Done, Task, WorkingSection

MAX_IN_SCENE = 20
"""Each case is hundreds of nodes. Larger cohorts are written to a folder, under Disease and Export."""


class GenerateSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Generate", patient)
        self.model = ModelChoice(self)
        self.bind("like", CHECK)
        self.bind("complete", CHECK)
        self.bind_options(Generate)
        self.child("count").setMaximum(MAX_IN_SCENE)
        self.on_click("generate", lambda: self.run(Generate, self._task))

    def refresh(self) -> None:
        super().refresh()
        self.model.refresh()
        self.allow("variation", "" if self.value("like") else "This is for variants of the patient.")
        self.allow("dominance", "" if self._has_dominance else "This is for free samples of the coronary model.")
        both = "Tick either variants or completion." if self.value("like") and self.value("complete") else ""
        self.offer("generate", self.model.obstacle or both or (self.patient.obstacle if self._patient_role else ""))

    @property
    def _patient_role(self) -> str:
        return next((name for name in ("like", "complete") if self.value(name)), "")

    @property
    def _has_dominance(self) -> bool:
        return self.model.value == "coronary" and not self._patient_role

    def _task(self, folder: Path) -> Task:
        out, options = folder / "out", self.options(Generate)
        options.update(model=self.model.value, like=None, complete=None)
        if self._patient_role:
            options[self._patient_role], reading = self.patient.save(folder)
            options |= reading
        return Task(Generate(out=out, formats="vtp,meshes", **options), lambda _: self._add(out))

    def _add(self, out: Path) -> Done:
        scene, paths = self.host.scene, sorted(out.glob("*.vtp"))
        cases = [read_case(path) for path in paths]
        folders = [
            add_case(scene, case, path == paths[0], read_meshes(path.with_suffix(".meshes")))
            for case, path in zip(cases, paths, strict=True)
        ]
        put_away(self.state.node(GENERATED))
        self.state.set_node(GENERATED, first := case_node(scene, folders[0]))
        rest = " The first is shown; the Data module lists all." if len(cases) > 1 else ""
        return Done(f"Added {len(cases)} {cases[0].origin}.{rest}", [first])
