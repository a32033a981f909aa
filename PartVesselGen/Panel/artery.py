"""The Compare section's walk along an artery: its list of lesions, and a slider that steers the slice views."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from PartVesselGen.Logic.comparison.records import ReportContents
from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.findings.records import LesionFinding, VesselState
from PartVesselGen.Logic.measures.straightening import VesselFrames, vessel_frames
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.case_nodes import case_of
from PartVesselGen.Logic.scene.reformats import look_along, show_in_slices
from PartVesselGen.Logic.vessels import RADIUS, curves
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.working import WorkingSection

SCAN = "Compare.scanned"
"""The parameter node's role for the scan that was compared."""
STRAIGHTENED = "Compare.straightened"
"""The prefix of the parameter node's roles for the reformats. Each reformat's number is appended."""
CASE_GONE = "The compared case has been corrected or removed since. Compare again."
STEPS_PER_RADIUS = 4
"""The slider takes this many steps to move one median radius along the vessel."""
UPRIGHT = np.array([[0.0, 0.0, -1.0], [0.0, -1.0, 0.0], [1.0, 0.0, 0.0]])
"""The vessel's local frame in a straightened volume, as rows: the tangent and two cross-section axes."""


@dataclass(frozen=True, eq=False)
class _Course:
    """The vessel that the slider follows, with a local frame for each slider position, and its median radius."""

    vessel: GradedVessel
    frames: VesselFrames
    radius_mm: float


class ArteryWalk:
    """Lists a comparison's lesions, and turns the slice views to the chosen lesion or to the slider's place."""

    def __init__(self, section: WorkingSection) -> None:
        self._section = section
        self._slider = section.child("position")
        self._choice = section.child("artery")
        self._contents: ReportContents | None = None
        self._case_node: Any = None
        self._titles: list[str] = []
        self._lesions: list[LesionFinding] = []
        self._vessels: list[GradedVessel] = []
        self._vessels_node: Any = None
        """The case node that `_vessels` were read from."""
        self._course: _Course | None = None
        self._listen(section.child("lesions").itemSelectionChanged, self._go_to_lesion)
        self._listen(self._choice.currentTextChanged, lambda: self._go_to(0.0))
        self._listen(self._slider.valueChanged, self._update_views)
        self._listen(section.child("straightened").toggled, self._update_views)

    def use_vessels(self, case_node: Any, vessels: Iterable[GradedVessel]) -> None:
        """Keep a comparison's graded vessels, so that they need not be computed again from `case_node`."""
        self._vessels_node = case_node
        self._vessels = list(vessels)

    def refresh(self, contents: ReportContents | None, case_node: Any) -> None:
        """Show a report's lesions. `case_node` holds the compared case, and is None if it was removed or changed."""
        if case_node is not self._case_node or contents != self._contents:
            self._reset(contents, case_node)
        flow = contents.flow if contents else None
        rows = [formatting.lesion_row(lesion, flow) for lesion in self._lesions]
        self._section.fill_table("lesions", formatting.LESION_HEADINGS, rows)
        self._section.child("lesions").setVisible(bool(rows))
        no_case = "" if case_node else CASE_GONE
        no_scan = "" if contents and contents.scan else "Compare with a scan first."
        self._section.enable_unless("artery", no_case)
        self._section.enable_unless("position", no_case)
        self._section.enable_unless("straightened", no_case or no_scan)
        self._section.enable_unless("moveReference", self._section.busy or no_case)

    def moved_reference(self) -> str:
        """Return a `references` option value that moves the selected lesion's reference to the slider's position."""
        lesion = self._selected_lesion
        if not (lesion and lesion.assessable and self._course and lesion.vessel.title == self._title):
            raise InputError("Select a lesion, and then move the slider to a healthy part of its artery.")
        reference_mm = self._course.frames.distances_mm[self._slider.property("value")]
        return f"{self._title}:{lesion.at_mm:.2f}:{reference_mm:.2f}"

    def stent(self) -> str:
        """Return a `stents` option value that stents the selected lesion."""
        lesion = self._selected_lesion
        if not (lesion and lesion.assessable):
            raise InputError("Select a lesion that has a percent.")
        return f"vessel={lesion.vessel.title},at={lesion.at_mm:.2f}"

    def _reset(self, contents: ReportContents | None, case_node: Any) -> None:
        """Switch to another report or case: list its lesions and arteries, and reset the slider."""
        self._contents = contents
        self._case_node = case_node
        self._course = None
        self._lesions = formatting.listed_lesions(contents) if contents else []
        vessels = []
        if contents:
            vessels += [finding.vessel for finding in contents.vessels if finding.state is not VesselState.NOT_FOUND]
            vessels += [lesion.vessel for lesion in contents.lesions]
        self._titles = list(dict.fromkeys(vessel.title for vessel in vessels))
        self._choice.clear()
        self._choice.addItems(self._titles)
        self._slider.setRange(0, 1000)
        self._slider.setValue(0)
        self._section.set_label("place", "")

    @property
    def _selected_lesion(self) -> LesionFinding | None:
        rows = self._section.selected("lesions")
        return self._lesions[rows[0]] if rows else None

    @property
    def _title(self) -> str:
        """The title of the chosen artery."""
        return str(self._choice.property("currentText"))

    def _listen(self, signal: Any, action: Callable[[], None]) -> None:
        """Run an action on a widget's signal, but only if the user caused it and the compared case is there."""

        def on_signal(*_: Any) -> None:
            if not self._section.state.paused and self._case_node:
                with self._section.showing_errors():
                    action()

        signal.connect(on_signal)

    def _go_to_lesion(self) -> None:
        lesion = self._selected_lesion
        if lesion:
            self._choice.setCurrentIndex(self._titles.index(lesion.vessel.title))
            self._go_to(lesion.at_mm)

    def _go_to(self, distance_mm: float) -> None:
        self._slider.setValue(self._chosen_course().frames.index_at(distance_mm))
        self._update_views()

    def _chosen_course(self) -> _Course:
        """Return the chosen artery's course. If the choice has changed, build it and fit the slider's range to it."""
        if self._course is not None and self._course.vessel.id.title == self._title:
            return self._course
        # A saved scene holds the report and the case, but no diameter profiles.
        if self._vessels_node is not self._case_node:
            self.use_vessels(self._case_node, read_findings(case_of(self._case_node)).graded.values())
        vessel = next(vessel for vessel in self._vessels if vessel.id.title == self._title)
        radius_mm = curves.median(vessel.path.rows[:, RADIUS])
        course = _Course(vessel, vessel_frames(vessel.path, radius_mm / STEPS_PER_RADIUS), radius_mm)
        self._course = course
        self._slider.setRange(0, len(course.frames.distances_mm) - 1)
        return course

    def _update_views(self) -> None:
        """Turn the slice views to the slider's place, in the straightened vessel or in the scan."""
        course = self._chosen_course()
        position = self._slider.property("value")
        at_mm = float(course.frames.distances_mm[position])
        scene = self._section.host.scene
        straightened = self._straightened_volume()
        volume = straightened or self._section.state.node(SCAN)
        if volume:
            show_in_slices(scene, volume)
        if straightened:
            look_along(scene, np.array([0, 0, -at_mm]), UPRIGHT, 2 * course.radius_mm)
        else:
            look_along(scene, course.frames.points_mm[position], course.frames.axes[position], 2 * course.radius_mm)
        self._section.set_label("place", formatting.place_on_vessel(course.vessel, at_mm))

    def _straightened_volume(self) -> Any:
        """Return the chosen artery's straightened volume node, or None if it has none or its box is not ticked."""
        titles = self._contents.scan.reformats if self._contents and self._contents.scan else ()
        if self._title not in titles or not self._section.child("straightened").property("checked"):
            return None
        return self._section.state.node(f"{STRAIGHTENED}{titles.index(self._title)}")
