"""The Extract and Measure section. A case that is the patient can be corrected here."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.extract import Export, Extract
from PartVesselGen.Logic.commands.measure import Measure, Measures
from PartVesselGen.Logic.commands.tables import add_tables
from PartVesselGen.Logic.editing import corrections
from PartVesselGen.Logic.formats.meshes import read_meshes
from PartVesselGen.Logic.formats.vtp import write_vtp
from PartVesselGen.Logic.pipeline.loading import read_case
from PartVesselGen.Logic.pipeline.options import ANATOMIES
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, case_of, replace_case
from PartVesselGen.Logic.scene.segmentation import add_segmentation
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.case import MAX_SHOWN_BRANCHES
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.job import Printed
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import CHOICE
from PartVesselGen.Panel.views import bring_back, make_room
from PartVesselGen.Panel.working import Done, Task, WorkingSection


class ExtractSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Extract", patient)
        self._listed: Any = None
        self._branches: list[tuple[str, int]] = []
        self.bind("anatomy", CHOICE, (*ANATOMIES, "other"))
        self.bind_options(Extract)
        self.on_click("extract", lambda: self.run(Extract, self._extraction))
        self.on_click("measure", lambda: self.run(Measure, self._measurement))
        self.on_click("segment", self._segment)
        self._on_edit("prune", lambda case: corrections.prune(case, *self._chosen()[0]))
        self._on_edit(
            "join", lambda case: corrections.join(case, self._tree, self.child("target").property("currentText"))
        )
        self._on_edit("reroot", lambda case: reduce(corrections.reroot, self.patient.roots_mm(), case))
        self._on_edit("renameTree", lambda case: corrections.rename(case, self._tree, self._name))
        self._on_edit("rename", lambda case: corrections.rename(case, self._tree, self._name, self._numbers))
        self.child("branches").itemSelectionChanged.connect(self._select)
        self.child("newName").textChanged.connect(self.state.announce)
        self.child("target").currentTextChanged.connect(self.state.announce)

    def refresh(self) -> None:
        super().refresh()
        self._list(self.patient.node if self.patient.is_case else None)
        self.offer("extract", self.patient.obstacle)
        if self.patient.is_case:
            self.allow("extract", "The patient is already a case.")
        trees, target = {tree for tree, _ in self._chosen()}, self.child("target").property("currentText")
        one_tree = "" if len(trees) == 1 else "Select branches of one tree in the table."
        obstacles = {
            "prune": "" if len(self._chosen()) == 1 else "Select one branch in the table.",
            "join": one_tree or ("Choose another tree to join it to." if target in trees else ""),
            "reroot": "" if self.patient.roots_mm() else "Place a point under Patient, Roots.",
            "rename": one_tree,
            "renameTree": one_tree or ("" if self._name else "Type the new name."),
            "measure": "",
            "segment": "",
        }
        for button, obstacle in obstacles.items():
            self.allow(button, self.busy or obstacle)

    def _list(self, node: Any) -> None:
        """List the case's branches, but only if it has changed, as reading it at each keystroke would be slow."""
        version = node and (node, node.GetPolyData() and node.GetPolyData().GetMTime())
        self.child("result").setVisible(node is not None)
        if version == self._listed:
            return
        self._listed, self._branches = version, []
        self.fill("branches", formatting.BRANCH_HEADINGS, [])
        self.child("target").clear()
        if node:
            with self.reporting():
                case = case_of(node)
                pairs = [(tree, index) for tree in case.pieces for index in range(len(tree.branches))]
                pairs = pairs[:MAX_SHOWN_BRANCHES]
                self._branches = [(tree.name, index) for tree, index in pairs]
                self.fill("branches", formatting.BRANCH_HEADINGS, [formatting.branch_row(*pair) for pair in pairs])
                self.say("quality", formatting.quality_text(case))
                self.child("target").addItems([tree.name for tree in case.trees])

    def _chosen(self) -> list[tuple[str, int]]:
        return [self._branches[row] for row in self.selected("branches")]

    @property
    def _tree(self) -> str:
        return self._chosen()[0][0]

    @property
    def _numbers(self) -> list[int]:
        return [number for _, number in self._chosen()]

    @property
    def _name(self) -> str:
        return str(self.child("newName").property("text")).strip()

    def _select(self, *_: Any) -> None:
        if not self.state.paused:
            if chosen := self._chosen():
                row = self.child("branches").currentRow()
                self.point_out(
                    self.patient.node, *(self._branches[row] if row in self.selected("branches") else chosen[0])
                )
            self.state.announce()

    def _extraction(self, folder: Path) -> Task:
        source, out, (path, options) = self.patient.node, folder / "out", self.patient.save(folder)

        def finish(_: Printed) -> Done:
            file = next(out.glob("*.vtp"))
            added = add_case(self.host.scene, read_case(file), meshes=read_meshes(file.with_suffix(".meshes")))
            node = case_node(self.host.scene, added)
            make_room(self.state, self.host.scene, source)
            if self.patient.node is not source:
                return Done(f"Added {node.GetName()}. Choose it under Patient to correct it.")
            self.patient.choose("vessels", node.GetID())
            return Done("The extracted case is now the patient.", [node])

        return Task(Extract(path, out, "vtp,meshes", **options | self.options(Extract)), finish)

    def _on_edit(self, button: str, edit: Callable[[Case], Case]) -> None:
        """Make a button apply a correction. That is quick, and only the surfaces need a child process."""

        def prepare(folder: Path) -> Task:
            node, version = self.patient.node, self.patient.node.GetPolyData().GetMTime()
            case, path, out = edit(case_of(node)), folder / "case.vtp", folder / "out"
            write_vtp(case, path)

            def finish(_: Printed) -> Done:
                if node.GetScene() is None or node.GetPolyData().GetMTime() != version:
                    raise InputError("The case was changed or removed meanwhile, so it was not corrected.")
                replace_case(node, case, read_meshes(out / "case.meshes"))
                make_room(self.state, self.host.scene, None)
                bring_back(node)
                return Done("Corrected. Branches may have new numbers.")

            return Task(Export(path, out, "meshes"), finish)

        self.on_click(button, lambda: self.run(Export, prepare))

    def _measurement(self, folder: Path) -> Task:
        def finish(printed: Printed) -> Done:
            return Done(
                "Added tables of the branches, trees, vessels and any lesions, segments and aneurysms.",
                [add_tables(self.host.scene, printed, Measures.names, name)["branches"]],
            )

        name = self.patient.node.GetName()
        return Task(Measure(self.patient.save(folder)[0], folder / "branches.csv"), finish)

    def _segment(self) -> None:
        self.say("status", f"Added {add_segmentation(self.host.scene, self.patient.node).GetName()}.")
