"""The Compare section's walk along an artery: its list of lesions, and a slider that steers the slice views."""

from typing import Any

import numpy as np

from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.measures.grading import GradedVessel
from PartVesselGen.Logic.measures.straightening import vessel_frames
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.case_nodes import case_of
from PartVesselGen.Logic.scene.reformats import look_along, show_in_slices
from PartVesselGen.Logic.vessels import RADIUS, Floats, curves
from PartVesselGen.Panel import formatting
from PartVesselGen.Panel.working import WorkingSection

SCAN, STRAIGHTENED = "Compare.scanned", "Compare.straightened"
"""The parameter node's roles for the scan that was compared and, followed by a number, for each reformat."""
STEPS_PER_RADIUS = 4
UPRIGHT = np.array([[0.0, 0.0, -1.0], [0.0, -1.0, 0.0], [1.0, 0.0, 0.0]])
"""The frame of every section in a straightened volume."""


class ArteryWalk:
    def __init__(self, section: WorkingSection) -> None:
        self._section, self._slider, self._choice = section, section.child("position"), section.child("artery")
        self._case: Any = None
        self._titles: list[str] = []
        self._findings: Findings | None = None
        self._report: Any = None
        self._course: tuple[GradedVessel, Floats, Floats, Floats] | None = None
        self._listen(section.child("lesions").itemSelectionChanged, self._go_to_lesion)
        self._listen(self._choice.currentTextChanged, lambda: self._go_to(0.0))
        self._listen(self._slider.valueChanged, self._look)
        self._listen(section.child("straightened").toggled, self._look)

    def refresh(self, report: Any, case: Any) -> None:
        """Show a report's lesions. `case` is the node of the compared case, or None if that is gone or was changed."""
        if case is not self._case or report != self._report:
            self._case, self._report, self._findings, self._course = case, report, None, None
            rows = [row for key in ("vessels", "lesions") for row in (report[key] if report else ()) if row["tree"]]
            self._titles = list(dict.fromkeys(row["vessel"] for row in rows))
            self._choice.clear()
            self._choice.addItems(self._titles)
            self._slider.setRange(0, 1000)
            self._slider.setValue(0)
            self._section.say("place", "")
        self._section.fill("lesions", formatting.LESION_HEADINGS, list(map(formatting.lesion_row, self._lesions)))
        self._section.child("lesions").setVisible(bool(self._lesions))
        gone = "" if case else "The compared case has been corrected or removed since. Compare again."
        for name in ("artery", "position"):
            self._section.allow(name, gone)
        self._section.allow("straightened", gone or ("" if report and report["scan"] else "Compare with a scan first."))
        self._section.allow("moveReference", self._section.busy or gone)

    def moved_reference(self) -> str:
        """The selected lesion and the slider's place, as a value of `references`."""
        selected = [self._lesions[row] for row in self._section.selected("lesions")]
        if not (selected and selected[0]["assessable"] and self._course and selected[0]["vessel"] == self._title):
            raise InputError("Select a lesion, and then move the slider to a healthy part of its artery.")
        return f"{self._title}:{selected[0]['at_mm']:.2f}:{self._course[1][self._slider.property('value')]:.2f}"

    def stent(self) -> str:
        """The selected lesion, as a value of `stents`."""
        selected = [self._lesions[row] for row in self._section.selected("lesions")]
        if not (selected and selected[0]["assessable"]):
            raise InputError("Select a lesion that has a percent.")
        return f"vessel={selected[0]['vessel']},at={selected[0]['at_mm']:.2f}"

    @property
    def _lesions(self) -> list[Any]:
        return formatting.listed_lesions(self._report) if self._report else []

    @property
    def _title(self) -> str:
        return str(self._choice.property("currentText"))

    def _listen(self, signal: Any, action: Any) -> None:
        def heard(*_: Any) -> None:
            if not self._section.state.paused and self._case:
                with self._section.reporting():
                    action()

        signal.connect(heard)

    def _go_to_lesion(self) -> None:
        for lesion in (self._lesions[row] for row in self._section.selected("lesions")):
            self._choice.setCurrentIndex(self._titles.index(lesion["vessel"]))
            self._go_to(lesion["at_mm"])

    def _go_to(self, distance_mm: float) -> None:
        self._slider.setValue(int(np.abs(self._followed()[1] - distance_mm).argmin()))
        self._look()

    def _followed(self) -> tuple[GradedVessel, Floats, Floats, Floats]:
        """The chosen vessel, with its distances, points and frames."""
        if self._course is None or title_of(self._course[0]) != self._title:
            self._findings = self._findings or Findings(case_of(self._case))
            vessel = next(each for each in self._findings.graded if title_of(each) == self._title)
            step = curves.median(vessel.path.rows[:, RADIUS]) / STEPS_PER_RADIUS
            self._course = vessel, *vessel_frames(vessel.path, step)
            self._slider.setRange(0, len(self._course[1]) - 1)
        return self._course

    def _look(self) -> None:
        (vessel, distances, points, frames), index = self._followed(), self._slider.property("value")
        state, scene, at = self._section.state, self._section.host.scene, float(distances[index])
        titles = self._report["scan"]["reformats"] if self._report["scan"] else []
        wanted = self._title in titles and self._section.child("straightened").property("checked")
        straightened = state.node(f"{STRAIGHTENED}{titles.index(self._title)}") if wanted else None
        if volume := straightened or state.node(SCAN):
            show_in_slices(scene, volume)
        point, frame = (np.array([0, 0, -at]), UPRIGHT) if straightened else (points[index], frames[index])
        look_along(scene, point, frame, 2 * curves.median(vessel.path.rows[:, RADIUS]))
        self._section.say("place", formatting.place_on_vessel(vessel, at))
