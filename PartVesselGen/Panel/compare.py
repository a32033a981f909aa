"""The Compare section. The last comparison is kept in the scene, with its printable report."""

import tempfile
from pathlib import Path
from typing import Any

from vtkmodules.vtkCommonCore import VTK_ENCODING_UTF_8

from PartVesselGen.Logic.commands.compare import NO_MODEL, Compare
from PartVesselGen.Logic.comparison.result import upgraded_report
from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.pipeline.comparison_files import read_comparison
from PartVesselGen.Logic.scene.builders import new_node
from PartVesselGen.Logic.scene.case_nodes import CASE, case_of
from PartVesselGen.Logic.scene.inputs import save_input
from PartVesselGen.Logic.scene.scans import scan_volume_in
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.artery import SCAN, STRAIGHTENED, ArteryWalk
from PartVesselGen.Panel.models import ModelChoice
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import NODE
from PartVesselGen.Panel.segments import likely_vessels, segment_names
from PartVesselGen.Panel.views import COMPARED, make_room, put_away
from PartVesselGen.Panel.working import Done, Task, WorkingSection

_PAGE, _REPORT, _EDITS = "Compare.page", "Compare.report", "Compare.edits"
_CASE_GONE = "The compared case has been corrected or removed since. Compare again."
_CHARTS = {"chart": "Compare.chart", "pullback": "Compare.pullback"}


class CompareSection(WorkingSection):
    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Compare", patient)
        self._opened: tempfile.TemporaryDirectory[str] | None = None
        self._checked: tuple[Any, int, Any] | None = None
        self.model = ModelChoice(self, "coronary", NO_MODEL)
        self.child("against").addAttribute("vtkMRMLModelNode", CASE, "1")
        self.bind("against", NODE)
        self.bind_options(Compare, against="")
        self.walk = ArteryWalk(self)
        self.on_click("moveReference", self._move_reference)
        self.on_click("stent", self._stent)
        self.on_click("showFfr", lambda: self._show_ffr(self.child("showFfr").property("checked")))
        self.on_click("compare", lambda: self.run(Compare, self._task))
        self.on_click("openReport", self._open)
        self.on_click("saveReport", self._save)
        self.child("measures").itemSelectionChanged.connect(self._select)

    @property
    def report(self) -> Any:
        """The contents of report.json, for as long as the printable report is in the scene."""
        return upgraded_report(self.state.get(_REPORT)) if self.state.node(_PAGE) else None

    @property
    def _compared_case(self) -> Any:
        """The node of the case in the report, unless that has been corrected or removed since."""
        case = self.state.node(COMPARED["case"])
        if case and (self._checked is None or self._checked[:2] != (case, case.GetMTime())):
            self._checked = case, case.GetMTime(), list(case_of(case).edits) or None
        return case if case and self._checked and self._checked[2] == self.state.get(_EDITS) else None

    def refresh(self) -> None:
        super().refresh()
        self.model.refresh()
        no_cohort = self.value("cohort") and not Path(self.value("cohort")).is_dir()
        cohort = "The cohort under Advanced is not a folder." if no_cohort else ""
        self.offer("compare", self.patient.obstacle or self.model.obstacle or cohort)
        report = self.report
        self.child("result").setVisible(bool(report))
        self.say("findings", formatting.findings_text(report) if report else "")
        self.walk.refresh(report, self._compared_case if report else None)
        no_flow = "" if report and report["flow"] else "FFR is estimated only for a heart."
        gone = "" if report and self._compared_case else _CASE_GONE
        self.allow("stent", self.busy or no_flow or gone)
        self.allow("showFfr", no_flow)
        model = self.state.node(COMPARED["ffr"])
        self.child("showFfr").setChecked(bool(model and model.GetDisplayVisibility()))
        pairs = report["other"]["segments"] if report and report["other"] else []
        self.fill("pairs", formatting.PAIR_HEADINGS, list(map(formatting.pair_row, pairs)))
        self.child("pairs").setVisible(bool(pairs))
        self.say("summary", formatting.comparison_text(report) if report else "")
        self.fill("measures", formatting.MEASURE_HEADINGS, list(map(formatting.measure_row, self._rated)))

    @property
    def _rated(self) -> list[Any]:
        """The measures that have a percentile. The report and the scene's table have all."""
        return [row for row in self.report["measures"] if row["percentile"] is not None] if self.report else []

    def close(self) -> None:
        super().close()
        if self._opened:
            self._opened.cleanup()

    def _task(self, folder: Path) -> Task:
        (path, options), sex = self.patient.save(folder), None if self.model.value == NO_MODEL else self.patient.sex
        return self._comparing(folder, self.patient.node, self.patient.value("scan"), path, options | {"sex": sex})

    def _move_reference(self) -> None:
        """Compare the same case again with one reference moved, so that the report and the tables follow."""
        self._compare_again(references=[self.walk.moved_reference()])

    def _stent(self) -> None:
        self._compare_again(self.walk.stent())

    def _show_ffr(self, is_shown: bool) -> None:
        for key, is_visible in (("ffr", is_shown), ("narrowing", not is_shown)):
            if node := self.state.node(COMPARED[key]):
                node.SetDisplayVisibility(is_visible)
        if chart := self.state.node(_CHARTS["pullback" if is_shown else "chart"]):
            self.host.show(chart)

    def _compare_again(self, *stents: str, **options: Any) -> None:
        earlier = self.report["flow"]["stents"] if self.report["flow"] else []
        options["stents"] = [*("vessel={vessel},from={from_mm},to={to_mm}".format(**each) for each in earlier), *stents]
        case, scan, options["sex"] = self._compared_case, self.state.node(SCAN), self.report["cohort"].get("sex")
        self.run(Compare, lambda folder: self._comparing(folder, case, scan, save_input(case, folder), options))

    def _comparing(self, folder: Path, source: Any, scan: Any, path: Path, options: dict[str, Any]) -> Task:
        out = folder / "out"
        options |= self.options(Compare) | {"model": self.model.value}
        if other := self.value("against"):
            segments = likely_vessels(segment_names(other)) if other.IsA("vtkMRMLSegmentationNode") else ()
            (folder / "With").mkdir()
            options["against"] = save_input(other, folder / "With", segments)
        if scan:
            (folder / "Scan").mkdir()
            options["scan"] = folder / "Scan" / "volume.nii"
            write_label_volume(scan_volume_in(scan), options["scan"])
        return Task(Compare(path, out=out, write_scene=False, **options), lambda _: self._add(out, source, scan))

    def _add(self, out: Path, source: Any, scan: Any) -> Done:
        from PartVesselGen.Logic.scene.comparison import add_comparison  # Needs packages that come on first use.

        comparison = read_comparison(out)
        nodes = add_comparison(self.host.scene, comparison)
        page = new_node(self.host.scene, "vtkMRMLTextNode", f"{comparison.patient.name} report")
        page.SetText((out / "report.html").read_text(encoding="utf-8"), VTK_ENCODING_UTF_8)
        make_room(self.state, self.host.scene, source)
        put_away(self.value("against"))
        for key, role in (COMPARED | _CHARTS).items():
            self.state.set_node(role, nodes.get(key))
        self.state.set_node(SCAN, scan)
        for number, node in enumerate(nodes.get("reformats", {}).values()):
            self.state.set_node(f"{STRAIGHTENED}{number}", node)
        self.state.set(_REPORT, comparison.report)
        self.state.set(_EDITS, list(comparison.patient.edits) or None)
        self.state.set_node(_PAGE, page)
        if comparison.stented:
            self._show_ffr(True)
            self.state.announce()
        return Done("", [nodes[key] for key in (("pullback", "ffr") if comparison.stented else ("chart", "narrowing"))])

    def _select(self, *_: Any) -> None:
        if self.state.paused or not (rows := self.selected("measures")):
            return
        if case := self._compared_case:
            self.point_out(case, self._rated[rows[0]]["tree"], self._rated[rows[0]]["branch"])
        else:
            self.say("status", _CASE_GONE)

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
