"""The Compare section. The last comparison is kept in the scene, with its printable report."""

import tempfile
from pathlib import Path
from typing import Any

from vtkmodules.vtkCommonCore import VTK_ENCODING_UTF_8

from PartVesselGen.Logic.commands.compare import Compare, read_comparison
from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.scene.builders import new_node
from PartVesselGen.Logic.scene.case_nodes import case_of
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.models import ModelChoice
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.views import COMPARED, make_room
from PartVesselGen.Panel.working import Done, Task, WorkingSection

_PAGE, _REPORT, _EDITS = "Compare.page", "Compare.report", "Compare.edits"


class CompareSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Compare", patient)
        self._opened: tempfile.TemporaryDirectory[str] | None = None
        self.model = ModelChoice(self)
        self.bind_options(Compare)
        self.on_click("compare", lambda: self.run(Compare, self._task))
        self.on_click("openReport", self._open)
        self.on_click("saveReport", self._save)
        self.child("measures").itemSelectionChanged.connect(self._select)

    @property
    def report(self) -> Any:
        """The contents of report.json, for as long as the printable report is in the scene."""
        return self.state.get(_REPORT) if self.state.node(_PAGE) else None

    def refresh(self) -> None:
        super().refresh()
        self.model.refresh()
        no_cohort = self.value("cohort") and not Path(self.value("cohort")).is_dir()
        cohort = "The cohort under Advanced is not a folder." if no_cohort else ""
        self.offer("compare", self.patient.obstacle or self.model.obstacle or cohort)
        report = self.report
        self.child("result").setVisible(bool(report))
        self.say("summary", formatting.comparison_text(report) if report else "")
        rows = [formatting.measure_row(row) for row in report["measures"]] if report else []
        self.fill("measures", formatting.MEASURE_HEADINGS, rows)

    def close(self) -> None:
        super().close()
        if self._opened:
            self._opened.cleanup()

    def _task(self, folder: Path) -> Task:
        source, out, (path, options) = self.patient.node, folder / "out", self.patient.save(folder)
        options |= self.options(Compare) | {"model": self.model.value}
        return Task(Compare(path, out=out, write_scene=False, **options), lambda _: self._add(out, source))

    def _add(self, out: Path, source: Any) -> Done:
        from PartVesselGen.Logic.scene.comparison import add_comparison  # Needs packages that come on first use.

        comparison = read_comparison(out)
        nodes = add_comparison(self.host.scene, comparison)
        page = new_node(self.host.scene, "vtkMRMLTextNode", f"{comparison.patient.name} report")
        page.SetText((out / "report.html").read_text(encoding="utf-8"), VTK_ENCODING_UTF_8)
        make_room(self.state, self.host.scene, source)
        for key, role in COMPARED.items():
            self.state.set_node(role, nodes[key])
        self.state.set(_REPORT, comparison.report)
        self.state.set(_EDITS, comparison.patient.provenance.get("edits"))
        self.state.set_node(_PAGE, page)
        return Done("", [nodes["chart"], nodes["surface"]])

    def _select(self, *_: Any) -> None:
        if self.state.paused or not (rows := self.selected("measures")):
            return
        row, case = self.report["measures"][rows[0]], self.state.node(COMPARED["case"])
        if row["branch"] is None:
            return
        if case and case_of(case).provenance.get("edits") == self.state.get(_EDITS):
            self.point_out(case, row["tree"], row["branch"])
        else:
            self.say("status", "The compared case has been corrected or removed since. Compare again.")

    def _open(self) -> None:
        self._opened = self._opened or tempfile.TemporaryDirectory(prefix="PartVesselGen-", ignore_cleanup_errors=True)
        self._write(path := Path(self._opened.name, self._file_name))
        self.host.open_file(str(path))

    def _save(self) -> None:
        if path := self.host.ask_where_to_save(self._file_name):
            self._write(Path(path))
            self.say("status", f"Saved {path}.")

    @property
    def _file_name(self) -> str:
        return f"{file_stem(self.state.node(_PAGE).GetName())}.html"

    def _write(self, path: Path) -> None:
        with atomic(path) as scratch:
            scratch.write_text(self.state.node(_PAGE).GetText(), encoding="utf-8")
