"""The Generate section."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.generate import Generate
from PartVesselGen.Logic.formats.meshes import read_meshes
from PartVesselGen.Logic.pipeline.loading import read_case
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, case_of
from PartVesselGen.Panel.models import ModelChoice
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import CHECK, NUMBER
from PartVesselGen.Panel.views import GENERATED, put_away
from PartVesselGen.Panel.working import Done, Task, WorkingSection

MAX_IN_SCENE = 20
"""Each case is hundreds of nodes. Larger cohorts are written to a folder, under Disease and Export."""
COMMON_MEASURES = (
    "lm_diameter_mm",
    "lm_length_mm",
    "lad_lcx_angle_deg",
    "lad_proximal_diameter_mm",
    "lad_stenosis_percent",
    "lad_ffr",
)
ENDS = "Low", "High"


class GenerateSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Generate", patient)
        self.model = ModelChoice(self)
        self.bind("like", CHECK)
        self.bind("complete", CHECK)
        self.bind_options(Generate)
        for key, end in product(COMMON_MEASURES, ENDS):
            self.bind(key + end, NUMBER)
        self.child("count").setMaximum(MAX_IN_SCENE)
        self.on_click("generate", lambda: self.run(Generate, self._task))

    def refresh(self) -> None:
        super().refresh()
        self.model.refresh()
        for name in ("variation", "healthy"):
            self.allow(name, "" if self.value("like") else "This is for variants of the patient.")
        for name in ("sex", "dominance", *map("".join, product(COMMON_MEASURES, ENDS))):
            self.allow(name, "" if self._makes_free_hearts else "This is for free samples of the coronary model.")
        self.allow("where", "This is not for a completion." * self.value("complete"))
        both = "Tick either variants or completion." if self.value("like") and self.value("complete") else ""
        self.offer("generate", self.model.obstacle or both or (self.patient.obstacle if self._patient_role else ""))

    @property
    def _patient_role(self) -> str:
        return next((name for name in ("like", "complete") if self.value(name)), "")

    @property
    def _makes_free_hearts(self) -> bool:
        return self.model.value == "coronary" and not self._patient_role

    def _task(self, folder: Path) -> Task:
        out, options = folder / "out", self.options(Generate)
        options.update(model=self.model.value, like=None, complete=None)
        options["where"] = self._ranges() + ([options["where"]] if "where" in options else [])
        if self._patient_role:
            options[self._patient_role], reading = self.patient.save(folder)
            options |= reading
        return Task(Generate(out=out, formats="vtp,meshes", **options), lambda _: self._add(out))

    def _ranges(self) -> list[str]:
        """A spin box at 0 leaves its end of the range open."""
        ranges = {
            key: [self.value(key + end) or "" for end in ENDS] for key in COMMON_MEASURES * self._makes_free_hearts
        }
        return [f"{key}={low}:{high}" for key, (low, high) in ranges.items() if low or high]

    def _add(self, out: Path) -> Done:
        def add(path: Path, is_visible: bool = False) -> Any:
            meshes = read_meshes(path.with_suffix(".meshes"))
            return case_node(self.host.scene, add_case(self.host.scene, read_case(path), is_visible, meshes))

        path, *others = sorted(out.glob("*.vtp"))
        first = add(path, True)
        put_away(self.state.node(GENERATED))
        self.state.set_node(GENERATED, first)
        rest = " The first is shown; the Data module lists all." if others else ""
        status = f"Added {1 + len(others)} {case_of(first).origin}.{rest}"
        return Done(status, [first], [partial(add, other) for other in others])
