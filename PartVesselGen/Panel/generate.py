"""The Generate section."""

import tempfile
from pathlib import Path
from typing import Any

from PartVesselGen.Logic import api
from PartVesselGen.Logic.generator.shipped import DESCRIPTIONS
from PartVesselGen.Logic.simulation.coronary import DOMINANCES
from PartVesselGen.Panel.host import Host
from PartVesselGen.Panel.job import Job

_ANY = "any"
_UI = Path(__file__).resolve().parents[1] / "Resources" / "UI" / "Generate.ui"


class GenerateSection:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.widget = host.load_ui(str(_UI))
        self.job: Job | None = None
        for name in DESCRIPTIONS:
            self.child("model").addItem(name)
        for name in (_ANY, *DOMINANCES):
            self.child("dominance").addItem(name)
        self.child("model").editTextChanged.connect(self._describe)
        self._describe()
        self.child("browse").clicked.connect(self._browse)
        self.child("generate").clicked.connect(self._start)
        self.child("cancel").clicked.connect(self.close)
        self._show("")

    def child(self, name: str) -> Any:
        return self.widget.findChild(self.host.qt.QWidget, name)

    def close(self, *_: Any) -> None:
        if self.job:
            self.job.cancel()

    def _describe(self, *_: Any) -> None:
        model = self.child("model").property("currentText")
        self.child("description").setText(f"Makes {DESCRIPTIONS[model]}." if model in DESCRIPTIONS else "")
        self.child("dominance").setEnabled(model == "coronary")

    def _browse(self, *_: Any) -> None:
        dialog = self.host.qt.QFileDialog(self.widget, "Choose a model")
        dialog.setFileMode(self.host.qt.QFileDialog.ExistingFile)
        if dialog.exec_():
            self.child("model").setEditText(dialog.selectedFiles()[0])

    def _start(self, *_: Any) -> None:
        if not self.host.ensure_packages():
            self._show("Nothing was generated, as packages are missing.")
            return
        self._folder = tempfile.TemporaryDirectory()
        options = {
            "model": self.child("model").property("currentText"),
            "count": self.child("count").property("value"),
            "seed": self.child("seed").property("value"),
            "out": self._folder.name,
        }
        if options["model"] == "coronary" and (dominance := self.child("dominance").property("currentText")) != _ANY:
            options["dominance"] = dominance
        arguments = ["generate", *(f"--{name}={value}" for name, value in options.items())]
        self.job = Job(self.host, arguments, self._advance, self._finish)
        self._show("Starting...")
        self.job.start()

    def _advance(self, label: str, done: float, total: float) -> None:
        self.child("status").setText(f"{label}...")
        self.child("progress").setValue(round(100 * done / total))

    def _finish(self, cause: str | None) -> None:
        # The job is still inside its own signal, so it must outlive this call.
        self._ended, self.job = self.job, None
        with self._folder as folder:
            self._show(cause or "")
            if cause is None:
                cases = [api.read_case(path) for path in sorted(Path(folder).glob("*.vtp"))]
                for number, case in enumerate(cases):
                    api.add_to_scene(case, self.host.scene, visible=number == 0)
                self.host.show_result()
                self._show(f"Added {len(cases)} to the scene. The first is shown; the Data module lists all.")

    def _show(self, status: str) -> None:
        running = self.job is not None
        self.child("status").setText(status)
        self.child("generate").setEnabled(not running)
        self.child("cancel").setVisible(running)
        self.child("progress").setVisible(running)
        self.child("progress").setValue(0)
