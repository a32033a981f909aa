"""The Disease and Export section: a lesion for the patient, its files for a solver or printer, and whole cohorts."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.edit import add_lesion
from PartVesselGen.Logic.commands.extract import Export
from PartVesselGen.Logic.commands.generate import Generate
from PartVesselGen.Logic.editing.lesion_spec import DEFAULTS, LIMITS, SEVERITIES
from PartVesselGen.Logic.formats.meshes import read_meshes
from PartVesselGen.Logic.formats.vtp import write_vtp
from PartVesselGen.Logic.measures.paths import vessel_choices
from PartVesselGen.Logic.pipeline.records import MANIFEST
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, case_of
from PartVesselGen.Logic.scene.inputs import points_in
from PartVesselGen.Logic.vessels.lesion import ANEURYSM
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.job import Printed
from PartVesselGen.Panel.models import ModelChoice
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import CHOICE, NODE, NUMBER, TEXT
from PartVesselGen.Panel.views import make_room
from PartVesselGen.Panel.working import Done, Task, WorkingSection

AT_POINT = "at the placed point"
_SIZES = "severity", "length", "eccentricity"
_RANGES = {"at": "distance", **{key: key for key in _SIZES}}
_COHORT_RANGES = {"at": (10, 40), "severity": (40, 70), "length": (8, 15), "eccentricity": (0, 1)}
_FORMAT_OPTIONS = {
    "cfd": ("extension", "edge"),
    "phantom": ("wall",),
    "stl": (),
    "svzerod": (),
    "openfoam": ("extension", "edge"),
}


class DiseaseSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Disease", patient)
        self._listed: Any = ()
        self._choices = [AT_POINT]
        self.model = ModelChoice(self)
        self.child("point").addAttribute("vtkMRMLMarkupsFiducialNode", "PartVesselGen.LesionSites", "1")
        self.bind("kind", CHOICE, SEVERITIES)
        self.bind("vessel", CHOICE)
        self.bind("point", NODE)
        self.bind("format", CHOICE, _FORMAT_OPTIONS)
        self.bind("vessels", TEXT)
        self.bind("share", NUMBER)
        limits = LIMITS | {"severity": SEVERITIES[ANEURYSM]}
        for key, end in product(_RANGES, ("", "Low", "High")):
            self.child(key + end).setRange(*limits[key])
            self.bind(key + end, NUMBER, default=_COHORT_RANGES[key][end == "High"] if end else DEFAULTS.get(key))
        self.bind_options(
            Generate, formats="format", extension_diameters="extension", edge_radii="edge", wall_mm="wall"
        )
        self.child("place").setMRMLScene(self.host.scene)
        self.child("point").nodeAddedByUser.connect(self._start_placing)
        self._adding = False
        self.on_click("add", lambda: self.run(Export, self._addition))
        self.on_click("export", lambda: self.run(Export, self._export))
        self.on_click("cohort", lambda: self.run(Generate, self._cohort))

    def refresh(self) -> None:
        self._list(self.patient.node if self.patient.is_case else None)
        super().refresh()
        self.model.refresh()
        self.child("vessel").setCurrentText(self._vessel)
        self.child("place").setCurrentNode(self.value("point"))
        self.allow("at", "The point gives the place." if self._vessel == AT_POINT else "")
        for option in {option for options in _FORMAT_OPTIONS.values() for option in options}:
            self.allow(option, "" if option in _FORMAT_OPTIONS[self.value("format")] else "This is for another format.")
        no_case = "" if self.patient.is_case else "Choose a case under Patient. Extract or generate one first."
        no_folder = "" if Path(self.value("out")).is_absolute() else "Choose the folder to write to."
        self.offer("add", no_case or self._point_obstacle() or self._severity_obstacle("severity"))
        self.allow("export", self.busy or no_case or no_folder)
        self.allow("cohort", self.busy or self.model.obstacle or no_folder or self._range_obstacle())

    def scene_closing(self) -> None:
        """Cancel the insertion of a lesion. An export or a cohort uses only files, so it goes on."""
        if self._adding or not self.job:
            super().scene_closing()

    @property
    def _vessel(self) -> str:
        """The chosen vessel, or the first one if the choice was made for another case."""
        return str(self.value("vessel")) if self.value("vessel") in self._choices else self._choices[0]

    def _list(self, node: Any) -> None:
        version = node and (node, node.GetPolyData() and node.GetPolyData().GetMTime())
        if version != self._listed:
            self._listed, self._choices = version, [AT_POINT]
            with suppress(InputError):  # Pressing a button gives the cause.
                self._choices[:0] = vessel_choices(case_of(node).trees) if node else []
            self.child("vessel").clear()
            self.child("vessel").addItems(self._choices)

    def _start_placing(self, *_: Any) -> None:
        self.choose("vessel", AT_POINT)
        self.child("place").setPlaceModeEnabled(True)

    def _point_obstacle(self) -> str:
        placed = self.value("point") and len(points_in(self.value("point")))
        return (
            "Create a point list, and place a point on the vessel." if self._vessel == AT_POINT and not placed else ""
        )

    def _severity_obstacle(self, name: str) -> str:
        most = SEVERITIES[self.value("kind")][1]
        return f"Lower the severity: a {self.value('kind')} has at most {most:g}%." if self.value(name) > most else ""

    def _range_obstacle(self) -> str:
        for key, word in _RANGES.items():
            if self.value(f"{key}Low") > self.value(f"{key}High"):
                return f"The least {word} is above the greatest. Correct that range."
        return self._severity_obstacle("severityHigh")

    def _addition(self, folder: Path) -> Task:
        """Insert the lesion here, as that is quick, and have a child process make the new surfaces."""
        source, kind, keys = self.patient.node, self.value("kind"), {key: self.value(key) for key in _SIZES}
        if self._vessel == AT_POINT:
            keys["point"] = self.value("point")
        else:
            keys |= {"vessel": [self._vessel], "at": self.value("at") or None}
        old, out = case_of(source), folder / "out"
        case = replace(add_lesion(old, kind, keys), name=f"{old.name}-{kind}")
        write_vtp(case, folder / "case.vtp")
        self._adding = True

        def finish(_: Printed) -> Done:
            scene = self.host.scene
            node = case_node(scene, add_case(scene, case, meshes=read_meshes(out / "case.meshes")))
            make_room(self.state, scene, source)
            if self.patient.node is source:
                self.patient.choose("vessels", node.GetID())
            lines = map(formatting.lesion_text, case.lesions[len(old.lesions) :])
            return Done("\n".join([f"Added {node.GetName()}.", *lines]), [node])

        return Task(Export(folder / "case.vtp", out, "meshes"), finish)

    def _export(self, folder: Path) -> Task:
        def finish(printed: Printed) -> Done:
            return Done(f"Wrote {printed['files'][-1]}. {printed['cases'][0]['warnings']}".strip())

        self._adding = False
        return Task(Export(self.patient.save(folder)[0], **self.options(Export)), finish)

    def _cohort(self, _: Path) -> Task:
        spec = [f"{key}={self.value(f'{key}Low')}:{self.value(f'{key}High')}" for key in _RANGES]
        spec.append(f"share={self.value('share') / 100}")
        if vessels := self.value("vessels").strip():
            spec.append(f"vessel={vessels.replace(',', '/')}")
        options = self.options(Generate)
        options.update(model=self.model.value, formats=["vtp", self.value("format")])
        options[self.value("kind")], self._adding = ",".join(spec), False

        def finish(printed: Printed) -> Done:
            lines = [f"Cases written: {len(printed['cases'])}. See {Path(options['out'], MANIFEST)}."]
            if failed := printed["failed"]:
                lines.append(f"Failed: {len(failed)}. The first: {next(iter(failed.values()))}")
            return Done("\n".join(lines))

        return Task(Generate(**options), finish)
