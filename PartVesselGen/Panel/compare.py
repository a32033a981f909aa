"""The Compare section. The last comparison is kept in the scene, with its printable report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.compare import NO_MODEL, Compare
from PartVesselGen.Logic.comparison.records import ReportContents
from PartVesselGen.Logic.comparison.report_json import contents_from_json, report_json
from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.formats.json_values import Json
from PartVesselGen.Logic.formats.review_json import write_review
from PartVesselGen.Logic.pipeline.comparison_files import SEGMENTATION, read_comparison
from PartVesselGen.Logic.pipeline.reviews import REVIEW
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.builders import all_or_nothing
from PartVesselGen.Logic.scene.case_nodes import CASE, case_of
from PartVesselGen.Logic.scene.inputs import save_input
from PartVesselGen.Logic.scene.review_log import review_of, set_review, undone_of
from PartVesselGen.Logic.scene.views import show_chart
from PartVesselGen.Logic.segmentation.segmenter import CORONARY_LABELS
from PartVesselGen.Logic.vessels.review import ReviewStep
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.artery import CASE_GONE, ArteryWalk, Place
from PartVesselGen.Panel.job import CommandOutput
from PartVesselGen.Panel.last_comparison import CHARTS, MASK, SCAN, UNUSED_CASE, comparison_subject, replace_comparison
from PartVesselGen.Panel.live_review import LiveReview
from PartVesselGen.Panel.models import ModelChoice
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.report_files import ReportFiles
from PartVesselGen.Panel.saved_scan import SavedScan
from PartVesselGen.Panel.section import NODE
from PartVesselGen.Panel.segments import likely_vessels, segment_names
from PartVesselGen.Panel.views import COMPARED
from PartVesselGen.Panel.working import Task, TaskResult, WorkingSection

# The keys in the parameter node.
_REPORT = "Compare.report"
_EDITS = "Compare.edits"


@dataclass(frozen=True)
class _Compared:
    """The nodes of the patient who is being compared, any of which may be None, and their review at that time."""

    vessels: Any
    steps: Sequence[ReviewStep]
    scan: Any
    mask: Any


class CompareSection(WorkingSection):
    """Runs `compare` on the patient and shows its findings."""

    def __init__(self, patient: PatientSection) -> None:
        super().__init__("Compare", patient)
        self.files = ReportFiles(self.host, self.state)
        self.review = LiveReview(self)
        self._edits_cache: dict[tuple[Any, int], list[str]] = {}
        """The compared case's edits, keyed by its node and that node's modified time, as reading a node is slow."""
        self._early: tuple[Any, ReportContents] | None = None
        """The job that has reported its findings but is still running, and those findings."""
        self.model = ModelChoice(self, "coronary", NO_MODEL)
        self.child("against").addAttribute("vtkMRMLModelNode", CASE, "1")
        self.bind("against", NODE)
        self.bind_options(Compare, against="")
        self.walk = ArteryWalk(self)
        self.on_click("moveReference", self._move_reference)
        self.on_click("stent", self._stent)
        self.on_click("showFfr", lambda: self._show_ffr(self.child("showFfr").property("checked")))
        self.on_click("compare", lambda: self.run(Compare, self._task))
        self.on_click("openReport", self.files.open)
        self.on_click("saveReport", partial(self._save, ".html"))
        self.on_click("savePdf", partial(self._save, ".pdf"))
        self.child("measures").itemSelectionChanged.connect(self._select)

    @property
    def report(self) -> Json | None:
        """The last comparison's report.json, for as long as its printable report is in the scene."""
        return self.state.get(_REPORT) if self.files.exist else None

    @property
    def contents(self) -> ReportContents | None:
        report = self.report
        return contents_from_json(report) if report else None

    @property
    def compared_case(self) -> Any:
        """The node of the case in the report, or None if the case has been corrected or removed since."""
        node = self.state.node(COMPARED["case"])
        if not node:
            return None
        version = node, node.GetMTime()
        if version not in self._edits_cache:
            self._edits_cache = {version: list(case_of(node).edits)}
        return node if self._edits_cache[version] == (self.state.get(_EDITS) or []) else None

    def refresh(self) -> None:
        super().refresh()
        self.model.refresh()
        is_cohort_missing = self.value("cohort") and not Path(self.value("cohort")).is_dir()
        no_cohort = "The cohort under Advanced is not a folder." if is_cohort_missing else ""
        self.enable_main_button_unless("compare", self._patient_obstacle() or self.model.obstacle or no_cohort)

        contents = self.contents
        case_node = self.compared_case if contents else None
        if self._early and self._early[0] is not self.job:
            self._early = None
        # The tables below the findings are the last patient's until the job has ended.
        self.child("result").setVisible(contents is not None and self._early is None)
        newest = self._early[1] if self._early else contents
        self.set_label("findings", formatting.findings_text(newest) if newest else "")
        self.walk.refresh(contents, case_node)

        is_behind = "" if not contents or self.review.is_drawn else "The report lacks the review's last steps."
        for button in ("openReport", "saveReport", "savePdf"):
            self.enable_unless(button, is_behind and (self.busy or f"{is_behind} Compare again."))

        no_flow = "" if contents and contents.flow else "FFR is estimated only for a heart."
        no_case = "" if case_node else CASE_GONE
        self.enable_unless("stent", self.busy or no_flow or no_case)
        self.enable_unless("showFfr", no_flow)
        ffr_model = self.state.node(COMPARED["ffr"])
        self.child("showFfr").setChecked(bool(ffr_model and ffr_model.GetDisplayVisibility()))

        parts = contents.other.parts if contents and contents.other else ()
        self.fill_table("pairs", formatting.PAIR_HEADINGS, [formatting.pair_row(part) for part in parts])
        self.child("pairs").setVisible(bool(parts))
        self.set_label("summary", formatting.comparison_text(contents) if contents else "")
        measures = contents.rated_measures if contents else []  # The report and the scene's table have the others too.
        self.fill_table("measures", formatting.MEASURE_HEADINGS, [formatting.measure_row(each) for each in measures])

    def _patient_obstacle(self) -> str:
        if self.patient.node:
            return self.patient.obstacle
        if self.patient.is_scan_alone:
            return ""
        return "Choose the patient's vessels under Patient, or just a coronary CT angiogram as the scan."

    def close(self) -> None:
        super().close()
        self.files.close()

    def scene_closing(self) -> None:
        super().scene_closing()
        self.review.forget()

    def _task(self, folder: Path) -> Task:
        sex = None if self.model.value == NO_MODEL else self.patient.sex
        if self.patient.is_scan_alone:
            return self._scan_task(folder, sex)
        path, options = self.patient.save(folder)
        node = self.patient.node
        patient = _Compared(node, self.review.steps_of(node), self.patient.value("scan"), self.patient.mask)
        return self._comparison_task(folder, path, patient, options | {"sex": sex}, is_rerun=False)

    def _scan_task(self, folder: Path, sex: str | None) -> Task:
        """Return the task that compares a patient who is only a scan. The case that is found becomes the patient."""
        scan_node = self.patient.value("scan")
        scan = SavedScan(scan_node, folder)
        out = folder / "out"

        def finish(printed: CommandOutput) -> TaskResult:
            mask = scan.add_segmentation(self.host.scene, out / SEGMENTATION, CORONARY_LABELS, model_simulated=True)
            result = self._add(out, _Compared(None, (), scan_node, mask), is_rerun=False)
            if not self.patient.is_scan_alone or self.patient.value("scan") is not scan_node:
                return result
            if printed["segmenter_warnings"]:  # The patient stays a scan, so that the user can place the points.
                return replace(result, status=" ".join(printed["segmenter_warnings"]))
            self.patient.take_found(self.state.node(COMPARED["case"]), mask)
            return replace(result, status="The arteries that were found in the scan are now the patient.")

        options = self.patient.read_options() | {"sex": sex}
        if self.model.value == NO_MODEL:
            options["anatomy"] = "coronary"
        return Task(self._command(folder, scan.path, options), finish, self._show_early)

    def _show_early(self, report: Json) -> None:
        self._early = self.job, contents_from_json(report)
        self.refresh()

    def _move_reference(self) -> None:
        self.review.add(self.walk.moved_reference())

    def _stent(self) -> None:
        self.compare_again([self.walk.stent()])

    def _show_ffr(self, is_shown: bool) -> None:
        """Show the FFR surface and pullback chart if `is_shown`, or else the narrowing surface and diameter chart."""
        subject = comparison_subject(self.state, by_ffr=is_shown)
        self.views.return_to(subject)
        for key, is_visible in (("ffr", is_shown), ("narrowing", not is_shown)):
            node = self.state.node(COMPARED[key])
            if node:
                node.SetDisplayVisibility(is_visible)
        show_chart(self.host.scene, subject.chart)
        self.state.update_panel()

    @property
    def placed_stents(self) -> list[str]:
        """The last comparison's stents, as values of the option `stents`."""
        contents = self.contents
        placed = contents.flow.stents if contents and contents.flow else ()
        return [f"vessel={stent.vessel.title},from={stent.from_mm},to={stent.to_mm}" for stent in placed]

    def show_contents(self, contents: ReportContents, vessels: Iterable[GradedVessel]) -> None:
        """List other findings of the compared case. The walk keeps its place."""
        place = self.walk.place()
        self.walk.use_vessels(self.compared_case, vessels)
        self.state.set(_REPORT, report_json(contents))
        if place:
            self.walk.return_to(place)

    def open_stored(self, folder: Path, scan: Any) -> Any:
        """Show the comparison that lies in a folder, and make its case the patient. Return that case's node."""
        with all_or_nothing(self.host.scene):
            result = self._add(folder, _Compared(None, (), scan, None), is_rerun=False)
        case = self.state.node(COMPARED["case"])
        self.patient.choose("vessels", case.GetID())
        self.patient.choose("scan", scan.GetID() if scan else "")
        self.set_label("status", "")
        if result.show:
            result.show()
        return case

    def compare_again(self, new_stents: Sequence[str] = ()) -> None:
        """Rerun the last comparison with the review as it now is, and with any `new_stents` beside those placed."""
        contents = self.contents
        source = self.review.node
        if contents is None or source is None:
            return
        options = {"stents": [*self.placed_stents, *new_stents], "sex": contents.cohort.sex}
        patient = _Compared(source, self.review.steps, self.state.node(SCAN), self.state.node(MASK))

        def task(folder: Path) -> Task:
            if not self.review.needs_source:
                return self._comparison_task(folder, save_input(self.compared_case, folder), patient, options, True)
            if source is not self.patient.node:
                raise InputError("The trees have changed. Choose the patient's vessels, and compare again.")
            path, read_options = self.patient.save(folder)
            return self._comparison_task(folder, path, patient, read_options | options, is_rerun=True)

        self.run(Compare, task)

    def _comparison_task(
        self, folder: Path, path: Path, patient: _Compared, options: dict[str, Any], is_rerun: bool
    ) -> Task:
        """Return the task that compares the vessels in the file at `path`, with the review and any scan's lumen."""
        if patient.scan:
            options = options | {"scan": SavedScan(patient.scan, folder).path}
        write_review(patient.steps, folder / REVIEW)
        command = self._command(folder, path, options | {"review": folder / REVIEW})
        task = Task(command, lambda _: self._add(folder / "out", patient, is_rerun))
        return task if is_rerun else replace(task, preview=self._show_early)

    def _command(self, folder: Path, path: Path, options: dict[str, Any]) -> Compare:
        """Save any other case, and return the command that compares the patient at `path` into the subfolder `out`."""
        options = options | self.options(Compare) | {"model": self.model.value}
        other = self.value("against")
        if other:
            segments = likely_vessels(segment_names(other)) if other.IsA("vtkMRMLSegmentationNode") else ()
            (folder / "With").mkdir()
            options["against"] = save_input(other, folder / "With", segments)
        return Compare(path, out=folder / "out", write_scene=False, **options)

    def _add(self, out: Path, patient: _Compared, is_rerun: bool) -> TaskResult:
        """Put a finished comparison in the scene in place of the last one. After a rerun, the walk keeps its place."""
        from PartVesselGen.Logic.scene.comparison import add_comparison  # Needs packages that come on first use.

        comparison = read_comparison(out)
        scene = self.host.scene
        place = self.walk.place() if is_rerun else None
        keep_camera = is_rerun and self.views.is_on(comparison_subject(self.state))
        by_ffr = bool(comparison.stented or (is_rerun and self.child("showFfr").property("checked")))
        old_nodes = set(scene.GetNodes())
        nodes = add_comparison(scene, comparison, with_reformats=False)  # The walk straightens any artery itself.
        report_nodes = self.files.add_nodes(out, comparison.patient.name)
        added = [node for node in scene.GetNodes() if node not in old_nodes and not node.GetSingletonTag()]

        self.views.hide_all()  # A comparison that 0.3.0 saved is not removed, and is known only by its roles.
        source = patient.vessels
        log = (review_of(source), undone_of(source)) if source and source is self.state.node(UNUSED_CASE) else None
        replace_comparison(self.state, added, nodes["case"], is_old_case_changed=self.compared_case is None)
        if log and not source.GetScene():  # The old case held the review, and has just been removed.
            set_review(nodes["case"], *log)
        self.review.note_drawn(source, patient.steps if source else comparison.patient.review)
        self.walk.use_vessels(nodes["case"], comparison.graded_patient.vessels.values())
        for key, role in (COMPARED | CHARTS).items():
            self.state.set_node(role, nodes.get(key))
        for role, node in ((SCAN, patient.scan), (MASK, patient.mask)):
            self.state.set_node(role, node if node and node.GetScene() else None)  # It may have been removed since.
        self.state.set(_REPORT, comparison.report)
        self.state.set(_EDITS, list(comparison.patient.edits))
        for role, node in report_nodes.items():
            self.state.set_node(role, node)
        return TaskResult("", partial(self._show, by_ffr, keep_camera, place))

    def _show(self, by_ffr: bool, keep_camera: bool, place: Place | None) -> None:
        """Show a new comparison: whole or, if there is a `place`, as the user left the last one."""
        self.views.show(comparison_subject(self.state, by_ffr), keep_camera)
        if place:
            self.walk.return_to(place)
        self.review.catch_up()

    def _select(self, *_: Any) -> None:
        """Highlight the branch on which the selected measure was taken."""
        rows = self.selected("measures")
        if self.state.paused or not rows:
            return
        contents = self.contents
        case_node = self.compared_case
        if contents and case_node:
            measure = contents.rated_measures[rows[0]]
            self.highlight_branch(comparison_subject(self.state), case_node, measure.tree, measure.branch)
        else:
            self.set_label("status", CASE_GONE)

    def _save(self, suffix: str) -> None:
        path = self.files.save(suffix)
        if path:
            self.set_label("status", f"Saved {path}.")
